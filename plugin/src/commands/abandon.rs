//! `kubectl flink abandon`: the way out of a run that can be neither finished nor undone.

use serde_json::json;

use crate::args::Running;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal::{self, Journal, State};
use crate::render::report::line;
use crate::run::{self, left_down};

#[derive(clap::Args)]
pub struct Args {
    /// The run's number, as history shows it
    run: u64,
    #[command(flatten)]
    pub running: Running,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let (api, running) = (connection.connect().await?, &args.running);
    let heads = journal::heads(&api).await?;
    // A failed verification is repeated until it passes, or is given up here.
    let can_be_closed = |state: State| state.is_open() || state == State::Failed;
    let Some(head) = heads
        .iter()
        .find(|head| head.id == args.run && can_be_closed(head.state))
    else {
        return Err(Failure::cannot(
            format!("there is no unfinished run {}", args.run),
            "List the runs with: kubectl flink history",
        ));
    };
    let left = match left_down::by_run(&api, head).await {
        Err(failure) if !failure.is_transient => {
            vec![format!("What it leaves is not known: {}", failure.message)]
        }
        left => left?,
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
    run::locked(&api, &running.pace, async |lease| {
        super::execute::check_unmoved(&api, &heads).await?;
        Journal::open(lease, head.id)
            .await?
            .update(|head| head.state = State::Abandoned)
            .await
    })
    .await?;
    crate::ui::note(&format!("Run {} is abandoned.", head.id));
    Ok(Exit::Done)
}
