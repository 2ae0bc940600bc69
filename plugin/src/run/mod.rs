//! Carries plans out. Each step is written down before it runs, and can run twice.

pub mod backup;
mod children;
pub mod last_look;
pub mod left_down;
mod migrate;
mod operator;
pub mod rollout;
pub mod upgrade;
mod verify;

use std::cell::Cell;

use flink_api::Api;
use flink_engine::family::Progress;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Pace;
use crate::failure::{Failure, Result};
use crate::journal::lease::Lease;
use crate::journal::{Journal, State};
use crate::wait::OUTAGE;
use crate::{ui, wait};

/// How many requests are open at once, for work that stops no job.
const AT_ONCE: usize = 16;

/// Runs `work` while holding the lock.
pub async fn locked<T>(
    api: &Api,
    pace: &Pace,
    work: impl AsyncFnOnce(&Lease) -> Result<T>,
) -> Result<T> {
    let lease = Lease::take(api, pace.lock_seconds).await?;
    let result = work(&lease).await;
    lease.release().await;
    result
}

/// A plan's steps, as [`drive`] sees them.
pub trait Steps {
    fn describe(&self, step: usize) -> String;
    /// Whether the step changes anything that a rollback would undo.
    fn writes(&self, step: usize) -> bool;
    /// Whether stopping before or in this step would leave a job or an operator down.
    fn is_critical(&self, step: usize) -> bool;
    /// Whether the run waits here for someone to tell it to go on.
    fn holds(&self, step: usize) -> bool;
    async fn perform(&self, step: usize) -> Result<()>;
}

/// Runs the steps from where the journal stands, up to the end or a hold, which the journal's state then shows.
pub async fn drive(journal: &Journal, steps: &impl Steps) -> Result<()> {
    let (is_asked_to_stop, id) = (Cell::new(false), journal.head().id);
    let go_on = "Run the same command again to go on; kubectl flink status shows where it stands.";
    let interrupted = || {
        Failure::failed(format!("run {id} was interrupted"))
            .next(go_on)
            .resumable()
    };
    let work = async {
        let (count, mut has_taken_over) = (journal.head().steps, false);
        for step in journal.head().step..count {
            if is_asked_to_stop.get() && !steps.is_critical(step) {
                return Err(interrupted());
            }
            let state = if steps.holds(step) {
                State::Waiting
            } else {
                State::Unfinished
            };
            let record = async || {
                journal
                    .update(|head| {
                        (head.step, head.state, head.has_written) =
                            (step, state, head.has_written || steps.writes(step))
                    })
                    .await
            };
            through_outage(record).await?;
            if steps.writes(step) && !std::mem::replace(&mut has_taken_over, true) {
                through_outage(async || journal.close_earlier().await).await?;
            }
            ui::note(&format!("[{}/{count}] {}", step + 1, steps.describe(step)));
            if steps.holds(step) {
                return Ok(());
            }
            let _activity = ui::Activity::start(&steps.describe(step));
            through_outage(async || steps.perform(step).await).await?;
        }
        if !has_taken_over {
            through_outage(async || journal.close_earlier().await).await?;
        }
        through_outage(async || {
            journal
                .update(|head| (head.step, head.state) = (count, State::Done))
                .await
        })
        .await
    };
    let interrupts = async {
        let Ok((mut interrupt, mut terminate)) = signal(SignalKind::interrupt())
            .and_then(|it| Ok((it, signal(SignalKind::terminate())?)))
        else {
            return std::future::pending().await;
        };
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if is_asked_to_stop.replace(true) || !steps.is_critical(journal.head().step) {
                return interrupted();
            }
            ui::note(
                "Something is down now. Stopping once it is up again; Ctrl-C again stops at once.",
            );
        }
    };
    let result = tokio::select! { result = work => result, failure = interrupts => Err(failure) };
    result.map_err(|failure| {
        if failure.is_resumable() && failure.next != go_on {
            Failure {
                next: format!("{}\n{go_on}", failure.next).trim().to_owned(),
                ..failure
            }
        } else {
            failure
        }
    })
}

async fn through_outage(mut attempt: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    // The time counts from the fault, however long the step has run before it.
    match attempt().await {
        Err(failure) if failure.is_transient => {
            wait::until(OUTAGE, async || attempt().await.map(Progress::Done)).await
        }
        ended => ended,
    }
}
