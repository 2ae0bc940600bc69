//! A value is printed only where its place is known to be harmless, and a change is never hidden.

use flink_engine::disclosure::{Secrets, redact};
use flink_engine::guard::hooks::{Audience, Endpoint, exposes_prefix};
use flink_engine::object::Object;
use flink_engine::plan::diff;
use flink_engine::rules::Rules;
use flink_tests::fixtures::{self, address, apache, job, patched, value};
use flink_tests::{Cluster, Stage};
use serde_json::{Value, json};

use crate::rollout::roll;
use crate::upgrade_to;

const FORMATS: [&str; 5] = ["text", "wide", "json", "yaml", "markdown"];

const WITH_CREDENTIALS: &str = "
spec:
  image: token-service:9.9
  flinkConfiguration:
    execution.checkpointing.interval: 45s
    registry.login: hunter2
    s3: {secret: {key: hunter2}}
    pin: 20251231
    job.autoscaler.state-store.jdbc.password: hunter2
    state.savepoints.dir: 's3://AKIA:hun/ter@hunter2@bucket/a?code=hunter2'
  job: {args: [--login, hunter2], jarURI: 'https://hunter2@repo.example/a.jar'}
  podTemplate:
    metadata: {annotations: {vault: hunter2}}
    spec: {containers: [{name: flink-main-container, env: [{name: DB, value: hunter2}]}]}
";

#[test]
fn a_rollout_shows_harmless_values_and_names_the_others() {
    let (cluster, _stage) = Stage::running(&apache("1.15.0"), &[job("counter")]);
    let next = patched(&job("counter"), value(WITH_CREDENTIALS));
    for format in FORMATS {
        let shown = roll(&cluster, &next, &["--dry-run", "-o", format])
            .never_says("hunter2")
            .never_says("20251231");
        if format != "text" {
            shown
                .says("token-service:9.9")
                .says("45s")
                .says("registry.login")
                .says("repo.example/a.jar");
        }
    }
    roll(&cluster, &next, &["--dry-run", "-o", "wide", "--reveal"]).says("registry.login: hunter2");
    let refused = patched(
        &job("counter"),
        value("metadata: {labels: {login: 'hunter2!'}}"),
    );
    roll(&cluster, &refused, &["-o", "json"])
        .exits(2)
        .says("metadata.labels")
        .never_says("hunter2");
}

#[test]
fn an_upgrade_shows_no_credential_of_a_release() {
    let cluster = Cluster::bare();
    let release = |password: &str, interval: &str| {
        let settings = format!(
            "kubernetes.operator.reconcile.interval: {interval}\nfs.key: >-\n  {password}\n"
        );
        let data = json!({"flink-conf.yaml": settings, "core-site.xml": format!("<value>{password}</value>")});
        let holder = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": "default"}, "data": data});
        [fixtures::apache_crds("1.15.0"), vec![holder]].concat()
    };
    cluster.install(&release("hunter2", "15s"));
    for format in FORMATS {
        let shown = upgrade_to(
            &cluster,
            &release("hunter3", "60s"),
            &["--dry-run", "-o", format],
        )
        .exits(0);
        shown
            .never_says("hunter")
            .says("60s")
            .says("fs.key: (hidden, changed)")
            .says("core-site.xml: (hidden, changed)");
    }
}

#[test]
fn status_hides_a_savepoints_password_in_every_format() {
    let cluster = Cluster::bare();
    cluster.install(&fixtures::apache_crds("1.15.0"));
    let stored = cluster.store(&fixtures::reconciled(
        &job("a"),
        "FINISHED",
        Some("s3://me:hunter2@bucket/a\u{202e}"),
    ));
    for format in FORMATS {
        cluster
            .flink(&["status", "-o", format])
            .exits(0)
            .never_says("hunter2")
            .never_says("\u{202e}");
    }
    cluster
        .flink(&["status", "-o", "json", "--reveal"])
        .exits(0)
        .says("hunter2");
    assert_eq!(cluster.get(&address(&stored))["status"], stored["status"]);
}

/// Each scalar of `value` in turn, replaced by `word`.
fn each_replaced(value: &Value, word: &str) -> Vec<Value> {
    let with = |step: &dyn Fn(&mut Value) -> &mut Value, below: &Value| {
        let put = |changed| {
            let mut whole = value.clone();
            *step(&mut whole) = changed;
            whole
        };
        each_replaced(below, word)
            .into_iter()
            .map(put)
            .collect::<Vec<_>>()
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, below)| with(&|it| &mut it[key], below))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, below)| with(&|it| &mut it[index], below))
            .collect(),
        Value::String(text) => vec![format!("{text}{word}").into()],
        _ => vec![word.into()],
    }
}

#[test]
fn no_change_of_any_value_is_hidden() {
    let secret = value("{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: b}}");
    let settings = value(
        r"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {config.yaml: 'a: b # c'}}",
    );
    for object in [
        patched(&job("a"), value(WITH_CREDENTIALS)),
        secret,
        settings,
    ]
    .into_iter()
    .chain(fixtures::operator("a:1"))
    {
        for changed in each_replaced(&object, "x") {
            assert!(
                diff(&object, &changed, Secrets::Hidden)
                    .lines()
                    .any(|line| line.starts_with('+')),
                "{changed}"
            );
        }
    }
}

#[test]
fn a_line_loses_its_credentials_and_nothing_else() {
    for (line, shown) in [
        (
            "at amqp://u:p@ss@host/x, again",
            "at amqp://(hidden)@host/x, again",
        ),
        ("s3://b/a?sig=1&se=2: gone", "s3://b/a?(hidden): gone"),
        (
            "abfss://state@account.example/a",
            "abfss://state@account.example/a",
        ),
        (
            "oci://r.example/chart@sha256:1",
            "oci://r.example/chart@sha256:1",
        ),
        (
            r#"a: Invalid value: "x\": y": too long"#,
            "a: Invalid value: (hidden): too long",
        ),
        (
            r#"a: Invalid value: v1.Pod{A:"}", B:1}: is immutable"#,
            "a: Invalid value: (hidden): is immutable",
        ),
        (
            r#"a: Invalid value: "string": must be integer"#,
            r#"a: Invalid value: "string": must be integer"#,
        ),
        (r#"Invalid value: "{\"cut"#, "Invalid value: (hidden)"),
    ] {
        assert_eq!([redact(line), redact(shown)], [shown, shown]);
    }
}

#[test]
fn no_entry_whose_errors_others_see_has_the_administrators_path() {
    let endpoint = Endpoint {
        url: None,
        prefix: "/first".to_owned(),
        ca_bundle: String::new(),
    };
    let (validating, mutating) = (
        endpoint.validating(&Rules::builtin()),
        endpoint.mutating(&Rules::builtin(), &[]),
    );
    for hook in validating
        .iter()
        .chain(&mutating)
        .filter(|hook| hook["failurePolicy"] == "Fail")
    {
        let is_about_crds = hook["rules"][0]["apiGroups"][0] == "apiextensions.k8s.io";
        assert_eq!(
            hook.text(&["clientConfig", "service", "path"])
                .contains("first"),
            is_about_crds,
            "{hook}"
        );
    }
    assert_ne!(
        Audience::JobWriters.prefix("/first"),
        Audience::DeclaredWriters.prefix("/first")
    );
    assert!(!exposes_prefix(&json!({"webhooks": validating})));
}
