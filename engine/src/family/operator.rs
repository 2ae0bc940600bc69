//! An installed operator: which release it is, which jobs it runs, and with which defaults.

use serde_json::Value;

use super::job::filled;
use super::settings::Flat;
use super::{Family, Release};
use crate::address::Address;
use crate::gitops::Owner;
use crate::object::Object;

/// A Deployment that runs an operator that we know.
#[derive(Clone, Debug)]
pub struct Operator {
    /// Its family.
    pub family: Family,
    /// The Deployment.
    pub address: Address,
    /// Its release, if its image's tag or its labels say so.
    pub release: Option<Release>,
    /// Its image.
    pub image: String,
    /// The release that its image's tag reads like.
    pub tagged: Option<Release>,
    /// The release of the chart that it is from.
    pub labelled: Option<Release>,
    /// How many pods it should have.
    pub replicas: u64,
    /// How many are ready.
    pub ready: u64,
    /// Whose rights it runs with.
    pub service_account: String,
    /// The Helm release that claims it. Only that release's Secret shows that the claim is true.
    pub helm_release: Option<String>,
    /// The GitOps tool that applies it.
    pub owner: Option<Owner>,
    watch: Watch,
    /// The sources of the volumes that hold its configuration.
    volumes: Vec<Value>,
    /// `None` until it is read, and if it can't be.
    config: Option<Flat>,
}

/// What only its family can read from an operator's Deployment.
pub(crate) struct Installation {
    /// The release of the chart that it is from.
    pub labelled: Option<Release>,
    pub watch: Watch,
    /// The sources of the volumes that hold its configuration.
    pub volumes: Vec<Value>,
}

/// The objects that an operator takes. What is empty leaves out none.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub(super) namespaces: Vec<String>,
    /// A label selector.
    pub(super) labels: String,
}

impl Watch {
    /// A selector with sets is taken to match.
    fn takes(&self, object: &Value) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key.trim()].as_str();
        let holds = |term: &str| match (
            term.split_once("!="),
            term.split_once('='),
            term.strip_prefix('!'),
        ) {
            (Some((key, value)), ..) => label(key) != Some(value.trim()),
            (_, Some((key, value)), _) => label(key) == Some(value.trim_start_matches('=').trim()),
            (.., Some(key)) => label(key).is_none(),
            _ => term.is_empty() || label(term).is_some(),
        };
        let is_selected =
            self.labels.contains('(') || self.labels.split(',').map(str::trim).all(holds);
        is_selected
            && (self.namespaces.is_empty()
                || self
                    .namespaces
                    .iter()
                    .any(|name| name == object.namespace()))
    }
}

/// The repository and the tag of an image.
pub(super) fn parts_of(image: &str) -> (&str, &str) {
    let named = image.split('@').next().unwrap_or_default();
    named
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((named, ""))
}

impl Operator {
    /// Recognises an operator's Deployment.
    pub fn of(deployment: &Value) -> Option<Self> {
        let pod = deployment.at(&["spec", "template", "spec"]);
        let recognise = |container| {
            Family::ALL.into_iter().find_map(|family| {
                let installation = family.behaviour().recognise(deployment, container)?;
                Some((family, container, installation))
            })
        };
        let containers = pod
            .list(&["containers"])
            .iter()
            .filter(|_| deployment.kind() == "Deployment");
        let (family, container, installation) = containers.into_iter().find_map(recognise)?;
        let image = container.text(&["image"]);
        let (repository, tag) = parts_of(image);
        let tagged = tag.parse().ok();
        let Installation {
            labelled,
            watch,
            volumes,
        } = installation;
        // Some charts tag the image with a commit, and a company numbers its own image as it likes.
        let is_makers = !repository.contains('/')
            || family
                .table()
                .repositories
                .iter()
                .any(|known| repository.ends_with(known));
        let release = match tagged {
            Some(_) if is_makers => tagged,
            _ => labelled.or(tagged.filter(|release| family.has_released(*release))),
        };
        Some(Self {
            family,
            address: Address::deployments()
                .within(deployment.namespace())
                .named(deployment.name()),
            release,
            image: image.to_owned(),
            tagged,
            labelled,
            replicas: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            ready: deployment["status"]["readyReplicas"].as_u64().unwrap_or(0),
            service_account: filled(pod.text(&["serviceAccountName"]))
                .unwrap_or("default".to_owned()),
            helm_release: filled(deployment.annotation("meta.helm.sh/release-name")),
            owner: Owner::of(deployment),
            watch,
            volumes,
            config: None,
        })
    }

    /// The ConfigMaps that hold its configuration.
    pub fn config_maps(&self) -> Vec<Address> {
        let names = self
            .volumes
            .iter()
            .filter_map(|volume| volume["name"].as_str());
        names
            .map(|name| {
                Address::core("configmaps")
                    .within(&self.address.namespace)
                    .named(name)
            })
            .collect()
    }

    /// Reads its configuration, if all of its ConfigMaps are among `found`.
    pub fn configure(&mut self, found: &[Value]) {
        self.config =
            self.family
                .behaviour()
                .read_configuration(&self.volumes, found, &mut self.watch);
    }

    /// Whether it looks for the CRD of `kind` when it starts, and never again.
    pub fn needs_at_start(&self, kind: &str) -> bool {
        let knows = |since| self.release.is_none_or(|release| since <= release);
        self.family
            .table()
            .kinds
            .iter()
            .any(|needed| needed.kind == kind && knows(needed.since))
    }

    /// Whether it may be the one that acts on `object`.
    pub fn watches(&self, object: &Value) -> bool {
        object.group() == self.family.group() && self.watch.takes(object)
    }

    pub(super) fn defaults(
        &self,
        namespace: &str,
        flink_version: Option<(u32, u32)>,
    ) -> Option<Flat> {
        Some(
            self.family
                .behaviour()
                .defaults(self.config.as_ref()?, namespace, flink_version),
        )
    }
}
