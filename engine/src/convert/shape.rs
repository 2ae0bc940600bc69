//! What steps do to a schema: from the old schema, one that takes every converted object.

use serde_json::Value;

use super::link::Link;
use super::step::{Action, Scalar, fork};
use crate::schema::cel::Reach;
use crate::schema::{Additional, ListType, Pattern, Schema, Size, Type};
use crate::selector::{Segment, Selector};

fn typed(kind: Type) -> Schema {
    Schema {
        kind: Some(kind),
        ..Schema::default()
    }
}

fn kind_of(scalar: Scalar) -> Type {
    match scalar {
        Scalar::String => Type::String,
        Scalar::Integer => Type::Integer,
        Scalar::Number => Type::Number,
        Scalar::Boolean => Type::Boolean,
    }
}

fn exactly(value: &Value) -> Schema {
    let kinds = [
        Type::Object,
        Type::Array,
        Type::String,
        Type::Integer,
        Type::Number,
        Type::Boolean,
    ];
    let kind = kinds.into_iter().find(|kind| kind.admits(value));
    Schema {
        kind,
        allowed: vec![value.clone()],
        preserves_unknown: true,
        ..Schema::default()
    }
}

/// The declared schema at `segments`.
pub(crate) fn node<'a>(schema: &'a Schema, segments: &[Segment]) -> Option<&'a Schema> {
    segments
        .iter()
        .try_fold(schema, |schema, segment| match segment {
            Segment::Field(name) => schema.properties.get(name),
            Segment::Items => schema.items.as_deref(),
            Segment::Values => schema.other_fields().filter(|it| !it.is_implied()),
        })
}

/// The schema at `segments`, for changing. The conditions above it that look that way no longer hold.
fn open<'a>(schema: &'a mut Schema, segments: &[Segment]) -> Option<&'a mut Schema> {
    segments
        .iter()
        .try_fold(schema, |schema, segment| match segment {
            Segment::Field(name) => {
                forget_conditions(schema, name);
                if let (false, Additional::Schema(values)) =
                    (schema.properties.contains_key(name), &schema.additional)
                {
                    schema.properties.insert(name.clone(), (**values).clone());
                }
                schema.properties.get_mut(name)
            }
            Segment::Items => schema.items.as_deref_mut(),
            Segment::Values => {
                if let Additional::Schema(values) = &mut schema.additional {
                    Some(&mut **values)
                } else {
                    None
                }
            }
        })
}

fn forget_conditions(schema: &mut Schema, field: &str) {
    let reads_it = |path: &[Reach]| {
        path.first()
            .is_none_or(|first| *first == Reach::Field(field.to_owned()))
    };
    schema.rules.retain(|rule| {
        rule.reads()
            .is_some_and(|reads| !reads.all.iter().any(|read| reads_it(&read.path)))
    });
    fn names(branch: &Schema, field: &str) -> bool {
        branch.properties.contains_key(field)
            || branch.required.iter().any(|it| it == field)
            || branch.branches().any(|it| names(it, field))
    }
    if schema.branches().any(|branch| names(branch, field)) {
        (schema.all_of, schema.any_of, schema.one_of, schema.not) = Default::default();
    }
}

/// Takes a field out. Returns its schema and whether every object has it.
fn take(parent: &mut Schema, names: &[&str]) -> Option<(Schema, bool)> {
    let (name, rest) = names.split_first()?;
    forget_conditions(parent, name);
    let is_required = parent.required.iter().any(|it| it == name);
    let taken = if rest.is_empty() {
        let field = parent
            .properties
            .remove(*name)
            .or_else(|| parent.other_fields().cloned())?;
        let is_there = is_required || field.default.is_some();
        (field, is_there)
    } else {
        let inner = parent.properties.get_mut(*name)?;
        let (field, is_there) = take(inner, rest)?;
        let keeps_something = !inner.required.is_empty();
        if inner.properties.is_empty() && inner.other_fields().is_none() {
            parent.properties.remove(*name);
        }
        if keeps_something {
            return Some((field, is_there && is_required));
        }
        (field, is_there && is_required)
    };
    parent.required.retain(|it| it != name);
    Some(taken)
}

fn put(parent: &mut Schema, names: &[&str], field: Schema, is_required: bool) {
    let Some((name, rest)) = names.split_first() else {
        return;
    };
    if is_required && !parent.required.iter().any(|it| it == name) {
        parent.required.push((*name).to_owned());
        parent.required.sort();
    }
    if rest.is_empty() {
        parent.properties.insert((*name).to_owned(), field);
    } else {
        let inner = parent.properties.entry((*name).to_owned());
        // An object that a move creates holds at least what was moved.
        let created = || Schema {
            property_count: Size { min: 1, max: None },
            ..typed(Type::Object)
        };
        put(inner.or_insert_with(created), rest, field, is_required);
    }
}

fn with_parent(schema: &mut Schema, path: &Selector, change: impl FnOnce(&mut Schema, &str)) {
    if let Some((Segment::Field(name), parents)) = path.0.split_last()
        && let Some(parent) = open(schema, parents)
    {
        change(parent, name);
    }
}

impl Action<'_> {
    /// `target` is the schema at the end of the way. Only it can say what text holds once it is parsed.
    pub(crate) fn reshape(&self, schema: &mut Schema, target: &Schema) {
        let mut replace = |path: &Selector, change: &dyn Fn(Schema) -> Schema| {
            if let Some(node) = open(schema, &path.0) {
                let nullable = node.nullable;
                *node = Schema {
                    nullable,
                    ..change(std::mem::take(node))
                };
            }
        };
        match self {
            Self::Stringify(path) => replace(path, &|_| Schema {
                length: Size { min: 2, max: None },
                ..typed(Type::String)
            }),
            Self::Parse(path) => {
                replace(path, &|old| node(target, &path.0).cloned().unwrap_or(old))
            }
            Self::Retype(path, from, to) => replace(path, &|old| Schema {
                allowed: old
                    .allowed
                    .iter()
                    .filter_map(|entry| to.cast(entry))
                    .collect(),
                default: old.default.as_ref().and_then(|default| to.cast(default)),
                pattern: match (from, to) {
                    (Scalar::Integer, Scalar::String) => {
                        Some(Pattern::new("^(0|-?[1-9][0-9]{0,18})$"))
                    }
                    (Scalar::Boolean, Scalar::String) => Some(Pattern::new("^(true|false)$")),
                    _ => None,
                },
                minimum: old.minimum.filter(|_| *to != Scalar::String),
                maximum: old.maximum.filter(|_| *to != Scalar::String),
                ..typed(kind_of(*to))
            }),
            Self::Map(path, pairs) => replace(path, &|mut old| {
                for value in old.allowed.iter_mut().chain(&mut old.default) {
                    pairs
                        .iter()
                        .find(|(from, _)| value == from)
                        .into_iter()
                        .for_each(|(_, to)| *value = (*to).into());
                }
                old
            }),
            Self::Wrap(path, Some(field)) => replace(path, &|old| {
                let mut wrapper = typed(Type::Object);
                put(
                    &mut wrapper,
                    &[field],
                    Schema {
                        default: None,
                        nullable: false,
                        ..old
                    },
                    true,
                );
                wrapper
            }),
            Self::Wrap(path, None) => replace(path, &|old| Schema {
                items: Some(Box::new(Schema {
                    default: None,
                    nullable: false,
                    ..old
                })),
                item_count: Size {
                    min: 1,
                    max: Some(1),
                },
                list_type: ListType::Atomic,
                ..typed(Type::Array)
            }),
            Self::Unwrap(path, field) => {
                replace(path, &|old| {
                    field
                        .map_or(Some(old.item()), |field| old.field(field))
                        .unwrap_or(&old)
                        .clone()
                });
            }
            Self::Flatten(path) => {
                replace(path, &|_| Schema {
                    additional: Additional::Schema(Box::new(typed(Type::String))),
                    ..typed(Type::Object)
                });
            }
            Self::KeepOnly(path, kept) => replace(path, &|mut old| {
                old.properties.retain(|name, _| kept.contains(name));
                old.required.retain(|name| kept.contains(name));
                Schema {
                    preserves_unknown: false,
                    ..old
                }
            }),
            Self::Fill(path, value) => with_parent(schema, path, |parent, name| {
                let field = parent
                    .field(name)
                    .cloned()
                    .unwrap_or_else(|| exactly(value));
                put(parent, &[name], field, true);
            }),
            Self::Remove(path) => {
                with_parent(schema, path, |parent, name| drop(take(parent, &[name])))
            }
            Self::Move(from, to) => {
                if let Some((shared, from, to)) = fork(from, to)
                    && let Some(parent) = open(schema, shared)
                    && let Some((field, is_required)) = take(parent, &from)
                {
                    put(
                        parent,
                        &to,
                        Schema {
                            default: None,
                            ..field
                        },
                        is_required,
                    );
                }
            }
            Self::Builtin(builtin, _) if !builtin.0.reshapes.is_empty() => {
                let path = Vec::from_iter(
                    builtin
                        .0
                        .reshapes
                        .iter()
                        .map(|name| Segment::Field((*name).to_owned())),
                );
                if let (Some(status), Some(wanted)) = (open(schema, &path), node(target, &path)) {
                    let error = status.properties.remove_entry("error");
                    status.properties =
                        wanted.properties.clone().into_iter().chain(error).collect();
                }
            }
            Self::Builtin(..) | Self::Nothing => {}
        }
    }

    /// Whether `schema` has the shape that this leads to; `None` if that doesn't show.
    fn led_to(&self, schema: &Schema) -> Option<bool> {
        let at = |path: &Selector| node(schema, &path.0);
        let has_kind = |path, kind| at(path).map(|it| it.kind == Some(kind));
        match self {
            Self::Move(from, to) => {
                (at(from).is_some() != at(to).is_some()).then(|| at(to).is_some())
            }
            Self::Stringify(path) => has_kind(path, Type::String),
            Self::Retype(path, _, to) => has_kind(path, kind_of(*to)),
            Self::Wrap(path, Some(field)) => at(path).map(|it| it.properties.contains_key(*field)),
            Self::Wrap(path, None) => has_kind(path, Type::Array),
            Self::Map(path, pairs) => at(path).filter(|it| !it.allowed.is_empty()).map(|it| {
                !pairs
                    .iter()
                    .any(|(from, _)| it.allowed.iter().any(|it| it == from))
            }),
            Self::Remove(path) => Some(at(path).is_none()),
            Self::Flatten(path) => {
                at(path).map(|it| matches!(it.additional, Additional::Schema(_)))
            }
            _ => None,
        }
    }
}

impl Link {
    /// Whether `schema` shows that it has this link's new shape.
    pub(crate) fn shows_in(&self, schema: &Schema) -> bool {
        let shown = |step: &super::step::Step| {
            step.action(true)
                .led_to(schema)
                .or_else(|| step.action(false).led_to(schema).map(|old| !old))
        };
        match &self.marker {
            Some(marker) => node(schema, &marker.0).is_some(),
            None => self.steps.iter().find_map(shown).unwrap_or(false),
        }
    }
}
