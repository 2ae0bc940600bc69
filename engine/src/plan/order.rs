//! The order in which an upgrade does things.

use std::collections::BTreeSet;

use super::{Decision, Mode, Plan, Restart, Step, Write};
use crate::address::Address;
use crate::crd::is_crd;
use crate::family::{Role, Span, State};
use crate::object::Object;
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
        let is_ours = |other: &Write| {
            is_crd(&other.target) && other.target["spec"]["group"] == object.group()
        };
        match object.kind() {
            _ if is_crd(object) => Phase::Crd,
            "Namespace" if write.live.is_none() => Phase::Prerequisite,
            "Secret"
                if write.live.is_none()
                    && object.text(&["type"]).starts_with("kubernetes.io/docker") =>
            {
                Phase::Prerequisite
            }
            "Deployment" | "StatefulSet" | "DaemonSet" if object.group() == "apps" => {
                Phase::Operator
            }
            "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" | "APIService" => {
                Phase::Dependent
            }
            _ if self.writes.iter().any(is_ours) => Phase::Dependent,
            _ => Phase::Config,
        }
    }

    fn writes_where(&self, wanted: impl Fn(&Write) -> bool) -> Vec<usize> {
        (0..self.writes.len())
            .filter(|index| wanted(&self.writes[*index]))
            .collect()
    }

    fn jobs_where(&self, wanted: impl Fn(&Decision) -> bool) -> Vec<usize> {
        (0..self.jobs.len())
            .filter(|index| wanted(&self.jobs[*index]))
            .collect()
    }

    fn apply(&self, phase: Phase, what: &str) -> Step {
        let is_ours = |write: &Write| {
            (!write.by_helm || phase == Phase::Prerequisite)
                && (self.mode != Mode::AroundSync || phase == Phase::Crd)
        };
        let mut writes = self
            .writes_where(|write| write.changes && is_ours(write) && self.phase(write) == phase);
        writes.retain(|index| {
            self.migrations
                .iter()
                .all(|migration| migration.write != *index)
        });
        // Accounts and roles come before the bindings that name them.
        writes.sort_by_key(|index| self.writes[*index].target.kind().ends_with("Binding"));
        Step::Apply {
            what: what.to_owned(),
            writes,
        }
    }

    /// Puts the steps in order. A plan that changes nothing has none.
    pub fn lay_out(&mut self) {
        let changes = self.writes.iter().any(|write| write.changes)
            || self.jobs.iter().any(|it| it.restart.is_some())
            || !self.migrations.is_empty()
            || !self.pause.operators.is_empty()
            || !self.removals.is_empty()
            || !self.put_back.is_empty()
            || self.helm.is_some();
        let mut steps = if changes {
            self.all_steps()
        } else {
            Vec::new()
        };
        steps.retain(|step| match step {
            Step::Savepoint { jobs }
            | Step::Stop { jobs }
            | Step::Restore { jobs, .. }
            | Step::Restart { jobs, .. } => !jobs.is_empty(),
            Step::Apply { writes, .. } => !writes.is_empty(),
            Step::Observe => !self.jobs.is_empty(),
            Step::RemoveHooks => !self.removals.is_empty(),
            Step::RestartOperator => !self.stale_operators.is_empty(),
            Step::AimHooks => !self.aims.is_empty(),
            Step::PutBack => !self.put_back.is_empty(),
            Step::Verify => {
                !self.jobs.is_empty()
                    || !self.rolled_out().is_empty()
                    || !self.operators.is_empty()
                    || !self.replaced_crds().is_empty()
                    || !self.put_back.is_empty()
            }
            Step::StopOperator => self.stops_operator(),
            Step::StartOperator => !self.pause.operators.is_empty(),
            Step::CloseHooks => !self.pause.hooks.is_empty(),
            Step::AwaitOperator => !self.rolled_out().is_empty(),
            Step::Widen { .. } | Step::Rewrite { .. } | Step::Narrow { .. } => true,
            Step::ProveImages => !self.probes.is_empty(),
            Step::Helm => self.helm.is_some(),
            Step::AwaitSync => self.mode == Mode::AroundSync,
            Step::Patch
            | Step::Swap
            | Step::Rewind
            | Step::Clear
            | Step::Start
            | Step::Prove
            | Step::Hold
            | Step::Retire
            | Step::Rehearse
            | Step::Follow => false,
        });
        self.steps = steps;
    }

    fn all_steps(&self) -> Vec<Step> {
        let is_cluster = |it: &Decision| it.job.role == Role::SessionCluster;
        // A session cluster's jobs are stopped before it and restored after it, even if only it was asked to restart.
        let shares_cluster = |it: &Decision| {
            let is_its_cluster = |other: &Decision| {
                is_cluster(other)
                    && other.restart.is_some()
                    && (&other.job.address.namespace, other.job.cluster())
                        == (&it.job.address.namespace, it.job.cluster())
            };
            it.job.role != Role::Application && self.jobs.iter().any(is_its_cluster)
        };
        let early = |it: &Decision| it.restart == Some(Restart::Across);
        let late = |it: &Decision| it.restart == Some(Restart::After) && shares_cluster(it);
        let is_down = |it: &Decision| early(it) || it.restart == Some(Restart::Owed);
        let saved = |it: &Decision| {
            self.savepoints
                && !it.is_bystander
                && it.job.stateful
                && it.job.can_savepoint
                && it.job.state == State::Running
        };
        let canary_first = |mut jobs: Vec<usize>, has_canary: bool| {
            (
                jobs.drain(..usize::from(has_canary).min(jobs.len()))
                    .collect(),
                jobs,
            )
        };

        let down = self.jobs_where(|it| is_down(it) && !is_cluster(it));
        let alone = self.jobs_where(|it| it.restart == Some(Restart::After) && !late(it));
        let (restart_canary, restart_rest) = canary_first(alone, down.is_empty());
        let (restore_canary, restore_rest) = canary_first(down, self.mode != Mode::Rollback);
        // A stop through Flink goes best with the operator away.
        let is_stopped_by_operator = |it: &Decision| !it.job.kind.family().stops_through_flink();
        let migrations = (0..self.migrations.len()).flat_map(|migration| {
            [
                Step::Widen { migration },
                Step::Rewrite { migration },
                Step::Narrow { migration },
            ]
        });
        let before = [
            Step::Observe,
            self.apply(Phase::Prerequisite, "what the image probe needs"),
            Step::ProveImages,
            Step::Savepoint {
                jobs: self.jobs_where(|it| saved(it) && it.restart != Some(Restart::Owed)),
            },
            Step::Stop {
                jobs: self
                    .jobs_where(|it| early(it) && !is_cluster(it) && is_stopped_by_operator(it)),
            },
            Step::RemoveHooks,
            Step::StopOperator,
            Step::Stop {
                jobs: self
                    .jobs_where(|it| early(it) && !is_cluster(it) && !is_stopped_by_operator(it)),
            },
        ];
        let after = [
            self.apply(Phase::Crd, "CRDs"),
            self.apply(Phase::Config, "RBAC and configuration"),
            self.apply(Phase::Operator, "the operator"),
            Step::Helm,
            Step::AwaitSync,
            Step::StartOperator,
            Step::RestartOperator,
            Step::AwaitOperator,
            self.apply(Phase::Dependent, "what depends on the operator"),
            Step::AimHooks,
            Step::CloseHooks,
            Step::PutBack,
            Step::Restore {
                jobs: self.jobs_where(|it| is_down(it) && is_cluster(it)),
                canary: true,
            },
            Step::Restore {
                jobs: restore_canary,
                canary: true,
            },
            Step::Restore {
                jobs: restore_rest,
                canary: false,
            },
            Step::Restart {
                jobs: restart_canary,
                canary: true,
            },
            Step::Restart {
                jobs: restart_rest,
                canary: false,
            },
            Step::Stop {
                jobs: self.jobs_where(|it| late(it) && !is_cluster(it)),
            },
            Step::Restart {
                jobs: self.jobs_where(|it| late(it) && is_cluster(it)),
                canary: false,
            },
            Step::Restore {
                jobs: self.jobs_where(|it| late(it) && !is_cluster(it)),
                canary: false,
            },
            Step::Verify,
        ];
        before.into_iter().chain(migrations).chain(after).collect()
    }

    /// The positions of the CRDs that `step` begins to replace.
    pub fn crds_written_by(&self, step: &Step) -> Vec<usize> {
        let mut crds = self.replaced_crds();
        crds.retain(|index| match step {
            Step::Apply { writes, .. } => writes.contains(index),
            Step::Widen { migration } => self.migrations[*migration].write == *index,
            Step::Helm => self.writes[*index].by_helm && self.migration_of(*index).is_none(),
            _ => false,
        });
        crds
    }

    /// Whether operators are down while objects are rewritten.
    pub fn stops_operator(&self) -> bool {
        !self.pause.operators.is_empty() && self.migrations.iter().any(|it| it.needs_operator_down)
    }

    /// The Deployments that get new pods.
    pub fn rolled_out(&self) -> Vec<&Address> {
        let is_rolled_out = |write: &&Write| {
            write.target.kind() == "Deployment" && (write.changes || self.mode == Mode::AroundSync)
        };
        let paused = self.pause.operators.iter().map(|(address, _)| address);
        let restarted = self.stale_operators.iter().map(|(address, _)| address);
        let all: BTreeSet<_> = self
            .writes
            .iter()
            .filter(is_rolled_out)
            .map(|write| &write.address)
            .chain(paused)
            .chain(restarted)
            .collect();
        all.into_iter().collect()
    }

    /// `what`, with the change of release if there is one.
    pub fn title(&self, what: &str) -> String {
        let name = |span: Span| {
            if span.is_exact() || span == Span::ANY {
                span.to_string()
            } else {
                format!("{}+", span.first)
            }
        };
        let changes: String = self
            .moves
            .iter()
            .filter(|it| it.from != it.to)
            .map(|it| format!(", {} -> {}", name(it.from), name(it.to)))
            .collect();
        format!("{what}{changes}")
    }
}
