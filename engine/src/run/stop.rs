//! The goals of saving and of stopping a job, for any family.

use super::proof;
use super::pursuit::{Goal, Known, record};
use crate::family::look::{Look, Phase};
use crate::family::{Terms, Ticket};
use crate::notes::{Event, Note, Notes, Proof};
use crate::observe::{Fault, Millis, Next, Until};
use crate::plan::Plan;

/// How long a savepoint counts as fresh, however short the patience is.
const FRESH: Millis = 60_000;

/// Whether the job has a savepoint that is recent, and from after its last stop.
pub(super) fn is_fresh(notes: &Notes, terms: &Terms, now: Millis) -> bool {
    let is_after_stop = |saved: &Event| {
        notes
            .stopped
            .as_ref()
            .is_none_or(|stop| stop.at <= saved.at)
    };
    notes
        .saved
        .as_ref()
        .is_some_and(|saved| now - saved.at <= terms.patience.max(FRESH) && is_after_stop(saved))
}

/// Passes once the job has a fresh savepoint.
pub(super) fn saved(
    look: &mut Look<'_>,
    notes: &Notes,
    directory: Option<&str>,
    may_edit: bool,
) -> Until<()> {
    if is_fresh(notes, look.terms, look.seen.now) {
        return Ok(());
    }
    let last = notes
        .saved
        .as_ref()
        .and_then(|saved| saved.savepoint.as_deref());
    let purpose = format!("savepoint after {}", last.unwrap_or_default());
    record(Note::Saved(savepoint(look, &purpose, directory, may_edit)?))
}

/// Takes one savepoint for each `purpose`, through Flink if that answers.
pub(super) fn savepoint(
    look: &mut Look<'_>,
    purpose: &str,
    directory: Option<&str>,
    may_edit: bool,
) -> Until<Event> {
    let request = look.request_id(purpose);
    let is_asked = look.memory.requests.contains_key(&request);
    let is_by_flink =
        is_asked || (look.memory.before_request.is_none() && look.confirm_settings()?);
    if let Some(directory) = directory {
        look.job.savepoint_dir = Some(directory.to_owned());
    }
    let (path, proof) = if is_by_flink {
        (look.flink_savepoint(&request, false)??, Proof::Flink)
    } else {
        (
            look.family().save_by_operator(look, may_edit)?,
            Proof::Status,
        )
    };
    Ok(Event::new(Some(&path), proof, look.seen.now))
}

/// The job's ticket, once it is stopped at known state and the notes have that stop.
pub(super) fn stopped(look: &mut Look<'_>, known: &Known<'_>) -> Until<Ticket> {
    let (phase, notes) = (look.phase()?, &known.notes);
    if let Some(fault) = look
        .memory
        .given_up
        .clone()
        .filter(|_| !matches!(phase, Phase::Stopping(_)))
    {
        let advice = format!("The request is withdrawn. {}", fault.advice);
        return Err(fault.advising(advice.trim()).into());
    }
    match phase {
        Phase::Stopped(ticket) => return noted(look, known, ticket),
        Phase::Stopping(ticket) => return Err(look.family().see_stop_through(look, ticket)?),
        Phase::Stranded(fault) => return Err(fault.into()),
        Phase::Running => {}
        Phase::Starting(_) | Phase::StartedByHand(_) if !takes_any_state(known) => {
            has_its_state(look)?
        }
        Phase::Starting(_) | Phase::StartedByHand(_) if look.runs()? => {}
        Phase::Starting(_) | Phase::StartedByHand(_) | Phase::Down => {
            return Err(not_running(look, known));
        }
    }
    if known.plan.is_some_and(Plan::has_spare) {
        saved(look, notes, None, false)?;
    }
    if !notes.is_stopping {
        return record(Note::Stopping);
    }
    Err(look.family().ask_to_stop(look)?)
}

/// Whether the user has said that the job's state need not be proved: by `suspend`, or by naming other state.
fn takes_any_state(known: &Known<'_>) -> bool {
    let rewind = known
        .plan
        .and_then(|plan| plan.change.as_ref()?.rewind.as_ref());
    let is_to_be_dropped = rewind.is_some_and(|rewind| rewind.is_named) && !known.notes.is_rewound;
    known.task.goal == Goal::Suspended || is_to_be_dropped
}

/// Passes unless the job's last start is unproved. A savepoint of a job that has lost its state
/// would pass for that state.
pub(super) fn has_its_state(look: &mut Look<'_>) -> Until<()> {
    if let Phase::Starting(ticket) | Phase::StartedByHand(ticket) = look.phase()? {
        proof::started(look, &ticket, false)?;
    }
    Ok(())
}

/// A job that someone has started since our stop may need a while.
fn not_running(look: &Look<'_>, known: &Known<'_>) -> Next {
    let reason = format!("it is not running: {}", look.job.state);
    let is_first_stop = matches!(
        known.task.goal,
        Goal::Stopped | Goal::Suspended | Goal::Restarted
    );
    if is_first_stop && !known.notes.is_stopping {
        Fault::failed(reason).into()
    } else {
        Next::Wait(reason)
    }
}

fn noted(look: &Look<'_>, known: &Known<'_>, ticket: Ticket) -> Until<Ticket> {
    let notes = &known.notes;
    // Whoever has stopped a job that was to be running does not expect us to start it.
    let was_running = known
        .task
        .job
        .as_ref()
        .is_some_and(|job| job.state == crate::family::State::Running);
    let is_to_stop = matches!(known.task.goal, Goal::Stopped | Goal::Restarted);
    if is_to_stop && was_running && !notes.is_stopping {
        return Err(Fault::failed("someone has stopped it since the plan was made").into());
    }
    let is_noted = notes
        .stopped
        .as_ref()
        .is_some_and(|stop| stop.savepoint == ticket.savepoint);
    if is_noted && notes.restored.is_none() {
        return Ok(ticket);
    }
    let by_status = || Event::new(ticket.savepoint.as_deref(), Proof::Status, look.seen.now);
    record(Note::Stopped(ticket.stop.clone().unwrap_or_else(by_status)))
}
