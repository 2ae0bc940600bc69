//! The webhook's endpoints, called directly over TLS.

use std::time::Instant;

use flink_tests::fixtures::{self, first_job, job, patched, reconciled};
use flink_tests::{Cluster, Webhook};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::measure::{Samples, cpu, peak, row, seconds};
use crate::peer;

/// `job` with this many environment variables more.
fn sized(job: &Value, variables: usize) -> Value {
    let mut job = job.clone();
    job["spec"]["podTemplate"]["spec"]["containers"][0]["env"] = (0..variables)
        .map(|it| json!({"name": format!("SETTING_{it}"), "value": format!("a value for number {it}")}))
        .collect();
    job
}

/// A job as the operator 0.1.0 leaves it.
pub fn running_first(name: &str, variables: usize) -> Value {
    let job = sized(&first_job(name), variables);
    let status = json!({"jobManagerDeploymentStatus": "READY", "jobStatus": {"jobId": "1", "state": "RUNNING"},
        "reconciliationStatus": {"success": true, "lastReconciledSpec": job["spec"]}});
    patched(&job, json!({"status": status}))
}

/// `object` as the API server stores it under a release's CRD, managedFields included.
fn stored(cluster: &Cluster, release: &str, object: &Value) -> Value {
    let crds = fixtures::apache_crds(release);
    cluster
        .submit(&["delete", "--ignore-not-found"], &crds)
        .exits(0);
    cluster.install(&crds);
    cluster.store(object)
}

pub fn conversion(objects: &str) -> Vec<u8> {
    let request = format!(
        r#"{{"uid":"1","desiredAPIVersion":"flink.apache.org/v1beta1","objects":[{objects}]}}"#
    );
    format!(r#"{{"apiVersion":"apiextensions.k8s.io/v1","kind":"ConversionReview","request":{request}}}"#)
        .into()
}

/// Reviews per CPU second, p99 in ms, and peak MiB, of four clients after `warm_up` seconds.
fn load(
    cluster: &Cluster,
    server: &Webhook,
    (path, body, expected): (&str, &[u8], &str),
    warm_up: f64,
) -> [Samples; 3] {
    let ask = async || {
        let start = Instant::now();
        let answer = server
            .api
            .exchange(path, Some(body.to_vec()))
            .await
            .expect("it answers");
        (start.elapsed().as_secs_f64() * 1e3, answer)
    };
    let first = String::from_utf8_lossy(&cluster.call(ask()).1).into_owned();
    assert!(first.contains(expected), "{first}");
    let round = |length: f64| {
        let (start, used) = (Instant::now(), cpu(server.pid()));
        let requests =
            std::iter::repeat(()).take_while(|()| start.elapsed().as_secs_f64() < length);
        let times: Vec<_> = cluster.call(
            futures::stream::iter(requests)
                .map(async |()| ask().await.0)
                .buffer_unordered(4)
                .collect(),
        );
        (
            times.len() as f64 / (cpu(server.pid()) - used),
            Samples::from_iter(times).quantile(0.99),
        )
    };
    round(warm_up);
    let rounds = [(); 3].map(|()| round(1.0));
    [
        rounds.iter().map(|it| it.0).collect(),
        rounds.iter().map(|it| it.1).collect(),
        Samples::one(peak(server.pid())),
    ]
}

pub fn one_object() {
    let cluster = Cluster::bare();
    let ours = Webhook::start(&cluster, &[]);
    let compare = |work: &str, theirs: Option<&Webhook>, review, warm_up| {
        let (ours, theirs) = (
            load(&cluster, &ours, review, 0.3),
            theirs.map(|it| load(&cluster, it, review, warm_up)),
        );
        for (index, (figure, unit)) in [("reviews", "per CPU s"), ("p99", "ms"), ("memory", "MiB")]
            .into_iter()
            .enumerate()
        {
            row(
                &format!("{work}: {figure}"),
                unit,
                &ours[index],
                theirs.as_ref().map(|it| &it[index]),
            );
        }
    };
    let size = |object: &Value| object.to_string().len() / 1000;
    let old = [0, 130]
        .map(|variables| stored(&cluster, "0.1.0", &running_first("a", variables)))
        .map(|it| (size(&it), conversion(&it.to_string())));
    let new = [0, 130].map(|variables| {
        let old = stored(&cluster, "1.15.0", &reconciled(&sized(&job("a"), variables), "RUNNING", None));
        let request = json!({"uid": "1", "operation": "UPDATE", "name": "a", "namespace": "default", "userInfo": {"username": "a"},
            "kind": {"group": "flink.apache.org", "version": "v1beta1", "kind": "FlinkDeployment"},
            "object": patched(&old, json!({"spec": {"image": "flink:1.20.4"}})), "oldObject": old});
        (size(&old), json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string())
    });
    let theirs = peer("conversion").map(|it| ours.peer(&cluster, &it));
    for (size, body) in &old {
        compare(
            &format!("`/convert` of {size} kB, beside controller-runtime"),
            theirs.as_ref(),
            ("/convert", &body[..], "\"Success\""),
            0.5,
        );
    }
    let theirs = peer("admission").map(|it| ours.peer(&cluster, &it));
    for ((size, body), warm_up) in new.iter().zip([90.0, 20.0]) {
        compare(
            &format!("`/validate` of {size} kB, beside Apache's"),
            theirs.as_ref(),
            ("/validate", body.as_bytes(), "\"allowed\":true"),
            warm_up,
        );
    }
}

pub fn batch() {
    let cluster = Cluster::bare();
    let object = stored(&cluster, "0.1.0", &running_first("a", 50)).to_string();
    let server = Webhook::start(&cluster, &[]);
    for count in [1000, 10_000] {
        let body = conversion(&vec![&object[..]; count].join(","));
        let work = format!("one review of {count} x {} kB", object.len() / 1000);
        let time = || {
            let body = Some(body.clone());
            seconds(|| {
                assert!(
                    cluster
                        .call(server.api.exchange("/convert", body))
                        .expect("it answers")
                        .len()
                        > count * 1000
                )
            })
        };
        row(&work, "s", &Samples::of(3, time), None);
        let size = Samples::one(body.len() as f64 / f64::from(1 << 20));
        row(
            &format!("{work}: peak memory, beside the body"),
            "MiB",
            &Samples::one(peak(server.pid())),
            Some(&size),
        );
    }
}
