//! What the first release stored still opens. The fixture is what it left after `upgrade` from 1.15.0's CRDs to 1.9.0's.

use flink_engine::object::Object;
use flink_tests::Cluster;
use flink_tests::fixtures::{self, address, apache_crds};
use serde_json::json;

use crate::quickly;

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
