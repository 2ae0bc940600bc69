//! The steps of the built-in rules that take more than a path to describe.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::manifest::{Object, remove, set};
use crate::operators::apache::{View, flatten};
use crate::operators::edit::flink_version;

const RECORDS: [[&str; 3]; 2] = [
    ["status", "reconciliationStatus", "lastReconciledSpec"],
    ["status", "reconciliationStatus", "lastStableSpec"],
];
const API_VERSION: &str = "flink.apache.org/v1beta1";

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Builtin {
    /// 0.1.0's status, with the spec as an object and a success flag, to 1.0's.
    ApacheFirstStatus,
    /// 1.0's flat record of the spec to the one with metadata.
    ApacheRecordMetadata,
    /// 1.10 restores from `upgradeSavepointPath`, earlier releases from `lastSavepoint`.
    ApacheUpgradeSavepoint,
    /// Releases before 1.13 can't read nested configuration in their record of the spec.
    ApacheRecordNesting,
    /// Spotify refuses the off-heap settings with Flink 1.10 or later.
    FlinkClusterOffHeap,
}

impl Builtin {
    pub fn section(self) -> &'static str {
        if matches!(self, Self::FlinkClusterOffHeap) { "spec" } else { "status" }
    }

    pub fn apply(self, object: &mut Value, forward: bool) {
        let generation = object["metadata"]["generation"].as_i64().unwrap_or(1);
        match (self, forward) {
            (Self::ApacheFirstStatus, true) => first_status_forward(object),
            (Self::ApacheFirstStatus, false) => first_status_backward(object),
            (Self::ApacheRecordMetadata, true) => edit_records(object, |mut record| {
                if record.get("resource_metadata").is_some() {
                    return record;
                }
                remove(&mut record, &["apiVersion"]);
                let metadata = json!({"apiVersion": API_VERSION, "metadata": {"generation": generation}, "firstDeployment": false});
                json!({"spec": record, "resource_metadata": metadata})
            }),
            (Self::ApacheRecordMetadata, false) => edit_records(object, |mut record| {
                let Some(mut spec) = remove(&mut record, &["spec"]) else { return record };
                set(&mut spec, &["apiVersion"], API_VERSION);
                spec
            }),
            (Self::ApacheUpgradeSavepoint, false) => upgrade_savepoint_backward(object, generation),
            (Self::ApacheRecordNesting, false) => edit_records(object, |mut record| {
                if let Some(config @ Value::Object(_)) = record.pointer_mut("/spec/flinkConfiguration") {
                    *config = flatten(config).into_iter().collect();
                }
                record
            }),
            (Self::FlinkClusterOffHeap, true) => {
                if flink_version(object.text(&["spec", "flinkVersion"])) >= Some((1, 10)) {
                    for (part, key) in ["jobManager", "taskManager"]
                        .into_iter()
                        .flat_map(|it| [(it, "memoryOffHeapRatio"), (it, "memoryOffHeapMin")])
                    {
                        remove(object, &["spec", part, key]);
                    }
                }
            }
            (Self::ApacheUpgradeSavepoint | Self::ApacheRecordNesting, true)
            | (Self::FlinkClusterOffHeap, false) => {}
        }
    }
}

/// A record that `change` leaves as it is keeps its text.
fn edit_records(object: &mut Value, change: impl Fn(Value) -> Value) {
    for keys in RECORDS {
        let Ok(record @ Value::Object(_)) = serde_json::from_str(object.text(&keys)) else { continue };
        let changed = change(record.clone());
        if changed != record {
            set(object, &keys, changed.to_string());
        }
    }
}

fn first_status_forward(object: &mut Value) {
    let Some(status) = object.get_mut("status") else { return };
    let had_flag = remove(status, &["reconciliationStatus", "success"]).is_some();
    let record =
        status.pointer_mut("/reconciliationStatus/lastReconciledSpec").filter(|record| record.is_object());
    let was_deployed = record.is_some();
    if let Some(record) = record {
        record["apiVersion"] = API_VERSION.into();
        *record = record.to_string().into();
        // A failed edit leaves the last spec running. Left out, this field would mean UPGRADING.
        set(status, &["reconciliationStatus", "state"], "DEPLOYED");
    }
    match status.text(&["jobStatus", "state"]) {
        "UNKNOWN" => set(status, &["jobStatus", "state"], "RECONCILING"),
        "SUSPENDED" if had_flag || was_deployed => set(status, &["jobStatus", "state"], "FINISHED"),
        _ => {}
    }
}

fn first_status_backward(object: &mut Value) {
    let Some(status) = object.get_mut("status") else { return };
    let Value::String(text) = status.at(&RECORDS[0][1..]) else { return };
    let record = serde_json::from_str(text).ok().filter(Value::is_object);
    let succeeded = status.text(&["error"]).is_empty();
    remove(status, &RECORDS[0][1..]);
    if let Some(mut record) = record {
        remove(&mut record, &["apiVersion"]);
        if record["job"]["state"] == "suspended" && status["jobStatus"]["state"] == "FINISHED" {
            set(status, &["jobStatus", "state"], "SUSPENDED");
        }
        set(status, &RECORDS[0][1..], record);
        set(status, &["reconciliationStatus", "success"], succeeded);
    }
}

fn upgrade_savepoint_backward(object: &mut Value, generation: i64) {
    const LAST: [&str; 4] = ["status", "jobStatus", "savepointInfo", "lastSavepoint"];
    let newest =
        View::new(object).savepoint().filter(|path| object.at(&LAST)["location"] != *path).map(str::to_owned);
    // A running job may have taken a later savepoint than the one that it started from.
    let is_suspended = View::new(object).reconciled()["job"]["state"] == "suspended";
    if let Some(path) = newest.filter(|_| is_suspended || object.at(&LAST).is_null()) {
        set(object, &LAST, json!({"location": path, "timeStamp": 0}));
    }
    // These releases read the generation from their record.
    let observed = object["status"]["observedGeneration"].as_i64().unwrap_or(generation);
    edit_records(object, |mut record| {
        if record["resource_metadata"].is_object() && record["resource_metadata"]["metadata"].is_null() {
            set(&mut record, &["resource_metadata", "metadata", "generation"], observed);
        }
        record
    });
}
