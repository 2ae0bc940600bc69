//! The plugin connects as kubectl does.

use std::os::unix::fs::PermissionsExt;

use flink_tests::fixtures::{self, apache_crds, job};
use flink_tests::{Cluster, Process, eventually};
use k8s_openapi::jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

/// The cluster's kubeconfig with another user.
fn with_user(cluster: &Cluster, user: Value) -> String {
    let mut config = fixtures::value(&std::fs::read_to_string(&cluster.kubeconfig).unwrap());
    config["users"][0]["user"] = user;
    cluster.file("other-kubeconfig", config.to_string())
}

fn exec_plugin(cluster: &Cluster, script: &str) -> Value {
    let path = cluster.file("exec-plugin", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": path, "interactiveMode": "Never"}})
}

#[test]
fn a_certificate_from_an_exec_plugin_is_renewed() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, authority.pem()).unwrap();
    let cluster = Cluster::with_flags(&format!("--client-ca-file {}", file.path().display()));
    cluster.install(&apache_crds("1.15.0"));
    let credential = |end: i64| {
        let (key, mut subject) = (KeyPair::generate().unwrap(), CertificateParams::default());
        subject.distinguished_name.push(DnType::OrganizationName, "system:masters");
        subject.distinguished_name.push(DnType::CommonName, "someone");
        subject.not_after = rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(end as u64);
        let certificate = subject.signed_by(&key, &authority).unwrap().pem();
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": Timestamp::from_second(end).unwrap()});
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
            .to_string()
    };
    let end = Timestamp::now().as_second() + 8;
    let [short, long] =
        [("short", end), ("long", end + 3600)].map(|(name, end)| cluster.file(name, credential(end)));
    let user = exec_plugin(
        &cluster,
        &format!("if [ $(date +%s) -lt {} ]; then cat {short}; else cat {long}; fi", end - 3),
    );

    let log = cluster.path("status.log");
    let mut command = cluster.command("kubectl-flink");
    let _watch =
        Process::logged(command.args(["status", "-w", "--kubeconfig", &with_user(&cluster, user)]), &log);
    eventually("the first certificate has ended", || Timestamp::now().as_second() > end + 1);
    cluster.store(&job("later"));
    eventually("it still watches", || std::fs::read_to_string(&log).unwrap().contains("default/later"));
}
