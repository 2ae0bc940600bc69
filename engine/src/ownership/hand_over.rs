//! Gives the fields that we wrote back to whoever applies the object, whose next server-side apply would otherwise
//! conflict with us.

use serde_json::{Map, Value, json};

use super::Installers;
use crate::crd::is_crd;
use crate::names;
use crate::object::{Object, remove};

fn entries(object: &Value) -> &[Value] {
    object.list(&["metadata", "managedFields"])
}

fn is_of(entry: &Value, manager: &str, operation: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == operation && entry["subresource"].is_null()
}

impl Installers {
    /// The installer that has applied most of `object` server-side.
    pub fn applier_of<'a>(&self, object: &'a Value) -> Option<&'a str> {
        let applied = entries(object).iter().filter(|entry| {
            let manager = entry.text(&["manager"]);
            self.includes(manager) && is_of(entry, manager, "Apply")
        });
        applied.max_by_key(|entry| entry["fieldsV1"].to_string().len())?["manager"].as_str()
    }
}

/// `created`, which we made in place of `old`, with the fields that others than `installers` had there theirs again.
/// The next rollout would otherwise take them for ours, and drop them. `None` if that changes nothing.
pub fn inherited(created: &Value, old: &Value, installers: &Installers) -> Option<Value> {
    let is_anothers = |entry: &&Value| {
        entry["subresource"].is_null() && !installers.includes(entry.text(&["manager"]))
    };
    let mut all = entries(created).to_vec();
    for theirs in entries(old).iter().filter(is_anothers) {
        let ours = all
            .iter_mut()
            .find(|entry| is_of(entry, names::NAMESPACE, "Update"))?;
        let given = split_off(&mut ours["fieldsV1"], &outline(&theirs["fieldsV1"]));
        let (manager, operation) = (theirs.text(&["manager"]), theirs.text(&["operation"]));
        match all
            .iter_mut()
            .find(|entry| is_of(entry, manager, operation))
        {
            _ if given == json!({}) => {}
            Some(entry) => json_patch::merge(&mut entry["fieldsV1"], &given),
            None => {
                let mut entry = theirs.clone();
                entry["fieldsV1"] = given;
                all.push(entry);
            }
        }
    }
    let mut object = created.clone();
    object["metadata"]["managedFields"] = all.into();
    (object != *created).then_some(object)
}

/// An object that has the fields of a record of owners. A list counts as one value.
fn outline(owned: &Value) -> Value {
    let fields = owned.as_object().into_iter().flatten();
    let fields: Map<_, _> = fields
        .filter_map(|(key, below)| Some((key.strip_prefix("f:")?.to_owned(), outline(below))))
        .collect();
    if fields.is_empty() {
        Value::Null
    } else {
        fields.into()
    }
}

/// `stored` with the fields of `manifest` that we own given to `heir`; `None` if that changes nothing.
/// The spec of a CRD goes to nobody: it is read back in another form, so it would conflict with every other tool.
pub fn handed_over(stored: &Value, manifest: &Value, heir: Option<&str>) -> Option<Value> {
    let mut all = entries(stored).to_vec();
    let ours = all
        .iter_mut()
        .find(|entry| is_of(entry, names::NAMESPACE, "Update"))?;
    if is_crd(stored) {
        remove(ours, &["fieldsV1", "f:spec"]);
    }
    if let Some(heir) = heir {
        let given = split_off(&mut ours["fieldsV1"], manifest);
        let new = json!({"manager": heir, "operation": "Apply", "apiVersion": ours["apiVersion"], "time": ours["time"], "fieldsType": "FieldsV1", "fieldsV1": given});
        match all.iter_mut().find(|entry| is_of(entry, heir, "Apply")) {
            Some(entry) => json_patch::merge(&mut entry["fieldsV1"], &given),
            None => all.push(new),
        }
    }
    all.retain(|entry| entry["fieldsV1"] != json!({}));
    // The API server takes an empty list for no change.
    let is_change = !all.is_empty() && all != entries(stored);
    let mut object = stored.clone();
    object["metadata"]["managedFields"] = all.into();
    is_change.then_some(object)
}

/// Takes out of `owned`, and returns, the fields that `manifest` has. A list goes whole.
fn split_off(owned: &mut Value, manifest: &Value) -> Value {
    let mut given = Map::new();
    let Some(fields) = owned.as_object_mut() else {
        return given.into();
    };
    for (name, value) in manifest.as_object().into_iter().flatten() {
        let key = format!("f:{name}");
        let Some(mut below) = fields.remove(&key) else {
            continue;
        };
        if !value.is_object() || below == json!({}) {
            given.insert(key, below);
            continue;
        }
        let part = split_off(&mut below, value);
        if part != json!({}) {
            given.insert(key.clone(), part);
        }
        if below
            .as_object()
            .is_some_and(|left| left.keys().any(|key| key != "."))
        {
            fields.insert(key, below);
        }
    }
    given.into()
}
