//! Random schemas, changes and objects, with the API server as the oracle.
//! `DIFFERENTIAL_SEEDS=FIRST..LAST` sets how much is tried.

use std::collections::BTreeSet;

use flink_engine::crd::Crd;
use flink_engine::object::Object;
use flink_engine::report::{Finding, Verdict, rules};
use flink_engine::rules::Rules;
use flink_engine::verdict::{Judge, Means};
use flink_tests::Cluster;
use flink_tests::fixtures::crd;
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

#[test]
fn the_engine_agrees_with_the_api_server() {
    let range = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..60".to_owned());
    let (first, last) = range
        .split_once("..")
        .map(|(first, last)| (first.parse().unwrap(), last.parse().unwrap()))
        .unwrap();
    let (cluster, mut tally) = (Cluster::bare(), Tally::default());
    for seed in first..last {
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
    let widget = |spec: &Value| crd("example.com", "Widget", "v1", json!({"spec": spec}));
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
    let mut new_spec = old_spec.clone();
    while new_spec == old_spec || random.0.u8(..3) == 0 {
        random.change(&mut new_spec);
    }
    let new = widget(&new_spec);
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
        let mut sent = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": random.value(&old_spec, 6)});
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
