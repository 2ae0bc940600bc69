//! Where a run stands. This is the one part of its journal that changes with every step.

use serde::{Deserialize, Serialize};

use crate::observe::Millis;

/// The command that a run carries out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunKind {
    /// `upgrade`.
    #[default]
    Upgrade,
    /// `rollback`, or the way back of a failed upgrade.
    Rollback,
    /// `retire`.
    Retire,
    /// `rollout`, or `rollout undo`.
    Rollout,
    /// `rollout abort`, or the way back of a failed rollout or restore.
    Abort,
    /// `restore`.
    Restore,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    /// Running, or interrupted.
    #[default]
    Unfinished,
    /// Held, for a GitOps sync or a promotion.
    Waiting,
    /// A rollout that is on its way back, and can't go on.
    Aborting,
    /// All its steps are done.
    Done,
    /// It has failed, and has nothing to finish or undo.
    Failed,
    /// A later run has undone it.
    RolledBack,
    /// A later run has taken over what it had left.
    Replaced,
    /// The user has closed it as it stood.
    Abandoned,
}

impl RunState {
    /// Whether the run is yet to be finished, undone or abandoned.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unfinished | Self::Waiting | Self::Aborting)
    }
}

/// Where a run stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// Its number.
    pub id: u64,
    /// Its command.
    pub kind: RunKind,
    /// The one job that it changes, as `namespace/name`. Empty if it changes an installation.
    pub subject: String,
    /// What the history calls it.
    pub title: String,
    /// Tells whether a command line asks for the same thing.
    pub request: String,
    /// The digest of the plan.
    pub digest: String,
    /// When it began.
    pub started: Millis,
    /// How far it has come.
    pub state: RunState,
    /// The step that runs, or runs next.
    pub step: usize,
    /// How many steps it has.
    pub steps: usize,
    /// Whether it has got past the steps that change nothing.
    pub has_written: bool,
    /// Why it failed.
    pub error: String,
    /// Makes its requests to Flink and its tickets its own.
    pub attempt: String,
    /// The only holder of the Lease who may write this head.
    pub owner: String,
    /// How many parts its backup has. Format 1 does not count them.
    #[serde(default)]
    pub backup_pages: Option<usize>,
    /// The run that it undoes or takes over.
    #[serde(default)]
    pub replaces: Option<u64>,
    /// Whether it records what it takes down. In format 1, only its plan and its step tell.
    #[serde(default)]
    pub records_debts: bool,
}

impl Head {
    /// Says where it stands.
    pub fn standing(&self) -> String {
        format!(
            "Run {} ({}) stands at step {} of {}.",
            self.id,
            self.title,
            self.step + 1,
            self.steps
        )
    }

    /// Whether it changes an installation, and not one job.
    pub fn is_of_installation(&self) -> bool {
        self.subject.is_empty()
    }

    /// Whether it may not overlap a run with this subject.
    pub fn conflicts_with(&self, subject: &str) -> bool {
        self.is_of_installation() || subject.is_empty() || self.subject == subject
    }

    /// Whether it is a try at aborting `run`.
    pub fn is_abort_of(&self, run: &Self) -> bool {
        self.kind == RunKind::Abort && self.replaces == Some(run.id)
    }

    /// What becomes of `earlier` once this run has taken over, if anything.
    pub fn supersedes(&self, earlier: &Self) -> Option<RunState> {
        let is_in_its_way =
            earlier.id < self.id && earlier.subject == self.subject && earlier.state.is_open();
        let is_taken_over = self.replaces? == earlier.id || is_in_its_way;
        is_taken_over.then_some(match self.kind {
            RunKind::Abort if earlier.kind == RunKind::Abort => RunState::Replaced,
            // Every abort is planned from the rollout itself, which stays open until one has succeeded.
            RunKind::Abort if self.state != RunState::Done => RunState::Aborting,
            RunKind::Abort | RunKind::Rollback => RunState::RolledBack,
            _ => RunState::Replaced,
        })
    }
}
