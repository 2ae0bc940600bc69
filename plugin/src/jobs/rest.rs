//! Flink's REST API, through the API server. It is the witness of every savepoint and restore.

use std::time::{Duration, Instant};

use flink_api::{Api, Cause};
use flink_engine::address::{Address, escape};
use flink_engine::family::settings::Flat;
use flink_engine::family::{Job, Progress, SavepointFormat, same_savepoint};
use flink_engine::object::Object;
use serde_json::{Value, json};

use super::reach;
use crate::failure::{Failure, Result};
use crate::wait;

/// After this many milliseconds without an answer from a job that is said to run, Flink counts as out of reach.
pub const OUT_OF_REACH: i64 = 30_000;

pub struct Flink<'a> {
    api: Api,
    job: &'a Job,
}

/// A restore that Flink has confirmed.
pub struct Restore {
    /// When the job was submitted, which tells apart jobs that share an ID.
    submitted: i64,
    at: i64,
}

impl<'a> Flink<'a> {
    pub fn new(api: &Api, job: &'a Job) -> Self {
        Self {
            api: api.with_timeout(reach::PATIENT),
            job,
        }
    }

    fn url(&self, path: &str) -> String {
        let rest = &self.job.rest;
        let service = format!(
            "{}:{}:{}",
            if rest.tls { "https" } else { "http" },
            rest.service,
            rest.port
        );
        format!(
            "{}/proxy{path}",
            Address::core("services")
                .within(&self.job.address.namespace)
                .named(&service)
                .url()
        )
    }

    fn job_path(&self, rest: &str) -> String {
        format!(
            "/jobs/{}{rest}",
            escape(self.job.flink_id.as_deref().unwrap_or("unknown"))
        )
    }

    /// `None` if the API server is there, but Flink isn't or doesn't know the path.
    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        let (service, asked) = (self.url(""), Instant::now());
        let deadline = reach::deadline(&service);
        let answer = self
            .api
            .with_timeout(deadline)
            .get_path(&self.url(path), "ask Flink")
            .await;
        match answer {
            Ok(_) => reach::answered(service),
            Err(_) if asked.elapsed() >= deadline => reach::stayed_silent(),
            Err(_) => {}
        }
        match answer {
            Ok(answer) => Ok(Some(answer)),
            Err(error) if matches!(error.cause, Cause::Refused(..)) && !error.is_forbidden() => {
                Ok(None)
            }
            Err(error) => match self.api.get_path("/version", "reach the API server").await {
                Ok(_) if !error.is_forbidden() => Ok(None),
                _ => Err(error.into()),
            },
        }
    }

    pub async fn is_reachable(&self) -> Result<bool> {
        Ok(self.get("/config").await?.is_some())
    }

    /// The job's state, times and tasks.
    pub async fn details(&self) -> Result<Option<Value>> {
        self.get(&self.job_path("")).await
    }

    /// The job's checkpoints and savepoints.
    pub async fn checkpoints(&self) -> Result<Option<Value>> {
        self.get(&self.job_path("/checkpoints")).await
    }

    /// Whether the job takes checkpoints by itself. Flink gives "never" as the largest interval.
    pub async fn checkpoints_regularly(&self) -> Result<bool> {
        let settings = self
            .get(&self.job_path("/checkpoints/config"))
            .await?
            .unwrap_or_default();
        Ok(settings["interval"]
            .as_i64()
            .is_some_and(|interval| interval > 0 && interval < i64::MAX))
    }

    /// The JobManager's configuration, wherever it came from. `None` if Flink can't be asked.
    pub async fn configuration(&self) -> Result<Option<Flat>> {
        let entry = |entry: &Value| {
            (
                entry.text(&["key"]).to_owned(),
                entry.text(&["value"]).to_owned(),
            )
        };
        Ok(self
            .get("/jobmanager/config")
            .await?
            .map(|entries| entries.list(&[]).iter().map(entry).collect()))
    }

    /// Whether a stop is under way or done, which nobody can take back. `None` if Flink can't be asked.
    pub async fn is_stopping(&self) -> Result<Option<bool>> {
        let (Some(details), Some(checkpoints)) = (self.details().await?, self.checkpoints().await?)
        else {
            return Ok(None);
        };
        let is_saving =
            |entry: &Value| entry["is_savepoint"] == true && entry["status"] == "IN_PROGRESS";
        Ok(Some(
            details["state"] == "FINISHED" || checkpoints.list(&["history"]).iter().any(is_saving),
        ))
    }

    /// Whether tasks are loading their state, and nothing has gone wrong so far.
    pub async fn is_restoring(&self) -> Result<bool> {
        let details = self.details().await?.unwrap_or_default();
        let loads = |vertex: &Value| vertex["tasks"]["INITIALIZING"].as_u64() > Some(0);
        Ok(details.list(&["vertices"]).iter().any(loads) && !self.has_failed().await?)
    }

    /// Whether the job has met a failure, or may have. A rescale restarts its tasks too, but leaves no exception.
    pub async fn has_failed(&self) -> Result<bool> {
        let exceptions = self
            .get(&self.job_path("/exceptions?maxExceptions=1"))
            .await?
            .unwrap_or_default();
        Ok(exceptions["exceptionHistory"]["entries"]
            .as_array()
            .is_none_or(|entries| !entries.is_empty()))
    }

    /// Takes a savepoint, and with `stop` ends the job there. Flink answers a repeated `request` with its first result.
    pub async fn savepoint(&self, request: &str, stop: bool, patience: Duration) -> Result<String> {
        let directory = &self.job.savepoint_dir;
        let (path, mut body) = match stop {
            true => (
                "/stop",
                json!({"targetDirectory": directory, "drain": false}),
            ),
            false => (
                "/savepoints",
                json!({"target-directory": directory, "cancel-job": false}),
            ),
        };
        // Flink before 1.15 has only the canonical format, and refuses the field.
        if self.job.format() == SavepointFormat::Native {
            body["formatType"] = json!(SavepointFormat::Native);
        }
        let (url, mut named) = (self.url(&self.job_path(path)), body.clone());
        named["triggerId"] = request.into();
        let action = "have Flink take a savepoint";
        let started = match self.api.post_path(&url, &named, action).await {
            // Before 1.15, Flink names requests itself.
            Err(error) if error.code() == Some(400) => {
                self.api.post_path(&url, &body, action).await?
            }
            other => other?,
        };
        let status = self.job_path(&format!(
            "/savepoints/{}",
            escape(started.text(&["request-id"]))
        ));
        wait::until(patience, async || {
            let Some(answer) = self.get(&status).await? else {
                // Flink keeps requests in memory only.
                let is_forgotten = self.is_reachable().await? && self.get(&status).await?.is_none();
                return Ok(match is_forgotten {
                    true => Progress::Failed(
                        "Flink no longer knows the request for the savepoint".to_owned(),
                    ),
                    false => Progress::Waiting("Flink does not answer".to_owned()),
                });
            };
            Ok(
                match (
                    answer.text(&["status", "id"]),
                    answer.text(&["operation", "location"]),
                ) {
                    ("COMPLETED", "") => {
                        let trace = answer.text(&["operation", "failure-cause", "stack-trace"]);
                        let cause = trace
                            .lines()
                            .rfind(|line| line.starts_with("Caused by"))
                            .or(trace.lines().next());
                        Progress::Failed(format!(
                            "the savepoint failed: {:.300}",
                            cause.unwrap_or("Flink gives no cause")
                        ))
                    }
                    ("COMPLETED", location) => Progress::Done(location.to_owned()),
                    _ => Progress::Waiting("the savepoint is not complete".to_owned()),
                },
            )
        })
        .await
    }

    /// The savepoint at which the job ended, and when by our clock. `None` if Flink can't be asked.
    pub async fn final_savepoint(&self) -> Result<Option<Progress<(String, i64)>>> {
        let (Some(details), Some(checkpoints)) = (self.details().await?, self.checkpoints().await?)
        else {
            return Ok(None);
        };
        let savepoint = &checkpoints["latest"]["savepoint"];
        // The job ran on after an ordinary savepoint, or one that is not the last thing saved.
        let is_last = savepoint["checkpoint_type"] != "SAVEPOINT"
            && savepoint["id"].as_i64() >= checkpoints["latest"]["completed"]["id"].as_i64();
        Ok(Some(
            match (details.text(&["state"]), savepoint.text(&["external_path"])) {
                ("FINISHED", path) if is_last && !path.is_empty() => Progress::Done((
                    path.to_owned(),
                    by_our_clock(&details, &details["end-time"]),
                )),
                // Flink caches its checkpoint statistics for a few seconds.
                ("FINISHED", _)
                    if wait::now() - by_our_clock(&details, &details["end-time"]) < 15_000 =>
                {
                    Progress::Waiting("Flink does not show the job's last savepoint".to_owned())
                }
                (state @ ("FINISHED" | "CANCELED" | "FAILED"), _) => Progress::Failed(format!(
                    "Flink says that the job is {state}, but not at a savepoint"
                )),
                (state, _) => Progress::Waiting(format!("Flink says that the job is {state}")),
            },
        ))
    }

    /// Whether all tasks run, having started from `savepoint`, and since when. `None` if Flink can't be asked.
    /// Flink tells only of its last restore, so `seen` keeps the proof through a failover.
    pub async fn restored(
        &self,
        savepoint: Option<&str>,
        seen: &mut Option<Restore>,
    ) -> Result<Option<Progress<i64>>> {
        let Some(details) = self.details().await? else {
            return Ok(self
                .is_reachable()
                .await?
                .then(|| Progress::Waiting("Flink does not know the job".to_owned())));
        };
        if !runs(&details) {
            return Ok(Some(Progress::Waiting(format!(
                "Flink says that the job is {}, and not all its tasks run",
                details.text(&["state"])
            ))));
        }
        let submitted = details["start-time"].as_i64();
        if let Some(seen) = seen
            .as_ref()
            .filter(|seen| Some(seen.submitted) == submitted)
        {
            return Ok(Some(Progress::Done(seen.at)));
        }
        let checkpoints = self.checkpoints().await?.ok_or_else(|| Failure {
            is_transient: true,
            ..Failure::failed("Flink does not answer")
        })?;
        let restored = &checkpoints["latest"]["restored"];
        let path = restored.text(&["external_path"]);
        let started = details
            .list(&["vertices"])
            .iter()
            .map(|vertex| &vertex["start-time"])
            .max_by_key(|time| time.as_i64());
        Ok(Some(match savepoint {
            Some(savepoint) if !same_savepoint(path, savepoint) => Progress::Failed(match path {
                "" => format!(
                    "the job runs WITHOUT its state; it should have started from {savepoint}"
                ),
                _ if restored["is_savepoint"] == false => format!(
                    "the job has failed over to {path}, so its start from {savepoint} can't be proved"
                ),
                _ => format!("the job started from {path}, not from {savepoint}"),
            }),
            _ => {
                let at = by_our_clock(&details, started.unwrap_or(&Value::Null));
                *seen = submitted.map(|submitted| Restore { submitted, at });
                Progress::Done(at)
            }
        }))
    }
}

/// Whether the job runs with all its tasks.
pub fn runs(details: &Value) -> bool {
    let is_up = |state: &str| matches!(state, "RUNNING" | "FINISHED");
    // A vertex is RUNNING as soon as one of its tasks is.
    let runs_whole = |vertex: &Value| {
        let mut counts = vertex["tasks"].as_object().into_iter().flatten();
        is_up(vertex.text(&["status"])) && counts.all(|(state, count)| is_up(state) || count == 0)
    };
    details["state"] == "RUNNING" && details.list(&["vertices"]).iter().all(runs_whole)
}

fn by_our_clock(details: &Value, time: &Value) -> i64 {
    let age = details["now"]
        .as_i64()
        .zip(time.as_i64().filter(|time| *time > 0))
        .map(|(now, time)| now - time);
    wait::now() - age.unwrap_or_default()
}
