//! No failure exits 0, and a program that asked for JSON gets JSON.

use std::path::Path;

use flink_engine::address::Address;
use flink_tests::fixtures::{apache, apache_crds, crd, job, patched, value, yaml};
use flink_tests::{Cluster, Outcome, Stage, program};
use serde_json::json;
use tempfile::TempDir;

use crate::{quickly, upgrade_to};

const GEAR: &str =
    "{apiVersion: mill.example/v1, kind: Gear, metadata: {name: NAME}, spec: {teeth: many}}";

/// A folder with `old.yaml`, and `new.yaml` in which gears have lost their teeth.
fn two_crds() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, fields) in [("old.yaml", "{teeth: {type: string}}"), ("new.yaml", "{}")] {
        let crd = crd(
            "mill.example",
            "Gear",
            "v1",
            json!({"spec": {"type": "object", "properties": value(fields)}}),
        );
        std::fs::write(folder.path().join(name), yaml(&[crd])).unwrap();
    }
    folder
}

fn shell(folder: &Path, line: &str) -> Outcome {
    Outcome::of(program("sh").current_dir(folder).args(["-c", line]))
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let folder = two_crds();
    std::fs::write(folder.path().join("gear.yaml"), GEAR.replace("NAME", "a")).unwrap();
    for command in [
        "check old.yaml old.yaml",
        "check old.yaml old.yaml -o json",
        "convert -f gear.yaml --to old.yaml",
        "install --image a:1 -o yaml",
    ] {
        shell(folder.path(), &format!("kubectl-flink {command}")).exits(0);
        shell(
            folder.path(),
            &format!("kubectl-flink {command} >/dev/full"),
        )
        .exits(1)
        .says("could not write the result");
    }
}

#[test]
fn objects_that_were_never_read_are_not_safe() {
    let folder = two_crds();
    let check = |before: &str, objects: &str| {
        shell(
            folder.path(),
            &format!("{before} kubectl-flink check old.yaml new.yaml --objects {objects}"),
        )
    };
    check("true |", "-")
        .exits(2)
        .says("standard input is empty");
    check("echo '# nothing' >none.yaml;", "none.yaml")
        .exits(2)
        .says("none.yaml is empty");
    check("echo '{apiVersion: v1, kind: List, items: []}' |", "-")
        .exits(0)
        .says("0 objects judged");
    let linked = format!(
        "mkdir all team; ln -s ../team all/; ln -s . all/again; echo '{}' >team/a.yaml;",
        GEAR.replace("NAME", "linked")
    );
    check(&linked, "all")
        .exits(1)
        .says("hits linked")
        .says("1 object judged");
    check("ln -s ../gone all/other;", "all")
        .exits(2)
        .says("all/other");
}

#[test]
fn convert_names_each_field_that_it_would_drop() {
    let folder = tempfile::tempdir().unwrap();
    let spec = "{flinkVersion: v1_15, mode: standalone, ingres: {template: a}, taskManager: {replicas: 2}}";
    std::fs::write(
        folder.path().join("job.yaml"),
        yaml(&[patched(&job("a"), json!({"spec": value(spec)}))]),
    )
    .unwrap();
    std::fs::write(folder.path().join("crds.yaml"), yaml(&apache_crds("0.1.0"))).unwrap();
    let refused = shell(
        folder.path(),
        "kubectl-flink convert -f job.yaml --to crds.yaml",
    )
    .exits(1);
    assert_eq!(refused.stdout, "");
    refused
        .says(".spec.mode")
        .says(".spec.ingres ")
        .says(".spec.taskManager.replicas");

    let waiver = |path| json!({"rule": "pruned", "crd": "flinkdeployments.flink.apache.org", "path": path, "reason": "unused"});
    let waivers = [".spec.mode", ".spec.ingres", ".spec.taskManager.replicas"].map(waiver);
    let waivers = json!({"waivers": waivers});
    std::fs::write(folder.path().join("waivers.json"), waivers.to_string()).unwrap();
    let converted = shell(
        folder.path(),
        "kubectl-flink convert -f job.yaml --to crds.yaml --waivers waivers.json",
    )
    .exits(0);
    assert!(converted.stderr.contains(".spec.mode") && !converted.stdout.contains("standalone"));
}

#[test]
fn convert_reads_a_file_as_kubectl_does() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("crds.yaml"),
        yaml(&apache_crds("1.15.0")),
    )
    .unwrap();
    let document = "\u{feff}apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: a}
spec:
  flinkConfiguration:
    first: &first {a: 1, b: 1}
    second: &second {b: 2, c: 2}
    merged: {a: 0, <<: [*first, *second], c: 3}
    twice: 1
    twice: 2
    numbers: [1_000.5, '1_000.5', 1_000, 1e3, 0o17, 017, 0x1F, 18446744073709551616, -18446744073709551616, !!str 1_0.5, !!str &tagged 1_0]
    texts: [123e4567, '.inf', 1_a, 1.2.3, 2024-01-01]
";
    std::fs::write(
        folder.path().join("jobs.yaml"),
        format!("{document}---\n{document}"),
    )
    .unwrap();
    let read = "kubectl label --local -f - a=b -o json";
    let direct = shell(folder.path(), &format!("{read} <jobs.yaml")).exits(0);
    let converted = shell(
        folder.path(),
        &format!("kubectl-flink convert -f jobs.yaml --to crds.yaml | {read}"),
    )
    .exits(0);
    assert_eq!(converted.stdout, direct.stdout);
}

#[test]
fn a_backup_that_is_gone_is_a_failure() {
    let cluster = Cluster::bare();
    cluster.install(&apache_crds("1.13.0"));
    cluster.store(&job("a"));
    upgrade_to(&cluster, &apache_crds("1.15.0"), &[]).exits(0);
    cluster
        .flink(&["history", "1", "--backup"])
        .exits(0)
        .says("name: a");
    cluster
        .call(
            cluster.api.delete(
                &Address::core("secrets")
                    .within("kubectl-flink")
                    .named("run-1-backup-0"),
            ),
        )
        .unwrap();
    cluster
        .flink(&["history", "1", "--backup"])
        .exits(2)
        .says("run-1-backup-0 is gone");
    cluster
        .flink(&quickly(&["rollback"]))
        .exits(0)
        .says("run-1-backup-0 is gone");
}

#[test]
fn a_failed_command_still_prints_one_document() {
    let (cluster, _stage) = Stage::running(&apache("1.13.0"), &[job("counter")]);
    let failed = |arguments: &[&str], code| {
        cluster
            .flink(&[arguments, &["-o", "json"]].concat())
            .exits(code)
            .json()
    };
    assert_eq!(
        failed(&["check", "-f", "missing.yaml"], 2)["error"]["exitStatus"],
        2
    );
    assert_eq!(
        failed(&["history", "7"], 2)["error"]["message"],
        "there is no run 7"
    );
    let unstarted = cluster.store(&patched(
        &job("unstarted"),
        json!({"spec": {"job": {"state": "suspended"}}}),
    ));
    assert_eq!(
        failed(&["savepoint", "unstarted", "--yes"], 1)[0]["result"],
        "failed"
    );
    cluster.submit(&["delete"], &[unstarted]).exits(0);

    let crashing = cluster.manifests("release.yaml", &apache("1.15.0-crashing"));
    let upgraded = failed(
        &quickly(&["upgrade", "-f", &crashing, "--to-release=1.15.0"]),
        1,
    );
    assert_eq!(
        upgraded["error"]["message"],
        "run 1 failed, and was rolled back"
    );
    assert_eq!(upgraded["state"], "rolled-back");
    let unpullable = cluster.manifests(
        "job.yaml",
        &[crate::rollout::with_image(&job("counter"), "missing")],
    );
    let rolled = failed(&quickly(&["rollout", "-f", &unpullable]), 1);
    assert!(
        rolled["steps"].is_array() && rolled["error"]["message"].is_string(),
        "{rolled}"
    );
}
