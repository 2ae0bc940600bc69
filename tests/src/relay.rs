//! A way to the API server that a test can cut.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::Cluster;
use crate::cluster::RUNTIME;
use crate::control_plane::write_kubeconfig;

/// Passes connections on until it is dropped.
pub struct Relay {
    /// Leads through the relay.
    pub kubeconfig: PathBuf,
    task: JoinHandle<()>,
}

impl Relay {
    /// Opens a relay to `cluster`.
    pub fn to(cluster: &Cluster) -> Self {
        Self::with_delay(cluster, Duration::ZERO)
    }

    /// One that leaves a test time to act between two requests.
    pub fn slow(cluster: &Cluster) -> Self {
        Self::with_delay(cluster, Duration::from_millis(60))
    }

    fn with_delay(cluster: &Cluster, delay: Duration) -> Self {
        let listener = RUNTIME
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .expect("a port is free");
        let kubeconfig = write_kubeconfig(
            cluster.folder.path(),
            "relayed",
            listener.local_addr().expect("it is bound").port(),
        );
        let server = cluster
            .api
            .server()
            .trim_start_matches("https://")
            .to_owned();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let (Ok((client, _)), Ok(server)) =
                (listener.accept().await, TcpStream::connect(&server).await)
            {
                let _ = (client.set_nodelay(true), server.set_nodelay(true));
                let ((from_client, to_client), (from_server, to_server)) =
                    (client.into_split(), server.into_split());
                connections.spawn(pass(from_client, to_server, delay));
                connections.spawn(pass(from_server, to_client, Duration::ZERO));
            }
        });
        Self { kubeconfig, task }
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
) -> std::io::Result<()> {
    let mut bytes = vec![0; 1 << 20];
    while let count @ 1.. = from.read(&mut bytes).await? {
        tokio::time::sleep(delay).await;
        to.write_all(&bytes[..count]).await?;
    }
    Ok(())
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}
