//! Finds out whether a new spec will start and restore, while the old job runs on.
//!
//! `subject` says how the operator starts a spec. `stand_in` is a pod like the job's, in which `files` reads a
//! savepoint and Flink builds the new job. The engine's `state` judges both.

pub mod files;
pub mod stand_in;
pub mod subject;

use std::time::Duration;

use flink_api::Api;
use flink_engine::family::launch::Launch;
use flink_engine::family::{Job, Role};
use flink_engine::names::REHEARSE;
use flink_engine::plan::rollout::is_opted_out;
use flink_engine::report::Finding;
use flink_engine::state::graph::Graph;
use flink_engine::state::savepoint::Savepoint;
use flink_engine::state::{FlinkVersion, fit, flink2, rules};
use serde_json::Value;

use self::files::Files;
pub use self::stand_in::tidy;
use self::stand_in::{Obstacle, StandIn};
use self::subject::Subject;
use crate::failure::{Failure, Result};

const FLINK_2: FlinkVersion = (2, 0);

/// What came of a rehearsal.
pub struct Rehearsed {
    /// What the new job was checked against.
    pub savepoint: Option<String>,
    pub findings: Vec<Finding>,
}

/// Checks the change of `job` from the object `live` to the object `new`, on a `savepoint` of the job.
/// Without one, it takes one once the new image runs.
///
/// Besides that it writes one pod, which it removes. What it can't check within `patience` is a finding too: a warning,
/// or an error for state that goes to Flink 2. It fails only if the API server does. Waivers are the caller's to apply.
pub async fn run(
    api: &Api,
    job: &Job,
    live: &Value,
    new: &Value,
    savepoint: Option<&str>,
    patience: Duration,
) -> Result<Rehearsed> {
    let subject = Subject::of(api, job, live).await?;
    let launch = subject.launch(new)?;
    let stays_stateful = job.stateful && job.reread(new).is_none_or(|new| new.stateful);
    let keeps_state = stays_stateful || savepoint.is_some();
    let mut rehearsal = Rehearsal {
        subject: &subject,
        launch: &launch,
        path: savepoint.map(str::to_owned),
        patience,
        keeps_state,
        version: launch.flink_version,
        stored: Err("no savepoint was read".to_owned()),
        findings: Vec::new(),
    };
    let outcome = if is_opted_out(new) {
        Err(Obstacle::Unknown(format!(
            "the job has {REHEARSE}: \"false\""
        )))
    } else {
        StandIn::with(&subject, &launch, patience, async |pod| {
            rehearsal.perform(pod).await
        })
        .await
    };
    let savepoint = rehearsal.path.clone();
    let findings = rehearsal.conclude(outcome)?.into_iter();
    let findings = findings.map(|it| it.hitting(&job.id(), None)).collect();
    Ok(Rehearsed {
        savepoint,
        findings,
    })
}

/// Does `work`, which starts a pod for `job`, and removes that pod if the user interrupts.
pub async fn until_interrupted<T>(
    api: &Api,
    job: &Job,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        done = work => done,
        Ok(()) = tokio::signal::ctrl_c() => {
            tidy(api, job).await?;
            Err(Failure::cannot("interrupted", ""))
        }
    }
}

/// What has been found out so far.
struct Rehearsal<'a> {
    subject: &'a Subject<'a>,
    launch: &'a Launch,
    path: Option<String>,
    patience: Duration,
    keeps_state: bool,
    /// The new job's Flink: by its image once that runs, by its spec until then.
    version: Option<FlinkVersion>,
    /// The savepoint, or why it is unknown.
    stored: std::result::Result<Savepoint, String>,
    findings: Vec<Finding>,
}

impl Rehearsal<'_> {
    fn moves_to_flink_2(&self) -> bool {
        let was_flink_1 = match &self.stored {
            Ok(savepoint) => savepoint.is_of_flink_1(),
            Err(_) => self.subject.live.flink_version < Some(FLINK_2),
        };
        was_flink_1 && self.version >= Some(FLINK_2)
    }

    async fn perform(&mut self, pod: &StandIn<'_>) -> stand_in::Result<()> {
        self.version = pod.flink_version.or(self.version);
        if self.subject.job.role == Role::SessionCluster {
            return Ok(());
        }
        // Each of the two tells something without the other.
        if let Err(obstacle) = self.read_savepoint(pod).await {
            self.record(obstacle)?;
        }
        let graph = pod.graph().await?;
        self.judge(pod, &graph).await;
        Ok(())
    }

    async fn read_savepoint(&mut self, pod: &StandIn<'_>) -> stand_in::Result<()> {
        if !self.keeps_state {
            return Ok(());
        }
        if self.path.is_none() {
            let Subject { api, job, .. } = *self.subject;
            self.path = match subject::current_savepoint(api, job, self.patience).await {
                // Its stop may still get one, through the operator.
                Err(failure) if failure.is_final() => {
                    return Err(Obstacle::Unknown(failure.message));
                }
                taken => taken?,
            };
        }
        let none = || Obstacle::Unknown("the job has no savepoint".to_owned());
        let path = self.path.as_deref().ok_or_else(none)?;
        let files = Files::In(pod);
        let mut savepoint = files.savepoint(path).await?;
        if savepoint.is_of_flink_1() && self.version >= Some(FLINK_2) {
            self.describe(pod, &mut savepoint).await;
        }
        let too_new = self.version.and_then(|it| fit::too_new(&savepoint, it));
        self.findings.extend(too_new);
        self.stored = Ok(savepoint);
        Ok(())
    }

    /// Adds the names of operators and states, and the serializers. That may take a fetch for each operator.
    async fn describe(&self, pod: &StandIn<'_>, savepoint: &mut Savepoint) {
        let path = self.path.as_deref().unwrap_or_default();
        Files::In(pod).add_headers(path, savepoint).await;
        self.subject.add_names(savepoint).await;
    }

    async fn judge(&mut self, pod: &StandIn<'_>, graph: &Graph) {
        let may_skip = self.launch.may_skip_state;
        let mut savepoint = self.stored.clone().unwrap_or_default();
        if !fit::findings(&savepoint, graph, may_skip).is_empty() {
            self.describe(pod, &mut savepoint).await;
            self.findings
                .extend(fit::findings(&savepoint, graph, may_skip));
        }
    }

    /// Makes a finding of an obstacle, unless it is the API server's.
    fn record(&mut self, obstacle: Obstacle) -> Result<()> {
        let (rule, cause) = match obstacle {
            Obstacle::Failed(failure) => return Err(failure),
            Obstacle::Unpullable(cause) => (&rules::IMAGE_NOT_PULLED, cause),
            Obstacle::Absent(cause) => (&rules::SAVEPOINT_OUT_OF_REACH, cause),
            Obstacle::Unbuilt(cause) => (&rules::JOB_NOT_BUILT, cause),
            Obstacle::Unknown(cause) => (&rules::NOT_REHEARSED, cause),
        };
        let is_first = self.findings.is_empty();
        if let (Err(why), true) = (&mut self.stored, is_first) {
            why.clone_from(&cause);
        }
        let is_unknown = rule.name == rules::NOT_REHEARSED.name;
        let opening = if is_unknown { "not checked: " } else { "" };
        self.findings
            .push(Finding::new(rule, format!("{opening}{cause}")));
        Ok(())
    }

    fn conclude(mut self, outcome: stand_in::Result<()>) -> Result<Vec<Finding>> {
        if let Err(obstacle) = outcome {
            self.record(obstacle)?;
        }
        if self.moves_to_flink_2() {
            self.findings
                .extend(flink2::settings(&self.launch.settings));
            self.findings
                .extend(flink2::unnestable(&self.launch.nested_keys));
            if self.keeps_state {
                self.findings.extend(match &self.stored {
                    Ok(savepoint) => flink2::state(savepoint),
                    Err(cause) => vec![flink2::unread(cause)],
                });
                self.findings.push(flink2::one_way(self.path.as_deref()));
            }
        }
        Ok(self.findings)
    }
}
