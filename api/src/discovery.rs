//! Which kinds the API server has, and when their objects change.

use flink_engine::address::Address;
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::api::{ApiResource, DynamicObject, ListParams, WatchParams};
use kube::core::GroupVersion;
use kube::discovery::{Scope, pinned_group};

use crate::{Api, Cause, Error, Result};

/// A kind, as one version of its group serves it.
#[derive(Clone, Debug)]
pub struct Resource {
    /// Its name.
    pub kind: String,
    /// Its objects in all namespaces.
    pub collection: Address,
    /// Whether they are in namespaces.
    pub is_namespaced: bool,
    /// What can be done to them.
    pub verbs: Vec<String>,
}

impl Api {
    /// Makes requests through kube's own client, under our deadline and with our errors.
    async fn by_kube<T>(
        &self,
        action: &str,
        call: impl AsyncFnOnce(kube::Client) -> kube::Result<T>,
    ) -> Result<T> {
        let called =
            tokio::time::timeout(self.timeout, async { call(self.client.current()?).await });
        let late = |error| Error::unreachable(&self.server, action.to_owned(), &error);
        called.await.map_err(late)?.map_err(|error| match error {
            kube::Error::Api(status) => Error {
                action: action.to_owned(),
                cause: Cause::Refused(status.code, status.message),
            },
            error => Error::of_client(&self.client.config, action.to_owned(), &error),
        })
    }

    /// The API groups, without the core group.
    pub async fn groups(&self) -> Result<Vec<APIGroup>> {
        let listed = self.by_kube("discover the cluster's kinds", async |client| {
            client.list_api_groups().await
        });
        Ok(listed.await?.groups)
    }

    /// The kinds at `api_version`; none if that is not served.
    pub async fn resources(&self, api_version: &str) -> Result<Vec<Resource>> {
        // It comes from a manifest, and goes into a URL as it is.
        let is_plain = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || ".-".contains(it))
        };
        let version = api_version
            .parse::<GroupVersion>()
            .ok()
            .filter(|_| api_version.splitn(2, '/').all(is_plain));
        let Some(version) = version else {
            return Ok(Vec::new());
        };
        let discovered = self.by_kube("discover the cluster's kinds", async |client| {
            pinned_group(&client, &version).await
        });
        let Some(group) = crate::absent_if_not_found(discovered.await)? else {
            return Ok(Vec::new());
        };
        let resources = group.versioned_resources(&version.version).into_iter();
        Ok(resources
            .map(|(resource, capabilities)| Resource {
                collection: Address::new(api_version, &resource.plural),
                kind: resource.kind,
                is_namespaced: capabilities.scope == Scope::Namespaced,
                verbs: capabilities.operations,
            })
            .collect())
    }

    /// Starts to watch `collection`. What it returns ends with the next change, or with the watch.
    pub async fn next_change(
        &self,
        collection: &Address,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let resource = ApiResource {
            group: collection.group().to_owned(),
            version: collection
                .api_version
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned(),
            api_version: collection.api_version.clone(),
            kind: String::new(),
            plural: collection.plural.clone(),
        };
        let watch = async |client| {
            let objects = match collection.namespace.as_str() {
                "" => kube::Api::<DynamicObject>::all_with(client, &resource),
                namespace => kube::Api::namespaced_with(client, namespace, &resource),
            };
            let now = objects
                .list_metadata(&ListParams::default().limit(1))
                .await?
                .metadata
                .resource_version;
            objects
                .watch_metadata(
                    &WatchParams::default().disable_bookmarks(),
                    &now.unwrap_or_default(),
                )
                .await
                .map(StreamExt::boxed)
        };
        let mut events = self.by_kube(&format!("watch {collection}"), watch).await?;
        Ok(async move { drop(events.next().await) })
    }
}
