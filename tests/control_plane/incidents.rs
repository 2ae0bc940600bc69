//! Runs between whose steps a person has acted.

use flink_engine::object::Object;
use flink_tests::fixtures::{
    self, address, apache, first_job, flink_cluster, job, patched, spotify,
};
use flink_tests::{Cluster, Outcome, Stage, eventually};
use serde_json::{Value, json};

use crate::rollout::{roll, running_image, with_image};
use crate::stored_data::halted_after;
use crate::{quickly, upgrade_to};

pub fn both_families() -> [(Vec<Value>, Value); 2] {
    [
        (apache("1.15.0"), job("counter")),
        (spotify("v0.5.9"), flink_cluster("counter")),
    ]
}

pub fn act(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    cluster.flink(&quickly(arguments))
}

/// Kills a command as it begins the step with these words.
fn kill_before(cluster: &Cluster, arguments: &[&str], step: &str) {
    drop(halted_after(cluster, &quickly(arguments), &["] ", step]));
    cluster.free_locks();
}

#[test]
fn undo_never_rewinds_a_job_that_was_suspended() {
    for (release, old) in both_families() {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        roll(&cluster, &with_image(&old, "new"), &[]).exits(0);
        cluster.flink(&["suspend", "counter", "--yes"]).exits(0);
        let suspension = stage.stops().pop().unwrap();
        act(&cluster, &["rollout", "undo", "counter"])
            .exits(0)
            .says(&format!("running from {suspension}"));
        assert_eq!(running_image(&cluster, &stage, &old), "flink:1.20.3");
        stage.assert_state_kept("counter");
    }
}

#[test]
fn undo_of_a_job_that_is_down_starts_only_from_a_savepoint_that_is_named() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    roll(
        &cluster,
        &patched(&old, json!({"metadata": {"labels": {"team": "ads"}}})),
        &[],
    )
    .exits(0);
    cluster.patch(&address(&old), json!({"spec": {"image": "missing"}}));
    eventually("the job is down", || stage.running_jobs().is_empty());
    act(&cluster, &["rollout", "undo", "counter"])
        .exits(1)
        .says("took no savepoint");
    assert_eq!(stage.starts("counter"), 1);
    act(
        &cluster,
        &[
            "rollout",
            "undo",
            "counter",
            "--from-savepoint",
            &stage.stops()[0],
        ],
    )
    .exits(0);
    stage.assert_state_kept("counter");
}

#[test]
fn abort_takes_the_state_of_a_new_job_that_runs() {
    for (release, old) in both_families() {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let file = cluster.manifests("job.yaml", &[with_image(&old, "new")]);
        kill_before(&cluster, &["rollout", "-f", &file], "wait until");
        act(&cluster, &["rollout", "abort", "counter"]).exits(0);
        assert_eq!(
            (
                running_image(&cluster, &stage, &old).as_str(),
                stage.stops().len()
            ),
            ("flink:1.20.3", 2)
        );
        stage.assert_state_kept("counter");
    }
}

#[test]
fn a_rollout_whose_job_was_resumed_by_hand_still_writes_the_new_spec() {
    for (release, old) in both_families() {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let file = cluster.manifests("job.yaml", &[with_image(&old, "new")]);
        kill_before(&cluster, &["rollout", "-f", &file], "start the new spec");
        cluster
            .flink(&["status"])
            .exits(0)
            .says("The job default/counter is stopped");
        cluster.flink(&["resume", "counter", "--yes"]).exits(0);
        act(&cluster, &["rollout", "-f", &file]).exits(0);
        assert_eq!(running_image(&cluster, &stage, &old), "new");
        stage.assert_state_kept("counter");
    }
}

#[test]
fn abort_keeps_the_only_colour_that_has_the_state_and_abandon_leads_out() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.13.0"), std::slice::from_ref(&old));
    roll(
        &cluster,
        &with_image(&old, "new"),
        &["--strategy=blue-green", "--pause"],
    )
    .exits(0);
    cluster
        .submit(&["delete"], std::slice::from_ref(&old))
        .exits(0);
    act(&cluster, &["rollout", "abort", "counter"])
        .exits(1)
        .says("is gone")
        .says("kubectl flink abandon 1");
    stage.run(&cluster, std::slice::from_ref(&old));
    act(&cluster, &["rollout", "abort", "counter"])
        .exits(1)
        .says("created anew");
    assert!(stage.running_jobs().contains(&"counter-green".to_owned()));

    upgrade_to(&cluster, &apache("1.15.0"), &[])
        .exits(1)
        .says("kubectl flink abandon 1");
    act(&cluster, &["abandon", "1"])
        .exits(0)
        .says("counter-green");
    upgrade_to(&cluster, &apache("1.15.0"), &[]).exits(0);
}

#[test]
fn an_upgrade_stops_again_a_job_that_was_resumed_by_hand() {
    let (cluster, stage) = Stage::running(&apache("0.1.0"), &[first_job("counter")]);
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));
    kill_before(&cluster, &["upgrade", "-f", &file], "stop the operator");
    cluster
        .flink(&["upgrade", "--verify"])
        .exits(1)
        .says("is unfinished");
    cluster.flink(&["resume", "counter", "--yes"]).exits(0);
    act(&cluster, &["upgrade", "-f", &file]).exits(0);
    assert_eq!((stage.starts("counter"), stage.stops().len()), (3, 2));
    stage.assert_state_kept("counter");
}

#[test]
fn a_takeover_that_fails_early_leaves_the_earlier_run_open() {
    let (cluster, stage) = Stage::running(&apache("0.1.0"), &[first_job("counter")]);
    kill_before(
        &cluster,
        &[
            "upgrade",
            "-f",
            &cluster.manifests("new.yaml", &apache("1.15.0")),
        ],
        "stop the operator",
    );
    let failed = upgrade_to(
        &cluster,
        &apache("1.15.0-missing"),
        &["--replace-unfinished", "--to-release=1.15.0"],
    );
    failed
        .exits(1)
        .says("The job default/counter is stopped")
        .never_says("Nothing was changed");
    upgrade_to(&cluster, &apache("1.13.0"), &[])
        .exits(1)
        .says("run 1");
    upgrade_to(&cluster, &apache("1.13.0"), &["--replace-unfinished"]).exits(0);
    stage.assert_state_kept("counter");
    cluster.flink(&["history"]).never_says("unfinished");
}

#[test]
fn a_failed_verification_stays_failed_while_the_job_is_down() {
    let counter = job("counter");
    let (cluster, _stage) = Stage::running(&apache("1.13.0"), std::slice::from_ref(&counter));
    upgrade_to(&cluster, &apache("1.15.0"), &["--prepare"]).exits(0);
    cluster.install(&apache("1.15.0"));
    let set_state = |state| {
        cluster
            .call(cluster.api.patch_status(
                &address(&counter),
                &json!({"status": {"jobStatus": {"state": state}}}),
            ))
            .unwrap()
    };
    set_state("FAILED");
    let verify = || cluster.flink(&["upgrade", "--verify", "--settle=0s", "--timeout=3s"]);
    verify().exits(1);
    verify().exits(1).says("it is not running");
    set_state("RUNNING");
    verify().exits(0).says("is done");
}

#[test]
fn another_webhook_that_is_down_blocks_the_plan() {
    let (cluster, _stage) = Stage::running(&apache("0.1.0"), &[first_job("counter")]);
    let hooks = fixtures::parse("
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: audit}
webhooks:
  - name: audit.example.com
    clientConfig: {service: {namespace: default, name: nobody}}
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [flink.apache.org], apiVersions: ['*'], operations: [UPDATE], resources: [flinkdeployments]}]
");
    cluster.install(&hooks);
    let counter = cluster.get(&address(&first_job("counter")));
    eventually("it is in force", || {
        cluster
            .call(cluster.api.dry().patch(&address(&counter), &json!({})))
            .is_err()
    });
    upgrade_to(&cluster, &apache("1.15.0"), &[])
        .exits(1)
        .says("rewrite-refused")
        .says("audit.example.com")
        .says(&counter.id());
    cluster.flink(&["history"]).says("No run");
}

#[test]
fn a_job_that_was_set_running_by_an_edit_is_stopped_again() {
    let set_running = |cluster: &Cluster, stage: &Stage, job: &Value| {
        cluster.patch(
            &address(job),
            json!({"spec": {"job": {"state": "running"}}}),
        );
        eventually("it runs", || {
            stage.starts("counter") == 2
                && cluster.get(&address(job))["status"]["jobStatus"]["state"] == "RUNNING"
        });
    };
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    let file = cluster.manifests("job.yaml", &[with_image(&old, "new")]);
    kill_before(&cluster, &["rollout", "-f", &file], "start the new spec");
    set_running(&cluster, &stage, &old);
    act(&cluster, &["rollout", "-f", &file]).exits(0);
    assert_eq!(
        (
            running_image(&cluster, &stage, &old).as_str(),
            stage.starts("counter")
        ),
        ("new", 3)
    );
    stage.assert_state_kept("counter");
}

#[test]
fn a_late_failure_of_the_proof_does_not_rewind_the_job() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    let file = cluster.manifests("job.yaml", &[with_image(&old, "flaky")]);
    kill_before(&cluster, &["rollout", "-f", &file], "wait until");
    act(&cluster, &["rollout", "promote", "counter"])
        .exits(1)
        .says("did not stay up");
    assert_eq!(
        (
            running_image(&cluster, &stage, &old).as_str(),
            stage.stops().len()
        ),
        ("flink:1.20.3", 2)
    );
    stage.assert_state_kept("counter");
}

#[test]
fn a_rollback_after_an_interrupted_takeover_undoes_the_run_that_wrote() {
    let (cluster, _stage) = Stage::running(&apache("1.13.0"), &[job("counter")]);
    let file = cluster.manifests("new.yaml", &apache("1.14.0"));
    kill_before(
        &cluster,
        &["upgrade", "-f", &file],
        "wait until the operator",
    );
    let file = cluster.manifests("newer.yaml", &apache("1.15.0"));
    kill_before(
        &cluster,
        &["upgrade", "-f", &file, "--replace-unfinished"],
        "note each job",
    );
    act(&cluster, &["rollback"]).exits(0);
    assert_eq!(crate::upgrade::image(&cluster), "1.13.0");
    cluster.flink(&["history"]).never_says("unfinished");
}
