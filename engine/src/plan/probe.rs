//! A pod that shows whether an operator's images can be pulled, without running the operator.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::object::{Object, set};
use crate::observe::Progress;

fn containers(deployment: &Value) -> impl Iterator<Item = &Value> {
    let pod = deployment.at(&["spec", "template", "spec"]);
    pod.list(&["initContainers"])
        .iter()
        .chain(pod.list(&["containers"]))
}

/// The images of a Deployment.
pub fn images(deployment: &Value) -> BTreeSet<&str> {
    containers(deployment)
        .map(|container| container.text(&["image"]))
        .collect()
}

/// A pod that is scheduled and pulls as the Deployment's would, with `pull_secrets` beside its own. Its command does
/// not exist and it is never ready, so it neither acts nor receives traffic.
pub fn pod(deployment: &Value, service_account: Option<&str>, pull_secrets: &[Value]) -> Value {
    let template = deployment.at(&["spec", "template", "spec"]);
    // Meshes, policies and schedulers go by these.
    let metadata = deployment.at(&["spec", "template", "metadata"]);
    let mut labels = metadata["labels"].clone();
    set(&mut labels, &["kubectl-flink.dev/probe"], "image");
    let mut annotations = metadata["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    // These name containers that the probe doesn't have.
    annotations.retain(|key, _| !key.starts_with("container."));
    let pull_secrets = [template.list(&["imagePullSecrets"]), pull_secrets].concat();
    let mut seen = BTreeSet::new();
    let distinct =
        containers(deployment).filter(|container| seen.insert(container.text(&["image"])));
    let containers = distinct.enumerate().map(|(index, container)| {
        let little = json!({"cpu": "10m", "memory": "32Mi"});
        json!({
            "name": format!("image-{index}"),
            "image": container["image"],
            "imagePullPolicy": container["imagePullPolicy"],
            "command": ["/kubectl-flink-only-pulls-this-image"],
            "resources": {"requests": little, "limits": little},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        })
    });
    let user = template["securityContext"]["runAsUser"]
        .as_u64()
        .filter(|user| *user > 0)
        .unwrap_or(65532);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("{:.200}-image-probe", deployment.name()),
            "namespace": deployment.namespace(),
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {
            "containers": containers.collect::<Vec<_>>(),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "serviceAccountName": service_account,
            "securityContext": {"runAsNonRoot": true, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}},
            "imagePullSecrets": pull_secrets,
            "readinessGates": [{"conditionType": "kubectl-flink.dev/never"}],
            "nodeSelector": template["nodeSelector"],
            "tolerations": template["tolerations"],
            "affinity": {"nodeAffinity": template["affinity"]["nodeAffinity"]},
        },
    })
}

/// Whether the probe's images are on its node.
pub fn pulled(pod: &Value) -> Progress<()> {
    let statuses = pod.list(&["status", "containerStatuses"]);
    let mut waits_for = statuses.is_empty().then(|| {
        let conditions = pod.list(&["status", "conditions"]).iter();
        let messages: Vec<_> = conditions
            .map(|it| it.text(&["message"]))
            .filter(|it| !it.is_empty())
            .collect();
        format!("the probe pod has not started {}", messages.join("; "))
    });
    for status in statuses {
        let (image, waiting) = (status.text(&["image"]), status.at(&["state", "waiting"]));
        match waiting.text(&["reason"]) {
            reason @ ("ErrImagePull"
            | "ImagePullBackOff"
            | "ErrImageNeverPull"
            | "InvalidImageName"
            | "SignatureValidationFailed") => {
                return Progress::Failed(format!(
                    "the image {image} can't be pulled: {reason}: {}",
                    waiting.text(&["message"])
                ));
            }
            // These come only after the pull.
            "RunContainerError" | "CreateContainerError" | "CreateContainerConfigError" => {}
            _ if status.text(&["imageID"]).is_empty() => {
                waits_for = Some(format!("{image} is being pulled"))
            }
            _ => {}
        }
    }
    waits_for.map_or(Progress::Done(()), Progress::Waiting)
}
