//! Runs on one job: their locks, their rehearsal, and `restore`.

use flink_engine::object::Object;
use flink_tests::fixtures::{address, apache, job, patched};
use flink_tests::{Process, Stage, eventually};
use serde_json::json;

use crate::incidents::{act, both_families};
use crate::rollout::{roll, running_image, with_image};
use crate::upgrade_to;

#[test]
fn a_rollout_locks_its_own_job_and_status_tells_it_from_a_dead_one() {
    let jobs = [job("slow"), job("other")];
    let (cluster, stage) = Stage::running(&apache("1.15.0"), &jobs);
    let file = cluster.manifests("slow.yaml", &[with_image(&jobs[0], "new")]);
    let mut command = cluster.command("kubectl-flink");
    command.args([
        "rollout",
        "-f",
        &file,
        "--yes",
        "--settle=5m",
        "--lock-seconds=5",
    ]);
    let slow = Process::until(&mut command, "[4/4]").unwrap();

    roll(&cluster, &with_image(&jobs[1], "new"), &[]).exits(0);
    cluster.flink(&["status"]).never_says("unfinished");
    upgrade_to(&cluster, &apache("1.14.0"), &[])
        .says("run 1")
        .never_says("rollout abort");

    drop(slow);
    eventually("its lock has run out", || {
        cluster.flink(&["status"]).has("unfinished")
    });
    act(&cluster, &["rollout", "promote", "slow"]).exits(0);
    stage.assert_state_kept("slow");
}

#[test]
fn an_image_that_cannot_be_pulled_stops_nothing() {
    for (release, old) in both_families() {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let before = cluster.get(&address(&old));
        roll(&cluster, &with_image(&old, "missing:1"), &[])
            .exits(1)
            .says("the image missing:1 can't be pulled")
            .says("Nothing was changed");
        assert_eq!(cluster.get(&address(&old))["spec"], before["spec"]);
        assert_eq!((stage.starts("counter"), stage.stops().len()), (1, 0));
        cluster.flink(&["status"]).exits(0).never_says("unfinished");
    }
}

#[test]
fn restore_takes_a_job_back_whether_it_runs_is_stopped_or_is_deleted() {
    for (release, old) in both_families() {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let saved = cluster
            .flink(&["savepoint", "counter", "--yes", "-o", "json"])
            .exits(0)
            .json();
        let savepoint = saved[0].text(&["savepoint"]);
        let restore = |flags: &[&str]| {
            act(
                &cluster,
                &[&["restore", "counter", "--from", savepoint], flags].concat(),
            )
        };
        let restored = format!("running from {savepoint}");

        restore(&["--dry-run"])
            .exits(0)
            .says("sinks will see records again");
        assert_eq!(stage.starts("counter"), 1);
        restore(&[]).exits(0).says("stopped at").says(&restored);
        cluster.flink(&["suspend", "counter", "--yes"]).exits(0);
        restore(&[]).exits(0).says(&restored);

        cluster
            .submit(&["delete"], std::slice::from_ref(&old))
            .exits(0);
        restore(&[]).exits(2).says("give its manifest with -f");
        let another = patched(&old, json!({"metadata": {"name": "another"}}));
        restore(&["-f", &cluster.manifests("job.yaml", &[another])])
            .exits(2)
            .says("not of default/counter");
        restore(&[
            "-f",
            &cluster.manifests("job.yaml", &[with_image(&old, "new")]),
        ])
        .exits(0)
        .says(&restored);
        assert_eq!(running_image(&cluster, &stage, &old), "new");
        let spec = cluster.get(&address(&old))["spec"].take();
        assert!(
            spec["job"]["fromSavepoint"].is_null(),
            "it would rewind the next edit"
        );
    }
}

#[test]
fn a_quota_without_room_for_the_way_back_blocks_the_plan() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    cluster
        .kubectl(&["create", "namespace", "kubectl-flink"])
        .exits(0);
    cluster
        .kubectl(&[
            "create",
            "quota",
            "few",
            "-n",
            "kubectl-flink",
            "--hard=secrets=4",
        ])
        .exits(0);
    roll(&cluster, &with_image(&old, "new"), &[])
        .exits(1)
        .says("leaves room for 4 Secrets");
    assert!(stage.stops().is_empty());
}

#[test]
fn after_blue_green_the_jobs_name_means_the_live_colour() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    roll(
        &cluster,
        &with_image(&old, "new"),
        &["--strategy=blue-green"],
    )
    .exits(0);
    upgrade_to(
        &cluster,
        &apache("1.15.0"),
        &["--restart", "default/counter"],
    )
    .exits(0);
    assert_eq!(
        (stage.starts("counter"), stage.starts("counter-green")),
        (1, 2)
    );
}

#[test]
fn restore_starts_a_job_that_was_suspended_by_hand_and_never_a_retired_colour() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    cluster.patch(
        &address(&old),
        json!({"spec": {"job": {"state": "suspended"}}}),
    );
    eventually("it has stopped", || {
        cluster.flink(&["status"]).has("stopped")
    });
    let savepoint = stage.stops().pop().unwrap();
    act(&cluster, &["restore", "counter", "--from", &savepoint]).exits(0);

    for image in ["second", "third"] {
        roll(
            &cluster,
            &with_image(&old, image),
            &["--strategy=blue-green"],
        )
        .exits(0);
    }
    let retired = patched(&old, json!({"metadata": {"name": "counter-green"}}));
    let file = cluster.manifests("job.yaml", &[retired]);
    act(
        &cluster,
        &[
            "restore",
            "counter-green",
            "--from",
            &savepoint,
            "-f",
            &file,
        ],
    )
    .exits(0);
    assert_eq!(stage.running_jobs(), ["counter"]);
}

#[test]
fn state_that_was_not_read_goes_to_flink_2_by_no_command() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    let new = patched(&old, json!({"spec": {"flinkVersion": "v2_0"}}));
    roll(&cluster, &new, &[])
        .exits(1)
        .says("one-way")
        .says("state-unread");
    let opted_out = flink_tests::fixtures::unrehearsed(&new);
    roll(&cluster, &opted_out, &[])
        .exits(1)
        .says("flink-2-unrehearsed");
    let file = cluster.manifests("job.yaml", &[opted_out]);
    act(
        &cluster,
        &["restore", "counter", "--from", "file:/state/1", "-f", &file],
    )
    .exits(1)
    .says("state-unread");
    assert_eq!(stage.starts("counter"), 1);
}
