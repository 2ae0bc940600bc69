//! The locks that keep runs from overlapping. A change of one job locks that job, and a change of
//! the installation excludes all others.

use std::sync::Arc;
use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::run::Head;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failure::{Failure, Result};
use crate::{ui, wait};

/// How far apart two machines' clocks are taken to be, in seconds, where nothing is at stake.
const SKEW: i64 = 2;
/// The longest that a lock is believed to last, in seconds.
const LONGEST: i32 = 600;

pub struct Lock {
    /// Holds writes back while the Lease may have run out, and refuses them if it is not renewed.
    pub api: Api,
    pub holder: String,
}

fn address_of(subject: &str) -> Address {
    if subject.is_empty() {
        names::lock()
    } else {
        names::job_lock(subject)
    }
}

fn holder_of(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn held_by(holder: Option<&str>, seconds: u64, mut lease: Lease) -> Value {
    lease.spec = Some(LeaseSpec {
        holder_identity: holder.map(str::to_owned),
        lease_duration_seconds: i32::try_from(seconds).ok(),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    });
    json!(lease)
}

/// `live` under another holder or renewed, if `holder` still has it.
fn passed_on(live: Option<&Value>, holder: &str, to: Option<&str>, seconds: u64) -> Option<Value> {
    let lease: Lease = serde_json::from_value(live?.clone()).ok()?;
    (holder_of(&lease) == Some(holder)).then(|| held_by(to, seconds, lease))
}

fn busy() -> Failure {
    Failure::cannot(
        "another run holds the lock, so nothing was written",
        "Watch it with: kubectl flink status -w",
    )
}

/// Whether a process is at work on the run.
pub async fn is_live(api: &Api, head: &Head) -> Result<bool> {
    let lease = match api.read::<Lease>(&address_of(&head.subject)).await {
        Err(error) if error.is_forbidden() => None,
        lease => lease?,
    };
    Ok(lease.is_some_and(|lease| {
        holder_of(&lease) == Some(&head.owner) && flink_api::is_held(&lease, SKEW)
    }))
}

/// Gives the Lease to `holder`, or to nobody. Its present holder is dead if we see no renewal for
/// its whole duration, so no two clocks need agree.
async fn seize(api: &Api, address: &Address, holder: Option<&str>, seconds: u64) -> Result<()> {
    let first: Option<Lease> = api.read(address).await?;
    let is_taken = |lease: &Option<Lease>| lease.as_ref().and_then(holder_of).is_some();
    if holder.is_none() && !is_taken(&first) {
        return Ok(());
    }
    let mut seen = first.clone();
    if is_taken(&first) {
        let spec = |lease: &Option<Lease>| lease.clone().and_then(|lease| lease.spec);
        let lasts = spec(&first)
            .and_then(|spec| spec.lease_duration_seconds)
            .unwrap_or(LONGEST)
            .clamp(0, LONGEST);
        ui::note(&format!(
            "Waiting up to {lasts} s to see whether the run that holds the lock is alive."
        ));
        let end = Instant::now() + Duration::from_secs(lasts.unsigned_abs().into());
        while Instant::now() < end && is_taken(&seen) {
            tokio::time::sleep(Duration::from_millis(200)).await;
            seen = api.read(address).await?;
            if is_taken(&seen) && spec(&seen) != spec(&first) {
                return Err(busy());
            }
        }
    }
    let written = match seen {
        Some(lease) => api.replace(address, &held_by(holder, seconds, lease)).await,
        None => {
            let mut lease = Lease::default();
            lease.metadata.name = Some(address.name.clone());
            api.create(address, &held_by(holder, seconds, lease)).await
        }
    };
    written.map(drop).map_err(|error| {
        if error.is_conflict() {
            busy()
        } else {
            error.into()
        }
    })
}

/// Makes sure that no run holds a lock that excludes that of `subject`. Each takes its own first,
/// so of two that begin at once, at least one sees the other.
async fn exclude_others(api: &Api, subject: &str, seconds: u64) -> Result<()> {
    if !subject.is_empty() {
        return seize(api, &names::lock(), None, seconds).await;
    }
    let leases: Vec<Lease> = api.read_all(&names::lock().named(""), "").await?;
    let held = leases.iter().filter(|lease| holder_of(lease).is_some());
    for name in held
        .map(Lease::name_any)
        .filter(|name| *name != names::lock().name)
    {
        seize(api, &names::lock().named(&name), None, seconds).await?;
    }
    Ok(())
}

/// Runs `work` while holding the lock of `subject`: a job, or if empty the installation.
pub async fn locked<T>(
    api: &Api,
    subject: &str,
    seconds: u64,
    work: impl AsyncFnOnce(&Lock) -> Result<T>,
) -> Result<T> {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names::NAMESPACE}});
    let namespaces = Address::core("namespaces").named(names::NAMESPACE);
    api.update(&namespaces, |live| {
        live.is_none().then(|| namespace.clone())
    })
    .await?;

    let (address, holder) = (address_of(subject), format!("run-{}", wait::random_name()));
    seize(api, &address, Some(&holder), seconds).await?;
    // Until the first renewal, nothing is known of how long the write took to come back.
    let (renewed, renewals) = watch::channel(0);
    let renewing = api.with_timeout(Duration::from_secs(seconds));
    let renewer = tokio::spawn(renew(
        renewing,
        address.clone(),
        holder.clone(),
        seconds,
        renewed,
    ));
    let fenced = api.fenced(Arc::new(move || {
        Box::pin(is_ours(renewals.clone(), seconds))
    }));
    let lock = Lock {
        api: fenced,
        holder,
    };
    let result = match exclude_others(api, subject, seconds).await {
        Ok(()) => work(&lock).await,
        Err(failure) => Err(failure),
    };
    renewer.abort();
    let free = |live: Option<&Value>| passed_on(live, &lock.holder, None, 1);
    // If this fails, the next run waits for the Lease to run out.
    let _ = api
        .with_timeout(Duration::from_secs(3))
        .update(&address, free)
        .await;
    result
}

/// Whether the Lease was renewed lately, or soon is. Even a late renewal proves that nobody took it in between.
async fn is_ours(mut renewals: watch::Receiver<i64>, seconds: u64) -> bool {
    // Wall time, since the monotonic clock stands still while a laptop sleeps.
    let safe_for = crate::args::millis(Duration::from_secs(seconds)) * 4 / 5;
    let is_recent = |renewed: &i64| wait::now() - renewed < safe_for;
    let renewal = tokio::time::timeout(wait::OUTAGE, renewals.wait_for(is_recent)).await;
    renewal.is_ok_and(|renewal| renewal.is_ok())
}

/// Sends the time of each renewal, and ends once another holds the Lease.
async fn renew(
    api: Api,
    address: Address,
    holder: String,
    seconds: u64,
    renewed: watch::Sender<i64>,
) {
    loop {
        let asked = wait::now();
        let extend = |live: Option<&Value>| passed_on(live, &holder, Some(&holder), seconds);
        match api.update(&address, extend).await {
            Ok(Some(lease)) if lease["spec"]["holderIdentity"] == holder => {
                renewed.send_modify(|time| *time = asked)
            }
            Ok(_) => return renewed.send_modify(|time| *time = 0),
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_secs(seconds) / 5).await;
    }
}
