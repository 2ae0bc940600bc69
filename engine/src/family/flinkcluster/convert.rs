//! The steps of the built-in rules that take more than a path to describe.

use serde_json::Value;

use crate::family::builtin::BuiltinStep;
use crate::family::edit::flink_version;
use crate::object::{Object, remove};

pub(super) const STEPS: &[BuiltinStep] = &[BuiltinStep {
    name: "flinkClusterOffHeap",
    section: "spec",
    reshapes: &[],
    forward: drop_off_heap,
    backward: |_| {},
}];

/// Spotify refuses the off-heap settings with Flink 1.10 or later.
fn drop_off_heap(cluster: &mut Value) {
    if flink_version(cluster.text(&["spec", "flinkVersion"])) < Some((1, 10)) {
        return;
    }
    for part in ["jobManager", "taskManager"] {
        remove(cluster, &["spec", part, "memoryOffHeapRatio"]);
        remove(cluster, &["spec", part, "memoryOffHeapMin"]);
    }
}
