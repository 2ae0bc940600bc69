//! Starts a job in place, from a savepoint that is put into its status.

use serde_json::Value;

use super::status::{is_updating, job_status, revision};
use super::stop::{has_other_savepoint, record, runs_anew};
use super::{FROM_SAVEPOINT, MARK, workloads};
use crate::family::look::Look;
use crate::family::{Ticket, same_savepoint};
use crate::object::{Object, remove, set};
use crate::observe::flink::root_cause;
use crate::observe::{Fault, Next, Progress, Until};

pub(super) fn ask(look: &mut Look<'_>, mut cluster: Value, ticket: Ticket) -> Until<Next> {
    let Some(savepoint) = ticket.savepoint.clone() else {
        return Ok(Fault::failed("no savepoint is known, so it would start empty").into());
    };
    if let Some(obstacle) = &look.job.no_restart {
        return Ok(Fault::failed(obstacle)
            .advising(look.restore_advice(Some(&savepoint)))
            .into());
    }
    if look.memory.denial().is_some() && job_status(look.object)["finalSavepoint"] == true {
        return Ok(record(look, &savepoint, false).into());
    }
    workloads::keep_claims(look)?;
    workloads::remove_unwatched(look)?;
    let leftovers = workloads::Leftovers::of(look)?;
    let ticket = Ticket {
        earlier: ticket
            .earlier
            .iter()
            .chain(&look.job.last_savepoint)
            .cloned()
            .collect(),
        revision: revision(look.object, "nextRevision").to_owned(),
        leftovers: leftovers.uids(),
        ..look.resuming(ticket)?
    };
    remove(&mut cluster, &FROM_SAVEPOINT);
    set(
        &mut cluster,
        &MARK,
        format!("{}/{}", look.terms.attempt, look.job.generation),
    );
    let mut actions = vec![
        record(look, &savepoint, true),
        look.write(cluster, Some(&ticket)),
    ];
    actions.extend(leftovers.removals());
    Ok(Next::Do(actions))
}

/// Starting from the ticket's savepoint again drops all that the job has computed since.
pub(super) fn ask_again(look: &mut Look<'_>, ticket: &Ticket) -> Until<Option<Next>> {
    let job = job_status(look.object);
    let has_never_run = job["state"] == "DeployFailed" || was_skipped(look, ticket);
    if has_other_savepoint(look, ticket) || !(has_never_run || look.is_on_trial(ticket)) {
        return Ok(None);
    }
    ask(look, look.object.clone(), ticket.clone()).map(Some)
}

pub(super) fn progress(look: &mut Look<'_>, ticket: &Ticket) -> Until<Progress<()>> {
    let cluster = look.object;
    if look.is_on_trial(ticket) && !runs_anew(look)? {
        workloads::Leftovers::of(look)?
            .among(&ticket.leftovers)
            .clear()?;
        if was_skipped(look, ticket) {
            return Err(ask(look, cluster.clone(), ticket.clone())?);
        }
    }
    if let Some(savepoint) = lost_savepoint(look, ticket) {
        return Err(record(look, savepoint, true).into());
    }
    if !is_past_edit(cluster, ticket) {
        return Ok(Progress::waiting(
            "the status does not show a start from the savepoint",
        ));
    }
    let job = job_status(cluster);
    Ok(match job.text(&["state"]) {
        "Running" if look.job.flink_id.is_some() => Progress::Done(()),
        state @ ("DeployFailed" | "Failed" | "Lost") if !is_updating(cluster) => {
            let reasons = job.texts(&["failureReasons"]).join("\n");
            let cause = root_cause(&reasons)
                .map(|cause| format!(": {cause}"))
                .unwrap_or_default();
            Progress::Failed(format!("its status says {state}{cause}"))
        }
        state => Progress::Waiting(format!("the job is {state}")),
    })
}

fn is_past_edit(cluster: &Value, ticket: &Ticket) -> bool {
    ticket.revision.is_empty() || ticket.revision != revision(cluster, "nextRevision")
}

/// Whether the operator has finished our edit without submitting the job. While the old JobManager
/// still answers, it may take the stopped job for the new one, and so the new one for ended.
fn was_skipped(look: &Look<'_>, ticket: &Ticket) -> bool {
    let (cluster, job) = (look.object, job_status(look.object));
    let has_ended = matches!(job.text(&["state"]), "Succeeded" | "Lost") && !is_updating(cluster);
    let is_the_stopped_one = look.job.flink_id.as_ref() == Some(&ticket.flink_id);
    has_ended && is_the_stopped_one && !ticket.revision.is_empty() && is_past_edit(cluster, ticket)
}

/// The savepoint that our start waits for, if the operator has written a stale status over it.
fn lost_savepoint<'a>(look: &Look<'_>, ticket: &'a Ticket) -> Option<&'a str> {
    let (cluster, job) = (look.object, job_status(look.object));
    let savepoint = ticket.savepoint.as_deref()?;
    let is_recorded = job["finalSavepoint"] == true && job["savepointLocation"] == savepoint;
    let runs_again =
        job["state"] == "Running" && same_savepoint(job.text(&["fromSavepoint"]), savepoint);
    // After someone else's edit, the operator goes by a savepoint of its own.
    let is_our_update = match ticket.resumed_generation {
        Some(_) => ticket.has_its_spec(cluster),
        None => ticket.resumed_by.is_some() && !has_other_savepoint(look, ticket),
    };
    let is_new_object = cluster.at(&FROM_SAVEPOINT).is_string();
    (is_updating(cluster) && is_our_update && !is_new_object && !is_recorded && !runs_again)
        .then_some(savepoint)
}
