//! The order in which an upgrade does things.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Decision, Migration, Plan, Restart, Write};
use crate::address::Address;
use crate::crd::{Crd, is_crd};
use crate::family::{Family, Role, Span, State};
use crate::names;
use crate::object::Object;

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
    /// Only CRDs, to what they were shipped as.
    Retire,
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
    /// Delete the webhook configurations that nobody will serve.
    RemoveHooks,
    /// Replace the pods of operators that started before a CRD which they need.
    RestartOperator,
    /// Have the operators' webhooks ask for the version that they can read.
    AimHooks,
    /// Scale the operators to zero, and let writes pass their webhooks.
    StopOperator,
    /// Install a CRD that holds both shapes.
    Widen {
        /// The migration.
        migration: usize,
    },
    /// Rewrite every object, and their children's owner references.
    Rewrite {
        /// The migration.
        migration: usize,
    },
    /// Install the new CRD.
    Narrow {
        /// The migration.
        migration: usize,
    },
    /// Scale the operators up again.
    StartOperator,
    /// Make their webhooks fail closed again.
    CloseHooks,
    /// Write back what the run that is undone has lost.
    PutBack,
    /// Run Helm.
    Helm,
    /// End here, for the GitOps tool to sync.
    AwaitSync,
    /// Wait until the Deployments are rolled out.
    AwaitOperator,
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

impl Step {
    /// Whether it looks at jobs or acts on them.
    pub fn deals_with_jobs(&self) -> bool {
        matches!(
            self,
            Self::Observe
                | Self::Savepoint { .. }
                | Self::Stop { .. }
                | Self::Restore { .. }
                | Self::Restart { .. }
                | Self::Verify
        )
    }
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
        // A FlinkCluster is stopped through Flink, best with its operator away; Apache's operator stops its own jobs.
        let is_stopped_by_operator = |it: &Decision| it.job.kind.family() == Family::Apache;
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

    /// What a run needs to be allowed, beyond the target's own writes.
    pub fn rights(&self) -> Vec<(&'static str, Address)> {
        let secrets = Address::core("secrets").within(names::NAMESPACE);
        let mut rights = BTreeSet::new();
        let sub = |address: &Address, name: &str| Address {
            plural: format!("{}/{name}", address.plural),
            ..address.clone()
        };
        for step in &self.steps {
            rights.extend([
                ("update", names::lock()),
                ("create", secrets.clone()),
                ("update", secrets.clone()),
            ]);
            // To see that a fence is in force.
            let at_risk = self
                .crds_written_by(step)
                .into_iter()
                .map(|index| &self.writes[index]);
            for live in at_risk
                .filter(|write| self.could_harm(write))
                .filter_map(|write| write.live.as_ref())
            {
                rights.extend(
                    Crd::new(live)
                        .ok()
                        .and_then(|crd| crd.objects())
                        .map(|it| ("update", it)),
                );
            }
            let of_jobs = |jobs: &[usize]| {
                jobs.iter()
                    .map(|index| self.jobs[*index].job.address.clone().named(""))
                    .collect::<Vec<_>>()
            };
            match step {
                Step::Observe => rights.extend([("list", Address::core("pods"))]),
                Step::RemoveHooks => rights.extend(
                    self.removals
                        .iter()
                        .map(|address| ("delete", address.clone())),
                ),
                Step::RestartOperator => {
                    let namespaces = self
                        .stale_operators
                        .iter()
                        .map(|(operator, _)| &operator.namespace);
                    rights.extend(
                        namespaces
                            .map(|namespace| ("delete", Address::core("pods").within(namespace))),
                    );
                }
                Step::Verify => rights.extend(
                    self.jobs
                        .iter()
                        .map(|it| ("patch", it.job.address.clone().within("").named(""))),
                ),
                Step::Savepoint { jobs } | Step::Stop { jobs } | Step::Restart { jobs, .. } => {
                    for collection in of_jobs(jobs) {
                        rights.insert((
                            "create",
                            Address::core("services/proxy").within(&collection.namespace),
                        ));
                        rights.extend(
                            (!matches!(step, Step::Savepoint { .. }))
                                .then_some(("patch", collection)),
                        );
                    }
                }
                Step::PutBack => rights.extend(
                    self.put_back
                        .iter()
                        .map(|it| ("update", it.address.clone().named(""))),
                ),
                Step::StopOperator => {
                    rights.extend(
                        self.pause
                            .operators
                            .iter()
                            .map(|(address, _)| ("patch", address.clone())),
                    );
                    rights.extend(
                        self.pause
                            .hooks
                            .iter()
                            .map(|(address, _)| ("update", address.clone())),
                    );
                }
                Step::Rewrite { migration } => {
                    let route = &self.migrations[*migration].route;
                    let (plural, group) = route.crd.split_once('.').unwrap_or_default();
                    let objects = Address::new(&format!("{group}/{}", route.to_version), plural);
                    rights.extend([
                        ("update", sub(&objects, "status")),
                        ("patch", sub(&objects, "status")),
                        ("update", objects),
                        ("patch", sub(&Address::crds().named(&route.crd), "status")),
                    ]);
                }
                _ => {}
            }
        }
        rights.into_iter().collect()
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

    /// Whether a job or an operator is down once `steps` of the steps are done.
    pub fn has_something_down(&self, steps: usize) -> bool {
        let (done, to_do) = self.steps.split_at(steps.min(self.steps.len()));
        let takes_down = |step: &Step| matches!(step, Step::Stop { .. } | Step::StopOperator);
        (done.iter().any(takes_down)
            || self.jobs.iter().any(|it| it.restart == Some(Restart::Owed)))
            && to_do.iter().any(|step| {
                matches!(
                    step,
                    Step::Restore { .. } | Step::StartOperator | Step::CloseHooks
                )
            })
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
            Step::Helm => self
                .helm
                .iter()
                .map(|helm| {
                    format!(
                        "run helm {} on the release {}",
                        helm.arguments[0], helm.release
                    )
                })
                .collect(),
            Step::AwaitSync => {
                "end, for your GitOps tool to sync; `upgrade --verify` does the rest".to_owned()
            }
            Step::StopOperator => "stop the operator, and let writes pass its webhooks".to_owned(),
            Step::Widen { migration } => {
                format!(
                    "widen {} to hold both shapes",
                    self.migrations[*migration].route.crd
                )
            }
            Step::Rewrite { migration } => {
                let route = &self.migrations[*migration].route;
                format!(
                    "rewrite all {} as {}",
                    route.crd.split('.').next().unwrap_or_default(),
                    route.to_version
                )
            }
            Step::Narrow { migration } => match &self.migrations[*migration] {
                migration @ Migration { route, .. } if !migration.accepted().is_empty() => {
                    format!("write {}, still taking old manifests", route.crd)
                }
                Migration { route, .. } => format!("write {} as its release ships it", route.crd),
            },
            Step::StartOperator => "start the operator".to_owned(),
            Step::RestartOperator => {
                "restart the operator, which looks for its CRDs only when it starts".to_owned()
            }
            Step::RemoveHooks => {
                let names: Vec<_> = self.removals.iter().map(Address::to_string).collect();
                format!(
                    "delete {}, which the earlier release does not serve",
                    names.join(" and ")
                )
            }
            Step::AimHooks => {
                "have the operator's webhooks ask for objects at the new version".to_owned()
            }
            Step::CloseHooks => "make its webhooks fail closed again".to_owned(),
            Step::AwaitOperator => "wait until the operator is ready".to_owned(),
            Step::Restore {
                jobs: all,
                canary: first,
            } => format!("restore {}{}", jobs(all), canary(first)),
            Step::Restart {
                jobs: all,
                canary: first,
            } => format!("restart {}{}", jobs(all), canary(first)),
            Step::PutBack => format!(
                "put back the fields that {} lost",
                match &self.put_back[..] {
                    [only] => only.address.to_string(),
                    all => format!("{} objects", all.len()),
                }
            ),
            Step::Verify if self.jobs.is_empty() => "verify the result".to_owned(),
            Step::Verify => "verify every job".to_owned(),
        }
    }
}
