//! Plans as journals hold them. In format 1, a rollout's plan had a shape of its own.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Change, Mode, Plan, Rewind, Step, Strategy};
use crate::family::Job;
use crate::family::edit::Edit;
use crate::notes::Origin;
use crate::ownership::Installers;

/// A plan that was stored by this release or an earlier one.
pub struct Stored(pub Plan);

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Value::deserialize(deserializer)?;
        let plan = match stored.get("mode") {
            Some(_) => serde_json::from_value(stored),
            None => serde_json::from_value::<Rollout>(stored).map(Plan::from),
        };
        plan.map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    name: String,
    job: Job,
    live: Value,
    target: Value,
    installers: Installers,
    edit: Edit,
    strategy: Strategy,
    rewind_to: Option<String>,
    steps: Vec<RolloutStep>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RolloutStep {
    Patch,
    Stop,
    Swap,
    Clear,
    Save,
    Start,
    Revive,
    Rewind,
    Prove,
    Hold,
    Retire,
}

impl From<RolloutStep> for Step {
    fn from(step: RolloutStep) -> Self {
        match step {
            RolloutStep::Patch => Self::Patch,
            RolloutStep::Stop => Self::Stop { jobs: vec![0] },
            RolloutStep::Swap => Self::Swap,
            RolloutStep::Clear => Self::Clear,
            RolloutStep::Save => Self::Savepoint { jobs: vec![0] },
            RolloutStep::Start | RolloutStep::Revive => Self::Start,
            RolloutStep::Rewind => Self::Rewind,
            RolloutStep::Prove => Self::Prove,
            RolloutStep::Hold => Self::Hold,
            RolloutStep::Retire => Self::Retire,
        }
    }
}

impl From<Rollout> for Plan {
    fn from(rollout: Rollout) -> Self {
        let Rollout {
            name,
            job,
            live,
            target,
            installers,
            edit,
            strategy,
            rewind_to,
            steps,
        } = rollout;
        let origin = match rewind_to {
            Some(path) => Some(Origin::Savepoint(path)),
            // The retired colour starts from its own stop.
            None if steps.contains(&RolloutStep::Revive) => Some(Origin::LastCheckpoint),
            None if steps.contains(&RolloutStep::Rewind) && !job.stateful => {
                Some(Origin::Stateless)
            }
            None => None,
        };
        let change = Change {
            name,
            edit,
            strategy,
            rewind: origin.map(|origin| Rewind {
                origin,
                is_named: true,
            }),
            ..Change::new(job.kind.family(), job.address.clone(), live, target)
        };
        let steps = steps.into_iter().map(Step::from).collect();
        Self::of_change(Mode::Job, change, installers, vec![job], Vec::new(), steps)
    }
}
