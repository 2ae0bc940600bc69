//! The judgement of state against real Flink, as local processes: no cluster and no operator.

use std::collections::{BTreeMap, BTreeSet};

use flink_engine::family::launch::Main;
use flink_engine::report::Finding;
use flink_engine::state::program::{Scratch, Unbuilt};
use flink_engine::state::{fit, flink2};
use flink_tests::fixtures::entries;
use serde_json::json;

use crate::local_flink::{Home, Session};

const RELEASES: [&str; 2] = ["1.20.3", "2.1.1"];

fn stages(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

#[test]
fn every_kind_of_snapshot_is_read() {
    let job = stages("source,uid=ones list,uid=notes count,uid=count pojo,uid=pojo kryo,uid=kryo");
    let in_files = json!({"execution.checkpointing.data-inline-threshold": "0"});
    let rocksdb =
        json!({"state.backend.type": "rocksdb", "execution.checkpointing.incremental": "true"});
    let compressed = json!({"execution.checkpointing.snapshot-compression": "true"});
    let unaligned = json!({"execution.checkpointing.unaligned.enabled": "true", "execution.buffer-timeout.interval": "5s"});
    let merged = json!({"execution.checkpointing.file-merging.enabled": "true", "execution.checkpointing.data-inline-threshold": "0"});
    for release in RELEASES {
        let home = Home::of(release);
        let session = Session::start(&home);
        for settings in [
            &json!({}),
            &in_files,
            &rocksdb,
            &compressed,
            &unaligned,
            &merged,
        ] {
            let checkpointed = json!({
                "execution.checkpointing.interval": "500ms",
                "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
            });
            let all = flink_tests::fixtures::patched(settings, checkpointed);
            let id = session.run(&job, None, all).unwrap();
            let paths = [
                session.savepoint(&id, "CANONICAL"),
                session.savepoint(&id, "NATIVE"),
                session.retained_checkpoint(&id),
            ];
            for path in paths {
                let savepoint = home.savepoint(&path);
                let context = format!("{release} {settings} {path}\n{savepoint:#?}");
                let names = savepoint.operators.iter().flat_map(|it| it.states.keys());
                let names = BTreeSet::from_iter(names.map(String::as_str));
                let expected = ["SourceReaderState", "account", "count", "notes", "totals"];
                assert_eq!(names, expected.into(), "{context}");
                assert!(!context.contains("a.stored"), "{context}");
                let harms = flink2::state(&savepoint);
                let is_kryo =
                    |it: &Finding| it.rule == "kryo-state" && it.path().ends_with("/account");
                assert!(matches!(&harms[..], [only] if is_kryo(only)), "{context}");
                assert_eq!(savepoint.is_of_flink_1(), release.starts_with('1'));
                // The murmur3 hash of the uid.
                let is_count = |it: &&flink_engine::state::savepoint::Operator| {
                    it.id == "b71731f1c0df9c3076c4a455334d0ad6"
                };
                let count = savepoint.operators.iter().find(is_count).unwrap();
                assert_eq!(
                    count.uid.as_deref(),
                    release.starts_with('2').then_some("count")
                );
                assert_eq!((count.parallelism, count.max_parallelism), (2, 128));
            }
        }
    }
}

#[test]
fn nothing_runs_but_main() {
    for release in RELEASES {
        let home = Home::of(release);
        let folder = home.path("records");
        std::fs::create_dir(&folder).unwrap();
        let recorded = || {
            let files = entries(&folder);
            Vec::from_iter(
                files
                    .iter()
                    .map(|it| it.file_name().unwrap().to_string_lossy().into_owned()),
            )
        };
        let job = format!("source,record={folder} count output,record={folder}");
        home.graph(&home.main(&stages(&job))).unwrap();
        assert_eq!(recorded(), ["main"]);
        // For this, Flink picks a scheduler that needs no slots to start coordinators.
        let batch = format!("batch {job}");
        let unbuilt = home.graph(&home.main(&stages(&batch))).unwrap_err();
        assert_eq!(unbuilt, Unbuilt::Unknown("it is a batch job".to_owned()));
        assert_eq!(recorded(), ["main"]);

        Session::start(&home)
            .run(&stages(&job), None, json!({}))
            .unwrap();
        let all = [
            "enumerator",
            "main",
            "output-initialized",
            "output-opened",
            "reader",
        ];
        assert_eq!(recorded(), all, "a real start records everything");
    }
}

#[test]
fn a_job_that_cannot_be_built_says_why() {
    for release in RELEASES {
        let home = Home::of(release);
        let fails_with = |main: Main, cause: &str| match home.graph(&main) {
            Err(Unbuilt::Fails(said)) => assert!(said.contains(cause), "{said}"),
            other => panic!("{main:?}: {other:?}"),
        };
        let plain = home.main(&stages("source count"));
        let class = Some("Missing".to_owned());
        fails_with(
            Main {
                class,
                ..plain.clone()
            },
            "Missing",
        );
        let jar = Some("local:///no/such.jar".to_owned());
        fails_with(Main { jar, ..plain }, "/no/such.jar");
        for word in ["$(echo a) `b` 'c\" *", "--help", "-Da=b"] {
            fails_with(
                home.main(&[word.to_owned()]),
                &format!("no stage is called {word}"),
            );
        }
    }
}

#[test]
fn flink_fetches_the_beginnings_of_large_files() {
    for release in RELEASES {
        let home = Home::of(release);
        let sizes = [("large", 3 << 20), ("small", 10), ("larger", 4 << 20)];
        let uris = sizes.map(|(name, size)| {
            std::fs::write(home.path(name), vec![7; size]).unwrap();
            format!("file://{}", home.path(name))
        });
        let errors = home.execute(|it| it.fetch(&home.settings(), &uris, Some(1 << 20)));
        assert_eq!(String::from_utf8_lossy(&errors), "");
        let size = |uri: &String| {
            let fetched = Scratch(&home.path("scratch")).fetched(uri);
            std::fs::metadata(fetched).unwrap().len()
        };
        assert_eq!(uris.each_ref().map(size), [1 << 20, 10, 1 << 20]);
        assert_eq!(home.execute(|it| it.read("/no/such/file", 0, 1)), b"-");
    }
}

/// A stage's kind, and its options.
type Stage = (&'static str, BTreeMap<&'static str, String>);

fn arguments(job: &[Stage]) -> Vec<String> {
    let argument = |(kind, options): &Stage| {
        let options = options.iter().map(|(key, value)| format!(",{key}={value}"));
        kind.to_string() + &options.collect::<String>()
    };
    job.iter().map(argument).collect()
}

fn random_stage(kind: &'static str, uids_in_four: u8, random: &mut fastrand::Rng) -> Stage {
    let mut options = BTreeMap::new();
    if random.u8(..4) < uids_in_four {
        options.insert("uid", random.u32(..).to_string());
    }
    if random.u8(..3) == 0 {
        options.insert("max", "4".to_owned());
    }
    (kind, options)
}

fn change(job: &mut Vec<Stage>, random: &mut fastrand::Rng) {
    let place = random.usize(1..job.len());
    let options = &mut job[random.usize(..=place)].1;
    match random.u8(..10) {
        0 => drop(options.insert("uid", random.u32(..).to_string())),
        1 => drop(options.remove("uid")),
        2 => drop(options.insert("head", "yes".to_owned())),
        3 => drop(options.insert("alone", "yes".to_owned())),
        4 => drop(options.insert("parallelism", "3".to_owned())),
        5 => drop(options.insert("max", random.choice(["4", "8", "128"]).unwrap().to_owned())),
        6 => {
            // Above the stored maximum, if there is a low one.
            let limited = job.iter().position(|(_, it)| it.contains_key("max"));
            let options = &mut job[limited.unwrap_or(place)].1;
            options.remove("max");
            options.insert("parallelism", "6".to_owned());
        }
        7 | 8 => job.insert(place, random_stage("map", 2, random)),
        _ => drop(job.remove(place)),
    }
}

/// The rule that stands for what Flink said.
fn rule_of(refusal: &str) -> &'static str {
    let rules = [
        ("Cannot map checkpoint/savepoint state", "state-unmapped"),
        ("Max parallelism mismatch", "max-parallelism-changed"),
        ("of the restored state is lower", "parallelism-too-high"),
        ("is higher than the max parallelism", "parallelism-too-high"),
    ];
    let rule = rules.iter().find(|(text, _)| refusal.contains(text));
    rule.unwrap_or_else(|| panic!("{refusal}")).1
}

fn agrees_with_real_restores(release: &str, seed: u64) {
    let home = Home::of(release);
    let session = Session::start(&home);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut outcomes = BTreeMap::<_, usize>::new();
    let mut compare = |old: &[String], changes: Vec<Vec<String>>| {
        let id = session.run(old, None, json!({})).unwrap();
        let path = session.savepoint(&id, "CANONICAL");
        session.cancel(&id);
        let savepoint = home.savepoint(&path);
        for new in changes {
            let graph = home.graph(&home.main(&new)).unwrap();
            let findings = fit::findings(&savepoint, &graph, false);
            let restored = session.run(&new, Some(&path), json!({}));
            let outcome = restored
                .as_ref()
                .map_or_else(|it| rule_of(it), |_| "restored");
            println!("{release}: {old:?} -> {new:?}: {outcome}");
            match restored {
                Ok(id) => {
                    assert_eq!(findings, []);
                    session.cancel(&id);
                }
                Err(_) => assert!(
                    findings.iter().any(|it| it.rule == outcome),
                    "{findings:#?}"
                ),
            }
            *outcomes.entry(outcome).or_default() += 1;
        }
    };
    compare(&stages("sql"), vec![stages("sql")]);
    compare(
        &stages("source count"),
        vec![stages("source count map,max=2,parallelism=3")],
    );
    for uids_in_four in [4, 4, 3, 2, 0] {
        let mut kinds = ["map", "list", "count", "map", "pojo"];
        random.shuffle(&mut kinds);
        let kinds = ["source"].into_iter().chain(kinds).take(5);
        let old: Vec<_> = kinds
            .map(|kind| random_stage(kind, uids_in_four, &mut random))
            .collect();
        let mut changes = BTreeSet::new();
        while changes.len() < 6 {
            let mut new = old.clone();
            change(&mut new, &mut random);
            changes.extend((new != old).then(|| arguments(&new)));
        }
        compare(&arguments(&old), changes.into_iter().collect());
    }
    println!("{release}: {outcomes:?}");
    assert_eq!(outcomes.len(), 4, "each outcome was seen");
}

#[test]
fn agrees_with_flink_1_on_changed_graphs() {
    agrees_with_real_restores(RELEASES[0], 1);
}

#[test]
fn agrees_with_flink_2_on_changed_graphs() {
    agrees_with_real_restores(RELEASES[1], 2);
}
