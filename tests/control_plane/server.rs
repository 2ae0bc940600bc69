//! The webhook's server, asked directly.

use flink_tests::fixtures::{self, first_job, reconciled};
use flink_tests::{Cluster, Webhook, eventually};
use serde_json::{Value, json};

fn conversion(objects: &[Value], version: &str) -> Value {
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": {"uid": "1", "desiredAPIVersion": version, "objects": objects}})
}

#[test]
fn malformed_and_oversized_requests_get_a_4xx() {
    let cluster = Cluster::bare();
    let webhook = Webhook::start(&cluster, &[]);
    let post = |path, body: Vec<u8>| cluster.call(webhook.api.exchange(path, Some(body)));
    let nested = format!(
        r#"{{"request":{{"uid":"1","desiredAPIVersion":"a/b","object":{0},"objects":[{{"kind":{0}}}]}}}}"#,
        "[".repeat(9999) + &"]".repeat(9999)
    );
    for path in ["/convert", "/validate", "/mutate", "/compatibility"] {
        for body in ["", "{", "[]", "{}", r#"{"request": 1}"#, &nested] {
            assert_eq!(
                post(path, body.into()).unwrap_err().code(),
                Some(400),
                "{path} {body:.20}"
            );
        }
    }
    assert!(post("/validate", vec![b' '; 9 << 20]).is_err());
    assert!(
        webhook
            .metrics(&cluster)
            .contains("endpoint=\"validate\",outcome=\"refused\"} 7")
    );
    assert_eq!(post("/other", Vec::new()).unwrap_err().code(), Some(404));

    let huge = "[9007199254740993,0.30000000000000004,1.0]";
    let review = conversion(
        &[first_job("a"), first_job("b")],
        "flink.apache.org/v1beta1",
    )
    .to_string()
    .replace("0.1", huge);
    let answer = String::from_utf8(post("/convert", review.into()).unwrap()).unwrap();
    assert_eq!(answer.matches(huge).count(), 4, "{answer}");
    let batch: Vec<_> = (0..250)
        .map(|index| first_job(&index.to_string()))
        .collect();
    let answer = cluster.call(webhook.api.post_path(
        "/convert",
        &conversion(&batch, "flink.apache.org/v1beta1"),
        "convert",
    ));
    let relabelled = batch
        .iter()
        .map(|it| fixtures::patched(it, json!({"apiVersion": "flink.apache.org/v1beta1"})));
    assert_eq!(
        answer.unwrap()["response"]["convertedObjects"],
        relabelled.collect::<Value>()
    );
    assert!(
        webhook
            .log(&cluster)
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
}

#[test]
fn reloads_rules_and_certificates_and_keeps_the_last_good_ones() {
    let cluster = Cluster::bare();
    let rules = |to: &str| {
        format!(
            "conversions:\n- {{crd: widgets.example.com, from: v1, to: v2, steps: [move: {{from: .spec.a, to: {to}}}]}}\n"
        )
    };
    let mut webhook = Webhook::start(
        &cluster,
        &["--rules", &cluster.file("rules.yaml", rules(".spec.b"))],
    );
    let review = conversion(
        &[
            json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {}, "spec": {"a": 1}}),
        ],
        "example.com/v2",
    );
    let spec = || {
        cluster
            .call(webhook.api.post_path("/convert", &review, "convert"))
            .unwrap()["response"]["convertedObjects"][0]["spec"]
            .take()
    };
    assert_eq!(spec(), json!({"b": 1}));
    cluster.file("rules.yaml", rules(".spec.c"));
    eventually("the new rules hold", || spec() == json!({"c": 1}));
    cluster.file("rules.yaml", rules("nonsense["));
    eventually("the bad rules are refused", || {
        webhook.log(&cluster).contains("rules.yaml:2")
    });
    assert_eq!(spec(), json!({"c": 1}));

    webhook.renew_certificate(&cluster);
    eventually("the new certificate is served", || {
        cluster
            .call(webhook.api.get_path("/readyz", "look"))
            .is_ok()
    });
    let mut process = webhook.process.take().unwrap();
    process.signal("TERM");
    assert_eq!(process.code(), Some(0));
}

#[test]
fn without_credentials_it_says_what_it_could_not_look_up() {
    let cluster = Cluster::bare();
    cluster.install(&fixtures::apache_crds("1.15.0"));
    let mut webhook = Webhook::install(&cluster, &[]);
    cluster.store(&reconciled(
        &fixtures::session("a", "b")[0],
        "RUNNING",
        None,
    ));
    let edit = [
        "patch",
        "flinkdeployment/a",
        "--dry-run=server",
        "--type=merge",
        "-p",
        r#"{"spec": {"image": "b"}}"#,
    ];
    cluster.kubectl(&edit).exits(0).never_says("Warning");
    std::fs::rename(&cluster.kubeconfig, cluster.path("hidden")).unwrap();
    webhook.restart(&cluster);
    std::fs::rename(cluster.path("hidden"), &cluster.kubeconfig).unwrap();
    cluster.kubectl(&edit).exits(0).says("[not-looked-up]");
}
