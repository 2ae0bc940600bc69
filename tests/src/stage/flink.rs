//! The jobs that Flink would run, and the part of its REST API that tells of them.

use std::collections::HashMap;
use std::time::SystemTime;

use flink_engine::object::Object;
use serde_json::{Value, json};

use super::apache::Config;
use super::kubelet;

/// After so many milliseconds a job has a checkpoint.
const FIRST_CHECKPOINT: u64 = 400;
#[derive(Debug, Default)]
pub struct Job {
    pub id: String,
    /// Its object's name and UID.
    pub name: String,
    pub owner: String,
    pub state: &'static str,
    pub fault: String,
    pub is_flaky: bool,
    pub started: u64,
    pub restored: Option<String>,
    pub savepoints: Vec<String>,
    pub stopped_at: Option<String>,
    pub ended: u64,
    pub config: Config,
    /// When a stop that has begun will be through.
    pub stops_at: Option<u64>,
    pub was_drained: bool,
    pub has_failed_over: bool,
}

impl Job {
    pub fn runs(&self) -> bool {
        self.state == "RUNNING"
    }

    fn has_deleted(&self, savepoint: &str) -> bool {
        let claims = self
            .config
            .get("execution.state-recovery.claim-mode")
            .is_some_and(|mode| mode == "CLAIM");
        claims && self.restored.as_deref() == Some(savepoint)
    }
}

#[derive(Default)]
pub struct Flink {
    /// Every start, in order.
    pub jobs: Vec<Job>,
    requests: HashMap<String, Option<String>>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("it is after 1970")
        .as_millis() as u64
}

impl Flink {
    /// Cancels whatever runs for `object`, starts a job for it, and returns that job's ID. `None` if its savepoint is gone.
    pub fn start(
        &mut self,
        object: &Value,
        image: &str,
        restored: Option<&str>,
        config: Config,
    ) -> Option<String> {
        self.cancel(|job| job.owner == object.uid());
        if restored.is_some_and(|path| self.jobs.iter().any(|job| job.has_deleted(path))) {
            return None;
        }
        let id = format!("{:032x}", self.jobs.len() + 1);
        let restored = restored
            .filter(|path| !path.is_empty() && object.annotation("test/fault") != "starts-empty")
            .map(str::to_owned);
        let (name, owner, is_flaky) = (
            object.name().to_owned(),
            object.uid().to_owned(),
            image.contains("flaky"),
        );
        self.jobs.push(Job {
            id: id.clone(),
            name,
            owner,
            state: "RUNNING",
            fault: object.annotation("test/fault").to_owned(),
            is_flaky,
            started: now(),
            restored,
            config,
            ..Job::default()
        });
        Some(id)
    }

    pub fn cancel(&mut self, which: impl Fn(&Job) -> bool) {
        self.jobs
            .iter_mut()
            .filter(|job| job.runs() && which(job))
            .for_each(|job| job.state = "CANCELED");
    }

    pub fn job(&mut self, id: &str) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.id == id)
    }

    /// `None` if it fails.
    pub fn savepoint(&mut self, id: &str, stops: bool, format: &str) -> Option<String> {
        if let Some(job) = self
            .job(id)
            .filter(|job| job.fault == "native-only" && format != "NATIVE")
        {
            job.has_failed_over = true;
            return None;
        }
        let fails =
            |job: &Job| job.fault == "savepoint-fails" || (stops && job.fault == "stop-fails");
        let job = self.job(id).filter(|job| job.runs() && !fails(job))?;
        let path = format!(
            "file:/state/savepoints/savepoint-{}-{}",
            id.trim_start_matches('0'),
            job.savepoints.len()
        );
        job.savepoints.push(path.clone());
        if stops {
            (job.state, job.stopped_at, job.ended) = ("FINISHED", Some(path.clone()), now());
        }
        Some(path)
    }

    /// Ends the jobs whose slow stop is through, whatever has become of the request.
    pub fn finish_stops(&mut self) {
        let due = self
            .jobs
            .iter()
            .filter(|job| job.runs() && job.stops_at.is_some_and(|time| time <= now()));
        for id in due.map(|job| job.id.clone()).collect::<Vec<_>>() {
            self.savepoint(&id, true, "");
        }
    }

    /// What the JobManager at the address `host` answers.
    pub fn answer(&mut self, host: &str, path: &str, body: &Value) -> Option<Value> {
        let parts: Vec<_> = path.split('/').skip(1).collect();
        let id = match parts[..] {
            ["config"] => return Some(json!({"flink-version": "1.20.3"})),
            ["jobs"] => return Some(json!({"jobs": []})),
            ["jobmanager", "config"] => {
                let job = self
                    .jobs
                    .iter()
                    .rfind(|job| kubelet::ip(&format!("{}-jobmanager", job.name)) == host);
                let own = job
                    .iter()
                    .flat_map(|job| &job.config)
                    .filter(|(key, _)| !key.starts_with("kubernetes.operator"));
                return Some(
                    own.map(|(key, value)| json!({"key": key, "value": value}))
                        .collect(),
                );
            }
            ["jobs", id, ..] => id,
            _ => return None,
        };
        let job = self.job(id)?;
        let has_failed_over = job.has_failed_over || (job.is_flaky && now() > job.started + 300);
        // The adaptive scheduler restarts the tasks too.
        let has_restarted =
            has_failed_over || (job.fault == "rescales" && now() > job.started + 300);
        // Flink caches what it tells of a job.
        let state = if job.fault == "details-lag" && now() < job.ended + 2000 {
            "RUNNING"
        } else {
            job.state
        };
        let tasks = json!({"RUNNING": 1, "INITIALIZING": u8::from(job.fault == "half-restored")});
        Some(match parts[2..] {
            [] => json!({
                "state": state, "start-time": job.started, "now": now(), "end-time": now(), "vertices": [{"status": state, "start-time": job.started, "tasks": tasks}],
                "timestamps": {"RUNNING": job.started, "RESTARTING": if has_restarted { now() } else { 0 }},
            }),
            ["exceptions"] => {
                json!({"exceptionHistory": {"entries": Vec::from_iter(has_failed_over.then(|| json!({})))}})
            }
            ["checkpoints", "config"] => {
                json!({"interval": if job.config.contains_key("execution.checkpointing.interval") { 5000 } else { i64::MAX }})
            }
            ["checkpoints"] => {
                let lags = job.fault == "statistics-lag" && now() < job.ended + 2000;
                let savepoint =
                    job.savepoints
                        .iter()
                        .enumerate()
                        .nth_back(lags.into())
                        .map(|(id, path)| {
                            let kind = if job.stopped_at.as_ref() == Some(path) {
                                "SYNC_SAVEPOINT"
                            } else {
                                "SAVEPOINT"
                            };
                            json!({"id": id, "external_path": path, "checkpoint_type": kind})
                        });
                let saving = job
                    .stops_at
                    .filter(|_| job.runs())
                    .map(|_| json!({"is_savepoint": true, "status": "IN_PROGRESS"}));
                json!({"counts": {"completed": u8::from(now() > job.started + FIRST_CHECKPOINT)}, "history": Vec::from_iter(saving), "latest": {
                    "savepoint": savepoint,
                    "restored": job.restored.as_ref().map(|path| json!({"id": 0, "is_savepoint": true, "external_path": path})),
                }})
            }
            [action @ ("savepoints" | "stop")] => {
                let request = body.text(&["triggerId"]).to_owned();
                if !self.requests.contains_key(&request) {
                    let path = self.savepoint(id, action == "stop", body.text(&["formatType"]));
                    self.requests.insert(request.clone(), path);
                }
                json!({"request-id": request})
            }
            ["savepoints", request] => {
                json!({"status": {"id": "COMPLETED"}, "operation": match self.requests.get(request)? {
                    Some(path) => json!({"location": path}),
                    None => json!({"failure-cause": {"stack-trace": "java.io.IOException: No space left on device"}}),
                }})
            }
            _ => return None,
        })
    }
}
