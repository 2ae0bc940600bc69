//! flink-webhook: thin HTTPS handlers over the engine.
//!
//! `server` routes requests to `admission`, `conversion` and `compatibility`. `files` follows a certificate and
//! rules given as files; `keeper` does the same for a server in a cluster, and arms its configurations.

mod admission;
mod compatibility;
mod conversion;
mod crd_guard;
mod exemptions;
mod files;
mod keeper;
mod metrics;
mod server;
mod state;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Guards Flink operators' CRDs and jobs, converts their objects, and judges CRD changes
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  flink-webhook --listen 127.0.0.1:8443 --tls-cert tls.crt --tls-key tls.key"
)]
struct Options {
    /// The address to serve HTTPS on
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// The serving certificate, in PEM; reloaded when it changes
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        required_unless_present = "manage"
    )]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Rules beyond the built-in ones; reloaded when they change
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Run as installed in a cluster: arm the webhook configurations, read the rules ConfigMap, and without
    /// --tls-cert issue and rotate certificates
    #[arg(long)]
    manage: bool,
    /// Warn instead of denying
    #[arg(long)]
    audit: bool,
}

// One thread answers over 10,000 small reviews a second, and spends nothing on waking others. Large ones leave it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    match server::run(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::from(2)
        }
    }
}
