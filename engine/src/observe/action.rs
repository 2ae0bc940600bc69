//! The writes that a decision can ask for. Each holds only for the object that was seen.

use serde_json::{Value, json};

use super::flink::SavepointRequest;
use crate::address::Address;
use crate::notes::Note;
use crate::object::{Object, remove, set};

/// One write.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Write something down in the run's journal.
    Record(Note),
    /// Create an object.
    Create(Address, Value),
    /// Change an object's spec or metadata.
    Edit(Box<Edit>),
    /// Replace an object, if it still has this resourceVersion.
    Replace(Address, Value),
    /// Apply a merge patch to an object's status.
    PatchStatus(Address, Value),
    /// Delete an object.
    Delete {
        /// The object.
        address: Address,
        /// Its `uid`, and perhaps its `resourceVersion`.
        preconditions: Value,
        /// How.
        removal: Removal,
    },
    /// Ask Flink for a savepoint.
    Savepoint(SavepointRequest),
}

/// How an object is deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// With all that it owns.
    Cascading,
    /// Without what it owns.
    Orphaning,
    /// A pod, with a second of grace.
    AtOnce,
}

/// What came of an action.
#[derive(Clone, Debug)]
pub enum Reply {
    /// It is done, with this answer.
    Done(Value),
    /// Someone else has written first.
    Stale,
    /// There is no such object or kind, as this message says.
    Absent(String),
    /// A webhook or a policy refuses it, for this cause.
    Denied(String),
}

impl Action {
    /// Makes `before`, which is at `address`, into `after`.
    pub fn edit(address: &Address, before: &Value, after: Value) -> Self {
        Self::Edit(Box::new(Edit {
            address: address.clone(),
            before: before.clone(),
            after,
        }))
    }

    /// The same by a merge patch.
    pub fn patch(address: &Address, before: &Value, patch: &Value) -> Self {
        let mut after = before.clone();
        json_patch::merge(&mut after, patch);
        Self::edit(address, before, after)
    }

    /// Deletes `object`, which is in `collection`, but no later one of its name.
    pub fn delete(collection: &Address, object: &Value, removal: Removal) -> Self {
        Self::Delete {
            address: collection.clone().named(object.name()),
            preconditions: json!({"uid": object.uid()}),
            removal,
        }
    }
}

/// A change that holds while nobody else has changed what people write. Statuses may move.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The object.
    pub address: Address,
    before: Value,
    after: Value,
}

const EDITED: [&[&str]; 4] = [
    &["spec"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "ownerReferences"],
];

impl Edit {
    /// What to write over `live`; `None` if it is no longer the object that was seen.
    pub fn over(&self, live: &Value) -> Option<Value> {
        let is_as_seen = |keys: &&[&str]| live.at(keys) == self.before.at(keys);
        if live.uid() != self.before.uid() || !EDITED.iter().all(is_as_seen) {
            return None;
        }
        let mut edited = live.clone();
        for keys in EDITED {
            match self.after.at(keys) {
                Value::Null => drop(remove(&mut edited, keys)),
                part => set(&mut edited, keys, part.clone()),
            }
        }
        Some(edited)
    }
}
