//! Upgrades that can't run, and the rights that are enough for one.

use flink_engine::object::Object;
use flink_tests::fixtures::{self, apache, job, patched};
use flink_tests::{Cluster, Stage, Webhook, plugin};
use serde_json::json;

use crate::quickly;

#[test]
fn what_cannot_run_says_why_and_writes_nothing() {
    let cluster = Cluster::bare();
    cluster.install(&apache("1.14.0"));
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));
    let mut webhook = Webhook::install(&cluster, &[]);
    cluster
        .kubectl(&[
            "create",
            "clusterrole",
            "reader",
            "--verb=get,list",
            "--resource=*.*",
        ])
        .exits(0);
    cluster
        .kubectl(&[
            "create",
            "clusterrolebinding",
            "reader",
            "--clusterrole=reader",
            "--user=reader",
        ])
        .exits(0);
    let before = cluster.versions();
    let fails = |outcome: flink_tests::Outcome, cause: &str, next: &str| {
        let outcome = outcome.exits(2).says(cause).says(next);
        assert_eq!(
            (
                outcome.stderr.matches("error:").count(),
                outcome.stdout.as_str()
            ),
            (1, ""),
            "{outcome}"
        );
    };
    let upgrade =
        |flags: &[&str]| cluster.flink(&[&["upgrade", "--yes", "-f", &file], flags].concat());
    fails(
        plugin(&["upgrade", "-f", &file, "--yes"]),
        "no cluster",
        "KUBECONFIG",
    );
    fails(
        upgrade(&["--server", "https://127.0.0.1:1"]),
        "refused",
        "cluster is up",
    );
    let a_job = cluster.manifests("job.yaml", &[job("a")]);
    fails(
        cluster.flink(&["upgrade", "--yes", "-f", &a_job]),
        "no CRD and no operator",
        "rollout",
    );
    let elsewhere = cluster.file(
        "elsewhere.yaml",
        fixtures::yaml(&apache("1.15.0")).replace("namespace: flink-operator", "namespace: absent"),
    );
    let refusal = cluster
        .flink(&["upgrade", "--yes", "-f", &elsewhere])
        .exits(1);
    assert_eq!(
        refusal
            .stdout
            .matches("Namespace absent does not exist")
            .count(),
        1,
        "{refusal}"
    );
    fails(upgrade(&["--token", "wrong"]), "Unauthorized", "Log in");
    fails(
        upgrade(&["--as", "nobody"]),
        "cannot list",
        "Ask for this right",
    );
    fails(upgrade(&["--as", "reader"]), "cannot update", "this right");
    fails(
        upgrade(&["-f", &cluster.file("values.yaml", "replicas: 1\n")]),
        "not a Kubernetes manifest",
        "Correct the file",
    );
    cluster
        .flink(&["check", "-f", &file, "--as", "reader"])
        .exits(0)
        .says("you may not update customresourcedefinitions");
    webhook.process = None;
    fails(
        upgrade(&[]),
        "the webhook does not answer",
        "kubectl flink uninstall",
    );
    assert_eq!(cluster.versions(), before);

    cluster.flink(&["uninstall"]).exits(0);
    let elsewhere: Vec<_> = apache("1.15.0")
        .iter()
        .map(|it| {
            if it.kind() == "Deployment" {
                patched(it, json!({"metadata": {"name": "second"}}))
            } else {
                it.clone()
            }
        })
        .collect();
    cluster
        .flink(&[
            "upgrade",
            "--yes",
            "-f",
            &cluster.manifests("second.yaml", &elsewhere),
        ])
        .exits(1)
        .says("No webhook is installed")
        .says("second-operator");
}

#[test]
fn the_shipped_roles_are_enough() {
    let (cluster, stage) = Stage::running(&apache("0.1.0"), &[fixtures::first_job("counter")]);
    cluster
        .kubectl(&[
            "apply",
            "-k",
            &flink_tests::repository()
                .join("manifests/roles")
                .display()
                .to_string(),
        ])
        .exits(0);
    for role in ["planner", "upgrader"] {
        let (name, user) = (format!("kubectl-flink-{role}"), format!("--user={role}"));
        cluster
            .kubectl(&[
                "create",
                "clusterrolebinding",
                role,
                &format!("--clusterrole={name}"),
                &user,
            ])
            .exits(0);
        for namespace in ["kubectl-flink", "flink-operator"] {
            cluster
                .kubectl(&[
                    "-n",
                    namespace,
                    "create",
                    "rolebinding",
                    role,
                    &format!("--clusterrole={name}-secrets"),
                    &user,
                ])
                .exits(0);
        }
    }
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));
    let plan = cluster
        .flink(&[
            "upgrade",
            "-f",
            &file,
            "--dry-run",
            "-o",
            "json",
            "--as",
            "planner",
        ])
        .exits(0)
        .json();
    cluster.flink(&["status", "-A", "--as", "planner"]).exits(0);
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--as", "planner"]))
        .exits(2);
    cluster
        .flink(&[
            "upgrade",
            "-f",
            &file,
            "--settle=0s",
            "--approve",
            plan.text(&["digest"]),
            "--as",
            "upgrader",
        ])
        .exits(0)
        .never_says("right-lacking");
    stage.assert_state_kept("counter");
    cluster
        .flink(&quickly(&["rollback", "--as", "upgrader"]))
        .exits(0);
}
