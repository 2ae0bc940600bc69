//! Savepoints by the operator, for a job whose Flink is out of reach.

use serde_json::{Value, json};

use super::{SNAPSHOTS, keys};
use crate::family::look::{Look, Timer};
use crate::family::{Job, View};
use crate::object::Object;
use crate::observe::{Action, Fault, Millis, Progress, Removal, Until};

/// A controller puts its finalizer on a snapshot at once. There may be the CRD and no controller.
const PICKUP: Millis = 20_000;

pub(super) fn by_operator(look: &mut Look<'_>, may_edit: bool) -> Until<String> {
    if !look.memory.lacks_snapshots && !look.job.settings.is(&keys::SNAPSHOTS, "false") {
        return by_snapshot(look);
    }
    if !may_edit {
        let cause = "Flink can't be reached, and its operator serves no FlinkStateSnapshot";
        let fault = Fault::failed(format!("{cause}, so no lasting savepoint can be taken"));
        return Err(fault
            .advising("Take one with kubectl flink savepoint, then pass --no-savepoints.")
            .into());
    }
    let nonce = look.nonce();
    let before = look
        .memory
        .before_request
        .get_or_insert_with(|| look.object.clone());
    let earlier = before
        .text(&[
            "status",
            "jobStatus",
            "savepointInfo",
            "lastSavepoint",
            "location",
        ])
        .to_owned();
    if look.spec()["job"]["savepointTriggerNonce"] != nonce {
        let trigger = json!({"job": {"savepointTriggerNonce": nonce}});
        return Err(look.edit(trigger, look.ticket.as_ref()).into());
    }
    nonce_served(&View::new(look.object), nonce, &earlier).awaited()
}

fn by_snapshot(look: &mut Look<'_>) -> Until<String> {
    let name = format!(
        "{:.40}-savepoint-{:.10}",
        look.job.address.name,
        look.request_id("savepoint")
    );
    let address = look.job.address.sibling(SNAPSHOTS, &name);
    let Some(stored) = look.seen.object(&address)? else {
        return Err(Action::Create(address, snapshot(&look.job, &name)).into());
    };
    let is_picked_up =
        stored["status"].is_object() || !stored.list(&["metadata", "finalizers"]).is_empty();
    if !is_picked_up && look.elapsed(Timer::Pickup) >= PICKUP.min(look.terms.patience / 3) {
        look.memory.lacks_snapshots = true;
        return Err(Action::delete(&address, stored, Removal::Cascading).into());
    }
    snapshot_taken(stored).awaited()
}

/// A FlinkStateSnapshot that asks for a savepoint which outlives it.
fn snapshot(job: &Job, name: &str) -> Value {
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
fn snapshot_taken(snapshot: &Value) -> Progress<String> {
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
fn nonce_served(view: &View<'_>, nonce: i64, earlier: &str) -> Progress<String> {
    let info = view.object.at(&["status", "jobStatus", "savepointInfo"]);
    let entries =
        || std::iter::once(&info["lastSavepoint"]).chain(info.list(&["savepointHistory"]));
    if let Some(entry) = entries().find(|entry| entry["triggerNonce"] == nonce) {
        return Progress::Done(entry.text(&["location"]).to_owned());
    }
    if view.reconciled().job["savepointTriggerNonce"] != nonce
        || !info.text(&["triggerId"]).is_empty()
    {
        return Progress::waiting("the operator has not taken the savepoint");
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
