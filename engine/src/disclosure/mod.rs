//! Keeps credentials out of what we print. No list of sensitive names is ever whole, so a value of an object is
//! shown only where its place is known to be harmless.

mod places;
mod text;

use serde_json::Value;

use self::places::Place;
pub use self::text::redact;
use crate::object::Object;

pub(crate) const HIDDEN: &str = "(hidden)";
const CHANGED: &str = "(hidden, changed)";

/// Whether values are shown that may be credentials.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Secrets {
    /// They are not.
    Hidden,
    /// The user has asked for them.
    Revealed,
}

/// `text` without the values of `object`'s spec that may be credentials. An error of Flink or of an
/// operator can quote them.
pub(crate) fn without_secrets(text: &str, object: &Value) -> String {
    /// Shorter values would match by chance.
    const SHORTEST: usize = 5;
    fn hide(text: &mut String, value: &Value, shown: &Value) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, field)| hide(text, field, &shown[key])),
            Value::Array(items) => items
                .iter()
                .zip(shown.list(&[]))
                .for_each(|(item, shown)| hide(text, item, shown)),
            Value::String(secret) if shown == HIDDEN => {
                // An argument may be quoted without its flag.
                let bare = secret
                    .split_once('=')
                    .map_or(secret.as_str(), |(_, value)| value);
                for secret in [secret, bare]
                    .into_iter()
                    .filter(|secret| secret.len() >= SHORTEST)
                {
                    *text = text.replace(secret, HIDDEN);
                }
            }
            _ => {}
        }
    }
    let shown = veil(Place::root(object.group(), object.kind()), object, None);
    let mut text = text.to_owned();
    hide(&mut text, &object["spec"], &shown["spec"]);
    text
}

/// Two states of an object with only their harmless values. Where the two differ, so do the results.
pub(crate) fn veiled(before: &Value, after: &Value) -> [Value; 2] {
    let root = Place::root(after.group(), after.kind());
    [
        veil(root, before, Some(before)),
        veil(root, after, Some(before)),
    ]
}

/// `earlier` is what stood in the place of `value`.
fn veil(place: Place<'_>, value: &Value, earlier: Option<&Value>) -> Value {
    let is_changed = earlier.is_some_and(|earlier| earlier != value);
    match value {
        Value::Null | Value::Bool(_) => value.clone(),
        Value::Object(fields) => {
            let field = |(key, field): (&String, _)| {
                let earlier = earlier.and_then(|earlier| earlier.get(key));
                (key.clone(), veil(place.below(key, value), field, earlier))
            };
            fields.iter().map(field).collect()
        }
        Value::Array(items) => {
            let earlier = earlier.map_or(&[][..], |earlier| earlier.list(&[]));
            let item = |(index, item)| veil(place, item, counterpart(item, index, earlier));
            items.iter().enumerate().map(item).collect()
        }
        Value::String(text) if place == Place::SettingsFile => veil_file(text, earlier),
        Value::String(text) if place.is_harmless() => {
            let shown = redact(text);
            let is_alike = earlier.is_some_and(|earlier| redact(earlier.text(&[])) == shown);
            if is_changed && is_alike {
                shown.replace(HIDDEN, CHANGED)
            } else {
                shown
            }
            .into()
        }
        Value::Number(_) if place.is_harmless() => value.clone(),
        _ => if is_changed { CHANGED } else { HIDDEN }.into(),
    }
}

/// The item of the same name, else the one in the same position.
fn counterpart<'a>(item: &Value, index: usize, earlier: &'a [Value]) -> Option<&'a Value> {
    let is_namesake = |other: &&Value| item["name"].is_string() && other["name"] == item["name"];
    earlier
        .get(index)
        .filter(is_namesake)
        .or_else(|| earlier.iter().find(is_namesake))
        .or(earlier.get(index))
}

/// Flink's configuration file as its settings, if it reads as such.
fn veil_file(text: &str, earlier: Option<&Value>) -> Value {
    let settings = |text: &str| {
        let flat = crate::family::settings::flatten(
            &crate::manifest::yaml_documents::<Value>("", text)
                .ok()?
                .pop()?
                .0,
        );
        let is_key = |key: &String| {
            key.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
        };
        (!flat.is_empty() && flat.keys().all(is_key)).then(|| flat.into_iter().collect::<Value>())
    };
    let was = earlier.and_then(|earlier| settings(earlier.text(&[])));
    let is_changed = earlier.is_some_and(|earlier| earlier != text);
    let Some(is) = settings(text) else {
        return if is_changed { CHANGED } else { HIDDEN }.into();
    };
    let mut shown = veil(Place::Settings, &is, was.as_ref());
    if is_changed && was.as_ref() == Some(&is) {
        shown["(comments and layout)"] = CHANGED.into();
    }
    shown
}
