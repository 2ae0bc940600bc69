//! Prunes, defaults and validates an object as the API server does on create.

pub(crate) mod budget;
mod cache;
pub(crate) mod cel;
mod field_path;
pub(crate) mod format;
mod implicit;
mod normalize;
mod parse;
pub(crate) mod pattern;
mod structural;
mod validate;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

pub use self::budget::{Budget, Exhausted, Limits};
pub(crate) use self::cel::Rule;
pub(crate) use self::implicit::Root;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::structural::Refusal;
pub(crate) use self::validate::{Check, Issue, Outcome};
use crate::path::{Path, Step};

/// The `type` of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
    IntOrString,
}

/// What `additionalProperties` says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Additional {
    #[default]
    Unset,
    Allowed,
    Forbidden,
    Schema(Box<Schema>),
}

/// What makes the items of a list distinct.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ListType {
    #[default]
    Atomic,
    Set,
    Map(Vec<String>),
}

/// A `minimum` or a `maximum`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub value: f64,
    pub exclusive: bool,
}

/// Bounds on a length or a count, both inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Size {
    pub min: usize,
    pub max: Option<usize>,
}

impl Size {
    /// The sizes just inside and just outside the bounds.
    pub fn edges(self) -> impl Iterator<Item = usize> {
        let lower = self.min.checked_sub(1).map(|below| [below, self.min]);
        lower
            .into_iter()
            .chain(self.max.map(|max| [max, max.saturating_add(1)]))
            .flatten()
    }
}

/// One node of a CRD's schema, without what has no effect on objects, such as descriptions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub(crate) kind: Option<Type>,
    pub(crate) nullable: bool,
    pub(crate) default: Option<Value>,
    /// In the order of [`Self::sort_entries`].
    pub(crate) allowed: Vec<Value>,
    pub(crate) format: Option<String>,
    pub(crate) pattern: Option<Pattern>,
    pub(crate) length: Size,
    pub(crate) minimum: Option<Limit>,
    pub(crate) maximum: Option<Limit>,
    pub(crate) multiple_of: Option<f64>,
    pub(crate) items: Option<Box<Schema>>,
    pub(crate) item_count: Size,
    pub(crate) list_type: ListType,
    pub(crate) properties: BTreeMap<String, Schema>,
    pub(crate) additional: Additional,
    pub(crate) required: Vec<String>,
    pub(crate) property_count: Size,
    pub(crate) atomic_map: bool,
    pub(crate) preserves_unknown: bool,
    pub(crate) embedded: bool,
    /// Empty fields are dropped, as in the metadata of an embedded resource.
    pub(crate) omits_empty: bool,
    pub(crate) all_of: Vec<Schema>,
    pub(crate) any_of: Vec<Schema>,
    pub(crate) one_of: Vec<Schema>,
    pub(crate) not: Option<Box<Schema>>,
    pub(crate) rules: Vec<Arc<Rule>>,
}

/// Stands for what lies below `x-kubernetes-preserve-unknown-fields`: anything, kept whole.
static PRESERVED: LazyLock<Schema> = LazyLock::new(|| Schema {
    nullable: true,
    preserves_unknown: true,
    ..Schema::default()
});
/// Stands for what lies below `additionalProperties: true`: anything, but objects lose their fields.
static UNDESCRIBED: LazyLock<Schema> = LazyLock::new(|| Schema {
    nullable: true,
    ..Schema::default()
});

impl Schema {
    /// The schema of the field `key`, or `None` if that field is pruned.
    pub(crate) fn field(&self, key: &str) -> Option<&Schema> {
        self.properties.get(key).or_else(|| self.other_fields())
    }

    /// The schema of the fields that `properties` doesn't name, or `None` if they are pruned.
    pub(crate) fn other_fields(&self) -> Option<&Schema> {
        match &self.additional {
            Additional::Schema(values) => Some(values),
            Additional::Allowed | Additional::Forbidden => Some(&UNDESCRIBED),
            Additional::Unset => self.preserves_unknown.then(|| &*PRESERVED),
        }
    }

    /// The schema of an array's items.
    pub(crate) fn item(&self) -> &Schema {
        match &self.items {
            Some(items) => items,
            None if self.preserves_unknown => &PRESERVED,
            None => &UNDESCRIBED,
        }
    }

    /// Whether this node stands for a part of the object that the CRD says nothing about.
    pub(crate) fn is_implied(&self) -> bool {
        std::ptr::eq(self, &*PRESERVED) || std::ptr::eq(self, &*UNDESCRIBED)
    }

    pub(crate) fn below(&self, step: &Step) -> Option<&Schema> {
        match step {
            Step::Key(key) => self.field(key),
            Step::Index(_) => Some(self.item()),
        }
    }

    pub(crate) fn at(&self, path: &Path) -> Option<&Schema> {
        path.0.iter().try_fold(self, Schema::below)
    }

    /// The direct branches of `allOf`, `anyOf`, `oneOf` and `not`.
    pub(crate) fn branches(&self) -> impl Iterator<Item = &Schema> {
        self.all_of
            .iter()
            .chain(&self.any_of)
            .chain(&self.one_of)
            .chain(self.not.as_deref())
    }

    /// The declared nodes one level down, each with its step as findings spell it.
    pub(crate) fn children(&self) -> impl Iterator<Item = (Child<'_>, &Schema)> {
        let values = match &self.additional {
            Additional::Schema(values) => Some((Child::Value, &**values)),
            _ => None,
        };
        let fields = self
            .properties
            .iter()
            .map(|(name, field)| (Child::Field(name), field));
        fields
            .chain(values)
            .chain(self.items.as_deref().map(|items| (Child::Item, items)))
    }

    pub(crate) fn child(&self, child: Child<'_>) -> Option<&Schema> {
        match child {
            Child::Field(name) => self.field(name),
            Child::Value => self.other_fields(),
            Child::Item => Some(self.item()),
        }
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Schema> {
        let values = match &mut self.additional {
            Additional::Schema(values) => Some(&mut **values),
            _ => None,
        };
        self.properties
            .values_mut()
            .chain(values)
            .chain(self.items.as_deref_mut())
    }

    /// Orders the entries of every enum, so that equal enums compare equal and an entry is quickly found.
    pub(crate) fn sort_entries(&mut self) {
        self.sort_own_entries();
        self.children_mut().for_each(Schema::sort_entries);
    }

    fn sort_own_entries(&mut self) {
        self.allowed.sort_by(|left, right| {
            let by_text = || left.to_string().cmp(&right.to_string());
            entry_key(left).cmp(&entry_key(right)).then_with(by_text)
        });
    }

    /// Whether the enum has this very entry.
    pub(crate) fn lists(&self, value: &Value) -> bool {
        match entry_key(value) {
            (None, None) => self.allowed.contains(value),
            key => self.allowed.binary_search_by_key(&key, entry_key).is_ok(),
        }
    }

    /// This schema as it acts on an object that passes through storage: it prunes and defaults only.
    pub(crate) fn shape(&self) -> Schema {
        let boxed = |schema: &Schema| Box::new(schema.shape());
        Schema {
            nullable: self.nullable,
            default: self.default.clone(),
            preserves_unknown: self.preserves_unknown,
            omits_empty: self.omits_empty,
            items: self.items.as_deref().map(boxed),
            properties: self
                .properties
                .iter()
                .map(|(name, field)| (name.clone(), field.shape()))
                .collect(),
            additional: match &self.additional {
                Additional::Schema(values) => Additional::Schema(boxed(values)),
                Additional::Unset => Additional::Unset,
                Additional::Allowed | Additional::Forbidden => Additional::Allowed,
            },
            ..Schema::default()
        }
    }
}

fn entry_key(entry: &Value) -> (Option<&str>, Option<i64>) {
    (entry.as_str(), entry.as_i64())
}

/// The start of `text`, for a message.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first of `values`, for a message.
pub(crate) fn listed<'a>(mut values: impl Iterator<Item = &'a Value>) -> String {
    let shown = values.by_ref().take(20);
    let shown: Vec<_> = shown.map(|it| shortened(&it.to_string(), 80)).collect();
    let more = if values.next().is_some() { ", ..." } else { "" };
    shown.join(", ") + more
}

/// A step from a schema to one of the schemas in it.
#[derive(Clone, Copy)]
pub(crate) enum Child<'a> {
    Field(&'a str),
    Value,
    Item,
}

impl std::fmt::Display for Child<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Field(name) => write!(out, ".{name}"),
            Self::Value => out.write_str(".*"),
            Self::Item => out.write_str("[*]"),
        }
    }
}
