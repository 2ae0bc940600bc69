//! Type-checks a rule and estimates its worst cost, as the API server does when it is given a CRD.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{
    CallExpr, ComprehensionExpr, Expr, LiteralValue, operators as op,
};

use super::functions::{self, TYPE, optional, signature};
use super::syntax::{is_optional, literal, parts};
use super::types::{self, Kind, Typed};
use crate::schema::pattern::PatternError;
use crate::schema::{Pattern, Schema};

pub(super) enum Fault {
    /// The API server refuses the rule.
    Invalid(String),
    /// The API server may take it, but our interpreter can't be trusted with it.
    Unsupported(String),
}

type Checked<'s> = Result<Typed<'s>, Fault>;

/// What is known of an expression that compiles.
pub(super) struct Estimate {
    /// Of one evaluation.
    pub cost: f64,
    /// Whether our interpreter does with it what the API server's does.
    pub is_runnable: bool,
}

pub(super) fn check(
    rule: &IdedExpr,
    schema: &Schema,
    optional_old_self: bool,
    result: &Kind<'static>,
) -> Result<Estimate, Fault> {
    let this = types::of(schema).ok_or_else(|| Fault::Invalid("its field has no type".into()))?;
    let old = if optional_old_self {
        optional(this.clone())
    } else {
        this.clone()
    };
    let mut checker = Checker {
        variables: vec![("self", this), ("oldSelf", old)],
        cost: 0.0,
        is_runnable: true,
    };
    match checker.expression(rule)?.kind {
        kind if kind == *result => Ok(Estimate {
            cost: checker.cost,
            is_runnable: checker.is_runnable,
        }),
        Kind::Dynamic => Err(Fault::Unsupported("a result of dynamic type".into())),
        _ => Err(Fault::Invalid("its result has the wrong type".into())),
    }
}

struct Checker<'e, 's> {
    variables: Vec<(&'e str, Typed<'s>)>,
    cost: f64,
    is_runnable: bool,
}

impl<'e, 's> Checker<'e, 's> {
    fn expression(&mut self, expression: &'e IdedExpr) -> Checked<'s> {
        match &expression.expr {
            Expr::Literal(LiteralValue::Boolean(_)) => Ok(Kind::Bool.scalar()),
            Expr::Literal(LiteralValue::Int(_)) => Ok(Kind::Int.scalar()),
            Expr::Literal(LiteralValue::Double(_)) => Ok(Kind::Double.scalar()),
            Expr::Literal(LiteralValue::String(text)) => {
                Ok(Kind::String.sized(text.chars().count() as f64))
            }
            Expr::Literal(LiteralValue::Bytes(bytes)) => Ok(Kind::Bytes.sized(bytes.len() as f64)),
            Expr::Literal(_) => Err(Fault::Unsupported("a null or unsigned literal".into())),
            Expr::Ident(name) => {
                self.cost += 1.0;
                let found = self
                    .variables
                    .iter()
                    .rfind(|(variable, _)| variable == name);
                found
                    .map(|(_, typed)| typed.clone())
                    .or_else(|| {
                        functions::TYPES
                            .contains(&name.as_str())
                            .then(|| TYPE.scalar())
                    })
                    .ok_or_else(|| Fault::Unsupported(format!("the name `{name}`")))
            }
            Expr::Select(select) => {
                let operand = self.expression(&select.operand)?;
                let field = field_of(&operand, &select.field)?;
                self.cost += if select.test { 0.0 } else { 1.0 };
                Ok(if select.test {
                    Kind::Bool.scalar()
                } else {
                    field
                })
            }
            Expr::List(list) if list.optional_indices.is_empty() => {
                self.cost += 10.0;
                let items = self.all(parts(expression))?;
                let item = common(items.iter())?;
                Ok(Kind::List(Box::new(item), false).sized(items.len() as f64))
            }
            Expr::Map(map) if !map.entries.iter().any(is_optional) => {
                self.cost += 30.0;
                let entries = self.all(parts(expression))?;
                if !common(entries.iter().step_by(2))?
                    .kind
                    .agrees_with(&Kind::String)
                {
                    return Err(Fault::Unsupported(
                        "a map whose keys are not strings".into(),
                    ));
                }
                let value = common(entries.iter().skip(1).step_by(2))?;
                Ok(Kind::Map(Box::new(value)).sized(map.entries.len() as f64))
            }
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(expression, call),
            _ => Err(Fault::Unsupported(
                "an object literal or an optional entry".into(),
            )),
        }
    }

    fn all(&mut self, expressions: Vec<&'e IdedExpr>) -> Result<Vec<Typed<'s>>, Fault> {
        expressions
            .into_iter()
            .map(|expression| self.expression(expression))
            .collect()
    }

    /// Checks an expression and returns its cost apart.
    fn apart(&mut self, expression: &'e IdedExpr) -> Result<(Typed<'s>, f64), Fault> {
        let before = std::mem::take(&mut self.cost);
        let typed = self.expression(expression)?;
        Ok((typed, std::mem::replace(&mut self.cost, before)))
    }

    fn comprehension(&mut self, each: &'e ComprehensionExpr) -> Checked<'s> {
        let range = self.expression(&each.iter_range)?;
        let element = match range.kind {
            Kind::List(item, _) => *item,
            // The API server takes the keys of a map to have no length.
            Kind::Map(_) => Kind::String.sized(0.0),
            Kind::Dynamic => {
                return Err(Fault::Unsupported(
                    "a loop over a value of dynamic type".into(),
                ));
            }
            _ => {
                return Err(Fault::Invalid(
                    "it loops over what is neither list nor map".into(),
                ));
            }
        };
        let start = self.expression(&each.accu_init)?;
        self.variables.extend([
            (each.accu_var.as_str(), start),
            (each.iter_var.as_str(), element),
        ]);
        let (_, test_cost) = self.apart(&each.loop_cond)?;
        let (step, step_cost) = self.apart(&each.loop_step)?;
        self.cost += range.size * (test_cost + step_cost);
        let result = self.expression(&each.result)?;
        self.variables.truncate(self.variables.len() - 2);
        Ok(if matches!(result.kind, Kind::List(..)) {
            step.kind.sized(range.size)
        } else {
            result
        })
    }

    fn call(&mut self, expression: &'e IdedExpr, call: &'e CallExpr) -> Checked<'s> {
        let name = call.func_name.as_str();
        if let (op::CONDITIONAL, [condition, yes, no]) = (name, call.args.as_slice()) {
            let (condition, (yes, yes_cost), (no, no_cost)) = (
                self.expression(condition)?,
                self.apart(yes)?,
                self.apart(no)?,
            );
            self.cost += yes_cost.max(no_cost);
            let fits = condition.kind.agrees_with(&Kind::Bool) && yes.kind.agrees_with(&no.kind);
            return if fits {
                let size = yes.size.max(no.size);
                // An empty literal takes its type from the other side.
                let typed = if yes.size == 0.0 && no.size > 0.0 {
                    no
                } else {
                    yes
                };
                Ok(typed.kind.sized(size))
            } else {
                Err(no_overload(name))
            };
        }
        if signature(name, &[]).is_none() {
            return Err(Fault::Unsupported(format!("the function `{name}`")));
        }
        let arguments = self.all(parts(expression))?;
        let constant = call.args.last().and_then(literal);
        let constant = constant.as_ref().and_then(|it| it.as_str());
        if let (op::OPT_INDEX, [operand, _], Some(field)) = (name, arguments.as_slice(), constant) {
            self.cost += 1.0;
            let operand = if let Kind::Optional(inner) = &operand.kind {
                inner
            } else {
                operand
            };
            return field_of(operand, field).map(optional);
        }
        if let ("matches", Some(Err(PatternError::Invalid(reason)))) = (
            name,
            constant.map(|it| Pattern::new(it).translated().map(drop)),
        ) {
            return Err(Fault::Invalid(format!("a pattern is invalid: {reason}")));
        }
        let unordered = arguments
            .iter()
            .any(|it| matches!(it.kind, Kind::List(_, true)));
        if unordered
            && matches!(name, op::EQUALS | op::NOT_EQUALS | op::ADD)
            && !super::syntax::mentions(expression, "oldSelf")
        {
            // The API server ignores their order.
            self.is_runnable = false;
        }
        self.is_runnable &= !functions::UNTRUSTED.contains(&name);
        let overload = [Kind::Dynamic, Kind::String, Kind::Int]
            .iter()
            .find_map(|guess| {
                let resolve = |it: &Typed<'s>| match it.kind {
                    Kind::Dynamic => guess.clone().sized(it.size),
                    _ => it.clone(),
                };
                signature(name, &arguments.iter().map(resolve).collect::<Vec<_>>()).flatten()
            });
        match overload {
            Some((mut result, cost)) => {
                self.cost += cost;
                // The API server takes the pieces of a string to be as large as `self`.
                if let ("split" | "findAll", Kind::List(piece, _)) = (name, &mut result.kind) {
                    piece.size = self.variables[0].1.size;
                }
                Ok(result)
            }
            None if arguments.iter().any(|it| it.kind == Kind::Dynamic) => Err(Fault::Unsupported(
                format!("`{}` on a value of dynamic type", name.trim_matches('_')),
            )),
            None => Err(no_overload(name)),
        }
    }
}

/// The type that the entries of a literal share, with the largest of their sizes.
fn common<'a, 's: 'a>(mut entries: impl Iterator<Item = &'a Typed<'s>>) -> Checked<'s> {
    let first = entries.next().cloned().unwrap_or(Kind::Dynamic.scalar());
    entries.try_fold(first, |known, entry| {
        if known.kind.agrees_with(&entry.kind) {
            Ok(known.kind.sized(known.size.max(entry.size)))
        } else {
            Err(Fault::Invalid("a list or map mixes types".into()))
        }
    })
}

fn no_overload(name: &str) -> Fault {
    Fault::Invalid(format!(
        "`{}` does not take these types",
        name.trim_matches(['_', '@'])
    ))
}

fn field_of<'s>(operand: &Typed<'s>, name: &str) -> Checked<'s> {
    match &operand.kind {
        Kind::Object(schema) => types::field(schema, name)
            .and_then(|(_, field)| types::of(field))
            .ok_or_else(|| {
                Fault::Invalid(format!("the field `{name}` is not declared with a type"))
            }),
        Kind::Map(value) => Ok((**value).clone()),
        Kind::Dynamic | Kind::Optional(_) => Err(Fault::Unsupported(
            "a field of an optional or dynamic value".into(),
        )),
        _ => Err(Fault::Invalid(format!(
            "`{name}` is selected from what has no fields"
        ))),
    }
}
