//! Reads an `openAPIV3Schema`.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::structural::{Place, Refusal};
use super::{Additional, Budget, Child, Limit, ListType, Pattern, Rule, Schema, Size, Type};
use crate::object::Object;

/// Reads schemas and collects what the API server would refuse in them.
#[derive(Default)]
pub(super) struct Reader {
    pub path: String,
    pub refusals: Vec<Refusal>,
    pub budget: Budget,
}

impl Reader {
    pub fn refuse(&mut self, reason: impl Into<String>) {
        self.refusals.push(Refusal::certain(&self.path, reason));
    }

    pub fn read(&mut self, source: &Value, place: Place) -> Schema {
        let mut schema = Schema::default();
        let Some(keywords) = source.as_object() else {
            self.refuse("a schema must be an object");
            return schema;
        };
        let inner = |declared| {
            if place == Place::Branch {
                Place::Branch
            } else {
                declared
            }
        };
        for (keyword, value) in keywords.iter().filter(|(_, value)| !value.is_null()) {
            let read = match keyword.as_str() {
                "properties" => value.as_object().map(|fields| {
                    for (name, field) in fields {
                        let field = self.below(Child::Field(name), field, inner(Place::Field));
                        schema.properties.insert(name.clone(), field);
                    }
                }),
                "items" => {
                    schema.items = Some(Box::new(self.below(
                        Child::Item,
                        value,
                        inner(Place::Field),
                    )));
                    Some(())
                }
                "additionalProperties" => {
                    schema.additional = match value {
                        Value::Bool(true) => Additional::Allowed,
                        Value::Bool(false) => Additional::Forbidden,
                        _ => Additional::Schema(Box::new(self.below(
                            Child::Value,
                            value,
                            inner(Place::Field),
                        ))),
                    };
                    Some(())
                }
                "allOf" => self
                    .branches(value)
                    .map(|branches| schema.all_of = branches),
                // The one place where a branch may have a type, and there it only restates int-or-string.
                "anyOf" if is_int_or_string(value) => {
                    let typed = |kind| Schema {
                        kind: Some(kind),
                        ..Schema::default()
                    };
                    if source["x-kubernetes-int-or-string"] != true {
                        schema.any_of = vec![typed(Type::Integer), typed(Type::String)];
                    }
                    Some(())
                }
                "anyOf" => self
                    .branches(value)
                    .map(|branches| schema.any_of = branches),
                "oneOf" => self
                    .branches(value)
                    .map(|branches| schema.one_of = branches),
                "not" => {
                    schema.not = Some(Box::new(self.read(value, Place::Branch)));
                    Some(())
                }
                "x-kubernetes-validations" => self.rules(value).map(|rules| schema.rules = rules),
                _ => read_keyword(&mut schema, keyword, value, keywords),
            };
            if read.is_none() {
                self.refuse(format!("`{keyword}` has a value that it can't take"));
            }
        }
        if source["x-kubernetes-int-or-string"] == true {
            schema.kind = Some(Type::IntOrString);
        }
        self.check_structure(&schema, source, place);
        schema
    }

    fn below(&mut self, child: Child<'_>, source: &Value, place: Place) -> Schema {
        use std::fmt::Write;
        let parent = self.path.len();
        let _ = write!(self.path, "{child}");
        let schema = self.read(source, place);
        self.path.truncate(parent);
        schema
    }

    fn rules(&self, entries: &Value) -> Option<Vec<Arc<Rule>>> {
        let read = |entry| Rule::new(entry, &self.budget).map(Arc::new);
        entries.as_array()?.iter().map(read).collect()
    }

    fn branches(&mut self, value: &Value) -> Option<Vec<Schema>> {
        Some(
            value
                .as_array()?
                .iter()
                .map(|branch| self.read(branch, Place::Branch))
                .collect(),
        )
    }
}

fn is_int_or_string(any_of: &Value) -> bool {
    let only = |branch: &Value, kind: &str| {
        branch["type"] == kind && branch.as_object().map(Map::len) == Some(1)
    };
    matches!(any_of.list(&[]), [first, second] if only(first, "integer") && only(second, "string"))
}

/// Reads a keyword that holds no schema. `None` means that its value is malformed.
fn read_keyword(
    schema: &mut Schema,
    keyword: &str,
    value: &Value,
    all: &Map<String, Value>,
) -> Option<()> {
    let count = || {
        value
            .as_i64()
            .map(|count| usize::try_from(count).unwrap_or(0))
    };
    let text = || {
        value
            .as_str()
            .map(|text| Some(text).filter(|text| !text.is_empty()))
    };
    let limit = |flag| {
        Some(Limit {
            value: value.as_f64()?,
            exclusive: all.get(flag) == Some(&true.into()),
        })
    };
    let bound = |size: &mut Size| {
        count().map(|count| {
            if keyword.starts_with("min") {
                size.min = count
            } else {
                size.max = Some(count)
            }
        })
    };
    match keyword {
        "type" => {
            schema.kind = match value.as_str()? {
                "object" => Some(Type::Object),
                "array" => Some(Type::Array),
                "string" => Some(Type::String),
                "integer" => Some(Type::Integer),
                "number" => Some(Type::Number),
                "boolean" => Some(Type::Boolean),
                "" => None,
                _ => return None,
            }
        }
        "nullable" => schema.nullable = value.as_bool()?,
        "default" => schema.default = Some(value.clone()),
        "enum" => {
            schema.allowed = value.as_array()?.clone();
            schema.sort_own_entries();
        }
        "format" => schema.format = text()?.map(|name| name.replace('-', "")),
        "pattern" => schema.pattern = text()?.map(Pattern::new),
        "minLength" | "maxLength" => bound(&mut schema.length)?,
        "minItems" | "maxItems" => bound(&mut schema.item_count)?,
        "minProperties" | "maxProperties" => bound(&mut schema.property_count)?,
        "minimum" => schema.minimum = Some(limit("exclusiveMinimum")?),
        "maximum" => schema.maximum = Some(limit("exclusiveMaximum")?),
        "exclusiveMinimum" | "exclusiveMaximum" | "uniqueItems" | "x-kubernetes-int-or-string" => {
            value.as_bool()?;
        }
        "multipleOf" => schema.multiple_of = Some(value.as_f64()?),
        "required" => {
            schema.required = strings(value)?;
            schema.required.sort();
            schema.required.dedup();
        }
        "x-kubernetes-preserve-unknown-fields" => schema.preserves_unknown = value.as_bool()?,
        "x-kubernetes-embedded-resource" => schema.embedded = value.as_bool()?,
        "x-kubernetes-map-type" => {
            schema.atomic_map = match value.as_str()? {
                "atomic" => true,
                "granular" => false,
                _ => return None,
            }
        }
        "x-kubernetes-list-type" => {
            schema.list_type = match value.as_str()? {
                "atomic" => ListType::Atomic,
                "set" => ListType::Set,
                "map" => ListType::Map(
                    all.get("x-kubernetes-list-map-keys")
                        .and_then(strings)
                        .unwrap_or_default(),
                ),
                _ => return None,
            }
        }
        _ => {}
    }
    Some(())
}

fn strings(value: &Value) -> Option<Vec<String>> {
    value
        .as_array()?
        .iter()
        .map(|item| item.as_str().map(str::to_owned))
        .collect()
}
