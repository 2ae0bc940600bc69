//! Flink's configuration file, as a ConfigMap holds it.

use serde_json::Value;

use super::settings::{Flat, flatten};
use crate::manifest;
use crate::object::Object;

/// What Flink reads from `volume`. Flink takes the legacy file if both are there.
pub(super) fn read(volume: &Value, config_map: &Value) -> Option<Flat> {
    let file = |name: &str| match volume.list(&["items"]) {
        [] => config_map["data"][name].as_str(),
        items => config_map["data"][items
            .iter()
            .find(|item| item["path"] == name)?
            .text(&["key"])]
        .as_str(),
    };
    if let Some(legacy) = file("flink-conf.yaml") {
        return Some(legacy.lines().filter_map(legacy_setting).collect());
    }
    let documents =
        manifest::documents::<Value>("config.yaml", file("config.yaml")?.as_bytes()).ok()?;
    Some(
        documents
            .first()
            .map(|(config, _)| flatten(config))
            .unwrap_or_default(),
    )
}

/// The legacy file only looks like YAML.
fn legacy_setting(line: &str) -> Option<(String, String)> {
    let (key, value) = line.split('#').next()?.split_once(": ")?;
    let value = Some(value.trim()).filter(|value| !value.is_empty())?;
    Some((key.trim().to_owned(), value.to_owned()))
}
