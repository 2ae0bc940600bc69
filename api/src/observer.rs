//! Lets the program see each request that it makes.

use std::sync::OnceLock;
use std::time::Duration;

use http::header::WARNING;
use http::{Method, Request, Response, StatusCode};

/// One request and its answer.
pub struct Exchange<'a> {
    /// The server's URL.
    pub server: &'a str,
    /// The request's method.
    pub method: &'a Method,
    /// Its path and query.
    pub path: String,
    /// The answer's status, if one came.
    pub status: Option<StatusCode>,
    /// What the server warns of.
    pub warnings: Vec<String>,
    /// How long the answer took to begin.
    pub took: Duration,
}

type Observer = Box<dyn Fn(&Exchange<'_>) + Send + Sync>;
static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Has `observer` told of every request from now on, unless another is already.
pub fn observe(observer: impl Fn(&Exchange<'_>) + Send + Sync + 'static) {
    let _ = OBSERVER.set(Box::new(observer));
}

pub(crate) fn tell<B>(
    server: &str,
    request: &Request<Vec<u8>>,
    response: Option<&Response<B>>,
    took: Duration,
) {
    let Some(observer) = OBSERVER.get() else {
        return;
    };
    // The header reads `299 - "text"`.
    let text = |header: &http::HeaderValue| {
        serde_json::from_str(header.to_str().ok()?.splitn(3, ' ').nth(2)?).ok()
    };
    let warnings = response
        .into_iter()
        .flat_map(|it| it.headers().get_all(WARNING))
        .filter_map(text)
        .collect();
    observer(&Exchange {
        server,
        method: request.method(),
        path: request.uri().to_string(),
        status: response.map(Response::status),
        warnings,
        took,
    });
}
