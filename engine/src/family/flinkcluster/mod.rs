//! The FlinkCluster operators: GCP's, and Spotify's fork of it.

pub mod control;
pub(super) mod launch;
mod releases;

use serde_json::Value;

pub use self::releases::RESTORES;
pub(super) use self::releases::TABLE;
use super::job::filled;
use super::{Job, Kind, Role, SavepointFormat, State, Ticket, Watch};
use crate::crd::Crd;
use crate::object::Object;
use crate::report::Finding;

pub(super) fn runs_in(deployment: &Value, container: &Value) -> bool {
    let image = container.text(&["image"]);
    let is_labelled = deployment.label("app") == "flink-operator"
        && deployment.label("control-plane") == "controller-manager";
    TABLE.repositories.iter().any(|path| image.contains(path))
        || (is_labelled && matches!(container.text(&["name"]), "manager" | "flink-operator"))
}

pub(super) fn watch_of(container: &Value) -> Watch {
    let words = [container.texts(&["command"]), container.texts(&["args"])].concat();
    let mut words = words.into_iter().flat_map(|word| word.splitn(2, '='));
    let namespace = words
        .find(|word| word.trim_start_matches('-') == "watch-namespace")
        .and_then(|_| words.next());
    Watch {
        namespaces: Vec::from_iter(namespace.and_then(filled)),
        labels: String::new(),
    }
}

/// `status.components.job`.
pub fn job_status(cluster: &Value) -> &Value {
    cluster.at(&["status", "components", "job"])
}

/// Whether its pods get volumes that the operator deletes with their StatefulSet.
pub fn has_claims(cluster: &Value) -> bool {
    ["jobManager", "taskManager"].iter().any(|part| {
        !cluster
            .list(&["spec", part, "volumeClaimTemplates"])
            .is_empty()
    })
}

/// Whether `cluster` lacks the `flinkVersion` that `crd` demands. No rule can derive it.
pub fn lacks_flink_version(cluster: &Value, crd: &Crd) -> bool {
    let is_demanded = crd
        .storage()
        .is_some_and(|version| version.declared(".spec.flinkVersion").is_some());
    cluster.kind() == "FlinkCluster"
        && is_demanded
        && cluster.text(&["spec", "flinkVersion"]).is_empty()
}

/// Whether `finding` is about a missing `flinkVersion`.
pub fn is_about_flink_version(finding: &Finding) -> bool {
    finding.crd.as_deref() == Some(&Kind::FlinkCluster.crd())
        && finding.path() == ".spec.flinkVersion"
}

/// One of the revisions in the status, which early releases have at its top.
fn revision<'a>(cluster: &'a Value, which: &str) -> &'a str {
    let status = &cluster["status"];
    status.get("revision").unwrap_or(status).text(&[which])
}

/// Whether the operator has seen a spec that it has not finished rolling out.
pub fn is_updating(cluster: &Value) -> bool {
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
