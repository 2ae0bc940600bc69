//! Paths as rules files write them: `.spec.volumes[*].name`, `.spec.pools.*.size`, `.spec.config["a.b"]`.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

/// One step of a [`Selector`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Segment {
    Field(String),
    /// Every item of a list.
    Items,
    /// Every value of a map.
    Values,
}

/// A path that may stand for many values.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Selector(pub(crate) Vec<Segment>);

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || {
            format!("`{text}` is not a path such as .spec.volumes[*].name or .spec.config[\"a.b\"]")
        };
        let (mut segments, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (segment, after) = next_segment(rest).ok_or_else(malformed)?;
            segments.push(segment);
            rest = after;
        }
        if matches!(segments.first(), Some(Segment::Field(_))) {
            Ok(Self(segments))
        } else {
            Err(malformed())
        }
    }
}

fn next_segment(text: &str) -> Option<(Segment, &str)> {
    if let Some(rest) = text.strip_prefix("[*]") {
        return Some((Segment::Items, rest));
    }
    for (open, close) in [("[\"", "\"]"), ("['", "']")] {
        if let Some(quoted) = text.strip_prefix(open) {
            return quoted
                .split_once(close)
                .map(|(key, rest)| (Segment::Field(key.to_owned()), rest));
        }
    }
    let name = text.strip_prefix('.')?;
    match name.split_at(name.find(['.', '[']).unwrap_or(name.len())) {
        ("*", rest) => Some((Segment::Values, rest)),
        (name, _) if name.is_empty() || name.contains([' ', '*', ']']) => None,
        (name, rest) => Some((Segment::Field(name.to_owned()), rest)),
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|segment| match segment {
            Segment::Field(name) => {
                write!(
                    out,
                    "{}",
                    crate::path::Path(vec![crate::path::Step::Key(name.clone())])
                )
            }
            Segment::Items => out.write_str("[*]"),
            Segment::Values => out.write_str(".*"),
        })
    }
}

impl Selector {
    /// The top-level field, such as `spec`.
    pub(crate) fn section(&self) -> &str {
        if let Some(Segment::Field(name)) = self.0.first() {
            name
        } else {
            ""
        }
    }

    /// The values that it stands for in `root`.
    pub fn find<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.0.iter().fold(vec![root], |found, segment| {
            let below = |value: &'a Value| match (segment, value) {
                (Segment::Field(name), _) => value.get(name).into_iter().collect(),
                (Segment::Items, Value::Array(items)) => items.iter().collect(),
                (Segment::Values, Value::Object(fields)) => fields.values().collect(),
                _ => Vec::new(),
            };
            found.into_iter().flat_map(below).collect()
        })
    }

    /// Lets `change` replace each value: it gets `None` for an absent field, and returns `None` to remove one.
    pub(crate) fn edit(
        &self,
        root: &mut Value,
        change: &mut dyn FnMut(Option<Value>) -> Option<Value>,
    ) {
        let Some((last, parents)) = self.0.split_last() else {
            return;
        };
        visit(parents, root, &mut |parent| match (last, parent) {
            (Segment::Field(name), Value::Object(fields)) => {
                let changed = change(fields.remove(name));
                fields.extend(changed.map(|value| (name.clone(), value)));
            }
            (Segment::Values, Value::Object(fields)) => {
                fields.retain(|_, value| {
                    change(Some(value.take())).map(|new| *value = new).is_some()
                });
            }
            (Segment::Items, Value::Array(items)) => {
                items.retain_mut(|value| {
                    change(Some(value.take())).map(|new| *value = new).is_some()
                });
            }
            _ => {}
        });
    }
}

/// Calls `action` on each value that `segments` stand for.
pub(crate) fn visit(segments: &[Segment], value: &mut Value, action: &mut dyn FnMut(&mut Value)) {
    match (segments.split_first(), value) {
        (None, value) => action(value),
        (Some((Segment::Field(name), rest)), Value::Object(fields)) => {
            fields
                .get_mut(name)
                .into_iter()
                .for_each(|field| visit(rest, field, action));
        }
        (Some((Segment::Values, rest)), Value::Object(fields)) => {
            fields.values_mut().for_each(|it| visit(rest, it, action))
        }
        (Some((Segment::Items, rest)), Value::Array(items)) => {
            items.iter_mut().for_each(|it| visit(rest, it, action))
        }
        _ => {}
    }
}
