//! Manifests as people have them, and output that keeps their text as text.

use flink_engine::object::Object;
use flink_tests::fixtures::{self, crd, yaml};
use flink_tests::{Cluster, Outcome, plugin, program};
use serde_json::{Value, json};

fn widget(fields: Value) -> Value {
    crd(
        "example.com",
        "Widget",
        "v1",
        json!({"spec": {"type": "object", "properties": fields}}),
    )
}

/// Checks a file against a CRD that has lost the field `a`.
fn check(content: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("old.yaml"), content).unwrap();
    std::fs::write(folder.path().join("new.yaml"), yaml(&[widget(json!({}))])).unwrap();
    Outcome::of(
        program("kubectl-flink")
            .current_dir(folder.path())
            .args(["check", "old.yaml", "new.yaml"])
            .args(flags),
    )
}

#[test]
fn every_spelling_of_a_file_gives_the_same_result() {
    let old = widget(json!({"a": {"type": "string"}}));
    let (clean, other) = (
        yaml(std::slice::from_ref(&old)),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}),
    );
    let expected = check(&clean, &["-o", "json"]).exits(1).json();
    let utf16: Vec<_> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let dump = fixtures::patched(
        &old,
        json!({"metadata": {"uid": "1", "resourceVersion": "2"}, "status": {"storedVersions": ["v1"]}}),
    );
    let spellings: [Vec<u8>; 9] = [
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        format!("# Source: chart\n---\n---\n# nothing\n{clean}---\n\n...\n").into(),
        format!("{clean}{clean}").into(),
        old.to_string().into(),
        format!("\u{feff}{other:#}\n{old:#}")
            .replace("  ", "\t")
            .into(),
        yaml(&[json!({"apiVersion": "v1", "kind": "List", "items": [other, dump]})]).into(),
        clean
            .replace("group: example.com", "<<: &shared {group: example.com}")
            .into(),
        utf16,
    ];
    for spelling in spellings {
        assert_eq!(
            check(&spelling, &["-o", "json"]).json(),
            expected,
            "{}",
            String::from_utf8_lossy(&spelling)
        );
    }
}

#[test]
fn values_mean_what_they_mean_to_kubectl() {
    let cluster = Cluster::bare();
    let open = crd(
        "example.com",
        "Widget",
        "v1",
        json!({"spec": {"x-kubernetes-preserve-unknown-fields": true}}),
    );
    cluster.install(std::slice::from_ref(&open));
    let values = "[0644, yes, No, on, y, 1.0, 1e3, 1.5, 0x1F, 1_000, '1.0', 2024-01-02, ~, 9007199254740993, 1.10, 'yes', 12:30, .5, -0, +1, 0o17]";
    let file = cluster.file(
        "widget",
        format!(
            "apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: a}}\nspec: {values}\n"
        ),
    );
    let theirs = cluster
        .kubectl(&["create", "-f", &file, "-o", "json"])
        .exits(0)
        .json();
    let ours = plugin(&[
        "convert",
        "-f",
        &file,
        "--to",
        &cluster.manifests("crd", &[open]),
        "-o",
        "json",
    ])
    .exits(0)
    .json();
    assert_eq!(ours["spec"], theirs["spec"]);

    let tricky = json!([
        "0644", "yes", "y", "1.0", "1e3", "089", "1_000", "null", "", "0o17", "12:30", "a: b\n",
        " a"
    ]);
    let file = cluster.file(
        "tricky",
        fixtures::patched(
            &theirs,
            json!({"metadata": {"name": "b", "resourceVersion": null}, "spec": tricky}),
        )
        .to_string(),
    );
    let printed = cluster.file(
        "printed",
        plugin(&[
            "convert",
            "-f",
            &file,
            "--to",
            &cluster.path("crd").display().to_string(),
        ])
        .exits(0)
        .stdout,
    );
    assert_eq!(
        cluster
            .kubectl(&["create", "-f", &printed, "-o", "json"])
            .exits(0)
            .json()["spec"],
        tricky
    );
}

#[test]
fn errors_name_file_and_line_and_limits_refuse() {
    check(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: [a\npassword: hunter2\n",
        &[],
    )
    .exits(2)
    .says("old.yaml:")
    .never_says("hunter2");
    check("# values\n\nreplicas: 1\n", &[])
        .exits(2)
        .says("old.yaml:3")
        .says("not a Kubernetes manifest");
    check("just words\n", &[])
        .exits(2)
        .says("not a Kubernetes manifest");
    check(b"a: 1\nb: caf\xe9\n", &[])
        .exits(2)
        .says("old.yaml:2")
        .says("UTF-8");
    check("# nothing\n", &[]).exits(2).says("no manifest");
    plugin(&["convert", "-f", "-", "--to", "fixtures/apache-crds.yaml"])
        .exits(2)
        .says("no manifest to");
    check("apiVersion:\u{a0}v1\nkind: ConfigMap\n", &[])
        .exits(2)
        .says("line 1 has a no-break space");
    check(format!("a: {}", "[".repeat(100_000)), &[])
        .exits(2)
        .says("old.yaml:1");
    check(format!("{{\"a\": {}", "[".repeat(100_000)), &[])
        .exits(2)
        .says("old.yaml:1");
    let bomb: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    check(format!("a0: &a0 [x]\n{bomb}"), &[])
        .exits(2)
        .says("old.yaml");
    let mut incomplete = widget(json!({}));
    incomplete["spec"]["names"] = Value::Null;
    check(yaml(&[incomplete]), &[])
        .exits(2)
        .says("old.yaml:2")
        .says("spec.names.kind");
    plugin(&["check", "/dev/zero", "/nonexistent"])
        .exits(2)
        .says("limit of 256 MiB");
}

#[test]
fn names_stay_text_in_terminals_and_markdown() {
    let old = yaml(&[widget(
        json!({"a|b\u{1b}[2J\n<img>`@team": {"type": "string"}}),
    )]);
    assert!(!check(&old, &[]).exits(1).stdout.contains('\u{1b}'));
    let markdown = check(&old, &["-o", "markdown"])
        .exits(1)
        .never_says("<img>")
        .never_says("@team")
        .stdout;
    let row = markdown
        .lines()
        .find(|line| line.starts_with("| error"))
        .unwrap();
    assert_eq!(
        row.replace("\\\\", "")
            .replace("\\|", "")
            .matches('|')
            .count(),
        7,
        "{row}"
    );
    assert_eq!(
        fixtures::value(&check(&old, &["-o", "yaml"]).stdout).list(&["findings"])[0]["effect"],
        "pruned"
    );
}
