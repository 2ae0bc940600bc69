//! What we need to know of a job, whatever its family.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::edit::flink_version;
use super::settings::{self, Flat, Settings};
use super::{Kind, Operator, View};
use crate::address::Address;
use crate::gitops::Owner;
use crate::names;
use crate::object::Object;
use crate::observe::flink::{Endpoint, Flink};
use crate::observe::{Observation, Until};

/// What an object stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// A job with a cluster of its own.
    Application,
    /// A cluster without a job of its own.
    SessionCluster,
    /// A job in the session cluster of this name.
    SessionJob(String),
}

/// How a job is doing, by its status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// It runs, and no change is under way.
    Running,
    /// It was stopped on purpose, or ran to its end.
    Stopped,
    /// No operator has seen it yet.
    New,
    /// Anything else, with what the status says.
    Unhealthy(String),
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::New => "not started",
            Self::Unhealthy(how) => how,
        })
    }
}

/// The Service of Flink's REST API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rest {
    /// The Service's name.
    pub service: String,
    /// Its port.
    pub port: u16,
    /// Whether it speaks TLS.
    pub tls: bool,
}

/// A summary of a job, small enough to hold for a whole fleet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Its kind.
    pub kind: Kind,
    /// Its object.
    pub address: Address,
    /// The object's UID.
    pub uid: String,
    /// The object's generation, which moves with its spec.
    pub generation: i64,
    /// What it stands for.
    pub role: Role,
    /// The object that owns it, and through which its spec is edited.
    pub parent: Option<String>,
    /// How it is doing.
    pub state: State,
    /// Whether its owner wants its state kept.
    pub stateful: bool,
    /// Where it puts savepoints.
    pub savepoint_dir: Option<String>,
    /// Whether it is known to have a savepoint directory, here or by default.
    pub can_savepoint: bool,
    /// Flink's ID of it.
    pub flink_id: Option<String>,
    /// Where Flink answers about it.
    pub rest: Rest,
    /// The last savepoint that its status records.
    pub last_savepoint: Option<String>,
    /// Why we can't stop and restore it, if so.
    pub no_restart: Option<String>,
    /// The hazards that hit it if they apply to a change of release.
    pub exposed_to: Vec<String>,
    /// The GitOps tool that applies it.
    pub owner: Option<Owner>,
    /// Its effective settings.
    #[serde(default)]
    pub settings: Settings,
    /// Major and minor of its Flink.
    #[serde(default)]
    pub flink_version: Option<(u32, u32)>,
    /// The format of its savepoints, where that is chosen outside its settings.
    #[serde(default)]
    pub savepoint_format: Option<SavepointFormat>,
    /// The Deployment of its operator, if just one can be it.
    #[serde(default)]
    pub operator: Option<Address>,
    /// The parallelisms that an autoscaler has given it.
    #[serde(default)]
    pub rescaled_to: Option<String>,
    /// Whether it ran to its end by itself.
    #[serde(default)]
    pub has_finished: bool,
    /// Whether its operator gave up on its spec, and runs an earlier one.
    #[serde(default)]
    pub is_rolled_back: bool,
    /// Whether its status holds an error of the operator.
    #[serde(default)]
    pub has_error: bool,
    /// Whether its object only waits for finalizers.
    #[serde(default)]
    pub is_being_deleted: bool,
    /// Whether an autoscaler may restart it.
    #[serde(default)]
    pub is_autoscaled: bool,
    /// The job that it is a colour of.
    #[serde(default)]
    pub colour_of: Option<String>,
    /// The colour that has taken its place.
    #[serde(default)]
    pub retired_for: Option<String>,
}

/// How a savepoint is written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SavepointFormat {
    /// For any state backend. Asking for it fails a job whose state is asynchronous.
    Canonical,
    /// For the job's own state backend.
    Native,
}

impl SavepointFormat {
    pub(super) fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_uppercase().into()).ok()
    }
}

impl Job {
    /// Sums up a job's object, with no more settings than its spec has.
    pub fn of(object: &Value) -> Option<Self> {
        Self::surveyed(object, &Settings::NONE)
    }

    /// Sums up a job's object, with the defaults of whichever of `operators` runs it.
    pub fn under(object: &Value, operators: &[Operator]) -> Option<Self> {
        let watching: Vec<_> = operators
            .iter()
            .filter(|operator| operator.watches(object))
            .collect();
        let operator = <[_; 1]>::try_from(watching).ok().map(|[only]| only);
        let version = flink_version(object.text(&["spec", "flinkVersion"]));
        let defaults = operator.and_then(|operator| operator.defaults(object.namespace(), version));
        let job = Self::surveyed(
            object,
            &Settings {
                defaults,
                ..Settings::NONE
            },
        )?;
        Some(Self {
            operator: operator.map(|operator| operator.address.clone()),
            ..job
        })
    }

    /// Sums up a later state of its object, or its other colour, in the same surroundings.
    pub fn reread(&self, object: &Value) -> Option<Self> {
        let mut job = Self::over(&View::over(object, &self.settings), &self.settings)?;
        job.operator.clone_from(&self.operator);
        job.flink_version = job.flink_version.or(self.flink_version);
        job.savepoint_format = job.savepoint_format.or(self.savepoint_format);
        job.savepoint_dir = job.savepoint_dir.or(self.savepoint_dir.clone());
        job.can_savepoint |= self.can_savepoint;
        if job.kind.host().is_some() {
            job.rest = self.rest.clone();
        }
        Some(job)
    }

    /// Sums up a job with the hazards that hit it, which only a survey needs.
    fn surveyed(object: &Value, inherited: &Settings) -> Option<Self> {
        let view = View::over(object, inherited);
        let mut job = Self::over(&view, inherited)?;
        let hazards = job.kind.family().table().hazards.iter();
        let exposed = hazards.filter(|hazard| hazard.hits.is_some_and(|hits| hits(&view)));
        job.exposed_to = exposed.map(|hazard| hazard.rule.name.to_owned()).collect();
        Some(job)
    }

    fn over(view: &View<'_>, inherited: &Settings) -> Option<Self> {
        let object = view.object;
        let kind = Kind::of(object.group(), object.kind())?;
        let canary = kind.family().table().canary_label;
        if canary.is_some_and(|label| object.label(label) == "true") {
            return None;
        }
        let mut job = Self {
            kind,
            address: Address::new(object.text(&["apiVersion"]), kind.plural())
                .within(object.namespace())
                .named(object.name()),
            uid: object.uid().to_owned(),
            generation: object["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            role: if object["spec"]["job"].is_object() {
                Role::Application
            } else {
                Role::SessionCluster
            },
            parent: None,
            state: State::New,
            stateful: false,
            savepoint_dir: None,
            can_savepoint: false,
            flink_id: None,
            rest: Rest {
                service: String::new(),
                port: 8081,
                tls: false,
            },
            last_savepoint: None,
            no_restart: None,
            exposed_to: Vec::new(),
            owner: Owner::of(object),
            settings: Settings {
                stated: view.decisive_settings(),
                ..inherited.clone()
            },
            flink_version: flink_version(object.text(&["spec", "flinkVersion"])),
            savepoint_format: None,
            operator: None,
            rescaled_to: None,
            has_finished: false,
            is_rolled_back: false,
            has_error: false,
            is_being_deleted: object["metadata"]["deletionTimestamp"].is_string(),
            is_autoscaled: false,
            colour_of: filled(object.annotation(names::JOB)),
            retired_for: filled(object.annotation(names::RETIRED)),
        };
        kind.family().behaviour().describe(view, &mut job);
        job.follow_settings();
        if job.is_being_deleted {
            job.state = State::Unhealthy("being deleted".to_owned());
        }
        Some(job)
    }

    /// `namespace/name`.
    pub fn id(&self) -> String {
        let Address {
            namespace, name, ..
        } = &self.address;
        if namespace.is_empty() {
            name.clone()
        } else {
            format!("{namespace}/{name}")
        }
    }

    /// The name that users know it by, which a rollout or a parent keeps across objects.
    pub fn name(&self) -> &str {
        let given = self.colour_of.as_ref().or(self.parent.as_ref());
        given.unwrap_or(&self.address.name)
    }

    /// Whether a rollout has retired it for a colour that is among `others`.
    pub fn is_retired<'a>(&self, mut others: impl Iterator<Item = &'a Job>) -> bool {
        let Some(name) = &self.retired_for else {
            return false;
        };
        let successor = self.address.clone().named(name);
        others.any(|other| other.address == successor)
    }

    /// The object through which its spec is edited, and where the spec is in it.
    pub(crate) fn holder(&self) -> (Address, &'static [&'static str]) {
        match self
            .parent
            .as_ref()
            .zip(self.kind.family().table().parent_kind.as_ref())
        {
            Some((name, kind)) => (self.address.sibling(kind.plural, name), kind.spec),
            None => (self.address.clone(), &["spec"]),
        }
    }

    /// Whether a stop or a start of it is ours, and not yet concluded.
    pub fn has_ticket(&self, seen: &Observation) -> Until<bool> {
        let holder = seen.object(&self.holder().0)?;
        Ok(holder.is_some_and(|holder| !holder.annotation(names::STOPPED).is_empty()))
    }

    /// The session cluster that it runs in, if it does.
    pub fn host(&self) -> Option<Address> {
        Some(
            self.address
                .sibling(self.kind.host()?.plural(), self.cluster()),
        )
    }

    /// Its Flink, as `seen` shows it.
    pub fn flink<'a>(&self, seen: &'a Observation) -> Flink<'a> {
        self.flink_of(seen, self.flink_id.as_deref())
    }

    /// The same Flink, asked about the job with this ID.
    pub(super) fn flink_of<'a>(&self, seen: &'a Observation, id: Option<&str>) -> Flink<'a> {
        let services = Address::core("services").within(&self.address.namespace);
        let endpoint = Endpoint {
            service: services.named(&self.rest.service),
            port: self.rest.port,
            tls: self.rest.tls,
        };
        Flink::new(seen, endpoint, id)
    }

    /// `plural.group` of its CRD.
    pub fn crd(&self) -> String {
        self.kind.crd()
    }

    /// The name of the cluster whose pods run it.
    pub fn cluster(&self) -> &str {
        if let Role::SessionJob(cluster) = &self.role {
            cluster
        } else {
            &self.address.name
        }
    }

    /// Takes over what a session job has from its cluster.
    pub fn join(&mut self, cluster: &Job) {
        self.settings.cluster = cluster.settings.stated.clone();
        self.settings.defaults = cluster.settings.defaults.clone();
        self.flink_version = cluster.flink_version;
        self.follow_settings();
        self.rest = cluster.rest.clone();
    }

    /// Takes the defaults that its operator has now.
    pub fn follow(&mut self, operators: &[Operator]) {
        if let Some(operator) = operators
            .iter()
            .find(|operator| self.operator.as_ref() == Some(&operator.address))
        {
            self.settings.defaults = operator.defaults(&self.address.namespace, self.flink_version);
            self.follow_settings();
        }
    }

    /// Takes from the configuration of its running Flink what no spec says.
    pub fn confirm(&mut self, running: &Flat) {
        let Settings {
            stated, cluster, ..
        } = &self.settings;
        let mut confirmed = settings::decisive(running);
        confirmed.retain(|key, _| !stated.contains_key(key) && !cluster.contains_key(key));
        self.settings.confirmed = confirmed;
        self.follow_settings();
    }

    fn follow_settings(&mut self) {
        self.kind.family().behaviour().follow_settings(self);
        self.can_savepoint |= self.savepoint_dir.is_some();
    }

    /// The format of the savepoints that we take. No setting shows whether a job of Flink 2 has asynchronous state.
    pub fn format(&self) -> SavepointFormat {
        let backend = self.settings.get(&settings::BACKEND).unwrap_or_default();
        let chosen = self
            .settings
            .get(self.kind.family().table().format_keys)
            .and_then(SavepointFormat::named);
        match chosen.or(self.savepoint_format) {
            _ if backend.to_lowercase().contains("forst") => SavepointFormat::Native,
            Some(format) => format,
            None if self.flink_version >= Some((2, 0)) => SavepointFormat::Native,
            None => SavepointFormat::Canonical,
        }
    }
}

/// Gives each session job what it has from its cluster.
pub fn link_session_jobs(jobs: &mut [Job]) {
    let clusters = jobs.iter().filter(|job| job.role == Role::SessionCluster);
    let clusters: HashMap<_, _> = clusters
        .map(|job| (job.address.clone(), job.clone()))
        .collect();
    for job in jobs {
        if let Some(cluster) = job.host().and_then(|host| clusters.get(&host)) {
            job.join(cluster);
        }
    }
}

/// Whether two paths name the same savepoint. Flink writes `file:/x` for `file:///x`.
pub fn same_savepoint(left: &str, right: &str) -> bool {
    let bare = |path| {
        str::trim_start_matches(path, "file:")
            .trim_end_matches("/_metadata")
            .trim_matches('/')
    };
    bare(left) == bare(right)
}

pub(super) fn filled(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
