//! `kubectl flink retire`: an upgrade whose target is each converted CRD as its release ships it.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::CONVERTING;
use flink_engine::manifest::Manifest;
use flink_engine::object::Object;
use flink_engine::plan::Mode;
use flink_engine::run::RunKind;

use super::execute::{Executor, execute};
use crate::args::Running;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::journal::converting::Record;
use crate::journal::{self};
use crate::planner::assess::Request;
use crate::planner::{self, Manner};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub running: Running,
}

/// The names of the CRDs that are not as their release ships them.
pub async fn converted_crds(api: &Api) -> Result<Vec<String>> {
    Ok(api
        .list(&Address::crds(), Query::labelled(CONVERTING).metadata())
        .await?
        .iter()
        .map(|crd| crd.name().to_owned())
        .collect())
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    execute(connection, &args.running, retire).await
}

async fn retire(executor: &Executor<'_>) -> Result<Exit> {
    match executor.open_run("") {
        Some(head) if head.kind == RunKind::Retire => return executor.resume(head, false).await,
        Some(head) => return Err(executor.blocked_by(head).await),
        None => {}
    }
    let mut request = Request {
        retires: true,
        rules: flink_engine::rules::Rules::builtin(),
        ..Request::default()
    };
    for name in converted_crds(&executor.api).await? {
        let lost = || {
            Failure::cannot(
                format!("the record of what {name} was shipped as is gone"),
                "Upgrade to that release's CRD instead.",
            )
        };
        let record = Record::read(&executor.api, &name).await?.ok_or_else(lost)?;
        request.target.push(Manifest {
            object: record.shipped,
            origin: name,
        });
    }
    if request.target.is_empty() {
        ui::note("No CRD is being converted. Nothing to do.");
        return Ok(Exit::Done);
    }
    let plan = planner::plan(&executor.api, &request, Manner::new(Mode::Retire)).await?;
    let head = journal::new_head(RunKind::Retire, "retire".to_owned(), String::new());
    executor.start(plan, head).await
}
