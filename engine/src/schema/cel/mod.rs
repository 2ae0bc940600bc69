//! `x-kubernetes-validations`: parsing, what a rule reads, what it costs, and running it.

mod bind;
mod checker;
mod functions;
mod proof;
mod reads;
mod run;
mod syntax;
mod types;

use std::fmt;
use std::sync::{Arc, OnceLock};

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::operators::{LOGICAL_AND, LOGICAL_OR};
use serde_json::Value;

pub(super) use self::bind::{bind, faults_of_entry};
pub(crate) use self::reads::{Reach, Read, Reads, Use};
pub(super) use self::run::Subject;
use super::cache::Cache;
use super::{Budget, shortened};
use crate::object::Object;

/// About how many bytes a parsed rule takes for each character.
const PARSED_BYTES: usize = 80;

/// One rule.
#[derive(Debug)]
pub(crate) struct Rule {
    parsed: Arc<Parsed>,
    message: String,
    message_expression: Option<Arc<Parsed>>,
    optional_old_self: Option<bool>,
    /// Set by [`bind()`], and only if the rule can be run here as the API server runs it.
    reads: OnceLock<Reads>,
    /// That of the question for which it was read. Once that is cancelled, the rule no longer runs.
    budget: Budget,
}

/// What follows from the text of an expression alone.
#[derive(Debug)]
struct Parsed {
    source: String,
    syntax: Result<IdedExpr, syntax::Error>,
    /// The text without spacing, quotes and redundant brackets.
    spelling: String,
    uses_old_self: bool,
    program: OnceLock<run::Program>,
}

impl Parsed {
    fn shared(source: &str, budget: &Budget) -> Arc<Self> {
        static RECENT: Cache<Arc<Parsed>> = Cache::new(8 << 20);
        if budget.exhausted().is_some() {
            return Arc::new(Self::new(source, Err(syntax::Error::TooLarge)));
        }
        RECENT.get(source, || {
            let bytes = source.len().min(syntax::MAX_LENGTH) * PARSED_BYTES;
            budget.hold(bytes);
            (Arc::new(Self::new(source, syntax::parse(source))), bytes)
        })
    }

    fn new(source: &str, syntax: Result<IdedExpr, syntax::Error>) -> Self {
        let expression = syntax.as_ref().ok();
        Self {
            source: source.to_owned(),
            spelling: expression.map_or_else(|| source.to_owned(), syntax::spell),
            uses_old_self: expression.is_some_and(|it| syntax::mentions(it, "oldSelf")),
            program: OnceLock::new(),
            syntax,
        }
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.parsed.spelling == other.parsed.spelling
            && self.runs_on_create() == other.runs_on_create()
    }
}

/// As its author describes it, and the start of its text.
impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.parsed.source.split_whitespace().collect();
        let source = words.join(" ");
        match self.message.trim() {
            "" => write!(out, "the rule {}", shortened(&source, 200)),
            message => write!(
                out,
                "the rule \"{}\" ({})",
                shortened(message, 200),
                shortened(&source, 80)
            ),
        }
    }
}

impl Rule {
    /// Reads an entry of `x-kubernetes-validations`.
    pub(super) fn new(entry: &Value, budget: &Budget) -> Option<Self> {
        let message_expression =
            Some(entry.text(&["messageExpression"])).filter(|it| !it.trim().is_empty());
        Some(Self {
            parsed: Parsed::shared(entry["rule"].as_str()?, budget),
            message: entry.text(&["message"]).to_owned(),
            message_expression: message_expression.map(|it| Parsed::shared(it, budget)),
            optional_old_self: entry["optionalOldSelf"].as_bool(),
            reads: OnceLock::new(),
            budget: budget.clone(),
        })
    }

    fn expression(&self) -> Option<&IdedExpr> {
        self.parsed.syntax.as_ref().ok()
    }

    /// Whether the rule compares an object with its previous state.
    pub fn is_transition(&self) -> bool {
        self.parsed.uses_old_self
    }

    pub fn runs_on_create(&self) -> bool {
        !self.is_transition() || self.optional_old_self == Some(true)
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
        let Some(expression) = self.expression() else {
            return others.into_iter().any(|other| other == self);
        };
        let given: Vec<Vec<String>> = others
            .filter_map(Rule::expression)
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
