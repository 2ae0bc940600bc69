//! A job's effective settings: its spec, over what it has from elsewhere.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Flink's configuration as flat keys and text.
pub type Flat = BTreeMap<String, String>;

// Each setting has its keys in the order in which Flink tries them.
pub(crate) const SAVEPOINT_DIR: [&str; 2] = [
    "execution.checkpointing.savepoint-dir",
    "state.savepoints.dir",
];
pub(crate) const CHECKPOINT_DIR: [&str; 2] =
    ["execution.checkpointing.dir", "state.checkpoints.dir"];
pub(crate) const HA_TYPE: [&str; 2] = ["high-availability.type", "high-availability"];
pub(crate) const HA_DIR: [&str; 2] = [
    "high-availability.storageDir",
    "high-availability.zookeeper.storageDir",
];
pub(crate) const BACKEND: [&str; 2] = ["state.backend.type", "state.backend"];
pub(crate) const CLAIM_MODE: [&str; 2] = [
    "execution.state-recovery.claim-mode",
    "execution.savepoint-restore-mode",
];
pub(crate) const SCHEDULER: [&str; 1] = ["jobmanager.scheduler"];
pub(crate) const SCHEDULER_MODE: [&str; 1] = ["scheduler-mode"];
pub(crate) const REST_PORT: [&str; 1] = ["rest.port"];
pub(crate) const REST_TLS: [&str; 2] = ["security.ssl.rest.enabled", "security.ssl.enabled"];

const OF_FLINK: [&[&str]; 10] = [
    &SAVEPOINT_DIR,
    &CHECKPOINT_DIR,
    &HA_TYPE,
    &HA_DIR,
    &BACKEND,
    &CLAIM_MODE,
    &SCHEDULER,
    &SCHEDULER_MODE,
    &REST_PORT,
    &REST_TLS,
];

/// The settings that some decision reads, and no others: a configuration also holds credentials.
pub(super) fn decisive(config: &Flat) -> Flat {
    let of_operators = super::Family::ALL
        .into_iter()
        .flat_map(|family| family.table().settings);
    let keys = OF_FLINK
        .iter()
        .chain(of_operators)
        .flat_map(|keys| keys.iter());
    keys.filter_map(|key| config.get_key_value(*key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// Where a job's settings come from, strongest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    /// Its own spec.
    pub(super) stated: Flat,
    /// The spec of a session job's cluster.
    pub(super) cluster: Flat,
    /// What its running Flink has beyond these, such as earlier defaults.
    pub(super) confirmed: Flat,
    /// The operator's defaults; `None` if they could not be read.
    pub(super) defaults: Option<Flat>,
}

impl Settings {
    /// No setting from anywhere.
    pub const NONE: Self = Self {
        stated: Flat::new(),
        cluster: Flat::new(),
        confirmed: Flat::new(),
        defaults: None,
    };

    /// The value that the job has.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        self.below(&self.stated, keys)
    }

    /// Whether the setting has this value, in any case of letters.
    pub fn is(&self, keys: &[&str], value: &str) -> bool {
        self.get(keys)
            .is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// The value that the job would have if its spec said `stated`.
    pub(super) fn below<'a>(&'a self, stated: &'a Flat, keys: &[&str]) -> Option<&'a str> {
        let layers = [
            Some(stated),
            Some(&self.cluster),
            Some(&self.confirmed),
            self.defaults.as_ref(),
        ];
        let value_of = |key: &&str| layers.iter().flatten().find_map(|layer| layer.get(*key));
        keys.iter()
            .find_map(value_of)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }
}

/// Flattens Flink's configuration as operators do, however it is nested.
pub(crate) fn flatten(config: &Value) -> Flat {
    let mut flat = Flat::new();
    for (key, value) in config.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => flat.extend(
                flatten(value)
                    .into_iter()
                    .map(|(inner, text)| (format!("{key}.{inner}"), text)),
            ),
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) => {
                flat.insert(
                    key.clone(),
                    items.iter().map(as_text).collect::<Vec<_>>().join(";"),
                );
            }
            scalar => {
                flat.insert(key.clone(), as_text(scalar));
            }
        }
    }
    flat
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => String::new(),
        scalar => scalar.to_string(),
    }
}
