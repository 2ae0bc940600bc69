//! How a Deployment's pods are doing, be it an operator's, the webhook's or a JobManager's.

use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::Progress;
use flink_engine::object::Object;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::wait;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// The objects in `collection` that a Deployment's selector finds.
async fn selected(api: &Api, deployment: &Value, collection: Address) -> Result<Vec<Value>> {
    let labels = deployment["spec"]["selector"]["matchLabels"]
        .as_object()
        .into_iter()
        .flatten();
    let selector: Vec<_> = labels
        .map(|(key, value)| format!("{key}={}", value.text(&[])))
        .collect();
    Ok(api
        .list(
            &collection.within(deployment.namespace()),
            Query::labelled(&selector.join(",")),
        )
        .await?)
}

pub fn is_owned_by(object: &Value, uid: &str) -> bool {
    object
        .list(&["metadata", "ownerReferences"])
        .iter()
        .any(|reference| reference["uid"] == uid)
}

/// A Deployment's pods: those of its newest template, and the others.
pub async fn pods(api: &Api, deployment: &Value) -> Result<(Vec<Value>, Vec<Value>)> {
    let mut sets = selected(api, deployment, Address::new("apps/v1", "replicasets")).await?;
    sets.retain(|set| is_owned_by(set, deployment.uid()));
    let mut pods = selected(api, deployment, Address::core("pods")).await?;
    pods.retain(|pod| {
        sets.iter().any(|set| is_owned_by(pod, set.uid()))
            && !matches!(pod.text(&["status", "phase"]), "Failed" | "Succeeded")
    });
    let newest = sets
        .iter()
        .find(|set| set.annotation(REVISION) == deployment.annotation(REVISION));
    Ok(pods
        .into_iter()
        .partition(|pod| newest.is_some_and(|set| is_owned_by(pod, set.uid()))))
}

/// Why waiting won't help `pod`, if so: it keeps crashing, or can't pull.
pub fn stuck(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    status
        .list(&["containerStatuses"])
        .iter()
        .chain(status.list(&["initContainerStatuses"]))
        .find_map(|container| {
            let keeps_crashing = container["restartCount"].as_u64() >= Some(2)
                && container["ready"] != true
                && container["state"]["running"].is_null();
            let how = match container.text(&["state", "waiting", "reason"]) {
                _ if keeps_crashing => "keeps crashing",
                reason @ ("ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => reason,
                _ => return None,
            };
            Some(format!(
                "its container {}: {how}",
                container.text(&["name"])
            ))
        })
}

/// Whether a Deployment is rolled out.
pub async fn rolled_out(api: &Api, address: &Address) -> Result<Progress<()>> {
    let deployment = api
        .get(address)
        .await?
        .ok_or_else(|| Failure::failed(format!("{address} is gone")))?;
    let (status, wanted) = (
        &deployment["status"],
        deployment["spec"]["replicas"].as_u64().unwrap_or(1),
    );
    if status["observedGeneration"].as_i64() < deployment["metadata"]["generation"].as_i64() {
        return wait::done_if(false, &format!("no controller has seen {address}"));
    }
    let (new, old) = pods(api, &deployment).await?;
    if let Some(cause) = new.iter().find_map(stuck) {
        return Ok(Progress::Failed(format!("{address} is not ready: {cause}")));
    }
    let is_complete = ["replicas", "updatedReplicas", "availableReplicas"]
        .iter()
        .all(|count| status[count].as_u64().unwrap_or(0) == wanted);
    wait::done_if(
        is_complete && old.is_empty(),
        &format!("{address} is not ready"),
    )
}

pub async fn await_rollout(api: &Api, address: &Address, patience: Duration) -> Result<()> {
    wait::until(patience, async || rolled_out(api, address).await).await
}

/// How often the containers of a Deployment's pods have been restarted.
pub async fn restarts(api: &Api, address: &Address) -> Result<u64> {
    let (pods, _) = pods(api, &api.get(address).await?.unwrap_or_default()).await?;
    Ok(pods
        .iter()
        .flat_map(|pod| pod.list(&["status", "containerStatuses"]))
        .filter_map(|it| it["restartCount"].as_u64())
        .sum())
}
