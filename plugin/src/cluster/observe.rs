//! Answers the questions of the engine's decisions.

use std::time::{Duration, Instant};

use flink_api::{Api, Cause, Query};
use flink_engine::address::{Address, escape};
use flink_engine::observe::flink::Endpoint;
use flink_engine::observe::{Answer, Fault, Next, Observation, Question, Until};
use serde_json::Value;

use super::reach;
use crate::failure::{Failure, Result};
use crate::wait;

/// How long a decision that only reads may wait for an operator to catch up.
const CATCHING_UP: Duration = Duration::from_secs(60);
/// How many lines of a log are searched for a cause.
const LOG_LINES: usize = 500;

/// Takes one look: answers what `decide` asks until it has decided something.
pub async fn look<T>(
    api: &Api,
    mut decide: impl FnMut(&Observation) -> Until<T>,
) -> Result<Until<T>> {
    let mut seen = Observation::at(wait::now());
    loop {
        match decide(&seen) {
            Err(Next::Ask(question)) => {
                let answer = answer(api, &question).await?;
                seen.learn(*question, answer);
            }
            decided => return Ok(decided),
        }
    }
}

/// The result of a decision that only reads.
pub async fn decide<T>(api: &Api, mut decide: impl FnMut(&Observation) -> Until<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let reason = match look(api, &mut decide).await? {
            Ok(result) => return Ok(result),
            Err(Next::Fail(fault)) => return Err(fault.into()),
            Err(Next::Wait(reason)) => reason,
            Err(Next::Do(_) | Next::Ask(_)) => "the job is not ready for that".to_owned(),
        };
        if started.elapsed() > CATCHING_UP {
            return Err(Failure::failed(reason).holding());
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

fn found(value: Option<Value>) -> Answer {
    value.map_or(Answer::Absent, Answer::Found)
}

async fn answer(api: &Api, question: &Question) -> Result<Answer> {
    Ok(match question {
        Question::Object(address) => found(api.get(address).await?),
        Question::List { collection, labels } => {
            match api.list(collection, Query::labelled(labels)).await {
                Err(error) if error.is_forbidden() => refused(Fault::input, error),
                listed => Answer::Found(listed?.into()),
            }
        }
        Question::Flink(endpoint, path) => found(ask_flink(api, endpoint, path).await?),
        Question::Log {
            pod,
            container,
            is_previous,
        } => {
            let query = format!(
                "container={}&previous={is_previous}&tailLines={LOG_LINES}",
                escape(container)
            );
            let log = api
                .with_timeout(reach::PATIENT)
                .exchange(&format!("{}/log?{query}", pod.url()), None)
                .await;
            // The cause is told without it, too.
            found(log.ok().map(|log| String::from_utf8_lossy(&log).into()))
        }
        Question::TrialCreate(address, object) => {
            tried(api.dry().strict().create(address, object).await.map(Some))?
        }
        Question::TrialReplace(address, object) => {
            tried(try_replace(&api.strict(), address, object.clone()).await)?
        }
    })
}

fn refused(fault: fn(String) -> Fault, error: flink_api::Error) -> Answer {
    let failure = Failure::from(error);
    Answer::Refused(fault(failure.message).advising(failure.next))
}

fn tried(stored: flink_api::Result<Option<Value>>) -> Result<Answer> {
    Ok(match stored {
        Err(error) if matches!(error.code(), Some(400 | 422)) => Answer::Refused(
            Fault::input(error.to_string()).advising("Correct the manifest; nothing was written."),
        ),
        Err(error) if error.is_denied() => refused(Fault::failed, error),
        stored => found(stored?),
    })
}

/// What the API server would store. Controllers write statuses all the time, and a dry run minds that too.
pub async fn try_replace(
    api: &Api,
    address: &Address,
    mut object: Value,
) -> flink_api::Result<Option<Value>> {
    let as_latest = |live: Option<&Value>| {
        object["metadata"]["resourceVersion"] = live?["metadata"]["resourceVersion"].clone();
        Some(object.clone())
    };
    api.dry().update(address, as_latest).await
}

/// `None` if the API server is there, but Flink isn't or doesn't know the path.
async fn ask_flink(api: &Api, endpoint: &Endpoint, path: &str) -> Result<Option<Value>> {
    let (service, asked) = (endpoint.url(""), Instant::now());
    let deadline = reach::deadline(&service);
    let error = match api
        .with_timeout(deadline)
        .get_path(&endpoint.url(path), "ask Flink")
        .await
    {
        Ok(answer) => {
            reach::answered(service);
            return Ok(Some(answer));
        }
        Err(error) if error.is_forbidden() => return Err(error.into()),
        Err(error) => error,
    };
    if asked.elapsed() >= deadline {
        reach::stayed_silent();
    }
    let patient = api.with_timeout(reach::PATIENT);
    let is_flinks = matches!(error.cause, Cause::Refused(..))
        || patient
            .get_path("/version", "reach the API server")
            .await
            .is_ok();
    if is_flinks {
        Ok(None)
    } else {
        Err(error.into())
    }
}
