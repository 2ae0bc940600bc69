//! `kubectl flink status`.

use std::collections::HashMap;
use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::family::{Family, Job, Side};
use flink_engine::names;
use flink_engine::run::{Head, RunState};
use serde::Serialize;

use super::retire::converted_crds;
use crate::args::{Format, Output};
use crate::cluster::find::Scope;
use crate::cluster::{find, survey};
use crate::connection::Connection;
use crate::failure::{Exit, Result};
use crate::journal::{self, debts, lease};
use crate::render::report::line;
use crate::render::word;
use crate::ui::output;
use crate::webhook::Webhook;
use crate::{render, ui};

/// How long `--watch` goes without a look, with no run open and with one.
const QUIET: Duration = Duration::from_secs(30);
const BUSY: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Print again whenever something changes
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pub output: Output,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    operators: Vec<String>,
    crds: Vec<String>,
    /// Where an operator is newer than its CRDs.
    skew: Vec<String>,
    /// The CRDs whose old shape still applies.
    converting: Vec<String>,
    webhook: String,
    unfinished: Vec<String>,
    /// What runs have taken down.
    down: Vec<String>,
    jobs: Vec<Row>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    kind: String,
    namespace: String,
    name: String,
    /// Differs from the name for a colour.
    object: String,
    state: String,
    last_savepoint: Option<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let (api, format, mut shown) = (connection.connect().await?, args.output.format, None);
    loop {
        let change = if args.watch {
            Some(next_change(&api, &args.scope).await?)
        } else {
            None
        };
        let status = read(&api, &args.scope).await?;
        if shown.as_ref() != Some(&status) {
            let is_read = match format {
                Format::Json => ui::print_data(&ui::json(&output::redacted(&status))),
                Format::Yaml => {
                    ui::print_data(&format!("---\n{}", ui::yaml(&output::redacted(&status))))
                }
                _ => ui::print(&format!(
                    "{}{}",
                    if shown.is_some() { "\n" } else { "" },
                    text(format, &status)
                )),
            };
            if !is_read || !args.watch {
                return Ok(Exit::Done);
            }
            shown = Some(status);
        }
        if let Some(change) = change {
            // A run's death and the webhook's health show in no object.
            let patience = if shown
                .as_ref()
                .is_some_and(|status| status.unfinished.is_empty())
            {
                QUIET
            } else {
                BUSY
            };
            let _ = tokio::time::timeout(patience, change).await;
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }
}

/// Starts to watch all that a status is made of. What it returns ends with the next change.
async fn next_change(api: &Api, scope: &Scope) -> Result<impl Future<Output = ()> + use<>> {
    let mut watched = vec![
        Address::crds(),
        Address::deployments(),
        journal::store::secrets(),
        names::lock().named(""),
    ];
    watched.extend(
        find::collections(api)
            .await?
            .into_iter()
            .map(|jobs| jobs.within(scope.namespace(api))),
    );
    let mut changes = Vec::new();
    let mut is_blind = false;
    for collection in &watched {
        match api.next_change(collection).await {
            Err(error) if error.is_forbidden() => is_blind = true,
            change => changes.push(Box::pin(change?)),
        }
    }
    Ok(async move {
        if !is_blind {
            futures::future::select_all(changes).await;
        }
    })
}

async fn describe(api: &Api, head: &Head) -> Result<String> {
    let state = match head.state {
        RunState::Unfinished if lease::is_live(api, head).await? => "running".to_owned(),
        state => word(state),
    };
    Ok(format!(
        "run {} ({}), {state} at step {} of {}",
        head.id,
        head.title,
        head.step + 1,
        head.steps
    ))
}

async fn read(api: &Api, scope: &Scope) -> Result<Status> {
    let (operators, crds, found, converting) = tokio::try_join!(
        async { Ok(api.operators().await?) },
        survey::family_crds(api, &[]),
        scope.all(api),
        converted_crds(api)
    )?;
    let webhook = match async {
        Ok::<_, crate::failure::Failure>(match Webhook::find(api).await? {
            Some(it) => Some(it.ready().await?),
            None => None,
        })
    }
    .await
    {
        Ok(Some(about)) => format!(
            "answers; version {}",
            about["version"].as_str().unwrap_or_default()
        ),
        Ok(None) => "not installed".to_owned(),
        Err(failure) => failure.message,
    };
    let heads = journal::heads(api).await?;
    // No status records a savepoint that was taken through Flink.
    let mut ours = HashMap::new();
    if let Some(last) = heads.last() {
        let notes = journal::notes(api, last.id)
            .await?
            .into_values()
            .filter(|notes| notes.stopped.is_none());
        ours.extend(notes.filter_map(|notes| {
            Some((
                (notes.job, notes.baseline?.flink_id),
                notes.saved?.savepoint?,
            ))
        }));
    }
    let row = |job: &Job| {
        let is_running = job.state == flink_engine::family::State::Running;
        let saved = ours
            .get(&(job.id(), job.flink_id.clone()))
            .filter(|_| is_running);
        Row {
            kind: job.kind.to_string(),
            namespace: job.address.namespace.clone(),
            name: job.name().to_owned(),
            object: job.address.name.clone(),
            state: if job.is_retired(found.iter()) {
                "retired".to_owned()
            } else {
                job.state.to_string()
            },
            last_savepoint: saved.or(job.last_savepoint.as_ref()).cloned(),
        }
    };
    let mut unfinished = Vec::new();
    for head in heads.iter().filter(|head| head.state.is_open()) {
        unfinished.push(describe(api, head).await?);
    }
    let down = debts::standings(api, &heads, |_| true).await;
    let side = Side {
        crds: crds.iter().collect(),
        operators,
        ..Side::default()
    };
    let release = |it: &flink_engine::family::Operator| {
        it.release
            .map_or("of an unknown release".to_owned(), |it| it.to_string())
    };
    Ok(Status {
        operators: side
            .operators
            .iter()
            .map(|it| {
                format!(
                    "{} {} ({}/{}), {}/{} ready",
                    it.family,
                    release(it),
                    it.address.namespace,
                    it.address.name,
                    it.ready,
                    it.replicas
                )
            })
            .collect(),
        crds: Family::ALL
            .into_iter()
            .filter_map(|family| {
                Some(format!(
                    "{} as of {}",
                    family.group(),
                    family.fingerprint(&crds)?
                ))
            })
            .collect(),
        skew: Family::ALL
            .into_iter()
            .flat_map(|family| family.lagging(&side))
            .collect(),
        unfinished,
        down: down.map_or_else(
            |failure| vec![failure.message],
            |standings| debts::sentences(&standings),
        ),
        jobs: found.iter().map(row).collect(),
        converting,
        webhook,
    })
}

fn text(format: Format, status: &Status) -> String {
    let or_none = |values: &[String]| {
        if values.is_empty() {
            vec!["none".to_owned()]
        } else {
            values.to_vec()
        }
    };
    let facts = [
        ("Operator", or_none(&status.operators)),
        ("CRDs", or_none(&status.crds)),
        ("Skew", status.skew.clone()),
        ("Converting", status.converting.clone()),
        ("Webhook", vec![status.webhook.clone()]),
        ("Unfinished", or_none(&status.unfinished)),
        ("Down", status.down.clone()),
    ];
    let facts = facts.iter().flat_map(|(name, values)| {
        values
            .iter()
            .map(move |value| line(format, &format!("{:12}{value}", format!("{name}:"))))
    });
    let row = |it: &Row| {
        let colour = if it.object == it.name {
            String::new()
        } else {
            format!(" ({})", it.object)
        };
        [
            format!("{}/{}{colour}", it.namespace, it.name),
            it.kind.clone(),
            it.state.clone(),
            it.last_savepoint.clone().unwrap_or("-".to_owned()),
        ]
    };
    let jobs = render::table(
        format,
        ["JOB", "KIND", "STATE", "LAST SAVEPOINT"],
        status.jobs.iter().map(row),
    );
    facts.collect::<String>()
        + "\n"
        + if status.jobs.is_empty() {
            "No jobs here. -A looks in all namespaces.\n"
        } else {
            &jobs
        }
}
