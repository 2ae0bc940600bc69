//! The steps that any plan is made of.

use serde::{Deserialize, Serialize};

use super::{Migration, Plan, Restart};
use crate::address::Address;

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// A whole upgrade.
    Whole,
    /// A GitOps tool applies the operator, between our two halves.
    AroundSync,
    /// All of it, back to what an earlier run found.
    Rollback,
    /// Only CRDs, to what they were shipped as.
    Retire,
    /// A change of one job.
    Job,
    /// The way back from such a change that is unfinished.
    Abort,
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
    /// Find out whether the new spec starts and restores, while the job runs on.
    Rehearse,

    /// Write the new spec over the running job.
    Patch,
    /// Start the new spec from the job's newest state.
    Swap,
    /// Start the new spec from the state that the plan names.
    Rewind,
    /// Delete the other colour.
    Clear,
    /// Create the other colour from the savepoint.
    Start,
    /// Wait until the new job has restored, checkpointed and stayed up.
    Prove,
    /// End here, for `promote` or `abort`.
    Hold,
    /// Stop the old colour. From here there is no way back but `undo`.
    Retire,
    /// Wait until the operator has moved a parent's jobs to its new spec.
    Follow,
}

/// What a run must know of a step, whatever it does.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traits {
    /// It only prepares: nothing up to it needs a way back.
    pub prepares: bool,
    /// A job or an operator may be down after it.
    pub takes_down: bool,
    /// It brings up what an earlier step has taken down.
    pub brings_up: bool,
    /// The run ends here until the user tells it to go on.
    pub holds: bool,
    /// It looks at jobs or acts on them.
    pub deals_with_jobs: bool,
    /// Its failure speaks against the plan as a whole, and not only against some job.
    pub goes_back: bool,
}

impl Step {
    /// Its traits.
    pub fn traits(&self) -> Traits {
        let write = Traits {
            goes_back: true,
            ..Traits::default()
        };
        let on_jobs = Traits {
            deals_with_jobs: true,
            ..write
        };
        match self {
            Self::Observe | Self::Savepoint { .. } | Self::Rehearse => Traits {
                prepares: true,
                ..on_jobs
            },
            Self::ProveImages => Traits {
                prepares: true,
                ..write
            },
            Self::Stop { .. } => Traits {
                takes_down: true,
                ..on_jobs
            },
            Self::StopOperator => Traits {
                takes_down: true,
                ..write
            },
            Self::StartOperator | Self::CloseHooks => Traits {
                brings_up: true,
                ..write
            },
            Self::Restore { canary, .. } => Traits {
                brings_up: true,
                goes_back: *canary,
                ..on_jobs
            },
            Self::Restart { canary, .. } => Traits {
                takes_down: true,
                brings_up: true,
                goes_back: *canary,
                ..on_jobs
            },
            Self::Swap | Self::Rewind => Traits {
                takes_down: true,
                brings_up: true,
                ..on_jobs
            },
            // An interrupted Helm leaves its release pending.
            Self::Helm => Traits {
                takes_down: true,
                brings_up: true,
                ..write
            },
            Self::AwaitSync | Self::Hold => Traits {
                holds: true,
                goes_back: false,
                ..write
            },
            Self::Verify | Self::Retire | Self::Follow => Traits {
                goes_back: false,
                ..on_jobs
            },
            Self::Patch | Self::Clear | Self::Start | Self::Prove => on_jobs,
            Self::Apply { .. }
            | Self::RemoveHooks
            | Self::RestartOperator
            | Self::AimHooks
            | Self::Widen { .. }
            | Self::Rewrite { .. }
            | Self::Narrow { .. }
            | Self::PutBack
            | Self::AwaitOperator => write,
        }
    }
}

impl Plan {
    /// Whether the step at this position is past all that only prepares.
    pub fn writes_at(&self, step: usize) -> bool {
        self.steps
            .iter()
            .skip(step)
            .all(|step| !step.traits().prepares)
    }

    /// Whether a job or an operator is down once `steps` of the steps are done.
    pub fn has_something_down(&self, steps: usize) -> bool {
        let (done, to_do) = self.steps.split_at(steps.min(self.steps.len()));
        let leaves_down = |step: &Step| step.traits().takes_down && !step.traits().brings_up;
        let is_owed = self
            .jobs
            .iter()
            .any(|job| job.restart == Some(Restart::Owed));
        (is_owed || done.iter().any(leaves_down))
            && to_do.iter().any(|step| step.traits().brings_up)
    }

    /// Whether to end before or in the step at this position would leave something down.
    pub fn is_critical(&self, step: usize) -> bool {
        self.has_something_down(step)
            || self
                .steps
                .get(step)
                .is_some_and(|step| step.traits().takes_down)
    }

    /// Says what `step` does.
    pub fn describe(&self, step: &Step) -> String {
        let jobs = |jobs: &[usize]| match jobs {
            [only] => self.jobs[*only].job.id(),
            _ => format!("{} jobs", jobs.len()),
        };
        let canary = |canary: &bool| if *canary { " first, as a canary" } else { "" };
        let spec = if self.mode == Mode::Abort {
            "old"
        } else {
            "new"
        };
        let rewind = self
            .change
            .as_ref()
            .and_then(|change| change.rewind.as_ref());
        let origin = rewind.map(|rewind| {
            rewind
                .origin
                .path()
                .map_or("with no state".to_owned(), |path| format!("from {path}"))
        });
        match step {
            Step::Observe => "note each job's ID and pods".to_owned(),
            Step::ProveImages => "prove that the new images can be pulled".to_owned(),
            Step::Savepoint { .. } if self.change.is_some() => {
                "take a savepoint; the job keeps running".to_owned()
            }
            Step::Stop { .. } if self.change.is_some() => {
                "stop the job with a savepoint".to_owned()
            }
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
            Step::Rehearse => {
                "rehearse: run the new main() apart, and fit a savepoint to it".to_owned()
            }

            Step::Patch => format!("write the {spec} spec"),
            Step::Swap if self.mode == Mode::Abort => {
                "have the old spec run, on the job's newest state".to_owned()
            }
            Step::Swap => "start the new spec from that savepoint".to_owned(),
            Step::Rewind => format!("start the {spec} spec {}", origin.unwrap_or_default()),
            Step::Clear if self.mode == Mode::Abort => {
                "remove the new colour, once the old one is seen to run".to_owned()
            }
            Step::Clear => "delete the colour that an earlier rollout retired".to_owned(),
            Step::Start => "start the other colour from that savepoint".to_owned(),
            Step::Prove => "wait until it has restored, checkpointed and stayed up".to_owned(),
            Step::Hold => "hold, for kubectl flink rollout promote or abort".to_owned(),
            Step::Retire => "suspend the old colour (the point of no return)".to_owned(),
            Step::Follow => "follow the operator through its transition".to_owned(),
            Step::Verify if self.jobs.is_empty() => "verify the result".to_owned(),
            Step::Verify => "verify every job".to_owned(),
        }
    }
}
