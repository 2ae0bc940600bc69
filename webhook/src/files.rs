//! Follows a certificate and rules that are given as files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;

use crate::state::State;

/// Content is compared, since a mounted Secret changes by a swap of links that no file event shows.
const POLL: Duration = Duration::from_secs(1);

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("could not read {}", path.display()))
}

/// Calls `changed` whenever the files' content differs from what it was.
async fn follow<const N: usize, F: Future<Output = ()>>(
    paths: [PathBuf; N],
    mut seen: [Vec<u8>; N],
    changed: impl Fn([Vec<u8>; N]) -> F,
) {
    loop {
        tokio::time::sleep(POLL).await;
        let now: Option<Vec<_>> = paths.iter().map(|path| read(path).ok()).collect();
        if let Some(now) = now
            .and_then(|now| <[_; N]>::try_from(now).ok())
            .filter(|now| *now != seen)
        {
            seen = now.clone();
            changed(now).await;
        }
    }
}

pub async fn certificate(state: &Arc<State>, paths: [PathBuf; 2]) -> anyhow::Result<RustlsConfig> {
    let [certificate, key] = [read(&paths[0])?, read(&paths[1])?];
    let tls = RustlsConfig::from_pem(certificate.clone(), key.clone()).await;
    let tls = tls.with_context(|| {
        format!(
            "{} and {} are not a certificate and its key",
            paths[0].display(),
            paths[1].display()
        )
    })?;
    state
        .metrics
        .certificate_expiry
        .set(flink_certs::expiry(&certificate).unwrap_or_default());
    let (state, served) = (state.clone(), tls.clone());
    tokio::spawn(follow(
        paths,
        [certificate, key],
        move |[certificate, key]| {
            let (state, served) = (state.clone(), served.clone());
            async move { serve(&state, &served, certificate, key).await }
        },
    ));
    Ok(tls)
}

/// Serves another certificate from the next connection on, unless it is bad.
pub async fn serve(state: &State, tls: &RustlsConfig, certificate: Vec<u8>, key: Vec<u8>) {
    let expiry = flink_certs::expiry(&certificate).unwrap_or_default();
    match tls.reload_from_pem(certificate, key).await {
        Ok(()) => {
            state.metrics.certificate_expiry.set(expiry);
            tracing::info!(expiry, "certificate loaded");
        }
        Err(error) => {
            tracing::error!(%error, "certificate refused; the last good one stays in use")
        }
    }
}

pub fn rules(state: &Arc<State>, path: PathBuf) -> anyhow::Result<()> {
    let (name, bytes, state) = (path.display().to_string(), read(&path)?, state.clone());
    state
        .rules
        .set(flink_engine::rules::Rules::parse(&name, &bytes)?);
    tokio::spawn(follow([path], [bytes], move |[bytes]| {
        state.load_rules(&name, &bytes);
        std::future::ready(())
    }));
    Ok(())
}
