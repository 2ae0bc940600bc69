//! `rehearse` and `inspect` where no pod can run anything. `operators/rehearsal.rs` has them with real Flink.

use std::time::Instant;

use flink_engine::address::Address;
use flink_tests::fixtures::{apache, flink_cluster, job, patched, spotify, value};
use flink_tests::{Cluster, Outcome, Stage, plugin};
use serde_json::Value;

fn rehearse(cluster: &Cluster, job: &Value, change: &str, flags: &[&str]) -> Outcome {
    let file = cluster.manifests("job.yaml", &[patched(job, value(change))]);
    cluster.flink(&[&["rehearse", "-f", &file], flags].concat())
}

fn rules(outcome: &Outcome) -> Vec<Value> {
    let findings = outcome.json()["findings"].as_array().unwrap().clone();
    findings.iter().map(|it| it["rule"].clone()).collect()
}

#[test]
fn what_cannot_be_checked_never_passes_and_blocks_a_move_to_flink_2() {
    let counter = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&counter));
    let check = |change| rehearse(&cluster, &counter, change, &["--yes", "-o", "json"]);
    rehearse(&cluster, &counter, "{}", &[])
        .exits(2)
        .says("Pass --yes");

    let started = Instant::now();
    let unchecked = check("{}").exits(2).says("could not run a command");
    println!("not checked after {:?}", started.elapsed());
    assert_eq!(rules(&unchecked), ["not-rehearsed"]);
    assert_eq!(unchecked.json()["safe"], false);
    assert_eq!(
        rules(&check("spec: {image: 'missing:1'}").exits(1)),
        ["image-not-pulled"]
    );
    assert_eq!(rules(&check("spec: {imago: a}").exits(1)), ["spec-refused"]);

    let flink_2 = "spec: {flinkVersion: v2_1, flinkConfiguration: {state.backend: filesystem}}";
    assert_eq!(
        rules(&check(flink_2).exits(1)),
        [
            "setting-refused",
            "state-unread",
            "not-rehearsed",
            "one-way"
        ]
    );
    let waivers = "waivers: [{rule: not-rehearsed, reason: no pods here}]";
    let waivers = format!("--waivers={}", cluster.file("waivers.yaml", waivers));
    let opted_out = "{metadata: {annotations: {kubectl-flink.dev/rehearse: 'false'}}, spec: {image: 'missing:1'}}";
    rehearse(&cluster, &counter, opted_out, &["--yes", &waivers])
        .exits(0)
        .never_says("saved to");

    cluster
        .flink(&["inspect", "counter", "--yes"])
        .exits(2)
        .says("not checked");
    let pods = Address::core("pods").within("default");
    assert!(
        cluster
            .list(&pods, "kubectl-flink.dev/rehearses")
            .is_empty()
    );
    assert_eq!(stage.starts("counter"), 1);
}

#[test]
fn a_flinkcluster_gets_a_pod_of_its_new_image() {
    let counter = flink_cluster("counter");
    let (cluster, _stage) = Stage::running(&spotify("v0.6.0"), std::slice::from_ref(&counter));
    rehearse(
        &cluster,
        &counter,
        "spec: {image: {name: 'missing:1'}}",
        &["--yes"],
    )
    .exits(1)
    .says("the image missing:1 can't be pulled");
}

#[test]
fn a_file_that_is_no_savepoint_is_not_checked() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("_metadata"), "hunter22").unwrap();
    plugin(&["inspect", folder.path().to_str().unwrap()])
        .exits(2)
        .says("it is not the _metadata of a savepoint")
        .never_says("hunter22");
}
