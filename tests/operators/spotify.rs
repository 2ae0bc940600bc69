//! The real Spotify operator, across the release that restarts every cluster.

use std::time::Duration;

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{address, flink_cluster, patched, value};
use flink_tests::node::Node;
use flink_tests::{Process, within};
use serde_json::{Value, json};

use crate::{assert_settings, settings_of};

fn running(release: &str, job: &Value) -> Node {
    let node = Node::for_operators().with_flink(&[]);
    node.install(&node.spotify(release));
    node.start_jobs(std::slice::from_ref(job));
    node
}

fn edited(node: &Node, job: &Value, change: &str) -> String {
    node.manifests("job.yaml", &[patched(job, value(change))])
}

#[test]
fn a_submitted_job_is_upgraded_suspended_and_rolled_out() {
    let job =
        "{mode: Detached, restartPolicy: FromSavepointOnFailure, maxStateAgeToRestoreSeconds: 600}";
    is_upgraded_suspended_and_rolled_out(job);
}

#[test]
fn an_application_is_upgraded_suspended_and_rolled_out() {
    is_upgraded_suspended_and_rolled_out("{mode: Application, className: Counter}");
}

fn is_upgraded_suspended_and_rolled_out(job: &str) {
    let counter = patched(
        &flink_cluster("counter"),
        json!({"spec": {"job": value(job)}}),
    );
    let node = running("v0.4.0", &counter);
    let policies = || {
        let job = node.get(&address(&counter))["spec"]["job"].take();
        (job["restartPolicy"].clone(), job["cleanupPolicy"].clone())
    };
    let own_policies = policies();
    node.run(&["savepoint", "counter"])
        .exits(0)
        .says("file:/state/savepoints/savepoint-");
    let new = node.spotify("v0.6.0");
    node.continued_by(&counter, || {
        drop(
            node.upgrade(&new, &[])
                .exits(0)
                .says("restarted")
                .never_says("weaker"),
        )
    });
    let restored = settings_of(&node, &counter);

    node.continued_by(&counter, || {
        node.run(&["suspend", "counter"])
            .exits(0)
            .never_says("weaker");
        // By then the operator has seen the job end, and its validator asks for more.
        std::thread::sleep(Duration::from_secs(60));
        node.run(&["resume", "counter"])
            .exits(0)
            .never_says("weaker");
    });
    assert_settings(&node, &counter, &restored);

    let next = patched(
        &counter,
        value("spec: {taskManager: {podAnnotations: {build: '2'}}}"),
    );
    let roll = |change: &str| node.run(&["rollout", "-f", &edited(&node, &next, change)]);
    node.continued_by(&counter, || drop(roll("{}").exits(0).never_says("weaker")));
    assert_settings(&node, &counter, &restored);
    let unpullable = "{metadata: {annotations: {kubectl-flink.dev/rehearse: 'false'}}, spec: {image: {name: 'missing:1'}}}";
    node.continued_by(&counter, || {
        drop(
            roll(unpullable)
                .exits(1)
                .says("the old spec runs on its state"),
        )
    });

    node.continued_by(&counter, || {
        let mut command = node.command("kubectl-flink");
        command.args([
            "rollout",
            "--yes",
            "--lock-seconds=5",
            "-f",
            &edited(&node, &next, unpullable),
        ]);
        let rollout = Process::until(&mut command, "start the new spec").unwrap();
        within(60, "the new spec is written", || {
            (node.get(&address(&counter))["spec"]["image"]["name"] == "missing:1").then_some(())
        });
        drop(rollout);
        node.run(&["rollout", "abort", "counter"])
            .exits(0)
            .says("The old spec runs");
    });
    assert_settings(&node, &counter, &restored);
    assert_eq!(policies(), own_policies);

    node.submit(&["delete"], std::slice::from_ref(&next))
        .exits(0);
    // The operator would take a revision of the deleted cluster for one of the new.
    within(120, "its children are gone", || {
        let kinds = [
            Address::new("apps/v1", "controllerrevisions"),
            Address::core("pods"),
            Address::core("services"),
        ];
        let mut left = kinds
            .into_iter()
            .flat_map(|kind| node.list(&kind.within("default"), ""));
        left.all(|object| !object.name().starts_with("counter"))
            .then_some(())
    });
    node.start_jobs(std::slice::from_ref(&next));
    assert_settings(&node, &counter, &restored);
}

#[test]
fn a_job_with_claims_and_ha_that_skips_savepoints_is_carried_in_place_and_to_a_new_object() {
    let spec = value(
        "
spec:
  serviceAccountName: flink
  flinkProperties:
    high-availability.type: kubernetes
    high-availability.storageDir: file:///state/ha
    kubernetes.cluster-id: counter
  job: {takeSavepointOnUpdate: false, maxStateAgeToRestoreSeconds: 30}
  jobManager:
    volumeClaimTemplates:
      - metadata: {name: scratch}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
",
    );
    let counter = patched(&flink_cluster("counter"), spec);
    let node = Node::for_operators().with_flink(&[]);
    let volume = "{capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/volumes/flink}}";
    node.store(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "scratch"}, "spec": value(volume)}));
    node.install(&node.spotify("v0.6.0"));
    node.start_jobs(std::slice::from_ref(&counter));
    let claims = || {
        let claims = node.list(&Address::core("persistentvolumeclaims"), "");
        claims
            .iter()
            .map(|claim| {
                (
                    claim.uid().to_owned(),
                    claim["metadata"]["deletionTimestamp"].clone(),
                )
            })
            .collect::<Vec<_>>()
    };
    let before = claims();
    assert_eq!(before.len(), 1);

    node.continued_by(&counter, || {
        for verb in ["suspend", "resume"] {
            node.run(&[verb, "counter"]).exits(0).never_says("weaker");
        }
    });
    let roll = |change: &str| node.run(&["rollout", "-f", &edited(&node, &counter, change)]);
    // It crashes after its first checkpoint, which its HA data then names.
    node.continued_by(&counter, || {
        drop(
            roll("spec: {job: {args: ['35']}}")
                .exits(1)
                .says("did not stay up")
                .says("the old spec runs"),
        )
    });
    // It starts twice, to be rid of fromSavepoint, and counts in between.
    let (last, first) = node.counts_around(&counter, || {
        drop(roll("spec: {taskManager: {deploymentType: Deployment}}").exits(0))
    });
    assert!(first > last, "it went back from {last} to {first}");
    assert_eq!(claims(), before);
}
