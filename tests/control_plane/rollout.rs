//! `rollout`, for each strategy and family.

use flink_engine::object::Object;
use flink_tests::fixtures::{self, address, apache, job, patched};
use flink_tests::{Cluster, Outcome, Stage, Webhook, eventually};
use serde_json::{Value, json};

use crate::quickly;
use crate::recovery::kill_at;

/// An image that is `missing` goes unrehearsed, so that its start fails.
pub fn with_image(job: &Value, image: &str) -> Value {
    let field = if job.kind() == "FlinkCluster" {
        json!({"name": image})
    } else {
        image.into()
    };
    let changed = patched(job, json!({"spec": {"image": field}}));
    if image == "missing" {
        fixtures::unrehearsed(&changed)
    } else {
        changed
    }
}

pub fn roll(cluster: &Cluster, manifest: &Value, flags: &[&str]) -> Outcome {
    cluster.flink(&quickly(
        &[
            &[
                "rollout",
                "-f",
                &cluster.manifests("job.yaml", std::slice::from_ref(manifest)),
            ],
            flags,
        ]
        .concat(),
    ))
}

/// The image of the one job that runs.
#[track_caller]
pub fn running_image(cluster: &Cluster, stage: &Stage, like: &Value) -> String {
    eventually("exactly one job runs", || stage.running_jobs().len() == 1);
    let image = cluster.get(&address(like).named(&stage.running_jobs()[0]))["spec"]["image"].take();
    image.get("name").unwrap_or(&image).text(&[]).to_owned()
}

#[test]
fn classifies_the_difference_and_refuses_what_it_cannot_carry() {
    let base = patched(
        &job("counter"),
        json!({"spec": {"job": {"args": ["--transactional-id-prefix", "a"]}}}),
    );
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&base));
    let changed = |spec: Value| patched(&base, json!({"spec": spec}));
    roll(&cluster, &base, &[]).exits(0).says("nothing to do");
    roll(
        &cluster,
        &changed(json!({"job": {"parallelism": null, "paralelism": 4}})),
        &[],
    )
    .exits(2)
    .says("unknown field \"spec.job.paralelism\"");
    roll(&cluster, &base, &["-n", "other"])
        .exits(2)
        .says("in the namespace default, not other");
    let secret = json!({"image": "b", "flinkConfiguration": {"s3.secret-key": "hunter2"}});
    roll(&cluster, &changed(secret), &["--dry-run"])
        .exits(0)
        .says("@ .spec - image: flink:1.20.3 + image: b @ .spec.flinkConfiguration + s3.secret-key: (hidden)")
        .never_says("hunter2");
    roll(
        &cluster,
        &changed(json!({"job": {"upgradeMode": "last-state"}})),
        &[],
    )
    .exits(0)
    .says("patch in place");
    roll(
        &cluster,
        &changed(json!({"flinkConfiguration": {"pipeline.max-parallelism": "7"}})),
        &[],
    )
    .exits(1)
    .says("max-parallelism-changed");
    roll(
        &cluster,
        &changed(json!({"image": "b"})),
        &["--strategy=blue-green"],
    )
    .exits(1)
    .says("same --transactional-id-prefix");
    cluster.patch(
        &address(&base),
        json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "jobs"}}}),
    );
    roll(
        &cluster,
        &changed(json!({"job": {"args": null}})),
        &["--strategy=blue-green"],
    )
    .exits(1)
    .says("Helm, Argo CD or Flux applies this job");
    assert_eq!(stage.starts("counter"), 1);

    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk", "namespace": "default"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let volumes = json!([{"name": "state", "persistentVolumeClaim": {"claimName": "disk"}}]);
    let standalone = patched(
        &job("standalone"),
        json!({"spec": {"mode": "standalone", "flinkConfiguration": {"scheduler-mode": "reactive"}, "podTemplate": {"spec": {"volumes": volumes}}}}),
    );
    cluster.store(&claim);
    stage.run(&cluster, std::slice::from_ref(&standalone));
    roll(
        &cluster,
        &patched(&standalone, json!({"spec": {"job": {"parallelism": 2}}})),
        &["--dry-run"],
    )
    .exits(0)
    .says("scale in place");
    roll(
        &cluster,
        &with_image(&standalone, "b"),
        &["--strategy=blue-green"],
    )
    .exits(1)
    .says("only one node can write");
}

#[test]
fn the_savepoint_strategy_keeps_the_name_and_brings_the_old_spec_back() {
    for (release, old) in [
        (apache("1.15.0"), job("counter")),
        (
            fixtures::spotify("v0.5.9"),
            fixtures::flink_cluster("counter"),
        ),
    ] {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let _webhook = Webhook::install(&cluster, &[]);
        let file = cluster.manifests("bad.yaml", &[with_image(&old, "missing")]);
        cluster
            .flink(&[
                "rollout",
                "-f",
                &file,
                "--yes",
                "--timeout=3s",
                "--settle=0s",
            ])
            .exits(1)
            .says("the old spec runs on its state");
        roll(&cluster, &with_image(&old, "flaky"), &[])
            .exits(1)
            .says("did not stay up")
            .says("the old spec runs on its state");
        assert_eq!(running_image(&cluster, &stage, &old), "flink:1.20.3");
        roll(&cluster, &with_image(&old, "new"), &[])
            .exits(0)
            .says("a transition")
            .says("was down for");
        assert_eq!(running_image(&cluster, &stage, &old), "new");
        cluster
            .flink(&quickly(&["rollout", "undo", "counter"]))
            .exits(0);
        stage.assert_state_kept("counter");
        let ours =
            json!({"job": {"podAnnotations": null}, "taskManager": {"deploymentType": null}});
        assert_eq!(
            patched(&cluster.get(&address(&old))["spec"], ours),
            old["spec"]
        );
    }
}

#[test]
fn blue_green_pauses_promotes_aborts_and_undoes() {
    let old = job("counter");
    let (cluster, stage) = Stage::running(&apache("1.15.0"), std::slice::from_ref(&old));
    let _webhook = Webhook::install(&cluster, &[]);
    let act = |action: &str| cluster.flink(&quickly(&["rollout", action, "counter"]));
    for bad in ["missing", "flaky"] {
        roll(&cluster, &with_image(&old, bad), &["--strategy=blue-green"])
            .exits(1)
            .says("remove the new colour");
    }
    roll(
        &cluster,
        &with_image(&old, "new"),
        &["--strategy=blue-green", "--pause"],
    )
    .exits(0)
    .says("both colours process the same input");
    assert_eq!(stage.running_jobs(), ["counter", "counter-green"]);
    act("abort").exits(0);
    assert_eq!(
        (
            running_image(&cluster, &stage, &old).as_str(),
            stage.starts("counter")
        ),
        ("flink:1.20.3", 1)
    );

    roll(
        &cluster,
        &with_image(&old, "new"),
        &["--strategy=blue-green", "--pause"],
    )
    .exits(0)
    .says("saved to file:/state/savepoints/savepoint-1-3");
    act("promote").exits(0);
    assert_eq!(stage.running_jobs(), ["counter-green"]);
    cluster
        .flink(&["savepoint", "counter", "--yes"])
        .exits(0)
        .says("default/counter-green: saved");
    cluster
        .submit(&["replace"], std::slice::from_ref(&old))
        .exits(1)
        .says("[colour-retired]");

    act("undo").exits(0);
    assert_eq!(running_image(&cluster, &stage, &old), "flink:1.20.3");
    roll(
        &cluster,
        &with_image(&old, "newer"),
        &["--strategy=blue-green"],
    )
    .exits(0);
    // Once the live colour is down, the retired one is all there is.
    cluster.patch(
        &address(&old).named("counter-green"),
        json!({"spec": {"image": "missing"}}),
    );
    eventually("the live colour is down", || {
        stage.running_jobs().is_empty()
    });
    let refused = act("undo")
        .exits(1)
        .says("goes-back-in-time")
        .says("seconds old");
    let savepoint = stage
        .stops()
        .into_iter()
        .rfind(|path| refused.has(path))
        .unwrap();
    let undo = quickly(&["rollout", "undo", "counter", "--from-savepoint", &savepoint]);
    cluster
        .flink(&undo)
        .exits(0)
        .says(&format!("start the new spec from {savepoint}"));
    assert_eq!(running_image(&cluster, &stage, &old), "flink:1.20.3");
}

#[test]
fn carries_the_edits_that_the_guard_denies() {
    let old = fixtures::flink_cluster("counter");
    let (cluster, stage) = Stage::running(&fixtures::spotify("v0.5.9"), std::slice::from_ref(&old));
    let _webhook = Webhook::install(&cluster, &[]);
    for change in [
        json!({"volumeClaimTemplates": [{"metadata": {"name": "scratch"}}]}),
        json!({"deploymentType": "Deployment"}),
    ] {
        let new = patched(&old, json!({"spec": {"taskManager": change}}));
        let denied = cluster
            .submit(&["apply"], std::slice::from_ref(&new))
            .exits(1);
        // The API server reports whichever webhook refuses first.
        if !denied.has("updating deploymentType is not allowed") {
            denied
                .says("[template-fixed]")
                .says("kubectl flink rollout -f FILE");
        }
        roll(&cluster, &new, &[]).exits(0);
        let live = cluster.get(&address(&old));
        assert!(
            patched(&live, json!({"spec": {"taskManager": change}})) == live
                && live["spec"]["job"]["fromSavepoint"].is_null(),
            "{live}"
        );
        stage.assert_state_kept("counter");
    }
}

fn kill_everywhere(release: &[Value], job: &Value, strategy: &str) {
    let (cluster, stage) = Stage::running(release, std::slice::from_ref(job));
    let (mut random, mut count) = (fastrand::Rng::with_seed(3), 0);
    for (aborts, jitter) in [(false, 0), (true, 0), (false, 250), (true, 250)] {
        for step in 1.. {
            count += 1;
            let (before, new) = (
                running_image(&cluster, &stage, job),
                format!("image-{count}"),
            );
            let file = cluster.manifests("job.yaml", &[with_image(job, &new)]);
            let arguments = ["rollout", "-f", &file, strategy];
            if !kill_at(&cluster, &arguments, step, random.u64(..=jitter)) {
                assert!(step > 3, "the rollout had no steps to kill");
                break;
            }
            let outcome = cluster.flink(&quickly(if aborts {
                &["rollout", "abort", "counter"]
            } else {
                &arguments
            }));
            let is_finished =
                !aborts || outcome.has("point of no return") || outcome.has("no rollout");
            assert_eq!(
                outcome.code,
                Some(i32::from(aborts && is_finished)),
                "{outcome}"
            );
            assert_eq!(
                running_image(&cluster, &stage, job),
                if is_finished { new } else { before },
                "step {step}: {outcome}"
            );
            if strategy.ends_with("savepoint") {
                stage.assert_state_kept("counter");
            }
        }
    }
}

#[test]
fn a_killed_savepoint_rollout_ends_with_one_job() {
    kill_everywhere(&apache("1.15.0"), &job("counter"), "--strategy=savepoint");
}

#[test]
fn a_killed_blue_green_rollout_ends_with_one_job() {
    kill_everywhere(&apache("1.15.0"), &job("counter"), "--strategy=blue-green");
}

#[test]
fn a_killed_flink_cluster_rollout_ends_with_one_job() {
    kill_everywhere(
        &fixtures::spotify("v0.5.9"),
        &fixtures::flink_cluster("counter"),
        "--strategy=savepoint",
    );
}

#[test]
fn a_new_object_keeps_what_others_put_on_the_old() {
    let workers = json!({"spec": {"taskManager": {"deploymentType": "Deployment"}}});
    let cases = [
        (
            apache("1.15.0"),
            job("counter"),
            json!({}),
            "--strategy=blue-green",
        ),
        (
            fixtures::spotify("v0.5.9"),
            fixtures::flink_cluster("counter"),
            workers,
            "--strategy=savepoint",
        ),
    ];
    for (release, old, change, strategy) in cases {
        let (cluster, stage) = Stage::running(&release, std::slice::from_ref(&old));
        let name = format!("{}/counter", old.kind());
        cluster
            .kubectl(&["label", &name, "kubectl-flink.dev/protected=true"])
            .exits(0);
        cluster.kubectl(&["annotate", &name, "pager=ads"]).exits(0);
        let uid = cluster.get(&address(&old)).uid().to_owned();
        for (image, strategy) in [("second", strategy), ("third", "--strategy=savepoint")] {
            roll(
                &cluster,
                &with_image(&patched(&old, change.clone()), image),
                &[strategy],
            )
            .exits(0);
            let now = cluster.get(&address(&old).named(&stage.running_jobs()[0]));
            assert_ne!(now.uid(), uid);
            assert_eq!(
                [
                    now.label("kubectl-flink.dev/protected"),
                    now.annotation("pager")
                ],
                ["true", "ads"],
                "{image}"
            );
        }
    }
}
