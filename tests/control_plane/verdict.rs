//! `check` on labelled changes, with every witness put to the API server.

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, crd, value};
use flink_tests::{Cluster, Webhook, plugin, repository};
use serde_json::{Value, json};

use crate::oracle::{Installed, unconfirmed};

fn check(cluster: &Cluster, old: &Value, new: &Value) -> Value {
    let files = [("old.json", old), ("new.json", new)]
        .map(|(name, crd)| cluster.file(name, crd.to_string()));
    let outcome = plugin(&["check", &files[0], &files[1], "-o", "json"]);
    assert_eq!(
        outcome.code,
        Some(i32::from(outcome.json()["safe"] != true)),
        "{outcome}"
    );
    outcome.json()
}

#[test]
fn judges_every_labelled_case_and_the_server_confirms_each_witness() {
    let (cluster, mut faults) = (Cluster::bare(), Vec::new());
    let cases = fixtures::entries(repository().join("tests/schema-changes"));
    assert_eq!(cases.len(), 109);
    for file in cases {
        let (case, name) = (
            value(&std::fs::read_to_string(&file).unwrap()),
            file.file_name().unwrap().display().to_string(),
        );
        let report = check(&cluster, &case["old"], &case["new"]);
        let findings = report.list(&["findings"]);
        let is_labelled = |it: &Value| {
            it["effect"] == case["effect"] && it.text(&["path"]).starts_with(case.text(&["path"]))
        };
        if report["verdict"] != case["verdict"]
            || (case["verdict"] == "breaking" && !findings.iter().any(is_labelled))
        {
            faults.push(format!("{name}: {report}"));
        }
        if case["verdict"] == "breaking" {
            let old = Installed::new(&cluster, &case["old"]).unwrap();
            faults.extend(
                unconfirmed(&cluster, &old, &case["new"], findings)
                    .into_iter()
                    .map(|fault| format!("{name}: {fault}")),
            );
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Each line: the verdict, the old schema of `spec`, and the new one.
const MORE_CASES: &str = r#"
- [compatible, {type: integer, multipleOf: 6, minimum: 1, maximum: 17}, {type: integer, enum: [6, 12]}]
- [breaking, {type: integer, multipleOf: 6, minimum: 1, maximum: 18}, {type: integer, enum: [6, 12]}]
- [compatible, {type: string, pattern: '^(a|b){2}$'}, {type: string, enum: [aa, ab, ba, bb]}]
- [compatible, {type: string, pattern: '^\Qa.b\E$'}, {type: string, pattern: '^a\.b$'}]
- [compatible, {type: string, pattern: '^[\w-.]{a}$'}, {type: string, pattern: '^[0-9A-Za-z_.-]\{a\}$'}]
- [breaking, {type: string, pattern: '^[a&&b]$'}, {type: string, pattern: '^[ab]$'}]
- [breaking, {type: string, pattern: '(?i)^k$'}, {type: string, pattern: '^[kK]$'}]
- [breaking, {type: string}, {type: string, pattern: '(a)\1'}]
- [breaking, {type: string}, {type: string, pattern: 'a{2000}'}]
- [breaking, {type: string, maxLength: 40000}, {type: string, maxLength: 32768}]
- [compatible, {type: string, format: date}, {type: string, maxLength: 10, pattern: '^\d+-'}]
- [compatible, {type: string, format: email, maxLength: 9}, {type: string, format: email}]
- [breaking, {type: string, format: ipv4}, {type: string, format: ipv6}]
- [breaking, {type: string, format: hostname}, {type: string, format: uri}]
- [breaking, {type: string}, {type: string, format: duration}]
- [compatible, {type: array, items: {type: boolean}, x-kubernetes-list-type: set}, {type: array, items: {type: boolean}, maxItems: 2}]
- [breaking, {type: array, items: {type: string}, x-kubernetes-list-type: set}, {type: array, items: {type: string}, maxItems: 100}]
- - breaking
  - {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: &keyed {type: object, required: [k], properties: {k: {type: string}}}}
  - {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: *keyed, maxItems: 64}
- - breaking
  - {type: array, x-kubernetes-list-type: set, items: {type: object, x-kubernetes-map-type: atomic, properties: {k: {type: string}}}}
  - {type: array, x-kubernetes-list-type: set, items: {type: object, x-kubernetes-map-type: atomic, properties: {k: {type: string, default: z}}}}
- - compatible
  - {type: object, properties: {m: {type: integer}}, allOf: [{properties: {m: {maximum: 5}}}]}
  - {type: object, properties: {m: {type: integer, maximum: 5}}}
- [compatible, {type: object, properties: {a: {type: string}, b: {type: string}}}, {type: object, maxProperties: 2, properties: {a: {type: string}, b: {type: string}}}]
- [compatible, {type: integer, minimum: 1}, {type: integer, x-kubernetes-validations: [{rule: self > 0}]}]
- [breaking, {type: integer, x-kubernetes-validations: [{rule: self >= 0}]}, {type: integer, minimum: 1}]
- [compatible, {type: string, enum: [é]}, {type: string, maxLength: 5, x-kubernetes-validations: [{rule: size(self) == 1}]}]
- [breaking, {type: string, enum: [é]}, {type: string, maxLength: 5, x-kubernetes-validations: [{rule: "self.matches('^\\\\w$')"}]}]
- [breaking, {type: integer, x-kubernetes-validations: [&one {rule: self == 1}]}, {type: number, x-kubernetes-validations: [*one]}]
- [breaking, {type: integer}, {type: integer, x-kubernetes-validations: [{rule: self +}]}]
- [breaking, {type: integer}, {type: integer, x-kubernetes-validations: [{rule: self % 7 != 3}]}]
- [unknown, {type: integer, minimum: 0, maximum: 9999}, {type: integer, x-kubernetes-validations: [{rule: self * self >= 0}]}]
- [unknown, {type: string}, {type: string, maxLength: 9999999, x-kubernetes-validations: [{rule: "cel.bind(it, self, it == it)"}]}]
- - compatible
  - {type: object, properties: &pair {a: {type: integer}, b: {type: integer}}, required: [a, b], x-kubernetes-validations: [{rule: self.a < self.b && self.a > 0}]}
  - {type: object, properties: {<<: *pair, c: {type: string, default: x}}, required: [a, b], x-kubernetes-validations: [{rule: self.a < self.b}]}
- [breaking, {type: object, properties: *pair}, {type: object, properties: *pair, x-kubernetes-validations: [{rule: "self.?a.orValue(0) < 9"}]}]
- [breaking, {type: object, properties: *pair}, {type: object, properties: *pair, x-kubernetes-validations: [{rule: self.c > 0}]}]
- [compatible, {type: object, properties: *pair}, {type: object, properties: *pair, x-kubernetes-validations: [{rule: self == oldSelf}]}]
- [breaking, {type: integer}, {type: integer, maximum: 3, default: 4}]
- [breaking, &filled {type: object, minProperties: 2, additionalProperties: {type: string, default: x}}, {<<: *filled, maxProperties: 2}]
- - breaking
  - {type: object, oneOf: &counted [{maxProperties: 0}, {required: [b]}], properties: *pair}
  - {type: object, oneOf: *counted, properties: {<<: *pair, a: {type: string}}}
- [breaking, {type: string}, {type: string, pattern: '(a{40}){40}'}]
- [compatible, {type: string, maxLength: 9}, {type: string, maxLength: 9, x-kubernetes-validations: [{rule: "true || self.matches('(a{30}|b{2}){30}')"}]}]
- [breaking, {type: string, maxLength: 60}, {type: string, maxLength: 60, x-kubernetes-validations: [{rule: "!isIP(self)"}]}]
- [breaking, {type: string, maxLength: 60}, {type: string, maxLength: 60, x-kubernetes-validations: [{rule: "!isURL(self) || url(self).getScheme() == 'https'"}]}]
- [breaking, {x-kubernetes-int-or-string: true}, {x-kubernetes-int-or-string: true, x-kubernetes-validations: [{rule: "type(self) == string || self > 0"}]}]
- [breaking, &ports {type: object, maxProperties: 9, additionalProperties: {type: string}}, {<<: *ports, x-kubernetes-validations: [{rule: "self.all(key, int(key) > 0)"}]}]
- - breaking
  - {type: object, properties: &tied {a: {type: object, properties: {b: {type: integer}}, not: {properties: {b: {enum: [0]}}}}}, x-kubernetes-validations: [&same {rule: has(self.a) == has(self.a)}]}
  - {type: object, properties: *tied, required: [a], x-kubernetes-validations: [*same]}
"#;

#[test]
fn judges_further_kinds_of_change() {
    let (cluster, mut faults) = (Cluster::bare(), Vec::new());
    for case in value(MORE_CASES).list(&[]) {
        let [old, new] =
            [1, 2].map(|side| crd("example.com", "Widget", "v1", json!({"spec": case[side]})));
        let report = check(&cluster, &old, &new);
        if report["verdict"] != case[0] {
            faults.push(format!("{case}: {report}"));
        }
        let old = Installed::new(&cluster, &old).unwrap();
        faults.extend(unconfirmed(
            &cluster,
            &old,
            &new,
            report.list(&["findings"]),
        ));
        faults.extend(old.refuses(&new).filter(|_| case[0] == "compatible"));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Each line: whether the API server takes it, and a patch of the CRD's `spec`, its `version` or its one `rule`.
const SETTINGS: &str = r#"
- [false, rule, {fieldPath: .absent}]
- [true, rule, {fieldPath: ".labels['a.b']", reason: FieldValueForbidden}]
- [false, rule, {reason: Because}]
- [false, rule, {message: "two\nlines"}]
- [false, rule, {rule: "true ||\nfalse"}]
- [true, rule, {rule: "true ||\nfalse", message: never}]
- [false, rule, {optionalOldSelf: false}]
- [false, rule, {messageExpression: self.size}]
- [false, rule, {messageExpression: "'is ' + string(self.size)"}]
- [true, rule, {messageExpression: "'is ' + self.name"}]
- [false, version, {additionalPrinterColumns: [{name: A, type: object, jsonPath: .spec}]}]
- [false, version, {additionalPrinterColumns: [{name: A, type: string, format: uri, jsonPath: .spec}]}]
- [false, version, {additionalPrinterColumns: [{name: A, type: string, jsonPath: spec}]}]
- [false, version, {deprecationWarning: old}]
- [true, version, {deprecated: true, deprecationWarning: old}]
- [false, version, {selectableFields: [{jsonPath: .spec.labels}]}]
- [true, version, {selectableFields: [{jsonPath: .spec.labels.team}]}]
- [false, version, {subresources: {scale: {specReplicasPath: .status.size, statusReplicasPath: .status.size}}}]
- [false, version, {subresources: {status: {}}, schema: {openAPIV3Schema: {maxProperties: 9}}}]
- [false, version, {schema: {openAPIV3Schema: {properties: {kind: {type: string, default: Widget}}}}}]
- [false, spec, {names: {shortNames: [W]}}]
- [false, spec, {names: {listKind: Widget}}]
- [false, spec, {conversion: {strategy: Other}}]
- [false, spec, {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v2], clientConfig: {url: "https://127.0.0.1:1"}}}}]
- [false, spec, {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "http://127.0.0.1:1"}}}}]
"#;

#[test]
fn refuses_the_crds_that_the_server_refuses() {
    let cluster = Cluster::bare();
    let spec = value(
        "{type: object, x-kubernetes-validations: [{rule: 'true'}], properties: {size: {type: integer},
          name: {type: string, maxLength: 9}, labels: {type: object, additionalProperties: {type: string}}}}",
    );
    let old = crd("example.com", "Widget", "v1", json!({"spec": spec}));
    for case in value(SETTINGS).list(&[]) {
        let mut new = old.clone();
        let pointer = match case[1].as_str().unwrap() {
            "spec" => "/spec",
            "version" => "/spec/versions/0",
            _ => {
                "/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-validations/0"
            }
        };
        let part = new.pointer_mut(pointer).unwrap();
        *part = fixtures::patched(part, case[2].clone());
        let answer = cluster.call(cluster.api.dry().create(&Address::crds(), &new));
        assert_eq!(answer.is_ok(), case[0], "{case}: {answer:?}");
        let report = check(&cluster, &old, &new);
        let is_refused = report
            .list(&["findings"])
            .iter()
            .any(|it| it["rule"] == "refused-crd");
        assert_eq!(is_refused, answer.is_err(), "{case}: {report}");
        assert_eq!(report["safe"], case[0], "{case}: {report}");
    }
}

#[test]
fn the_server_confirms_what_subresources_do_to_objects() {
    let cluster = Cluster::bare();
    let fields = value(
        "{spec: {type: object, properties: {size: {type: integer}, few: {type: integer, minimum: 0, maximum: 9},
            maybe: {type: integer, minimum: 0, maximum: 9, nullable: true},
            any: {type: object, x-kubernetes-preserve-unknown-fields: true}}},
          status: {type: object}}",
    );
    let old = crd("example.com", "Widget", "v1", fields);
    let installed = Installed::new(&cluster, &old).unwrap();
    let scaled = |path| json!({"status": {}, "scale": {"specReplicasPath": path, "statusReplicasPath": ".status.size"}});
    let cases = [
        (scaled(".spec.size"), "breaking"),
        (scaled(".spec.few"), "compatible"),
        (scaled(".spec.maybe"), "breaking"),
        (scaled(".spec.any.deep.size"), "breaking"),
        (json!({}), "breaking"),
    ];
    for (subresources, verdict) in cases {
        let mut new = old.clone();
        new["spec"]["versions"][0]["subresources"] = subresources;
        let report = check(&cluster, &old, &new);
        assert_eq!(report["verdict"], verdict, "{report}");
        let doubts = unconfirmed(&cluster, &installed, &new, report.list(&["findings"]));
        assert!(doubts.is_empty(), "{doubts:#?}");
    }
}

#[test]
fn is_a_gate_for_the_author_of_a_crd() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: String| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let widget = |port: Value| {
        let probe = json!({"type": "object", "properties": {"port": port}});
        let spec = json!({"type": "object", "properties": {"live": probe, "ready": probe, "startup": probe}});
        crd("example.com", "Widget", "v2", json!({"spec": spec}))
    };
    let mut old = widget(json!({"type": "integer"}));
    let retired = json!({"name": "v1", "served": false, "storage": false});
    let retired = fixtures::patched(&old["spec"]["versions"][0], retired);
    old["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(retired);
    let gadget = crd("example.com", "Gadget", "v1", json!({}));
    let both = file("both", format!("{old}{gadget}"));
    let old = file("old", old.to_string());
    let rule = json!([{"rule": "self > 0", "message": "no port 0"}]);
    let new = file(
        "new",
        widget(json!({"type": "integer", "x-kubernetes-validations": rule})).to_string(),
    );

    plugin(&["check", &old, &new])
        .exits(1)
        .says("(1 error, 0 warnings)")
        .says(r#".spec.live.port now must satisfy the rule "no port 0""#)
        .says("also in 2 other paths")
        .says(r#"witness: {"spec":{"live":{"port":0}}}"#)
        .says("Keep accepting");
    let waivers = file(
        "waivers",
        "waivers: [{rule: rejected, crd: '*.example.com', path: '**.port', reason: unused}]"
            .to_owned(),
    );
    let waived = |old: &str, more: &[&str]| {
        plugin(&[&["check", old, &new, "--waivers", &waivers], more].concat())
    };
    waived(&old, &[]).exits(0);
    waived(&old, &["--stored-versions", "widgets.example.com=v1"])
        .exits(1)
        .says("it drops version v1");
    waived(&old, &["--stored-versions", "v3"])
        .exits(2)
        .says("has the version v3");
    waived(&both, &[]).exits(1).says("error: crd-dropped");
}

#[test]
fn a_question_too_large_for_the_webhook_is_unknown_and_the_plugin_judges_it() {
    let cluster = Cluster::bare();
    let webhook = Webhook::install(&cluster, &[]);
    let field = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    let fields: serde_json::Map<_, _> = (0..8_000)
        .map(|it| (format!("f{it}"), field.clone()))
        .collect();
    let [old, new] = [
        json!({"type": "object"}),
        json!({"type": "object", "properties": fields}),
    ]
    .map(|spec| crd("example.com", "Widget", "v1", json!({"spec": spec})));
    let question = json!({"old": old, "new": new}).to_string();
    let answer = cluster.call(
        webhook
            .api
            .exchange("/compatibility", Some(question.into())),
    );
    let answer: Value = serde_json::from_slice(&answer.unwrap()).unwrap();
    assert_eq!(
        [&answer["verdict"], &answer["cutShort"]],
        ["unknown", "memory"]
    );

    cluster.install(&[old]);
    let new = cluster.file("new.json", new.to_string());
    cluster
        .flink(&["check", "-f", &new])
        .exits(0)
        .says("is judged in this process")
        .says("Verdict: compatible");
}

#[test]
fn estimates_the_cost_of_rules_as_the_server_does() {
    let cluster = Cluster::bare();
    let rules = [
        "self.all(a, self.exists_one(b, a == b))",
        "self.all(a, a.matches('^[a-z]+$'))",
        "self.all(a, a.contains('x') || a.startsWith('y'))",
    ];
    let mut refusals = 0;
    for (rule, items, length) in rules.iter().flat_map(|rule| {
        [10, 300, 10_000, 900_000]
            .into_iter()
            .flat_map(move |it| [8, 400, 90_000].map(|length| (rule, it, length)))
    }) {
        let list = json!({"type": "array", "maxItems": items, "items": {"type": "string", "maxLength": length}});
        let guarded =
            fixtures::patched(&list, json!({"x-kubernetes-validations": [{"rule": rule}]}));
        let [old, new] =
            [list, guarded].map(|spec| crd("example.com", "Widget", "v1", json!({"spec": spec})));
        let is_refused = cluster
            .call(cluster.api.dry().create(&Address::crds(), &new))
            .is_err();
        let report = check(&cluster, &old, &new);
        let says = |rule: &str| {
            report
                .list(&["findings"])
                .iter()
                .any(|finding| finding["rule"] == rule)
        };
        assert!(
            says("may-be-refused") || says("refused-crd") == is_refused,
            "{rule} over {items} x {length}: refused is {is_refused}"
        );
        refusals += usize::from(says("refused-crd"));
    }
    assert!(
        (5..30).contains(&refusals),
        "{refusals} refusals leave one side untested"
    );
}

#[test]
fn names_harmed_objects_and_fields_without_quoting_values() {
    let cluster = Cluster::bare();
    let spec = |fields: &str| {
        crd(
            "example.com",
            "Widget",
            "v1",
            json!({"spec": {"type": "object", "properties": value(fields)}}),
        )
    };
    let old = spec(
        "{size: {type: integer}, parts: {type: array, items: {type: object, properties: {key: {type: string}}}}, unused: {type: string}}",
    );
    let new =
        spec("{size: {type: integer, maximum: 9}, parts: {type: array, items: {type: object}}}");
    cluster.install(std::slice::from_ref(&old));
    let widget = |name: &str, spec: Value| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "namespace": "default"}, "spec": spec});
    let objects = [
        widget("big", json!({"size": 10})),
        widget("fine", json!({"size": 1})),
        widget("keyed", json!({"parts": [{}, {"key": "hunter2"}]})),
    ];
    cluster.submit(&["create"], &objects).exits(0);
    let [old, new, dump] = [("old", &[old][..]), ("new", &[new]), ("dump", &objects)]
        .map(|(name, objects)| cluster.manifests(name, objects));

    for outcome in [
        cluster.flink(&["check", "-f", &new, "-o", "json"]),
        plugin(&["check", &old, &new, "--objects", &dump, "-o", "json"]),
    ] {
        let report = outcome.exits(1).never_says("hunter2").json();
        let found: Vec<_> = report
            .list(&["findings"])
            .iter()
            .map(|it| json!([it["severity"], it["path"], it["objects"], it["fields"]]))
            .collect();
        let expected = "[[error, '.spec.parts[*].key', [default/keyed], {default/keyed: ['.spec.parts[1].key']}],
            [error, .spec.size, [default/big], {default/big: [.spec.size]}], [warning, .spec.unused, [], null]]";
        assert_eq!(Value::from(found), value(expected));
    }

    let waiver = |path: &str, more: &str| {
        format!("- {{rule: {more}, crd: widgets.example.com, path: '{path}', reason: agreed}}\n")
    };
    let both = cluster.file(
        "both",
        format!(
            "waivers:\n{}{}{}",
            waiver(".spec.size", "rejected"),
            waiver(".spec.parts[*].key", "pruned"),
            waiver(".spec.x", "pruned")
        ),
    );
    cluster
        .flink(&["check", "-f", &new, "--waivers", &both])
        .exits(0)
        .says("waived: agreed")
        .says("unused-waiver");
    let others = cluster.file(
        "others",
        format!(
            "waivers:\n{}{}",
            waiver(".spec.size", "rejected, objects: [default/other]"),
            waiver(".spec.parts[*].key", "pruned")
        ),
    );
    cluster
        .flink(&["check", "-f", &new, "--waivers", &others])
        .exits(1);
    let unreasoned = cluster.file("unreasoned", "waivers:\n- {rule: pruned, reason: ''}\n");
    plugin(&["check", &old, &new, "--waivers", &unreasoned])
        .exits(2)
        .says("unreasoned:2")
        .says("needs a reason");
}

#[test]
fn an_object_that_cannot_be_evaluated_never_passes() {
    let cluster = Cluster::bare();
    let rule = json!([{"rule": "quantity('1k').asInteger() > self"}]);
    let [old, new] = [
        json!({"type": "integer"}),
        json!({"type": "integer", "x-kubernetes-validations": rule}),
    ]
    .map(|it| crd("example.com", "Widget", "v1", json!({"spec": it})));
    cluster.install(&[old]);
    let new = cluster.manifests("new", &[new]);
    cluster
        .flink(&["check", "-f", &new])
        .exits(0)
        .says("unknown");
    cluster.store(&json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one", "namespace": "default"}, "spec": 1}));
    cluster
        .flink(&["check", "-f", &new])
        .exits(1)
        .says("error: not-checked")
        .says("default/one");
}
