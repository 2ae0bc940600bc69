# `make demo` and `make test` need cargo and micromamba. The `e2e` targets also need root; see docs/testing.md.
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
RELEASE := $(or $(CARGO_TARGET_DIR),target)/$(TARGET)/release
SCRIPTS := .ci/run manifests/image manifests/package $(addprefix tests/cluster/,cluster flink-dist flink-image docker-entrypoint.sh s3 published)
# Linked statically on Linux, so that the image needs nothing else.
STATIC := $(if $(findstring linux,$(TARGET)),-C target-feature=+crt-static)

.PHONY: demo test simulate e2e e2e-operators lint bench docs release image dist

demo:
	cargo run --quiet --example demo

# Each test starts an API server, so more at once only makes each slower.
test:
	cargo test --locked --workspace -- --test-threads 3 --skip ten_thousand $(if $(CORPUS),--include-ignored)

simulate:
	cargo test --locked --workspace --test simulation -- --ignored

e2e:
	cargo test --locked --workspace --test node -- --test-threads 1

e2e-operators:
	cargo test --locked --workspace --test operators -- --test-threads 1 $(ONLY)

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test node --test operators -- -D warnings
	shellcheck $(SCRIPTS)
	actionlint

bench: release
	PROGRAMS=$(RELEASE) RUSTFLAGS="$(STATIC)" cargo run --locked --quiet --release --target $(TARGET) --example bench -- $(ONLY)

docs:
	WRITE_DOCS=1 cargo test --workspace --test control_plane manual::generated

release:
	RUSTFLAGS="$(STATIC)" cargo build --locked --release --target $(TARGET) -p kubectl-flink -p flink-webhook

image: release
	manifests/image kubectl-flink:$(VERSION) $(RELEASE) dist/kubectl-flink-image.tar

dist: $(if $(STATIC),image,release)
	manifests/package archive $(VERSION) $(TARGET) $(RELEASE) dist
	manifests/package index $(VERSION) dist $(or $(DOWNLOAD_URL),file://$(CURDIR)/dist)
