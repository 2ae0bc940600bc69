//! Upgrades and the guard under the real Apache operator.

use flink_engine::address::Address;
use flink_engine::family::{Job, State};
use flink_engine::object::Object;
use flink_tests::fixtures::{address, first_job, job, patched, session};
use flink_tests::node::Node;
use flink_tests::within;
use serde_json::{Value, json};

use crate::running;

fn with_container(release: &[Value], patch: Value) -> Vec<Value> {
    let mut release = release.to_vec();
    let container = release
        .iter_mut()
        .find_map(|it| it.pointer_mut("/spec/template/spec/containers/0"));
    json_patch::merge(container.unwrap(), &patch);
    release
}

#[test]
fn upgrades_under_a_running_job() {
    let counter = job("counter");
    let node = running("1.12.1", std::slice::from_ref(&counter));
    let new = node.apache("1.15.0", "");
    let operator = || {
        node.list(
            &Address::core("pods"),
            "app.kubernetes.io/name=flink-kubernetes-operator",
        )[0]
        .uid()
        .to_owned()
    };
    node.untouched_by(&[&counter], || {
        let before = operator();
        node.upgrade(
            &with_container(&new, json!({"image": "missing:1.15.0"})),
            &[],
        )
        .exits(1)
        .says("pull");
        assert_eq!(operator(), before);
        node.upgrade(&with_container(&new, json!({"command": ["false"]})), &[])
            .exits(1)
            .says("olled back");
        node.flink(&[
            "savepoint",
            "counter",
            "--yes",
            "--directory",
            "file:///proc/none",
        ])
        .exits(1)
        .says("/proc/none");
        node.upgrade(&new, &[]).exits(0);
    });
    node.continued_by(&counter, || {
        drop(node.patch(&address(&counter), json!({"spec": {"restartNonce": 1}})))
    });
    node.continued_by(&counter, || {
        drop(
            node.upgrade(&new, &["--restart", "default/counter"])
                .exits(0),
        )
    });
}

#[test]
fn converts_under_a_running_job_retires_and_goes_back() {
    let nested = json!({"flinkVersion": "v1_19", "flinkConfiguration": {"pipeline": {"classpaths": ["file:///a", "file:///b"]}}});
    let counter = patched(&job("counter"), json!({"spec": nested}));
    let node = running("1.15.0", std::slice::from_ref(&counter));
    let old = node.apache("1.9.0", "");
    let restart = || {
        ["suspend", "resume"]
            .into_iter()
            .for_each(|verb| drop(node.run(&[verb, "counter"]).exits(0)))
    };
    node.continued_by(&counter, restart);
    // 1.9 would prune the path from which the job last started.
    node.untouched_by(&[&counter], || {
        node.upgrade(&old, &[]).exits(0).says("1 converted");
        node.submit(&["apply"], std::slice::from_ref(&counter))
            .exits(0)
            .says("converted");
        node.run(&["retire"]).exits(0).says("is done");
    });
    assert_eq!(
        node.get(&address(&counter))["spec"]["flinkConfiguration"]["pipeline.classpaths"],
        "file:///a;file:///b"
    );
    node.continued_by(&counter, restart);
    node.untouched_by(&[&counter], || {
        node.run(&["rollback"]).exits(0).says("1.9.0 -> 1.15.0");
        let crd = old
            .iter()
            .filter(|it| it.name().starts_with("flinkdeployments."))
            .cloned();
        node.submit(&["delete"], &crd.collect::<Vec<_>>())
            .exits(1)
            .says("crd-in-use");
    });
    node.continued_by(&counter, restart);
}

#[test]
fn restarts_a_session_cluster_around_its_job() {
    let [cluster, counter] = session("session", "counter");
    let counter = patched(
        &counter,
        json!({"spec": {"job": {"jarURI": null, "entryClass": "Counter"}}}),
    );
    let node = running("1.12.1", &[cluster.clone(), counter]);
    let new = node.apache("1.15.0", "");
    node.continued_by(&cluster, || {
        drop(
            node.upgrade(&new, &["--restart=default/session"])
                .exits(0)
                .says("2 restarted"),
        )
    });
}

#[test]
fn restarts_the_job_of_0_1_0_there_and_back() {
    // This operator's Flink client makes each request a limit too.
    let part = json!({"resource": {"cpu": 0.8}});
    let spec = json!({"image": "flink:1.15.4", "jobManager": part, "taskManager": part});
    let counter = patched(&first_job("counter"), json!({"spec": spec}));
    let node = Node::for_operators().with_flink(&["1.15.4"]);
    node.install(&node.apache_with("0.1.0", ""));
    node.start_jobs(std::slice::from_ref(&counter));
    let new = node.apache("1.15.0", "");
    node.continued_by(&counter, || {
        drop(node.upgrade(&new, &[]).exits(0).says("1 restarted"))
    });
    node.submit(&["apply", "--server-side"], std::slice::from_ref(&counter))
        .exits(0)
        .says("deprecated");
    node.upgrade(&new, &[]).exits(0).says("Nothing to do");
    node.continued_by(&counter, || {
        drop(node.run(&["rollback"]).exits(0).says("1 restarted"))
    });
}

#[test]
fn revives_an_operator_that_helm_left_without_a_crd_and_lets_helm_install_again() {
    let node = Node::for_operators().with_flink(&[]);
    let counter = job("counter");
    node.install_chart("1.12.1", "");
    node.start_jobs(std::slice::from_ref(&counter));
    let [chart, image] = node.chart("1.15.0");
    node.untouched_by(&[&counter], || {
        node.helm(&["upgrade", "flink", &chart, &image]).exits(0);
        within(200, "the operator misses its CRD", || {
            let log = node.kubectl(&[
                "logs",
                "-n",
                "flink-operator",
                "deployment/flink-kubernetes-operator",
            ]);
            log.has("flinkbluegreendeployments").then_some(())
        });
        node.run(&["upgrade", "--chart", &chart])
            .exits(0)
            .says("restart the operator");
        node.flink(&["status"]).exits(0).says("1/1 ready");
        // The mutating webhook of 1.12.1 has written defaults into the job, and that of 1.15.0 doesn't.
        assert_eq!(
            node.get(&address(&counter))["spec"]["job"]["args"],
            json!([])
        );
        let unchanged = node.manifests("job.yaml", std::slice::from_ref(&counter));
        node.run(&["rollout", "-f", &unchanged])
            .exits(0)
            .never_says("transition");

        node.helm(&["uninstall", "flink"]).exits(0);
        node.helm(&["install", "flink", &chart, &image]).exits(0);
        node.kubectl(&[
            "apply",
            "--server-side",
            "--dry-run=server",
            "-f",
            &format!("{chart}/crds"),
        ])
        .never_says("kubectl-flink");
    });
}

#[test]
fn the_guard_admits_ordinary_work_and_what_it_denies_does_lose_state() {
    let counter = job("counter");
    let node = running("1.15.0", std::slice::from_ref(&counter));
    let edit = |spec: &Value| {
        node.kubectl(&[
            "patch",
            "flinkdeployment/counter",
            "--type=merge",
            "-p",
            &json!({"spec": spec}).to_string(),
        ])
    };
    let suspended = || {
        within(120, "it is suspended", || {
            Job::of(&node.get(&address(&counter))).filter(|it| it.state == State::Stopped)
        })
    };
    let early = node
        .flink(&["savepoint", "counter", "--yes", "-o", "json"])
        .exits(0)
        .stdout;
    let early = early.split('"').find(|it| it.starts_with("file:")).unwrap();
    node.continued_by(&counter, || {
        drop(edit(&json!({"job": {"initialSavepointPath": early}, "restartNonce": 1})).exits(0))
    });
    node.continued_by(&counter, || {
        edit(&json!({"job": {"state": "suspended"}}))
            .exits(0)
            .never_says("Warning");
        suspended();
        edit(&json!({"job": {"state": "running"}}))
            .exits(0)
            .never_says("Warning");
    });

    let volumes = json!([{"name": "state", "emptyDir": {}}]);
    let losing = [
        (
            "stale-redeploy",
            json!({"job": {"savepointRedeployNonce": 1}}),
        ),
        (
            "state-dropped",
            json!({"restartNonce": 2, "job": {"upgradeMode": null}}),
        ),
        (
            "state-volume-changed",
            json!({"podTemplate": {"spec": {"volumes": volumes}}}),
        ),
    ];
    losing
        .iter()
        .for_each(|(rule, spec)| drop(edit(spec).exits(1).says(rule)));
    node.kubectl(&[
        "label",
        "namespace/default",
        "kubectl-flink.dev/guard=audit",
    ])
    .exits(0);
    within(30, "audit mode is on", || {
        node.call(
            node.api
                .dry()
                .patch(&address(&counter), &json!({"spec": losing[0].1})),
        )
        .ok()
    });
    for (rule, spec) in &losing[..2] {
        let (last, first) = node.counts_around(&counter, || drop(edit(spec).exits(0).says(rule)));
        assert!(first < last, "{rule}: {last}, then {first}");
    }
    edit(&patched(
        &losing[2].1,
        json!({"job": {"upgradeMode": "savepoint"}}),
    ))
    .exits(0)
    .says(losing[2].0);
    let log = || node.kubectl(&["logs", "deployment/counter"]).stdout;
    within(180, "the job can't find its savepoint", || {
        log()
            .contains("Cannot find checkpoint or savepoint")
            .then_some(())
    });
    node.kubectl(&["label", "namespace/default", "kubectl-flink.dev/guard-"])
        .exits(0);
    node.kubectl(&["delete", "flinkdeployment/counter", "--timeout=120s"])
        .exits(0);
}
