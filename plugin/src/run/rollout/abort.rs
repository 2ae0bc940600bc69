//! The way back from any step of a rollout. It goes by what the cluster shows, since days may have passed.

use flink_engine::family::flinkcluster::control::needs_new_object;
use flink_engine::family::{State, Ticket};
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::rollout::Step;
use serde_json::{Value, json};

use super::{CREATED_BY, OLD, Roller, said};
use crate::cluster::apply;
use crate::failure::{Failure, Result};
use crate::jobs::rest::{self, Flink};
use crate::jobs::{Control, Event};
use crate::{journal, ui};

const OR_ABANDON: &str = "To close the run and leave all as it is: kubectl flink abandon";

/// Why a rollout goes back.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause<'a> {
    /// This process has started the new spec, and seen it fail.
    Failed,
    /// The new spec may have run for long. The user may have named a savepoint.
    Late(Option<&'a str>),
}

impl Roller<'_> {
    fn has_reached(&self, wanted: Step) -> bool {
        self.plan
            .steps
            .iter()
            .take(self.journal.head().step + 1)
            .any(|step| *step == wanted)
    }

    /// Whether the new spec may have been running since before this process.
    pub async fn has_started_new_spec(&self) -> Result<bool> {
        let object = self
            .api
            .get(&self.plan.job.address)
            .await?
            .unwrap_or_default();
        let is_stopped = Ticket::on(&object).is_some_and(|ticket| ticket.resumed_by.is_none());
        Ok(self.has_reached(Step::Swap) && !is_stopped)
    }

    fn or_abandon(&self, next: &str) -> String {
        format!("{next} {OR_ABANDON} {}", self.journal.head().id)
            .trim()
            .to_owned()
    }

    /// Leaves the old spec running, and nothing else.
    pub async fn abort(&self, cause: Cause<'_>) -> Result<()> {
        // The signals were taken over for the steps, and would otherwise go unheard.
        tokio::select! {
            ended = self.go_back(cause) => ended,
            Ok(()) = tokio::signal::ctrl_c() => Err(Failure::failed("the way back was interrupted")),
        }
    }

    async fn go_back(&self, cause: Cause<'_>) -> Result<()> {
        let (plan, control) = (self.plan, self.control("back"));
        if self.has_reached(Step::Rewind) || self.has_reached(Step::Revive) {
            return self.give_up_undo().await;
        }
        if self.has_reached(Step::Start) {
            self.check_old_colour().await?;
        } else {
            self.check_same_job().await?;
        }
        if let (Cause::Late(None), true) = (cause, self.has_reached(Step::Swap)) {
            self.save_newer_state(&control).await?;
        }
        self.journal
            .update(|head| head.state = journal::State::Aborting)
            .await?;
        if self.has_reached(Step::Start) {
            ui::note("Removing the new colour.");
            self.delete(&plan.other()).await?;
        } else if self.has_reached(Step::Swap) {
            ui::note("Bringing the old spec back.");
            let event = said(self.bring_back(&control, cause).await?, "running", "from");
            self.note(OLD, |notes| notes.restored = Some(event)).await?;
        } else if self.has_reached(Step::Stop)
            && let Some(ticket) = Ticket::on(&self.job_at(&plan.job.address).await?.0)
        {
            if ticket.resumed_by.is_none() {
                self.control("forward").stop(&plan.job).await?;
            }
            said(control.restore(&plan.job, None).await?, "running", "from");
        } else if self.has_reached(Step::Patch) {
            apply::write(
                self.api,
                &plan.installers,
                &plan.job.address,
                &plan.earlier(),
            )
            .await?;
        }
        self.journal
            .update(|head| head.state = journal::State::RolledBack)
            .await
    }

    /// An undo of a job that was down has nothing to go back to.
    async fn give_up_undo(&self) -> Result<()> {
        if self.has_reached(Step::Revive) && self.api.get(&self.plan.other()).await?.is_some() {
            let retired =
                json!({"metadata": {"annotations": {names::RETIRED: self.plan.job.address.name}}});
            self.api.patch(&self.plan.other(), &retired).await?;
        }
        self.journal
            .update(|head| head.state = journal::State::Failed)
            .await?;
        Err(Failure::failed(
            "the earlier spec was not seen to run either, so the job may still be down",
        )
        .next("See kubectl flink status."))
    }

    /// The new colour may go only while the very job that it was to replace runs.
    async fn check_old_colour(&self) -> Result<()> {
        let job = &self.plan.job;
        let old = self.api.get(&job.address).await?;
        let fault = match old.as_ref().and_then(|object| job.reread(object)) {
            Some(now) if now.uid != job.uid => {
                "has been deleted and created anew, without its state".to_owned()
            }
            Some(now) if now.state == State::Running => return Ok(()),
            Some(now) => format!("is {}", now.state),
            None => "is gone".to_owned(),
        };
        let failure = Failure::failed(format!(
            "the old colour {fault}, so the new one is not removed"
        ));
        Err(failure
            .next(self.or_abandon("Get the old one running, or promote the new one."))
            .resumable())
    }

    async fn check_same_job(&self) -> Result<()> {
        let plan = self.plan;
        let is_ours = |object: &Value| {
            object.uid() == plan.job.uid
                || object
                    .annotation(CREATED_BY)
                    .starts_with(&self.journal.head().attempt)
        };
        let fault = match self.api.get(&plan.job.address).await? {
            Some(object) if is_ours(&object) => return Ok(()),
            // We delete it ourselves, to create it anew.
            None if self.has_reached(Step::Swap)
                && (needs_new_object(&plan.live, &plan.target)
                    || self.journal.head().state == journal::State::Aborting) =>
            {
                return Ok(());
            }
            Some(_) => "has been deleted and created anew",
            None => "is gone",
        };
        Err(Failure::failed(format!("{} {fault}", plan.job.address))
            .next(self.or_abandon(""))
            .resumable())
    }

    /// A job that runs is stopped for its state. For one that ran long and is down, going back is the user's choice.
    async fn save_newer_state(&self, control: &Control) -> Result<()> {
        let Some(object) = self.api.get(&self.plan.job.address).await? else {
            return Ok(());
        };
        let Some(job) = self.plan.job.reread(&object).filter(|job| job.stateful) else {
            return Ok(());
        };
        let notes = self.journal.notes(OLD);
        let spare = notes.saved.filter(|_| self.plan.has_spare());
        let earlier = spare.or(notes.stopped).and_then(|event| event.as_earlier());
        let ticket = Ticket::on(&object);
        let is_stopped_by_us = ticket
            .as_ref()
            .is_some_and(|ticket| ticket.resumed_by.is_none());
        // While a start is under way, the status may still tell of the job before it.
        let runs = job.state == State::Running
            && (ticket.is_none()
                || Flink::new(self.api, &job)
                    .details()
                    .await?
                    .is_some_and(|it| rest::runs(&it)));
        if is_stopped_by_us || runs {
            let advice = earlier.map(|earlier| earlier.advice()).unwrap_or_default();
            self.stop(control, &job)
                .await
                .map_err(|failure| failure.then(&advice))?;
            // The spare savepoint is older than this one, which the old spec does not claim.
            return self.note(OLD, |notes| notes.saved = None).await;
        }
        // Within this time, the run itself would have gone back.
        match earlier.filter(|earlier| earlier.age > self.pace.timeout + self.pace.settle) {
            Some(earlier) => Err(Failure::failed(earlier.warning())
                .next(earlier.advice())
                .resumable()),
            None => Ok(()),
        }
    }

    /// A job that claims its savepoint deletes it after its first checkpoint, so one that has run may have done that.
    async fn bring_back(&self, control: &Control, cause: Cause<'_>) -> Result<Event> {
        let (plan, old, notes) = (self.plan, &self.plan.earlier(), self.journal.notes(OLD));
        if let Cause::Late(Some(named)) = cause {
            return self
                .redeploy(&self.control("named"), old, Some(named.to_owned()))
                .await;
        }
        if let Some(object) = self.api.get(&plan.job.address).await?
            && let Some(job) = plan.job.reread(&object)
            && Ticket::on(&object)
                .is_some_and(|ticket| ticket.savepoint.is_some() && ticket.resumed_by.is_none())
            && !needs_new_object(&object, old)
        {
            let event = control
                .restore(&job, Some(&|now| plan.replacing(old, now)))
                .await?;
            return self.hand_over(old).await.map(|()| event);
        }
        let Some(spare) = notes
            .saved
            .and_then(|event| event.savepoint)
            .filter(|_| plan.has_spare())
        else {
            return self.redeploy(control, old, self.savepoint()).await;
        };
        if notes.restored.is_none() {
            match self.redeploy(control, old, self.savepoint()).await {
                Err(failure) if !failure.is_resumable() => drop(ui::report(failure)),
                ended => return ended,
            }
        }
        self.redeploy(&self.control("spare"), old, Some(spare))
            .await
    }
}
