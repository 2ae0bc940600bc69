//! Our real webhook, outside the cluster.

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::object::Object;
use serde_json::json;

use crate::cluster::RUNTIME;
use crate::control_plane::write_certificate;
use crate::process::free_port;
use crate::{Cluster, Process, eventually};

/// A running `flink-webhook`.
pub struct Webhook {
    /// `None` while it is stopped.
    pub process: Option<Process>,
    /// Where it listens.
    pub port: u16,
    /// A connection to it.
    pub api: Api,
    arguments: Vec<String>,
}

/// Writes a certificate for the server, and returns a connection that trusts only that.
fn with_new_certificate(cluster: &Cluster, port: u16) -> Api {
    write_certificate(cluster.folder.path(), "webhook");
    connect(cluster, port)
}

fn connect(cluster: &Cluster, port: u16) -> Api {
    let mut config = kube::Config::new(
        format!("https://127.0.0.1:{port}")
            .parse()
            .expect("it is a URL"),
    );
    config.root_cert_file = Some(cluster.path("webhook-ca.crt"));
    RUNTIME
        .block_on(async { Api::new(config, "test") })
        .expect("a client can be made")
}

impl Webhook {
    /// Replaces its certificate's files, and trusts only the new one.
    pub fn renew_certificate(&mut self, cluster: &Cluster) {
        self.api = with_new_certificate(cluster, self.port);
    }

    /// Starts a server with credentials for `cluster`, which doesn't know of it.
    pub fn start(cluster: &Cluster, arguments: &[&str]) -> Self {
        let port = free_port();
        let api = with_new_certificate(cluster, port);
        let mut webhook = Self {
            process: None,
            port,
            api,
            arguments: arguments.iter().map(|it| (*it).to_owned()).collect(),
        };
        webhook.restart(cluster);
        webhook
    }

    /// Starts a server, registers it, and waits until the API server calls it. `arguments` go to both programs.
    pub fn install(cluster: &Cluster, arguments: &[&str]) -> Self {
        let webhook = Self::start(cluster, arguments);
        let ca = cluster.path("webhook-ca.crt").display().to_string();
        cluster
            .flink(
                &[
                    &["install", "--url", &webhook.url(), "--ca-file", &ca],
                    arguments,
                ]
                .concat(),
            )
            .exits(0);
        let probe = cluster
            .store(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "probe-"}}));
        eventually("the API server calls the webhook", || {
            let _ = cluster.call(
                cluster
                    .api
                    .dry()
                    .delete(&Address::core("namespaces").named(probe.name())),
            );
            webhook.metrics(cluster).contains("endpoint=\"validate\"")
        });
        webhook
    }

    /// Starts another's server with this one's certificate, as `program PORT CERTIFICATE KEY`.
    pub fn peer(&self, cluster: &Cluster, program: &std::path::Path) -> Self {
        let (port, mut command) = (free_port(), std::process::Command::new(program));
        command
            .current_dir(cluster.folder.path())
            .env("KUBECONFIG", &cluster.kubeconfig);
        command.args([&port.to_string(), "webhook.crt", "webhook.key"]);
        let process = Some(Process::logged(&mut command, &cluster.path("peer.log")));
        eventually("the peer listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self {
            process,
            port,
            api: connect(cluster, port),
            arguments: Vec::new(),
        }
    }

    /// The ID of its process.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it runs").0.id()
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Starts it again at the same address.
    pub fn restart(&mut self, cluster: &Cluster) {
        self.process = None;
        let mut command = cluster.command("flink-webhook");
        command
            .current_dir(cluster.folder.path())
            .args(["--listen", &format!("127.0.0.1:{}", self.port)]);
        command
            .args(["--tls-cert", "webhook.crt", "--tls-key", "webhook.key"])
            .args(&self.arguments);
        self.process = Some(Process::logged(&mut command, &cluster.path("webhook.log")));
        eventually("the webhook is ready", || {
            cluster.call(self.api.get_path("/readyz", "look")).is_ok()
        });
    }

    /// What `/metrics` says.
    pub fn metrics(&self, cluster: &Cluster) -> String {
        String::from_utf8_lossy(
            &cluster
                .call(self.api.exchange("/metrics", None))
                .expect("it answers"),
        )
        .into_owned()
    }

    /// What it has logged.
    pub fn log(&self, cluster: &Cluster) -> String {
        std::fs::read_to_string(cluster.path("webhook.log")).unwrap_or_default()
    }
}
