//! The Apache Flink Kubernetes Operator.

pub mod control;
pub(super) mod defaults;
pub(crate) mod keys;
pub(super) mod launch;
mod releases;

use std::cell::OnceCell;
use std::sync::LazyLock;

use serde_json::Value;

pub(super) use self::releases::TABLE;
use super::job::filled;
use super::settings::{
    Flat, HA_TYPE, REST_PORT, REST_TLS, SAVEPOINT_DIR, Settings, decisive, flatten,
};
use super::{Job, Kind, Role, State};
use crate::object::{Object, remove_nulls};
use crate::partial::{Partial, Reach};

/// What a last-state restore leaves where a savepoint's path would be.
const NO_PATH: &str = "KUBERNETES_OPERATOR_LAST_STATE";
/// `true` on an object that the operator edits every minute to see that it is alive. It stands for no job.
pub const CANARY: &str = "flink.apache.org/canary";

static NO_SETTINGS: Settings = Settings::NONE;
static RECORD: LazyLock<Reach> = LazyLock::new(|| {
    let spec = Reach::only(&[&["job"], &["restartNonce"], &["flinkConfiguration"]]);
    Reach::only(&[&["resource_metadata"]])
        .or(&spec)
        .or(&spec.below(&["spec"]))
});

pub(super) fn runs_in(container: &Value) -> bool {
    let has_name = container
        .list(&["env"])
        .iter()
        .any(|variable| variable["name"] == "OPERATOR_NAME");
    let words = [container.texts(&["command"]), container.texts(&["args"])].concat();
    words.contains(&"operator")
        && (container
            .text(&["image"])
            .contains("flink-kubernetes-operator")
            || (has_name && words.contains(&"/docker-entrypoint.sh")))
}

/// A job's object, with what is costly to read from it read once.
pub struct View<'a> {
    /// The object.
    pub object: &'a Value,
    reconciled: OnceCell<Value>,
    config: OnceCell<Flat>,
    inherited: &'a Settings,
}

impl<'a> View<'a> {
    /// A view of `object` alone.
    pub fn new(object: &'a Value) -> Self {
        Self::over(object, &NO_SETTINGS)
    }

    /// A view of `object` that has from `inherited` what its spec leaves open.
    pub fn over(object: &'a Value, inherited: &'a Settings) -> Self {
        Self {
            object,
            reconciled: OnceCell::new(),
            config: OnceCell::new(),
            inherited,
        }
    }

    /// A view of another object in the same surroundings.
    pub fn beside<'b>(&self, object: &'b Value) -> View<'b>
    where
        'a: 'b,
    {
        View::over(object, self.inherited)
    }

    /// `spec.job`.
    pub fn job(&self) -> &'a Value {
        &self.object["spec"]["job"]
    }

    /// What we read of `lastReconciledSpec`, in whichever of its shapes it has.
    pub(crate) fn record(&self) -> &Value {
        self.reconciled.get_or_init(|| {
            match self
                .object
                .at(&["status", "reconciliationStatus", "lastReconciledSpec"])
            {
                Value::String(text) => Partial::parse(text, &RECORD).unwrap_or_default().value,
                other => other.clone(),
            }
        })
    }

    /// The job, restart nonce and configuration of the spec that the operator last acted on.
    pub fn reconciled(&self) -> &Value {
        self.record().get("spec").unwrap_or(self.record())
    }

    fn flat(&self) -> &Flat {
        self.config.get_or_init(|| {
            let spec = &self.object["spec"];
            flatten(
                spec.get("flinkConfiguration")
                    .unwrap_or(&spec["flinkProperties"]),
            )
        })
    }

    pub(super) fn decisive_settings(&self) -> Flat {
        decisive(self.flat())
    }

    /// The effective value of the setting with these keys.
    pub fn config(&self, keys: &[&str]) -> Option<&str> {
        self.inherited.below(self.flat(), keys)
    }

    /// Whether the setting has this value, in any case of letters.
    pub fn config_is(&self, keys: &[&str], value: &str) -> bool {
        self.config(keys)
            .is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// The value that the spec itself gives the setting.
    pub fn stated(&self, keys: &[&str]) -> Option<&str> {
        NO_SETTINGS.below(self.flat(), keys)
    }

    /// The parallelisms that the autoscaler has given the job in place of its spec's.
    pub fn rescaled_to(&self) -> Option<&str> {
        let chosen = self.reconciled()["flinkConfiguration"][keys::PARALLELISM_OVERRIDES].as_str();
        chosen.filter(|_| chosen != self.stated(&[keys::PARALLELISM_OVERRIDES]))
    }

    /// Whether the operator gave up on the spec, and runs the last one that was stable.
    pub fn is_rolled_back(&self) -> bool {
        self.object.at(&["status", "reconciliationStatus", "state"]) == "ROLLED_BACK"
    }

    /// The spec that runs in place of one that was rolled back.
    pub fn stable_spec(&self) -> Option<Value> {
        let record = self
            .object
            .text(&["status", "reconciliationStatus", "lastStableSpec"]);
        let mut record: Value = serde_json::from_str(record)
            .ok()
            .filter(|_| self.is_rolled_back())?;
        remove_nulls(&mut record);
        Some(record.get_mut("spec")?.take())
    }

    /// Whether the job is to keep its state. An absent mode means that it isn't.
    pub fn is_stateful(&self) -> bool {
        matches!(
            self.job().text(&["upgradeMode"]),
            "savepoint" | "last-state"
        )
    }

    pub(crate) fn has_ha(&self) -> bool {
        self.config(&HA_TYPE)
            .is_some_and(|kind| !kind.eq_ignore_ascii_case("none"))
    }

    /// Whether the operator has deployed the last spec that it saw.
    pub fn is_settled(&self) -> bool {
        let status = self.object.at(&["status", "reconciliationStatus"]);
        status["state"] == "DEPLOYED" || status["success"] == true
    }

    /// Flink's state of the job, as the operator last saw it.
    pub fn flink_state(&self) -> &'a str {
        self.object.text(&["status", "jobStatus", "state"])
    }

    /// The savepoints in status: first the one that 1.10 and later restore from, then the one that earlier ones do.
    pub fn savepoints(&self) -> impl Iterator<Item = &'a str> {
        let status = self.object.at(&["status", "jobStatus"]);
        [
            status.text(&["upgradeSavepointPath"]),
            status.text(&["savepointInfo", "lastSavepoint", "location"]),
        ]
        .into_iter()
        .filter(|path| !path.is_empty())
    }

    /// The savepoint that a resume would start from.
    pub fn savepoint(&self) -> Option<&'a str> {
        self.savepoints().next().filter(|path| *path != NO_PATH)
    }

    fn state(&self) -> State {
        let is_suspended = |spec: &Value| spec["job"]["state"] == "suspended";
        let manager = self.object.text(&["status", "jobManagerDeploymentStatus"]);
        let progress = self
            .object
            .text(&["status", "reconciliationStatus", "state"]);
        let unhealthy = |what: &str, how: &str| {
            State::Unhealthy(format!(
                "{what} {}",
                if how.is_empty() { "unknown" } else { how }
            ))
        };
        let (wants_stop, is_stopped) = (
            is_suspended(&self.object["spec"]),
            is_suspended(self.reconciled()),
        );
        match (self.job().is_object(), self.flink_state()) {
            _ if self.reconciled().is_null() && self.flink_state().is_empty() => State::New,
            _ if wants_stop && is_stopped && progress != "ROLLING_BACK" => State::Stopped,
            _ if !(self.is_settled() || self.is_rolled_back()) => {
                unhealthy("reconciliation", progress)
            }
            _ if wants_stop != is_stopped => State::Unhealthy("an edit is pending".to_owned()),
            (false, _) if manager == "READY" => State::Running,
            (false, _) => unhealthy("JobManager", manager),
            (true, "RUNNING") => State::Running,
            (true, "FINISHED") => State::Stopped,
            (true, other) => unhealthy("job", other),
        }
    }
}

pub(super) fn describe(view: &View<'_>, job: &mut Job) {
    let object = view.object;
    if job.kind == Kind::FlinkSessionJob {
        job.role = Role::SessionJob(object.text(&["spec", "deploymentName"]).to_owned());
    }
    let owners = object.list(&["metadata", "ownerReferences"]);
    job.parent = owners
        .iter()
        .find(|it| it.kind() == "FlinkBlueGreenDeployment")
        .and_then(|it| filled(it.text(&["name"])));
    job.state = view.state();
    job.stateful = view.is_stateful();

    // The operator refuses this mode without a directory.
    job.can_savepoint = view.job()["upgradeMode"] == "savepoint" && job.state == State::Running;
    job.flink_id = filled(object.text(&["status", "jobStatus", "jobId"]));
    job.last_savepoint = view.savepoint().map(str::to_owned);
    job.rest.service = format!("{}-rest", job.cluster());
    job.has_finished = view.flink_state() == "FINISHED" && view.job()["state"] != "suspended";
    job.is_rolled_back = view.is_rolled_back();
    job.rescaled_to = view.rescaled_to().map(str::to_owned);
    let status = &object["status"];
    job.has_error = [&status["error"], &status["reconciliationStatus"]["error"]]
        .iter()
        .any(|error| !error.text(&[]).is_empty());
}

pub(super) fn follow_settings(job: &mut Job) {
    job.savepoint_dir = job.settings.get(&SAVEPOINT_DIR).map(str::to_owned);
    job.rest.port = job
        .settings
        .get(&REST_PORT)
        .and_then(|port| port.parse().ok())
        .unwrap_or(job.rest.port);
    job.rest.tls = job.settings.is(&REST_TLS, "true");
}
