//! How a plan is carried out. Nothing here does I/O: each decision is a function of a goal and an
//! [observation](crate::observe), and the plugin's one loop does what it returns.
//!
//! A [`Run`] says what each step is, and what follows from a failure. A step on jobs is a [`Task`]
//! for each, which a [`Pursuit`] sees through.

pub mod abort;
mod change;
pub mod debts;
mod head;
mod proof;
mod pursuit;

mod start;
mod stop;
pub mod undo;
mod watch;

use std::collections::BTreeMap;

pub use self::head::{Head, RunKind, RunState};
pub use self::pursuit::{Goal, Pursuit, Task};
use crate::family::{Job, Role};
use crate::notes::Notes;
use crate::object::Object;
use crate::observe::{Observation, Until};
use crate::plan::{Mode, Plan, Step};

/// In the notes of a change of one job: that job.
pub const OLD: usize = 0;
/// In the same notes: its other colour.
pub const NEW: usize = 1;
/// How often one process goes back to an earlier step because someone has undone it.
pub const STEPS_BACK: usize = 3;

/// The notes of a run, by the position of their job.
pub type AllNotes = BTreeMap<usize, Notes>;

/// A run as its journal has it.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// Its plan.
    pub plan: &'a Plan,
    /// Where it stands.
    pub head: &'a Head,
    /// What it has seen.
    pub notes: &'a AllNotes,
}

/// What a step is.
pub enum Work {
    /// These tasks, several at once.
    Jobs {
        /// One for each job.
        tasks: Vec<Task>,
        /// Whether the first failure keeps the rest from starting.
        is_cautious: bool,
    },
    /// Writes and waits that concern the installation, and decide nothing about a job's state.
    Installation,
}

/// What an earlier step has brought about, and the next one relies on.
pub struct Premise {
    /// That earlier step.
    pub step: usize,
    /// Its task.
    pub task: Task,
}

/// What becomes of a run whose step has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aftermath {
    /// It stays as it is, to be finished, undone or abandoned.
    StaysOpen,
    /// It is closed as failed.
    Closes,
    /// It is undone at once.
    GoesBack,
}

impl Run<'_> {
    /// The notes on one job.
    pub fn notes_on(&self, slot: usize) -> Notes {
        self.notes.get(&slot).cloned().unwrap_or_default()
    }

    /// Whether it has begun this step.
    pub fn has_reached(&self, step: &Step) -> bool {
        self.plan
            .steps
            .iter()
            .take(self.head.step + 1)
            .any(|begun| begun == step)
    }

    /// One of its jobs, at the version that its CRD serves by now.
    pub fn job(&self, index: usize) -> Job {
        let mut job = self.plan.jobs[index].job.clone();
        for (migration, route) in self
            .plan
            .migrations
            .iter()
            .map(|migration| &migration.route)
            .enumerate()
        {
            let is_widened = self
                .plan
                .steps
                .iter()
                .take(self.head.step)
                .any(|step| *step == Step::Widen { migration });
            if is_widened && route.crd == job.crd() {
                job.address.api_version = format!("{}/{}", job.address.group(), route.to_version);
            }
        }
        job
    }

    fn task(&self, slot: usize, goal: Goal) -> Task {
        let mut job = match &self.plan.change {
            Some(_) => (!self.plan.jobs.is_empty()).then(|| self.job(0)),
            None => Some(self.job(slot)),
        };
        if let (Some(change), Some(job), NEW) = (&self.plan.change, &mut job, slot) {
            job.address = change.other();
        }
        Task { slot, goal, job }
    }

    /// What the step at this position is.
    pub fn work(&self, step: usize) -> Work {
        let each = |jobs: &[usize], goal: Goal, is_cautious| Work::Jobs {
            tasks: jobs
                .iter()
                .map(|job| self.task(*job, goal.clone()))
                .collect(),
            is_cautious,
        };
        let one = |slot, goal| each(&[slot], goal, true);
        let on_trial = if self.plan.steps.contains(&Step::Start) {
            NEW
        } else {
            OLD
        };
        match &self.plan.steps[step] {
            Step::Savepoint { jobs } => each(
                jobs,
                Goal::Saved {
                    directory: None,
                    may_edit: false,
                },
                true,
            ),
            Step::Stop { jobs } => each(jobs, Goal::Stopped, true),
            Step::Restore { jobs, .. } => each(jobs, Goal::Running, false),
            Step::Restart { jobs, .. } => each(jobs, Goal::Restarted, true),
            Step::Patch => one(OLD, Goal::Patched),
            Step::Swap => one(OLD, Goal::Swapped),
            Step::Rewind => one(OLD, Goal::Rewound),
            Step::Clear => one(OLD, Goal::Alone),
            Step::Start => one(NEW, Goal::Beside),
            Step::Prove => one(on_trial, Goal::Proved),
            Step::Retire => one(OLD, Goal::Retired),
            Step::Follow => one(NEW, Goal::Followed),
            Step::Hold => each(&[], Goal::Proved, true),
            Step::Observe
            | Step::ProveImages
            | Step::Rehearse
            | Step::Apply { .. }
            | Step::RemoveHooks
            | Step::RestartOperator
            | Step::AimHooks
            | Step::StopOperator
            | Step::Widen { .. }
            | Step::Rewrite { .. }
            | Step::Narrow { .. }
            | Step::StartOperator
            | Step::CloseHooks
            | Step::PutBack
            | Step::Helm
            | Step::AwaitSync
            | Step::AwaitOperator
            | Step::Verify => Work::Installation,
        }
    }

    /// The step with which a process takes the run up. With `passes_hold`, the user has told it to
    /// go on, and since much may have happened meanwhile, a held colour is proved again.
    pub fn first_step(&self, passes_hold: bool) -> usize {
        let is_held = self.plan.steps.get(self.head.step) == Some(&Step::Hold);
        self.head.step - usize::from(is_held && passes_hold)
    }

    /// What must still hold before the head's step. If one doesn't, the run goes back to its step.
    /// While a process is at work it does not start again what someone has just stopped, so only
    /// one that `takes_up` the run does.
    pub fn premises(&self, seen: &Observation, takes_up: bool) -> Until<Vec<Premise>> {
        let (steps, next) = (&self.plan.steps, self.head.step);
        let earlier = match steps.get(next) {
            None => Vec::new(),
            Some(Step::Prove) if takes_up => vec![next - 1],
            Some(Step::Start) if self.notes_on(NEW).uid.is_none() => (0..next)
                .filter(|step| matches!(steps[*step], Step::Savepoint { .. }))
                .collect(),
            Some(_) if self.plan.change.is_some() => Vec::new(),
            Some(_) => self.stops_under_old_operator(seen)?,
        };
        let of_step = |step| {
            let tasks = match self.work(step) {
                Work::Jobs { tasks, .. } => tasks,
                Work::Installation => Vec::new(),
            };
            let is_job = |task: &Task| {
                task.job
                    .as_ref()
                    .is_some_and(|job| job.role != Role::SessionCluster)
            };
            tasks
                .into_iter()
                .filter(is_job)
                .map(move |task| Premise { step, task })
        };
        Ok(earlier.into_iter().flat_map(of_step).collect())
    }

    /// The steps whose jobs must still be stopped, and can be stopped again by the same operator.
    fn stops_under_old_operator(&self, seen: &Observation) -> Until<Vec<usize>> {
        let steps = &self.plan.steps;
        let is_stop = |step: &usize| matches!(steps[*step], Step::Stop { .. });
        let mut is_old_operator = (0..self.head.step).any(|step| is_stop(&step));
        for write in self
            .plan
            .writes
            .iter()
            .filter(|write| write.changes && write.target.kind() == "Deployment")
        {
            is_old_operator = is_old_operator
                && !seen
                    .object(&write.address)?
                    .is_some_and(|live| write.has_images(live));
        }
        let keeps_operator = |step: &usize| match steps[*step] {
            Step::Stop { .. } | Step::RemoveHooks | Step::StopOperator => true,
            Step::Apply { .. } | Step::Helm => is_old_operator,
            _ => false,
        };
        let mut stops: Vec<_> = (0..=self.head.step)
            .rev()
            .take_while(keeps_operator)
            .filter(is_stop)
            .collect();
        stops.retain(|step| *step < self.head.step);
        stops.reverse();
        Ok(stops)
    }

    /// Whether going back to `step` takes an operator that the run has stopped since.
    pub fn needs_operator_for(&self, step: usize) -> bool {
        self.plan.steps[step..=self.head.step].contains(&Step::StopOperator)
    }

    /// What follows if the head's step fails for good. The failure may `blame_release` though its
    /// step is about single jobs. A colour that is being promoted has run for long, so with
    /// `passes_hold` its fate is the user's choice.
    pub fn aftermath(&self, blames_release: bool, passes_hold: bool) -> Aftermath {
        let (plan, head) = (self.plan, self.head);
        let step = &plan.steps[head.step];
        let goes_back = step.traits().goes_back || blames_release;
        match plan.mode {
            _ if !head.has_written => Aftermath::Closes,
            Mode::Whole if goes_back => Aftermath::GoesBack,
            // The rollout stays open, and the next abort is planned anew.
            Mode::Abort => Aftermath::Closes,
            Mode::Job if !plan.has_way_back() || *step == Step::Follow => Aftermath::Closes,
            Mode::Job if goes_back && !(passes_hold && plan.steps.contains(&Step::Hold)) => {
                Aftermath::GoesBack
            }
            Mode::Job => Aftermath::StaysOpen,
            _ if head.step + 1 == head.steps => Aftermath::Closes,
            Mode::Whole | Mode::AroundSync | Mode::Rollback | Mode::Retire => Aftermath::StaysOpen,
        }
    }
}
