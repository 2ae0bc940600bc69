//! What stashes and conversions keep over several upgrades and rollbacks.

use flink_engine::address::Address;
use flink_engine::object::{Object, set};
use flink_tests::fixtures::{self, address, apache_crds, patched, reconciled, value};
use flink_tests::{Cluster, Webhook, eventually};
use serde_json::{Value, json};

use crate::stored_data::{holding, loom, looms};
use crate::{quickly, upgrade_to};

/// A job that 1.9 can run too.
fn job(name: &str) -> Value {
    patched(
        &fixtures::job(name),
        json!({"spec": {"flinkVersion": "v1_19"}}),
    )
}

fn at_1_15(objects: &[Value]) -> Cluster {
    let cluster = Cluster::bare();
    cluster.install(&apache_crds("1.15.0"));
    objects
        .iter()
        .for_each(|object| drop(cluster.store(object)));
    cluster
}

fn nested(name: &str) -> Value {
    let mut job = job(name);
    let settings = "{heartbeat: {interval: 5s, timeout: 9s}, web: {submit: {enable: 'false'}}}";
    json_patch::merge(&mut job["spec"]["flinkConfiguration"], &value(settings));
    job
}

#[test]
fn the_status_stash_returns_whole_or_not_at_all() {
    let mut stopped = reconciled(
        &patched(&job("a"), value("spec: {job: {state: suspended}}")),
        "FINISHED",
        None,
    );
    let savepoints = "{upgradeSavepointPath: 's3://b/new', savepointInfo: {lastSavepoint: {location: 's3://b/old', timeStamp: 5}}}";
    json_patch::merge(&mut stopped["status"]["jobStatus"], &value(savepoints));
    let cluster = at_1_15(std::slice::from_ref(&stopped));
    upgrade_to(&cluster, &apache_crds("1.9.0"), &[]).exits(0);
    cluster
        .call(cluster.api.patch_status(
            &address(&stopped),
            &value("status: {jobStatus: {jobId: other}}"),
        ))
        .unwrap();
    cluster.flink(&quickly(&["rollback"])).exits(0);
    let job = flink_engine::family::Job::of(&cluster.get(&address(&stopped))).unwrap();
    assert_eq!(job.last_savepoint.as_deref(), Some("s3://b/new"));
}

#[test]
fn the_stash_never_beats_an_edit_of_nested_configuration() {
    let cluster = at_1_15(&[nested("edited"), nested("cut")]);
    upgrade_to(&cluster, &apache_crds("1.9.0"), &[]).exits(0);
    for (name, interval) in [("edited", json!("60s")), ("cut", Value::Null)] {
        cluster.patch(
            &address(&job(name)),
            json!({"spec": {"flinkConfiguration": {"heartbeat.interval": interval}}}),
        );
    }
    cluster.flink(&quickly(&["rollback"])).exits(0);
    for (name, interval) in [("edited", json!("60s")), ("cut", Value::Null)] {
        let settings = cluster.get(&address(&job(name)))["spec"]["flinkConfiguration"].take();
        assert_eq!(
            [
                &settings["heartbeat"],
                &settings["heartbeat.interval"],
                &settings["heartbeat.timeout"]
            ],
            [&Value::Null, &interval, &json!("9s")]
        );
        assert_eq!(settings["web"]["submit"]["enable"], "false");
    }
}

#[test]
fn an_apply_still_removes_a_setting_after_there_and_back() {
    let cluster = at_1_15(&[]);
    let ways: [(&str, &[&str]); 2] = [
        ("server", &["apply", "--server-side"]),
        ("client", &["apply"]),
    ];
    ways.iter()
        .for_each(|(name, apply)| drop(cluster.submit(apply, &[nested(name)]).exits(0)));
    upgrade_to(&cluster, &apache_crds("1.9.0"), &[]).exits(0);
    cluster.flink(&quickly(&["rollback"])).exits(0);
    for (name, apply) in ways {
        let mut next = job(name);
        set(
            &mut next,
            &["spec", "flinkConfiguration", "heartbeat", "timeout"],
            "9s",
        );
        cluster.submit(apply, std::slice::from_ref(&next)).exits(0);
        assert_eq!(
            cluster.get(&address(&next))["spec"]["flinkConfiguration"],
            next["spec"]["flinkConfiguration"],
            "{name}"
        );
    }
}

#[test]
fn a_second_upgrade_and_its_rollback_keep_the_first_conversion() {
    let cluster = holding(
        &looms(&[("v1", "{width: TEXT, yarn: TEXT}")]),
        &loom("v1", "{width: wide, yarn: silk}"),
    );
    let first = "{crd: looms.mill.example, from: v1, to: v2, steps: [{move: {from: .spec.width, to: .spec.span}}]}";
    let second = "{crd: looms.mill.example, from: v2, to: v2, steps: [{move: {from: .spec.yarn, to: .spec.thread}}]}";
    let rules = |name, links: &str| cluster.file(name, format!("conversions: [{links}]"));
    let _webhook = Webhook::install(
        &cluster,
        &[
            "--rules",
            &rules("both.yaml", &format!("{first}, {second}")),
        ],
    );
    let applies = |version, spec, stored| {
        let manifest = patched(&loom(version, spec), json!({"metadata": {"name": "south"}}));
        eventually("the manifest applies", || {
            cluster
                .submit(&["create"], std::slice::from_ref(&manifest))
                .code
                == Some(0)
        });
        let address = address(&loom("v2", "{}")).named("south");
        assert_eq!(cluster.get(&address)["spec"], value(stored));
        cluster.call(cluster.api.delete(&address)).unwrap();
    };
    upgrade_to(
        &cluster,
        &[looms(&[("v2", "{span: TEXT, yarn: TEXT}")])],
        &["--rules", &rules("first.yaml", first)],
    )
    .exits(0);
    let upgraded = upgrade_to(
        &cluster,
        &[looms(&[("v2", "{span: TEXT, thread: TEXT}")])],
        &["--rules", &rules("second.yaml", second)],
    );
    upgraded
        .exits(0)
        .says("manifests at v1 are converted on apply");
    applies("v1", "{width: a, yarn: b}", "{span: a, thread: b}");
    applies("v2", "{span: a, yarn: b}", "{span: a, thread: b}");

    cluster.flink(&quickly(&["rollback"])).exits(0);
    applies("v1", "{width: a, yarn: b}", "{span: a, yarn: b}");
    cluster.flink(&quickly(&["retire"])).exits(0);
    let crd = cluster.get(&Address::crds().named("looms.mill.example"));
    assert_eq!(crd.list(&["spec", "versions"]).len(), 1);
    assert_eq!(
        cluster.get(&address(&loom("v2", "{}")))["spec"],
        value("{span: wide, yarn: silk}")
    );
}
