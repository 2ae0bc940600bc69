//! What came of a run.

use std::collections::BTreeMap;

use flink_engine::family::State;
use flink_engine::plan::{Decision, Mode, Outcome, Step};
use flink_engine::run::{NEW, OLD, Run, RunState};
use serde_json::{Value, json};

use super::{plan, table};
use crate::args::Format;
use crate::ui;

/// Up to so many jobs, those that were not restarted are listed too.
const MOST_JOBS: usize = 20;

/// How each job was found at the end, by its position.
pub type Verified = BTreeMap<usize, String>;

pub fn as_data(run: Run<'_>, verified: &Verified) -> Value {
    let mut data = plan::as_data(run.plan);
    data["run"] = run.head.id.into();
    data["state"] = json!(run.head.state);
    for (index, job) in data["jobs"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .enumerate()
    {
        let notes = run.notes_on(index);
        let savepoint = notes
            .stopped
            .iter()
            .chain(&notes.saved)
            .find_map(|event| event.savepoint.as_ref());
        job["verified"] = json!(verified.get(&index));
        job["savepoint"] = json!(savepoint);
        job["downtimeSeconds"] = json!(notes.downtime());
    }
    data
}

pub fn as_text(format: Format, run: Run<'_>, verified: &Verified) -> String {
    let id = run.head.id;
    let is_held = run.head.state == RunState::Waiting;
    let last_line = match &run.plan.change {
        Some(change) if is_held => format!(
            "Both colours run. Next: kubectl flink rollout promote {0}, or abort {0}",
            change.name
        ),
        None if is_held => {
            format!("Run {id} is prepared. After the sync: kubectl flink upgrade --verify")
        }
        Some(_) if run.plan.mode == Mode::Abort => aborted(run),
        Some(_) if run.plan.steps.contains(&Step::Follow) => format!(
            "Run {id} is done: {} has the new spec.",
            run.notes_on(NEW).job
        ),
        Some(_) => match run.notes_on(OLD).downtime() {
            Some(seconds) => format!("Run {id} is done. The job was down for {seconds:.1} s."),
            None => format!("Run {id} is done."),
        },
        None if run.plan.jobs.is_empty() => format!("Run {id} ({}) is done.", run.head.title),
        None => format!(
            "Run {id} ({}) is done. Jobs: {}.",
            run.head.title,
            plan::tally(run.plan)
        ),
    };
    jobs(format, run, verified) + &ui::clean(&last_line) + "\n"
}

fn aborted(run: Run<'_>) -> String {
    let outcome = match run.plan.steps[..] {
        [] => "The job is left as it is.",
        [Step::Patch] => "The old spec is written.",
        _ => "The old spec runs.",
    };
    format!(
        "Run {} is aborted. {outcome}",
        run.head.replaces.unwrap_or_default()
    )
}

fn jobs(format: Format, run: Run<'_>, verified: &Verified) -> String {
    let shows_all = run.plan.jobs.len() <= MOST_JOBS || format == Format::Wide;
    let row = |(index, found): (&usize, &String)| {
        let Decision { job, outcome, .. } = &run.plan.jobs[*index];
        let is_restarted = *outcome == Outcome::Restarted;
        let downtime = match run.notes_on(*index).downtime() {
            Some(seconds) => format!("{seconds:.1} s"),
            None if job.state == State::Running && !is_restarted => "none".to_owned(),
            None => "-".to_owned(),
        };
        (shows_all || is_restarted).then(|| [job.id(), downtime, found.clone()])
    };
    let rows: Vec<_> = verified.iter().filter_map(row).collect();
    if rows.is_empty() {
        String::new()
    } else {
        format!("\n{}", table(format, ["JOB", "DOWNTIME", "VERIFIED"], rows))
    }
}
