//! Tries a plan's writes on the API server without storing them.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::object::Object;
use flink_engine::ownership::as_manifest;
use flink_engine::plan::{Plan, diff, findings, probe};
use flink_engine::report::{Finding, Rule, Severity, rules};
use serde_json::Value;

use super::assess::Assessment;
use crate::cluster::survey;
use crate::failure::{Failure, Result};

fn is_about(finding: &Finding, rule: &Rule, crd: &Value) -> bool {
    finding.is(rule) && finding.crd.as_deref() == Some(crd.name())
}

/// Learns which writes change anything, and which the server refuses.
pub async fn writes(api: &Api, plan: &mut Plan, found: &mut Vec<Finding>) -> Result<()> {
    let new_namespaces: Vec<_> = plan
        .writes
        .iter()
        .filter(|it| it.target.kind() == "Namespace" && it.live.is_none())
        .map(|it| it.address.name.clone())
        .collect();
    let groups: Vec<_> = plan
        .writes
        .iter()
        .filter(|it| is_crd(&it.target))
        .map(|it| it.target.text(&["spec", "group"]).to_owned())
        .collect();
    let mut crds_change = false;
    let mut order: Vec<_> = (0..plan.writes.len()).collect();
    order.sort_by_key(|index| !is_crd(&plan.writes[*index].target));
    for index in order {
        let migration = plan
            .migrations
            .iter()
            .find(|migration| migration.write == index);
        let write = &mut plan.writes[index];
        if !write.changes {
            continue;
        }
        let mut object = write.live.as_ref().map_or(write.target.clone(), |live| {
            plan.installers.merge(&write.target, live)
        });
        if let (Some(migration), Some(live)) = (migration, &write.live) {
            object = plan
                .installers
                .merge_crd(&migration.wide_crd(live, &write.target)?, live);
        }
        // These can be tried only once what they need is there.
        let must_wait = new_namespaces.contains(&write.address.namespace)
            || (crds_change && groups.iter().any(|group| group == write.target.group()));
        let answer = match &write.live {
            _ if must_wait => None,
            Some(_) => Some(retry_conflict(api, &write.address, object.clone()).await),
            None => Some(api.dry().create(&write.address, &object).await),
        };
        let result = match answer {
            Some(Ok(result)) => {
                // The API server has settled whether it takes this CRD.
                found.retain(|it| {
                    migration.is_some() || !is_about(it, &rules::MAY_BE_REFUSED, &write.target)
                });
                result
            }
            Some(Err(error)) if error.is_forbidden() => {
                found.push(
                    Finding::new(&findings::RIGHT_LACKING, error.to_string())
                        .at(None, &write.target.title()),
                );
                with_defaults_of(object, write.live.as_ref())
            }
            Some(Err(error)) if error.is_transient() => return Err(error.into()),
            Some(Err(error))
                if error.code() == Some(404) && !write.address.namespace.is_empty() =>
            {
                let namespace = format!("Namespace {}", write.address.namespace);
                if found.iter().all(|it| it.path() != namespace) {
                    found.push(
                        Finding::new(&findings::NAMESPACE_MISSING, "does not exist")
                            .at(None, &namespace),
                    );
                }
                object
            }
            Some(Err(error)) => {
                let is_known = found
                    .iter()
                    .any(|it| is_about(it, &rules::REFUSED_CRD, &write.target));
                let cause = if write.target.kind() == "Secret" {
                    "its content is invalid".to_owned()
                } else {
                    format!("{:.400}", error.cause.to_string())
                };
                let mut finding =
                    Finding::new(&findings::WRITE_REFUSED, format!("is refused: {cause}"))
                        .at(None, &write.target.title());
                // Helm may get there another way, by replacing it.
                finding.severity = if write.by_helm {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                found.extend((!is_known).then_some(finding));
                object
            }
            None => with_defaults_of(object, write.live.as_ref()),
        };
        write.admitted_images = probe::images(&result)
            .into_iter()
            .map(str::to_owned)
            .collect();
        if let Some(live) = &write.live {
            write.changes =
                migration.is_some() || as_manifest(result.clone()) != as_manifest(live.clone());
            write.diff = if write.changes && !is_crd(live) {
                diff(live, &result, crate::ui::secrets())
            } else {
                String::new()
            };
        }
        crds_change |= write.changes && is_crd(&write.target);
    }
    Ok(())
}

/// Asks the API server about the CRDs that it may refuse, if the user may.
pub async fn settle_refusals(api: &Api, assessment: &mut Assessment) -> Result<()> {
    for (write, live) in assessment
        .writes
        .iter()
        .filter_map(|write| Some((write, write.live.as_ref()?)))
    {
        let is_open = |it: &Finding| is_about(it, &rules::MAY_BE_REFUSED, live);
        if !assessment.findings.iter().any(is_open) {
            continue;
        }
        let refusal = match retry_conflict(
            api,
            &write.address,
            assessment.installers.merge(&write.target, live),
        )
        .await
        {
            Ok(_) => None,
            Err(error) if error.code() == Some(422) => {
                Some(format!("is refused: {:.400}", error.cause.to_string()))
            }
            Err(_) => continue,
        };
        assessment.findings.retain(|finding| !is_open(finding));
        assessment
            .findings
            .extend(refusal.map(|it| Finding::new(&rules::REFUSED_CRD, it).about(live.name())));
    }
    Ok(())
}

async fn retry_conflict(api: &Api, address: &Address, object: Value) -> flink_api::Result<Value> {
    Ok(crate::cluster::observe::try_replace(api, address, object)
        .await?
        .unwrap_or_default())
}

/// Without the server's answer: `live` if it already has all that `object` says, else `object`.
fn with_defaults_of(object: Value, live: Option<&Value>) -> Value {
    fn covers(live: &Value, wanted: &Value) -> bool {
        match (live, wanted) {
            (Value::Array(live), Value::Array(wanted)) => {
                live.len() == wanted.len()
                    && live
                        .iter()
                        .zip(wanted)
                        .all(|(live, wanted)| covers(live, wanted))
            }
            (_, Value::Object(wanted)) => wanted
                .iter()
                .all(|(key, wanted)| covers(&live[key], wanted)),
            _ => wanted.is_null() || live == wanted,
        }
    }
    live.filter(|live| covers(live, &object))
        .cloned()
        .unwrap_or(object)
}

/// Adds a probe pod for each Deployment that gets new images, or says why none can run.
pub async fn probes(api: &Api, plan: &mut Plan, found: &mut Vec<Finding>) -> Result<()> {
    let has_new_images = |target: &Value, live: Option<&Value>| {
        live.is_none_or(|live| !probe::images(target).is_subset(&probe::images(live)))
    };
    for write in plan.writes.iter().filter(|it| {
        it.target.kind() == "Deployment" && has_new_images(&it.target, it.live.as_ref())
    }) {
        let namespace = &write.address.namespace;
        // The account may bring pull secrets. If it is new too, the old pods' is the nearest thing.
        let mut account = None;
        for deployment in write.live.iter().chain([&write.target]) {
            let name = deployment.text(&["spec", "template", "spec", "serviceAccountName"]);
            if !name.is_empty()
                && api
                    .get(
                        &Address::core("serviceaccounts")
                            .within(namespace)
                            .named(name),
                    )
                    .await?
                    .is_some()
            {
                account = Some(name);
            }
        }
        // An account that the target brings or changes does not have its pull secrets yet.
        let own = write
            .target
            .text(&["spec", "template", "spec", "serviceAccountName"]);
        let is_own = |object: &&Value| {
            (object.kind(), object.namespace(), object.name()) == ("ServiceAccount", namespace, own)
        };
        let coming = plan.writes.iter().map(|write| &write.target).find(is_own);
        let pod = probe::pod(
            &write.target,
            account,
            coming.map_or(&[], |account| account.list(&["imagePullSecrets"])),
        );
        let nodes = api
            .pages(
                &Address::core("nodes"),
                Query {
                    page_size: 1,
                    ..Query::ALL.metadata()
                },
            )
            .next()
            .await;
        let obstacle = match api
            .dry()
            .create(&Address::core("pods").within(namespace), &pod)
            .await
        {
            _ if nodes.is_ok_and(|page| page.is_none_or(|nodes| nodes.is_empty())) => {
                Some("the cluster has no nodes".to_owned())
            }
            // A left-over probe is replaced, and a new namespace is made first.
            Err(error) if matches!(error.code(), Some(404 | 409)) => None,
            Err(error) if error.is_transient() => return Err(Failure::from(error)),
            answer => answer.err().map(|error| error.cause.to_string()),
        };
        match obstacle {
            Some(cause) => {
                let message = format!(
                    "gets images that can't be proved to pull, since no probe pod can run: {cause}"
                );
                found.push(
                    Finding::new(&findings::IMAGE_UNPROVED, message)
                        .at(None, &write.target.title()),
                );
            }
            None => plan.probes.push(pod),
        }
    }
    Ok(())
}

/// A finding for each of these rights that the user lacks.
pub async fn lacking_rights(api: &Api, rights: &[(&str, Address)]) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for (verb, address) in rights {
        if !survey::may(api, verb, address).await? {
            found.push(Finding::new(
                &findings::RIGHT_LACKING,
                format!("you may not {verb} {address}"),
            ));
        }
    }
    Ok(found)
}
