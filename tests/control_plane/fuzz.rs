//! Seeded mutations of what our own parsers read. None may panic, and each must take some and refuse some.

use flink_engine::convert::stash;
use flink_engine::crd::Crd;
use flink_engine::guard;
use flink_engine::object::Object;
use flink_engine::rules::{Rules, review};
use flink_engine::verdict::{Judge, Means};
use flink_tests::fixtures::{crd, job, patched, reconciled};
use serde_json::{Value, json};

const PIECES: [&str; 30] = [
    "",
    "",
    "[",
    "]",
    "[*]",
    ".*",
    ".",
    "\"",
    "\\",
    "{",
    "}",
    "(",
    ")",
    "^",
    "$",
    "-",
    "é",
    "\\Q",
    "\\E",
    "{2,",
    "(?i)",
    "[:alpha:]",
    "null",
    "1",
    "[]",
    "{}",
    "\"\"",
    ",",
    ":",
    "\n",
];

fn fuzz(sample: &str, weight: u64, takes: impl Fn(&str) -> bool) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(2000, |it| it.parse().unwrap()) / weight;
    let taken = (0..rounds).filter(|seed| {
        let (mut random, mut text) = (
            fastrand::Rng::with_seed(*seed),
            sample.chars().collect::<Vec<_>>(),
        );
        for _ in 0..random.u8(..4) {
            let at = random.usize(..=text.len());
            text.splice(
                at..text.len().min(at + random.usize(..4)),
                PIECES[random.usize(..PIECES.len())].chars(),
            );
        }
        let text = String::from_iter(text);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| takes(&text)))
            .unwrap_or_else(|_| panic!("seed {seed}: {text}"))
    });
    assert!((1..rounds).contains(&(taken.count() as u64)));
}

fn conversion(object: &Value, version: &str) -> String {
    json!({"request": {"uid": "1", "desiredAPIVersion": version, "objects": [object]}}).to_string()
}

#[test]
fn rules_and_their_paths() {
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"a": [{"b": "1"}, 1], "c": {"d.e": null}}});
    let body = conversion(&widget, "example.com/v2");
    let steps = r#"[move: {from: '.spec.a[*].b', to: '.spec.a[*].c.d'}, wrap: {path: '.spec.c["d.e"]'}, stringify: {path: '.spec.*'}]"#;
    fuzz(steps, 8, |steps| {
        let text = format!(
            "conversions: [{{crd: widgets.example.com, from: v1, to: v2, steps: {steps}}}]"
        );
        Rules::parse("rules", text.as_bytes())
            .is_ok_and(|rules| review::answer(body.as_bytes(), &rules, &[]).is_ok())
    });
}

#[test]
fn reviews_and_stashes() {
    let rules = Rules::builtin();
    let body = conversion(
        &reconciled(&job("a"), "RUNNING", Some("s3://a")),
        "flink.apache.org/v1alpha1",
    );
    let answer = |body: &str| review::answer(body.as_bytes(), &rules, &[]);
    fuzz(&body, 1, |body| answer(body).is_ok());

    let old =
        serde_json::from_slice::<Value>(&answer(&body).unwrap().body.concat()).unwrap()["response"]
            ["convertedObjects"][0]
            .take();
    fuzz(
        old.annotation(stash::STATUS_STASH)
            .splitn(3, '.')
            .last()
            .unwrap(),
        1,
        |entries| {
            // With a checksum that fits, so that the entries are read.
            let (mut old, text) = (
                old.clone(),
                format!(
                    "1.{:.12}.{entries}",
                    flink_engine::object::digest(&entries.into())
                ),
            );
            old["metadata"]["annotations"][stash::STATUS_STASH] = text.as_str().into();
            assert!(
                answer(&conversion(&old, "flink.apache.org/v1beta1"))
                    .unwrap()
                    .failure
                    .is_none()
            );
            stash::is_intact(&text)
        },
    );
}

#[test]
fn admission_reviews() {
    let (rules, old) = (
        Rules::builtin(),
        reconciled(&job("a"), "RUNNING", Some("s3://a")),
    );
    let new = patched(
        &old,
        json!({"spec": {"image": "b", "podTemplate": {"spec": {"volumes": []}}}}),
    );
    let request = json!({"uid": "1", "operation": "UPDATE", "object": new, "oldObject": old});
    fuzz(&json!({"request": request}).to_string(), 1, |body| {
        let Ok(request) = guard::Request::parse(body.as_bytes()) else {
            return false;
        };
        guard::review(
            &request,
            &rules,
            &[],
            &flink_engine::family::settings::Settings::NONE,
        );
        true
    });
}

#[test]
fn patterns() {
    let widgets = |pattern: &str| {
        Crd::new(&crd(
            "example.com",
            "Widget",
            "v1",
            json!({"spec": {"type": "string", "pattern": pattern}}),
        ))
    };
    let (old, rules) = (widgets("^a[0-9]$").unwrap(), Rules::default());
    fuzz(r"^(a|\Qb.\E)[\w-.]{1,3}\d?$", 8, |pattern| {
        widgets(pattern).is_ok_and(|new| {
            Judge::new(&old, &new, &rules, Means::default())
                .compare()
                .is_empty()
        })
    });
}
