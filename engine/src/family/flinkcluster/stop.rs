//! Stops a job through Flink, while the operator is kept from acting on that.

use serde_json::{Value, json};

use super::skips_savepoints;
use super::status::job_status;
use crate::family::look::{Look, Phase, timed_out};
use crate::family::{State, Ticket};
use crate::notes::{Event, Origin, Proof};
use crate::object::{Object, digest};
use crate::observe::{Action, Fault, Next, Progress, Until};

pub(super) fn phase(look: &Look<'_>) -> Until<Phase> {
    let Some(ticket) = look.ticket.clone() else {
        return Ok(match look.job.state {
            State::Running => Phase::Running,
            State::Stopped => stopped_by_another(look),
            State::New | State::Unhealthy(_) => Phase::Down,
        });
    };
    if ticket.resumed_by.is_some() {
        let has_ended_since =
            look.job.state == State::Stopped && has_other_savepoint(look, &ticket);
        return Ok(if has_ended_since {
            stopped_by_another(look)
        } else {
            Phase::Starting(ticket)
        });
    }
    let has_other_id = look
        .job
        .flink_id
        .as_ref()
        .is_some_and(|id| *id != ticket.flink_id);
    Ok(if has_other_id && look.job.state == State::Stopped {
        stopped_by_another(look)
    } else if has_other_id || (ticket.submitted.is_some() && runs_anew(look)?) {
        Phase::StartedByHand(ticket)
    } else if ticket.savepoint.is_some() {
        Phase::Stopped(ticket)
    } else {
        Phase::Stopping(ticket)
    })
}

/// Whether Flink itself says that a later job runs than the one of the ticket.
pub(super) fn runs_anew(look: &Look<'_>) -> Until<bool> {
    let submitted = look.ticket.as_ref().and_then(|ticket| ticket.submitted);
    let details = look.flink().details()?;
    Ok(details.is_some_and(|details| details.runs() && Some(details.start_time) != submitted))
}

/// Whether the status has a savepoint that the operator has taken since that of `ticket`.
pub(super) fn has_other_savepoint(look: &Look<'_>, ticket: &Ticket) -> bool {
    let recorded = look.job.last_savepoint.as_ref();
    recorded.is_some_and(|path| {
        Some(path) != ticket.savepoint.as_ref() && !ticket.earlier.contains(path)
    })
}

fn stopped_by_another(look: &Look<'_>) -> Phase {
    let is_final = job_status(look.object)["finalSavepoint"] == true;
    let Some(path) = look.job.last_savepoint.clone().filter(|_| is_final) else {
        let cause = "no savepoint is known to be from its stop, so it would start empty or from older state";
        return Phase::Stranded(Fault::failed(cause).advising(look.restore_advice(None)));
    };
    Phase::Stopped(Ticket {
        flink_id: look.job.flink_id.clone().unwrap_or_default(),
        settings: look.ticket.clone().map_or(json!({}), |ours| ours.settings),
        ..Ticket::of(&Origin::Savepoint(path))
    })
}

/// Records `savepoint` in the status. Until it `is_final`, the operator won't restore from it.
pub(super) fn record(look: &Look<'_>, savepoint: &str, is_final: bool) -> Action {
    let job = json!({"savepointLocation": savepoint, "savepointTime": null, "finalSavepoint": is_final.then_some(true)});
    let mut patch =
        json!({"metadata": {"uid": look.job.uid}, "status": {"components": {"job": job}}});
    // A final savepoint on a job that has started meanwhile would rewind its next edit.
    if is_final {
        patch["metadata"]["resourceVersion"] = look.object["metadata"]["resourceVersion"].clone();
    }
    Action::PatchStatus(look.job.address.clone(), patch)
}

/// Patches a running job's spec with fields that restart nothing, and puts on or takes off the ticket.
pub(super) fn edit_running(
    look: &mut Look<'_>,
    fields: Value,
    ticket: Option<&Ticket>,
) -> Until<Next> {
    let edited = look.patched(fields);
    let needs_savepoint = skips_savepoints(look.object) && edited["spec"] != look.object["spec"];
    let edit = look.write(edited, ticket);
    if !needs_savepoint {
        return Ok(edit.into());
    }
    let request = look.request_id(&format!("before {}", look.job.generation));
    let savepoint = look.flink_savepoint(&request, false)??;
    let take_back = record(look, &savepoint, false);
    if look.memory.denial().is_some() && job_status(look.object)["finalSavepoint"] == true {
        return Ok(take_back.into());
    }
    Ok(Next::Do(vec![
        record(look, &savepoint, true),
        edit,
        take_back,
    ]))
}

/// These fields keep the operator from restarting or removing anything. None counts as an edit.
pub(super) fn ask(look: &mut Look<'_>) -> Until<Next> {
    if !look.confirm_settings()? {
        return Ok(Fault::failed("Flink can't be reached, and only it can prove this stop").into());
    }
    let spec = &look.spec()["job"];
    let mut own =
        json!({"restartPolicy": spec["restartPolicy"], "cleanupPolicy": spec["cleanupPolicy"]});
    let earlier = look
        .ticket
        .iter()
        .filter_map(|earlier| earlier.settings.as_object());
    for (name, value) in earlier.flatten() {
        own[name] = value.clone();
    }
    let ticket = Ticket {
        earlier: Vec::from_iter(look.job.last_savepoint.clone()),
        settings: own,
        ..look.new_ticket()?
    };
    let keep = json!({"afterJobSucceeds": "KeepCluster", "afterJobFails": "KeepCluster", "afterJobCancelled": "KeepCluster"});
    let hold_back = json!({"job": {"restartPolicy": "Never", "cleanupPolicy": keep}});
    edit_running(look, hold_back, Some(&ticket))
}

pub(super) fn see_through(look: &mut Look<'_>, ticket: Ticket) -> Until<Next> {
    if look.memory.given_up.is_some() {
        return edit_running(look, ticket.undo(), None);
    }
    // In Application mode, Flink is gone once it has answered, so it can't be asked again.
    let request = request_of(look, &ticket);
    let stop = match look.memory.stop.clone() {
        Some((answered, stop)) if answered == request => stop,
        _ => stop_through_flink(look, &ticket)?,
    };
    look.memory.stop = Some((request, stop.clone()));
    let in_status = record(look, stop.savepoint.as_deref().unwrap_or_default(), false);
    Ok(Next::Do(vec![
        look.edit(json!({}), Some(&ticket.proved(stop))),
        in_status,
    ]))
}

/// Whoever sees a ticket through makes the same request.
fn request_of(look: &Look<'_>, ticket: &Ticket) -> String {
    digest(&json!([
        look.job.uid,
        ticket.stopped_by,
        ticket.generation,
        ticket.submitted
    ]))
}

fn stop_through_flink(look: &mut Look<'_>, ticket: &Ticket) -> Until<Event> {
    let request = request_of(look, ticket);
    let is_asked = look.memory.requests.contains_key(&request);
    let fault = match look.flink_stop()? {
        Some(Progress::Done(stop)) => return Ok(stop),
        Some(Progress::Failed(cause)) if !is_asked => {
            return Err(Fault::failed(cause)
                .advising(look.restore_advice(None))
                .into());
        }
        None if !is_asked => return Err(await_flink(look)),
        _ => match look.flink_savepoint(&request, true) {
            Ok(Ok(path)) => return Ok(Event::new(Some(&path), Proof::Flink, look.seen.now)),
            Ok(Err(fault)) => fault,
            Err(Next::Wait(reason)) if look.is_overdue() => {
                timed_out(look.terms, &reason).holding()
            }
            Err(next) => return Err(next),
        },
    };
    // A request that is still open may yet stop the job, so its ticket stays.
    if fault.kind == crate::observe::FaultKind::Held || look.flink().is_stopping()? != Some(false) {
        return Err(fault.holding().into());
    }
    look.memory.given_up = Some(fault);
    Err(edit_running(look, ticket.undo(), None)?)
}

fn await_flink(look: &mut Look<'_>) -> Next {
    let has_ended = job_status(look.object).text(&["state"]) == "Succeeded";
    if !has_ended && !look.is_overdue() {
        return Next::wait("Flink does not answer");
    }
    let advice = format!(
        "If its JobManager has ended, its savepoint is the newest in savepointsDir. {}",
        look.restore_advice(None)
    );
    Fault::held("Flink does not tell how the stop went")
        .advising(advice)
        .into()
}
