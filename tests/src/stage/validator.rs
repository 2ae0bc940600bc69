//! The operators' own validating webhook, which fails closed. It refuses what the real ones refuse of our writes.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use flink_api::Api;
use flink_engine::family::Release::{self, Numbered};
use flink_engine::object::Object;
use serde_json::{Value, json};

use super::apache::{Config, configuration};
use crate::fixtures::address;

pub const HOST: &str = "scripted-webhook.flink-operator.svc";

/// The webhook of the operator that is up.
pub struct Validator {
    pub release: Release,
    pub defaults: Config,
    pub answers_from: Instant,
    /// Set for an operator that runs without its webhook.
    pub admits_all: bool,
}

/// Registers the webhook, as the operator's manifests and cert-manager would.
pub async fn register(api: &Api, ca: &str) -> flink_api::Result<()> {
    let (name, namespace) = ("scripted-webhook", "flink-operator");
    let metadata = json!({"name": name, "namespace": namespace});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 443}]}});
    let rule = |group, resources| json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources});
    let hook = json!({
        "name": "validator.operator.example", "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": metadata, "caBundle": BASE64_STANDARD.encode(ca)},
        "rules": [rule("flink.apache.org", json!(["flinkdeployments", "flinksessionjobs"])), rule("flinkoperator.k8s.io", json!(["flinkclusters"]))],
    });
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": name}, "webhooks": [hook]});
    for object in [service, hooks] {
        api.update(&address(&object), |live| {
            live.is_none().then(|| object.clone())
        })
        .await?;
    }
    Ok(())
}

impl Validator {
    /// `None` while it does not listen yet.
    pub fn answer(&self, review: &Value) -> Option<Value> {
        let request = &review["request"];
        let (old, new) = (&request["oldObject"], &request["object"]);
        // Each answers with the status of its original.
        let (refusal, code) = match new.kind() {
            "FlinkCluster" => (spotify_refusal(old, new), 403),
            _ => (
                self.unreadable(new)
                    .or_else(|| apache_refusal(self.release, &self.defaults, new)),
                500,
            ),
        };
        let refusal = refusal.filter(|_| !self.admits_all);
        let status = refusal.map(|message| json!({"code": code, "message": message}));
        let response =
            json!({"uid": request["uid"], "allowed": status.is_none(), "status": status});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        (Instant::now() >= self.answers_from).then_some(review)
    }

    /// It reads objects into the classes of its own release.
    fn unreadable(&self, object: &Value) -> Option<&'static str> {
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        let record = object.at(&["status", "reconciliationStatus", "lastReconciledSpec"]);
        let has_unknown_field = object
            .as_object()?
            .keys()
            .any(|key| !known.contains(&key.as_str()));
        let has_other_shape =
            !record.is_null() && record.is_string() != (self.release >= Numbered(1, 0, 0));
        (has_unknown_field || has_other_shape).then_some("Cannot deserialize the resource")
    }
}

/// What Apache's webhook and its reconciler both refuse.
pub fn apache_refusal(release: Release, defaults: &Config, object: &Value) -> Option<&'static str> {
    let (config, job) = (configuration(defaults, object), &object["spec"]["job"]);
    let has_directory =
        object.kind() == "FlinkSessionJob" || config.contains_key("state.savepoints.dir");
    let refusals = [
        (
            job["upgradeMode"] == "savepoint" && !has_directory,
            "Job could not be upgraded with savepoint while no directory is set",
        ),
        (
            !job["savepointRedeployNonce"].is_null() && job["initialSavepointPath"].is_null(),
            "InitialSavepointPath must not be empty",
        ),
        // No table can know which names resolve to a private address.
        (
            release >= Numbered(1, 15, 0) && job.text(&["jarURI"]).contains("//private."),
            "jarURI host resolves to a restricted address",
        ),
    ];
    refusals
        .into_iter()
        .find(|(applies, _)| *applies)
        .map(|(_, message)| message)
}

fn spotify_refusal(old: &Value, new: &Value) -> Option<&'static str> {
    if old.is_null() || old["spec"] == new["spec"] || new["spec"]["job"].is_null() {
        return None;
    }
    let (job, status) = (&new["spec"]["job"], &old["status"]["components"]["job"]);
    let workers = |cluster: &Value| cluster["spec"]["taskManager"]["deploymentType"].clone();
    let is_stopped = matches!(
        status.text(&["state"]),
        "Succeeded" | "Cancelled" | "Failed" | "Lost" | "DeployFailed"
    );
    let skips_savepoint = is_stopped || job["takeSavepointOnUpdate"] == false;
    let is_ready =
        status.is_null() || status["finalSavepoint"] == true || job["fromSavepoint"].is_string();
    let refusals = [
        (
            workers(old) != workers(new),
            "updating deploymentType is not allowed",
        ),
        (
            old["spec"]["job"]["savepointsDir"].is_null(),
            "updating job is not allowed when spec.job.savepointsDir was not provided",
        ),
        (
            skips_savepoint && !is_ready,
            "cannot update spec: taking savepoint is skipped but no up-to-date savepoint",
        ),
    ];
    refusals
        .into_iter()
        .find(|(applies, _)| *applies)
        .map(|(_, message)| message)
}
