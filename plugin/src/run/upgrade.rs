//! Performs the steps of an upgrade.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use flink_api::Api;
use flink_engine::family::apache::control::is_started_by_hand;
use flink_engine::family::{Job, Operator, Role, State, Ticket};
use flink_engine::object::Object;
use flink_engine::plan::{Plan, Step};
use futures::{StreamExt, TryStreamExt, stream};

use super::migrate::Migrator;
use super::{Steps, backup, last_look, operator};
use crate::args::Pace;
use crate::cluster::{apply, deployment};
use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::helm::Helm;
use crate::jobs::Control;
use crate::journal::Journal;
use crate::{ui, wait};

pub struct Upgrade<'a> {
    pub(super) plan: &'a Plan,
    pub(super) journal: &'a Journal,
    pub(super) api: &'a Api,
    control: Control,
    pub(super) pace: &'a Pace,
    connection: &'a Connection,
    /// As they were when the step began. Their defaults change with them.
    pub(super) operators: RefCell<Vec<Operator>>,
    /// How each job was found at the end.
    pub verified: RefCell<BTreeMap<usize, String>>,
    /// Whether the last failure is one after which the old release should come back.
    pub calls_for_rollback: Cell<bool>,
}

impl Steps for Upgrade<'_> {
    fn describe(&self, step: usize) -> String {
        self.plan.describe(&self.plan.steps[step])
    }

    fn writes(&self, step: usize) -> bool {
        let prepares = |step: &Step| {
            matches!(
                step,
                Step::Observe | Step::ProveImages | Step::Savepoint { .. }
            )
        };
        !self.plan.steps[step..].iter().any(prepares)
    }

    fn is_critical(&self, step: usize) -> bool {
        self.plan.has_something_down(step + 1)
            || self.plan.has_something_down(step)
            || matches!(
                self.plan.steps.get(step),
                Some(Step::Restart { .. } | Step::Helm)
            )
    }

    fn holds(&self, step: usize) -> bool {
        self.plan.steps[step] == Step::AwaitSync
    }

    async fn perform(&self, index: usize) -> Result<()> {
        let (api, plan, step) = (self.api, self.plan, &self.plan.steps[index]);
        let is_about_one_job = matches!(
            step,
            Step::Restore { canary: false, .. }
                | Step::Restart { canary: false, .. }
                | Step::Verify
        );
        self.calls_for_rollback.set(!is_about_one_job);
        if step.deals_with_jobs() {
            self.operators.replace(api.operators().await?);
        }
        if matches!(step, Step::Restore { .. } | Step::Restart { .. }) {
            self.await_webhooks().await?;
        }
        match step {
            Step::Observe => self.observe().await,
            Step::ProveImages => {
                stream::iter(&plan.probes)
                    .map(Ok)
                    .try_for_each_concurrent(None, |pod| {
                        operator::prove_image(api, pod, self.pace.timeout)
                    })
                    .await
            }
            Step::Savepoint { jobs } => {
                self.each(jobs, true, async |index, job| self.save(index, job).await)
                    .await
            }
            Step::Stop { jobs } => {
                self.each(jobs, true, async |index, job| self.stop(index, job).await)
                    .await
            }
            Step::Restore { jobs, .. } => {
                self.each(jobs, false, async |index, job| {
                    self.restore(index, job).await
                })
                .await
            }
            Step::Restart { jobs, .. } => {
                self.each(jobs, true, async |index, job| {
                    self.restart(index, job).await
                })
                .await
            }
            Step::Apply { writes, .. } => {
                let put = async {
                    for write in writes.iter().map(|index| &plan.writes[*index]) {
                        apply::write(api, &plan.installers, &write.address, &write.target).await?;
                        apply::hand_over(
                            api,
                            &write.address,
                            &write.target,
                            plan.applier_of(write),
                        )
                        .await?;
                    }
                    Ok(())
                };
                last_look::before(api, plan, writes, put).await
            }
            Step::StopOperator => operator::stop(api, &plan.pause, self.pace.timeout).await,
            Step::Widen { migration } => Migrator::new(api, plan, *migration)?.widen().await,
            Step::Rewrite { migration } => Migrator::new(api, plan, *migration)?.rewrite().await,
            Step::Narrow { migration } => Migrator::new(api, plan, *migration)?.narrow().await,
            Step::StartOperator => operator::start(api, &plan.pause).await,
            Step::RestartOperator => {
                for (address, crd) in &plan.stale_operators {
                    operator::restart(api, address, crd, self.pace.timeout).await?;
                }
                Ok(())
            }
            Step::RemoveHooks => {
                for address in &plan.removals {
                    api.delete(address).await?;
                }
                Ok(())
            }
            Step::AimHooks => operator::aim_hooks(api, &plan.aims).await,
            Step::CloseHooks => operator::set_hooks(api, &plan.pause, "Fail").await,
            Step::Helm => match &plan.helm {
                Some(run) => {
                    let helm = Helm::new(self.connection)?;
                    helm.prepare(api, run).await?;
                    last_look::before(api, plan, &plan.crds_written_by(step), helm.run(run)).await
                }
                None => Ok(()),
            },
            Step::AwaitSync => self.await_sync().await,
            Step::AwaitOperator => {
                stream::iter(plan.rolled_out())
                    .map(Ok)
                    .try_for_each(|it| deployment::await_rollout(api, it, self.pace.timeout))
                    .await
            }
            Step::PutBack => {
                // Stopped jobs must not wait for this. If it fails again at the end, so does the run.
                if let Err(failure) = backup::put_back(api, &plan.put_back).await {
                    ui::note(&format!("  {}", failure.message));
                }
                Ok(())
            }
            Step::Verify => {
                self.verify().await?;
                backup::put_back(api, &plan.put_back).await?;
                backup::compare(self.journal, plan).await
            }
        }
    }
}

impl<'a> Upgrade<'a> {
    pub fn new(
        plan: &'a Plan,
        journal: &'a Journal,
        pace: &'a Pace,
        connection: &'a Connection,
    ) -> Self {
        let control = Control::new(journal.api.clone(), pace.timeout, journal.head().attempt);
        Self {
            plan,
            journal,
            api: &journal.api,
            control,
            pace,
            connection,
            operators: RefCell::default(),
            verified: RefCell::default(),
            calls_for_rollback: Cell::new(false),
        }
    }

    /// The job, at the version that its CRD serves by now and with the defaults that its operator has.
    pub(super) fn job(&self, index: usize) -> Job {
        let mut job = self.plan.jobs[index].job.clone();
        job.follow(&self.operators.borrow());
        for step in &self.plan.steps[..self.journal.head().step.min(self.plan.steps.len())] {
            if let Step::Widen { migration } = step
                && self.plan.migrations[*migration].route.crd == job.crd()
            {
                job.address.api_version = format!(
                    "{}/{}",
                    job.address.group(),
                    self.plan.migrations[*migration].route.to_version
                );
            }
        }
        job
    }

    /// Does `work` for several jobs at once. With `cautious`, the first failure keeps the rest from starting.
    async fn each(
        &self,
        jobs: &[usize],
        cautious: bool,
        work: impl AsyncFn(usize, &Job) -> Result<()>,
    ) -> Result<()> {
        let failures = RefCell::new(Vec::new());
        let one = async |index: &usize| {
            if cautious && !failures.borrow().is_empty() {
                return;
            }
            let job = self.job(*index);
            let _activity = ui::Activity::start(&format!("  {}", job.id()));
            if let Err(failure) = work(*index, &job).await {
                failures.borrow_mut().push(failure.about(&job.id()));
            }
        };
        stream::iter(jobs)
            .for_each_concurrent(usize::from(self.pace.parallel), one)
            .await;
        Failure::of_all(failures.into_inner())
    }

    async fn save(&self, index: usize, job: &Job) -> Result<()> {
        if self.journal.notes(index).saved.is_none() {
            let event = self.control.savepoint(job, None, false).await?;
            ui::note(&format!(
                "  {}: {}",
                job.id(),
                event.describe("saved", "to")
            ));
            self.journal
                .note(index, job.id(), |notes| notes.saved = Some(event))
                .await?;
        }
        Ok(())
    }

    /// Whether someone has started a job that this run has stopped and is yet to restore.
    async fn runs_again(&self, index: usize) -> Result<bool> {
        let (notes, job) = (self.journal.notes(index), self.job(index));
        if notes.stopped.is_none() || notes.restored.is_some() || job.role == Role::SessionCluster {
            return Ok(false);
        }
        let Some(object) = self.api.get(&job.address).await? else {
            return Ok(false);
        };
        let is_running = job
            .reread(&object)
            .is_some_and(|now| now.state == State::Running);
        Ok(is_running && (Ticket::on(&object).is_none() || is_started_by_hand(&object)))
    }

    /// The step to go on from. Jobs that were started again are stopped again, while their operator is still the old.
    pub async fn first_open_step(&self) -> Result<usize> {
        let next = self.journal.head().step;
        let mut is_old_operator = true;
        for write in self
            .plan
            .writes
            .iter()
            .filter(|write| write.changes && write.target.kind() == "Deployment")
        {
            is_old_operator &= !operator::has_images(self.api, write).await?;
        }
        let is_harmless = |step: &&Step| match step {
            Step::Stop { .. } | Step::RemoveHooks | Step::StopOperator => true,
            Step::Apply { .. } | Step::Helm => is_old_operator,
            _ => false,
        };
        let done = self
            .plan
            .steps
            .iter()
            .take(next + 1)
            .rev()
            .take_while(is_harmless);
        let mut first = next;
        for (back, step) in done.enumerate() {
            let Step::Stop { jobs } = step else { continue };
            for index in jobs {
                if self.runs_again(*index).await? {
                    first = next - back;
                }
            }
        }
        Ok(first)
    }

    async fn stop(&self, index: usize, job: &Job) -> Result<()> {
        if self.journal.notes(index).stopped.is_none() || self.runs_again(index).await? {
            self.journal
                .note(index, job.id(), |notes| notes.is_stopping = true)
                .await?;
            let event = self.control.stop(job).await?;
            ui::note(&format!(
                "  {}: {}",
                job.id(),
                event.describe("stopped", "at")
            ));
            self.journal
                .note(index, job.id(), |notes| notes.stopped = Some(event))
                .await?;
        }
        Ok(())
    }

    async fn restore(&self, index: usize, job: &Job) -> Result<()> {
        if self.journal.notes(index).restored.is_none() {
            let stopped_at = self
                .journal
                .notes(index)
                .stopped
                .and_then(|event| event.savepoint);
            let has_ticket =
                Ticket::on(&self.api.get(&job.address).await?.unwrap_or_default()).is_some();
            let event = match !has_ticket && self.runs_again(index).await? {
                // Whoever started it, it must have its state.
                true => {
                    self.control
                        .await_restore(job, stopped_at.as_deref())
                        .await?
                }
                false => self.control.restore(job, None).await?,
            };
            ui::note(&format!(
                "  {}: {}",
                job.id(),
                event.describe("running", "from")
            ));
            self.journal
                .note(index, job.id(), |notes| notes.restored = Some(event))
                .await?;
        }
        Ok(())
    }

    async fn restart(&self, index: usize, job: &Job) -> Result<()> {
        if self.journal.notes(index).stopped.is_none() {
            self.stop(index, job).await?;
        }
        self.restore(index, job).await
    }

    /// Waits until a GitOps tool has given each Deployment the target's images.
    pub async fn await_sync(&self) -> Result<()> {
        for write in self
            .plan
            .writes
            .iter()
            .filter(|write| write.target.kind() == "Deployment")
        {
            let is_synced = async || {
                wait::done_if(
                    operator::has_images(self.api, write).await?,
                    &format!("{} does not have the target's images", write.address),
                )
            };
            wait::until(self.pace.timeout, is_synced).await?;
        }
        Ok(())
    }
}
