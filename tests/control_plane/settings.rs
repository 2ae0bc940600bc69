//! Jobs are saved, stopped and started by their effective settings, and come back with them.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{
    self, address, apache, configured, fault, flink_cluster, job, patched, value,
};
use flink_tests::{Cluster, Outcome, Stage, Webhook, eventually};
use serde_json::{Value, json};

use crate::rollout::{roll, with_image};
use crate::{quickly, upgrade_to};

fn with(name: &str, spec: &str) -> Value {
    patched(&job(name), json!({"spec": value(spec)}))
}

fn act(cluster: &Cluster, verb: &str, name: &str) -> Outcome {
    cluster.flink(&[verb, name, "--yes", "--timeout=20s"])
}

#[test]
fn a_job_comes_back_with_the_settings_of_a_plain_start() {
    let defaults = "state.savepoints.dir: file:///state/savepoints\nkubernetes.operator.job.drain-on-savepoint-deletion: true";
    let counter = with(
        "counter",
        "{job: {upgradeMode: last-state}, flinkConfiguration: {execution.checkpointing.interval: null, state.savepoints.dir: null}}",
    );
    let release = |number| configured(apache(number), defaults);
    let (cluster, stage) = Stage::running(&release("1.14.0"), std::slice::from_ref(&counter));
    let _webhook = Webhook::install(&cluster, &[]);
    act(&cluster, "suspend", "counter").exits(0);
    act(&cluster, "resume", "counter").exits(0);
    roll(&cluster, &with_image(&counter, "b"), &[]).exits(0);
    upgrade_to(&cluster, &release("1.15.0"), &["--restart=counter"]).exits(0);
    let starts = stage.configurations("counter");
    assert_eq!(starts, vec![starts[0].clone(); 4]);
    assert_eq!(starts[0]["execution.checkpointing.interval"], "5 min");
    assert!(!stage.has_harmed_a_job(), "it was drained");
    assert_eq!(
        cluster.get(&address(&counter))["spec"],
        with_image(&counter, "b")["spec"]
    );
}

#[test]
fn a_job_that_only_takes_native_savepoints_never_gets_another() {
    let native = |name, spec| patched(&with(name, spec), fault("native-only"));
    let format = "kubernetes.operator.savepoint.format.type: NATIVE";
    let jobs = [
        native(
            "stated",
            "{flinkConfiguration: {kubernetes.operator.savepoint.format.type: native}}",
        ),
        native("by-default", "{flinkVersion: v1_19}"),
        native("forst", "{flinkConfiguration: {state.backend.type: forst}}"),
        native("flink-2", "{flinkVersion: v2_0}"),
    ];
    let defaults =
        format!("kubernetes.operator.default-configuration.flink-version.v1_19.{format}");
    let (cluster, stage) = Stage::running(&configured(apache("1.14.0"), &defaults), &jobs);
    upgrade_to(
        &cluster,
        &configured(apache("1.15.0"), &defaults),
        &["--restart=forst,flink-2"],
    )
    .exits(0);
    roll(
        &cluster,
        &with_image(&jobs[1], "b"),
        &["--strategy=blue-green", "--pause"],
    )
    .exits(0);
    assert!(!stage.has_harmed_a_job());
}

#[test]
fn a_flink_cluster_starts_again_past_its_operators_validator() {
    let settings = "{savepointFormatType: NATIVE, restartPolicy: FromSavepointOnFailure}";
    let saving = patched(
        &patched(
            &flink_cluster("saving"),
            json!({"spec": {"job": value(settings)}}),
        ),
        fault("native-only"),
    );
    let claims = "{job: {takeSavepointOnUpdate: false}, taskManager: {volumeClaimTemplates: [{metadata: {name: disk}}]}}";
    let skipping = patched(
        &patched(&flink_cluster("skipping"), json!({"spec": value(claims)})),
        fault("details-lag"),
    );
    let (cluster, stage) = Stage::running(
        &fixtures::spotify("v0.6.0"),
        &[saving.clone(), skipping.clone()],
    );
    for job in [&saving, &skipping] {
        let status = || cluster.get(&address(job))["status"]["components"]["job"].take();
        act(&cluster, "suspend", job.name()).exits(0);
        eventually("the operator has seen it end", || {
            status()["state"] == "Succeeded"
        });
        act(&cluster, "resume", job.name()).exits(0);
        roll(&cluster, &with_image(job, "flaky"), &[])
            .exits(1)
            .says("the old spec runs on its state");
        roll(&cluster, &with_image(job, "b"), &[]).exits(0);
        stage.assert_state_kept(job.name());
        let spec = patched(
            &cluster.get(&address(job))["spec"]["job"],
            json!({"podAnnotations": null}),
        );
        assert_eq!(
            (spec, status()["finalSavepoint"].take()),
            (job["spec"]["job"].clone(), Value::Null)
        );
    }
    assert!(!stage.has_harmed_a_job());
}

#[test]
fn a_stop_that_is_under_way_is_not_withdrawn() {
    let slow = patched(&job("slow"), fault("slow-stop"));
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&slow));
    cluster
        .flink(&["suspend", "slow", "--yes", "--timeout=1s"])
        .exits(1)
        .says("can't be withdrawn");
    act(&cluster, "resume", "slow")
        .exits(0)
        .says("running from");
    stage.assert_state_kept("slow");

    let file = cluster.manifests("release.yaml", &apache("1.15.0"));
    let restart = ["upgrade", "-f", &file, "--restart=slow", "--no-savepoints"];
    cluster
        .flink(&[&restart[..], &["--yes", "--timeout=1s"]].concat())
        .exits(1)
        .never_says("Rolling back");
    cluster.flink(&quickly(&restart)).exits(0).says("restarted");
    stage.assert_state_kept("slow");
}

#[test]
fn a_rollout_tells_what_restarts_and_keeps_a_way_back() {
    let jobs = [
        job("claims"),
        with("alone", "{mode: standalone}"),
        patched(&job("elastic"), fault("rescales")),
        patched(&job("reverted"), fault("rolls-back")),
    ];
    let (cluster, stage) = Stage::running(&apache("1.15.0"), &jobs);
    let claiming = with(
        "claims",
        "{image: flaky, flinkConfiguration: {execution.state-recovery.claim-mode: CLAIM}}",
    );
    roll(&cluster, &claiming, &[])
        .exits(1)
        .says("savepoint-claimed")
        .says("the old spec runs on its state");

    // Only a reactive job is scaled in place.
    roll(
        &cluster,
        &patched(&jobs[1], json!({"spec": {"job": {"parallelism": 2}}})),
        &[],
    )
    .exits(0)
    .says("a transition")
    .never_says("weaker");
    roll(&cluster, &with_image(&jobs[2], "b"), &[]).exits(0);

    // What a mutating webhook spelled out is no edit.
    cluster.patch(&address(&jobs[0]), json!({"spec": {"job": {"args": []}}}));
    cluster
        .kubectl(&[
            "patch",
            "flinkdep/claims",
            "--type=merge",
            "-p",
            r#"{"metadata": {"managedFields": [{}]}}"#,
        ])
        .exits(0);
    roll(&cluster, &jobs[0], &["--dry-run"])
        .exits(0)
        .never_says("transition");

    cluster.patch(&address(&jobs[3]), json!({"spec": {"image": "missing"}}));
    eventually("it is rolled back", || {
        cluster.get(&address(&jobs[3]))["status"]["reconciliationStatus"]["state"] == "ROLLED_BACK"
    });
    act(&cluster, "savepoint", "reverted").exits(0);
    upgrade_to(&cluster, &apache("1.15.0"), &["--restart=reverted"])
        .exits(1)
        .says("has rolled back");
    roll(&cluster, &with_image(&jobs[3], "flaky"), &[])
        .exits(1)
        .says("the old spec runs on its state");
    assert_eq!(
        cluster.get(&address(&jobs[3]))["spec"]["image"],
        jobs[3]["spec"]["image"]
    );
    stage.assert_state_kept("reverted");
}

#[test]
fn the_autoscalers_choice_and_the_operators_defaults_count() {
    let cluster = Cluster::bare();
    let defaults = "job.autoscaler.enabled: true\nhigh-availability.type: kubernetes";
    cluster.install(&configured(apache("1.14.0"), defaults));
    let _webhook = Webhook::install(&cluster, &[]);
    let rescaled = with(
        "scaled",
        "{flinkConfiguration: {pipeline.jobvertex-parallelism-overrides: 'a:9'}}",
    );
    cluster.store(&patched(
        &fixtures::reconciled(&rescaled, "RUNNING", None),
        json!({"spec": {"flinkConfiguration": {"pipeline.jobvertex-parallelism-overrides": null}}}),
    ));
    let plan = |spec, strategy| {
        roll(
            &cluster,
            &with("scaled", spec),
            &["--dry-run", "--strategy", strategy],
        )
    };
    plan("{image: b}", "blue-green")
        .exits(1)
        .says("the autoscaler has rescaled");
    plan(
        "{flinkConfiguration: {job.autoscaler.enabled: 'false'}}",
        "savepoint",
    )
    .exits(0)
    .says("a transition");
    plan(
        "{flinkConfiguration: {job.autoscaler.metrics.window: 5m}}",
        "savepoint",
    )
    .exits(0)
    .says("patch in place");

    let [session, guest] = fixtures::session("session", "guest")
        .map(|it| cluster.store(&fixtures::reconciled(&it, "RUNNING", None)));
    let edit = [
        "patch",
        "flinkdep",
        session.name(),
        "--type=merge",
        "-p",
        r#"{"spec": {"image": "b"}}"#,
    ];
    cluster
        .kubectl(&edit)
        .exits(0)
        .says("Warning: [session-restarted]")
        .says(guest.name());
    let going = cluster.manifests("new.yaml", &apache("1.14.0"));
    cluster
        .flink(&[
            "check",
            "-f",
            &going,
            "--from-release=1.5.0",
            "--to-release=1.6.0",
        ])
        .exits(1)
        .says("ha-data-deleted");
}

#[test]
fn out_of_flinks_reach_a_savepoint_needs_neither_flink_nor_a_snapshot_controller() {
    let release = [
        fixtures::apache_crds("1.10.0"),
        fixtures::operator("flink-kubernetes-operator:1.9.0"),
    ]
    .concat();
    let release = configured(release, "state.savepoints.dir: file:///state/savepoints");
    let counter = with(
        "counter",
        "{job: {upgradeMode: last-state}, flinkConfiguration: {state.savepoints.dir: null}}",
    );
    let (cluster, _stage) = Stage::running(&release, std::slice::from_ref(&counter));
    cluster.patch(
        &Address::core("services")
            .within("default")
            .named("counter-rest"),
        json!({"spec": {"ports": [{"port": 1}]}}),
    );
    upgrade_to(&cluster, &release, &["--restart=counter", "--dry-run"])
        .exits(0)
        .never_says("savepoint directory");
    cluster
        .flink(&["savepoint", "counter", "--yes", "--timeout=6s"])
        .exits(0)
        .says("weaker proof");
    assert!(
        cluster
            .list(
                &Address::new("flink.apache.org/v1beta1", "flinkstatesnapshots"),
                ""
            )
            .is_empty()
    );
}
