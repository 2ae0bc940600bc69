//! Edits of the Apache operator's kinds.

use serde_json::{Value, json};

use super::DEPLOYMENT;
use super::edit::classify;
use crate::address::Address;
use crate::catalogue::*;
use crate::family::edit::Class;
use crate::family::settings::Settings;
use crate::family::state_loss::{self as state, Storage};
use crate::family::{Job, Lookup, Role, State, View};
use crate::object::Object;
use crate::report::Finding;
fn restarts_session_cluster(old: &Value, new: &Value) -> bool {
    let view = View::new(old);
    old.kind() == DEPLOYMENT && view.job().is_null() && classify(&view, &new["spec"]).restarts()
}

pub(super) fn lookups(old: &Value, new: &Value) -> Vec<Lookup> {
    let jobs = || {
        Address::new(old.text(&["apiVersion"]), "flinksessionjobs")
            .within(old.namespace())
            .into()
    };
    Vec::from_iter(restarts_session_cluster(old, new).then(jobs))
}

pub(super) fn review(
    old: &Value,
    new: &Value,
    facts: &[Value],
    inherited: &Settings,
) -> Vec<Finding> {
    let (was, is) = (View::over(old, inherited), View::over(new, inherited));
    let mut findings = Vec::new();
    if restarts_session_cluster(old, new) {
        let is_hit = |job: &Job| {
            job.role == Role::SessionJob(old.name().to_owned())
                && job.stateful
                && !matches!(job.state, State::Stopped | State::New)
        };
        let finding = at(
            &SESSION_RESTARTED,
            ".spec",
            "restarts the session cluster with no savepoint of its stateful jobs",
        );
        let finding = facts
            .iter()
            .filter_map(Job::of)
            .filter(is_hit)
            .fold(finding, |finding, job| finding.hitting(&job.id(), None));
        let recovers =
            was.has_ha() && is.has_ha() && state::moved_directories(&was, &is).is_empty();
        findings.extend((!finding.objects.is_empty()).then(|| {
            if recovers {
                only_warning(finding)
            } else {
                finding
            }
        }));
    }
    // A job that was created suspended has a record, but has never run.
    let is_unstarted = was.reconciled().metadata["firstDeployment"] == true
        && old.text(&["status", "jobStatus", "jobId"]).is_empty();
    let has_run = was.reconciled().exists && !is_unstarted;
    if was.job().is_object() && has_run {
        findings.extend(review_job(&was, &is, &was.reconciled().job));
    }
    findings
}

/// The parent takes a savepoint for every transition, and hands its template to the children.
pub(super) fn review_blue_green(old: &Value, new: &Value) -> Vec<Finding> {
    if old.text(&["status", "blueGreenState"]).is_empty()
        || old["status"]["blueGreenState"] == "INITIALIZING_BLUE"
    {
        return Vec::new();
    }
    let [old, new] = [old, new].map(|it| json!({"spec": it["spec"]["template"]["spec"], "status": {"jobStatus": it["status"]["jobStatus"]}}));
    let mut findings = review_job(&View::new(&old), &View::new(&new), &old["spec"]["job"]);
    findings.retain(|finding| {
        !finding.is(&RESUME_WITHOUT_STATE) || old["spec"]["job"]["upgradeMode"] != "savepoint"
    });
    for finding in &mut findings {
        finding.path = finding.path.take().map(|path| {
            path.strip_prefix(".spec")
                .map_or(path.clone(), |rest| format!(".spec.template.spec{rest}"))
        });
    }
    findings
}

/// `acted_on` is the `spec.job` that the job really has.
fn review_job<'a>(was: &View<'a>, is: &View<'a>, acted_on: &Value) -> Vec<Finding> {
    let edit = classify(was, &is.object["spec"]);
    let used_mode = acted_on.text(&["upgradeMode"]);
    let kept_state = matches!(used_mode, "savepoint" | "last-state");
    let is_suspended = acted_on["state"] == "suspended" && was.job()["state"] == "suspended";
    let stays_suspended = is_suspended && is.job()["state"] == "suspended";
    let redeploys = edit.class() == Some(Class::Redeploy);
    let has_state = if is_suspended {
        kept_state
    } else {
        kept_state || was.is_stateful()
    };

    let mut findings = Vec::new();
    if has_state && !is.is_stateful() && !redeploys {
        if edit.restarts() && !stays_suspended {
            findings.push(at(
                &STATE_DROPPED,
                ".spec.job.upgradeMode",
                "is stateless or unset, so this edit throws the job's state away",
            ));
        } else if was.is_stateful() {
            findings.push(at(
                &STATE_AT_RISK,
                ".spec.job.upgradeMode",
                "is stateless or unset, so the next restart throws the job's state away",
            ));
        }
    }
    let has_recorded_state = used_mode == "last-state" || (kept_state && was.savepoint().is_some());
    if is_suspended && !stays_suspended && is.is_stateful() && !has_recorded_state && !redeploys {
        findings.push(at(
            &RESUME_WITHOUT_STATE,
            ".spec.job.state",
            "resumes a job that was suspended with no state recorded, so it starts empty",
        ));
    }
    let path = is.job().text(&["initialSavepointPath"]);
    match (redeploys, edit.touches(".spec.job.initialSavepointPath")) {
        (true, false) if has_state && !(is_suspended && was.savepoint() == Some(path)) => {
            let finding = at(
                &STALE_REDEPLOY,
                ".spec.job.savepointRedeployNonce",
                "rewinds the job to the initialSavepointPath that it had before",
            );
            // For a job that has failed, this may be the only way up.
            findings.push(if is_suspended || was.flink_state() == "RUNNING" {
                finding
            } else {
                only_warning(finding)
            });
        }
        (false, true) if !path.is_empty() => {
            findings.push(at(
                &INITIAL_SAVEPOINT_IGNORED,
                ".spec.job.initialSavepointPath",
                "counts only on the first deployment",
            ));
        }
        _ => {}
    }
    // The new mode decides, so even a job that ran as stateless is restored.
    if (has_state || !is_suspended) && is.is_stateful() {
        findings.extend(
            unrestorable(was, is)
                .into_iter()
                .filter(|it| !(redeploys && it.is(&FLINK_VERSION_LOWERED))),
        );
        if !redeploys
            && (if is_suspended {
                used_mode
            } else {
                is.job().text(&["upgradeMode"])
            }) == "last-state"
        {
            findings.extend(state::moved_directories(was, is));
        }
        if !redeploys && edit.restarts() {
            findings.extend(state::changed_volumes(&super::Apache, was, is));
        }
    }
    findings
}

/// The state is that of the last spec that ran, so an edit back to that one is harmless.
fn unrestorable(was: &View<'_>, is: &View<'_>) -> Vec<Finding> {
    let findings = state::unrestorable(was, is);
    let runs = was.flink_state() == "RUNNING" && !was.is_rolled_back();
    if findings.is_empty() || runs {
        return findings;
    }
    let Some(spec) = was.last_stable_spec() else {
        return findings;
    };
    let ran = json!({"metadata": was.object["metadata"], "spec": spec});
    state::unrestorable(&was.beside(&ran), is)
}

/// A part's own pod template is merged over the common one.
pub(super) fn storage<'a>(spec: &'a Value, part: &str) -> Storage<'a> {
    let pods = [
        &spec["podTemplate"]["spec"],
        &spec[part]["podTemplate"]["spec"],
    ];
    let containers = pods
        .into_iter()
        .flat_map(|pod| pod.list(&["containers"]))
        .filter(|it| it["name"] == "flink-main-container");
    Storage {
        volumes: pods
            .into_iter()
            .flat_map(|pod| pod.list(&["volumes"]))
            .collect(),
        mounts: containers
            .flat_map(|container| container.list(&["volumeMounts"]))
            .collect(),
    }
}
