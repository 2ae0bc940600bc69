//! A cluster of either tier, as tests use it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::object::Object;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, program};

pub(crate) static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a runtime can be made")
});

/// Looks until `look` finds something, for at most `seconds`.
#[track_caller]
pub fn within<T>(seconds: u64, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(
            Instant::now() < deadline,
            "after {seconds} s, still not: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits up to a minute until `holds`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    within(60, what, || holds().then_some(()));
}

/// A real API server. Dropping it ends all that was started for it.
pub struct Cluster {
    /// An administrator's connection.
    pub api: Api,
    /// The same as a file.
    pub kubeconfig: PathBuf,
    /// Dropped before the folder is.
    pub(crate) _parts: Box<dyn Send + Sync>,
    pub(crate) folder: TempDir,
}

pub(crate) fn connect(kubeconfig: &Path) -> Api {
    RUNTIME.block_on(async {
        let file =
            kube::config::Kubeconfig::read_from(kubeconfig).expect("the kubeconfig is there");
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default())
            .await
            .expect("the kubeconfig is whole");
        Api::new(config, "test").expect("a client can be made")
    })
}

impl Cluster {
    /// Waits for a request.
    pub fn call<T>(&self, request: impl Future<Output = T>) -> T {
        RUNTIME.block_on(request)
    }

    /// A path in this cluster's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file there, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().expect("it is in the folder"))
            .and_then(|()| std::fs::write(&path, content))
            .expect("the folder is writable");
        path.display().to_string()
    }

    /// Writes objects to a file there, and returns its path.
    pub fn manifests(&self, name: &str, objects: &[Value]) -> String {
        self.file(name, crate::fixtures::yaml(objects))
    }

    /// A program that talks to this cluster.
    pub fn command(&self, name: &str) -> Command {
        let mut command = program(name);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.path("kubectl"));
        command.envs(
            ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"]
                .map(|name| (name, self.path("helm"))),
        );
        command
    }

    /// Runs kubectl.
    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command("kubectl").args(arguments))
    }

    /// Runs `kubectl flink`.
    pub fn flink(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command("kubectl").arg("flink").args(arguments))
    }

    /// Runs a kubectl command, such as `apply`, on these objects.
    pub fn submit(&self, command: &[&str], objects: &[Value]) -> Outcome {
        let file = self.manifests(&format!("submitted-{}.yaml", fastrand::u64(..)), objects);
        self.kubectl(&[command, &["-f", &file]].concat())
    }

    /// Applies objects as an installer would, and waits until any CRDs among them are served.
    #[track_caller]
    pub fn install(&self, objects: &[Value]) {
        self.submit(&["apply", "--server-side", "--force-conflicts"], objects)
            .exits(0);
        for crd in objects
            .iter()
            .filter_map(|object| flink_engine::crd::Crd::new(object).ok())
        {
            self.await_established(&crd.name);
            eventually("kubectl knows the CRD", || {
                crd.objects().is_none() || self.kubectl(&["get", &crd.name]).code == Some(0)
            });
        }
    }

    /// Waits until a CRD is established, and backdates that: for five seconds after it, each create is held for two.
    #[track_caller]
    pub fn await_established(&self, crd: &str) {
        let address = Address::crds().named(crd);
        eventually("the CRD is established", || {
            let mut live = self.get(&address);
            let mut conditions = live["status"]["conditions"]
                .as_array_mut()
                .into_iter()
                .flatten();
            let established =
                conditions.find(|it| it["type"] == "Established" && it["status"] == "True");
            established
                .map(|it| it["lastTransitionTime"] = "2020-01-01T00:00:00Z".into())
                .is_some()
                && self.call(self.api.replace_status(&address, &live)).is_ok()
        });
    }

    /// The object, or null.
    #[track_caller]
    pub fn get(&self, address: &Address) -> Value {
        self.call(self.api.get(address))
            .expect("it can be read")
            .unwrap_or_default()
    }

    /// The objects that have these labels.
    #[track_caller]
    pub fn list(&self, address: &Address, labels: &str) -> Vec<Value> {
        self.call(self.api.list(address, Query::labelled(labels)))
            .expect("it can be listed")
    }

    /// Frees the locks of runs that were killed. The test of the lock waits for one to run out.
    pub fn free_locks(&self) {
        let leases = flink_engine::names::lock().named("");
        for lease in self.list(&leases, "") {
            let free = serde_json::json!({"spec": {"holderIdentity": null}});
            self.patch(&crate::fixtures::address(&lease), free);
        }
    }

    /// Patches an object.
    #[track_caller]
    pub fn patch(&self, address: &Address, patch: Value) -> Value {
        self.call(self.api.patch(address, &patch))
            .expect("the patch is taken")
    }

    /// Creates an object with its status, and returns it.
    #[track_caller]
    pub fn store(&self, object: &Value) -> Value {
        let address = crate::fixtures::address(object);
        let mut created = self
            .call(self.api.create(&address, object))
            .expect("the object is taken");
        if !object["status"].is_null() && created["status"] != object["status"] {
            created["status"] = object["status"].clone();
            created = self
                .call(self.api.replace_status(&address, &created))
                .expect("the status is taken");
        }
        created
    }

    /// The resourceVersion of everything that an upgrade could write, to show that it wrote nothing.
    pub fn versions(&self) -> Vec<String> {
        let collections = [
            Address::crds(),
            Address::deployments(),
            Address::core("namespaces"),
            Address::core("secrets"),
            Address::new("rbac.authorization.k8s.io/v1", "clusterroles"),
        ];
        let objects = collections.iter().flat_map(|collection| {
            self.call(self.api.list(collection, Query::ALL.metadata()))
                .expect("it can be listed")
        });
        // The status of a Deployment moves by itself, and its generation doesn't.
        objects
            .map(|it| {
                format!(
                    "{} {}",
                    it.id(),
                    it["metadata"]
                        .get("generation")
                        .unwrap_or(&it["metadata"]["resourceVersion"])
                )
            })
            .collect()
    }
}
