//! Removes what an operator has made for a FlinkCluster, but never its volume claims.

use flink_api::Query;
use flink_engine::address::Address;
use flink_engine::family::Job;
use flink_engine::family::flinkcluster::control;
use flink_engine::guard::PROTECTED;
use flink_engine::object::{Object, owner_reference, remove};
use serde_json::{Value, json};

use super::Control;
use crate::cluster::deployment::is_owned_by;
use crate::failure::Result;

/// One object, and not a later one of the same name.
struct Child {
    address: Address,
    uid: String,
}

impl Child {
    fn new(collection: &Address, object: &Value) -> Self {
        Self {
            address: collection.clone().named(object.name()),
            uid: object.uid().to_owned(),
        }
    }
}

/// What a stopped job leaves, which the operator would make again at once if it went before the edit. If it stayed,
/// the operator would submit the job to the old JobManager, which takes 30 s to end.
pub struct Leftovers {
    workloads: Vec<Child>,
    pods: Vec<Child>,
    /// A new JobManager would recover from these whatever job ran last, and ignore the savepoint.
    ha_data: Vec<Child>,
}

fn stateful_sets(job: &Job) -> Address {
    Address::new("apps/v1", "statefulsets").within(&job.address.namespace)
}

fn claim_keeper(job: &Job) -> Address {
    stateful_sets(job).named(&format!("{}-claims", job.address.name))
}

fn pods_beside(job: &Job) -> Address {
    Address::core("pods").within(&job.address.namespace)
}

impl Control {
    /// Deletes a FlinkCluster and its children, but for its volume claims. With the object gone first, the operator
    /// can't tie the claims to a StatefulSet again.
    pub async fn dismantle(&self, object: &Value) -> Result<()> {
        let Some(job) = Job::of(object) else {
            return Ok(());
        };
        if self.api.get(&job.address).await?.is_some() {
            self.api
                .patch(
                    &job.address,
                    &json!({"metadata": {"labels": {PROTECTED: null}}}),
                )
                .await?;
            self.api.orphan(&job.address).await?;
        }
        self.gone(&job.address, None).await?;
        let selector = format!("app=flink,cluster={}", job.address.name);
        let kinds = [
            ("apps/v1", "statefulsets"),
            ("apps/v1", "deployments"),
            ("batch/v1", "jobs"),
            ("v1", "pods"),
            ("v1", "services"),
            ("v1", "configmaps"),
            ("networking.k8s.io/v1", "ingresses"),
            ("policy/v1", "poddisruptionbudgets"),
            ("autoscaling/v2", "horizontalpodautoscalers"),
        ];
        let revisions = format!("flinkoperator.k8s.io/managed-by={}", job.address.name);
        for ((api_version, plural), labels) in kinds
            .map(|kind| (kind, &selector))
            .into_iter()
            .chain([(("apps/v1", "controllerrevisions"), &revisions)])
        {
            let collection = Address::new(api_version, plural).within(&job.address.namespace);
            let children = self
                .api
                .list(&collection, Query::labelled(labels).metadata())
                .await?;
            self.remove(
                &children
                    .iter()
                    .map(|it| Child::new(&collection, it))
                    .collect::<Vec<_>>(),
            )
            .await?;
        }
        self.remove(&self.ha_data(object, &job).await?).await
    }

    /// Those of the cluster's `parts` that it has in `collection`.
    async fn children(
        &self,
        job: &Job,
        collection: &Address,
        parts: &[&str],
    ) -> Result<Vec<Child>> {
        let collection = collection.clone().within(&job.address.namespace);
        let mut children = Vec::new();
        for part in parts {
            let found = self
                .api
                .get(
                    &collection
                        .clone()
                        .named(&format!("{}-{part}", job.address.name)),
                )
                .await?;
            children.extend(
                found
                    .filter(|it| is_owned_by(it, &job.uid))
                    .map(|it| Child::new(&collection, &it)),
            );
        }
        Ok(children)
    }

    /// The pods of the cluster's JobManager and TaskManagers.
    pub(super) async fn pods(&self, job: &Job) -> Result<Vec<Value>> {
        let labels = format!(
            "app=flink,cluster={},component in (jobmanager,taskmanager)",
            job.address.name
        );
        Ok(self
            .api
            .list(&pods_beside(job), Query::labelled(&labels))
            .await?)
    }

    /// Gives the cluster's volume claims an owner that outlasts its StatefulSets.
    pub(super) async fn keep_claims(&self, object: &Value, job: &Job) -> Result<()> {
        if !flink_engine::family::flinkcluster::has_claims(object) {
            return Ok(());
        }
        let address = claim_keeper(job);
        let create = |live: Option<&Value>| {
            live.is_none()
                .then(|| control::claim_keeper(object, &address.name))
        };
        let keeper = self.api.update(&address, create).await?.unwrap_or_default();
        let claims = Address::core("persistentvolumeclaims").within(&job.address.namespace);
        let labels = format!(
            "cluster={},component in (jobmanager,taskmanager)",
            job.address.name
        );
        for claim in self
            .api
            .list(&claims, Query::labelled(&labels).metadata())
            .await?
        {
            let own = |live: Option<&Value>| {
                let mut claim = live?.clone();
                let others = claim
                    .list(&["metadata", "ownerReferences"])
                    .iter()
                    .filter(|it| it.kind() != keeper.kind());
                claim["metadata"]["ownerReferences"] =
                    others.cloned().chain([owner_reference(&keeper)]).collect();
                Some(claim)
            };
            self.api
                .update(&claims.clone().named(claim.name()), own)
                .await?;
        }
        Ok(())
    }

    /// Leaves the claims to the operator again.
    pub(super) async fn release_claims(&self, job: &Job) -> Result<()> {
        self.remove(&self.children(job, &stateful_sets(job), &["claims"]).await?)
            .await
    }

    /// Removes what the operator doesn't make again for a stopped job. It ignores an earlier release's Deployments.
    /// If it had to delete the old batch Job itself, it might take that for the new one, and the job for lost.
    pub(super) async fn remove_unwatched(&self, job: &Job) -> Result<()> {
        let (batch, deployments) = (Address::new("batch/v1", "jobs"), Address::deployments());
        // In Application mode, the batch Job is the JobManager.
        let mut unwatched = self
            .children(job, &batch, &["job-submitter", "jobmanager"])
            .await?;
        if !self
            .children(job, &deployments, &["jobmanager"])
            .await?
            .is_empty()
        {
            unwatched.extend(self.children(job, &batch, &["job"]).await?);
            unwatched.extend(
                self.children(job, &deployments, &["taskmanager", "jobmanager"])
                    .await?,
            );
        }
        self.remove(&unwatched).await
    }

    pub(super) async fn leftovers(&self, object: &Value, job: &Job) -> Result<Leftovers> {
        let workloads = self
            .children(job, &stateful_sets(job), &["jobmanager", "taskmanager"])
            .await?;
        let pods = self
            .pods(job)
            .await?
            .iter()
            .map(|pod| Child::new(&pods_beside(job), pod))
            .collect();
        Ok(Leftovers {
            workloads,
            pods,
            ha_data: self.ha_data(object, job).await?,
        })
    }

    async fn ha_data(&self, object: &Value, job: &Job) -> Result<Vec<Child>> {
        let Some(cluster_id) = control::ha_cluster_id(object) else {
            return Ok(Vec::new());
        };
        let collection = Address::core("configmaps").within(&job.address.namespace);
        let of_flink = self
            .api
            .list(
                &collection,
                Query::labelled("type=flink-native-kubernetes").metadata(),
            )
            .await?;
        let is_ha_data = |it: &&Value| {
            it.label("app") == cluster_id
                && ["-config-map", "-leader"]
                    .iter()
                    .any(|end| it.name().ends_with(end))
        };
        Ok(of_flink
            .iter()
            .filter(is_ha_data)
            .map(|it| Child::new(&collection, it))
            .collect())
    }

    /// The pods don't wait for their StatefulSets to go, or the operator would have time to submit the job to them.
    pub(super) async fn clear(&self, leftovers: &Leftovers) -> Result<()> {
        self.begin_removal(&leftovers.workloads).await?;
        self.begin_removal(&leftovers.pods).await?;
        // A pod that was ending already may keep its 30 s, and the Service leads to it while it has its labels.
        for Child { address, uid } in &leftovers.pods {
            let unlabel = |live: Option<&Value>| {
                let mut pod = live.filter(|pod| pod.uid() == uid)?.clone();
                remove(&mut pod, &["metadata", "labels", "component"]).map(|_| pod)
            };
            match self.api.update(address, unlabel).await {
                Err(error) if error.code() == Some(404) => {}
                updated => drop(updated?),
            }
        }
        self.await_removal(&leftovers.pods).await?;
        self.remove(&leftovers.ha_data).await?;
        self.await_removal(&leftovers.workloads).await
    }

    async fn remove(&self, children: &[Child]) -> Result<()> {
        self.begin_removal(children).await?;
        self.await_removal(children).await
    }

    async fn begin_removal(&self, children: &[Child]) -> Result<()> {
        for Child { address, uid } in children {
            if self
                .api
                .get(address)
                .await?
                .is_some_and(|live| live.uid() == uid)
            {
                match address.plural.as_str() {
                    // Orphaning takes it off the claims that it owns.
                    "statefulsets" => self.api.orphan(address).await?,
                    "pods" => self.api.end(address, 1).await?,
                    _ => self.api.delete(address).await?,
                };
            }
        }
        Ok(())
    }

    async fn await_removal(&self, children: &[Child]) -> Result<()> {
        for Child { address, uid } in children {
            self.gone(address, Some(uid)).await?;
        }
        Ok(())
    }
}
