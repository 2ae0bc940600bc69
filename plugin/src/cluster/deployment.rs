//! How a Deployment's pods are doing, be it an operator's or the webhook's.

use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::observe::{Progress, pods};
use k8s_openapi::api::apps::v1::{Deployment, DeploymentStatus, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::failure::{Failure, Result};
use crate::wait;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// The pods of a Deployment that have not ended.
#[derive(Default)]
pub struct Pods {
    /// Those of its newest template.
    pub new: Vec<Pod>,
    pub old: Vec<Pod>,
}

fn is_owned_by(object: &impl ResourceExt, owner: &impl ResourceExt) -> bool {
    object
        .owner_references()
        .iter()
        .any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

/// A Deployment that is gone has no pods.
pub async fn pods(api: &Api, address: &Address) -> Result<Pods> {
    match api.read(address).await? {
        Some(deployment) => pods_of(api, address, &deployment).await,
        None => Ok(Pods::default()),
    }
}

async fn pods_of(api: &Api, address: &Address, deployment: &Deployment) -> Result<Pods> {
    let labels = deployment
        .spec
        .iter()
        .flat_map(|spec| &spec.selector.match_labels)
        .flatten();
    let selector = labels
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(",");
    let mut sets: Vec<ReplicaSet> = api
        .read_all(&address.sibling("replicasets", ""), &selector)
        .await?;
    sets.retain(|set| is_owned_by(set, deployment));
    let mut pods: Vec<Pod> = api
        .read_all(&Address::core("pods").within(&address.namespace), &selector)
        .await?;
    pods.retain(|pod| {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        sets.iter().any(|set| is_owned_by(pod, set))
            && !matches!(phase, Some("Failed" | "Succeeded"))
    });
    let revision = deployment.annotations().get(REVISION);
    let newest = sets
        .iter()
        .find(|set| set.annotations().get(REVISION) == revision);
    let (new, old) = pods
        .into_iter()
        .partition(|pod| newest.is_some_and(|set| is_owned_by(pod, set)));
    Ok(Pods { new, old })
}

/// How many pods the Deployment should have; `None` if it is gone.
pub async fn replicas(api: &Api, address: &Address) -> Result<Option<i32>> {
    Ok(api.read(address).await?.as_ref().map(wanted_by))
}

fn wanted_by(deployment: &Deployment) -> i32 {
    deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .unwrap_or(1)
}

/// Whether a Deployment is rolled out.
pub async fn rolled_out(api: &Api, address: &Address) -> Result<Progress<()>> {
    let deployment: Deployment = api
        .read(address)
        .await?
        .ok_or_else(|| Failure::failed(format!("{address} is gone")))?;
    let is_current =
        |status: &&DeploymentStatus| status.observed_generation >= deployment.metadata.generation;
    let Some(status) = deployment.status.as_ref().filter(is_current) else {
        return wait::done_if(false, &format!("no controller has seen {address}"));
    };
    let Pods { new, old } = pods_of(api, address, &deployment).await?;
    if let Some(cause) = new.iter().find_map(pods::stuck) {
        return Ok(Progress::Failed(format!("{address} is not ready: {cause}")));
    }
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.available_replicas,
    ];
    let is_complete = counts
        .iter()
        .all(|count| count.unwrap_or(0) == wanted_by(&deployment));
    wait::done_if(
        is_complete && old.is_empty(),
        &format!("{address} is not ready"),
    )
}

pub async fn await_rollout(api: &Api, address: &Address, patience: Duration) -> Result<()> {
    wait::until(patience, async || rolled_out(api, address).await).await
}

/// How often the containers of a Deployment's pods have been restarted.
pub async fn restarts(api: &Api, address: &Address) -> Result<i32> {
    Ok(pods(api, address)
        .await?
        .new
        .iter()
        .map(pods::restarts)
        .sum())
}
