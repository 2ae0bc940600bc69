//! `/convert`: ConversionReview v1. It needs no API access.

use std::sync::Arc;

use axum::body::Bytes;
use flink_engine::convert::review;

use crate::server::{Refusal, Reply, SMALL};
use crate::state::State;

/// `shapes` says which shape a version has, where rules know several.
pub async fn convert(state: &Arc<State>, body: Bytes, shapes: &[&str]) -> Result<Reply, Refusal> {
    let (rules, is_small) = (state.rules.get(), body.len() <= SMALL);
    let shapes: Vec<_> = shapes.iter().map(|shape| (*shape).to_owned()).collect();
    let work = move || {
        let shapes: Vec<_> = shapes.iter().map(String::as_str).collect();
        let answer = review::answer(&body, &rules, &shapes).map_err(Refusal::malformed)?;
        if let Some(error) = &answer.failure {
            tracing::error!(%error, "conversion failed");
        }
        Ok(Reply {
            outcome: if answer.failure.is_some() { "failed" } else { "converted" },
            body: answer.body,
        })
    };
    if is_small { work() } else { state.compute(work).await.ok_or_else(Refusal::crashed)? }
}
