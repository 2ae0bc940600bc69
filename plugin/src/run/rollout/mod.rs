//! Performs the steps of a rollout.

mod abort;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::family::apache::control::is_started_by_hand;
use flink_engine::family::flinkcluster::control::needs_new_object;
use flink_engine::family::{Job, Kind, Progress, State, Ticket};
use flink_engine::guard::PROTECTED;
use flink_engine::names;
use flink_engine::object::{Object, set};
use flink_engine::plan::inherited;
use flink_engine::rollout::{Rollout, Step, Strategy};
use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::abort::Cause;
use super::Steps;
use crate::args::Pace;
use crate::cluster::apply;
use crate::failure::{Failure, Result};
use crate::jobs::rest::{self, Flink};
use crate::jobs::{Control, Event};
use crate::journal::{self, Journal};
use crate::{ui, wait};

/// The journal's notes on the old job and on the new one.
const OLD: usize = 0;
const NEW: usize = 1;
/// On an object that a run created anew, so that a second try doesn't delete it again.
const CREATED_BY: &str = "kubectl-flink.dev/created-by";

const RESCALE_SHOWS: std::time::Duration = std::time::Duration::from_secs(20);

pub struct Roller<'a> {
    plan: &'a Rollout,
    journal: &'a Journal,
    api: &'a Api,
    pace: &'a Pace,
}

impl Steps for Roller<'_> {
    fn describe(&self, step: usize) -> String {
        self.plan.steps[step].to_string()
    }

    fn writes(&self, _: usize) -> bool {
        true
    }

    fn is_critical(&self, step: usize) -> bool {
        matches!(
            self.plan.steps.get(step),
            Some(Step::Stop | Step::Swap | Step::Rewind)
        )
    }

    fn holds(&self, step: usize) -> bool {
        self.plan.steps[step] == Step::Hold
    }

    async fn perform(&self, step: usize) -> Result<()> {
        let (plan, control) = (self.plan, self.control("forward"));
        match plan.steps[step] {
            Step::Patch => {
                apply::write(self.api, &plan.installers, &plan.job.address, &plan.target).await?;
                self.hand_over(&plan.target).await
            }
            Step::Stop if self.journal.notes(OLD).stopped.is_none() => {
                self.stop(&control, &plan.job).await
            }
            Step::Swap if self.journal.notes(OLD).restored.is_some() => Ok(()),
            Step::Save => self.save(&control).await,
            Step::Stop | Step::Hold => Ok(()),
            Step::Clear => self.delete(&plan.other()).await,
            Step::Swap | Step::Start | Step::Revive | Step::Rewind => {
                let event = said(
                    self.start(plan.steps[step], &control).await?,
                    "running",
                    "from",
                );
                self.note(
                    if plan.strategy == Strategy::Savepoint {
                        OLD
                    } else {
                        NEW
                    },
                    |notes| notes.restored = Some(event),
                )
                .await
            }
            Step::Prove => self.prove(&control).await,
            Step::Retire => self.retire(&control).await,
        }
    }
}

fn said(event: Event, verb: &str, link: &str) -> Event {
    ui::note(&format!("  {}", event.describe(verb, link)));
    event
}

impl<'a> Roller<'a> {
    pub fn new(plan: &'a Rollout, journal: &'a Journal, pace: &'a Pace) -> Self {
        Self {
            plan,
            journal,
            api: &journal.api,
            pace,
        }
    }

    fn control(&self, direction: &str) -> Control {
        Control::new(
            self.api.clone(),
            self.pace.timeout,
            format!("{}-{direction}", self.journal.head().attempt),
        )
    }

    async fn hand_over(&self, manifest: &Value) -> Result<()> {
        let heir = self.plan.installers.applier_of(&self.plan.live);
        apply::hand_over(self.api, &self.plan.job.address, manifest, heir).await
    }

    async fn note(&self, which: usize, change: impl FnOnce(&mut journal::Notes)) -> Result<()> {
        let address = if which == OLD {
            self.plan.job.address.clone()
        } else {
            self.plan.other()
        };
        self.journal
            .note(
                which,
                format!("{}/{}", address.namespace, address.name),
                change,
            )
            .await
    }

    /// Whichever job is at `address` now.
    async fn job_at(&self, address: &Address) -> Result<(Value, Job)> {
        let object = self.api.get(address).await?.unwrap_or_default();
        let job = self
            .plan
            .job
            .reread(&object)
            .ok_or_else(|| Failure::failed(format!("{address} is gone")))?;
        Ok((object, job))
    }

    /// The savepoint that the new spec starts from.
    fn savepoint(&self) -> Option<String> {
        let notes = self.journal.notes(OLD);
        let event = if self.plan.strategy == Strategy::BlueGreen {
            notes.saved
        } else {
            notes.stopped
        };
        self.plan
            .rewind_to
            .clone()
            .or(event.and_then(|event| event.savepoint))
    }

    async fn save(&self, control: &Control) -> Result<()> {
        let event = said(
            control.savepoint(&self.plan.job, None, false).await?,
            "saved",
            "to",
        );
        self.note(OLD, |notes| notes.saved = Some(event)).await
    }

    async fn stop(&self, control: &Control, job: &Job) -> Result<()> {
        self.note(OLD, |notes| notes.is_stopping = true).await?;
        let event = said(control.stop(job).await?, "stopped", "at");
        self.note(OLD, |notes| {
            (notes.stopped, notes.restored) = (Some(event), None)
        })
        .await
    }

    /// Stops the job once more if someone has started it since our stop: it has the old spec, and newer state.
    async fn stop_again(&self, control: &Control) -> Result<()> {
        let job = &self.plan.job;
        let Some(object) = self
            .api
            .get(&job.address)
            .await?
            .filter(|object| object.uid() == job.uid)
        else {
            return Ok(());
        };
        match Ticket::on(&object).map(|ticket| ticket.resumed_by) {
            Some(Some(starter)) if starter != control.attempt => {
                drop(control.restore(job, None).await?)
            }
            Some(None) if is_started_by_hand(&object) => {}
            None if job
                .reread(&object)
                .is_some_and(|now| now.state != State::Stopped) => {}
            _ => return Ok(()),
        }
        ui::note("  It has been started since its stop.");
        if self.plan.has_spare() {
            self.save(control).await?;
        }
        self.stop(control, job).await
    }

    async fn start(&self, step: Step, control: &Control) -> Result<Event> {
        if step == Step::Swap {
            self.stop_again(control).await?;
        }
        let (plan, savepoint) = (self.plan, self.savepoint());
        match step {
            Step::Start => {
                self.create(
                    &plan.other(),
                    &plan.colour(savepoint.as_deref()),
                    &plan.live,
                )
                .await?;
                control
                    .await_restore(&self.job_at(&plan.other()).await?.1, savepoint.as_deref())
                    .await
            }
            Step::Revive => {
                self.api
                    .patch(
                        &plan.other(),
                        &json!({"metadata": {"annotations": {names::RETIRED: null}}}),
                    )
                    .await?;
                control
                    .restore(&self.job_at(&plan.other()).await?.1, None)
                    .await
            }
            Step::Rewind => self.redeploy(control, &plan.target, savepoint).await,
            _ if needs_new_object(&plan.live, &plan.target) => {
                self.recreate(control, &plan.target, savepoint).await
            }
            _ => {
                let event = control
                    .restore(&plan.job, Some(&|now| plan.replacing(&plan.target, now)))
                    .await?;
                self.hand_over(&plan.target).await?;
                Ok(Event { savepoint, ..event })
            }
        }
    }

    /// Starts `manifest` from `savepoint`, whatever state the job is in.
    async fn redeploy(
        &self,
        control: &Control,
        manifest: &Value,
        savepoint: Option<String>,
    ) -> Result<Event> {
        let event = match self.plan.job.kind {
            Kind::FlinkCluster => self.redeploy_cluster(control, manifest, savepoint).await?,
            Kind::FlinkDeployment | Kind::FlinkSessionJob => {
                self.redeploy_by_nonce(control, manifest, savepoint).await?
            }
        };
        self.hand_over(manifest).await.map(|()| event)
    }

    async fn redeploy_cluster(
        &self,
        control: &Control,
        manifest: &Value,
        savepoint: Option<String>,
    ) -> Result<Event> {
        let plan = self.plan;
        let live = self.api.get(&plan.job.address).await?;
        match (live, &savepoint) {
            (Some(live), Some(path))
                if live.uid() == plan.job.uid && !needs_new_object(&live, manifest) =>
            {
                control
                    .cluster_rewind(&plan.job, path, &|now| plan.replacing(manifest, now))
                    .await
            }
            _ => self.recreate(control, manifest, savepoint).await,
        }
    }

    async fn redeploy_by_nonce(
        &self,
        control: &Control,
        manifest: &Value,
        savepoint: Option<String>,
    ) -> Result<Event> {
        let address = &self.plan.job.address;
        let nonce = json!({"spec": {"job": {"savepointRedeployNonce": control.nonce(&self.plan.job), "initialSavepointPath": savepoint}}});
        let mut wanted = manifest.clone();
        match &savepoint {

            // Before 1.8, the CRD drops the nonce.
            Some(_) if self.api.get(address).await?.is_none() || self.api.dry().patch(address, &nonce).await?["spec"]["job"]["savepointRedeployNonce"].is_null() => {
                return self.recreate(control, manifest, savepoint).await;
            }
            Some(_) => json_patch::merge(&mut wanted, &nonce),
            None => set(&mut wanted, &["spec", "restartNonce"], control.nonce(&self.plan.job)),
        }
        apply::write(self.api, &self.plan.installers, address, &wanted).await?;
        let event = control
            .await_restore(&self.job_at(address).await?.1, savepoint.as_deref())
            .await?;
        // Taking a nonce out is no edit, but putting an earlier one back would be.
        let tidy = json!({"spec": {"job": {"savepointRedeployNonce": null, "initialSavepointPath": manifest["spec"]["job"]["initialSavepointPath"]}}});
        self.api.patch(address, &tidy).await?;
        Ok(event)
    }

    /// Deletes the job's object, keeping its volume claims, and creates it again from the savepoint.
    async fn recreate(
        &self,
        control: &Control,
        manifest: &Value,
        savepoint: Option<String>,
    ) -> Result<Event> {
        let (address, is_cluster) = (
            &self.plan.job.address,
            self.plan.job.kind == Kind::FlinkCluster,
        );
        if savepoint.is_none() && self.plan.job.stateful {
            return Err(Failure::failed(
                "no savepoint is known, so the job would start empty; its object is left as it is",
            ));
        }
        let old = self
            .api
            .get(address)
            .await?
            .filter(|it| it.annotation(CREATED_BY) != control.attempt);
        if let Some(old) = &old {
            if is_cluster {
                control.dismantle(old).await?
            } else {
                self.delete(address).await?
            }
        } else if is_cluster && self.api.get(address).await?.is_none() {
            control.dismantle(&self.plan.live).await?;
        }
        let old = old.as_ref().unwrap_or(&self.plan.live);
        let mut object = self.plan.successor(manifest, old);
        set(
            &mut object,
            &["metadata", "annotations", CREATED_BY],
            control.attempt.as_str(),
        );
        set(
            &mut object,
            &[
                "spec",
                "job",
                if is_cluster {
                    "fromSavepoint"
                } else {
                    "initialSavepointPath"
                },
            ],
            savepoint.clone(),
        );
        self.create(address, &object, old).await?;
        let (object, job) = self.job_at(address).await?;
        if !is_cluster {
            return control.await_restore(&job, savepoint.as_deref()).await;
        }
        // A fromSavepoint that stays would rewind the next edit, and taking it out is an edit. So we make that one.
        if Ticket::on(&object).is_none() && object["spec"]["job"]["fromSavepoint"].is_string() {
            said(
                control.await_restore(&job, savepoint.as_deref()).await?,
                "running",
                "from",
            );
            wait::until(self.pace.timeout, async || {
                wait::done_if(
                    self.job_at(address).await?.1.state == State::Running,
                    "the job is not running",
                )
            })
            .await?;
        }
        if object["spec"]["job"]["fromSavepoint"].is_string() {
            said(
                control.stop(&job).await?,
                "stopped again, to take fromSavepoint out,",
                "at",
            );
        }
        control.restore(&job, None).await
    }

    /// Creates `object` as the successor of `old`, unless it is there already.
    async fn create(&self, address: &Address, object: &Value, old: &Value) -> Result<()> {
        self.api
            .update(address, |live| live.is_none().then(|| object.clone()))
            .await?;
        Ok(self
            .api
            .update(address, |live| inherited(live?, old, &self.plan.installers))
            .await
            .map(drop)?)
    }

    async fn delete(&self, address: &Address) -> Result<()> {
        if self
            .api
            .get(address)
            .await?
            .is_some_and(|job| !job.label(PROTECTED).is_empty())
        {
            self.api
                .patch(address, &json!({"metadata": {"labels": {PROTECTED: null}}}))
                .await?;
        }
        self.api.delete(address).await?;
        self.control("delete").gone(address, None).await
    }

    /// A job that crashes on its first records or its first checkpoint has looked well until then.
    async fn prove(&self, control: &Control) -> Result<()> {
        let address = if self.plan.strategy == Strategy::BlueGreen {
            self.plan.other()
        } else {
            self.plan.job.address.clone()
        };
        let since = Instant::now();
        let (mut running_since, mut scale) = (None, self.job_at(&address).await?.1.rescaled_to);
        let is_well = async || {
            let (_, job) = self.job_at(&address).await?;
            // The operator rescales by a restart, after which the job is as new.
            if job.rescaled_to != scale {
                if job.state == State::Running {
                    (running_since, scale) = (None, job.rescaled_to);
                }
                return wait::done_if(false, "its autoscaler is rescaling it");
            }
            let flink = Flink::new(self.api, &job);
            let has_settled = since.elapsed() >= self.pace.settle;
            let Some(details) = flink.details().await? else {
                return match (job.state, running_since.is_some()) {
                    (State::Running, false) => {
                        wait::done_if(has_settled, "it has not been up for long")
                    }
                    (State::Running, true) => wait::done_if(false, "Flink no longer answers"),
                    (other, _) => Ok(Progress::Failed(format!(
                        "the new job did not stay up: {other}"
                    ))),
                };
            };
            let started = details["timestamps"]["RUNNING"].as_i64();
            let has_restarted = *running_since.get_or_insert(started) != started
                || details["timestamps"]["RESTARTING"].as_i64() > Some(0);
            let state = details.text(&["state"]);
            let has_ended = matches!(state, "FINISHED" | "CANCELED" | "FAILED");
            if has_ended || ((has_restarted || !rest::runs(&details)) && flink.has_failed().await?)
            {
                let how = if state == "RUNNING" {
                    "it has failed over".to_owned()
                } else {
                    format!("it is {state}")
                };
                return Ok(Progress::Failed(format!(
                    "the new job did not stay up: Flink says that {how}"
                )));
            }
            if !rest::runs(&details) {
                return wait::done_if(false, "not all its tasks run");
            }
            let has_checkpoint = match flink.checkpoints_regularly().await? {
                true => flink
                    .checkpoints()
                    .await?
                    .is_some_and(|it| it["counts"]["completed"].as_u64() > Some(0)),
                // A savepoint shows as much, and gives the job newer state to fail over to.
                false => {
                    !job.stateful
                        || (has_settled
                            && control.savepoint(&job, None, false).await.map(|_| true)?)
                }
            };
            wait::done_if(
                has_settled && has_checkpoint && job.state == State::Running,
                "the new job has not completed a checkpoint",
            )
        };
        // A rescale shows in Flink before it does in the status.
        let (mut is_well, mut grace) = (is_well, wait::Grace::new(RESCALE_SHOWS));
        let may_rescale = self.plan.is_autoscaled();
        let look = async || {
            is_well().await.map(|progress| {
                if may_rescale {
                    grace.soften(progress)
                } else {
                    progress
                }
            })
        };
        wait::until(self.pace.timeout + self.pace.settle, look).await
    }

    async fn retire(&self, control: &Control) -> Result<()> {
        let plan = self.plan;
        match self.api.get(&plan.job.address).await? {
            None => return Ok(()),
            Some(object) if object.uid() != plan.job.uid => {
                let failure = Failure::failed(format!(
                    "{} has been created anew, so it is not the colour to retire",
                    plan.job.address
                ));
                return Err(failure.next(
                    "Delete it and promote again, or keep both with kubectl flink abandon.",
                ));
            }
            Some(_) => {}
        }
        let (object, job) = self.job_at(&plan.job.address).await?;
        let marks = json!({"metadata": {"annotations": {names::RETIRED: plan.other().name, names::JOB: plan.name}}});
        self.api.patch(&plan.job.address, &marks).await?;
        if plan.steps.contains(&Step::Revive)
            && job.state != State::Running
            && Ticket::on(&object).is_none()
        {
            // A job that doesn't run can't take a savepoint, and none of its state is wanted.
            self.api
                .patch(
                    &plan.job.address,
                    &json!({"spec": {"job": {"state": "suspended", "upgradeMode": "stateless"}}}),
                )
                .await?;
            let is_stopped = async || {
                wait::done_if(
                    self.job_at(&plan.job.address).await?.1.state == State::Stopped,
                    "the old colour is not stopped",
                )
            };
            return wait::until(self.pace.timeout, is_stopped).await;
        }
        let event = said(
            control.stop(&job).await.map_err(Failure::resumable)?,
            "stopped",
            "at",
        );
        self.note(OLD, |notes| notes.stopped = Some(event)).await
    }

    /// Whether the run has been written down as retiring the old colour.
    pub fn is_past_return(&self) -> bool {
        self.plan
            .steps
            .iter()
            .take(self.journal.head().step + 1)
            .any(|step| *step == Step::Retire)
    }
}
