//! What the operator does about an edit of a job's spec.

use serde_json::{Value, json};

use super::keys;
use crate::family::edit::{Class, Edit, flink_version};
use crate::family::settings::{SCHEDULER, SCHEDULER_MODE, flatten};
use crate::family::{Release, Span, View};
use crate::object::Object;

const CONFIGURATION: &str = ".flinkConfiguration";

/// An edit of an Apache job, as the operator that wrote `live`'s status classes it.
pub(super) fn classify(live: &View<'_>, new: &Value) -> Edit {
    let old = &live.object["spec"];
    let since = |minor| live.writer().first >= Release::Numbered(1, minor, 0);
    let is_standalone = new["mode"] == "standalone";
    let is_reactive = is_standalone && live.config_is(&SCHEDULER_MODE, "reactive");
    let scales_in_place = live.config_is(&SCHEDULER, "adaptive")
        && flink_version(old.text(&["flinkVersion"])) >= Some((1, 18));
    // The operator takes the autoscaler's choice back by a restart.
    let is_rescaled = live.config_is(&keys::AUTOSCALER, "true") && live.rescaled_to().is_some();
    let keeps_autoscaler = || {
        let configured = json!({"spec": {"flinkConfiguration": new["flinkConfiguration"]}});
        live.beside(&configured)
            .config_is(&keys::AUTOSCALER, "true")
    };
    let class = |path: &str, is: &Value| match (path, path.strip_prefix(".flinkConfiguration.")) {
        (".job.autoscalerResetNonce", _) if is_rescaled && !is.is_null() => Class::Transition,
        (_, Some(key)) if is_rescaled && keys::AUTOSCALER.contains(&key) && !keeps_autoscaler() => {
            Class::Transition
        }
        (
            ".job.upgradeMode"
            | ".job.initialSavepointPath"
            | ".job.allowNonRestoredState"
            | ".job.savepointTriggerNonce",
            _,
        )
        | (".job.checkpointTriggerNonce" | ".job.autoscalerResetNonce", _) => Class::Patch,
        (".restartNonce" | ".job.savepointRedeployNonce", _) if is.is_null() && since(8) => {
            Class::Patch
        }
        (".job.savepointRedeployNonce", _) => Class::Redeploy,
        (".job.parallelism" | ".taskManager.replicas", _) if is_reactive && since(2) => {
            Class::Scale
        }
        (_, Some(key))
            if since(2)
                && [
                    "parallelism.default",
                    "kubernetes.operator",
                    "job.autoscaler",
                ]
                .iter()
                .any(|it| key.starts_with(it)) =>
        {
            Class::Patch
        }
        (_, Some(keys::PARALLELISM_OVERRIDES)) if scales_in_place && !is_standalone => Class::Scale,
        _ if since(8)
            && ["odTemplate.apiVersion", "odTemplate.kind"]
                .iter()
                .any(|it| path.ends_with(it)) =>
        {
            Class::Patch
        }
        _ => Class::Transition,
    };
    let mut edit = Edit::default();
    edit.compare("", old, new, &|path, [was, is]| {
        (!path.starts_with(CONFIGURATION) && !spells_out_default(path, [was, is]))
            .then(|| class(path, is))
    });
    // Nested or flat, configuration means the same.
    let configurations = [old, new].map(|spec| &spec["flinkConfiguration"]);
    if configurations[0] != configurations[1] {
        let [old, new] = configurations.map(|it| flatten(it).into_iter().collect());
        edit.compare(CONFIGURATION, &old, &new, &|path, [_, is]| {
            Some(class(path, is))
        });
    }
    edit
}

/// Whether a field of an Apache spec only goes from unset to the default that lives in the operator, or back.
fn spells_out_default(path: &str, values: [&Value; 2]) -> bool {
    values
        .into_iter()
        .filter(|value| !value.is_null())
        .all(|value| match path {
            ".job.state" => value == "running",
            ".job.upgradeMode" => value == "stateless",
            ".jobManager.replicas" => value == 1,
            // The mutating webhook of 1.11 to 1.14 writes these into every job.
            ".job.args" => value.as_array().is_some_and(Vec::is_empty),
            ".job.parallelism" => value == 0,
            _ => false,
        })
}

impl View<'_> {
    /// The releases that write a status like this one.
    fn writer(&self) -> Span {
        let metadata = &self.reconciled().metadata;
        let between = |first, below| Span {
            first: Release::Numbered(1, first, 0),
            below: Release::Numbered(1, below, 0),
        };
        match (metadata.get("firstDeployment"), metadata.get("metadata")) {
            _ if metadata.is_null() && self.reconciled().exists => Span {
                first: Release::Numbered(0, 1, 0),
                ..between(0, 1)
            },
            (None, Some(_)) => between(1, 2),
            (_, Some(_)) if self.object["status"]["observedGeneration"].is_null() => between(2, 8),
            (_, Some(_)) => between(8, 10),
            (_, None) => Span::since(Release::Numbered(1, 10, 0)),
        }
    }
}
