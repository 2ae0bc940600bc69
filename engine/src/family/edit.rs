//! What an operator does about an edit of a job's spec.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::apache::{View, keys};
use super::settings::{SCHEDULER, SCHEDULER_MODE, flatten};
use super::{Release, Span};
use crate::object::Object;

const CONFIGURATION: &str = ".flinkConfiguration";

/// What a changed field costs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Class {
    /// The job goes on as it is.
    Patch,
    /// The job is rescaled in place.
    Scale,
    /// The job is stopped and started again.
    Transition,
    /// The job is cancelled and started from `initialSavepointPath`.
    Redeploy,
}

/// The fields that differ between two specs, each with its class.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Edit(pub Vec<(String, Class)>);

impl Edit {
    /// The strongest class; `None` if nothing differs.
    pub fn class(&self) -> Option<Class> {
        self.0.iter().map(|(_, class)| *class).max()
    }

    /// Whether the job is stopped for it.
    pub fn restarts(&self) -> bool {
        self.class() >= Some(Class::Transition)
    }

    /// Whether the field at `path`, or any below it, differs.
    pub fn touches(&self, path: &str) -> bool {
        self.0.iter().any(|(changed, _)| {
            changed
                .strip_prefix(path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// An edit of an Apache job, as the operator that wrote `live`'s status classes it.
    pub fn of_apache(live: &View<'_>, old: &Value, new: &Value) -> Self {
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
        let class = |path: &str, is: &Value| match (path, path.strip_prefix(".flinkConfiguration."))
        {
            (".job.autoscalerResetNonce", _) if is_rescaled && !is.is_null() => Class::Transition,
            (_, Some(key))
                if is_rescaled && keys::AUTOSCALER.contains(&key) && !keeps_autoscaler() =>
            {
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
            (_, Some(keys::PARALLELISM_OVERRIDES)) if scales_in_place && !is_standalone => {
                Class::Scale
            }
            _ if since(8)
                && ["odTemplate.apiVersion", "odTemplate.kind"]
                    .iter()
                    .any(|it| path.ends_with(it)) =>
            {
                Class::Patch
            }
            _ => Class::Transition,
        };
        let mut edit = Self::default();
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

    /// An edit of a FlinkCluster.
    pub fn of_cluster(old: &Value, new: &Value) -> Self {
        let scales_in_place =
            old["job"].is_object() && old["taskManager"]["deploymentType"].is_string();
        let class = |path: &str| match path
            .strip_prefix(".job.")
            .map(|it| it.split('.').next().unwrap_or(it))
        {
            Some(
                "cleanupPolicy"
                | "restartPolicy"
                | "cancelRequested"
                | "savepointGeneration"
                | "savepointFormatType",
            ) => Class::Patch,
            _ if path == ".taskManager.replicas" && scales_in_place => Class::Scale,
            _ => Class::Transition,
        };
        let mut edit = Self::default();
        edit.compare("", old, new, &|path, _| Some(class(path)));
        edit
    }

    /// Adds the fields below `path` that differ and that `class` counts, given their two values.
    fn compare(
        &mut self,
        path: &str,
        old: &Value,
        new: &Value,
        class: &dyn Fn(&str, [&Value; 2]) -> Option<Class>,
    ) {
        let is_record = |value: &Value| value.is_object() || value.is_null();
        if !(is_record(old) && is_record(new)) {
            if !(old.is_number() && old.as_f64() == new.as_f64()) {
                self.0
                    .extend(class(path, [old, new]).map(|class| (format!(".spec{path}"), class)));
            }
            return;
        }
        let names = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys());
        for name in names
            .filter(|name| old[name] != new[name])
            .collect::<BTreeSet<_>>()
        {
            self.compare(&format!("{path}.{name}"), &old[name], &new[name], class);
        }
    }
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

/// Major and minor of `v1_20` or `1.20.3`.
pub fn flink_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text
        .trim_start_matches('v')
        .split(['_', '.'])
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

impl View<'_> {
    /// The releases that write a status like this one.
    pub fn writer(&self) -> Span {
        let metadata = &self.record()["resource_metadata"];
        let between = |first, below| Span {
            first: Release::Numbered(1, first, 0),
            below: Release::Numbered(1, below, 0),
        };
        match (metadata.get("firstDeployment"), metadata.get("metadata")) {
            _ if metadata.is_null() && !self.record().is_null() => Span {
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
