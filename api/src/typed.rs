//! Built-in kinds, as their types.

use flink_engine::address::Address;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Api, Error, Query, Result};

impl Api {
    fn typed<K: DeserializeOwned>(&self, address: &Address, object: Value) -> Result<K> {
        serde_json::from_value(object)
            .map_err(|error| Error::unreachable(&self.server, format!("read {address}"), &error))
    }

    /// The object, or `None` if it doesn't exist.
    pub async fn read<K: DeserializeOwned>(&self, address: &Address) -> Result<Option<K>> {
        self.get(address)
            .await?
            .map(|object| self.typed(address, object))
            .transpose()
    }

    /// The objects of `collection` that have these labels.
    pub async fn read_all<K: DeserializeOwned>(
        &self,
        collection: &Address,
        labels: &str,
    ) -> Result<Vec<K>> {
        let objects = self.list(collection, Query::labelled(labels)).await?;
        objects
            .into_iter()
            .map(|object| self.typed(collection, object))
            .collect()
    }

    /// Creates `object` in `collection`, and returns what the server makes of it.
    pub async fn submit<K: serde::Serialize + DeserializeOwned>(
        &self,
        collection: &Address,
        object: &K,
    ) -> Result<K> {
        self.typed(
            collection,
            self.create(collection, &serde_json::json!(object)).await?,
        )
    }
}

/// Whether someone holds `lease` and has renewed it in time, with clocks `skew` seconds apart.
pub fn is_held(lease: &Lease, skew: i64) -> bool {
    let Some(spec) = &lease.spec else {
        return false;
    };
    let lasts = i64::from(spec.lease_duration_seconds.unwrap_or_default()) + skew;
    let has_holder = spec
        .holder_identity
        .as_ref()
        .is_some_and(|holder| !holder.is_empty());
    has_holder
        && spec
            .renew_time
            .as_ref()
            .is_some_and(|renewed| Timestamp::now().as_second() - renewed.0.as_second() < lasts)
}
