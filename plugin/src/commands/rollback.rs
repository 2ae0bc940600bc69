//! `kubectl flink rollback`: an upgrade whose target is what the last run found.

use std::collections::BTreeSet;
use std::path::PathBuf;

use flink_api::Api;
use flink_engine::crd::fence;
use flink_engine::manifest::Manifest;
use flink_engine::object::Object;
use flink_engine::plan::{HelmRun, Mode, Pause, Plan, Restart, registers_hooks};
use flink_engine::report::Waivers;
use flink_engine::rules::Rules;

use super::execute::{Executor, unfinished};
use crate::args::Running;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::helm::{self, Helm};
use crate::journal::{self, Head, Kind};
use crate::planner::assess::Request;
use crate::planner::{self, Manner};
use crate::run::backup;
use crate::{input, ui};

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

#[derive(Default)]
pub struct Choices {
    waivers: Waivers,
    savepoints: bool,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let choices = Choices {
        waivers: input::waivers(args.waivers.as_deref())?,
        savepoints: !args.no_savepoints,
    };
    let executor = Executor {
        api: connection.connect().await?,
        connection,
        args: &args.running,
    };
    let heads = journal::heads(&executor.api).await?;
    if let Some(rollout) = heads
        .iter()
        .find(|head| head.kind == Kind::Rollout && head.state.is_open())
    {
        return Err(unfinished(rollout));
    }
    let is_candidate = |head: &&Head| {
        head.kind != Kind::Rollout
            && (head.state.is_open()
                || (head.has_written && head.kind != Kind::Retire)
                || head.kind == Kind::Rollback)
    };
    match heads.iter().rfind(is_candidate) {
        None => Err(Failure::cannot(
            "no upgrade is recorded in this cluster, so there is nothing to go back to",
            "Upgrade to the earlier release instead.",
        )),
        Some(head) if head.kind == Kind::Rollback && head.state.is_open() => {
            executor.resume(head, false).await
        }
        Some(head)
            if head.kind == Kind::Rollback
                && head.has_written
                && head.state != journal::State::Abandoned =>
        {
            ui::note(&format!(
                "The last upgrade was already rolled back, by run {}. Nothing to do.",
                head.id
            ));
            Ok(Exit::Done)
        }
        Some(_) => {
            let undone = heads
                .iter()
                .rfind(|head| {
                    is_candidate(head)
                        && head.kind != Kind::Rollback
                        && !has_only_meant_to_take_over(head)
                })
                .ok_or_else(|| Failure::failed("the run to undo is gone"))?;
            let (plan, head) = plan(&executor, undone, &choices, args.keep_crds).await?;
            executor.start(plan, head, &heads, Some(undone.id)).await
        }
    }
}

/// Such a run found the cluster half changed, by the run before it.
fn has_only_meant_to_take_over(head: &Head) -> bool {
    head.replaces.is_some() && !head.has_written
}

/// The jobs, operators and webhooks that a run has stopped and not started again.
pub async fn owed(api: &Api, head: &Head) -> Result<(BTreeSet<String>, Pause)> {
    let (plan, notes): (Plan, _) = (
        journal::plan(api, head.id).await?,
        journal::notes(api, head.id).await?,
    );
    let mut jobs = BTreeSet::new();
    for (index, decision) in plan.jobs.iter().enumerate() {
        let notes = notes.get(&index).cloned().unwrap_or_default();
        if (notes.is_stopping || decision.restart == Some(Restart::Owed))
            && notes.restored.is_none()
        {
            jobs.insert(decision.job.uid.clone());
        }
    }
    let may_be_paused = head.state.is_open() || head.state == journal::State::Abandoned;
    Ok((
        jobs,
        if may_be_paused {
            plan.pause
        } else {
            Pause::default()
        },
    ))
}

/// The plan that undoes a run. Jobs that run are never rewound: any that must restart takes a new savepoint.
pub async fn plan(
    executor: &Executor<'_>,
    undone: &Head,
    choices: &Choices,
    keeps_harmful_crds: bool,
) -> Result<(Plan, Head)> {
    let api = &executor.api;
    let earlier: Plan = journal::plan(api, undone.id).await?;
    let mut helm = None;
    if let Some(run) = &earlier.helm {
        let revisions = helm::revisions(api, &run.namespace, &run.release).await?;
        if let Some(latest) = revisions
            .last()
            .filter(|latest| latest.number > run.revision)
        {
            let flags = Helm::new(executor.connection)?.apply_flags().await?;
            let arguments = [
                "rollback".to_owned(),
                format!("--namespace={}", run.namespace),
            ]
            .into_iter()
            .chain(flags);
            let created = earlier.writes.iter().filter(|write| {
                write.by_helm && write.live.is_none() && helm::is_precious(&write.target)
            });
            helm = Some(HelmRun {
                arguments: arguments
                    .chain([
                        "--".to_owned(),
                        run.release.clone(),
                        run.deployed.to_string(),
                    ])
                    .collect(),
                kept: created.map(|write| write.address.clone()).collect(),
                revision: latest.number,
                rendered: None,
                deployed: helm::last_deployed(&revisions).unwrap_or(latest.number),
                ..run.clone()
            });
        }
    }
    let mut found: Vec<_> = earlier
        .writes
        .iter()
        .filter_map(|write| Some((write, write.live.as_ref()?)))
        .collect();
    found.sort_by_key(|(write, _)| write.by_helm);
    let origin = format!("run {}", undone.id);
    let manifest = |(write, live): &(&flink_engine::plan::Write, &serde_json::Value)| Manifest {
        object: write
            .shipped
            .clone()
            .unwrap_or_else(|| earlier.installers.manifest_of(&fence::lifted(live))),
        origin: origin.clone(),
    };
    let exact = earlier
        .moves
        .first()
        .map(|it| it.from)
        .filter(|span| span.is_exact() && earlier.moves.len() == 1);
    let request = Request {
        target: found.iter().map(manifest).collect(),
        by_helm: found
            .iter()
            .filter(|(write, _)| write.by_helm && helm.is_some())
            .count(),
        rules: earlier
            .migrations
            .iter()
            .try_fold(Rules::builtin(), |rules, it| rules.joined_with(&it.rules))?,
        to: exact.map(|span| span.first),
        // Manifests in git are those of the release that we go back to.
        retires: true,
        accepted: found
            .iter()
            .map(|(write, _)| (write.target.name().to_owned(), write.accepted.clone()))
            .filter(|(_, accepted)| !accepted.is_empty())
            .collect(),
        keeps_harmful_crds,
        ..Request::default()
    };
    // One that fails closed would refuse every write of a job, once the release that serves it is gone.
    let mut removals = Vec::new();
    for write in earlier
        .writes
        .iter()
        .filter(|write| write.live.is_none() && !write.by_helm)
    {
        if registers_hooks(&write.target) && api.get(&write.address).await?.is_some() {
            removals.push(write.address.clone());
        }
    }
    let manner = Manner {
        savepoints: choices.savepoints,
        waivers: choices.waivers.clone(),
        helm,
        owed: owed(api, undone).await?,
        removals,
        put_back: backup::lost_by(api, undone, &earlier).await?,
        ..Manner::new(Mode::Rollback)
    };
    let plan = planner::plan(api, &request, manner).await?;
    let head = Head::new(
        Kind::Rollback,
        plan.title(&format!("rollback of run {}", undone.id)),
        String::new(),
    );
    Ok((plan, head))
}
