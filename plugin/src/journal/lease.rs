//! The lock that keeps two runs from overlapping.

use std::sync::Arc;
use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failure::{Failure, Result};
use crate::wait::OUTAGE;
use crate::{ui, wait};

pub struct Lease {
    /// Holds writes back while the Lease may have run out, and refuses them if it is not renewed.
    pub api: Api,
    pub holder: String,
    unfenced: Api,
    renewer: tokio::task::JoinHandle<()>,
}

fn held_by(holder: &str, seconds: u64, live: Option<&Value>) -> Value {
    let address = names::lock();
    let mut lease = live.cloned().unwrap_or(
        json!({"apiVersion": address.api_version, "kind": "Lease", "metadata": {"name": address.name}}),
    );
    lease["spec"] = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())});
    lease
}

fn holder_of(lease: &Value) -> &str {
    lease.text(&["spec", "holderIdentity"])
}

impl Lease {
    /// Takes the lock. A holder is dead if we see no renewal for its whole duration, so no two clocks need agree.
    pub async fn take(api: &Api, seconds: u64) -> Result<Self> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names::NAMESPACE}});
        api.update(
            &Address::core("namespaces").named(names::NAMESPACE),
            |live| live.is_none().then(|| namespace.clone()),
        )
        .await?;
        let busy = || {
            Failure::cannot(
                "another run holds the lock, so nothing was written",
                "Watch it with: kubectl flink status -w",
            )
        };
        let mut seen = api.get(&names::lock()).await?;
        if let Some(first) = seen.clone().filter(|lease| !holder_of(lease).is_empty()) {
            let lasts = Duration::from_secs(
                first["spec"]["leaseDurationSeconds"]
                    .as_u64()
                    .unwrap_or(seconds)
                    .min(600),
            );
            ui::note(&format!(
                "Waiting up to {} s to see whether the run that holds the lock is alive.",
                lasts.as_secs()
            ));
            let since = Instant::now();
            while since.elapsed() < lasts
                && seen
                    .as_ref()
                    .is_some_and(|lease| !holder_of(lease).is_empty())
            {
                tokio::time::sleep(Duration::from_millis(200)).await;
                seen = api.get(&names::lock()).await?;
                if seen.as_ref().is_some_and(|lease| {
                    !holder_of(lease).is_empty() && lease["spec"] != first["spec"]
                }) {
                    return Err(busy());
                }
            }
        }
        let (holder, asked) = (format!("run-{}", wait::random_name()), wait::now());
        let ours = held_by(&holder, seconds, seen.as_ref());
        let taken = if seen.is_some() {
            api.replace(&names::lock(), &ours).await
        } else {
            api.create(&names::lock(), &ours).await
        };
        taken.map_err(|error| {
            if error.is_conflict() {
                busy()
            } else {
                error.into()
            }
        })?;

        let (renewed, renewals) = watch::channel(asked);
        let fenced = api.fenced(Arc::new(move || {
            Box::pin(is_ours(renewals.clone(), seconds))
        }));
        let renewer = tokio::spawn(renew(
            api.with_timeout(Duration::from_secs(seconds)),
            holder.clone(),
            seconds,
            renewed,
        ));
        Ok(Self {
            api: fenced,
            holder,
            unfenced: api.clone(),
            renewer,
        })
    }

    pub async fn release(self) {
        self.renewer.abort();
        let free = |live: Option<&Value>| {
            live.filter(|it| holder_of(it) == self.holder)
                .map(|it| held_by("", 1, Some(it)))
        };
        // If this fails, the next run waits for the Lease to run out.
        let _ = self
            .unfenced
            .with_timeout(Duration::from_secs(3))
            .update(&names::lock(), free)
            .await;
    }
}

/// Whether the Lease was renewed lately, or soon is. Even a late renewal proves that nobody took it in between.
async fn is_ours(mut renewals: watch::Receiver<i64>, seconds: u64) -> bool {
    // Wall time, since the monotonic clock stands still while a laptop sleeps.
    let is_recent = |renewed: &i64| wait::now() - renewed < seconds as i64 * 800;
    tokio::time::timeout(OUTAGE, renewals.wait_for(is_recent))
        .await
        .is_ok_and(|renewal| renewal.is_ok())
}

/// Sends the time of each renewal, and ends once another holds the Lease.
async fn renew(api: Api, holder: String, seconds: u64, renewed: watch::Sender<i64>) {
    loop {
        tokio::time::sleep(Duration::from_millis(seconds * 200)).await;
        let asked = wait::now();
        let extend = |live: Option<&Value>| {
            live.filter(|it| holder_of(it) == holder)
                .map(|it| held_by(&holder, seconds, Some(it)))
        };
        match api.update(&names::lock(), extend).await {
            Ok(Some(lease)) if holder_of(&lease) == holder => {
                renewed.send_modify(|time| *time = asked)
            }
            Ok(_) => return renewed.send_modify(|time| *time = 0),
            Err(_) => {}
        }
    }
}
