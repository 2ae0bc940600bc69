//! `kubectl flink upgrade`.

use std::path::PathBuf;

use flink_engine::object::digest;
use flink_engine::plan::Mode;
use flink_engine::run::{Head, RunKind, RunState};
use serde_json::json;

use super::execute::{Executor, execute};
use crate::args::{Judging, Running};
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::helm::{self, Helm};
use crate::journal::{self};
use crate::planner::assess::Request;
use crate::planner::{self, Manner};
use crate::{input, ui};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["filename", "kustomize", "chart"]))]
pub struct Args {
    /// The new release's manifests: a file, a folder or -
    #[arg(short, long, value_name = "PATH", required_unless_present_any = ["kustomize", "chart", "verify"])]
    filename: Vec<PathBuf>,
    /// The same as a kustomization
    #[arg(short, long, value_name = "DIR")]
    kustomize: Option<PathBuf>,
    /// The same as a Helm chart, for an operator that Helm installed
    #[arg(long, value_name = "REF")]
    chart: Option<String>,
    /// The Helm release, if there are several
    #[arg(long, value_name = "NAME", requires = "chart")]
    release: Option<String>,
    /// Take no safety savepoints
    #[arg(long)]
    no_savepoints: bool,
    /// Also restart this job, under the new operator
    #[arg(long, value_name = "NAMESPACE/NAME", value_delimiter = ',')]
    restart: Vec<String>,
    /// Do the part before a GitOps sync: judge, take savepoints, write CRDs
    #[arg(long, conflicts_with_all = ["verify", "chart"])]
    prepare: bool,
    /// Do the part after it: wait for the operator, verify the jobs
    #[arg(long, conflicts_with = "chart")]
    verify: bool,
    /// Take over what an unfinished run left stopped, instead of finishing it
    #[arg(long)]
    replace_unfinished: bool,
    /// Changes nothing: a CRD holds for all namespaces
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    pub running: Running,
    /// Flags for helm upgrade
    #[arg(last = true, value_name = "HELM FLAGS", requires = "chart")]
    helm_flags: Vec<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let target = match &args.kustomize {
        Some(directory) => input::kustomization(directory)?,
        None if args.filename.is_empty() => Vec::new(),
        None => input::release(&args.filename, args.judging.recursive)?,
    };
    let request = Request::new(target, &args.judging)?;
    let mode = if args.prepare || args.verify {
        Mode::AroundSync
    } else {
        Mode::Whole
    };
    let manner = Manner {
        savepoints: !args.no_savepoints,
        restart: args.restart.clone(),
        waivers: input::waivers(args.judging.waivers.as_deref())?,
        ..Manner::new(mode)
    };
    execute(connection, &args.running, async |executor| {
        upgrade(executor, &args, request, manner).await
    })
    .await
}

async fn upgrade(
    executor: &Executor<'_>,
    args: &Args,
    mut request: Request,
    mut manner: Manner,
) -> Result<Exit> {
    let connection = executor.connection;
    let objects: Vec<_> = request
        .target
        .iter()
        .map(|manifest| &manifest.object)
        .collect();
    let asked = digest(&json!([
        objects,
        args.chart,
        args.release,
        args.helm_flags,
        manner.mode
    ]));
    let open = executor.open_run("");
    let last = executor
        .heads
        .iter()
        .rfind(|head| head.is_of_installation() && head.has_written);
    let is_to_verify = |head: &&Head| {
        args.verify
            && head.kind == RunKind::Upgrade
            && (head.request == asked || objects.is_empty())
    };
    if let Some(head) = open
        .or(last.filter(|head| head.state == RunState::Failed))
        .filter(is_to_verify)
    {
        return executor.resume(head, true).await;
    }
    match open {
        Some(head) if args.replace_unfinished && head.is_of_installation() => {}
        Some(head) if head.request == asked => return executor.resume(head, false).await,
        Some(head) => return Err(executor.blocked_by(head).await),
        None if args.verify && objects.is_empty() => {
            ui::note("No run is prepared, so there is nothing to verify.");
            return Ok(Exit::Done);
        }
        None => {}
    }
    manner.owed = planner::rollback::owed(&executor.api).await?;
    if let Some(chart) = &args.chart {
        let (namespace, name) = match &args.release {
            Some(name) => (executor.api.default_namespace().to_owned(), name.clone()),
            None => helm::release_of(&executor.api.operators().await?, connection.namespace())?,
        };
        let render = Helm::new(connection)?
            .render(&executor.api, chart, &args.helm_flags, (&namespace, &name))
            .await?;
        (request.by_helm, request.namespace, manner.helm) =
            (render.templated.len(), Some(namespace), Some(render.run));
        request.target = render.crds.into_iter().chain(render.templated).collect();
    }
    let plan = planner::plan(&executor.api, &request, manner).await?;
    if args.verify && !plan.steps.is_empty() {
        return Err(Failure::failed(
            "the cluster is not at this target, and no run was prepared for it",
        )
        .next("Run upgrade --prepare before the sync."));
    }
    let head = journal::new_head(RunKind::Upgrade, plan.title("upgrade"), asked);
    executor
        .start(
            plan,
            Head {
                replaces: open.map(|open| open.id),
                ..head
            },
        )
        .await
}
