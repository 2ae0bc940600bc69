//! `kubectl flink savepoint`, `suspend` and `resume`.

use std::time::Duration;

use flink_engine::family::{Job, Role, State, Ticket};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::args::{Output, duration};
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::jobs::find::Scope;
use crate::jobs::{Control, Event};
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

async fn perform(
    control: &Control,
    verb: &Verb,
    job: &Job,
) -> Result<(&'static str, Option<Event>)> {
    let is_midway = Ticket::on(&control.read(job).await?.0).is_some();
    match (verb, &job.state) {
        _ if job.role == Role::SessionCluster => {
            Err(Failure::failed("it is a session cluster, not a job")
                .next("Name its FlinkSessionJobs."))
        }
        (Verb::Savepoint(directory), State::Running) => Ok((
            "saved",
            Some(control.savepoint(job, directory.as_deref(), true).await?),
        )),
        (Verb::Savepoint(_), state) => Err(Failure::failed(format!("it is not running: {state}"))),
        (Verb::Suspend, State::Stopped) if !is_midway => Ok(("was already stopped", None)),
        (Verb::Suspend, _) if job.no_restart.is_some() => Err(Failure::failed(format!(
            "it could not be resumed: {}",
            job.no_restart.as_deref().unwrap_or_default()
        ))),
        (Verb::Suspend, _) => {
            if job.is_rolled_back {
                ui::note(&format!(
                    "{}: the operator has rolled its spec back. Correct that before you resume it.",
                    job.id()
                ));
            }
            Ok(("stopped", Some(control.stop(job).await?)))
        }
        (Verb::Resume, State::Running) if !is_midway => Ok(("was already running", None)),
        (Verb::Resume, _) => Ok(("running", Some(control.restore(job, None).await?))),
    }
}

pub async fn run(args: Args, verb: Verb, connection: &Connection) -> Result<Exit> {
    let api = connection.connect().await?;
    let jobs = args.scope.named(&api, &args.names).await?;
    let (name, link) = match verb {
        Verb::Savepoint(_) => ("Save", "to"),
        Verb::Suspend => ("Suspend", "at"),
        Verb::Resume => ("Resume", "from"),
    };
    if !args.yes {
        ui::confirm(&format!(
            "{name} {}?",
            ui::clean(&render::some(
                jobs.iter().map(Job::id).collect::<Vec<_>>().iter(),
                10
            ))
        ))?;
    }
    let control = Control::new(api, args.timeout, wait::random_name());
    let one = async |job: &Job| {
        let _activity = ui::Activity::start(&job.id());
        perform(&control, &verb, job)
            .await
            .map_err(|failure| failure.about(&job.id()))
    };
    let results: Vec<_> = stream::iter(&jobs)
        .map(one)
        .buffered(usize::from(args.parallel))
        .collect()
        .await;
    let (mut text, mut data, mut failures) = (String::new(), Vec::new(), Vec::new());
    for (job, result) in jobs.iter().zip(results) {
        match result {
            Ok((what, event)) => {
                text += &format!(
                    "{}\n",
                    ui::clean(&format!(
                        "{}: {}",
                        job.id(),
                        event
                            .as_ref()
                            .map_or(what.to_owned(), |it| it.describe(what, link))
                    ))
                );
                let (savepoint, proof) = event.map(|it| (it.savepoint, it.proof)).unzip();
                data.push(json!({"kind": job.kind, "namespace": job.address.namespace, "name": job.address.name, "result": what, "savepoint": savepoint, "proof": proof}));
            }
            Err(failure) => {
                data.push(json!({"kind": job.kind, "namespace": job.address.namespace, "name": job.address.name, "result": "failed", "error": failure.message}));
                failures.push(failure);
            }
        }
    }
    if !output::set_result(data) {
        ui::print(&text);
    }
    Failure::of_all(failures).map(|()| Exit::Done)
}
