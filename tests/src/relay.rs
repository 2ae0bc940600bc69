//! A way to the API server that a test can cut.

use std::path::PathBuf;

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
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).expect("a port is free");
        let kubeconfig = write_kubeconfig(
            cluster.folder.path(),
            "relayed",
            listener.local_addr().expect("it is bound").port(),
        );
        let server = cluster.api.server().trim_start_matches("https://").to_owned();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let (Ok((mut client, _)), Ok(mut server)) =
                (listener.accept().await, TcpStream::connect(&server).await)
            {
                let _ = (client.set_nodelay(true), server.set_nodelay(true));
                connections
                    .spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
            }
        });
        Self { kubeconfig, task }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}
