//! Which parts of a value a rule looks at, and which distinctions it makes there.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{ComprehensionExpr, Expr, operators as op};
use serde_json::Value;

use super::syntax::{literal, mentions, parts};
use super::types::{self, Kind};
use crate::schema::{Limit, Pattern, Schema, Size, Type};

/// One step from `self` towards what is read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reach {
    Field(String),
    /// Each item of a list or value of a map.
    Element,
}

/// What a rule does with a part.
#[derive(Debug, PartialEq)]
pub(crate) enum Use {
    /// Asks only whether it is there.
    Presence,
    /// Tells the values that pass this schema from those that don't.
    Test(Box<Schema>),
    /// Anything else, such as arithmetic or comparing it with another part.
    Free,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Read {
    pub path: Vec<Reach>,
    pub usage: Use,
}

#[derive(Debug)]
pub(crate) struct Reads {
    pub all: Vec<Read>,
    /// The result depends on nothing but presence and tests.
    pub decidable: bool,
}

impl Reads {
    /// About how much memory they take.
    pub(super) fn bytes(&self) -> usize {
        let tests = self
            .all
            .iter()
            .filter(|read| matches!(read.usage, Use::Test(_)));
        tests.count() * size_of::<Schema>()
    }
}

/// How many of its constants are tried for the parts that a rule uses freely.
const MAX_HINTS: usize = 64;

pub(super) fn of(rule: &IdedExpr, schema: &Schema) -> Reads {
    let this = Part {
        path: Vec::new(),
        schema,
    };
    let mut finder = Finder {
        variables: vec![("self", Some(this))],
        reads: Vec::new(),
        literals: Vec::new(),
    };
    finder.condition(rule);
    let Finder {
        mut reads,
        literals,
        ..
    } = finder;
    // Where nothing is proved, the rule's own constants are the likeliest values to break it.
    let mut free = Vec::new();
    for read in reads.iter().filter(|read| matches!(read.usage, Use::Free)) {
        if !free.contains(&read.path) {
            free.push(read.path.clone());
        }
    }
    let hints = literals
        .iter()
        .flat_map(|constant| free.iter().map(move |path| (path, constant)));
    for (path, constant) in hints.take(MAX_HINTS) {
        let tests = value_tests(constant)
            .into_iter()
            .chain(size_tests(constant));
        reads.extend(tests.map(|test| Read {
            path: path.clone(),
            usage: Use::Test(Box::new(test)),
        }));
    }
    Reads {
        all: reads,
        decidable: free.is_empty(),
    }
}

#[derive(Clone)]
struct Part<'s> {
    path: Vec<Reach>,
    schema: &'s Schema,
}

impl<'s> Part<'s> {
    fn below(&self, reach: Reach, schema: &'s Schema) -> Self {
        Self {
            path: self.path.iter().cloned().chain([reach]).collect(),
            schema,
        }
    }

    fn field(&self, name: &str) -> Option<Self> {
        let (name, schema) = types::field(self.schema, name)
            .or_else(|| Some((name, self.schema.other_fields()?)))?;
        Some(self.below(Reach::Field(name.to_owned()), schema))
    }

    fn element(&self) -> Option<Self> {
        let schema = if self.is_list() {
            self.schema.item()
        } else {
            self.schema.other_fields()?
        };
        Some(self.below(Reach::Element, schema))
    }

    fn is_list(&self) -> bool {
        self.schema.kind == Some(Type::Array)
    }
}

struct Finder<'e, 's> {
    /// A loop variable stands for no part if it runs over keys or a computed list.
    variables: Vec<(&'e str, Option<Part<'s>>)>,
    reads: Vec<Read>,
    literals: Vec<Value>,
}

impl<'e, 's> Finder<'e, 's> {
    fn part(&self, expression: &IdedExpr) -> Option<Part<'s>> {
        match &expression.expr {
            Expr::Ident(name) => self
                .variables
                .iter()
                .rfind(|(variable, _)| variable == name)?
                .1
                .clone(),
            Expr::Select(select) if !select.test => {
                self.part(&select.operand)?.field(&select.field)
            }
            Expr::Call(call) => match (call.func_name.as_str(), &parts(expression)[..]) {
                (op::INDEX | op::OPT_INDEX, [operand, key]) => {
                    self.part(operand)?.field(literal(key)?.as_str()?)
                }
                ("orValue", [operand, fallback]) => {
                    literal(fallback).and_then(|_| self.part(operand))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn read(&mut self, part: &Part<'_>, usage: Use) {
        let read = Read {
            path: part.path.clone(),
            usage,
        };
        if !self.reads.contains(&read) {
            self.reads.push(read);
        }
    }

    fn test(&mut self, part: &Part<'_>, tests: Vec<Schema>) -> Option<()> {
        // Bytes, times and durations are strings in the object, but not to the rule.
        if matches!(
            types::of(part.schema)?.kind,
            Kind::Bytes | Kind::Duration | Kind::Timestamp
        ) {
            return None;
        }
        tests
            .into_iter()
            .filter(|test| *test != Schema::default())
            .for_each(|test| self.read(part, Use::Test(Box::new(test))));
        Some(())
    }

    fn condition(&mut self, expression: &'e IdedExpr) {
        if self.classified(expression).is_none() {
            self.free(expression);
        }
    }

    fn conditions(&mut self, expressions: Vec<&'e IdedExpr>) -> Option<()> {
        expressions
            .into_iter()
            .for_each(|expression| self.condition(expression));
        Some(())
    }

    /// Records the reads of a condition that is made of presence checks and tests.
    fn classified(&mut self, expression: &'e IdedExpr) -> Option<()> {
        if !self
            .variables
            .iter()
            .any(|(variable, _)| mentions(expression, variable))
        {
            return Some(()); // a constant, or a loop's running result
        }
        if let Some(part) = self.part(expression) {
            return (part.schema.kind == Some(Type::Boolean))
                .then(|| self.test(&part, value_tests(&true.into())))?;
        }
        let operands = parts(expression);
        let call = match &expression.expr {
            Expr::Select(select) if select.test => {
                return self
                    .part(&select.operand)?
                    .field(&select.field)
                    .map(|part| self.read(&part, Use::Presence));
            }
            // `all` and `exists`; the other loops count or build lists.
            Expr::Comprehension(each)
                if literal(&each.accu_init).is_some_and(|start| start.is_boolean()) =>
            {
                let element = self
                    .part(&each.iter_range)
                    .filter(Part::is_list)?
                    .element()?;
                self.read(&element, Use::Presence);
                self.inside(each, Some(element), Self::condition);
                return Some(());
            }
            Expr::Call(call) => call,
            _ => return None,
        };
        match (call.func_name.as_str(), &operands[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT | op::CONDITIONAL, _) => {
                self.conditions(operands)
            }
            (op::EQUALS | op::NOT_EQUALS, [left, right])
                if is_condition(left) || is_condition(right) =>
            {
                self.conditions(operands)
            }
            (op::EQUALS | op::NOT_EQUALS, [left, right]) => self.comparison(left, right, true),
            (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [left, right]) => {
                self.comparison(left, right, false)
            }
            (op::IN, [needle, list]) if matches!(list.expr, Expr::List(_)) => parts(list)
                .into_iter()
                .try_for_each(|entry| self.comparison(needle, entry, true)),
            (op::IN, [needle, container]) => match (literal(needle)?, self.part(container)?) {
                (needle, list) if list.is_list() => {
                    self.test(&list.element()?, value_tests(&needle))
                }
                (key, map) => map
                    .field(key.as_str()?)
                    .map(|part| self.read(&part, Use::Presence)),
            },
            ("hasValue", [operand]) => self
                .part(operand)
                .map(|part| self.read(&part, Use::Presence)),
            (name @ ("matches" | "startsWith" | "endsWith" | "contains"), [text, constant]) => {
                let constant = literal(constant)?;
                let pattern = match (name, constant.as_str()?) {
                    ("matches", source) => Pattern::new(source),
                    ("startsWith", prefix) => Pattern::literal("^", prefix, ""),
                    ("endsWith", suffix) => Pattern::literal("", suffix, "$"),
                    (_, infix) => Pattern::literal("", infix, ""),
                };
                self.test(
                    &self.part(text)?,
                    vec![Schema {
                        pattern: Some(pattern),
                        ..Schema::default()
                    }],
                )
            }
            _ => None,
        }
    }

    fn comparison(&mut self, left: &IdedExpr, right: &IdedExpr, equality: bool) -> Option<()> {
        // On create, oldSelf is empty, so reading its value fails whatever the other side is.
        let is_old_value = |side: &IdedExpr| {
            matches!(&side.expr, Expr::Call(call) if call.func_name == "value")
                && !mentions(side, "self")
                && mentions(side, "oldSelf")
        };
        if is_old_value(left) || is_old_value(right) {
            return Some(());
        }
        let (subject, constant) = literal(right)
            .map(|it| (left, it))
            .or_else(|| Some((right, literal(left)?)))?;
        match (&subject.expr, &parts(subject)[..]) {
            (Expr::Call(call), [sized]) if call.func_name == "size" => {
                self.test(&self.part(sized)?, size_tests(&constant))
            }
            _ if equality || constant.is_number() => {
                self.test(&self.part(subject)?, value_tests(&constant))
            }
            _ => None,
        }
    }

    fn inside(
        &mut self,
        each: &'e ComprehensionExpr,
        element: Option<Part<'s>>,
        visit: fn(&mut Self, &'e IdedExpr),
    ) {
        self.variables.push((&each.iter_var, element));
        visit(self, &each.loop_step);
        self.variables.pop();
    }

    fn type_test(&mut self, call: &IdedExpr) -> Option<()> {
        let part = self.part(parts(call).first()?)?;
        let test = Schema {
            kind: Some(Type::String),
            ..Schema::default()
        };
        (part.schema.kind == Some(Type::IntOrString)).then(|| self.test(&part, vec![test]))?
    }

    /// A format comes close to what some functions accept, and so leads to a value on each side.
    fn hint(&mut self, expression: &IdedExpr) -> Option<()> {
        let Expr::Call(call) = &expression.expr else {
            return None;
        };
        let format = match call.func_name.as_str() {
            "isIP" | "ip" => "ipv4",
            "isCIDR" | "cidr" => "cidr",
            "isURL" | "url" => "uri",
            "duration" => "duration",
            "timestamp" => "datetime",
            _ => return None,
        };
        let test = Schema {
            format: Some(format.to_owned()),
            ..Schema::default()
        };
        self.test(&self.part(parts(expression).first()?)?, vec![test])
    }

    fn free(&mut self, expression: &'e IdedExpr) {
        let constant =
            literal(expression).filter(|it| !it.is_boolean() && !self.literals.contains(it));
        self.literals.extend(constant);
        self.hint(expression);
        if let Some(part) = self.part(expression) {
            return self.read(&part, Use::Free);
        }
        match &expression.expr {
            Expr::Comprehension(each) => {
                self.free(&each.iter_range);
                let element = self
                    .part(&each.iter_range)
                    .filter(Part::is_list)
                    .and_then(|list| list.element());
                self.inside(each, element, Self::free);
            }
            Expr::Call(call)
                if call.func_name == "type" && self.type_test(expression).is_some() => {}
            // A free expression may hold plain tests, which say more than "reads freely" does.
            _ if is_condition(expression) && self.classified(expression).is_some() => {}
            _ => parts(expression)
                .into_iter()
                .for_each(|part| self.free(part)),
        }
    }
}

/// Whether the form of `expression` shows that it is a boolean.
fn is_condition(expression: &IdedExpr) -> bool {
    const CONDITIONS: [&str; 15] = [
        op::LOGICAL_AND,
        op::LOGICAL_OR,
        op::LOGICAL_NOT,
        op::EQUALS,
        op::NOT_EQUALS,
        op::LESS,
        op::LESS_EQUALS,
        op::GREATER,
        op::GREATER_EQUALS,
        op::IN,
        "matches",
        "startsWith",
        "endsWith",
        "contains",
        "hasValue",
    ];
    match &expression.expr {
        Expr::Select(select) => select.test,
        Expr::Call(call) => CONDITIONS.contains(&call.func_name.as_str()),
        _ => false,
    }
}

/// Tests that tell apart what is below, at and above `constant`.
fn value_tests(constant: &Value) -> Vec<Schema> {
    let limit = constant.as_f64().map(|value| Limit {
        value,
        exclusive: false,
    });
    vec![
        Schema {
            allowed: vec![constant.clone()],
            ..Schema::default()
        },
        Schema {
            minimum: limit,
            ..Schema::default()
        },
        Schema {
            maximum: limit,
            ..Schema::default()
        },
    ]
}

/// Tests that tell apart what is shorter than, as long as and longer than `constant`.
fn size_tests(constant: &Value) -> Vec<Schema> {
    let Some(count) = constant.as_f64().map(|count| count as usize) else {
        return Vec::new();
    };
    let sized = |size| Schema {
        length: size,
        item_count: size,
        property_count: size,
        ..Schema::default()
    };
    vec![
        sized(Size {
            min: count,
            max: None,
        }),
        sized(Size {
            min: 0,
            max: Some(count),
        }),
    ]
}
