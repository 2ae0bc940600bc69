//! `rollout` under the real Apache operator.

use flink_tests::fixtures::{address, job, patched};
use flink_tests::node::assert_unbroken;
use serde_json::{Value, json};

use crate::running;

#[test]
fn both_strategies_keep_the_count() {
    let counter = job("counter");
    let node = running("1.15.0", std::slice::from_ref(&counter));
    let unrehearsed = flink_tests::fixtures::unrehearsed(&counter);
    let file =
        |spec: Value| node.manifests("job.yaml", &[patched(&unrehearsed, json!({"spec": spec}))]);
    let roll =
        |spec: Value, flags: &[&str]| node.run(&[&["rollout", "-f", &file(spec)], flags].concat());

    node.continued_by(&counter, || {
        drop(
            roll(json!({"image": "missing:1"}), &[])
                .exits(1)
                .says("could not start"),
        )
    });
    let crashing = json!({"job": {"args": ["35"]}});
    node.continued_by(&counter, || {
        drop(roll(crashing.clone(), &[]).exits(1).says("did not stay up"))
    });
    node.untouched_by(&[&counter], || {
        roll(json!({"image": "missing:1"}), &["--strategy=blue-green"])
            .exits(1)
            .says("could not start");
        roll(crashing, &["--strategy=blue-green"])
            .exits(1)
            .says("did not stay up");
    });

    // The guard denies this edit in place, and prints the command that carries it.
    let last_state = json!({"job": {"upgradeMode": "last-state"}});
    node.kubectl(&["apply", "-f", &file(last_state.clone())])
        .exits(0);
    let moved = patched(
        &last_state,
        json!({"flinkConfiguration": {"state.checkpoints.dir": "file:///state/moved"}}),
    );
    node.kubectl(&["apply", "-f", &file(moved.clone())])
        .exits(1)
        .says("kubectl flink rollout -f FILE");
    let (last, first) = node.counts_around(&counter, || drop(roll(moved, &[]).exits(0)));
    assert_eq!(first, last + 1);

    let old = node.follow("counter");
    roll(json!({"restartNonce": 1}), &["--strategy=blue-green"]).exits(0);
    let (old, new) = (
        Vec::from_iter(old().iter().map(|it| it.number)),
        node.counts("counter-green"),
    );
    assert_unbroken(&old);
    assert_unbroken(&new);
    assert!(
        old.contains(&new[0]) && new[0] > old[0],
        "the old colour counted until the new one did"
    );
    node.flink(&["savepoint", "counter", "--yes"]).exits(0);
    flink_tests::within(120, "the retired colour holds no pods", || {
        node.pods("counter").is_empty().then_some(())
    });
    node.kubectl(&["apply", "-f", &file(json!({"job": {"state": "running"}}))])
        .exits(1)
        .says("colour-retired");
}

#[test]
fn follows_a_native_blue_green_deployment() {
    let node = running("1.15.0", &[]);
    let native = |spec: Value| {
        let template = json!({"spec": patched(&job("")["spec"], spec)});
        let configuration = json!({"kubernetes.operator.bluegreen.abort.grace-period": "50s"});
        let spec = json!({"template": template, "configuration": configuration});
        patched(
            &patched(&job("counter"), json!({"spec": null})),
            json!({"kind": "FlinkBlueGreenDeployment", "spec": spec}),
        )
    };
    let roll = |spec| {
        node.run(&[
            "rollout",
            "-f",
            &node.manifests("job.yaml", &[native(spec)]),
        ])
    };
    let [blue, green] = ["counter-blue", "counter-green"].map(job);
    node.await_admitted(&blue);
    node.submit(&["apply"], &[native(json!({}))])
        .exits(0)
        .never_says("Warning");
    node.await_counting(&blue);
    flink_tests::eventually("blue is active", || {
        node.get(&address(&native(json!({}))))["status"]["blueGreenState"] == "ACTIVE_BLUE"
    });
    let stateless = json!({"restartNonce": 1, "job": {"upgradeMode": "stateless"}});
    node.submit(&["apply"], &[native(stateless)])
        .exits(1)
        .says("[state-dropped] .spec.template.spec.job.upgradeMode");

    let old = node.follow("counter-blue");
    roll(json!({"restartNonce": 1}))
        .exits(0)
        .says("default/counter-green has the new spec");
    let first = node.counts("counter-green")[0];
    assert!(first > 1 && old().iter().any(|it| it.number == first));
    // A child is stopped and resumed through its parent.
    node.continued_by(&green, || {
        for verb in ["suspend", "resume"] {
            node.flink(&[verb, "counter", "--yes", "--timeout=150s"])
                .exits(0);
        }
    });
    node.untouched_by(&[&green], || {
        drop(
            roll(json!({"image": "missing:1"}))
                .exits(1)
                .says("default/counter-green still runs"),
        )
    });
}
