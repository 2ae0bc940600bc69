//! Upgrades an operator with our real programs and a real API server. Operator and Flink are scripted.

use flink_tests::fixtures::{self, apache, first_job, job};
use flink_tests::{Cluster, Stage, Webhook};

fn show(cluster: &Cluster, line: &str, code: i32) {
    println!("$ kubectl {line}");
    let status = cluster
        .command("kubectl")
        .current_dir(cluster.path(""))
        .args(line.split(' '))
        .status();
    assert_eq!(
        status.expect("kubectl starts").code(),
        Some(code),
        "kubectl {line}"
    );
}

fn main() {
    println!(
        "# A real API server on loopback. A scripted Apache operator 0.1.0 runs the job `legacy`."
    );
    let (cluster, stage) = Stage::running(&apache("0.1.0"), &[first_job("legacy")]);
    let _webhook = Webhook::install(&cluster, &[]);
    for release in ["1.14.0", "1.15.0"] {
        cluster.manifests(&format!("operator-{release}.yaml"), &apache(release));
    }
    cluster.manifests("old-manifest.yaml", &[first_job("reports")]);
    let careless =
        serde_json::json!({"spec": {"image": "flink:1.20.4", "job": {"upgradeMode": null}}});
    cluster.manifests(
        "careless-edit.yaml",
        &[fixtures::patched(&job("orders"), careless)],
    );

    println!("\n# An incompatible CRD: v1alpha1 becomes v1beta1.");
    show(
        &cluster,
        "flink upgrade -f operator-1.14.0.yaml --yes --settle 1s",
        0,
    );
    println!("\n# An old manifest still applies, and lands in the new version.");
    show(&cluster, "apply -f old-manifest.yaml", 0);
    show(
        &cluster,
        "get flinkdeployments.v1beta1.flink.apache.org -o custom-columns=NAME:.metadata.name,VERSION:.apiVersion",
        0,
    );
    cluster
        .kubectl(&[
            "delete",
            "flinkdeployments.v1beta1.flink.apache.org",
            "--all",
        ])
        .exits(0);
    cluster.flink(&["retire", "--yes"]).exits(0);
    stage.run(&cluster, &[job("orders")]);
    println!("\n# A compatible upgrade under the job `orders`.");
    show(
        &cluster,
        "flink upgrade -f operator-1.15.0.yaml --yes --settle 1s",
        0,
    );
    println!("\n# An edit that would restart the job without its state.");
    show(&cluster, "apply -f careless-edit.yaml", 1);
    println!();
    show(&cluster, "flink status", 0);
}
