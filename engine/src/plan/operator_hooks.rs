//! An operator's own webhooks, while its CRD serves a version that it doesn't know.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names;
use crate::object::Object;

/// Whether `object` registers admission webhooks.
pub fn registers_hooks(object: &Value) -> bool {
    matches!(object.kind(), "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration")
}

/// The only version of a group that an operator's webhooks can read. A hook that asks for every version gets an old
/// manifest as it was sent. One that names this version gets it converted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aim {
    /// The group.
    pub group: String,
    /// The version.
    pub version: String,
}

impl Aim {
    /// Names the version in each of another's rules that asks for every version of the group.
    pub fn apply(&self, configuration: &mut Value) {
        if !registers_hooks(configuration) || configuration.name() == names::NAMESPACE {
            return;
        }
        let hooks = configuration.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
        // An exact hook would no longer see such a manifest at all.
        let rules = hooks
            .filter(|hook| hook["matchPolicy"] != "Exact")
            .filter_map(|hook| hook.get_mut("rules")?.as_array_mut());
        for rule in rules.flatten() {
            if rule.texts(&["apiGroups"]) == [&self.group] && rule.texts(&["apiVersions"]) == ["*"] {
                rule["apiVersions"] = json!([self.version]);
            }
        }
    }
}
