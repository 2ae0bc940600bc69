//! Migrations between real releases' CRDs, from `$CORPUS`, while another client writes.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use flink_engine::address::Address;
use flink_engine::crd::Crd;
use flink_engine::object::{Object, remove};
use flink_engine::rules::Rules;
use flink_tests::fixtures::{
    self, address, apache, first_job, flink_cluster, job, patched, reconciled, value,
};
use flink_tests::{Cluster, Outcome, Stage, Webhook, corpus, eventually};
use serde_json::{Value, json};

use crate::quickly;

/// What the operator 1.15.0 writes of a running job, beyond its record.
const RUNNING_1_15: &str = "
status:
  observedGeneration: 1
  lifecycleState: STABLE
  clusterInfo: {flink-version: 1.19.1, total-cpu: '0.2', total-memory: '1879048192'}
  taskManager: {labelSelector: 'component=taskmanager,app=running', replicas: 1}
  reconciliationStatus: {reconciliationTimestamp: 1700000000000}
  conditions: [{type: Running, status: 'True', reason: Running, message: Job status RUNNING, lastTransitionTime: '2024-01-01T00:00:00Z'}]
  jobStatus:
    jobName: counter
    startTime: '1700000000000'
    updateTime: '1700000001000'
    checkpointInfo: {lastPeriodicCheckpointTimestamp: 0}
    savepointInfo: {lastPeriodicSavepointTimestamp: 0, savepointHistory: []}
";

/// A release's CRDs, with an operator that is scaled to zero.
fn release(corpus: &Path, name: &str, image: &str) -> Vec<Value> {
    let mut operator = fixtures::operator(image);
    operator.last_mut().unwrap()["spec"]["replicas"] = 0.into();
    let crds = fixtures::read(corpus.join(name).join("crds.yaml"));
    crds.iter()
        .map(|crd| flink_engine::crd::lift(crd).into_owned())
        .chain(operator)
        .collect()
}

fn real_apache(corpus: &Path, number: &str) -> Vec<Value> {
    release(
        corpus,
        &format!("apache/{number}"),
        &format!("apache/flink-kubernetes-operator:{number}"),
    )
}

fn upgrade(cluster: &Cluster, release: &[Value], flags: &[&str]) -> Outcome {
    cluster.flink(&quickly(
        &[
            &[
                "upgrade",
                "-f",
                &cluster.manifests("release.yaml", release),
                "--no-savepoints",
            ],
            flags,
        ]
        .concat(),
    ))
}

/// Runs `work` while a client adds labels to `object` at whichever version answers. Returns it as it is at `version`.
fn while_written(cluster: &Cluster, object: &Value, version: &str, work: impl FnOnce()) -> Value {
    let at = |version| {
        address(&patched(
            object,
            json!({"apiVersion": format!("{}/{version}", object.group())}),
        ))
    };
    let done = AtomicBool::new(false);
    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let write = |label: &String| {
            std::thread::sleep(std::time::Duration::from_millis(40));
            let patch = json!({"metadata": {"labels": {label: "a"}}});
            [object.version(), version].into_iter().any(|version| {
                cluster
                    .call(cluster.api.patch(&at(version), &patch))
                    .is_ok()
            })
        };
        let done = &done;
        let writer = scope.spawn(move || {
            (0..3000)
                .take_while(|_| !done.load(Ordering::Relaxed))
                .map(|it| format!("write-{it}"))
                .filter(write)
                .collect()
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
        writer.join().unwrap()
    });
    let after = cluster.get(&at(version));
    assert!(
        !acknowledged.is_empty() && acknowledged.iter().all(|label| after.label(label) == "a"),
        "{after}"
    );
    assert_eq!(after.uid(), object.uid());
    after
}

fn child_of(cluster: &Cluster, owner: &Value) -> Address {
    let reference = fixtures::owner_reference(owner);
    let labels = json!({"app": owner.name(), "cluster": owner.name()});
    let metadata = json!({"name": owner.name(), "namespace": "default", "labels": labels, "ownerReferences": [reference]});
    address(&cluster.store(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})))
}

/// Listing, server-side apply and cascading delete still work.
fn stays_usable(cluster: &Cluster, object: &Value, child: &Address) {
    assert_eq!(cluster.list(&address(object).named(""), "").len(), 1);
    let manifest = json!({"apiVersion": object["apiVersion"], "kind": object.kind(), "metadata": {"name": object.name(), "namespace": "default"}, "spec": object["spec"]});
    cluster
        .submit(&["apply", "--server-side"], std::slice::from_ref(&manifest))
        .exits(0);
    assert_eq!(
        cluster.get(child)["metadata"]["ownerReferences"][0]["apiVersion"],
        object["apiVersion"]
    );
    // The collector learns of a version up to 30 s late, and would miss an owner that is gone by then.
    cluster
        .submit(
            &["delete", "--cascade=foreground", "--wait=false"],
            &[manifest],
        )
        .exits(0);
    flink_tests::within(120, "the child is collected", || {
        cluster.get(child).is_null().then_some(())
    });
}

fn with_and_without_the_webhook(scenario: impl Fn(&Path, &Cluster)) {
    let corpus = corpus();
    for has_webhook in [true, false] {
        let cluster = Cluster::bare().and_controllers();
        let _webhook = has_webhook.then(|| Webhook::install(&cluster, &[]));
        scenario(&corpus, &cluster);
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn apache_0_1_0_to_1_15_0_and_retire() {
    with_and_without_the_webhook(|corpus, cluster| {
        let old = real_apache(corpus, "0.1.0");
        cluster.install(&old);
        let suspended = patched(
            &first_job("a"),
            json!({"spec": {"flinkVersion": "v1_14", "job": {"state": "suspended"}}}),
        );
        cluster.install(std::slice::from_ref(&suspended));
        let new = real_apache(corpus, "1.15.0");
        upgrade(cluster, &new, &[]).exits(1).says("1.14");
        let spec = cluster.patch(
            &address(&suspended),
            json!({"spec": {"flinkVersion": "v1_15"}}),
        )["spec"]
            .take();
        let status = json!({"jobManagerDeploymentStatus": "MISSING", "reconciliationStatus": {"success": true, "lastReconciledSpec": spec},
            "jobStatus": {"jobId": "1", "state": "SUSPENDED", "savepointInfo": {"lastSavepoint": {"location": "s3://a/1", "timeStamp": 1}}}});
        let before = cluster
            .call(
                cluster
                    .api
                    .patch_status(&address(&suspended), &json!({"status": status})),
            )
            .unwrap();
        let child = child_of(cluster, &before);
        let after = while_written(cluster, &before, "v1beta1", || {
            upgrade(cluster, &new, &[]).exits(0);
            cluster.flink(&quickly(&["retire"])).exits(0);
        });
        let record: Value = serde_json::from_str(after.text(&[
            "status",
            "reconciliationStatus",
            "lastReconciledSpec",
        ]))
        .unwrap();
        assert_eq!((&after["spec"], &record["spec"]), (&spec, &spec));
        assert_nothing_lost(&before, &after, [&old, &new]);
        assert_eq!(
            after["status"]["jobStatus"]["savepointInfo"],
            status["jobStatus"]["savepointInfo"]
        );
        let shipped = new
            .iter()
            .find(|it| it.name().starts_with("flinkdeployments."))
            .unwrap();
        let live = cluster.get(&address(shipped));
        let schemas = |crd: &Value| {
            crd.list(&["spec", "versions"])
                .iter()
                .map(|it| it["schema"].clone())
                .collect::<Vec<_>>()
        };
        assert!(
            schemas(&live) == schemas(shipped) && live["spec"]["conversion"]["strategy"] == "None"
        );
        assert_eq!(live["status"]["storedVersions"], json!(["v1beta1"]));
        stays_usable(cluster, &after, &child);
    });
}

/// Asserts that the stash and the rules together give back all that `before` had.
fn assert_nothing_lost(before: &Value, after: &Value, [old, new]: [&[Value]; 2]) {
    let crd = |release: &[Value]| {
        release
            .iter()
            .filter_map(|it| Crd::new(it).ok())
            .find(|it| it.kind == before.kind())
            .unwrap()
    };
    let (rules, mut back) = (Rules::builtin(), after.clone());
    let route = rules.route(&crd(new), &crd(old), true, false).unwrap();
    rules
        .chain(&route.crd)
        .along(&route)
        .unwrap()
        .catch_up(&mut back, true)
        .unwrap();
    for part in ["spec", "status"] {
        assert_eq!(patched(&back[part], before[part].clone()), back[part]);
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn apache_1_15_0_back_to_1_9_0() {
    with_and_without_the_webhook(|corpus, cluster| {
        let [old, new] = ["1.15.0", "1.9.0"].map(|number| real_apache(corpus, number));
        cluster.install(&old);
        let spec = json!({"spec": {"flinkVersion": "v1_19"}});
        let running = patched(
            &reconciled(&patched(&job("running"), spec), "RUNNING", Some("s3://a/0")),
            value(RUNNING_1_15),
        );
        let running = cluster.store(&running);
        let nested = json!({"spec": {"flinkVersion": "v1_19", "flinkConfiguration": {"restart-strategy": {"type": "none"}}, "job": {"state": "suspended"}}});
        let manifest = patched(&job("a"), nested);
        cluster.install(std::slice::from_ref(&manifest));
        let status =
            json!({"status": reconciled(&manifest, "FINISHED", Some("s3://a/1"))["status"]});
        let before = cluster
            .call(cluster.api.patch_status(&address(&manifest), &status))
            .unwrap();
        let child = child_of(cluster, &before);
        let after = while_written(cluster, &before, "v1beta1", || {
            drop(upgrade(cluster, &new, &[]).exits(0).says("2 converted"))
        });
        assert_nothing_lost(&before, &after, [&old, &new]);
        assert_nothing_lost(&running, &cluster.get(&address(&running)), [&old, &new]);
        cluster
            .kubectl(&["delete", "flinkdeployment/running"])
            .exits(0);
        assert_eq!(
            after["spec"]["flinkConfiguration"]["restart-strategy.type"],
            "none"
        );
        assert_eq!(
            after["status"]["jobStatus"]["savepointInfo"]["lastSavepoint"]["location"],
            "s3://a/1"
        );
        // Whoever applied the nested key owns the flat one, and removes it by leaving it out.
        cluster.install(&[patched(
            &manifest,
            json!({"spec": {"flinkConfiguration": {"restart-strategy": null}}}),
        )]);
        assert_eq!(
            cluster.get(&address(&after))["spec"]["flinkConfiguration"],
            job("")["spec"]["flinkConfiguration"]
        );
        stays_usable(cluster, &after, &child);
    });
}

fn to_spotify_0_6_0(from: &str, image: &str, version: &str, job_status: &Value) {
    with_and_without_the_webhook(|corpus, cluster| {
        let old = release(corpus, &format!("flinkcluster/{from}"), image);
        cluster.install(&old);
        let part = json!({"name": "a", "state": "Deleted"});
        let workloads = if version == "v1alpha1" {
            ["jobManagerDeployment", "taskManagerDeployment"]
        } else {
            ["jobManagerStatefulSet", "taskManagerStatefulSet"]
        };
        let components = json!({"configMap": part, "jobManagerService": part, workloads[0]: part, workloads[1]: part, "job": job_status});
        let mut stopped = patched(
            &flink_cluster("a"),
            json!({"apiVersion": format!("flinkoperator.k8s.io/{version}"), "status": {"state": "Stopped", "components": components}}),
        );
        if version == "v1alpha1" {
            remove(&mut stopped, &["spec", "flinkVersion"]);
        }
        let before = cluster.store(&stopped);
        let (child, new) = (
            child_of(cluster, &before),
            release(
                corpus,
                "flinkcluster/spotify-v0.6.0",
                "spotify/flink-operator:v0.6.0",
            ),
        );
        if version == "v1alpha1" {
            upgrade(cluster, &new, &[]).exits(1).says("--flink-version");
        }
        let after = while_written(cluster, &before, "v1beta1", || {
            drop(upgrade(cluster, &new, &["--flink-version=1.20"]).exits(0))
        });
        assert_nothing_lost(&before, &after, [&old, &new]);
        assert_eq!(
            after["status"]["components"]["job"]["savepointLocation"],
            "s3://a/1"
        );
        assert_eq!(
            after["status"]["components"]["taskManager"]["state"],
            "Deleted"
        );
        stays_usable(cluster, &after, &child);
    });
}

#[test]
fn gcp_v1alpha1_to_spotify_0_6_0() {
    let status = json!({"name": "a", "id": "1", "state": "Cancelled", "savepointLocation": "s3://a/1", "lastSavepointTime": "2020-01-01T00:00:00Z"});
    to_spotify_0_6_0(
        "gcp-flink-operator-v1alpha1",
        "flink-operator/flink-operator:v1alpha1",
        "v1alpha1",
        &status,
    );
}

#[test]
fn spotify_0_3_9_to_0_6_0() {
    let status = json!({"id": "1", "state": "Cancelled", "savepointLocation": "s3://a/1", "finalSavepoint": true});
    to_spotify_0_6_0(
        "spotify-v0.3.9",
        "spotify/flink-operator:v0.3.9",
        "v1beta1",
        &status,
    );
}

#[test]
#[ignore = "needs CORPUS"]
fn running_jobs_cross_real_crds_with_their_state() {
    let corpus = corpus();
    let apache = ["0.1.0", "1.15.0"].map(|number| real_apache(&corpus, number));
    let spotify = ["v0.3.9", "v0.6.0"].map(|tag| {
        release(
            &corpus,
            &format!("flinkcluster/spotify-{tag}"),
            &format!("spotify/flink-operator:{tag}"),
        )
    });
    for (mut releases, job) in [(apache, first_job("a")), (spotify, flink_cluster("a"))] {
        releases
            .iter_mut()
            .for_each(|release| release.last_mut().unwrap()["spec"]["replicas"] = 1.into());
        let (cluster, stage) = Stage::running(&releases[0], std::slice::from_ref(&job));
        let _webhook = Webhook::install(&cluster, &[]);
        let before = cluster.get(&address(&job));
        let after = while_written(&cluster, &before, "v1beta1", || {
            upgrade(&cluster, &releases[1], &[])
                .exits(0)
                .says("1 restarted");
            cluster.flink(&quickly(&["retire"])).exits(0);
        });
        assert_eq!(
            patched(&after["spec"], before["spec"].clone()),
            after["spec"]
        );
        stage.assert_state_kept("a");
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn an_operator_that_we_have_no_rules_for() {
    let corpus = corpus();
    let cluster = Cluster::bare();
    let crds = |number: &str| fixtures::read(corpus.join("olm").join(number).join("crds.yaml"));
    cluster.install(&crds("0.18.1"));
    let object = |version, kind, spec| json!({"apiVersion": format!("operators.coreos.com/{version}"), "kind": kind, "metadata": {"name": "a", "namespace": "default"}, "spec": spec});
    let objects = [
        object(
            "v1alpha1",
            "InstallPlan",
            json!({"approval": "Manual", "approved": false, "clusterServiceVersionNames": ["a"]}),
        ),
        object(
            "v1alpha1",
            "ClusterServiceVersion",
            json!({"displayName": "A", "install": {"strategy": "deployment"}}),
        ),
        object("v1", "OperatorCondition", json!({"deployments": ["a"]})),
    ]
    .map(|object| cluster.store(&object));
    for number in ["0.18.3", "0.18.1", "0.18.3", "0.46.0"] {
        upgrade(&cluster, &crds(number), &[]).exits(0);
        for before in &objects {
            eventually("it is served", || !cluster.get(&address(before)).is_null());
            let after = cluster.get(&address(before));
            assert_eq!(
                (after.uid(), &after["spec"]),
                (before.uid(), &before["spec"]),
                "{number}"
            );
        }
    }
}

#[test]
fn convert_prints_manifests_for_the_new_release() {
    let folder = tempfile::tempdir().unwrap();
    let [old, crds] =
        [("old", vec![first_job("a")]), ("crds", apache("1.15.0"))].map(|(name, objects)| {
            std::fs::write(folder.path().join(name), fixtures::yaml(&objects)).unwrap();
            folder.path().join(name).display().to_string()
        });
    let printed = flink_tests::plugin(&["convert", "-f", &old, "--to", &crds])
        .exits(0)
        .stdout;
    assert_eq!(
        fixtures::parse(&printed),
        [patched(
            &first_job("a"),
            json!({"apiVersion": "flink.apache.org/v1beta1"})
        )]
    );
}
