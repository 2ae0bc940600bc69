//! Pruning and defaulting.

use serde_json::Value;

use super::Schema;

impl Schema {
    /// Drops undeclared fields and nulls that can't stay. Returns whether there was an undeclared field.
    pub(crate) fn prune(&self, value: &mut Value) -> bool {
        if self.preserves_unknown && self.is_implied() {
            return false;
        }
        let mut undeclared = false;
        match value {
            Value::Object(fields) => fields.retain(|key, field| {
                let Some(schema) = self.field(key) else {
                    undeclared = true;
                    return false;
                };
                undeclared |= schema.prune(field);
                match field {
                    Value::Null => schema.nullable || schema.default.is_some(),
                    _ => !(self.omits_empty && is_empty(field)),
                }
            }),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| undeclared |= self.item().prune(item)),
            _ => {}
        }
        undeclared
    }

    /// Fills absent fields, and nulls that can't stay, with their defaults.
    pub(crate) fn apply_defaults(&self, value: &mut Value) {
        if self.is_implied() {
            return;
        }
        if let (true, false, Some(default)) = (value.is_null(), self.nullable, &self.default) {
            *value = default.clone();
        }
        match value {
            Value::Object(fields) => {
                for (name, schema) in &self.properties {
                    if let Some(default) = &schema.default {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                for (key, field) in fields {
                    if let Some(schema) = self.field(key) {
                        schema.apply_defaults(field);
                    }
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.item().apply_defaults(item)),
            _ => {}
        }
    }

    /// Prunes, then defaults. Returns whether there was an undeclared field.
    pub(crate) fn normalize(&self, value: &mut Value) -> bool {
        let undeclared = self.prune(value);
        self.apply_defaults(value);
        undeclared
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
