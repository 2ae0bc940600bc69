//! What the operator's status says of a job.

use serde::Deserialize;
use serde_json::Value;

use super::{BLUE_GREEN, SESSION_JOB, keys};
use crate::family::job::filled;
use crate::family::settings::{REST_PORT, REST_TLS, SAVEPOINT_DIR};
use crate::family::view::Reconciled;
use crate::family::{Job, Role, State, View};
use crate::object::{Object, digest, remove_nulls};

/// What a last-state restore leaves where a savepoint's path would be.
const NO_PATH: &str = "KUBERNETES_OPERATOR_LAST_STATE";

/// Reads `lastReconciledSpec`, in whichever of its shapes it has.
fn read_record(object: &Value) -> Reconciled {
    let record = match object.at(&["status", "reconciliationStatus", "lastReconciledSpec"]) {
        Value::Null => return Reconciled::default(),
        Value::String(text) if text.is_empty() => return Reconciled::default(),
        Value::String(text) => serde_json::from_str(text),
        record => Reconciled::deserialize(record),
    };
    // A record that can't be read still says that the job has run, so the guard goes by its spec.
    let mut record = record
        .or_else(|_| Reconciled::deserialize(&object["spec"]))
        .unwrap_or_default();
    if let Some(spec) = record.spec.take() {
        record = Reconciled {
            metadata: record.metadata,
            ..*spec
        };
    }
    Reconciled {
        exists: true,
        ..record
    }
}

pub(super) fn is_suspended(job: &Value) -> bool {
    job["state"] == "suspended"
}

impl<'a> View<'a> {
    /// The spec that the operator last acted on.
    pub(super) fn reconciled(&self) -> &Reconciled {
        self.reconciled.get_or_init(|| read_record(self.object))
    }

    /// The generation that the status is about. Releases before 1.1 don't say.
    pub(super) fn observed_generation(&self) -> Option<i64> {
        let recorded = || self.reconciled().metadata["metadata"]["generation"].as_i64();
        self.object["status"]["observedGeneration"]
            .as_i64()
            .or_else(recorded)
    }

    fn error_text(&self) -> Option<&'a str> {
        let places = [
            &["status", "error"][..],
            &["status", "reconciliationStatus", "error"],
        ];
        places
            .into_iter()
            .map(|keys| self.object.text(keys))
            .find(|text| !text.is_empty())
    }

    /// Tells the operator's error from another.
    pub(super) fn error_digest(&self) -> String {
        self.error_text()
            .map(|text| digest(&text.into()))
            .unwrap_or_default()
    }

    /// The operator's error by its innermost cause, unless it is the one with this digest.
    pub(super) fn new_error(&self, earlier: &str) -> Option<String> {
        let text = self
            .error_text()
            .filter(|_| self.error_digest() != earlier)?;
        let error: Value = serde_json::from_str(text).unwrap_or_default();
        let innermost = error.list(&["throwableList"]).last().unwrap_or(&error);
        let message = innermost["message"].as_str().unwrap_or(text);
        Some(format!(
            "{:.400}",
            message.lines().next().unwrap_or_default()
        ))
    }

    /// The parallelisms that the autoscaler has given the job in place of its spec's.
    pub(super) fn rescaled_to(&self) -> Option<&str> {
        let chosen = self.reconciled().flink_configuration[keys::PARALLELISM_OVERRIDES].as_str();
        chosen.filter(|_| chosen != self.stated(&[keys::PARALLELISM_OVERRIDES]))
    }

    /// Whether the operator gave up on the spec, and runs the last one that was stable.
    pub(super) fn is_rolled_back(&self) -> bool {
        self.object.at(&["status", "reconciliationStatus", "state"]) == "ROLLED_BACK"
    }

    /// The spec that runs in place of one that was rolled back.
    pub(super) fn stable_spec(&self) -> Option<Value> {
        self.last_stable_spec().filter(|_| self.is_rolled_back())
    }

    /// The last spec under which the operator has seen the job well.
    pub(super) fn last_stable_spec(&self) -> Option<Value> {
        let record = self
            .object
            .text(&["status", "reconciliationStatus", "lastStableSpec"]);
        let mut record: Value = serde_json::from_str(record).ok()?;
        remove_nulls(&mut record);
        Some(record.get_mut("spec")?.take())
    }

    /// Whether the job is to keep its state. An absent mode means that it isn't.
    pub(super) fn is_stateful(&self) -> bool {
        matches!(
            self.job().text(&["upgradeMode"]),
            "savepoint" | "last-state"
        )
    }

    /// Whether the operator has deployed the last spec that it saw.
    pub(super) fn is_settled(&self) -> bool {
        let status = self.object.at(&["status", "reconciliationStatus"]);
        status["state"] == "DEPLOYED" || status["success"] == true
    }

    /// Flink's state of the job, as the operator last saw it.
    pub(super) fn flink_state(&self) -> &'a str {
        self.object.text(&["status", "jobStatus", "state"])
    }

    /// The savepoints in status: first the one that 1.10 and later restore from, then the one that earlier ones do.
    pub(super) fn savepoints(&self) -> impl Iterator<Item = &'a str> {
        let status = self.object.at(&["status", "jobStatus"]);
        [
            status.text(&["upgradeSavepointPath"]),
            status.text(&["savepointInfo", "lastSavepoint", "location"]),
        ]
        .into_iter()
        .filter(|path| !path.is_empty())
    }

    /// The savepoint that a resume would start from.
    pub(super) fn savepoint(&self) -> Option<&'a str> {
        self.savepoints().next().filter(|path| *path != NO_PATH)
    }

    fn state(&self) -> State {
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
        let wants_stop = is_suspended(self.job());
        let is_stopped = is_suspended(&self.reconciled().job);
        match (self.job().is_object(), self.flink_state()) {
            _ if !self.reconciled().exists && self.flink_state().is_empty() => State::New,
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
    if object.kind() == SESSION_JOB {
        job.role = Role::SessionJob(object.text(&["spec", "deploymentName"]).to_owned());
    }
    let owners = object.list(&["metadata", "ownerReferences"]);
    job.parent = owners
        .iter()
        .find(|it| it.kind() == BLUE_GREEN)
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
    job.has_error = view.error_text().is_some();
}

pub(super) fn follow_settings(job: &mut Job) {
    job.savepoint_dir = job.settings.get(&SAVEPOINT_DIR).map(str::to_owned);
    job.rest.port = job
        .settings
        .get(&REST_PORT)
        .and_then(|port| port.parse().ok())
        .unwrap_or(job.rest.port);
    job.is_autoscaled = job.settings.is(&keys::AUTOSCALER, "true");
    job.rest.tls = job.settings.is(&REST_TLS, "true");
}
