//! Drives every kind of plan, for both families, through the engine's own decisions.
//!
//! The cluster, its operators and Flink are models. A seed decides what a user asks for, where the
//! process is killed, which replies are lost, when statuses lag or lie, and what people do between
//! any two actions. The [`truth`] judges the outcome. Set `SEEDS` to `FIRST..END` for other seeds,
//! and `TRACE` to see a schedule.

mod commands;
mod flink;
mod operators;
mod plans;
mod process;
mod schedule;
mod truth;
mod world;

use std::ops::Range;

use rayon::prelude::*;

use self::process::Sabotage;

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("SEEDS") else {
        return default;
    };
    let (first, end) = given.split_once("..").expect("SEEDS reads FIRST..END");
    first.parse().expect("FIRST is a number")..end.parse().expect("END is a number")
}

fn assert_sound(seeds: Range<u64>) {
    let results: Vec<_> = seeds
        .into_par_iter()
        .map(|seed| (seed, schedule::play(seed, None)))
        .collect();
    let broken: Vec<_> = results
        .iter()
        .filter_map(|(seed, result)| Some(format!("seed {seed}: {}", result.as_ref().err()?)))
        .collect();
    assert!(
        broken.is_empty(),
        "{} schedules broke a promise:\n{}",
        broken.len(),
        broken[..broken.len().min(25)].join("\n")
    );
    // A simulation in which nothing is ever done would keep every promise.
    let done = results
        .iter()
        .filter_map(|(_, result)| result.as_ref().ok());
    let done = done.fold(0, |all, kinds| all | kinds);
    assert!(
        results.len() < 500 || done == schedule::ALL_KINDS,
        "some kind of plan never succeeded: {done:b}"
    );
}

#[test]
fn no_schedule_loses_state_claims_false_success_or_ends_in_a_dead_end() {
    assert_sound(seeds(0..1000));
}

#[test]
#[ignore = "make simulate runs it"]
fn nor_do_ten_thousand() {
    assert_sound(seeds(1000..11_000));
}

#[track_caller]
fn assert_caught(sabotage: Sabotage, promise: &str) {
    let breaks_it =
        |seed| schedule::play(seed, Some(sabotage)).is_err_and(|broken| broken.contains(promise));
    assert!(
        (0..5000).into_par_iter().any(breaks_it),
        "{sabotage:?} goes unnoticed"
    );
}

#[test]
fn it_catches_an_undo_that_starts_a_job_without_a_savepoint() {
    assert_caught(Sabotage::UndoWithoutSavepoint, "started empty");
}

#[test]
fn it_catches_an_undo_that_rewinds_a_suspended_job() {
    assert_caught(Sabotage::UndoRewindsStopped, "from older state");
}

#[test]
fn it_catches_a_run_that_believes_its_notes() {
    assert_caught(Sabotage::BelievesNotes, "success is claimed");
}

#[test]
fn it_catches_an_abort_that_knows_a_job_by_its_name() {
    assert_caught(Sabotage::AbortsByName, "the only colour");
}
