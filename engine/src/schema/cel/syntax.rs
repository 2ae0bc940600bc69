//! Parsing a rule, and questions about its text.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{EntryExpr, Expr, IdedEntryExpr, LiteralValue, operators};
use kube_cel::cel::parser::Parser;
use serde_json::Value;

/// The parser recurses, so these keep it within a thread's stack.
pub(super) const MAX_LENGTH: usize = 4096;
const MAX_BRACKETS: usize = 12;
const MAX_OPERATORS: usize = 300;

#[derive(Debug)]
pub(super) enum Error {
    Invalid,
    TooLarge,
}

pub(super) fn parse(source: &str) -> Result<IdedExpr, Error> {
    let depths = source.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"([{".contains(&byte)))
            .saturating_sub(usize::from(b")]}".contains(&byte)));
        Some(*depth)
    });
    let operators = source
        .bytes()
        .filter(|byte| b".+-*/%?<>[".contains(byte))
        .count();
    if source.len() > MAX_LENGTH || depths.max() > Some(MAX_BRACKETS) || operators > MAX_OPERATORS {
        return Err(Error::TooLarge);
    }
    // The generated parser panics on some malformed rules.
    let parsed = std::panic::catch_unwind(|| {
        Parser::new()
            .enable_optional_syntax(true)
            .parse(source)
            .ok()
    });
    let mut expression = parsed.ok().flatten().ok_or(Error::Invalid)?;
    visit(&mut expression, &mut select_optionally_by_index);
    Ok(expression)
}

/// The interpreter fails on `a.?b` where `b` is absent, but gets the equivalent `a[?'b']` right.
fn select_optionally_by_index(expression: &mut IdedExpr) {
    if let Expr::Call(call) = &mut expression.expr
        && call.func_name == operators::OPT_SELECT
    {
        call.func_name = operators::OPT_INDEX.to_owned();
    }
}

/// Applies `change` to every expression that was written in `expression`, the inner ones first.
pub(super) fn visit(expression: &mut IdedExpr, change: &mut dyn FnMut(&mut IdedExpr)) {
    let inner: Vec<&mut IdedExpr> = match &mut expression.expr {
        Expr::Call(call) => call
            .target
            .as_deref_mut()
            .into_iter()
            .chain(&mut call.args)
            .collect(),
        Expr::Comprehension(each) => vec![&mut each.iter_range, &mut each.loop_step],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut select.operand],
        _ => Vec::new(),
    };
    inner.into_iter().for_each(|part| visit(part, change));
    change(expression);
}

/// The expressions directly inside `expression`.
pub(super) fn parts(expression: &IdedExpr) -> Vec<&IdedExpr> {
    let entries = match &expression.expr {
        Expr::Call(call) => {
            return call
                .target
                .as_deref()
                .into_iter()
                .chain(&call.args)
                .collect();
        }
        Expr::Comprehension(it) => {
            return vec![
                &it.iter_range,
                &it.accu_init,
                &it.loop_cond,
                &it.loop_step,
                &it.result,
            ];
        }
        Expr::List(list) => return list.elements.iter().collect(),
        Expr::Select(select) => return vec![&select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => return Vec::new(),
        Expr::Map(map) => &map.entries,
        Expr::Struct(record) => &record.entries,
    };
    entries
        .iter()
        .flat_map(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(field) => vec![&field.value],
        })
        .collect()
}

pub(super) fn spell(expression: &IdedExpr) -> String {
    let head = match &expression.expr {
        Expr::Call(call) if call.target.is_some() => format!("method {}", call.func_name),
        Expr::Call(call) => call.func_name.clone(),
        Expr::Comprehension(each) => format!("for {}", each.iter_var),
        Expr::Ident(name) => name.clone(),
        Expr::List(list) => format!("list{:?}", list.optional_indices),
        Expr::Literal(literal) => format!("{literal:?}"),
        Expr::Select(select) => {
            format!("{}.{}", if select.test { "has" } else { "" }, select.field)
        }
        Expr::Map(map) if !map.entries.iter().any(is_optional) => "map".to_owned(),
        other @ (Expr::Map(_) | Expr::Struct(_) | Expr::Unspecified) => {
            return format!("{other:?}");
        }
    };
    format!(
        "{head}({})",
        parts(expression)
            .into_iter()
            .map(spell)
            .collect::<Vec<_>>()
            .join(",")
    )
}

pub(super) fn is_optional(entry: &IdedEntryExpr) -> bool {
    !matches!(&entry.expr, EntryExpr::MapEntry(entry) if !entry.optional)
}

pub(super) fn is_double(expression: &IdedExpr) -> bool {
    matches!(expression.expr, Expr::Literal(LiteralValue::Double(_)))
}

pub(super) fn mentions(expression: &IdedExpr, variable: &str) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name == variable)
        || parts(expression)
            .into_iter()
            .any(|part| mentions(part, variable))
}

/// The operands of a chain such as `a && b && c`, or else the expression itself.
pub(super) fn operands<'e>(expression: &'e IdedExpr, operator: &str) -> Vec<&'e IdedExpr> {
    match &expression.expr {
        Expr::Call(call) if call.func_name == operator => call
            .args
            .iter()
            .flat_map(|it| operands(it, operator))
            .collect(),
        _ => vec![expression],
    }
}

/// The value of a literal boolean, number or string.
pub(super) fn literal(expression: &IdedExpr) -> Option<Value> {
    match &expression.expr {
        Expr::Literal(LiteralValue::Boolean(flag)) => Some((**flag).into()),
        Expr::Literal(LiteralValue::Int(number)) => Some((**number).into()),
        Expr::Literal(LiteralValue::Double(number)) => Some(crate::manifest::json_number(**number)),
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner().into()),
        _ => None,
    }
}

const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

/// The names by which rules can reach a declared field.
pub(super) fn field_names(name: &str) -> impl Iterator<Item = String> {
    let escaped = name
        .replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__");
    let reserved = RESERVED.contains(&name).then(|| format!("__{name}__"));
    std::iter::once(escaped.replace('/', "__slash__")).chain(reserved)
}
