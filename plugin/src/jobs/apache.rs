//! Stops and restores through the Apache operator.

use std::time::Duration;

use flink_engine::address::Address;
use flink_engine::family::apache::{View, control};
use flink_engine::family::{Job, Progress, Role, State, Ticket, same_savepoint};
use flink_engine::object::{Object, set};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Control, Event, Proof, Replacement, confirm, starting};
use crate::cluster::deployment;
use crate::failure::{Failure, Result};
use crate::wait;

/// The operator writes each status three times, and forgets it if an edit comes between them.
const STATUS_WRITES: Duration = Duration::from_secs(1);
/// A controller puts its finalizer on a FlinkStateSnapshot at once. There may be the CRD and no controller.
const SNAPSHOT_PICKUP: Duration = Duration::from_secs(20);

/// The object through which the job's spec is edited, and where the spec is in it.
fn holder(job: &Job) -> (Address, &'static [&'static str]) {
    match &job.parent {
        Some(parent) => (
            Address {
                plural: "flinkbluegreendeployments".to_owned(),
                ..job.address.clone().named(parent)
            },
            &["spec", "template", "spec"],
        ),
        None => (job.address.clone(), &["spec"]),
    }
}

/// The JobManager's Deployment.
fn manager(job: &Job) -> Address {
    Address::deployments()
        .within(&job.address.namespace)
        .named(job.cluster())
}

impl Control {
    /// The ticket on the job, and its `spec.job` as whoever holds the spec has it.
    async fn ticket(&self, job: &Job) -> Result<(Option<Ticket>, Value)> {
        let (address, spec) = holder(job);
        let object = self.api.get(&address).await?.unwrap_or_default();
        Ok((Ticket::on(&object), object.at(spec)["job"].clone()))
    }

    /// Patches the spec, and in the same write puts on or takes off the ticket.
    async fn edit(&self, job: &Job, fields: Value, ticket: Option<&Ticket>) -> Result<()> {
        let (address, spec) = holder(job);
        let mut patch = Ticket::patch(ticket);
        set(&mut patch, spec, fields);
        Ok(self.api.patch(&address, &patch).await.map(drop)?)
    }

    /// A savepoint by a FlinkStateSnapshot; `None` if no operator serves those.
    async fn snapshot(&self, job: &Job) -> Result<Option<String>> {
        if self.snapshots_unserved.get() || !control::may_serve_snapshots(job) {
            return Ok(None);
        }
        let name = format!(
            "{:.40}-savepoint-{:.10}",
            job.address.name,
            self.request_id(job, "savepoint")
        );
        let address = Address {
            plural: "flinkstatesnapshots".to_owned(),
            ..job.address.clone().named(&name)
        };
        match self
            .api
            .update(&address, |live| {
                live.is_none().then(|| control::snapshot(job, &name))
            })
            .await
        {
            Err(error) if error.code() == Some(404) => return Ok(None),
            created => created?,
        };
        let asked = Instant::now();
        let taken = wait::until(self.patience, async || {
            let snapshot = self.api.get(&address).await?.unwrap_or_default();
            let is_seen = snapshot["status"].is_object()
                || !snapshot.list(&["metadata", "finalizers"]).is_empty();
            Ok(match control::snapshot_taken(&snapshot) {
                _ if !is_seen && asked.elapsed() >= SNAPSHOT_PICKUP.min(self.patience / 3) => {
                    Progress::Done(None)
                }
                progress => progress.map(Some),
            })
        });
        let path = taken.await?;
        if path.is_none() {
            self.snapshots_unserved.set(true);
            self.api.delete(&address).await?;
        }
        Ok(path)
    }

    pub(super) async fn apache_savepoint(
        &self,
        object: &Value,
        job: &Job,
        may_edit: bool,
    ) -> Result<String> {
        if let Some(path) = self.snapshot(job).await? {
            return Ok(path);
        }
        if !may_edit {
            let failure = Failure::failed(
                "Flink can't be reached, and its operator serves no FlinkStateSnapshot, so no lasting savepoint can be taken",
            );
            return Err(
                failure.next("Take one with kubectl flink savepoint, then pass --no-savepoints.")
            );
        }
        let (nonce, (address, spec), mut patch) = (self.nonce(job), holder(job), json!({}));
        set(
            &mut patch,
            spec,
            json!({"job": {"savepointTriggerNonce": nonce}}),
        );
        self.api.patch(&address, &patch).await?;
        let earlier = object.text(&[
            "status",
            "jobStatus",
            "savepointInfo",
            "lastSavepoint",
            "location",
        ]);
        wait::until(self.patience, async || {
            Ok(control::nonce_served(
                &View::new(&self.read(job).await?.0),
                nonce,
                earlier,
            ))
        })
        .await
    }

    pub(super) async fn apache_stop(&self, known: &Job) -> Result<Event> {
        let (object, mut job) = self.read(known).await?;
        if job.role == Role::SessionCluster {
            return Ok(Event::now(None, Proof::Flink));
        }
        let mut ticket = match self.ticket(&job).await? {
            (Some(ticket), spec) if spec["state"] == "suspended" => ticket,
            _ if job.state == State::Running => {
                confirm(&self.api, &mut job).await?;
                let (ticket, fields) = control::stop(&View::new(&object), &job);
                self.edit(&job, fields, Some(&ticket)).await?;
                ticket
            }
            _ => return Err(Failure::failed(format!("it is not running: {}", job.state))),
        };
        let earlier_error = object.text(&["status", "error"]);
        let mut last_write = (Value::Null, Instant::now());
        let stopped = wait::until(self.patience, async || {
            let (object, now) = self.read(known).await?;
            if last_write.0 != object["status"] {
                last_write = (object["status"].clone(), Instant::now());
            }
            let error = object.text(&["status", "error"]);
            Ok(match control::stopped(&View::new(&object), &ticket) {
                // A parent takes a moment to pass the edit on.
                _ if now.generation <= ticket.generation => {
                    Progress::Waiting("the edit has not reached the job".to_owned())
                }
                Progress::Waiting(_) if !error.is_empty() && error != earlier_error => {
                    Progress::Failed(
                        "the operator could not stop it; see its .status.error".to_owned(),
                    )
                }
                Progress::Done(Some(path)) if control::stop_removes_flink(&View::new(&object)) => {
                    Progress::Done(Event {
                        removed_flink: true,
                        ..Event::now(Some(path), Proof::Status)
                    })
                }
                Progress::Done(Some(path)) => {
                    self.witnessed_stop(
                        &Job {
                            flink_id: Some(ticket.flink_id.clone()),
                            ..now
                        },
                        path,
                    )
                    .await?
                }
                Progress::Done(None) => Progress::Done(Event::now(None, Proof::Flink)),
                Progress::Waiting(what) => Progress::Waiting(what),
                Progress::Failed(cause) => Progress::Failed(cause),
            })
        });
        match stopped.await {
            Ok(event) => {
                ticket.savepoint.clone_from(&event.savepoint);
                tokio::time::sleep_until(last_write.1 + STATUS_WRITES).await;
                self.edit(&job, json!({}), Some(&ticket))
                    .await
                    .map(|()| event)
            }
            Err(failure) if failure.is_resumable() => Err(failure),
            Err(failure) => Err(self.give_up_stop(&job, &ticket, failure).await?),
        }
    }

    /// Withdraws the request for a stop that has failed, if it still can be. Returns what to tell the user.
    async fn give_up_stop(&self, job: &Job, ticket: &Ticket, failure: Failure) -> Result<Failure> {
        let (object, _) = self.read(job).await?;
        let view = View::new(&object);
        let recorded = &view.reconciled()["job"];
        let has_stopped = recorded["state"] == "suspended"
            && view.is_settled()
            && recorded["upgradeMode"] != "last-state";
        let flink = self.flink(job);
        // A job that did stop, but not provably at a savepoint, is not started from whatever status says.
        if has_stopped
            && ticket.stateful
            && !flink
                .details()
                .await?
                .is_some_and(|it| super::rest::runs(&it))
        {
            return Ok(failure
                .next("The job is left stopped. Look for its savepoint before you start it."));
        }
        // Flink goes on with a stop whatever the spec says, and no operator starts a job that has finished.
        if view.job()["state"] == "suspended"
            && flink.is_stopping().await?.unwrap_or(failure.timed_out)
        {
            let next = "The stop may be under way, and can't be withdrawn. Give the same command again to wait for it.";
            return Ok(failure.next(next).resumable());
        }
        self.edit(job, ticket.undo(), None).await?;
        let next = format!("The request is withdrawn. {}", failure.next);
        Ok(failure.next(next.trim()))
    }

    async fn witnessed_stop(&self, job: &Job, path: String) -> Result<Progress<Event>> {
        Ok(match self.flink(job).final_savepoint().await? {
            None => Progress::Done(Event::now(Some(path), Proof::Status)),
            Some(Progress::Done((seen, at))) if same_savepoint(&seen, &path) => {
                Progress::Done(Event::by_flink(Some(path), at))
            }
            Some(Progress::Done((seen, _))) => Progress::Failed(format!(
                "its status names {path}, but Flink stopped it at {seen}"
            )),
            Some(Progress::Waiting(what)) => Progress::Waiting(what),
            Some(Progress::Failed(cause)) => Progress::Failed(cause),
        })
    }

    pub(super) async fn apache_restore(
        &self,
        known: &Job,
        replacement: Option<Replacement<'_>>,
    ) -> Result<Event> {
        let (mut object, job) = self.read(known).await?;
        if job.role == Role::SessionCluster {
            return self.restart_session_cluster(&object, &job).await;
        }
        let (view, (ticket, spec)) = (View::new(&object), self.ticket(&job).await?);
        let used_mode = view.reconciled()["job"].text(&["upgradeMode"]);
        let mut ticket = match ticket {
            Some(ticket) => ticket,
            None if spec["state"] != "suspended" => return self.await_restore(known, None).await,
            None => Ticket {
                stateful: view.is_stateful() && used_mode != "last-state" && job.flink_id.is_some(),
                settings: json!({"state": "running", "upgradeMode": spec["upgradeMode"]}),
                savepoint: view
                    .savepoint()
                    .filter(|_| used_mode == "savepoint")
                    .map(str::to_owned),
                ..Ticket::default()
            },
        };
        // A run may have been killed while the stop was still under way.
        if spec["state"] == "suspended"
            && ticket.savepoint.is_none()
            && ticket.generation > 0
            && (ticket.stateful || job.state != State::Stopped)
        {
            ticket.savepoint = self.apache_stop(known).await?.savepoint;
            object = self.read(known).await?.0;
        }
        let view = View::new(&object);
        if spec["state"] == "suspended" {
            let recorded = view.savepoint().filter(|path| {
                ticket
                    .savepoint
                    .as_deref()
                    .is_some_and(|proved| same_savepoint(path, proved))
            });
            if ticket.stateful && recorded.is_none() {
                let failure = Failure::failed(
                    "its status does not hold the savepoint of its stop, so it would start empty or from older state",
                );
                return Err(failure
                    .next("Set spec.job.initialSavepointPath and a new savepointRedeployNonce."));
            }
            if control::needs_manager_gone(&object) && self.api.delete(&manager(&job)).await? {
                self.gone(
                    &Address::core("services")
                        .within(object.namespace())
                        .named(&job.rest.service),
                    None,
                )
                .await?;
            }
            ticket = self.resume(&job, ticket, replacement).await?;
        } else if ticket.resumed_by.as_ref() != Some(&self.attempt) && job.state != State::Running {
            // An earlier run resumed it, under an operator that could not start it.
            ticket.resumed_by = Some(self.attempt.clone());
            self.edit(
                &job,
                json!({"restartNonce": self.nonce(&job)}),
                Some(&ticket),
            )
            .await?;
        }
        let has_forgotten_stop = async || {
            Ok(control::forgot_stop(
                &View::new(&self.read(known).await?.0),
                &ticket,
            ))
        };
        if job.parent.is_none() && wait::until(self.patience, has_forgotten_stop).await? {
            self.edit(
                &job,
                json!({"restartNonce": self.nonce(&job)}),
                Some(&ticket),
            )
            .await?;
        }
        let event = self
            .await_restore(
                known,
                ticket.savepoint.as_deref().filter(|_| ticket.stateful),
            )
            .await?;
        let (address, spec) = holder(&job);
        let mut borrowed = json!({});
        set(
            &mut borrowed,
            spec,
            json!({"job": {"state": "", "upgradeMode": ""}}),
        );
        self.edit(&job, ticket.undo(), None).await?;
        self.return_fields(&address, &borrowed)
            .await
            .map(|()| event)
    }

    /// Asks for the start in one write with the job's own settings: the operator derives Flink's from the spec that
    /// it starts, such as a last-state job's checkpoint interval.
    async fn resume(
        &self,
        job: &Job,
        ticket: Ticket,
        replacement: Option<Replacement<'_>>,
    ) -> Result<Ticket> {
        let (address, spec) = holder(job);
        let resumed = ticket.clone().resumed(&self.attempt);
        let start = |live: Option<&Value>| {
            let mut object = starting(live?, &ticket, spec, replacement);
            json_patch::merge(&mut object, &Ticket::patch(Some(&resumed)));
            Some(object)
        };
        self.api.update(&address, start).await?;
        Ok(resumed)
    }

    /// Whether the job runs again. A mount that failed once can hide from the operator's status that no pod ever starts.
    pub(super) async fn apache_resumed(&self, object: &Value, job: &Job) -> Progress<String> {
        let said = control::resumed(&View::new(object));
        if matches!(said, Progress::Waiting(_))
            && object["status"]["jobManagerDeploymentStatus"] == "ERROR"
            && let Ok(Progress::Failed(cause)) =
                deployment::rolled_out(&self.api, &manager(job)).await
        {
            return Progress::Failed(format!("the job could not start: {cause}"));
        }
        said
    }

    async fn restart_session_cluster(&self, object: &Value, job: &Job) -> Result<Event> {
        let nonce = self.nonce(job);
        if object["spec"]["restartNonce"] != nonce {
            let jobs = self.flink(job).get("/jobs").await?.ok_or_else(|| {
                Failure::failed(
                    "Flink can't be reached, and only it knows every job that a restart would end",
                )
                .resumable()
            })?;
            if jobs
                .list(&["jobs"])
                .iter()
                .any(|it| !matches!(it.text(&["status"]), "FINISHED" | "CANCELED" | "FAILED"))
            {
                return Err(
                    Failure::failed("it runs jobs that no FlinkSessionJob describes")
                        .next("Stop them with savepoints, then run this again."),
                );
            }
            self.edit(job, json!({"restartNonce": nonce}), None).await?;
        }
        let restarted = wait::until(self.patience, async || {
            let (object, now) = self.read(job).await?;
            wait::done_if(
                View::new(&object).reconciled()["restartNonce"] == nonce
                    && now.state == State::Running,
                "the session cluster is not ready",
            )
        });
        restarted.await.map(|()| Event::now(None, Proof::Flink))
    }
}
