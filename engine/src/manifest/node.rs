//! A YAML document as it is written, and what kubectl makes of it where that is not what YAML says.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::json_number;

const MERGE: &str = "<<";

/// A value, with its place in the text.
pub(super) struct Node {
    content: Content,
    bytes: Range<usize>,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// In the order of the text.
    Map(Vec<(String, Node)>),
}

impl Node {
    /// An error names the cause.
    pub fn into_json(self, text: &str) -> Result<Value, String> {
        match self.content {
            Content::Scalar(Value::String(read)) => string(read, text, self.bytes),
            Content::Scalar(value) => Ok(value),
            Content::List(items) => items.into_iter().map(|item| item.into_json(text)).collect(),
            Content::Map(entries) => {
                let mut fields = Map::new();
                for (key, node) in entries {
                    match node.into_json(text)? {
                        value if key == MERGE => merge(&mut fields, value)?,
                        value => drop(fields.insert(key, value)),
                    }
                }
                Ok(fields.into())
            }
        }
    }
}

/// To kubectl, a merge overrides the keys that stand before it.
fn merge(fields: &mut Map<String, Value>, source: Value) -> Result<(), String> {
    match source {
        Value::Object(more) => fields.extend(more),
        Value::Array(sources) => sources
            .into_iter()
            .rev()
            .try_for_each(|source| merge(fields, source))?,
        _ => return Err(format!("`{MERGE}` takes a map or a list of maps")),
    }
    Ok(())
}

/// To kubectl, `1_000.5` is a number, and `123e4567`, which is too large for one, is text.
fn string(read: String, text: &str, bytes: Range<usize>) -> Result<Value, String> {
    let is_tagged = text.get(..bytes.start).is_some_and(|before| {
        let mut words = before.split_whitespace().rev();
        words
            .find(|word| !word.starts_with('&'))
            .is_some_and(|word| word.ends_with("!!str"))
    });
    let written = text
        .get(bytes)
        .filter(|it| !is_tagged && it.starts_with(|first: char| "+-.0123456789".contains(first)));
    let Some(written) = written else {
        return Ok(read.into());
    };
    if [".inf", "-.inf", ".nan"].contains(&read.as_str()) {
        let is_numeral = written.contains(|it: char| it.is_ascii_digit());
        return if is_numeral {
            Ok(written.into())
        } else {
            Err(format!("`{written}` is not a finite number"))
        };
    }
    let number = written
        .contains('_')
        .then(|| written.replace('_', "").parse::<f64>().ok())
        .flatten();
    Ok(number
        .filter(|it| it.is_finite())
        .map_or(read.into(), json_number))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Content>::deserialize(source)?;
        let [start, length] = [defined.span().byte_offset(), defined.span().byte_len()].map(|it| {
            it.and_then(|it| usize::try_from(it).ok())
                .unwrap_or_default()
        });
        Ok(Self {
            content: value,
            bytes: start..start + length,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(AnyContent)
    }
}

struct AnyContent;

macro_rules! scalars {
    ($($method:ident($kind:ty) => $convert:expr,)*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar($convert(value)))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyContent {
    type Value = Content;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a YAML value")
    }

    scalars! {
        visit_bool(bool) => Value::from,
        visit_i64(i64) => Value::from,
        visit_u64(u64) => Value::from,
        visit_i128(i128) => |it| json_number(it as f64),
        visit_u128(u128) => |it| json_number(it as f64),
        visit_f64(f64) => json_number,
        visit_str(&str) => Value::from,
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Content::Map)
    }
}
