//! Type-checks a rule and estimates its worst cost, as the API server does when it is given a CRD.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{
    CallExpr, ComprehensionExpr, Expr, LiteralValue, operators as op,
};

use super::syntax::{literal, parts};
use super::types::{
    Kind, Typed, {self},
};
use crate::schema::pattern::PatternError;
use crate::schema::{Pattern, Schema};

pub(super) enum Fault {
    /// The API server refuses the rule.
    Invalid(String),
    /// The API server may take it, but our interpreter can't be trusted with it.
    Unsupported(String),
}

type Checked<'s> = Result<Typed<'s>, Fault>;

/// The estimated cost of one evaluation.
pub(super) fn check(
    rule: &IdedExpr,
    schema: &Schema,
    optional_old_self: bool,
) -> Result<f64, Fault> {
    let this = types::of(schema).ok_or_else(|| Fault::Invalid("its field has no type".into()))?;
    let old = if optional_old_self {
        optional(this.clone())
    } else {
        this.clone()
    };
    let mut checker = Checker {
        variables: vec![("self", this), ("oldSelf", old)],
        cost: 0.0,
    };
    match checker.expression(rule)?.kind {
        Kind::Bool => Ok(checker.cost),
        Kind::Dynamic => Err(Fault::Unsupported("a result of dynamic type".into())),
        _ => Err(Fault::Invalid("its result is not a boolean".into())),
    }
}

fn optional(inner: Typed<'_>) -> Typed<'_> {
    let size = inner.size;
    Kind::Optional(Box::new(inner)).sized(size)
}

/// The cost of walking over `size` characters.
fn walk(size: f64) -> f64 {
    (size / 10.0).ceil()
}

struct Checker<'e, 's> {
    variables: Vec<(&'e str, Typed<'s>)>,
    cost: f64,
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
                if items
                    .windows(2)
                    .any(|pair| !pair[0].kind.agrees_with(&pair[1].kind))
                {
                    return Err(Fault::Invalid("a list mixes types".into()));
                }
                let largest = items
                    .iter()
                    .max_by(|left, right| left.size.total_cmp(&right.size))
                    .cloned();
                Ok(
                    Kind::List(Box::new(largest.unwrap_or(Kind::Dynamic.scalar())), false)
                        .sized(items.len() as f64),
                )
            }
            Expr::Comprehension(each) => self.comprehension(each),
            Expr::Call(call) => self.call(expression, call),
            _ => Err(Fault::Unsupported(
                "a map, object or optional list literal".into(),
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
                Ok(yes.kind.sized(yes.size.max(no.size)))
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
            return Err(Fault::Unsupported(
                "a comparison or union of keyed lists".into(),
            ));
        }
        match signature(name, &arguments).flatten() {
            Some((result, cost)) => {
                self.cost += cost;
                Ok(result)
            }
            None if arguments.iter().any(|it| it.kind == Kind::Dynamic) => Err(Fault::Unsupported(
                format!("`{}` on a value of dynamic type", name.trim_matches('_')),
            )),
            None => Err(no_overload(name)),
        }
    }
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

/// The result and cost of a call. The outer `None` is for a function that we don't run, the inner for wrong types.
fn signature<'s>(name: &str, arguments: &[Typed<'s>]) -> Option<Option<(Typed<'s>, f64)>> {
    use Kind::{
        Bool, Bytes, Double, Duration, Dynamic, Int, List, Map, Optional, String, Timestamp,
    };

    let kinds: Vec<_> = arguments.iter().map(|argument| &argument.kind).collect();
    let size = |index: usize| arguments.get(index).map_or(0.0, |argument| argument.size);
    let takes = |wanted: &[Kind<'_>]| {
        kinds.len() == wanted.len() && kinds.iter().zip(wanted).all(|(is, wanted)| *is == wanted)
    };
    let test = |fits: bool, cost: f64| fits.then_some((Bool.scalar(), cost));
    let text = |fits: bool, cost: f64| fits.then_some((String.sized(size(0)), cost));
    let two_strings = takes(&[String, String]);
    Some(match name {
        op::LOGICAL_AND | op::LOGICAL_OR => test(takes(&[Bool, Bool]), 0.0),
        op::LOGICAL_NOT | op::NOT_STRICTLY_FALSE => test(takes(&[Bool]), 1.0),
        op::EQUALS | op::NOT_EQUALS => test(
            matches!(kinds[..], [left, right] if left.agrees_with(right)),
            walk(size(0).min(size(1))),
        ),
        op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS => match kinds[..] {
            [String, String] | [Bytes, Bytes] => test(true, walk(size(0).min(size(1)))),
            [Int | Double, Int | Double]
            | [Bool, Bool]
            | [Duration, Duration]
            | [Timestamp, Timestamp] => test(true, 1.0),
            _ => None,
        },
        op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO => {
            match (name, &kinds[..]) {
                (op::MODULO, [Double, Double]) => None,
                (_, [left, right]) if left.is_number() && left == right => {
                    Some(((*left).clone().scalar(), 1.0))
                }
                (op::ADD, [String, String]) => {
                    Some((String.sized(size(0) + size(1)), walk(size(0) + size(1))))
                }
                (op::ADD, [left @ List(..), right]) if left.agrees_with(right) => {
                    Some(((*right).clone().sized(size(0) + size(1)), 1.0))
                }
                (op::ADD | op::SUBSTRACT, [Duration, Duration])
                | (op::SUBSTRACT, [Timestamp, Timestamp]) => Some((Duration.scalar(), 1.0)),
                (op::ADD | op::SUBSTRACT, [Timestamp, Duration])
                | (op::ADD, [Duration, Timestamp]) => Some((Timestamp.scalar(), 1.0)),
                _ => None,
            }
        }
        op::NEGATE => arguments
            .first()
            .filter(|it| it.kind.is_number())
            .map(|it| (it.clone(), 1.0)),
        op::IN => match kinds[..] {
            [needle, List(item, _)] => test(needle.agrees_with(&item.kind), size(1)),
            [String, Map(_)] => test(true, 1.0),
            _ => None,
        },
        op::INDEX | op::OPT_INDEX => match kinds[..] {
            [List(element, _), Int] | [Map(element), String] => Some((
                if name == op::INDEX {
                    (**element).clone()
                } else {
                    optional((**element).clone())
                },
                1.0,
            )),
            _ => None,
        },
        "size" => {
            matches!(kinds[..], [String | Bytes | List(..) | Map(_)]).then_some((Int.scalar(), 1.0))
        }
        "matches" => test(two_strings, walk(size(0) + 1.0) * (size(1) / 4.0).ceil()),
        "contains" => test(two_strings, walk(size(0)) * walk(size(1))),
        "startsWith" | "endsWith" => test(two_strings, walk(size(1))),
        "lowerAscii" | "upperAscii" | "trim" => text(takes(&[String]), walk(size(0))),
        "substring" => text(
            takes(&[String, Int]) || takes(&[String, Int, Int]),
            walk(size(0)),
        ),
        "replace" => text(
            takes(&[String, String, String]) || takes(&[String, String, String, Int]),
            walk(2.0 * size(0)),
        ),
        "split" => (two_strings || takes(&[String, String, Int])).then(|| {
            (
                List(Box::new(String.sized(size(0))), false).sized(size(0)),
                walk(2.0 * size(0)),
            )
        }),
        "isIP" | "isCIDR" | "isURL" | "isQuantity" => test(takes(&[String]), walk(size(0))),
        "isSorted" => test(matches!(kinds[..], [List(..)]), size(0)),
        "sum" | "min" | "max" => match kinds[..] {
            [List(item, _)] => Some(((**item).clone(), size(0))),
            _ => None,
        },
        "int" | "double" => matches!(kinds[..], [Int | Double | String | Timestamp])
            .then(|| (if name == "int" { Int } else { Double }.scalar(), 1.0)),
        "string" => (kinds.len() == 1 && *kinds[0] != Dynamic)
            .then(|| (String.sized(size(0).max(20.0)), 1.0)),
        "duration" => (takes(&[String]) || takes(&[Duration])).then_some((Duration.scalar(), 1.0)),
        "timestamp" => (kinds.len() == 1).then_some((Timestamp.scalar(), 1.0)),
        "hasValue" => test(matches!(kinds[..], [Optional(_)]), 1.0),
        "value" | "orValue" => match kinds[..] {
            [Optional(inner)] if name == "value" => Some(((**inner).clone(), 1.0)),
            [Optional(inner), other] if inner.kind.agrees_with(other) => {
                Some(((**inner).clone(), 1.0))
            }
            _ => None,
        },
        _ => return None,
    })
}
