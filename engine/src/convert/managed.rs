//! Keeps the records of who applied what true through a conversion. Left alone, an entry of `managedFields` that
//! names a removed version breaks server-side apply, and an old path in either record loses its owner.

use serde_json::{Map, Value, json};

use super::Converter;
use super::step::{Action, fork, take};
use crate::names::{self, LAST_APPLIED};
use crate::object::{Object, remove, set};
use crate::selector::Segment;

/// In an entry's fields: those that it had before a rewrite that is not finished. No object has such a field, so no
/// write takes them away.
const OWED: &str = "f:kubectl-flink.dev/owed";

fn entries(object: &mut Value) -> Option<&mut Vec<Value>> {
    object
        .pointer_mut("/metadata/managedFields")?
        .as_array_mut()
}

/// Prepares `object` for a write that makes us the owner of what it changes. Should the next write, which gives that
/// back, be overtaken or never come, [`Converter::convert_managers`] still knows who had what.
pub fn note_owners(object: &mut Value) {
    for entry in entries(object).into_iter().flatten() {
        let fields = entry.at(&["fieldsV1"]).clone();
        set(entry, &["fieldsV1", OWED], fields);
    }
}

fn repay_owners(entries: &mut [Value]) {
    if entries
        .iter()
        .all(|entry| entry.at(&["fieldsV1", OWED]).is_null())
    {
        return;
    }
    for entry in entries.iter_mut().filter(|it| it.is_object()) {
        let owed = remove(entry, &["fieldsV1", OWED]).unwrap_or(json!({}));
        if entry["manager"] == names::NAMESPACE {
            entry["fieldsV1"] = owed;
        } else {
            json_patch::merge(&mut entry["fieldsV1"], &owed);
        }
    }
}

/// Calls `action` on each set of fields at `segments`.
fn visit(segments: &[Segment], fields: &mut Value, action: &mut dyn FnMut(&mut Value)) {
    let Some((segment, rest)) = segments.split_first() else {
        return action(fields);
    };
    for (key, below) in fields.as_object_mut().into_iter().flatten() {
        let leads_there = match segment {
            Segment::Field(name) => key.strip_prefix("f:") == Some(name),
            Segment::Values => key.starts_with("f:"),
            Segment::Items => key.starts_with("k:"),
        };
        if leads_there {
            visit(rest, below, action);
        }
    }
}

/// The keys that a manager owns in a map, once nested ones are joined by dots.
fn flattened(owned: &Value) -> Map<String, Value> {
    let mut flat = Map::new();
    for (key, below) in owned.as_object().into_iter().flatten() {
        let inner: Vec<_> = flattened(below)
            .keys()
            .filter_map(|it| Some(format!("{key}.{}", it.strip_prefix("f:")?)))
            .collect();
        let keys = if inner.is_empty() {
            vec![key.clone()]
        } else {
            inner
        };
        flat.extend(keys.into_iter().map(|key| (key, json!({}))));
    }
    flat
}

/// The names under which `map` holds the setting `key`, if it holds it nested.
fn nesting<'a>(map: &'a Value, key: &str) -> Option<Vec<&'a str>> {
    map.as_object()?
        .iter()
        .find_map(|(name, below)| match key.strip_prefix(name.as_str())? {
            "" => Some(vec![name.as_str()]),
            rest => Some(
                [
                    vec![name.as_str()],
                    nesting(below, rest.strip_prefix('.')?)?,
                ]
                .concat(),
            ),
        })
}

/// Nests the dotted keys of `record` where `object` has them nested, as it does once a stash is put back.
/// A record of owners has `marker` before each name.
fn nest_like(record: &mut Value, object: &Value, marker: &str) {
    let keys: Vec<_> = record
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .cloned()
        .collect();
    for key in keys {
        let Some(name) = key.strip_prefix(marker) else {
            continue;
        };
        if let Some(below) = object.get(name) {
            nest_like(&mut record[&key], below, marker);
        } else if let Some((names, value)) =
            nesting(object, name).and_then(|it| Some((it, remove(record, &[&key])?)))
        {
            let names: Vec<_> = names.iter().map(|name| format!("{marker}{name}")).collect();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            set(record, &names, value);
            // Whoever owns a map takes it away with its last key.
            for depth in (1..names.len()).filter(|_| !marker.is_empty()) {
                set(record, &[&names[..depth], &["."]].concat(), json!({}));
            }
        }
    }
}

/// All the fields of `value`, as a record of owners has them.
fn all_fields(value: &Value) -> Value {
    let Some(fields) = value.as_object().filter(|it| !it.is_empty()) else {
        return json!({});
    };
    let own = fields
        .iter()
        .map(|(name, below)| (format!("f:{name}"), all_fields(below)));
    own.chain([(".".to_owned(), json!({}))]).collect()
}

/// A field that is dropped keeps its owner, for when the stash brings it back.
fn rewrite(action: &Action<'_>, fields: &mut Value, object: &Value) {
    match action {
        Action::Parse(path) => {
            if let [parsed] = path.find(object)[..] {
                visit(&path.0, fields, &mut |owned| {
                    if owned.as_object().is_some_and(Map::is_empty) {
                        *owned = all_fields(parsed);
                    }
                });
            }
        }
        Action::Stringify(path) | Action::Unwrap(path, _) | Action::Wrap(path, None) => {
            visit(&path.0, fields, &mut |owned| *owned = json!({}))
        }
        Action::Flatten(path) => visit(&path.0, fields, &mut |owned| {
            *owned = flattened(owned).into()
        }),
        Action::Wrap(path, Some(field)) => visit(&path.0, fields, &mut |owned| {
            // Only what was owned as one value, since the new shape has fields of its own.
            if owned.as_object().is_some_and(Map::is_empty) {
                *owned = json!({format!("f:{field}"): {}});
            }
        }),

        Action::Move(from, to) => {
            let Some((shared, from, to)) = fork(from, to) else {
                return;
            };
            let [from, to] = [from, to].map(|names| {
                names
                    .iter()
                    .map(|name| format!("f:{name}"))
                    .collect::<Vec<_>>()
            });
            let [from, to] =
                [&from, &to].map(|keys| keys.iter().map(String::as_str).collect::<Vec<_>>());
            visit(shared, fields, &mut |parent| {
                take(parent, &from)
                    .into_iter()
                    .for_each(|owned| set(parent, &to, owned))
            });
        }
        _ => {}
    }
}

impl Converter<'_> {
    /// Converts the manifest that client-side apply remembers, by which it knows the fields to remove.
    pub fn convert_last_applied(&self, object: &mut Value) {
        let Ok(applied @ Value::Object(_)) = serde_json::from_str(object.annotation(LAST_APPLIED))
        else {
            return;
        };
        let mut converted = applied.clone();
        let drops =
            |action: &Action<'_>| matches!(action, Action::Remove(_) | Action::KeepOnly(..));
        for action in self.actions().filter(|action| !drops(action)) {
            action.apply(&mut converted);
        }
        nest_like(&mut converted, object, "");
        converted["apiVersion"] = object["apiVersion"].clone();
        if converted != applied {
            set(
                object,
                &["metadata", "annotations", LAST_APPLIED],
                format!("{converted}\n"),
            );
        }
    }

    /// Moves each manager's fields to where they are in the converted `object`, and to its version.
    pub fn convert_managers(&self, object: &mut Value) {
        let api_version = object["apiVersion"].clone();
        let Some(mut recorded) = entries(object).map(std::mem::take) else {
            return;
        };
        repay_owners(&mut recorded);
        let mut merged: Vec<Value> = Vec::new();
        for mut entry in recorded.into_iter().filter(Value::is_object) {
            self.actions()
                .for_each(|action| rewrite(&action, &mut entry["fieldsV1"], object));
            if !self.is_relabelling() {
                nest_like(&mut entry["fieldsV1"], object, "f:");
            }
            entry["apiVersion"] = api_version.clone();
            // One manager may have written at several versions.
            let is_same = |other: &&mut Value| {
                ["manager", "operation", "subresource"]
                    .iter()
                    .all(|key| other[key] == entry[key])
            };
            match merged.iter_mut().find(is_same) {
                Some(other) => json_patch::merge(&mut other["fieldsV1"], &entry["fieldsV1"]),
                None => merged.push(entry),
            }
        }
        merged.retain(|entry| {
            !entry
                .at(&["fieldsV1"])
                .as_object()
                .is_none_or(Map::is_empty)
        });
        object["metadata"]["managedFields"] = merged.into();
    }
}
