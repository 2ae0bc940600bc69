//! `kubectl flink history`.

use flink_api::Api;
use flink_engine::notes::Notes;
use flink_engine::run::Head;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::args::Output;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal::{self, Backup};
use crate::render::word;
use crate::ui::output;
use crate::{render, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Only this run
    run: Option<u64>,
    /// Print the objects as they were before it; they may hold credentials
    #[arg(long, requires = "run")]
    backup: bool,
    #[command(flatten)]
    pub output: Output,
}

fn savepoints(notes: &Notes) -> impl Iterator<Item = (&'static str, &str)> {
    // A run that took over a stopped job knows that savepoint from the restore.
    let stop = if notes.stopped.is_some() {
        ("stop", &notes.stopped)
    } else {
        ("restore", &notes.restored)
    };
    [("safety", &notes.saved), stop]
        .into_iter()
        .filter_map(|(why, event)| Some((why, event.as_ref()?.savepoint.as_deref()?)))
}

async fn print_backup(api: &Api, head: &Head) -> Result<Exit> {
    let (mut backup, mut objects) = (Backup::of(api, head), Vec::new());
    while let Some(page) = backup.next().await? {
        objects.extend(page);
    }
    if objects.is_empty() {
        let cause = if head.backup_pages.is_some() {
            "it found no object to back up"
        } else {
            "it took none, or its Secrets are gone"
        };
        return Err(Failure::failed(format!(
            "run {} has no backup: {cause}",
            head.id
        )));
    }
    ui::print_data(&ui::manifests(&objects));
    Ok(Exit::Done)
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let (api, format) = (connection.connect().await?, args.output.format);
    let mut heads = journal::heads(&api).await?;
    if let Some(id) = args.run {
        heads.retain(|head| head.id == id);
        if heads.is_empty() {
            return Err(Failure::cannot(
                format!("there is no run {id}"),
                "List the runs with: kubectl flink history",
            ));
        }
        if args.backup {
            return print_backup(&api, &heads[0]).await;
        }
    }
    let (mut runs, mut saved, mut data) = (Vec::new(), Vec::new(), Vec::new());
    for head in &heads {
        let notes = journal::notes(&api, head.id).await?;
        let started = Timestamp::from_second(head.started / 1000)
            .unwrap_or_default()
            .to_string();
        let all = || {
            notes
                .values()
                .flat_map(|notes| savepoints(notes).map(move |(why, path)| (notes, why, path)))
        };
        saved.extend(all().map(|(notes, why, path)| {
            [
                head.id.to_string(),
                notes.job.clone(),
                why.to_owned(),
                path.to_owned(),
            ]
        }));
        let paths: Vec<_> = all().map(|(notes, why, path)| json!({"job": notes.job, "reason": why, "path": path, "downtimeSeconds": notes.downtime()})).collect();
        data.push(json!({"run": head.id, "kind": head.kind, "title": head.title, "started": started, "state": head.state, "error": head.error, "savepoints": paths}));
        runs.push([
            head.id.to_string(),
            started,
            word(head.state),
            head.title.clone(),
        ]);
    }
    if output::set_result(data) {
        return Ok(Exit::Done);
    }
    if runs.is_empty() {
        ui::note("No run is recorded.");
    } else {
        ui::print(&render::table(
            format,
            ["RUN", "STARTED", "STATE", "WHAT"],
            runs,
        ));
    }
    if !saved.is_empty() {
        ui::print(&format!(
            "\n{}",
            render::table(format, ["RUN", "JOB", "REASON", "SAVEPOINT"], saved)
        ));
    }
    for head in heads
        .iter()
        .filter(|head| args.run.is_some() && !head.error.is_empty())
    {
        ui::print(&format!(
            "\n{}",
            render::report::line(format, &format!("It failed: {}", head.error))
        ));
    }
    Ok(Exit::Done)
}
