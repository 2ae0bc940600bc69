//! Notes how jobs are before a run, and checks afterwards that the operators work and the jobs are as the plan said.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::{Family, Job, Role, State};
use flink_engine::notes::{Notes, Sighting};
use flink_engine::object::Object;
use flink_engine::observe::{Progress, flink};
use flink_engine::plan::Decision;
use flink_engine::plan::aftermath::{self};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::{AT_ONCE, Driver, operator};
use crate::cluster::{deployment, observe, survey};
use crate::failure::{Failure, Result};
use crate::wait::{self, Grace};

/// How long an error that an operator reports may take to pass by itself.
const PASSING_ERROR: Duration = Duration::from_secs(30);

/// Flink's pods, by `namespace/cluster`.
struct Pods(HashMap<String, Sighting>);

impl Pods {
    async fn read(api: &Api) -> Result<Self> {
        let query = Query::labelled("app,component in (jobmanager,taskmanager)").metadata();
        let mut listing = api.pages(&Address::core("pods"), query);
        let mut clusters = HashMap::<_, Sighting>::new();
        while let Some(page) = listing.next().await? {
            for pod in page
                .iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            {
                let Some(name) = Family::cluster_of(pod) else {
                    continue;
                };
                let cluster = clusters
                    .entry(format!("{}/{name}", pod.namespace()))
                    .or_default();
                if pod.label("component") == "taskmanager" {
                    cluster.workers.push(pod.uid().to_owned());
                } else {
                    cluster.managers.push(pod.uid().to_owned());
                    let owners = pod.list(&["metadata", "ownerReferences"]);
                    cluster
                        .workloads
                        .extend(owners.iter().map(|owner| owner.text(&["uid"]).to_owned()));
                }
            }
        }
        Ok(Self(clusters))
    }

    async fn sighting(&self, api: &Api, job: &Job) -> Result<Sighting> {
        let pods = self
            .0
            .get(&format!("{}/{}", job.address.namespace, job.cluster()))
            .cloned()
            .unwrap_or_default();
        let mut sighting = Sighting {
            flink_id: job.flink_id.clone(),
            ..pods
        };
        if job.state == State::Running && job.role != Role::SessionCluster {
            let details = observe::decide(api, |seen| job.flink(seen).details()).await?;
            let running = details.filter(flink::Details::runs);
            sighting.running_since =
                running.and_then(|details| details.entered(flink::State::Running));
        }
        Ok(sighting)
    }
}

/// Whether the webhooks take a write of the job that changes nothing. An operator's refuses a job that it won't run.
async fn admission(api: &Api, job: &Job) -> Result<Progress<()>> {
    Ok(match api.dry().patch(&job.address, &json!({})).await {
        Err(error) if error.is_denied() => Progress::Failed(format!(
            "it can no longer be edited: {:.400}",
            error.cause.to_string()
        )),
        Err(error) if error.code() == Some(500) => Progress::Waiting(format!(
            "no job can be edited: {:.400}",
            error.cause.to_string()
        )),
        Err(error) if matches!(error.code(), Some(404 | 422)) => Progress::Done(()),
        answer => answer.map(|_| Progress::Done(()))?,
    })
}

impl Driver<'_> {
    /// Whether an operator that this run answers for should be taking the job.
    fn is_served(&self, index: usize) -> bool {
        let Decision {
            job, is_bystander, ..
        } = &self.plan.jobs[index];
        let operators = self.operators.borrow();
        let mut own = operators
            .iter()
            .filter(|operator| operator.family == job.kind.family());
        !is_bystander
            && own.any(|it| {
                it.replicas > 0 && job.operator.as_ref().is_none_or(|own| *own == it.address)
            })
    }

    pub(super) async fn observe(&self) -> Result<()> {
        let pods = Pods::read(self.api).await?;
        let are_webhooks_up = std::cell::Cell::new(true);
        let note = async |index: usize| {
            let job = self.job(index);
            let mut sighting = pods.sighting(self.api, &job).await?;
            if self.is_served(index) && are_webhooks_up.get() {
                match admission(self.api, &job).await? {
                    Progress::Failed(_) => sighting.is_refused = true,
                    // Each further question might cost the API server's whole deadline.
                    Progress::Waiting(_) => are_webhooks_up.set(false),
                    Progress::Done(()) => {}
                }
            }
            Ok::<_, Failure>((
                index,
                Notes {
                    job: job.id(),
                    baseline: Some(sighting),
                    ..self.journal.notes(index)
                },
            ))
        };
        let notes = stream::iter(0..self.plan.jobs.len())
            .map(note)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        self.journal.note_all(notes).await
    }

    /// Waits until each operator's webhook answers. One without a probe may start long after its pod is ready.
    pub(super) async fn await_webhooks(&self) -> Result<()> {
        let mut asked = BTreeSet::new();
        for job in (0..self.plan.jobs.len())
            .filter(|index| self.is_served(*index))
            .map(|index| self.job(index))
        {
            if asked.insert((job.kind, job.operator.clone())) {
                let answers = async || match admission(self.api, &job).await? {
                    Progress::Failed(_) => Ok(Progress::Done(())),
                    other => Ok(other),
                };
                let answered = wait::steadily(self.pace.timeout, answers).await;
                let has_new_operator = !self.plan.rolled_out().is_empty();
                answered.map_err(|failure| {
                    if has_new_operator {
                        failure.blaming_release()
                    } else {
                        failure
                    }
                })?;
            }
        }
        Ok(())
    }

    pub(super) async fn verify(&self) -> Result<()> {
        for address in self.plan.rolled_out() {
            self.await_settled(address)
                .await
                .map_err(Failure::blaming_release)?;
        }
        // What has put another operator in place, or keeps one down that we did not change, would outlast a rollback.
        for write in self
            .plan
            .writes
            .iter()
            .filter(|write| write.target.kind() == "Deployment")
        {
            if !operator::has_images(self.api, write).await? {
                let failure = Failure::failed(format!(
                    "{} does not have the target's images: something has put others in place",
                    write.address
                ));
                return Err(failure.next(
                    "Change whatever applies it, such as a GitOps tool in another cluster.",
                ));
            }
        }
        for address in &self.plan.operators {
            deployment::await_rollout(self.api, address, self.pace.timeout).await?;
        }
        self.await_webhooks().await?;
        self.verify_jobs().await
    }

    /// A new operator looks at every job when it starts, so what it would do to them shows within moments.
    async fn await_settled(&self, address: &Address) -> Result<()> {
        let (since, restarts) = (
            Instant::now(),
            deployment::restarts(self.api, address).await?,
        );
        let stays_well = async || match deployment::rolled_out(self.api, address).await? {
            Progress::Done(()) if deployment::restarts(self.api, address).await? > restarts => Ok(
                Progress::Failed(format!("{address} crashed after it started")),
            ),
            Progress::Done(()) => wait::done_if(
                since.elapsed() >= self.pace.settle,
                "the operator is settling",
            ),
            other => Ok(other),
        };
        wait::until(self.pace.settle + self.pace.timeout, stays_well).await
    }

    /// The jobs as they are now, by UID. One list costs the API server far less than a request for each.
    async fn list_jobs(&self) -> Result<HashMap<String, Job>> {
        let collections =
            (0..self.plan.jobs.len()).map(|index| self.job(index).address.within("").named(""));
        let operators = self.operators.borrow().clone();
        let mut jobs = Vec::new();
        for collection in collections.collect::<BTreeSet<_>>() {
            jobs.extend(survey::jobs(self.api, &collection, &operators).await?);
        }
        flink_engine::family::link_session_jobs(&mut jobs);
        Ok(jobs.into_iter().map(|job| (job.uid.clone(), job)).collect())
    }

    async fn verify_jobs(&self) -> Result<()> {
        let pods = Pods::read(self.api).await?;
        let listed = RefCell::new(self.list_jobs().await?);
        let verify = async |index: usize| {
            let job = self.job(index);
            let first_look = listed.borrow_mut().remove(&job.uid);
            (
                index,
                self.verify_job(index, first_look, &pods)
                    .await
                    .map_err(|failure| failure.about(&job.id())),
            )
        };
        let results: Vec<_> = stream::iter(0..self.plan.jobs.len())
            .map(verify)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await;
        let (mut verified, mut failures) = (BTreeMap::new(), Vec::new());
        for (index, result) in results {
            match result {
                Ok(how) => drop(verified.insert(index, how)),
                Err(failure) => failures.push(failure),
            }
        }
        self.verified.replace(verified);
        Failure::of_all(failures)
    }

    /// Returns how the job was found.
    async fn verify_job(
        &self,
        index: usize,
        mut first_look: Option<Job>,
        pods: &Pods,
    ) -> Result<String> {
        let (decision, known) = (&self.plan.jobs[index], self.job(index));
        let before = self.journal.notes(index).baseline;
        if self.is_served(index) && !before.as_ref().is_some_and(|before| before.is_refused) {
            wait::until(self.pace.timeout, async || {
                admission(self.api, &known).await
            })
            .await?;
        }
        let mut grace = Grace::new(PASSING_ERROR.min(self.pace.timeout / 3));
        wait::until(self.pace.timeout, async || {
            let now = match first_look.take() {
                Some(now) => Some(now),
                None => self
                    .api
                    .get(&known.address)
                    .await?
                    .and_then(|object| known.reread(&object)),
            };
            let Some(now) = now.filter(|now| now.uid == known.uid) else {
                return Ok(Progress::Done("deleted meanwhile".to_owned()));
            };
            let after = pods.sighting(self.api, &now).await?;
            Ok(
                match aftermath::judge(decision, &now, before.as_ref(), &after) {
                    Progress::Done(_) if self.is_served(index) && decision.has_new_error(&now) => {
                        grace.soften(Progress::Failed(
                            "the operator reports an error; see its .status.error".to_owned(),
                        ))
                    }
                    judged => judged,
                },
            )
        })
        .await
    }
}
