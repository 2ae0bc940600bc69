//! The real Spotify operator, across the release that restarts every cluster.

use flink_tests::fixtures::flink_cluster;
use flink_tests::node::real_operators;

use crate::{continued_by, running, upgrade};

#[test]
fn crosses_0_4_2_then_suspends_and_resumes() {
    let Some(_) = real_operators() else { return };
    let counter = flink_cluster("counter");
    let node = running("flinkcluster/spotify-v0.4.0", std::slice::from_ref(&counter));
    node.flink(&["savepoint", "counter", "--yes"]).exits(0).says("file:/state/savepoints/savepoint-");
    let new = node.release("flinkcluster/spotify-v0.6.0");
    continued_by(&node, &counter, || drop(upgrade(&node, &new, &[]).exits(0).says("restarted")));
    continued_by(&node, &counter, || {
        for verb in ["suspend", "resume"] {
            node.flink(&[verb, "counter", "--yes", "--timeout=150s"]).exits(0);
        }
    });
}
