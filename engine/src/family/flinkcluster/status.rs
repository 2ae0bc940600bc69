//! What the operator's status says of a job.

use serde_json::Value;

use crate::family::job::filled;
use crate::family::{Job, Role, SavepointFormat, State, Ticket};
use crate::object::Object;

/// `status.components.job`.
pub(super) fn job_status(cluster: &Value) -> &Value {
    cluster.at(&["status", "components", "job"])
}

/// Whether its pods get volumes that the operator deletes with their StatefulSet.
pub(super) fn has_claims(cluster: &Value) -> bool {
    ["jobManager", "taskManager"].iter().any(|part| {
        !cluster
            .list(&["spec", part, "volumeClaimTemplates"])
            .is_empty()
    })
}

/// One of the revisions in the status, which early releases have at its top.
pub(super) fn revision<'a>(cluster: &'a Value, which: &str) -> &'a str {
    let status = &cluster["status"];
    status.get("revision").unwrap_or(status).text(&[which])
}

/// Whether the operator has seen a spec that it has not finished rolling out.
pub(super) fn is_updating(cluster: &Value) -> bool {
    revision(cluster, "currentRevision") != revision(cluster, "nextRevision")
}

fn state(cluster: &Value, role: &Role) -> State {
    let (part, said) = match role {
        Role::Application => ("job", job_status(cluster).text(&["state"])),
        _ => ("cluster", cluster.text(&["status", "state"])),
    };
    let is_held = Ticket::on(cluster).is_some_and(|ticket| {
        ticket.savepoint.is_some()
            && ticket.resumed_by.is_none()
            && job_status(cluster)["id"] == ticket.flink_id
    });
    match said {
        "" if cluster.text(&["status", "state"]).is_empty() => State::New,
        _ if is_held => State::Stopped,
        "Succeeded" | "Cancelled" | "Suspended" | "Stopped" => State::Stopped,
        _ if is_updating(cluster) => State::Unhealthy("an edit is pending".to_owned()),
        "Running" => State::Running,
        other => State::Unhealthy(format!(
            "{part} {}",
            if other.is_empty() {
                "not submitted"
            } else {
                other
            }
        )),
    }
}

pub(super) fn describe(cluster: &Value, job: &mut Job) {
    let (spec, status) = (&cluster["spec"]["job"], job_status(cluster));
    job.state = state(cluster, &job.role);
    // Nothing in the spec says that a job has no state.
    job.stateful = job.role == Role::Application;
    job.savepoint_dir = filled(spec.text(&["savepointsDir"]));
    job.flink_id = filled(status.text(&["id"]));
    job.savepoint_format = SavepointFormat::named(spec.text(&["savepointFormatType"]));
    job.has_finished = status["state"] == "Succeeded" && !is_updating(cluster);
    job.last_savepoint = filled(status.text(&["savepointLocation"]));
    job.rest.service = format!("{}-jobmanager", cluster.name());
    let port = cluster.at(&["spec", "jobManager", "ports", "ui"]).as_u64();
    job.rest.port = port
        .and_then(|port| port.try_into().ok())
        .unwrap_or(job.rest.port);
    job.no_restart = match job.role {
        Role::Application if cluster.at(&["status", "control", "name"]) == "job-cancel" => {
            Some("the operator would cancel it again for the job-cancel in its status".to_owned())
        }
        _ => None,
    };
}
