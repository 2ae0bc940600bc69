//! `kubectl flink abandon`: the way out of a run that can be neither finished nor undone.

use flink_engine::run::{Head, RunState};
use serde_json::json;

use super::execute::{Executor, execute};
use crate::args::Running;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal::{Journal, debts};
use crate::render::report::line;
use crate::ui;
#[derive(clap::Args)]
pub struct Args {
    /// The run's number, as history shows it
    run: u64,
    #[command(flatten)]
    pub running: Running,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    execute(connection, &args.running, async |executor| {
        abandon(executor, args.run).await
    })
    .await
}

async fn abandon(executor: &Executor<'_>, run: u64) -> Result<Exit> {
    let (api, running) = (&executor.api, executor.args);
    // A failed verification is repeated until it passes, or is given up here.
    let can_be_closed = |head: &&Head| head.state.is_open() || head.state == RunState::Failed;
    let head = executor
        .heads
        .iter()
        .filter(can_be_closed)
        .find(|head| head.id == run);
    let head = head.ok_or_else(|| {
        Failure::cannot(
            format!("there is no unfinished run {run}"),
            "List the runs with: kubectl flink history",
        )
    })?;
    let left = match debts::standings(api, std::slice::from_ref(head), |debt| {
        debt.subject == head.subject
    })
    .await
    {
        Err(failure) if !failure.is_passing() => {
            vec![format!("What it leaves is not known: {}", failure.message)]
        }
        standings => debts::sentences(&standings?),
    };
    let summary = if left.is_empty() {
        "Nothing that it took down is still down."
    } else {
        "It would leave this as it is:"
    };
    let lines = [head.standing(), summary.to_owned()]
        .into_iter()
        .chain(left.iter().cloned());
    let text: String = lines
        .map(|text| line(running.output.format, &text))
        .collect();
    running.show(
        json!({"run": head.id, "digest": head.digest, "left": left}),
        &text,
    );
    if running.approval.dry_run.is_some() {
        return Ok(Exit::Done);
    }
    running.approval.grant(&head.digest, "Abandon it?")?;
    let is_of_it =
        |other: &&Head| other.id == run || (other.state.is_open() && other.is_abort_of(head));
    executor
        .locked(&head.subject, async |lock| {
            // A run whose plan is gone must still be closed.
            let _ = debts::take_over(&lock.api, std::slice::from_ref(head)).await;
            for closed in executor.heads.iter().filter(is_of_it).rev() {
                let journal = Journal::open(lock, closed.id).await?;
                journal
                    .update(|head| head.state = RunState::Abandoned)
                    .await?;
            }
            Ok(())
        })
        .await?;
    ui::note(&format!("Run {run} is abandoned."));
    Ok(Exit::Done)
}
