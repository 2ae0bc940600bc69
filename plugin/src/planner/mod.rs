//! Turns a target and the cluster into a plan. Nothing here writes.

pub mod assess;
pub mod change;
pub mod judge;
mod migration;
pub mod obstacles;
mod operators;
mod rehearse;
pub mod rollback;
mod views;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::family::{Job, Role, State, all_hazards};
use flink_engine::gitops::Owner;
use flink_engine::object::Object;
use flink_engine::plan::backup::Lost;
use flink_engine::plan::outcome::{self, Wishes};
use flink_engine::plan::{HelmRun, Mode, Outcome, Plan, findings};
use flink_engine::report::{Finding, Report, Severity, Waivers};
use flink_engine::run::debts::Owed;
use futures::{StreamExt, TryStreamExt, stream};

use self::assess::{Assessment, Request, assess};
pub use self::rehearse::{lacking_rights, settle_refusals};
use crate::cluster::find::JobName;
use crate::cluster::{find, observe, survey};
use crate::failure::{Failure, Result};
use crate::ui;

/// How the upgrade is to go.
pub struct Manner {
    pub mode: Mode,
    pub savepoints: bool,
    /// `namespace/name`, or `name` in the default namespace.
    pub restart: Vec<String>,
    pub waivers: Waivers,
    pub helm: Option<HelmRun>,
    /// What earlier runs have left down.
    pub owed: Owed,
    /// The webhook configurations to delete.
    pub removals: Vec<Address>,
    /// What the run that is undone has lost.
    pub put_back: Vec<Lost>,
}

impl Manner {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            savepoints: false,
            restart: Vec::new(),
            waivers: Waivers::default(),
            helm: None,
            owed: Default::default(),
            removals: Vec::new(),
            put_back: Vec::new(),
        }
    }
}

pub async fn plan(api: &Api, request: &Request, manner: Manner) -> Result<Plan> {
    let Assessment {
        mut writes,
        installers,
        mut findings,
        way_back,
        migrations,
        mut jobs,
        converted,
        moves,
        operators,
        mut bystanders,
        judged,
    } = assess(api, request).await?;
    let _activity = ui::Activity::start("trying every write");
    if manner.helm.is_none() && manner.mode == Mode::Whole {
        refuse_helm_release(api, &writes).await?;
    }
    // The hazards of an operator that stays as it is are a matter for later.
    let is_for_later = |finding: &Finding| {
        all_hazards().any(|(family, rule, ..)| {
            finding.is(rule)
                && moves
                    .iter()
                    .any(|it| it.family == family && !it.moves_operator)
        })
    };
    findings
        .iter_mut()
        .filter(|finding| is_for_later(finding))
        .for_each(|finding| finding.severity = Severity::Warning);

    find_savepoint_dirs(api, &mut jobs).await?;
    let restart = manner
        .restart
        .iter()
        .map(|name| asked_job(api, &jobs, name))
        .collect::<Result<_>>()?;
    let Owed {
        jobs: owed,
        mut pause,
    } = manner.owed;
    bystanders.retain(|uid| !converted.contains(uid));
    let wishes = Wishes {
        restart,
        owed,
        converted,
        bystanders,
        savepoints: manner.savepoints,
    };
    let decisions = outcome::restarts(jobs, &moves, &wishes, &mut findings);

    if migrations
        .iter()
        .any(|migration| migration.needs_operator_down)
    {
        let groups: Vec<_> = migrations
            .iter()
            .filter_map(|it| Some(it.route.crd.split_once('.')?.1))
            .collect();
        let known = operators
            .iter()
            .filter(|it| groups.contains(&it.family.group()))
            .map(|it| (it.address.clone(), it.replicas));
        let own = writes.iter().filter(|it| it.target.kind() == "Deployment");
        let own = own.filter_map(|it| {
            Some((
                it.address.clone(),
                it.live.as_ref()?["spec"]["replicas"].as_u64()?,
            ))
        });
        for (address, replicas) in known.chain(own) {
            if pause.operators.iter().all(|(known, _)| *known != address) {
                pause.operators.push((address, replicas));
            }
        }
        pause
            .hooks
            .extend(survey::closed_hooks(api, &pause.operators, &groups).await?);
    }
    let is_kept = |lost: &Lost| {
        let crd = format!("{}.{}", lost.address.plural, lost.address.group());
        findings
            .iter()
            .any(|it| it.is(&findings::CRD_KEPT) && it.crd.as_ref() == Some(&crd))
    };
    let put_back = manner
        .put_back
        .into_iter()
        .filter(|lost| !is_kept(lost))
        .collect();
    let aims = self::operators::aims(&writes, &migrations);
    for write in &mut writes {
        aims.iter().for_each(|aim| aim.apply(&mut write.target));
    }
    // Helm deletes what its chart no longer has.
    if manner.helm.is_none() {
        let unshipped = self::operators::unshipped_hooks(api, &writes, &aims, &installers).await?;
        writes.extend(unshipped);
    }
    let mut plan = Plan {
        operators: self::operators::concerned(&operators, &moves, &writes),
        stale_operators: self::operators::stale(&operators, &writes),
        removals: manner.removals,
        put_back,
        waivers: manner.waivers.clone(),
        aims,
        report: Report::new(Vec::new(), way_back.clone(), &Waivers::default()),
        jobs: decisions,
        probes: Vec::new(),
        helm: manner.helm,
        savepoints: manner.savepoints,
        mode: manner.mode,
        steps: Vec::new(),
        moves,
        migrations,
        pause,
        writes,
        installers,
        change: None,
    };
    rehearse::writes(api, &mut plan, &mut findings).await?;
    findings.extend(obstacles::refused_writes(api, &plan).await?);
    rehearse::probes(api, &mut plan, &mut findings).await?;
    if plan.mode == Mode::Whole
        && !plan.writes.iter().any(|write| write.changes)
        && plan.migrations.is_empty()
    {
        plan.helm = None;
    }
    plan.lay_out();
    findings.extend(unprovable_stops(api, &plan).await?);
    findings.extend(obstacles::quota(api, &plan, judged).await?);
    findings.extend(self_healing(api, &plan).await?);
    findings.extend(lacking_rights(api, &plan.rights()).await?);
    plan.report = Report {
        judged_objects: Some(judged),
        ..Report::new(findings, way_back, &manner.waivers)
    };
    outcome::block(&mut plan.jobs, &plan.report.findings);
    Ok(plan)
}

async fn refuse_helm_release(api: &Api, writes: &[flink_engine::plan::Write]) -> Result<()> {
    for live in writes
        .iter()
        .filter_map(|write| write.live.as_ref())
        .filter(|live| live.kind() == "Deployment")
    {
        let release = live.annotation("meta.helm.sh/release-name");
        if !release.is_empty()
            && !crate::helm::revisions(api, live.namespace(), release)
                .await?
                .is_empty()
        {
            let message = format!(
                "{} belongs to the Helm release {release}, whose record -f would leave wrong",
                live.title()
            );
            return Err(Failure::cannot(
                message,
                "Upgrade it with: kubectl flink upgrade --chart REF",
            ));
        }
    }
    Ok(())
}

fn asked_job(api: &Api, jobs: &[Job], word: &str) -> Result<String> {
    let job = JobName::from(word).among(jobs, api.default_namespace());
    Ok(job
        .map_err(|failure| failure.about("--restart"))?
        .uid
        .clone())
}

/// Where the operator's defaults can't be read, or have changed, only Flink itself shows a job's directory.
async fn find_savepoint_dirs(api: &Api, jobs: &mut [Job]) -> Result<()> {
    let doubtful = jobs.iter_mut().filter(|job| {
        job.kind.family().has_defaults()
            && job.stateful
            && !job.can_savepoint
            && job.state == State::Running
    });
    let ask = async |job: &mut Job| find::confirm(api, job).await;
    stream::iter(doubtful)
        .map(ask)
        .buffer_unordered(16)
        .try_collect()
        .await
}

/// Only Flink can stop some families' jobs at a known savepoint, and only it knows every job of a session cluster.
async fn unprovable_stops(api: &Api, plan: &Plan) -> Result<Vec<Finding>> {
    let stopped = plan.jobs.iter().filter(|it| {
        let needs_flink =
            it.job.kind.family().stops_through_flink() || it.job.role == Role::SessionCluster;
        it.restart.is_some() && needs_flink && it.job.state == State::Running
    });
    let mut found = flink_engine::report::Findings::default();
    for job in stopped.map(|it| &it.job) {
        if !observe::decide(api, |seen| job.flink(seen).is_reachable()).await? {
            let finding = Finding::new(
                &outcome::CANNOT_RESTART,
                "must restart, but its Flink can't be reached",
            );
            found.add(finding.about(&job.crd()).hitting(&job.id(), None));
        }
    }
    Ok(found.into())
}

async fn self_healing(api: &Api, plan: &Plan) -> Result<Vec<Finding>> {
    let is_ours =
        |write: &flink_engine::plan::Write| write.changes && plan.mode != Mode::AroundSync;
    let is_paused = |write: &flink_engine::plan::Write| {
        plan.pause
            .operators
            .iter()
            .any(|(address, _)| *address == write.address)
    };
    let written = plan.writes.iter().enumerate().filter(|(index, it)| {
        is_ours(it) || is_paused(it) || plan.migrations.iter().any(|it| it.write == *index)
    });
    let mut owners: Vec<_> = written
        .filter_map(|(_, write)| Owner::of(write.live.as_ref()?))
        .collect();
    for (operator, _) in &plan.pause.operators {
        owners.extend(api.get(operator).await?.as_ref().and_then(Owner::of));
    }
    let edited = plan
        .jobs
        .iter()
        .filter(|it| it.restart.is_some() || it.outcome == Outcome::Converted);
    let healing = survey::healing(
        api,
        owners
            .iter()
            .chain(edited.filter_map(|it| it.job.owner.as_ref())),
    )
    .await?;
    let finding = |owner: &Owner| {
        Finding::new(&findings::SELF_HEAL, "would undo what this plan writes")
            .at(None, &format!("{} {}", owner.kind, owner.name))
    };
    Ok(healing.into_iter().map(finding).collect())
}
