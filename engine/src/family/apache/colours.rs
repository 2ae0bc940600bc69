//! Two colours of one job: ours, and those of a FlinkBlueGreenDeployment.

use serde_json::{Value, json};

use super::status::is_suspended;
use super::{DEPLOYMENT, keys};
use crate::address::Address;
use crate::family::edit::{Class, Edit};
use crate::family::look::Look;
use crate::family::settings::flatten;
use crate::family::{Job, State, View};
use crate::object::Object;
use crate::observe::{Observation, Progress, Until, wait_for};

/// The longest name that the operator takes.
const MAX_NAME: usize = 45;

pub(super) fn obstacles(
    seen: &Observation,
    job: &Job,
    [live, new]: [&Value; 2],
    other: &str,
) -> Until<Vec<String>> {
    if live.kind() != DEPLOYMENT {
        return Ok(vec![
            "only a FlinkDeployment can run in two colours".to_owned(),
        ]);
    }
    let mut obstacles = Vec::new();
    let coming_ids = transactional_ids(new);
    if let Some((key, _)) = transactional_ids(live)
        .iter()
        .find(|id| coming_ids.contains(id))
    {
        obstacles.push(format!(
            "both colours would use the same {key}, and abort each other's transactions"
        ));
    }
    let claims = Address::core("persistentvolumeclaims").within(live.namespace());
    for name in claim_names(live)
        .into_iter()
        .filter(|name| claim_names(new).contains(name))
    {
        let Some(claim) = seen.object(&claims.clone().named(name))? else {
            continue;
        };
        if claim
            .texts(&["spec", "accessModes"])
            .iter()
            .all(|mode| mode.starts_with("ReadWriteOnce"))
        {
            obstacles.push(format!(
                "both colours would need the claim {name}, which only one node can write"
            ));
        }
    }
    let [was, is] = [live, new].map(View::new);
    if is.config(&["$internal.pipeline.job-id"]).is_some() {
        obstacles
            .push("both colours would have the same job ID and checkpoint directory".to_owned());
    }
    let overrides = [keys::PARALLELISM_OVERRIDES];
    if job.rescaled_to.is_some() && was.stated(&overrides) == is.stated(&overrides) {
        let loss = "the other colour would start at the parallelism of its spec";
        obstacles.push(format!("the autoscaler has rescaled this job, and {loss}"));
    }
    if other.len() > MAX_NAME {
        obstacles.push(format!(
            "the other colour's name would be over {MAX_NAME} characters"
        ));
    }
    Ok(obstacles)
}

fn pods(job: &Value) -> impl Iterator<Item = &Value> {
    [
        &job["spec"],
        &job["spec"]["jobManager"],
        &job["spec"]["taskManager"],
    ]
    .into_iter()
    .map(|part| &part["podTemplate"]["spec"])
}

/// The PersistentVolumeClaims that a FlinkDeployment writes.
fn claim_names(job: &Value) -> Vec<&str> {
    let claims = pods(job)
        .flat_map(|pod| pod.list(&["volumes"]))
        .map(|volume| &volume["persistentVolumeClaim"]);
    claims
        .filter(|claim| claim["readOnly"] != true)
        .filter_map(|claim| claim["claimName"].as_str())
        .collect()
}

/// Settings, arguments and variables that look like a sink's transactional ID, with their values.
fn transactional_ids(job: &Value) -> Vec<(String, String)> {
    let arguments = job.texts(&["spec", "job", "args"]);
    let arguments = arguments.iter().enumerate().map(|(index, word)| {
        word.split_once('=')
            .unwrap_or((word, arguments.get(index + 1).unwrap_or(&"")))
    });
    let variables = pods(job)
        .flat_map(|pod| pod.list(&["containers"]))
        .flat_map(|container| container.list(&["env"]));
    let variables = variables.map(|it| {
        (
            it.text(&["name"]).to_owned(),
            it.get("valueFrom").unwrap_or(&it["value"]).to_string(),
        )
    });
    let all = flatten(&job["spec"]["flinkConfiguration"])
        .into_iter()
        .chain(arguments.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .chain(variables);
    all.filter(|(key, _)| {
        key.len() < 100
            && key
                .to_lowercase()
                .replace(['-', '_', '.'], "")
                .contains("transactionalid")
    })
    .collect()
}

/// The operator keeps the JobManager of a stopped job for a day, unless the job says otherwise.
pub(super) fn shut_down(look: &mut Look<'_>) -> Until<()> {
    let spec = look.spec();
    let mut change = json!({"flinkConfiguration": {keys::MANAGER_TTL: "0 s"}});
    if !is_suspended(&spec["job"]) {
        // A job that doesn't run can't take a savepoint, and none of its state is wanted.
        change["job"] = json!({"state": "suspended", "upgradeMode": "stateless"});
        return Err(look.edit(change, None).into());
    }
    let own = &spec["flinkConfiguration"][keys::MANAGER_TTL];
    if own != "0 s" {
        let mut ticket = look.ticket.clone();
        if let Some(ticket) = &mut ticket {
            ticket.configuration[keys::MANAGER_TTL] = own.clone();
        }
        return Err(look.edit(change, ticket.as_ref()).into());
    }
    wait_for(
        look.job.state == State::Stopped,
        "the old colour is not stopped",
    )
}

/// The parent's own status misleads, so this goes by its children.
pub(super) fn follow(
    parent: &Value,
    edit: &Edit,
    before: &[Job],
    children: &[Job],
) -> Progress<Job> {
    let runs = |job: &&Job| job.state == State::Running;
    let active = before.iter().find(runs).or(before.first());
    let was_active = |job: &Job| active.is_some_and(|active| active.uid == job.uid);
    let has_moved = |job: &&Job| {
        before
            .iter()
            .all(|old| old.uid != job.uid || old.generation != job.generation)
    };
    let changes_colour = edit.class() > Some(Class::Patch) && !edit.touches(".spec.job.state");
    let wants_stop = is_suspended(parent.at(&["spec", "template", "spec", "job"]));
    let wanted = if wants_stop {
        State::Stopped
    } else {
        State::Running
    };

    let unfinished = || Progress::waiting("the operator has not finished the transition");
    let mut candidates = children
        .iter()
        .filter(|job| was_active(job) != changes_colour);
    let subject = candidates.find(|job| has_moved(job) || edit.class().is_none());
    let is_active = parent
        .text(&["status", "blueGreenState"])
        .starts_with("ACTIVE");
    let Some(subject) = subject.filter(|_| is_active) else {
        return unfinished();
    };
    if subject.state == wanted && !(changes_colour && children.iter().any(was_active)) {
        return Progress::Done(subject.clone());
    }
    if changes_colour && subject.state == State::Stopped {
        let left = children
            .iter()
            .find(runs)
            .map_or("no job runs".to_owned(), |job| {
                format!("{} still runs", job.id())
            });
        return Progress::Failed(format!("the operator gave up on {}; {left}", subject.id()));
    }
    unfinished()
}
