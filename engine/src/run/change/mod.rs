//! The goals of a change of one job.

mod colours;

use serde_json::{Value, json};

use super::pursuit::{Goal, Known, record};
use super::{NEW, proof, start, stop, watch};
use crate::address::Address;
use crate::family::look::{Look, Memory, Phase};
use crate::family::{Start, Ticket};
use crate::guard::PROTECTED;
use crate::names;
use crate::notes::{Note, Origin};
use crate::object::{Object, remove, set};
use crate::observe::{Action, Fault, Next, Observation, Removal, Until, wait_for};
use crate::ownership::{as_manifest, handed_over, inherited};
use crate::plan::{Change, Plan, Rewind};

/// One look at the job of a change.
pub(super) struct Changing<'a> {
    pub plan: &'a Plan,
    change: &'a Change,
    known: &'a Known<'a>,
    seen: &'a Observation,
}

impl<'a> Changing<'a> {
    /// `None` if the plan is no such change.
    pub fn of(known: &'a Known<'a>, seen: &'a Observation) -> Option<Self> {
        let plan = known.plan?;
        Some(Self {
            plan,
            change: plan.change.as_ref()?,
            known,
            seen,
        })
    }

    pub fn reach(&self, memory: &mut Memory) -> Until<()> {
        let known = self.known;
        match &known.task.goal {
            Goal::Saved { .. } => {
                let mut look = self.look(memory)?;
                stop::has_its_state(&mut look)?;
                stop::saved(&mut look, &known.notes, None, false)
            }
            Goal::Stopped | Goal::Suspended => {
                stop::stopped(&mut self.look(memory)?, known).map(drop)
            }
            Goal::Patched => self.patched(memory, self.own_object()?),
            Goal::Swapped | Goal::Running | Goal::Restarted => self.swapped(memory),
            Goal::Rewound => self.rewound(memory),
            Goal::Beside => self.beside(memory),
            Goal::Alone => self.alone(memory),
            Goal::Proved => self.proved(memory),
            Goal::Retired => self.retired(memory),
            Goal::Followed => self.followed(memory),
        }
    }

    fn address(&self) -> Address {
        if self.known.task.slot == NEW {
            self.change.other()
        } else {
            self.change.address.clone()
        }
    }

    fn is_own(&self, object: &Value) -> bool {
        let planned =
            (self.known.task.slot != NEW && !self.change.is_gone).then(|| self.change.live.uid());
        self.known.notes.uid.as_deref().or(planned) == Some(object.uid())
    }

    /// The very object that the plan was made for, or that the run has made.
    fn own_object(&self) -> Until<&'a Value> {
        let address = self.address();
        let fate = match self.seen.object(&address)? {
            Some(object) if self.is_own(object) => return Ok(object),
            Some(_) => "has been deleted and created anew",
            None => "is gone",
        };
        let fault = Fault::failed(format!("{address} {fate}"));
        // Without the new colour there is still the old one to go back to.
        Err(if self.known.task.slot == NEW {
            fault
        } else {
            fault.holding()
        }
        .into())
    }

    fn look_at<'m>(&self, memory: &'m mut Memory, object: &'a Value) -> Until<Look<'m>>
    where
        'a: 'm,
    {
        Look::new(
            self.seen,
            self.known.terms,
            memory,
            self.known.job()?,
            object,
        )
    }

    fn look<'m>(&self, memory: &'m mut Memory) -> Until<Look<'m>>
    where
        'a: 'm,
    {
        self.look_at(memory, self.own_object()?)
    }

    pub fn target_over(&self, object: &Value) -> Value {
        self.change.over(&self.plan.installers, object)
    }

    /// Whether the job has the target's spec.
    pub fn is_in_force(&self, look: &Look<'_>) -> Until<bool> {
        if look.family().needs_second_start(look.object) && look.ticket.is_some() {
            return Ok(false);
        }
        let is_as_we_wrote_it = |ticket: &Ticket| {
            ticket.is_resumed_by(&look.terms.attempt) && ticket.has_its_spec(look.holder)
        };
        if look.ticket.as_ref().is_some_and(is_as_we_wrote_it) {
            return Ok(true);
        }
        self.change
            .is_in_force(self.seen, &self.plan.installers, &look.job, look.object)
    }

    /// Whether nobody has stopped the target or changed its spec. Its health is for the proof.
    pub fn still_runs(&self, memory: &mut Memory) -> Until<bool> {
        let own = self
            .seen
            .object(&self.address())?
            .filter(|object| self.is_own(object));
        let Some(object) = own else { return Ok(true) };
        let look = self.look_at(memory, object)?;
        match look.phase() {
            Ok(Phase::Stopping(_) | Phase::Stopped(_)) | Err(Next::Wait(_)) => Ok(false),
            Ok(_) => self.is_in_force(&look),
            Err(next) => Err(next),
        }
    }

    /// Writes what differs from the target, which must restart nothing.
    fn patched(&self, memory: &mut Memory, object: &Value) -> Until<()> {
        let wanted = self.target_over(object);
        let differs = |wanted: &Value| as_manifest(wanted.clone()) != as_manifest(object.clone());
        // The difference may be one of defaults, after a write by an earlier process.
        let is_to_write = differs(&wanted)
            && !memory.is_patched
            && self
                .change
                .admitted(self.seen, Some(object), wanted.clone())?
                .ok()
                .is_none_or(|stored| differs(&stored));
        if is_to_write {
            let is_unedited =
                object["metadata"]["generation"] == self.change.live["metadata"]["generation"];
            let is_parent = self.change.parent_spec().is_some();
            let is_overtaken = match &self.known.task.job {
                _ if is_unedited => false,
                // Its children are no longer those that the plan follows.
                _ if is_parent => true,
                Some(job) => {
                    !self
                        .change
                        .is_in_force(self.seen, &self.plan.installers, job, object)?
                }
                None => false,
            };
            if is_overtaken {
                return Err(Fault::held(
                    "someone has edited it, so that this write would now restart it",
                )
                .into());
            }
            memory.is_patched = true;
            return Err(Action::edit(&self.address(), object, wanted).into());
        }
        self.hand_over(memory, object)
    }

    /// Gives a new object's fields back to those who had put them on the old one. A write of the
    /// target would drop them while they are ours.
    fn inherit(&self, memory: &mut Memory, object: &Value) -> Until<()> {
        let live = &self.change.live;
        if object.uid() == live.uid() {
            return Ok(());
        }
        let old = memory.replaced.as_ref().unwrap_or(live);
        let returned = inherited(object, old, &self.plan.installers);
        start::write_owners(memory, &self.address(), returned)
    }

    /// Gives the fields of the target to whoever applies the job.
    fn hand_over(&self, memory: &mut Memory, object: &Value) -> Until<()> {
        let (installers, live) = (&self.plan.installers, &self.change.live);
        let heir = installers
            .applier_of(live)
            .filter(|_| self.known.task.slot != NEW);
        start::write_owners(
            memory,
            &self.address(),
            handed_over(object, &self.change.target, heir),
        )
    }

    fn swapped(&self, memory: &mut Memory) -> Until<()> {
        self.replaced(memory)?;
        let mut look = self.look(memory)?;
        if look
            .family()
            .needs_new_object(look.object, &self.change.target)
        {
            let origin = stop::stopped(&mut look, self.known)?.origin();
            return self.replace(
                &mut look,
                origin.ok_or_else(|| Fault::failed("its stop has no savepoint"))?,
            );
        }
        self.running(&mut look)
    }

    fn running(&self, look: &mut Look<'_>) -> Until<()> {
        self.inherit(look.memory, look.object)?;
        start::running(look, self.known, Some(self))?;
        if look.ticket.is_none() && !look.memory.is_concluded {
            // Nothing had to restart, but the rest of the target may still differ.
            self.patched(look.memory, look.object)?;
        }
        self.hand_over(look.memory, look.object)
    }

    fn rewound(&self, memory: &mut Memory) -> Until<()> {
        let unknown = || {
            Fault::failed(
                "no savepoint is known, so the job would start empty; it is left as it is",
            )
        };
        let rewind = self.change.rewind.as_ref().ok_or_else(unknown)?;
        self.replaced(memory)?;
        let mut look = self.look(memory)?;
        if self.known.notes.is_rewound {
            return self.running(&mut look);
        }
        if let Some(ticket) = look
            .ticket
            .clone()
            .filter(|ticket| ticket.is_resumed_by(&look.terms.attempt))
        {
            return record(Note::Rewound(proof::started(&mut look, &ticket, false)?));
        }
        let way_back = self.before_rewind(&mut look, rewind)?;
        let family = look.family();
        let is_in_place = rewind.origin.path().is_none() || family.rewinds_in_place(&look)?;
        if !is_in_place || family.needs_new_object(look.object, &self.change.target) {
            return self.replace(&mut look, rewind.origin.clone());
        }
        let ticket = Ticket {
            flink_id: look.job.flink_id.clone().unwrap_or_default(),
            submitted: look.flink().details()?.map(|details| details.start_time),
            way_back,
            ..Ticket::of(&rewind.origin)
        };
        let holder = self.target_over(look.holder);
        Err(family.ask_to_start(
            &mut look,
            Start {
                holder,
                ticket,
                is_rewind: true,
            },
        )?)
    }

    /// Passes if what the job has now may be dropped. Returns the state to come back to.
    fn before_rewind(&self, look: &mut Look<'_>, rewind: &Rewind) -> Until<Option<Origin>> {
        if !rewind.is_named {
            let planned = self.change.live.annotation(names::STOPPED);
            let is_as_planned = look.object.annotation(names::STOPPED) == planned;
            let is_on_trial = look
                .ticket
                .as_ref()
                .is_some_and(|ticket| look.is_on_trial(ticket));
            if !(is_as_planned && is_on_trial) {
                return Err(
                    Fault::held("the job has moved on since the way back was planned").into(),
                );
            }
            return Ok(Some(rewind.origin.clone()));
        }
        let is_to_be_saved =
            self.plan.has_way_back() && !matches!(look.phase()?, Phase::Stranded(_) | Phase::Down);
        if is_to_be_saved {
            Ok(stop::stopped(look, self.known)?.origin())
        } else {
            Ok(None)
        }
    }

    /// Deletes the job's object, for [`Self::replaced`] to create it from `origin`.
    fn replace(&self, look: &mut Look<'_>, origin: Origin) -> Until<()> {
        look.memory
            .replaced
            .get_or_insert_with(|| look.object.clone());
        if self.known.notes.replacing.as_ref() != Some(&origin) {
            return record(Note::Replacing(origin));
        }
        let removal = if look.family().leaves_children() {
            Removal::Orphaning
        } else {
            Removal::Cascading
        };
        Err(deletion(&self.address(), look.object, removal))
    }

    /// Passes unless the job's object is gone by our doing, and not yet made anew.
    fn replaced(&self, memory: &mut Memory) -> Until<()> {
        let (notes, change) = (&self.known.notes, self.change);
        let planned = change
            .rewind
            .as_ref()
            .filter(|_| change.is_gone && notes.uid.is_none());
        let Some(origin) = notes
            .replacing
            .as_ref()
            .or(planned.map(|rewind| &rewind.origin))
        else {
            return Ok(());
        };
        let old = memory.replaced.as_ref().unwrap_or(&change.live);
        match self.seen.object(&change.address)? {
            Some(object) if self.is_own(object) => wait_for(
                object["metadata"]["deletionTimestamp"].is_null(),
                "its old object is not gone",
            ),
            Some(object) if object.annotation(names::CREATED_BY) == self.known.terms.attempt => {
                made(object)
            }
            Some(_) => Ok(()),
            None => {
                change.family.behaviour().clear_remains(self.seen, old)?;
                let mut object = change.successor(&self.plan.installers, old);
                set(
                    &mut object,
                    &["metadata", "annotations", names::CREATED_BY],
                    self.known.terms.attempt.as_str(),
                );
                Err(self.creation(object, origin))
            }
        }
    }

    /// Creates `object`, to start from `origin`.
    fn creation(&self, mut object: Value, origin: &Origin) -> Next {
        self.change
            .family
            .behaviour()
            .set_origin(&mut object, origin);
        let attempt = Some(self.known.terms.attempt.clone());
        let is_own_state = self
            .change
            .rewind
            .as_ref()
            .is_none_or(|rewind| !rewind.is_named);
        let stop = self
            .known
            .notes
            .stopped
            .as_ref()
            .and_then(|stop| stop.savepoint.clone());
        let way_back = if is_own_state {
            Some(origin.clone())
        } else {
            stop.map(Origin::Savepoint)
        };
        let ticket = Ticket {
            stopped_by: attempt.clone(),
            resumed_by: attempt,
            resumed_at: Some(self.seen.now),
            resumed_generation: Some(1),
            way_back,
            ..Ticket::of(origin)
        };
        ticket.put_on(&mut object);
        Action::Create(self.address(), object).into()
    }

    fn proved(&self, memory: &mut Memory) -> Until<()> {
        if memory.is_concluded {
            let mut look = self.look(memory)?;
            return match look
                .ticket
                .clone()
                .filter(|ticket| ticket.resumed_by.is_some())
            {
                Some(ticket) => start::conclude(&mut look, &ticket),
                None => start::return_fields(&mut look),
            };
        }
        if !self.still_runs(memory)? {
            return Err(Fault::held("someone has stopped the new job, or changed its spec").into());
        }
        let mut look = self.look(memory)?;
        watch::stays_well(&mut look)?;
        match look.ticket.clone() {
            Some(ticket) => start::conclude(&mut look, &ticket),
            None => Ok(()),
        }
    }
}

fn made<T>(object: &Value) -> Until<T> {
    record(Note::Made {
        id: object.id(),
        uid: object.uid().to_owned(),
    })
}

/// Deletes a job's object, if it is still as it was seen.
fn deletion(address: &Address, object: &Value, removal: Removal) -> Next {
    if object["metadata"]["deletionTimestamp"].is_string() {
        return Next::Wait(format!("{address} is not gone"));
    }
    let mut unprotected = object.clone();
    if remove(&mut unprotected, &["metadata", "labels", PROTECTED]).is_some() {
        return Action::edit(address, object, unprotected).into();
    }
    let preconditions =
        json!({"uid": object.uid(), "resourceVersion": object["metadata"]["resourceVersion"]});
    Action::Delete {
        address: address.clone(),
        preconditions,
        removal,
    }
    .into()
}
