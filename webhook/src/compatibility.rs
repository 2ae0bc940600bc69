//! `/compatibility`: the verdict on a CRD change. It looks nothing up, so anyone may ask.

use std::sync::Arc;

use axum::body::Bytes;
use flink_engine::verdict::wire::Question;

use crate::server::{Refusal, Reply};
use crate::state::State;

pub async fn judge(state: &Arc<State>, body: Bytes) -> Result<Reply, Refusal> {
    let rules = state.rules.get();
    let work = move || {
        let question: Question = serde_json::from_slice(&body).map_err(Refusal::malformed)?;
        let answer = question.answer(&rules).map_err(Refusal::malformed)?;
        let outcome = if answer.report.safe { "safe" } else { "unsafe" };
        Ok(Reply {
            outcome,
            body: serde_json::to_vec(&answer)
                .map_err(|_| Refusal::crashed())?
                .into(),
        })
    };
    state.compute(work).await.ok_or_else(Refusal::crashed)?
}
