//! Random schemas, changes and objects, with the API server as the oracle.
//! `DIFFERENTIAL_SEEDS=FIRST..LAST` and `PROOF_SEEDS` set how much is tried.

use std::collections::BTreeSet;

use flink_engine::crd::Crd;
use flink_engine::object::Object;
use flink_engine::report::{Finding, Verdict, rules};
use flink_engine::rules::Rules;
use flink_engine::verdict::{Judge, Means};
use flink_tests::Cluster;
use flink_tests::fixtures::{crd, patched};
use flink_tests::random::Random;
use serde_json::{Value, json};

use crate::oracle::{Installed, unconfirmed};

const OBJECTS_A_CHANGE: usize = 30;

#[derive(Debug, Default)]
struct Tally {
    objects: usize,
    accepted: usize,
    harmed: usize,
    /// Compatible, unknown, breaking.
    verdicts: [usize; 3],
    faults: Vec<String>,
}

fn seeds(variable: &str, default: &str) -> std::ops::Range<u64> {
    let range = std::env::var(variable).unwrap_or(default.to_owned());
    let (first, last) = range.split_once("..").unwrap();
    first.parse().unwrap()..last.parse().unwrap()
}

fn widget(spec: &Value) -> Value {
    crd("example.com", "Widget", "v1", json!({"spec": spec}))
}

fn object(spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec})
}

/// A changed schema, or the same with another setting of its version.
fn changed(random: &mut Random, old_spec: &Value) -> Value {
    let mut spec = old_spec.clone();
    if random.0.u8(..4) == 0 {
        let mut new = widget(&spec);
        let version = &mut new["spec"]["versions"][0];
        *version = patched(version, random.version_setting());
        return new;
    }
    while spec == *old_spec || random.0.u8(..3) == 0 {
        random.change(&mut spec);
    }
    widget(&spec)
}

/// The other test ties the engine's view of one object to the server's. This one ties proofs to that view, far faster.
#[test]
fn no_object_is_harmed_by_a_compatible_change() {
    let none = Rules::default();
    let mut compatible = 0;
    let mut faults = Vec::new();
    for seed in seeds("PROOF_SEEDS", "0..400") {
        let mut random = Random::seeded(seed);
        let spec = random.object(2);
        let sources = [widget(&spec), changed(&mut random, &spec)];
        let [old, new] = sources.each_ref().map(|it| Crd::new(it).unwrap());
        let judge = Judge::new(&old, &new, &none, Means::default());
        if Verdict::of(&judge.compare()) != Verdict::Compatible {
            continue;
        }
        compatible += 1;
        let unchanged = Judge::new(&old, &old, &none, Means::default());
        for _ in 0..OBJECTS_A_CHANGE {
            let sent = object(random.value(&spec, 0));
            let is_valid = unchanged.examine(vec![sent.clone()]).findings.is_empty();
            let found = judge.examine(vec![sent.clone()]).findings;
            if is_valid && found.iter().any(|it| it.effect.is_some()) {
                let version = &sources[1]["spec"]["versions"][0];
                faults.push(format!(
                    "seed {seed}: {sent}: {found:?}\n  old {spec}\n  new {version}"
                ));
                break;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(
        compatible > 50,
        "{compatible} compatible changes show too little"
    );
}

#[test]
fn the_engine_agrees_with_the_api_server() {
    let (cluster, mut tally) = (Cluster::bare(), Tally::default());
    for seed in seeds("DIFFERENTIAL_SEEDS", "0..60") {
        let known = tally.faults.len();
        let schemas = try_seed(&cluster, seed, &mut tally);
        tally.faults.truncate(known + 1);
        tally.faults[known..].iter_mut().for_each(|fault| {
            *fault = format!(
                "seed {seed}: {fault}\n  old {}\n  new {}",
                schemas[0], schemas[1]
            )
        });
    }
    let faults = std::mem::take(&mut tally.faults);
    println!("{tally:?}");
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    assert!(
        tally.harmed > 0
            && tally.accepted > tally.objects / 5
            && tally.verdicts[0] > 0
            && tally.verdicts[2] > 0,
        "{tally:?} shows too little"
    );
}

fn try_seed(cluster: &Cluster, seed: u64, tally: &mut Tally) -> [Value; 2] {
    let (mut random, none) = (Random::seeded(seed), Rules::default());

    let judge = |old: &Value, new: &Value, work: &dyn Fn(Judge<'_>) -> Vec<Finding>| {
        work(Judge::new(
            &Crd::new(old).unwrap(),
            &Crd::new(new).unwrap(),
            &none,
            Means::default(),
        ))
    };
    let says = |findings: &[Finding], rule| findings.iter().any(|it| it.is(rule));
    let (old_spec, old, installed) = loop {
        let spec = random.object(2);
        let findings = judge(&widget(&json!({"type": "string"})), &widget(&spec), &|it| {
            it.compare()
        });
        match Installed::new(cluster, &widget(&spec)) {
            Ok(_) if says(&findings, &rules::REFUSED_CRD) => tally
                .faults
                .push(format!("the server takes {spec}: {findings:?}")),
            Ok(installed) => break (spec.clone(), widget(&spec), installed),
            Err(reason)
                if !says(&findings, &rules::REFUSED_CRD)
                    && !says(&findings, &rules::MAY_BE_REFUSED) =>
            {
                tally.faults.push(format!("{reason}: {spec}"))
            }
            Err(_) => {}
        }
    };
    let new = changed(&mut random, &old_spec);
    let new_spec = new["spec"]["versions"][0].clone();
    let findings = judge(&old, &new, &|it| it.compare());
    let verdict = Verdict::of(&findings);
    tally.verdicts[(verdict as usize).saturating_sub(1)] += 1;
    tally.faults.extend(unconfirmed(
        cluster,
        &installed,
        &new,
        json!(findings).list(&[]),
    ));
    let replacement = match Installed::new(cluster, &new) {
        Ok(replacement) => replacement,
        Err(reason) => {
            tally.faults.extend(
                (!says(&findings, &rules::REFUSED_CRD) && !says(&findings, &rules::MAY_BE_REFUSED))
                    .then_some(reason),
            );
            return [old_spec, new_spec];
        }
    };
    for _ in 0..OBJECTS_A_CHANGE {
        let mut sent = object(random.value(&old_spec, 6));
        tally.objects += 1;
        let own = judge(&old, &old, &|it| it.examine(vec![sent.clone()]).findings);
        let before = installed.create(&sent, "Ignore");
        if says(&own, &rules::ALREADY_INVALID) != before.is_err()
            && !says(&own, &rules::STILL_NOT_CHECKED)
        {
            tally.faults.push(format!(
                "{sent}: the server says {before:?}, the engine {own:?}"
            ));
        }
        let Ok(before) = before else { continue };
        if installed.create(&sent, "Strict").is_err() {
            sent["spec"] = before["spec"].clone();
        }
        let (seen, found) = (
            replacement.effects(&sent, &before),
            judge(&old, &new, &|it| it.examine(vec![sent.clone()]).findings),
        );
        let mut predicted: BTreeSet<_> = found
            .iter()
            .filter(|it| it.effect.is_some())
            .map(|it| it.rule.as_str())
            .collect();
        if predicted.contains("rejected") {
            predicted = ["rejected"].into();
        }
        tally.accepted += 1;
        tally.harmed += usize::from(!seen.is_empty());
        if (predicted != seen && !says(&found, &rules::NOT_CHECKED))
            || (verdict == Verdict::Compatible && !seen.is_empty())
        {
            tally.faults.push(format!(
                "{sent}: the server shows {seen:?}, the engine {predicted:?}, and the verdict is {verdict}"
            ));
        }
    }
    [old_spec, new_spec]
}
