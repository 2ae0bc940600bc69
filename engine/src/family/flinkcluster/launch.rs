//! How the operator starts a job, after its `flinkcluster_converter.go`.
//!
//! Unless the mode is `Application`, `main()` runs in a submitter and the savepoint is read in the JobManager, so the
//! pod has the volumes of both.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvFromSource, EnvVar, HostAlias, LocalObjectReference,
    PodSecurityContext, PodSpec, ResourceRequirements, Toleration, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::address::Address;
use crate::family::edit::flink_version;
use crate::family::launch::{Error, Launch, Main};
use crate::family::settings::Flat;
use crate::object::{Object, remove_nulls};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    image: Image,
    service_account_name: Option<String>,
    flink_version: String,
    flink_properties: Flat,
    env_vars: Vec<EnvVar>,
    env_from: Option<Vec<EnvFromSource>>,
    hadoop_config: Option<HadoopConfig>,
    gcp_config: GcpConfig,
    job_manager: Part,
    task_manager: TaskManager,
    job: JobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Image {
    name: Option<String>,
    pull_policy: Option<String>,
    pull_secrets: Option<Vec<LocalObjectReference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HadoopConfig {
    config_map_name: String,
    mount_path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GcpConfig {
    service_account: Option<GcpAccount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GcpAccount {
    secret_name: String,
    key_file: String,
    mount_path: String,
}

/// What the JobManager and the submitter both say about their pods.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    volumes: Vec<Volume>,
    volume_mounts: Vec<VolumeMount>,
    init_containers: Vec<Container>,
    resources: Option<ResourceRequirements>,
    affinity: Option<Affinity>,
    node_selector: Option<BTreeMap<String, String>>,
    tolerations: Option<Vec<Toleration>>,
    security_context: Option<PodSecurityContext>,
    host_aliases: Option<Vec<HostAlias>>,
    pod_labels: Option<BTreeMap<String, String>>,
    pod_annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskManager {
    replicas: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobSpec {
    mode: String,
    jar_file: Option<String>,
    class_name: Option<String>,
    class_path: Vec<String>,
    py_file: Option<String>,
    py_module: Option<String>,
    args: Vec<String>,
    parallelism: Option<u32>,
    allow_non_restored_state: bool,
    #[serde(flatten)]
    submitter: Part,
}

pub(super) fn of(job: &Value, _cluster: &Value, defaults: &Flat) -> Result<Launch, Error> {
    let mut spec = job["spec"].clone();
    remove_nulls(&mut spec);
    let spec: Spec = serde_json::from_value(spec)?;
    let settings = settings(&spec, defaults);
    let is_submitted = spec.job.mode != "Application";
    let main = main(&spec.job, is_submitted);

    let mut part = spec.job_manager;
    if is_submitted {
        part.join(spec.job.submitter);
    }
    for container in &mut part.init_containers {
        container
            .env
            .get_or_insert_default()
            .extend(spec.env_vars.clone());
    }
    // A claim of the JobManager's StatefulSet is in use, and goes with it.
    let volumes: BTreeSet<_> = part.volumes.iter().map(|it| it.name.clone()).collect();
    part.volume_mounts.retain(|it| volumes.contains(&it.name));

    let mut launch = Launch {
        metadata: ObjectMeta {
            labels: part.pod_labels,
            annotations: part.pod_annotations,
            ..ObjectMeta::default()
        },
        pod: PodSpec {
            init_containers: Some(part.init_containers),
            volumes: Some(part.volumes),
            affinity: part.affinity,
            node_selector: part.node_selector,
            tolerations: part.tolerations,
            security_context: part.security_context,
            host_aliases: part.host_aliases,
            image_pull_secrets: spec.image.pull_secrets,
            service_account_name: spec.service_account_name,
            ..PodSpec::default()
        },
        container: Container {
            image: spec.image.name,
            image_pull_policy: spec.image.pull_policy,
            env: Some(spec.env_vars),
            env_from: spec.env_from,
            volume_mounts: Some(part.volume_mounts),
            resources: part.resources,
            ..Container::default()
        },
        main,
        settings,
        nested_keys: BTreeSet::new(),
        may_skip_state: spec.job.allow_non_restored_state,
        flink_version: flink_version(&spec.flink_version),
        config_map: Address::core("configmaps")
            .within(job.namespace())
            .named(&format!("{}-configmap", job.name())),
    };
    if let Some(hadoop) = spec.hadoop_config {
        let path = hadoop.mount_path.as_deref().unwrap_or("/etc/hadoop/conf");
        launch.mount_hadoop_configuration(&hadoop.config_map_name, path);
    }
    if let Some(account) = spec.gcp_config.service_account {
        let folder = account.mount_path.trim_end_matches('/');
        launch.mount_secret(&account.secret_name, folder);
        let key = format!("{folder}/{}", account.key_file);
        launch.export("GOOGLE_APPLICATION_CREDENTIALS", &key);
    }
    Ok(launch)
}

impl Part {
    /// Adds the submitter's volumes and init containers. Where names or paths clash, the JobManager's stay.
    fn join(&mut self, submitter: Self) {
        for mut container in submitter.init_containers {
            // The operator gives these all the submitter's mounts.
            let mounts = container.volume_mounts.get_or_insert_default();
            add_mounts(mounts, &submitter.volume_mounts);
            if self
                .init_containers
                .iter()
                .all(|it| it.name != container.name)
            {
                self.init_containers.push(container);
            }
        }
        add_mounts(&mut self.volume_mounts, &submitter.volume_mounts);
        for volume in submitter.volumes {
            if self.volumes.iter().all(|it| it.name != volume.name) {
                self.volumes.push(volume);
            }
        }
    }
}

fn add_mounts(mounts: &mut Vec<VolumeMount>, more: &[VolumeMount]) {
    for mount in more {
        if mounts.iter().all(|it| it.mount_path != mount.mount_path) {
            mounts.push(mount.clone());
        }
    }
}

fn main(job: &JobSpec, is_submitted: bool) -> Result<Main, String> {
    if job.py_file.is_some() || job.py_module.is_some() {
        return Err("it is a Python job".to_owned());
    }
    Ok(Main {
        // An application's class is on the image's class path.
        jar: job.jar_file.clone().filter(|_| is_submitted),
        class: job.class_name.clone(),
        arguments: job.args.clone(),
    })
}

fn settings(spec: &Spec, defaults: &Flat) -> Flat {
    let mut settings = defaults.clone();
    settings.extend(spec.flink_properties.clone());
    let slots = settings.get("taskmanager.numberOfTaskSlots");
    let slots: u32 = slots.and_then(|slots| slots.parse().ok()).unwrap_or(1);
    let all_slots = spec
        .task_manager
        .replicas
        .unwrap_or(1)
        .saturating_mul(slots);
    let parallelism = spec.job.parallelism.unwrap_or(all_slots);
    settings.insert("parallelism.default".to_owned(), parallelism.to_string());
    if !spec.job.class_path.is_empty() {
        settings.insert(
            "pipeline.classpaths".to_owned(),
            spec.job.class_path.join(";"),
        );
    }
    settings
}
