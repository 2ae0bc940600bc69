//! What a plan does to one job's spec.

use flink_engine::family::edit::Class;
use flink_engine::object::Object;
use flink_engine::plan::{Change, diff};
use serde_json::{Value, json};

use super::report::line;
use super::word;
use crate::args::Format;
use crate::ui;

/// Empty for a plan that was read back, which has no admitted spec.
fn spec_diff(change: &Change) -> String {
    let live = &change.live;
    let with = |spec: &Value| json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "spec": spec});
    match &change.admitted {
        Value::Null => String::new(),
        admitted => diff(&with(&live["spec"]), &with(admitted), ui::secrets()),
    }
}

pub fn as_data(change: &Change) -> Value {
    json!({"class": change.edit.class(), "fields": change.edit, "diff": spec_diff(change)})
}

/// Says what kind of change it is, and which fields make it so.
pub fn as_text(format: Format, change: &Change) -> String {
    let class = match change.edit.class() {
        _ if change.rewind.is_some() => "a start from other state",
        None => "nothing to do for the operator",
        Some(Class::Patch) => "patch in place; no restart, no savepoint",
        Some(Class::Scale) => "scale in place",
        Some(Class::Transition | Class::Redeploy) => "a transition",
    };
    let mut text = line(
        format,
        &format!("{} {}: {class}", change.live.kind(), change.subject()),
    );
    for (path, class) in &change.edit.0 {
        text += &line(format, &format!("  {path} ({})", word(class)));
    }
    text + &super::diff::render(format, &spec_diff(change)) + "\n"
}
