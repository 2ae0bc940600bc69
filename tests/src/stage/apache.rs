//! The Apache operator's part, with the status that each release writes.

use std::collections::BTreeMap;

use flink_api::Query;
use flink_engine::address::Address;
use flink_engine::family::Release::Numbered;
use flink_engine::object::Object;
use serde_json::{Value, json};

use super::validator::apache_refusal;
use super::{Operator, flink};
use crate::fixtures::patched;

pub type Config = BTreeMap<String, String>;

/// The configuration that a job starts with.
pub fn configuration(defaults: &Config, object: &Value) -> Config {
    let spec = &object["spec"];
    let stated = spec
        .get("flinkConfiguration")
        .unwrap_or(&spec["flinkProperties"])
        .as_object()
        .into_iter()
        .flatten();
    let mut config = defaults.clone();
    config.extend(stated.map(|(key, value)| (key.clone(), value.text(&[]).to_owned())));
    if spec["job"]["upgradeMode"] == "last-state" {
        config
            .entry("execution.checkpointing.interval".to_owned())
            .or_insert("5 min".to_owned());
    }
    config
}

/// The spec that the status says was last acted on.
fn recorded(object: &Value) -> Value {
    match &object["status"]["reconciliationStatus"]["lastReconciledSpec"] {
        Value::String(text) => {
            serde_json::from_str::<Value>(text).unwrap_or_default()["spec"].take()
        }
        other => other.clone(),
    }
}

/// Without the fields that restart nothing.
fn essence(spec: &Value) -> Value {
    let ignored = json!({"upgradeMode": null, "initialSavepointPath": null, "savepointTriggerNonce": null, "savepointRedeployNonce": null, "state": null});
    let mut essence = patched(spec, json!({"job": spec.get("job").map(|_| ignored)}));
    if let Some(Value::Object(config)) = essence.get_mut("flinkConfiguration") {
        config.retain(|key, _| !key.starts_with("kubernetes.operator."));
    }
    essence
}

impl Operator<'_> {
    pub(super) async fn apache_jobs(&self) -> flink_api::Result<()> {
        let version = if self.release < Numbered(1, 0, 0) {
            "flink.apache.org/v1alpha1"
        } else {
            "flink.apache.org/v1beta1"
        };
        let mut objects = self
            .api
            .list(&Address::new(version, "flinkdeployments"), Query::ALL)
            .await?;
        objects.extend(
            self.api
                .list(&Address::new(version, "flinksessionjobs"), Query::ALL)
                .await?,
        );
        self.flink().cancel(|job| {
            !objects.is_empty() && objects.iter().all(|object| object.uid() != job.owner)
        });
        self.flink().finish_stops();
        for object in objects.iter().filter(|object| self.takes(object)) {
            self.reconcile(object).await?;
        }
        for snapshot in self
            .api
            .list(&Address::new(version, "flinkstatesnapshots"), Query::ALL)
            .await?
            .iter()
            .filter(|it| it["status"].is_null() && self.release >= Numbered(1, 10, 0))
        {
            let job = objects
                .iter()
                .find(|it| snapshot["spec"]["jobReference"]["name"] == it.name());
            let path = job.and_then(|job| {
                self.flink().savepoint(
                    job.text(&["status", "jobStatus", "jobId"]),
                    false,
                    snapshot.text(&["spec", "savepoint", "formatType"]),
                )
            });
            self.write_status(
                snapshot,
                json!({"state": if path.is_some() { "COMPLETED" } else { "FAILED" }, "path": path}),
            )
            .await?;
        }
        Ok(())
    }

    fn takes(&self, object: &Value) -> bool {
        let watched = self.defaults.get("kubernetes.operator.watched.namespaces");
        object.label("flink.apache.org/canary").is_empty()
            && watched.is_none_or(|name| name == object.namespace())
    }

    /// Stops the job with a savepoint, by the settings that its spec has now. `None` while that takes its time.
    fn stop(&self, object: &Value, id: &str) -> Option<Option<String>> {
        let config = configuration(&self.defaults, object);
        let setting = |key: &str| {
            config
                .get(&format!("kubernetes.operator.{key}"))
                .map_or("", String::as_str)
        };
        let mut flink = self.flink();
        let job = flink.job(id)?;
        job.was_drained = setting("job.drain-on-savepoint-deletion") == "true";
        if job.fault == "slow-stop" {
            job.stops_at.get_or_insert(flink::now() + 5000);
            return job.stopped_at.clone().map(Some);
        }
        Some(flink.savepoint(id, true, setting("savepoint.format.type")))
    }

    fn record(&self, object: &Value, spec: &Value) -> Value {
        let record = json!({"spec": spec, "resource_metadata": {"apiVersion": object["apiVersion"], "firstDeployment": false}});
        match self.release {
            Numbered(0, ..) => {
                // This is merged into the last record, and the real operator spells the default out.
                let state = spec["job"]["state"].as_str().unwrap_or("running");
                let spec = patched(
                    spec,
                    json!({"job": spec.get("job").map(|_| json!({"state": state}))}),
                );
                json!({"reconciliationStatus": {"success": true, "lastReconciledSpec": spec}})
            }
            _ => {
                json!({"observedGeneration": object["metadata"]["generation"], "reconciliationStatus": {"state": "DEPLOYED", "lastReconciledSpec": record.to_string()}})
            }
        }
    }

    async fn reconcile(&self, object: &Value) -> flink_api::Result<()> {
        let (spec, was, fault) = (
            &object["spec"],
            recorded(object),
            object.annotation("test/fault"),
        );
        let (status, id) = (
            &object["status"]["jobStatus"],
            object.text(&["status", "jobStatus", "jobId"]),
        );
        self.flink()
            .job(id)
            .into_iter()
            .for_each(|job| fault.clone_into(&mut job.fault));
        let (is_suspended, wants_stop) = (
            was["job"]["state"] == "suspended",
            spec["job"]["state"] == "suspended",
        );
        let nonce = &spec["job"]["savepointRedeployNonce"];
        let is_stateful = matches!(
            spec["job"].text(&["upgradeMode"]),
            "savepoint" | "last-state"
        );
        let mut savepoint = status["upgradeSavepointPath"]
            .as_str()
            .or(status["savepointInfo"]["lastSavepoint"]["location"].as_str())
            .map(str::to_owned);

        let redeploys =
            was.is_null() || (!nonce.is_null() && *nonce != was["job"]["savepointRedeployNonce"]);
        let restarts = essence(spec) != essence(&was);
        let mut change = self.record(object, spec);
        let runs = self
            .flink()
            .job(id)
            .is_some_and(|job| job.runs() || job.stops_at.is_some());
        if let Some(refusal) = apache_refusal(self.release, &self.defaults, object) {
            return self.write_status(object, json!({"error": refusal})).await;
        }
        if fault == "finishes" {
            self.flink()
                .job(id)
                .into_iter()
                .for_each(|job| job.state = "FINISHED");
            return self
                .write_status(object, json!({"jobStatus": {"state": "FINISHED"}}))
                .await;
        }
        if fault == "autoscaled" {
            let choice =
                json!({"flinkConfiguration": {"pipeline.jobvertex-parallelism-overrides": "a:2"}});
            let mut change = self.record(object, &patched(spec, choice));
            if was == *spec {
                json_patch::merge(&mut change, &self.deploy(object, None).await?);
            }
            return self.write_status(object, change).await;
        }
        let asked = &spec["job"]["savepointTriggerNonce"];
        if runs && !asked.is_null() && *asked != was["job"]["savepointTriggerNonce"] {
            let path = self.flink().savepoint(id, false, "");
            change["jobStatus"] = json!({"savepointInfo": {"lastSavepoint": {"location": path, "triggerNonce": asked}}});
        }
        let is_rolled_back = object["status"]["reconciliationStatus"]["state"] == "ROLLED_BACK";
        if is_rolled_back && !(redeploys || restarts || wants_stop) {
            return Ok(());
        }
        if fault == "rolls-back"
            && restarts
            && spec["image"] == "missing"
            && !is_suspended
            && !redeploys
        {
            let stable = json!({"spec": was}).to_string();
            json_patch::merge(
                &mut change,
                &json!({"reconciliationStatus": {"state": "ROLLED_BACK", "lastStableSpec": stable}}),
            );
            return self.write_status(object, change).await;
        }
        if redeploys {
            savepoint = spec["job"]["initialSavepointPath"]
                .as_str()
                .map(str::to_owned);
        } else if !is_suspended && (wants_stop || restarts) {
            if is_stateful && runs && fault != "stale-savepoint" {
                let Some(stopped) = self.stop(object, id) else {
                    return Ok(());
                };
                savepoint = stopped;
                if savepoint.is_none() {
                    return self.write_status(object, json!({"error": format!("savepoint failed at generation {}", object["metadata"]["generation"])})).await;
                }
            }
            if fault == "other-savepoint" {
                savepoint = Some("file:/state/checkpoints/chk-7".to_owned());
            }
            self.flink().cancel(|job| job.id == id);
            change["jobStatus"] = json!({"state": if self.release < Numbered(1, 0, 0) { "SUSPENDED" } else { "FINISHED" }});
        } else if wants_stop || !is_suspended {
            return self.write_status(object, change).await;
        }
        if !wants_stop {
            json_patch::merge(
                &mut change,
                &self
                    .deploy(
                        object,
                        savepoint.as_deref().filter(|_| is_stateful || redeploys),
                    )
                    .await?,
            );
        }
        let saved = match self.release < Numbered(1, 10, 0) {
            true => {
                json!({"savepointInfo": {"lastSavepoint": savepoint.map(|path| json!({"location": path, "timeStamp": 1}))}})
            }
            false => json!({"upgradeSavepointPath": savepoint}),
        };
        json_patch::merge(&mut change, &json!({"jobStatus": saved}));
        self.write_status(object, change).await
    }

    async fn deploy(&self, object: &Value, savepoint: Option<&str>) -> flink_api::Result<Value> {
        let image = object.text(&["spec", "image"]);
        if object.kind() == "FlinkDeployment" {
            self.new_manager(
                object,
                &format!("{}-rest", object.name()),
                json!({"app": object.name()}),
            )
            .await?;
        }
        let failed =
            json!({"jobManagerDeploymentStatus": "ERROR", "jobStatus": {"state": "RECONCILING"}});
        Ok(match object["spec"].get("job") {
            _ if image.contains("missing") || self.is_clumsy => failed,
            Some(_) => {
                match self.flink().start(
                    object,
                    image,
                    savepoint,
                    configuration(&self.defaults, object),
                ) {
                    Some(id) => {
                        json!({"jobManagerDeploymentStatus": "READY", "jobStatus": {"state": "RUNNING", "jobId": id}})
                    }
                    None => failed,
                }
            }
            None => json!({"jobManagerDeploymentStatus": "READY"}),
        })
    }
}
