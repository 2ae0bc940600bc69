//! `kubectl flink savepoint`, `suspend` and `resume`.

use std::time::Duration;

use flink_api::Api;
use flink_engine::family::{Job, Role, State, Terms};
use flink_engine::notes::{Event, Note};
use flink_engine::run::{Goal, Pursuit};
use futures::{StreamExt, stream};
use serde_json::json;

use super::execute::with_debts;
use crate::args::{Output, duration, millis};
use crate::cluster::find::Scope;
use crate::cluster::observe;
use crate::cluster::pursue::Pursuer;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::ui::output;
use crate::{render, ui, wait};
#[derive(clap::Args)]
pub struct Args {
    /// NAME or KIND/NAME
    #[arg(value_name = "JOB", required_unless_present = "selector")]
    names: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    /// How many jobs at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    parallel: u16,
    /// How long to wait for each job
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
pub struct SavepointArgs {
    /// Where to put it, if not in the job's savepoint directory
    #[arg(long, value_name = "URI")]
    pub directory: Option<String>,
    #[command(flatten)]
    pub jobs: Args,
}

pub enum Verb {
    Savepoint(Option<String>),
    Suspend,
    Resume,
}

/// What came of it for one job.
struct Outcome {
    result: &'static str,
    /// The same with its savepoint.
    line: String,
    event: Option<Event>,
}

/// Why there is nothing to do for `job`, if so.
async fn is_needless(api: &Api, verb: &Verb, job: &Job) -> Result<Option<&'static str>> {
    if job.role == Role::SessionCluster {
        return Err(Failure::failed("it is a session cluster, not a job")
            .next("Name the jobs that it runs."));
    }
    let is_midway = observe::decide(api, |seen| job.has_ticket(seen)).await?;
    match (verb, &job.state, &job.no_restart) {
        (Verb::Savepoint(_), State::Running, _) => Ok(None),
        (Verb::Savepoint(_), state, _) => {
            Err(Failure::failed(format!("it is not running: {state}")))
        }
        (Verb::Suspend, State::Stopped, _) if !is_midway => Ok(Some("was already stopped")),
        (Verb::Suspend, _, Some(obstacle)) => Err(Failure::failed(format!(
            "it could not be resumed: {obstacle}"
        ))),
        (Verb::Resume, State::Running, _) if !is_midway => Ok(Some("was already running")),
        (Verb::Suspend | Verb::Resume, ..) => Ok(None),
    }
}

async fn perform(
    api: &Api,
    pursuer: &Pursuer,
    terms: &Terms,
    verb: &Verb,
    job: &Job,
) -> Result<Outcome> {
    if let Some(result) = is_needless(api, verb, job).await? {
        return Ok(Outcome {
            result,
            line: result.to_owned(),
            event: None,
        });
    }
    let goal = match verb {
        Verb::Savepoint(directory) => Goal::Saved {
            directory: directory.clone(),
            may_edit: true,
        },
        Verb::Suspend => Goal::Suspended,
        Verb::Resume => Goal::Running,
    };
    if goal == Goal::Suspended && job.is_rolled_back {
        ui::note(&format!(
            "{}: the operator has rolled its spec back. Correct that before you resume it.",
            job.id()
        ));
    }
    let mut pursuit = Pursuit::alone(goal, job.clone(), terms);
    pursuer
        .pursue(&job.id(), &mut pursuit, async |_, _| Ok(()))
        .await?;
    let notes = pursuit.notes().clone();
    let (result, event, note): (_, _, fn(Event) -> Note) = match verb {
        Verb::Savepoint(_) => ("saved", notes.saved, Note::Saved),
        Verb::Suspend => ("stopped", notes.stopped, Note::Stopped),
        Verb::Resume => ("running", notes.restored, Note::Restored),
    };
    let line = event.clone().and_then(|event| note(event).line());
    Ok(Outcome {
        result,
        line: line.unwrap_or(result.to_owned()),
        event,
    })
}

pub async fn run(args: Args, verb: Verb, connection: &Connection) -> Result<Exit> {
    let api = connection.connect().await?;
    let jobs = args.scope.named(&api, &args.names).await?;
    if !args.yes {
        let verb = match verb {
            Verb::Savepoint(_) => "Save",
            Verb::Suspend => "Suspend",
            Verb::Resume => "Resume",
        };
        let names: Vec<_> = jobs.iter().map(Job::id).collect();
        ui::confirm(&format!(
            "{verb} {}?",
            ui::clean(&render::some(names.iter(), 10))
        ))?;
    }
    let terms = Terms {
        attempt: wait::random_name(),
        patience: millis(args.timeout),
        settle: 0,
    };
    let pursuer = Pursuer::new(api.clone(), args.timeout);
    let outcomes = stream::iter(&jobs).map(|job| perform(&api, &pursuer, &terms, &verb, job));
    let outcomes: Vec<_> = outcomes
        .buffered(usize::from(args.parallel))
        .collect()
        .await;

    let (mut text, mut data, mut failures) = (String::new(), Vec::new(), Vec::new());
    for (job, outcome) in jobs.iter().zip(outcomes) {
        let mut row =
            json!({"kind": job.kind, "namespace": job.address.namespace, "name": job.address.name});
        match outcome.map_err(|failure| failure.about(&job.id())) {
            Ok(Outcome {
                result,
                line,
                event,
            }) => {
                text += &(ui::clean(&format!("{}: {line}", job.id())) + "\n");
                row["result"] = result.into();
                row["proof"] = json!(event.as_ref().map(|event| event.proof));
                row["savepoint"] = json!(event.and_then(|event| event.savepoint));
            }
            Err(failure) => {
                row["result"] = "failed".into();
                row["error"] = failure.message.as_str().into();
                failures.push(failure);
            }
        }
        data.push(row);
    }
    if !output::set_result(data) {
        ui::print(&text);
    }
    match Failure::of_all(failures) {
        Ok(()) => Ok(Exit::Done),
        Err(failure) => Err(with_debts(&api, failure).await),
    }
}
