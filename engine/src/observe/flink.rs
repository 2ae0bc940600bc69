//! Flink's REST API, which is the witness of every savepoint and restore.
//!
//! An answer that lacks a field which is not optional here counts as no answer, and proves nothing.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Millis, Observation, Question, Until};
use crate::address::{Address, escape};

/// How much of a cause is shown, in characters.
const CAUSE_LENGTH: usize = 400;

/// Where a Flink answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// Its Service.
    pub service: Address,
    /// The Service's port.
    pub port: u16,
    /// Whether it speaks TLS.
    pub tls: bool,
}

impl Endpoint {
    /// The path at which the API server passes a request for `path` on.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        let name = format!("{scheme}:{}:{}", self.service.name, self.port);
        format!("{}/proxy{path}", self.service.clone().named(&name).url())
    }
}

/// A request for a savepoint. Flink answers a repeated `id` with its first result.
#[derive(Clone, Debug, PartialEq)]
pub struct SavepointRequest {
    /// Whom to ask.
    pub endpoint: Endpoint,
    /// Where to post it.
    pub path: String,
    /// What to post, without the ID, which Flink before 1.15 refuses.
    pub body: Value,
    /// Our name for it.
    pub id: String,
}

/// The state of a job, a vertex or a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "they are Flink's")]
pub enum State {
    Created,
    Scheduled,
    Deploying,
    Initializing,
    Running,
    Restarting,
    Reconciling,
    Suspended,
    Failing,
    Failed,
    #[serde(alias = "CANCELING")]
    Cancelling,
    Canceled,
    Finished,
    #[serde(other)]
    Unknown,
}

impl State {
    /// Whether nothing comes after it.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Finished | Self::Canceled | Self::Failed)
    }

    fn is_up(self) -> bool {
        matches!(self, Self::Running | Self::Finished)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// `/jobs/ID`. Flink caches it for a few seconds.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Details {
    /// The job's state.
    pub state: State,
    /// When it was submitted, which tells apart jobs that share an ID.
    pub start_time: Millis,
    /// When it ended; negative until then.
    pub end_time: Millis,
    now: Millis,
    timestamps: BTreeMap<State, Millis>,
    vertices: Vec<Vertex>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Vertex {
    status: State,
    start_time: Millis,
    tasks: BTreeMap<State, u64>,
}

impl Vertex {
    /// A vertex is RUNNING as soon as one of its tasks is.
    fn runs(&self) -> bool {
        self.status.is_up()
            && self
                .tasks
                .iter()
                .all(|(state, count)| state.is_up() || *count == 0)
    }
}

impl Details {
    /// Whether the job runs with all its tasks.
    pub fn runs(&self) -> bool {
        self.state == State::Running
            && !self.vertices.is_empty()
            && self.vertices.iter().all(Vertex::runs)
    }

    /// Whether tasks are loading their state.
    pub fn is_loading(&self) -> bool {
        self.vertices
            .iter()
            .any(|vertex| vertex.tasks.get(&State::Initializing) > Some(&0))
    }

    /// When the job last got into `state`, if ever.
    pub fn entered(&self, state: State) -> Option<Millis> {
        self.timestamps
            .get(&state)
            .copied()
            .filter(|time| *time > 0)
    }

    /// When its last vertex started.
    pub fn tasks_started(&self) -> Millis {
        self.vertices
            .iter()
            .map(|vertex| vertex.start_time)
            .max()
            .unwrap_or(self.now)
    }

    /// How long ago `time` was, by Flink's own clock.
    pub fn age_of(&self, time: Millis) -> Millis {
        if time > 0 {
            self.now.saturating_sub(time)
        } else {
            0
        }
    }
}

/// `/jobs/ID/checkpoints`. Flink caches it for a few seconds.
#[derive(Debug, Deserialize)]
pub struct Checkpoints {
    counts: Counts,
    history: Vec<Attempt>,
    /// The last of each kind.
    pub latest: Latest,
}

#[derive(Debug, Deserialize)]
struct Counts {
    completed: u64,
}

#[derive(Debug, Deserialize)]
struct Attempt {
    is_savepoint: bool,
    status: String,
}

/// The last snapshots of a job.
#[derive(Debug, Deserialize)]
pub struct Latest {
    /// Its last checkpoint.
    pub completed: Option<Snapshot>,
    /// Its last savepoint.
    pub savepoint: Option<Snapshot>,
    /// What it last started or failed over from.
    pub restored: Option<Snapshot>,
}

/// A checkpoint or a savepoint.
#[derive(Debug, Deserialize)]
pub struct Snapshot {
    /// Its number. A job goes on counting from the one that it restores.
    pub id: i64,
    /// Where it is.
    pub external_path: Option<String>,
    checkpoint_type: Option<String>,
}

impl Checkpoints {
    /// Whether the job has completed any.
    pub fn has_completed_one(&self) -> bool {
        self.counts.completed > 0
    }

    /// Whether a savepoint is being taken.
    pub fn is_saving(&self) -> bool {
        self.history
            .iter()
            .any(|attempt| attempt.is_savepoint && attempt.status == "IN_PROGRESS")
    }

    /// The savepoint of a stop. After an ordinary one, or with a later checkpoint, the job ran on.
    pub fn final_savepoint(&self) -> Option<&Snapshot> {
        let savepoint = self.latest.savepoint.as_ref()?;
        let is_ordinary = savepoint.checkpoint_type.as_deref() == Some("SAVEPOINT");
        let is_overtaken = self
            .latest
            .completed
            .as_ref()
            .is_some_and(|last| last.id > savepoint.id);
        (!is_ordinary && !is_overtaken).then_some(savepoint)
    }
}

#[derive(Deserialize)]
struct CheckpointSettings {
    interval: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Exceptions {
    exception_history: ExceptionHistory,
}

#[derive(Deserialize)]
struct ExceptionHistory {
    entries: Vec<Exception>,
}

#[derive(Deserialize)]
struct Exception {
    #[serde(alias = "stack-trace")]
    stacktrace: Option<String>,
}

impl Exception {
    fn cause(&self) -> String {
        let trace = self.stacktrace.as_deref().unwrap_or("Flink gives no cause");
        root_cause(trace).unwrap_or_else(|| first_line(trace))
    }
}

/// Whether a job has met a failure. A rescale restarts its tasks too, but leaves no exception.
#[derive(Debug, PartialEq)]
pub enum Failures {
    /// It has met none.
    None,
    /// It has, the last for this cause.
    Last(String),
    /// Flink does not tell.
    Unknown,
}

#[derive(Deserialize)]
struct Setting {
    key: String,
    value: String,
}

#[derive(Deserialize)]
struct Jobs {
    jobs: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    status: State,
}

#[derive(Deserialize)]
struct Operation {
    status: OperationStatus,
    operation: Option<OperationResult>,
}

#[derive(Deserialize)]
struct OperationStatus {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct OperationResult {
    location: Option<String>,
    failure_cause: Option<Exception>,
}

/// How a request for a savepoint stands.
#[derive(Debug, PartialEq)]
pub enum Saving {
    /// Flink is at it.
    InProgress,
    /// The savepoint is at this path.
    Completed(String),
    /// It has failed for this cause.
    Failed(String),
}

fn first_line(text: &str) -> String {
    format!(
        "{:.CAUSE_LENGTH$}",
        text.lines().next().unwrap_or_default().trim()
    )
}

/// The innermost cause in the last stack trace of `text`.
pub fn root_cause(text: &str) -> Option<String> {
    text.lines()
        .rev()
        .find_map(|line| line.strip_prefix("Caused by: "))
        .map(first_line)
}

/// One job's Flink, as one look sees it. `None` stands for no answer.
pub struct Flink<'a> {
    seen: &'a Observation,
    /// Where it answers.
    pub endpoint: Endpoint,
    job: String,
}

impl<'a> Flink<'a> {
    /// The Flink at `endpoint`, and in it the job with this ID.
    pub fn new(seen: &'a Observation, endpoint: Endpoint, id: Option<&str>) -> Self {
        let job = format!("/jobs/{}", escape(id.unwrap_or("unknown")));
        Self {
            seen,
            endpoint,
            job,
        }
    }

    /// A path below that of the job.
    pub fn path(&self, below: &str) -> String {
        format!("{}{below}", self.job)
    }

    /// What it says of the job, as the caller's own type.
    pub fn job<T: DeserializeOwned>(&self) -> Until<Option<T>> {
        self.get(self.path(""))
    }

    fn get<T: DeserializeOwned>(&self, path: String) -> Until<Option<T>> {
        let answer = self
            .seen
            .found(Question::Flink(self.endpoint.clone(), path))?;
        Ok(answer.and_then(|answer| T::deserialize(answer).ok()))
    }

    /// Its version.
    pub fn version(&self) -> Until<Option<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct About {
            flink_version: String,
        }
        Ok(self
            .get::<About>("/config".to_owned())?
            .map(|about| about.flink_version))
    }

    /// Whether it answers at all.
    pub fn is_reachable(&self) -> Until<bool> {
        Ok(self.version()?.is_some())
    }

    /// The JobManager's configuration, wherever it came from.
    pub fn configuration(&self) -> Until<Option<BTreeMap<String, String>>> {
        let settings = self.get::<Vec<Setting>>("/jobmanager/config".to_owned())?;
        Ok(settings.map(|settings| {
            settings
                .into_iter()
                .map(|setting| (setting.key, setting.value))
                .collect()
        }))
    }

    /// Whether any job in it has yet to end.
    pub fn has_live_jobs(&self) -> Until<Option<bool>> {
        let listed = self.get::<Jobs>("/jobs".to_owned())?;
        Ok(listed.map(|listed| listed.jobs.iter().any(|job| !job.status.is_final())))
    }

    /// The job's state, times and tasks.
    pub fn details(&self) -> Until<Option<Details>> {
        self.get(self.path(""))
    }

    /// The job's checkpoints and savepoints.
    pub fn checkpoints(&self) -> Until<Option<Checkpoints>> {
        self.get(self.path("/checkpoints"))
    }

    /// Whether the job takes checkpoints by itself. Flink gives "never" as the largest interval.
    pub fn checkpoints_regularly(&self) -> Until<bool> {
        let settings = self.get::<CheckpointSettings>(self.path("/checkpoints/config"))?;
        Ok(settings.is_some_and(|settings| (1..i64::MAX).contains(&settings.interval)))
    }

    /// The job's failures.
    pub fn failures(&self) -> Until<Failures> {
        let Some(told) = self.get::<Exceptions>(self.path("/exceptions?maxExceptions=1"))? else {
            return Ok(Failures::Unknown);
        };
        let last = told.exception_history.entries.first();
        Ok(last.map_or(Failures::None, |exception| {
            Failures::Last(exception.cause())
        }))
    }

    /// Whether a stop is under way or done, which nobody can take back.
    pub fn is_stopping(&self) -> Until<Option<bool>> {
        let (Some(details), Some(checkpoints)) = (self.details()?, self.checkpoints()?) else {
            return Ok(None);
        };
        Ok(Some(
            details.state == State::Finished || checkpoints.is_saving(),
        ))
    }

    /// How the request stands that Flink knows by this ID.
    pub fn saving(&self, request: &str) -> Until<Option<Saving>> {
        let path = self.path(&format!("/savepoints/{}", escape(request)));
        let Some(Operation { status, operation }) = self.get(path)? else {
            return Ok(None);
        };
        let result = operation.filter(|_| status.id == "COMPLETED");
        Ok(match result {
            None => Some(Saving::InProgress),
            Some(OperationResult {
                location: Some(path),
                ..
            }) => Some(Saving::Completed(path)),
            Some(OperationResult { failure_cause, .. }) => {
                failure_cause.map(|failure| Saving::Failed(failure.cause()))
            }
        })
    }
}
