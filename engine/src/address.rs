//! Where an object or a collection is on the API server.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// A collection, in one namespace or in all, or one object of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    /// `group/version`, or `v1`.
    pub api_version: String,
    /// The resource's name in URLs.
    pub plural: String,
    /// Empty outside namespaces, and for all of them.
    pub namespace: String,
    /// Empty for a collection.
    pub name: String,
}

/// Makes `text` one segment of a URL's path, or one value of its query.
pub fn escape(text: &str) -> impl fmt::Display {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b':');
    utf8_percent_encode(
        text,
        if text.bytes().all(|byte| byte == b'.') {
            NON_ALPHANUMERIC
        } else {
            UNSAFE
        },
    )
}

impl Address {
    /// The collection in all namespaces.
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            plural: plural.to_owned(),
            ..Self::default()
        }
    }

    /// A collection of the core group.
    pub fn core(plural: &str) -> Self {
        Self::new("v1", plural)
    }

    /// All CustomResourceDefinitions.
    pub fn crds() -> Self {
        Self::new("apiextensions.k8s.io/v1", "customresourcedefinitions")
    }

    /// All Deployments.
    pub fn deployments() -> Self {
        Self::new("apps/v1", "deployments")
    }

    /// The configurations of mutating and of validating webhooks.
    pub fn webhook_configurations() -> [Self; 2] {
        [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ]
        .map(|plural| Self::new("admissionregistration.k8s.io/v1", plural))
    }

    /// The same in one namespace.
    pub fn within(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.namespace);
        self
    }

    /// One object of the collection.
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// An object of another kind in the same group, version and namespace.
    pub fn sibling(&self, plural: &str, name: &str) -> Self {
        Self {
            plural: plural.to_owned(),
            name: name.to_owned(),
            ..self.clone()
        }
    }

    /// The API group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// The path of its URL.
    pub fn url(&self) -> String {
        let root = if self.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let scope = if self.namespace.is_empty() {
            ""
        } else {
            "namespaces"
        };
        let segments = self.api_version.splitn(2, '/').chain([
            scope,
            &self.namespace,
            &self.plural,
            &self.name,
        ]);
        segments
            .filter(|it| !it.is_empty())
            .fold(format!("/{root}"), |url, segment| {
                format!("{url}/{}", escape(segment))
            })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            plural,
            namespace,
            name,
            ..
        } = self;
        match (namespace.is_empty(), name.is_empty()) {
            (true, true) => write!(out, "{plural}"),
            (true, false) => write!(out, "{plural} {name}"),
            (false, true) => write!(out, "{plural} in {namespace}"),
            (false, false) => write!(out, "{plural} {namespace}/{name}"),
        }
    }
}
