//! Users' own rules, through the API server.

use flink_engine::address::Address;
use flink_engine::convert::stash::STASH;
use flink_tests::fixtures::{self, address, crd, patched, value};
use flink_tests::{Cluster, Webhook, eventually, plugin};
use serde_json::{Value, json};

use crate::quickly;

const RULES: &str = r#"
conversions:
  - crd: widgets.example.com
    from: v1
    to: v2
    steps:
      - move: {from: ".spec.parts[*].id", to: ".spec.parts[*].name"}
      - move: {from: '.spec.config["a.b"]', to: .spec.b}
      - retype: {path: .spec.size, from: string, to: integer}
      - mapValues: {path: .spec.mode, values: {fast: Fast}}
      - wrap: {path: .spec.image, field: name}
      - stringify: {path: .spec.extra}
      - drop: {path: .spec.gone}
      - set: {path: .spec.added}
"#;

fn widgets(version: &str, fields: &str) -> Value {
    let fields = value(&fields.replace("TEXT", "{type: string}"));
    crd(
        "example.com",
        "Widget",
        version,
        json!({"spec": {"type": "object", "properties": fields}}),
    )
}

fn widget(version: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Widget", "metadata": {"name": "a", "namespace": "default"}, "spec": spec})
}

#[test]
fn old_manifests_keep_working_in_another_version() {
    let old = widgets("v1", "{parts: {type: array, items: {type: object, properties: {id: TEXT}}}, config: {type: object, additionalProperties: TEXT},
        size: {type: string, pattern: '^[1-9]$'}, mode: {type: string, enum: [fast]}, image: TEXT, extra: {type: object, properties: {a: TEXT}}, gone: TEXT}");
    let new = widgets("v2", "{parts: {type: array, items: {type: object, properties: {name: TEXT}}}, config: {type: object, additionalProperties: TEXT}, b: TEXT,
        size: {type: integer}, mode: {type: string, enum: [Fast]}, image: {type: object, properties: {name: TEXT}}, extra: TEXT, added: TEXT}");
    let cluster = Cluster::bare();
    let [old_file, new_file] =
        [("old", &old), ("new", &new)].map(|(name, crd)| cluster.file(name, crd.to_string()));
    let rules = cluster.file("rules.yaml", RULES);
    plugin(&["check", &old_file, &new_file, "--rules", &rules])
        .exits(0)
        .says("convertible");
    let partial = cluster.file(
        "partial.yaml",
        RULES.replace("- drop: {path: .spec.gone}", ""),
    );
    plugin(&["check", &old_file, &new_file, "--rules", &partial])
        .exits(1)
        .says(".spec.gone");

    cluster.install(std::slice::from_ref(&old));
    let _webhook = Webhook::install(&cluster, &["--rules", &rules]);
    let manifest = widget(
        "v1",
        value(
            "{parts: [{id: p}], config: {a.b: c, d: e}, size: '3', mode: fast, image: i, extra: {a: b}, gone: g}",
        ),
    );
    let mut expected = value(
        r#"{parts: [{name: p}], config: {d: e}, b: c, size: 3, mode: Fast, image: {name: i}, extra: '{"a":"b"}'}"#,
    );
    cluster
        .submit(&["apply", "--server-side"], std::slice::from_ref(&manifest))
        .exits(0);
    cluster
        .flink(&quickly(&["upgrade", "-f", &new_file, "--rules", &rules]))
        .exits(0)
        .says("kubectl flink convert");
    let [v1, v2] = ["v1", "v2"].map(|version| address(&widget(version, json!({}))));
    assert_eq!(
        (&cluster.get(&v1)["spec"], &cluster.get(&v2)["spec"]),
        (&manifest["spec"], &expected)
    );
    let manifest_file = cluster.file(
        "manifest",
        patched(&manifest, json!({"spec": {"gone": null}})).to_string(),
    );
    let printed = plugin(&[
        "convert",
        "-f",
        &manifest_file,
        "--to",
        &new_file,
        "--rules",
        &rules,
    ])
    .stdout;
    assert_eq!(fixtures::parse(&printed)[0]["spec"], expected);

    // An edit through either version wins, and what the other can't hold stays.
    cluster.patch(&v2, json!({"spec": {"added": "kept"}}));
    let resized = patched(&manifest, json!({"spec": {"size": "4"}}));
    for apply in [&["apply", "--server-side"][..], &["apply"]] {
        cluster
            .submit(apply, std::slice::from_ref(&resized))
            .exits(0)
            .says("deprecated");
    }
    expected = patched(&expected, json!({"size": 4, "added": "kept"}));
    assert_eq!(
        (&cluster.get(&v1)["spec"], &cluster.get(&v2)["spec"]),
        (&resized["spec"], &expected)
    );

    let copy = |name, stash: &Value| {
        patched(
            &widget("v2", expected.clone()),
            json!({"metadata": {"name": name, "annotations": {STASH: stash}}}),
        )
    };
    cluster.store(&copy(
        "restored",
        &cluster.get(&v2)["metadata"]["annotations"][STASH],
    ));
    assert_eq!(
        cluster.get(&v1.clone().named("restored"))["spec"]["gone"],
        "g"
    );
    cluster.store(&copy("malformed", &json!("1.{")));
    assert_eq!(
        cluster
            .list(&Address::new("example.com/v1", "widgets"), "")
            .len(),
        3
    );
    let huge = json!({"spec": {"added": "a".repeat(300_000)}});
    assert!(
        cluster
            .call(cluster.api.patch(&v2, &huge))
            .unwrap_err()
            .to_string()
            .contains("[stash-overflow]")
    );

    let name = "crd/widgets.example.com";
    let strip = r#"{"spec": {"conversion": {"strategy": "None", "webhook": null}}}"#;
    cluster
        .kubectl(&["patch", name, "--type=merge", "-p", strip])
        .exits(1)
        .says("[conversion-stripped]");
    cluster.flink(&["uninstall"]).exits(1).says("retire");
    cluster.flink(&quickly(&["retire"])).exits(0);
    let retired = cluster.get(&address(&new));
    assert_eq!(
        (&retired["spec"]["versions"], &retired["spec"]["conversion"]),
        (&new["spec"]["versions"], &json!({"strategy": "None"}))
    );
    assert_eq!(cluster.get(&v2)["spec"], expected);

    let stored = |versions| {
        cluster.call(cluster.api.patch_status(
            &address(&new),
            &json!({"status": {"storedVersions": versions}}),
        ))
    };
    let spare = patched(
        &new["spec"]["versions"][0],
        json!({"name": "v3", "storage": false}),
    );
    cluster.patch(
        &address(&new),
        json!({"spec": {"versions": [new["spec"]["versions"][0], spare]}}),
    );
    stored(json!(["v2", "v3"])).unwrap();
    assert!(
        stored(json!(["v2"]))
            .unwrap_err()
            .to_string()
            .contains("[stored-version-trimmed]")
    );
    cluster.flink(&["uninstall"]).exits(0);
}

#[test]
fn old_field_names_keep_working_within_a_version() {
    let (old, new) = (
        widgets("v1", "{size: {type: string, pattern: '^[1-9]$'}}"),
        widgets("v1", "{replicas: {type: integer}}"),
    );
    let steps = "[move: {from: .spec.size, to: .spec.replicas}, retype: {path: .spec.replicas, from: string, to: integer}]";
    let cluster = Cluster::bare();
    let rules = cluster.file(
        "rules.yaml",
        format!("conversions: [{{crd: widgets.example.com, from: v1, to: v1, steps: {steps}}}]"),
    );
    cluster.install(&[old]);
    let _webhook = Webhook::install(&cluster, &["--rules", &rules]);
    let sized = |size| [widget("v1", json!({"size": size}))];
    cluster.submit(&["apply"], &sized("1")).exits(0);
    cluster
        .flink(&quickly(&[
            "upgrade",
            "-f",
            &cluster.manifests("new", std::slice::from_ref(&new)),
            "--rules",
            &rules,
        ]))
        .exits(0);
    let spec = || cluster.get(&address(&sized("")[0]))["spec"].take();
    assert_eq!(spec(), json!({"replicas": 1}));
    eventually("old names are converted", || {
        cluster
            .submit(&["apply", "--dry-run=server"], &sized("2"))
            .has("[old-shape]")
    });
    for (apply, size) in [
        (&["apply"][..], "2"),
        (&["apply", "--server-side", "--force-conflicts"], "3"),
    ] {
        cluster
            .submit(apply, &sized(size))
            .exits(0)
            .says("[old-shape]");
        assert_eq!(spec().to_string(), format!(r#"{{"replicas":{size}}}"#));
    }
    cluster
        .submit(&["apply"], &sized("many"))
        .exits(1)
        .says("[not-convertible]");
    cluster
        .submit(&["apply"], &[widget("v1", json!({"replicas": 4}))])
        .exits(0)
        .never_says("Warning");
    cluster.flink(&quickly(&["retire"])).exits(0);
    assert_eq!(
        cluster.get(&address(&new))["spec"]["versions"],
        new["spec"]["versions"]
    );
}
