//! The CEL types of schemas, and the sizes that the API server assumes for them when it estimates cost.

use super::syntax::field_names;
use crate::schema::{Additional, ListType, Schema, Type};

/// What a value without bounds is assumed to fill.
const REQUEST_BYTES: f64 = 3.0 * 1024.0 * 1024.0;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind<'s> {
    /// Known only when the rule runs.
    Dynamic,
    Bool,
    Int,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    /// With whether the order of items is ignored in comparisons.
    List(Box<Typed<'s>>, bool),
    Map(Box<Typed<'s>>),
    Object(&'s Schema),
    /// A type of one of Kubernetes' libraries, by the function that makes it.
    Library(&'static str),
    Optional(Box<Typed<'s>>),
}

/// A type, with the largest length that its values are assumed to have.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Typed<'s> {
    pub kind: Kind<'s>,
    pub size: f64,
}

impl<'s> Kind<'s> {
    pub fn sized(self, size: f64) -> Typed<'s> {
        Typed { kind: self, size }
    }

    pub fn scalar(self) -> Typed<'s> {
        self.sized(1.0)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Double)
    }

    /// Whether the two can stand on both sides of `==`.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(left, _), Self::List(right, _))
            | (Self::Map(left), Self::Map(right))
            | (Self::Optional(left), Self::Optional(right)) => left.kind.agrees_with(&right.kind),
            (Self::Object(left), Self::Object(right)) => std::ptr::eq(*left, *right),
            _ => *self == Self::Dynamic || *other == Self::Dynamic || self == other,
        }
    }
}

/// The type of `schema`, or `None` if rules can't see it.
pub(super) fn of(schema: &Schema) -> Option<Typed<'_>> {
    let fitting = |bound: Option<usize>, each: f64| {
        bound.map_or(((REQUEST_BYTES - 2.0) / each).floor(), |it| it as f64)
    };
    Some(match schema.kind? {
        Type::Boolean => Kind::Bool.sized(0.0),
        Type::Integer => Kind::Int.sized(0.0),
        Type::Number => Kind::Double.sized(0.0),
        Type::IntOrString => Kind::Dynamic.sized(fitting(
            schema.length.max.map(|it| it.saturating_mul(4)),
            1.0,
        )),
        Type::String => match schema.format.as_deref() {
            Some("byte") => Kind::Bytes.sized(fitting(schema.length.max, 1.0)),
            Some("duration") => Kind::Duration.sized(32.0),
            Some("date" | "datetime") => Kind::Timestamp.sized(32.0),
            _ => {
                let longest_entry = schema
                    .allowed
                    .iter()
                    .filter_map(|entry| entry.as_str())
                    .map(str::len)
                    .max();
                Kind::String.sized(fitting(
                    schema
                        .length
                        .max
                        .map(|it| it.saturating_mul(4))
                        .or(longest_entry),
                    1.0,
                ))
            }
        },
        Type::Array => Kind::List(
            Box::new(of(schema.item())?),
            schema.list_type != ListType::Atomic,
        )
        .sized(fitting(
            schema.item_count.max,
            fewest_bytes(schema.item()) + 1.0,
        )),
        Type::Object => match &schema.additional {
            Additional::Schema(values) => Kind::Map(Box::new(of(values)?)).sized(fitting(
                schema.property_count.max,
                fewest_bytes(values) + 6.0,
            )),
            _ => Kind::Object(schema).sized(0.0),
        },
    })
}

/// The format of a string that rules see as bytes, a time or a duration.
pub(super) fn parsed_format(schema: &Schema) -> Option<&str> {
    let format = schema.format.as_deref();
    format.filter(|name| matches!(*name, "byte" | "duration" | "date" | "datetime"))
}

/// The declared field that a rule reaches by `name`.
pub(super) fn field<'s>(schema: &'s Schema, name: &str) -> Option<(&'s str, &'s Schema)> {
    let plain = schema
        .properties
        .get_key_value(name)
        .filter(|_| !name.contains("__"));
    let is_escaped = |declared: &str| field_names(declared).any(|it| it == name);
    let escaped = || {
        schema
            .properties
            .iter()
            .find(|(declared, _)| is_escaped(declared))
    };
    let (declared, field) = plain.or_else(escaped)?;
    Some((declared, field))
}

/// How often a value of `schema` fits into a request.
pub(super) fn most_occurrences(schema: &Schema) -> f64 {
    (REQUEST_BYTES / (fewest_bytes(schema) + 1.0)).floor()
}

fn fewest_bytes(schema: &Schema) -> f64 {
    match (schema.kind, schema.format.as_deref()) {
        (Some(Type::Boolean), _) => 4.0,
        (Some(Type::String), Some("duration")) => 3.0,
        (Some(Type::String), Some("date")) => 12.0,
        (Some(Type::String), Some("datetime")) => 21.0,
        (Some(Type::String | Type::Array), _) => 2.0,
        (Some(Type::Object), _) => {
            let required = schema
                .required
                .iter()
                .filter_map(|name| Some((name, schema.properties.get(name)?)));
            let written = required.filter(|(_, field)| field.default.is_none());
            2.0 + written
                .map(|(name, field)| name.len() as f64 + fewest_bytes(field) + 4.0)
                .sum::<f64>()
        }
        _ => 1.0,
    }
}
