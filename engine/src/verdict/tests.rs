//! Proofs, and the limits on a search. The control-plane tests put witnesses and refusals to the API server.

use serde_json::{Value, json};

use super::{Judge, Means};
use crate::crd::Crd;
use crate::manifest;
use crate::object::Object;
use crate::report::{Finding, Verdict, rules};
use crate::rules::Rules;
use crate::schema::{Budget, Exhausted, Limits};

fn yaml(text: &str) -> Value {
    let text = text.replace("rules:", "x-kubernetes-validations:");
    manifest::values("test", text.as_bytes())
        .unwrap()
        .remove(0)
        .0
}

/// The last version is the storage version.
fn crd(spec: &Value, versions: &[&str]) -> Crd {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let version = |name| json!({"name": name, "served": true, "storage": Some(name) == versions.last(), "schema": schema});
    let names = json!({"kind": "Kiln", "plural": "kilns"});
    let versions: Vec<_> = versions.iter().map(version).collect();
    let spec =
        json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": versions});
    Crd::new(&json!({"metadata": {"name": "kilns.example.com"}, "spec": spec})).unwrap()
}

fn compare(old: &Crd, new: &Crd, budget: &Budget) -> Vec<Finding> {
    Judge::new(old, new, &Rules::default(), Means::default())
        .within(budget)
        .compare()
}

fn findings(old: &Value, new: &Value) -> Vec<Finding> {
    compare(&crd(old, &["v1"]), &crd(new, &["v1"]), &Budget::default())
}

fn with_work(work: usize) -> Budget {
    Budget::new(Limits {
        work,
        ..Limits::FULL
    })
}

/// Each entry: the verdict, the old schema of `spec`, and the new one. Near misses follow what is proved.
const CASES: &str = r#"
# A rule that holds on a default.
- [compatible, {type: object}, {type: object, properties: {n: {type: integer, default: 3, rules: [{rule: self >= 1}]}}}]
# A rule about fields that no old object has.
- - compatible
  - {type: object}
  - &ordered {type: object, properties: {a: &int {type: integer}, b: *int}, rules: [{rule: "!has(self.a) || !has(self.b) || self.a < self.b"}]}
- [breaking, {type: object, properties: {a: *int}}, {<<: *ordered, properties: {a: *int, b: {type: integer, default: 1}}}]
- [breaking, {type: object, x-kubernetes-preserve-unknown-fields: true}, {<<: *ordered, x-kubernetes-preserve-unknown-fields: true}]
# A default beside an unchanged rule.
- - compatible
  - &fallback {type: object, required: [b], properties: {a: *int, b: *int}, rules: [{rule: "(has(self.a) ? self.a : 1) >= self.b"}]}
  - {<<: *fallback, properties: {a: {type: integer, default: 1}, b: *int}}
- [breaking, *fallback, {<<: *fallback, properties: {a: {type: integer, default: 0}, b: *int}}]
# Pairs of items.
- - compatible
  - &unique {type: array, maxItems: 8, items: &pot {type: object, required: [k], properties: {k: &word {type: string, maxLength: 9}, v: *word}},
      rules: [{rule: "self.all(a, self.exists_one(b, a.k == b.k))"}]}
  - {<<: *unique, items: {<<: *pot, properties: {k: *word, v: *word, note: *word}}}
- [compatible, *unique, {<<: *unique, rules: [{rule: "self.all(x, self.exists_one(y, x.k == y.k && has(x.v) == has(y.v)))"}]}]
- [breaking, *unique, {<<: *unique, rules: [{rule: "self.all(x, self.exists_one(y, x.k == y.k && has(x.v)))"}]}]
- [breaking, *unique, {<<: *unique, rules: [{rule: "self.all(x, self.exists_one(y, has(x.v) == has(y.v)))"}]}]
- [compatible, {type: array, maxItems: 8, items: *pot, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k]}, *unique]
- [breaking, {type: array, maxItems: 8, items: *pot}, *unique]
# No room for a field that is now required.
- - breaking
  - &single {type: object, maxProperties: 1, required: [a], properties: {a: *int, b: *int}}
  - {<<: *single, required: [b]}
# A count of items that get a default.
- - compatible
  - &once {type: array, maxItems: 8, items: *pot, rules: [{rule: "self.filter(it, it.k == 'a').size() <= 1"}]}
  - {<<: *once, items: &filled {<<: *pot, properties: {k: *word, v: {<<: *word, default: x}}}}
- - breaking
  - &rare {type: array, maxItems: 8, items: *pot, rules: [{rule: "self.filter(it, has(it.v)).size() <= 1"}]}
  - {<<: *rare, items: *filled}
# A wider choice for each item.
- - compatible
  - &kinds {type: array, maxItems: 8, items: *word, rules: [{rule: "self.all(k, k.lowerAscii() == 'a')"}]}
  - {<<: *kinds, rules: [{rule: "self.all(it, it.lowerAscii() in ['a', 'b'])"}]}
- [breaking, *kinds, {<<: *kinds, rules: [{rule: "self.exists(it, it.lowerAscii() in ['a', 'b'])"}]}]
# A sum of sizes.
- - compatible
  - &nested {type: array, maxItems: 2, items: {type: array, maxItems: 3, items: *word}}
  - {<<: *nested, rules: [{rule: "(size(self) > 0 ? size(self[0]) : 0) + (size(self) > 1 ? size(self[1]) : 0) <= 6"}]}
- [breaking, *nested, {<<: *nested, rules: [{rule: "size(self[0]) <= 6"}]}]
# An old rule that keeps a value out, and one that only hides it.
- - compatible
  - {type: object, properties: {a: *int}, rules: [{rule: "!has(self.a) || self.a > 3"}]}
  - {type: object, properties: {a: {type: integer, minimum: 4}}}
- - breaking
  - {type: object, properties: {a: *int, b: *word}, rules: &tied [{rule: "!has(self.a) || (has(self.b) && self.b == 'key')"}]}
  - {type: object, properties: {a: {type: integer, minimum: 4}, b: *word}, rules: *tied}
"#;

#[test]
fn settles_rules_by_proof_or_witness() {
    for case in yaml(CASES).list(&[]) {
        let found = findings(&case[1], &case[2]);
        assert_eq!(json!(Verdict::of(&found)), case[0], "{case}: {found:#?}");
        assert!(
            !found.iter().any(|it| it.is(&rules::REFUSED_CRD)),
            "{found:#?}"
        );
    }
}

#[test]
fn what_did_not_change_takes_no_search() {
    let old = yaml(
        "{type: array, maxItems: 9, items: {type: object, properties: {a: {type: string, maxLength: 9}}},
          rules: [{rule: 'self.all(x, self.exists_one(y, x.a == y.a))'}]}",
    );
    let mut new = old.clone();
    new["items"]["properties"]["b"] = json!({"type": "string"});
    let [old, new] = [old, new].map(|spec| crd(&spec, &["v1", "v2"]));
    assert_eq!(compare(&old, &old, &with_work(0)), []);
    assert_eq!(compare(&old, &new, &with_work(25_000)), []);
}

#[test]
fn a_search_that_is_cut_short_is_unknown_and_says_why() {
    let [old, new] = [
        "{type: string, pattern: '^a$'}",
        "{type: string, maxLength: 1}",
    ]
    .map(|spec| crd(&yaml(spec), &["v1"]));
    assert_eq!(compare(&old, &new, &Budget::default()), []);
    let cancelled = Budget::default();
    cancelled.cancel();
    let budgets = [
        (with_work(100), Exhausted::Work),
        (
            Budget::new(Limits {
                memory: 10,
                ..Limits::FULL
            }),
            Exhausted::Memory,
        ),
        (cancelled, Exhausted::Time),
    ];
    for (budget, cause) in budgets {
        let found = compare(&old, &new, &budget);
        assert_eq!(Verdict::of(&found), Verdict::Unknown);
        assert!(found[0].message.contains(&cause.to_string()), "{found:#?}");
    }
}

#[test]
fn builds_no_value_that_is_too_large() {
    let nested = |length: u8| {
        let nest = |items, _| json!({"type": "array", "minItems": 100, "items": items});
        (0..3).fold(json!({"type": "string", "maxLength": length}), nest)
    };
    let found = findings(&nested(100), &nested(5));
    assert_eq!(Verdict::of(&found), Verdict::Unknown);
    assert!(found[0].message.contains("too large"), "{found:#?}");
}

#[test]
fn names_the_entry_that_a_long_enum_loses() {
    let listing = |first| {
        let entries: Vec<_> = (first..20_000).map(|number| format!("e{number}")).collect();
        json!({"type": "string", "enum": entries})
    };
    let found = findings(&listing(0), &listing(1));
    assert!(
        found[0].message.ends_with(r#", ... (no longer "e0")"#),
        "{found:#?}"
    );
}

#[test]
fn a_dropped_field_with_a_default_is_one_finding() {
    let old = yaml("{type: object, properties: {coal: {type: string, default: soft}}}");
    let found = findings(&old, &json!({"type": "object"}));
    assert!(
        matches!(&found[..], [only] if only.is(&rules::PRUNED)),
        "{found:#?}"
    );
}

#[test]
fn a_changed_default_shows_both_values() {
    let [old, new] = [1, 2].map(|default| json!({"type": "integer", "default": default}));
    assert!(findings(&old, &new)[0].message.ends_with("1 becomes 2"));
}

#[test]
fn a_refusal_hides_no_other_finding() {
    let old = crd(&json!({"type": "integer"}), &["v2", "v1"]);
    let new = crd(&json!({"type": "integer", "minimum": 1}), &["v2"]);
    let found = compare(&old, &new, &Budget::default());
    for rule in [&rules::REFUSED_CRD, &rules::REJECTED] {
        assert!(found.iter().any(|it| it.is(rule)), "{found:#?}");
    }
}
