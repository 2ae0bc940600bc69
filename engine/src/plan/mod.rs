//! Survey + target + verdicts -> ordered steps. A plan is plain data: what is printed is what runs.

mod accepted;
pub mod aftermath;
pub mod backup;
mod change;
mod diff;
pub mod findings;
mod format_1;
mod lenient;
mod operator_hooks;
mod order;
pub mod outcome;
pub mod probe;
mod rights;
pub mod rollout;
mod step;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::change::{Change, Earlier, Rewind, Strategy};
pub use self::diff::diff;
pub use self::format_1::Stored;
pub use self::lenient::Lenient;
pub use self::operator_hooks::{Aim, names_only_jobs, registers_hooks};
pub use self::outcome::{Decision, Outcome, Restart};
pub use self::step::{Mode, Step, Traits};
use crate::address::Address;
use crate::convert::{self, Converter, Route};
use crate::family::Move;
use crate::object::{Object, digest};
use crate::ownership::Installers;
use crate::report::{Finding, Report, Severity, Waivers, WayBack};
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
    /// And the earlier CRDs, newest first, whose manifests it takes.
    #[serde(default)]
    pub accepted: Vec<Value>,
    /// Whether writing it changes anything.
    pub changes: bool,
    /// How. Empty for a new object and for a CRD, of which the verdict says more. It is for showing, and not stored.
    #[serde(skip)]
    pub diff: String,
    /// Whether Helm writes it.
    pub by_helm: bool,
    /// A Deployment's images as the API server would store them, after whatever rewrites images on admission.
    #[serde(default)]
    pub admitted_images: BTreeSet<String>,
}

impl Write {
    /// One of our own, which is taken to change something until it has been tried.
    pub fn new(address: Address, target: Value, live: Option<Value>) -> Self {
        Self {
            address,
            target,
            live,
            shipped: None,
            accepted: Vec::new(),
            changes: true,
            diff: String::new(),
            by_helm: false,
            admitted_images: BTreeSet::new(),
        }
    }

    /// Whether `live`, a Deployment, has the target's images, as they were written or admitted.
    pub fn has_images(&self, live: &Value) -> bool {
        let running = probe::images(live);
        let admitted = &self.admitted_images;
        let has_admitted = !admitted.is_empty()
            && admitted
                .iter()
                .all(|image| running.contains(image.as_str()));
        has_admitted || probe::images(&self.target).is_subset(&running)
    }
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
    /// What an upgrade rendered when it was planned.
    #[serde(default)]
    pub rendered: Option<Rendered>,
}

/// Digests that tell whether Helm would still write what was judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendered {
    /// Of the chart and its values. The render itself may differ each time, by a generated password.
    pub inputs: String,
    /// Of the objects' names, the CRDs and the images, which a chart may make depend on the cluster.
    pub outline: String,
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
    /// The CRDs before `old`, newest first, whose manifests go on applying.
    #[serde(default)]
    pub earlier: Vec<Value>,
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
        rules
            .chain(&self.route.crd)
            .along(&self.route)
            .ok_or_else(|| self.no_route())
    }

    /// The CRD under which it rewrites objects.
    pub fn wide_crd(&self, live: &Value, target: &Value) -> Result<Value, convert::Error> {
        Ok(self
            .converter(&self.rules()?)?
            .wide_crd(&self.route, live, target))
    }

    /// The CRDs whose manifests apply afterwards, newest first.
    pub fn accepted(&self) -> Vec<&Value> {
        self.lenient
            .then_some(&self.old)
            .into_iter()
            .chain(&self.earlier)
            .collect()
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
    /// For findings that turn up while it runs.
    #[serde(default)]
    pub waivers: Waivers,
    /// What the run that is undone has lost.
    #[serde(default)]
    pub put_back: Vec<backup::Lost>,
    /// Set if the plan changes one job, and no installation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// In order. Each can run twice.
    pub steps: Vec<Step>,
}

impl Plan {
    /// A plan that does nothing yet, and against which these findings stand.
    pub fn new(mode: Mode, installers: Installers, findings: Vec<Finding>) -> Self {
        Self {
            report: Report::new(findings, WayBack::default(), &Waivers::default()),
            moves: Vec::new(),
            migrations: Vec::new(),
            pause: Pause::default(),
            jobs: Vec::new(),
            writes: Vec::new(),
            installers,
            probes: Vec::new(),
            helm: None,
            savepoints: false,
            mode,
            operators: Vec::new(),
            stale_operators: Vec::new(),
            removals: Vec::new(),
            aims: Vec::new(),
            waivers: Waivers::default(),
            put_back: Vec::new(),
            change: None,
            steps: Vec::new(),
        }
    }
    /// Who applies `write` server-side: by the object itself, or if it is new by the rest of the installation.
    pub fn applier_of<'a>(&'a self, write: &'a Write) -> Option<&'a str> {
        match &write.live {
            Some(live) => self.installers.applier_of(live),
            None => self
                .writes
                .iter()
                .find_map(|other| self.installers.applier_of(other.live.as_ref()?)),
        }
    }

    /// The migration of the write at this position.
    pub fn migration_of(&self, write: usize) -> Option<&Migration> {
        self.migrations
            .iter()
            .find(|migration| migration.write == write)
    }

    /// The positions of the writes that replace a CRD.
    pub fn replaced_crds(&self) -> Vec<usize> {
        let replaces =
            |write: &Write| write.changes && write.live.as_ref().is_some_and(crate::crd::is_crd);
        (0..self.writes.len())
            .filter(|index| replaces(&self.writes[*index]))
            .collect()
    }

    /// Changes when anything that the approver saw would, but not with statuses, nor with who is planning.
    pub fn digest(&self) -> String {
        if let Some(change) = &self.change {
            let live = &change.live["metadata"];
            return digest(&json!([
                change.target,
                live["uid"],
                live["generation"],
                self.steps,
                change.rewind
            ]));
        }
        let writes = self.writes.iter().map(|write| {
            let live = write.live.as_ref();
            // Whether a conversion stanza stays depends on who wrote it.
            let conversion = live.map(|it| {
                self.installers.merge(&write.target, it)["spec"]["conversion"]["strategy"].clone()
            });
            json!([
                write.target,
                live.map(|it| self.installers.manifest_of(it)),
                conversion
            ])
        });
        let jobs = self
            .jobs
            .iter()
            .map(|it| json!([it.job.uid, it.job.generation, it.outcome, it.restart]));
        let decisive = self
            .report
            .findings
            .iter()
            .filter(|it| it.severity == Severity::Error || it.waived.is_some());
        digest(&json!([
            writes.collect::<Vec<_>>(),
            jobs.collect::<Vec<_>>(),
            decisive
                .map(|it| json!([it.rule, it.crd, it.path, it.objects]))
                .collect::<Vec<_>>(),
            self.helm
                .as_ref()
                .map(|helm| (&helm.release, helm.revision, &helm.rendered)),
            (&self.moves, self.savepoints, self.mode),
            (
                &self.stale_operators,
                &self.removals,
                &self.aims,
                &self.put_back
            ),
            self.migrations
                .iter()
                .map(|it| (
                    &it.route,
                    &it.rules,
                    it.lenient,
                    &it.earlier,
                    &it.flink_versions
                ))
                .collect::<Vec<_>>(),
        ]))
    }
}
