//! Writes objects.

use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::{Crd, is_crd};
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::observe::Progress;
use flink_engine::ownership::{Installers, handed_over};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::wait;

/// How long every API server may take to see a changed CRD.
pub const TAKING_EFFECT: Duration = Duration::from_secs(60);

/// Makes the object at `address` what `target` says, and keeps what others than `installers` put there.
pub async fn write(
    api: &Api,
    installers: &Installers,
    address: &Address,
    target: &Value,
) -> Result<()> {
    api.update(address, |live| {
        Some(live.map_or_else(|| target.clone(), |live| installers.merge(target, live)))
    })
    .await?;
    if is_crd(target) {
        established(api, address).await
    } else {
        Ok(())
    }
}

/// Gives the fields of `manifest` that our writes own to `heir`, who applies the object server-side.
pub async fn hand_over(
    api: &Api,
    address: &Address,
    manifest: &Value,
    heir: Option<&str>,
) -> Result<()> {
    if heir.is_some() || is_crd(manifest) {
        api.update(address, |live| handed_over(live?, manifest, heir))
            .await?;
    }
    Ok(())
}

/// Writes an object of our own installation.
pub async fn own(api: &Api, address: &Address, target: &Value) -> Result<()> {
    write(api, &Installers::usual(), address, target).await
}

/// Whether the API server lists `collection`. A list that meets a CRD as it is replaced may get no answer at all.
pub async fn is_served(api: &Api, collection: &Address) -> Result<bool> {
    let api = api.with_timeout(Duration::from_secs(10));
    Ok(api
        .pages(
            collection,
            Query {
                page_size: 1,
                ..Query::ALL.metadata()
            },
        )
        .next()
        .await?
        .is_some())
}

/// Waits until the CRD that is in force declares the top-level `field`, or no longer does.
/// A strict write of an object that does not exist shows that: it is read by the schema, and reaches no webhook.
pub async fn await_field(api: &Api, crd: &Crd, field: &str, is_declared: bool) -> Result<()> {
    let Some(collection) = crd.objects() else {
        return Ok(());
    };
    let name = format!("kubectl-flink-probe-{}", wait::random_name());
    let address = collection
        .clone()
        .within(if crd.namespaced { names::NAMESPACE } else { "" })
        .named(&name);
    // Where any field is kept, only a value of the wrong type could show it, and that is looked at too late.
    if crd.is_open() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let probe = json!({"apiVersion": address.api_version, "kind": crd.kind, "metadata": {"name": name}, field: true});
    wait::steadily(TAKING_EFFECT, async || {
        let is_served = is_served(api, &collection).await?;
        let declares = match api.dry().strict().replace(&address, &probe).await {
            Err(error) if error.is_unknown_field() => false,
            Err(error) if error.code() == Some(404) => true,
            answer => answer.map(|_| true)?,
        };
        wait::done_if(
            is_served && (declares == is_declared || crd.is_open()),
            &format!("the change of {} is not in force", crd.name),
        )
    })
    .await
}

async fn established(api: &Api, address: &Address) -> Result<()> {
    wait::until(TAKING_EFFECT, async || {
        let crd = api.get(address).await?.unwrap_or_default();
        let condition = |kind: &str| {
            crd.list(&["status", "conditions"])
                .iter()
                .find(|it| it["type"] == kind)
                .cloned()
                .unwrap_or_default()
        };
        match condition("NamesAccepted") {
            names if names["status"] == "False" => Ok(Progress::Failed(format!(
                "{address}: {}",
                names.text(&["message"])
            ))),
            _ => wait::done_if(
                condition("Established")["status"] == "True",
                &format!("{address} is not established"),
            ),
        }
    })
    .await
}
