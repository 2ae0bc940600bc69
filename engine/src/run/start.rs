//! The goal of a job that runs on its newest state, for any family.

use serde_json::{Value, json};

use super::change::Changing;
use super::pursuit::{Known, record};
use super::{proof, stop};
use crate::address::Address;
use crate::family::look::{Look, Memory, Phase};
use crate::family::{Start, Ticket};
use crate::notes::{Note, Notes, Origin};
use crate::object::set;
use crate::observe::{Action, Fault, Until};
use crate::ownership::{Installers, handed_over};
use crate::plan::Step;

/// How often one pursuit starts a job that others keep changing.
const STARTS: usize = 3;
/// How often it writes the owners of fields, which the API server may store in another form.
const HAND_OVERS: usize = 8;

/// Passes once the job runs on its newest state: with the target of `changing`, or its own spec.
pub(super) fn running(
    look: &mut Look<'_>,
    known: &Known<'_>,
    changing: Option<&Changing<'_>>,
) -> Until<()> {
    let notes = &known.notes;
    if look.memory.is_concluded && look.ticket.is_none() {
        return return_fields(look);
    }
    let has_spec =
        |look: &Look<'_>| changing.map_or(Ok(true), |changing| changing.is_in_force(look));
    match look.phase()? {
        Phase::Starting(ticket) | Phase::StartedByHand(ticket) if has_spec(look)? => {
            seen_running(look, notes, &ticket)?;
            // The ticket is the way back, so it stays until the job is proved.
            let is_on_trial =
                changing.is_some_and(|changing| changing.plan.steps.contains(&Step::Prove));
            return if is_on_trial {
                Ok(())
            } else {
                conclude(look, &ticket)
            };
        }
        Phase::Running | Phase::Down if has_spec(look)? => {
            return seen_running(look, notes, &expectation(look, known));
        }
        // It was stopped on purpose after this run had brought it up.
        Phase::Stopped(_) | Phase::Stopping(_)
            if changing.is_none() && notes.restored.is_some() =>
        {
            return Ok(());
        }
        _ => {}
    }
    if look.memory.starts >= STARTS {
        return Err(Fault::held("something keeps changing or stopping it").into());
    }
    let ticket = stop::stopped(look, known)?;
    let holder = match changing {
        Some(changing) => changing.target_over(look.holder),
        None => look.patched(ticket.undo()),
    };
    let ticket = Ticket {
        settings: json!({}),
        configuration: Value::Null,
        way_back: ticket.origin(),
        ..ticket
    };
    Err(look.family().ask_to_start(
        look,
        Start {
            holder,
            ticket,
            is_rewind: false,
        },
    )?)
}

/// What a job without a ticket must have started from, by the notes.
fn expectation(look: &Look<'_>, known: &Known<'_>) -> Ticket {
    let planned = known
        .task
        .job
        .as_ref()
        .and_then(|job| job.flink_id.as_ref());
    let has_restarted = planned.is_some() && planned != look.job.flink_id.as_ref();
    match known.notes.stopped.clone() {
        Some(stop) if stop.savepoint.is_some() => Ticket {
            stateful: true,
            ..Ticket::default()
        }
        .proved(stop),
        _ if has_restarted && look.job.stateful => Ticket::of(&Origin::LastCheckpoint),
        _ => Ticket::of(&Origin::Stateless),
    }
}

/// Passes once the start of `ticket` is proved and noted.
fn seen_running(look: &mut Look<'_>, notes: &Notes, ticket: &Ticket) -> Until<()> {
    let restore = proof::started(look, ticket, true)?;
    let is_noted = notes.restored.is_some();
    if is_noted {
        Ok(())
    } else {
        record(Note::Restored(restore))
    }
}

/// Takes the ticket off.
pub(super) fn conclude(look: &mut Look<'_>, ticket: &Ticket) -> Until<()> {
    look.memory.is_concluded = true;
    Err(look.family().tidy(look, ticket)?)
}

/// Gives the fields that a stop has borrowed back to whoever applies the job.
pub(super) fn return_fields(look: &mut Look<'_>) -> Until<()> {
    let (address, spec) = look.job.holder();
    let mut borrowed = json!({});
    set(&mut borrowed, spec, look.family().borrowed_fields());
    let installers = Installers::with_owner_of(look.holder, "spec");
    let returned = handed_over(look.holder, &borrowed, installers.applier_of(look.holder));
    write_owners(look.memory, &address, returned)
}

/// Passes once there is no `object` with other owners of its fields to write.
pub(super) fn write_owners(
    memory: &mut Memory,
    address: &Address,
    object: Option<Value>,
) -> Until<()> {
    let Some(object) = object.filter(|_| memory.hand_overs < HAND_OVERS) else {
        return Ok(());
    };
    memory.hand_overs += 1;
    Err(Action::Replace(address.clone(), object).into())
}
