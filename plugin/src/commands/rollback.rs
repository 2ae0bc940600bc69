//! `kubectl flink rollback`: an upgrade whose target is what the last run found.

use std::path::PathBuf;

use flink_engine::run::{Head, RunKind, RunState};

use super::execute::{Executor, execute};
use crate::args::Running;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::planner::rollback::{self, Choices};
use crate::run::backup;
use crate::{input, journal, ui};
#[derive(clap::Args)]
pub struct Args {
    /// Findings to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Take no safety savepoints
    #[arg(long)]
    no_savepoints: bool,
    /// Leave in place a CRD whose earlier form would harm objects
    #[arg(long)]
    keep_crds: bool,
    #[command(flatten)]
    pub running: Running,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let choices = Choices {
        waivers: input::waivers(args.waivers.as_deref())?,
        savepoints: !args.no_savepoints,
        keeps_harmful_crds: args.keep_crds,
        put_back: Vec::new(),
    };
    execute(connection, &args.running, async |executor| {
        roll_back(executor, choices).await
    })
    .await
}

async fn roll_back(executor: &Executor<'_>, mut choices: Choices) -> Result<Exit> {
    if let Some(rollout) = executor
        .open_run("")
        .filter(|open| !open.is_of_installation())
    {
        return Err(executor.blocked_by(rollout).await);
    }
    let counts = |head: &&Head| {
        let has_changed_release = head.has_written && head.kind != RunKind::Retire;
        head.is_of_installation()
            && (head.state.is_open() || has_changed_release || head.kind == RunKind::Rollback)
    };
    let runs = || executor.heads.iter().filter(counts);
    if let Some(last) = runs()
        .next_back()
        .filter(|last| last.kind == RunKind::Rollback)
    {
        if last.state.is_open() {
            return executor.resume(last, false).await;
        }
        if last.has_written && last.state != RunState::Abandoned {
            ui::note(&format!(
                "The last upgrade was already rolled back, by run {}. Nothing to do.",
                last.id
            ));
            return Ok(Exit::Done);
        }
    }
    let undone =
        runs().rfind(|head| head.kind != RunKind::Rollback && !has_only_meant_to_take_over(head));
    let undone = undone.ok_or_else(|| {
        Failure::cannot(
            "no upgrade is recorded in this cluster, so there is nothing to go back to",
            "Upgrade to the earlier release instead.",
        )
    })?;
    let api = &executor.api;
    let earlier = journal::plan(api, undone.id).await?;
    choices.put_back = backup::lost_by(api, undone, &earlier).await?;
    let (plan, head) = rollback::plan(api, executor.connection, undone, &earlier, choices).await?;
    executor.start(plan, head).await
}

/// Such a run found the cluster half changed, by the run before it.
fn has_only_meant_to_take_over(head: &Head) -> bool {
    head.replaces.is_some() && !head.has_written
}
