//! What the operator does about an edit of a FlinkCluster.

use serde_json::Value;

use crate::family::edit::{Class, Edit};

pub(super) fn classify(old: &Value, new: &Value) -> Edit {
    let scales_in_place =
        old["job"].is_object() && old["taskManager"]["deploymentType"].is_string();
    let class = |path: &str| match path
        .strip_prefix(".job.")
        .map(|it| it.split('.').next().unwrap_or(it))
    {
        Some(
            "cleanupPolicy"
            | "restartPolicy"
            | "cancelRequested"
            | "savepointGeneration"
            | "savepointFormatType",
        ) => Class::Patch,
        _ if path == ".taskManager.replicas" && scales_in_place => Class::Scale,
        _ => Class::Transition,
    };
    let mut edit = Edit::default();
    edit.compare("", old, new, &|path, _| Some(class(path)));
    edit
}
