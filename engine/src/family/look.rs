//! One look at one job: what the cluster shows of it, and what this process remembers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Behaviour, Job, State, Ticket};
use crate::names;
use crate::notes::{Event, Note};
use crate::object::{Object, digest, remove, set};
use crate::observe::flink::Flink;
use crate::observe::{Action, Fault, Millis, Observation, Reply, Until};

/// How often a write is tried that a webhook denies. An operator's may go by a stale status.
const DENIALS: usize = 5;

/// Under which name and how patiently a process works.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Names this try. Asking again under the same name gets the earlier answer.
    pub attempt: String,
    /// For each savepoint, stop and restore.
    pub patience: Millis,
    /// How long a new job must stay well.
    pub settle: Millis,
}

impl Terms {
    /// How long a start is on trial. If it fails in that time, what it has computed is dropped.
    pub fn trial(&self) -> Millis {
        self.patience + self.settle
    }

    /// How long a failure may take to pass by itself, as one failed pull or mount does.
    pub(crate) fn grace(&self) -> Millis {
        (self.patience / 10).min(15_000)
    }
}

/// Where a job stands between a stop and a start.
#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// It runs, and has no ticket.
    Running,
    /// Its stop is asked for, and not yet proved.
    Stopping(Ticket),
    /// It is stopped at known state. If someone else has stopped it, the ticket is not yet on it.
    Stopped(Ticket),
    /// It is stopped, and nobody knows at which state.
    Stranded(Fault),
    /// We have asked for its start, and not yet taken the ticket off.
    Starting(Ticket),
    /// Someone else has started it after our stop.
    StartedByHand(Ticket),
    /// It should run and does not, and has no ticket.
    Down,
}

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The wait for the next thing to record.
    Patience,
    Failing,
    Unreachable,
    /// The time since Flink first did not know a request.
    Forgotten,
    /// The time since the status last changed.
    Quiet,
    Settling,
    /// The wait for an operator to pick a request up.
    Pickup,
}

/// What a process remembers between two looks at a job. A kill may take it at any time.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    timers: BTreeMap<Timer, Millis>,
    denials: Vec<String>,
    /// Flink's IDs of our requests for savepoints.
    pub requests: BTreeMap<String, String>,
    /// The job's object when we asked its operator for a savepoint.
    pub before_request: Option<Value>,
    /// Whether the objects that ask an operator for savepoints go unserved.
    pub lacks_snapshots: bool,
    /// By the job's generation: the UIDs of what is to be removed before its start.
    pub unwatched: BTreeMap<i64, Vec<String>>,

    /// A stop that Flink may tell of only once.
    pub stop: Option<(String, Event)>,
    /// A restore, and when its job was submitted. Flink tells only of its last one.
    pub restore: Option<(Millis, Event)>,
    /// Why a stop is being withdrawn.
    pub given_up: Option<Fault>,
    /// The status at the last look.
    pub status: Value,
    /// Whether our last write has met someone else's.
    pub is_overtaken: bool,
    /// Whether we have written the target. Defaults may keep the object from ever equalling it.
    pub is_patched: bool,
    /// How many starts we have seen.
    pub starts: usize,
    /// How often we have written the owners of fields.
    pub hand_overs: usize,
    /// The object that we are deleting, to create it anew.
    pub replaced: Option<Value>,
    /// Since when the job on trial runs, and at which scale.
    pub on_trial: Option<(Option<Millis>, Option<String>)>,
    /// Whether we have asked to take the ticket off a job that we have seen run.
    pub is_concluded: bool,
}

impl Memory {
    /// How long `timer` has run. The first question starts it.
    pub fn elapsed(&mut self, timer: Timer, now: Millis) -> Millis {
        now - *self.timers.entry(timer).or_insert(now)
    }

    pub fn reset(&mut self, timer: Timer) {
        self.timers.remove(&timer);
    }

    /// The cause, once a write has been denied too often to try it again.
    pub fn denial(&self) -> Option<&String> {
        self.denials.get(DENIALS - 1)
    }

    /// Takes in what came of an action.
    pub fn learn(&mut self, action: &Action, reply: Reply) {
        self.is_overtaken = !matches!(reply, Reply::Done(_));
        self.is_patched &= !(self.is_overtaken && matches!(action, Action::Edit(_)));
        match (action, reply) {
            (Action::Create(..), Reply::Absent(_)) if !self.lacks_snapshots => {
                self.lacks_snapshots = true
            }
            (_, Reply::Denied(cause))
            | (Action::Create(..) | Action::Savepoint(_), Reply::Absent(cause)) => {
                self.denials.push(cause)
            }
            (Action::Savepoint(request), Reply::Done(answer)) => {
                self.requests
                    .insert(request.id.clone(), answer.text(&["request-id"]).to_owned());
            }
            (Action::Record(note), Reply::Done(_)) => {
                self.reset(Timer::Patience);
                match note {
                    Note::Stopped(_) => self.stop = None,
                    Note::Restored(_) | Note::Rewound(_) => self.starts += 1,
                    _ => {}
                }
            }
            (Action::Edit(_), Reply::Done(_)) => {
                self.denials.clear();
                self.reset(Timer::Failing);
            }
            _ => {}
        }
    }
}

/// One look at one job.
pub(crate) struct Look<'a> {
    pub seen: &'a Observation,
    pub terms: &'a Terms,
    pub memory: &'a mut Memory,
    pub job: Job,
    pub object: &'a Value,
    /// The object through which the job's spec is edited: its own, or its parent.
    pub holder: &'a Value,
    pub ticket: Option<Ticket>,
}

impl<'a> Look<'a> {
    /// A look at `object`, which has the surroundings of `known`.
    pub fn new(
        seen: &'a Observation,
        terms: &'a Terms,
        memory: &'a mut Memory,
        known: &Job,
        object: &'a Value,
    ) -> Until<Self> {
        let job = known
            .reread(object)
            .ok_or_else(|| Fault::held("its object no longer stands for a job"))?;
        let (address, _) = job.holder();
        let holder = seen
            .object(&address)?
            .ok_or_else(|| Fault::held(format!("{address} is gone")))?;
        let ticket = Ticket::read(holder)?;
        Ok(Self {
            seen,
            terms,
            memory,
            job,
            object,
            holder,
            ticket,
        })
    }

    pub fn family(&self) -> &'static dyn Behaviour {
        self.job.kind.family().behaviour()
    }

    pub fn phase(&self) -> Until<Phase> {
        self.family().phase(self)
    }

    pub fn flink(&self) -> Flink<'a> {
        // An operator may drop a job's ID from the status as it stops it.
        let stop = self
            .ticket
            .as_ref()
            .filter(|ticket| ticket.resumed_by.is_none());
        let stopped_id = stop
            .map(|ticket| ticket.flink_id.as_str())
            .filter(|id| !id.is_empty());
        self.job
            .flink_of(self.seen, self.job.flink_id.as_deref().or(stopped_id))
    }

    /// The job's spec, as its holder has it.
    pub fn spec(&self) -> &'a Value {
        self.holder.at(self.job.holder().1)
    }

    /// Adds to the job's settings what its Flink says, and returns whether that answers.
    pub fn confirm_settings(&mut self) -> Until<bool> {
        let Some(running) = self.flink().configuration()? else {
            return Ok(false);
        };
        self.job.confirm(&running);
        Ok(true)
    }

    /// Whether the job runs. Status and Flink both show a stopped job as running for a while, so
    /// under a ticket it must be a later job than the ticket's.
    pub fn runs(&self) -> Until<bool> {
        let Some(details) = self.flink().details()? else {
            return Ok(self.job.state == State::Running && !self.flink().is_reachable()?);
        };
        let is_the_stopped_one = self
            .ticket
            .as_ref()
            .is_some_and(|ticket| ticket.has_ended(details.start_time));
        let is_unhealthy = matches!(self.job.state, State::Unhealthy(_));
        Ok(details.runs() && !is_the_stopped_one && !is_unhealthy)
    }

    pub fn elapsed(&mut self, timer: Timer) -> Millis {
        self.memory.elapsed(timer, self.seen.now)
    }

    pub fn is_overdue(&mut self) -> bool {
        self.elapsed(Timer::Patience) >= self.terms.patience
    }

    /// Whether the start of `ticket` is recent, and nobody has edited the job since.
    pub fn is_on_trial(&self, ticket: &Ticket) -> bool {
        let is_recent = ticket
            .resumed_at
            .is_some_and(|at| self.seen.now - at <= self.terms.trial());
        is_recent && ticket.has_its_spec(self.holder)
    }

    /// An ID for one request about this job.
    pub fn request_id(&self, purpose: &str) -> String {
        digest(&json!([
            self.terms.attempt,
            self.job.uid,
            self.job.flink_id,
            purpose
        ]))
    }

    /// A number that no other try has used for this job, and that every JSON reader keeps whole.
    pub fn nonce(&self) -> i64 {
        let digits = digest(&json!([self.terms.attempt, self.job.uid]));
        i64::from_str_radix(&digits[..12], 16).unwrap_or_default()
    }

    /// A ticket for a stop of the job as it runs now.
    pub fn new_ticket(&self) -> Until<Ticket> {
        Ok(Ticket {
            flink_id: self.job.flink_id.clone().unwrap_or_default(),
            submitted: self.flink().details()?.map(|details| details.start_time),
            generation: self.job.generation,
            stateful: self.job.stateful,
            stopped_by: Some(self.terms.attempt.clone()),
            ..Ticket::default()
        })
    }

    /// `ticket` for a start that is asked for now, by the next edit of the spec.
    pub fn resuming(&self, ticket: Ticket) -> Until<Ticket> {
        let labels = self.family().pod_labels(&self.job);
        let pods = self.seen.pods(&self.job.address.namespace, &labels)?;
        let generation = self.holder["metadata"]["generation"].as_i64();
        let attempt = &self.terms.attempt;
        Ok(Ticket {
            stopped_by: ticket.stopped_by.or(Some(attempt.clone())),
            resumed_by: Some(attempt.clone()),
            resumed_at: Some(self.seen.now),
            resumed_generation: generation.map(|generation| generation + 1),
            leftovers: pods
                .into_iter()
                .filter_map(|pod| pod.metadata.uid)
                .collect(),
            ..ticket
        })
    }

    /// The holder, with a merge patch applied to the job's spec.
    pub fn patched(&self, fields: Value) -> Value {
        let mut patch = json!({});
        set(&mut patch, self.job.holder().1, fields);
        let mut holder = self.holder.clone();
        json_patch::merge(&mut holder, &patch);
        holder
    }

    /// Writes `holder`, and in the same write puts on or takes off the ticket.
    pub fn write(&self, mut holder: Value, ticket: Option<&Ticket>) -> Action {
        match ticket {
            Some(ticket) => ticket.put_on(&mut holder),
            None => drop(remove(
                &mut holder,
                &["metadata", "annotations", names::STOPPED],
            )),
        }
        Action::edit(&self.job.holder().0, self.holder, holder)
    }

    /// The same for a merge patch of the job's spec.
    pub fn edit(&self, fields: Value, ticket: Option<&Ticket>) -> Action {
        self.write(self.patched(fields), ticket)
    }

    /// How to get the job back from `savepoint`, or from one that the user finds.
    pub fn restore_advice(&self, savepoint: Option<&str>) -> String {
        let job = format!("{}/{}", self.job.address.namespace, self.job.name());
        let from = savepoint.unwrap_or("PATH");
        format!("To start it from a savepoint: kubectl flink restore {job} --from {from}")
    }
}

/// The fault of a wait that has lasted too long.
pub(crate) fn timed_out(terms: &Terms, reason: &str) -> Fault {
    Fault::failed(format!("after {} s, {reason}", terms.patience / 1000))
        .advising("kubectl flink status shows the operator and its jobs; --timeout waits longer.")
}
