//! The steps that deal with an operator's Deployment.

use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_engine::observe::Progress;
use flink_engine::plan::{Aim, Pause, Write, probe};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use serde_json::{Value, json};

use crate::cluster::deployment::{self, Pods};
use crate::failure::{Failure, Result};
use crate::wait;

/// Runs a probe pod, and removes it whatever it shows.
pub async fn prove_image(api: &Api, pod: &Value, patience: Duration) -> Result<()> {
    let address = Address::core("pods")
        .within(pod.namespace())
        .named(pod.name());
    api.delete(&address).await?;
    // A new namespace gets its service account a moment later.
    wait::until(Duration::from_secs(30), async || {
        match api.create(&address, pod).await {
            Err(error) if error.code() == Some(403) && !error.is_forbidden() => {
                Ok(Progress::Waiting(error.to_string()))
            }
            created => Ok(Progress::Done(created?)),
        }
    })
    .await?;
    let is_pulled = async || match api.get(&address).await? {
        Some(pod) => Ok(probe::pulled(&pod)),
        None => Err(Failure::failed(format!(
            "{address} was deleted before it had pulled its images"
        ))
        .holding()),
    };
    let pulled = wait::until(patience, is_pulled).await;
    api.delete(&address).await?;
    pulled
}

pub async fn set_hooks(api: &Api, pause: &Pause, policy: &str) -> Result<()> {
    for (address, name) in &pause.hooks {
        let change = |live: Option<&Value>| {
            let mut configuration = live?.clone();
            let hook = configuration
                .get_mut("webhooks")?
                .as_array_mut()?
                .iter_mut()
                .find(|hook| hook["name"] == *name)?;
            hook["failurePolicy"] = policy.into();
            Some(configuration)
        };
        api.update(address, change).await?;
    }
    Ok(())
}

pub async fn stop(api: &Api, pause: &Pause, patience: Duration) -> Result<()> {
    set_hooks(api, pause, "Ignore").await?;
    for (address, _) in &pause.operators {
        api.patch(address, &json!({"spec": {"replicas": 0}}))
            .await?;
    }
    for (address, _) in &pause.operators {
        let is_gone = async || {
            let Pods { new, old } = deployment::pods(api, address).await?;
            wait::done_if(
                new.is_empty() && old.is_empty(),
                &format!("{address} still has pods"),
            )
        };
        wait::until(patience, is_gone).await?;
    }
    Ok(())
}

/// An operator that is up again would write from its cache over what we convert.
pub async fn check_stopped(api: &Api, pause: &Pause) -> Result<()> {
    for (address, _) in &pause.operators {
        if deployment::replicas(api, address).await? > Some(0) {
            let failure = Failure::failed(format!(
                "something has started {address} again while its objects are rewritten"
            ));
            return Err(failure
                .next("Turn off what did, and scale it to 0.")
                .holding());
        }
    }
    Ok(())
}

pub async fn start(api: &Api, pause: &Pause) -> Result<()> {
    for (address, replicas) in &pause.operators {
        if deployment::replicas(api, address).await? == Some(0) {
            api.patch(address, &json!({"spec": {"replicas": replicas}}))
                .await?;
        }
    }
    Ok(())
}

/// Replaces the operator's pods that are older than `crd`. Its Deployment stays as its installer wrote it.
pub async fn restart(
    api: &Api,
    operator: &Address,
    crd: &Address,
    patience: Duration,
) -> Result<()> {
    let crd: Option<PartialObjectMeta> = api.read(crd).await?;
    let since = crd.and_then(|crd| crd.metadata.creation_timestamp);
    let pods = deployment::pods(api, operator).await?.new;
    for pod in pods.iter().filter(|pod| pod.creation_timestamp() <= since) {
        let address = Address::core("pods")
            .within(&operator.namespace)
            .named(&pod.name_any());
        // A Deployment replaces a pod that is still ending, and two operators must not run at once.
        api.end(&address, 1).await?;
        let is_gone = async || {
            wait::done_if(
                api.get(&address).await?.is_none(),
                &format!("{address} is not gone"),
            )
        };
        wait::until(patience, is_gone).await?;
    }
    Ok(())
}

pub async fn aim_hooks(api: &Api, aims: &[Aim]) -> Result<()> {
    for collection in Address::webhook_configurations() {
        for configuration in api.list(&collection, Query::ALL.metadata()).await? {
            let aim = |live: Option<&Value>| {
                let mut aimed = live?.clone();
                aims.iter().for_each(|aim| aim.apply(&mut aimed));
                (Some(&aimed) != live).then_some(aimed)
            };
            api.update(&collection.clone().named(configuration.name()), aim)
                .await?;
        }
    }
    Ok(())
}

/// Whether the Deployment of `write` has the target's images, as they were written or as they are admitted.
pub async fn has_images(api: &Api, write: &Write) -> Result<bool> {
    Ok(api
        .get(&write.address)
        .await?
        .is_some_and(|live| write.has_images(&live)))
}
