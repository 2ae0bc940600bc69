//! How the operator stops a job, and when its status really says that it has.

use serde_json::{Value, json};

use super::keys;
use super::status::is_suspended;
use crate::family::look::{Look, Phase, Timer, timed_out};
use crate::family::{Job, SavepointFormat, State, Ticket, View, same_savepoint};
use crate::names;
use crate::notes::{Event, Origin, Proof};
use crate::object::Object;
use crate::observe::{Fault, Millis, Next, Progress, Until, wait_for};

/// The operator writes each status three times, and forgets it if an edit comes between them.
const STATUS_WRITES: Millis = 1000;
/// How long Flink may go on showing a job as it was, with room to spare.
const FLINKS_CACHE: Millis = 6000;

const NOT_STOPPED: &str = "the operator has not stopped the job";

pub(super) fn phase(look: &Look<'_>) -> Until<Phase> {
    let ticket = look.ticket.clone();
    if !is_suspended(&look.spec()["job"]) {
        return Ok(match (ticket, &look.job.state) {
            (Some(ticket), _) if ticket.resumed_by.is_some() => Phase::Starting(ticket),
            (Some(ticket), _) => Phase::StartedByHand(ticket),
            (None, State::Running) => Phase::Running,
            (None, _) if look.job.has_finished => stranded(look, "it has run to its end", None),
            (None, _) => Phase::Down,
        });
    }
    let Some(ticket) = ticket.filter(|ticket| ticket.resumed_by.is_none()) else {
        return suspended_by_another(look);
    };
    if ticket.savepoint.is_none() && ticket.stop.is_none() {
        return Ok(Phase::Stopping(ticket));
    }
    wait_for(look.job.state == State::Stopped, NOT_STOPPED)?;
    let recorded = look.job.last_savepoint.as_deref();
    let is_recorded = |proved| recorded.is_some_and(|path| same_savepoint(path, proved));
    if ticket.savepoint.as_deref().is_none_or(is_recorded) && !has_run_since(look, &ticket) {
        return Ok(Phase::Stopped(ticket));
    }
    if has_run_since(look, &ticket) {
        return suspended_by_another(look);
    }
    let cause = "its status does not hold the savepoint of its stop, so it would start empty or from older state";
    Ok(stranded(look, cause, ticket.savepoint.as_deref()))
}

/// A job that starts from a savepoint gets a new ID.
fn has_run_since(look: &Look<'_>, ticket: &Ticket) -> bool {
    look.job
        .flink_id
        .as_ref()
        .is_some_and(|id| *id != ticket.flink_id)
}

fn stranded(look: &Look<'_>, cause: &str, savepoint: Option<&str>) -> Phase {
    Phase::Stranded(Fault::failed(cause).advising(look.restore_advice(savepoint)))
}

/// The operator will start such a job from whatever its status has.
fn suspended_by_another(look: &Look<'_>) -> Until<Phase> {
    wait_for(
        matches!(look.job.state, State::Stopped | State::New),
        NOT_STOPPED,
    )?;
    let view = View::new(look.object);
    if !view.is_stateful() && !look.object.annotation(names::RETIRED).is_empty() {
        return Ok(stranded(
            look,
            "it was retired without a savepoint, so it would start empty",
            None,
        ));
    }
    let has_run = look.job.flink_id.is_some() || view.savepoint().is_some();
    let origin = match (
        view.reconciled().job.text(&["upgradeMode"]),
        view.savepoint(),
    ) {
        _ if !view.is_stateful() || !has_run => Origin::Stateless,
        ("last-state", _) => Origin::LastCheckpoint,
        ("savepoint", Some(path)) => Origin::Savepoint(path.to_owned()),
        _ => {
            let cause = "no savepoint is known to be from its stop, so it would start empty or from older state";
            return Ok(stranded(look, cause, None));
        }
    };
    let mut ticket = Ticket {
        flink_id: look.job.flink_id.clone().unwrap_or_default(),
        ..Ticket::of(&origin)
    };
    // An earlier stop of ours may still have its settings in the spec.
    if let Some(ours) = look.ticket.clone() {
        ticket.settings = ours.settings;
        ticket.configuration = ours.configuration;
    }
    Ok(Phase::Stopped(ticket))
}

pub(super) fn ask(look: &mut Look<'_>) -> Until<Next> {
    look.confirm_settings()?;
    let (view, spec) = (View::new(look.object), look.spec());
    let mode = if look.job.stateful {
        "savepoint"
    } else {
        "stateless"
    };
    let mut ticket = Ticket {
        earlier: view.savepoints().map(str::to_owned).collect(),
        earlier_error: view.error_digest(),
        settings: json!({"state": spec["job"]["state"], "upgradeMode": spec["job"]["upgradeMode"]}),
        ..look.new_ticket()?
    };
    let mut request = json!({"job": {"state": "suspended", "upgradeMode": mode}});
    for (key, value) in settings_for_stop(&look.job) {
        ticket.configuration[key] = spec["flinkConfiguration"][key].clone();
        request["flinkConfiguration"][key] = value.into();
    }
    // What an earlier ticket has overwritten is still the job's own, unless someone has set it.
    if let Some(earlier) = &look.ticket {
        let is_set_anew =
            |name: &str| name == "state" || (name == "upgradeMode" && spec["job"][name] != mode);
        for (name, own) in fields(&earlier.settings).filter(|(name, _)| !is_set_anew(name)) {
            ticket.settings[name] = own.clone();
        }
        for (key, own) in fields(&earlier.configuration) {
            ticket.configuration[key] = own.clone();
        }
    }
    Ok(look.edit(request, Some(&ticket)).into())
}

fn fields(patch: &Value) -> impl Iterator<Item = (&String, &Value)> {
    patch.as_object().into_iter().flatten()
}

/// The operator's settings that must differ for a savepoint that the job goes on from.
fn settings_for_stop(job: &Job) -> Vec<(&'static str, &'static str)> {
    let mut needed = Vec::new();
    // Draining fires every window and timer.
    let may_drain = match job.settings.get(&keys::DRAIN) {
        Some(value) => value.eq_ignore_ascii_case("true"),
        None => job.settings.defaults.is_none(),
    };
    if job.stateful && may_drain {
        needed.push((keys::DRAIN[0], "false"));
    }
    if job.stateful
        && job.format() == SavepointFormat::Native
        && !job.settings.is(&keys::SAVEPOINT_FORMAT, "native")
    {
        needed.push((keys::SAVEPOINT_FORMAT[0], "NATIVE"));
    }
    needed
}

pub(super) fn see_through(look: &mut Look<'_>, ticket: Ticket) -> Until<Next> {
    if look.memory.status != look.object["status"] {
        look.memory.status = look.object["status"].clone();
        look.memory.reset(Timer::Quiet);
    }
    let is_quiet = look.elapsed(Timer::Quiet) >= STATUS_WRITES;
    match progress(look, &ticket)? {
        Progress::Done(stop) if is_quiet => {
            Ok(look.edit(json!({}), Some(&ticket.proved(stop))).into())
        }
        Progress::Done(_) => Ok(Next::wait("the operator is still writing its status")),
        Progress::Waiting(reason) if !look.is_overdue() => Ok(Next::Wait(reason)),
        Progress::Waiting(reason) => give_up(look, &ticket, timed_out(look.terms, &reason)),
        Progress::Failed(cause) => give_up(look, &ticket, Fault::failed(cause)),
    }
}

fn progress(look: &Look<'_>, ticket: &Ticket) -> Until<Progress<Event>> {
    let view = View::new(look.object);
    let by_status = |path| Event::new(path, Proof::Status, look.seen.now);
    // A parent takes a moment to pass the edit on.
    if !is_suspended(view.job()) {
        return Ok(Progress::waiting("the edit has not reached the job"));
    }
    if !has_stopped(&view, ticket) {
        return Ok(match view.new_error(&ticket.earlier_error) {
            Some(cause) => Progress::Failed(format!("the operator could not stop it: {cause}")),
            None => Progress::waiting(NOT_STOPPED),
        });
    }
    if !ticket.stateful {
        return Ok(Progress::Done(by_status(None)));
    }
    // An unhealthy job is stopped from its last checkpoint instead, and newer releases cancel it.
    let has_ended_well = matches!(view.flink_state(), "FINISHED" | "SUSPENDED");
    if view.reconciled().job["upgradeMode"] != "savepoint" || !has_ended_well {
        return Ok(Progress::Failed(
            "the operator stopped the job without a savepoint".to_owned(),
        ));
    }
    let is_new = |path: &&str| ticket.earlier.iter().all(|earlier| earlier != path);
    let Some(path) = view.savepoint().filter(is_new) else {
        return Ok(Progress::Failed(
            "the job is stopped, but its status shows no new savepoint".to_owned(),
        ));
    };
    // In standalone mode the operator removes Flink together with the job.
    if look.object["spec"]["mode"] == "standalone" {
        return Ok(Progress::Done(Event {
            removed_flink: true,
            ..by_status(Some(path))
        }));
    }
    Ok(match look.flink_stop()? {
        None => Progress::Done(by_status(Some(path))),
        Some(Progress::Done(stop)) => match stop.savepoint.as_deref() {
            Some(told) if !same_savepoint(told, path) => Progress::Failed(format!(
                "its status names {path}, but Flink stopped it at {told}"
            )),
            _ => Progress::Done(Event {
                savepoint: Some(path.to_owned()),
                ..stop
            }),
        },
        Some(unproved) => unproved,
    })
}

fn has_stopped(view: &View<'_>, ticket: &Ticket) -> bool {
    let is_stale = view
        .observed_generation()
        .is_some_and(|observed| observed <= ticket.generation);
    is_suspended(&view.reconciled().job) && view.is_settled() && !is_stale
}

/// Withdraws the request for a stop that has failed, if it still can be.
fn give_up(look: &mut Look<'_>, ticket: &Ticket, fault: Fault) -> Until<Next> {
    let (view, flink) = (View::new(look.object), look.flink());
    let runs = flink.details()?.is_some_and(|details| details.runs());
    let is_at_checkpoint = view.reconciled().job["upgradeMode"] == "last-state";
    // A job that did stop, but not provably at a savepoint, is not started from what status says.
    let may_lack_state = has_stopped(&view, ticket) && ticket.stateful && !is_at_checkpoint;
    if may_lack_state && runs && look.elapsed(Timer::Quiet) < FLINKS_CACHE {
        return Ok(Next::wait("Flink still shows the job as running"));
    }
    if may_lack_state && !runs {
        let advice = format!("The job is left stopped. {}", look.restore_advice(None));
        return Ok(fault.advising(advice).into());
    }
    // Flink goes on with a stop whatever the spec says, and no operator starts a finished job.
    let may_be_stopping = flink.is_stopping()?.unwrap_or(look.is_overdue());
    if is_suspended(view.job()) && may_be_stopping {
        let advice = "The stop may be under way, and can't be withdrawn. Give the same command again to wait for it.";
        return Ok(fault.holding().advising(advice).into());
    }
    look.memory.given_up = Some(fault);
    Ok(look.edit(ticket.undo(), None).into())
}
