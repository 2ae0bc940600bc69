//! A plan, before it runs.

use flink_engine::object::Object;
use flink_engine::plan::{Decision, Outcome, Plan, Step, Write};
use serde_json::{Value, json};

use super::report::{self, line};
use super::{diff, findings, table};
use crate::args::Format;
use crate::ui;

const MOST_JOBS: usize = 20;

pub fn job(decision: &Decision) -> Value {
    let job = &decision.job;
    json!({"kind": job.kind, "namespace": job.address.namespace, "name": job.address.name, "outcome": decision.outcome, "reason": decision.reason})
}

/// The objects that a step writes.
fn writes<'a>(plan: &'a Plan, step: &Step) -> Vec<&'a Write> {
    match step {
        Step::Apply { writes, .. } => writes.iter().map(|index| &plan.writes[*index]).collect(),
        Step::Helm => plan
            .writes
            .iter()
            .filter(|write| write.by_helm && write.changes)
            .collect(),
        _ => Vec::new(),
    }
}

fn verb(write: &Write) -> &'static str {
    if write.live.is_some() {
        "update"
    } else {
        "create"
    }
}

pub fn as_data(plan: &Plan) -> Value {
    let step = |step: &Step| {
        let objects = writes(plan, step)
            .into_iter()
            .map(|it| json!({"object": it.target.title(), "change": verb(it), "diff": it.diff}));
        json!({"action": json!(step)["action"], "description": plan.describe(step), "objects": objects.collect::<Vec<_>>()})
    };
    let mut data = match &plan.change {
        Some(change) => super::change::as_data(change),
        None => json!(plan.report),
    };
    data["safe"] = plan.report.safe.into();
    data["findings"] = json!(plan.report.findings);
    data["digest"] = plan.digest().into();
    data["jobs"] = plan.jobs.iter().map(job).collect();
    data["steps"] = plan.steps.iter().map(step).collect();
    data
}

pub fn as_text(format: Format, plan: &Plan) -> String {
    let findings = findings::render(&plan.report.findings, format);
    let mut text = match &plan.change {
        Some(change) => super::change::as_text(format, change) + &findings,
        None => report::moves(format, &plan.moves) + &findings + &jobs(format, plan),
    };
    for (index, step) in plan.steps.iter().enumerate().filter(|_| plan.report.safe) {
        text += &line(format, &format!("{}. {}", index + 1, plan.describe(step)));
        // A release's version label often changes alike on many objects.
        for alike in writes(plan, step).chunk_by(|left, right| left.diff == right.diff) {
            text += &objects(format, alike);
        }
    }
    text += if plan.steps.is_empty() || !plan.report.safe || format == Format::Markdown {
        ""
    } else {
        "\n"
    };
    if plan.change.is_none() {
        text += &report::way_back(format, &plan.report);
        text += &report::verdict(format, &plan.report);
    }
    text + &line(format, &format!("Digest: {}", plan.digest()))
}

fn jobs(format: Format, plan: &Plan) -> String {
    let mut jobs: Vec<_> = plan.jobs.iter().collect();
    jobs.sort_by_key(|it| it.outcome);
    let most = if format == Format::Wide {
        usize::MAX
    } else {
        MOST_JOBS
    };
    // What blocks or restarts a job stands in full among the findings.
    let reason = |it: &Decision| {
        if it.reason.chars().count() > 44 && format == Format::Text {
            format!("{:.41}...", it.reason)
        } else {
            it.reason.clone()
        }
    };
    let rows = jobs.iter().take(most).map(|it| {
        [
            it.job.id(),
            it.job.kind.to_string(),
            it.outcome.to_string(),
            reason(it),
        ]
    });
    let rest = jobs
        .get(most..)
        .unwrap_or_default()
        .chunk_by(|left, right| left.outcome == right.outcome);
    let rest: String = rest
        .map(|same| {
            line(
                format,
                &format!("and {} more {}", same.len(), same[0].outcome),
            )
        })
        .collect();
    if jobs.is_empty() {
        String::new()
    } else {
        table(format, ["JOB", "KIND", "OUTCOME", "REASON"], rows) + &rest + "\n"
    }
}

/// Objects with the diff that they share.
fn objects(format: Format, alike: &[&Write]) -> String {
    let titles = alike
        .iter()
        .map(|write| format!("{} {}", verb(write), write.target.title()));
    let diff = diff::render(format, &alike[0].diff);
    match format {
        Format::Markdown => {
            titles
                .map(|it| format!("   {}", line(format, &it)))
                .collect::<String>()
                + &diff
                + "\n"
        }
        _ => {
            titles
                .map(|it| format!("     {}\n", ui::clean(&it)))
                .collect::<String>()
                + &diff
        }
    }
}

/// `2 untouched, 1 restarted`.
pub fn tally(plan: &Plan) -> String {
    let of = |outcome| {
        Some(plan.jobs.iter().filter(|it| it.outcome == outcome).count())
            .filter(|it| *it > 0)
            .map(|it| format!("{it} {outcome}"))
    };
    [Outcome::Untouched, Outcome::Converted, Outcome::Restarted]
        .into_iter()
        .filter_map(of)
        .collect::<Vec<_>>()
        .join(", ")
}
