//! From a rule that sees what the new schema makes of a value, to a term about what the old schema made of it.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{ComprehensionExpr, Expr, operators as op};
use serde_json::Value;

use super::operand::{FAULT, Operand, Stored, is_map};
use super::term::{DEFINED, Domain, LIST, Term};
use crate::schema::Schema;
use crate::schema::cel::Rule;
use crate::schema::cel::syntax::{is_double, literal, parts, spell};

/// Choices repeat what is done with them, so a short rule can make a large term.
const MAX_STEPS: usize = 4_000;
/// Types and namespaces. Any other name is bound by a macro that the parser doesn't know.
const GLOBALS: [&str; 11] = [
    "bool", "double", "int", "string", "list", "map", "format", "ip", "math", "optional", "sets",
];

/// `None` if the rule is beyond this.
pub(super) fn rule(rule: &Rule, old: &Schema, new: &Schema) -> Option<Term> {
    let mut translator = Translator {
        variables: vec![("self", Stored::variable(0, old, new).into())],
        steps: 0,
    };
    translator.term(rule.expression()?)
}

struct Translator<'e, 's> {
    variables: Vec<(&'e str, Operand<'s>)>,
    steps: usize,
}

impl<'e, 's> Translator<'e, 's> {
    fn term(&mut self, expression: &'e IdedExpr) -> Option<Term> {
        self.operand(expression).map(Operand::into_term)
    }

    fn terms(&mut self, expression: &'e IdedExpr) -> Option<Vec<Term>> {
        let parts = parts(expression).into_iter();
        parts.map(|part| self.term(part)).collect()
    }

    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps < MAX_STEPS).then_some(())
    }

    /// Translates `expression`, and applies `change` to each of its alternatives.
    fn each(
        &mut self,
        expression: &'e IdedExpr,
        mut change: impl FnMut(&mut Self, Operand<'s>) -> Option<Operand<'s>>,
    ) -> Option<Operand<'s>> {
        self.operand(expression)?.map(&mut |operand| {
            self.step()?;
            change(self, operand)
        })
    }

    fn operand(&mut self, expression: &'e IdedExpr) -> Option<Operand<'s>> {
        self.step()?;
        let term = match &expression.expr {
            Expr::Ident(name) if GLOBALS.contains(&name.as_str()) && self.named(name).is_none() => {
                Term::call(&format!("global {name}"), [])
            }
            Expr::Ident(name) => return self.named(name).cloned(),
            Expr::Literal(_) => literal(expression)
                .filter(|_| !is_double(expression))
                .map_or_else(|| Term::call(&spell(expression), []), Term::Constant),
            Expr::Select(select) => {
                return self.each(&select.operand, |_, parent| {
                    let (present, value) = parent.field(&select.field);
                    Some(if select.test {
                        Operand::Plain(present)
                    } else {
                        Operand::either(present, value, FAULT)
                    })
                });
            }
            Expr::List(list) if list.optional_indices.is_empty() => {
                Term::call(LIST, self.terms(expression)?)
            }
            Expr::Map(_) => Term::call(&spell(expression), self.terms(expression)?),
            Expr::Comprehension(each) => {
                return self.each(&each.iter_range, |this, range| {
                    this.comprehension(each, range, None).map(Operand::Plain)
                });
            }
            Expr::Call(call) => {
                let form = if call.target.is_some() { "." } else { "" };
                return self.call(expression, &call.func_name, form);
            }
            _ => return None,
        };
        Some(Operand::Plain(term))
    }

    fn named(&self, name: &str) -> Option<&Operand<'s>> {
        let found = self.variables.iter().rfind(|(known, _)| *known == name);
        found.map(|(_, operand)| operand)
    }

    fn call(&mut self, expression: &'e IdedExpr, name: &str, form: &str) -> Option<Operand<'s>> {
        let arguments = parts(expression);
        let constant = arguments.last().and_then(|last| literal(last));
        let term = match (name, &arguments[..], &constant) {
            (op::LOGICAL_NOT, [inner], _) => self.term(inner)?.negated(),
            (op::LOGICAL_AND, [left, right], _) => self.term(left)?.and(self.term(right)?),
            (op::LOGICAL_OR, [left, right], _) => self.term(left)?.or(self.term(right)?),
            (op::CONDITIONAL, [condition, yes, no], _) => {
                let condition = self.term(condition)?;
                let yes = self.operand(yes)?;
                return Some(Operand::either(condition, yes, self.operand(no)?));
            }
            (op::EQUALS, [left, right], _) => self.equality(left, right)?,
            (op::NOT_EQUALS, [left, right], _) => self.equality(left, right)?.negated(),
            (op::IN, [needle, list], _) if is_list_of_literals(list) => {
                let mut entries = parts(list).into_iter();
                entries.try_fold(Term::constant(false), |found, entry| {
                    Some(found.or(self.equality(needle, entry)?))
                })?
            }
            (op::IN, [tuple, list], _) if is_table(list, tuple) => self.lookup(tuple, list)?,
            (op::INDEX, [list, _], Some(Value::Number(index))) if index.is_i64() => {
                return self.each(list, |_, list| Some(list.item(index.as_i64()?)));
            }
            ("size", [sized], _) if let Some((each, condition)) = filter(sized) => {
                return self.each(&each.iter_range, |this, range| {
                    this.comprehension(each, range, Some(condition))
                        .map(Operand::Plain)
                });
            }
            ("size", [sized], _) => {
                return self.each(sized, |_, sized| Some(Operand::Plain(sized.size())));
            }
            ("hasValue", [optional], _) => self.optional(optional)?.0,
            ("value", [optional], _) => {
                let (present, value) = self.optional(optional)?;
                return Some(Operand::either(present, value, FAULT));
            }
            ("orValue", [optional, fallback], _) => {
                let (present, value) = self.optional(optional)?;
                return Some(Operand::either(present, value, self.operand(fallback)?));
            }
            // It skips its argument, which no other call does.
            ("or", ..) => return None,
            _ => Term::call(&format!("{form}{name}"), self.terms(expression)?),
        };
        Some(Operand::Plain(term))
    }

    fn equality(&mut self, left: &'e IdedExpr, right: &'e IdedExpr) -> Option<Term> {
        match literal(right).filter(Value::is_string) {
            Some(text) => self
                .each(left, |_, it| Some(Operand::Plain(it.equals(&text))))
                .map(Operand::into_term),
            None => Some(self.term(left)?.equals(self.term(right)?)),
        }
    }

    /// `[a, b] in [['x', 'y'], ...]`.
    fn lookup(&mut self, tuple: &'e IdedExpr, table: &'e IdedExpr) -> Option<Term> {
        let mut found = Term::constant(false);
        for row in parts(table) {
            let mut is_equal = Term::constant(true);
            for (part, entry) in parts(tuple).into_iter().zip(parts(row)) {
                is_equal = is_equal.and(self.equality(part, entry)?);
            }
            found = found.or(is_equal);
        }
        Some(Term::call(DEFINED, self.terms(tuple)?).choose(found, Term::Fault))
    }

    /// Whether a chain such as `self.?a.?b` has a value, and which. On create, `oldSelf` has none.
    fn optional(&mut self, expression: &'e IdedExpr) -> Option<(Term, Operand<'s>)> {
        let is_old_self =
            |it: &IdedExpr| matches!(&it.expr, Expr::Ident(name) if name == "oldSelf");
        let is_chain =
            |it: &IdedExpr| matches!(&it.expr, Expr::Call(call) if call.func_name == op::OPT_INDEX);
        if is_old_self(expression) {
            return Some((Term::constant(false), FAULT));
        }
        let ([parent, name], true) = (&parts(expression)[..], is_chain(expression)) else {
            return None;
        };
        let name = literal(name)?;
        let name = name.as_str()?;
        let (has_parent, parent) = if is_chain(parent) || is_old_self(parent) {
            self.optional(parent)?
        } else {
            (Term::constant(true), self.operand(parent)?)
        };
        let present = parent.clone().map(&mut |it| {
            self.step()?;
            Some(Operand::Plain(it.field(name).0))
        })?;
        let value = parent.map(&mut |it| Some(it.field(name).1))?;
        let present = has_parent.choose(present.into_term(), Term::constant(false));
        Some((present, value))
    }

    /// With `counted`, the result is how many elements pass it, which does not depend on the rest of them.
    fn comprehension(
        &mut self,
        each: &'e ComprehensionExpr,
        range: Operand<'s>,
        counted: Option<&'e IdedExpr>,
    ) -> Option<Term> {
        let next = self.variables.len();
        let quantified = quantifier(each);
        let variable = next + usize::from(quantified.is_none());
        let size = range.size();
        let any = Operand::Plain(Term::Variable(variable));
        let key = match &range {
            Operand::Stored(stored) => stored.key(),
            _ => None,
        };
        let (range, element) = match range {
            Operand::Stored(stored) if stored.size().is_some() => {
                let range = Term::At(stored.place.clone(), Domain::Typed);
                match stored.items() {
                    Some((was, is)) => (range, Stored::variable(variable, was, is).into()),
                    None if is_map(stored.old) => (range, any),
                    None => (stored.whole(), any),
                }
            }
            other => (other.into_term(), any),
        };
        let element = (each.iter_var.as_str(), element);
        if let Some((quantifier, body)) = quantified {
            self.variables.push(element);
            let body = self.term(body)?;
            self.variables.truncate(next);
            let parts = |body| Box::new([range, size, body]);
            return Some(match quantifier {
                Quantifier::All => Term::All(parts(body)),
                Quantifier::Exists => Term::All(parts(body.negated())).negated(),
                Quantifier::One => Term::One(parts(body), key),
            });
        }
        // The other macros all run to the end.
        literal(&each.loop_cond).filter(|always| *always == true)?;
        let start = match counted {
            Some(_) => Term::constant(0),
            None => self.term(&each.accu_init)?,
        };
        let running = Term::Variable(next);
        self.variables.extend([
            (each.accu_var.as_str(), Operand::Plain(running.clone())),
            element,
        ]);
        let step = match counted {
            Some(condition) => {
                let one_more = Term::call(op::ADD, [running.clone(), Term::constant(1)]);
                self.term(condition)?.choose(one_more, running)
            }
            None => self.term(&each.loop_step)?,
        };
        let result = self.term(&each.result)?;
        self.variables.truncate(next);
        Some(Term::Fold(Box::new([range, start, step, result])))
    }
}

enum Quantifier {
    All,
    Exists,
    One,
}

/// Which macro a loop came from, and its condition.
fn quantifier(each: &ComprehensionExpr) -> Option<(Quantifier, &IdedExpr)> {
    let step = parts(&each.loop_step);
    Some(match literal(&each.accu_init)? {
        Value::Bool(true) => (Quantifier::All, step.last()?),
        Value::Bool(false) => (Quantifier::Exists, step.last()?),
        _ => (Quantifier::One, step.first()?),
    })
}

/// A loop that came from `filter`, and its condition.
fn filter(expression: &IdedExpr) -> Option<(&ComprehensionExpr, &IdedExpr)> {
    let Expr::Comprehension(each) = &expression.expr else {
        return None;
    };
    let [condition, kept, _] = parts(&each.loop_step)[..] else {
        return None;
    };
    let added = parts(parts(kept).pop()?).pop()?;
    let keeps_element = matches!(&added.expr, Expr::Ident(name) if *name == each.iter_var);
    keeps_element.then_some((each, condition))
}

/// Whether `table` lists rows of literals that are as long as the list `tuple`.
fn is_table(table: &IdedExpr, tuple: &IdedExpr) -> bool {
    let is_list = |it: &IdedExpr| matches!(it.expr, Expr::List(_));
    let is_row = |row| is_list_of_literals(row) && parts(row).len() == parts(tuple).len();
    is_list(table) && is_list(tuple) && parts(table).into_iter().all(is_row)
}

fn is_list_of_literals(expression: &IdedExpr) -> bool {
    let entries = parts(expression);
    matches!(expression.expr, Expr::List(_))
        && !entries.is_empty()
        && entries.into_iter().all(|entry| literal(entry).is_some())
}
