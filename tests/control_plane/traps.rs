//! The ways in which the API server loses or hides data around a conversion, each with what we do about it.

use flink_api::Query;
use flink_engine::address::Address;
use flink_engine::convert::stash::{STASH, STATUS_STASH};
use flink_engine::names::LAST_APPLIED;
use flink_engine::object::{Object, remove};
use flink_tests::fixtures::{
    self, address, apache_crds, crd, first_job, patched, reconciled, value,
};
use flink_tests::{Cluster, Webhook, eventually};
use serde_json::{Value, json};

use crate::quickly;
use crate::recovery::kill_at;

const RULES: &str = "
conversions:
  - crd: widgets.example.com
    from: v1
    to: v2
    steps:
      - move: {from: .spec.old, to: .spec.new}
      - drop: {path: .spec.gone}
      - drop: {path: .status.detail}
      - set: {path: .status.added}
immutable:
  - of: {apiVersion: example.com/v2, kind: Widget, plural: widgets}
    paths: [.spec.fixed]
";

const NO_STATUS_WRITES: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: a}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [example.com], apiVersions: ['*'], operations: [UPDATE], resources: [widgets/status]}]
  validations: [{expression: 'false', reason: Forbidden, message: no status writes}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: a}
spec: {policyName: a, validationActions: [Deny]}
";

fn widgets(version: &str, spec: &[&str], status: &[&str]) -> Value {
    let texts = |names: &[&str]| {
        let fields: Value = names
            .iter()
            .map(|name| (*name, json!({"type": "string"})))
            .collect();
        json!({"type": "object", "properties": fields})
    };
    crd(
        "example.com",
        "Widget",
        version,
        json!({"spec": texts(spec), "status": texts(status)}),
    )
}

fn widget(version: &str, spec: &str) -> Value {
    let metadata = json!({"name": "a", "namespace": "default"});
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Widget", "metadata": metadata, "spec": value(spec)})
}

/// One widget at v1, and the files that take it to v2.
struct Scene {
    cluster: Cluster,
    webhook: Webhook,
    files: [String; 2],
    v1: Address,
    v2: Address,
}

impl Scene {
    fn new(apply: &[&str]) -> Self {
        let cluster = Cluster::bare();
        let new = widgets("v2", &["new", "fixed"], &["phase", "added"]);
        let files = [
            cluster.manifests("new.yaml", &[new]),
            cluster.file("rules.yaml", RULES),
        ];
        cluster.install(&[widgets(
            "v1",
            &["old", "fixed", "gone"],
            &["phase", "detail"],
        )]);
        let webhook = Webhook::install(&cluster, &["--rules", &files[1]]);
        cluster
            .submit(apply, &[widget("v1", "{old: a, fixed: b, gone: c}")])
            .exits(0);
        let [v1, v2] = ["v1", "v2"].map(|version| address(&widget(version, "{}")));
        let scene = Self {
            cluster,
            webhook,
            files,
            v1,
            v2,
        };
        scene.write_status(&scene.v1, "{phase: up, detail: d}");
        scene
    }

    fn upgrade(&self) -> [&str; 5] {
        ["upgrade", "-f", &self.files[0], "--rules", &self.files[1]]
    }

    fn converted(apply: &[&str]) -> Self {
        let scene = Self::new(apply);
        scene.cluster.flink(&quickly(&scene.upgrade())).exits(0);
        scene
    }

    fn write_status(&self, at: &Address, status: &str) {
        let mut object = self.cluster.get(at);
        object["status"] = value(status);
        self.cluster
            .call(self.cluster.api.replace_status(at, &object))
            .unwrap();
    }

    fn replace(&self, at: &Address, change: impl FnOnce(&mut Value)) -> flink_api::Result<Value> {
        let mut object = self.cluster.get(at);
        change(&mut object);
        self.cluster.call(self.cluster.api.replace(at, &object))
    }

    fn retire(&self) {
        self.cluster.flink(&quickly(&["retire"])).exits(0);
        self.cluster.kubectl(&["api-resources"]).exits(0);
    }

    /// Asserts that whoever applied the old field, and nobody else, owns the new one.
    fn assert_owned_after_retire(&self, apply: &[&str]) {
        self.retire();
        let (cluster, live) = (&self.cluster, self.cluster.get(&self.v2));
        assert!(
            live.list(&["metadata", "managedFields"])
                .iter()
                .all(|it| it.version() == "v2"),
            "{live}"
        );
        assert!(
            !live["metadata"]["managedFields"]
                .to_string()
                .contains("owed"),
            "{live}"
        );
        assert!(!live.annotation(LAST_APPLIED).contains("stash"), "{live}");
        let rival = ["apply", "--server-side", "--field-manager=rival"];
        cluster
            .submit(&rival, &[widget("v2", "{new: z}")])
            .exits(1)
            .says("conflict")
            .says(".spec.new");
        cluster
            .submit(apply, &[widget("v2", "{fixed: b}")])
            .exits(0);
        assert_eq!(
            cluster.get(&self.v2)["spec"],
            value("{fixed: b}"),
            "{apply:?}"
        );
    }
}

#[test]
fn a_stash_outlives_careless_clients_and_yields_to_edits() {
    let scene = Scene::converted(&["apply"]);
    let Scene {
        cluster, v1, v2, ..
    } = &scene;
    let whole = cluster.get(v1);
    assert_eq!(
        (&whole["spec"]["gone"], &whole["status"]["detail"]),
        (&json!("c"), &json!("d"))
    );
    let stash = |key| cluster.get(v2).annotation(key).to_owned();
    let (first_spec, first_status) = (stash(STASH), stash(STATUS_STASH));

    // A PUT by a client that knows nothing of annotations.
    scene
        .replace(v2, |object| {
            drop(remove(object, &["metadata", "annotations"]))
        })
        .unwrap();
    assert_eq!(
        (&cluster.get(v1)["spec"], &cluster.get(v1)["status"]),
        (&whole["spec"], &whole["status"])
    );
    let edited =
        json!({"metadata": {"annotations": {STASH: first_spec.replace("\"c\"", "\"x\"")}}});
    assert!(
        cluster
            .call(cluster.api.patch(v2, &edited))
            .unwrap_err()
            .to_string()
            .contains("[stash-edited]")
    );

    // A status write through the richer version refreshes the stash, and the main resource can't put another there.
    scene.write_status(v1, "{phase: up, detail: e}");
    cluster.patch(
        v2,
        json!({"metadata": {"annotations": {STATUS_STASH: first_status}}}),
    );
    assert_eq!(cluster.get(v1)["status"], value("{phase: up, detail: e}"));
    // One through the poorer version can't touch annotations, yet what it replaced stays away.
    scene.write_status(v2, "{phase: down, added: f}");
    assert_eq!(cluster.get(v1)["status"], value("{phase: down}"));

    // A write that changes nothing is no edit, and the guard sees those at the old version too.
    let generation = cluster.get(v2)["metadata"]["generation"].take();
    assert_eq!(
        cluster.patch(v1, json!({}))["metadata"]["generation"],
        generation
    );
    assert_eq!(cluster.get(v2)["status"], value("{phase: down, added: f}"));
    let refusal = scene
        .replace(v1, |object| object["spec"]["fixed"] = "other".into())
        .unwrap_err();
    assert!(
        refusal.to_string().contains("[immutable-field]"),
        "{refusal}"
    );
}

#[test]
fn both_kinds_of_apply_still_own_a_renamed_field_after_retire() {
    for apply in [&["apply", "--server-side"][..], &["apply"]] {
        Scene::converted(apply).assert_owned_after_retire(apply);
    }
}

#[test]
fn owners_outlast_a_run_that_ends_between_the_writes_of_one_object() {
    let apply = ["apply", "--server-side"];
    let scene = Scene::new(&apply);
    let Scene { cluster, v1, .. } = &scene;
    let policy = fixtures::parse(NO_STATUS_WRITES);
    let takes_status = || {
        cluster
            .call(cluster.api.dry().patch_status(v1, &json!({})))
            .is_ok()
    };
    cluster.install(&policy);
    eventually("the policy holds", || !takes_status());
    cluster
        .flink(&quickly(&scene.upgrade()))
        .exits(1)
        .says("no status writes")
        .says("rolled back");

    cluster.submit(&["delete"], &policy).exits(0);
    eventually("the policy is gone", takes_status);
    cluster.flink(&quickly(&scene.upgrade())).exits(0);
    scene.assert_owned_after_retire(&apply);
}

#[test]
fn a_late_write_in_the_old_shape_is_refused_not_dropped() {
    let scene = Scene::new(&["apply"]);
    let Scene {
        cluster, v1, v2, ..
    } = &scene;
    let stale = cluster.get(v1);
    // The second step rewrites the objects, so the CRD is wide by then.
    assert!(kill_at(cluster, &scene.upgrade(), 2, 0));
    let late = cluster.call(cluster.api.patch(v1, &json!({"spec": {"old": "late"}})));
    assert_eq!(late.unwrap_err().code(), Some(422));
    cluster.flink(&quickly(&scene.upgrade())).exits(0);
    scene.retire();
    let stale = patched(&stale, json!({"apiVersion": "example.com/v2"}));
    assert!(
        cluster
            .call(cluster.api.replace(v2, &stale))
            .unwrap_err()
            .is_conflict()
    );
    assert_eq!(cluster.get(v2)["spec"], value("{new: a, fixed: b}"));
}

#[test]
fn a_read_that_needs_no_conversion_proves_nothing() {
    let mut scene = Scene::new(&["apply"]);
    // This server judges by the rules that the plugin sends, and is then left without them.
    assert!(kill_at(&scene.cluster, &scene.upgrade(), 2, 0));
    scene.cluster.file("rules.yaml", "{}");
    scene.webhook.restart(&scene.cluster);
    scene.files[1] = scene.cluster.file("kept.yaml", RULES);
    let outcome = scene.cluster.flink(&quickly(&scene.upgrade()));
    assert_ne!(outcome.code, Some(0), "{outcome}");
    outcome.says("no conversion rules lead from v2 to v1");
    assert_eq!(
        scene.cluster.get(&scene.v2)["spec"],
        value("{new: a, fixed: b}")
    );

    scene.cluster.file("rules.yaml", RULES);
    eventually("it converts", || {
        scene.cluster.call(scene.cluster.api.get(&scene.v1)).is_ok()
    });
    scene.cluster.flink(&quickly(&scene.upgrade())).exits(0);
    // With the webhook down, the stored version stays readable, and nothing strips conversion to get at the other.
    scene.webhook.process = None;
    let (cluster, strip) = (
        &scene.cluster,
        json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}),
    );
    assert_eq!(cluster.list(&scene.v2.clone().named(""), "").len(), 1);
    assert!(
        cluster
            .call(
                cluster
                    .api
                    .patch(&Address::crds().named("widgets.example.com"), &strip)
            )
            .is_err()
    );
}

#[test]
fn the_record_of_a_later_operator_outlives_an_old_manifest_and_lets_it_go_back() {
    let cluster = Cluster::bare();
    cluster.install(&apache_crds("0.1.0"));
    let _webhook = Webhook::install(&cluster, &[]);
    let old = patched(
        &first_job("a"),
        json!({"spec": {"job": {"state": "suspended"}}}),
    );
    cluster.install(std::slice::from_ref(&old));
    cluster
        .flink(&quickly(&[
            "upgrade",
            "-f",
            &cluster.manifests("new.yaml", &apache_crds("1.15.0")),
        ]))
        .exits(0);

    // The operator's record spells out unset fields, of which 0.1.0 knows only some.
    let mut seen = patched(&old, json!({"apiVersion": "flink.apache.org/v1beta1"}));
    (
        seen["spec"]["mode"],
        seen["spec"]["restartNonce"],
        seen["spec"]["job"]["allowNonRestoredState"],
    ) = Default::default();
    let mut status = reconciled(&seen, "FINISHED", Some("s3://a/1"))["status"].take();
    status["reconciliationStatus"]["lastStableSpec"] =
        status["reconciliationStatus"]["lastReconciledSpec"].clone();
    let before = cluster
        .call(
            cluster
                .api
                .patch_status(&address(&seen), &json!({"status": status})),
        )
        .unwrap();
    cluster.install(&[patched(&old, json!({"spec": {"image": "other"}}))]);
    assert_eq!(cluster.get(&address(&seen))["status"], before["status"]);

    cluster.flink(&quickly(&["rollback"])).exits(0);
    let status = cluster.get(&address(&old))["status"].take();
    assert_eq!(
        status["reconciliationStatus"]["lastReconciledSpec"],
        old["spec"]
    );
    assert_eq!(
        status["jobStatus"]["savepointInfo"]["lastSavepoint"]["location"],
        "s3://a/1"
    );
}

#[test]
fn a_list_outlasts_the_compaction_of_its_snapshot() {
    let cluster = Cluster::with_flags("--etcd-compaction-interval 1s --watch-cache=false");
    let namespaces = Address::core("namespaces");
    eventually("the server has made its namespaces", || {
        cluster.list(&namespaces, "").len() == 4
    });
    let mut listing = cluster.api.pages(
        &namespaces,
        Query {
            page_size: 1,
            ..Query::ALL
        },
    );
    let mut next = || cluster.call(listing.next()).unwrap();
    let first = next().unwrap();
    let page = cluster
        .call(
            cluster
                .api
                .get_path(&format!("{}?limit=1", namespaces.url()), "list"),
        )
        .unwrap();
    let rest = format!(
        "{}?continue={}",
        namespaces.url(),
        page.text(&["metadata", "continue"])
    );
    eventually("the snapshot is gone", || {
        cluster.patch(
            &namespaces.clone().named("default"),
            json!({"metadata": {"labels": {"a": fastrand::u64(..).to_string()}}}),
        );
        cluster.call(cluster.api.get_path(&rest, "list")).is_err()
    });
    assert_eq!(first.len() + std::iter::from_fn(next).flatten().count(), 4);
}
