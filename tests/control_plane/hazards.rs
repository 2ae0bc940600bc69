//! Each release hazard, on a job that it hits and on one that it spares.

use std::collections::BTreeSet;

use flink_engine::family::all_hazards;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, patched, value};
use flink_tests::plugin;
use serde_json::{Value, json};

/// The rule, the releases, and what the job that is hit has. A fifth entry is what the spared one has.
/// Patches are to the counter job, as a FlinkDeployment (`dep`), a FlinkSessionJob (`job`) or a FlinkCluster (`fc`).
const ROWS: &str = r#"
- [not-adopted, dep, 0.1.0 1.0.0, {status: {reconciliationStatus: {lastReconciledSpec: '{}'}}}]
- [not-adopted-back, dep, 1.0.0 0.1.0, {status: {reconciliationStatus: {lastReconciledSpec: '{}'}}}]
- [replicas-required, dep, 1.0.0 0.1.0, {}, {spec: {jobManager: {replicas: 1}}}]
- [service-account-required, dep, 0.1.0 1.0.0, {spec: {serviceAccount: null}}]
- [checkpoint-dir-required, dep, 0.1.0 1.0.0, {spec: {flinkConfiguration: {state.checkpoints.dir: null}}}]
- [operator-keys-renamed, dep, 0.1.0 1.0.0]
- [name-refused, dep, 1.0.1 1.1.0, {metadata: {name: 1hit}}]
- - flat-reconciled-spec
  - dep
  - 1.1.0 1.2.0
  - {status: {reconciliationStatus: {lastReconciledSpec: '{"image":"a"}'}}}
  - {status: {reconciliationStatus: {lastReconciledSpec: '{"spec":{},"resource_metadata":{}}'}}}
- [memory-undefined, dep, 1.1.0 1.4.0, {spec: {taskManager: null}}]
- [default-parallelism, dep, 1.2.0 1.3.1, {spec: {job: {parallelism: null}}}]
- [weak-ha-check, dep, 1.2.0 1.3.0, &ha {spec: {flinkConfiguration: {high-availability: kubernetes}}}]
- [readiness-timeout, dep, 1.3.1 1.4.0, {spec: {flinkConfiguration: {kubernetes.operator.deployment.rollback.enabled: 'true'}}}]
- [cluster-id-refused, dep, 1.3.1 1.4.0, {spec: {flinkConfiguration: {high-availability.cluster-id: a}}}]
- [unknown-fields-fatal, dep, 1.5.0 1.4.0]
- [ha-data-deleted, dep, 1.5.0 1.6.0, *ha]
- [flink-version-unsupported, dep, 1.6.1 1.7.0, {spec: {flinkVersion: v1_14}}]
- - edit-in-flight
  - dep
  - 1.7.0 1.8.0
  - {status: {reconciliationStatus: {state: UPGRADING, lastReconciledSpec: '{}'}}}
  - {status: {reconciliationStatus: {state: DEPLOYED, lastReconciledSpec: '{}'}}}
- [savepoint-reporting-moved, dep, 1.9.0 1.10.0, {}, &stateless {spec: {job: {upgradeMode: null}}}]
- [checkpoint-health-check, dep, 1.9.0 1.10.0, {spec: {flinkConfiguration: {kubernetes: {operator.cluster.health-check.enabled: true}}}}]
- - upgrade-savepoint-unread
  - dep
  - 1.10.0 1.9.0
  - {status: {jobStatus: {upgradeSavepointPath: new}, reconciliationStatus: {lastReconciledSpec: '{"job":{"state":"suspended"}}'}}}
- [savepoint-disposed, dep, 1.11.0 1.12.0, {}, *stateless]
- [null-configuration, dep, 1.12.1 1.13.0, {spec: {flinkConfiguration: null}}]
- [nested-configuration, dep, 1.13.0 1.12.1, {spec: {flinkConfiguration: {state: {backend: rocksdb}}}}]
- [session-jar-refused, job, 1.14.0 1.15.0, {spec: {job: {jarURI: 's3://jars/a.jar'}}}]
- [session-jar-refused, job, 1.14.0 1.15.0, {spec: {job: {jarURI: 'https://jars.default.svc:8443/a.jar'}}}]
- [workloads-replaced, fc, v1beta1-8 v1beta1-9, &started {status: {state: Running}}]
- [savepoint-flag-required, fc, v1beta1-9 gcp-0.2.1, {}, {spec: {job: {takeSavepointOnUpgrade: true}}}]
- [off-heap-refused, fc, gcp-0.2.1 v0.1.16, {spec: {taskManager: {memoryOffHeapRatio: 25}}}]
- [claims-owned, fc, gcp-0.2.1 v0.1.16, &claims {spec: {taskManager: {volumeClaimTemplates: [{}]}}}]
- [probe-defaults, fc, v0.1.14 v0.1.16, {}, {spec: {jobManager: {livenessProbe: {}}}}]
- [state-age-required, fc, v0.1.16 v0.2.2, &restarts {spec: {job: {restartPolicy: FromSavepointOnFailure}}}]
- [restore-ignored, fc, v0.1.16 v0.4.0, {}, &unsaved {spec: {job: {savepointsDir: null}}}]
- [ingress-api, fc, v0.2.2 v0.3.9, {spec: {jobManager: {ingress: {}}}}]
- [stop-unrecorded, fc, v0.2.2 v0.5.9, {}, *unsaved]
- [default-restarts, fc, v0.4.0 v0.4.2, *started]
- [default-withdrawn, fc, v0.4.2 v0.4.0, *started]
- [cancel-sticks, fc, v0.4.0 v0.4.2, {status: {control: {name: job-cancel}, components: {job: {state: Running}}}}]
- [cancel-requested-refused, fc, v0.4.2 v0.5.0, {spec: {job: {cancelRequested: true}}}]
- [restart-without-savepoint, fc, v0.5.0 v0.5.9, *restarts]
- [load-balancer-status, fc, v0.5.0 v0.5.9, {spec: {jobManager: {accessScope: External}}}]
- [claims-may-restart, fc, v0.5.5 v0.5.6, *claims]
"#;

struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn check(
        &self,
        old: &[Value],
        new: &[Value],
        objects: &[Value],
        flags: &[&str],
    ) -> flink_tests::Outcome {
        let [old, new, objects] =
            [("old", old), ("new", new), ("objects", objects)].map(|(name, objects)| {
                std::fs::write(self.0.path().join(name), fixtures::yaml(objects)).unwrap();
                self.0.path().join(name).display().to_string()
            });
        plugin(&[&["check", &old, &new, "--objects", &objects], flags].concat())
    }
}

#[test]
fn each_hazard_hits_its_jobs_and_only_on_its_way() {
    let (files, mut tested) = (Files::new(), BTreeSet::new());
    for row in value(ROWS).list(&[]) {
        let (crds, base) = match row[1].as_str().unwrap() {
            "dep" => (fixtures::apache_crds("1.15.0"), fixtures::job("hit")),
            "job" => (
                fixtures::apache_crds("1.15.0"),
                fixtures::session("cluster", "hit")[1].clone(),
            ),
            _ => (
                fixtures::spotify("v0.5.9")[..1].to_vec(),
                fixtures::flink_cluster("hit"),
            ),
        };
        let change = |index: usize| row.get(index).cloned().unwrap_or(json!({}));
        let jobs = [
            patched(&base, change(3)),
            patched(
                &patched(&base, change(4)),
                json!({"metadata": {"name": "spared"}}),
            ),
        ];
        let hits = |from: &str, to: &str| {
            let report = files
                .check(
                    &crds,
                    &crds,
                    &jobs,
                    &["--from-release", from, "--to-release", to, "-o", "json"],
                )
                .json();
            report
                .list(&["findings"])
                .iter()
                .find(|finding| finding["rule"] == row[0])
                .map(|finding| finding["objects"].clone())
        };
        let (from, to) = row[2].as_str().unwrap().split_once(' ').unwrap();
        assert_eq!(
            hits(from, to),
            Some(Value::from_iter(row.get(3).map(|_| jobs[0].id()))),
            "{row}"
        );
        assert_eq!((hits(to, from), hits(to, to)), (None, None), "{row}");
        tested.insert(row[0].as_str().unwrap().to_owned());
    }
    assert_eq!(
        tested,
        all_hazards()
            .map(|(_, rule, ..)| rule.name.to_owned())
            .collect()
    );
}

#[test]
fn releases_are_identified_without_guessing() {
    let (files, jobs) = (Files::new(), [fixtures::job("a")]);
    let tagged = |tag: &str| {
        [
            fixtures::apache_crds("1.11.0"),
            fixtures::operator(&format!("flink-kubernetes-operator:{tag}")),
        ]
        .concat()
    };
    let old = fixtures::apache("1.10.0");
    files
        .check(&old, &tagged("1.12.1"), &jobs, &[])
        .exits(0)
        .says("1.10.0 -> 1.12.1");
    files
        .check(&old, &tagged("1.12.0"), &jobs, &[])
        .exits(1)
        .says("savepoint-disposed");
    files
        .check(&old, &tagged("latest"), &jobs, &[])
        .exits(1)
        .says("1.11.0 or later, before 1.13.0")
        .says("may not apply")
        .says("--to-release");
    files
        .check(&old, &tagged("latest"), &jobs, &["--to-release", "1.12.1"])
        .exits(0);
    files
        .check(&old, &fixtures::apache("1.99.0"), &jobs, &[])
        .exits(0)
        .says("newer than 1.15.0");
}

#[test]
fn finds_what_the_new_operator_will_lack() {
    let (files, jobs) = (Files::new(), [fixtures::job("a")]);
    let (old, mut new) = (fixtures::apache("1.13.0"), fixtures::apache("1.14.0"));
    let without_new_crd: Vec<_> = new
        .iter()
        .filter(|it| !it.name().starts_with("flinkbluegreen"))
        .cloned()
        .collect();
    files
        .check(&old, &without_new_crd, &jobs, &[])
        .exits(1)
        .says("FlinkBlueGreenDeployment has no CRD");
    let role = new
        .iter_mut()
        .find(|it| it.kind() == "ClusterRole")
        .unwrap();
    role["rules"][0]["resources"] = json!([
        "flinkdeployments",
        "flinksessionjobs",
        "flinkbluegreendeployments",
        "deployments/scale"
    ]);
    files
        .check(&old, &new, &jobs, &[])
        .exits(1)
        .says("may not list, watch, update flinkstatesnapshots")
        .says("leases, which leader election needs");
    let lagging = [
        fixtures::apache_crds("1.9.0"),
        fixtures::operator("flink-kubernetes-operator:1.13.0"),
    ]
    .concat();
    files
        .check(&lagging, &old, &jobs, &[])
        .exits(0)
        .says("crds-lag");
}

#[test]
fn a_companys_own_tag_and_a_kept_image_are_not_taken_for_the_release() {
    let files = Files::new();
    let charted = |chart: &str, image: &str| {
        let mut operator = fixtures::operator(image);
        operator.last_mut().unwrap()["metadata"]["labels"] =
            json!({"app.kubernetes.io/version": chart});
        [fixtures::apache_crds(chart), operator].concat()
    };
    let check =
        |old: Vec<Value>, new: Vec<Value>| files.check(&old, &new, &[fixtures::job("a")], &[]);
    let own = |chart, tag| charted(chart, &format!("acme/flink-kubernetes-operator:{tag}"));
    check(own("1.11.0", "1.0.3"), own("1.12.0", "1.0.4"))
        .exits(1)
        .says("1.11.0 -> 1.12.0")
        .says("savepoint-disposed");
    check(own("1.14.0", "0.9.0"), own("1.15.0", "1.0.0"))
        .exits(0)
        .says("1.14.0 -> 1.15.0")
        .says("release-doubtful");
    for pinned in [
        "apache/flink-kubernetes-operator:f504138",
        "apache/flink-kubernetes-operator@sha256:ab",
    ] {
        check(charted("1.12.1", pinned), charted("1.15.0", pinned))
            .exits(1)
            .says("image-unchanged");
    }
    let ahead = "apache/flink-kubernetes-operator:1.15.0";
    check(charted("1.14.0", ahead), charted("1.15.0", ahead))
        .exits(0)
        .never_says("image-unchanged");
}

#[test]
fn only_the_keys_about_jars_stand_for_a_choice_about_jars() {
    let (files, [_, job]) = (Files::new(), fixtures::session("cluster", "a"));
    let jobs = [patched(
        &job,
        json!({"spec": {"job": {"jarURI": "s3://jars/a.jar"}}}),
    )];
    let with = |key: &str| {
        fixtures::configured(
            fixtures::apache("1.15.0"),
            &format!("kubernetes.operator.user.artifacts.{key}: s3"),
        )
    };
    files
        .check(&fixtures::apache("1.14.0"), &with("base.dir"), &jobs, &[])
        .exits(1);
    files
        .check(
            &fixtures::apache("1.14.0"),
            &with("allowed-schemes"),
            &jobs,
            &[],
        )
        .exits(0);
}
