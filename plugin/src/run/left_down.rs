//! What a run has taken down and is still down, as the cluster shows it now.

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::crd::{fence, is_wide};
use flink_engine::family::{Job, State, Ticket};
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::plan::Plan;
use flink_engine::rollout::Rollout;

use crate::cluster::survey::compile;
use crate::failure::Result;
use crate::journal::{self, Head, Kind};

/// One sentence for each thing.
pub async fn by_open_runs(api: &Api) -> Result<Vec<String>> {
    let mut down = Vec::new();
    for head in journal::heads(api)
        .await?
        .iter()
        .filter(|head| head.state.is_open() && head.has_written)
    {
        for line in by_run(api, head).await? {
            if !down.contains(&line) {
                down.push(line);
            }
        }
    }
    Ok(down)
}

pub async fn by_run(api: &Api, head: &Head) -> Result<Vec<String>> {
    let notes = journal::notes(api, head.id).await?;
    let stopped_at = |index| notes.get(&index)?.stopped.as_ref()?.savepoint.as_deref();
    let mut down = Vec::new();
    if head.kind == Kind::Rollout {
        let plan: Rollout = journal::plan(api, head.id).await?;
        down.extend(job(api, &plan.job, stopped_at(0)).await?);
        if api
            .get(&plan.other())
            .await?
            .is_some_and(|other| other.annotation(names::RETIRED).is_empty())
        {
            down.push(format!("The other colour, {}, is there too.", plan.other()));
        }
        return Ok(down);
    }
    let plan: Plan = journal::plan(api, head.id).await?;
    for (address, replicas) in plan
        .pause
        .operators
        .iter()
        .filter(|(_, replicas)| *replicas > 0)
    {
        if api
            .get(address)
            .await?
            .is_some_and(|operator| operator["spec"]["replicas"] == 0)
        {
            down.push(format!(
                "The operator, {address}, is at 0 of {replicas} replicas."
            ));
        }
    }
    for (address, name) in &plan.pause.hooks {
        let is_open = |hook: &serde_json::Value| {
            hook.text(&["name"]) == name && hook["failurePolicy"] == "Ignore"
        };
        if api
            .get(address)
            .await?
            .is_some_and(|configuration| configuration.list(&["webhooks"]).iter().any(is_open))
        {
            down.push(format!("The webhook {name} lets writes pass unchecked."));
        }
    }
    for write in plan
        .replaced_crds()
        .into_iter()
        .map(|index| &plan.writes[index])
    {
        if api
            .get(&write.address)
            .await?
            .is_some_and(|crd| is_wide(&crd) || fence::lifted(&crd) != crd)
        {
            down.push(format!(
                "The CRD {} stands between two releases.",
                write.address.name
            ));
        }
    }
    for (index, decision) in plan
        .jobs
        .iter()
        .enumerate()
        .filter(|(_, decision)| decision.restart.is_some())
    {
        down.extend(job(api, &decision.job, stopped_at(index)).await?);
    }
    Ok(down)
}

async fn job(api: &Api, known: &Job, stopped_at: Option<&str>) -> Result<Option<String>> {
    let mut object = api.get(&known.address).await?;
    // The run may have moved it to another version.
    if object.is_none()
        && let Some(crd) = api.get(&Address::crds().named(&known.crd())).await?
        && let Some(collection) = compile(&crd)?.objects()
    {
        object = api
            .get(
                &collection
                    .within(&known.address.namespace)
                    .named(&known.address.name),
            )
            .await?;
    }
    let state = match object
        .as_ref()
        .and_then(|object| Some((known.reread(object)?, Ticket::on(object))))
    {
        Some((now, ticket))
            if now.state == State::Running
                && ticket.as_ref().is_none_or(|it| it.resumed_by.is_some()) =>
        {
            return Ok(None);
        }
        Some((now, _)) if now.state == State::Running => "stopped".to_owned(),
        Some((now, _)) => now.state.to_string(),
        None => "gone".to_owned(),
    };
    let savepoint = stopped_at
        .map(|path| format!("; it was stopped at {path}"))
        .unwrap_or_default();
    Ok(Some(format!(
        "The job {} is {state}{savepoint}",
        known.id()
    )))
}
