//! Removes what an operator has made for a FlinkCluster, but never its volume claims.

use serde_json::{Value, json};

use super::status::has_claims;
use crate::address::Address;
use crate::family::View;
use crate::family::look::Look;
use crate::object::{Object, is_owned_by, owner_reference, remove};
use crate::observe::{Action, Observation, Removal, Until, done_after, wait_for};

const STATEFUL_SETS: (&str, &str) = ("apps/v1", "statefulsets");
const DEPLOYMENTS: (&str, &str) = ("apps/v1", "deployments");
const BATCH_JOBS: (&str, &str) = ("batch/v1", "jobs");
const PODS: (&str, &str) = ("v1", "pods");
const CONFIG_MAPS: (&str, &str) = ("v1", "configmaps");

/// The selector of what the operator makes for the cluster with this name.
pub(super) fn labels(cluster: &str) -> String {
    format!("app=flink,cluster={cluster}")
}

fn beside(cluster: &Value, (api_version, plural): (&str, &str)) -> Address {
    Address::new(api_version, plural).within(cluster.namespace())
}

struct Child<'a> {
    collection: Address,
    object: &'a Value,
}

impl Child<'_> {
    /// Its deletion, unless that is under way.
    fn removal(&self) -> Option<Action> {
        let grace = self.object["metadata"]["deletionGracePeriodSeconds"].as_i64();
        let removal = match self.collection.plural.as_str() {
            // Orphaning takes it off the claims that it owns.
            "statefulsets" => Removal::Orphaning,
            "pods" => Removal::AtOnce,
            _ => Removal::Cascading,
        };
        grace
            .is_none_or(|seconds| seconds > 1)
            .then(|| Action::delete(&self.collection, self.object, removal))
    }

    /// A pod that was ending already may keep its 30 s, and the Service leads to it meanwhile.
    fn unlabelling(&self) -> Option<Action> {
        let mut unlabelled = self.object.clone();
        remove(&mut unlabelled, &["metadata", "labels", "component"])?;
        let address = self.collection.clone().named(self.object.name());
        Some(Action::edit(&address, self.object, unlabelled))
    }
}

/// Passes once `children` are gone.
fn removed(children: &[Child<'_>]) -> Until<()> {
    done_after(children.iter().filter_map(Child::removal).collect())?;
    wait_for(children.is_empty(), "what the old job has left is not gone")
}

fn labelled<'a>(seen: &'a Observation, collection: Address, labels: &str) -> Until<Vec<Child<'a>>> {
    let objects = seen.list(&collection, labels)?;
    Ok(objects
        .iter()
        .map(|object| Child {
            collection: collection.clone(),
            object,
        })
        .collect())
}

/// Those of the cluster's `parts` that it has of this kind.
fn owned<'a>(look: &Look<'a>, kind: (&str, &str), parts: &[&str]) -> Until<Vec<Child<'a>>> {
    let mut children = Vec::new();
    for part in parts {
        let collection = beside(look.object, kind);
        let found = look.seen.object(
            &collection
                .clone()
                .named(&format!("{}-{part}", look.object.name())),
        )?;
        let own = found.filter(|object| is_owned_by(object, &look.job.uid));
        children.extend(own.map(|object| Child { collection, object }));
    }
    Ok(children)
}

/// The ConfigMaps from which a new JobManager would recover the last job, and ignore the savepoint.
fn ha_data<'a>(seen: &'a Observation, cluster: &Value) -> Until<Vec<Child<'a>>> {
    let view = View::new(cluster);
    let Some(cluster_id) = view
        .config(&["kubernetes.cluster-id"])
        .filter(|_| view.has_ha())
    else {
        return Ok(Vec::new());
    };
    let mut found = labelled(
        seen,
        beside(cluster, CONFIG_MAPS),
        "type=flink-native-kubernetes",
    )?;
    found.retain(|Child { object, .. }| {
        let is_ha_data = ["-config-map", "-leader"]
            .iter()
            .any(|end| object.name().ends_with(end));
        is_ha_data && object.label("app") == cluster_id
    });
    Ok(found)
}

/// What a stopped job leaves, which the operator would make again at once if it went before the
/// edit. If it stayed, the job would be submitted to the old JobManager, which takes 30 s to end.
pub(super) struct Leftovers<'a> {
    workloads: Vec<Child<'a>>,
    pods: Vec<Child<'a>>,
    ha_data: Vec<Child<'a>>,
}

impl<'a> Leftovers<'a> {
    pub fn of(look: &Look<'a>) -> Until<Self> {
        let mut pods = labelled(
            look.seen,
            beside(look.object, PODS),
            &labels(look.object.name()),
        )?;
        // Those that we are removing have no such label any more.
        pods.retain(|pod| {
            ["jobmanager", "taskmanager", ""].contains(&pod.object.label("component"))
        });
        Ok(Self {
            workloads: owned(look, STATEFUL_SETS, &["jobmanager", "taskmanager"])?,
            pods,
            ha_data: ha_data(look.seen, look.object)?,
        })
    }

    pub fn uids(&self) -> Vec<String> {
        let all = self.workloads.iter().chain(&self.pods).chain(&self.ha_data);
        all.map(|child| child.object.uid().to_owned()).collect()
    }

    /// Those of them that have one of these UIDs.
    pub fn among(mut self, uids: &[String]) -> Self {
        for children in [&mut self.workloads, &mut self.pods, &mut self.ha_data] {
            children.retain(|child| uids.iter().any(|uid| uid == child.object.uid()));
        }
        self
    }

    /// The pods don't wait for their StatefulSets to go, or the operator could submit to them.
    pub fn removals(&self) -> Vec<Action> {
        let deletions = self
            .workloads
            .iter()
            .chain(&self.pods)
            .filter_map(Child::removal);
        deletions
            .chain(self.pods.iter().filter_map(Child::unlabelling))
            .collect()
    }

    /// Passes once all are gone. A JobManager that still ran would write its HA data again.
    pub fn clear(&self) -> Until<()> {
        done_after(self.removals())?;
        removed(&self.pods)?;
        removed(&self.ha_data)?;
        removed(&self.workloads)
    }
}

/// Removes what the operator doesn't make again for a stopped job. It ignores an earlier release's
/// Deployments. If it had to delete the old batch Job itself, it might take that for the new one.
/// For a start that is still under way it does make the batch Job again, so each goes only once.
pub(super) fn remove_unwatched(look: &mut Look<'_>) -> Until<()> {
    // In Application mode, the batch Job is the JobManager.
    let mut unwatched = owned(look, BATCH_JOBS, &["job-submitter", "jobmanager"])?;
    let manager = owned(look, DEPLOYMENTS, &["jobmanager"])?;
    if !manager.is_empty() {
        unwatched.extend(owned(look, BATCH_JOBS, &["job"])?);
        unwatched.extend(owned(look, DEPLOYMENTS, &["taskmanager"])?);
        unwatched.extend(manager);
    }
    let uids = || {
        unwatched
            .iter()
            .map(|child| child.object.uid().to_owned())
            .collect()
    };
    let first_seen = look
        .memory
        .unwatched
        .entry(look.job.generation)
        .or_insert_with(uids);
    unwatched.retain(|child| first_seen.iter().any(|uid| uid == child.object.uid()));
    removed(&unwatched)
}

/// Passes once the cluster's volume claims have an owner that outlasts its StatefulSets.
pub(super) fn keep_claims(look: &Look<'_>) -> Until<()> {
    let cluster = look.object;
    if !has_claims(cluster) {
        return Ok(());
    }
    let address = beside(cluster, STATEFUL_SETS).named(&format!("{}-claims", cluster.name()));
    let Some(keeper) = look.seen.object(&address)? else {
        let keeper = claim_keeper(cluster, &address.name);
        return Err(Action::Create(address, keeper).into());
    };
    let claims = beside(cluster, ("v1", "persistentvolumeclaims"));
    let labels = format!(
        "cluster={},component in (jobmanager,taskmanager)",
        cluster.name()
    );
    let unkept = look
        .seen
        .list(&claims, &labels)?
        .iter()
        .filter(|claim| !is_owned_by(claim, keeper.uid()));
    let keep = |claim: &Value| {
        let owners = claim.list(&["metadata", "ownerReferences"]).iter();
        let others = owners
            .filter(|owner| owner.kind() != keeper.kind())
            .cloned();
        let owners: Value = others.chain([owner_reference(keeper)]).collect();
        let patch = json!({"metadata": {"ownerReferences": owners}});
        Action::patch(&claims.clone().named(claim.name()), claim, &patch)
    };
    done_after(unkept.map(keep).collect())
}

/// A StatefulSet without pods that owns the volume claims of `cluster` while its own are replaced. The operator ties
/// a claim to its StatefulSet, and so to its end, unless another one has it.
fn claim_keeper(cluster: &Value, name: &str) -> Value {
    let labels = json!({"kubectl-flink.dev/keeps-claims-of": cluster.name()});
    let pod = json!({"containers": [{"name": "none", "image": cluster["spec"]["image"]["name"]}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "ownerReferences": [owner_reference(cluster)]},
        "spec": {
            "replicas": 0,
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// Passes once the claims are the operator's again.
pub(super) fn release_claims(look: &Look<'_>) -> Until<()> {
    removed(&owned(look, STATEFUL_SETS, &["claims"])?)
}

/// With the object gone first, the operator can't tie the claims to a StatefulSet again.
pub(super) fn clear_remains(seen: &Observation, cluster: &Value) -> Until<()> {
    let kinds = [
        STATEFUL_SETS,
        DEPLOYMENTS,
        BATCH_JOBS,
        PODS,
        ("v1", "services"),
        CONFIG_MAPS,
        ("networking.k8s.io/v1", "ingresses"),
        ("policy/v1", "poddisruptionbudgets"),
        ("autoscaling/v2", "horizontalpodautoscalers"),
    ];
    for kind in kinds {
        removed(&labelled(
            seen,
            beside(cluster, kind),
            &labels(cluster.name()),
        )?)?;
    }
    let revisions = beside(cluster, ("apps/v1", "controllerrevisions"));
    let managed = format!("flinkoperator.k8s.io/managed-by={}", cluster.name());
    removed(&labelled(seen, revisions, &managed)?)?;
    removed(&ha_data(seen, cluster)?)
}
