//! Gathers what the engine needs to plan the change of one job, or its abort.

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_engine::plan::Plan;
use flink_engine::plan::rollout::{self, Wish};
use flink_engine::report::{Report, Waivers};
use flink_engine::run::abort::{self, Reason};
use flink_engine::run::{Head, RunKind};
use serde_json::Value;

use super::obstacles;
use crate::args::Pace;
use crate::cluster::{find, observe};
use crate::failure::Result;
use crate::journal::{self, Recorded};
use crate::wait;

/// The object that stands for the job which users know by the name in `address`.
pub async fn live_colour(api: &Api, address: &Address) -> Result<Option<Value>> {
    observe::decide(
        api,
        |seen| Ok(rollout::live_colour(seen, address)?.cloned()),
    )
    .await
}

pub async fn plan(
    api: &Api,
    pace: &Pace,
    address: &Address,
    live: &Value,
    wish: &Wish,
) -> Result<Plan> {
    let job = find::job_of(api, live).await?;
    let terms = pace.terms(String::new());
    let address = address.clone().named(live.name());
    let plan = observe::decide(api, |seen| {
        rollout::plan(seen, &terms, &address, live, job.as_ref(), wish)
    })
    .await?;
    with_obstacles(api, plan).await
}

pub async fn with_obstacles(api: &Api, mut plan: Plan) -> Result<Plan> {
    let mut findings = std::mem::take(&mut plan.report.findings);
    findings.extend(obstacles::quota(api, &plan, 0).await?);
    plan.report = Report::new(findings, Default::default(), &Waivers::default());
    Ok(plan)
}

/// The plan that ends the run of `head`, with its own head. `None` past the point of no return.
pub async fn abort(
    api: &Api,
    pace: &Pace,
    head: &Head,
    reason: &Reason,
) -> Result<Option<(Plan, Head)>> {
    let recorded = Recorded::of(api, head).await?;
    let mut tries = Vec::new();
    for earlier in journal::heads(api)
        .await?
        .iter()
        .filter(|later| later.is_abort_of(head))
    {
        tries.push(journal::notes(api, earlier.id).await?);
    }
    let terms = pace.terms(head.attempt.clone());
    let plan = observe::decide(api, |seen| {
        abort::plan(seen, &terms, recorded.run(), &tries, reason)
    })
    .await?;
    let title = format!("abort of run {} on {}", head.id, head.subject);
    let own = Head {
        subject: head.subject.clone(),
        replaces: Some(head.id),
        attempt: format!("{}-back-{}", head.attempt, wait::random_name()),
        ..journal::new_head(RunKind::Abort, title, String::new())
    };
    Ok(plan.map(|plan| (plan, own)))
}
