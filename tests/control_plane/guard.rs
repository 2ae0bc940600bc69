//! What the guard lets through: ordinary work, overrides, audit mode, and all else during an outage.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, job, patched, reconciled};
use flink_tests::{Cluster, Webhook, corpus, eventually};
use serde_json::{Value, json};

use crate::releases::examples;

fn losing(image: &str) -> Value {
    json!({"spec": {"image": image, "flinkVersion": "v1_19", "job": {"upgradeMode": "stateless"}}})
}

#[test]
fn ordinary_work_passes_in_silence_and_the_ways_out_work() {
    let cluster = Cluster::bare();
    cluster.install(&apache("1.15.0"));
    let mut webhook = Webhook::install(&cluster, &[]);
    let secretive = patched(
        &job("counter"),
        json!({"spec": {"flinkConfiguration": {"s3.secret-key": "hunter2"}}}),
    );
    let counter = cluster.store(&reconciled(
        &secretive,
        "RUNNING",
        Some("s3://me:hunter2@bucket/1"),
    ));
    let edit = |patch: &Value, flags: &[&str]| {
        cluster.kubectl(
            &[
                &[
                    "patch",
                    "flinkdeployment/counter",
                    "--type=merge",
                    "-p",
                    &patch.to_string(),
                ],
                flags,
            ]
            .concat(),
        )
    };
    let dry = ["--dry-run=server"];
    for spec in [
        json!({"image": "flink:1.20.4"}),
        json!({"taskManager": {"resource": {"memory": "4g"}}, "job": {"parallelism": 8}}),
        json!({"flinkConfiguration": {"restart-strategy.type": "fixed-delay"}}),
    ] {
        assert_eq!(edit(&json!({"spec": spec}), &dry).exits(0).stderr, "");
    }
    edit(&losing("b"), &dry)
        .exits(1)
        .says("[state-dropped]")
        .never_says("hunter2");
    edit(&losing("b"), &["--dry-run=server", "--field-manager=other"]).exits(1);
    edit(&losing("b"), &["--field-manager=kubectl-flink"]).exits(1);
    cluster
        .kubectl(&["delete", "flinkdeployment/counter", dry[0]])
        .exits(0)
        .says("bucket/1")
        .never_says("hunter2");
    let both = json!({"spec": {"flinkVersion": "v1_19", "flinkConfiguration": {"pipeline.max-parallelism": "7"}}});
    edit(&both, &dry)
        .exits(1)
        .says("[flink-version-lowered]")
        .says("[max-parallelism-changed]");

    // An override holds for the edit that brings it.
    let lowered = |version| json!({"metadata": {"annotations": {"kubectl-flink.dev/override": "flink-version-lowered: tried"}}, "spec": {"flinkVersion": version}});
    edit(&lowered("v1_19"), &[]).exits(0);
    edit(&lowered("v1_18"), &[]).exits(1);
    assert!(
        webhook
            .log(&cluster)
            .lines()
            .any(|line| line.contains("flink-version-lowered")
                && line.contains("overrid")
                && line.contains("admin"))
    );
    assert!(!webhook.log(&cluster).contains("hunter2"));
    assert!(webhook.metrics(&cluster).contains("rule=\"state-dropped\""));

    let operator = "--as=system:serviceaccount:flink-operator:flink-operator";
    edit(&losing("b"), &[dry[0], operator]).exits(0);
    cluster
        .kubectl(&[
            "label",
            "namespace/default",
            "kubectl-flink.dev/guard=audit",
        ])
        .exits(0);
    edit(&losing("b"), &dry).exits(0).says("[state-dropped]");
    cluster
        .kubectl(&["label", "namespace/default", "kubectl-flink.dev/guard-"])
        .exits(0);

    cluster.patch(&address(&counter), json!({"metadata": {"labels": {"kubectl-flink.dev/protected": "true"}, "finalizers": ["example.com/a"]}}));
    let jobs = Address::new("flink.apache.org/v1beta1", "flinkdeployments")
        .within("default")
        .url();
    cluster
        .kubectl(&["delete", "--raw", &jobs])
        .exits(1)
        .says("[protected-job]");

    webhook.process = None;
    edit(&losing("b"), &dry)
        .exits(1)
        .says("failed calling webhook");
    edit(&json!({"metadata": {"finalizers": null}}), &[]).exits(0);
    cluster
        .call(
            cluster
                .api
                .patch_status(&address(&counter), &json!({"status": {"error": "a"}})),
        )
        .unwrap();
    cluster.store(&job("new"));
    let other = fixtures::crd("example.com", "Widget", "v1", json!({}));
    cluster.install(std::slice::from_ref(&other));
    cluster.submit(&["delete"], &[other]).exits(0);
}

#[test]
fn nothing_is_held_up_in_a_terminating_namespace() {
    let cluster = Cluster::bare().and_controllers();
    cluster.install(&fixtures::apache_crds("1.15.0"));
    let _webhook = Webhook::install(&cluster, &[]);
    let namespace = cluster
        .store(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ending"}}));
    let suspended = patched(
        &job("a"),
        json!({"metadata": {"namespace": "ending", "finalizers": ["example.com/a"]}, "spec": {"job": {"state": "suspended"}}}),
    );
    cluster.store(&reconciled(&suspended, "FINISHED", Some("s3://a/1")));
    let snapshot = cluster.store(&json!({"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkStateSnapshot",
        "metadata": {"name": "a", "namespace": "ending"}, "spec": {"savepoint": {}}, "status": {"path": "s3://a/1"}}));
    cluster
        .submit(&["delete"], std::slice::from_ref(&snapshot))
        .exits(1)
        .says("[snapshot-needed]");
    cluster
        .call(cluster.api.delete(&address(&namespace)))
        .unwrap();
    eventually("the snapshot is gone", || {
        cluster.get(&address(&snapshot)).is_null()
    });
}

#[test]
#[ignore = "needs CORPUS"]
fn every_example_can_be_created_relabelled_scaled_and_deleted() {
    let corpus = corpus();
    let cluster = Cluster::bare();
    cluster.install(&fixtures::read(corpus.join("apache/1.15.0/crds.yaml")));
    let _webhook = Webhook::install(&cluster, &[]);
    let mut count = 0;
    for release in ["apache", "flinkcluster"]
        .into_iter()
        .flat_map(|family| fixtures::entries(corpus.join(family)))
    {
        // Open schemas, since only the guard is to refuse anything here.
        for example in examples(&release) {
            let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let mut crd = fixtures::crd(
                example.group(),
                example.kind(),
                "v1beta1",
                json!({"spec": open, "status": open}),
            );
            let old = patched(
                &crd["spec"]["versions"][0],
                json!({"name": "v1alpha1", "storage": false}),
            );
            crd["spec"]["versions"].as_array_mut().unwrap().push(old);
            if cluster
                .get(&Address::crds().named(crd.name()))
                .list(&["spec", "versions"])
                .len()
                < 2
            {
                cluster.install(&[crd]);
                eventually("both versions are served", || {
                    cluster
                        .call(cluster.api.dry().create(&address(&example), &example))
                        .is_ok()
                });
            }
            let (status, scaled) = match example.kind() {
                "FlinkCluster" => (
                    json!({"state": "Running", "components": {"job": {"state": "Running", "id": "1"}}}),
                    json!({"taskManager": {"replicas": 7}}),
                ),
                _ if example["spec"]["job"].is_object() => (
                    reconciled(&example, "RUNNING", None)["status"].take(),
                    json!({"job": {"parallelism": 7}}),
                ),
                _ => (json!({}), json!({"taskManager": {"replicas": 7}})),
            };
            let stored = address(&cluster.store(&patched(&example, json!({"status": status}))));
            cluster.patch(&stored, json!({"metadata": {"labels": {"team": "a"}}}));
            cluster
                .call(cluster.api.patch(&stored, &json!({"spec": scaled})))
                .unwrap_or_else(|error| panic!("{}: {error}", release.display()));
            cluster.call(cluster.api.delete(&stored)).unwrap();
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
}
