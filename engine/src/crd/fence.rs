//! The CRD that stands between the last look at a CRD's objects and the write that prunes: it refuses new values
//! wherever the next CRD would drop them. The API server enforces it, so it needs no webhook.

use serde_json::{Map, Value, json};

use super::{PRESERVE, versions_mut};
use crate::object::{Object, remove, set};

/// Only a fenced CRD declares this top-level field, so a write that may have it shows that the fence is in force.
pub const PROBE: &str = "kubectlFlinkFence";
/// The one value that a fenced field takes. The API server quotes it to whoever writes another.
const NOTICE: &str = "none: an upgrade is removing this field; see kubectl flink status";
const SCHEMA: &str = "/schema/openAPIV3Schema";

fn converts(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

/// `live`, refusing what `next` would drop but for the `waived` paths. `None` if there is nothing to refuse.
/// Objects that are `rewritten` meet only the next storage version.
pub fn raised(live: &Value, next: &Value, rewritten: bool, waived: &[&str]) -> Option<Value> {
    let open = lifted(live);
    let mut fenced = open.clone();
    let stored = live.texts(&["status", "storedVersions"]);
    for version in versions_mut(&mut fenced) {
        let name = version["name"].clone();
        let is_passed = |other: &&Value| match rewritten {
            true => other["storage"] == true,
            false if converts(live) || converts(next) => other["name"] == name,
            false => {
                other["name"] == name
                    || other["storage"] == true
                    || stored.contains(&other.text(&["name"]))
            }
        };
        for passed in next.list(&["spec", "versions"]).iter().filter(is_passed) {
            if let Some((old, new)) = version.pointer_mut(SCHEMA).zip(passed.pointer(SCHEMA)) {
                Fence { waived }.around(old, new, "");
            }
        }
    }
    if fenced == open {
        return None;
    }
    for schema in versions_mut(&mut fenced).filter_map(|version| version.pointer_mut(SCHEMA)) {
        set(schema, &["properties", PROBE], json!({"type": "boolean"}));
    }
    Some(fenced)
}

/// `crd` as it was before any fence.
pub fn lifted(crd: &Value) -> Value {
    let mut open = crd.clone();
    for schema in versions_mut(&mut open).filter_map(|version| version.pointer_mut(SCHEMA)) {
        if remove(schema, &["properties", PROBE]).is_some() {
            if schema["properties"].as_object().is_some_and(Map::is_empty) {
                remove(schema, &["properties"]);
            }
            lift_below(schema);
        }
    }
    open
}

fn is_fence(condition: &Value) -> bool {
    condition["enum"][0] == NOTICE
}

fn lift_below(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    if let Some(Value::Array(conditions)) = keywords.get_mut("allOf") {
        conditions.retain(|condition| !is_fence(condition));
        if conditions.is_empty() {
            keywords.remove("allOf");
        }
    }
    for (keyword, below) in keywords {
        match (keyword.as_str(), below) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(lift_below),
            ("items" | "additionalProperties", below) => lift_below(below),
            _ => {}
        }
    }
}

struct Fence<'a> {
    waived: &'a [&'a str],
}

impl Fence<'_> {
    fn around(&self, old: &mut Value, new: &Value, path: &str) {
        let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
        let (is_open, values) = (new[PRESERVE] == true, &new["additionalProperties"]);
        let declares_more = new["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .any(|name| old["properties"].get(name).is_none());
        // A field with no name of its own can't be refused alone.
        let keeps_unnamed = match old["additionalProperties"].is_object() {
            true => values.is_object() || (is_open && !declares_more),
            false if old["additionalProperties"] == true => is_open || !values.is_null(),
            false => old[PRESERVE] != true || (is_open && !declares_more),
        };
        if !keeps_unnamed && !path.is_empty() {
            self.refuse(old, path);
        }
        for (name, field) in old
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let path = format!("{path}.{name}");
            match new["properties"]
                .get(name)
                .or(Some(values).filter(|it| !it.is_null()))
            {
                _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {
                }
                Some(kept) => self.around(field, kept, &path),
                None if is_open => {}
                None => self.refuse(field, &path),
            }
        }
        for (keyword, step) in [("items", "[*]"), ("additionalProperties", ".*")] {
            if let Some(below) = old.get_mut(keyword).filter(|it| it.is_object())
                && (new[keyword].is_object() || !is_open)
            {
                self.around(below, &new[keyword], &format!("{path}{step}"));
            }
        }
    }

    fn refuse(&self, schema: &mut Value, path: &str) {
        let is_within = |waived: &&str| {
            waived
                .strip_prefix(path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let mut conditions = schema.list(&["allOf"]).to_vec();
        if self.waived.iter().any(is_within) || conditions.iter().any(is_fence) {
            return;
        }
        // The API server refuses a CRD whose default it would refuse.
        let allowed: Vec<_> = std::iter::once(json!(NOTICE))
            .chain(schema.get("default").cloned())
            .collect();
        conditions.push(json!({"enum": allowed}));
        set(schema, &["allOf"], conditions);
    }
}
