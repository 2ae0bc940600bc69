//! What the first release stored still opens. `format-1.json` is what it left after `upgrade` from 1.15.0's CRDs to 1.9.0's.

use std::io::Write;

use base64::prelude::*;
use flate2::write::GzEncoder;
use flink_engine::names;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache_crds};
use flink_tests::{Cluster, Stage};
use serde_json::{Value, json};

use crate::incidents::{act, both_families};
use crate::quickly;
use crate::rollout::running_image;

#[test]
fn its_journal_backup_and_stash_take_a_job_back() {
    let cluster = Cluster::bare();
    cluster.install(&apache_crds("1.9.0"));
    cluster
        .kubectl(&["create", "namespace", "kubectl-flink"])
        .exits(0);
    let stored = fixtures::parse(include_str!("../fixtures/format-1.json"));
    stored.iter().for_each(|object| drop(cluster.store(object)));
    let job = stored
        .iter()
        .find(|object| object.kind() == "FlinkDeployment")
        .unwrap();
    assert_eq!(
        job["spec"]["flinkConfiguration"]["heartbeat.interval"],
        "5s"
    );

    assert_eq!(
        cluster.flink(&["history", "-o", "json"]).exits(0).json()[0]["state"],
        "done"
    );
    let backup = fixtures::value(&cluster.flink(&["history", "1", "--backup"]).exits(0).stdout);
    assert_eq!(
        backup["spec"]["flinkConfiguration"]["heartbeat"],
        json!({"interval": "5s"})
    );
    cluster.flink(&quickly(&["rollback"])).exits(0);
    let back = cluster.get(&address(job));
    assert_eq!(
        [&back["spec"], &back["status"]],
        [&backup["spec"], &backup["status"]]
    );
}

/// A cluster as the first release left it when it was killed in `run`, with the job stopped.
///
/// `format-1-killed.json` has its Secrets, unpacked, and the job's ticket. `JOB-UID` stands for the job's UID.
fn killed_in(run: &str, release: &[Value], job: &Value) -> (Cluster, Stage) {
    let (cluster, stage) = Stage::running(release, std::slice::from_ref(job));
    // The scripted Flink numbers its savepoints, and an upgrade has taken one for safety.
    if run == "upgrade" {
        cluster.flink(&["savepoint", "counter", "--yes"]).exits(0);
    }
    cluster.flink(&["suspend", "counter", "--yes"]).exits(0);
    cluster
        .kubectl(&["create", "namespace", names::NAMESPACE])
        .exits(0);
    let left = include_str!("../fixtures/format-1-killed.json")
        .replace("JOB-UID", cluster.get(&address(job)).uid());
    let left = serde_json::from_str::<Value>(&left).unwrap()[job.kind()][run].take();
    for mut secret in left.list(&["secrets"]).iter().cloned() {
        let mut packed = GzEncoder::new(Vec::new(), Default::default());
        packed
            .write_all(secret["data"].to_string().as_bytes())
            .unwrap();
        secret["data"] = json!({"json.gz": BASE64_STANDARD.encode(packed.finish().unwrap())});
        cluster.store(&secret);
    }
    cluster.patch(
        &address(job),
        json!({"metadata": {"annotations": {names::STOPPED: left["ticket"]}}}),
    );
    cluster
        .flink(&["status"])
        .says("unfinished")
        .says("The job default/counter is stopped");
    (cluster, stage)
}

#[test]
fn a_rollout_that_it_left_is_finished_or_aborted() {
    for (release, job) in both_families() {
        for (way_out, image) in [("promote", "new"), ("abort", "flink:1.20.3")] {
            let (cluster, stage) = killed_in("rollout", &release, &job);
            act(&cluster, &["rollout", way_out, "counter"]).exits(0);
            assert_eq!(running_image(&cluster, &stage, &job), image);
            stage.assert_state_kept("counter");
            cluster.flink(&["status"]).exits(0).never_says("unfinished");
        }
    }
}

#[test]
fn an_upgrade_that_it_left_is_rolled_back() {
    let job = fixtures::first_job("counter");
    let (cluster, stage) = killed_in("upgrade", &fixtures::apache("0.1.0"), &job);
    act(&cluster, &["rollback"]).exits(0);
    assert_eq!(stage.running_jobs(), ["counter"]);
    stage.assert_state_kept("counter");
}
