//! Incidents under the real Apache operator: people who act between our steps, and jobs that can't restore.

use std::time::Instant;

use flink_engine::object::Object;
use flink_tests::fixtures::{address, job, patched, unrehearsed};
use flink_tests::node::Node;
use flink_tests::within;
use serde_json::{Value, json};

use crate::rehearsal::{add_jar, with_spec, with_stages};
use crate::running;

fn file(node: &Node, job: &Value) -> String {
    node.manifests("job.yaml", std::slice::from_ref(job))
}

#[test]
fn undo_of_a_suspended_job_goes_on_from_its_suspension_and_restore_goes_back() {
    let counter = unrehearsed(&job("counter"));
    let node = running("1.15.0", std::slice::from_ref(&counter));
    let next = patched(&counter, json!({"spec": {"restartNonce": 1}}));
    let mut rollout = Value::Null;
    let (at_rollout, _) = node.counts_around(&counter, || {
        node.run(&["rollout", "-f", &file(&node, &next)]).exits(0);
        rollout = node
            .flink(&["savepoint", "counter", "--yes", "-o", "json"])
            .exits(0)
            .json();
    });
    let saved_before = *node.counts("counter").last().unwrap();
    node.continued_by(&counter, || {
        node.run(&["suspend", "counter"]).exits(0);
        node.run(&["rollout", "undo", "counter"]).exits(0);
    });

    let savepoint = rollout[0].text(&["savepoint"]);
    let starts_from_it = || {
        node.await_counting(&counter);
        let first = node.counts("counter")[0];
        assert!(
            (at_rollout + 1..=saved_before + 1).contains(&first),
            "{first}"
        );
    };
    node.run(&["restore", "counter", "--from", savepoint])
        .exits(0)
        .says("sinks will see records again");
    starts_from_it();
    node.kubectl(&["delete", "flinkdeployment", "counter"])
        .exits(0);
    node.run(&[
        "restore",
        "counter",
        "--from",
        savepoint,
        "-f",
        &file(&node, &counter),
    ])
    .exits(0);
    starts_from_it();
    // Nothing that the restore has left rewinds the next edit.
    node.continued_by(&counter, || {
        drop(node.run(&["rollout", "-f", &file(&node, &next)]).exits(0))
    });
}

#[test]
fn abort_keeps_the_new_colour_when_the_old_one_was_created_anew() {
    let counter = unrehearsed(&job("counter"));
    let node = running("1.15.0", std::slice::from_ref(&counter));
    let next = file(
        &node,
        &patched(&counter, json!({"spec": {"restartNonce": 1}})),
    );
    node.run(&["rollout", "-f", &next, "--strategy=blue-green", "--pause"])
        .exits(0);
    let green = node.get(&address(&counter).named("counter-green"));
    node.untouched_by(&[&green], || {
        node.kubectl(&["delete", "flinkdeployment", "counter"])
            .exits(0);
        node.start_jobs(std::slice::from_ref(&counter));
        node.run(&["rollout", "abort", "counter"])
            .exits(1)
            .says("created anew")
            .says("kubectl flink abandon 1")
            .never_says("The old spec runs");
        node.kubectl(&["delete", "flinkdeployment", "counter"])
            .exits(0);
        node.run(&["abandon", "1"]).exits(0);
        node.flink(&["savepoint", "counter", "--yes"])
            .exits(0)
            .says("counter-green: saved");
    });
}

#[test]
fn a_changed_uid_costs_an_ha_job_no_downtime_or_unrehearsed_little() {
    let node = running("1.15.0", &[]);
    add_jar(&node, "1.20.3");
    let spec = "
flinkConfiguration: {high-availability.type: kubernetes, high-availability.storageDir: 'file:///state/ha'}
job: {jarURI: 'local:///state/1.20.3.jar'}";
    let live = with_stages(
        &with_spec(&job("orders"), spec),
        "source,uid=ones count,uid=count",
    );
    node.start_jobs(std::slice::from_ref(&live));
    let changed = with_stages(&live, "source,uid=ones count,uid=other");
    node.untouched_by(&[&live], || {
        node.run(&["rollout", "-f", &file(&node, &changed)])
            .exits(1)
            .says("the new job has no such operator")
            .says("Nothing was changed");
        let skipping = with_spec(&changed, "job: {allowNonRestoredState: true}");
        node.run(&["rollout", "-f", &file(&node, &skipping)])
            .exits(1)
            .says("state-skipped");
    });

    let cause = "Cannot map checkpoint/savepoint state";
    node.continued_by(&live, || {
        let began = Instant::now();
        let failed = node.run(&["rollout", "-f", &file(&node, &unrehearsed(&changed))]);
        println!("{failed}\nThere and back in {:.0?}", began.elapsed());
        failed
            .exits(1)
            .says(cause)
            .says("the old spec runs on its state");
    });
    let history = node.flink(&["history", "-o", "json"]).exits(0);
    assert!(history.stdout.contains(cause), "{history}");
    within(60, "the rehearsals' pods are gone", || {
        crate::rehearsal::stand_ins(&node).is_empty().then_some(())
    });
}
