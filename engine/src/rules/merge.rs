//! Joins rules files: the one that a webhook has, and the one that an upgrade brings.

use serde_json::{Map, Value};

use super::Rules;
use crate::manifest::{self, Error};
use crate::object::Object;

const NAME: &str = "the joined rules";
type Sections = Map<String, Value>;

/// Each section's entries, through all documents of a file.
fn sections(source: &str) -> Result<Sections, Error> {
    let mut all = Sections::new();
    for (document, _) in manifest::yaml_documents::<Sections>(NAME, source)? {
        for (name, entries) in document {
            let joined = [
                all.get(&name).map_or(&[][..], |known| known.list(&[])),
                entries.list(&[]),
            ]
            .concat();
            all.insert(name, joined.into());
        }
    }
    Ok(all)
}

/// What makes two entries the same rule: a conversion's CRD and name, and all of any other.
fn identity(entry: &Value) -> String {
    match (entry["crd"].as_str(), entry["name"].as_str()) {
        (Some(crd), Some(name)) => format!("{crd} {name}"),
        (Some(crd), None) => format!("{crd} {}-{}", entry.text(&["from"]), entry.text(&["to"])),
        _ => entry.to_string(),
    }
}

impl Rules {
    /// These rules, and those of the `earlier` file that they don't restate.
    /// It is an error if the two files' conversions of one CRD make no chain.
    pub fn joined_with(&self, earlier: &str) -> Result<Self, Error> {
        let (own, mut joined) = (sections(&self.source)?, sections(earlier)?);
        if own.is_empty() {
            return Self::parse(NAME, earlier.as_bytes());
        }
        let mut adds_anything = false;
        for (name, entries) in &mut joined {
            let own = own.get(name).map_or(&[][..], |own| own.list(&[]));
            let is_restated = |entry: &Value| own.iter().any(|it| identity(it) == identity(entry));
            let mut kept = entries.list(&[]).to_vec();
            adds_anything |= !kept.iter().all(is_restated);
            // New entries that come before a restated one stay before it, since conversions go oldest first.
            for (index, entry) in own.iter().enumerate().rev() {
                match kept.iter().position(|it| identity(it) == identity(entry)) {
                    Some(position) => kept[position] = entry.clone(),
                    None => {
                        let follows = |it: &Value| {
                            it["crd"].is_string()
                                && it["crd"] == entry["crd"]
                                && (own[index..].contains(it)
                                    || (it["from"] == entry["to"] && entry["from"] != entry["to"]))
                        };
                        let position = kept.iter().position(follows).unwrap_or(kept.len());
                        kept.insert(position, entry.clone());
                    }
                }
            }
            *entries = kept.into();
        }
        if !adds_anything {
            return Ok(self.clone());
        }
        for (name, entries) in own {
            joined.entry(name).or_insert(entries);
        }
        Self::parse(NAME, format!("{:#}\n", Value::from(joined)).as_bytes())
    }
}
