//! Savepoints by the operator, for a job whose Flink is out of reach.

use serde_json::Value;

use super::CONTROL;
use super::status::job_status;
use crate::family::look::Look;
use crate::object::{Object, set};
use crate::observe::{Action, Fault, Progress, Question, Until};

pub(super) fn by_operator(look: &mut Look<'_>) -> Until<String> {
    let cluster = look.object;
    let is_asked = |before: &&Value| {
        !cluster.annotation(CONTROL).is_empty()
            || before["status"]["savepoint"] != cluster["status"]["savepoint"]
    };
    if let Some(before) = look.memory.before_request.as_ref().filter(is_asked) {
        return savepoint_taken(before, cluster).awaited();
    }
    let mut asking = cluster.clone();
    set(
        &mut asking,
        &["metadata", "annotations", CONTROL],
        "savepoint",
    );
    // The operator's webhook may add defaults to any write, which the operator takes for an edit.
    let address = &look.job.address;
    let stored = look
        .seen
        .trial(Question::TrialReplace(address.clone(), asking.clone()))??;
    if stored["spec"] != cluster["spec"] {
        return Err(Fault::failed(
            "Flink can't be reached, and asking the operator would restart the cluster",
        )
        .into());
    }
    look.memory.before_request = Some(cluster.clone());
    Err(Action::Replace(address.clone(), asking).into())
}

/// Whether the savepoint that was asked for at `before` is done. `status.control` may tell of an earlier request.
fn savepoint_taken(before: &Value, now: &Value) -> Progress<String> {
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
        _ => Progress::Waiting("the operator has not taken the savepoint".to_owned()),
    }
}
