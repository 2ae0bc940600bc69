//! Edits of a FlinkCluster.

use serde_json::Value;

use super::status::{has_claims, job_status};
use super::{CONTROL, edit, workers};
use crate::catalogue::*;
use crate::family::View;
use crate::family::edit::Edit;
use crate::family::state_loss::{
    Storage, {self as state},
};
use crate::object::Object;
use crate::report::Finding;
const PARTS: [&str; 2] = ["jobManager", "taskManager"];

pub(super) fn review(old: &Value, new: &Value) -> Vec<Finding> {
    let (was, is) = (View::new(old), View::new(new));
    let edit = edit::classify(&old["spec"], &new["spec"]);
    let has_workloads = !matches!(old.text(&["status", "state"]), "" | "Stopped");
    let is_running = job_status(old)["state"] == "Running";
    let mut findings = Vec::new();
    if has_workloads && edit.restarts() {
        findings.extend(fixed_templates(&was, new, &edit));
        if was.job().is_null() {
            findings.push(only_warning(at(
                &SESSION_RESTARTED,
                ".spec",
                "restarts the session cluster; only Flink's HA brings its jobs back",
            )));
        }
    }
    let has_state =
        !was.job().text(&["savepointsDir"]).is_empty() && !job_status(old).text(&["id"]).is_empty();
    if has_state && edit.restarts() {
        findings.extend(state::unrestorable(&was, &is));
        findings.extend(
            state::moved_directories(&was, &is)
                .into_iter()
                .map(only_warning),
        );
        findings.extend(state::changed_volumes(&super::FlinkCluster, &was, &is));
    }
    let start = is.job().text(&["fromSavepoint"]);
    let has_moved_on = is_running
        || !matches!(job_status(old).text(&["savepointLocation"]), latest if latest.is_empty() || latest == start);
    if has_moved_on
        && edit.restarts()
        && !start.is_empty()
        && !edit.touches(".spec.job.fromSavepoint")
    {
        findings.push(at(
            &EDIT_REWINDS,
            ".spec.job.fromSavepoint",
            "is still set, so this edit takes no savepoint and rewinds the job to that path",
        ));
    }
    let others = edit.0.iter().any(|(path, _)| {
        path.starts_with(".spec.taskManager.") && path != ".spec.taskManager.replicas"
    });
    if is_running
        && others
        && edit.touches(".spec.taskManager.replicas")
        && old["spec"]["taskManager"]["deploymentType"].is_string()
    {
        findings.push(at(
            &SCALE_WITH_CHANGES,
            ".spec.taskManager",
            "changes together with its replicas, so the pods are replaced with no savepoint",
        ));
    }
    let cancels = |it: &Value| {
        it.annotation(CONTROL) == "job-cancel" || it["spec"]["job"]["cancelRequested"] == true
    };
    if is_running && cancels(new) && !cancels(old) && is.job().text(&["savepointsDir"]).is_empty() {
        findings.push(at(
            &CANCEL_WITHOUT_SAVEPOINT,
            ".spec.job.savepointsDir",
            "is not set, so the job is cancelled with no savepoint",
        ));
    }
    findings
}

fn fixed_templates(was: &View<'_>, new: &Value, edit: &Edit) -> Vec<Finding> {
    let old = was.object;
    let recreates = new["spec"]["recreateOnUpdate"] != false;
    let consequence = match recreates {
        true => "changes, so the workloads are deleted, and any volume claims with them",
        false => {
            "changes, which the StatefulSet refuses once the job has been stopped, so the job stays down"
        }
    };
    let labels = (!recreates || has_claims(old)).then_some("podLabels");
    let paths = PARTS.into_iter().flat_map(|part| {
        labels
            .into_iter()
            .chain(["volumeClaimTemplates"])
            .map(move |key| format!(".spec.{part}.{key}"))
    });
    let mut findings: Vec<_> = paths
        .filter(|path| edit.touches(path))
        .map(|path| at(&TEMPLATE_FIXED, &path, consequence))
        .collect();
    if workers(old) != workers(new) {
        findings.push(at(
            &TEMPLATE_FIXED,
            ".spec.taskManager.deploymentType",
            "changes, which the operator can't do to a running cluster",
        ));
    }
    if findings.is_empty() && recreates && has_claims(old) {
        let holds_state = PARTS.into_iter().any(|part| {
            let (storage, claims) = (
                storage(&old["spec"], part),
                old.list(&["spec", part, "volumeClaimTemplates"]),
            );
            let is_claimed = |(_, directory): &(&str, &str)| {
                storage.mount_of(directory).is_some_and(|(mount, _)| {
                    claims.iter().any(|claim| mount["name"] == claim.name())
                })
            };
            state::local_directories(was).iter().any(is_claimed)
        });
        let finding = at(
            &CLAIMS_DELETED,
            ".spec.recreateOnUpdate",
            "makes this edit delete the StatefulSets, and their volume claims with them",
        );
        findings.push(if holds_state {
            finding
        } else {
            only_warning(finding)
        });
    }
    findings
}

pub(super) fn storage<'a>(spec: &'a Value, part: &str) -> Storage<'a> {
    Storage {
        volumes: spec[part].list(&["volumes"]).iter().collect(),
        mounts: spec[part].list(&["volumeMounts"]).iter().collect(),
    }
}
