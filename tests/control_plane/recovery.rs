//! Runs that are killed, cut off or interrupted, and then finished or undone.

use std::process::Command;
use std::time::Duration;

use flink_engine::address::Address;
use flink_engine::family::{Job, State};
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, patched};
use flink_tests::{Cluster, Outcome, Process, Relay, Stage, Webhook, eventually};
use serde_json::{Value, json};

use crate::quickly;
use crate::upgrade::{image, operator};

const SHORT_LOCK: &str = "--lock-seconds=6";

pub fn command(cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = cluster.command("kubectl-flink");
    command.args(quickly(arguments));
    command
}

/// Kills a command once it has begun step `step`, and up to `jitter` ms later. False if it had no such step.
pub fn kill_at(cluster: &Cluster, arguments: &[&str], step: usize, jitter: u64) -> bool {
    // An earlier kill may have come a step late.
    let begun = |line: &str| {
        line.strip_prefix('[')?
            .split('/')
            .next()?
            .parse::<usize>()
            .ok()
    };
    let Some(process) = Process::until_line(&mut command(cluster, arguments), |line| {
        begun(line) >= Some(step)
    }) else {
        return false;
    };
    std::thread::sleep(Duration::from_millis(jitter));
    drop(process);

    cluster.free_locks();
    true
}

/// One kind of upgrade, from a cluster that can be set back.
struct Scene {
    cluster: Cluster,
    stage: Stage,
    old: Vec<Value>,
    jobs: Vec<Value>,
    file: String,
    flags: &'static [&'static str],
    tags: [&'static str; 2],
}

impl Scene {
    fn new(
        release: fn(&str) -> Vec<Value>,
        tags: [&'static str; 2],
        job: fn(&str) -> Value,
        flags: &'static [&'static str],
    ) -> Self {
        let (old, jobs) = (release(tags[0]), vec![job("a"), job("b")]);
        let (cluster, stage) = Stage::running(&old, &jobs);
        let file = cluster.manifests("new.yaml", &release(tags[1]));
        Self {
            cluster,
            stage,
            old,
            jobs,
            file,
            flags,
            tags,
        }
    }

    fn upgrade(&self) -> Vec<&str> {
        [&["upgrade", "-f", &self.file], self.flags].concat()
    }

    fn stored(&self, job: &Value) -> Value {
        let at = |version: &str| {
            self.cluster.get(&Address {
                api_version: format!("{}/{version}", job.group()),
                ..address(job)
            })
        };
        Some(at("v1beta1"))
            .filter(Value::is_object)
            .unwrap_or_else(|| at("v1alpha1"))
    }

    fn uids(&self) -> Vec<String> {
        self.jobs
            .iter()
            .map(|job| self.stored(job).uid().to_owned())
            .collect()
    }

    #[track_caller]
    fn assert_whole(&self, tag: &str, uids: &[String], outcome: &Outcome) {
        assert_eq!(
            (
                image(&self.cluster).as_str(),
                &self.cluster.get(&operator())["spec"]["replicas"]
            ),
            (tag, &json!(1)),
            "{outcome}"
        );
        let history = self.cluster.flink(&["history"]).never_says("unfinished");
        for (job, uid) in self.jobs.iter().zip(uids) {
            let stored = self.stored(job);
            self.stage.assert_state_kept(job.name());
            assert_eq!(
                (stored.uid(), Job::of(&stored).unwrap().state),
                (uid.as_str(), State::Running),
                "{outcome}"
            );
            let ours =
                json!({"job": {"podAnnotations": null}, "taskManager": {"deploymentType": null}});
            assert_eq!(patched(&stored["spec"], ours), job["spec"], "{outcome}");
        }
        let latest = self.stage.stops().pop();
        assert!(
            latest.is_none_or(|path| history.has(&path)),
            "a savepoint is not recorded: {history}"
        );
    }

    /// Starts again from the old release, with new jobs.
    fn reset(&mut self) {
        self.cluster.flink(&quickly(&["retire"])).exits(0);
        self.cluster.submit(&["delete"], &self.jobs).exits(0);
        self.cluster.submit(&["delete"], &self.old[..1]).exits(0);
        self.cluster.install(&self.old);
        self.stage.forget();
        self.stage.run(&self.cluster, &self.jobs);
    }

    /// Kills the upgrade at the start of each step and a seeded moment into it, then finishes it or rolls it back.
    fn kill_everywhere(&mut self, can_go_back: bool) {
        let mut random = fastrand::Rng::with_seed(7);
        for has_jitter in [false, true] {
            // One run is killed in every step in turn, since each try goes on where the last one ended.
            let (before, mut step) = (self.uids(), 1);
            while kill_at(
                &self.cluster,
                &self.upgrade(),
                step,
                if has_jitter { random.u64(..150) } else { 0 },
            ) {
                step += 1;
            }
            assert!(step > 5, "the run had no steps to kill");
            let outcome = self.cluster.flink(&quickly(&self.upgrade()[..3])).exits(0);
            self.assert_whole(self.tags[1], &before, &outcome);
            if can_go_back {
                drop(self.cluster.flink(&quickly(&["rollback"])).exits(0))
            } else {
                self.reset()
            }
        }
        for step in (1..).take_while(|_| can_go_back) {
            let before = self.uids();
            if !kill_at(
                &self.cluster,
                &self.upgrade(),
                step,
                random.u64(..2) * random.u64(..150),
            ) {
                break;
            }
            kill_at(
                &self.cluster,
                &["rollback"],
                random.usize(1..6),
                random.u64(..100),
            );
            let outcome = self.cluster.flink(&quickly(&["rollback"])).exits(0);
            self.assert_whole(self.tags[0], &before, &outcome);
        }
    }
}

#[test]
fn a_killed_upgrade_that_restarts_nothing_is_finished_or_undone() {
    Scene::new(apache, ["1.14.0", "1.15.0"], fixtures::job, &[]).kill_everywhere(true);
}

#[test]
fn a_killed_upgrade_with_forced_restarts_is_finished_or_undone() {
    Scene::new(
        fixtures::spotify,
        ["v0.5.0", "v0.5.9"],
        fixtures::flink_cluster,
        &["--restart=a,b"],
    )
    .kill_everywhere(true);
}

#[test]
fn a_killed_upgrade_across_versions_is_finished_or_undone() {
    let mut scene = Scene::new(apache, ["0.1.0", "1.15.0"], fixtures::first_job, &[]);
    let _webhook = Webhook::install(&scene.cluster, &[]);
    scene.kill_everywhere(true);
}

#[test]
fn a_killed_upgrade_within_a_version_is_finished_or_undone() {
    let job = |name: &str| {
        patched(
            &fixtures::job(name),
            json!({"spec": {"flinkVersion": "v1_19"}}),
        )
    };
    Scene::new(apache, ["1.15.0", "1.9.0"], job, &[]).kill_everywhere(true);
}

#[test]
fn a_killed_upgrade_that_cannot_go_back_is_finished() {
    Scene::new(
        fixtures::spotify,
        ["v0.4.0", "v0.5.9"],
        fixtures::flink_cluster,
        &[],
    )
    .kill_everywhere(false);
}

#[test]
fn a_run_that_is_cut_off_stops_and_is_finished_or_undone() {
    let scene = Scene::new(apache, ["0.1.0", "1.15.0"], fixtures::first_job, &[]);
    let (cluster, mut webhook) = (&scene.cluster, Webhook::install(&scene.cluster, &[]));
    let uids = scene.uids();

    let relay = Relay::to(cluster);
    let mut run = Process::until(
        command(cluster, &scene.upgrade())
            .arg(SHORT_LOCK)
            .env("KUBECONFIG", &relay.kubeconfig),
        "] rewrite",
    )
    .unwrap();
    drop(relay);
    assert_eq!(run.code(), Some(2));
    cluster.flink(&["status"]).says("unfinished at step");
    cluster
        .flink(&quickly(&[
            "upgrade",
            "-f",
            &cluster.manifests("other.yaml", &apache("1.14.0")),
        ]))
        .exits(1)
        .says("is unfinished");
    scene.assert_whole(
        "0.1.0",
        &uids,
        &cluster.flink(&quickly(&["rollback"])).exits(0),
    );

    let mut run = Process::until(
        &mut command(cluster, &scene.upgrade()),
        "] stop the operator",
    )
    .unwrap();
    webhook.process = None;
    assert_eq!(run.code(), Some(2));
    webhook.restart(cluster);
    scene.assert_whole(
        "1.15.0",
        &uids,
        &cluster.flink(&quickly(&scene.upgrade())).exits(0),
    );
}

#[test]
fn two_runs_never_overlap_and_ctrl_c_stops_at_a_safe_point() {
    let scene = Scene::new(apache, ["0.1.0", "1.15.0"], fixtures::first_job, &[]);
    let cluster = &scene.cluster;
    let mut sleeper = Process::until(
        command(cluster, &scene.upgrade()).arg(SHORT_LOCK),
        "] take a safety",
    )
    .unwrap();
    sleeper.signal("STOP");

    let mut second = Process::until(
        cluster
            .command("kubectl-flink")
            .args(scene.upgrade())
            .args(["--yes", "--settle=60s"]),
        "] stop the operator",
    )
    .unwrap();
    second.signal("INT");
    assert_eq!(second.code(), Some(1));
    assert_eq!(
        scene.stage.running_jobs().len(),
        2,
        "it stopped while jobs were down"
    );

    let mut third = Process::until(
        cluster
            .command("kubectl-flink")
            .args(scene.upgrade())
            .args(["--yes", "--settle=60s"]),
        "] verify",
    )
    .unwrap();
    cluster
        .flink(&quickly(&scene.upgrade()))
        .exits(2)
        .says("another run holds the lock");
    let before = cluster.versions();
    sleeper.signal("CONT");
    assert_eq!((sleeper.code(), cluster.versions()), (Some(2), before));
    third.signal("INT");
    assert_eq!(third.code(), Some(1));
    cluster
        .flink(&quickly(&scene.upgrade()))
        .exits(0)
        .never_says("Waiting up to");
    ["a", "b"]
        .iter()
        .for_each(|name| scene.stage.assert_state_kept(name));
}

#[test]
fn a_run_that_renews_late_goes_on_if_nobody_took_its_lock() {
    let scene = Scene::new(apache, ["0.1.0", "1.15.0"], fixtures::first_job, &[]);
    let cluster = &scene.cluster;
    let uids = scene.uids();
    let mut run = Process::until(
        command(cluster, &scene.upgrade()).arg(SHORT_LOCK),
        "] widen",
    )
    .unwrap();
    run.signal("STOP");
    std::thread::sleep(Duration::from_secs(7));
    run.signal("CONT");
    assert_eq!(run.code(), Some(0));
    scene.assert_whole("1.15.0", &uids, &cluster.flink(&["status"]));
}

#[test]
fn old_journals_are_pruned_but_never_the_latest() {
    let cluster = Cluster::bare();
    let release = |number: usize| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "default"}, "data": {"n": number.to_string()}});
    for number in 0..23 {
        cluster
            .flink(&quickly(&[
                "upgrade",
                "-f",
                &cluster.manifests("next.yaml", &[release(number)]),
            ]))
            .exits(0);
    }
    let runs = cluster.flink(&["history", "-o", "json"]).json();
    assert_eq!((&runs[0]["run"], runs.list(&[]).len()), (&json!(4), 20));
    assert_eq!(
        cluster
            .list(&Address::core("secrets"), "kubectl-flink.dev/run")
            .len(),
        40
    );
    cluster.flink(&quickly(&["rollback"])).exits(0);
    eventually("the earlier data is back", || {
        cluster.get(&address(&release(0)))["data"]["n"] == "21"
    });
    cluster
        .flink(&quickly(&["rollback"]))
        .exits(0)
        .says("already rolled back");
}
