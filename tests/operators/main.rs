//! Our real programs under real operators as they ship. It needs root and their images; see docs/testing.md.

mod apache;
mod downtime;
mod incidents;
mod local_flink;
mod production;
mod rehearsal;
mod restores;
mod rollout;
mod spotify;

use std::collections::BTreeMap;

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::node::Node;
use serde_json::Value;

/// A node on which an Apache release, with short intervals, runs `jobs`.
fn running(release: &str, jobs: &[Value]) -> Node {
    let node = Node::for_operators().with_flink(&[]);
    node.install(&node.apache(release, ""));
    node.start_jobs(jobs);
    node
}

/// What Flink says about the running `job`, at `path`, in which `JOB` stands for its ID.
fn ask_flink(node: &Node, job: &Value, path: &str) -> Value {
    let job = node.await_counting(job);
    let service = Address::core("services")
        .within("default")
        .named(&format!("{}:8081", job.rest.service));
    let path = path.replace("JOB", job.flink_id.as_deref().unwrap());
    node.call(
        node.api
            .get_path(&format!("{}/proxy{path}", service.url()), "ask Flink"),
    )
    .unwrap()
}

/// Flink's configuration and the job's checkpoint settings, but for what names one start of it.
fn settings_of(node: &Node, job: &Value) -> BTreeMap<String, String> {
    const OF_ONE_START: [&str; 11] = [
        "$internal.pipeline.job-id",
        "execution.savepoint.path",
        "execution.state-recovery.path",
        "job-result-store.storage-path",
        "jobmanager.rpc.address",
        "kubernetes.jobmanager.annotations",
        // The order of its parts is that of a hash map.
        "kubernetes.jobmanager.owner.reference",
        "kubernetes.pod-template-file",
        "high-availability.jobmanager.port",
        "rest.address",
        "web.tmpdir",
    ];
    let configuration = ask_flink(node, job, "/jobmanager/config");
    let entries = configuration
        .list(&[])
        .iter()
        .map(|it| (it.text(&["key"]).to_owned(), it["value"].to_string()));
    let mut settings: BTreeMap<_, _> = entries.collect();
    settings.retain(|key, _| !OF_ONE_START.iter().any(|start| key.starts_with(start)));
    settings.insert(
        "checkpoints".to_owned(),
        ask_flink(node, job, "/jobs/JOB/checkpoints/config").to_string(),
    );
    settings.insert(
        "execution".to_owned(),
        ask_flink(node, job, "/jobs/JOB/config")["execution-config"].to_string(),
    );
    settings
}

/// Asserts that the job has the `plain` settings of its first start.
#[track_caller]
fn assert_settings(node: &Node, job: &Value, plain: &BTreeMap<String, String>) {
    let now = settings_of(node, job);
    let keys = plain.keys().chain(now.keys());
    let differing: BTreeMap<_, _> = keys
        .filter(|key| plain.get(*key) != now.get(*key))
        .map(|key| (key, (plain.get(key), now.get(key))))
        .collect();
    assert!(
        differing.is_empty(),
        "{} came back with other settings: {differing:#?}",
        job.name()
    );
}
