//! `rehearse` and `inspect` under the real operators.

use std::time::Instant;

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{entries, flink_cluster, job, patched, value};
use flink_tests::node::Node;
use flink_tests::{Outcome, Process, repository, within};
use serde_json::{Value, json};

use crate::local_flink::compile_stages;
use crate::production::{ON_S3, S3_PLUGIN, on_s3};

/// The list has no uid, so its ID depends on chaining.
const STAGES: &str = "source,uid=ones count,uid=count,max=8 list map,uid=pass pojo,uid=pojo";
/// The node's volume, which pods have at `/state`.
const VOLUME: &str = "node/lib/volumes/flink";

pub fn add_jar(node: &Node, release: &str) {
    compile_stages(release, &node.path(VOLUME).join(format!("{release}.jar")));
}

pub fn with_stages(job: &Value, stages: &str) -> Value {
    let arguments = Vec::from_iter(stages.split(' '));
    patched(job, json!({"spec": {"job": {"args": arguments}}}))
}

pub fn with_spec(job: &Value, spec: &str) -> Value {
    patched(job, json!({"spec": value(spec)}))
}

fn timed(node: &Node, arguments: &[&str]) -> Outcome {
    let started = Instant::now();
    let outcome = node.flink(&[arguments, &["--yes"]].concat());
    println!(
        "$ kubectl flink {} ({:.1?})\n{outcome}",
        arguments.join(" "),
        started.elapsed()
    );
    outcome
}

fn rehearse(node: &Node, job: &Value) -> Outcome {
    let file = node.manifests("job.yaml", std::slice::from_ref(job));
    timed(node, &["rehearse", "-f", &file])
}

pub fn stand_ins(node: &Node) -> Vec<Value> {
    node.list(
        &Address::core("pods").within("default"),
        "kubectl-flink.dev/rehearses",
    )
}

/// What every family must tell of `live`, which runs [`STAGES`].
fn judges_graphs(node: &Node, live: &Value) {
    let changed = |stages: &str| rehearse(node, &with_stages(live, stages));
    let records = node.path(VOLUME).join("records");
    Outcome::of(
        std::process::Command::new("install")
            .args(["-d", "-m", "777"])
            .arg(&records),
    )
    .exits(0);
    let harmless =
        STAGES.replace("ones", "ones,record=/state/records") + " map output,record=/state/records";
    let rescaled = with_spec(&with_stages(live, &harmless), "job: {parallelism: 8}");
    rehearse(node, &rescaled)
        .exits(0)
        .says("passed")
        .never_says("warning");
    assert_eq!(entries(&records), [records.join("main")]);

    let rechained = STAGES.replace("uid=pass", "uid=pass,head");
    changed(
        &rechained
            .replace("uid=pojo", "uid=other")
            .replace("max=8", "max=16"),
    )
    .exits(1)
    .says("of state (notes); the new job has no such operator")
    .says("\"pojo\"")
    .says("of state (totals)")
    .says("\"count\" gets the maximum parallelism 16, but is stored with the maximum 8");
    let unlimited = with_stages(
        live,
        &STAGES.replace(",max=8", "").replace("uid=pojo", "name=new"),
    );
    rehearse(
        node,
        &with_spec(
            &unlimited,
            "job: {parallelism: 9, allowNonRestoredState: true}",
        ),
    )
    .exits(1)
    .says("\"count\" gets the parallelism 9")
    .says("of state (totals); the new job has no such operator, and drops it");
}

#[test]
fn apache_jobs_are_checked_on_a_volume_and_on_s3() {
    let node = Node::for_operators()
        .with_flink(&["1.20.3", S3_PLUGIN])
        .with_flink(&["2.1.1", S3_PLUGIN]);
    add_jar(&node, "1.20.3");
    add_jar(&node, "2.1.1");
    node.start_s3();
    node.install(&node.apache("1.15.0", ON_S3));
    let own_jar = |name| with_spec(&job(name), "job: {jarURI: 'local:///state/1.20.3.jar'}");
    let live = with_stages(&own_jar("orders"), STAGES);
    let in_files = "flinkConfiguration: {state.savepoints.dir: null, state.checkpoints.dir: null, execution.checkpointing.data-inline-threshold: '0'}";
    let mut remote = with_stages(
        &with_spec(&own_jar("balance"), in_files),
        "source count kryo,uid=deposit",
    );
    let container = &mut remote["spec"]["podTemplate"]["spec"]["containers"][0];
    container["env"] = on_s3(&live)["spec"]["podTemplate"]["spec"]["containers"][0]["env"].take();
    node.start_jobs(&[live.clone(), remote.clone()]);
    let flink_2 =
        "{image: 'flink:2.1.1', flinkVersion: v2_1, job: {jarURI: 'local:///state/2.1.1.jar'}}";

    node.untouched_by(&[&live, &remote], || {
        judges_graphs(&node, &live);
        let changed = |job, spec| rehearse(&node, &with_spec(job, spec));
        changed(&live, "image: 'missing:1'")
            .exits(1)
            .says("the image missing:1 can't be pulled");
        changed(&live, "job: {entryClass: Missing}")
            .exits(1)
            .says("ClassNotFoundException: Missing");
        changed(&live, "job: {parallelism: -1}")
            .exits(1)
            .says("spec-refused");
        changed(&live, flink_2)
            .exits(0)
            .says("one-way")
            .never_says("not checked");
        assert_ne!(
            node.get(&flink_tests::fixtures::address(&live))
                .annotation(flink_engine::names::CLEARED),
            ""
        );

        timed(&node, &["inspect", "balance"])
            .exits(0)
            .says("s3://state/savepoints/savepoint-")
            .says("account KryoSerializer");
        changed(&remote, flink_2)
            .exits(1)
            .says("\"kryo\" stores the state account with Kryo");
        let without_plugin = patched(
            &remote,
            json!({"spec": {"podTemplate": live["spec"]["podTemplate"]}}),
        );
        rehearse(&node, &without_plugin)
            .exits(1)
            .says("has no file system for s3://");
        timed(&node, &["inspect", "s3://state/savepoints/none"])
            .exits(2)
            .says("not checked");
    });
    assert!(stand_ins(&node).is_empty());
}

#[test]
fn a_flinkcluster_is_checked_and_a_killed_check_ends_by_itself() {
    let node = Node::for_operators().with_flink(&["2.1.1"]);
    add_jar(&node, "2.1.1");
    node.install(&node.spotify("v0.6.0"));
    let mut live = with_spec(
        &with_stages(&flink_cluster("orders"), STAGES),
        "{flinkVersion: '2.1', image: {name: 'flink:2.1.1'}, job: {mode: Detached, jarFile: /state/2.1.1.jar}}",
    );
    for key in ["volumes", "volumeMounts"] {
        live["spec"]["job"][key] = live["spec"]["jobManager"][key].clone();
    }
    node.start_jobs(std::slice::from_ref(&live));
    let roles = repository().join("manifests/roles/roles.yaml");
    node.kubectl(&["apply", "-f", roles.to_str().unwrap()])
        .exits(0);
    let role = "--clusterrole=kubectl-flink-rehearser";
    node.kubectl(&["create", "rolebinding", "ci", role, "--user=ci"])
        .exits(0);

    node.untouched_by(&[&live], || {
        judges_graphs(&node, &live);
        let changed = |spec| rehearse(&node, &with_spec(&live, spec));
        changed("image: {name: 'missing:1'}")
            .exits(1)
            .says("the image missing:1 can't be pulled");
        changed("job: {className: Missing}")
            .exits(1)
            .says("ClassNotFoundException: Missing");

        let file = node.manifests("job.yaml", std::slice::from_ref(&live));
        timed(&node, &["rehearse", "--as=ci", "-f", &file]).exits(0);

        let mut command = node.command("kubectl-flink");
        command.args(["rehearse", "--yes", "--timeout=15s", "-f", &file]);
        let killed = Process::logged(&mut command, &node.path("killed.log"));
        let pod = within(60, "its pod is there", || stand_ins(&node).pop());
        drop(killed);
        assert_eq!(pod["metadata"]["ownerReferences"][0]["name"], "orders");
        within(90, "its pod has ended", || {
            let pod = stand_ins(&node).pop()?;
            matches!(pod.text(&["status", "phase"]), "Failed" | "Succeeded").then_some(())
        });

        let inspected = timed(&node, &["inspect", "orders", "-o", "json"])
            .exits(0)
            .never_says("a.stored")
            .json();
        let operators = inspected.list(&["operators"]);
        let count = operators.iter().find(|it| it["uid"] == "count").unwrap();
        assert_eq!(count["maxParallelism"], 8);
        let folder = inspected
            .text(&["path"])
            .strip_prefix("file:/state/")
            .unwrap();
        let copy = node.path(VOLUME).join(folder);
        timed(&node, &["inspect", copy.to_str().unwrap()])
            .exits(0)
            .says("count LongSerializer");
    });
    assert!(stand_ins(&node).is_empty());
}
