//! Stops and restores a FlinkCluster's job in place. The engine's `flinkcluster::control` says why this way.

use flink_engine::family::flinkcluster::{control, job_status};
use flink_engine::family::{Job, Progress, State, Ticket};
use serde_json::{Value, json};

use super::{Control, Event, Replacement, confirm, starting};
use crate::cluster::deployment;
use crate::failure::{Failure, Result};
use crate::wait;

const ENDED_WITH_JOB: &str = "If its JobManager has ended, find this job's newest savepoint in savepointsDir, \
    and create the FlinkCluster again with it as spec.job.fromSavepoint.";

/// How often an edit is tried. The operator may write a stale status over the savepoint that its validator wants.
const TRIES: usize = 5;

impl Control {
    pub(super) async fn cluster_savepoint(&self, object: &Value, job: &Job) -> Result<String> {
        // The operator's webhook may add defaults to any write, which the operator takes for an edit.
        let request = control::savepoint(object);
        if self.api.dry().patch(&job.address, &request).await?["spec"] != object["spec"] {
            return Err(Failure::failed(
                "Flink can't be reached, and asking the operator would restart the cluster",
            ));
        }
        self.api.patch(&job.address, &request).await?;
        wait::until(self.patience, async || {
            Ok(control::savepoint_taken(object, &self.read(job).await?.0))
        })
        .await
    }

    async fn set_ticket(&self, job: &Job, ticket: Option<&Ticket>) -> Result<()> {
        Ok(self
            .api
            .patch(&job.address, &Ticket::patch(ticket))
            .await
            .map(drop)?)
    }

    /// Makes `edit` while the status calls `savepoint` final, as the validator demands.
    async fn edit_at(
        &self,
        job: &Job,
        savepoint: &str,
        mut edit: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        let mut result = Ok(());
        for _ in 0..TRIES {
            self.api
                .patch_status(&job.address, &control::record(savepoint, true))
                .await?;
            result = edit().await;
            if !result.as_ref().is_err_and(|failure| failure.is_denial) {
                return result;
            }
        }
        self.api
            .patch_status(&job.address, &control::record(savepoint, false))
            .await?;
        result
    }

    /// Patches a running job's spec with fields that restart nothing, and puts on or takes off the ticket.
    async fn edit_running(
        &self,
        object: &Value,
        job: &Job,
        spec: Value,
        ticket: Option<&Ticket>,
    ) -> Result<()> {
        let mut patch = Ticket::patch(ticket);
        patch["spec"] = spec;
        let edit = async || Ok::<_, Failure>(self.api.patch(&job.address, &patch).await.map(drop)?);
        match edit().await {
            Err(failure) if failure.is_denial && control::skips_savepoints(object) => {
                let request = self.request_id(job, &format!("before {}", job.generation));
                let savepoint = self
                    .flink(job)
                    .savepoint(&request, false, self.patience)
                    .await?;
                let edited = self.edit_at(job, &savepoint, edit).await;
                self.api
                    .patch_status(&job.address, &control::record(&savepoint, false))
                    .await?;
                edited
            }
            edited => edited,
        }
    }

    pub(super) async fn cluster_stop(&self, known: &Job) -> Result<Event> {
        let (object, mut job) = self.read(known).await?;
        let is_reachable = confirm(&self.api, &mut job).await?;
        let flink = self.flink(&job);
        let mut ticket = match Ticket::on(&object).filter(|ticket| {
            Some(&ticket.flink_id) == job.flink_id.as_ref() && ticket.resumed_by.is_none()
        }) {
            Some(ticket) => ticket,
            None if job.state != State::Running => {
                return Err(Failure::failed(format!("it is not running: {}", job.state)));
            }
            None if !is_reachable => {
                return Err(Failure::failed(
                    "Flink can't be reached, and only it can prove this stop",
                ));
            }
            None => {
                let (mut ticket, fields) = control::stop(&object, &job);
                ticket.submitted = flink
                    .details()
                    .await?
                    .and_then(|details| details["start-time"].as_i64());
                self.edit_running(&object, &job, json!({"job": fields}), Some(&ticket))
                    .await?;
                ticket
            }
        };
        let (path, at) = match (ticket.savepoint.clone(), flink.final_savepoint().await?) {
            (_, Some(Progress::Done(stopped))) => stopped,
            (Some(path), _) => (path, wait::now()),
            (None, _) => match flink
                .savepoint(&self.request_id(&job, "stop"), true, self.patience)
                .await
            {
                Ok(path) => (path, wait::now()),
                Err(failure) if failure.timed_out => return Err(failure.resumable()),
                // A request that is still open may yet stop the job, so its ticket stays.
                Err(failure)
                    if failure.is_resumable() || !failure.message.contains("savepoint failed") =>
                {
                    let ends_with_job = object["spec"]["job"]["mode"] == "Application";
                    return Err(if ends_with_job {
                        failure.next(ENDED_WITH_JOB)
                    } else {
                        failure
                    });
                }
                Err(failure) => {
                    return self
                        .edit_running(&object, &job, ticket.undo(), None)
                        .await
                        .and(Err(failure));
                }
            },
        };
        ticket.savepoint = Some(path.clone());
        // In Application mode, Flink is gone once it has answered, so a later try could not ask again.
        let record = async || {
            self.api
                .patch_status(&job.address, &control::record(&path, false))
                .await?;
            self.set_ticket(&job, Some(&ticket))
                .await
                .map(Progress::Done)
        };
        wait::until(self.patience, record)
            .await
            .map_err(|it| it.about(&format!("stopped at {path}")))?;
        Ok(Event::by_flink(Some(path), at))
    }

    pub(super) async fn cluster_restore(
        &self,
        known: &Job,
        replacement: Option<Replacement<'_>>,
    ) -> Result<Event> {
        let (object, job) = self.read(known).await?;
        let mut ticket = match Ticket::on(&object) {
            Some(ticket) => ticket,
            None if job.state == State::Running => return self.await_restore(known, None).await,
            None => Ticket {
                savepoint: job
                    .last_savepoint
                    .clone()
                    .filter(|_| job_status(&object)["finalSavepoint"] == true),
                settings: json!({}),
                ..Ticket::default()
            },
        };
        // A run may have been killed while the stop was still under way.
        if ticket.savepoint.is_none() && !ticket.flink_id.is_empty() {
            ticket.savepoint = self.cluster_stop(known).await?.savepoint;
        }
        let Some(path) = ticket.savepoint.clone() else {
            let failure = Failure::failed(
                "no savepoint is known to be from its stop, so it would start empty or from older state",
            );
            return Err(failure.next("Create it again with spec.job.fromSavepoint."));
        };
        if let Some(obstacle) = &job.no_restart {
            return Err(Failure::failed(obstacle).next(format!(
                "Create it again with spec.job.fromSavepoint: {path}"
            )));
        }
        let is_asked = control::asked_by(&object) == self.attempt
            && ticket.resumed_by.as_ref() == Some(&self.attempt);
        if !is_asked {
            if !self.runs_again(&job, &ticket).await? {
                self.start_cluster(&object, &job, &ticket, replacement)
                    .await?;
            } else if replacement.is_some() {
                return Err(Failure::failed("someone else has started it meanwhile").resumable());
            }
        }
        self.finish_start(known, &path).await
    }

    /// Whether the job of `ticket` has been started since its stop. For seconds, Flink shows a stopped job as running.
    async fn runs_again(&self, job: &Job, ticket: &Ticket) -> Result<bool> {
        let Some(running) = self.flink(job).details().await?.filter(super::rest::runs) else {
            return Ok(false);
        };
        Ok(ticket.resumed_by.is_some()
            || ticket
                .submitted
                .is_some_and(|submitted| running["start-time"] != submitted))
    }

    /// Starts the job again from `savepoint`, as `replacement` has it, even if it runs.
    pub async fn cluster_rewind(
        &self,
        known: &Job,
        savepoint: &str,
        replacement: Replacement<'_>,
    ) -> Result<Event> {
        let (object, job) = self.read(known).await?;
        if control::asked_by(&object) != self.attempt {
            let flink_id = Ticket::on(&object)
                .map(|stopped| stopped.flink_id)
                .or(job.flink_id.clone())
                .unwrap_or_default();
            let ticket = Ticket {
                savepoint: Some(savepoint.to_owned()),
                stateful: true,
                flink_id,
                ..Ticket::default()
            };
            self.start_cluster(&object, &job, &ticket, Some(replacement))
                .await?;
        }
        self.finish_start(known, savepoint).await
    }

    async fn start_cluster(
        &self,
        object: &Value,
        job: &Job,
        ticket: &Ticket,
        replacement: Option<Replacement<'_>>,
    ) -> Result<()> {
        let start = |live: Option<&Value>| {
            let mut object = starting(live?, ticket, &["spec"], replacement);
            control::resume(&mut object, ticket, &self.attempt);
            Some(object)
        };
        let edit = async || Ok(self.api.update(&job.address, start).await.map(drop)?);
        self.keep_claims(object, job).await?;
        self.remove_unwatched(job).await?;
        let leftovers = self.leftovers(object, job).await?;
        self.edit_at(job, ticket.savepoint.as_deref().unwrap_or_default(), edit)
            .await?;
        self.clear(&leftovers).await
    }

    async fn finish_start(&self, known: &Job, savepoint: &str) -> Result<Event> {
        let event = self.await_restore(known, Some(savepoint)).await?;
        let (object, job) = self.read(known).await?;
        self.release_claims(&job).await?;
        // Its settings are still to be put back if anything but our own edit has started it.
        self.edit_running(
            &object,
            &job,
            Ticket::on(&object).unwrap_or_default().undo(),
            None,
        )
        .await?;
        let borrowed = json!({"spec": {"job": {"restartPolicy": "", "cleanupPolicy": ""}}});
        self.return_fields(&job.address, &borrowed)
            .await
            .map(|()| event)
    }

    /// Whether the job runs again. Until it does, this keeps its savepoint in the status.
    pub(super) async fn cluster_resumed(
        &self,
        object: &Value,
        job: &Job,
    ) -> Result<Progress<String>> {
        if let Some(ticket) = Ticket::on(object).filter(|_| control::was_skipped(object)) {
            self.start_cluster(object, job, &ticket, None).await?;
            return Ok(Progress::Waiting(
                "the operator has not submitted the job".to_owned(),
            ));
        }
        if let Some(patch) = control::record_again(object) {
            self.api.patch_status(&job.address, &patch).await?;
        }
        let said = control::resumed(object);
        if matches!(said, Progress::Waiting(_))
            && let Some(cause) = self.pods(job).await?.iter().find_map(deployment::stuck)
        {
            return Ok(Progress::Failed(format!(
                "the job could not start: {cause}"
            )));
        }
        Ok(said)
    }
}
