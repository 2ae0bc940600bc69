//! What all handlers share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};

use axum::body::Bytes;
use flink_api::Api;
use flink_engine::rules::Rules;
use flink_engine::schema::{Budget, Limits};
use tokio::sync::Semaphore;

use crate::metrics::Metrics;
use crate::server::{Refusal, SMALL};

/// A value that is replaced now and then, and read often.
pub struct Current<T>(RwLock<Arc<T>>);

impl<T> Current<T> {
    pub fn new(value: T) -> Self {
        Self(RwLock::new(Arc::new(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn set(&self, value: T) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(value);
    }
}

/// A budget that ends with the future that holds it: when the client leaves, or at a deadline.
pub struct Attended(Budget);

impl Attended {
    pub fn new(limits: Limits) -> Self {
        Self(Budget::new(limits))
    }

    pub fn budget(&self) -> Budget {
        self.0.clone()
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub struct State {
    pub rules: Current<Rules>,
    /// `None` without credentials.
    pub api: Option<Api>,
    /// The path prefix under which reviews may look up objects. In a cluster, any pod can reach the plain paths,
    /// so there it is random and `None` until the configuration holds it.
    pub trusted_prefix: Current<Option<String>>,
    /// Whether the configuration holds that prefix.
    pub is_managed: bool,
    /// Lets one request a second read the configuration again, for a prefix that another replica just made.
    pub refreshed: tokio::sync::Mutex<Option<tokio::time::Instant>>,
    pub audit: bool,
    pub is_stopping: AtomicBool,
    pub metrics: Metrics,
    /// Bounds the threads that compute for large requests.
    pub heavy: Semaphore,
}

impl State {
    /// Computes off the threads that answer small requests and probes. `None` if `work` panicked.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let state = self.clone();
        // A task of its own keeps the permit for as long as the work runs, even if the client goes away.
        let task = tokio::spawn(async move {
            let _permit = state.heavy.acquire().await.ok()?;
            tokio::task::spawn_blocking(work).await.ok()
        });
        task.await.ok()?
    }

    /// Runs `read` on a body: on the spot if it is small, else like [`Self::compute`].
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        body: Bytes,
        read: impl FnOnce(&[u8]) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let is_small = body.len() <= SMALL;
        let work = move || read(&body).map_err(Refusal::malformed);
        if is_small {
            work()
        } else {
            self.compute(work).await.ok_or_else(Refusal::crashed)?
        }
    }

    /// Takes new rules, unless they are bad: then the last good ones stay.
    pub fn load_rules(&self, origin: &str, bytes: &[u8]) {
        match Rules::parse(origin, bytes) {
            Ok(rules) => {
                self.rules.set(rules);
                self.metrics.rules_valid.set(1);
                tracing::info!(origin, "rules loaded");
            }
            Err(error) => {
                self.metrics.rules_valid.set(0);
                tracing::error!(%error, "rules refused; the last good ones stay in use");
            }
        }
    }
}
