//! Evaluates a rule on a value.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_cel::KubeCelExt;
use kube_cel::cel::extractors::This;
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::{
    Context, ExecutionError, FunctionContext, {self},
};
use serde_json::Value;

use super::Rule;
use super::syntax::field_names;
use crate::schema::{Additional, Pattern, Schema, Type};

/// Kubernetes' functions, with the two that differ from Go's replaced.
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
    context
});

impl Rule {
    /// Whether `value`, which `schema` describes, passes on create. `None` if that can't be told here.
    pub(in crate::schema) fn holds(&self, schema: &Schema, value: &Value) -> Option<bool> {
        let (expression, _) = (self.syntax.as_ref().ok()?, self.reads()?);
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.add_variable_from_value("self", convert(schema, value)?);
        scope.add_variable_from_value(
            "oldSelf",
            cel::Value::Opaque(Arc::new(OptionalValue::none())),
        );
        match scope.resolve(expression) {
            Ok(cel::Value::Bool(held)) => Some(held),
            // The API server meets the same faults, and refuses the object.
            Err(
                ExecutionError::NoSuchKey(_)
                | ExecutionError::DivisionByZero(_)
                | ExecutionError::RemainderByZero(_)
                | ExecutionError::Overflow(..)
                | ExecutionError::IndexOutOfBounds(_),
            ) => Some(false),
            Err(ExecutionError::FunctionError { function, .. }) if function == "value" => {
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
