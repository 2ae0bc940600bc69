//! `kubectl flink rehearse`.

use std::path::PathBuf;
use std::time::Duration;

use flink_api::Api;
use flink_engine::catalogue::FLINK_2_UNREHEARSED;
use flink_engine::family::{Job, move_to_flink_2};
use flink_engine::guard::OVERRIDE;
use flink_engine::names;
use flink_engine::object::{Object, set};
use flink_engine::report::{Finding, Report, Severity, WayBack};
use flink_engine::state::rules;
use serde_json::{Value, json};

use super::rollout::read_job;
use crate::args::{Format, Output, duration};
use crate::cluster::find::Scope;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::render::report::line;
use crate::ui::output;
use crate::{input, rehearsal, render, ui};

const BLIND_SPOTS: &str = "A rehearsal runs no task, so it can't see a changed type or name of a state, or a fault \
    that only records bring out.";

#[derive(clap::Args)]
pub struct Args {
    /// The job's new manifest
    #[arg(short, long, value_name = "FILE")]
    filename: PathBuf,
    /// Check against this savepoint or checkpoint, and take none
    #[arg(long, value_name = "URI")]
    savepoint: Option<String>,
    /// Findings to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the savepoint, and for the checks
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let manifest = read_job(&args.filename, connection)?;
    let waivers = input::waivers(args.waivers.as_deref())?;
    let api = connection.connect().await?;
    let (job, live) = find(&api, &manifest).await?;
    if !args.yes {
        ui::confirm(&format!(
            "Take a savepoint of {}, and run the new main() in a pod of its own?",
            ui::clean(&job.id())
        ))?;
    }
    let activity = ui::Activity::start(&format!("rehearsing {}", job.id()));
    let (admitted, mut findings) = admit(&api, &job, &live, &manifest).await?;
    let mut savepoint = args.savepoint;
    if let Some(new) = &admitted {
        let path = savepoint.as_deref();
        let checks = rehearsal::run(&api, &job, &live, new, path, args.timeout);
        let rehearsed = rehearsal::until_interrupted(&api, &job, checks).await?;
        findings.extend(rehearsed.findings);
        savepoint = rehearsed.savepoint;
    }
    drop(activity);

    let report = Report::new(findings, WayBack::default(), &waivers);
    let outcome = Outcome::of(&report.findings);
    let cleared = admitted.and_then(|new| move_to_flink_2(&live, &new));
    if let Some(digest) = cleared.filter(|_| outcome == Outcome::Passed && savepoint.is_some()) {
        api.update(&job.address, |now| {
            let mut marked = now?.clone();
            set(
                &mut marked,
                &["metadata", "annotations", names::CLEARED],
                digest.as_str(),
            );
            Some(marked)
        })
        .await?;
    }
    let data = json!({
        "kind": job.kind,
        "namespace": job.address.namespace,
        "name": job.address.name,
        "savepoint": savepoint,
        "result": outcome.word(),
        "safe": outcome == Outcome::Passed,
        "findings": report.findings,
    });
    if !output::set_result(data) {
        print(args.output.format, &job, outcome, &report.findings);
    }
    Ok(outcome.exit())
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failed,
    NotChecked,
}

impl Outcome {
    fn of(findings: &[Finding]) -> Self {
        let is_gap = |it: &Finding| it.is(&rules::NOT_REHEARSED) && it.waived.is_none();
        if findings.iter().any(|it| it.severity == Severity::Error) {
            Self::Failed
        } else if findings.iter().any(is_gap) {
            Self::NotChecked
        } else {
            Self::Passed
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::NotChecked => "not checked",
        }
    }

    fn exit(self) -> Exit {
        match self {
            Self::Passed => Exit::Done,
            Self::Failed => Exit::Refused,
            Self::NotChecked => Exit::CouldNotRun,
        }
    }
}

fn print(format: Format, job: &Job, outcome: Outcome, findings: &[Finding]) {
    // Every operator that doesn't fit is listed.
    let in_full = if format == Format::Text {
        Format::Wide
    } else {
        format
    };
    let mut text = render::findings::render(findings, in_full);
    text += &line(
        format,
        &format!("Rehearsal of {}: {}", job.id(), outcome.word()),
    );
    if outcome == Outcome::Passed {
        text += &line(format, BLIND_SPOTS);
    }
    ui::print(&text);
}

/// The live job that the manifest stands for, which after a blue/green rollout has another name, and its object.
async fn find(api: &Api, manifest: &Value) -> Result<(Job, Value)> {
    let name = match manifest.namespace() {
        "" => format!("{}/{}", manifest.kind(), manifest.name()),
        _ => manifest.id(),
    };
    let jobs = Scope::default().named(api, &[name]).await?;
    let job = jobs
        .into_iter()
        .find(|it| it.kind.to_string() == manifest.kind());
    let absent = || {
        let message = format!("there is no {} to change", manifest.title());
        Failure::cannot(message, "Create it with kubectl apply.")
    };
    let job = job.ok_or_else(absent)?;
    let live = api.get(&job.address).await?.ok_or_else(absent)?;
    Ok((job, live))
}

/// Tries the new spec on the API server and its webhooks. Returns the object that they make of it, if they take it.
async fn admit(
    api: &Api,
    job: &Job,
    live: &Value,
    manifest: &Value,
) -> Result<(Option<Value>, Vec<Finding>)> {
    let trying = api.dry().strict();
    let finding = |rule, error: flink_api::Error| {
        Finding::new(rule, error.cause.to_string()).hitting(&job.id(), None)
    };
    let is_refusal =
        |error: &flink_api::Error| error.is_denied() || matches!(error.code(), Some(400 | 422));
    let edit = |live: Option<&Value>| {
        let mut edited = live?.clone();
        let annotations = json!({"annotations": manifest["metadata"]["annotations"].as_object().cloned().unwrap_or_default()});
        json_patch::merge(&mut edited["metadata"], &annotations);
        set(&mut edited, &["spec"], manifest["spec"].clone());
        // What the guard leaves to a rehearsal is not held against this one.
        let own = FLINK_2_UNREHEARSED.name;
        if edited.annotation(OVERRIDE).is_empty() {
            set(
                &mut edited,
                &["metadata", "annotations", OVERRIDE],
                format!("{own}: rehearsal"),
            );
        }
        Some(edited)
    };
    let refusal = match trying.update(&job.address, edit).await {
        Err(error) if is_refusal(&error) => error,
        edited => {
            let deleted = || Failure::failed("the job was deleted meanwhile");
            return Ok((Some(edited?.ok_or_else(deleted)?), Vec::new()));
        }
    };
    let mut trial = manifest.clone();
    set(
        &mut trial,
        &["metadata", "name"],
        format!("{:.20}-trial", live.name()),
    );
    match trying.create(&job.address, &trial).await {
        Err(error) if is_refusal(&error) => Ok((None, vec![finding(&rules::SPEC_REFUSED, error)])),
        created => Ok((Some(created?), vec![finding(&rules::EDIT_REFUSED, refusal)])),
    }
}
