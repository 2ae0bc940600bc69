//! Listening, routing, limits and shutdown.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, Request, State as Shared};
use axum::http::{HeaderValue, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsAcceptor;
use flink_api::Api;
use flink_engine::guard::hooks::{Audience, Endpoint};
use flink_engine::names;
use flink_engine::rules::Rules;
use http_body_util::BodyExt;
use subtle::ConstantTimeEq;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;

use crate::keeper::Keeper;
use crate::metrics::{self, Metrics};
use crate::state::{Current, State};
use crate::{Options, admission, compatibility, conversion, files};

const MIB: usize = 1 << 20;
/// Up to this size, a request is answered on the spot.
pub const SMALL: usize = 256 << 10;
/// The larger bodies that are held at once, in MiB. Others wait unread.
static LARGE_BODIES: Semaphore = Semaphore::const_new(128);
/// Reviews of CRDs have room of their own, which no flood of the open endpoints can take.
static LARGE_ADMISSIONS: Semaphore = Semaphore::const_new(32);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for the API server to learn that a stopping pod is gone.
const DRAIN: Duration = Duration::from_secs(5);

/// A handler's answer: JSON, and how it went for the metrics.
pub struct Reply {
    pub outcome: &'static str,
    pub body: Body,
}

/// A request that has no answer, with the status and the cause.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn malformed(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }

    pub fn crashed() -> Self {
        Self(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the review failed unexpectedly".to_owned(),
        )
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let is_in_cluster = options.manage || kube::Config::incluster().is_ok();
    let api = kube::Config::infer()
        .await
        .ok()
        .map(|config| Api::new(config, names::WEBHOOK))
        .transpose()?;
    let state = Arc::new(State {
        rules: Current::new(Rules::builtin()),
        trusted_prefix: Current::new((!is_in_cluster).then(String::new)),
        is_managed: options.manage,
        refreshed: Default::default(),
        audit: options.audit,
        is_stopping: AtomicBool::new(false),
        metrics: Metrics::new(),
        heavy: Semaphore::new(2),
        api,
    });
    let reads_rules = options.rules.is_none();
    if let Some(path) = options.rules {
        files::rules(&state, path)?;
    }
    let ca_file = options
        .tls_cert
        .as_ref()
        .map(|certificate| certificate.with_file_name("ca.crt"));
    let mut keeper = options
        .manage
        .then(|| Keeper::new(&state, ca_file, reads_rules))
        .transpose()?;
    let tls = match (options.tls_cert.zip(options.tls_key), &mut keeper) {
        (Some(paths), _) => files::certificate(&state, paths.into()).await?,
        (None, keeper) => {
            keeper
                .as_mut()
                .context("give --tls-cert and --tls-key, or --manage")?
                .first_certificate()
                .await?
        }
    };
    if let Some(mut keeper) = keeper {
        keeper.read_rules().await?;
        tokio::spawn(keeper.run(tls.clone()));
    }

    let listener = listen(options.listen)
        .with_context(|| format!("could not listen on {}", options.listen))?;
    tracing::info!(address = %listener.local_addr()?, looks_up = state.api.is_some(), "listening");
    let handle = axum_server::Handle::new();
    let (mut terminate, stopping, server) = (
        signal(SignalKind::terminate())?,
        state.clone(),
        handle.clone(),
    );
    tokio::spawn(async move {
        terminate.recv().await;
        stopping.is_stopping.store(true, Ordering::Relaxed);
        tokio::time::sleep(if is_in_cluster { DRAIN } else { Duration::ZERO }).await;
        server.graceful_shutdown(Some(Duration::from_secs(15)));
    });
    let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
    let server = axum_server::from_tcp(listener)?
        .acceptor(acceptor)
        .handle(handle)
        .first_request_timeout(BODY_TIMEOUT);
    Ok(server.serve(router(state).into_make_service()).await?)
}

/// `[::]` stands for every address, also where the kernel has no IPv6.
fn listen(address: std::net::SocketAddr) -> std::io::Result<std::net::TcpListener> {
    let fallback = address
        .ip()
        .is_unspecified()
        .then(|| (std::net::Ipv4Addr::UNSPECIFIED, address.port()).into());
    let listener =
        std::net::TcpListener::bind(&*[address].into_iter().chain(fallback).collect::<Vec<_>>())?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn router(state: Arc<State>) -> Router {
    let ready = async |Shared(state): Shared<Arc<State>>| {
        let is_ready = !state.is_stopping.load(Ordering::Relaxed);
        let about = serde_json::json!({"ready": is_ready, "version": env!("CARGO_PKG_VERSION"), "looksUp": state.api.is_some(), "rules": state.rules.get().source_digest()});
        (
            if is_ready {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            },
            axum::Json(about),
        )
    };
    let metrics = async |Shared(state): Shared<Arc<State>>| {
        (
            [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
            state.metrics.text(),
        )
    };
    let reviews = [
        ("/convert", Review::Convert),
        ("/convert/{*rest}", Review::Convert),
        ("/compatibility", Review::Compatibility),
        ("/validate", Review::Validate),
        ("/mutate", Review::Mutate),
        ("/mutate/{*rest}", Review::Mutate),
    ];
    let mut router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    for (path, kind) in reviews {
        let handler = post(move |state, place, request| review(kind, state, place, request));
        router = router
            .route(path, handler.clone())
            .route(&format!("/{{secret}}{path}"), handler);
    }
    router.with_state(state)
}

/// What the server is asked for.
#[derive(Clone, Copy)]
enum Review {
    Convert,
    Compatibility,
    Validate,
    Mutate,
}

/// `place` has the `secret` by which the API server proves who it is, and the `rest` of the path.
async fn review(
    kind: Review,
    Shared(state): Shared<Arc<State>>,
    Path(place): Path<HashMap<String, String>>,
    request: Request,
) -> Response {
    let started = Instant::now();
    let (parts, body) = request.into_parts();
    let prefix = place
        .get("secret")
        .map(|secret| format!("/{secret}"))
        .unwrap_or_default();
    let audience = audience(&state, &prefix).await;
    if !prefix.is_empty() && audience.is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    let for_admissions = if audience.is_some() {
        &LARGE_ADMISSIONS
    } else {
        &LARGE_BODIES
    };
    let (endpoint, limit, room) = match kind {
        Review::Convert => ("convert", 128 * MIB, &LARGE_BODIES),
        Review::Compatibility => ("compatibility", 32 * MIB, &LARGE_BODIES),
        Review::Validate => ("validate", 8 * MIB, for_admissions),
        Review::Mutate => ("mutate", 8 * MIB, for_admissions),
    };
    let rest: Vec<_> = place
        .get("rest")
        .map(|rest| rest.split('/').collect())
        .unwrap_or_default();
    let reply = async {
        let too_slow = |_| {
            Refusal(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive in time".to_owned(),
            )
        };
        let (body, _room) = tokio::time::timeout(BODY_TIMEOUT, read(body, limit, room))
            .await
            .map_err(too_slow)??;
        match kind {
            Review::Convert => conversion::convert(&state, body, &rest).await,
            Review::Compatibility => compatibility::judge(&state, body).await,
            Review::Validate => admission::validate(&state, body, audience).await,
            Review::Mutate => admission::mutate(&state, body, audience, &rest).await,
        }
    };
    let reply = reply.await;
    let outcome = reply.as_ref().map_or("refused", |reply| reply.outcome);
    state
        .metrics
        .reviews
        .get_or_create(&[("endpoint", endpoint), ("outcome", outcome)])
        .inc();
    state
        .metrics
        .seconds
        .get_or_create(&[("endpoint", endpoint)])
        .observe(started.elapsed().as_secs_f64());
    let mut response = match reply {
        Ok(reply) => ([(header::CONTENT_TYPE, "application/json")], reply.body).into_response(),
        Err(Refusal(status, cause)) => {
            (status, axum::Json(serde_json::json!({"message": cause}))).into_response()
        }
    };
    // The API server would otherwise keep the connection, and might write to it just as we close it.
    if state.is_stopping.load(Ordering::Relaxed) && parts.version == Version::HTTP_11 {
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Reads a body. A large one takes room for what has arrived, so a client that only promises one holds none.
async fn read(
    mut body: Body,
    limit: usize,
    room: &Semaphore,
) -> Result<(Bytes, Option<tokio::sync::SemaphorePermit<'_>>), Refusal> {
    let too_large = || {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over the limit of {} MiB", limit / MIB),
        )
    };
    let promised = body
        .size_hint()
        .exact()
        .map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    if promised.is_some_and(|size| size > limit) {
        return Err(too_large());
    }
    let (mut bytes, mut held) = (
        Vec::with_capacity(promised.unwrap_or(0).min(SMALL)),
        None::<tokio::sync::SemaphorePermit<'_>>,
    );
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(Refusal::malformed)?.into_data() else {
            continue;
        };
        let size = bytes.len() + data.len();
        if size > limit {
            return Err(too_large());
        }
        let lacking = if size > SMALL { size.div_ceil(MIB) } else { 0 }
            - held.as_ref().map_or(0, |it| it.num_permits());
        if lacking > 0 {
            // Waiting here while holding some could deadlock, so the client is told to try again.
            let more = room.try_acquire_many(lacking as u32).map_err(|_| {
                Refusal(
                    StatusCode::TOO_MANY_REQUESTS,
                    "too many large requests at once".to_owned(),
                )
            })?;
            match &mut held {
                Some(held) => held.merge(more),
                None => held = Some(more),
            }
            bytes.reserve_exact(promised.unwrap_or(0).saturating_sub(bytes.len()));
        }
        bytes.extend_from_slice(&data);
    }
    Ok((bytes.into(), held))
}

/// Whose secret path `prefix` is, if anyone's.
async fn audience(state: &State, prefix: &str) -> Option<Audience> {
    let known = || {
        let first = state.trusted_prefix.get();
        let first = first.as_deref()?;
        Audience::ALL
            .into_iter()
            .find(|it| it.prefix(first).as_bytes().ct_eq(prefix.as_bytes()).into())
    };
    let is_known = || known().is_some();
    if let (false, true, Some(api)) = (
        prefix.is_empty() || is_known(),
        state.is_managed,
        &state.api,
    ) {
        let mut refreshed = state.refreshed.lock().await;
        if !is_known() && refreshed.is_none_or(|at| at.elapsed() > Duration::from_millis(200)) {
            if let Ok(Some(configuration)) = api.get(&names::guard_configuration()).await {
                state.trusted_prefix.set(
                    Endpoint::of(&configuration)
                        .map(|it| it.prefix)
                        .filter(|it| !it.is_empty()),
                );
            }
            *refreshed = Some(tokio::time::Instant::now());
        }
    }
    known()
}
