//! `rollout` under the real Apache operator.

use flink_tests::fixtures::{job, patched};
use flink_tests::node::{assert_unbroken, real_operators};
use serde_json::{Value, json};

use crate::{continued_by, counts_around, run, running};

#[test]
fn both_strategies_keep_the_count() {
    let Some(_) = real_operators() else { return };
    let counter = job("counter");
    let node = running("apache/1.15.0", std::slice::from_ref(&counter));
    let file = |spec: Value| node.manifests("job.yaml", &[patched(&counter, json!({"spec": spec}))]);
    let roll = |spec: Value, flags: &[&str]| run(&node, &[&["rollout", "-f", &file(spec)], flags].concat());

    continued_by(&node, &counter, || {
        drop(roll(json!({"image": "missing:1"}), &[]).exits(1).says("could not start"))
    });
    let crashing = json!({"job": {"entryClass": "Missing"}});
    continued_by(&node, &counter, || drop(roll(crashing, &[]).exits(1)));

    // The guard denies this edit in place, and prints the command that carries it.
    let last_state = json!({"job": {"upgradeMode": "last-state"}});
    node.kubectl(&["apply", "-f", &file(last_state.clone())]).exits(0);
    let moved =
        patched(&last_state, json!({"flinkConfiguration": {"state.checkpoints.dir": "file:///state/moved"}}));
    node.kubectl(&["apply", "-f", &file(moved.clone())]).exits(1).says("kubectl flink rollout -f FILE");
    let (last, first) = counts_around(&node, &counter, || drop(roll(moved, &[]).exits(0)));
    assert_eq!(first, last + 1);

    let old = node.follow("counter");
    roll(json!({"restartNonce": 1}), &["--strategy=blue-green"]).exits(0);
    let (old, new) = (old(), node.counts("counter-green"));
    assert_unbroken(&old);
    assert_unbroken(&new);
    assert!(old.contains(&new[0]) && new[0] > old[0], "the old colour counted until the new one did");
    node.flink(&["savepoint", "counter", "--yes"]).exits(0);
    node.kubectl(&["apply", "-f", &file(json!({"job": {"state": "running"}}))])
        .exits(1)
        .says("colour-retired");
}
