//! A ConversionReview, from bytes to bytes.
//!
//! Objects are converted one at a time, and only the parts that a step can change are parsed. The rest passes
//! through as the text that it came in.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Error;
use crate::manifest::Object;
use crate::rules::Rules;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow)]
    objects: Vec<Fields<'a>>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

type Fields<'a> = BTreeMap<Key<'a>, &'a RawValue>;

#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Text(&'a RawValue),
    Parsed(Value),
    Fields(BTreeMap<Key<'a>, Part<'a>>),
}

/// A ConversionReview with its response.
pub struct Answer {
    /// The JSON.
    pub body: Vec<u8>,
    /// Why it reports a failure, if it does.
    pub failure: Option<Error>,
}

/// Answers a review. An error means that `body` is not one.
pub fn answer(body: &[u8], rules: &Rules, shapes: &[&str]) -> Result<Answer, serde_json::Error> {
    let Request { uid, desired, objects } = serde_json::from_slice::<Review<'_>>(body)?.request;
    let opening = format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{},"#,
        json!(uid)
    );
    let mut out = Vec::with_capacity(body.len() + body.len() / 4);
    out.extend(opening.as_bytes());
    out.extend(br#""result":{"status":"Success"},"convertedObjects":["#);
    for (index, fields) in objects.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        match convert(fields, &desired, rules, shapes)? {
            Ok(converted) => serde_json::to_writer(&mut out, &converted)?,
            Err(error) => {
                let result = json!({"status": "Failure", "message": error.to_string()});
                return Ok(Answer {
                    body: format!(r#"{opening}"result":{result}}}}}"#).into(),
                    failure: Some(error),
                });
            }
        }
    }
    out.extend(b"]}}");
    Ok(Answer { body: out, failure: None })
}

/// Moves the `wanted` fields from text into `into`.
fn parse(fields: &mut Fields<'_>, wanted: impl Fn(&str) -> bool, into: &mut Value) -> serde_json::Result<()> {
    for (key, text) in fields.extract_if(.., |key, _| wanted(&key.0)) {
        into[&*key.0] = serde_json::from_str(text.get())?;
    }
    Ok(())
}

fn join<'a>(text: Fields<'a>, parsed: Value) -> BTreeMap<Key<'a>, Part<'a>> {
    let parsed = if let Value::Object(fields) = parsed { fields } else { Default::default() };
    let parsed = parsed.into_iter().map(|(key, value)| (Key(key.into()), Part::Parsed(value)));
    text.into_iter().map(|(key, text)| (key, Part::Text(text))).chain(parsed).collect()
}

fn convert<'a>(
    mut fields: Fields<'a>,
    desired: &str,
    rules: &Rules,
    shapes: &[&str],
) -> serde_json::Result<Result<Part<'a>, Error>> {
    let mut object = json!({"metadata": {}});
    let mut metadata: Fields<'_> =
        serde_json::from_str(fields.remove(&Key("metadata".into())).map_or("{}", RawValue::get))?;
    parse(
        &mut metadata,
        |key| matches!(key, "annotations" | "generation" | "name" | "namespace"),
        &mut object["metadata"],
    )?;
    parse(&mut fields, |key| matches!(key, "apiVersion" | "kind"), &mut object)?;
    let version =
        desired.strip_prefix(object.group()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(desired);
    let converter = match rules.chain_of(&object).between(object.version(), version, shapes) {
        Ok(converter) => converter,
        Err(error) => return Ok(Err(error)),
    };
    let has_stash = !object.annotation(super::stash::STASH).is_empty();
    parse(&mut fields, |section| has_stash || converter.changes(section), &mut object)?;
    Ok(converter.convert(&mut object).map(|()| {
        let metadata = join(metadata, object["metadata"].take());
        let mut converted = join(fields, object);
        converted.insert(Key("metadata".into()), Part::Fields(metadata));
        Part::Fields(converted)
    }))
}
