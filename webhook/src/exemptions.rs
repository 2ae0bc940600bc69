//! Who and what the guard never stops. These look-ups happen only for a write that would be denied.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::Operator;
use flink_engine::guard::hooks::COLLECTORS;
use flink_engine::guard::{MODE, Request};
use flink_engine::names;
use flink_engine::object::Object;

use crate::state::State;

pub enum Exemption {
    /// The write of an approved plan, an operator or a garbage collector, or one in a Namespace that is going.
    Own,
    /// Denials are only warnings here.
    Audit,
}

pub async fn of(state: &State, request: &Request, api: Option<&Api>) -> Option<Exemption> {
    if COLLECTORS.contains(&request.user()) || is_run(request, api).await {
        return Some(Exemption::Own);
    }
    let mut namespace = request.subject().clone();
    if let Some(api) = api {
        if !namespace.namespace().is_empty() {
            let address = Address::core("namespaces").named(namespace.namespace());
            namespace = api.get(&address).await.ok().flatten().unwrap_or_default();
        }
        if (namespace.kind() == "Namespace" && namespace["status"]["phase"] == "Terminating")
            || is_operator(request, api).await
        {
            return Some(Exemption::Own);
        }
    }
    (state.audit || (namespace.kind() == "Namespace" && namespace.label(MODE) == "audit"))
        .then_some(Exemption::Audit)
}

/// Whether the plugin writes while a run holds the installation's Lease or the job's. Its dry runs come before that and store nothing.
/// A server that can't look has only the write's word.
pub async fn is_run(request: &Request, api: Option<&Api>) -> bool {
    match api {
        _ if !request.claims_run() => false,
        Some(api) if request.dry_run != Some(true) => {
            let job = request.subject();
            let name = Some(job.annotation(names::JOB)).filter(|name| !name.is_empty());
            let own_lock = names::job_lock(&format!(
                "{}/{}",
                job.namespace(),
                name.unwrap_or(job.name())
            ));
            is_held(api, &names::lock()).await || is_held(api, &own_lock).await
        }
        _ => true,
    }
}

async fn is_held(api: &Api, lock: &Address) -> bool {
    /// How far apart the plugin's clock and ours may be, in seconds.
    const SKEW: i64 = 60;
    let lease = api.read(lock).await.ok().flatten();
    lease.is_some_and(|lease| flink_api::is_held(&lease, SKEW))
}

async fn is_operator(request: &Request, api: &Api) -> bool {
    let Some((namespace, account)) = request
        .user()
        .strip_prefix("system:serviceaccount:")
        .and_then(|it| it.split_once(':'))
    else {
        return false;
    };
    let deployments = api
        .list(&Address::deployments().within(namespace), Query::ALL)
        .await
        .unwrap_or_default();
    deployments
        .iter()
        .filter_map(Operator::of)
        .any(|operator| operator.service_account == account)
}
