//! Carries plans out. Each step is written down before it runs, and can run twice.

pub mod backup;
mod children;
mod installation;
pub mod last_look;
mod migrate;
mod operator;
mod rehearse;
mod verify;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use flink_engine::family::{Job, Operator, Terms};
use flink_engine::notes::{Note, Notes};
use flink_engine::observe::Progress;
use flink_engine::plan::Plan;
use flink_engine::run::{Pursuit, RunState, STEPS_BACK, Task, Work};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Pace;
use crate::cluster::observe;
use crate::cluster::pursue::Pursuer;
use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::journal::{Journal, debts};
use crate::{ui, wait};

/// How many requests are open at once, for work that stops no job.
const AT_ONCE: usize = 16;

/// Takes one run through its steps.
pub struct Driver<'a> {
    plan: &'a Plan,
    journal: &'a Journal,
    api: &'a flink_api::Api,
    pace: &'a Pace,
    connection: &'a Connection,
    terms: Terms,
    pursuer: Pursuer,
    /// As they were when the step began. Jobs' defaults change with them.
    operators: RefCell<Vec<Operator>>,
    /// How each job was found at the end.
    pub verified: RefCell<BTreeMap<usize, String>>,
    is_asked_to_stop: Cell<bool>,
    /// Whether it has marked the runs that this one supersedes.
    has_taken_over: Cell<bool>,
}

impl<'a> Driver<'a> {
    pub fn new(
        plan: &'a Plan,
        journal: &'a Journal,
        pace: &'a Pace,
        connection: &'a Connection,
    ) -> Self {
        Self {
            plan,
            journal,
            api: &journal.api,
            pace,
            connection,
            terms: pace.terms(journal.head().attempt),
            pursuer: Pursuer::new(journal.api.clone(), pace.timeout),
            operators: RefCell::default(),
            verified: RefCell::default(),
            is_asked_to_stop: Cell::new(false),
            has_taken_over: Cell::new(false),
        }
    }

    /// Runs the steps from where the journal stands, up to the end or, unless it `passes_hold`, a hold.
    pub async fn drive(&self, passes_hold: bool) -> Result<()> {
        tokio::select! {
            ended = self.steps(passes_hold) => ended,
            () = self.interruption() => Err(self.interrupted()),
        }
    }

    fn interrupted(&self) -> Failure {
        Failure::failed(format!("run {} was interrupted", self.journal.head().id)).holding()
    }

    /// Ends when the run is to stop at once.
    async fn interruption(&self) {
        let signals = signal(SignalKind::interrupt())
            .ok()
            .zip(signal(SignalKind::terminate()).ok());
        let Some((mut interrupt, mut terminate)) = signals else {
            return std::future::pending().await;
        };
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if self.is_asked_to_stop.replace(true)
                || !self.plan.is_critical(self.journal.head().step)
            {
                return;
            }
            ui::note(
                "Something is down now. Stopping once it is up again; Ctrl-C again stops at once.",
            );
        }
    }

    async fn steps(&self, passes_hold: bool) -> Result<()> {
        let plan = self.plan;
        let mut step = self.journal.view(plan, |run| run.first_step(passes_hold));
        let (mut takes_up, mut steps_back) = (true, 0);
        while let Some(current) = plan.steps.get(step) {
            if self.is_asked_to_stop.get() && !plan.has_something_down(step) {
                return Err(self.interrupted());
            }
            let holds = current.traits().holds && !passes_hold;
            through_outage(async || self.enter(step, holds).await).await?;
            if let Some(undone) = through_outage(async || self.undone_step(takes_up).await).await? {
                steps_back += 1;
                if steps_back > STEPS_BACK {
                    return Err(
                        Failure::failed("something keeps undoing this run's steps").holding()
                    );
                }
                ui::note(&format!(
                    "What step {} brought about no longer holds, so it is done again.",
                    undone + 1
                ));
                (step, takes_up) = (undone, false);
                continue;
            }
            let description = plan.describe(current);
            ui::note(&format!(
                "[{}/{}] {description}",
                step + 1,
                plan.steps.len()
            ));
            if holds {
                return Ok(());
            }
            let _activity = ui::Activity::start(&description);
            through_outage(async || self.perform(step).await).await?;
            (step, takes_up) = (step + 1, false);
        }
        through_outage(async || self.journal.finish().await).await
    }

    /// Writes down that the step begins, and what it will take down.
    async fn enter(&self, step: usize, holds: bool) -> Result<()> {
        let incurred = self.journal.view(self.plan, |run| run.debts_of(step));
        debts::incur(self.api, incurred).await?;

        self.journal
            .update(|head| {
                head.step = step;
                head.state = if holds {
                    RunState::Waiting
                } else {
                    RunState::Unfinished
                };
                head.has_written |= self.plan.writes_at(step);
            })
            .await?;
        if self.journal.head().has_written && !self.has_taken_over.get() {
            self.journal.supersede(&self.journal.head()).await?;
            self.has_taken_over.set(true);
        }
        Ok(())
    }

    /// The first earlier step whose result the next one needs, and which someone has undone.
    async fn undone_step(&self, takes_up: bool) -> Result<Option<usize>> {
        let premises = observe::decide(self.api, |seen| {
            self.journal
                .view(self.plan, |run| run.premises(seen, takes_up))
        })
        .await?;
        let check = async |premise: flink_engine::run::Premise| {
            let mut pursuit = self.pursuit(premise.task);
            let holds = observe::decide(self.api, |seen| pursuit.still_holds(seen)).await?;
            Ok::<_, Failure>((!holds).then_some(premise.step))
        };
        let undone: Vec<_> = stream::iter(premises)
            .map(check)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        let first = undone.into_iter().flatten().min();
        if first.is_some_and(|step| {
            self.journal
                .view(self.plan, |run| run.needs_operator_for(step))
        }) {
            operator::start(self.api, &self.plan.pause).await?;
        }
        Ok(first)
    }

    async fn perform(&self, index: usize) -> Result<()> {
        let step = &self.plan.steps[index];
        if step.traits().deals_with_jobs && self.plan.change.is_none() {
            self.operators.replace(self.api.operators().await?);
            if step.traits().brings_up {
                self.await_webhooks().await?;
            }
        }
        match self.journal.view(self.plan, |run| run.work(index)) {
            Work::Jobs { tasks, is_cautious } => self.pursue_all(tasks, is_cautious).await,
            Work::Installation => self.change_installation(step).await,
        }
    }

    /// The job, at the version that its CRD serves by now and with the defaults that its operator has.
    fn job(&self, index: usize) -> Job {
        let mut job = self.journal.view(self.plan, |run| run.job(index));
        job.follow(&self.operators.borrow());
        job
    }

    fn pursuit(&self, mut task: Task) -> Pursuit<'_> {
        if let Some(job) = &mut task.job {
            job.follow(&self.operators.borrow());
        }
        self.journal.view(self.plan, |run| {
            Pursuit::in_run(run, self.plan, task, &self.terms)
        })
    }

    /// With `is_cautious`, the first failure keeps the rest from starting.
    async fn pursue_all(&self, tasks: Vec<Task>, is_cautious: bool) -> Result<()> {
        let failures = RefCell::new(Vec::new());
        let pursue = async |task: Task| {
            if is_cautious && !failures.borrow().is_empty() {
                return;
            }
            let slot = task.slot;
            let name = task
                .job
                .as_ref()
                .map_or_else(|| self.journal.head().subject, Job::id);
            let keep = async |notes: Notes, note: &Note| {
                let line = note.line().map(|line| format!("  {}: {line}", notes.job));
                self.journal.note_all(vec![(slot, notes)]).await?;
                line.iter().for_each(|line| ui::note(line));
                Ok(())
            };
            if let Err(failure) = self
                .pursuer
                .pursue(&name, &mut self.pursuit(task), keep)
                .await
            {
                failures.borrow_mut().push(failure.about(&name));
            }
        };
        stream::iter(tasks)
            .for_each_concurrent(usize::from(self.pace.parallel), pursue)
            .await;
        Failure::of_all(failures.into_inner())
    }
}

async fn through_outage<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    // The time counts from the fault, however long the step has run before it.
    match attempt().await {
        Err(failure) if failure.is_passing() => {
            wait::until(wait::OUTAGE, async || attempt().await.map(Progress::Done)).await
        }
        ended => ended,
    }
}
