//! How the operator starts a job, and when its status really says that it has.

use serde_json::{Value, json};

use super::status::is_suspended;
use crate::address::Address;
use crate::family::look::Look;
use crate::family::{Role, Start, State, Ticket, View};
use crate::object::{Object, set};
use crate::observe::{Action, Fault, Next, Progress, Question, Removal, Until, wait_for};

pub(super) fn set_running(holder: &mut Value, spec: &[&str]) {
    if is_suspended(&holder.at(spec)["job"]) {
        set(holder, &[spec, &["job", "state"]].concat(), "running");
    }
}

/// Before 1.8, the CRD drops the field by which a job is started from another savepoint.
pub(super) fn has_redeploy_nonce(look: &Look<'_>) -> Until<bool> {
    let (address, spec) = look.job.holder();
    let redeploy = json!({"job": {"savepointRedeployNonce": look.nonce(), "initialSavepointPath": "file:/trial"}});
    let stored = look
        .seen
        .trial(Question::TrialReplace(address, look.patched(redeploy)))??;
    Ok(!stored.at(spec)["job"]["savepointRedeployNonce"].is_null())
}

/// The start is one write with the job's own settings: the operator derives Flink's from the spec
/// that it starts, such as a last-state job's checkpoint interval.
pub(super) fn ask(look: &mut Look<'_>, start: Start) -> Until<Next> {
    let Start {
        mut holder,
        ticket,
        is_rewind,
    } = start;
    remove_foreign_manager(look)?;
    let spec = look.job.holder().1;
    let mut ticket = resuming(look, ticket)?;
    set_running(&mut holder, spec);
    let mut put = |keys: &[&str], value: Value| set(&mut holder, &[spec, keys].concat(), value);
    match &ticket.savepoint {
        Some(path) if is_rewind => {
            // Taking a nonce out is no edit, but putting an earlier one back would be.
            let own_path = &look.spec()["job"]["initialSavepointPath"];
            let own_path = look
                .ticket
                .as_ref()
                .and_then(|earlier| earlier.settings.get("initialSavepointPath"))
                .unwrap_or(own_path);
            ticket.settings =
                json!({"savepointRedeployNonce": null, "initialSavepointPath": own_path});
            put(&["job", "savepointRedeployNonce"], look.nonce().into());
            put(&["job", "initialSavepointPath"], path.as_str().into());
        }
        None if is_rewind => put(&["restartNonce"], look.nonce().into()),
        _ => {}
    }
    Ok(look.write(holder, Some(&ticket)).into())
}

fn resuming(look: &Look<'_>, ticket: Ticket) -> Until<Ticket> {
    look.resuming(Ticket {
        earlier_error: View::new(look.object).error_digest(),
        ..ticket
    })
}

/// 0.1.0 never resumes a job beside the JobManager that a 1.x release has left.
fn remove_foreign_manager(look: &Look<'_>) -> Until<()> {
    let has_manager = look.object["status"]["jobManagerDeploymentStatus"] != "MISSING";
    if look.object.version() != "v1alpha1" || !has_manager {
        return Ok(());
    }
    let manager = Address::deployments()
        .within(look.object.namespace())
        .named(look.job.cluster());
    if let Some(deployment) = look.seen.object(&manager)? {
        return Err(Action::delete(&manager, deployment, Removal::Cascading).into());
    }
    let service = look.seen.object(&look.flink().endpoint.service)?;
    let owners = service.map_or(&[][..], |service| {
        service.list(&["metadata", "ownerReferences"])
    });
    wait_for(
        owners.iter().all(|owner| owner.kind() != "Deployment"),
        "the old JobManager is not gone",
    )
}

/// Has the operator deploy the job's spec once more.
pub(super) fn restart(look: &Look<'_>, ticket: &Ticket) -> Until<Next> {
    let ticket = resuming(look, ticket.clone())?;
    Ok(look
        .edit(json!({"restartNonce": look.nonce()}), Some(&ticket))
        .into())
}

pub(super) fn progress(look: &mut Look<'_>, ticket: &Ticket) -> Until<Progress<()>> {
    let view = View::new(look.object);
    let error = view.new_error(&ticket.earlier_error);
    let cause = error
        .as_deref()
        .map(|error| format!(": {error}"))
        .unwrap_or_default();
    let failed = |how: &str| Ok(Progress::Failed(format!("{how}{cause}")));
    let has_acted = has_acted(look, &view, ticket);
    if has_acted && view.is_rolled_back() {
        return failed("the operator has rolled its spec back");
    }
    let is_current = has_acted && view.is_settled();
    if is_current && has_forgotten_stop(look, &view, ticket) {
        return Err(restart(look, ticket)?);
    }
    let manager = look.object.text(&["status", "jobManagerDeploymentStatus"]);
    let is_session_job = matches!(look.job.role, Role::SessionJob(_));
    match view.flink_state() {
        "RUNNING" if is_current && look.job.flink_id.is_some() => Ok(Progress::Done(())),
        // Flink makes the JobManager's ConfigMap after its pod, so a first mount often fails.
        _ if cause.contains("MountVolume") => Ok(Progress::waiting("a volume is not mounted")),
        "FAILED" if is_current => failed("it has failed"),
        _ if is_current && manager == "ERROR" => failed("its JobManager has failed"),
        // It has no pods of its own, and the operator submits it again and again.
        _ if is_session_job && error.is_some() => failed("it was not submitted"),
        _ if has_acted => Ok(Progress::Waiting(format!("the job is not running{cause}"))),
        _ => Ok(Progress::Waiting(format!(
            "the operator has not started the job{cause}"
        ))),
    }
}

/// Whether the status is about the spec that asks for the start.
fn has_acted(look: &Look<'_>, view: &View<'_>, ticket: &Ticket) -> bool {
    let (spec, reconciled) = (look.spec(), view.reconciled());
    let is_served = |asked: &Value, done: &Value| asked.is_null() || asked == done;
    // The generation in the ticket of a parent is not its child's.
    let asked_at = ticket
        .resumed_generation
        .filter(|_| look.job.parent.is_none());
    let is_behind = view
        .observed_generation()
        .zip(asked_at)
        .is_some_and(|(observed, asked)| observed < asked);
    !is_behind
        && !is_suspended(&reconciled.job)
        && is_served(&spec["restartNonce"], &reconciled.restart_nonce)
        && is_served(
            &spec["job"]["savepointRedeployNonce"],
            &reconciled.job["savepointRedeployNonce"],
        )
}

/// Whether the operator took our start for no change, since it lost its record of the stop.
fn has_forgotten_stop(look: &Look<'_>, view: &View<'_>, ticket: &Ticket) -> bool {
    look.job.parent.is_none()
        && ticket.resumed_by.is_some()
        && look.job.flink_id.as_ref() == Some(&ticket.flink_id)
        && matches!(view.flink_state(), "FINISHED" | "CANCELED")
        && look.spec()["restartNonce"] != look.nonce()
}

pub(super) fn restart_session_cluster(look: &mut Look<'_>) -> Until<()> {
    let nonce = look.nonce();
    if look.spec()["restartNonce"] == nonce {
        let is_served = View::new(look.object).reconciled().restart_nonce == nonce;
        return wait_for(
            is_served && look.job.state == State::Running,
            "the session cluster is not ready",
        );
    }
    Err(match look.flink().has_live_jobs()? {
        Some(false) => look.edit(json!({"restartNonce": nonce}), None).into(),
        Some(true) => Fault::failed("it runs jobs that no FlinkSessionJob describes")
            .advising("Stop them with savepoints, then run this again.")
            .into(),
        None => Fault::held(
            "Flink can't be reached, and only it knows every job that a restart would end",
        )
        .into(),
    })
}
