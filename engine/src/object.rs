//! A Kubernetes object held as JSON.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Reads the parts of a Kubernetes object held as JSON. What is absent reads as empty.
pub trait Object {
    /// The value below these keys, or null.
    fn at(&self, keys: &[&str]) -> &Value;

    /// The string below these keys.
    fn text(&self, keys: &[&str]) -> &str {
        self.at(keys).as_str().unwrap_or_default()
    }
    /// The array below these keys.
    fn list(&self, keys: &[&str]) -> &[Value] {
        self.at(keys).as_array().map_or(&[], Vec::as_slice)
    }
    /// The strings in the array below these keys.
    fn texts(&self, keys: &[&str]) -> Vec<&str> {
        self.list(keys).iter().filter_map(Value::as_str).collect()
    }
    /// `kind`.
    fn kind(&self) -> &str {
        self.text(&["kind"])
    }
    /// The group of `apiVersion`.
    fn group(&self) -> &str {
        self.text(&["apiVersion"])
            .split_once('/')
            .map_or("", |(group, _)| group)
    }
    /// The version of `apiVersion`.
    fn version(&self) -> &str {
        self.text(&["apiVersion"])
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }
    /// `metadata.name`.
    fn name(&self) -> &str {
        self.text(&["metadata", "name"])
    }
    /// `metadata.namespace`.
    fn namespace(&self) -> &str {
        self.text(&["metadata", "namespace"])
    }
    /// `metadata.uid`.
    fn uid(&self) -> &str {
        self.text(&["metadata", "uid"])
    }
    /// One label.
    fn label(&self, key: &str) -> &str {
        self.text(&["metadata", "labels", key])
    }
    /// One annotation.
    fn annotation(&self, key: &str) -> &str {
        self.text(&["metadata", "annotations", key])
    }
    /// `namespace/name`, or the name alone outside a namespace.
    fn id(&self) -> String {
        match self.namespace() {
            "" => self.name().to_owned(),
            namespace => format!("{namespace}/{}", self.name()),
        }
    }
    /// `Kind namespace/name`.
    fn title(&self) -> String {
        format!("{} {}", self.kind(), self.id())
    }
}

impl Object for Value {
    fn at(&self, keys: &[&str]) -> &Value {
        keys.iter().fold(self, |value, key| &value[key])
    }
}

/// Sets the value below `keys`, and replaces whatever on the way there is not an object.
pub fn set(object: &mut Value, keys: &[&str], value: impl Into<Value>) {
    let slot = keys.iter().fold(object, |parent, key| {
        if !parent.is_object() {
            *parent = Value::Object(Default::default());
        }
        &mut parent[key]
    });
    *slot = value.into();
}

/// Removes and returns the value below `keys`.
pub fn remove(object: &mut Value, keys: &[&str]) -> Option<Value> {
    let (last, parents) = keys.split_last()?;
    parents
        .iter()
        .try_fold(object, |parent, key| parent.get_mut(key))?
        .as_object_mut()?
        .remove(*last)
}

/// A short hash of `value`, in hexadecimal.
pub fn digest(value: &Value) -> String {
    format!("{:.32x}", Sha256::digest(value.to_string()))
}

/// Removes the fields that are null, at any depth of objects.
pub fn remove_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(remove_nulls);
    }
}

/// What a child of the stored `owner` has in its `ownerReferences`.
pub fn owner_reference(owner: &Value) -> Value {
    json!({"apiVersion": owner["apiVersion"], "kind": owner.kind(), "name": owner.name(), "uid": owner.uid()})
}

/// Whether `object` has the owner with this UID.
pub fn is_owned_by(object: &Value, uid: &str) -> bool {
    let owners = object.list(&["metadata", "ownerReferences"]);
    owners.iter().any(|owner| owner["uid"] == uid)
}
