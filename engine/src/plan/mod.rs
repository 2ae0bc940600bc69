//! Survey + target + verdicts -> ordered steps. A plan is plain data: what is printed is what runs.

mod diff;
mod merge;
pub mod outcome;
pub mod probe;
mod steps;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use self::diff::{diff, redact};
pub use self::merge::{Installers, as_manifest};
pub use self::outcome::{Decision, Outcome, Restart};
pub use self::steps::{Mode, Step};
use crate::address::Address;
use crate::operators::{Move, Operator};
use crate::report::{Report, Severity};

/// One object of the target.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Write {
    /// Where it goes.
    pub address: Address,
    /// The manifest.
    pub target: Value,
    /// What was there when the plan was made. A rollback goes back to it.
    pub live: Option<Value>,
    /// Whether writing it changes anything.
    pub changes: bool,
    /// How, with secrets hidden. Empty for a new object and for a CRD, of which the verdict says more.
    pub diff: String,
    /// Whether Helm writes it.
    pub by_helm: bool,
}

/// The Helm release that a plan upgrades or rolls back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HelmRun {
    /// The release's name.
    pub release: String,
    /// Its namespace.
    pub namespace: String,
    /// Its revision when the plan was made.
    pub revision: u64,
    /// Helm's arguments.
    pub arguments: Vec<String>,
}

/// Everything that a run needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The verdict and all findings.
    pub report: Report,
    /// The changes of release.
    pub moves: Vec<Move>,
    /// Every operator of those families, upgraded or not.
    pub operators: Vec<Operator>,
    /// Each job's outcome.
    pub jobs: Vec<Decision>,
    /// The target's objects.
    pub writes: Vec<Write>,
    /// Whose fields a write replaces.
    pub installers: Installers,
    /// The pods that prove that the new images can be pulled.
    pub probes: Vec<Value>,
    /// Set if Helm does part of the writing.
    pub helm: Option<HelmRun>,
    /// Whether stateful jobs get a savepoint first.
    pub savepoints: bool,
    /// Which part of the upgrade is ours.
    pub mode: Mode,
    /// In order. Each can run twice.
    pub steps: Vec<Step>,
}

/// A short hash of `value`, in hexadecimal.
pub fn digest(value: &Value) -> String {
    format!("{:.32x}", Sha256::digest(value.to_string()))
}

impl Plan {
    /// Changes when anything that the approver saw would, but not with statuses, nor with who is planning.
    pub fn digest(&self) -> String {
        let writes = self.writes.iter().map(|write| json!([write.target, write.live.as_ref().map(|it| self.installers.manifest_of(it))]));
        let jobs = self.jobs.iter().map(|it| json!([it.job.uid, it.job.generation, it.outcome, it.restart]));
        let decisive = self.report.findings.iter().filter(|it| it.severity == Severity::Error || it.waived.is_some());
        digest(&json!([
            writes.collect::<Vec<_>>(),
            jobs.collect::<Vec<_>>(),
            decisive.map(|it| json!([it.rule, it.crd, it.path, it.objects])).collect::<Vec<_>>(),
            self.helm.as_ref().map(|helm| (&helm.release, helm.revision)),
            (&self.moves, self.savepoints, self.mode),
        ]))
    }
}
