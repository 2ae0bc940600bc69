//! A short-lived pod with a job's image, account, environment and volumes, and the programs that run in it.

use std::time::{Duration, Instant};

use flink_api::{Api, Printed, Query};
use flink_engine::address::Address;
use flink_engine::family::Job;
use flink_engine::family::launch::Launch;
use flink_engine::object::{Object, owner_reference};
use flink_engine::state::FlinkVersion;
use flink_engine::state::graph::{Build, Graph};
use flink_engine::state::pod::{self, Phase, SCRATCH};
use flink_engine::state::program::{Chaining, OLDEST_FLINK, Program, Readiness, Unbuilt};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::subject::Subject;
use crate::failure::Failure;

/// How long a pod may go without a node. An autoscaler needs about that long to add one.
const FOR_A_NODE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(100);
/// The most that is read of a program's text.
const LONGEST_OUTPUT: u64 = 32 << 20;

/// Why a check ended early.
pub enum Obstacle {
    /// An image can't be pulled.
    Unpullable(String),
    /// The pod is sure not to have a file.
    Absent(String),
    /// The job fails before it has a graph.
    Unbuilt(String),
    /// The cause says nothing about the job.
    Unknown(String),
    /// The API server is away, or this process may no longer write.
    Failed(Failure),
}

pub type Result<T> = std::result::Result<T, Obstacle>;

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// A refusal, such as by a role, a quota or a policy, only keeps us from checking.
impl From<flink_api::Error> for Obstacle {
    fn from(error: flink_api::Error) -> Self {
        if error.code().is_some_and(|code| code != 401) && !error.is_transient() {
            Self::Unknown(error.to_string())
        } else {
            Self::Failed(error.into())
        }
    }
}

impl Obstacle {
    pub fn cause(self) -> String {
        match self {
            Self::Failed(failure) => failure.message,
            Self::Unpullable(cause)
            | Self::Absent(cause)
            | Self::Unbuilt(cause)
            | Self::Unknown(cause) => cause,
        }
    }
}

pub struct StandIn<'a> {
    api: &'a Api,
    address: Address,
    pub launch: &'a Launch,
    /// The Flink in its image.
    pub flink_version: Option<FlinkVersion>,
}

fn pods_of(job: &Job) -> Address {
    Address::core("pods").within(&job.address.namespace)
}

async fn remove(api: &Api, job: &Job, is_meant: fn(&Value) -> bool) -> flink_api::Result<()> {
    let label = format!("{}={}", pod::LABEL, job.uid);
    let pods = api.list(&pods_of(job), Query::labelled(&label)).await?;
    for pod in pods.into_iter().filter(is_meant) {
        api.end(&pods_of(job).named(pod.name()), 0).await?;
    }
    Ok(())
}

/// Removes the job's pods that a killed process has left. It also ends a rehearsal that another process has under way.
pub async fn tidy(api: &Api, job: &Job) -> crate::failure::Result<()> {
    match remove(api, job, |_| true).await {
        // Whoever may not see pods has made none.
        Err(error) if error.is_forbidden() => Ok(()),
        removed => Ok(removed?),
    }
}

impl<'a> StandIn<'a> {
    /// Starts a pod like that of `launch`, does `work` in it within `patience`, and removes it whatever has happened.
    pub async fn with<T>(
        subject: &Subject<'a>,
        launch: &'a Launch,
        patience: Duration,
        work: impl AsyncFnOnce(&StandIn<'a>) -> Result<T>,
    ) -> Result<T> {
        let Subject { api, job, .. } = *subject;
        let has_ended =
            |pod: &Value| matches!(pod.text(&["status", "phase"]), "Failed" | "Succeeded");
        remove(api, job, has_ended).await?;

        let owner = serde_json::from_value(owner_reference(subject.object)).unwrap_or_default();
        let seconds = u32::try_from(patience.as_secs()).unwrap_or(1 << 30);
        let manifest = json!(pod::like(launch, owner, seconds.max(1)));
        let created = api.create(&pods_of(job), &manifest).await?;
        let mut pod = Self {
            api,
            address: pods_of(job).named(created.name()),
            launch,
            flink_version: None,
        };
        let mut stage = "start";
        let worked = tokio::time::timeout(patience, async {
            pod.await_container().await?;
            pod.flink_version = pod.await_entry_point().await?;
            stage = "finish";
            work(&pod).await
        });
        let worked = worked.await;
        api.end(&pod.address, 0).await?;
        let late = || format!("its pod did not {stage} within {seconds} s");
        worked.unwrap_or_else(|_| Err(Obstacle::Unknown(late())))
    }

    async fn await_container(&self) -> Result<()> {
        let created = Instant::now();
        loop {
            let deleted = || Obstacle::Unknown("its pod was deleted".to_owned());
            let pod = self.api.get(&self.address).await?.ok_or_else(deleted)?;
            match Phase::of(&serde_json::from_value::<Pod>(pod).unwrap_or_default()) {
                Phase::Running => return Ok(()),
                Phase::Unpullable(cause) => return Err(Obstacle::Unpullable(cause)),
                Phase::Broken(cause) => {
                    return Err(Obstacle::Unknown(format!("its pod does not run: {cause}")));
                }
                Phase::Unscheduled(cause) if created.elapsed() > FOR_A_NODE => {
                    return Err(Obstacle::Unknown(format!("no node takes its pod: {cause}")));
                }
                Phase::Unscheduled(_) | Phase::Starting => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    async fn await_entry_point(&self) -> Result<Option<FlinkVersion>> {
        loop {
            match Readiness::of(&self.output(SCRATCH.readiness()).await?) {
                Readiness::Ready(version) => return Ok(version),
                Readiness::Starting => tokio::time::sleep(PAUSE * 2).await,
            }
        }
    }

    /// Starts a program. A fault on the way to the node says nothing of the API server.
    pub async fn start(&self, program: Program) -> Result<Printed> {
        let Program { command, input } = program;
        let started = self
            .api
            .exec(&self.address, pod::CONTAINER, &command, &input);
        started
            .await
            .map_err(|error| Obstacle::Unknown(error.to_string()))
    }

    /// Runs a program to its end.
    pub async fn output(&self, program: Program) -> Result<String> {
        let mut output = Vec::new();
        let mut printed = self.start(program).await?.take(LONGEST_OUTPUT);
        let read = printed.read_to_end(&mut output).await;
        read.map_err(|error| Obstacle::Unknown(error.to_string()))?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    /// Fails unless the image has a Flink whose scripts do what we need.
    pub fn require_flink(&self) -> Result<()> {
        let (major, minor) = OLDEST_FLINK;
        if self.flink_version < Some(OLDEST_FLINK) {
            let cause = format!("the image has no Flink {major}.{minor} or later in FLINK_HOME");
            return Err(Obstacle::Unknown(cause));
        }
        Ok(())
    }

    /// Runs the job's `main()`, twice, and returns its graph.
    pub async fn graph(&self) -> Result<Graph> {
        self.require_flink()?;
        let chained = self.build(Chaining::AsItIs).await?;
        let unchained = match self.build(Chaining::Off).await {
            // The job as it is has just been built.
            Err(Obstacle::Unbuilt(cause)) => {
                Err(Obstacle::Unknown(format!("without chaining, {cause}")))
            }
            other => other,
        };
        let differ = "two runs of main() gave different graphs, or Flink did not log them";
        Graph::of(&chained, &unchained?).ok_or_else(|| Obstacle::Unknown(differ.to_owned()))
    }

    async fn build(&self, chaining: Chaining) -> Result<Build> {
        let Launch { main, settings, .. } = self.launch;
        let main = main.clone().map_err(Obstacle::Unknown)?;
        let output = self
            .output(SCRATCH.build(&main, settings, chaining))
            .await?;
        Build::read(&output, &main, settings).map_err(|unbuilt| match unbuilt {
            Unbuilt::Fails(cause) => Obstacle::Unbuilt(format!("the new job fails: {cause}")),
            Unbuilt::Unknown(cause) => Obstacle::Unknown(cause),
        })
    }
}
