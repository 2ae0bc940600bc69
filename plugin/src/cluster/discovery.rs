//! Where each kind of object lives on this API server.

use std::collections::{BTreeMap, HashMap};

use flink_api::Api;
use flink_engine::address::{Address, escape};
use flink_engine::crd::Crd;
use flink_engine::object::{Object, remove, set};
use serde_json::Value;

use crate::failure::Result;

pub struct Discovery<'a> {
    api: &'a Api,
    resources: HashMap<String, Vec<Value>>,
}

async fn optional(api: &Api, path: &str) -> Result<Value> {
    match api.get_path(path, "discover the cluster's kinds").await {
        Err(error) if error.code() == Some(404) => Ok(Value::Null),
        other => Ok(other?),
    }
}

/// The `group/version` that the server prefers for a group, if it has the group.
pub async fn preferred(api: &Api, group: &str) -> Result<Option<String>> {
    let group = optional(api, &format!("/apis/{}", escape(group))).await?;
    Ok(group["preferredVersion"]["groupVersion"]
        .as_str()
        .map(str::to_owned))
}

impl<'a> Discovery<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            resources: HashMap::new(),
        }
    }

    async fn resources(&mut self, api_version: &str) -> Result<&[Value]> {
        if !self.resources.contains_key(api_version) {
            let listed = optional(self.api, &Address::new(api_version, "").url()).await?;
            let whole = listed
                .list(&["resources"])
                .iter()
                .filter(|resource| !resource.text(&["name"]).contains('/'));
            self.resources
                .insert(api_version.to_owned(), whole.cloned().collect());
        }
        Ok(&self.resources[api_version])
    }

    /// Where `object` goes, with its namespace made to fit; `None` if neither the server nor `coming` has its kind.
    pub async fn place(&mut self, object: &mut Value, coming: &[Crd]) -> Result<Option<Address>> {
        let api_version = object.text(&["apiVersion"]).to_owned();
        let (plural, is_namespaced) = match coming.iter().find(|crd| crd.describes(object)) {
            Some(crd) => (crd.plural.clone(), crd.namespaced),
            None => match self
                .resources(&api_version)
                .await?
                .iter()
                .find(|resource| resource.kind() == object.kind())
            {
                Some(resource) => (
                    resource.text(&["name"]).to_owned(),
                    resource["namespaced"] == true,
                ),
                None => return Ok(None),
            },
        };
        if !is_namespaced {
            remove(object, &["metadata", "namespace"]);
        } else if object.namespace().is_empty() {
            set(
                object,
                &["metadata", "namespace"],
                self.api.default_namespace(),
            );
        }
        Ok(Some(
            Address::new(&api_version, &plural)
                .within(object.namespace())
                .named(object.name()),
        ))
    }

    /// Every collection whose objects can have owners that we can rewrite.
    pub async fn patchable(&mut self) -> Result<Vec<Address>> {
        let groups = optional(self.api, "/apis").await?;
        let versions = groups
            .list(&["groups"])
            .iter()
            .flat_map(|group| group.list(&["versions"]));
        let can = |resource: &&Value| {
            resource["name"] != "events"
                && ["list", "patch"]
                    .iter()
                    .all(|verb| resource.texts(&["verbs"]).contains(verb))
        };
        // Versions come by preference, and a kind need not be served at the first.
        let mut collections = BTreeMap::new();
        for version in versions.map(|it| it.text(&["groupVersion"])).chain(["v1"]) {
            // An aggregated API that is down has no children of ours.
            for resource in self
                .resources(version)
                .await
                .unwrap_or_default()
                .iter()
                .filter(can)
            {
                let collection = Address::new(version, resource.text(&["name"]));
                collections
                    .entry((collection.group().to_owned(), collection.plural.clone()))
                    .or_insert(collection);
            }
        }
        Ok(collections.into_values().collect())
    }
}
