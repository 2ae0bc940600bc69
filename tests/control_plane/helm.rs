//! `upgrade --chart`, with the real Helm.

use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::object::Object;
use flink_tests::fixtures::{self, apache, job};
use flink_tests::{Cluster, Outcome, Stage, eventually};
use serde_json::Value;

use crate::quickly;
use crate::recovery::kill_at;
use crate::upgrade::image;

const CRD: &str = "flinkdeployments.flink.apache.org";

/// Writes a chart of `objects`, with a value `interval` that has this default, and returns its folder.
fn chart(cluster: &Cluster, version: &str, objects: &[Value], templates_crds: bool) -> String {
    let (crds, others): (Vec<_>, Vec<_>) = objects
        .iter()
        .filter(|it| it.kind() != "Namespace")
        .cloned()
        .partition(is_crd);
    let write =
        |name: &str, content: String| cluster.file(&format!("chart-{version}/{name}"), content);
    write(
        "Chart.yaml",
        format!("apiVersion: v2\nname: operator\nversion: {version}\n"),
    );
    write(
        "values.yaml",
        format!("chosen: default\nshipped: {version}\n"),
    );
    write(
        if templates_crds {
            "templates/crds.yaml"
        } else {
            "crds/crds.yaml"
        },
        fixtures::yaml(&crds),
    );
    write("templates/operator.yaml", fixtures::yaml(&others));
    write("templates/values.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values}\ndata: {all: '{{ .Values.chosen }} {{ .Values.shipped }}'}\n".to_owned());
    cluster
        .path(&format!("chart-{version}"))
        .display()
        .to_string()
}

fn helm(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    Outcome::of(
        cluster
            .command("helm")
            .args(arguments)
            .args(["-n", "flink-operator"]),
    )
}

fn installed(templates_crds: bool) -> (Cluster, Stage) {
    let cluster = Cluster::bare().and_controllers();
    let stage = Stage::on(&cluster);
    let old = chart(&cluster, "1.13.0", &apache("1.13.0"), templates_crds);
    helm(
        &cluster,
        &[
            "install",
            "flink",
            &old,
            "--create-namespace",
            "--set",
            "chosen=mine",
        ],
    )
    .exits(0);
    cluster
        .kubectl(&["wait", "--for=condition=Established", "crd", "--all"])
        .exits(0);
    stage.run(&cluster, &[job("counter")]);
    (cluster, stage)
}

fn statuses(cluster: &Cluster) -> Vec<String> {
    helm(cluster, &["history", "flink", "-o", "json"])
        .json()
        .list(&[])
        .iter()
        .map(|it| format!("{} {}", it.text(&["chart"]), it.text(&["status"])))
        .collect()
}

fn has_new_crd(cluster: &Cluster) -> bool {
    cluster.get(&Address::crds().named(CRD))["spec"]
        .to_string()
        .contains("conditions")
}

#[test]
fn keeps_the_record_true_and_updates_the_crds_that_helm_skips() {
    let (cluster, stage) = installed(false);
    cluster
        .flink(&quickly(&[
            "upgrade",
            "-f",
            &cluster.manifests("new.yaml", &apache("1.15.0")),
        ]))
        .exits(2)
        .says("--chart");
    let new = chart(&cluster, "1.15.0", &apache("1.15.0"), false);
    cluster
        .flink(&quickly(&["upgrade", "--chart", &new]))
        .exits(0)
        .says("same job, same pods");
    assert_eq!(
        statuses(&cluster),
        ["operator-1.13.0 superseded", "operator-1.15.0 deployed"]
    );
    assert_eq!(
        cluster.get(
            &Address::core("configmaps")
                .within("flink-operator")
                .named("values")
        )["data"]["all"],
        "mine 1.15.0"
    );
    assert!(has_new_crd(&cluster));
    cluster
        .flink(&quickly(&["upgrade", "--chart", &new]))
        .exits(0)
        .says("Nothing to do");

    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(
        (
            statuses(&cluster).pop().unwrap().as_str(),
            image(&cluster).as_str(),
            has_new_crd(&cluster)
        ),
        ("operator-1.13.0 deployed", "1.13.0", false)
    );
    let crashing = chart(&cluster, "1.15.1", &apache("1.15.0-crashing"), false);
    cluster
        .flink(&quickly(&["upgrade", "--chart", &crashing]))
        .exits(1)
        .says("was rolled back");
    assert_eq!(
        (
            statuses(&cluster).pop().unwrap().as_str(),
            stage.starts("counter")
        ),
        ("operator-1.13.0 deployed", 1)
    );
}

#[test]
fn recovers_a_release_that_a_kill_left_pending() {
    let (cluster, stage) = installed(false);
    let new = chart(&cluster, "1.15.0", &apache("1.15.0"), false);
    let arguments = ["upgrade", "--chart", &new];
    for finishes in [false, true] {
        // The plugin dies just before Helm runs; a Helm that dies midway is played by one that waits for ever.
        assert!(kill_at(&cluster, &arguments, 4, 0));
        let stuck = chart(&cluster, "1.15.2", &apache("1.15.0-crashing"), false);
        let mut command = cluster.command("helm");
        let waiting = flink_tests::Process::logged(
            command.args([
                "upgrade",
                "flink",
                &stuck,
                "-n",
                "flink-operator",
                "--wait",
                "--server-side=false",
            ]),
            &cluster.path("helm.log"),
        );
        eventually("the release is pending", || {
            image(&cluster).contains("crashing")
        });
        drop(waiting);
        assert!(
            statuses(&cluster)
                .pop()
                .unwrap()
                .ends_with("pending-upgrade")
        );
        cluster
            .flink(&quickly(if finishes { &arguments } else { &["rollback"] }))
            .exits(0);
        let release = if finishes { "1.15.0" } else { "1.13.0" };
        assert_eq!(
            (statuses(&cluster).pop().unwrap(), image(&cluster)),
            (format!("operator-{release} deployed"), release.to_owned())
        );
    }
    assert_eq!(stage.starts("counter"), 1);
}

#[test]
fn copes_with_templated_crds_and_never_lets_helm_drop_one() {
    let (cluster, _stage) = installed(true);
    let without: Vec<_> = apache("1.15.0")
        .into_iter()
        .filter(|it| it.name() != CRD)
        .collect();
    let dropping = chart(&cluster, "2.0.0", &without, true);
    cluster
        .flink(&quickly(&["upgrade", "--chart", &dropping]))
        .exits(1)
        .says("Helm would delete it");
    // Helm compares with the last deployed revision, not with a later one that failed before it wrote anything.
    let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name, annotations: {helm.sh/hook: pre-upgrade}}}";
    let failing = chart(&cluster, "1.99.0", &without, true);
    cluster.file("chart-1.99.0/templates/hook.yaml", hook);
    helm(&cluster, &["upgrade", "flink", &failing]).exits(1);
    assert_eq!(
        statuses(&cluster),
        ["operator-1.13.0 deployed", "operator-1.99.0 failed"]
    );
    cluster
        .flink(&quickly(&["upgrade", "--chart", &dropping]))
        .exits(1)
        .says("Helm would delete it");
    cluster
        .flink(&quickly(&[
            "upgrade",
            "--chart",
            &chart(&cluster, "1.15.0", &apache("1.15.0"), true),
        ]))
        .exits(0);
    assert!(has_new_crd(&cluster));
    cluster.flink(&quickly(&["rollback"])).exits(0);
    assert_eq!(
        statuses(&cluster).pop().unwrap(),
        "operator-1.13.0 deployed"
    );
    assert!(
        !has_new_crd(&cluster)
            && cluster
                .get(&Address::crds().named("flinkbluegreendeployments.flink.apache.org"))
                .is_object()
    );
}

#[test]
fn writes_the_charts_pull_secret_before_the_probe_and_can_leave_crds_for_later() {
    let (cluster, _stage) = installed(false);
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: registry}, type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{}'}}";
    let release = [
        apache("1.13.0")[..3].to_vec(),
        fixtures::operator("flink-kubernetes-operator:1.13.1"),
        vec![fixtures::value(secret)],
    ];
    let new = chart(&cluster, "1.13.1", &release.concat(), false);
    cluster.file(
        "chart-1.13.1/crds/crds.yaml",
        fixtures::yaml(&fixtures::apache_crds("1.15.0")),
    );
    let arguments = [
        &quickly(&["upgrade", "--chart", &new])[..],
        &["--", "--skip-crds"],
    ]
    .concat();
    cluster
        .flink(&arguments)
        .exits(0)
        .says("write what the image probe needs create Secret flink-operator/registry");
    assert!(!has_new_crd(&cluster));
    helm(&cluster, &["get", "manifest", "flink"])
        .exits(0)
        .says("name: registry");
}

#[test]
fn a_chart_that_changed_after_the_plan_is_not_applied() {
    let (cluster, stage) = installed(true);
    let new = chart(&cluster, "1.15.0", &apache("1.15.0"), true);
    let arguments = quickly(&["upgrade", "--chart", &new, "--lock-seconds=1"]);
    let digest = || {
        cluster
            .flink(&["upgrade", "--chart", &new, "--dry-run", "-o", "json"])
            .exits(0)
            .json()["digest"]
            .take()
    };
    let before = digest();
    cluster.file("chart-1.15.0/templates/NOTES.txt", "Read me.");
    assert_ne!(digest(), before);

    drop(
        flink_tests::Process::until(cluster.command("kubectl-flink").args(&arguments), "[1/")
            .unwrap(),
    );
    cluster.file("chart-1.15.0/templates/crds.yaml", "");
    cluster
        .flink(&arguments)
        .exits(1)
        .says("the chart or its values have changed");
    assert_eq!(statuses(&cluster), ["operator-1.13.0 deployed"]);
    chart(&cluster, "1.15.0", &apache("1.15.0"), true);
    Outcome::of(
        cluster
            .command("kubectl-flink")
            .env("HELM_KUBECONTEXT", "another")
            .args(&arguments),
    )
    .exits(0);
    assert!(has_new_crd(&cluster) && !stage.has_harmed_a_job());
}
