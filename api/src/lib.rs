//! A small JSON client for the Kubernetes API, with a deadline on every request and errors that name their object.

mod client;
mod discovery;
mod error;
mod exec;
mod list;
mod observer;
mod operators;
mod typed;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use flink_engine::address::{Address, escape};
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::{Value, json};

pub use self::discovery::Resource;
pub use self::error::{Cause, Error};
pub use self::exec::Printed;
pub use self::list::{Listing, Query};
pub use self::observer::{Exchange, observe};
pub use self::typed::is_held;

/// The result of a request.
pub type Result<T> = std::result::Result<T, Error>;

const JSON: &str = "application/json";
const CONFLICT_RETRIES: usize = 20;

/// Decides, just before each write, whether this process may still write. It may wait to find out.
pub type Fence = Arc<dyn Fn() -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync>;

/// A connection to the API server, or to another server that speaks JSON over TLS.
#[derive(Clone)]
pub struct Api {
    client: Arc<client::Renewing>,
    server: Arc<str>,
    manager: &'static str,
    timeout: Duration,
    dry_run: bool,
    is_strict: bool,
    fence: Option<Fence>,
}

impl Api {
    /// Prepares a connection whose writes are those of the field manager `manager`.
    pub fn new(mut config: kube::Config, manager: &'static str) -> Result<Self> {
        // Only 429 is tried again here. The client would also hide, for minutes, a webhook or a Flink that is down.
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(10)));
        let server: Arc<str> = config.cluster_url.to_string().trim_end_matches('/').into();
        let client = client::Renewing::new(config.clone())
            .map(Arc::new)
            .map_err(|error| Error::of_client(&config, "connect".into(), &error))?;
        Ok(Self {
            client,
            server,
            manager,
            timeout: Duration::from_secs(60),
            dry_run: false,
            is_strict: false,
            fence: None,
        })
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.client.config.default_namespace
    }

    /// The same connection with another deadline for each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// The same connection, whose writes are those of another field manager.
    pub fn as_manager(&self, manager: &'static str) -> Self {
        Self {
            manager,
            ..self.clone()
        }
    }

    /// The same connection, whose writes are checked but not stored.
    pub fn dry(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// The same connection, on which an unknown field is refused instead of dropped, as kubectl has it.
    pub fn strict(&self) -> Self {
        Self {
            is_strict: true,
            ..self.clone()
        }
    }

    /// The same connection, which writes only while `fence` holds.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fence: Some(fence),
            ..self.clone()
        }
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        action: &dyn SyncFn,
    ) -> Result<Vec<u8>> {
        let unreachable =
            |error: &dyn std::error::Error| Error::unreachable(&self.server, action(), error);
        let request = request.body(body).map_err(|error| unreachable(&error))?;
        let fence = self
            .fence
            .as_ref()
            .filter(|_| request.method() != Method::GET);
        let exchange = async {
            loop {
                if let Some(holds) = fence
                    && !holds().await
                {
                    return Err(Error {
                        action: action(),
                        cause: Cause::Fenced,
                    });
                }
                let failed = |error| Error::of_client(&self.client.config, action(), &error);
                let (client, started) = (
                    self.client.current().map_err(failed)?,
                    std::time::Instant::now(),
                );
                let response = client.send(request.clone().map(Into::into)).await;
                observer::tell(
                    &self.server,
                    &request,
                    response.as_ref().ok(),
                    started.elapsed(),
                );
                let (head, body) = response.map_err(failed)?.into_parts();
                let body = body
                    .collect()
                    .await
                    .map_err(|error| unreachable(&error))?
                    .to_bytes();
                match head.status {
                    StatusCode::TOO_MANY_REQUESTS => {
                        let pause = head
                            .headers
                            .get(RETRY_AFTER)
                            .and_then(|it| it.to_str().ok()?.parse().ok());
                        tokio::time::sleep(Duration::from_secs(pause.unwrap_or(1))).await
                    }
                    status if status.is_success() => return Ok(body.into()),
                    status => return Err(Error::refused(action(), status.as_u16(), &body)),
                }
            }
        };
        tokio::time::timeout(self.timeout, exchange)
            .await
            .unwrap_or_else(|_| {
                Err(unreachable(&std::io::Error::other(format!(
                    "no answer within {:?}",
                    self.timeout
                ))))
            })
    }

    async fn json(
        &self,
        request: http::request::Builder,
        body: Option<&Value>,
        action: &dyn SyncFn,
    ) -> Result<Value> {
        let body = body
            .map(|body| body.to_string().into_bytes())
            .unwrap_or_default();
        let answer = self
            .send(request.header(ACCEPT, JSON), body, action)
            .await?;
        serde_json::from_slice(&answer)
            .map_err(|error| Error::unreachable(&self.server, action(), &error))
    }

    /// GETs any path, such as one that the API server passes on to a Service.
    pub async fn get_path(&self, path: &str, action: &str) -> Result<Value> {
        self.json(Request::get(path), None, &|| action.to_owned())
            .await
    }

    /// GETs any path, or POSTs bytes to it, and returns the answer as it came.
    pub async fn exchange(&self, path: &str, body: Option<Vec<u8>>) -> Result<Vec<u8>> {
        let request = if body.is_some() {
            Request::post(path).header(CONTENT_TYPE, JSON)
        } else {
            Request::get(path)
        };
        self.send(request, body.unwrap_or_default(), &|| {
            format!("call {path}")
        })
        .await
    }

    /// POSTs JSON to any path.
    pub async fn post_path(&self, path: &str, body: &Value, action: &str) -> Result<Value> {
        self.json(
            Request::post(path).header(CONTENT_TYPE, JSON),
            Some(body),
            &|| action.to_owned(),
        )
        .await
    }

    /// The object, or `None` if it or its kind doesn't exist.
    pub async fn get(&self, address: &Address) -> Result<Option<Value>> {
        absent_if_not_found(
            self.json(Request::get(address.url()), None, &|| {
                format!("read {address}")
            })
            .await,
        )
    }

    async fn write(
        &self,
        method: Method,
        address: &Address,
        suffix: &str,
        body: &Value,
    ) -> Result<Value> {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let strict = if self.is_strict {
            "&fieldValidation=Strict"
        } else {
            ""
        };
        let url = format!(
            "{}{suffix}?fieldManager={}{dry_run}{strict}",
            address.url(),
            escape(self.manager)
        );
        let (verb, content) = match method {
            Method::PATCH => ("update", "application/merge-patch+json"),
            Method::POST => ("create", JSON),
            _ => ("update", JSON),
        };
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(CONTENT_TYPE, content);
        self.json(request, Some(body), &|| format!("{verb} {address}"))
            .await
    }

    /// Creates `object` in the collection of `address`.
    pub async fn create(&self, address: &Address, object: &Value) -> Result<Value> {
        self.write(Method::POST, &address.clone().named(""), "", object)
            .await
    }

    /// Replaces the object, if it still has `object`'s resourceVersion.
    pub async fn replace(&self, address: &Address, object: &Value) -> Result<Value> {
        self.write(Method::PUT, address, "", object).await
    }

    /// Replaces the status, if the object still has `object`'s resourceVersion.
    pub async fn replace_status(&self, address: &Address, object: &Value) -> Result<Value> {
        self.write(Method::PUT, address, "/status", object).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, address: &Address, patch: &Value) -> Result<Value> {
        self.write(Method::PATCH, address, "", patch).await
    }

    /// Applies a JSON merge patch to the status.
    pub async fn patch_status(&self, address: &Address, patch: &Value) -> Result<Value> {
        self.write(Method::PATCH, address, "/status", patch).await
    }

    /// Reads the object and writes what `change` makes of it, again if someone else wrote in between.
    /// `change` gets `None` if there is no object, and returns `None` to write nothing.
    pub async fn update(
        &self,
        address: &Address,
        mut change: impl FnMut(Option<&Value>) -> Option<Value>,
    ) -> Result<Option<Value>> {
        let mut tries = 0;
        loop {
            let live = self.get(address).await?;
            let written = match (change(live.as_ref()), live) {
                (None, live) => return Ok(live),
                (Some(object), Some(_)) => self.replace(address, &object).await,
                (Some(object), None) => self.create(address, &object).await,
            };
            tries += 1;
            if !(written.as_ref().is_err_and(Error::is_conflict) && tries < CONFLICT_RETRIES) {
                return written.map(Some);
            }
        }
    }

    /// Deletes the object and, in the background, what it owns. Returns whether it existed.
    pub async fn delete(&self, address: &Address) -> Result<bool> {
        self.delete_with(address, json!({"propagationPolicy": "Background"}))
            .await
    }

    /// Deletes a pod with so many seconds of grace. Returns whether it existed.
    pub async fn end(&self, pod: &Address, seconds: u8) -> Result<bool> {
        self.delete_with(pod, json!({"gracePeriodSeconds": seconds}))
            .await
    }

    /// Deletes the object with these DeleteOptions. Returns whether it existed.
    pub async fn delete_with(&self, address: &Address, mut options: Value) -> Result<bool> {
        options["dryRun"] = json!(self.dry_run.then_some(["All"]));
        let request = Request::delete(address.url()).header(CONTENT_TYPE, JSON);
        let deleted = self
            .json(request, Some(&options), &|| format!("delete {address}"))
            .await;
        Ok(absent_if_not_found(deleted)?.is_some())
    }
}

/// Describes a request, only if it fails.
trait SyncFn: Fn() -> String + Sync {}
impl<F: Fn() -> String + Sync> SyncFn for F {}

fn absent_if_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
