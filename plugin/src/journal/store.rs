//! JSON in Secrets of our namespace. Specs hold credentials, so nothing of a run goes anywhere else.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};

/// The version of everything that is stored. It is the last part of each Secret's type.
const TYPE: &str = "kubectl-flink.dev/v1";
const CONTENT: &str = "json.gz";
const CONTINUED: &str = "continued";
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
    let mut data = BTreeMap::from([(CONTENT.to_owned(), ByteString(bytes.to_vec()))]);
    if !is_last {
        data.insert(CONTINUED.to_owned(), ByteString::default());
    }
    let mut secret = json!(Secret {
        type_: Some(TYPE.to_owned()),
        data: Some(data),
        ..Secret::default()
    });
    secret["metadata"] = json!({"name": name, "labels": labels});
    secret
}

/// What a Secret holds, and whether another continues it.
fn bytes_of(stored: &Value) -> Result<(Vec<u8>, bool)> {
    let secret = Secret::deserialize(stored).map_err(|error| damaged(stored.name(), error))?;
    let format = secret.type_.unwrap_or_default();
    if format != TYPE {
        let message = format!(
            "{} has the format {format}, which this release doesn't know",
            stored.title()
        );
        return Err(Failure::cannot(
            message,
            "Use the kubectl-flink that wrote it, or a later one.",
        ));
    }
    let mut data = secret.data.unwrap_or_default();
    let content = data
        .remove(CONTENT)
        .ok_or_else(|| damaged(stored.name(), "it is empty"))?;
    Ok((content.0, data.contains_key(CONTINUED)))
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
    decode(secret.name(), &bytes_of(secret)?.0)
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
                let (part, is_continued) = bytes_of(&shard)?;
                bytes.extend(part);
                if !is_continued {
                    break;
                }
            }
        }
    }
    decode(name, &bytes).map(Some)
}
