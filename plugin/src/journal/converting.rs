//! What we remember of a CRD that is not as its release ships it. It outlives journals, which get pruned.

use flink_api::Api;
use flink_engine::convert::Route;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store;
use crate::failure::Result;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The CRD as its release ships it.
    pub shipped: Value,
    /// The CRD that old manifests were written for.
    pub old: Value,
    /// The CRDs before that one, newest first, whose manifests apply too.
    #[serde(default)]
    pub earlier: Vec<Value>,
    pub route: Route,
    /// The user's rules file.
    pub rules: String,
}

fn name(crd: &str) -> String {
    format!("converting-{crd:.200}")
}

impl Record {
    /// The CRDs whose manifests apply, newest first.
    pub fn accepted(&self) -> impl Iterator<Item = &Value> {
        std::iter::once(&self.old).chain(&self.earlier)
    }

    pub async fn read(api: &Api, crd: &str) -> Result<Option<Self>> {
        store::get(api, &name(crd)).await
    }

    pub async fn write(&self, api: &Api) -> Result<()> {
        store::put(api, &name(&self.route.crd), &json!({}), self).await
    }

    pub async fn forget(api: &Api, crd: &str) -> Result<()> {
        Ok(api
            .delete(&store::secrets().named(&name(crd)))
            .await
            .map(drop)?)
    }
}
