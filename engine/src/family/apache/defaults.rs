//! The operator's configuration, which is also the default configuration of its jobs.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::family::edit::flink_version;
use crate::family::settings::{Flat, decisive};
use crate::family::{Watch, flink_file};
use crate::object::Object;

const FOR_NAMESPACE: &str = "kubernetes.operator.default-configuration.namespace.";
const FOR_VERSION: &str = "kubernetes.operator.default-configuration.flink-version.";

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    container
        .list(&["env"])
        .iter()
        .rfind(|variable| variable["name"] == name)?["value"]
        .as_str()
}

/// The volumes that hold the configuration, weakest first. Null stands for one that is no ConfigMap.
pub(super) fn volumes(pod: &Value, container: &Value) -> Vec<Value> {
    let volume_at = |folder: &str| {
        let is_there = |mount: &&Value| {
            mount.text(&["mountPath"]).trim_end_matches('/') == folder.trim_end_matches('/')
        };
        let mount = container.list(&["volumeMounts"]).iter().find(is_there)?;
        let volume = pod
            .list(&["volumes"])
            .iter()
            .find(|volume| volume["name"] == mount["name"])?;
        Some(volume["configMap"].clone())
    };
    let folders = ["FLINK_CONF_DIR", "CONF_OVERRIDE_DIR"]
        .into_iter()
        .filter_map(|name| variable(container, name));
    folders
        .map(|folder| volume_at(folder).unwrap_or_default())
        .collect()
}

/// The configuration, if the ConfigMaps of all its `volumes` are there.
pub(super) fn read_all(volumes: &[Value], config_maps: &[Value]) -> Option<Flat> {
    let mut config = Flat::new();
    for volume in volumes {
        let config_map = config_maps
            .iter()
            .find(|found| volume["name"] == found.name())?;
        config.extend(flink_file::read(volume, config_map)?);
    }
    (!volumes.is_empty()).then_some(config)
}

/// Which objects the operator takes, by its environment alone.
pub(super) fn watch_of(container: &Value) -> Watch {
    let listed = ["WATCH_NAMESPACES", "FLINK_OPERATOR_WATCH_NAMESPACES"]
        .iter()
        .find_map(|name| variable(container, name));
    Watch {
        namespaces: names_in(listed.unwrap_or_default()),
        labels: String::new(),
    }
}

/// Adds what its configuration says. The environment wins.
pub(super) fn narrow(watch: &mut Watch, config: &Flat) {
    if let Some(listed) = config
        .get("kubernetes.operator.watched.namespaces")
        .filter(|_| watch.namespaces.is_empty())
    {
        watch.namespaces = names_in(listed);
    }
    watch.labels = config
        .get("kubernetes.operator.label.selector")
        .cloned()
        .unwrap_or_default();
}

fn names_in(list: &str) -> Vec<String> {
    let names = list.split([',', ';']).map(str::trim);
    names
        .filter(|name| !matches!(*name, "" | "JOSDK_ALL_NAMESPACES"))
        .map(str::to_owned)
        .collect()
}

/// The defaults of a job: the plain keys, then its namespace's, then those of each Flink version up to its own.
pub(super) fn of_job(config: &Flat, namespace: &str, version: Option<(u32, u32)>) -> Flat {
    let mut defaults = decisive(config);
    let own_namespace = format!("{FOR_NAMESPACE}{namespace}.");
    let mut by_version = BTreeMap::<_, Flat>::new();
    for (key, value) in config {
        if let Some(key) = key.strip_prefix(&own_namespace) {
            defaults.insert(key.to_owned(), value.clone());
        }
        let Some((versions, key)) = key
            .strip_prefix(FOR_VERSION)
            .and_then(|rest| rest.split_once('.'))
        else {
            continue;
        };
        let is_exact = !versions.ends_with('+');
        let first = flink_version(versions.trim_end_matches('+'));
        if first.is_some() && (first == version || (!is_exact && first < version)) {
            by_version
                .entry((first, is_exact))
                .or_default()
                .insert(key.to_owned(), value.clone());
        }
    }
    defaults.extend(by_version.into_values().flatten());
    decisive(&defaults)
}
