//! The operators, as far as their handling of state goes.

use flink_engine::address::Address;
use flink_engine::object::{Object, is_owned_by, owner_reference};
use flink_engine::observe::Removal;
use serde_json::{Value, json};

use crate::flink::Fate;
use crate::world::{Actor, World, address_of, operator};

pub fn image_of(object: &Value) -> &str {
    let spec = object["spec"]
        .get("template")
        .map_or(&object["spec"], |template| &template["spec"]);
    spec["image"]
        .get("name")
        .unwrap_or(&spec["image"])
        .text(&[])
}

/// What the FlinkCluster operator's validator refuses.
pub fn refusal(old: &Value, new: &Value) -> Option<&'static str> {
    if old.kind() != "FlinkCluster" || old["spec"] == new["spec"] {
        return None;
    }
    let status = &old["status"]["components"]["job"];
    let is_stopped = matches!(
        status.text(&["state"]),
        "Succeeded" | "Lost" | "DeployFailed"
    );
    let has_savepoint =
        status["finalSavepoint"] == true || new["spec"]["job"]["fromSavepoint"].is_string();
    if old["spec"]["taskManager"]["deploymentType"] != new["spec"]["taskManager"]["deploymentType"]
    {
        return Some("updating deploymentType is not allowed");
    }
    (is_stopped && !has_savepoint).then_some("no up-to-date savepoint")
}

impl World {
    pub fn reconcile(&mut self) {
        if self.objects[&operator()]["spec"]["replicas"] == 0 {
            return;
        }
        let jobs = self
            .objects
            .values()
            .filter(|object| object.kind().starts_with("Flink"));
        for address in jobs.map(address_of).collect::<Vec<_>>() {
            let Some(object) = self.objects.get(&address).cloned() else {
                continue;
            };
            let status = match object.kind() {
                "FlinkDeployment" => self.deployment(&object),
                "FlinkCluster" => self.cluster(&object),
                "FlinkBlueGreenDeployment" => self.blue_green(&object),
                _ => continue,
            };
            self.patch(&address, &json!({"status": status}), Actor::Operator);
        }
    }

    fn fate(&mut self, object: &Value) -> Option<Fate> {
        self.flink.last_of(object.uid()).map(|start| start.fate)
    }

    fn stop(&mut self, object: &Value) -> Option<String> {
        let id = self.flink.last_of(object.uid())?.id.clone();
        if self.fault(5) {
            None
        } else {
            self.flink.save(&id, true, self.now)
        }
    }

    fn cancel(&mut self, object: &Value) {
        let now = self.now;
        self.flink
            .last_of(object.uid())
            .into_iter()
            .for_each(|start| start.end(Fate::Lost, now));
    }

    fn deployment(&mut self, object: &Value) -> Value {
        let (spec, status) = (&object["spec"], &object["status"]);
        let was = &status["reconciliationStatus"]["lastReconciledSpec"];
        let is_suspended = was["job"]["state"] == "suspended";
        if status["observedGeneration"] == object["metadata"]["generation"] {
            let state = match self.fate(object) {
                _ if is_suspended => return json!({}),
                Some(Fate::Running) => "RUNNING",
                Some(Fate::Failing) => "RESTARTING",
                _ => "RECONCILING",
            };
            return json!({"jobStatus": {"state": state}});
        }
        let is_new = |asked: &Value, done: &Value| !asked.is_null() && asked != done;
        let redeploys = was.is_null()
            || is_new(
                &spec["job"]["savepointRedeployNonce"],
                &was["job"]["savepointRedeployNonce"],
            );
        let restarts =
            spec["image"] != was["image"] || is_new(&spec["restartNonce"], &was["restartNonce"]);
        let wants_stop = spec["job"]["state"] == "suspended";
        let mut savepoint = status["jobStatus"]["upgradeSavepointPath"]
            .as_str()
            .map(str::to_owned);
        let mut job = json!({});
        if redeploys {
            self.cancel(object);
            savepoint = spec["job"]["initialSavepointPath"]
                .as_str()
                .map(str::to_owned);
        } else if !is_suspended && (wants_stop || restarts) {
            let has_run = self
                .flink
                .last_of(object.uid())
                .is_some_and(|start| start.ran.is_some());
            if spec["job"]["upgradeMode"] == "stateless" {
                savepoint = None;
            } else if has_run {
                let Some(stopped) = self.stop(object) else {
                    return json!({"error": format!("no savepoint at {}", object["metadata"]["generation"])});
                };
                // Now and then its status keeps the savepoint from before, though only under us.
                let lies = wants_stop && self.editors[object.uid()] == Actor::Us && self.fault(3);
                savepoint = if lies { savepoint } else { Some(stopped) };
                self.truth.has_lied |= lies;
            }
            if self.fate(object) != Some(Fate::Finished) {
                self.cancel(object);
            }
            job["state"] = "FINISHED".into();
        }
        if !wants_stop && (redeploys || restarts || is_suspended) {
            let labels = json!({"app": object.name(), "component": "jobmanager"});
            let id = self.start(object, image_of(object), savepoint.as_deref(), labels);
            job = json!({"state": "RECONCILING", "jobId": id});
        }
        job["upgradeSavepointPath"] = json!(savepoint);
        // The record is replaced, not merged.
        let record = json!({"reconciliationStatus": {"lastReconciledSpec": null}});
        self.patch(
            &address_of(object),
            &json!({"status": record}),
            Actor::Operator,
        );
        json!({
            "observedGeneration": object["metadata"]["generation"],
            "reconciliationStatus": {"state": "DEPLOYED", "lastReconciledSpec": spec},
            "jobStatus": job,
        })
    }

    fn cluster(&mut self, cluster: &Value) -> Value {
        let (spec, job) = (
            &cluster["spec"]["job"],
            &cluster["status"]["components"]["job"],
        );
        let revision = json!([
            image_of(cluster),
            spec["podAnnotations"],
            spec["fromSavepoint"]
        ])
        .to_string();
        let seen = |job: Value| json!({"revision": {"nextRevision": revision}, "components": {"job": job}});
        let fate = self.fate(cluster);
        if cluster["status"]["revision"]["currentRevision"] != revision {
            let from = spec["fromSavepoint"].as_str();
            if job["finalSavepoint"] == true && fate != Some(Fate::Running) && self.fault(10) {
                return seen(json!({"finalSavepoint": null}));
            }
            if job.is_null() || from.is_some() || job["finalSavepoint"] == true {
                let savepoint = from.or(job["savepointLocation"].as_str());
                let labels =
                    json!({"app": "flink", "cluster": cluster.name(), "component": "jobmanager"});
                let id = self.start(cluster, image_of(cluster), savepoint, labels);
                let job = json!({"state": "Deploying", "id": id, "finalSavepoint": null, "fromSavepoint": savepoint});
                return json!({"state": "Running", "revision": {"currentRevision": revision, "nextRevision": revision}, "components": {"job": job}});
            }
            if let Some(savepoint) = self.stop(cluster) {
                return seen(
                    json!({"state": "Updating", "savepointLocation": savepoint, "finalSavepoint": true}),
                );
            }
        }
        let has_run = self
            .flink
            .last_of(cluster.uid())
            .is_some_and(|start| start.ran.is_some());
        let state = match fate {
            Some(Fate::Running | Fate::Failing) => "Running",
            Some(Fate::Finished) => "Succeeded",
            Some(Fate::Lost) if job["state"] == "Succeeded" => "Succeeded",
            Some(Fate::Lost) if has_run => "Lost",
            Some(Fate::Lost) => "DeployFailed",
            Some(Fate::Starting) | None => "Deploying",
        };
        seen(json!({"state": state}))
    }

    fn blue_green(&mut self, parent: &Value) -> Value {
        let owned = self
            .objects
            .values()
            .filter(|child| child.kind() == "FlinkDeployment" && is_owned_by(child, parent.uid()));
        let children: Vec<_> = owned.cloned().collect();
        let active = children
            .iter()
            .find(|child| parent["status"]["active"] == child.uid());
        let coming = children.iter().find(|child| Some(*child) != active);
        let tried = &parent["status"]["tried"];
        let wanted = image_of(parent);
        if *tried != wanted && active.is_none_or(|active| image_of(active) != wanted) {
            coming.into_iter().for_each(|child| {
                self.delete(&address_of(child), Removal::Cascading, Actor::Operator)
            });
            return self.begin_transition(parent, active);
        }
        let Some(coming) = coming.filter(|child| child["spec"]["job"]["state"] != "suspended")
        else {
            return json!({});
        };
        match self.fate(coming) {
            Some(Fate::Running) => {
                active.into_iter().for_each(|child| {
                    self.delete(&address_of(child), Removal::Cascading, Actor::Operator)
                });
                json!({"blueGreenState": "ACTIVE", "active": coming.uid(), "jobStatus": null})
            }
            Some(Fate::Lost | Fate::Failing) => {
                let suspend =
                    json!({"spec": {"job": {"state": "suspended", "upgradeMode": "stateless"}}});
                self.patch(&address_of(coming), &suspend, Actor::Operator);
                json!({"blueGreenState": "ACTIVE", "jobStatus": {"state": "FAILING"}})
            }
            _ => json!({}),
        }
    }

    fn begin_transition(&mut self, parent: &Value, active: Option<&Value>) -> Value {
        let id = active.map(|active| active.text(&["status", "jobStatus", "jobId"]));
        let savepoint = id.and_then(|id| self.flink.save(id, false, self.now));
        if active.is_some() && savepoint.is_none() {
            return json!({});
        }
        let colour = if active.is_some_and(|active| active.name().ends_with("blue")) {
            "green"
        } else {
            "blue"
        };
        let Address {
            api_version,
            namespace,
            name,
            ..
        } = address_of(parent);
        let mut spec = parent["spec"]["template"]["spec"].clone();
        spec["job"]["initialSavepointPath"] = json!(savepoint);
        let metadata = json!({
            "name": format!("{name}-{colour}"), "namespace": namespace,
            "labels": {"flink/blue-green-deployment-type": colour}, "ownerReferences": [owner_reference(parent)],
        });
        self.create(json!({"apiVersion": api_version, "kind": "FlinkDeployment", "metadata": metadata, "spec": spec}), Actor::Operator);
        json!({"blueGreenState": "TRANSITIONING", "tried": image_of(parent)})
    }
}
