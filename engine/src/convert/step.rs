//! The steps of a conversion, and what each does to an object in either direction.
//!
//! A step may lose information; the stash makes up for that. Each leaves alone what is already converted.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::family::Builtin;
use crate::family::settings::flatten;
use crate::manifest::json_number;
use crate::object::set;
use crate::partial::Reach;
use crate::selector::{Segment, Selector, visit};

/// The types between which `retype` converts.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scalar {
    String,
    Integer,
    Number,
    Boolean,
}

/// A step as a rules file writes it, from the old shape to the new.
#[derive(Clone, Debug, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub(crate) enum Step {
    #[serde(alias = "rename")]
    Move {
        from: Selector,
        to: Selector,
    },
    Stringify {
        path: Selector,
    },
    Retype {
        path: Selector,
        from: Scalar,
        to: Scalar,
    },
    MapValues {
        path: Selector,
        values: BTreeMap<String, String>,
        /// The new values also meant something before, so going back leaves them.
        #[serde(default)]
        one_way: bool,
    },
    /// Into an object's `field`, or without one into a list.
    Wrap {
        path: Selector,
        field: Option<String>,
    },
    /// A new field, with a value for objects that lack it.
    Set {
        path: Selector,
        default: Option<Value>,
    },
    /// A removed field, with a value for the way back.
    Drop {
        path: Selector,
        default: Option<Value>,
    },
    /// The old shape holds only these fields here; the new one has more.
    Extend {
        path: Selector,
        old_fields: Vec<String>,
    },
    Flatten {
        path: Selector,
    },
    /// The new shape also takes nested configuration.
    AllowNested {
        path: Selector,
    },
    Builtin(Builtin),
}

/// What a step does in one direction.
pub(crate) enum Action<'a> {
    Move(&'a Selector, &'a Selector),
    Stringify(&'a Selector),
    Parse(&'a Selector),
    Retype(&'a Selector, Scalar, Scalar),
    Map(&'a Selector, Vec<(&'a str, &'a str)>),
    Wrap(&'a Selector, Option<&'a str>),
    Unwrap(&'a Selector, Option<&'a str>),
    Fill(&'a Selector, &'a Value),
    Remove(&'a Selector),
    KeepOnly(&'a Selector, &'a [String]),
    Flatten(&'a Selector),
    Builtin(Builtin, bool),
    Nothing,
}

impl Step {
    pub fn action(&self, forward: bool) -> Action<'_> {
        match (self, forward) {
            (Self::Move { from, to }, true) => Action::Move(from, to),
            (Self::Move { from, to }, false) => Action::Move(to, from),
            (Self::Stringify { path }, true) => Action::Stringify(path),
            (Self::Stringify { path }, false) => Action::Parse(path),
            (Self::Retype { path, from, to }, true) => Action::Retype(path, *from, *to),
            (Self::Retype { path, from, to }, false) => Action::Retype(path, *to, *from),
            (Self::MapValues { one_way: true, .. }, false) => Action::Nothing,
            (Self::MapValues { path, values, .. }, _) => {
                let pairs = values.iter().map(|(old, new)| {
                    if forward {
                        (&**old, &**new)
                    } else {
                        (&**new, &**old)
                    }
                });
                Action::Map(path, pairs.collect())
            }
            (Self::Wrap { path, field }, true) => Action::Wrap(path, field.as_deref()),
            (Self::Wrap { path, field }, false) => Action::Unwrap(path, field.as_deref()),
            (Self::Set { path, default }, true) | (Self::Drop { path, default }, false) => default
                .as_ref()
                .map_or(Action::Nothing, |value| Action::Fill(path, value)),
            (Self::Set { path, .. }, false) | (Self::Drop { path, .. }, true) => {
                Action::Remove(path)
            }
            (Self::Extend { path, old_fields }, false) => Action::KeepOnly(path, old_fields),
            (Self::Flatten { path }, true) | (Self::AllowNested { path }, false) => {
                Action::Flatten(path)
            }
            (Self::Extend { .. } | Self::AllowNested { .. }, true)
            | (Self::Flatten { .. }, false) => Action::Nothing,
            (Self::Builtin(builtin), _) => Action::Builtin(*builtin, forward),
        }
    }

    /// The path that it is about; of a move, the old one.
    pub fn path(&self) -> Option<&Selector> {
        match self {
            Self::Move { from: path, .. }
            | Self::Stringify { path }
            | Self::Retype { path, .. }
            | Self::MapValues { path, .. }
            | Self::Wrap { path, .. }
            | Self::Set { path, .. }
            | Self::Drop { path, .. }
            | Self::Extend { path, .. }
            | Self::Flatten { path }
            | Self::AllowNested { path } => Some(path),
            Self::Builtin(_) => None,
        }
    }

    /// The top-level field that it changes.
    pub fn section(&self) -> &str {
        match self {
            Self::Builtin(builtin) => builtin.0.section,
            _ => self.path().map_or("", Selector::section),
        }
    }

    /// That, and the one to which it moves something.
    pub fn sections(&self) -> [&str; 2] {
        [
            self.section(),
            if let Self::Move { to, .. } = self {
                to.section()
            } else {
                self.section()
            },
        ]
    }

    /// What it reads or changes in either direction, and what the stash looks at to make up for it.
    pub fn reach(&self) -> Reach {
        let whole = |segments: &[Segment]| Reach::WHOLE.below(&leading_fields(segments));
        match self {
            // An entry in status is witnessed by the object around it.
            _ if self.section() == "status" => Reach::only(&[&["status"]]),
            Self::Builtin(_) => Reach::only(&[&[self.section()]]),
            Self::Extend { path, old_fields } if leading_fields(&path.0).len() == path.0.len() => {
                old_fields
                    .iter()
                    .fold(Reach::WHOLE, |others, kept| others.without(&[kept]))
                    .below(&leading_fields(&path.0))
            }
            // A move also removes the objects that it empties, up to where the two paths fork.
            Self::Move { from, to } => {
                let shared = fork(from, to).map_or(0, |(shared, ..)| shared.len());
                let [from, to] =
                    [from, to].map(|path| whole(path.0.get(..=shared).unwrap_or(&path.0)));
                from.or(&to)
            }
            _ => self.path().map(|path| whole(&path.0)).unwrap_or_default(),
        }
    }

    /// Why it can't be run in both directions.
    pub fn fault(&self) -> Option<&'static str> {
        let ends_in_field = |path: &Selector| matches!(path.0.last(), Some(Segment::Field(_)));
        match self {
            _ if matches!(self.section(), "apiVersion" | "kind" | "metadata") => {
                Some("a conversion can't change apiVersion, kind or metadata")
            }
            Self::Move { from, to }
                if (from.section() == "status") != (to.section() == "status") =>
            {
                Some("a field can't move into or out of status, which is written apart")
            }
            Self::Move { from, to } => match fork(from, to) {
                None => Some(
                    "the two paths must pass through the same lists and maps, and end in fields",
                ),
                Some((_, from, to)) if from.is_empty() || to.is_empty() => {
                    Some("one path lies inside the other; use wrap for that")
                }
                Some(_) => None,
            },
            Self::Set { path, .. } | Self::Drop { path, .. } if !ends_in_field(path) => {
                Some("the path must end in a field")
            }
            Self::Retype { from, to, .. } if from == to => Some("the two types are the same"),
            Self::MapValues { values, .. }
                if values.values().any(|new| values.contains_key(new)) =>
            {
                Some(
                    "a new value is also an old one, so a converted object could not be told from another",
                )
            }
            _ => None,
        }
    }
}

/// The field names with which a path starts.
fn leading_fields(segments: &[Segment]) -> Vec<&str> {
    segments
        .iter()
        .map_while(|it| {
            if let Segment::Field(name) = it {
                Some(name.as_str())
            } else {
                None
            }
        })
        .collect()
}

/// What two paths have in common, and the field names after that in each.
pub(crate) fn fork<'a>(
    from: &'a Selector,
    to: &'a Selector,
) -> Option<(&'a [Segment], Vec<&'a str>, Vec<&'a str>)> {
    let shared = from
        .0
        .iter()
        .zip(&to.0)
        .take_while(|(left, right)| left == right)
        .count();
    let names = |path: &'a Selector| {
        Some(leading_fields(&path.0[shared..])).filter(|it| shared + it.len() == path.0.len())
    };
    Some((&from.0[..shared], names(from)?, names(to)?))
}

impl Scalar {
    fn holds(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
        }
    }

    /// `value` as this type, if it means the same there.
    pub fn cast(self, value: &Value) -> Option<Value> {
        let parsed = match (self, value) {
            (Self::String, Value::String(_)) => return Some(value.clone()),
            (Self::String, _) => return Some(value.to_string().into()),
            (_, Value::String(text)) => serde_json::from_str(text).ok()?,
            (Self::Boolean, Value::Number(number)) => {
                Value::Bool(number.as_u64().filter(|it| *it <= 1)? == 1)
            }
            (Self::Integer | Self::Number, Value::Bool(flag)) => u8::from(*flag).into(),
            _ => value.clone(),
        };
        Some(
            parsed
                .as_f64()
                .filter(|_| parsed.is_f64())
                .map_or(parsed, json_number),
        )
        .filter(|it| self.holds(it))
    }
}

impl Action<'_> {
    /// Changes `object`. Returns false if a value had no counterpart and was taken out.
    pub fn apply(&self, object: &mut Value) -> bool {
        let mut is_whole = true;
        let mut each = |path: &Selector, convert: &dyn Fn(Value) -> Option<Value>| {
            path.edit(object, &mut |value| {
                let converted = value.map(|value| {
                    if value.is_null() {
                        Some(value)
                    } else {
                        convert(value)
                    }
                })?;
                is_whole &= converted.is_some();
                converted
            });
        };
        match self {
            Self::Stringify(path) => each(path, &|value| {
                Some(if value.is_string() {
                    value
                } else {
                    value.to_string().into()
                })
            }),
            Self::Parse(path) => each(path, &|value| match value {
                Value::String(text) => serde_json::from_str(&text)
                    .ok()
                    .filter(|it: &Value| it.is_object() || it.is_array()),
                other => Some(other),
            }),
            Self::Retype(path, from, to) => each(path, &|value| {
                if from.holds(&value) {
                    to.cast(&value)
                } else {
                    Some(value)
                }
            }),
            Self::Map(path, pairs) => {
                each(path, &|value| {
                    Some(
                        pairs
                            .iter()
                            .find(|(from, _)| value == *from)
                            .map_or(value, |(_, to)| (*to).into()),
                    )
                });
            }
            Self::Wrap(path, Some(field)) => {
                each(path, &|value| {
                    Some(if value.get(field).is_some() {
                        value
                    } else {
                        json!({*field: value})
                    })
                });
            }
            Self::Wrap(path, None) => each(path, &|value| {
                Some(if value.is_array() {
                    value
                } else {
                    json!([value])
                })
            }),
            Self::Unwrap(path, field) => each(path, &|value| match (value, field) {
                (Value::Object(mut fields), Some(field)) => fields.remove(*field),
                (Value::Array(items), None) => items.into_iter().next(),
                (other, _) => Some(other),
            }),
            Self::Flatten(path) => {
                each(path, &|value| {
                    value
                        .is_object()
                        .then(|| flatten(&value).into_iter().collect::<Value>())
                });
            }
            Self::KeepOnly(path, kept) => visit(&path.0, object, &mut |value| {
                value
                    .as_object_mut()
                    .into_iter()
                    .for_each(|fields| fields.retain(|name, _| kept.contains(name)));
            }),
            Self::Fill(path, default) => path.edit(object, &mut |value| {
                value.or_else(|| Some((*default).clone()))
            }),
            Self::Remove(path) => path.edit(object, &mut |_| None),
            Self::Move(from, to) => {
                if let Some((shared, from, to)) = fork(from, to) {
                    visit(shared, object, &mut |parent| {
                        take(parent, &from)
                            .into_iter()
                            .for_each(|it| set(parent, &to, it))
                    });
                }
            }
            Self::Builtin(builtin, forward) => builtin.apply(object, *forward),
            Self::Nothing => {}
        }
        is_whole
    }
}

/// Takes a field out, and with it the objects that held nothing else.
pub(crate) fn take(parent: &mut Value, names: &[&str]) -> Option<Value> {
    let (fields, (name, rest)) = (parent.as_object_mut()?, names.split_first()?);
    if rest.is_empty() {
        return fields.remove(*name);
    }
    let inner = fields.get_mut(*name)?;
    let taken = take(inner, rest)?;
    if inner.as_object().is_some_and(Map::is_empty) {
        fields.remove(*name);
    }
    Some(taken)
}
