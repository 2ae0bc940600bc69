//! A rollout of a FlinkBlueGreenDeployment: apply the spec, and judge by the children, since its own status misleads.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::apache::View;
use flink_engine::family::edit::{Class, Edit};
use flink_engine::family::{Job, Kind, Progress, State};
use flink_engine::object::{Object, digest};
use flink_engine::plan::Installers;
use serde_json::{Value, json};

use super::rollout::{CORRECT_IT, describe, spec_diff};
use crate::args::Running;
use crate::failure::{Exit, Failure, Result};
use crate::{ui, wait};

async fn children(api: &Api, parent: &Address) -> Result<Vec<Job>> {
    let deployments = Address {
        plural: Kind::FlinkDeployment.plural(),
        ..parent.clone().named("")
    };
    let all = api
        .list(
            &deployments,
            Query::labelled("flink/blue-green-deployment-type"),
        )
        .await?;
    Ok(all
        .iter()
        .filter_map(Job::of)
        .filter(|job| job.parent.as_ref() == Some(&parent.name))
        .collect())
}

pub async fn follow(
    api: &Api,
    address: &Address,
    target: &Value,
    live: &Value,
    args: &Running,
) -> Result<Exit> {
    let installers = Installers::usual();
    let spec = |it: &Value| it.at(&["spec", "template", "spec"]).clone();
    let new = api
        .dry()
        .strict()
        .update(address, |live| Some(installers.merge(target, live?)))
        .await;
    let new = new
        .map_err(|error| Failure::of_input(error, CORRECT_IT))?
        .unwrap_or_default();
    let edit = Edit::of_apache(
        &View::new(&json!({"spec": spec(live)})),
        &spec(live),
        &spec(&new),
    );
    let diff = spec_diff(live, [&spec(live), &spec(&new)]);
    let data = json!({"digest": digest(&new["spec"]), "safe": true, "class": edit.class(), "fields": edit, "diff": diff});
    args.show(
        data,
        &describe(&live.title(), (&edit, &diff), args.output.format),
    );
    if new["spec"] == live["spec"] && live["status"]["jobStatus"]["state"] == "FAILING" {
        return Err(
            Failure::failed("the operator has tried this spec and given up")
                .next("Change the spec, or its restartNonce."),
        );
    }
    if new["spec"] == live["spec"] || args.approval.dry_run.is_some() {
        return Ok(Exit::Done);
    }
    args.approval.grant(&digest(&new["spec"]), "Apply it?")?;
    let before = children(api, address).await?;
    let active = before
        .iter()
        .find(|job| job.state == State::Running)
        .or(before.first())
        .map(|job| job.uid.clone());
    let wanted = if spec(&new)["job"]["state"] == "suspended" {
        State::Stopped
    } else {
        State::Running
    };
    let changes_colour = edit.class() > Some(Class::Patch) && !edit.touches(".spec.job.state");
    // This is an ordinary edit, on which the guard has its say.
    let api = &api.as_manager("kubectl");
    crate::cluster::apply::write(api, &installers, address, target).await?;

    let _activity = ui::Activity::start("following the operator");
    let has_moved = |job: &&Job| {
        before
            .iter()
            .all(|old| (&old.uid, old.generation) != (&job.uid, job.generation))
    };
    let settled = wait::until(args.pace.timeout, async || {
        let (parent, jobs) = (
            api.get(address).await?.unwrap_or_default(),
            children(api, address).await?,
        );
        let is_old = |job: &&Job| Some(&job.uid) == active.as_ref();
        let subject = jobs
            .iter()
            .filter(|job| is_old(job) != changes_colour)
            .find(|job| has_moved(job) || edit.class().is_none());
        let is_active = parent
            .text(&["status", "blueGreenState"])
            .starts_with("ACTIVE");
        Ok(match subject {
            Some(job)
                if job.state == wanted
                    && is_active
                    && !(changes_colour && jobs.iter().any(|it| is_old(&it))) =>
            {
                Progress::Done(job.id())
            }
            Some(job) if changes_colour && is_active && job.state == State::Stopped => {
                let running = jobs
                    .iter()
                    .find(|job| job.state == State::Running)
                    .map_or("no job runs".to_owned(), |job| {
                        format!("{} still runs", job.id())
                    });
                Progress::Failed(format!("the operator gave up on {}; {running}", job.id()))
            }
            _ => Progress::Waiting("the operator has not finished the transition".to_owned()),
        })
    });
    ui::print(&format!(
        "{} has the new spec.\n",
        ui::clean(&settled.await?)
    ));
    Ok(Exit::Done)
}
