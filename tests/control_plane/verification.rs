//! What `upgrade` must see before it says that it is done.

use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, fault, job, patched, session};
use flink_tests::{Cluster, Outcome, Process, Stage, eventually};
use serde_json::{Value, json};

use crate::upgrade::{image, operator};
use crate::{quickly, upgrade_to};

/// Upgrades to `release`, and does `meanwhile` once the new operator is in place.
fn around_a_sync(cluster: &Cluster, release: &[Value], meanwhile: impl FnOnce()) -> Outcome {
    let file = cluster.manifests("release.yaml", release);
    let arguments = ["upgrade", "-f", &file, "--yes", "--lock-seconds=1"];
    drop(Process::until(cluster.command("kubectl-flink").args(arguments), "] verify").unwrap());
    meanwhile();
    cluster.flink(&[&arguments[..], &["--settle=1s", "--timeout=6s"]].concat())
}

#[test]
fn ordinary_life_is_no_failure() {
    let jobs = ["deleted", "finishes", "evicted", "rescaled"].map(job);
    let (cluster, _stage) = Stage::running(&apache("1.14.0"), &jobs);
    let lived = around_a_sync(&cluster, &apache("1.15.0"), || {
        cluster.submit(&["delete"], &jobs[..1]).exits(0);
        cluster.patch(&address(&jobs[1]), fault("finishes"));
        let pod = cluster.get(
            &flink_engine::address::Address::core("pods")
                .within("default")
                .named("evicted-jobmanager"),
        );
        cluster.call(cluster.api.delete(&address(&pod))).unwrap();
        cluster.store(&flink_engine::ownership::as_manifest(pod));
        cluster.patch(&address(&jobs[3]), fault("autoscaled"));
    });
    lived
        .exits(0)
        .says("deleted meanwhile")
        .says("ran to its end")
        .says("lost its JobManager")
        .says("rescaled it");
}

#[test]
fn a_job_that_the_new_operator_refuses_is_a_failure() {
    let [host, guest] = session("host", "guest");
    let guest = patched(
        &guest,
        json!({"spec": {"job": {"jarURI": "https://private.example.com/a.jar"}}}),
    );
    let (cluster, _stage) = Stage::running(&apache("1.14.0"), &[host, guest]);
    upgrade_to(&cluster, &apache("1.15.0"), &[])
        .exits(1)
        .says("default/guest: it can no longer be edited")
        .says("restricted address")
        .never_says("Ask for this right");
    cluster
        .flink(&["suspend", "guest", "--yes"])
        .exits(1)
        .says("denied the request")
        .says("Your rights are not the cause");
    cluster.flink(&quickly(&["rollback"])).exits(0);
    cluster
        .call(cluster.api.patch_status(
            &address(&session("host", "guest")[1]),
            &json!({"status": {"error": null}}),
        ))
        .unwrap();
    let file = cluster.manifests("release.yaml", &apache("1.15.0-hookless"));
    cluster
        .flink(&[
            "upgrade",
            "-f",
            &file,
            "--yes",
            "--settle=1s",
            "--timeout=9s",
        ])
        .exits(1)
        .says("default/guest: the operator reports an error");
}

#[test]
fn an_operator_that_was_put_back_or_is_down_is_a_failure() {
    let (cluster, stage) = Stage::running(&apache("1.13.0"), &[job("counter")]);
    let set_image = |tag: &str| {
        let image = format!("operator=flink-kubernetes-operator:{tag}");
        cluster
            .kubectl(&[
                "-n",
                "flink-operator",
                "set",
                "image",
                "deployment/flink-operator",
                &image,
            ])
            .exits(0);
    };
    let same_crds = [
        fixtures::apache_crds("1.13.0"),
        fixtures::operator("flink-kubernetes-operator:1.13.1"),
    ]
    .concat();
    around_a_sync(&cluster, &same_crds, || set_image("1.13.0"))
        .exits(1)
        .says("does not have the target's images");

    // As after a Helm upgrade, which leaves the CRDs out.
    set_image("1.14.0-needy");
    eventually("it is down", || {
        cluster.get(&operator())["status"]["readyReplicas"].is_null()
    });
    upgrade_to(&cluster, &fixtures::apache_crds("1.14.0"), &[])
        .exits(0)
        .says("operator-down")
        .says("restart the operator");
    assert_eq!(cluster.get(&operator())["status"]["readyReplicas"], 1);

    set_image("1.15.0-crashing");
    eventually("it is down", || {
        cluster.get(&operator())["status"]["readyReplicas"].is_null()
    });
    upgrade_to(&cluster, &fixtures::apache_crds("1.15.0"), &[])
        .exits(1)
        .says("is not ready");
    assert_eq!(stage.starts("counter"), 1);
}

#[test]
fn jobs_wait_for_a_webhook_that_starts_after_its_operator() {
    let counter = fixtures::first_job("counter");
    let (cluster, stage) = Stage::running(&apache("0.1.0"), std::slice::from_ref(&counter));
    let file = cluster.manifests("release.yaml", &apache("1.15.0-late"));
    cluster
        .flink(&["upgrade", "-f", &file, "--yes", "--settle=0s"])
        .exits(0);
    assert_eq!(image(&cluster), "1.15.0-late");
    stage.assert_state_kept(counter.name());
}
