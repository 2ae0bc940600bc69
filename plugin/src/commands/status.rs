//! `kubectl flink status`.

use std::collections::HashMap;
use std::time::Duration;

use flink_api::Api;
use flink_engine::family::{Family, Side};
use serde::Serialize;

use super::retire::converted_crds;
use crate::args::{Format, Output};
use crate::cluster::survey;
use crate::connection::Connection;
use crate::failure::{Exit, Result};
use crate::jobs::find::Scope;
use crate::journal::{self, word};
use crate::render::report::line;
use crate::run::left_down;
use crate::ui::output;
use crate::webhook::Webhook;
use crate::{render, ui};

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
    /// What those runs have taken down.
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
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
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
    let row = |it: crate::jobs::find::Found| Row {
        kind: it.job.kind.to_string(),
        state: if it.is_retired {
            "retired".to_owned()
        } else {
            it.job.state.to_string()
        },
        last_savepoint: ours
            .remove(&(it.job.id(), it.job.flink_id))
            .filter(|_| it.job.state == flink_engine::family::State::Running)
            .or(it.job.last_savepoint),
        namespace: it.job.address.namespace,
        object: it.job.address.name,
        name: it.name,
    };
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
        unfinished: heads
            .iter()
            .filter(|it| it.state.is_open())
            .map(|it| {
                format!(
                    "run {} ({}), {} at step {} of {}",
                    it.id,
                    it.title,
                    word(it.state),
                    it.step + 1,
                    it.steps
                )
            })
            .collect(),
        down: left_down::by_open_runs(api)
            .await
            .unwrap_or_else(|failure| vec![failure.message]),
        jobs: found.into_iter().map(row).collect(),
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
        (
            "Unfinished",
            or_none(&[&status.unfinished[..], &status.down].concat()),
        ),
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
