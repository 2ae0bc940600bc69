//! Our real programs against a real API server. Where a test has a `Stage`, its operator and Flink are scripted.

mod connection;
mod conversion;
mod differential;
mod exits;
mod fuzz;
mod gitops;
mod guard;
mod guard_rules;
mod hazards;
mod helm;
mod incidents;
mod input;
mod installations;
mod jobs;
mod manual;
mod migration;
mod no_loss;
mod one_job;
mod oracle;
mod recovery;
mod refusals;
mod rehearsal;
mod released;
mod releases;
mod rollout;
mod round_trips;
mod secrets;
mod server;
mod settings;
mod stored_data;
mod there_and_back;
mod traps;
mod upgrade;
mod verdict;
mod verification;

use flink_tests::{Cluster, Outcome};
use serde_json::Value;

/// Flags for a run that needn't wait for slow things.
const QUICKLY: [&str; 3] = ["--yes", "--settle=0s", "--timeout=30s"];

fn quickly<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [arguments, &QUICKLY].concat()
}

fn upgrade_to(cluster: &Cluster, release: &[Value], flags: &[&str]) -> Outcome {
    cluster.flink(&quickly(
        &[
            &["upgrade", "-f", &cluster.manifests("release.yaml", release)],
            flags,
        ]
        .concat(),
    ))
}
