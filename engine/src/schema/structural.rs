//! What makes the API server refuse a schema.

use serde_json::Value;

use super::parse::Reader;
use super::pattern::PatternError;
use super::validate::Check;
use super::{Additional, Budget, Child, ListType, Outcome, Schema, Type, cel};
use crate::object::Object;

/// A reason for which the API server won't take a CRD.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub path: String,
    pub reason: String,
    /// False where only the API server can tell.
    pub certain: bool,
    /// The CEL that it is about, in full.
    pub expression: String,
    /// The estimated cost, or what the cost grows with.
    pub cost: f64,
}

impl Refusal {
    pub fn certain(path: &str, reason: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            reason: reason.into(),
            certain: true,
            expression: String::new(),
            cost: 0.0,
        }
    }

    pub fn doubtful(path: &str, reason: impl Into<String>, cost: f64) -> Self {
        Self {
            certain: false,
            cost,
            ..Self::certain(path, reason)
        }
    }

    /// Whether an API server that has let `other` pass will let this pass too.
    pub fn is_no_worse_than(&self, other: &Self) -> bool {
        let is_same = match self.expression.as_str() {
            "" => self.reason == other.reason,
            expression => expression == other.expression && self.certain == other.certain,
        };
        self.path == other.path && is_same && self.cost <= other.cost
    }
}

/// Where a schema stands, which decides what it may say.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Root,
    Field,
    /// In or below `allOf`, `anyOf`, `oneOf` or `not`.
    Branch,
}

const UNSUPPORTED: [&str; 6] = [
    "$ref",
    "id",
    "additionalItems",
    "patternProperties",
    "definitions",
    "dependencies",
];
const NOT_IN_BRANCHES: [&str; 6] = [
    "type",
    "additionalProperties",
    "default",
    "title",
    "description",
    "nullable",
];

impl Reader {
    /// Checks one node, whose children have been checked.
    pub(super) fn check_structure(&mut self, schema: &Schema, source: &Value, place: Place) {
        for (keyword, value) in source
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            let keyword = keyword.as_str();
            if UNSUPPORTED.contains(&keyword) || (keyword == "uniqueItems" && value == true) {
                self.refuse(format!("CRDs don't support `{keyword}`"));
            } else if keyword == "x-kubernetes-preserve-unknown-fields" && value == false {
                self.refuse(format!("`{keyword}` must be true or left out"));
            } else if place == Place::Branch
                && (NOT_IN_BRANCHES.contains(&keyword) || keyword.starts_with("x-kubernetes-"))
                && (value != false || keyword == "default")
                && value != ""
            {
                self.refuse(format!(
                    "`{keyword}` is not allowed inside allOf, anyOf, oneOf or not"
                ));
            }
        }
        if let Some(Err(PatternError::Invalid(reason))) =
            schema.pattern.as_ref().map(|it| it.translated())
        {
            self.refuse(format!(
                "the pattern is not a Go regular expression: {reason}"
            ));
        }
        if place != Place::Branch {
            self.check_type(schema, source, place);
            self.check_list(schema, source);
            for entry in source.list(&["x-kubernetes-validations"]) {
                let faults = cel::faults_of_entry(entry, schema);
                faults.into_iter().for_each(|reason| self.refuse(reason));
            }
            if place == Place::Root {
                self.check_root(schema);
            }
        }
    }

    fn check_all<const N: usize>(&mut self, faults: [(bool, &str); N]) {
        for (_, reason) in faults.into_iter().filter(|(found, _)| *found) {
            self.refuse(reason);
        }
    }

    fn check_type(&mut self, schema: &Schema, source: &Value, place: Place) {
        let is_object = schema.kind == Some(Type::Object);
        let is_resource = schema.embedded || place == Place::Root;
        let mistyped = |name, kind| {
            schema
                .properties
                .get(name)
                .is_some_and(|field| field.kind != Some(kind))
        };
        self.check_all([
            (
                schema.kind.is_none() && !schema.preserves_unknown,
                "`type` is missing",
            ),
            (
                schema.kind == Some(Type::Array) && schema.items.is_none(),
                "an array needs `items`",
            ),
            (
                schema.kind == Some(Type::IntOrString) && schema.preserves_unknown,
                "int-or-string can't preserve unknown fields",
            ),
            (
                !schema.properties.is_empty()
                    && matches!(
                        schema.additional,
                        Additional::Forbidden | Additional::Schema(_)
                    ),
                "`properties` and `additionalProperties` exclude each other",
            ),
            (
                !source["x-kubernetes-map-type"].is_null() && !is_object,
                "only an object can have a map type",
            ),
            (
                schema.embedded && !is_object,
                "an embedded resource must be an object",
            ),
            (
                schema.embedded && !schema.preserves_unknown && schema.properties.is_empty(),
                "an embedded resource needs properties or preserved unknown fields",
            ),
            (
                is_resource && schema.additional != Additional::Unset,
                "a resource can't be a map",
            ),
            (
                is_resource
                    && (mistyped("apiVersion", Type::String)
                        || mistyped("kind", Type::String)
                        || mistyped("metadata", Type::Object)),
                "apiVersion, kind or metadata has the wrong type",
            ),
            (
                schema
                    .branches()
                    .any(|branch| branch.properties.contains_key("metadata")),
                "`metadata` is not allowed inside allOf, anyOf, oneOf or not",
            ),
        ]);
    }

    fn check_list(&mut self, schema: &Schema, source: &Value) {
        let items = schema.item();
        self.check_all([
            (
                !source["x-kubernetes-list-type"].is_null() && schema.kind != Some(Type::Array),
                "only an array can have a list type",
            ),
            (
                source.list(&["x-kubernetes-list-map-keys"]).is_empty()
                    == matches!(schema.list_type, ListType::Map(_)),
                "list type `map` and list map keys need each other",
            ),
            (
                schema.list_type != ListType::Atomic && items.nullable,
                "items of a set or map list can't be nullable",
            ),
            (
                schema.list_type == ListType::Set
                    && ((items.kind == Some(Type::Object) && !items.atomic_map)
                        || items.list_type != ListType::Atomic),
                "items of a set must be atomic",
            ),
        ]);
        let ListType::Map(keys) = &schema.list_type else {
            return;
        };
        for (index, key) in keys.iter().enumerate() {
            let reason = match items.properties.get(key) {
                None => "a list map key must be a property of the items",
                Some(_) if keys[..index].contains(key) => "a list map key is named twice",
                Some(field) if matches!(field.kind, Some(Type::Object | Type::Array)) => {
                    "a list map key must be a scalar"
                }
                Some(field) if field.nullable => "a list map key can't be nullable",
                Some(field) if field.default.is_none() && !items.required.contains(key) => {
                    "a list map key must be required or have a default"
                }
                Some(_) => continue,
            };
            self.refusals
                .push(Refusal::certain(&format!("{}[*].{key}", self.path), reason));
        }
    }

    fn check_root(&mut self, schema: &Schema) {
        let restricts_metadata = schema.properties.get("metadata").is_some_and(|metadata| {
            let bare = Schema {
                kind: metadata.kind,
                properties: metadata.properties.clone(),
                ..Schema::default()
            };
            *metadata != bare
                || metadata
                    .properties
                    .keys()
                    .any(|name| name != "name" && name != "generateName")
        });
        self.check_all([
            (
                schema.kind.is_some_and(|kind| kind != Type::Object),
                "the root must be an object",
            ),
            (schema.nullable, "the root can't be nullable"),
            (
                ["apiVersion", "kind", "metadata"]
                    .iter()
                    .filter_map(|name| schema.properties.get(*name))
                    .any(has_default),
                "apiVersion, kind and metadata can't have defaults",
            ),
            (
                restricts_metadata,
                "of metadata, only name and generateName can be restricted",
            ),
        ]);
        for branch in schema.branches() {
            self.check_declared(branch, schema, "");
        }
    }

    /// The API server checks this for the branches of the root only.
    fn check_declared(&mut self, branch: &Schema, declared: &Schema, path: &str) {
        for inner in branch.branches() {
            self.check_declared(inner, declared, path);
        }
        for (child, restricted) in branch.children() {
            let path = format!("{path}{child}");
            match declared.child(child).filter(|schema| !schema.is_implied()) {
                Some(declared) => self.check_declared(restricted, declared, &path),
                None => self.refusals.push(Refusal::certain(
                    &path,
                    "named in a branch, but not declared",
                )),
            }
        }
    }
}

fn has_default(schema: &Schema) -> bool {
    schema.default.is_some() || schema.children().any(|(_, below)| has_default(below))
}

/// Every default must survive pruning and be valid as it is written. The API server checks neither the defaults of
/// maps' values nor that items differ.
pub(super) fn check_defaults(
    schema: &Schema,
    budget: &Budget,
    path: &mut String,
    refusals: &mut Vec<Refusal>,
) {
    if let Some(default) = &schema.default
        && budget.spend(0)
    {
        if schema.prune(&mut default.clone()) {
            refusals.push(Refusal::certain(
                path,
                "the default has fields that the schema doesn't declare",
            ));
        }
        let mut issues = schema.validate(default);
        issues.retain(|issue| !matches!(issue.check, Check::Unique(_)));
        if let Some(issue) = issues.iter().find(|issue| issue.outcome == Outcome::Failed) {
            refusals.push(Refusal::certain(
                path,
                format!("the default is invalid: {}", issue.check),
            ));
        } else if issues
            .iter()
            .any(|issue| issue.outcome == Outcome::Unchecked)
        {
            let reason = format!(
                "the default {} can't be checked here",
                super::listed([default].into_iter())
            );
            refusals.push(Refusal::doubtful(path, reason, 0.0));
        }
    }
    for (child, below) in schema
        .children()
        .filter(|(child, _)| !matches!(child, Child::Value))
    {
        with_child(path, child, |path| {
            check_defaults(below, budget, path, refusals)
        });
    }
}

/// Runs `visit` with `child` appended to `path`.
pub(super) fn with_child(path: &mut String, child: Child<'_>, visit: impl FnOnce(&mut String)) {
    use std::fmt::Write;
    let parent = path.len();
    let _ = write!(path, "{child}");
    visit(path);
    path.truncate(parent);
}
