//! Reads manifests as kubectl does: YAML or JSON, several documents, lists.

mod node;

use std::borrow::Cow;
use std::fmt;

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

use self::node::Node;
use crate::object::Object;

/// The largest file that is read. A dump of 10,000 jobs of 20 kB fits.
pub const MAX_BYTES: usize = 256 << 20;
/// The deepest nesting that is read. The deepest CRD of a Flink operator has 35 levels.
pub const MAX_DEPTH: usize = 100;

/// One Kubernetes object and where it was read.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The object, which has an `apiVersion` and a `kind`.
    pub object: Value,
    /// `file:line`, for messages.
    pub origin: String,
}

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct Error {
    origin: String,
    cause: String,
}

impl Error {
    /// An error at `origin`, which is a file or `file:line`.
    pub fn new(origin: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self {
            origin: origin.into(),
            cause: cause.to_string(),
        }
    }
}

/// Reads every object in `bytes`. Lists are flattened, and empty documents are skipped.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    parse_into(file, bytes, |manifest| manifest)
}

/// The same, but each object is passed to `keep` as soon as its document is read, so a large file is never held as JSON.
pub fn parse_into<T: Send>(
    file: &str,
    bytes: &[u8],
    keep: impl Fn(Manifest) -> T + Sync,
) -> Result<Vec<T>, Error> {
    let read = |text: &str, lines_before: u64| {
        let mut manifests = Vec::new();
        for (document, line) in values_in(file, text)? {
            flatten(
                document,
                format!("{file}:{}", lines_before + line),
                &mut manifests,
            )?;
        }
        Ok(manifests.into_iter().map(&keep).collect::<Vec<_>>())
    };
    let text = joined_text(file, bytes)?;
    let parts = split_documents(&text);
    if parts.len() > 1 {
        let each: Result<Vec<_>, Error> = parts
            .into_par_iter()
            .map(|(part, lines)| read(part, lines))
            .collect();
        if let Ok(each) = each {
            return Ok(each.into_iter().flatten().collect());
        }
    }
    // Only the whole text gives an error its place.
    read(&text, 0)
}

/// Cuts a large text before some of its `---` lines. Each part comes with the number of lines before it.
fn split_documents(text: &str) -> Vec<(&str, u64)> {
    /// Less is not worth a thread.
    const MIN_BYTES: usize = 64 << 10;
    let mut parts = Vec::new();
    let (mut start, mut lines) = (0, 0);
    for (before, marker) in text.match_indices("\n---") {
        let is_marker = text[before + marker.len()..].starts_with(['\n', '\r', ' ']);
        if is_marker && before >= start + MIN_BYTES {
            let part = &text[start..=before];
            parts.push((part, lines));
            lines += part.matches('\n').count() as u64;
            start = before + 1;
        }
    }
    parts.push((&text[start..], lines));
    parts
}

/// The documents of a file as kubectl reads them, each with the line on which it starts.
pub fn values(file: &str, bytes: &[u8]) -> Result<Vec<(Value, u64)>, Error> {
    values_in(file, &joined_text(file, bytes)?)
}

/// Files that were joined may each have a byte-order mark.
fn joined_text<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let text = text(file, bytes)?;
    Ok(if text.contains('\u{feff}') {
        text.replace("\n\u{feff}", "\n").into()
    } else {
        text
    })
}

fn values_in(file: &str, text: &str) -> Result<Vec<(Value, u64)>, Error> {
    if let Some(mut documents) = json_stream::<Value>(text) {
        documents
            .iter_mut()
            .for_each(|(document, _)| whole_floats_to_integers(document));
        return Ok(documents);
    }
    let mut options = options();
    (options.merge_keys, options.duplicate_keys) =
        (MergeKeyPolicy::AsOrdinary, DuplicateKeyPolicy::PassThrough);
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    let to_json = |(node, line): (Node, u64)| {
        Ok((
            node.into_json(text)
                .map_err(|cause| Error::new(format!("{file}:{line}"), cause))?,
            line,
        ))
    };
    read_yaml(file, text, options)?
        .into_iter()
        .map(to_json)
        .collect()
}

/// The text of a file, without its byte-order mark.
pub(crate) fn text<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::new(
            file,
            format!("larger than the limit of {} MiB", MAX_BYTES >> 20),
        ));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text
            .split('\u{fffd}')
            .next()
            .map_or(1, |before| before.matches('\n').count() + 1);
        return Err(Error::new(
            format!("{file}:{line}"),
            "not UTF-8 text; save the file as UTF-8",
        ));
    }
    Ok(text)
}

/// Reads the documents of a YAML or JSON file, each with the line on which it starts.
pub fn documents<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<Vec<(T, u64)>, Error> {
    let text = text(file, bytes)?;
    json_stream(&text).map_or_else(|| yaml_documents(file, &text), Ok)
}

pub(crate) fn yaml_documents<T: DeserializeOwned>(
    file: &str,
    text: &str,
) -> Result<Vec<(T, u64)>, Error> {
    read_yaml(file, text, options())
}

fn options() -> Options {
    serde_saphyr::options! {
    legacy_octal_numbers: true,
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            with_snippet: false, // a neighbouring line may hold a credential
            emit_comments: false,
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_documents: MAX_BYTES,
                max_events: MAX_BYTES,
                max_nodes: MAX_BYTES,
                max_total_scalar_bytes: MAX_BYTES,
                enforce_alias_anchor_ratio: false,
            },
        }
}

fn read_yaml<T: DeserializeOwned>(
    file: &str,
    text: &str,
    options: Options,
) -> Result<Vec<(T, u64)>, Error> {
    match serde_saphyr::from_multiple_with_options::<Spanned<T>>(text, options) {
        Ok(documents) => Ok(documents
            .into_iter()
            .map(|it| (it.value, it.defined.line()))
            .collect()),
        Err(error) => {
            let origin = error
                .location()
                .map_or(file.to_owned(), |at| format!("{file}:{}", at.line()));
            let mut cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // It looks like a space, and the parser stumbles only later.
            if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
                cause += &format!(
                    " (line {} has a no-break space, which is no space to YAML)",
                    index + 1
                );
            }
            Err(Error::new(origin, cause))
        }
    }
}

/// Like kubectl, take a stream of JSON objects, which is not YAML, before trying flow-style YAML.
fn json_stream<T: DeserializeOwned>(text: &str) -> Option<Vec<(T, u64)>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<T>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        match stream.next() {
            Some(document) => documents.push((document.ok()?, line)),
            None => return Some(documents),
        }
    }
}

/// kubectl sends `1.0` and `1e3` as integers.
fn whole_floats_to_integers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(float) = number.as_f64() {
                *value = json_number(float);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(whole_floats_to_integers),
        Value::Object(fields) => fields.values_mut().for_each(whole_floats_to_integers),
        _ => {}
    }
}

/// The number as Go writes it: without a fraction if it is whole.
pub(crate) fn json_number(float: f64) -> Value {
    if float.fract() == 0.0 && float.abs() < i64::MAX as f64 {
        (float as i64).into()
    } else {
        float.into()
    }
}

fn flatten(mut object: Value, origin: String, into: &mut Vec<Manifest>) -> Result<(), Error> {
    if let Some(missing) = ["apiVersion", "kind"]
        .into_iter()
        .find(|key| object.text(&[key]).is_empty())
    {
        return Err(Error::new(
            origin,
            format!("not a Kubernetes manifest: it has no `{missing}`"),
        ));
    }
    if !(object.kind().ends_with("List") && object.get("items").is_some()) {
        into.push(Manifest { object, origin });
        return Ok(());
    }
    if let Value::Array(items) = object["items"].take() {
        for (index, item) in items.into_iter().enumerate() {
            flatten(item, format!("{origin} (item {})", index + 1), into)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_read_in_parts_keeps_its_order_and_lines() {
        let document = |name| {
            format!(
                "---\napiVersion: v1\nkind: {name}\ndata: {}\n",
                "x".repeat(70_000)
            )
        };
        let text = ["A", "B", "C"].map(document).concat();
        assert_eq!(split_documents(&text).len(), 3);
        let read = parse("f", text.as_bytes()).unwrap();
        let read: Vec<_> = read
            .iter()
            .map(|it| (it.object.kind(), it.origin.as_str()))
            .collect();
        assert_eq!(read, [("A", "f:2"), ("B", "f:6"), ("C", "f:10")]);
        let error = parse("f", (text + "---\nkind: D\n").as_bytes()).unwrap_err();
        assert!(error.to_string().starts_with("f:14:"), "{error}");
    }
}
