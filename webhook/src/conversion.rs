//! `/convert`: ConversionReview v1. It needs no API access.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use flink_engine::rules::review;

use crate::server::{Refusal, Reply};
use crate::state::State;

/// `shapes` says which shape a version has, where rules know several.
pub async fn convert(state: &Arc<State>, body: Bytes, shapes: &[&str]) -> Result<Reply, Refusal> {
    let (rules, shapes) = (
        state.rules.get(),
        Vec::from_iter(shapes.iter().map(|shape| (*shape).to_owned())),
    );
    let read = move |body: &[u8]| {
        review::answer(
            body,
            &rules,
            &Vec::from_iter(shapes.iter().map(String::as_str)),
        )
    };
    let answer = state.read(body, read).await?;
    if let Some(error) = &answer.failure {
        tracing::error!(%error, "conversion failed");
    }
    let body = match <[_; 1]>::try_from(answer.body) {
        Ok([whole]) => Body::from(whole),
        Err(pieces) => Body::from_stream(futures::stream::iter(
            pieces.into_iter().map(Ok::<_, Infallible>),
        )),
    };
    Ok(Reply {
        outcome: if answer.failure.is_some() {
            "failed"
        } else {
            "converted"
        },
        body,
    })
}
