//! `kubectl flink inspect`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use flink_api::Api;
use flink_engine::family::Job;
use flink_engine::family::launch::keeps_state_at;
use flink_engine::state::program::local_path;
use flink_engine::state::savepoint::{METADATA, Operator, Savepoint};
use flink_engine::state::size;
use futures::TryFutureExt;
use serde_json::json;

use crate::args::{Format, Output, duration};
use crate::cluster::find::Scope;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::rehearsal::files::Files;
use crate::rehearsal::stand_in::{self, Obstacle, StandIn};
use crate::rehearsal::subject::{self, Subject};
use crate::render::report::line;
use crate::ui::output;
use crate::{rehearsal, render, ui};

#[derive(clap::Args)]
pub struct Args {
    /// A job, for its present state; or a savepoint or checkpoint, here or where a job keeps them
    #[arg(value_name = "JOB|PATH")]
    target: String,
    /// The job in whose place PATH is read
    #[arg(long, value_name = "JOB")]
    job: Option<String>,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the savepoint, and for the reading
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let (path, savepoint) = if args.job.is_none() && is_here(&args.target) {
        let savepoint = read(Files::Here, &args.target).await.map_err(not_checked)?;
        (args.target.clone(), savepoint)
    } else {
        read_in_cluster(&connection.connect().await?, &args).await?
    };
    let is_whole = savepoint
        .operators
        .iter()
        .all(|it| it.not_checked.is_none());
    let mut data = json!(savepoint);
    data["path"] = path.as_str().into();
    if !output::set_result(data) {
        ui::print(&describe(args.output.format, &path, &savepoint));
    }
    Ok(if is_whole {
        Exit::Done
    } else {
        Exit::CouldNotRun
    })
}

/// A folder that only has a job's name is not meant.
fn is_here(target: &str) -> bool {
    let path = Path::new(local_path(target).unwrap_or(target));
    path.join(METADATA).is_file() || (path.ends_with(METADATA) && path.is_file())
}

fn not_checked(obstacle: Obstacle) -> Failure {
    match obstacle {
        Obstacle::Failed(failure) => failure,
        other => Failure::cannot(
            format!("not checked: {}", other.cause()),
            "Remove the cause, or inspect a copy of the folder on this machine.",
        ),
    }
}

async fn read(files: Files<'_>, path: &str) -> stand_in::Result<Savepoint> {
    let mut savepoint = files.savepoint(path).await?;
    files.add_headers(path, &mut savepoint).await;
    Ok(savepoint)
}

async fn read_in_cluster(api: &Api, args: &Args) -> Result<(String, Savepoint)> {
    let is_path =
        args.job.is_some() || args.target.contains(':') || args.target.starts_with(['/', '.']);
    let name = if is_path {
        args.job.as_ref()
    } else {
        Some(&args.target)
    };
    let job = find(api, name, &args.target).await?;
    if !args.yes {
        let savepoint = if is_path {
            ""
        } else {
            ", and take a savepoint if it runs"
        };
        ui::confirm(&format!(
            "Start a pod like that of {}{savepoint}?",
            ui::clean(&job.id())
        ))?;
    }
    let _activity = ui::Activity::start(&format!("inspecting {}", args.target));
    let path = if is_path {
        args.target.clone()
    } else {
        let none = || {
            Failure::cannot(
                format!("{} has no savepoint, and can't take one", job.id()),
                "Give a PATH, with --job.",
            )
        };
        subject::current_savepoint(api, &job, args.timeout)
            .await?
            .ok_or_else(none)?
    };
    let deleted = || Failure::failed("the job was deleted meanwhile");
    let object = api.get(&job.address).await?.ok_or_else(deleted)?;
    let subject = Subject::of(api, &job, &object).await?;
    let work = async |pod: &StandIn<'_>| read(Files::In(pod), &path).await;
    let reading = StandIn::with(&subject, &subject.live, args.timeout, work).map_err(not_checked);
    let mut savepoint = rehearsal::until_interrupted(api, &job, reading).await?;
    subject.add_names(&mut savepoint).await;
    Ok((path, savepoint))
}

/// The job with this name, or else the first that keeps its state where `path` is.
async fn find(api: &Api, name: Option<&String>, path: &str) -> Result<Job> {
    let unknown = || {
        Failure::cannot(
            format!(
                "{path} is no savepoint on this machine, and no job here keeps its state there"
            ),
            "Name a job that can reach it with --job.",
        )
    };
    let jobs = match Scope::default()
        .named(api, &Vec::from_iter(name.cloned()))
        .await
    {
        Err(_) if name.is_none() => return Err(unknown()),
        jobs => jobs?,
    };
    let is_meant = |job: &Job| name.is_some() || keeps_state_at(job, path);
    jobs.into_iter().find(is_meant).ok_or_else(unknown)
}

fn describe(format: Format, path: &str, savepoint: &Savepoint) -> String {
    let operators = &savepoint.operators;
    let bytes = operators
        .iter()
        .fold(0_u64, |sum, it| sum.saturating_add(it.bytes));
    let flink = if savepoint.is_of_flink_1() { 1 } else { 2 };
    let summary = format!(
        "Written by Flink {flink} in format {}: {}, {}",
        savepoint.version,
        render::count(operators.len(), "operator"),
        size(bytes)
    );
    let mut text = line(format, path) + &line(format, &summary) + "\n";
    let header = ["OPERATOR", "UID", "NAME", "PARALLELISM", "MAXIMUM", "SIZE"];
    text += &render::table(format, header, operators.iter().map(operator_row));
    let states: Vec<_> = operators
        .iter()
        .flat_map(|it| state_rows(format, it))
        .collect();
    if !states.is_empty() {
        text += "\n";
        text += &render::table(format, ["OPERATOR", "STATE", "SERIALIZERS"], states);
    }
    for operator in operators {
        if let Some(cause) = &operator.not_checked {
            text += &line(
                format,
                &format!("{}: serializers not checked: {cause}", operator.id),
            );
        }
    }
    text
}

fn operator_row(operator: &Operator) -> [String; 6] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    [
        operator.id.clone(),
        or_dash(operator.uid.clone()),
        or_dash(operator.name.clone()),
        operator.parallelism.to_string(),
        operator.max_parallelism.to_string(),
        or_dash(operator.has_state.then(|| size(operator.bytes))),
    ]
}

fn state_rows(format: Format, operator: &Operator) -> Vec<[String; 3]> {
    let row = |name: &str, classes: &BTreeSet<String>| {
        let shown = classes.iter().map(|class| match format {
            Format::Wide => class,
            _ => short_name(class),
        });
        [
            operator.id.clone(),
            name.to_owned(),
            Vec::from_iter(shown).join(", "),
        ]
    };
    let keys = Some(&operator.key_serializers).filter(|classes| !classes.is_empty());
    let keys = keys.map(|classes| row("(keys)", classes));
    let states = operator
        .states
        .iter()
        .map(|(name, classes)| row(name, classes));
    keys.into_iter().chain(states).collect()
}

/// `LongSerializer` for `org.….LongSerializer$LongSerializerSnapshot`.
fn short_name(class: &str) -> &str {
    let simple = class.rsplit(['.', '$']).next().unwrap_or(class);
    simple
        .strip_suffix("Snapshot")
        .filter(|it| !it.is_empty())
        .unwrap_or(simple)
}
