//! `/compatibility`: the verdict on a CRD change. It looks nothing up, so anyone may ask.
//!
//! Questions have threads and memory of their own, which admission never waits for. Each first gets a small budget.
//! Only those that use it up start again with a large one, one at a time, so they hold up no ordinary question.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use flink_engine::rules::Rules;
use flink_engine::schema::{Exhausted, Limits};
use flink_engine::verdict::wire::{self, Answer, Question};
use tokio::sync::Semaphore;

use crate::server::{Refusal, Reply};
use crate::state::{Attended, State};

const MIB: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(5);
/// What all running questions may take, in MiB.
const ROOM_MIB: usize = 68;
static ROOM: Semaphore = Semaphore::const_new(ROOM_MIB);

struct Lane {
    threads: Semaphore,
    limits: Limits,
}

static QUICK: Lane = Lane {
    threads: Semaphore::const_new(2),
    limits: Limits {
        work: Limits::FULL.work / 32,
        memory: 6 * MIB,
        time: Duration::from_millis(500),
    },
};

static THOROUGH: Lane = Lane {
    threads: Semaphore::const_new(1),
    limits: Limits {
        work: Limits::FULL.work,
        memory: 20 * MIB,
        time: Duration::from_secs(3),
    },
};

pub async fn judge(state: &Arc<State>, body: Bytes) -> Result<Reply, Refusal> {
    let rules = state.rules.get();
    let attempts = async {
        let answer = QUICK.ask(&body, &rules).await?;
        match answer.cut_short {
            Some(_) => THOROUGH.ask(&body, &rules).await,
            None => Ok(answer),
        }
    };
    let answer = match tokio::time::timeout(DEADLINE, attempts).await {
        Ok(answer) => answer?,
        Err(_) => Answer::unknown(Exhausted::Time),
    };
    let outcome = if answer.report.safe { "safe" } else { "unsafe" };
    let body = serde_json::to_vec(&answer).map_err(|_| Refusal::crashed())?;
    Ok(Reply {
        outcome,
        body: body.into(),
    })
}

impl Lane {
    async fn ask(&'static self, body: &Bytes, rules: &Arc<Rules>) -> Result<Answer, Refusal> {
        let needed = (wire::bytes_to_read(body) + self.limits.memory).div_ceil(MIB);
        if needed > ROOM_MIB {
            return Ok(Answer::unknown(Exhausted::Memory));
        }
        let thread = self.threads.acquire().await;
        let room = ROOM.acquire_many(needed as u32).await;
        let attended = Attended::new(self.limits);
        let budget = attended.budget();
        let body = body.clone();
        let rules = rules.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _held = (thread, room);
            let question: Question = serde_json::from_slice(&body).map_err(Refusal::malformed)?;
            question.answer(&rules, &budget).map_err(Refusal::malformed)
        });
        work.await.map_err(|_| Refusal::crashed())?
    }
}
