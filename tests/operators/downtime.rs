//! A benchmark that needs the node: each job's downtime under `upgrade`, and under the manual procedure.

use flink_engine::family::{Job, State};
use flink_engine::object::Object;
use flink_tests::fixtures::{address, job};
use flink_tests::node::{Count, Node};
use flink_tests::within;
use serde_json::{Value, json};

/// For each job, the seconds from its last count before `procedure` to the next number.
fn downtimes(node: &Node, jobs: &[Value], procedure: impl FnOnce()) -> Vec<f64> {
    let logs: Vec<_> = jobs.iter().map(|job| node.follow(job.name())).collect();
    procedure();
    let downtime = |(job, last): (&Value, Count)| {
        node.await_counting(job);
        let next = node.timed_counts(job.name())[0];
        assert_eq!(next.number, last.number + 1);
        next.at.duration_since(last.at).as_secs_f64()
    };
    jobs.iter()
        .zip(logs.into_iter().map(|log| *log().last().unwrap()))
        .map(downtime)
        .collect()
}

#[test]
#[ignore = "a benchmark"]
fn beside_the_manual_procedure() {
    let jobs = ["a", "b", "c"].map(job);
    let node = Node::for_operators().with_flink(&[]);
    let [old, new] = ["1.12.1", "1.15.0"].map(|release| node.apache_with(release, ""));
    node.install(&old);
    node.start_jobs(&jobs);
    let restarts = [
        "--restart=default/a",
        "--restart=default/b",
        "--restart=default/c",
    ];
    println!(
        "upgrade: {:.1?}",
        downtimes(&node, &jobs, || drop(
            node.upgrade(&new, &restarts).exits(0)
        ))
    );

    // Jobs that start together share the node's cores.
    let singly = [&restarts[..], &["--parallel=1"]].concat();
    println!(
        "one at a time: {:.1?}",
        downtimes(&node, &jobs, || drop(node.upgrade(&new, &singly).exits(0)))
    );

    node.flink(&["uninstall"]).exits(0);
    let manual = || {
        jobs.iter().for_each(|job| {
            drop(node.patch(
                &address(job),
                json!({"spec": {"job": {"state": "suspended"}}}),
            ))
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
        node.kubectl(&["delete", "flinkstatesnapshots", "--all"])
            .exits(0);
        node.submit(
            &["delete"],
            &new.iter()
                .filter(|it| it.kind() != "Namespace")
                .cloned()
                .collect::<Vec<_>>(),
        )
        .exits(0);
        node.install(&old);
        node.start_jobs(&restored);
    };
    println!("manual: {:.1?}", downtimes(&node, &jobs, manual));
}
