//! How to ask the operator for a savepoint, a stop and a resume, and when its status really says that they happened.

use serde_json::{Value, json};

use super::{View, keys};
use crate::family::{Family, Job, Progress, SavepointFormat, Ticket};
use crate::object::Object;

/// The ticket for stopping a running job, and the merge patch of its spec that asks for the stop.
pub fn stop(view: &View<'_>, job: &Job) -> (Ticket, Value) {
    let mut ticket = Ticket {
        flink_id: job.flink_id.clone().unwrap_or_default(),
        generation: job.generation,
        earlier: view.savepoints().map(str::to_owned).collect(),
        stateful: job.stateful,
        settings: json!({"state": view.job()["state"], "upgradeMode": view.job()["upgradeMode"]}),
        ..Ticket::default()
    };
    let mode = if job.stateful {
        "savepoint"
    } else {
        "stateless"
    };
    let mut spec = json!({"job": {"state": "suspended", "upgradeMode": mode}});
    for (key, value) in settings_for_stop(job) {
        ticket.configuration[key] = view.object["spec"]["flinkConfiguration"][key].clone();
        spec["flinkConfiguration"][key] = value.into();
    }
    if let Some(earlier) = Ticket::on(view.object).filter(|_| is_started_by_hand(view.object)) {
        if view.job()["upgradeMode"] == mode {
            ticket.settings["upgradeMode"] = earlier.settings["upgradeMode"].clone();
        }
        for (key, own) in earlier.configuration.as_object().into_iter().flatten() {
            ticket.configuration[key] = own.clone();
        }
    }
    (ticket, spec)
}

/// Whether someone has set a job running that we stopped, and left our ticket and our settings on it.
pub fn is_started_by_hand(object: &Value) -> bool {
    let is_stopped_by_us = Ticket::on(object).is_some_and(|ticket| ticket.resumed_by.is_none());
    is_stopped_by_us
        && object.group() == Family::Apache.group()
        && object["spec"]["job"]["state"] != "suspended"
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

/// Whether the operator removes the job's Flink together with the job, so that only the status tells of a stop.
pub fn stop_removes_flink(view: &View<'_>) -> bool {
    view.object["spec"]["mode"] == "standalone"
}

/// Whether the operator may act on a FlinkStateSnapshot of this job.
pub fn may_serve_snapshots(job: &Job) -> bool {
    !job.settings.is(&keys::SNAPSHOTS, "false")
}

/// The generation that the status is about. Releases before 1.1 don't say.
fn observed_generation(view: &View<'_>) -> Option<i64> {
    let recorded = view
        .record()
        .at(&["resource_metadata", "metadata", "generation"]);
    view.object["status"]["observedGeneration"]
        .as_i64()
        .or(recorded.as_i64())
}

/// Whether the stop of `ticket` is done, and with which savepoint.
pub fn stopped(view: &View<'_>, ticket: &Ticket) -> Progress<Option<String>> {
    let reconciled = &view.reconciled()["job"];
    if view.job()["state"] != "suspended" {
        return Progress::Failed("somebody set the job running again".to_owned());
    }
    if reconciled["state"] != "suspended"
        || !view.is_settled()
        || observed_generation(view).is_some_and(|it| it <= ticket.generation)
    {
        return waiting(view, "the operator has not stopped the job");
    }
    if !ticket.stateful {
        return Progress::Done(None);
    }
    // An unhealthy job is stopped from its last checkpoint instead, and newer releases cancel it.
    if reconciled["upgradeMode"] != "savepoint"
        || !matches!(view.flink_state(), "FINISHED" | "SUSPENDED")
    {
        return Progress::Failed("the operator stopped the job without a savepoint".to_owned());
    }
    match view
        .savepoint()
        .filter(|path| !ticket.earlier.iter().any(|earlier| earlier == path))
    {
        Some(path) => Progress::Done(Some(path.to_owned())),
        None => {
            Progress::Failed("the job is stopped, but its status shows no new savepoint".to_owned())
        }
    }
}

/// Whether the operator took the resume for no change, since it lost its record of the stop of `ticket`.
pub fn forgot_stop(view: &View<'_>, ticket: &Ticket) -> Progress<bool> {
    // The stop was one edit and the resume another.
    let is_behind = ticket.generation > 0
        && observed_generation(view).is_some_and(|it| it < ticket.generation + 2);
    if is_behind || view.reconciled()["job"]["state"] == "suspended" {
        return waiting(view, "the operator has not resumed the job");
    }
    let is_same_job = view.object["status"]["jobStatus"]["jobId"] == *ticket.flink_id;
    Progress::Done(
        is_same_job && view.is_settled() && matches!(view.flink_state(), "FINISHED" | "CANCELED"),
    )
}

/// Whether a stopped job still has the JobManager that a 1.x release left, beside which 0.1.0 never resumes it.
pub fn needs_manager_gone(object: &Value) -> bool {
    object.version() == "v1alpha1" && object["status"]["jobManagerDeploymentStatus"] != "MISSING"
}

/// Whether the job runs again, and under which Flink ID.
pub fn resumed(view: &View<'_>) -> Progress<String> {
    let id = view.object.text(&["status", "jobStatus", "jobId"]);
    let (spec, reconciled) = (&view.object["spec"], view.reconciled());
    let is_served = |keys: &[&str]| spec.at(keys).is_null() || spec.at(keys) == reconciled.at(keys);
    let has_acted = reconciled["job"]["state"] != "suspended"
        && is_served(&["restartNonce"])
        && is_served(&["job", "savepointRedeployNonce"]);
    if has_acted && view.is_rolled_back() {
        return Progress::Failed(
            "the job could not start, and the operator has rolled its spec back".to_owned(),
        );
    }
    let is_current = has_acted && view.is_settled();
    match (
        view.flink_state(),
        view.object.text(&["status", "jobManagerDeploymentStatus"]),
    ) {
        ("RUNNING", _) if is_current && !id.is_empty() => Progress::Done(id.to_owned()),
        // Flink makes the JobManager's ConfigMap after its pod, so a first mount often fails.
        (_, "ERROR")
            if view
                .object
                .text(&["status", "error"])
                .contains("MountVolume") =>
        {
            waiting(view, "a volume is not mounted")
        }
        ("FAILED", _) | (_, "ERROR") if is_current => {
            Progress::Failed("the job could not start; see its .status.error".to_owned())
        }
        _ => waiting(view, "the job is not running"),
    }
}

/// `status.error` may be old and may quote the spec, so it is only pointed to.
fn waiting<T>(view: &View<'_>, what: &str) -> Progress<T> {
    let has_error = !view.object.text(&["status", "error"]).is_empty();
    Progress::Waiting(format!(
        "{what}{}",
        if has_error {
            "; see its .status.error"
        } else {
            ""
        }
    ))
}

/// A FlinkStateSnapshot that asks for a savepoint which outlives it.
pub fn snapshot(job: &Job, name: &str) -> Value {
    json!({
        "apiVersion": "flink.apache.org/v1beta1",
        "kind": "FlinkStateSnapshot",
        "metadata": {"name": name, "namespace": job.address.namespace},
        "spec": {
            "backoffLimit": 0,
            "jobReference": {"kind": job.kind, "name": job.address.name},
            "savepoint": {"disposeOnDelete": false, "alreadyExists": false, "path": job.savepoint_dir, "formatType": job.format()},
        },
    })
}

/// Whether a FlinkStateSnapshot has its savepoint.
pub fn snapshot_taken(snapshot: &Value) -> Progress<String> {
    match (
        snapshot.text(&["status", "state"]),
        snapshot.text(&["status", "path"]),
    ) {
        ("COMPLETED", path) if !path.is_empty() => Progress::Done(path.to_owned()),
        (state @ ("FAILED" | "ABANDONED"), _) => {
            Progress::Failed(format!("{} is {state}", snapshot.title()))
        }
        _ => Progress::Waiting(format!("{} is not COMPLETED", snapshot.title())),
    }
}

/// Whether the savepoint that `nonce` asked for is done. `earlier` is the last savepoint before the request.
pub fn nonce_served(view: &View<'_>, nonce: i64, earlier: &str) -> Progress<String> {
    let info = view.object.at(&["status", "jobStatus", "savepointInfo"]);
    let entries =
        || std::iter::once(&info["lastSavepoint"]).chain(info.list(&["savepointHistory"]));
    if let Some(entry) = entries().find(|entry| entry["triggerNonce"] == nonce) {
        return Progress::Done(entry.text(&["location"]).to_owned());
    }
    if view.reconciled()["job"]["savepointTriggerNonce"] != nonce
        || !info.text(&["triggerId"]).is_empty()
    {
        return waiting(view, "the operator has not taken the savepoint");
    }
    // Before 1.3, entries carry no nonce; before 1.1, no trigger type either.
    let last = &info["lastSavepoint"];
    let is_ours =
        last.get("formatType").is_none() && matches!(last.text(&["triggerType"]), "MANUAL" | "");
    match last.text(&["location"]) {
        path if is_ours && !path.is_empty() && path != earlier => Progress::Done(path.to_owned()),
        _ => Progress::Failed(
            "the operator gave up on the savepoint; see the job's events".to_owned(),
        ),
    }
}
