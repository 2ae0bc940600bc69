//! What a plan must do about operators, beyond writing their Deployments.

use std::collections::BTreeSet;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::family::{Family, Job, Move, Operator};
use flink_engine::object::Object;
use flink_engine::ownership::Installers;
use flink_engine::plan::{Aim, Migration, Write, probe};
use serde_json::Value;

use crate::failure::Result;

fn write_of<'a>(writes: &'a [Write], operator: &Operator) -> Option<&'a Write> {
    writes
        .iter()
        .find(|write| write.address == operator.address)
}

/// The installed operators that must be ready afterwards: those of the target, or without any all that use its CRDs.
pub fn concerned(installed: &[Operator], moves: &[Move], writes: &[Write]) -> Vec<Address> {
    let is_concerned = |operator: &&Operator| {
        let change = moves.iter().find(|change| change.family == operator.family);
        change.is_some_and(|change| !change.moves_operator || write_of(writes, operator).is_some())
    };
    installed
        .iter()
        .filter(is_concerned)
        .map(|operator| operator.address.clone())
        .collect()
}

/// The operators that keep their image while a CRD comes that they look for when they start, each with that CRD.
pub fn stale(installed: &[Operator], writes: &[Write]) -> Vec<(Address, Address)> {
    let lacked_by = |operator: &Operator| {
        let is_needed = |write: &&Write| {
            let spec = &write.target["spec"];
            spec["group"] == operator.family.group()
                && operator.needs_at_start(spec.text(&["names", "kind"]))
        };
        let mut new_crds = writes
            .iter()
            .filter(|write| write.live.is_none() && is_crd(&write.target));
        let crd = new_crds.rfind(is_needed)?;
        Some((operator.address.clone(), crd.address.clone()))
    };
    let keeps_image = |operator: &&Operator| {
        write_of(writes, operator)
            .is_none_or(|write| probe::images(&write.target).contains(operator.image.as_str()))
    };
    installed
        .iter()
        .filter(keeps_image)
        .filter(|operator| operator.replicas > 0)
        .filter_map(lacked_by)
        .collect()
}

fn storage(crd: &Value) -> Option<&str> {
    crd.list(&["spec", "versions"])
        .iter()
        .find(|version| version["storage"] == true)?["name"]
        .as_str()
}

/// The versions that operators' webhooks must ask for, where we go on converting from another.
pub fn aims(writes: &[Write], migrations: &[Migration]) -> Vec<Aim> {
    let aim = |(index, write): (usize, &Write)| {
        let spec = &write.target["spec"];
        let family = Family::of_group(spec.text(&["group"]))?;
        let serves_another = match migrations.iter().find(|migration| migration.write == index) {
            Some(migration) => migration
                .accepted()
                .into_iter()
                .any(|old| storage(old) != storage(&write.target)),
            None => {
                write.shipped.is_some()
                    && write.live.as_ref()?["spec"]["conversion"]["strategy"] == "Webhook"
            }
        };
        let version = storage(&write.target)?.to_owned();
        serves_another.then(|| Aim {
            group: family.group().to_owned(),
            version,
        })
    };
    writes.iter().enumerate().filter_map(aim).collect()
}

/// The UIDs of the jobs that another operator runs than those `coming`, whose hazards therefore don't hit them.
pub fn set_bystanders_apart(jobs: &mut [Job], coming: &[Operator]) -> BTreeSet<String> {
    let mut bystanders = BTreeSet::new();
    for job in jobs {
        let changes_family = coming
            .iter()
            .any(|operator| operator.family == job.kind.family());
        let stays = |own: &Address| coming.iter().all(|operator| operator.address != *own);
        if changes_family && job.operator.as_ref().is_some_and(stays) {
            job.exposed_to.clear();
            bystanders.insert(job.uid.clone());
        }
    }
    bystanders
}

/// Writes for the webhook configurations that must be aimed and that the target does not have, such as an earlier
/// release's. As writes of the plan, a rollback takes them back.
pub async fn unshipped_hooks(
    api: &Api,
    writes: &[Write],
    aims: &[Aim],
    installers: &Installers,
) -> Result<Vec<Write>> {
    let mut unshipped = Vec::new();
    for collection in Address::webhook_configurations()
        .into_iter()
        .filter(|_| !aims.is_empty())
    {
        for live in api.list(&collection, Query::ALL).await? {
            let (address, manifest) = (
                collection.clone().named(live.name()),
                installers.manifest_of(&live),
            );
            let mut target = manifest.clone();
            aims.iter().for_each(|aim| aim.apply(&mut target));
            if target != manifest && writes.iter().all(|write| write.address != address) {
                unshipped.push(Write::new(address, target, Some(live)));
            }
        }
    }
    Ok(unshipped)
}
