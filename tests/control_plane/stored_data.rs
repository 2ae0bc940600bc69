//! Nothing that is stored is lost: not to a version that hides it, nor to a write that comes after the plan.

use flink_engine::address::Address;
use flink_engine::rules::Rules;
use flink_tests::fixtures::{self, address, patched, value};
use flink_tests::{Cluster, Process, Relay, Webhook, eventually};
use serde_json::{Value, json};

use crate::{quickly, upgrade_to};

const STRING: &str = "{type: string}";
const WIDTH_TO_SPAN: &str = "conversions: [{crd: looms.mill.example, from: v1, to: v1, steps: [{move: {from: .spec.width, to: .spec.span}}]}]";

/// A CRD whose versions have these fields in `spec`. The first is the storage version.
pub fn looms(versions: &[(&str, &str)]) -> Value {
    let one = |(name, fields): &(&str, &str)| {
        let fields = value(&fields.replace("TEXT", STRING));
        fixtures::crd(
            "mill.example",
            "Loom",
            name,
            json!({"spec": {"type": "object", "properties": fields}}),
        )
    };
    let mut crd = one(&versions[0]);
    let others = versions[1..]
        .iter()
        .map(|it| patched(&one(it)["spec"]["versions"][0], json!({"storage": false})));
    crd["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .extend(others);
    crd
}

pub fn loom(version: &str, spec: &str) -> Value {
    json!({"apiVersion": format!("mill.example/{version}"), "kind": "Loom", "metadata": {"name": "north", "namespace": "default"}, "spec": value(spec)})
}

pub fn holding(crd: &Value, object: &Value) -> Cluster {
    let cluster = Cluster::bare();
    cluster.install(std::slice::from_ref(crd));
    cluster.store(object);
    cluster
}

#[test]
fn a_move_of_storage_is_judged_by_what_is_stored() {
    let object = loom("v1beta1", "{yarn: silk, width: wide}");
    let narrow = "{yarn: {type: string, enum: [wool]}}";
    let cluster = holding(
        &looms(&[("v1beta1", "{yarn: TEXT, width: TEXT}"), ("v1", narrow)]),
        &object,
    );
    let before = cluster.versions();
    let refused = upgrade_to(&cluster, &[looms(&[("v1", narrow)])], &["-o", "wide"]).exits(1);
    refused
        .says("error: pruned")
        .says("default/north: .spec.width")
        .says("error: rejected")
        .never_says("already-invalid");
    assert_eq!(
        (cluster.versions(), &cluster.get(&address(&object))["spec"]),
        (before, &object["spec"])
    );
    upgrade_to(
        &cluster,
        &[looms(&[("v1", "{yarn: TEXT, width: TEXT}")])],
        &[],
    )
    .exits(0)
    .says("1 object judged");
    assert_eq!(
        cluster.get(&address(&loom("v1", "{}")))["spec"],
        object["spec"]
    );
}

#[test]
fn a_field_that_only_an_earlier_storage_version_shows_is_judged_too() {
    let (whole, object) = (
        "{yarn: TEXT, width: TEXT}",
        loom("v1beta1", "{yarn: silk, width: wide}"),
    );
    let cluster = holding(&looms(&[("v1beta1", whole)]), &object);
    cluster.install(&[looms(&[("v1", "{yarn: TEXT}"), ("v1beta1", whole)])]);
    let rules = cluster.file("rules.yaml", "guardedGroups: [mill.example]");
    let _webhook = Webhook::install(&cluster, &["--rules", &rules]);
    let in_place = looms(&[("v1", "{yarn: TEXT}"), ("v1beta1", "{yarn: TEXT}")]);
    for target in [looms(&[("v1", "{yarn: TEXT}")]), in_place.clone()] {
        upgrade_to(&cluster, &[target], &[])
            .exits(1)
            .says(".spec.width")
            .says("hits default/north");
    }
    cluster
        .submit(
            &["apply", "--server-side", "--force-conflicts"],
            &[in_place],
        )
        .exits(1)
        .says(".spec.width");
    assert_eq!(cluster.get(&address(&object))["spec"], object["spec"]);
}

#[test]
fn the_loss_of_a_conversion_webhook_is_judged_by_what_it_did() {
    let cluster = Cluster::bare();
    let rules = "conversions: [{crd: looms.mill.example, from: v1, to: v2, steps: [{move: {from: .spec.width, to: .spec.span}}, {retype: {path: .spec.speed, from: string, to: integer}}]}]";
    // It is not installed, so to the plugin it is somebody else's.
    let theirs = Webhook::start(&cluster, &["--rules", &cluster.file("rules.yaml", rules)]);
    let ca = base64::Engine::encode(
        &base64::prelude::BASE64_STANDARD,
        std::fs::read(cluster.path("webhook-ca.crt")).unwrap(),
    );
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("{}/convert", theirs.url()), "caBundle": ca}});
    let plain = looms(&[
        ("v2", "{yarn: TEXT, span: TEXT, speed: {type: integer}}"),
        ("v1", "{yarn: TEXT, width: TEXT, speed: TEXT}"),
    ]);
    let converting = patched(
        &plain,
        json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
    );
    cluster.install(std::slice::from_ref(&converting));
    let object = cluster.store(&loom("v1", "{yarn: silk, width: wide, speed: '3'}"));
    let [old, new] = [("old.yaml", &converting), ("new.yaml", &plain)]
        .map(|(name, crd)| cluster.manifests(name, std::slice::from_ref(crd)));
    cluster
        .flink(&["check", &old, &new])
        .exits(1)
        .says("conversion-dropped");

    let refused = upgrade_to(&cluster, std::slice::from_ref(&plain), &[]).exits(1);
    refused
        .says(".spec.width is dropped")
        .says(".spec.speed reads back")
        .says("hits default/north");
    assert_eq!(cluster.get(&address(&object))["spec"], object["spec"]);
    cluster.patch(
        &address(&object),
        json!({"spec": {"width": null, "speed": null}}),
    );
    upgrade_to(&cluster, &[plain], &[]).exits(0);
    assert_eq!(
        cluster.get(&address(&object))["spec"],
        json!({"yarn": "silk"})
    );
}

/// A loom under a CRD with `width`, and the file of one without.
fn about_to_lose_width() -> (Cluster, Address, String) {
    let object = loom("v1", "{yarn: silk}");
    let cluster = holding(&looms(&[("v1", "{yarn: TEXT, width: TEXT}")]), &object);
    let target = cluster.manifests("new.yaml", &[looms(&[("v1", "{yarn: TEXT}")])]);
    (cluster, address(&object), target)
}

#[test]
fn a_field_that_is_set_during_the_prompt_stops_the_run() {
    let (cluster, object, target) = about_to_lose_width();
    let (typed, shown) = (cluster.path("typed"), cluster.path("shown"));
    let at_terminal = format!(
        "until [ -e {0} ]; do sleep 0.1; done; echo y",
        typed.display()
    );
    let at_terminal =
        format!("({at_terminal}) | script -qfec 'kubectl-flink upgrade -f {target}' /dev/null");
    let mut run = Process::logged(cluster.command("sh").args(["-c", &at_terminal]), &shown);
    eventually("it asks", || {
        std::fs::read_to_string(&shown).unwrap().contains("y/N")
    });
    cluster.patch(&object, json!({"spec": {"width": "wide"}}));
    cluster.file("typed", "");
    assert_eq!(run.code(), Some(1));
    assert!(
        std::fs::read_to_string(&shown)
            .unwrap()
            .contains("default/north: .spec.width")
    );
    assert_eq!(cluster.get(&object)["spec"]["width"], "wide");
    cluster.flink(&["history"]).exits(0).says("No run");
}

/// Starts a command, and returns it halted just after the first line of its progress that has all of `words`.
pub fn halted_after(cluster: &Cluster, arguments: &[&str], words: &[&str]) -> (Process, Relay) {
    let relay = Relay::slow(cluster);
    let mut command = cluster.command("kubectl-flink");
    command.env("KUBECONFIG", &relay.kubeconfig).args(arguments);
    let run = Process::until_line(&mut command, |line| {
        words.iter().all(|word| line.contains(word)) && !line.contains("dryRun")
    });
    let run = run.expect("it makes that request");
    run.signal("STOP");
    (run, relay)
}

#[test]
fn a_field_that_is_set_after_a_kill_stops_the_resume() {
    let (cluster, object, target) = about_to_lose_width();
    let arguments = quickly(&["upgrade", "-f", &target, "--lock-seconds=1"]);
    drop(halted_after(&cluster, &arguments, &["[1/"]));
    cluster.patch(&object, json!({"spec": {"width": "wide"}}));
    cluster
        .flink(&arguments)
        .exits(1)
        .says("default/north: .spec.width");
    assert_eq!(cluster.get(&object)["spec"]["width"], "wide");
    cluster.patch(&object, json!({"spec": {"width": null}}));
    cluster.flink(&arguments).exits(0);
}

#[test]
fn from_the_last_look_on_a_doomed_field_is_refused() {
    let (cluster, object, target) = about_to_lose_width();
    let before = cluster.get(&Address::crds().named("looms.mill.example"))["spec"].take();
    let arguments = quickly(&["upgrade", "-f", &target, "--lock-seconds=1"]);
    let run = halted_after(
        &cluster,
        &[&arguments[..], &["-v=6"]].concat(),
        &["PUT", "customresourcedefinitions/looms"],
    );
    let widen = |api: &flink_api::Api| {
        cluster.call(api.patch(&object, &json!({"spec": {"width": "wide"}})))
    };
    eventually("the field is refused", || {
        widen(&cluster.api.dry()).is_err_and(|it| it.to_string().contains("an upgrade is removing"))
    });
    cluster.patch(&object, json!({"spec": {"yarn": "wool"}}));
    drop(run);
    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(
        cluster.get(&Address::crds().named("looms.mill.example"))["spec"],
        before
    );
    eventually("the field is taken", || widen(&cluster.api).is_ok());
}

#[test]
fn a_rollback_puts_back_a_field_whose_loss_was_waived() {
    let (cluster, object, target) = about_to_lose_width();
    cluster.patch(&object, json!({"spec": {"width": "wide"}}));
    let waivers =
        "waivers: [{rule: pruned, crd: looms.mill.example, path: .spec.width, reason: unused}]";
    cluster
        .flink(&quickly(&[
            "upgrade",
            "-f",
            &target,
            "--waivers",
            &cluster.file("waivers.yaml", waivers),
        ]))
        .exits(0);
    eventually("a write erases it", || {
        cluster.patch(&object, json!({"spec": {"yarn": "wool"}}))["spec"]["width"].is_null()
    });
    cluster
        .flink(&quickly(&["rollback"]))
        .exits(0)
        .says("put back");
    assert_eq!(
        cluster.get(&object)["spec"],
        json!({"yarn": "wool", "width": "wide"})
    );
}

#[test]
fn a_loss_that_no_plan_could_foresee_is_reported_and_put_back() {
    let object = loom("v1", "{yarn: silk, width: wide}");
    let cluster = Cluster::with_flags(
        "--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true",
    );
    cluster.install(&[looms(&[("v1", "{yarn: TEXT, width: TEXT}")])]);
    cluster.store(&object);
    // It stands for any mutating webhook that is older than a field.
    let policy = fixtures::parse(
        r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: forgetful}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [mill.example], apiVersions: ['*'], resources: [looms], operations: [UPDATE]}]}
  matchConditions: [{name: has-it, expression: has(object.spec.yarn)}]
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "remove", path: "/spec/yarn"}]'}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: forgetful}
spec: {policyName: forgetful}
"#,
    );
    let forgets = || {
        cluster
            .call(cluster.api.dry().patch(&address(&object), &json!({})))
            .is_ok_and(|it| it["spec"]["yarn"].is_null())
    };
    cluster.install(&policy);
    eventually("the policy is in force", forgets);
    let upgraded = upgrade_to(
        &cluster,
        &[looms(&[("v1", "{yarn: TEXT, span: TEXT}")])],
        &["--rules", &cluster.file("rules.yaml", WIDTH_TO_SPAN)],
    );
    upgraded
        .exits(1)
        .says("did not announce")
        .says(".spec.yarn is dropped in default/north");
    cluster.submit(&["delete"], &policy).exits(0);
    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(cluster.get(&address(&object))["spec"], object["spec"]);
}

#[test]
fn defaults_that_were_never_in_force_do_not_block_the_way_back() {
    let object = loom("v1", "{width: wide}");
    let cluster = holding(&looms(&[("v1", "{yarn: TEXT, width: TEXT}")]), &object);
    let target = cluster.manifests(
        "new.yaml",
        &[looms(&[(
            "v1",
            "{yarn: {type: string, default: wool}, span: TEXT}",
        )])],
    );
    let rules = cluster.file("rules.yaml", WIDTH_TO_SPAN);
    drop(halted_after(
        &cluster,
        &quickly(&[
            "upgrade",
            "-f",
            &target,
            "--rules",
            &rules,
            "--lock-seconds=2",
        ]),
        &["1 converted"],
    ));
    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(cluster.get(&address(&object))["spec"], object["spec"]);
}

#[test]
fn a_rollback_keeps_an_edit_of_an_object_that_was_not_yet_rewritten() {
    let object = loom("v1", "{width: wide, yarn: silk, dye: red}");
    let cluster = holding(
        &looms(&[("v1", "{yarn: TEXT, dye: TEXT, width: TEXT}")]),
        &object,
    );
    let target = cluster.manifests(
        "new.yaml",
        &[looms(&[("v1", "{yarn: TEXT, dye: TEXT, span: TEXT}")])],
    );
    let rules = cluster.file("rules.yaml", WIDTH_TO_SPAN);
    drop(halted_after(
        &cluster,
        &quickly(&[
            "upgrade",
            "-f",
            &target,
            "--rules",
            &rules,
            "--lock-seconds=2",
        ]),
        &["] rewrite all"],
    ));
    let edited = cluster.patch(
        &address(&object),
        json!({"spec": {"yarn": "wool", "dye": null}}),
    );
    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(cluster.get(&address(&object))["spec"], edited["spec"]);
}

#[test]
fn joined_rules_keep_each_files_order() {
    let link = |from, to| format!("{{crd: looms.mill.example, from: {from}, to: {to}, steps: []}}");
    let (first, second, other) = (
        link("v1", "v2"),
        link("v2", "v3"),
        link("v1", "v2").replace("looms", "reels"),
    );
    let file = |links: &[&String]| {
        format!(
            "conversions: [{}]",
            links
                .iter()
                .map(|it| it.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
    for (own, earlier) in [
        (file(&[&first, &second]), &first),
        (file(&[&second]), &first),
        (file(&[&first]), &second),
    ] {
        let joined = Rules::parse("own", own.as_bytes())
            .unwrap()
            .joined_with(&file(&[earlier, &other]))
            .unwrap();
        assert_eq!(
            joined.chain("looms.mill.example").versions(),
            ["v1", "v2", "v3"]
        );
        assert_eq!(joined.chain("reels.mill.example").versions(), ["v1", "v2"]);
    }
}

#[test]
fn the_way_back_from_a_wide_crd_stores_objects_at_the_old_version_again() {
    let object = loom("v1beta1", "{yarn: silk}");
    let cluster = holding(
        &looms(&[
            ("v1beta1", "{yarn: TEXT, width: TEXT}"),
            ("v1", "{yarn: TEXT}"),
        ]),
        &object,
    );
    let target = cluster.manifests("new.yaml", &[looms(&[("v1", "{yarn: TEXT}")])]);
    let (mut run, _relay) = halted_after(
        &cluster,
        &quickly(&["upgrade", "-f", &target]),
        &["] rewrite all"],
    );
    cluster.patch(&address(&object), json!({"spec": {"width": "wide"}}));
    run.signal("CONT");
    assert_eq!(run.code(), Some(1));
    cluster.flink(&["history"]).says("rolled-back");
    assert_eq!(
        cluster.get(&address(&object))["spec"],
        value("{yarn: silk, width: wide}")
    );
}
