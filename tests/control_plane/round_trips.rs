//! Properties of the built-in conversions, over objects that are generated from the schemas.

use flink_engine::convert::Route;
use flink_engine::crd::{Crd, lift};
use flink_engine::object::{Object, remove};
use flink_engine::rules::{Rules, review};
use flink_engine::verdict::{Judge, Means};
use flink_tests::fixtures::{self, patched};
use flink_tests::random::Random;
use flink_tests::{Cluster, corpus};
use serde_json::{Value, json};

use crate::oracle::Installed;

/// Gives quantities and times a value to pick, since random words are neither, and closes objects that have fields.
fn with_samples(schema: &mut Value) {
    if schema["properties"].is_object() {
        remove(schema, &["x-kubernetes-preserve-unknown-fields"]);
    }
    if schema["format"] == "date-time" {
        schema["enum"] = json!(["2020-01-01T00:00:00Z"]);
    } else if schema["pattern"].is_string() {
        schema["enum"] = json!(["1"]);
    }
    schema
        .as_object_mut()
        .into_iter()
        .flat_map(|it| it.values_mut())
        .for_each(with_samples);
}

/// What `/convert` makes of `object`.
fn served(rules: &Rules, object: &Value, route: &Route) -> Value {
    let desired = format!("{}/{}", object.group(), route.to_version);
    let body = json!({"request": {"uid": "1", "desiredAPIVersion": desired, "objects": [object]}})
        .to_string();
    let answer = review::answer(
        body.as_bytes(),
        rules,
        &[&route.from_shape, &route.to_shape],
    )
    .unwrap();
    serde_json::from_slice::<Value>(&answer.body.concat()).unwrap()["response"]["convertedObjects"]
        [0]
    .take()
}

/// Keeps `schema` to what `target` allows too, where both have a field, and leaves out the fields at `lost` paths.
/// Hardly any object would be convertible otherwise.
fn narrow(schema: &mut Value, target: &Value, path: &str, lost: &[&str]) {
    if let Some(allowed) = target["enum"].as_array() {
        let is_own = |value: &&Value| {
            schema["enum"]
                .as_array()
                .is_none_or(|own| own.contains(value))
        };
        schema["enum"] = allowed.iter().filter(is_own).cloned().collect();
    } else if target["minimum"].is_number() {
        schema["enum"] = json!([target["minimum"]]);
    }
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.retain(|name, _| {
            target["properties"][name].is_object() || !lost.contains(&&*format!("{path}.{name}"))
        });
        for (name, field) in fields.iter_mut() {
            narrow(
                field,
                &target["properties"][name],
                &format!("{path}.{name}"),
                lost,
            );
        }
        let required = [schema.list(&["required"]), target.list(&["required"])].concat();
        schema["required"] = required
            .into_iter()
            .filter(|name| schema["properties"].get(name.text(&[])).is_some())
            .collect();
    }
    for (key, suffix) in [("items", "[*]"), ("additionalProperties", ".*")] {
        if let Some(inner @ Value::Object(_)) = schema.get_mut(key) {
            narrow(inner, &target[key], &format!("{path}{suffix}"), lost);
        }
    }
}

fn stored_version(crd: &Value) -> Value {
    lift(crd)
        .list(&["spec", "versions"])
        .iter()
        .find(|it| it["storage"] == true)
        .unwrap()
        .clone()
}

/// Converts random objects of `from` there and back. Returns, converted, those in which the verdict finds no harm.
fn round_trips(from: &Value, to: &Value, seeds: u64) -> Vec<Value> {
    let rules = Rules::builtin();
    let [old, new] = [from, to].map(|crd| Crd::new(crd).unwrap());
    let routes =
        [(&old, &new), (&new, &old)].map(|(old, new)| rules.route(old, new, false, false).unwrap());
    let [there, back] = routes
        .each_ref()
        .map(|route| rules.chain(&old.name).along(route).unwrap());
    let [same, judge] = [&old, &new].map(|crd| Judge::new(&old, crd, &rules, Means::default()));
    let compared = judge.compare();
    let [mut any, mut target] =
        [from, to].map(|crd| stored_version(crd)["schema"]["openAPIV3Schema"].take());
    [&mut any, &mut target].into_iter().for_each(with_samples);
    let lost: Vec<_> = compared
        .iter()
        .filter(|it| json!(it.effect) == "pruned")
        .map(|it| it.path())
        .collect();
    let mut convertible = any.clone();
    narrow(&mut convertible, &target, "", &lost);

    let head = json!({"apiVersion": old.api_version(&routes[0].from_version), "kind": old.kind});
    let mut harmless = Vec::new();
    for seed in 0..seeds {
        let schema = if seed % 2 == 0 { &any } else { &convertible };
        let mut object = patched(&Random::seeded(seed).value(schema, 0), head.clone());
        object["metadata"] = json!({"name": "a", "namespace": "default"});
        if object.kind() == "FlinkCluster" && object["spec"].is_object() {
            object["spec"]["flinkVersion"] = "1.20".into();
        }
        let mut converted = object.clone();
        there.convert(&mut converted).unwrap();
        let mut returned = converted.clone();
        back.convert(&mut returned).unwrap();
        assert_eq!(returned, object, "seed {seed}");
        if routes[0].from_version != routes[0].to_version {
            // The endpoint parses only part of an object, which may not change the result.
            assert_eq!(
                served(&rules, &object, &routes[0]),
                converted,
                "seed {seed}"
            );
            assert_eq!(
                served(&rules, &converted, &routes[1]),
                object,
                "seed {seed}"
            );
        }
        if same.examine(vec![object.clone()]).findings.is_empty() {
            let mut harms = judge.examine(vec![object]).findings;
            harms.retain(|it| it.effect.is_some());
            for harm in &harms {
                let foretold = compared.iter().any(|it| {
                    it.path().starts_with(harm.path()) || harm.path().starts_with(it.path())
                });
                assert!(foretold, "seed {seed}: {harm:?}");
            }
            harmless.extend(
                harms
                    .iter()
                    .all(|it| json!(it.effect) == "changed")
                    .then_some(converted),
            );
        }
    }
    harmless
}

/// Asserts of each pair, in both directions, that round trips are identities and that the server takes the output whole.
fn hold_for(pairs: &[[Value; 2]], seeds: u64) {
    let cluster = Cluster::bare();
    for (from, to) in pairs.iter().flat_map(|[old, new]| [(old, new), (new, old)]) {
        let converted = round_trips(from, to, seeds);
        assert!(
            converted.len() >= 10,
            "only {} objects of {} are convertible",
            converted.len(),
            from.name()
        );
        // A create would ignore the status.
        let mut target = lift(to).into_owned();
        target["spec"]["versions"] =
            json!([patched(&stored_version(to), json!({"subresources": null}))]);
        let installed = Installed::new(&cluster, &target).unwrap();
        for object in converted {
            installed
                .create(&object, "Strict")
                .unwrap_or_else(|(_, cause)| panic!("{cause}: {object}"));
        }
    }
}

#[test]
fn of_our_fixtures() {
    let pair = |old| [old, "1.15.0"].map(|release| fixtures::apache_crds(release).remove(0));
    hold_for(&["0.1.0", "1.9.0"].map(pair), 200);
}

#[test]
#[ignore = "needs CORPUS"]
fn of_real_schemas() {
    let corpus = corpus();
    let read = |release: &str| {
        let is_main = |crd: &Value| {
            crd.name().starts_with("flinkdeployments.") || crd.name().starts_with("flinkclusters.")
        };
        fixtures::read(corpus.join(release).join("crds.yaml"))
            .into_iter()
            .find(is_main)
            .unwrap()
    };
    let pairs = [
        ["apache/0.1.0", "apache/1.15.0"],
        ["apache/1.9.0", "apache/1.15.0"],
        [
            "flinkcluster/gcp-flink-operator-v1alpha1",
            "flinkcluster/spotify-v0.6.0",
        ],
        [
            "flinkcluster/spotify-v0.1.16",
            "flinkcluster/spotify-v0.6.0",
        ],
    ];
    hold_for(&pairs.map(|pair| pair.map(read)), 110);
}
