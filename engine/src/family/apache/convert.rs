//! The steps of the built-in rules that take more than a path to describe.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::family::View;
use crate::family::builtin::BuiltinStep;
use crate::family::settings::flatten;
use crate::object::{Object, remove, remove_nulls, set};
use crate::partial::{Partial, Reach};

const RECORDS: [[&str; 3]; 2] = [
    ["status", "reconciliationStatus", "lastReconciledSpec"],
    ["status", "reconciliationStatus", "lastStableSpec"],
];
const API_VERSION: &str = "flink.apache.org/v1beta1";
/// For a record that must name the generation it is about. The object's own would claim that the last edit was seen,
/// and would change the converted status with every edit.
const UNKNOWN_GENERATION: i64 = 1;
/// The parts of a record that a step changes.
static WRAPPING: LazyLock<Reach> =
    LazyLock::new(|| Reach::only(&[&["apiVersion"], &["resource_metadata"]]));
static CONFIGURATION: LazyLock<Reach> =
    LazyLock::new(|| Reach::only(&[&["spec", "flinkConfiguration"]]));

pub(super) const STEPS: &[BuiltinStep] = &[
    // 0.1.0's status, with the spec as an object and a success flag, to 1.0's.
    BuiltinStep {
        name: "apacheFirstStatus",
        section: "status",
        reshapes: &["status", "reconciliationStatus"],
        forward: first_status_forward,
        backward: first_status_backward,
    },
    // 1.0's flat record of the spec to the one with metadata.
    BuiltinStep {
        name: "apacheRecordMetadata",
        section: "status",
        reshapes: &[],
        forward: wrap_records,
        backward: unwrap_records,
    },
    // 1.10 restores from `upgradeSavepointPath`, earlier releases from `lastSavepoint`.
    BuiltinStep {
        name: "apacheUpgradeSavepoint",
        section: "status",
        reshapes: &[],
        forward: |_| {},
        backward: upgrade_savepoint_backward,
    },
    // Releases before 1.13 can't read nested configuration in their record of the spec.
    BuiltinStep {
        name: "apacheRecordNesting",
        section: "status",
        reshapes: &[],
        forward: |_| {},
        backward: flatten_records,
    },
];

fn wrap_records(object: &mut Value) {
    edit_records(object, &WRAPPING, |mut record| {
        if record.value.get("resource_metadata").is_some() {
            return None;
        }
        remove(&mut record.value, &["apiVersion"]);
        let metadata = json!({
            "apiVersion": API_VERSION,
            "metadata": {"generation": UNKNOWN_GENERATION},
            "firstDeployment": false,
        });
        Some(format!(
            r#"{{"resource_metadata":{metadata},"spec":{}}}"#,
            record.text()
        ))
    });
}

fn unwrap_records(object: &mut Value) {
    edit_records(object, &CONFIGURATION, |record| {
        let mut spec = record.into_field("spec")?;
        set(&mut spec.value, &["apiVersion"], API_VERSION);
        Some(spec.text())
    });
}

fn flatten_records(object: &mut Value) {
    edit_records(object, &CONFIGURATION, |mut record| {
        let config = record
            .value
            .get_mut("spec")?
            .get_mut("flinkConfiguration")?;
        if config.as_object()?.values().all(Value::is_string) {
            return None;
        }
        *config = flatten(config).into_iter().collect();
        Some(record.text())
    });
}

/// Gives each record the text that `change` returns, if any.
fn edit_records(object: &mut Value, reach: &Reach, change: impl Fn(Partial<'_>) -> Option<String>) {
    for keys in RECORDS {
        let record = object
            .at(&keys)
            .as_str()
            .and_then(|text| Partial::parse(text, reach).ok());
        if let Some(changed) = record.filter(|it| it.value.is_object()).and_then(&change) {
            set(object, &keys, changed);
        }
    }
}

fn first_status_forward(object: &mut Value) {
    let Some(status) = object.get_mut("status") else {
        return;
    };
    let had_flag = remove(status, &["reconciliationStatus", "success"]).is_some();
    let record = status
        .pointer_mut("/reconciliationStatus/lastReconciledSpec")
        .filter(|record| record.is_object());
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
    let Some(status) = object.get_mut("status") else {
        return;
    };
    let Value::String(text) = status.at(&RECORDS[0][1..]) else {
        return;
    };
    let record = serde_json::from_str(text).ok().filter(Value::is_object);
    let succeeded = status.text(&["error"]).is_empty();
    remove(status, &RECORDS[0][1..]);
    if let Some(mut record) = record {
        // The operator spells out unset fields. The API server would drop them, and the stash take that for an edit.
        remove_nulls(&mut record);
        if record["job"]["state"] == "suspended" && status["jobStatus"]["state"] == "FINISHED" {
            set(status, &["jobStatus", "state"], "SUSPENDED");
        }
        set(status, &RECORDS[0][1..], record);
        set(status, &["reconciliationStatus", "success"], succeeded);
    }
}

fn upgrade_savepoint_backward(object: &mut Value) {
    const LAST: [&str; 4] = ["status", "jobStatus", "savepointInfo", "lastSavepoint"];
    let newest = View::new(object)
        .savepoint()
        .filter(|path| object.at(&LAST)["location"] != *path)
        .map(str::to_owned);
    // A running job may have taken a later savepoint than the one that it started from.
    let is_suspended = || View::new(object).reconciled().job["state"] == "suspended";
    if let Some(path) = newest.filter(|_| object.at(&LAST).is_null() || is_suspended()) {
        set(object, &LAST, json!({"location": path, "timeStamp": 0}));
    }
    // These releases read the generation from their record.
    let observed = object["status"]["observedGeneration"]
        .as_i64()
        .unwrap_or(UNKNOWN_GENERATION);
    edit_records(object, &WRAPPING, |mut record| {
        let metadata = record
            .value
            .get_mut("resource_metadata")
            .filter(|it| it.is_object() && it["metadata"].is_null())?;
        set(metadata, &["metadata", "generation"], observed);
        Some(record.text())
    });
}
