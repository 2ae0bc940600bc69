//! Operators that Argo CD or Flux applies. Their objects stand in for them; no controller of theirs runs.

use flink_engine::crd::is_crd;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, job, patched};
use flink_tests::{Process, Stage};
use serde_json::{Value, json};

use crate::quickly;
use crate::recovery::command;
use crate::upgrade::{image, operator};

fn owner(group: &str, kind: &str, spec: Value) -> [Value; 2] {
    let crd = fixtures::crd(
        group,
        kind,
        "v1",
        json!({"spec": {"x-kubernetes-preserve-unknown-fields": true}}),
    );
    [
        crd,
        json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "flink", "namespace": "default"}, "spec": spec}),
    ]
}

#[test]
fn prepare_and_verify_run_around_a_sync() {
    let (cluster, stage) = Stage::running(&apache("1.14.0"), &[job("counter")]);
    let [crd, application] = owner(
        "argoproj.io",
        "Application",
        json!({"syncPolicy": {"automated": {"selfHeal": true}}}),
    );
    cluster.install(&[crd]);
    cluster.store(&application);
    // Argo CD renders a chart's marks, but makes no Helm release.
    let marks = json!({"argocd.argoproj.io/tracking-id": "flink:apps/Deployment:flink-operator/flink-operator", "meta.helm.sh/release-name": "flink"});
    cluster.patch(&operator(), json!({"metadata": {"annotations": marks}}));
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));

    cluster
        .flink(&quickly(&["upgrade", "-f", &file]))
        .exits(1)
        .says("Application flink would undo");
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--verify"]))
        .exits(1)
        .says("no run was prepared");
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--prepare"]))
        .exits(0)
        .says("saved to")
        .says("is prepared");
    assert_eq!(image(&cluster), "1.14.0");
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--prepare"]))
        .exits(0)
        .says("is prepared");
    cluster
        .flink(&["upgrade", "--verify", "--timeout=1s"])
        .exits(1)
        .says("does not have the target's images");

    cluster.install(
        &apache("1.15.0")
            .into_iter()
            .filter(|it| !is_crd(it))
            .collect::<Vec<_>>(),
    );
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--verify"]))
        .exits(0)
        .says("same job, same pods");
    assert_eq!(stage.starts("counter"), 1);
    for half in ["--prepare", "--verify"] {
        cluster
            .flink(&quickly(&["upgrade", "-f", &file, half]))
            .exits(0)
            .says("Nothing to do");
    }
}

#[test]
fn a_migration_needs_self_heal_off_and_every_operator_down() {
    let (cluster, stage) = Stage::running(&apache("0.1.0"), &[fixtures::first_job("counter")]);
    let [crd, kustomization] = owner("kustomize.toolkit.fluxcd.io", "Kustomization", json!({}));
    cluster.install(&[crd]);
    cluster.store(&kustomization);
    cluster.patch(&operator(), json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "flink", "kustomize.toolkit.fluxcd.io/namespace": "default"}}}));
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--prepare"]))
        .exits(1)
        .says("Kustomization flink would undo");
    cluster.patch(&address(&kustomization), json!({"spec": {"suspend": true}}));

    let deployment = apache("0.1.0")
        .into_iter()
        .find(|it| it.kind() == "Deployment")
        .unwrap();
    let second = cluster.store(&patched(
        &deployment,
        json!({"metadata": {"name": "second", "namespace": "default"}, "spec": {"replicas": 0}}),
    ));
    cluster
        .flink(&quickly(&["upgrade", "-f", &file]))
        .exits(1)
        .says("default/second stays as it is");
    cluster.call(cluster.api.delete(&address(&second))).unwrap();

    let mut run =
        Process::until(&mut command(&cluster, &["upgrade", "-f", &file]), "] widen").unwrap();
    run.signal("STOP");
    cluster.patch(&operator(), json!({"spec": {"replicas": 1, "template": {"spec": {"containers": [{"name": "operator", "image": "idle"}]}}}}));
    run.signal("CONT");
    assert_eq!(run.code(), Some(1));
    cluster.patch(&operator(), json!({"spec": {"replicas": 0}}));
    cluster.flink(&quickly(&["upgrade", "-f", &file])).exits(0);
    stage.assert_state_kept("counter");
}
