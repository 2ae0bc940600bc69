//! Gives pods the status that a kubelet would.

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::object::Object;
use serde_json::{Value, json};

use crate::fixtures::address;

/// From a range for benchmarks. No packet goes there: the API server sends all of them to the Stage's socket.
pub fn ip(pod: &str) -> String {
    let hash = pod.bytes().fold(7_u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    format!("198.19.{}.{}", hash % 250, hash / 250 % 250 + 1)
}

pub async fn run(api: &Api, pods: &[Value]) -> flink_api::Result<()> {
    for pod in pods
        .iter()
        .filter(|pod| pod["metadata"]["deletionGracePeriodSeconds"].as_i64() > Some(0))
    {
        api.end(&address(pod), 0).await?;
    }
    for pod in pods
        .iter()
        .filter(|pod| pod["status"]["containerStatuses"].is_null())
    {
        let is_probe = !pod.label("kubectl-flink.dev/probe").is_empty();
        let crd = Address::crds().named("flinkbluegreendeployments.flink.apache.org");
        let lacks_crd = pod["spec"]["containers"][0]
            .text(&["image"])
            .contains("needy")
            && api.get(&crd).await?.is_none();
        let container = |container: &Value| {
            let image = container.text(&["image"]);
            let (state, pulled, restarts) = match image {
                _ if image.contains("missing") => (
                    json!({"waiting": {"reason": "ImagePullBackOff", "message": "not found"}}),
                    "",
                    0,
                ),
                _ if is_probe => (
                    json!({"terminated": {"reason": "StartError", "exitCode": 128}}),
                    image,
                    0,
                ),
                _ if image.contains("crashing") || lacks_crd => {
                    (json!({"waiting": {"reason": "CrashLoopBackOff"}}), image, 3)
                }
                _ => (json!({"running": {}}), image, 0),
            };
            json!({"name": container["name"], "image": image, "imageID": pulled, "ready": state["running"].is_object(), "restartCount": restarts, "state": state})
        };
        let containers: Vec<_> = pod
            .list(&["spec", "containers"])
            .iter()
            .map(container)
            .collect();
        let ready = if containers.iter().all(|it| it["ready"] == true) {
            "True"
        } else {
            "False"
        };
        let status = json!({"phase": "Running", "podIP": ip(pod.name()), "podIPs": [{"ip": ip(pod.name())}], "containerStatuses": containers, "conditions": [{"type": "Ready", "status": ready}]});
        api.patch_status(&address(pod), &json!({"status": status}))
            .await?;
    }
    Ok(())
}
