//! Reads what is installed.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::Crd;
use flink_engine::family::{Family, Job, Operator};
use flink_engine::gitops::Owner;
use flink_engine::object::Object;
use flink_engine::plan::names_only_jobs;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use serde_json::Value;

use super::discovery::Discovery;
use crate::failure::{Failure, Result};

pub fn compile(crd: &Value) -> Result<Crd> {
    Crd::new(crd)
        .map_err(|error| Failure::cannot(format!("{}: {error}", crd.title()), "Correct the CRD."))
}

/// The jobs in a collection.
pub async fn jobs(api: &Api, collection: &Address, operators: &[Operator]) -> Result<Vec<Job>> {
    let (mut listing, mut jobs) = (api.pages(collection, Query::ALL), Vec::new());
    while let Some(page) = listing.next().await? {
        jobs.extend(
            page.iter()
                .filter_map(|object| Job::under(object, operators)),
        );
    }
    Ok(jobs)
}

/// The installed CRDs of the families that we know, but for those named `except`.
pub async fn family_crds(api: &Api, except: &[&str]) -> Result<Vec<Crd>> {
    let mut crds = Vec::new();
    for crd in api.list(&Address::crds(), Query::ALL.metadata()).await? {
        let is_family = crd
            .name()
            .split_once('.')
            .is_some_and(|(_, group)| Family::of_group(group).is_some());
        if is_family && !except.contains(&crd.name()) {
            crds.extend(
                api.get(&Address::crds().named(crd.name()))
                    .await?
                    .as_ref()
                    .map(compile)
                    .transpose()?,
            );
        }
    }
    Ok(crds)
}

/// The cluster's roles and bindings, or none if the user may not read them.
pub async fn rbac(api: &Api) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for plural in [
        "clusterrolebindings",
        "rolebindings",
        "clusterroles",
        "roles",
    ] {
        match api
            .list(
                &Address::new("rbac.authorization.k8s.io/v1", plural),
                Query::ALL,
            )
            .await
        {
            Err(error) if error.is_forbidden() => return Ok(Vec::new()),
            listed => objects.extend(
                listed?
                    .into_iter()
                    .map(flink_engine::ownership::as_manifest),
            ),
        }
    }
    Ok(objects)
}

/// Those of `owners` that exist and would put back what we change.
pub async fn healing<'a>(
    api: &Api,
    owners: impl IntoIterator<Item = &'a Owner>,
) -> Result<Vec<&'a Owner>> {
    let owners: std::collections::BTreeSet<_> = owners.into_iter().collect();
    let kinds: std::collections::BTreeSet<_> = owners
        .iter()
        .map(|owner| (&owner.group, &owner.kind))
        .collect();
    let mut healing = Vec::new();
    let mut discovery = Discovery::new(api);
    for (group, kind) in kinds {
        let Some(collection) = discovery.collection(group, kind).await? else {
            continue;
        };
        let objects = api.list(&collection, Query::ALL).await?;
        healing.extend(owners.iter().filter(|owner| {
            owner.kind == *kind && objects.iter().any(|object| owner.heals(object))
        }));
    }
    Ok(healing)
}

/// Whether the user may do `verb` there. A subresource follows the plural, after a slash.
pub async fn may(api: &Api, verb: &str, address: &Address) -> Result<bool> {
    let (resource, subresource) = address
        .plural
        .split_once('/')
        .unwrap_or((&address.plural, ""));
    let attributes = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(address.group().to_owned()),
        resource: Some(resource.to_owned()),
        subresource: Some(subresource.to_owned()),
        namespace: Some(address.namespace.clone()),
        name: Some(address.name.clone()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..Default::default()
    };
    let reviews = Address::new("authorization.k8s.io/v1", "selfsubjectaccessreviews");
    let answer = api
        .submit(
            &reviews,
            &SelfSubjectAccessReview {
                spec,
                ..Default::default()
            },
        )
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// The webhook entries of `operators` that refuse writes in `groups` while they are down.
pub async fn closed_hooks(
    api: &Api,
    operators: &[(Address, u64)],
    groups: &[&str],
) -> Result<Vec<(Address, String)>> {
    let is_about_jobs = |rule: &Value| {
        groups
            .iter()
            .any(|group| rule.texts(&["apiGroups"]).contains(group) || names_only_jobs(rule, group))
    };
    let mut hooks = Vec::new();
    for collection in Address::webhook_configurations() {
        for configuration in api.list(&collection, Query::ALL).await? {
            let is_closed = |hook: &&Value| {
                hook["failurePolicy"] == "Fail"
                    && operators.iter().any(|(operator, _)| {
                        hook["clientConfig"]["service"]["namespace"] == operator.namespace
                    })
                    && hook.list(&["rules"]).iter().any(is_about_jobs)
            };
            let names = configuration
                .list(&["webhooks"])
                .iter()
                .filter(is_closed)
                .map(|hook| hook.text(&["name"]).to_owned());
            hooks.extend(names.map(|name| (collection.clone().named(configuration.name()), name)));
        }
    }
    Ok(hooks)
}
