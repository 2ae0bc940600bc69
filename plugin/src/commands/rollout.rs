//! `kubectl flink rollout`, with `promote`, `abort` and `undo`.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flink_engine::address::Address;
use flink_engine::object::{Object, digest};
use flink_engine::ownership::as_manifest;
use flink_engine::plan::rollout::{Wish, WishedState, can_change};
use flink_engine::plan::{Plan, Strategy};
use flink_engine::run::abort::Reason;
use flink_engine::run::{Head, RunKind, RunState, undo};
use serde_json::{Value, json};

use super::execute::{Executor, execute, ways_out};
use crate::args::Running;
use crate::cluster::discovery::Discovery;
use crate::cluster::find::JobName;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal::{self, Recorded};
use crate::planner::change;
use crate::{input, render};

const SEE_HISTORY: &str = "See kubectl flink history.";
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The job's new manifest
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Option<PathBuf>,
    /// How to get there
    #[arg(long, default_value = "savepoint", value_parser = PossibleValuesParser::new(["savepoint", "blue-green"]).map(|it| if it == "savepoint" { Strategy::Savepoint } else { Strategy::BlueGreen }))]
    strategy: Strategy,
    /// Hold before the old colour is retired
    #[arg(long)]
    pause: bool,
    /// Findings of the rehearsal to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    #[command(flatten)]
    running: Running,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Finish a rollout that is held or was interrupted
    #[command(after_help = "Example:\n  kubectl flink rollout promote orders")]
    Promote(OfJob),
    /// End such a rollout with the old spec running
    #[command(after_help = "Example:\n  kubectl flink rollout abort orders")]
    Abort(Back),
    /// Go back to the spec before the last rollout
    #[command(after_help = "Example:\n  kubectl flink rollout undo orders")]
    Undo(Undo),
}

#[derive(clap::Args)]
struct OfJob {
    /// The job's name
    job: String,
    #[command(flatten)]
    running: Running,
}

#[derive(clap::Args)]
struct Back {
    #[command(flatten)]
    of: OfJob,
    /// The savepoint to start from, giving up all later state
    #[arg(long, value_name = "URI")]
    from_savepoint: Option<String>,
}

#[derive(clap::Args)]
struct Undo {
    #[command(flatten)]
    back: Back,
    /// Findings of the rehearsal to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
}

impl Action {
    fn of(&self) -> &OfJob {
        match self {
            Self::Promote(of)
            | Self::Abort(Back { of, .. })
            | Self::Undo(Undo {
                back: Back { of, .. },
                ..
            }) => of,
        }
    }
}

impl Args {
    pub fn running(&self) -> &Running {
        self.action
            .as_ref()
            .map_or(&self.running, |action| &action.of().running)
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    if args.pause && args.strategy != Strategy::BlueGreen {
        return Err(Failure::cannot(
            "only a blue/green rollout has a moment at which both jobs run",
            "Pass --strategy blue-green, or leave --pause out.",
        ));
    }
    let manifest = args
        .filename
        .as_deref()
        .map(|file| read_job(file, connection))
        .transpose()?;
    execute(connection, args.running(), async |executor| {
        match (&args.action, manifest) {
            (Some(action), _) => act(executor, action).await,
            (None, manifest) => roll_out(executor, manifest.unwrap_or_default(), &args).await,
        }
    })
    .await
}

/// The manifest of the one job in `file`.
pub fn read_job(file: &Path, connection: &Connection) -> Result<Value> {
    let Ok([manifest]) = <[_; 1]>::try_from(input::release(&[file.to_owned()], false)?) else {
        return Err(Failure::cannot(
            "a rollout changes one job, but the file holds several objects",
            "Apply the others with kubectl.",
        ));
    };
    let own = manifest.object.namespace();
    if let Some(asked) = connection
        .namespace()
        .filter(|asked| !own.is_empty() && *asked != own)
    {
        let message = format!("{} is in the namespace {own}, not {asked}", manifest.origin);
        return Err(Failure::cannot(
            message,
            "Leave -n out, or change the manifest.",
        ));
    }
    if !can_change(&manifest.object) {
        return Err(Failure::cannot(
            format!("{} is not a Flink job", manifest.object.title()),
            "Give the manifest of a job, or apply this with kubectl.",
        ));
    }
    Ok(as_manifest(manifest.object))
}

/// Where `manifest` goes. It gets its namespace.
pub async fn place(api: &flink_api::Api, manifest: &mut Value) -> Result<Address> {
    Discovery::new(api)
        .place(manifest, &[])
        .await?
        .ok_or_else(|| {
            let message = format!(
                "this cluster serves no {} at {}",
                manifest.kind(),
                manifest.text(&["apiVersion"])
            );
            Failure::cannot(
                message,
                "If the manifest is for another release, update it with kubectl flink convert.",
            )
        })
}

async fn live_colour(executor: &Executor<'_>, address: &Address) -> Result<Value> {
    let absent = || {
        Failure::cannot(
            format!("there is no {address} to change"),
            "Create it with kubectl apply.",
        )
    };
    change::live_colour(&executor.api, address)
        .await?
        .ok_or_else(absent)
}

async fn roll_out(executor: &Executor<'_>, mut manifest: Value, args: &Args) -> Result<Exit> {
    let address = place(&executor.api, &mut manifest).await?;
    let asked = digest(&json!([manifest, args.strategy]));
    let live = change::live_colour(&executor.api, &address).await?;
    let colour_of = live
        .as_ref()
        .map(|live| live.annotation(flink_engine::names::JOB));
    let name = colour_of
        .filter(|name| !name.is_empty())
        .unwrap_or(&address.name);
    if let Some(open) = executor.open_run(&format!("{}/{name}", address.namespace)) {
        return if open.request == asked {
            go_on(executor, open, false).await
        } else {
            Err(executor.blocked_by(open).await)
        };
    }
    let live = live_colour(executor, &address).await?;
    let wish = Wish {
        manifest,
        strategy: args.strategy,
        pauses: args.pause,
        state: WishedState::Running,
    };
    let plan = change::plan(&executor.api, &executor.args.pace, &address, &live, &wish).await?;
    start(executor, waiving(plan, args.waivers.as_deref())?, asked).await
}

/// `plan` with the waivers in `file` for its rehearsal.
pub fn waiving(mut plan: Plan, file: Option<&Path>) -> Result<Plan> {
    if let Some(change) = &mut plan.change {
        change.waivers = input::waivers(file)?;
    }
    Ok(plan)
}

async fn start(executor: &Executor<'_>, plan: Plan, asked: String) -> Result<Exit> {
    let (strategy, subject) = plan
        .change
        .as_ref()
        .map(|change| (render::word(change.strategy), change.subject()))
        .unwrap_or_default();
    let head = journal::new_head(
        RunKind::Rollout,
        format!("{strategy} rollout of {subject}"),
        asked,
    );
    executor.start(plan, Head { subject, ..head }).await
}

/// A rollout that has begun to go back can only go on back.
pub async fn go_on(executor: &Executor<'_>, open: &Head, passes_hold: bool) -> Result<Exit> {
    if open.state == RunState::Aborting {
        let advice = format!(
            "Finish that with: kubectl flink rollout abort {}",
            open.subject
        );
        return Err(Failure::failed(format!(
            "run {} is being aborted, so nothing was written",
            open.id
        ))
        .next(advice));
    }
    executor.resume(open, passes_hold).await
}

async fn act(executor: &Executor<'_>, action: &Action) -> Result<Exit> {
    let subject = JobName::from(action.of().job.as_str()).subject(&executor.api);
    match (action, executor.open_run(&subject)) {
        (Action::Undo(args), None) => undo(executor, &subject, args).await,
        (Action::Promote(_), Some(open)) if open.subject == subject => {
            go_on(executor, open, true).await
        }
        (Action::Abort(back), Some(open)) if open.subject == subject => {
            abort(executor, open, back).await
        }
        (_, Some(open)) => Err(executor.blocked_by(open).await),
        (_, None) => {
            Err(Failure::failed(format!("no rollout of {subject} is under way")).next(SEE_HISTORY))
        }
    }
}

async fn abort(executor: &Executor<'_>, open: &Head, back: &Back) -> Result<Exit> {
    let reason = Reason::Asked(back.from_savepoint.clone());
    let planned = change::abort(&executor.api, &executor.args.pace, open, &reason).await;
    if let Some((plan, head)) = planned.map_err(|failure| failure.then(&ways_out(open)))? {
        return executor.start(plan, head).await;
    }
    executor.resume(open, true).await?;
    let outcome = if executor.args.approval.dry_run.is_some() {
        "would be"
    } else {
        "was"
    };
    let message =
        format!("the rollout is past its point of no return, so it {outcome} finished instead");
    Err(Failure::failed(message).next("To go back: kubectl flink rollout undo"))
}

async fn undo(executor: &Executor<'_>, subject: &str, args: &Undo) -> Result<Exit> {
    let is_finished_rollout = |head: &&Head| {
        head.subject == subject && head.kind == RunKind::Rollout && head.state == RunState::Done
    };
    let nothing = || {
        Failure::cannot(
            format!("no finished rollout of {subject} is recorded"),
            SEE_HISTORY,
        )
    };
    let head = executor
        .heads
        .iter()
        .rfind(is_finished_rollout)
        .ok_or_else(nothing)?;
    let undone = Recorded::of(&executor.api, head).await?;
    let changed = undone.plan.change.as_ref().ok_or_else(nothing)?;
    let address = changed.address.clone().named(&changed.name);
    let live = live_colour(executor, &address).await?;
    let wish = undo::wish(undone.run(), &live, args.back.from_savepoint.clone())?;
    let plan = change::plan(&executor.api, &executor.args.pace, &address, &live, &wish).await?;
    start(
        executor,
        waiving(plan, args.waivers.as_deref())?,
        format!("undo-{}", head.id),
    )
    .await
}
