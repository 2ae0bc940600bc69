//! The order in which an upgrade does things.

use serde::{Deserialize, Serialize};

use super::{Decision, Plan, Restart, Write};
use crate::crd::is_crd;
use crate::manifest::Object;
use crate::operators::{Role, State};

/// Which part of an upgrade a run does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// All of it.
    Whole,
    /// A GitOps tool applies the operator, between our two halves.
    AroundSync,
    /// All of it, back to what an earlier run found.
    Rollback,
}

/// One step. Numbers are positions in the plan's jobs and writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "action")]
pub enum Step {
    /// Note each running job's Flink ID and pods.
    Observe,
    /// Run the probe pods.
    ProveImages,
    /// Take a savepoint of each of these jobs.
    Savepoint {
        /// The jobs.
        jobs: Vec<usize>,
    },
    /// Stop these jobs with savepoints.
    Stop {
        /// The jobs.
        jobs: Vec<usize>,
    },
    /// Write these objects, one after the other.
    Apply {
        /// What they have in common.
        what: String,
        /// The objects.
        writes: Vec<usize>,
    },
    /// Run Helm.
    Helm,
    /// End here, for the GitOps tool to sync.
    AwaitSync,
    /// Wait until these Deployments are rolled out.
    AwaitOperator {
        /// The Deployments.
        writes: Vec<usize>,
    },
    /// Restore these stopped jobs.
    Restore {
        /// The jobs.
        jobs: Vec<usize>,
        /// Whether a failure says that the new operator is at fault.
        canary: bool,
    },
    /// Stop and restore each of these jobs, apart from the others.
    Restart {
        /// The jobs.
        jobs: Vec<usize>,
        /// Whether a failure says that the new operator is at fault.
        canary: bool,
    },
    /// Check that every job is as the plan said it would be.
    Verify,
}

/// The groups of objects, in the order in which they are written.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// What a probe pod needs.
    Prerequisite,
    Crd,
    Config,
    Operator,
    /// What needs the new operator, or calls it.
    Dependent,
}

impl Plan {
    fn phase(&self, write: &Write) -> Phase {
        let object = &write.target;
        let is_ours = |other: &Write| is_crd(&other.target) && other.target["spec"]["group"] == object.group();
        match object.kind() {
            _ if is_crd(object) => Phase::Crd,
            "Namespace" if write.live.is_none() => Phase::Prerequisite,
            "Secret" if write.live.is_none() && object.text(&["type"]).starts_with("kubernetes.io/docker") => Phase::Prerequisite,
            "Deployment" | "StatefulSet" | "DaemonSet" if object.group() == "apps" => Phase::Operator,
            "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" | "APIService" => Phase::Dependent,
            _ if self.writes.iter().any(is_ours) => Phase::Dependent,
            _ => Phase::Config,
        }
    }

    fn writes_where(&self, wanted: impl Fn(&Write) -> bool) -> Vec<usize> {
        (0..self.writes.len()).filter(|index| wanted(&self.writes[*index])).collect()
    }

    fn jobs_where(&self, wanted: impl Fn(&Decision) -> bool) -> Vec<usize> {
        (0..self.jobs.len()).filter(|index| wanted(&self.jobs[*index])).collect()
    }

    fn apply(&self, phase: Phase, what: &str) -> Step {
        let is_ours = |write: &Write| !write.by_helm && (self.mode != Mode::AroundSync || phase == Phase::Crd);
        let mut writes = self.writes_where(|write| write.changes && is_ours(write) && self.phase(write) == phase);
        // Accounts and roles come before the bindings that name them.
        writes.sort_by_key(|index| self.writes[*index].target.kind().ends_with("Binding"));
        Step::Apply { what: what.to_owned(), writes }
    }

    /// Puts the steps in order. A plan that changes nothing has none.
    pub fn lay_out(&mut self) {
        let changes = self.writes.iter().any(|write| write.changes) || self.jobs.iter().any(|it| it.restart.is_some());
        let mut steps = if changes || self.mode == Mode::AroundSync { self.all_steps() } else { Vec::new() };
        steps.retain(|step| match step {
            Step::Savepoint { jobs } | Step::Stop { jobs } | Step::Restore { jobs, .. } | Step::Restart { jobs, .. } => !jobs.is_empty(),
            Step::Apply { writes, .. } | Step::AwaitOperator { writes } => !writes.is_empty(),
            Step::Observe | Step::Verify => !self.jobs.is_empty(),
            Step::ProveImages => !self.probes.is_empty(),
            Step::Helm => self.helm.is_some(),
            Step::AwaitSync => self.mode == Mode::AroundSync,
        });
        self.steps = steps;
    }

    fn all_steps(&self) -> Vec<Step> {
        let is_cluster = |it: &Decision| it.job.role == Role::SessionCluster;
        // A session cluster's jobs are stopped before it and restored after it, even if only it was asked to restart.
        let shares_cluster = |it: &Decision| {
            let is_its_cluster = |other: &Decision| {
                is_cluster(other) && other.restart.is_some() && (&other.job.address.namespace, other.job.cluster()) == (&it.job.address.namespace, it.job.cluster())
            };
            it.job.role != Role::Application && self.jobs.iter().any(is_its_cluster)
        };
        let early = |it: &Decision| it.restart == Some(Restart::Across);
        let late = |it: &Decision| it.restart == Some(Restart::After) && shares_cluster(it);
        let is_down = |it: &Decision| early(it) || it.restart == Some(Restart::Owed);
        let saved = |it: &Decision| self.savepoints && it.job.stateful && it.job.can_savepoint && it.job.state == State::Running;
        let canary_first = |mut jobs: Vec<usize>, has_canary: bool| (jobs.drain(..usize::from(has_canary).min(jobs.len())).collect(), jobs);

        let down = self.jobs_where(|it| is_down(it) && !is_cluster(it));
        let alone = self.jobs_where(|it| it.restart == Some(Restart::After) && !late(it));
        let (restart_canary, restart_rest) = canary_first(alone, down.is_empty());
        let (restore_canary, restore_rest) = canary_first(down, self.mode != Mode::Rollback);
        let is_awaited = |write: &Write| write.target.kind() == "Deployment" && (write.changes || self.mode != Mode::Whole);
        vec![
            Step::Observe,
            self.apply(Phase::Prerequisite, "what the image probe needs"),
            Step::ProveImages,
            Step::Savepoint { jobs: self.jobs_where(|it| saved(it) && it.restart != Some(Restart::Owed)) },
            Step::Stop { jobs: self.jobs_where(|it| early(it) && !is_cluster(it)) },
            Step::Stop { jobs: self.jobs_where(|it| early(it) && is_cluster(it)) },
            self.apply(Phase::Crd, "CRDs"),
            self.apply(Phase::Config, "RBAC and configuration"),
            self.apply(Phase::Operator, "the operator"),
            Step::Helm,
            Step::AwaitSync,
            Step::AwaitOperator { writes: self.writes_where(is_awaited) },
            self.apply(Phase::Dependent, "what depends on the operator"),
            Step::Restore { jobs: self.jobs_where(|it| is_down(it) && is_cluster(it)), canary: true },
            Step::Restore { jobs: restore_canary, canary: true },
            Step::Restore { jobs: restore_rest, canary: false },
            Step::Restart { jobs: restart_canary, canary: true },
            Step::Restart { jobs: restart_rest, canary: false },
            Step::Stop { jobs: self.jobs_where(|it| late(it) && !is_cluster(it)) },
            Step::Restart { jobs: self.jobs_where(|it| late(it) && is_cluster(it)), canary: false },
            Step::Restore { jobs: self.jobs_where(|it| late(it) && !is_cluster(it)), canary: false },
            Step::Verify,
        ]
    }

    /// Says what `step` does.
    pub fn describe(&self, step: &Step) -> String {
        let jobs = |jobs: &[usize]| match jobs {
            [only] => self.jobs[*only].job.id(),
            _ => format!("{} jobs", jobs.len()),
        };
        let canary = |canary: &bool| if *canary { " first, as a canary" } else { "" };
        match step {
            Step::Observe => "note each job's ID and pods".to_owned(),
            Step::ProveImages => "prove that the new images can be pulled".to_owned(),
            Step::Savepoint { jobs: all } => format!("take a safety savepoint of {}", jobs(all)),
            Step::Stop { jobs: all } => format!("stop {}", jobs(all)),
            Step::Apply { what, .. } => format!("write {what}"),
            Step::Helm => self.helm.iter().map(|helm| format!("run helm {} on the release {}", helm.arguments[0], helm.release)).collect(),
            Step::AwaitSync => "end, for your GitOps tool to sync; `upgrade --verify` does the rest".to_owned(),
            Step::AwaitOperator { .. } => "wait until the operator is ready".to_owned(),
            Step::Restore { jobs: all, canary: first } => format!("restore {}{}", jobs(all), canary(first)),
            Step::Restart { jobs: all, canary: first } => format!("restart {}{}", jobs(all), canary(first)),
            Step::Verify => "verify every job".to_owned(),
        }
    }
}
