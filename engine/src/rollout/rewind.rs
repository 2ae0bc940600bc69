//! The way back for a job that is down. It can take no savepoint, so it goes back in time, and only if asked to.

use std::time::Duration;

use super::{CANNOT, Rollout, Step, Strategy};
use crate::family::{State, same_savepoint};
use crate::report::rules::error;
use crate::report::{Finding, Rule};

const GOES_BACK_IN_TIME: Rule = error("goes-back-in-time", "");

/// The savepoint at which a rollout stopped the spec before it.
pub struct Earlier {
    /// Where it is.
    pub path: String,
    /// How long ago it was taken.
    pub age: Duration,
}

impl Earlier {
    /// What a user must know before the job starts from it.
    pub fn warning(&self) -> String {
        let age = match self.age.as_secs() {
            seconds @ ..120 => format!("{seconds} seconds"),
            seconds @ ..7200 => format!("{} minutes", seconds / 60),
            seconds @ ..172_800 => format!("{} hours", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        format!(
            "the job can take no savepoint now, and the one from before that rollout is {age} old: all its state since then would be lost"
        )
    }

    /// How the user agrees to that.
    pub fn advice(&self) -> String {
        format!("To go back that far, pass --from-savepoint {}", self.path)
    }
}

impl Rollout {
    /// Turns the plan of an `undo` into what the job's state allows. `named` is the user's `--from-savepoint`.
    pub fn lay_out_undo(&mut self, earlier: Option<&Earlier>, named: Option<&str>) {
        let cannot = |cause: &str, fix: &str| Finding {
            fix: fix.to_owned(),
            ..Finding::new(&CANNOT, cause)
        };
        if !self.edit.restarts() || self.job.state == State::Running {
            let needless =
                "--from-savepoint is for a job that is down; this one keeps its own state";
            self.findings
                .extend(named.map(|_| cannot(needless, "Leave the flag out.")));
            return;
        }
        let is_revived = self.strategy == Strategy::BlueGreen;
        let is_its_own = |path| earlier.is_some_and(|earlier| same_savepoint(&earlier.path, path));
        // The findings of a rollout are about carrying the present state over, which this does not do.
        self.findings = Vec::from_iter(match (named, earlier) {
            (Some(path), _) if is_revived && !is_its_own(path) => Some(cannot(
                "the retired colour can only start from where it was stopped",
                "Leave the flag out to see that savepoint.",
            )),
            (Some(_), _) => None,
            (None, _) if self.job.state == State::Stopped => Some(cannot(
                "it is stopped, at newer state than that rollout had",
                "Resume it with kubectl flink resume, then undo.",
            )),
            (None, _) if !self.job.stateful => None,
            (None, Some(earlier)) => Some(Finding {
                fix: earlier.advice(),
                ..Finding::new(&GOES_BACK_IN_TIME, earlier.warning())
            }),
            (None, None) => Some(cannot(
                "it is down, and that rollout took no savepoint",
                "Name one with --from-savepoint.",
            )),
        });
        self.rewind_to = named.map(str::to_owned);
        self.steps = if is_revived {
            vec![Step::Revive, Step::Prove, Step::Retire]
        } else {
            vec![Step::Rewind, Step::Prove]
        };
    }
}
