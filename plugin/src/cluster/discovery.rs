//! Where each kind of object lives on this API server.

use std::collections::{BTreeMap, HashMap};

use flink_api::{Api, Resource};
use flink_engine::address::Address;
use flink_engine::crd::Crd;
use flink_engine::object::{Object, remove, set};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use serde_json::Value;

use crate::failure::Result;

pub struct Discovery<'a> {
    api: &'a Api,
    groups: Option<Vec<APIGroup>>,
    resources: HashMap<String, Vec<Resource>>,
}

impl<'a> Discovery<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            groups: None,
            resources: HashMap::new(),
        }
    }

    async fn groups(&mut self) -> Result<&[APIGroup]> {
        let groups = match self.groups.take() {
            Some(groups) => groups,
            None => self.api.groups().await?,
        };
        Ok(self.groups.insert(groups))
    }

    async fn resources(&mut self, api_version: &str) -> Result<&[Resource]> {
        if !self.resources.contains_key(api_version) {
            let resources = self.api.resources(api_version).await?;
            self.resources.insert(api_version.to_owned(), resources);
        }
        Ok(&self.resources[api_version])
    }

    async fn resource(&mut self, api_version: &str, kind: &str) -> Result<Option<&Resource>> {
        Ok(self
            .resources(api_version)
            .await?
            .iter()
            .find(|resource| resource.kind == kind))
    }

    /// The objects of a kind, at the first version by the server's preference that serves them.
    pub async fn collection(&mut self, group: &str, kind: &str) -> Result<Option<Address>> {
        let known = self
            .groups()
            .await?
            .iter()
            .filter(|known| known.name == group);
        for version in known
            .flat_map(|group| group.versions.clone())
            .collect::<Vec<_>>()
        {
            if let Some(resource) = self.resource(&version.group_version, kind).await? {
                return Ok(Some(resource.collection.clone()));
            }
        }
        Ok(None)
    }

    /// Where `object` goes, with its namespace made to fit; `None` if neither the server nor `coming` has its kind.
    pub async fn place(&mut self, object: &mut Value, coming: &[Crd]) -> Result<Option<Address>> {
        let api_version = object.text(&["apiVersion"]).to_owned();
        let (collection, is_namespaced) = match coming.iter().find(|crd| crd.describes(object)) {
            Some(crd) => (Address::new(&api_version, &crd.plural), crd.namespaced),
            None => match self.resource(&api_version, object.kind()).await? {
                Some(resource) => (resource.collection.clone(), resource.is_namespaced),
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
            collection.within(object.namespace()).named(object.name()),
        ))
    }

    /// Every collection whose objects can have owners that we can rewrite.
    pub async fn patchable(&mut self) -> Result<Vec<Address>> {
        let versions = self
            .groups()
            .await?
            .iter()
            .flat_map(|group| &group.versions);
        let mut versions: Vec<_> = versions
            .map(|version| version.group_version.clone())
            .collect();
        versions.push("v1".to_owned());
        let is_patchable = |resource: &&Resource| {
            let can = |verb: &&str| resource.verbs.iter().any(|known| known == verb);
            resource.collection.plural != "events" && ["list", "patch"].iter().all(can)
        };
        // Versions come by preference, and a kind need not be served at the first.
        let mut collections = BTreeMap::new();
        for version in versions {
            // An aggregated API that is down has no children of ours.
            for resource in self
                .resources(&version)
                .await
                .unwrap_or_default()
                .iter()
                .filter(is_patchable)
            {
                let collection = &resource.collection;
                let name = (collection.group().to_owned(), collection.plural.clone());
                collections.entry(name).or_insert(collection.clone());
            }
        }
        Ok(collections.into_values().collect())
    }
}
