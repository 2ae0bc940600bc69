//! The control-plane tier: etcd, kube-apiserver and kube-controller-manager on loopback, without root.

use std::path::Path;

use flink_certs::Identity;
use flink_engine::address::Address;
use serde_json::json;

use crate::cluster::{RUNTIME, connect};
use crate::process::free_port;
use crate::tools::KUBERNETES;
use crate::{Cluster, Process, program, within};

const TOKEN: &str = "loopback-administrator";
const CONTROLLERS: &str = "deployment,replicaset,garbagecollector,namespace,serviceaccount,endpoint,endpointslice,resourcequota";

/// Writes a certificate for loopback as `NAME.crt`, `NAME.key` and `NAME-ca.crt`.
pub(crate) fn write_certificate(folder: &Path, name: &str) {
    let now = std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("it is after 1970")
        .as_secs() as i64;
    let identity = Identity::issue(&["127.0.0.1".to_owned(), "localhost".to_owned()], now)
        .expect("a certificate can be made");
    for (suffix, content) in [
        ("-ca.crt", identity.ca),
        (".key", identity.key),
        (".crt", identity.certificate),
    ] {
        std::fs::write(folder.join(format!("{name}{suffix}")), content)
            .expect("the folder is writable");
    }
}

pub(crate) fn write_kubeconfig(folder: &Path, name: &str, port: u16) -> std::path::PathBuf {
    let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": folder.join("api-ca.crt")});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": TOKEN}}],
    });
    std::fs::write(folder.join(name), config.to_string()).expect("the folder is writable");
    folder.join(name)
}

fn start(folder: &Path, name: &str, arguments: &str) -> Process {
    assert!(
        KUBERNETES.join(name).exists(),
        "{name} is not in {}",
        KUBERNETES.display()
    );
    Process::logged(
        program(name)
            .current_dir(folder)
            .args(arguments.split_whitespace()),
        &folder.join(format!("{name}.log")),
    )
}

impl Cluster {
    /// Starts the controllers for Deployments, Services and garbage collection. The last learns of later CRDs slowly.
    pub fn and_controllers(self) -> Self {
        let arguments = format!(
            "--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --controllers {CONTROLLERS} --kube-api-qps 200 --kube-api-burst 400"
        );
        let controllers = start(self.folder.path(), "kube-controller-manager", &arguments);
        Self {
            _parts: Box::new((controllers, self._parts)),
            ..self
        }
    }

    /// Starts an API server with no controllers.
    pub fn bare() -> Self {
        Self::with_flags("")
    }

    /// The same with more flags for the API server.
    pub fn with_flags(flags: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("kubectl-flink-")
            .tempdir()
            .expect("a folder can be made");
        let (path, [client, peer, port]) = (folder.path(), [(); 3].map(|()| free_port()));
        write_certificate(path, "api");
        std::fs::write(
            path.join("tokens"),
            format!("{TOKEN},admin,1,system:masters\n"),
        )
        .expect("the folder is writable");
        // All that the API server sends to pods and Services goes to this socket, where a Stage answers.
        let egress = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": [
            {"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": path.join("pods.sock")}}}},
        ]});
        std::fs::write(path.join("egress.json"), egress.to_string())
            .expect("the folder is writable");

        let (client, peer) = (
            format!("http://127.0.0.1:{client}"),
            format!("http://127.0.0.1:{peer}"),
        );
        let etcd = format!(
            "--data-dir etcd --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer} --unsafe-no-fsync"
        );
        // This etcd is too old for streaming lists.
        let api_server = format!(
            "--etcd-servers {client} --bind-address 127.0.0.1 --secure-port {port} --advertise-address 192.0.2.1
             --endpoint-reconciler-type none --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens
             --service-account-key-file api.crt --service-account-signing-key-file api.key --service-account-issuer https://localhost
             --service-cluster-ip-range 198.18.0.0/16 --authorization-mode RBAC --egress-selector-config-file egress.json
             --disable-admission-plugins ServiceAccount --feature-gates WatchList=false {flags}"
        );
        let mut parts = vec![
            start(path, "etcd", &etcd),
            start(path, "kube-apiserver", &api_server),
        ];
        let kubeconfig = write_kubeconfig(path, "kubeconfig", port);
        let api = connect(&kubeconfig);
        within(120, "the API server is ready", || {
            let log =
                || std::fs::read_to_string(path.join("kube-apiserver.log")).unwrap_or_default();
            assert!(
                parts
                    .iter_mut()
                    .all(|part| matches!(part.0.try_wait(), Ok(None))),
                "etcd or the API server ended: {}",
                log()
            );
            let last_role = Address::new("rbac.authorization.k8s.io/v1", "rolebindings")
                .within("kube-public")
                .named("system:controller:bootstrap-signer");
            [Address::core("namespaces").named("default"), last_role]
                .iter()
                .try_for_each(|it| RUNTIME.block_on(api.get(it)).ok().flatten().map(drop))
        });
        Self {
            api,
            kubeconfig,
            _parts: Box::new(parts),
            folder,
        }
    }
}
