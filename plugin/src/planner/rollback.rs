//! The plan that undoes an upgrade: an upgrade whose target is what that one found.

use flink_api::Api;
use flink_engine::crd::fence;
use flink_engine::manifest::Manifest;
use flink_engine::object::Object;
use flink_engine::plan::{HelmRun, Mode, Plan, registers_hooks};
use flink_engine::report::Waivers;
use flink_engine::rules::Rules;
use flink_engine::run::debts::Owed;
use flink_engine::run::{Head, RunKind};

use super::Manner;
use super::assess::Request;
use crate::connection::Connection;
use crate::failure::Result;
use crate::helm::{self, Helm};
use crate::journal::{self, debts};

#[derive(Default)]
pub struct Choices {
    pub waivers: Waivers,
    pub savepoints: bool,
    /// Whether a CRD stays whose earlier form would harm objects.
    pub keeps_harmful_crds: bool,
    /// What the run has lost.
    pub put_back: Vec<flink_engine::plan::backup::Lost>,
}

/// What upgrades and rollbacks have left down.
pub async fn owed(api: &Api) -> Result<Owed> {
    let heads = journal::heads(api).await?;
    Ok(Owed::among(
        &debts::standings(api, &heads, |debt| debt.subject.is_empty()).await?,
    ))
}

/// The plan that undoes a run. Jobs that run are never rewound: any that must restart takes a new savepoint.
pub async fn plan(
    api: &Api,
    connection: &Connection,
    undone: &Head,
    earlier: &Plan,
    choices: Choices,
) -> Result<(Plan, Head)> {
    let mut helm = None;
    if let Some(run) = &earlier.helm {
        let revisions = helm::revisions(api, &run.namespace, &run.release).await?;
        if let Some(latest) = revisions
            .last()
            .filter(|latest| latest.number > run.revision)
        {
            let flags = Helm::new(connection)?.apply_flags().await?;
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
        keeps_harmful_crds: choices.keeps_harmful_crds,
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
        waivers: choices.waivers,
        helm,
        owed: owed(api).await?,
        removals,
        put_back: choices.put_back,
        ..Manner::new(Mode::Rollback)
    };
    let plan = super::plan(api, &request, manner).await?;
    let head = journal::new_head(
        RunKind::Rollback,
        plan.title(&format!("rollback of run {}", undone.id)),
        String::new(),
    );
    Ok((
        plan,
        Head {
            replaces: Some(undone.id),
            ..head
        },
    ))
}
