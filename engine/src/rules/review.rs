//! A ConversionReview, from bytes to bytes.
//!
//! Only the parts of an object that a step can reach are parsed. The rest passes through as the text that it came in.

use std::sync::LazyLock;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::json;

use super::Rules;
use crate::convert::Error;
use crate::convert::stash::STASH;
use crate::object::Object;
use crate::partial::{Partial, Reach, WHOLE};

/// How many objects one thread converts in a row.
const PIECE: usize = 100;

/// What picks the conversion, and the metadata that every conversion reads.
static HEAD: LazyLock<Reach> = LazyLock::new(|| {
    let metadata = Reach::only(&[&["annotations"], &["name"], &["namespace"]]);
    Reach::only(&[&["apiVersion"], &["kind"]]).or(&metadata.below(&["metadata"]))
});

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
    objects: Vec<Partial<'a>>,
}

/// A ConversionReview with its response.
pub struct Answer {
    /// The JSON, in pieces: joining those of a large one would double its memory.
    pub body: Vec<Vec<u8>>,
    /// Why it reports a failure, if it does.
    pub failure: Option<Error>,
}

/// Answers a review. An error means that `body` is not one.
pub fn answer(body: &[u8], rules: &Rules, shapes: &[&str]) -> Result<Answer, serde_json::Error> {
    let text = str::from_utf8(body).map_err(serde_json::Error::custom)?;
    let Request {
        uid,
        desired,
        mut objects,
    } = serde_json::from_str::<Review<'_>>(text)?.request;
    let opening = format!(
        r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","response":{{"uid":{},"#,
        json!(uid)
    );
    let expected_bytes = (body.len() + body.len() / 4) / objects.len().max(1);
    let write = |(index, piece): (usize, &mut [Partial<'_>])| {
        let mut out = Vec::with_capacity(expected_bytes * piece.len());
        if index == 0 {
            out.extend(opening.as_bytes());
            out.extend(br#""result":{"status":"Success"},"convertedObjects":["#);
        }
        for (position, mut object) in piece.iter_mut().map(std::mem::take).enumerate() {
            convert(&mut object, &desired, rules, shapes)?;
            out.extend((index + position > 0).then_some(b','));
            serde_json::to_writer(&mut out, &object)?;
        }
        Ok(out)
    };
    let written: Result<Vec<_>, Fault> = match objects.len() {
        ..=PIECE => write((0, &mut objects)).map(|piece| vec![piece]),
        _ => objects
            .par_chunks_mut(PIECE)
            .enumerate()
            .map(write)
            .collect(),
    };
    match written {
        Ok(mut body) => {
            body.last_mut()
                .into_iter()
                .for_each(|piece| piece.extend(b"]}}"));
            Ok(Answer {
                body,
                failure: None,
            })
        }
        Err(Fault::Malformed(error)) => Err(error),
        Err(Fault::Unconvertible(error)) => {
            let result = json!({"status": "Failure", "message": error.to_string()});
            Ok(Answer {
                body: vec![format!(r#"{opening}"result":{result}}}}}"#).into()],
                failure: Some(error),
            })
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Unconvertible(#[from] Error),
}

fn convert(
    object: &mut Partial<'_>,
    desired: &str,
    rules: &Rules,
    shapes: &[&str],
) -> Result<(), Fault> {
    object.extend(&HEAD)?;
    let head = &object.value;
    let version = desired
        .strip_prefix(head.group())
        .and_then(|rest| rest.strip_prefix('/'))
        .unwrap_or(desired);
    let chain = rules.chain_of(head);
    let converter = chain.between(head.version(), version, shapes)?;
    // A stash may be from other rules than these, and name any field.
    object.extend(if head.annotation(STASH).is_empty() {
        chain.reach()
    } else {
        &WHOLE
    })?;
    Ok(converter.convert(&mut object.value)?)
}
