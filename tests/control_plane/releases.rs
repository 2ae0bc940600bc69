//! The operators' real releases, from `$CORPUS`.

use std::path::{Path, PathBuf};

use flink_engine::address::Address;
use flink_engine::crd::{Crd, lift};
use flink_engine::family::{Family, Release, Span};
use flink_engine::object::{Object, remove};
use flink_engine::ownership::as_manifest;
use flink_engine::rules::Rules;
use flink_engine::verdict::{Judge, Means};
use flink_tests::fixtures::{self, entries, patched};
use flink_tests::{Cluster, Webhook, corpus, plugin};
use serde_json::{Value, json};

use crate::oracle::{Installed, unconfirmed};
use crate::quickly;

fn name(release: &Path) -> String {
    release.file_name().unwrap().display().to_string()
}

/// A family's releases, oldest first.
fn releases(corpus: &Path, family: &str) -> Vec<PathBuf> {
    let mut releases = entries(corpus.join(family));
    releases.sort_by_key(|release| name(release).parse::<Release>().unwrap());
    releases
}

fn crds(release: &Path) -> Vec<Crd> {
    fixtures::read(release.join("crds.yaml"))
        .iter()
        .map(|crd| Crd::new(crd).unwrap())
        .collect()
}

/// A release's example objects, with names that differ.
pub fn examples(release: &Path) -> Vec<Value> {
    let objects = entries(release.join("examples"))
        .into_iter()
        .flat_map(fixtures::read)
        .filter(|it| it.group().contains("flink"));
    objects
        .enumerate()
        .map(|(index, it)| {
            patched(
                &it,
                json!({"metadata": {"name": format!("example-{index}"), "namespace": "default"}}),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs CORPUS"]
fn no_pair_of_releases_is_unknown() {
    let corpus = corpus();
    let (rules, mut unknown) = (Rules::builtin(), Vec::new());
    for family in ["apache", "flinkcluster", "olm"] {
        let all: Vec<_> = releases(&corpus, family)
            .iter()
            .map(|release| (name(release), crds(release)))
            .collect();
        let is_wanted = |(old, new): &(usize, usize)| {
            old.abs_diff(*new) < 2
                || old.abs_diff(*new) > all.len() - 3
                || std::env::var_os("ALL_PAIRS").is_some()
        };
        let pairs = (0..all.len())
            .flat_map(|old| (0..all.len()).map(move |new| (old, new)))
            .filter(is_wanted);
        for ((from, olds), (to, news)) in pairs.map(|(old, new)| (&all[old], &all[new])) {
            for (old, new) in olds.iter().flat_map(|old| {
                news.iter()
                    .filter(|new| new.name == old.name)
                    .map(move |new| (old, new))
            }) {
                let findings = Judge::new(
                    old,
                    new,
                    &rules,
                    Means {
                        with_operator: true,
                        relabels: false,
                    },
                )
                .compare();
                assert!(
                    from != to || findings.is_empty(),
                    "{from} differs from itself"
                );
                let undecided = findings.iter().filter(|it| {
                    flink_engine::report::rules::UNDECIDED
                        .iter()
                        .any(|rule| it.is(rule))
                });
                unknown.extend(
                    undecided.map(|it| format!("{from} -> {to}: {} {}", it.path(), it.message)),
                );
            }
        }
    }
    assert!(unknown.is_empty(), "{unknown:#?}");
}

#[test]
#[ignore = "needs CORPUS"]
fn apache_releases_break_just_where_they_are_known_to() {
    let corpus = corpus();
    let (cluster, mut found) = (Cluster::bare(), std::collections::BTreeSet::new());
    for pair in releases(&corpus, "apache")[1..].windows(2) {
        let [old, new] =
            [&pair[0], &pair[1]].map(|release| release.join("crds.yaml").display().to_string());
        let report = plugin(&["check", &old, &new, "-o", "json"]).json();
        let breaking: Vec<_> = report
            .list(&["findings"])
            .iter()
            .filter(|it| !it["effect"].is_null())
            .cloned()
            .collect();
        found.extend(breaking.iter().map(|it| {
            format!(
                "{} {} {}",
                name(&pair[1]),
                it.text(&["effect"]),
                it.text(&["path"]).rsplit('.').next().unwrap()
            )
        }));
        if !breaking.is_empty() {
            // A create would ignore the status of a witness.
            let [old, new] = [old, new].map(|file| {
                let mut crd = fixtures::read(file)
                    .into_iter()
                    .find(|crd| crd.name().starts_with("flinkdeployments"))
                    .unwrap();
                remove(&mut crd["spec"]["versions"][0], &["subresources"]);
                crd
            });
            let own: Vec<_> = breaking
                .into_iter()
                .filter(|it| it["crd"] == old.name())
                .collect();
            assert_eq!(
                unconfirmed(
                    &cluster,
                    &Installed::new(&cluster, &old).unwrap(),
                    &new,
                    &own
                ),
                [""; 0]
            );
        }
    }
    assert_eq!(
        Vec::from_iter(found),
        [
            "1.10.0 rejected state",
            "1.13.0 pruned source",
            "1.3.0 pruned clusterName",
            "1.9.0 pruned claims"
        ]
    );
}

#[test]
#[ignore = "needs CORPUS"]
fn every_release_is_recognised_by_its_crds() {
    let corpus = corpus();
    for (folder, family) in [
        ("apache", Family::of_group("flink.apache.org").unwrap()),
        (
            "flinkcluster",
            Family::of_group("flinkoperator.k8s.io").unwrap(),
        ),
    ] {
        for release in releases(&corpus, folder) {
            let span = family.fingerprint(&crds(&release)).unwrap();
            assert_eq!(
                Span::only(name(&release).parse().unwrap()).lies_in(span),
                Some(true),
                "{} is taken for {span}",
                name(&release)
            );
        }
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn the_server_takes_every_lifted_crd() {
    let corpus = corpus();
    let cluster = Cluster::bare();
    for release in releases(&corpus, "flinkcluster")
        .iter()
        .filter(|it| name(it).starts_with("gcp"))
    {
        let crd = lift(&fixtures::read(release.join("crds.yaml"))[0]).into_owned();
        cluster
            .call(cluster.api.dry().create(&Address::crds(), &crd))
            .unwrap_or_else(|error| panic!("{}: {error}", name(release)));
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn apache_crds_upgrade_release_by_release_with_objects_intact() {
    let corpus = corpus();
    let (cluster, all) = (Cluster::bare(), releases(&corpus, "apache"));
    let _webhook = Webhook::install(&cluster, &[]);
    cluster
        .submit(&["apply"], &fixtures::read(all[1].join("crds.yaml")))
        .exits(0);
    crds(&all[1])
        .iter()
        .for_each(|crd| cluster.await_established(&crd.name));
    let mut stored: Vec<_> = examples(&corpus.join("apache/1.0.1"))
        .iter()
        .map(|it| cluster.store(it))
        .collect();
    for release in &all[2..] {
        let file = release.join("crds.yaml").display().to_string();
        cluster
            .flink(&quickly(&["upgrade", "-f", &file]))
            .exits(0)
            .says("installed webhook");
        for shipped in fixtures::read(&file) {
            let live = cluster.get(&Address::crds().named(shipped.name()));
            assert!(
                live["spec"]["versions"][0]["schema"] == shipped["spec"]["versions"][0]["schema"],
                "{}",
                name(release)
            );
        }
        let before = cluster.versions();
        cluster
            .flink(&quickly(&["upgrade", "-f", &file]))
            .exits(0)
            .says("Nothing to do");
        assert_eq!(cluster.versions(), before);
        for object in &stored {
            assert_eq!(
                &cluster.get(&fixtures::address(object)),
                object,
                "{}",
                name(release)
            );
        }
        if ["1.6.1", "1.10.0"].contains(&name(release).as_str()) {
            let renamed = |it: &Value| {
                patched(
                    it,
                    json!({"metadata": {"name": format!("{}-{}", it.name(), name(release).replace('.', "-"))}}),
                )
            };
            stored.extend(
                examples(release)
                    .iter()
                    .map(|it| cluster.store(&renamed(it))),
            );
        }
    }
}

#[test]
#[ignore = "needs CORPUS"]
fn whole_releases_replace_each_other_without_leftovers() {
    let corpus = corpus();
    let cluster = Cluster::bare().and_controllers();
    let _stage = flink_tests::Stage::on(&cluster);
    let release = |name: &str| {
        let mut objects: Vec<_> = ["crds.yaml", "operator.yaml"]
            .iter()
            .flat_map(|file| fixtures::read(corpus.join(name).join(file)))
            .collect();
        objects.retain(|it| {
            it.group() != "cert-manager.io"
                && it["apiVersion"] != "admissionregistration.k8s.io/v1beta1"
        });
        objects
            .iter()
            .map(|it| {
                if flink_engine::crd::is_crd(it) {
                    lift(it).into_owned()
                } else {
                    it.clone()
                }
            })
            .collect::<Vec<_>>()
    };
    cluster
        .kubectl(&["create", "namespace", "flink-operator"])
        .exits(0);
    let jumps = [
        (
            "apache/1.0.0",
            "apache/1.15.0",
            "flink-operator/flink-kubernetes-operator",
            2,
        ),
        (
            "flinkcluster/gcp-flink-operator-0.2.1",
            "flinkcluster/spotify-v0.6.0",
            "flink-operator-system/flink-operator-controller-manager",
            1,
        ),
    ];
    for (old, new, operator, containers) in jumps {
        cluster.submit(&["apply"], &release(old)).exits(0);
        let file = cluster.manifests("new.yaml", &release(new));
        cluster.flink(&quickly(&["upgrade", "-f", &file])).exits(0);
        let (namespace, name) = operator.split_once('/').unwrap();
        let spec = as_manifest(cluster.get(&Address::deployments().within(namespace).named(name)))
            ["spec"]
            .take();
        assert_eq!(
            spec.list(&["template", "spec", "containers"]).len(),
            containers
        );
        assert!(
            spec["strategy"]["type"] != "Recreate" || spec["strategy"]["rollingUpdate"].is_null()
        );
        cluster
            .flink(&quickly(&["upgrade", "-f", &file]))
            .exits(0)
            .says("Nothing to do");
    }
}
