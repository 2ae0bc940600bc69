//! What we need to know of a job, whatever its family.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::edit::flink_version;
use super::settings::{self, Flat, Settings};
use super::{Family, Operator, apache, flinkcluster};
use crate::address::Address;
use crate::gitops::Owner;
use crate::names;
use crate::object::Object;

/// The kinds that stand for a job or a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// Apache's application or session cluster.
    FlinkDeployment,
    /// A job in one of Apache's session clusters.
    FlinkSessionJob,
    /// GCP's and Spotify's job or session cluster.
    FlinkCluster,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 3] = [
        Self::FlinkDeployment,
        Self::FlinkSessionJob,
        Self::FlinkCluster,
    ];

    /// Recognises a kind.
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|it| it.name() == kind && it.family().group() == group)
    }

    fn name(self) -> &'static str {
        match self {
            Self::FlinkDeployment => "FlinkDeployment",
            Self::FlinkSessionJob => "FlinkSessionJob",
            Self::FlinkCluster => "FlinkCluster",
        }
    }

    /// The family that it belongs to.
    pub fn family(self) -> Family {
        if self == Self::FlinkCluster {
            Family::FlinkCluster
        } else {
            Family::Apache
        }
    }

    /// The name of its CRD.
    pub fn crd(self) -> String {
        format!("{}.{}", self.plural(), self.family().group())
    }

    /// Its name in URLs.
    pub fn plural(self) -> String {
        format!("{self}s").to_lowercase()
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.name())
    }
}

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
    /// The FlinkBlueGreenDeployment that owns it, and through which its spec is edited.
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
        Self::over(object, &Settings::NONE)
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
        let job = Self::over(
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
        let mut job = Self::over(object, &self.settings)?;
        job.operator.clone_from(&self.operator);
        job.flink_version = job.flink_version.or(self.flink_version);
        job.savepoint_format = job.savepoint_format.or(self.savepoint_format);
        job.savepoint_dir = job.savepoint_dir.or(self.savepoint_dir.clone());
        job.can_savepoint |= self.can_savepoint;
        if job.kind == Kind::FlinkSessionJob {
            job.rest = self.rest.clone();
        }
        Some(job)
    }

    fn over(object: &Value, inherited: &Settings) -> Option<Self> {
        let kind = Kind::of(object.group(), object.kind())
            .filter(|_| object.label(apache::CANARY) != "true")?;
        let view = apache::View::over(object, inherited);
        let exposed = kind
            .family()
            .table()
            .hazards
            .iter()
            .filter(|hazard| hazard.hits.is_some_and(|hits| hits(&view)));
        let mut job = Self {
            kind,
            address: Address::new(object.text(&["apiVersion"]), &kind.plural())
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
            exposed_to: exposed.map(|hazard| hazard.rule.name.to_owned()).collect(),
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
        };
        match kind.family() {
            Family::Apache => apache::describe(&view, &mut job),
            Family::FlinkCluster => flinkcluster::describe(object, &mut job),
        }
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
        if self.kind.family() == Family::Apache {
            apache::follow_settings(self);
        }
        self.can_savepoint |= self.savepoint_dir.is_some();
    }

    /// The format of the savepoints that we take. No setting shows whether a job of Flink 2 has asynchronous state.
    pub fn format(&self) -> SavepointFormat {
        let backend = self.settings.get(&settings::BACKEND).unwrap_or_default();
        let chosen = self
            .settings
            .get(&apache::keys::SAVEPOINT_FORMAT)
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
    let is_cluster =
        |job: &&Job| job.kind == Kind::FlinkDeployment && job.role == Role::SessionCluster;
    let clusters: HashMap<_, _> = jobs
        .iter()
        .filter(is_cluster)
        .map(|job| (job.id(), job.clone()))
        .collect();
    for job in jobs
        .iter_mut()
        .filter(|job| job.kind == Kind::FlinkSessionJob)
    {
        if let Some(cluster) = clusters.get(&format!("{}/{}", job.address.namespace, job.cluster()))
        {
            job.join(cluster);
        }
    }
}

/// How far a request to the operator has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress<T> {
    /// With what is still awaited.
    Waiting(String),
    /// With its result.
    Done(T),
    /// With the cause.
    Failed(String),
}

impl<T> Progress<T> {
    /// The same with another result.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Progress<U> {
        match self {
            Self::Waiting(what) => Progress::Waiting(what),
            Self::Done(result) => Progress::Done(change(result)),
            Self::Failed(cause) => Progress::Failed(cause),
        }
    }
}

/// Written on a job together with the request to stop it, so that anyone can finish or undo the stop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// Flink's ID of the job that is stopped.
    pub flink_id: String,
    /// The object's generation before the request.
    pub generation: i64,
    /// The savepoints that status held before, none of which proves this stop.
    pub earlier: Vec<String>,
    /// Whether the stop takes a savepoint.
    pub stateful: bool,
    /// The fields of `spec.job` that the request overwrote, as a merge patch.
    pub settings: Value,
    /// The same for the keys of `spec.flinkConfiguration`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub configuration: Value,
    /// A FlinkCluster's revision before the request to start it again. A status that still has it is stale.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// When the job that is stopped was submitted, by Flink's clock. That tells it from a later one with its ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted: Option<i64>,
    /// The savepoint, once it is proved.
    pub savepoint: Option<String>,
    /// The try that has asked the operator to start the job again.
    pub resumed_by: Option<String>,
}

impl Ticket {
    /// The ticket on `object`.
    pub fn on(object: &Value) -> Option<Self> {
        serde_json::from_str(object.annotation(names::STOPPED)).ok()
    }

    /// A merge patch of the spec that puts back what the request overwrote.
    pub fn undo(&self) -> Value {
        let mut spec = json!({"job": self.settings, "flinkConfiguration": self.configuration});
        spec.as_object_mut()
            .into_iter()
            .for_each(|parts| parts.retain(|_, part| part.is_object()));
        spec
    }

    /// The ticket of a job that the try `attempt` starts again, with its own settings back in its spec.
    pub fn resumed(self, attempt: &str) -> Self {
        Self {
            settings: json!({}),
            configuration: Value::Null,
            resumed_by: Some(attempt.to_owned()),
            ..self
        }
    }

    /// A merge patch that puts the ticket on an object, or without one takes it off.
    pub fn patch(ticket: Option<&Self>) -> Value {
        json!({"metadata": {"annotations": {names::STOPPED: ticket.map(|it| json!(it).to_string())}}})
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
