//! Spells out what the API server assumes about resources, so that nothing else needs a special case.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::parse::Reader;
use super::structural::{Place, Refusal, check_defaults};
use super::{Budget, Schema, Type, cel};

pub(super) const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

/// The resource that a schema describes.
pub(crate) struct Root<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
}

/// The fields of an embedded resource. Its metadata goes through Go's `ObjectMeta`.
static EMBEDDED: LazyLock<Schema> = LazyLock::new(|| {
    let string = json!({"type": "string"});
    let integer = json!({"type": "integer", "minimum": 0});
    let time = json!({"type": "string", "format": "date-time"});
    let records = json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let label = json!({"type": "string", "maxLength": 63, "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"});
    let mut schema = constant(
        json!({"type": "object", "required": ["apiVersion", "kind"], "properties": {
            "apiVersion": {"type": "string", "minLength": 1, "pattern": "^[^/]*(/[^/]*)?$"},
            "kind": {"type": "string", "maxLength": 63, "pattern": "^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$"},
            "metadata": {"type": "object", "properties": {
                "name": {"type": "string", "pattern": "^[^/%]*$", "not": {"enum": [".", ".."]}},
                "generateName": {"type": "string", "pattern": "^[^/%]*$"},
                "namespace": {"type": "string", "maxLength": 63, "pattern": format!("^({DNS_LABEL})?$")},
                "labels": {"type": "object", "additionalProperties": label},
                "annotations": {"type": "object", "additionalProperties": string},
                "finalizers": {"type": "array", "items": {"type": "string", "minLength": 1}},
                "uid": string, "resourceVersion": string, "selfLink": string,
                "generation": integer, "deletionGracePeriodSeconds": integer,
                "creationTimestamp": time, "deletionTimestamp": time,
                "ownerReferences": records, "managedFields": records,
            }},
        }}),
    );
    schema
        .properties
        .entry("metadata".to_owned())
        .or_default()
        .omits_empty = true;
    schema
});

fn constant(source: Value) -> Schema {
    Reader::default().read(&source, Place::Field)
}

impl Root<'_> {
    fn fields(&self) -> Schema {
        let name = format!(r"^{DNS_LABEL}(\.{DNS_LABEL})*$");
        constant(
            json!({"type": "object", "required": ["apiVersion", "kind", "metadata"], "properties": {
                "apiVersion": {"type": "string", "enum": [self.api_version]},
                "kind": {"type": "string", "enum": [self.kind]},
                "metadata": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "required": ["name"],
                    "properties": {
                        "name": {"type": "string", "maxLength": 253, "pattern": name},
                        "generateName": {"type": "string", "maxLength": 253, "pattern": format!(r"^({DNS_LABEL}\.)*{DNS_LABEL}-*$")},
                    }},
            }}),
        )
    }
}

impl Schema {
    /// Reads the schema of one version of a CRD, with the reasons for which the API server would refuse it.
    pub(crate) fn compile(
        source: &Value,
        root: &Root<'_>,
        budget: &Budget,
    ) -> (Schema, Vec<Refusal>) {
        let mut reader = Reader {
            budget: budget.clone(),
            ..Reader::default()
        };
        let mut schema = reader.read(source, Place::Root);
        let mut refusals = reader.refusals;
        schema.embedded = false;
        schema.spell_out();
        schema.restrict(&root.fields());
        cel::bind(&schema, budget, &mut refusals);
        check_defaults(&schema, budget, &mut String::new(), &mut refusals);
        (schema, refusals)
    }

    /// Adds what a scale subresource demands of the field at `names`, wherever an object has it.
    pub(crate) fn demand(&mut self, names: &[&str], demand: &Value) {
        let Some((name, rest)) = names.split_first() else {
            return self
                .all_of
                .push(Reader::default().read(demand, Place::Field));
        };
        // Branches don't see a null, so only the parent can refuse it.
        let takes_it = |field: &&mut Schema| match rest {
            [] => !field.nullable,
            _ => field.kind == Some(Type::Object),
        };
        if let Some(field) = self.properties.get_mut(*name).filter(takes_it) {
            return field.demand(rest, demand);
        }
        if self.field(name).is_some() {
            let nest = |inner, name: &&str| json!({"type": "object", "nullable": true, "properties": {*name: inner}});
            self.demand(&[], &names.iter().rev().fold(demand.clone(), nest));
        }
    }

    fn spell_out(&mut self) {
        if let (true, Some(items)) = (self.preserves_unknown, &mut self.items) {
            items.preserves_unknown = true;
        }
        self.children_mut().for_each(Schema::spell_out);
        if self.embedded {
            self.restrict(&EMBEDDED);
        }
    }

    /// Adds the fields of `implicit`. Where both describe a field, both descriptions hold.
    fn restrict(&mut self, implicit: &Schema) {
        for (name, field) in &implicit.properties {
            match self.properties.get_mut(name) {
                Some(own) if !field.properties.is_empty() => {
                    own.preserves_unknown = field.preserves_unknown;
                    own.omits_empty = field.omits_empty;
                    own.restrict(field);
                }
                Some(own)
                    if *own
                        != (Schema {
                            kind: field.kind,
                            ..Schema::default()
                        }) =>
                {
                    own.all_of.push(field.clone());
                }
                _ => {
                    self.properties.insert(name.clone(), field.clone());
                }
            }
        }
        self.required.extend(implicit.required.iter().cloned());
        self.required.sort();
        self.required.dedup();
    }
}
