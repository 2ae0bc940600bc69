//! JSON in Secrets of our namespace. Specs hold credentials, so nothing of a run goes anywhere else.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};

/// The version of everything that is stored. It is the last part of each Secret's type.
const TYPE: &str = "kubectl-flink.dev/v1";
/// What one Secret holds, with room to spare below its 1 MiB.
const SHARD_BYTES: usize = 900 << 10;

pub fn secrets() -> Address {
    Address::core("secrets").within(names::NAMESPACE)
}

fn compress(value: &impl Serialize) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let _ = encoder.write_all(&serde_json::to_vec(value).unwrap_or_default());
    encoder.finish().unwrap_or_default()
}

fn secret(name: &str, labels: &Value, bytes: &[u8], is_last: bool) -> Value {
    let data =
        json!({"json.gz": BASE64_STANDARD.encode(bytes), "continued": (!is_last).then_some("")});
    let data: Value = data
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, it)| !it.is_null())
        .map(|(key, it)| (key.clone(), it.clone()))
        .collect();
    json!({"apiVersion": "v1", "kind": "Secret", "type": TYPE, "metadata": {"name": name, "labels": labels}, "data": data})
}

fn bytes_of(secret: &Value) -> Result<Vec<u8>> {
    if secret["type"] != TYPE {
        let message = format!(
            "{} has the format {}, which this release doesn't know",
            secret.title(),
            secret.text(&["type"])
        );
        return Err(Failure::cannot(
            message,
            "Use the kubectl-flink that wrote it, or a later one.",
        ));
    }
    BASE64_STANDARD
        .decode(secret.text(&["data", "json.gz"]))
        .map_err(|error| damaged(secret.name(), error))
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::cannot(
        format!("the Secret {}/{name} is damaged: {cause}", names::NAMESPACE),
        "Restore it from a backup, or delete its run's Secrets.",
    )
}

fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(bytes)))
        .map_err(|error| damaged(name, error))
}

/// The value in a Secret that has no continuation.
pub fn value_of<T: DeserializeOwned>(secret: &Value) -> Result<T> {
    decode(secret.name(), &bytes_of(secret)?)
}

/// A Secret for a small value, to write over `live`.
pub fn small(name: &str, labels: &Value, value: &impl Serialize, live: Option<&Value>) -> Value {
    over(secret(name, labels, &compress(value), true), live)
}

fn over(mut secret: Value, live: Option<&Value>) -> Value {
    secret["metadata"]["resourceVersion"] = live
        .map(|live| live["metadata"]["resourceVersion"].clone())
        .unwrap_or_default();
    secret
}

fn shard_name(name: &str, index: usize) -> String {
    if index == 0 {
        name.to_owned()
    } else {
        format!("{name}.{index}")
    }
}

/// Stores a value of any size.
pub async fn put(api: &Api, name: &str, labels: &Value, value: &impl Serialize) -> Result<()> {
    let bytes = compress(value);
    let shards: Vec<_> = bytes.chunks(SHARD_BYTES).collect();
    for (index, shard) in shards.iter().enumerate().rev() {
        let name = shard_name(name, index);
        api.update(&secrets().named(&name), |live| {
            Some(over(
                secret(&name, labels, shard, index + 1 == shards.len()),
                live,
            ))
        })
        .await?;
    }
    Ok(())
}

pub async fn get<T: DeserializeOwned>(api: &Api, name: &str) -> Result<Option<T>> {
    let mut bytes = Vec::new();
    for index in 0.. {
        match api.get(&secrets().named(&shard_name(name, index))).await? {
            None if index == 0 => return Ok(None),
            None => return Err(damaged(name, "a part is missing")),
            Some(shard) => {
                bytes.extend(bytes_of(&shard)?);
                if shard["data"].get("continued").is_none() {
                    break;
                }
            }
        }
    }
    decode(name, &bytes).map(Some)
}
