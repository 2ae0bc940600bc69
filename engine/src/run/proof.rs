//! The proof that a job has started on the state that it was to have, or the cause why it hasn't.

use crate::family::look::{Look, Timer, timed_out};
use crate::family::{Ticket, same_savepoint};
use crate::notes::{Event, Origin, Proof};
use crate::observe::flink::{Details, Failures, Snapshot};
use crate::observe::{Fault, Millis, Next, Progress, Until, pods};

/// After this long without an answer from a job that is said to run, Flink counts as out of reach.
const OUT_OF_REACH: Millis = 30_000;

/// The restore, once the operator says that the job runs and Flink that it started as `ticket` has
/// it. With `may_repeat`, a start that has failed in another run is asked for once more.
pub(super) fn started(look: &mut Look<'_>, ticket: &Ticket, may_repeat: bool) -> Until<Event> {
    let said = look.family().started(look, ticket)?;
    let progress = match (restored(look, ticket)?, said) {
        (Some(Progress::Done(restore)), Progress::Done(())) => return Ok(restore),
        (Some(Progress::Failed(cause)), Progress::Done(())) => {
            let accept =
                "If it has the state that it should, kubectl flink suspend and resume accept that.";
            let advice = format!(
                "{accept} {}",
                look.restore_advice(ticket.savepoint.as_deref())
            );
            return Err(blamed(look, ticket, Fault::failed(cause).advising(advice)));
        }
        (Some(Progress::Waiting(reason)), Progress::Done(())) => Progress::Waiting(reason),
        (None, Progress::Done(())) => return by_status(look, ticket),
        (_, said) => said,
    };
    look.memory.reset(Timer::Unreachable);
    let fault = match (failure(look, ticket, &progress)?, progress) {
        (Some(cause), _) if look.elapsed(Timer::Failing) < look.terms.grace() => {
            return Err(Next::Wait(cause));
        }
        (Some(cause), _) => Fault::failed(format!("the job could not start: {cause}")),
        (None, Progress::Waiting(reason)) if !look.is_overdue() => return Err(Next::Wait(reason)),
        (None, Progress::Waiting(reason)) => overdue(look, &reason)?,
        (None, _) => return Err(Next::wait("the job is not running")),
    };
    let is_anothers = ticket.resumed_by.is_some() && !ticket.is_resumed_by(&look.terms.attempt);
    if may_repeat
        && is_anothers
        && fault.kind == crate::observe::FaultKind::Failed
        && let Some(again) = look.family().ask_again(look, ticket)?
    {
        look.memory.reset(Timer::Patience);
        return Err(again);
    }
    let advice = format!(
        "{} {}",
        fault.advice,
        look.restore_advice(ticket.savepoint.as_deref())
    );
    Err(blamed(look, ticket, fault.advising(advice.trim())))
}

/// Only the failure of a start that we have asked for, as we asked for it, speaks against the plan.
pub(super) fn blamed(look: &Look<'_>, ticket: &Ticket, fault: Fault) -> Next {
    let is_unedited = ticket.resumed_generation.is_none() || ticket.has_its_spec(look.holder);
    let is_ours = ticket.is_resumed_by(&look.terms.attempt) && is_unedited;
    if is_ours { fault } else { fault.holding() }.into()
}

/// Large state takes its time, and that says nothing against the operator or the spec.
fn overdue(look: &Look<'_>, reason: &str) -> Until<Fault> {
    let fault = timed_out(look.terms, reason);
    let is_loading = look
        .flink()
        .details()?
        .is_some_and(|details| details.is_loading());
    Ok(if is_loading {
        fault.holding().advising("It is still loading its state.")
    } else {
        fault
    })
}

/// Why the start of `ticket` has failed, if it has. With HA, a JobManager that has crashed comes
/// back with no job, and the operator goes on waiting for one.
pub(super) fn failure(
    look: &Look<'_>,
    ticket: &Ticket,
    said: &Progress<()>,
) -> Until<Option<String>> {
    let family = look.family();
    let mut pods = look
        .seen
        .pods(&look.job.address.namespace, &family.pod_labels(&look.job))?;
    pods.retain(|pod| {
        let is_leftover = pod
            .metadata
            .uid
            .as_ref()
            .is_some_and(|uid| ticket.leftovers.contains(uid));
        !is_leftover && pod.metadata.deletion_timestamp.is_none()
    });
    let is_manager = |pod: &&k8s_openapi::api::core::v1::Pod| {
        let component = pod
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get("component"));
        component.is_some_and(|component| component == "jobmanager")
    };
    let crash = pods
        .iter()
        .filter(is_manager)
        .find_map(|pod| pods::crash(pod, family.manager_containers()));
    if let Some(crash) = crash {
        return Ok(Some(format!(
            "its JobManager has crashed: {}",
            look.seen.cause_of(crash)?
        )));
    }
    if let Some(cause) = pods.iter().find_map(pods::stuck) {
        return Ok(Some(cause));
    }
    let flink = look.flink();
    let is_this_start = flink
        .details()?
        .is_some_and(|details| !ticket.has_ended(details.start_time) && !details.runs());
    if is_this_start && let Failures::Last(cause) = flink.failures()? {
        return Ok(Some(cause));
    }
    Ok(match said {
        Progress::Failed(cause) => Some(cause.clone()),
        Progress::Waiting(_) | Progress::Done(()) => None,
    })
}

/// The operator's word alone counts only once Flink has stayed out of reach.
fn by_status(look: &mut Look<'_>, ticket: &Ticket) -> Until<Event> {
    let savepoint = ticket.savepoint.as_deref();
    if savepoint.is_some_and(|path| !look.family().shows_start_from(look.object, path)) {
        return Err(Next::wait(
            "Flink does not answer, and the status does not show a start from the savepoint",
        ));
    }
    if !look.job.rest.tls && look.elapsed(Timer::Unreachable) <= OUT_OF_REACH {
        return Err(Next::wait("Flink does not answer"));
    }
    Ok(Event::new(savepoint, Proof::Status, look.seen.now))
}

/// What Flink says of the start of `ticket`. `None` if it can't be asked.
pub(super) fn restored(look: &mut Look<'_>, ticket: &Ticket) -> Until<Option<Progress<Event>>> {
    let flink = look.flink();
    let Some(details) = flink.details()? else {
        return Ok(flink
            .is_reachable()?
            .then(|| Progress::waiting("Flink does not know the job")));
    };
    if ticket.has_ended(details.start_time) {
        return Ok(Some(Progress::waiting(
            "Flink still shows the job from before",
        )));
    }
    if !details.runs() {
        let state = details.state;
        return Ok(Some(Progress::Waiting(format!(
            "Flink says that the job is {state}, and not all its tasks run"
        ))));
    }
    if let Some((_, restore)) = look
        .memory
        .restore
        .as_ref()
        .filter(|(submitted, _)| *submitted == details.start_time)
    {
        return Ok(Some(Progress::Done(restore.clone())));
    }
    let Some(checkpoints) = flink.checkpoints()? else {
        return Ok(Some(Progress::waiting(
            "Flink does not tell what the job started from",
        )));
    };
    let progress = lineage(look, ticket, &details, checkpoints.latest.restored.as_ref());
    if let Progress::Done(restore) = &progress {
        look.memory.restore = Some((details.start_time, restore.clone()));
    }
    Ok(Some(progress))
}

/// Whether a job that has last restored this snapshot has the state of `ticket`.
fn lineage(
    look: &Look<'_>,
    ticket: &Ticket,
    details: &Details,
    restored: Option<&Snapshot>,
) -> Progress<Event> {
    let at = look.seen.now - details.age_of(details.tasks_started());
    let proved = |path, proof| Progress::Done(Event::new(path, proof, at));
    let never_stopped = ticket.submitted == Some(details.start_time);
    let origin = match ticket.origin() {
        Some(origin) => origin,
        None if never_stopped => Origin::Stateless,
        None => Origin::LastCheckpoint,
    };
    let (snapshot, wanted) = match (restored, &origin) {
        (_, Origin::Stateless) => return proved(None, Proof::Flink),
        (Some(snapshot), Origin::LastCheckpoint) => {
            return proved(snapshot.external_path.as_deref(), Proof::Flink);
        }
        (Some(snapshot), Origin::Savepoint(wanted)) => (snapshot, wanted),
        (None, _) => {
            let wanted = origin.path().unwrap_or("its last checkpoint");
            return Progress::Failed(format!(
                "the job runs WITHOUT its state; it should have started from {wanted}"
            ));
        }
    };
    let path = snapshot.external_path.as_deref().unwrap_or("a checkpoint");
    // Flink tells only of its last restore, but a job goes on counting from the one that it
    // restores. Whoever has taken a ticket off has seen the start that it was for.
    let descends = match ticket.stop.as_ref().and_then(|stop| stop.number) {
        Some(number) => snapshot.id > number,
        None => look.ticket.is_none(),
    };
    if same_savepoint(path, wanted) {
        proved(Some(wanted), Proof::Flink)
    } else if descends {
        proved(Some(wanted), Proof::Descent)
    } else {
        Progress::Failed(format!(
            "the job was last restored from {path}, so its start from {wanted} can't be proved"
        ))
    }
}
