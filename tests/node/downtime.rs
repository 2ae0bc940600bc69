//! A benchmark that needs the node: each job's downtime under `upgrade`, and under the manual procedure.

use std::time::Instant;

use flink_engine::manifest::Object;
use flink_engine::operators::{Job, State};
use flink_tests::fixtures::{address, job};
use flink_tests::node::{Node, real_operators};
use flink_tests::within;
use serde_json::{Value, json};

use crate::{running, upgrade};

/// For each job, the seconds from the end of its TaskManager's log to the first count of the next one.
fn downtimes(node: &Node, jobs: &[Value], procedure: impl FnOnce()) -> Vec<f64> {
    let watch = |job: &Value| {
        let log = node.follow(job.name());
        let name = job.name().to_owned();
        move || {
            let (last, stopped) = (*log().last().unwrap(), Instant::now());
            within(600, "it counts on", || {
                std::thread::sleep(std::time::Duration::from_secs(1));
                node.counts(&name).contains(&(last + 1)).then(|| stopped.elapsed().as_secs_f64())
            })
        }
    };
    std::thread::scope(|scope| {
        let watchers: Vec<_> = jobs.iter().map(|job| scope.spawn(watch(job))).collect();
        procedure();
        watchers.into_iter().map(|watcher| watcher.join().unwrap()).collect()
    })
}

#[test]
#[ignore = "a benchmark"]
fn beside_the_manual_procedure() {
    let Some(_) = real_operators() else { return };
    let jobs = ["a", "b", "c"].map(job);
    let node = running("apache/1.14.0", &jobs);
    let [old, new] = ["apache/1.14.0", "apache/1.15.0"].map(|name| node.release(name));
    let restarts = ["--restart=default/a", "--restart=default/b", "--restart=default/c"];
    println!("upgrade: {:.1?}", downtimes(&node, &jobs, || drop(upgrade(&node, &new, &restarts).exits(0))));

    node.flink(&["uninstall"]).exits(0);
    let manual = || {
        jobs.iter().for_each(|job| {
            drop(node.patch(&address(job), json!({"spec": {"job": {"state": "suspended"}}})))
        });
        let restored = jobs.clone().map(|mut job| {
            let stopped = || {
                Some(node.get(&address(&job)))
                    .filter(|it| Job::of(it).is_some_and(|it| it.state == State::Stopped))
            };
            let path =
                within(200, "it is suspended", stopped)["status"]["jobStatus"]["upgradeSavepointPath"].take();
            job["spec"]["job"]["initialSavepointPath"] = path;
            job
        });
        node.submit(&["delete"], &jobs).exits(0);
        node.submit(
            &["delete"],
            &new.iter().filter(|it| it.kind() != "Namespace").cloned().collect::<Vec<_>>(),
        )
        .exits(0);
        node.install(&old);
        node.submit(&["apply"], &restored).exits(0);
    };
    println!("manual: {:.1?}", downtimes(&node, &jobs, manual));
}
