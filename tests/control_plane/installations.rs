//! Operators as they are installed: with webhooks of their own, beside others, scaled down, or applied server-side.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_engine::plan::probe;
use flink_tests::fixtures::{self, address, apache, configured, first_job, job, patched, value};
use flink_tests::{Cluster, Stage, Webhook, eventually};
use serde_json::{Value, json};

use crate::rollout::{roll, with_image};
use crate::upgrade::operator;
use crate::{quickly, upgrade_to};

#[test]
fn old_manifests_and_retire_get_past_the_operators_webhook() {
    let counter = first_job("counter");
    let (cluster, stage) = Stage::running(&apache("0.1.0"), std::slice::from_ref(&counter));
    let _webhook = Webhook::install(&cluster, &[]);
    upgrade_to(&cluster, &apache("1.15.0"), &[]).exits(0);
    let labelled = patched(&counter, json!({"metadata": {"labels": {"a": "b"}}}));
    cluster
        .submit(&["apply"], &[labelled])
        .exits(0)
        .says("deprecated");
    upgrade_to(&cluster, &apache("1.15.0"), &[])
        .exits(0)
        .says("Nothing to do");
    cluster.flink(&quickly(&["retire"])).exits(0);
    stage.assert_state_kept("counter");
}

#[test]
fn objects_are_rewritten_under_an_operator_that_is_scaled_down_and_lists_as_it_reads_them() {
    let nested = value("{flinkVersion: v1_19, flinkConfiguration: {pipeline: {jars: [a, b]}}}");
    let counter = patched(&job("counter"), json!({"spec": nested}));
    let (cluster, _stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&counter));
    cluster.patch(&operator(), json!({"spec": {"replicas": 0}}));
    eventually("its webhook is down", || {
        cluster
            .call(cluster.api.dry().patch(&address(&counter), &json!({})))
            .is_err()
    });
    upgrade_to(&cluster, &apache("1.9.0"), &[])
        .exits(0)
        .says("1 converted");
    assert_eq!(
        cluster.get(&address(&counter))["spec"]["flinkConfiguration"]["pipeline.jars"],
        "a;b"
    );
}

#[test]
fn a_rollback_removes_the_webhook_configuration_that_the_upgrade_added() {
    let (cluster, _stage) = Stage::running(&apache("1.14.0"), &[job("counter")]);
    let hooks = value(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: added}
webhooks:
  - name: added.operator.example
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: 'https://127.0.0.1:1/mutate'}
    rules: [{apiGroups: [flink.apache.org], apiVersions: ['*'], operations: [UPDATE], resources: [flinkdeployments]}]",
    );
    let file = cluster.manifests(
        "release.yaml",
        &[apache("1.15.0"), vec![hooks.clone()]].concat(),
    );
    cluster
        .flink(&[
            "upgrade",
            "-f",
            &file,
            "--yes",
            "--settle=2s",
            "--timeout=8s",
        ])
        .exits(1)
        .says("no job can be edited")
        .says("was rolled back");
    assert!(cluster.get(&address(&hooks)).is_null());
    cluster.flink(&["suspend", "counter", "--yes"]).exits(0);
}

#[test]
fn another_operators_jobs_and_a_canary_are_left_alone() {
    let watching = |release, namespace: &str| {
        configured(
            apache(release),
            &format!("kubernetes.operator.watched.namespaces: {namespace}"),
        )
    };
    let (cluster, stage) = Stage::running(
        &watching("1.11.0", "default"),
        &[patched(
            &job("ours"),
            json!({"spec": {"job": {"upgradeMode": null}}}),
        )],
    );
    let other = fixtures::yaml(&configured(
        fixtures::operator("flink-kubernetes-operator:1.11.0"),
        "kubernetes.operator.watched.namespaces: other",
    ));
    let other = fixtures::parse(&other.replace("namespace: flink-operator", "namespace: other"));
    cluster.kubectl(&["create", "namespace", "other"]).exits(0);
    cluster.install(
        &other
            .into_iter()
            .filter(|object| object.namespace() == "other")
            .collect::<Vec<_>>(),
    );
    stage.run(
        &cluster,
        &[patched(
            &job("theirs"),
            json!({"metadata": {"namespace": "other"}}),
        )],
    );
    let mut webhook = Webhook::install(&cluster, &[]);
    let canary = json!({"metadata": {"labels": {"flink.apache.org/canary": "true"}}, "spec": null});
    let canary = address(&cluster.store(&patched(&job("canary"), canary)));

    // This release is refused for every stateful job that it would run.
    let file = cluster.manifests("release.yaml", &watching("1.12.0", "default"));
    let plan = cluster
        .flink(&["upgrade", "-f", &file, "--dry-run", "-o", "json"])
        .exits(0)
        .json();
    cluster.patch(&canary, json!({"spec": {"restartNonce": 1}}));
    let approved = cluster.flink(&[
        "upgrade",
        "-f",
        &file,
        "--settle=0s",
        "--approve",
        plan.text(&["digest"]),
    ]);
    approved
        .exits(0)
        .says("belongs to another operator")
        .never_says("saved to");

    webhook.process = None;
    cluster.patch(&canary, json!({"spec": {"restartNonce": 2}}));
    let disguised = json!({"metadata": {"labels": {"flink.apache.org/canary": "true"}}, "spec": {"image": "b"}});
    assert!(
        cluster
            .call(cluster.api.patch(&address(&job("ours")), &disguised))
            .is_err()
    );
}

#[test]
fn whoever_applies_server_side_meets_no_conflict_with_us() {
    let counter = patched(
        &job("counter"),
        json!({"spec": {"job": {"upgradeMode": "last-state"}}}),
    );
    let (cluster, stage) = Stage::running(&apache("1.13.0"), &[]);
    cluster.install(std::slice::from_ref(&counter));
    stage.run(&cluster, &[job("other")]);
    let apply = |objects: &[Value]| {
        cluster
            .submit(&["apply", "--server-side", "--dry-run=server"], objects)
            .exits(0)
    };
    upgrade_to(&cluster, &apache("1.15.0"), &[]).exits(0);
    apply(&apache("1.14.0"));
    cluster
        .submit(
            &[
                "apply",
                "--server-side",
                "--dry-run=server",
                "--field-manager=helm",
            ],
            &fixtures::apache_crds("1.14.0")[..1],
        )
        .exits(0);

    for verb in ["suspend", "resume"] {
        cluster.flink(&[verb, "counter", "--yes"]).exits(0);
    }
    apply(&[job("counter")]);
    roll(&cluster, &with_image(&counter, "b"), &[]).exits(0);
    apply(&[with_image(&job("counter"), "c")]);
}

#[test]
fn the_probe_pod_is_admitted_and_pulls_as_the_operators_would() {
    let cluster = Cluster::bare();
    let mut deployment = fixtures::operator("flink-kubernetes-operator:1.15.0")
        .pop()
        .unwrap();
    let annotations = json!({"sidecar.istio.io/inject": "false", "container.apparmor.security.beta.kubernetes.io/operator": "runtime/default"});
    json_patch::merge(
        &mut deployment,
        &json!({"metadata": {"namespace": "default"}, "spec": {"template": {"metadata": {"annotations": annotations}}}}),
    );
    let pod = probe::pod(&deployment, None, &[json!({"name": "registry"})]);
    let pod = cluster
        .call(
            cluster
                .api
                .create(&Address::core("pods").within("default"), &pod),
        )
        .unwrap();
    assert_eq!(
        (pod.label("name"), pod.annotation("sidecar.istio.io/inject")),
        ("flink-operator", "false")
    );
    assert_eq!(
        pod["spec"]["imagePullSecrets"],
        json!([{"name": "registry"}])
    );
}
