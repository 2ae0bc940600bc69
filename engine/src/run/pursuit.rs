//! One goal for one job, pursued look by look.

use serde_json::Value;

use super::{NEW, OLD, Run, change, start, stop};
use crate::disclosure::without_secrets;
use crate::family::look::{Look, Memory, Phase, Timer, timed_out};
use crate::family::{Job, Role, Terms};
use crate::notes::{Event, Note, Notes, Proof};
use crate::object::Object;
use crate::observe::{AFTER_DENIAL, Action, Fault, Millis, Next, Observation, Reply, Until};
use crate::plan::Plan;

/// How long writes may go on being overtaken by others', beyond the patience.
const CONTENTION: Millis = 30_000;

/// What the cluster is to show.
#[derive(Clone, Debug, PartialEq)]
pub enum Goal {
    /// The job has a fresh savepoint that no operator disposes of.
    Saved {
        /// Where, if not in its own directory.
        directory: Option<String>,
        /// Whether its spec may be touched, as a last resort.
        may_edit: bool,
    },
    /// It is stopped at a proved savepoint, of state that descends from its last one.
    Stopped,
    /// The same, with whatever state it has: the user says so.
    Suspended,
    /// It runs on the state at which it was stopped.
    Running,
    /// It has been stopped, and runs again.
    Restarted,
    /// Its object is the plan's target, which restarts nothing.
    Patched,
    /// The target runs, on the job's newest state.
    Swapped,
    /// The target runs, on the state that the plan names.
    Rewound,
    /// The target runs as the other colour, from the job's savepoint.
    Beside,
    /// The job runs, and has no other colour.
    Alone,
    /// The target has checkpointed and stayed up.
    Proved,
    /// The job is retired for its other colour.
    Retired,
    /// The operator has moved a parent's jobs to the target.
    Followed,
}

/// One goal for one job.
#[derive(Clone, Debug)]
pub struct Task {
    /// Where the notes on the job are.
    pub slot: usize,
    /// The goal.
    pub goal: Goal,
    /// The job as the plan knows it. A parent may have none yet.
    pub job: Option<Job>,
}

/// What a pursuit knows, apart from what it sees and remembers.
pub(super) struct Known<'a> {
    pub task: Task,
    pub terms: &'a Terms,
    pub plan: Option<&'a Plan>,
    pub notes: Notes,
    /// The notes on the job that another colour is made from.
    pub source: Notes,
    /// The UID of that other colour.
    pub successor: Option<String>,
}

/// A task that is being seen through. A kill loses nothing that the next pursuit needs.
pub struct Pursuit<'a> {
    known: Known<'a>,
    memory: Memory,
}

impl<'a> Pursuit<'a> {
    /// The pursuit of a task of `run`.
    pub fn in_run(run: Run<'_>, plan: &'a Plan, task: Task, terms: &'a Terms) -> Self {
        let mut notes = run.notes_on(task.slot);
        if notes.job.is_empty() {
            notes.job = task.job.as_ref().map(Job::id).unwrap_or_default();
        }
        let source = run.notes_on(OLD);
        Self {
            known: Known {
                task,
                terms,
                plan: Some(plan),
                notes,
                source,
                successor: run.notes_on(NEW).uid,
            },
            memory: Memory::default(),
        }
    }

    /// The pursuit of a goal that needs no journal.
    pub fn alone(goal: Goal, job: Job, terms: &'a Terms) -> Self {
        let known = Known {
            task: Task {
                slot: 0,
                goal,
                job: Some(job),
            },
            terms,
            plan: None,
            notes: Notes::default(),
            source: Notes::default(),
            successor: None,
        };
        Self {
            known,
            memory: Memory::default(),
        }
    }

    /// The notes on the job, with all that has been recorded.
    pub fn notes(&self) -> &Notes {
        &self.known.notes
    }

    /// Whether the objects that ask an operator for savepoints go unserved. One job's pursuit takes
    /// time to learn that, so it is passed on to the next.
    pub fn lacks_snapshots(&mut self) -> &mut bool {
        &mut self.memory.lacks_snapshots
    }

    /// Takes in what came of an action.
    pub fn learn(&mut self, action: &Action, reply: Reply) {
        if let (Action::Record(note), Reply::Done(_)) = (action, &reply) {
            self.known.notes.add(note.clone());
        }
        self.memory.learn(action, reply);
    }

    /// Passes if `seen` shows the goal. Otherwise it says what comes next.
    pub fn next(&mut self, seen: &Observation) -> Until<()> {
        let Err(next) = self.decide(seen) else {
            return Ok(());
        };
        let terms = self.known.terms;
        let waited = self.memory.elapsed(Timer::Patience, seen.now);
        let limit = if self.known.task.goal == Goal::Proved {
            terms.trial()
        } else {
            terms.patience
        };
        let fault = match next {
            Next::Fail(fault) => fault,
            Next::Wait(reason) if waited >= limit => timed_out(terms, &reason),
            Next::Wait(reason) => return Err(Next::Wait(self.scrubbed(seen, reason)?)),
            Next::Do(actions) => match self
                .memory
                .denial()
                .filter(|_| actions.iter().any(is_admitted))
            {
                Some(cause) => Fault::failed(cause).advising(AFTER_DENIAL),
                None if waited >= limit + CONTENTION && self.memory.is_overtaken => {
                    Fault::held("others keep writing it")
                }
                None => return Err(Next::Do(actions)),
            },
            next => return Err(next),
        };
        Err(self.explained(seen, fault)?.into())
    }

    fn decide(&mut self, seen: &Observation) -> Until<()> {
        let (known, memory) = (&self.known, &mut self.memory);
        if let Some(changing) = change::Changing::of(known, seen) {
            return changing.reach(memory);
        }
        let Some(mut look) = known.look(seen, memory)? else {
            // An upgrade goes on without a job that someone has deleted.
            return if known.plan.is_some() {
                Ok(())
            } else {
                Err(Fault::failed("its object was deleted meanwhile").into())
            };
        };
        let is_session_cluster = look.job.role == Role::SessionCluster;
        let notes = &known.notes;
        match &known.task.goal {
            Goal::Saved {
                directory,
                may_edit,
            } => stop::saved(&mut look, notes, directory.as_deref(), *may_edit),
            Goal::Stopped | Goal::Suspended if is_session_cluster => Ok(()),
            Goal::Running | Goal::Restarted if is_session_cluster => {
                if notes.restored.is_some() {
                    return Ok(());
                }
                look.family().restart_session_cluster(&mut look)?;
                record(Note::Restored(Event::new(None, Proof::Flink, seen.now)))
            }
            Goal::Stopped | Goal::Suspended => stop::stopped(&mut look, known).map(drop),
            Goal::Restarted if notes.stopped.is_none() => stop::stopped(&mut look, known).map(drop),
            _ => start::running(&mut look, known, None),
        }
    }

    /// Whether what the task has brought about still holds.
    pub fn still_holds(&mut self, seen: &Observation) -> Until<bool> {
        let known = &self.known;
        if matches!(known.task.goal, Goal::Saved { .. }) {
            return Ok(stop::is_fresh(&known.notes, known.terms, seen.now));
        }
        if let Some(changing) = change::Changing::of(known, seen) {
            return changing.still_runs(&mut self.memory);
        }
        let Some(look) = known.look(seen, &mut self.memory)? else {
            return Ok(true);
        };
        match look.phase() {
            Ok(phase) => Ok(matches!(phase, Phase::Stopped(_) | Phase::Stranded(_))),
            Err(Next::Wait(_)) => Ok(false),
            Err(next) => Err(next),
        }
    }

    /// `fault` with what the user needs to get out, and without credentials.
    fn explained(&self, seen: &Observation, mut fault: Fault) -> Until<Fault> {
        let known = &self.known;
        if let Some(path) = self
            .memory
            .stop
            .as_ref()
            .and_then(|(_, stop)| stop.savepoint.as_ref())
        {
            fault.message = format!("stopped at {path}: {}", fault.message);
        }
        let change = known.plan.and_then(|plan| plan.change.as_ref());
        if let Some(fallback) = change.and_then(|change| change.fallback.clone()) {
            let newest = crate::plan::Earlier::of(known.notes.stopped.as_ref()).unwrap_or(fallback);
            fault.advice = newest.advice(seen.now);
        }
        fault.message = self.scrubbed(seen, fault.message)?;
        Ok(fault)
    }

    fn scrubbed(&self, seen: &Observation, text: String) -> Until<String> {
        let job = self.known.task.job.as_ref();
        let object = job
            .map(|job| seen.object(&job.address))
            .transpose()?
            .flatten();
        let change = self.known.plan.and_then(|plan| plan.change.as_ref());
        let quoted = object
            .into_iter()
            .chain(change.map(|change| &change.target));
        Ok(quoted.fold(text, |text, object| without_secrets(&text, object)))
    }
}

/// Whether it is what may have been refused. The rest may be to clear up after that.
fn is_admitted(action: &Action) -> bool {
    !matches!(action, Action::Record(_) | Action::PatchStatus(..))
}

impl Known<'_> {
    pub fn job(&self) -> Until<&Job> {
        Ok(self
            .task
            .job
            .as_ref()
            .ok_or_else(|| Fault::failed("it has no job"))?)
    }

    /// Whether `object` is the very one that the plan or the notes know.
    pub fn is_its(&self, object: &Value) -> bool {
        let planned = self.task.job.as_ref().map(|job| &job.uid);
        self.notes
            .uid
            .as_ref()
            .or(planned)
            .is_some_and(|uid| uid == object.uid())
    }

    fn look<'a>(
        &'a self,
        seen: &'a Observation,
        memory: &'a mut Memory,
    ) -> Until<Option<Look<'a>>> {
        let job = self.job()?;
        let object = seen
            .object(&job.address)?
            .filter(|object| self.is_its(object));
        object
            .map(|object| Look::new(seen, self.terms, memory, job, object))
            .transpose()
    }
}

/// Has `note` written down.
pub(super) fn record<T>(note: Note) -> Until<T> {
    Err(Action::Record(note).into())
}
