//! What would otherwise be met only once something is down.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::plan::{Mode, Plan, Restart, findings};
use flink_engine::report::{Finding, Findings};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use serde_json::json;

use crate::cluster::survey;
use crate::failure::Result;

/// A plan, a head, and one part each of notes and backup.
const SECRETS_OF_A_RUN: usize = 4;

/// Finds the webhooks and policies that stand against writing an object which the plan must write.
pub async fn refused_writes(api: &Api, plan: &Plan) -> Result<Vec<Finding>> {
    // A webhook that the plan deletes first would hide the answer of any other.
    if !plan.removals.is_empty() {
        return Ok(Vec::new());
    }
    let stopped = plan
        .jobs
        .iter()
        .filter(|it| matches!(it.restart, Some(Restart::Across | Restart::After)));
    let mut written: std::collections::BTreeSet<_> =
        stopped.map(|it| it.job.address.clone()).collect();
    for migration in &plan.migrations {
        let live = plan.writes[migration.write]
            .live
            .as_ref()
            .map(survey::compile)
            .transpose()?;
        let Some(collection) = live.and_then(|crd| crd.objects()) else {
            continue;
        };
        let objects = api.list(&collection, Query::ALL.metadata()).await?;
        written.extend(objects.iter().map(|object| {
            collection
                .clone()
                .within(object.namespace())
                .named(object.name())
        }));
    }
    let dry = api.dry();
    let try_write = async |address: Address| (dry.patch(&address, &json!({})).await.err(), address);
    let mut trials = stream::iter(written).map(try_write).buffered(16);
    let mut found = Findings::default();
    while let Some((error, address)) = trials.next().await {
        let Some(error) = error.filter(|error| error.is_denied() || error.code() == Some(500))
        else {
            continue;
        };
        let is_opened = error
            .webhook()
            .is_some_and(|hook| plan.pause.hooks.iter().any(|(_, name)| name == hook));
        if !is_opened && (plan.mode != Mode::Rollback || !plan.migrations.is_empty()) {
            let finding = Finding::new(
                &findings::REWRITE_REFUSED,
                format!("can't be written: {:.400}", error.cause.to_string()),
            );
            let crd = format!("{}.{}", address.plural, address.group());
            let id = format!("{}/{}", address.namespace, address.name);
            found.add(
                finding
                    .about(&crd)
                    .hitting(id.trim_start_matches('/'), None),
            );
        }
        // A webhook that is down may take its whole deadline for each.
        if !error.is_denied() {
            break;
        }
    }
    Ok(found.into())
}

/// Finds a quota that leaves no room for the journals of the plan and of its way back.
pub async fn quota(api: &Api, plan: &Plan, objects: usize) -> Result<Option<Finding>> {
    if plan.steps.is_empty() || matches!(plan.mode, Mode::Rollback | Mode::Abort) {
        return Ok(None);
    }
    let quotas = match api
        .read_all::<ResourceQuota>(
            &Address::core("resourcequotas").within(names::NAMESPACE),
            "",
        )
        .await
    {
        Err(error) if error.is_forbidden() => Vec::new(),
        quotas => quotas?,
    };
    let pages = plan.replaced_crds().len() + (objects + plan.jobs.len()) / 200;
    let needed = 2 * (SECRETS_OF_A_RUN + pages) + 1;
    let lacks_room = |quota: &ResourceQuota| {
        let room = room_for_secrets(quota).filter(|room| *room < needed)?;
        let message = format!(
            "leaves room for {room} Secrets, and this run and its way back may need {needed}"
        );
        let place = format!("ResourceQuota {}/{}", names::NAMESPACE, quota.name_any());
        Some(Finding::new(&findings::JOURNAL_QUOTA, message).at(None, &place))
    };
    Ok(quotas.iter().find_map(lacks_room))
}

fn room_for_secrets(quota: &ResourceQuota) -> Option<usize> {
    let hard = quota.spec.as_ref()?.hard.as_ref()?;
    let used = quota
        .status
        .as_ref()
        .and_then(|status| status.used.as_ref());
    let room = |name: &str| {
        let used = used
            .and_then(|used| used.get(name)?.0.parse().ok())
            .unwrap_or(0);
        Some(
            hard.get(name)?
                .0
                .parse::<usize>()
                .ok()?
                .saturating_sub(used),
        )
    };
    ["secrets", "count/secrets"]
        .into_iter()
        .filter_map(room)
        .min()
}
