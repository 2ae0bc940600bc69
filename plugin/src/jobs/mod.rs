//! Saves, stops and restores one job, and proves each through Flink. Every call can be repeated after a kill.

mod apache;
pub mod find;
mod flinkcluster;
mod reach;
pub mod rest;
mod workloads;

use std::cell::Cell;
use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::family::{self, Family, Job, Progress, Ticket};
use flink_engine::object::{Object, digest, set};
use flink_engine::plan::Installers;
use flink_engine::rollout::Earlier;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::rest::Flink;
use crate::cluster::apply;
use crate::failure::{Failure, Result};
use crate::wait::{self, Grace};

/// Who vouches for a savepoint or a restore.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    /// Flink's REST API.
    Flink,
    /// Only the operator's status.
    Status,
}

/// Something that was seen to happen to a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// The savepoint that was taken or restored; none for a job without state.
    pub savepoint: Option<String>,
    pub proof: Proof,
    /// Milliseconds since 1970.
    pub at: i64,
    /// Whether the operator removed Flink along with the job, as it does in standalone mode.
    #[serde(default)]
    pub removed_flink: bool,
}

impl Event {
    fn now(savepoint: Option<String>, proof: Proof) -> Self {
        Self {
            savepoint,
            proof,
            at: wait::now(),
            removed_flink: false,
        }
    }

    fn by_flink(savepoint: Option<String>, at: i64) -> Self {
        Self {
            at,
            ..Self::now(savepoint, Proof::Flink)
        }
    }

    /// Its savepoint, as one to go back to.
    pub fn as_earlier(&self) -> Option<Earlier> {
        let age = Duration::from_millis(u64::try_from(wait::now() - self.at).unwrap_or_default());
        Some(Earlier {
            path: self.savepoint.clone()?,
            age,
        })
    }

    fn caveat(&self) -> &'static str {
        match self.proof {
            Proof::Flink => "",
            Proof::Status if self.removed_flink => {
                " (by the operator's status: a standalone Flink ends with its job)"
            }
            Proof::Status => {
                " (weaker proof: Flink can't be reached, so this rests on the operator's status)"
            }
        }
    }

    /// Says `verb`, with the savepoint after `link` if there is one.
    pub fn describe(&self, verb: &str, link: &str) -> String {
        let savepoint = self
            .savepoint
            .as_ref()
            .map(|path| format!(" {link} {path}"))
            .unwrap_or_default();
        format!("{verb}{savepoint}{}", self.caveat())
    }
}

pub struct Control {
    pub api: Api,
    /// For each savepoint, stop and restore.
    pub patience: Duration,
    /// Names this try. Asking again under the same name gets the earlier answer.
    pub attempt: String,
    /// Set once a FlinkStateSnapshot has gone unanswered, so that the next job needn't wait to learn it.
    snapshots_unserved: Cell<bool>,
}

/// Makes of a stopped job's object the one that it is to start with.
pub type Replacement<'a> = &'a dyn Fn(&Value) -> Value;

/// A stopped job's object as it is to start: with its own settings back, or replaced.
fn starting(
    live: &Value,
    ticket: &Ticket,
    spec: &[&str],
    replacement: Option<Replacement<'_>>,
) -> Value {
    if let Some(replace) = replacement {
        return replace(live);
    }
    let (mut object, mut undo) = (live.clone(), json!({}));
    set(&mut undo, spec, ticket.undo());
    json_patch::merge(&mut object, &undo);
    object
}

impl Control {
    pub fn new(api: Api, patience: Duration, attempt: String) -> Self {
        Self {
            api,
            patience,
            attempt,
            snapshots_unserved: Cell::new(false),
        }
    }
    fn flink<'a>(&'a self, job: &'a Job) -> Flink<'a> {
        Flink::new(&self.api, job)
    }

    /// An ID for one request about one job.
    fn request_id(&self, job: &Job, purpose: &str) -> String {
        digest(&json!([self.attempt, job.uid, job.flink_id, purpose]))
    }

    /// A number that no earlier edit of the job has used, and that every JSON reader keeps whole.
    pub fn nonce(&self, job: &Job) -> i64 {
        i64::from_str_radix(&digest(&json!([self.attempt, job.uid]))[..12], 16).unwrap_or_default()
    }

    /// The job's object and what it says now.
    pub async fn read(&self, known: &Job) -> Result<(Value, Job)> {
        let object = self
            .api
            .get(&known.address)
            .await?
            .filter(|object| object.uid() == known.uid);
        let gone = || Failure::failed("its object was deleted meanwhile");
        let job = object
            .as_ref()
            .and_then(|object| known.reread(object))
            .ok_or_else(gone)?;
        Ok((object.ok_or_else(gone)?, job))
    }

    /// Waits until there is no object at `address`, or none with this `uid`.
    pub async fn gone(&self, address: &Address, uid: Option<&str>) -> Result<()> {
        wait::until(self.patience, async || {
            let live = self
                .api
                .get(address)
                .await?
                .filter(|it| uid.is_none_or(|uid| it.uid() == uid));
            wait::done_if(live.is_none(), &format!("{address} is not gone"))
        })
        .await
    }

    /// Takes a savepoint that no operator disposes of. Only with `may_edit` is the spec touched, as a last resort.
    pub async fn savepoint(
        &self,
        known: &Job,
        directory: Option<&str>,
        may_edit: bool,
    ) -> Result<Event> {
        let (object, mut job) = self.read(known).await?;
        let is_reachable = confirm(&self.api, &mut job).await?;
        job.savepoint_dir = directory.map(str::to_owned).or(job.savepoint_dir);
        if is_reachable {
            let path = self
                .flink(&job)
                .savepoint(&self.request_id(&job, "savepoint"), false, self.patience)
                .await?;
            return Ok(Event::now(Some(path), Proof::Flink));
        }
        let path = match job.kind.family() {
            Family::Apache => self.apache_savepoint(&object, &job, may_edit).await?,
            Family::FlinkCluster => self.cluster_savepoint(&object, &job).await?,
        };
        Ok(Event::now(Some(path), Proof::Status))
    }

    /// Stops the job, with a savepoint if it has state. If that fails, the job is left running.
    pub async fn stop(&self, job: &Job) -> Result<Event> {
        match job.kind.family() {
            Family::Apache => self.apache_stop(job).await,
            Family::FlinkCluster => self.cluster_stop(job).await,
        }
    }

    /// Starts a stopped job from the savepoint of its stop, with its own spec or in one write with another.
    pub async fn restore(&self, job: &Job, replacement: Option<Replacement<'_>>) -> Result<Event> {
        match job.kind.family() {
            Family::Apache => self.apache_restore(job, replacement).await,
            Family::FlinkCluster => self.cluster_restore(job, replacement).await,
        }
    }

    /// Gives the fields that a stop has borrowed back to whoever applies the object at `address`.
    async fn return_fields(&self, address: &Address, borrowed: &Value) -> Result<()> {
        let object = self.api.get(address).await?.unwrap_or_default();
        let installers = Installers::with_owner_of(&object, "spec");
        apply::hand_over(&self.api, address, borrowed, installers.applier_of(&object)).await
    }

    /// Waits until the operator says that the job runs, and Flink that it started from `savepoint`.
    pub async fn await_restore(&self, known: &Job, savepoint: Option<&str>) -> Result<Event> {
        match self.watch_restore(known, savepoint).await {
            // Large state takes its time, and that says nothing against the operator or the spec.
            Err(failure)
                if failure.timed_out
                    && self
                        .flink(&self.read(known).await?.1)
                        .is_restoring()
                        .await? =>
            {
                Err(failure.next("It is still loading its state.").resumable())
            }
            ended => ended,
        }
    }

    async fn watch_restore(&self, known: &Job, savepoint: Option<&str>) -> Result<Event> {
        let (mut unreachable_since, mut seen) = (None, None);
        let mut grace = Grace::new((self.patience / 10).min(Duration::from_secs(15)));
        wait::until(self.patience, async || {
            let (object, job) = self.read(known).await?;
            let said = grace.soften(match job.kind.family() {
                Family::Apache => self.apache_resumed(&object, &job).await,
                Family::FlinkCluster => self.cluster_resumed(&object, &job).await?,
            });
            let is_about_this_start = job.kind.family() == Family::Apache
                || savepoint.is_none_or(|path| family::flinkcluster::control::started_from(&object, path));
            // The operator's word alone counts only once Flink has stayed out of reach.
            match (self.flink(&job).restored(savepoint, &mut seen).await?, said) {
                (Some(Progress::Done(at)), Progress::Done(_)) => {
                    Ok(Progress::Done(Event::by_flink(savepoint.map(str::to_owned), at)))
                }
                (Some(Progress::Failed(cause)), Progress::Done(_)) | (_, Progress::Failed(cause)) => {
                    Ok(Progress::Failed(cause))
                }
                (Some(Progress::Waiting(what)), Progress::Done(_)) | (_, Progress::Waiting(what)) => {
                    unreachable_since = None;
                    Ok(Progress::Waiting(what))
                }
                (None, Progress::Done(_)) if !is_about_this_start => Ok(Progress::Waiting(
                    "Flink does not answer, and the status does not show a start from the savepoint"
                        .to_owned(),
                )),
                (None, Progress::Done(_))
                    if job.rest.tls
                        || wait::now() - *unreachable_since.get_or_insert(wait::now())
                            > rest::OUT_OF_REACH =>
                {
                    Ok(Progress::Done(Event::now(savepoint.map(str::to_owned), Proof::Status)))
                }
                (None, Progress::Done(_)) => Ok(Progress::Waiting("Flink does not answer".to_owned())),
            }
        })
        .await
    }
}

/// Adds to the job's settings what its Flink says, and returns whether that answers.
pub async fn confirm(api: &Api, job: &mut Job) -> Result<bool> {
    let running = Flink::new(api, job).configuration().await?;
    running.iter().for_each(|running| job.confirm(running));
    Ok(running.is_some())
}
