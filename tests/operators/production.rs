//! Jobs as they are in production, under the real Apache operator.

use flink_engine::object::Object;
use flink_tests::fixtures::{address, job, patched, session, value};
use flink_tests::node::{Node, assert_unbroken};
use flink_tests::within;
use serde_json::{Value, json};

use crate::{ask_flink, assert_settings, settings_of};

pub const S3_PLUGIN: &str = "flink-s3-fs-hadoop:1.20.1";
pub const ON_S3: &str = "
state.savepoints.dir: s3://state/savepoints
state.checkpoints.dir: s3://state/checkpoints
high-availability.storageDir: s3://state/ha
s3.endpoint: http://10.244.0.1:8333
s3.path.style.access: true
s3.access-key: test
s3.secret-key: test
";

/// The counter in last-state mode, with no directory and no checkpoint interval of its own.
fn by_defaults(name: &str) -> Value {
    let own = "{state.savepoints.dir: null, state.checkpoints.dir: null, execution.checkpointing.interval: null}";
    patched(
        &job(name),
        json!({"spec": {"flinkConfiguration": value(own), "job": {"upgradeMode": "last-state"}}}),
    )
}

pub fn on_s3(job: &Value) -> Value {
    let variable = json!({"name": "ENABLE_BUILT_IN_PLUGINS", "value": format!("{}.jar", S3_PLUGIN.replace(':', "-"))});
    let container = json!({"name": "flink-main-container", "env": [variable]});
    patched(
        job,
        json!({"spec": {"podTemplate": {"spec": {"containers": [container], "volumes": null}}}}),
    )
}

/// Suspends, resumes and rolls out `job`, and asserts that its count and its settings stay as they were.
fn restarts_as_it_started(node: &Node, job: &Value) {
    let plain = settings_of(node, job);
    let next = node.manifests(
        "job.yaml",
        &[patched(job, json!({"spec": {"restartNonce": 1}}))],
    );
    let suspend_and_resume = || {
        node.run(&["suspend", job.name()])
            .exits(0)
            .never_says("weaker");
        node.run(&["resume", job.name()])
            .exits(0)
            .never_says("weaker");
    };
    let roll_out = || {
        drop(
            node.run(&["rollout", "-f", &next])
                .exits(0)
                .never_says("weaker"),
        )
    };
    for restart in [&suspend_and_resume as &dyn Fn(), &roll_out] {
        match job["spec"]["deploymentName"].as_str() {
            // The TaskManager of a standalone session cluster outlasts its jobs.
            Some(cluster) => {
                restart();
                assert_unbroken(&node.counts(cluster));
            }
            None => node.continued_by(job, restart),
        }
        assert_settings(node, job, &plain);
    }
}

#[test]
fn a_default_helm_installation_goes_there_and_back_under_three_kinds_of_job() {
    let node = Node::for_operators().with_flink(&["1.20.3", S3_PLUGIN]);
    node.start_s3();
    node.install_chart(
        "1.12.1",
        &format!("{ON_S3}high-availability.type: kubernetes"),
    );
    let standalone = json!({"spec": {"mode": "standalone"}});
    let orders = on_s3(&by_defaults("orders"));
    let alone = patched(&on_s3(&by_defaults("alone")), standalone.clone());
    let cluster = patched(
        &on_s3(&by_defaults("session")),
        json!({"spec": {"job": null, "mode": "standalone", "taskManager": {"replicas": 1}}}),
    );
    let in_session = json!({"spec": {"job": {"jarURI": null, "entryClass": "Counter", "upgradeMode": "last-state"}}});
    let guest = patched(&session("session", "guest")[1], in_session);
    node.start_jobs(&[orders.clone(), alone.clone(), cluster, guest.clone()]);
    assert_eq!(
        ask_flink(&node, &orders, "/jobs/JOB/checkpoints/config")["interval"],
        300_000
    );

    let [chart, image] = node.chart("1.15.0");
    let upgrade = || {
        node.run(&["upgrade", "--chart", &chart, "--settle=20s", "--", &image])
            .exits(0)
    };
    node.untouched_by(&[&orders, &alone, &guest], || {
        let upgraded = upgrade()
            .says("1.12.1 -> 1.15.0")
            .never_says("no-savepoint-dir");
        assert_eq!(
            upgraded
                .stderr
                .matches("saved to s3://state/savepoints/")
                .count(),
            3
        );
        node.kubectl(&["explain", "flinkdeployments.status.conditions"])
            .exits(0);
        node.run(&["rollback", "--settle=20s"])
            .exits(0)
            .says("1.15.0 -> 1.12.1");
        upgrade();
    });
    let history = node.helm(&["history", "flink", "-o", "json"]).json();
    let releases: Vec<_> = history
        .list(&[])
        .iter()
        .map(|revision| revision.text(&["app_version"]))
        .collect();
    assert_eq!(releases, ["1.12.1", "1.15.0", "1.12.1", "1.15.0"]);

    // With HA from the defaults, its jobs recover.
    let restart = r#"{"spec": {"taskManager": {"replicas": 2}}}"#;
    node.kubectl(&[
        "patch",
        "flinkdeployment/session",
        "--type=merge",
        "--dry-run=server",
        "-p",
        restart,
    ])
    .exits(0)
    .says("session-restarted");
    for job in [&orders, &alone, &guest] {
        restarts_as_it_started(&node, job);
    }
}

#[test]
fn jobs_with_native_savepoints_go_through_an_upgrade_with_no_failover() {
    let node = Node::for_operators().with_flink(&[]).with_flink(&["2.1.1"]);
    let defaults = "
kubernetes.operator.job.drain-on-savepoint-deletion: true
kubernetes.operator.default-configuration.flink-version.v1_20.kubernetes.operator.savepoint.format.type: NATIVE";
    node.install(&node.apache("1.12.1", defaults));
    let with = |name, spec: &str| patched(&job(name), json!({"spec": value(spec)}));
    let rocks = with(
        "rocks",
        "{flinkConfiguration: {state.backend.type: rocksdb}}",
    );
    let forst = with(
        "forst",
        "{image: 'flink:2.1.1', flinkVersion: v2_0, flinkConfiguration: {state.backend.type: forst}}",
    );
    node.start_jobs(&[rocks.clone(), forst.clone()]);

    let new = node.apache("1.15.0", defaults);
    node.untouched_by(&[&rocks, &forst], || {
        drop(node.upgrade(&new, &[]).exits(0).never_says("failed over"))
    });
    for job in [&rocks, &forst] {
        assert_eq!(
            ask_flink(&node, job, "/jobs/JOB")["timestamps"]["RESTARTING"],
            0
        );
        assert_eq!(
            ask_flink(&node, job, "/jobs/JOB/checkpoints")["latest"]["savepoint"]["savepointFormat"],
            "NATIVE"
        );
        restarts_as_it_started(&node, job);
    }

    // This one deletes the savepoint that it starts from at its first checkpoint, and crashes after that.
    let claiming = "{restartNonce: 2, job: {args: ['30']}, flinkConfiguration: {execution.state-recovery.claim-mode: CLAIM, execution.checkpointing.interval: 1s}}";
    let claiming = node.manifests(
        "job.yaml",
        &[patched(&rocks, json!({"spec": value(claiming)}))],
    );
    let before = *node.counts("rocks").last().unwrap();
    let (last, first) = node.counts_around(&rocks, || {
        drop(
            node.run(&["rollout", "-f", &claiming])
                .exits(1)
                .says("the old spec runs"),
        )
    });
    assert!(
        before < first && first <= last + 1,
        "it counted {before}, then {last}, and went on from {first}"
    );
}

#[test]
fn an_autoscaler_rescales_during_an_upgrade_and_its_choice_is_kept() {
    let node = Node::for_operators().with_flink(&[]);
    let defaults = "
state.savepoints.dir: file:///state/savepoints
state.checkpoints.dir: file:///state/checkpoints
high-availability.type: kubernetes
high-availability.storageDir: file:///state/ha
job.autoscaler.enabled: true
job.autoscaler.stabilization.interval: 5s
job.autoscaler.metrics.window: 15s
job.autoscaler.scale-down.interval: 0s
job.autoscaler.scaling.enabled:";
    node.install(&node.apache("1.12.1", &format!("{defaults} false")));
    let wide = json!({"spec": {"job": {"parallelism": 2}, "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"}}});
    let counter = patched(&by_defaults("counter"), wide);
    node.start_jobs(std::slice::from_ref(&counter));
    let parallelism = || {
        ask_flink(&node, &counter, "/jobs/JOB")
            .list(&["vertices"])
            .iter()
            .map(|it| it["parallelism"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(parallelism(), [2, 2]);

    let scaling = node.apache("1.15.0", &format!("{defaults} true"));
    node.upgrade(&scaling, &["--settle=60s"])
        .exits(0)
        .says("its autoscaler rescaled it");
    within(200, "it is scaled down", || {
        (parallelism() == [1, 1]).then_some(())
    });

    let plan = |change: Value, strategy| {
        let file = node.manifests("job.yaml", &[patched(&counter, json!({"spec": change}))]);
        node.flink(&["rollout", "-f", &file, "--dry-run", "--strategy", strategy])
    };
    plan(json!({"restartNonce": 1}), "blue-green")
        .exits(1)
        .says("the autoscaler has rescaled");
    plan(
        json!({"flinkConfiguration": {"job.autoscaler.enabled": "false"}}),
        "savepoint",
    )
    .exits(0)
    .says("a transition");
    restarts_as_it_started(&node, &counter);
    assert_eq!(
        node.get(&address(&counter))["spec"]["job"]["parallelism"],
        2
    );
}
