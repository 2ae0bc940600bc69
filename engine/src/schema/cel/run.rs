//! Evaluates a rule on a value.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, operators as op};
use kube_cel::cel::context::VariableResolver;
use kube_cel::cel::extractors::{Arguments, This};
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::{self, Context, ExecutionError, FunctionContext, IdedExpr};
use serde_json::Value;

use super::Rule;
use super::functions::TYPES;
use super::syntax::{self, field_names};
use crate::schema::budget::weight;
use crate::schema::{Additional, Pattern, Schema, Type};

/// The interpreter copies what it reads, so the turns of loops are limited by this over the weight of the value.
const MAX_COPIED: usize = 2 << 30;
const MAX_TURNS: usize = 200_000;
/// The most that a rule may build, in bytes.
const MAX_BUILT: usize = 8 << 20;

/// Kubernetes' functions, with those replaced that are missing, differ from Go's or have no bound.
static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    context.add_function(
        "size",
        |call: &FunctionContext, This(this): This<cel::Value>| match &this {
            cel::Value::String(text) => Ok(text.chars().count() as i64),
            _ => cel::functions::size(call, This(this)),
        },
    );
    context.add_function(
        "matches",
        |call: &FunctionContext, This(text): This<Arc<String>>, pattern: Arc<String>| {
            Pattern::new(&pattern)
                .matches(&text)
                .ok_or_else(|| call.error("the pattern can't be run"))
        },
    );
    context.add_function(
        "find",
        |call: &FunctionContext, This(text): This<Arc<String>>, pattern: Arc<String>| {
            let found = Pattern::new(&pattern)
                .find(&text)
                .map(|it| Arc::new(it.to_owned()));
            found.ok_or_else(|| call.error("the pattern can't be run"))
        },
    );
    context.add_function("replace", replace);
    context.add_function("type", |call: &FunctionContext, value: cel::Value| {
        let name = match value {
            cel::Value::Int(_) => "int",
            cel::Value::Float(_) => "double",
            cel::Value::Bool(_) => "bool",
            cel::Value::String(_) => "string",
            _ => return Err(call.error("objects and maps look alike here")),
        };
        Ok(Arc::new(name.to_owned()))
    });
    for name in TYPES {
        context.add_variable_from_value(name, name);
    }
    context
});

fn replace(
    call: &FunctionContext,
    This(text): This<Arc<String>>,
    Arguments(arguments): Arguments,
) -> cel::ResolveResult {
    use cel::Value::{Int, String};
    let (from, to, count) = match &arguments[..] {
        [String(from), String(to)] => (from, to, -1),
        [String(from), String(to), Int(count)] => (from, to, *count),
        _ => return Err(ExecutionError::NoSuchOverload),
    };
    if text.matches(from.as_str()).count() * to.len() > MAX_BUILT >> 6 {
        return Err(call.error("the result is too large"));
    }
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    Ok(text.replacen(from.as_str(), to, count).into())
}

/// No rule can name these. Each turn of a loop reads one: the second if the turn adds to a list.
const TURN: &str = "@turn";
const BUILDING_TURN: &str = "@building";

/// A rule whose loops can be ended from outside.
#[derive(Debug)]
pub(super) struct Program(IdedExpr);

impl Program {
    fn new(expression: &IdedExpr) -> Self {
        let mut expression = expression.clone();
        syntax::visit(&mut expression, &mut |part| {
            // As a function, `size` hides why its argument failed.
            if let Expr::Call(call) = &mut part.expr
                && call.func_name == "size"
                && call.target.is_none()
            {
                call.target = call.args.pop().map(Box::new);
            }
            let Expr::Comprehension(each) = &mut part.expr else {
                return;
            };
            let meter = if builds(&each.loop_step, &each.iter_var) {
                BUILDING_TURN
            } else {
                TURN
            };
            let meter = IdedExpr {
                id: 0,
                expr: Expr::Ident(meter.to_owned()),
            };
            each.loop_cond.expr = Expr::Call(CallExpr {
                func_name: op::LOGICAL_AND.to_owned(),
                target: None,
                args: vec![each.loop_cond.clone(), meter],
            });
        });
        Self(expression)
    }
}

/// Whether a loop's step is that of `map`, whose result can outgrow its range.
fn builds(step: &IdedExpr, element: &str) -> bool {
    let is_element = |it: &IdedExpr| matches!(&it.expr, Expr::Ident(name) if name == element);
    match (&step.expr, &syntax::parts(step)[..]) {
        (Expr::Call(call), [_, kept, _]) if call.func_name == op::CONDITIONAL => {
            builds(kept, element)
        }
        (Expr::Call(call), [_, added]) if call.func_name == op::ADD => {
            !syntax::parts(added).into_iter().all(is_element)
        }
        _ => false,
    }
}

/// Counts down the turns of loops.
struct Meter {
    turns: AtomicUsize,
    building_turns: AtomicUsize,
    ran_out: AtomicBool,
}

impl VariableResolver for Meter {
    fn resolve(&self, variable: &str) -> Option<cel::Value> {
        let left = match variable {
            TURN => &self.turns,
            BUILDING_TURN => &self.building_turns,
            _ => return None,
        };
        let ran_out = left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .is_err();
        self.ran_out.fetch_or(ran_out, Relaxed);
        Some((!self.ran_out.load(Relaxed)).into())
    }
}

/// A value with its schema, converted once for all the rules of a node.
pub(in crate::schema) struct Subject<'a> {
    schema: &'a Schema,
    value: &'a Value,
    /// With the weight of the value.
    scope: OnceCell<Option<(Context<'static>, usize)>>,
}

impl<'a> Subject<'a> {
    pub fn new(schema: &'a Schema, value: &'a Value) -> Self {
        Self {
            schema,
            value,
            scope: OnceCell::new(),
        }
    }

    fn scope(&self) -> Option<(Context<'static>, usize)> {
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable_from_value("self", convert(self.schema, self.value)?);
        scope.add_variable_from_value(
            "oldSelf",
            cel::Value::Opaque(Arc::new(OptionalValue::none())),
        );
        Some((scope, weight(self.value)))
    }

    /// Whether the value passes `rule` on create. `None` if that can't be told here.
    pub fn passes(&self, rule: &Rule) -> Option<bool> {
        let expression = rule.reads().and(rule.expression())?;
        let program = rule.parsed.program.get_or_init(|| Program::new(expression));
        let (scope, weight) = self.scope.get_or_init(|| self.scope()).as_ref()?;
        let may_outgrow = rule.parsed.source.matches('+').count() * weight > MAX_BUILT << 2;
        if may_outgrow || rule.budget.is_cancelled() {
            return None;
        }
        let meter = Meter {
            turns: MAX_TURNS.min(MAX_COPIED / weight).into(),
            building_turns: (MAX_BUILT / weight.max(&1024)).into(),
            ran_out: false.into(),
        };
        let mut scope = scope.new_inner_scope();
        scope.set_variable_resolver(&meter);
        match scope.resolve(&program.0) {
            _ if meter.ran_out.load(Relaxed) => None,
            Ok(cel::Value::Bool(held)) => Some(held),
            // The API server meets the same faults, and refuses the object.
            Err(
                ExecutionError::NoSuchKey(_)
                | ExecutionError::DivisionByZero(_)
                | ExecutionError::RemainderByZero(_)
                | ExecutionError::Overflow(..)
                | ExecutionError::IndexOutOfBounds(_),
            ) => Some(false),
            Err(ExecutionError::FunctionError { function, .. })
                if ["value", "int"].contains(&function.as_str()) =>
            {
                Some(false)
            }
            _ => None,
        }
    }
}

fn convert(schema: &Schema, value: &Value) -> Option<cel::Value> {
    Some(match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) if schema.kind != Some(Type::Number) => cel::Value::Int(whole),
            _ => cel::Value::Float(number.as_f64()?),
        },
        Value::String(text) => match schema.format.as_deref() {
            Some("byte") => BASE64_STANDARD.decode(text).ok()?.into(),
            Some("duration") => cel::functions::duration(Arc::new(text.clone())).ok()?,
            Some("datetime") => cel::functions::timestamp(Arc::new(text.clone())).ok()?,
            Some("date") => {
                cel::functions::timestamp(Arc::new(format!("{text}T00:00:00Z"))).ok()?
            }
            _ => text.as_str().into(),
        },
        Value::Array(items) => items
            .iter()
            .map(|item| convert(schema.item(), item))
            .collect::<Option<Vec<_>>>()?
            .into(),
        Value::Object(fields) => {
            let mut converted = HashMap::new();
            for (key, field) in fields {
                match (&schema.additional, schema.properties.get(key)) {
                    (Additional::Schema(values), _) => {
                        converted.insert(key.clone(), convert(values, field)?);
                    }
                    // To a rule, a null field is an absent one.
                    (_, Some(declared)) if !field.is_null() => {
                        let field = convert(declared, field)?;
                        converted.extend(field_names(key).map(|name| (name, field.clone())));
                    }
                    _ => {}
                }
            }
            converted.into()
        }
    })
}
