//! The plugin connects as kubectl does.

use std::os::unix::fs::PermissionsExt;

use flink_tests::fixtures::{self, apache_crds, job};
use flink_tests::{Cluster, Outcome, Process, eventually};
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
        subject
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        subject
            .distinguished_name
            .push(DnType::CommonName, "someone");
        subject.not_after =
            rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(end as u64);
        let certificate = subject.signed_by(&key, &authority).unwrap().pem();
        let status = json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": Timestamp::from_second(end).unwrap()});
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
            .to_string()
    };
    let end = Timestamp::now().as_second() + 8;
    let [short, long] = [("short", end), ("long", end + 3600)]
        .map(|(name, end)| cluster.file(name, credential(end)));
    let user = exec_plugin(
        &cluster,
        &format!(
            "if [ $(date +%s) -lt {} ]; then cat {short}; else cat {long}; fi",
            end - 3
        ),
    );

    let log = cluster.path("status.log");
    let mut command = cluster.command("kubectl-flink");
    let _watch = Process::logged(
        command.args(["status", "-w", "--kubeconfig", &with_user(&cluster, user)]),
        &log,
    );
    eventually("the first certificate has ended", || {
        Timestamp::now().as_second() > end + 1
    });
    cluster.store(&job("later"));
    eventually("it still watches", || {
        std::fs::read_to_string(&log)
            .unwrap()
            .contains("default/later")
    });
}

#[test]
fn a_list_of_kubeconfigs_skips_what_is_missing_and_never_means_the_pods_cluster() {
    let cluster = Cluster::bare();
    let history = |list: &str| {
        let mut command = cluster.command("kubectl-flink");
        let pod = [
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", "1"),
        ];
        Outcome::of(command.envs(pod).env("KUBECONFIG", list).arg("history"))
    };
    let (missing, empty) = (cluster.path("missing"), cluster.file("empty", ""));
    history(&format!(
        "{}:{empty}::{}",
        missing.display(),
        cluster.kubeconfig.display()
    ))
    .exits(0);
    history(&missing.display().to_string())
        .exits(2)
        .says("there is no kubeconfig at")
        .never_says("pod's own");
    history(&empty).exits(2).says("no context is selected");
}

#[test]
fn flags_mean_what_they_mean_to_kubectl() {
    let cluster = Cluster::bare();
    for flag in ["--as-group=viewers", "--as-uid=7"] {
        cluster
            .flink(&["history", flag])
            .exits(2)
            .says("without a user");
    }
    cluster
        .flink(&["history", "--as=someone"])
        .exits(2)
        .says("someone");
    cluster
        .flink(&["history", "--as=someone", "--as-group=system:masters"])
        .exits(0);
    let unset = [
        "--context=",
        "--kubeconfig=",
        "--namespace=",
        "--as=",
        "--token=",
        "--server=",
    ];
    cluster
        .flink(
            &[
                &[
                    "status",
                    "--cache-dir=/nonexistent",
                    "--disable-compression",
                ],
                &unset[..],
            ]
            .concat(),
        )
        .exits(0);
    cluster
        .flink(&["history", "-v=6"])
        .exits(0)
        .says("GET /api/v1/namespaces/kubectl-flink/secrets")
        .never_says("loopback-administrator");
    cluster
        .flink(&[
            "history",
            "-s",
            cluster.api.server().trim_start_matches("https://"),
        ])
        .exits(1)
        .says("HTTP request to an HTTPS server");

    let ca = format!(
        "--certificate-authority={}",
        cluster.path("api-ca.crt").display()
    );
    let mut without_file = flink_tests::program("kubectl-flink");
    Outcome::of(without_file.args([
        "history",
        "-s",
        cluster.api.server(),
        &ca,
        "--token=loopback-administrator",
    ]))
    .exits(0);

    let mut crds = apache_crds("1.15.0");
    crds[0]["spec"]["versions"][0]["deprecated"] = true.into();
    cluster.install(&crds);
    cluster.flink(&["status"]).exits(0);
    cluster
        .flink(&["status", "--warnings-as-errors"])
        .exits(1)
        .says("is deprecated");
}

#[test]
fn a_fault_in_the_credentials_names_its_cause_and_no_secret() {
    let cluster = Cluster::bare();
    let with = |user| {
        cluster
            .flink(&["history", "--kubeconfig", &with_user(&cluster, user)])
            .exits(2)
            .never_says("hunter2")
    };
    with(exec_plugin(
        &cluster,
        "echo hunter2; echo session expired >&2; exit 3",
    ))
    .says("exec-plugin failed")
    .says("session expired");
    with(exec_plugin(&cluster, "echo 'token: [hunter2'")).says("printed no ExecCredential");
    let absent = json!({"exec": {"command": "no-such-login", "installHint": "Ask the platform team.", "env": [{"name": "KEY", "value": "hunter2"}]}});
    with(fixtures::patched(&exec_plugin(&cluster, ""), absent))
        .says("no-such-login")
        .says("Ask the platform team.");
    let broken = cluster.file(
        "broken",
        "users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n",
    );
    cluster
        .flink(&["history", "--kubeconfig", &broken])
        .exits(2)
        .says("at line 5")
        .never_says("hunter2");
}
