//! `savepoint`, `suspend` and `resume`, and statuses that lie.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, job, patched};
use flink_tests::{Stage, eventually};
use serde_json::json;

#[test]
fn saves_stops_and_resumes_by_name_and_by_label() {
    let labelled = |name| {
        patched(
            &job(name),
            json!({"metadata": {"labels": {"team": "ads"}}, "spec": {"job": {"upgradeMode": "last-state"}}}),
        )
    };
    let (cluster, stage) = Stage::running(
        &apache("1.15.0"),
        &[labelled("a"), labelled("b"), job("other")],
    );
    let before = cluster.get(&address(&job("a")));
    cluster.flink(&["savepoint", "a"]).exits(2).says("--yes");
    cluster
        .flink(&["savepoint", "nothing", "--yes"])
        .exits(2)
        .says("no job nothing");
    cluster
        .flink(&["savepoint", "other/a", "--yes"])
        .exits(2)
        .says("no job a in the namespace other");
    cluster
        .flink(&["savepoint", "default/a", "-n", "other", "--yes"])
        .exits(0)
        .says("default/a: saved");
    cluster
        .flink(&["status", "-l", "a==("])
        .exits(2)
        .says("Give -l a selector");
    let saved = cluster
        .flink(&["savepoint", "flinkdep/a", "--yes", "-o", "json"])
        .exits(0)
        .json();
    assert_eq!(
        (
            &saved[0]["proof"],
            &cluster.get(&address(&job("a")))["metadata"]["generation"]
        ),
        (&json!("flink"), &before["metadata"]["generation"])
    );

    cluster
        .flink(&["suspend", "-l", "team=ads", "--yes"])
        .exits(0)
        .says("default/b: stopped at file:");
    assert_eq!(stage.running_jobs(), ["other"]);
    cluster
        .flink(&["resume", "-A", "-l", "team=ads", "--yes"])
        .exits(0)
        .says("default/a: running from file:");
    ["a", "b"]
        .iter()
        .for_each(|name| stage.assert_state_kept(name));
    assert_eq!(cluster.get(&address(&job("a")))["spec"], before["spec"]);
    cluster
        .flink(&["resume", "a", "--yes"])
        .exits(0)
        .says("already running");
    assert_eq!(
        cluster
            .kubectl(&["flink", "__complete", "suspend", "o"])
            .stdout,
        "other\n:4\n"
    );
}

#[test]
fn stale_and_lying_statuses_never_pass_for_success() {
    let faulty = |fault: &str| patched(&job(fault), fixtures::fault(fault));
    let (cluster, stage) = Stage::running(
        &apache("1.15.0"),
        &[
            job("stale-savepoint"),
            faulty("other-savepoint"),
            faulty("starts-empty"),
            faulty("stop-fails"),
            faulty("half-restored"),
            faulty("statistics-lag"),
        ],
    );
    let run = |verb: &str, name: &str| cluster.flink(&[verb, name, "--yes", "--timeout=5s"]);

    run("suspend", "stop-fails")
        .exits(1)
        .says("could not stop it");
    eventually("the request is withdrawn", || {
        cluster.get(&address(&job("stop-fails")))["spec"] == job("")["spec"]
    });
    assert_eq!(
        (stage.starts("stop-fails"), stage.running_jobs().len()),
        (1, 6)
    );

    run("suspend", "stale-savepoint").exits(0);
    run("resume", "stale-savepoint").exits(0);
    cluster
        .submit(&["apply"], &[faulty("stale-savepoint")])
        .exits(0);
    run("suspend", "stale-savepoint")
        .exits(1)
        .says("no new savepoint")
        .says("left stopped");
    run("resume", "stale-savepoint").exits(1);
    assert_eq!(
        stage.starts("stale-savepoint"),
        2,
        "it must not be started from the stale savepoint"
    );

    run("savepoint", "statistics-lag").exits(0);
    run("suspend", "statistics-lag")
        .exits(0)
        .never_says("weaker proof");

    run("suspend", "other-savepoint")
        .exits(1)
        .says("but Flink stopped it at");
    run("suspend", "starts-empty").exits(0);
    run("resume", "starts-empty")
        .exits(1)
        .says("WITHOUT its state");
    run("suspend", "half-restored").exits(0);
    run("resume", "half-restored")
        .exits(1)
        .says("not all its tasks run");
}

#[test]
fn without_flink_the_proof_is_weaker_and_says_so() {
    let (cluster, stage) = Stage::running(&apache("1.15.0"), &[job("counter")]);
    cluster.patch(
        &address(&job("counter")),
        json!({"spec": {"flinkConfiguration": {"security.ssl.rest.enabled": "true", "rest.port": "1"}}}),
    );
    eventually("the edit is rolled out", || {
        stage.starts("counter") == 2
            && cluster.get(&address(&job("counter")))["status"]["observedGeneration"] == 2
    });
    for verb in ["savepoint", "suspend", "resume"] {
        cluster
            .flink(&[verb, "counter", "--yes"])
            .exits(0)
            .says("weaker proof");
    }
    let snapshots = cluster.list(
        &Address::new("flink.apache.org/v1beta1", "flinkstatesnapshots"),
        "",
    );
    assert_eq!(
        snapshots[0].at(&["spec", "savepoint", "disposeOnDelete"]),
        false
    );
    stage.assert_state_kept("counter");
}

#[test]
fn a_flink_cluster_whose_stop_fails_keeps_running_with_its_settings() {
    let job = patched(
        &fixtures::flink_cluster("counter"),
        fixtures::fault("stop-fails"),
    );
    let (cluster, stage) = Stage::running(&fixtures::spotify("v0.5.9"), std::slice::from_ref(&job));
    cluster
        .flink(&["suspend", "counter", "--yes"])
        .exits(1)
        .says("savepoint failed");
    assert_eq!(
        (
            &cluster.get(&address(&job))["spec"]["job"],
            stage.running_jobs().len()
        ),
        (&job["spec"]["job"], 1)
    );
}

#[test]
fn a_flink_clusters_stale_status_never_passes_for_a_restore() {
    let job = fixtures::flink_cluster("counter");
    let (cluster, stage) = Stage::running(&fixtures::spotify("v0.5.9"), std::slice::from_ref(&job));
    let fault = |fault: &str| cluster.patch(&address(&job), fixtures::fault(fault));
    let owner = fault("operator-stuck");
    let batch_job = |name: &str, owners| {
        let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}});
        let metadata = json!({"name": name, "namespace": "default", "ownerReferences": owners});
        address(&cluster.store(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": pod}})))
    };
    let reference = fixtures::owner_reference(&owner);
    let (old_manager, foreign) = (
        batch_job("counter-jobmanager", json!([reference])),
        batch_job("counter-job-submitter", json!([])),
    );

    cluster.flink(&["suspend", "counter", "--yes"]).exits(0);
    cluster.patch(
        &address(&job),
        json!({"spec": {"jobManager": {"ports": {"ui": 1}}}}),
    );
    cluster
        .flink(&["resume", "counter", "--yes", "--timeout=35s"])
        .exits(1)
        .says("does not show a start from");
    assert!(stage.running_jobs().is_empty());
    assert!(cluster.get(&old_manager).is_null() && !cluster.get(&foreign).is_null());

    fault("");
    cluster
        .flink(&["resume", "counter", "--yes"])
        .exits(0)
        .says("weaker proof");
    stage.assert_state_kept("counter");
}

#[test]
fn a_flink_cluster_resumes_though_its_operator_overwrites_the_savepoint() {
    let job = patched(
        &fixtures::flink_cluster("counter"),
        fixtures::fault("overwrites-status"),
    );
    let (cluster, stage) = Stage::running(&fixtures::spotify("v0.5.9"), std::slice::from_ref(&job));
    for verb in ["suspend", "resume"] {
        cluster
            .flink(&[verb, "counter", "--yes", "--timeout=20s"])
            .exits(0);
    }
    stage.assert_state_kept("counter");
    let status = &cluster.get(&address(&job))["status"]["components"]["job"];
    assert!(
        status["restartCount"] == 1 && status["finalSavepoint"].is_null(),
        "{status}"
    );
}
