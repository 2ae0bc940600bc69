//! What a target would do to the cluster's objects and jobs. `check -f` stops here; `upgrade` makes steps of it.

use std::collections::{BTreeMap, BTreeSet};

use flink_api::Api;
use flink_engine::crd::{CONVERTING, Crd, fence, is_crd, lift};
use flink_engine::family::{Family, Job, Kind, Move, Operator, Release, Side, link_session_jobs};
use flink_engine::manifest::Manifest;
use flink_engine::object::{Object, set};
use flink_engine::ownership::{Installers, as_manifest};
use flink_engine::plan::{Migration, Write, findings};
use flink_engine::report::{Finding, Severity, WayBack};
use flink_engine::rules::Rules;
use flink_engine::verdict::Means;
use serde_json::Value;

use super::judge::Judge;
use super::migration::Change;
use super::operators::set_bystanders_apart;
use crate::args::Judging;
use crate::cluster::discovery::Discovery;
use crate::cluster::survey::{self, compile};
use crate::failure::{Failure, Result};
use crate::journal::converting::Record;
use crate::webhook::Webhook;
use crate::{input, ui};

/// What the user asks for.
#[derive(Default)]
pub struct Request {
    pub target: Vec<Manifest>,
    /// How many of the target's last objects Helm writes.
    pub by_helm: usize,
    /// For objects that name none, if not the connection's.
    pub namespace: Option<String>,
    pub rules: Rules,
    pub from: Option<Release>,
    pub to: Option<Release>,
    pub flink_version: Option<String>,
    /// Whether old manifests stop applying.
    pub retires: bool,
    /// Except those for these CRDs, newest first, by the name of the CRD that is to take them.
    pub accepted: BTreeMap<String, Vec<Value>>,
    /// Whether a CRD that would harm objects is left as it is.
    pub keeps_harmful_crds: bool,
}

impl Request {
    pub fn new(target: Vec<Manifest>, judging: &Judging) -> Result<Self> {
        let crds = input::crds(&target)?;
        if let Some(first) = target.first().filter(|_| {
            target
                .iter()
                .all(|it| Family::of_group(it.object.group()).is_some())
        }) {
            return Err(Failure::cannot(
                format!(
                    "the target holds no CRD and no operator, only jobs such as {} ({})",
                    first.object.title(),
                    first.origin
                ),
                "Give the new release's manifests. To change a job: kubectl flink rollout -f FILE",
            ));
        }
        let (rules, flink_version) = (
            input::rules_for(judging.rules.as_deref(), &crds)?,
            judging.flink_version.clone(),
        );
        Ok(Self {
            target,
            rules,
            from: judging.from_release,
            to: judging.to_release,
            flink_version,
            ..Self::default()
        })
    }
}

pub struct Assessment {
    pub writes: Vec<Write>,
    pub installers: Installers,
    pub findings: Vec<Finding>,
    pub way_back: WayBack,
    pub migrations: Vec<Migration>,
    pub jobs: Vec<Job>,
    /// The UIDs of the jobs whose objects are rewritten.
    pub converted: BTreeSet<String>,
    pub moves: Vec<Move>,
    pub operators: Vec<Operator>,
    /// The UIDs of the jobs whose operator stays as it is while another of its family changes.
    pub bystanders: BTreeSet<String>,
    /// How many stored objects were judged.
    pub judged: usize,
}

pub async fn assess(api: &Api, request: &Request) -> Result<Assessment> {
    let _activity = ui::Activity::start("reading the cluster");
    let coming = input::crds(&request.target)?;
    let webhook = Webhook::find(api).await?;
    match &webhook {
        Some(webhook) => webhook
            .ready()
            .await
            .map(|_| ui::note("The verdict is the installed webhook's."))?,
        None => ui::note(
            "No webhook is installed, so the verdict is made here. For the guard: kubectl flink install",
        ),
    }
    let (writes, findings) = place(api, request, &coming).await?;
    let operators = api.operators().await?;
    let mut assessment = Assessment {
        installers: Installers::of(writes.iter().filter_map(|write| write.live.as_ref())),
        operators: operators.clone(),
        way_back: WayBack::of(&[]),
        migrations: Vec::new(),
        jobs: Vec::new(),
        converted: BTreeSet::new(),
        moves: Vec::new(),
        bystanders: BTreeSet::new(),
        judged: 0,
        writes,
        findings,
    };
    let new_operators: Vec<_> = assessment
        .writes
        .iter()
        .filter_map(|write| Operator::of(&write.target))
        .collect();
    let means = Means {
        with_operator: !new_operators.is_empty() || assessment.operators.is_empty(),
        relabels: true,
    };
    let judge = Judge {
        api,
        webhook: webhook.as_ref(),
        rules: &request.rules,
        means,
        operators: &operators,
        flink_version: request.flink_version.as_deref(),
        flink_versions: &BTreeMap::new(),
    };
    let mut installed = Vec::new();
    for index in 0..assessment.writes.len() {
        installed.extend(assessment.judge_crd(&judge, request, index).await?);
    }

    let named: Vec<_> = coming.iter().map(|crd| crd.name.as_str()).collect();
    let others = survey::family_crds(api, &named).await?;
    let live_objects = if new_operators.is_empty() {
        Vec::new()
    } else {
        survey::rbac(api).await?
    };
    let before = Side {
        crds: installed.iter().chain(&others).collect(),
        operators: operators.clone(),
        objects: live_objects.iter().collect(),
        stated: request.from,
    };
    let is_written = |crd: &&Crd| {
        assessment
            .writes
            .iter()
            .any(|write| write.target.name() == crd.name)
    };
    let objects = assessment
        .writes
        .iter()
        .map(|write| &write.target)
        .collect();
    let target = Side {
        crds: coming.iter().filter(is_written).collect(),
        operators: new_operators,
        objects,
        stated: request.to,
    };
    assessment.moves = Move::all(&before, &target);
    let moves = |kind: Kind| assessment.moves.iter().any(|it| it.family == kind.family());
    let of_jobs = others
        .iter()
        .filter(|crd| Kind::of(&crd.group, &crd.kind).is_some_and(moves));
    for collection in of_jobs.filter_map(Crd::objects) {
        assessment
            .jobs
            .extend(survey::jobs(api, &collection, &operators).await?);
    }
    link_session_jobs(&mut assessment.jobs);
    assessment.bystanders = set_bystanders_apart(&mut assessment.jobs, &target.operators);
    let after = before.overlaid(&target);
    for change in &assessment.moves {
        assessment
            .findings
            .extend(change.findings(&before, &after, Some(&assessment.jobs)));
    }
    assessment.findings.extend(findings::about_operators(
        &assessment.moves,
        &before,
        &target,
        &assessment.migrations,
    ));
    Ok(assessment)
}

/// Finds where each object of the target goes, and what is there now.
async fn place(api: &Api, request: &Request, coming: &[Crd]) -> Result<(Vec<Write>, Vec<Finding>)> {
    let (mut discovery, mut writes, mut found) = (Discovery::new(api), Vec::new(), Vec::new());
    for (index, manifest) in request.target.iter().enumerate() {
        let object = &manifest.object;
        let mut target = as_manifest(if is_crd(object) {
            lift(object).into_owned()
        } else {
            object.clone()
        });
        if let Some(namespace) = request
            .namespace
            .as_deref()
            .filter(|_| target.namespace().is_empty())
        {
            set(&mut target, &["metadata", "namespace"], namespace);
        }
        match discovery.place(&mut target, coming).await? {
            Some(address) => {
                let (live, by_helm) = (
                    api.get(&address).await?,
                    index + request.by_helm >= request.target.len(),
                );
                writes.push(Write {
                    by_helm,
                    ..Write::new(address, target, live)
                });
            }
            None => {
                let message = format!(
                    "the cluster serves no {} at {} ({})",
                    object.kind(),
                    object.text(&["apiVersion"]),
                    manifest.origin
                );
                found
                    .push(Finding::new(&findings::KIND_UNKNOWN, message).at(None, &object.title()));
            }
        }
    }
    Ok((writes, found))
}

impl Assessment {
    /// Judges the write at `index`, if it replaces a CRD, and returns that CRD.
    async fn judge_crd(
        &mut self,
        judge: &Judge<'_>,
        request: &Request,
        index: usize,
    ) -> Result<Option<Crd>> {
        let write = &mut self.writes[index];
        let Some(live) = write
            .live
            .as_ref()
            .filter(|live| is_crd(live))
            .map(fence::lifted)
        else {
            return Ok(None);
        };
        // A CRD that we keep converting is judged as what its release ships.
        let record = if live.label(CONVERTING).is_empty() {
            None
        } else {
            Record::read(judge.api, live.name()).await?
        };
        write.shipped = record.as_ref().map(|record| record.shipped.clone());
        write.accepted = record
            .iter()
            .flat_map(|record| record.accepted())
            .cloned()
            .collect();
        let old = write.shipped.as_ref().unwrap_or(&live);
        let (readable, new) = (compile(&live)?, self.installers.merge(&write.target, &live));
        let mut judgement = judge.judge(&readable, old, &new).await?;
        self.jobs.extend_from_slice(&judgement.jobs);
        self.judged += judgement.objects;
        let installed = compile(old)?;
        if request.keeps_harmful_crds
            && record.is_none()
            && judgement
                .findings
                .iter()
                .any(|it| it.severity == Severity::Error)
        {
            self.findings.push(
                Finding::new(
                    &findings::CRD_KEPT,
                    "is left as it is, since the earlier CRD would harm objects",
                )
                .about(live.name()),
            );
            write.target = self.installers.manifest_of(&live);
            return Ok(Some(installed));
        }
        let is_settled = !readable.is_wide && *old == write.target && !request.retires;
        write.changes = !(record.is_some() && is_settled);
        let old = old.clone();
        self.converted.extend(
            judgement
                .jobs
                .iter()
                .filter(|job| judgement.converted.contains(&job.id()))
                .map(|job| job.uid.clone()),
        );
        let change = Change {
            index,
            write: &self.writes[index],
            old,
            record,
        };
        self.migrations
            .extend(change.migration(judge, request, &mut judgement).await?);
        self.findings.extend(judgement.findings);
        self.way_back.join(judgement.way_back);
        Ok(Some(installed))
    }
}
