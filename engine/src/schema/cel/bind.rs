//! Ties rules to the types around them, and finds what the API server would refuse in them.

use serde_json::Value;

use super::checker::{self, Fault};
use super::types::{self, Kind};
use super::{Parsed, Rule, reads, syntax};
use crate::object::Object;
use crate::schema::structural::{Refusal, with_child};
use crate::schema::{Budget, Child, ListType, Schema};

/// The API server's limits on estimated cost: for a rule with all its repetitions, and for a schema.
const RULE_COST_LIMIT: f64 = 1e7;
const SCHEMA_COST_LIMIT: f64 = 1e8;
/// Our estimate is the API server's or a little more, so up to this factor over a limit a rule may still pass.
const COST_MARGIN: f64 = 1.5;

const REASONS: [&str; 4] = [
    "FieldValueInvalid",
    "FieldValueForbidden",
    "FieldValueRequired",
    "FieldValueDuplicate",
];

/// What the API server refuses in an entry of `x-kubernetes-validations`, apart from its expressions.
pub(in crate::schema) fn faults_of_entry(entry: &Value, schema: &Schema) -> Vec<&'static str> {
    let text = |key| entry.text(&[key]);
    let is_blank = |key| !text(key).is_empty() && text(key).trim().is_empty();
    let has_break = |key| text(key).trim().contains(['\n', '\r']);
    let reason = entry["reason"].as_str();
    let faults = [
        (
            is_blank("message") || is_blank("messageExpression"),
            "a rule's message is blank",
        ),
        (has_break("message"), "a rule's message has a line break"),
        (
            has_break("rule") && text("message").is_empty(),
            "a rule with a line break needs a message",
        ),
        (
            reason.is_some_and(|reason| !REASONS.contains(&reason)),
            "a rule's `reason` is unknown",
        ),
        (
            schema.at_field_path(text("fieldPath")).is_none(),
            "a rule's `fieldPath` leads to no declared field",
        ),
    ];
    let found = faults.into_iter().filter(|(found, _)| *found);
    found.map(|(_, reason)| reason).collect()
}

/// Binds every rule in `root`.
pub(in crate::schema) fn bind(root: &Schema, budget: &Budget, refusals: &mut Vec<Refusal>) {
    let mut binder = Binder {
        refusals,
        budget,
        total_cost: 0.0,
    };
    binder.node(root, &mut String::new(), Some(1.0), true);
    let total_cost = binder.total_cost;
    binder.limit("", "all rules together", total_cost, SCHEMA_COST_LIMIT);
}

struct Binder<'a> {
    refusals: &'a mut Vec<Refusal>,
    budget: &'a Budget,
    total_cost: f64,
}

/// Where a rule stands.
struct Site<'a> {
    schema: &'a Schema,
    path: &'a str,
    repeats: f64,
}

impl Binder<'_> {
    /// `repeats` is how often the node can occur, if every list and map above it is bounded.
    /// `correlated` is whether an update can pair the node with its previous value.
    fn node(&mut self, schema: &Schema, path: &mut String, repeats: Option<f64>, correlated: bool) {
        for rule in &schema.rules {
            let repeats = repeats.unwrap_or_else(|| types::most_occurrences(schema));
            self.rule(
                rule,
                &Site {
                    schema,
                    path,
                    repeats,
                },
                correlated,
            );
        }
        for (child, below) in schema.children() {
            let (bound, correlated) = match child {
                Child::Field(_) => (Some(1), correlated),
                Child::Value => (schema.property_count.max, correlated),
                Child::Item => (
                    schema.item_count.max,
                    correlated && matches!(schema.list_type, ListType::Map(_)),
                ),
            };
            let repeats = repeats
                .zip(bound)
                .map(|(repeats, bound)| repeats * bound as f64);
            with_child(path, child, |path| {
                self.node(below, path, repeats, correlated)
            });
        }
    }

    fn rule(&mut self, rule: &Rule, site: &Site<'_>, correlated: bool) {
        let name = rule.to_string();
        let mut refuse = |reason: &str| {
            self.refusals
                .push(Refusal::certain(site.path, format!("{name} {reason}")));
        };
        if rule.is_transition() && !correlated {
            refuse("uses oldSelf inside a list whose items have no keys");
        }
        if rule.optional_old_self.is_some() && !rule.is_transition() && rule.expression().is_some()
        {
            refuse("sets optionalOldSelf without using oldSelf");
        }
        if let Some(checked) = self.check(&name, &rule.parsed, Kind::Bool, rule, site) {
            self.charge(site.path, &name, checked.cost * site.repeats);
            if let Some(expression) = rule.expression()
                && checked.is_runnable
                && checked.cost < RULE_COST_LIMIT * COST_MARGIN
            {
                let reads = reads::of(expression, site.schema);
                if self.budget.hold(reads.bytes()) {
                    rule.reads.get_or_init(|| reads);
                }
            }
        }
        if let Some(message) = &rule.message_expression {
            let name = format!("the messageExpression of {name}");
            if let Some(checked) = self.check(&name, message, Kind::String, rule, site) {
                self.charge(site.path, &name, checked.cost);
            }
        }
    }

    fn check(
        &mut self,
        name: &str,
        parsed: &Parsed,
        result: Kind<'static>,
        rule: &Rule,
        site: &Site<'_>,
    ) -> Option<checker::Estimate> {
        let certain = |reason: &str| Refusal::certain(site.path, format!("{name} {reason}"));
        // Its cost is not known, but grows with these.
        let size = types::of(site.schema).map_or(1.0, |typed| typed.size.max(1.0));
        let doubtful = |reason: &str| {
            Refusal::doubtful(site.path, format!("{name} {reason}"), site.repeats * size)
        };
        let is_optional = rule.optional_old_self == Some(true);
        let refusal = match &parsed.syntax {
            Err(syntax::Error::Invalid) => certain("is not valid CEL"),
            Err(syntax::Error::TooLarge) => doubtful("is too large to check here"),
            Ok(expression) => match checker::check(expression, site.schema, is_optional, &result) {
                Ok(estimate) => return Some(estimate),
                Err(Fault::Invalid(reason)) => certain(&format!("does not compile: {reason}")),
                Err(Fault::Unsupported(what)) => {
                    doubtful(&format!("uses {what}, which is not checked here"))
                }
            },
        };
        self.refusals.push(Refusal {
            expression: parsed.spelling.clone(),
            ..refusal
        });
        None
    }

    fn charge(&mut self, path: &str, what: &str, cost: f64) {
        // What is refused by itself is not reported again with the total.
        self.total_cost += cost.min(RULE_COST_LIMIT);
        self.limit(path, what, cost, RULE_COST_LIMIT);
    }

    fn limit(&mut self, path: &str, what: &str, cost: f64, limit: f64) {
        if cost > limit {
            let certain = cost > limit * COST_MARGIN;
            let verb = if certain { "exceeds" } else { "may exceed" };
            let reason = format!(
                "the cost of {what} {verb} the limit; bound the lists, maps and strings that are read"
            );
            self.refusals.push(Refusal {
                certain,
                ..Refusal::doubtful(path, reason, cost)
            });
        }
    }
}
