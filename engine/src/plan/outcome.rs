//! What an upgrade does to each job.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::family::{Job, Move, Role, State, forces_restart};
use crate::report::rules::{error, warning};
use crate::report::{Finding, Findings, Rule, Severity};

/// A job must restart, and that can't be done safely.
pub const CANNOT_RESTART: Rule = error(
    "cannot-restart",
    "Remove the cause, or suspend or delete the job yourself, then plan again.",
);
const SESSION_RESTARTS: Rule = error(
    "session-restarts",
    "Stop its jobs with savepoints, waive this finding, and submit them again afterwards.",
);
const UNHEALTHY: Rule = warning(
    "job-unhealthy",
    "Nothing is done to it. Look at it before you blame the upgrade.",
);
const NO_SAVEPOINT_DIR: Rule = warning("no-savepoint-dir", "Give the job a savepoint directory.");

/// What happens to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// State would be lost, so nothing is written.
    Blocked,
    /// It is stopped with a savepoint and restored.
    Restarted,
    /// Its object is rewritten, and it keeps running.
    Converted,
    /// It is left as it is.
    Untouched,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// When a job is down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Restart {
    /// From before the new operator can see it.
    Across,
    /// Only for its own restart, once the new operator runs.
    After,
    /// An earlier run stopped it and did not restore it.
    Owed,
}

/// A job with its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// The job as it was surveyed.
    pub job: Job,
    /// What happens to it.
    pub outcome: Outcome,
    /// Why.
    pub reason: String,
    /// Set if we stop or restore it.
    pub restart: Option<Restart>,
    /// Whether another operator runs it, which the plan leaves alone.
    #[serde(default)]
    pub is_bystander: bool,
}

/// What is wanted of particular jobs, by UID.
#[derive(Default)]
pub struct Wishes {
    /// The user wants these restarted.
    pub restart: BTreeSet<String>,
    /// An earlier run left these stopped.
    pub owed: BTreeSet<String>,
    /// The conversion rewrites these.
    pub converted: BTreeSet<String>,
    /// Operators that stay as they are run these.
    pub bystanders: BTreeSet<String>,
    /// Whether stateful jobs get a savepoint first.
    pub savepoints: bool,
}

/// Decides which jobs restart, and adds to `findings` what keeps any from it.
pub fn restarts(
    jobs: Vec<Job>,
    moves: &[Move],
    wishes: &Wishes,
    findings: &mut Vec<Finding>,
) -> Vec<Decision> {
    let moves_operator = moves.iter().any(|it| it.moves_operator);
    let forcing = by_object(findings, |finding| {
        moves_operator && forces_restart(finding)
    });
    let own_need = |job: &Job| {
        let forced = forcing.get(&(job.crd(), job.id()));
        // Someone may have started again what an earlier run stopped.
        let must_stop = forced.is_some() && job.state == State::Running;
        if wishes.owed.contains(&job.uid) && !must_stop {
            return Some((Restart::Owed, "an unfinished run stopped it".to_owned()));
        }
        let is_asked = wishes.restart.contains(&job.uid);
        let asked = is_asked.then(|| (Restart::After, "--restart asks for it".to_owned()));
        forced
            .map(|message| (Restart::Across, message.clone()))
            .or(asked)
    };
    let clusters = jobs.iter().filter(|job| job.role == Role::SessionCluster);
    let clusters: HashMap<_, _> = clusters
        .filter_map(|job| Some((job.address.clone(), own_need(job)?.0)))
        .collect();
    let mut found = Findings::default();
    let mut decide = |job: Job| {
        let with_cluster = job.host().and_then(|host| clusters.get(&host));
        let with_cluster = with_cluster.filter(|when| **when != Restart::Owed);
        let need = with_cluster
            .map(|when| (*when, "its session cluster restarts".to_owned()))
            .or_else(|| own_need(&job));
        let mut note = |rule, message: String| {
            found.add(
                Finding::new(rule, message)
                    .about(&job.crd())
                    .hitting(&job.id(), None),
            )
        };
        let is_bystander = wishes.bystanders.contains(&job.uid) && need.is_none();
        let (outcome, reason, restart) = match (need, &job.state) {
            (Some((Restart::Owed, reason)), _)
            | (Some((_, reason)), State::Running | State::Unhealthy(_))
                if !job.kind.is_host() && job.role == Role::SessionCluster =>
            {
                note(
                    &SESSION_RESTARTS,
                    "the operator restarts this session cluster, and knows nothing of its jobs"
                        .to_owned(),
                );
                (Outcome::Restarted, reason, None)
            }
            (Some((when, reason)), state)
                if when == Restart::Owed
                    || matches!(state, State::Running | State::Unhealthy(_)) =>
            {
                if let Some(obstacle) = obstacle(&job, when, moves) {
                    note(&CANNOT_RESTART, format!("must restart, but {obstacle}"));
                }
                (Outcome::Restarted, reason, Some(when))
            }
            _ if is_bystander => (
                Outcome::Untouched,
                "belongs to another operator".to_owned(),
                None,
            ),
            (_, State::Running) => {
                if wishes.savepoints && job.stateful && !job.can_savepoint {
                    note(
                        &NO_SAVEPOINT_DIR,
                        "has no savepoint directory, so it gets no safety savepoint".to_owned(),
                    );
                }
                (Outcome::Untouched, "keeps running".to_owned(), None)
            }
            (_, State::Stopped) => (Outcome::Untouched, "stays stopped".to_owned(), None),
            (_, State::New) => (Outcome::Untouched, "has not been started".to_owned(), None),
            (_, State::Unhealthy(how)) => {
                note(&UNHEALTHY, "is not healthy now".to_owned());
                (Outcome::Untouched, format!("is not healthy: {how}"), None)
            }
        };
        if outcome == Outcome::Untouched && wishes.converted.contains(&job.uid) {
            return Decision {
                job,
                outcome: Outcome::Converted,
                reason: format!("its object is rewritten; it {reason}"),
                restart,
                is_bystander,
            };
        }
        Decision {
            job,
            outcome,
            reason,
            restart,
            is_bystander,
        }
    };
    let decisions = jobs.into_iter().map(&mut decide).collect();
    findings.extend(Vec::from(found));
    decisions
}

fn obstacle(job: &Job, when: Restart, moves: &[Move]) -> Option<String> {
    let family = job.kind.family();
    let mut targets = moves
        .iter()
        .filter(|change| change.family == family && change.moves_operator);
    let may_start_empty =
        targets.any(|change| change.to.lies_in(family.table().restores) != Some(true));
    match &job.state {
        _ if when != Restart::Owed && may_start_empty => {
            Some("the target release may start it without its state".to_owned())
        }
        _ if when == Restart::Owed => None,
        State::Unhealthy(_) => Some("it is not healthy".to_owned()),
        _ if job.is_rolled_back => {
            Some("it would start with a spec that the operator has rolled back".to_owned())
        }
        _ if job.stateful && !job.can_savepoint => {
            Some("it has state and no savepoint directory".to_owned())
        }
        _ => job.no_restart.clone(),
    }
}

/// Marks every job that an error hits as blocked.
pub fn block(decisions: &mut [Decision], findings: &[Finding]) {
    let errors = by_object(findings, |finding| finding.severity == Severity::Error);
    for decision in decisions {
        if let Some(message) = errors.get(&(decision.job.crd(), decision.job.id())) {
            (decision.outcome, decision.reason) = (Outcome::Blocked, message.clone());
        }
    }
}

/// For each CRD and object, the first of the `wanted` findings that hits it.
fn by_object(
    findings: &[Finding],
    wanted: impl Fn(&Finding) -> bool,
) -> HashMap<(String, String), String> {
    let mut messages = HashMap::new();
    for finding in findings.iter().rev().filter(|finding| wanted(finding)) {
        let message = format!("{} {}", finding.path(), finding.message)
            .trim_start()
            .to_owned();
        let crd = finding.crd.clone().unwrap_or_default();
        messages.extend(
            finding
                .objects
                .iter()
                .map(|object| ((crd.clone(), object.clone()), message.clone())),
        );
    }
    messages
}
