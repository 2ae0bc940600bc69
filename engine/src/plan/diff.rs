//! Shows how an object changes, without its secrets.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::disclosure::{Secrets, veiled};
use crate::object::Object;
use crate::ownership::as_manifest;
use crate::path::Trail;

/// Sections that each start with `@` and a path, and hold a unified diff of the YAML there.
pub fn diff(before: &Value, after: &Value, secrets: Secrets) -> String {
    let whole = [before, after].map(|object| as_manifest(object.clone()));
    let [before, after] = if secrets == Secrets::Revealed {
        whole
    } else {
        veiled(&whole[0], &whole[1])
    };
    sections(&Trail::Root, &before, &after)
}

fn sections(path: &Trail<'_>, before: &Value, after: &Value) -> String {
    match (before, after) {
        _ if before == after => String::new(),
        (Value::Object(old), Value::Object(new)) => {
            let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            let (nested, own): (Vec<_>, Vec<_>) = keys
                .into_iter()
                .filter(|key| old.get(*key) != new.get(*key))
                .partition(|key| has_sections(&before[*key], &after[*key]));
            let field = |key: &&String| {
                let [old, new] =
                    [old, new].map(|it| it.get(*key).map(|value| json!({*key: value})));
                lines(old.as_ref(), new.as_ref())
            };
            let below = nested
                .iter()
                .map(|key| sections(&Trail::Key(path, key), &old[*key], &new[*key]));
            section(path, own.iter().map(field).collect()) + &below.collect::<String>()
        }
        (Value::Array(old), Value::Array(new)) if have_same_names(old, new) => {
            let item = |(old, new): (&Value, _)| {
                sections(&Trail::Key(path, old.text(&["name"])), old, new)
            };
            old.iter().zip(new).map(item).collect()
        }
        _ => section(path, lines(Some(before), Some(after))),
    }
}

/// Whether a field that differs is better shown under its own path than among its siblings.
fn has_sections(before: &Value, after: &Value) -> bool {
    let is_compound = |it: &Value| it.is_object() || it.is_array() || it.text(&[]).contains('\n');
    is_compound(before) && is_compound(after)
}

fn have_same_names(old: &[Value], new: &[Value]) -> bool {
    old.len() == new.len()
        && old
            .iter()
            .zip(new)
            .all(|(old, new)| old["name"].is_string() && old["name"] == new["name"])
}

fn section(path: &Trail<'_>, lines: String) -> String {
    if lines.is_empty() || matches!(path, Trail::Root) {
        return lines;
    }
    format!(
        "@ {}\n{lines}",
        path.path().to_string().replace('\n', "\\n")
    )
}

fn lines(before: Option<&Value>, after: Option<&Value>) -> String {
    let [before, after] = [before, after].map(|it| {
        it.and_then(|it| serde_saphyr::to_string(it).ok())
            .unwrap_or_default()
    });
    let diff = similar::TextDiff::from_lines(&before, &after)
        .unified_diff()
        .context_radius(1)
        .to_string();
    diff.lines()
        .filter(|line| !line.starts_with("@@"))
        .flat_map(|line| [line, "\n"])
        .collect()
}
