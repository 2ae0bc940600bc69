//! Survey + target + verdicts -> ordered steps. A plan is plain data: what is printed is what runs.

pub mod aftermath;
mod diff;
pub mod findings;
mod merge;
mod operator_hooks;
pub mod outcome;
mod owners;
pub mod probe;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::diff::diff;
pub use self::merge::{Installers, as_manifest};
pub use self::operator_hooks::{Aim, registers_hooks};
pub use self::outcome::{Decision, Outcome, Restart};
pub use self::owners::handed_over;
pub use self::steps::{Mode, Step};
use crate::address::Address;
use crate::convert::{self, Converter, Route};
use crate::object::{Object, digest};
use crate::operators::Move;
use crate::report::{Report, Severity};
use crate::rules::Rules;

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
    /// For a CRD that we keep converting: what its release ships.
    pub shipped: Option<Value>,
    /// Whether writing it changes anything.
    pub changes: bool,
    /// How, with secrets hidden. Empty for a new object and for a CRD, of which the verdict says more.
    pub diff: String,
    /// Whether Helm writes it.
    pub by_helm: bool,
    /// A Deployment's images as the API server would store them, after whatever rewrites images on admission.
    #[serde(default)]
    pub admitted_images: BTreeSet<String>,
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
    /// The last one that was deployed by then, which a rollback goes to.
    pub deployed: u64,
    /// Helm's arguments.
    pub arguments: Vec<String>,
    /// The CRDs and Namespaces that Helm would delete, and must be told to keep.
    pub kept: Vec<Address>,
}

/// The rewriting of one CRD's objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    /// How they are converted.
    pub route: Route,
    /// The CRD's position among the writes.
    pub write: usize,
    /// The CRD that old manifests were written for.
    pub old: Value,
    /// The user's rules file.
    pub rules: String,
    /// Whether such manifests still apply afterwards.
    pub lenient: bool,
    /// Whether an operator could undo it, or be misled by it.
    pub needs_operator_down: bool,
    /// By UID, the Flink version of objects whose spec must get one.
    pub flink_versions: BTreeMap<String, String>,
}

impl Migration {
    /// The rules that it runs on.
    pub fn rules(&self) -> Result<Rules, convert::Error> {
        Rules::parse("rules", self.rules.as_bytes()).map_err(|_| self.no_route())
    }

    fn no_route(&self) -> convert::Error {
        convert::Error::NoRoute(self.route.from_shape.clone(), self.route.to_shape.clone())
    }

    /// Its converter, from those rules.
    pub fn converter<'a>(&self, rules: &'a Rules) -> Result<Converter<'a>, convert::Error> {
        rules.chain(&self.route.crd).along(&self.route).ok_or_else(|| self.no_route())
    }

    /// The CRD under which it rewrites objects.
    pub fn wide_crd(&self, live: &Value, target: &Value) -> Result<Value, convert::Error> {
        Ok(self.converter(&self.rules()?)?.wide_crd(&self.route, live, target))
    }

    /// Whether, under `target`, the status is written apart.
    pub fn has_status(&self, target: &Value) -> bool {
        let is_ours = |version: &&Value| version["name"] == self.route.to_version;
        target
            .list(&["spec", "versions"])
            .iter()
            .filter(is_ours)
            .any(|version| version["subresources"]["status"].is_object())
    }
}

/// What is switched off while objects are rewritten.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    /// The operators' Deployments, with their replicas.
    pub operators: Vec<(Address, u64)>,
    /// Their webhooks that fail closed: each configuration with an entry's name.
    pub hooks: Vec<(Address, String)>,
}

/// Everything that a run needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The verdict and all findings.
    pub report: Report,
    /// The changes of release.
    pub moves: Vec<Move>,
    /// The CRDs whose objects are rewritten.
    pub migrations: Vec<Migration>,
    /// What is switched off for that, or was by an unfinished run.
    pub pause: Pause,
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
    /// The operators that must be ready afterwards, whether or not they change.
    #[serde(default)]
    pub operators: Vec<Address>,
    /// The operators that only see a new CRD once they start again, each with that CRD.
    #[serde(default)]
    pub stale_operators: Vec<(Address, Address)>,
    /// The webhook configurations that the run which is undone created, and which nobody will serve.
    #[serde(default)]
    pub removals: Vec<Address>,
    /// The versions that operators' webhooks are to ask for.
    #[serde(default)]
    pub aims: Vec<Aim>,
    /// In order. Each can run twice.
    pub steps: Vec<Step>,
}

impl Plan {
    /// Who applies `write` server-side: by the object itself, or if it is new by the rest of the installation.
    pub fn applier_of<'a>(&'a self, write: &'a Write) -> Option<&'a str> {
        match &write.live {
            Some(live) => self.installers.applier_of(live),
            None => self.writes.iter().find_map(|other| self.installers.applier_of(other.live.as_ref()?)),
        }
    }

    /// Changes when anything that the approver saw would, but not with statuses, nor with who is planning.
    pub fn digest(&self) -> String {
        let writes = self.writes.iter().map(|write| {
            json!([write.target, write.live.as_ref().map(|it| self.installers.manifest_of(it))])
        });
        let jobs = self.jobs.iter().map(|it| json!([it.job.uid, it.job.generation, it.outcome, it.restart]));
        let decisive =
            self.report.findings.iter().filter(|it| it.severity == Severity::Error || it.waived.is_some());
        digest(&json!([
            writes.collect::<Vec<_>>(),
            jobs.collect::<Vec<_>>(),
            decisive.map(|it| json!([it.rule, it.crd, it.path, it.objects])).collect::<Vec<_>>(),
            self.helm.as_ref().map(|helm| (&helm.release, helm.revision)),
            (&self.moves, self.savepoints, self.mode),
            (&self.stale_operators, &self.removals, &self.aims),
            self.migrations
                .iter()
                .map(|it| (&it.route, &it.rules, it.lenient, &it.flink_versions))
                .collect::<Vec<_>>(),
        ]))
    }
}
