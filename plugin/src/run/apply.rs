//! Writes objects.

use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::object::Object;
use flink_engine::operators::Progress;
use flink_engine::plan::{Installers, handed_over};
use serde_json::Value;

use crate::failure::Result;
use crate::wait;

/// Makes the object at `address` what `target` says, and keeps what others than `installers` put there.
pub async fn write(api: &Api, installers: &Installers, address: &Address, target: &Value) -> Result<()> {
    api.update(address, |live| {
        Some(live.map_or_else(|| target.clone(), |live| installers.merge(target, live)))
    })
    .await?;
    if is_crd(target) { established(api, address).await } else { Ok(()) }
}

/// Gives the fields of `manifest` that our writes own to `heir`, who applies the object server-side.
pub async fn hand_over(api: &Api, address: &Address, manifest: &Value, heir: Option<&str>) -> Result<()> {
    if heir.is_some() || is_crd(manifest) {
        api.update(address, |live| handed_over(live?, manifest, heir)).await?;
    }
    Ok(())
}

/// Writes an object of our own installation.
pub async fn own(api: &Api, address: &Address, target: &Value) -> Result<()> {
    write(api, &Installers::usual(), address, target).await
}

async fn established(api: &Api, address: &Address) -> Result<()> {
    wait::until(Duration::from_secs(60), async || {
        let crd = api.get(address).await?.unwrap_or_default();
        let condition = |kind: &str| {
            crd.list(&["status", "conditions"])
                .iter()
                .find(|it| it["type"] == kind)
                .cloned()
                .unwrap_or_default()
        };
        match condition("NamesAccepted") {
            names if names["status"] == "False" => {
                Ok(Progress::Failed(format!("{address}: {}", names.text(&["message"]))))
            }
            _ => wait::done_if(
                condition("Established")["status"] == "True",
                &format!("{address} is not established"),
            ),
        }
    })
    .await
}
