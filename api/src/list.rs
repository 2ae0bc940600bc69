//! Lists, one page at a time.

use flink_engine::address::{Address, escape};
use http::Request;
use http::header::ACCEPT;
use serde::Deserialize;
use serde_json::Value;

use crate::{Api, Cause, Error, JSON, Result, absent_if_not_found};

const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Which objects to list, and how.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// A label selector.
    pub labels: &'a str,
    /// Whether their metadata is enough.
    pub metadata_only: bool,
    /// How many to hold at once.
    pub page_size: usize,
}

impl<'a> Query<'a> {
    /// All objects, whole.
    pub const ALL: Self = Self {
        labels: "",
        metadata_only: false,
        page_size: 250,
    };

    /// Whole objects with these labels.
    pub fn labelled(labels: &'a str) -> Self {
        Self {
            labels,
            ..Self::ALL
        }
    }

    /// The same, as metadata.
    pub fn metadata(self) -> Self {
        Self {
            metadata_only: true,
            page_size: 1000,
            ..self
        }
    }
}

/// A list that is being read.
pub struct Listing {
    api: Api,
    address: Address,
    url: String,
    accept: &'static str,
    /// `None` after the last page.
    next: Option<String>,
    may_be_absent: bool,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    kind: String,
    metadata: Position,
    items: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Position {
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl Api {
    /// Starts a list. A kind that doesn't exist has no objects.
    pub fn pages(&self, address: &Address, query: Query<'_>) -> Listing {
        let url = format!(
            "{}?limit={}&labelSelector={}",
            address.url(),
            query.page_size,
            escape(query.labels)
        );
        let accept = if query.metadata_only { METADATA } else { JSON };
        Listing {
            api: self.clone(),
            address: address.clone(),
            url,
            accept,
            next: Some(String::new()),
            may_be_absent: true,
        }
    }

    /// A whole list.
    pub async fn list(&self, address: &Address, query: Query<'_>) -> Result<Vec<Value>> {
        let (mut listing, mut objects) = (self.pages(address, query), Vec::new());
        while let Some(page) = listing.next().await? {
            objects.extend(page);
        }
        Ok(objects)
    }
}

impl Listing {
    /// The same list of a kind that is known to be served, so that "not found" is an error and not "no objects".
    pub fn served(self) -> Self {
        Self {
            may_be_absent: false,
            ..self
        }
    }

    /// The next page. Every object has its `apiVersion` and `kind`, which the server leaves out for built-in kinds.
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        let Some(position) = self.next.take() else {
            return Ok(None);
        };
        let action = || format!("list {}", self.address);
        let from = async |position: &str| {
            let url = format!("{}&continue={}", self.url, escape(position));
            self.api
                .send(
                    Request::get(url).header(ACCEPT, self.accept),
                    Vec::new(),
                    &action,
                )
                .await
        };
        let answer = match from(&position).await {
            Err(Error {
                cause: Cause::Expired(position),
                ..
            }) => from(&position).await,
            answer => answer,
        };
        let answer = if position.is_empty() && self.may_be_absent {
            absent_if_not_found(answer)?
        } else {
            Some(answer?)
        };
        let Some(answer) = answer else {
            return Ok(None);
        };
        let page: Page = serde_json::from_slice(&answer)
            .map_err(|error| Error::unreachable(&self.api.server, action(), &error))?;
        self.next = page.metadata.next.filter(|position| !position.is_empty());
        let mut objects = page.items.unwrap_or_default();
        for object in objects
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .filter(|object| !object.contains_key("kind"))
        {
            object.insert(
                "apiVersion".to_owned(),
                self.address.api_version.as_str().into(),
            );
            object.insert("kind".to_owned(), page.kind.trim_end_matches("List").into());
        }
        Ok(Some(objects))
    }
}
