//! The names that the plugin, the webhook and `manifests/` agree on.

use crate::address::Address;

/// Our namespace, which holds the webhook, the lock and the journals. Also our field manager.
pub const NAMESPACE: &str = "kubectl-flink";
/// The webhook's Deployment, Service and Secret.
pub const WEBHOOK: &str = "flink-webhook";
/// On an object: the holder of the Lease whose approved plan makes this write. On a journal: its run.
pub const RUN: &str = "kubectl-flink.dev/run";
/// On a job that we stopped: what is needed to prove the stop and to undo it.
pub const STOPPED: &str = "kubectl-flink.dev/stopped";

/// The Lease that a run holds.
pub fn lock() -> Address {
    Address::new("coordination.k8s.io/v1", "leases").within(NAMESPACE).named("run")
}

/// The webhook's Service.
pub fn webhook_service() -> Address {
    Address::core("services").within(NAMESPACE).named(WEBHOOK)
}

/// The path below which the API server passes requests on to the webhook's Service.
pub fn webhook_proxy() -> String {
    format!("{}/proxy", webhook_service().named(&format!("https:{WEBHOOK}:443")).url())
}

/// The ValidatingWebhookConfiguration.
pub fn guard_configuration() -> Address {
    Address::new("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations").named(NAMESPACE)
}
