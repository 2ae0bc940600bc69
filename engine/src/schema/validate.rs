//! Validation, with the API server's own arithmetic, and a third outcome for what can't be evaluated here.

use std::collections::HashSet;
use std::fmt;

use serde_json::{Map, Number, Value};

use super::cel::Subject;
use super::format::Format;
use super::{Additional, Limit, ListType, Pattern, Rule, Schema, Size, Type, listed, shortened};
use crate::path::{Path, Trail};

/// How a check ended, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Held,
    Unchecked,
    Failed,
}

impl From<bool> for Outcome {
    fn from(held: bool) -> Self {
        if held { Self::Held } else { Self::Failed }
    }
}

impl From<Option<bool>> for Outcome {
    fn from(held: Option<bool>) -> Self {
        held.map_or(Self::Unchecked, Self::from)
    }
}

/// A check that did not hold, or any rule that was run.
#[derive(Debug, PartialEq)]
pub(crate) struct Issue<'s> {
    pub path: Path,
    pub check: Check<'s>,
    pub outcome: Outcome,
}

/// One demand of a schema. Its text never quotes the object, which may hold credentials.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Check<'s> {
    Type(Type),
    Enum(&'s [Value]),
    Minimum(Limit),
    Maximum(Limit),
    MultipleOf(f64),
    AtLeast(usize, &'static str),
    AtMost(usize, &'static str),
    Pattern(&'s Pattern),
    Format(&'s str),
    Required,
    Forbidden,
    Unique(&'s ListType),
    Branches(&'static str),
    Rule(&'s Rule),
}

impl fmt::Display for Check<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_equal = |limit: &Limit| if limit.exclusive { "" } else { "=" };
        match self {
            Self::Type(Type::IntOrString) => write!(out, "must be an integer or a string"),
            Self::Type(kind) => write!(
                out,
                "must be of type {}",
                format!("{kind:?}").to_lowercase()
            ),
            Self::Enum(values) => write!(out, "must be one of {}", listed(values.iter())),
            Self::Minimum(limit) => write!(out, "must be >{} {}", or_equal(limit), limit.value),
            Self::Maximum(limit) => write!(out, "must be <{} {}", or_equal(limit), limit.value),
            Self::MultipleOf(factor) => write!(out, "must be a multiple of {factor}"),
            Self::AtLeast(count, unit) => write!(out, "must have {count} or more {unit}"),
            Self::AtMost(count, unit) => write!(out, "must have {count} or fewer {unit}"),
            Self::Pattern(pattern) => {
                write!(out, "must match {}", shortened(pattern.source(), 300))
            }
            Self::Format(name) => write!(out, "must have the format {name}"),
            Self::Required => write!(out, "must be set"),
            Self::Forbidden => write!(out, "must not be set"),
            Self::Unique(ListType::Map(keys)) => {
                write!(out, "must not repeat a key ({})", keys.join(", "))
            }
            Self::Unique(_) => write!(out, "must not repeat an item"),
            Self::Branches(keyword) => write!(out, "must satisfy `{keyword}`"),
            Self::Rule(rule) => write!(out, "must satisfy {rule}"),
        }
    }
}

impl Schema {
    /// Validates a value that has been pruned and defaulted.
    pub(crate) fn validate(&self, value: &Value) -> Vec<Issue<'_>> {
        let mut issues = Issues(Vec::new());
        issues.value(self, value, &Trail::Root);
        issues.0
    }

    /// How `value` fares under one rule of this node.
    pub(crate) fn outcome_of(&self, rule: &Rule, value: &Value) -> Outcome {
        Subject::new(self, value).passes(rule).into()
    }

    /// The worst outcome of validating `value`.
    pub(crate) fn outcome(&self, value: &Value) -> Outcome {
        self.validate(value)
            .iter()
            .map(|issue| issue.outcome)
            .max()
            .unwrap_or(Outcome::Held)
    }
}

impl ListType {
    /// What must differ between the items of such a list.
    pub(crate) fn identity(&self, item: &Value) -> Option<String> {
        match self {
            Self::Atomic => None,
            Self::Set => Some(item.to_string()),
            Self::Map(keys) => Some(keys.iter().map(|key| format!("{},", item[key])).collect()),
        }
    }
}

impl Type {
    pub(crate) fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Integer | Self::IntOrString, Value::Number(number)) => {
                number.is_i64() || number.as_f64().is_some_and(is_whole)
            }
            (Self::Object, Value::Object(_))
            | (Self::Array, Value::Array(_))
            | (Self::String | Self::IntOrString, Value::String(_))
            | (Self::Number, Value::Number(_))
            | (Self::Boolean, Value::Bool(_)) => true,
            _ => false,
        }
    }
}

/// The API server's test: a positive number may lie a billionth above a whole one.
fn is_whole(number: f64) -> bool {
    let floor = number.floor();
    number.abs() < 9_007_199_254_740_992.0
        && (number == floor || (floor > 0.0 && (number - floor) / (number + floor) < 1e-9))
}

/// The API server converts a value to the type of the enum entry first, so 1.5 passes for 1.
fn is_entry(schema: &Schema, value: &Value) -> bool {
    let cut = value.as_f64().filter(|_| !value.is_i64());
    !value.is_null()
        && (schema.lists(value) || cut.is_some_and(|it| schema.lists(&(it as i64).into())))
}

struct Issues<'s>(Vec<Issue<'s>>);

impl<'s> Issues<'s> {
    fn check(&mut self, at: &Trail<'_>, check: Check<'s>, outcome: impl Into<Outcome>) {
        let outcome = outcome.into();
        if outcome != Outcome::Held || matches!(check, Check::Rule(_)) {
            self.0.push(Issue {
                path: at.path(),
                check,
                outcome,
            });
        }
    }

    fn value(&mut self, schema: &'s Schema, value: &Value, at: &Trail<'_>) {
        if schema.is_implied() {
            return;
        }
        if let Some(kind) = schema.kind
            && !(kind.admits(value) || (value.is_null() && schema.nullable))
        {
            return self.check(at, Check::Type(kind), false);
        }
        if !schema.allowed.is_empty() {
            self.check(at, Check::Enum(&schema.allowed), is_entry(schema, value));
        }
        match value {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::Number(number) => self.number(schema, number, at),
            Value::String(text) => self.string(schema, text, at),
            Value::Array(items) => self.array(schema, items, at),
            Value::Object(fields) => self.object(schema, fields, at),
        }
        self.branches(schema, value, at);
        let subject = Subject::new(schema, value);
        for rule in schema.rules.iter().filter(|rule| rule.runs_on_create()) {
            self.check(at, Check::Rule(rule), subject.passes(rule));
        }
    }

    /// For an integer value, the API server cuts the fraction off bounds and factors.
    fn number(&mut self, schema: &Schema, number: &Number, at: &Trail<'_>) {
        let float = number.as_f64().unwrap_or_default();
        let within = |limit: Limit, side| {
            let order = number.as_i64().map_or(float.total_cmp(&limit.value), |it| {
                it.cmp(&(limit.value as i64))
            });
            order == side || (order.is_eq() && !limit.exclusive)
        };
        if let Some(limit) = schema.minimum {
            self.check(
                at,
                Check::Minimum(limit),
                within(limit, std::cmp::Ordering::Greater),
            );
        }
        if let Some(limit) = schema.maximum {
            self.check(
                at,
                Check::Maximum(limit),
                within(limit, std::cmp::Ordering::Less),
            );
        }
        if let Some(factor) = schema.multiple_of {
            let divides = match number.as_i64() {
                Some(whole) => factor >= 1.0 && whole % factor as i64 == 0,
                None if factor < 1.0 => factor > 0.0 && is_whole(1.0 / factor * float),
                None => is_whole(float / factor),
            };
            self.check(at, Check::MultipleOf(factor), divides);
        }
    }

    fn size(&mut self, bounds: Size, size: usize, unit: &'static str, at: &Trail<'_>) {
        self.check(at, Check::AtLeast(bounds.min, unit), size >= bounds.min);
        if let Some(max) = bounds.max {
            self.check(at, Check::AtMost(max, unit), size <= max);
        }
    }

    fn string(&mut self, schema: &'s Schema, text: &str, at: &Trail<'_>) {
        if schema.length != Size::default() {
            self.size(schema.length, text.chars().count(), "characters", at);
        }
        if let Some(pattern) = &schema.pattern {
            self.check(at, Check::Pattern(pattern), pattern.matches(text));
        }
        if let Some(name) = &schema.format
            && let Some(format) = Format::named(name)
        {
            self.check(at, Check::Format(name), format.admits(text));
        }
    }

    fn array(&mut self, schema: &'s Schema, items: &[Value], at: &Trail<'_>) {
        self.size(schema.item_count, items.len(), "items", at);
        let mut seen = HashSet::new();
        let distinct = items
            .iter()
            .filter_map(|item| schema.list_type.identity(item))
            .all(|id| seen.insert(id));
        self.check(at, Check::Unique(&schema.list_type), distinct);
        for (index, item) in items.iter().enumerate() {
            self.value(schema.item(), item, &Trail::Index(at, index));
        }
    }

    fn object(&mut self, schema: &'s Schema, fields: &Map<String, Value>, at: &Trail<'_>) {
        self.size(schema.property_count, fields.len(), "fields", at);
        for name in &schema.required {
            self.check(
                &Trail::Key(at, name),
                Check::Required,
                fields.contains_key(name),
            );
        }
        for (key, field) in fields {
            let at = Trail::Key(at, key);
            match schema.field(key) {
                _ if schema.additional == Additional::Forbidden => {
                    self.check(&at, Check::Forbidden, false)
                }
                Some(below) => self.value(below, field, &at),
                None => {}
            }
        }
    }

    fn branches(&mut self, schema: &'s Schema, value: &Value, at: &Trail<'_>) {
        for branch in &schema.all_of {
            self.value(branch, value, at);
        }
        if let Some(best) = schema
            .any_of
            .iter()
            .map(|branch| branch.outcome(value))
            .min()
        {
            self.check(at, Check::Branches("anyOf"), best);
        }
        if !schema.one_of.is_empty() {
            let outcomes: Vec<_> = schema
                .one_of
                .iter()
                .map(|branch| branch.outcome(value))
                .collect();
            let count = |wanted| {
                outcomes
                    .iter()
                    .filter(|outcome| **outcome == wanted)
                    .count()
            };
            let exactly_one = match (count(Outcome::Held), count(Outcome::Unchecked)) {
                (held, 0) => Some(held == 1),
                (2.., _) => Some(false),
                _ => None,
            };
            self.check(at, Check::Branches("oneOf"), exactly_one);
        }
        if let Some(branch) = &schema.not {
            let outcome = branch.outcome(value);
            let negated = (outcome != Outcome::Unchecked).then_some(outcome == Outcome::Failed);
            self.check(at, Check::Branches("not"), negated);
        }
    }
}
