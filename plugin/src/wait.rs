//! Waiting, always with a deadline.

use std::time::Duration;

use flink_engine::observe::Progress;
use tokio::time::Instant;

use crate::failure::{Failure, Result};

/// How long a request is tried again while the API server or a webhook is away.
pub const OUTAGE: Duration = Duration::from_secs(20);

/// Looks until `look` is done, has failed, or `patience` is over. A passing fault counts as waiting.
pub async fn until<T>(
    patience: Duration,
    mut look: impl AsyncFnMut() -> Result<Progress<T>>,
) -> Result<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(25));
    loop {
        let failure = match look().await {
            Ok(Progress::Done(result)) => return Ok(result),
            Ok(Progress::Failed(cause)) => return Err(Failure::failed(cause)),
            Ok(Progress::Waiting(what)) => {
                Failure::failed(format!("after {} s, {what}", patience.as_secs())).next(
                    "kubectl flink status shows the operator and its jobs; --timeout waits longer.",
                )
            }
            Err(failure) if failure.is_passing() => failure,
            Err(failure) => return Err(failure),
        };
        if started.elapsed() >= patience {
            // It has had its tries, so no caller need repeat them.
            return Err(if failure.is_passing() {
                failure.holding()
            } else {
                failure
            });
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(300));
    }
}

/// Looks until `look` is done several times in a row. A change of a CRD or a webhook returns before every API server
/// has it.
pub async fn steadily(
    patience: Duration,
    mut look: impl AsyncFnMut() -> Result<Progress<()>>,
) -> Result<()> {
    const AGREEING: usize = 5;
    until(patience, async || {
        for _ in 0..AGREEING {
            let progress = look().await?;
            if progress != Progress::Done(()) {
                return Ok(progress);
            }
        }
        Ok(Progress::Done(()))
    })
    .await
}

/// Takes a failure for waiting until it has lasted. Operators also report errors that pass, such as one failed pull.
pub struct Grace {
    lasts: Duration,
    failing_since: Option<Instant>,
}

impl Grace {
    pub fn new(lasts: Duration) -> Self {
        Self {
            lasts,
            failing_since: None,
        }
    }

    pub fn soften<T>(&mut self, progress: Progress<T>) -> Progress<T> {
        match progress {
            Progress::Failed(cause)
                if self
                    .failing_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    < self.lasts =>
            {
                Progress::Waiting(cause)
            }
            other => other,
        }
    }
}

/// Done if `condition` holds, else waiting for `what`.
pub fn done_if(condition: bool, what: &str) -> Result<Progress<()>> {
    Ok(if condition {
        Progress::Done(())
    } else {
        Progress::Waiting(what.to_owned())
    })
}

/// Milliseconds since 1970.
pub fn now() -> i64 {
    k8s_openapi::jiff::Timestamp::now().as_millisecond()
}

/// Lower-case hexadecimal digits that nobody else has.
pub fn random_name() -> String {
    format!(
        "{:08x}",
        getrandom::u32().unwrap_or_else(|_| std::process::id() ^ now() as u32)
    )
}
