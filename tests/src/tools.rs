//! Where the programs and the data are.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate is in the workspace")
}

/// Real releases of the operators, from `$CORPUS`. A test that needs them is ignored unless asked for.
pub fn corpus() -> PathBuf {
    required("CORPUS")
}

/// The path in an environment variable, if that is set.
pub fn setting(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(|path| repository().join(path))
}

pub(crate) fn required(name: &str) -> PathBuf {
    setting(name).unwrap_or_else(|| panic!("{name} is not set; see docs/testing.md"))
}

/// The folder of etcd, kube-apiserver, kube-controller-manager and kubectl.
pub(crate) static KUBERNETES: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(assets) = std::env::var_os("KUBEBUILDER_ASSETS") {
        return assets.into();
    }
    let version = std::env::var("KUBERNETES_VERSION").unwrap_or("1.34.3".to_owned());
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache
        .unwrap_or_else(std::env::temp_dir)
        .join("kubectl-flink");
    std::fs::create_dir_all(&cache).expect("the cache can be made");
    let (prefix, lock) = (
        cache.join(format!("kubernetes-{version}")),
        std::fs::File::create(cache.join("lock")).expect("the cache is writable"),
    );
    lock.lock().expect("the cache can be locked");
    if !prefix.join("complete").exists() {
        let _ = std::fs::remove_dir_all(&prefix);
        let packages = [
            format!("kubernetes-server={version}"),
            format!("kubernetes-client={version}"),
            "etcd".into(),
            "kubernetes-helm".into(),
        ];
        let installed = Command::new("micromamba")
            .args(["create", "-qy", "-c", "conda-forge", "-p"])
            .arg(&prefix)
            .args(packages)
            .status();
        assert!(
            installed.is_ok_and(|status| status.success()),
            "The tests need etcd, kube-apiserver, kube-controller-manager, kubectl and helm. Install micromamba, which \
             gets them from conda-forge, or set KUBEBUILDER_ASSETS to a folder that holds them."
        );
        std::fs::write(prefix.join("complete"), "").expect("the cache is writable");
    }
    prefix.join("bin")
});

/// The folder of our two programs: `$PROGRAMS`, or a build of this checkout.
pub(crate) static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("PROGRAMS") {
        return repository().join(folder);
    }
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo has set these for us. Some build scripts watch them, so passed on they would rebuild much on every run.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    let built = cargo
        .args(["build", "--quiet", "--workspace", "--bins"])
        .current_dir(repository())
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "the programs don't build"
    );
    std::env::var_os("CARGO_TARGET_DIR")
        .map_or(repository().join("target"), |target| {
            repository().join(target)
        })
        .join("debug")
});

/// A program of ours or of Kubernetes, which finds the others on its PATH and no cluster by itself.
pub fn program(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = [PROGRAMS.clone(), KUBERNETES.clone()]
        .into_iter()
        .chain(std::env::split_paths(&path));
    let mut command = Command::new(name);
    command
        .env(
            "PATH",
            std::env::join_paths(folders).expect("no folder has a colon"),
        )
        .env("KUBECONFIG", "/nonexistent");
    command
        .env_remove("KUBERNETES_SERVICE_HOST")
        .stdin(std::process::Stdio::null());
    command
}

/// Runs the plugin with no cluster.
pub fn plugin(arguments: &[&str]) -> crate::Outcome {
    crate::Outcome::of(program("kubectl-flink").args(arguments))
}
