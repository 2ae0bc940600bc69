//! The webhook as pods and real Flink, under an operator's pod that only sleeps.

use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, job, patched};
use flink_tests::node::Node;
use flink_tests::{repository, within};
use serde_json::{Value, json};

fn sleeping(release: &str, crds: &[Value], script: &str) -> Vec<Value> {
    let mut operator = fixtures::operator(&format!("apache/flink-kubernetes-operator:{release}"));
    operator.last_mut().unwrap()["spec"]["template"]["spec"]["containers"][0]["args"] =
        json!(["sh", "-c", script, "operator"]);
    [crds, &operator].concat()
}

#[test]
fn real_flink_counts_through_upgrades_failures_and_a_conversion() {
    let node = Node::start().with_flink(&[]);
    for release in ["1.13.0", "1.14.0", "1.15.0"] {
        node.tag(
            "busybox:local",
            &format!("apache/flink-kubernetes-operator:{release}"),
        );
    }
    let release = |number| sleeping(number, &fixtures::apache_crds(number), "sleep inf");
    node.install(&release("1.13.0"));
    let counter = node.store(&fixtures::reconciled(&job("counter"), "RUNNING", None));
    let owner = fixtures::owner_reference(&counter);
    for part in fixtures::parse(include_str!("../fixtures/flink-pods.yaml")) {
        node.store(&patched(
            &part,
            json!({"metadata": {"ownerReferences": [owner]}}),
        ));
    }
    let operator = || {
        node.list(&Address::core("pods"), "name=flink-operator")[0]
            .uid()
            .to_owned()
    };

    node.untouched_by(&[&counter], || {
        node.upgrade(&release("1.14.0"), &[])
            .exits(0)
            .says("file:/state/savepoints/savepoint-");
        let before = operator();
        node.upgrade(
            &sleeping("1.15.9", &fixtures::apache_crds("1.15.0"), "sleep inf"),
            &[],
        )
        .exits(1)
        .says("pull");
        assert_eq!(operator(), before);
        node.upgrade(
            &sleeping("1.15.0", &fixtures::apache_crds("1.15.0"), "exit 1"),
            &[],
        )
        .exits(1)
        .says("olled back");
        node.flink(&[
            "savepoint",
            "counter",
            "--yes",
            "--directory",
            "file:///proc/none",
        ])
        .exits(1)
        .says("/proc/none");
        node.submit(&["delete"], &fixtures::apache_crds("1.14.0")[..1])
            .exits(1)
            .says("crd-in-use");
        node.flink(&["install", "--image", flink_tests::node::IMAGE])
            .exits(0);
        node.run(&["retire"]).exits(0);
    });
}

#[test]
fn a_rolling_restart_and_a_new_ca_fail_no_request() {
    let node = Node::start();
    node.install(&fixtures::apache_crds("1.15.0"));
    let counter = address(&node.store(&fixtures::reconciled(&job("counter"), "RUNNING", None)));
    let secret = Address::core("secrets")
        .within("kubectl-flink")
        .named("flink-webhook");
    let configurations = Address::new(
        "admissionregistration.k8s.io/v1",
        "validatingwebhookconfigurations",
    );
    let trusted =
        || node.list(&configurations, "")[0]["webhooks"][0]["clientConfig"]["caBundle"].clone();
    let served = || {
        let keyring = BASE64_STANDARD
            .decode(node.get(&secret).text(&["data", "keyring.json"]))
            .unwrap();
        serde_json::from_slice::<Value>(&keyring).unwrap()["current"]["certificate"].take()
    };
    let (done, unsafe_edit) = (
        AtomicBool::new(false),
        json!({"spec": {"image": "b", "job": {"upgradeMode": null}}}),
    );
    let answers = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let ask = || {
                node.call(node.api.dry().patch(&counter, &unsafe_edit))
                    .map_or_else(|error| error.to_string(), |_| "admitted".into())
            };
            within(60, "the guard is on", || {
                ask().contains("state-dropped").then_some(())
            });
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(300);
            let goes_on =
                |_: &String| !done.load(Ordering::Relaxed) && std::time::Instant::now() < deadline;
            std::iter::repeat_with(ask)
                .inspect(|_| std::thread::sleep(std::time::Duration::from_millis(20)))
                .take_while(goes_on)
                .collect::<Vec<_>>()
        });
        let (bundle, certificate) = (trusted(), served());
        node.kubectl(&[
            "-n",
            "kubectl-flink",
            "annotate",
            "secret/flink-webhook",
            "kubectl-flink.dev/rotate=now",
        ])
        .exits(0);
        within(200, "a new certificate is served", || {
            (served() != certificate).then_some(())
        });
        assert_ne!(trusted(), bundle);
        for verb in ["restart", "status"] {
            node.kubectl(&[
                "-n",
                "kubectl-flink",
                "rollout",
                verb,
                "deployment/flink-webhook",
            ])
            .exits(0);
        }
        within(90, "the old pods are gone", || {
            (node
                .list(&Address::core("pods").within("kubectl-flink"), "")
                .len()
                == 2)
                .then_some(())
        });
        done.store(true, Ordering::Relaxed);
        traffic.join().unwrap()
    });
    println!("{} reviews", answers.len());
    assert!(answers.len() > 100);
    assert_eq!(
        answers
            .iter()
            .find(|answer| !answer.contains("state-dropped")),
        None
    );

    node.flink(&["uninstall"]).exits(0);
    assert!(node.list(&configurations, "").is_empty());

    // The two ways to install with kustomize. The test issues the certificate that cert-manager would.
    let now = k8s_openapi::jiff::Timestamp::now().as_second();
    let issued =
        flink_certs::Identity::issue(&["flink-webhook.kubectl-flink.svc".to_owned()], now).unwrap();
    let files = json!({"ca.crt": issued.ca, "tls.crt": issued.certificate, "tls.key": issued.key});
    let metadata = json!({"name": "flink-webhook-tls", "namespace": "kubectl-flink"});
    node.store(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files}),
    );
    for folder in ["manifests", "manifests/cert-manager"] {
        let ask = || node.call(node.api.dry().patch(&counter, &unsafe_edit));
        within(60, "the guard is off", || ask().ok());
        let mut objects = fixtures::parse(
            &node
                .kubectl(&[
                    "kustomize",
                    &repository().join(folder).display().to_string(),
                ])
                .stdout,
        );
        objects.retain(|it| it.group() != "cert-manager.io");
        node.submit(&["apply"], &objects).exits(0);
        within(120, "the guard is on", || {
            ask()
                .err()
                .filter(|it| it.to_string().contains("state-dropped"))
        });
        assert_eq!(
            trusted() == BASE64_STANDARD.encode(&issued.ca),
            folder.ends_with("cert-manager")
        );
        node.flink(&["uninstall"]).exits(0);
        within(90, "its pods are gone", || {
            node.list(&Address::core("pods").within("kubectl-flink"), "")
                .is_empty()
                .then_some(())
        });
    }
}

#[test]
fn the_path_that_an_error_shows_tells_nothing_and_an_upgrade_keeps_the_installed_rules() {
    let node = Node::start();
    node.install(&fixtures::apache_crds("1.15.0"));
    let [session, guest] = fixtures::session("session", "guest")
        .map(|it| node.store(&fixtures::reconciled(&it, "RUNNING", None)));
    node.patch(
        &address(&guest),
        json!({"metadata": {"labels": {"kubectl-flink.dev/protected": "true"}}}),
    );
    let hooks = || node.get(&names::guard_configuration())["webhooks"].take();
    let path_of = |name: &str| {
        let hook = hooks()
            .list(&[])
            .iter()
            .find(|hook| hook["name"] == format!("{name}.kubectl-flink.dev"))
            .unwrap()
            .clone();
        hook.text(&["clientConfig", "service", "path"]).to_owned()
    };
    let forged = |path: &str, old: &Value| {
        let edited = (old.kind() == "FlinkDeployment")
            .then(|| patched(old, json!({"spec": {"image": "other"}})));
        let operation = if edited.is_some() { "UPDATE" } else { "DELETE" };
        let request = json!({"uid": "1", "operation": operation, "oldObject": old, "object": edited, "userInfo": {"username": "someone"}});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let answer = node.call(node.api.post_path(
            &format!("{}{path}", names::webhook_proxy()),
            &review,
            "ask",
        ));
        answer.map_or_else(|error| error.to_string(), |answer| answer.to_string())
    };
    let crd = node.get(&address(&fixtures::apache_crds("1.15.0")[1]));
    let namespace = node.get(&Address::core("namespaces").named("default"));
    let guessed = patched(&session, json!({"metadata": {"uid": "guessed"}}));
    for subject in [&crd, &namespace, &guessed] {
        assert!(
            forged(&path_of("crds"), subject).contains(guest.name()),
            "{}",
            subject.title()
        );
        assert!(
            !forged(&path_of("edits"), subject).contains(guest.name()),
            "{}",
            subject.title()
        );
    }
    assert!(forged(&path_of("edits"), &session).contains(guest.name()));

    // The first release had one path for all entries.
    let (exposed, mut configuration) = (path_of("crds"), node.get(&names::guard_configuration()));
    for hook in configuration["webhooks"].as_array_mut().unwrap() {
        hook["clientConfig"]["service"]["path"] = exposed.as_str().into();
    }
    node.call(
        node.api
            .replace(&names::guard_configuration(), &configuration),
    )
    .unwrap();
    within(60, "the path is replaced", || {
        (path_of("crds") != exposed).then_some(())
    });
    within(60, "the old one is refused", || {
        forged(&exposed, &crd).contains("404").then_some(())
    });

    let looms = |version, field: &str| {
        fixtures::crd(
            "mill.example",
            "Loom",
            version,
            json!({"spec": {"type": "object", "properties": {field: {"type": "string"}}}}),
        )
    };
    node.install(&[looms("v1", "width")]);
    node.flink(&[
        "install",
        "--image",
        flink_tests::node::IMAGE,
        "--rules",
        &node.file("own.yaml", "guardedGroups: [kept.example]"),
    ])
    .exits(0);
    let conversions = "conversions: [{crd: looms.mill.example, from: v1, to: v2, steps: [{move: {from: .spec.width, to: .spec.span}}]}]";
    node.upgrade(
        &[looms("v2", "span")],
        &["--rules", &node.file("upgrade.yaml", conversions)],
    )
    .exits(0);
    let published = node.get(&names::rules_file())["data"].to_string();
    assert!(
        published.contains("kept.example") && published.contains("looms.mill.example"),
        "{published}"
    );
    let old = node.store(&json!({"apiVersion": "mill.example/v1", "kind": "Loom", "metadata": {"name": "a", "namespace": "default"}, "spec": {"width": "1"}}));
    assert_eq!(
        node.get(&address(&patched(
            &old,
            json!({"apiVersion": "mill.example/v2"})
        )))["spec"],
        json!({"span": "1"})
    );
}
