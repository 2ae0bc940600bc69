//! `kubectl flink restore`.

use std::path::PathBuf;

use flink_engine::object::{Object, digest};
use flink_engine::plan::rollout::{self, Wish, WishedState};
use flink_engine::plan::{Plan, Strategy};
use flink_engine::run::{Head, RunKind};
use serde_json::{Value, json};

use super::execute::{Executor, execute};
use super::rollout::{go_on, place, read_job, waiving};
use crate::args::Running;
use crate::cluster::find::{self, JobName, Scope};
use crate::cluster::observe;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal;
use crate::planner::change;

#[derive(clap::Args)]
pub struct Args {
    /// NAME or KIND/NAME
    job: String,
    /// The savepoint or retained checkpoint to start from, giving up all later state
    #[arg(long, value_name = "URI", value_parser = state_path)]
    from: String,
    /// The job's manifest, if its spec is to change too or its object is gone
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Findings of the rehearsal to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    #[command(flatten)]
    pub running: Running,
}

fn state_path(text: &str) -> std::result::Result<String, &'static str> {
    if text.starts_with('/') || text.contains(":/") {
        Ok(text.to_owned())
    } else {
        Err("give the whole path, such as s3://state/savepoint-1a2b")
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let manifest = args
        .filename
        .as_deref()
        .map(|file| read_job(file, connection));
    let manifest = manifest.transpose()?;
    execute(connection, &args.running, async |executor| {
        restore(executor, &args, manifest).await
    })
    .await
}

async fn restore(executor: &Executor<'_>, args: &Args, manifest: Option<Value>) -> Result<Exit> {
    let subject = JobName::from(args.job.as_str()).subject(&executor.api);
    let asked = digest(&json!([subject, args.from, manifest]));
    match executor.open_run(&subject) {
        Some(open) if open.request == asked => return go_on(executor, open, false).await,
        Some(open) => return Err(executor.blocked_by(open).await),
        None => {}
    }
    let plan = match manifest {
        Some(manifest) => with_manifest(executor, args, manifest, &subject).await?,
        None => as_it_is(executor, args).await?,
    };
    // A colour may have been named, and its job is what runs are about.
    let subject = plan
        .change
        .as_ref()
        .map_or(subject, |change| change.subject());
    if let Some(open) = executor.open_run(&subject) {
        return Err(executor.blocked_by(open).await);
    }
    let head = journal::new_head(RunKind::Restore, format!("restore of {subject}"), asked);
    let plan = waiving(plan, args.waivers.as_deref())?;
    executor.start(plan, Head { subject, ..head }).await
}

fn wish(args: &Args, manifest: Value) -> Wish {
    Wish {
        manifest,
        strategy: Strategy::Savepoint,
        pauses: false,
        state: WishedState::Named(args.from.clone()),
    }
}

/// Plans a start of the spec that the job has.
async fn as_it_is(executor: &Executor<'_>, args: &Args) -> Result<Plan> {
    let api = &executor.api;
    let if_deleted =
        |failure: Failure| failure.then("If it is deleted, give its manifest with -f.");
    let jobs = Scope::default()
        .named(api, std::slice::from_ref(&args.job))
        .await;
    let gone = || Failure::failed("the job was deleted meanwhile");
    let job = jobs.map_err(if_deleted)?.pop().ok_or_else(gone)?;
    let live = api.get(&job.address).await?.ok_or_else(gone)?;
    let wish = wish(args, rollout::own_manifest(&job, &live));
    change::plan(api, &args.running.pace, &job.address, &live, &wish).await
}

/// Plans a start of `manifest`, in the job's object or in a new one.
async fn with_manifest(
    executor: &Executor<'_>,
    args: &Args,
    mut manifest: Value,
    subject: &str,
) -> Result<Plan> {
    let api = &executor.api;
    let address = place(api, &mut manifest).await?;
    if manifest.id() != subject {
        let message = format!(
            "the manifest is that of {}, not of {subject}",
            manifest.id()
        );
        return Err(Failure::cannot(
            message,
            "Name the job as its manifest does.",
        ));
    }
    if let Some(live) = change::live_colour(api, &address).await? {
        return change::plan(
            api,
            &args.running.pace,
            &address,
            &live,
            &wish(args, manifest),
        )
        .await;
    }
    let no_job = || {
        Failure::cannot(
            format!("{} is no single job", manifest.title()),
            "Apply it with kubectl.",
        )
    };
    let job = find::job_of(api, &manifest).await?.ok_or_else(no_job)?;
    let plan = observe::decide(api, |seen| {
        rollout::plan_creation(seen, job.clone(), &manifest, &args.from)
    })
    .await?;
    change::with_obstacles(api, plan).await
}
