//! `x-kubernetes-validations`: parsing, what a rule reads, what it costs, and running it.

mod checker;
mod reads;
mod run;
mod syntax;
mod types;

use std::sync::OnceLock;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::operators::{LOGICAL_AND, LOGICAL_OR};

pub(crate) use self::reads::{Reach, Read, Reads, Use};
use super::structural::{Refusal, with_child};
use super::{Child, ListType, Schema};

/// The API server's limits on estimated cost: for a rule with all its repetitions, and for a schema.
const RULE_COST_LIMIT: f64 = 1e7;
const SCHEMA_COST_LIMIT: f64 = 1e8;
/// Our estimate follows the API server's, but is trusted only beyond this factor from a limit.
const COST_MARGIN: f64 = 1.5;

/// One rule.
#[derive(Debug)]
pub(crate) struct Rule {
    source: String,
    optional_old_self: bool,
    syntax: Result<IdedExpr, syntax::Error>,
    /// The rule without spacing, quotes and redundant brackets.
    spelling: String,
    uses_old_self: bool,
    /// Set by [`bind`], and only if the rule can be run here as the API server runs it.
    reads: OnceLock<Reads>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.spelling == other.spelling && self.optional_old_self == other.optional_old_self
    }
}

impl Rule {
    pub(super) fn new(source: &str, optional_old_self: bool) -> Self {
        let syntax = syntax::parse(source);
        let (spelling, uses_old_self) = match &syntax {
            Ok(expression) => (
                syntax::spell(expression),
                syntax::mentions(expression, "oldSelf"),
            ),
            Err(_) => (source.to_owned(), false),
        };
        Self {
            source: source.to_owned(),
            optional_old_self,
            syntax,
            spelling,
            uses_old_self,
            reads: OnceLock::new(),
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the rule compares an object with its previous state.
    pub fn is_transition(&self) -> bool {
        self.uses_old_self
    }

    pub fn runs_on_create(&self) -> bool {
        !self.uses_old_self || self.optional_old_self
    }

    /// What the rule looks at; `None` if it can't be run here.
    pub fn reads(&self) -> Option<&Reads> {
        self.reads.get()
    }

    /// Whether running the rule on one value of each class that it distinguishes settles it for all values.
    pub fn is_decidable(&self) -> bool {
        self.reads().is_some_and(|reads| reads.decidable)
    }

    /// Whether the text alone shows that this rule holds wherever all of `others` do.
    pub fn follows_from<'a>(&self, others: impl Iterator<Item = &'a Rule> + Clone) -> bool {
        let Ok(expression) = &self.syntax else {
            return others.into_iter().any(|other| other == self);
        };
        let given: Vec<Vec<String>> = others
            .filter_map(|other| other.syntax.as_ref().ok())
            .flat_map(|other| syntax::operands(other, LOGICAL_AND))
            .map(alternatives)
            .collect();
        syntax::operands(expression, LOGICAL_AND)
            .into_iter()
            .map(alternatives)
            .all(|needed| {
                given
                    .iter()
                    .any(|given| given.iter().all(|one| needed.contains(one)))
            })
    }
}

fn alternatives(expression: &IdedExpr) -> Vec<String> {
    syntax::operands(expression, LOGICAL_OR)
        .into_iter()
        .map(syntax::spell)
        .collect()
}

/// Ties every rule in `root` to the types around it, and adds what the API server would refuse.
pub(super) fn bind(root: &Schema, refusals: &mut Vec<Refusal>) {
    let mut binder = Binder {
        refusals,
        total_cost: 0.0,
    };
    binder.node(root, &mut String::new(), Some(1.0), true);
    binder.limit(
        "",
        "all rules together",
        binder.total_cost,
        SCHEMA_COST_LIMIT,
    );
}

struct Binder<'a> {
    refusals: &'a mut Vec<Refusal>,
    total_cost: f64,
}

impl Binder<'_> {
    /// `repeats` is how often the node can occur, if every list and map above it is bounded.
    /// `correlated` is whether an update can pair the node with its previous value.
    fn node(&mut self, schema: &Schema, path: &mut String, repeats: Option<f64>, correlated: bool) {
        for rule in &schema.rules {
            let repeats = repeats.unwrap_or_else(|| types::most_occurrences(schema));
            self.rule(rule, schema, path, repeats, correlated);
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

    fn rule(&mut self, rule: &Rule, schema: &Schema, path: &str, repeats: f64, correlated: bool) {
        let name = format!("the rule {}", rule.source);
        let mut refuse = |certain, reason: &str| {
            self.refusals.push(Refusal {
                path: path.to_owned(),
                reason: format!("{name} {reason}"),
                certain,
            });
        };
        let expression = match &rule.syntax {
            Ok(expression) => expression,
            Err(syntax::Error::Invalid) => return refuse(true, "is not valid CEL"),
            Err(syntax::Error::TooLarge) => return refuse(false, "is too large to check here"),
        };
        if rule.uses_old_self && !correlated {
            refuse(true, "uses oldSelf inside a list whose items have no keys");
        }
        if rule.optional_old_self && !rule.uses_old_self {
            refuse(true, "sets optionalOldSelf without using oldSelf");
        }
        match checker::check(expression, schema, rule.optional_old_self) {
            Err(checker::Fault::Invalid(reason)) => {
                refuse(true, &format!("does not compile: {reason}"))
            }
            Err(checker::Fault::Unsupported(what)) => {
                refuse(false, &format!("uses {what}, which is not checked here"))
            }
            Ok(cost) => {
                self.total_cost += cost * repeats;
                self.limit(path, &name, cost * repeats, RULE_COST_LIMIT);
                if cost < RULE_COST_LIMIT * COST_MARGIN {
                    rule.reads.get_or_init(|| reads::of(expression, schema));
                }
            }
        }
    }

    fn limit(&mut self, path: &str, what: &str, cost: f64, limit: f64) {
        if cost * COST_MARGIN > limit {
            let certain = cost > limit * COST_MARGIN;
            let verb = if certain { "exceeds" } else { "may exceed" };
            let reason = format!(
                "the cost of {what} {verb} the limit; bound the lists, maps and strings that are read"
            );
            self.refusals.push(Refusal {
                path: path.to_owned(),
                reason,
                certain,
            });
        }
    }
}
