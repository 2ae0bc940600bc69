//! Each rule of the guard, with a write that it finds and a like one that it admits in silence.

use std::collections::BTreeSet;

use flink_engine::catalogue;
use flink_engine::object::Object;
use flink_engine::report::Severity;
use flink_tests::fixtures::{self, address, crd, flink_cluster, job, patched, reconciled, value};
use flink_tests::{Cluster, Outcome, Webhook, eventually};
use serde_json::{Value, json};

/// Each line: the rule, the kind of stored object and a patch that makes it, the edit found, the edit admitted.
const EDITS: &str = r#"
- [state-dropped, running, {}, {spec: {image: b, job: {upgradeMode: null}}}, {spec: {image: b}}]
- [state-dropped, running, {}, {spec: {job: {state: suspended, upgradeMode: stateless}}}, {spec: {job: {state: suspended}}}]
- [state-dropped, session-job, {}, {spec: {job: {args: [a], upgradeMode: stateless}}}, {spec: {job: {args: [a]}}}]
- [state-at-risk, running, {}, {spec: {job: {upgradeMode: stateless}}}, {spec: {job: {upgradeMode: last-state}}}]
- - resume-without-state
  - stopped
  - {spec: {job: {state: suspended, upgradeMode: stateless}}}
  - {spec: {job: {state: running, upgradeMode: savepoint}}}
  - {spec: {job: {state: running}}}
- - state-dir-moved
  - running
  - {spec: {job: {upgradeMode: last-state}}}
  - {spec: {flinkConfiguration: {state.checkpoints.dir: "s3://other"}}}
  - {spec: {flinkConfiguration: {execution.checkpointing.interval: 1m}}}
- - max-parallelism-changed
  - running
  - {spec: {flinkConfiguration: {pipeline.max-parallelism: "128"}}}
  - {spec: {flinkConfiguration: {pipeline.max-parallelism: "256"}}}
  - {spec: {job: {parallelism: 4}}}
- [flink-version-lowered, running, {}, {spec: {flinkVersion: v1_19}}, {spec: {image: b}}]
- [flink-2-unrehearsed, running, {}, {spec: {flinkVersion: v2_0}}, {spec: {image: b}}]
- [parallelism-above-max, running, {}, {spec: {job: {parallelism: 200}}}, {spec: {job: {parallelism: 128}}}]
- [parallelism-above-max, running, {spec: {job: {parallelism: 100}}}, {spec: {job: {parallelism: 200}}}, {spec: {job: {parallelism: 128}}}]
- - parallelism-above-max
  - running
  - {spec: {flinkConfiguration: {pipeline.max-parallelism: "120"}}}
  - {spec: {job: {parallelism: 121}}}
  - {spec: {job: {parallelism: 120}}}
- - max-parallelism-changed
  - running
  - {}
  - {spec: {flinkConfiguration: {pipeline.max-parallelism: "256"}}}
  - {spec: {flinkConfiguration: {pipeline.max-parallelism: "-1"}}}
- - state-dir-moved
  - running
  - {spec: {job: {upgradeMode: last-state}}}
  - {spec: {flinkConfiguration: {state.checkpoints.dir: "file:/state/other"}}}
  - {spec: {flinkConfiguration: {state.checkpoints.dir: "file:/state/checkpoints"}}}
- - state-dir-moved
  - running
  - {spec: {job: {upgradeMode: last-state}, flinkConfiguration: {high-availability.type: kubernetes}}}
  - {spec: {flinkConfiguration: {high-availability.type: zookeeper}}}
  - {spec: {flinkConfiguration: {high-availability.type: KUBERNETES}}}
- - state-dir-moved
  - running
  - &zookeeper {spec: {job: {upgradeMode: last-state}, flinkConfiguration: {high-availability.type: zookeeper, high-availability.zookeeper.quorum: "a,b"}}}
  - {spec: {flinkConfiguration: {high-availability.zookeeper.quorum: "c,d"}}}
  - {spec: {flinkConfiguration: {high-availability.zookeeper.quorum: "b,c"}}}
- - state-dir-moved
  - running
  - *zookeeper
  - {spec: {flinkConfiguration: {high-availability.zookeeper.path.root: /other}}}
  - {spec: {flinkConfiguration: {high-availability.zookeeper.path.root: /flink}}}
- - state-may-be-skipped
  - running
  - {}
  - {spec: {flinkConfiguration: {execution.savepoint.ignore-unclaimed-state: "true"}}}
  - {spec: {flinkConfiguration: {execution.savepoint.ignore-unclaimed-state: "false"}}}
- [flink-version-lowered, never-deployed, {}, {spec: {flinkVersion: v1_17}}, {spec: {flinkVersion: v1_18}}]
- - stale-redeploy
  - running
  - {spec: {job: {initialSavepointPath: "s3://a/1"}}}
  - {spec: {job: {savepointRedeployNonce: 1}}}
  - &redeploy {spec: {job: {savepointRedeployNonce: 1, initialSavepointPath: "s3://a/2"}}}
- [initial-savepoint-ignored, running, {}, {spec: {job: {initialSavepointPath: "s3://a/2"}}}, *redeploy]
- [state-may-be-skipped, running, {}, {spec: {job: {allowNonRestoredState: true}}}, {spec: {job: {allowNonRestoredState: false}}}]
- [session-restarted, session, {}, {spec: {image: b}}, {metadata: {labels: {a: b}}}]
- - state-volume-changed
  - running
  - {}
  - {spec: {podTemplate: {spec: {volumes: [{name: state, emptyDir: {}}]}}}}
  - {spec: {podTemplate: {spec: {volumes: [{name: state, hostPath: {path: /var/lib/volumes/flink}}, {name: b, emptyDir: {}}]}}}}
- - state-volume-changed
  - running
  - {spec: {job: {upgradeMode: stateless}}}
  - {spec: {job: {upgradeMode: savepoint}, podTemplate: {spec: {volumes: [{name: state, emptyDir: {}}]}}}}
  - {spec: {podTemplate: {spec: {volumes: [{name: state, emptyDir: {}}]}}}}
- - template-fixed
  - cluster
  - {}
  - &claims {spec: {taskManager: {volumeClaimTemplates: [{metadata: {name: disk}}]}}}
  - &image {spec: {image: {name: b}}}
- [template-fixed, cluster, {}, {spec: {taskManager: {deploymentType: Deployment}}}, *image]
- - claims-deleted
  - cluster
  - {spec: {taskManager: {volumes: null, volumeClaimTemplates: [{metadata: {name: state}}]}}}
  - *image
  - {spec: {image: {name: b}, recreateOnUpdate: false}}
- [edit-rewinds, cluster, {spec: {job: {fromSavepoint: "s3://a/1"}}}, *image, {spec: {image: {name: b}, job: {fromSavepoint: null}}}]
- - scale-with-changes
  - cluster
  - {spec: {taskManager: {deploymentType: StatefulSet}}}
  - {spec: {taskManager: {replicas: 2, resources: {limits: {cpu: "1"}}}}}
  - {spec: {taskManager: {replicas: 2}}}
- - cancel-without-savepoint
  - cluster
  - {spec: {job: {savepointsDir: null}}}
  - {metadata: {annotations: {flinkclusters.flinkoperator.k8s.io/user-control: job-cancel}}}
  - {metadata: {annotations: {a: b}}}
- [stash-edited, running, {}, {metadata: {annotations: {kubectl-flink.dev/stash: "1.0.{}"}}}, {metadata: {annotations: {a: b}}}]
- [immutable-field, widget, {}, {spec: {fixed: b}}, {spec: {free: b}}]
"#;

const RULES: &str = "
guardedGroups: [example.com]
immutable:
  - of: {apiVersion: example.com/v1, kind: Widget, plural: widgets}
    paths: [.spec.fixed]
";

/// The rules that the tests of rollouts, conversion and the server show, since they need what those set up.
const ELSEWHERE: [&str; 7] = [
    "colour-retired",
    "conversion-stripped",
    "stored-version-trimmed",
    "stash-overflow",
    "old-shape",
    "not-convertible",
    "not-looked-up",
];

struct Guarded {
    cluster: Cluster,
    shown: BTreeSet<String>,
    faults: Vec<String>,
}

impl Guarded {
    fn judge(&mut self, rule: &str, found: Outcome, admitted: Outcome) {
        let denies = catalogue::ALL
            .iter()
            .any(|(it, _)| it.name == rule && it.severity == Severity::Error);
        if found.code != Some(denies.into()) || !found.has(&format!("[{rule}]")) {
            self.faults.push(format!("{rule} did not find it: {found}"));
        }
        if admitted.code != Some(0) || !admitted.stderr.is_empty() {
            self.faults
                .push(format!("{rule} did not admit it: {admitted}"));
        }
        self.shown.insert(rule.to_owned());
    }

    fn edit(&self, object: &Value, patch: &Value) -> Outcome {
        self.cluster.submit(
            &[
                "patch",
                "--dry-run=server",
                "--type=merge",
                "-p",
                &patch.to_string(),
            ],
            std::slice::from_ref(object),
        )
    }

    fn dry(&self, verb: &str, object: &Value) -> Outcome {
        self.cluster
            .submit(&[verb, "--dry-run=server"], std::slice::from_ref(object))
    }

    fn store(&self, kind: &str, name: &str, patch: Value) -> Value {
        let [session, session_job] = fixtures::session(name, name);
        let running = |object: &Value| reconciled(&patched(object, patch.clone()), "RUNNING", None);
        let cluster_status = json!({"status": {"state": "Running", "components": {"job": {"state": "Running", "id": "1"}}}});
        let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "namespace": "default"}, "spec": {"fixed": "a", "free": "a"}});
        self.cluster.store(&match kind {
            "running" => running(&job(name)),
            "stopped" => reconciled(&patched(&job(name), patch.clone()), "FINISHED", None),
            "never-deployed" => {
 let stable = json!({"spec": patched(&job(name), json!({"spec": {"flinkVersion": "v1_18"}}))["spec"]});
 let record = json!({"status": {"reconciliationStatus": {"lastStableSpec": stable.to_string()}}});
 patched(&reconciled(&job(name), "RECONCILING", None), record)
}
"session-job" => running(&session_job),
            "session" => {
                self.cluster.store(&running(&session_job));
                running(&session)
            }
            "cluster" => patched(
                &patched(&flink_cluster(name), patch.clone()),
                cluster_status,
            ),
            _ => widget,
        })
    }

    fn deletions(&mut self) {
        let protected = json!({"metadata": {"labels": {"kubectl-flink.dev/protected": "true"}}});
        let plain = self.store(
            "stopped",
            "plain",
            json!({"spec": {"job": {"state": "suspended"}}}),
        );
        let running = self.store("running", "running", json!({}));
        self.judge(
            "running-job-deleted",
            self.dry("delete", &running),
            self.dry("delete", &plain),
        );
        self.judge(
            "protected-job",
            self.dry(
                "delete",
                &self.store("running", "protected", protected.clone()),
            ),
            self.dry("delete", &plain),
        );
        let [kept, other] = ["kept", "other"].map(|name| {
            self.cluster.store(
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            )
        });
        self.cluster.store(&patched(
            &patched(&job("a"), protected),
            json!({"metadata": {"namespace": "kept"}}),
        ));
        self.judge(
            "protected-namespace",
            self.dry("delete", &kept),
            self.dry("delete", &other),
        );

        let suspended = patched(
            &job("waiting"),
            json!({"spec": {"job": {"state": "suspended"}}}),
        );
        self.cluster
            .store(&reconciled(&suspended, "FINISHED", Some("s3://a/needed")));
        let [needed, spare] = ["needed", "spare"].map(|name| {
            self.cluster.store(&json!({"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkStateSnapshot",
                "metadata": {"name": name, "namespace": "default"}, "spec": {"savepoint": {}}, "status": {"path": format!("s3://a/{name}")}}))
        });
        self.judge(
            "snapshot-needed",
            self.dry("delete", &needed),
            self.dry("delete", &spare),
        );
    }

    fn templates(&mut self) {
        let object = |kind, name, spec| json!({"apiVersion": "combo.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let [used, unused] =
            ["used", "unused"].map(|name| object("Template", name, json!({"body": "a"})));
        for template in [&used, &unused] {
            self.cluster.store(template);
        }
        let [rendered, waiting] = ["rendered", "waiting"]
            .map(|name| object("Combination", name, json!({"template": "used"})));
        let pinned = self.cluster.store(&patched(
            &rendered,
            json!({"status": {"evaluations": ["a"]}}),
        ));
        assert!(
            pinned
                .annotation("kubectl-flink.dev/template-hash")
                .starts_with("1."),
            "{pinned}"
        );
        self.cluster.store(&waiting);
        let body = json!({"spec": {"body": "b"}});
        self.judge(
            "template-immutable",
            self.edit(&used, &body),
            self.edit(&unused, &body),
        );
        self.judge(
            "referrer-immutable",
            self.edit(&rendered, &body),
            self.edit(&waiting, &body),
        );
        self.judge(
            "template-referenced",
            self.dry("delete", &used),
            self.dry("delete", &unused),
        );
        self.cluster.patch(&address(&used), json!({"metadata": {"annotations": {"kubectl-flink.dev/override": "template-referenced: a test"}}}));
        self.cluster
            .submit(&["delete"], std::slice::from_ref(&used))
            .exits(0);
        self.judge(
            "template-replaced",
            self.dry("create", &patched(&used, body)),
            self.dry("create", &used),
        );
    }
}

#[test]
fn each_rule_finds_one_write_and_admits_another() {
    let cluster = Cluster::bare();
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let combo = ["Template", "Combination"].map(|kind| {
        patched(
            &crd(
                "combo.io",
                kind,
                "v1alpha1",
                json!({"spec": open, "status": open}),
            ),
            json!({"spec": {"scope": "Cluster"}}),
        )
    });
    let text = json!({"type": "string"});
    let widgets = |kind, fields| {
        crd(
            "example.com",
            kind,
            "v1",
            json!({"spec": {"type": "object", "properties": fields}}),
        )
    };
    let own = ["Widget", "Gadget"]
        .map(|kind| widgets(kind, json!({"fixed": text, "free": text, "spare": text})));
    let clusters = crd(
        "flinkoperator.k8s.io",
        "FlinkCluster",
        "v1beta1",
        json!({"spec": open, "status": open}),
    );
    cluster.install(
        &[
            &fixtures::apache_crds("1.15.0")[..],
            &combo,
            &own,
            &[clusters],
        ]
        .concat(),
    );
    let _webhook = Webhook::install(&cluster, &["--rules", &cluster.file("rules.yaml", RULES)]);
    let mut guarded = Guarded {
        cluster,
        shown: BTreeSet::new(),
        faults: Vec::new(),
    };

    for (index, case) in value(EDITS).list(&[]).iter().enumerate() {
        let object = guarded.store(case[1].text(&[]), &format!("case-{index}"), case[2].clone());
        guarded.judge(
            case[0].text(&[]),
            guarded.edit(&object, &case[3]),
            guarded.edit(&object, &case[4]),
        );
    }
    guarded.deletions();
    guarded.templates();
    let [harmful, harmless] = [json!({"fixed": text}), json!({"fixed": text, "free": text})]
        .map(|fields| widgets("Widget", fields));
    guarded.judge(
        "crd-harms-objects",
        guarded.dry("replace", &harmful),
        guarded.dry("replace", &harmless),
    );
    guarded.judge(
        "crd-in-use",
        guarded.dry("delete", &own[0]),
        guarded.dry("delete", &own[1]),
    );
    eventually("dry runs stored nothing", || {
        guarded.cluster.get(&address(&job("case-0")))["metadata"]["generation"] == 1
    });

    assert!(guarded.faults.is_empty(), "{}", guarded.faults.join("\n"));
    let unshown: BTreeSet<_> = catalogue::ALL
        .iter()
        .map(|(rule, _)| rule.name)
        .filter(|name| !guarded.shown.contains(*name))
        .collect();
    assert_eq!(unshown, ELSEWHERE.into());
}

#[test]
fn scaling_is_judged_as_the_edit_that_it_is() {
    let cluster = Cluster::bare();
    let mut crds = fixtures::apache_crds("1.15.0");
    let scale = json!({"specReplicasPath": ".spec.taskManager.replicas", "statusReplicasPath": ".status.taskManager.replicas"});
    crds[0]["spec"]["versions"][0]["subresources"]["scale"] = scale;
    cluster.install(&crds);
    let _webhook = Webhook::install(&cluster, &[]);
    let [mut host, guest] = fixtures::session("host", "guest");
    host["spec"]["taskManager"]["replicas"] = 1.into();
    cluster.store(&reconciled(&host, "RUNNING", None));
    let scale =
        |replicas| cluster.kubectl(&["scale", "flinkdeployment/host", "--replicas", replicas]);
    scale("2").exits(0);
    cluster.store(&reconciled(&guest, "RUNNING", None));
    scale("3")
        .exits(1)
        .says("[session-restarted]")
        .says("default/guest");
    assert_eq!(
        cluster.get(&address(&host))["spec"]["taskManager"]["replicas"],
        2
    );
}
