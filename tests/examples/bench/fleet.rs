//! Commands and admission with many stored jobs, through a real API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use flink_engine::address::Address;
use flink_engine::object::{Object, remove};
use flink_tests::fixtures::{self, address, patched};
use flink_tests::{Cluster, Webhook};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::measure::{Samples, peak, row, run, seconds};
use crate::reviews::running_first;

/// As many writes at once as a migration makes.
const AT_ONCE: usize = 16;

fn each<T>(cluster: &Cluster, items: impl IntoIterator<Item = T>, write: impl AsyncFn(T)) {
    cluster.call(futures::stream::iter(items).for_each_concurrent(AT_ONCE, |item| write(item)));
}

fn fill(cluster: &Cluster, template: &Value, count: usize) {
    each(cluster, 0..count, async |index| {
        let job = patched(
            template,
            json!({"metadata": {"name": format!("job-{index}")}}),
        );
        cluster
            .api
            .create(&address(&job), &job)
            .await
            .expect("it is taken");
    });
}

/// A release's real CRDs, or without the corpus our small stand-ins.
fn crds(release: &str) -> Vec<Value> {
    match flink_tests::setting("CORPUS") {
        Some(corpus) => fixtures::read(corpus.join("apache").join(release).join("crds.yaml")),
        None => fixtures::apache_crds(release),
    }
}

fn store_suspended_jobs(cluster: &Cluster, count: usize) {
    // Without the subresource, one write stores an object with its status.
    let mut plain = crds("0.1.0");
    remove(&mut plain[0]["spec"]["versions"][0], &["subresources"]);
    cluster.install(&plain);
    let mut template = running_first("", 0);
    template["spec"]["job"]["state"] = "suspended".into();
    template["status"]["reconciliationStatus"]["lastReconciledSpec"] = template["spec"].clone();
    template["status"]["jobStatus"] =
        json!({"state": "SUSPENDED", "savepointInfo": {"lastSavepoint": {"location": "s3://a/1"}}});
    fill(cluster, &template, count);
    cluster.install(&crds("0.1.0"));
}

pub fn of(count: usize) {
    let cluster = Cluster::bare();
    store_suspended_jobs(&cluster, count);
    let webhook = Webhook::install(&cluster, &[]);
    let new = cluster.manifests("new.yaml", &crds("1.15.0"));
    let runs = |program, arguments: &[&str]| {
        [(); 3].map(|()| run(cluster.command(program).args(arguments), &[0]))
    };
    let listing = runs("kubectl", &["get", "flinkdeployments", "-A", "-o", "json"]);
    for (work, arguments) in [
        ("`status`", &["status", "-A"][..]),
        ("`upgrade --dry-run`", &["upgrade", "-f", &new, "--dry-run"]),
    ] {
        let ours = runs("kubectl-flink", arguments);
        let [time, beside] =
            [&ours, &listing].map(|runs| runs.iter().map(|it| it.seconds).collect());
        row(
            &format!("{work}, {count} jobs, beside `kubectl get`"),
            "s",
            &time,
            Some(&beside),
        );
        let [memory, beside] =
            [&ours, &listing].map(|runs| runs.iter().map(|it| it.mebibytes).collect());
        row(
            &format!("{work}, {count} jobs: memory"),
            "MiB",
            &memory,
            Some(&beside),
        );
    }
    admission(&cluster, &webhook, count);

    let jobs = Address::new("flink.apache.org/v1alpha1", "flinkdeployments");
    let bare = seconds(|| {
        each(&cluster, cluster.list(&jobs, ""), async |mut job: Value| {
            job["status"]["jobStatus"]["jobName"] = job.name().into();
            cluster
                .api
                .replace_status(&address(&job), &job)
                .await
                .expect("it is taken");
        })
    });
    let ours = run(
        cluster
            .command("kubectl-flink")
            .args(["upgrade", "-f", &new, "--yes", "--settle=0s"]),
        &[0],
    );
    row(
        &format!("migrating {count} jobs, beside bare rewrites"),
        "s",
        &Samples::one(ours.seconds),
        Some(&Samples::one(bare)),
    );
}

fn admission(cluster: &Cluster, webhook: &Webhook, count: usize) {
    let name = Address::crds().named("flinkdeployments.flink.apache.org");
    for (work, limit) in [
        ("compatible", json!({"description": "a"})),
        ("breaking", json!({"maxLength": 500})),
    ] {
        let mut crd = cluster.get(&name);
        json_patch::merge(
            fixtures::schema(&mut crd, "spec.image").expect("it has that field"),
            &limit,
        );
        let mut answers = std::collections::BTreeSet::new();
        let mut ask = || match cluster.call(cluster.api.dry().replace(&name, &crd)) {
            Ok(_) => answers.insert("admitted"),
            Err(error) if error.to_string().contains("could not all be checked") => {
                answers.insert("denied as too many to check")
            }
            Err(error) => panic!("{error}"),
        };
        let times = Samples::of(3, || seconds(|| _ = ask()));
        let answers = Vec::from_iter(answers).join(" or ");
        row(
            &format!("admission of a {work} CRD, {count} jobs ({answers})"),
            "s",
            &times,
            None,
        );
    }
    row(
        &format!("the webhook's memory by then, {count} jobs"),
        "MiB",
        &Samples::one(peak(webhook.pid())),
        None,
    );
}

/// A LIST at another version than the stored one, beside one whose conversion only changes `apiVersion`.
pub fn list_across_versions() {
    let cluster = Cluster::bare();
    let rules = "conversions: [{crd: flinkdeployments.echo.example, from: v1alpha1, to: v1beta1, steps: []}]";
    let webhook = Webhook::start(&cluster, &["--rules", &cluster.file("rules.yaml", rules)]);
    let ca = std::fs::read(cluster.path("webhook-ca.crt")).expect("it is there");
    let client = json!({"url": format!("{}/convert", webhook.url()), "caBundle": BASE64_STANDARD.encode(ca)});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let urls = ["flink.apache.org", "echo.example"].map(|group| {
        let mut crd = fixtures::crd(
            group,
            "FlinkDeployment",
            "v1alpha1",
            json!({"spec": open, "status": open}),
        );
        let old = patched(&crd["spec"]["versions"][0], json!({"subresources": null}));
        crd["spec"]["versions"] = json!([
            old,
            patched(&old, json!({"name": "v1beta1", "storage": false}))
        ]);
        cluster.install(&[patched(&crd, json!({"spec": {"conversion": conversion}}))]);
        fill(
            &cluster,
            &patched(
                &running_first("", 0),
                json!({"apiVersion": format!("{group}/v1alpha1")}),
            ),
            5000,
        );
        Address::new(&format!("{group}/v1beta1"), "flinkdeployments").url()
    });
    let time = |url: &String| {
        seconds(|| {
            drop(
                cluster
                    .call(cluster.api.exchange(url, None))
                    .expect("it is listed"),
            )
        })
    };
    let rounds = [(); 4].map(|()| urls.each_ref().map(time));
    let [ours, echo] = [0, 1].map(|side| rounds[1..].iter().map(|it| it[side]).collect());
    row(
        "LIST of 5000 across versions, beside relabelling",
        "s",
        &ours,
        Some(&echo),
    );
}
