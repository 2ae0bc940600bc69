//! How an operator starts a job, in terms that all families share.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::settings::{CHECKPOINT_DIR, Flat};
use super::{Family, Job, flink_file};
use crate::address::Address;
use crate::object::Object;

/// The beginnings of keys that an operator writes for one start, and that are no defaults.
const OF_ONE_START: [&str; 6] = [
    "execution.savepoint.ignore-unclaimed-state",
    "execution.state-recovery.ignore-unclaimed-state",
    "pipeline.classpaths",
    "pipeline.jars",
    "pipeline.jobvertex-parallelism-overrides",
    "user.artifacts.",
];

/// How a job is started.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The labels and annotations of the pod in which its `main()` runs.
    pub metadata: ObjectMeta,
    /// That pod, without its containers but with its init containers.
    pub pod: PodSpec,
    /// Flink's container in it, without the operator's configuration folder.
    pub container: Container,
    /// What it runs, or why that can't be run elsewhere.
    pub main: Result<Main, String>,
    /// Flink's whole configuration, with the parallelism. It may hold credentials.
    pub settings: Flat,
    /// The keys that the operator must write as nested YAML for Flink 2.
    pub nested_keys: BTreeSet<String>,
    /// Whether it starts even if some state has no operator.
    pub may_skip_state: bool,
    /// Major and minor of its Flink, by its spec.
    pub flink_version: Option<(u32, u32)>,
    /// The ConfigMap in which the operator keeps the configuration while the job runs.
    pub config_map: Address,
}

/// A job's program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Main {
    /// The path or URI of its jar, unless that is on the image's class path.
    pub jar: Option<String>,
    /// Its class, unless the jar names it.
    pub class: Option<String>,
    /// Its arguments.
    pub arguments: Vec<String>,
}

/// Why an object can't be read as a job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is of no family.
    #[error("it is not a Flink job")]
    Foreign,
    /// A field has the wrong type. The parser's message would quote its value.
    #[error("its spec has a field of the wrong type")]
    Malformed,
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed
    }
}

impl Launch {
    /// How `job` is started. `cluster` is the object whose pods run it, which but for a session job is `job` again.
    pub fn of(job: &Value, cluster: &Value, defaults: &Flat) -> Result<Self, Error> {
        let family = Family::of_group(job.group()).ok_or(Error::Foreign)?;
        family.behaviour().launch(job, cluster, defaults)
    }

    /// What the operator has added to this job's own settings, by its [`Self::config_map`].
    pub fn defaults_in(&self, config_map: &Value) -> Flat {
        let mut running = flink_file::read(&Value::Null, config_map).unwrap_or_default();
        running.retain(|key, _| {
            let is_of_one_start = OF_ONE_START.iter().any(|start| key.starts_with(start));
            !is_of_one_start && !self.settings.contains_key(key)
        });
        running
    }

    /// Mounts `volume` in Flink's container, for reading.
    pub(super) fn mount(&mut self, volume: Volume, path: &str) {
        let mount = VolumeMount {
            name: volume.name.clone(),
            mount_path: path.to_owned(),
            read_only: Some(true),
            ..VolumeMount::default()
        };
        let mounts = self.container.volume_mounts.get_or_insert_default();
        mounts.push(mount);
        self.pod.volumes.get_or_insert_default().push(volume);
    }

    pub(super) fn mount_secret(&mut self, secret: &str, path: &str) {
        let source = k8s_openapi::api::core::v1::SecretVolumeSource {
            secret_name: Some(secret.to_owned()),
            ..Default::default()
        };
        let count = self.pod.volumes.as_ref().map_or(0, Vec::len);
        let volume = Volume {
            name: format!("flink-secret-{count}"),
            secret: Some(source),
            ..Volume::default()
        };
        self.mount(volume, path);
    }

    pub(super) fn mount_hadoop_configuration(&mut self, config_map: &str, path: &str) {
        let source = k8s_openapi::api::core::v1::ConfigMapVolumeSource {
            name: config_map.to_owned(),
            ..Default::default()
        };
        let volume = Volume {
            name: "hadoop-config-volume".to_owned(),
            config_map: Some(source),
            ..Volume::default()
        };
        self.mount(volume, path);
        self.export("HADOOP_CONF_DIR", path);
    }

    pub(super) fn export(&mut self, name: &str, value: &str) {
        self.container.env.get_or_insert_default().push(EnvVar {
            name: name.to_owned(),
            value: Some(value.to_owned()),
            value_from: None,
        });
    }
}

/// Whether `path` is in one of the folders in which `job` keeps savepoints and checkpoints.
pub fn keeps_state_at(job: &Job, path: &str) -> bool {
    // Flink writes `file:/x` for `file:///x`.
    let bare = |uri: &str| format!("{}/", uri.trim_start_matches("file:").trim_matches('/'));
    let folders = [
        job.savepoint_dir.as_deref(),
        job.settings.get(&CHECKPOINT_DIR),
    ];
    folders
        .into_iter()
        .flatten()
        .any(|folder| bare(path).starts_with(&bare(folder)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "orders", "namespace": "shop"}, "spec": spec})
    }

    fn deployment(spec: Value) -> Value {
        object("flink.apache.org/v1beta1", "FlinkDeployment", spec)
    }

    fn launch(job: &Value) -> Launch {
        Launch::of(job, job, &Flat::new()).unwrap()
    }

    fn mounts(launch: &Launch) -> Vec<&str> {
        let mounts = launch.container.volume_mounts.iter().flatten();
        mounts.map(|mount| mount.mount_path.as_str()).collect()
    }

    #[test]
    fn a_deployment_merges_its_templates_and_follows_its_settings() {
        let main = |path| json!({"name": "flink-main-container", "volumeMounts": [{"name": "a", "mountPath": path}]});
        let job = launch(&deployment(json!({
            "image": "orders:2",
            "flinkConfiguration": {"taskmanager.numberOfTaskSlots": 3, "kubernetes.secrets": "keys:/keys"},
            "podTemplate": {"spec": {"containers": [main("/common"), {"name": "sidecar"}]}},
            "jobManager": {"resource": {"memory": "2g"}, "podTemplate": {"spec": {"containers": [main("/own")]}}},
            "taskManager": {"replicas": 2},
            "job": {"parallelism": 1, "allowNonRestoredState": true},
        })));
        assert_eq!(mounts(&job), ["/own", "/keys"]);
        assert_eq!(job.settings["parallelism.default"], "6");
        assert_eq!(json!(job.container.resources)["limits"]["memory"], "2048Mi");
        assert!(job.may_skip_state && job.pod.containers.is_empty());
    }

    #[test]
    fn a_session_job_has_the_pod_of_its_cluster() {
        let cluster =
            deployment(json!({"image": "session:1", "flinkConfiguration": {"a": "1", "b": "1"}}));
        let spec = json!({"flinkConfiguration": {"b": "2"}, "job": {"jarURI": "s3://jars/a.jar"}});
        let job = object("flink.apache.org/v1beta1", "FlinkSessionJob", spec);
        let job = Launch::of(&job, &cluster, &Flat::new()).unwrap();
        assert_eq!(job.container.image.as_deref(), Some("session:1"));
        assert_eq!([&job.settings["a"], &job.settings["b"]], ["1", "2"]);
        assert_eq!(job.main.unwrap().jar.as_deref(), Some("s3://jars/a.jar"));
    }

    #[test]
    fn defaults_are_what_the_live_spec_does_not_explain() {
        let live = launch(&deployment(
            json!({"flinkConfiguration": {"own": "1"}, "job": {}}),
        ));
        let running = "own: 1\ns3.endpoint: there\npipeline.jars: local:///old.jar\n";
        let defaults = live.defaults_in(&json!({"data": {"flink-conf.yaml": running}}));
        assert_eq!(Vec::from_iter(defaults.keys()), ["s3.endpoint"]);
    }

    #[test]
    fn a_submitted_job_has_the_volumes_of_its_submitter_and_of_its_jobmanager() {
        let part = |name: &str| {
            let mount = json!({"name": name, "mountPath": format!("/{name}")});
            json!({"volumes": [{"name": name, "emptyDir": {}}], "volumeMounts": [mount]})
        };
        let mut spec = json!({
            "image": {"name": "orders:2"},
            "flinkProperties": {"taskmanager.numberOfTaskSlots": "2"},
            "taskManager": {"replicas": 4},
            "jobManager": part("state"),
            "job": part("jars"),
        });
        let cluster = |spec: &Value| {
            launch(&object(
                "flinkoperator.k8s.io/v1beta1",
                "FlinkCluster",
                spec.clone(),
            ))
        };
        assert_eq!(mounts(&cluster(&spec)), ["/state", "/jars"]);
        assert_eq!(cluster(&spec).settings["parallelism.default"], "8");
        spec["job"]["mode"] = "Application".into();
        assert_eq!(mounts(&cluster(&spec)), ["/state"]);
    }
}
