//! `upgrade` from its plan to its verification.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, job, patched};
use flink_tests::{Cluster, Stage, Webhook, eventually};
use serde_json::{Value, json};

use crate::quickly;

pub fn operator() -> Address {
    Address::deployments()
        .within("flink-operator")
        .named("flink-operator")
}

pub fn image(cluster: &Cluster) -> String {
    cluster.get(&operator())["spec"]["template"]["spec"]["containers"][0]
        .text(&["image"])
        .split(':')
        .next_back()
        .unwrap()
        .to_owned()
}

fn edit(objects: &mut [Value], kind: &str, patch: Value) {
    json_patch::merge(
        objects.iter_mut().find(|it| it.kind() == kind).unwrap(),
        &patch,
    );
}

#[test]
fn a_compatible_upgrade_leaves_every_job_as_it_is() {
    let stateless = patched(
        &job("stateless"),
        json!({"spec": {"job": {"upgradeMode": null}}}),
    );
    let (cluster, stage) = Stage::running(&apache("1.13.0"), &[job("counter"), stateless]);
    cluster.store(&patched(
        &job("broken"),
        json!({"spec": {"image": "missing"}}),
    ));
    eventually("the broken job has a status", || {
        !cluster.get(&address(&job("broken")))["status"].is_null()
    });
    let _webhook = Webhook::install(&cluster, &[]);
    let mut release = apache("1.15.0");
    release.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "flink-operator"}, "stringData": {"a": "before"}}));
    cluster.install(&release[release.len() - 1..]);
    edit(
        &mut release,
        "Secret",
        json!({"stringData": {"a": "hunter2"}}),
    );
    edit(
        &mut release,
        "ConfigMap",
        json!({"data": {"flink-conf.yaml": "s3.secret-key: hunter2\nurl: https://me:hunter2@host\n"}}),
    );
    let (file, before) = (cluster.manifests("new.yaml", &release), cluster.versions());

    let plan = cluster
        .flink(&["upgrade", "-f", &file, "--dry-run", "-o", "json"])
        .exits(0)
        .never_says("hunter2")
        .never_says("aHVudGVyMg")
        .json();
    let actions: Vec<_> = plan
        .list(&["steps"])
        .iter()
        .map(|step| step.text(&["action"]))
        .collect();
    assert_eq!(
        actions,
        [
            "observe",
            "prove-images",
            "savepoint",
            "apply",
            "apply",
            "apply",
            "await-operator",
            "verify"
        ]
    );
    assert!(
        plan.list(&["jobs"])
            .iter()
            .all(|job| job["outcome"] == "untouched"),
        "{plan}"
    );
    cluster
        .flink(&["upgrade", "-f", &file])
        .exits(2)
        .says("--yes")
        .says("job-unhealthy");
    assert_eq!(cluster.versions(), before);

    // Status churn leaves the digest as it is; an edit doesn't.
    let approve = |digest: &Value| {
        cluster.flink(&[
            "upgrade",
            "-f",
            &file,
            "--settle=0s",
            "--approve",
            digest.text(&[]),
        ])
    };
    cluster.patch(
        &address(&job("stateless")),
        json!({"spec": {"job": {"savepointTriggerNonce": 1}}}),
    );
    approve(&plan["digest"])
        .exits(1)
        .says("no longer the one approved");
    let plan = cluster
        .flink(&["upgrade", "-f", &file, "--dry-run", "-o", "json"])
        .json();
    cluster
        .call(cluster.api.patch_status(
            &address(&job("counter")),
            &json!({"status": {"error": "churn"}}),
        ))
        .unwrap();
    approve(&plan["digest"])
        .exits(0)
        .says("default/counter none same job, same pods")
        .says("default/counter: saved to")
        .never_says("default/stateless: saved");

    assert_eq!(
        (image(&cluster), stage.starts("counter")),
        ("1.15.0".to_owned(), 1)
    );
    assert!(
        cluster
            .get(&Address::crds().named("flinkbluegreendeployments.flink.apache.org"))
            .is_object()
    );
    assert!(
        cluster
            .list(&Address::core("pods"), "kubectl-flink.dev/probe")
            .is_empty()
    );
    cluster
        .flink(&["history"])
        .exits(0)
        .says("done upgrade, 1.13.0 -> 1.15.0")
        .says("default/counter safety file:/state/savepoints/");
    cluster
        .flink(&["history", "1", "--backup"])
        .exits(0)
        .says("name: stateless");
    cluster
        .flink(&["status"])
        .exits(0)
        .says("Apache operator 1.15.0")
        .says("Webhook: answers")
        .says("default/counter FlinkDeployment running file:/state");
    cluster
        .flink(&quickly(&["upgrade", "-f", &file]))
        .exits(0)
        .says("Nothing to do");
}

#[test]
fn what_the_old_release_owned_goes_and_what_others_own_stays() {
    let cluster = Cluster::bare().and_controllers();
    let _stage = Stage::on(&cluster);
    let hook = json!({"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1:1/a", "caBundle": "Cg=="}});
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "theirs"}, "webhooks": [hook]});
    let (mut old, new) = (
        [apache("1.14.0"), vec![hooks.clone()]].concat(),
        [apache("1.15.0"), vec![hooks.clone()]].concat(),
    );
    let containers = json!([{"name": "manager", "image": "flink-kubernetes-operator:1.14.0", "args": ["operator"], "ports": [{"containerPort": 8080}]}, {"name": "proxy", "image": "proxy"}]);
    edit(
        &mut old,
        "Deployment",
        json!({"metadata": {"labels": {"old": "yes"}}, "spec": {"strategy": null, "template": {"spec": {"containers": containers}}}}),
    );
    let file = cluster.manifests("new.yaml", &new);
    let ca = base64_of(&cluster, "api-ca.crt");
    let crd = Address::crds().named("flinkdeployments.flink.apache.org");

    for installer in [
        &["apply"][..],
        &["apply", "--server-side"],
        &["create", "--field-manager=terraform"],
    ] {
        cluster.submit(installer, &old).exits(0);
        let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/convert", "caBundle": ca}}});
        cluster.patch(&crd, json!({"spec": {"conversion": conversion}}));
        cluster.patch(
            &address(&hooks),
            json!({"webhooks": [patched(&hook, json!({"clientConfig": {"caBundle": ca}}))]}),
        );
        let injected = r#"{"metadata":{"labels":{"team":"ads"}},"spec":{"template":{"spec":{"containers":[{"name":"mesh","image":"mesh"},{"name":"proxy","image":"proxy:2"}]}}}}"#;
        cluster
            .kubectl(&[
                "-n",
                "flink-operator",
                "patch",
                "deployment",
                "flink-operator",
                "-p",
                injected,
            ])
            .exits(0);

        cluster.flink(&quickly(&["upgrade", "-f", &file])).exits(0);
        let deployment = cluster.get(&operator());
        let names: Vec<_> = deployment
            .list(&["spec", "template", "spec", "containers"])
            .iter()
            .map(|it| (it.text(&["name"]), it.list(&["ports"]).len()))
            .collect();
        assert_eq!(names, [("operator", 0), ("mesh", 0)], "{installer:?}");
        assert_eq!(
            (
                &deployment["spec"]["strategy"],
                &deployment["metadata"]["labels"]
            ),
            (&json!({"type": "Recreate"}), &json!({"team": "ads"}))
        );
        assert_eq!(cluster.get(&crd)["spec"]["conversion"], conversion);
        assert_eq!(
            cluster.get(&address(&hooks))["webhooks"][0]["clientConfig"]["caBundle"],
            ca
        );
        cluster
            .flink(&quickly(&["upgrade", "-f", &file]))
            .exits(0)
            .says("Nothing to do");

        old.retain(|it| it.kind() != "Namespace");
        cluster
            .submit(
                &["delete"],
                &new.iter()
                    .filter(|it| it.kind() != "Namespace")
                    .cloned()
                    .collect::<Vec<_>>(),
            )
            .exits(0);
    }
}

fn base64_of(cluster: &Cluster, file: &str) -> String {
    flink_tests::Outcome::of(
        std::process::Command::new("base64")
            .arg("-w0")
            .arg(cluster.path(file)),
    )
    .exits(0)
    .stdout
}

#[test]
fn a_release_that_cannot_run_leaves_the_old_one_and_its_jobs() {
    let (cluster, stage) = Stage::running(&apache("1.14.0"), &[job("counter"), job("other")]);
    let upgrade = |tag: &str, flags: &[&str]| {
        cluster.flink(&quickly(
            &[
                &[
                    "upgrade",
                    "-f",
                    &cluster.manifests("new.yaml", &apache(tag)),
                ],
                flags,
            ]
            .concat(),
        ))
    };
    let (generation, crd) = (
        cluster.get(&operator())["metadata"]["generation"].clone(),
        Address::crds().named("flinkdeployments.flink.apache.org"),
    );
    let schema = cluster.get(&crd)["spec"].clone();

    upgrade("1.15.0-missing", &[])
        .exits(1)
        .says("can't be pulled")
        .says("Nothing was changed");
    cluster.patch(
        &address(&job("counter")),
        fixtures::fault("savepoint-fails"),
    );
    upgrade("1.15.0", &[])
        .exits(1)
        .says("No space left on device")
        .says("Nothing was changed");
    assert_eq!(
        cluster.get(&operator())["metadata"]["generation"],
        generation
    );
    cluster.patch(
        &address(&job("counter")),
        json!({"metadata": {"annotations": null}}),
    );

    upgrade("1.15.0-crashing", &[])
        .exits(1)
        .says("keeps crashing")
        .says("was rolled back");
    assert_eq!(
        (
            image(&cluster),
            stage.starts("counter"),
            &cluster.get(&crd)["spec"]
        ),
        ("1.14.0".to_owned(), 1, &schema)
    );

    upgrade("1.15.0-clumsy", &["--restart", "counter,default/other"])
        .exits(1)
        .says("could not start")
        .says("was rolled back");
    assert_eq!(
        (image(&cluster), stage.starts("other")),
        ("1.14.0".to_owned(), 1),
        "only the canary may be tried"
    );
    stage.assert_state_kept("counter");

    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full", "namespace": "flink-operator"}, "spec": {"hard": {"pods": "1"}}});
    cluster.store(&quota);
    eventually("the quota counts", || {
        cluster.get(&address(&quota))["status"]["used"]["pods"] == "1"
    });
    upgrade("1.15.0", &["--dry-run"])
        .exits(0)
        .says("no probe pod can run")
        .says("quota")
        .never_says("prove that the new images");
}

#[test]
fn jobs_that_must_restart_are_stopped_first_and_restored_after_a_canary() {
    let jobs = ["a", "b", "c", "resting"].map(fixtures::flink_cluster);
    let (cluster, stage) = Stage::running(&fixtures::spotify("v0.4.0"), &jobs);
    cluster.flink(&["suspend", "resting", "--yes"]).exits(0);
    let unsaved = patched(
        &fixtures::flink_cluster("unsaved"),
        json!({"spec": {"job": {"savepointsDir": null}}}),
    );
    let sick = patched(
        &fixtures::flink_cluster("sick"),
        json!({"spec": {"image": {"name": "missing"}}}),
    );
    stage.run(&cluster, std::slice::from_ref(&unsaved));
    cluster.store(&sick);
    eventually("the sick job has a status", || {
        !cluster.get(&address(&sick))["status"].is_null()
    });
    let (file, before) = (
        cluster.manifests("new.yaml", &fixtures::spotify("v0.5.9")),
        cluster.versions(),
    );
    cluster
        .flink(&quickly(&["upgrade", "-f", &file]))
        .exits(1)
        .says("no savepoint directory")
        .says("it is not healthy")
        .says("default/sick FlinkCluster blocked");
    assert_eq!(cluster.versions(), before);
    cluster.submit(&["delete"], &[unsaved, sick]).exits(0);

    let done = cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--parallel=2"]))
        .exits(0)
        .says("restore default/a first, as a canary")
        .says("still stopped");
    assert!(
        done.stderr.find("default/c: stopped") < done.stderr.find("write the operator"),
        "{done}"
    );
    for name in ["a", "b", "c"] {
        stage.assert_state_kept(name);
        let object = cluster.get(&address(&fixtures::flink_cluster(name)));
        assert_eq!(
            (
                stage.starts(name),
                object.annotation("kubectl-flink.dev/stopped")
            ),
            (2, ""),
            "{done}"
        );
        assert!(
            object["spec"]["job"]["fromSavepoint"].is_null()
                && object["spec"]["job"]["cleanupPolicy"].is_null(),
            "{object}"
        );
    }
    assert_eq!(stage.starts("resting"), 1);
    cluster.flink(&["resume", "resting", "--yes"]).exits(0);
    stage.assert_state_kept("resting");
    cluster
        .flink(&quickly(&["rollback"]))
        .exits(1)
        .says("may start it without its state");
}

#[test]
fn session_jobs_are_suspended_before_their_cluster_and_resumed_after() {
    let (cluster, stage) =
        Stage::running(&apache("1.14.0"), &fixtures::session("shared", "tenant"));
    let file = cluster.manifests("new.yaml", &apache("1.15.0"));
    let done = cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--restart", "shared"]))
        .exits(0);
    let order = [
        "default/tenant: stopped",
        "default/shared: running",
        "default/tenant: running from",
    ]
    .map(|line| done.stderr.find(line).unwrap());
    assert!(order.is_sorted(), "{done}");
    stage.assert_state_kept("tenant");

    // Jobs that no object describes would end unseen.
    cluster.kubectl(&["delete", "service/shared-rest"]).exits(0);
    cluster
        .flink(&quickly(&["upgrade", "-f", &file, "--restart", "shared"]))
        .exits(1)
        .says("Flink can't be reached");
    assert_eq!(stage.starts("tenant"), 2);
}
