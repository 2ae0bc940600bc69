//! The goals of a job that runs in two colours: ours, or its operator's.

use serde_json::json;

use super::{Changing, deletion, made};
use crate::family::look::{Look, Memory, Phase, Timer};
use crate::family::{State, Ticket};
use crate::names;
use crate::notes::{Note, Origin};
use crate::object::{Object, set};
use crate::observe::{Action, Fault, Next, Removal, Until, wait_for};
use crate::plan::{Mode, rollout};
use crate::run::pursuit::record;
use crate::run::{proof, stop};

impl Changing<'_> {
    pub(super) fn beside(&self, memory: &mut Memory) -> Until<()> {
        let (change, known) = (self.change, self.known);
        if known.notes.uid.is_some() {
            return self.running(&mut self.look(memory)?);
        }
        if let Some(other) = self.seen.object(&change.other())? {
            // Only a plan that goes back in time may start a retired colour.
            let is_usable = other.annotation(names::RETIRED).is_empty() || change.rewind.is_some();
            return match other.annotation(names::JOB) == change.name && is_usable {
                true => made(other),
                false => Err(Fault::failed(format!(
                    "another job has the name of {}",
                    change.other()
                ))
                .into()),
            };
        }
        let saved = known
            .source
            .saved
            .as_ref()
            .and_then(|saved| saved.savepoint.clone());
        let origin = match saved {
            Some(path) if stop::is_fresh(&known.source, known.terms, self.seen.now) => {
                Origin::Savepoint(path)
            }
            _ if known.job()?.stateful => {
                return Err(Fault::held("the job has no fresh savepoint to start from").into());
            }
            _ => Origin::Stateless,
        };
        // Its own name gives the colour its own HA identity.
        let mut colour = change.successor(&self.plan.installers, &change.live);
        set(&mut colour, &["metadata", "name"], change.other().name);
        set(
            &mut colour,
            &["metadata", "annotations", names::JOB],
            change.name.as_str(),
        );
        Err(self.creation(colour, &origin))
    }

    /// The other colour may go only while the very job that it stands beside runs.
    pub(super) fn alone(&self, memory: &mut Memory) -> Until<()> {
        let mut look = self.look(memory)?;
        let observed = look.object["status"]["observedGeneration"].as_i64();
        let may_restart = observed.is_some_and(|observed| observed < look.job.generation);
        wait_for(
            !may_restart || look.elapsed(Timer::Quiet) >= look.terms.grace(),
            "the operator has yet to see an edit",
        )?;
        if !look.runs()? {
            let cause = format!(
                "the live colour is {}, so the other one is not removed",
                look.job.state
            );
            return Err(Fault::held(cause).into());
        }
        let address = self.change.other();
        let Some(other) = self.seen.object(&address)? else {
            return Ok(());
        };
        let is_planned = match &self.change.other_uid {
            Some(uid) => other.uid() == uid,
            None => {
                self.plan.mode == Mode::Job
                    && other.annotation(names::RETIRED) == look.object.name()
            }
        };
        if is_planned {
            Err(deletion(&address, other, Removal::Cascading))
        } else {
            Ok(())
        }
    }

    pub(super) fn retired(&self, memory: &mut Memory) -> Until<()> {
        let (change, other) = (self.change, self.change.other());
        let successor = self.seen.object(&other)?.filter(|successor| {
            self.known
                .successor
                .as_deref()
                .is_none_or(|uid| successor.uid() == uid)
        });
        let successor =
            successor.ok_or_else(|| Fault::held(format!("the new colour, {other}, is gone")))?;
        let mut its_memory = Memory::default();
        let its_look = self.look_at(&mut its_memory, successor)?;
        if !its_look.runs()? {
            return Err(Fault::held(format!("the new colour, {other}, does not run")).into());
        }
        let checkpoints = its_look
            .flink()
            .checkpoints()?
            .filter(|_| self.known.job().is_ok_and(|job| job.stateful));
        if checkpoints.is_some_and(|checkpoints| checkpoints.latest.restored.is_none()) {
            return Err(
                Fault::held(format!("the new colour, {other}, runs WITHOUT its state")).into(),
            );
        }
        let Some(old) = self.seen.object(&change.address)? else {
            return Ok(());
        };
        if !self.is_own(old) {
            let cause = format!(
                "{} has been created anew, so it is not the colour to retire",
                change.address
            );
            return Err(Fault::held(cause)
                .advising("Delete it, and promote again.")
                .into());
        }
        if old.annotation(names::RETIRED) != other.name {
            let marks = json!({"metadata": {"annotations": {names::RETIRED: other.name, names::JOB: change.name}}});
            return Err(Action::patch(&change.address, old, &marks).into());
        }
        let mut look = self.look_at(memory, old)?;
        let is_down = match look.phase()? {
            Phase::Stranded(_) => true,
            Phase::Down | Phase::Starting(_) | Phase::StartedByHand(_) if !look.runs()? => {
                wait_for(
                    look.elapsed(Timer::Failing) >= look.terms.grace(),
                    "the old colour is not running",
                )?;
                true
            }
            _ => false,
        };
        if !is_down {
            stop::stopped(&mut look, self.known)?;
        }
        look.family().shut_down(&mut look)
    }

    pub(super) fn followed(&self, memory: &mut Memory) -> Until<()> {
        let change = self.change;
        let parent = self
            .seen
            .object(&change.address)?
            .filter(|parent| parent.uid() == change.live.uid());
        let parent = parent.ok_or_else(|| Fault::failed(format!("{} is gone", change.address)))?;
        let wanted = self.target_over(parent);
        if wanted["spec"] != parent["spec"]
            && change.admitted(self.seen, Some(parent), wanted)??["spec"] != parent["spec"]
        {
            return Err(Fault::failed("someone has changed its spec meanwhile").into());
        }
        if change.edit.class().is_none() && change.family.behaviour().has_given_up(parent) {
            return Err(Fault::failed("the operator has tried this spec and given up").into());
        }
        let before: Vec<_> = self
            .plan
            .jobs
            .iter()
            .map(|decision| decision.job.clone())
            .collect();
        let children = rollout::children(self.seen, change.family, &change.address)?;
        let child = change
            .family
            .behaviour()
            .follow_parent(parent, &change.edit, &before, &children)
            .awaited()?;
        let object = self
            .seen
            .object(&child.address)?
            .ok_or_else(|| Next::wait("its job is gone"))?;
        if self.known.notes.uid.as_ref() != Some(&child.uid) {
            return made(object);
        }
        if child.state != State::Running || self.known.notes.restored.is_some() {
            return Ok(());
        }
        let carries_state = child.stateful && change.edit.restarts() && !before.is_empty();
        let origin = if carries_state {
            Origin::LastCheckpoint
        } else {
            Origin::Stateless
        };
        let ticket = Ticket {
            resumed_by: Some(self.known.terms.attempt.clone()),
            ..Ticket::of(&origin)
        };
        let mut look = Look::new(self.seen, self.known.terms, memory, &child, object)?;
        record(Note::Restored(proof::started(&mut look, &ticket, false)?))
    }
}
