//! A pod with a job's image, account, environment and volumes, which runs nothing of the job by itself.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, ContainerStatus, EmptyDirVolumeSource, Pod, PodReadinessGate, PodSpec,
    Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::program::{HOLD, Scratch};
use crate::family::launch::Launch;

/// On such a pod: the UID of its job.
pub const LABEL: &str = "kubectl-flink.dev/rehearses";
/// The container in which programs run.
pub const CONTAINER: &str = "rehearsal";
/// Its folder, which goes with the pod.
pub const SCRATCH: Scratch<'static> = Scratch("/kubectl-flink");
const SCRATCH_VOLUME: &str = "kubectl-flink";
/// The one label that is part of a pod's identity. Any other could make the pod a member of the live job.
const IDENTITY_LABEL: &str = "azure.workload.identity/use";

const PULL_FAILURES: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "SignatureValidationFailed",
];

/// A pod like the JobManager of `launch`, which goes with `owner` and ends by itself after `seconds`.
pub fn like(launch: &Launch, owner: OwnerReference, seconds: u32) -> Pod {
    let template = launch.metadata.clone();
    let mut labels = template.labels.unwrap_or_default();
    labels.retain(|key, _| key == IDENTITY_LABEL);
    labels.insert(LABEL.to_owned(), owner.uid.clone());
    // Meshes and agents go by annotations. Those of one container name one that this pod doesn't have.
    let mut annotations: BTreeMap<_, _> = template.annotations.unwrap_or_default();
    annotations.retain(|key, _| !key.starts_with("container."));
    Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{:.40}-rehearsal-", owner.name)),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(spec(launch, seconds)),
        status: None,
    }
}

fn spec(launch: &Launch, seconds: u32) -> PodSpec {
    let job = launch.pod.clone();
    let mut volumes = job.volumes.unwrap_or_default();
    volumes.push(Volume {
        name: SCRATCH_VOLUME.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    });
    PodSpec {
        containers: vec![container(launch, seconds)],
        volumes: Some(volumes),
        restart_policy: Some("Never".to_owned()),
        active_deadline_seconds: Some(seconds.into()),
        termination_grace_period_seconds: Some(0),
        // So that no Service sends it traffic.
        readiness_gates: Some(vec![PodReadinessGate {
            condition_type: "kubectl-flink.dev/never".to_owned(),
        }]),
        // It need not keep away from the live JobManager, and must not take its name or push a pod out.
        affinity: job.affinity.map(|affinity| Affinity {
            pod_anti_affinity: None,
            ..affinity
        }),
        topology_spread_constraints: None,
        hostname: None,
        subdomain: None,
        priority_class_name: None,
        priority: None,
        ..job
    }
}

fn container(launch: &Launch, seconds: u32) -> Container {
    let job = launch.container.clone();
    let mut mounts = job.volume_mounts.unwrap_or_default();
    mounts.push(VolumeMount {
        name: SCRATCH_VOLUME.to_owned(),
        mount_path: SCRATCH.0.to_owned(),
        ..VolumeMount::default()
    });
    let hold = ["bash", "-c", HOLD, "bash", SCRATCH.0, &seconds.to_string()];
    Container {
        name: CONTAINER.to_owned(),
        // The entry point stays, since it enables the file system plugins.
        args: Some(hold.map(str::to_owned).into()),
        volume_mounts: Some(mounts),
        ports: None,
        lifecycle: None,
        liveness_probe: None,
        readiness_probe: None,
        startup_probe: None,
        ..job
    }
}

/// How far such a pod has come.
#[derive(Debug, PartialEq)]
pub enum Phase {
    /// No node has taken it, for this reason.
    Unscheduled(String),
    /// It is on its way.
    Starting,
    /// Its container runs.
    Running,
    /// An image can't be pulled, for this reason.
    Unpullable(String),
    /// It will not run, for this reason.
    Broken(String),
}

impl Phase {
    /// Reads a pod's status.
    pub fn of(pod: &Pod) -> Self {
        let status = pod.status.clone().unwrap_or_default();
        let own = status.container_statuses.unwrap_or_default();
        let before = status.init_container_statuses.unwrap_or_default();
        if let Some(trouble) = before.iter().chain(&own).find_map(trouble) {
            return trouble;
        }
        let is_running = |container: &ContainerStatus| {
            let state = container.state.as_ref();
            container.name == CONTAINER && state.is_some_and(|state| state.running.is_some())
        };
        if own.iter().any(is_running) {
            return Self::Running;
        }
        if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
            let message = status.message.unwrap_or_default();
            return Self::Broken(format!("it has ended {message}"));
        }
        if pod.spec.as_ref().is_some_and(|it| it.node_name.is_some()) {
            return Self::Starting;
        }
        let conditions = status.conditions.into_iter().flatten();
        let reasons: Vec<_> = conditions.filter_map(|it| it.message).collect();
        Self::Unscheduled(reasons.join("; "))
    }
}

fn trouble(container: &ContainerStatus) -> Option<Phase> {
    let state = container.state.as_ref()?;
    let name = &container.name;
    if let Some(end) = state.terminated.as_ref().filter(|end| end.exit_code != 0) {
        let status = end.exit_code;
        return Some(Phase::Broken(format!(
            "its container {name} ended with the status {status}"
        )));
    }
    let waiting = state.waiting.as_ref()?;
    let reason = waiting.reason.as_deref()?;
    let message = waiting.message.as_deref().unwrap_or_default();
    if PULL_FAILURES.contains(&reason) {
        let image = &container.image;
        return Some(Phase::Unpullable(format!(
            "the image {image} can't be pulled: {reason}: {message}"
        )));
    }
    let is_final = reason.ends_with("Error") || reason == "CrashLoopBackOff";
    is_final.then(|| Phase::Broken(format!("its container {name} waits: {reason} {message}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_has_the_identity_of_the_job_but_nothing_that_joins_or_outlasts_it() {
        let main =
            json!({"name": "flink-main-container", "livenessProbe": {}, "env": [{"name": "A"}]});
        let template = json!({
            "metadata": {"labels": {"app": "orders", IDENTITY_LABEL: "true"}},
            "spec": {"containers": [main, {"name": "sidecar"}], "hostname": "orders"},
        });
        let spec = json!({"serviceAccount": "flink", "podTemplate": template, "job": {"args": ["hunter22"]}});
        let job = json!({"apiVersion": "flink.apache.org/v1beta1", "spec": spec});
        let launch = Launch::of(&job, &job, &Default::default()).unwrap();
        let owner = OwnerReference {
            uid: "1".to_owned(),
            ..OwnerReference::default()
        };
        let pod = json!(like(&launch, owner, 60));
        assert_eq!(
            pod["metadata"]["labels"],
            json!({IDENTITY_LABEL: "true", LABEL: "1"})
        );
        assert_eq!(pod["spec"]["serviceAccountName"], "flink");
        assert_eq!(pod["spec"]["activeDeadlineSeconds"], 60);
        assert_eq!(pod["spec"]["containers"][0]["env"][0]["name"], "A");
        for absent in ["sidecar", "hostname", "livenessProbe", "hunter22"] {
            assert!(!pod.to_string().contains(absent), "{absent}");
        }
    }
}
