//! Carries plans out. Each step is written down before it runs, and can run twice.

pub mod apply;
pub mod backup;
mod children;
pub mod converting;
pub mod journal;
pub mod last_look;
pub mod lease;
pub mod left_down;
mod migrate;
mod operator;
pub mod rollout;
mod store;
pub mod upgrade;
mod verify;

use std::cell::Cell;
use std::time::Duration;

use flink_api::Api;
use flink_engine::operators::Progress;
use tokio::signal::unix::{SignalKind, signal};

use self::journal::{Journal, State};
use self::lease::Lease;
use crate::cli::duration;
use crate::failure::{Failure, Result};
use crate::{ui, wait};

/// How many requests are open at once, for work that stops no job.
const AT_ONCE: usize = 16;
/// How long a step is tried again while the API server or a webhook is away.
const OUTAGE: Duration = Duration::from_secs(20);

#[derive(Clone, clap::Args)]
pub struct Pace {
    /// How many jobs to stop or restore at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub parallel: u16,
    /// How long to wait for each savepoint, job or operator
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub timeout: Duration,
    /// How long a new operator or job must stay well
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub settle: Duration,
    /// How long the lock outlasts a killed run
    #[arg(long, value_name = "SECONDS", default_value_t = 15, hide_short_help = true, value_parser = clap::value_parser!(u64).range(1..=600))]
    pub lock_seconds: u64,
}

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
