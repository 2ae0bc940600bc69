//! An operator's own webhooks, while its CRD serves a version that it doesn't know.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::family::Kind;
use crate::names;
use crate::object::Object;

/// Whether `object` registers admission webhooks.
pub fn registers_hooks(object: &Value) -> bool {
    matches!(
        object.kind(),
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration"
    )
}

/// Whether a webhook's `rule` is about jobs of `group` alone, without naming the group.
pub fn names_only_jobs(rule: &Value, group: &str) -> bool {
    let is_job = |plural: &&str| {
        Kind::all().any(|kind| kind.family().group() == group && kind.plural() == *plural)
    };
    rule.texts(&["apiGroups"]) == ["*"] && rule.texts(&["resources"]).iter().all(is_job)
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
        let hooks = configuration
            .get_mut("webhooks")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        // An exact hook would no longer see such a manifest at all.
        let rules = hooks
            .filter(|hook| hook["matchPolicy"] != "Exact")
            .filter_map(|hook| hook.get_mut("rules")?.as_array_mut());
        for rule in rules.flatten() {
            let is_of_group =
                rule.texts(&["apiGroups"]) == [&self.group] || names_only_jobs(rule, &self.group);
            if is_of_group && rule.texts(&["apiVersions"]) == ["*"] {
                rule["apiVersions"] = json!([self.version]);
            }
        }
    }
}
