//! Keeps, in annotations, what a conversion loses, so that converting back gives the same object.
//!
//! An entry is the difference at one field between an object and what plain conversion there and back makes of it.
//! It is put back only while the plain way back still gives what it gave then, so that any edit wins over it.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::object::{Object, digest, remove, set};

/// The annotation for everything but status.
pub const STASH: &str = "kubectl-flink.dev/stash";
/// The annotation for status, which clients of the main resource may not write.
pub const STATUS_STASH: &str = "kubectl-flink.dev/stash-status";
/// The API server's limit on the keys and values of all annotations of an object.
pub const ANNOTATION_BYTES: usize = 256 << 10;
const FORMAT: &str = "1";

/// One step to an entry's field. Items are found again by content or name, since lists get reordered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
enum Hop {
    Key(String),
    Item {
        index: usize,
        of: usize,
        hash: String,
        name: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    path: Vec<Hop>,
    /// What belongs there. Without it, the field is to be absent.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "even_if_null"
    )]
    value: Option<Value>,
    /// The hash of what the plain way back puts there; in status, of the object around it, since a write of the
    /// status can't update annotations.
    plain: String,
}

fn even_if_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

fn hash(value: Option<&Value>) -> String {
    value
        .map(|value| format!("{:.12}", digest(value)))
        .unwrap_or_default()
}

impl Entry {
    fn is_status(&self) -> bool {
        matches!(self.path.first(), Some(Hop::Key(key)) if key == "status")
    }

    /// Whether it puts a value where there is none. In a status, that can't be told from the entry.
    pub(crate) fn only_adds(&self) -> bool {
        self.value.is_some() && (self.plain.is_empty() || self.is_status())
    }

    /// What it has in common with the other entries of one change. The fields of a status tell one story. Elsewhere,
    /// `a: {b: 1}` and `a.b: "1"` are two spellings of one setting.
    fn change(&self) -> (&[Hop], &str) {
        match self.path.split_last() {
            Some((Hop::Key(key), parent)) if !self.is_status() => {
                (parent, key.split('.').next().unwrap_or(key))
            }
            _ => (&[], "status"),
        }
    }

    /// Where it belongs in `plain`, as a JSON pointer to the parent and a key, unless it is stale.
    fn place<'a>(&'a self, plain: &Value) -> Option<(String, &'a str)> {
        let (Hop::Key(key), hops) = self.path.split_last()? else {
            return None;
        };
        let (mut parent, mut pointer) = (plain, String::new());
        for hop in hops {
            let (token, below) = match hop {
                Hop::Key(key) => (key.replace('~', "~0").replace('/', "~1"), parent.get(key)?),
                Hop::Item {
                    index,
                    of,
                    hash: wanted,
                    name,
                } => {
                    let items = parent.as_array()?;
                    let search = |test: &dyn Fn(&Value) -> bool| {
                        std::iter::once(*index)
                            .chain(0..items.len())
                            .find(|at| items.get(*at).is_some_and(test))
                    };
                    let named = || {
                        search(&|item| name.is_some() && item["name"].as_str() == name.as_deref())
                    };
                    let only = || (name.is_none() && *of == 1 && items.len() == 1).then_some(0);
                    let at = search(&|item| hash(Some(item)) == *wanted)
                        .or_else(named)
                        .or_else(only)?;
                    (at.to_string(), &items[at])
                }
            };
            (parent, pointer) = (below, format!("{pointer}/{token}"));
        }
        let witnessed = if self.is_status() && !hops.is_empty() {
            Some(parent)
        } else {
            parent.get(key)
        };
        let is_ours = !matches!(self.path.first(), Some(Hop::Key(key)) if ["apiVersion", "kind", "metadata"].contains(&key.as_str()));
        (is_ours && hash(witnessed) == self.plain).then_some((pointer, key))
    }
}

/// The entries that turn `plain` into `whole`.
pub(crate) fn complement(plain: &Value, whole: &Value) -> Vec<Entry> {
    let mut entries = Vec::new();
    if plain != whole {
        differences(plain, whole, &mut Vec::new(), &mut entries);
    }
    entries
}

fn differences(plain: &Value, whole: &Value, path: &mut Vec<Hop>, into: &mut Vec<Entry>) {
    let (Some(plain_fields), Some(whole_fields)) = (plain.as_object(), whole.as_object()) else {
        return;
    };
    for key in whole_fields.keys().chain(
        plain_fields
            .keys()
            .filter(|key| !whole_fields.contains_key(*key)),
    ) {
        let (was, is) = (plain.get(key), whole.get(key));
        if was == is {
            continue;
        }
        let in_status = matches!(path.first(), Some(Hop::Key(first)) if first == "status");
        path.push(Hop::Key(key.clone()));
        let pairs_up = |was: &[Value], is: &[Value]| {
            was.len() == is.len()
                && was
                    .iter()
                    .zip(is)
                    .all(|(was, is)| was == is || (was.is_object() && is.is_object()))
        };
        match (was, is) {
            (Some(was @ Value::Object(_)), Some(is @ Value::Object(_))) => {
                differences(was, is, path, into)
            }
            (Some(Value::Array(was)), Some(Value::Array(is))) if pairs_up(was, is) => {
                for (index, (item, whole_item)) in was
                    .iter()
                    .zip(is)
                    .enumerate()
                    .filter(|(_, (was, is))| was != is)
                {
                    let name = item["name"].as_str().map(str::to_owned);
                    path.push(Hop::Item {
                        index,
                        of: was.len(),
                        hash: hash(Some(item)),
                        name,
                    });
                    differences(item, whole_item, path, into);
                    path.pop();
                }
            }
            _ => into.push(Entry {
                path: path.clone(),
                value: is.cloned(),
                plain: hash(if in_status { Some(plain) } else { was }),
            }),
        }
        path.pop();
    }
}

/// Puts back the entries that are not stale, and of one change either all or none.
pub(crate) fn restore(object: &mut Value, entries: &[Entry]) {
    let places: Vec<_> = entries.iter().map(|entry| entry.place(object)).collect();
    let reshaped: HashSet<_> = entries
        .iter()
        .filter(|entry| entry.is_status() || entry.value.is_none())
        .map(Entry::change)
        .collect();
    let stale = entries
        .iter()
        .zip(&places)
        .filter(|(_, place)| place.is_none())
        .map(|(entry, _)| entry.change());
    let edited: HashSet<_> = stale.filter(|change| reshaped.contains(change)).collect();
    let whole = places
        .into_iter()
        .zip(entries)
        .filter(|(_, entry)| !edited.contains(&entry.change()));
    let placed = whole.filter_map(|(place, entry)| Some((place?, &entry.value)));
    for ((pointer, key), value) in placed {
        match (
            object.pointer_mut(&pointer).and_then(Value::as_object_mut),
            value,
        ) {
            (Some(fields), Some(value)) => drop(fields.insert(key.to_owned(), value.clone())),
            (Some(fields), None) => drop(fields.remove(key)),
            (None, _) => {}
        }
    }
}

/// An object's entries, by the shape that they restore.
#[derive(Default)]
pub(crate) struct Stash(BTreeMap<String, Vec<Entry>>);

/// An annotation reads `format.checksum.JSON`.
fn decode(text: &str) -> Option<BTreeMap<String, Vec<Entry>>> {
    let (checksum, body) = text
        .strip_prefix(FORMAT)?
        .strip_prefix('.')?
        .split_once('.')?;
    (checksum == hash(Some(&body.into()))).then(|| serde_json::from_str(body).ok())?
}

/// Whether `text` is an annotation as we write them. The checksum catches edits by hand, not forgery.
pub fn is_intact(text: &str) -> bool {
    decode(text).is_some()
}

/// Takes these annotations off `object`, and leaves no empty map behind.
pub(crate) fn remove_from(object: &mut Value, keys: &[&str]) {
    for key in keys {
        remove(object, &["metadata", "annotations", key]);
    }
    if object["metadata"]["annotations"]
        .as_object()
        .is_some_and(Map::is_empty)
    {
        remove(object, &["metadata", "annotations"]);
    }
}

impl Stash {
    /// Takes the intact annotations off `object`. One that is not intact is ignored.
    pub fn take_from(object: &mut Value) -> Self {
        let mut stash = Self::default();
        for key in [STASH, STATUS_STASH] {
            let Some(shapes) = decode(object.annotation(key)) else {
                continue;
            };
            remove_from(object, &[key]);
            for (shape, entries) in shapes {
                stash.add(
                    &shape,
                    entries
                        .into_iter()
                        .filter(|entry| entry.is_status() == (key == STATUS_STASH))
                        .collect(),
                );
            }
        }
        stash
    }

    /// Takes out the entries of `shape`, those of status or the others or both.
    pub fn take(&mut self, shape: &str, wanted: impl Fn(bool) -> bool) -> Vec<Entry> {
        self.0
            .get_mut(shape)
            .map(|entries| {
                entries
                    .extract_if(.., |entry| wanted(entry.is_status()))
                    .collect()
            })
            .unwrap_or_default()
    }

    pub fn add(&mut self, shape: &str, entries: Vec<Entry>) {
        if !entries.is_empty() {
            let known = self.0.entry(shape.to_owned()).or_default();
            known.retain(|old| entries.iter().all(|new| new.path != old.path));
            known.extend(entries);
        }
    }

    pub fn put_on(self, object: &mut Value) {
        for key in [STASH, STATUS_STASH] {
            let part = self.0.iter().map(|(shape, entries)| {
                (
                    shape,
                    entries
                        .iter()
                        .filter(|entry| entry.is_status() == (key == STATUS_STASH))
                        .collect::<Vec<_>>(),
                )
            });
            let part: BTreeMap<_, _> = part.filter(|(_, entries)| !entries.is_empty()).collect();
            if !part.is_empty() {
                let body = Value::from(json!(part).to_string());
                set(
                    object,
                    &["metadata", "annotations", key],
                    format!("{FORMAT}.{}.{}", hash(Some(&body)), body.text(&[])),
                );
            }
        }
    }
}
