//! How to stop and restore a FlinkCluster's job in place.
//!
//! The operator's own stop loses the savepoint's path in most releases, and `spec.job.fromSavepoint` is ignored by
//! some and rewinds every later edit in the others. So Flink is stopped through its REST API, the path goes into
//! the status, and an edit makes the operator restore from there, as it does after a savepoint of its own.
//!
//! Its validator refuses every edit of a stopped job's spec unless the status calls the savepoint final, and from then
//! on nothing holds the operator back. So a start is one edit, with all that the job is to have.

use serde_json::{Value, json};

use super::{is_updating, job_status, revision};
use crate::family::apache::View;
use crate::family::{Job, Progress, Ticket, same_savepoint};
use crate::names::RESTORED;
use crate::object::{Object, owner_reference};

/// Asks the operator for a savepoint or a stop.
pub const CONTROL: &str = "flinkclusters.flinkoperator.k8s.io/user-control";

/// Where a start leaves the mark that makes it an edit.
const MARK: [&str; 4] = ["spec", "job", "podAnnotations", RESTORED];

/// The ticket for a stop, and the fields of `spec.job` that keep the operator from restarting or removing anything.
/// None of them counts as an edit.
pub fn stop(cluster: &Value, job: &Job) -> (Ticket, Value) {
    let spec = &cluster["spec"]["job"];
    let own =
        json!({"restartPolicy": spec["restartPolicy"], "cleanupPolicy": spec["cleanupPolicy"]});
    let ticket = Ticket {
        flink_id: job.flink_id.clone().unwrap_or_default(),
        generation: job.generation,
        earlier: job.last_savepoint.iter().cloned().collect(),
        stateful: true,
        settings: Ticket::on(cluster).map_or(own, |earlier| earlier.settings),
        ..Ticket::default()
    };
    let keep = json!({"afterJobSucceeds": "KeepCluster", "afterJobFails": "KeepCluster", "afterJobCancelled": "KeepCluster"});
    (
        ticket,
        json!({"restartPolicy": "Never", "cleanupPolicy": keep}),
    )
}

/// A patch of the status that records `savepoint`. Until it is `released`, the operator won't restore from it.
pub fn record(savepoint: &str, released: bool) -> Value {
    json!({"status": {"components": {"job": {
        "savepointLocation": savepoint,
        "savepointTime": null,
        "finalSavepoint": released.then_some(true),
    }}}})
}

/// The same again, if a resume still waits for it and it is gone: the operator writes stale statuses over newer ones.
/// It holds only for `cluster` as read, since a final savepoint on a running job would rewind the next edit.
pub fn record_again(cluster: &Value) -> Option<Value> {
    let savepoint = Ticket::on(cluster)
        .filter(|ticket| ticket.resumed_by.is_some())?
        .savepoint?;
    let job = job_status(cluster);
    let is_recorded = job["finalSavepoint"] == true && job["savepointLocation"] == savepoint;
    let runs_again =
        job["state"] == "Running" && same_savepoint(job.text(&["fromSavepoint"]), &savepoint);
    (is_updating(cluster) && !is_recorded && !runs_again).then(|| {
        let mut patch = record(&savepoint, true);
        patch["metadata"] = json!({"resourceVersion": cluster["metadata"]["resourceVersion"]});
        patch
    })
}

/// Whether the operator's validator wants a final savepoint before each edit, even of a running job.
pub fn skips_savepoints(cluster: &Value) -> bool {
    cluster["spec"]["job"]["takeSavepointOnUpdate"] == false
}

/// The name under which Flink keeps the cluster's HA data in ConfigMaps, if it does.
pub fn ha_cluster_id(cluster: &Value) -> Option<String> {
    let view = View::new(cluster);
    view.config(&["kubernetes.cluster-id"])
        .filter(|_| view.has_ha())
        .map(str::to_owned)
}

/// Whether the validator refuses to turn one spec into the other, so that the object must be made anew.
pub fn needs_new_object(old: &Value, new: &Value) -> bool {
    let workers = |cluster: &Value| {
        cluster["spec"]["taskManager"]["deploymentType"]
            .as_str()
            .unwrap_or("StatefulSet")
            .to_owned()
    };
    workers(old) != workers(new)
}

/// Makes `cluster` the edit after which the operator submits the job again. `attempt` names this try.
pub fn resume(cluster: &mut Value, ticket: &Ticket, attempt: &str) {
    let mut ticket = ticket.clone().resumed(attempt);
    let mut mark = cluster.text(&MARK).to_owned();
    if asked_by(cluster) != attempt || was_skipped(cluster) {
        revision(cluster, "nextRevision").clone_into(&mut ticket.revision);
        mark = format!("{attempt}/{}", cluster["metadata"]["generation"]);
    }
    let job = json!({"fromSavepoint": null, "podAnnotations": {RESTORED: mark}});
    json_patch::merge(cluster, &json!({"spec": {"job": job}}));
    json_patch::merge(cluster, &Ticket::patch(Some(&ticket)));
}

/// The try that last asked the operator to submit the job again.
pub fn asked_by(cluster: &Value) -> &str {
    cluster.text(&MARK).split('/').next().unwrap_or_default()
}

/// Whether the operator has finished our edit without submitting the job. While the old JobManager still answers, it
/// may take the stopped job for the new one, and so the new one for ended.
pub fn was_skipped(cluster: &Value) -> bool {
    let job = job_status(cluster);
    let has_ended = matches!(job.text(&["state"]), "Succeeded" | "Lost") && !is_updating(cluster);
    Ticket::on(cluster).is_some_and(|ticket| {
        let is_past_edit =
            !ticket.revision.is_empty() && ticket.revision != revision(cluster, "nextRevision");
        has_ended && is_past_edit && !ticket.flink_id.is_empty() && job["id"] == ticket.flink_id
    })
}

/// Whether the job runs again, and under which Flink ID.
pub fn resumed(cluster: &Value) -> Progress<String> {
    let asked_at = Ticket::on(cluster)
        .map(|ticket| ticket.revision)
        .filter(|revision| !revision.is_empty());
    if asked_at.as_deref() == Some(revision(cluster, "nextRevision")) {
        return Progress::Waiting("the status does not show a start from the savepoint".to_owned());
    }
    match (
        job_status(cluster).text(&["state"]),
        job_status(cluster).text(&["id"]),
    ) {
        ("Running", id) if !id.is_empty() => Progress::Done(id.to_owned()),
        (state @ ("DeployFailed" | "Failed" | "Lost"), _) if !is_updating(cluster) => {
            Progress::Failed(format!("the job could not start: its status says {state}"))
        }
        (state, _) => Progress::Waiting(format!("the job is {state}")),
    }
}

/// A StatefulSet without pods that owns the volume claims of `cluster` while its own are replaced. The operator ties
/// a claim to its StatefulSet, and so to its end, unless another one has it.
pub fn claim_keeper(cluster: &Value, name: &str) -> Value {
    let labels = json!({"kubectl-flink.dev/keeps-claims-of": cluster.name()});
    let pod = json!({"containers": [{"name": "none", "image": cluster["spec"]["image"]["name"]}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "ownerReferences": [owner_reference(cluster)]},
        "spec": {
            "replicas": 0,
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// Whether the status tells of a start from `savepoint`. A busy operator goes on saying `Running` of a stopped job.
pub fn started_from(cluster: &Value, savepoint: &str) -> bool {
    same_savepoint(job_status(cluster).text(&["fromSavepoint"]), savepoint) && !is_updating(cluster)
}

/// A patch that asks the operator for a savepoint, if `cluster` is still as it was read.
pub fn savepoint(cluster: &Value) -> Value {
    json!({"metadata": {"resourceVersion": cluster["metadata"]["resourceVersion"], "annotations": {CONTROL: "savepoint"}}})
}

/// Whether the savepoint that was asked for at `before` is done. `status.control` may tell of an earlier request.
pub fn savepoint_taken(before: &Value, now: &Value) -> Progress<String> {
    let (was, is) = (&before["status"]["savepoint"], &now["status"]["savepoint"]);
    let (old_job, job) = (job_status(before), job_status(now));
    if before.uid() != now.uid() || old_job["id"] != job["id"] {
        return Progress::Failed("the job was replaced meanwhile".to_owned());
    }
    let is_ours = was["triggerID"] != is["triggerID"]
        && is["jobID"] == job["id"]
        && is["triggerReason"] == "user requested";
    let has_grown = job["savepointGeneration"].as_i64() > old_job["savepointGeneration"].as_i64();
    match (is.text(&["state"]), job.text(&["savepointLocation"])) {
        ("Succeeded", path) if is_ours && has_grown && old_job["savepointLocation"] != path => {
            Progress::Done(path.to_owned())
        }
        (state @ ("Failed" | "TriggerFailed"), _) if was != is => {
            Progress::Failed(format!("status.savepoint is {state}"))
        }
        _ if was == is && now.annotation(CONTROL).is_empty() => {
            Progress::Failed("the operator dropped the request".to_owned())
        }
        _ => Progress::Waiting("the operator has not taken the savepoint".to_owned()),
    }
}
