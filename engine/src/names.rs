//! The names that the plugin, the webhook and `manifests/` agree on.

use crate::address::Address;

/// Our namespace, which holds the webhook, the lock and the journals. Also our field manager.
pub const NAMESPACE: &str = "kubectl-flink";
/// The webhook's Deployment, Service and Secret.
pub const WEBHOOK: &str = "flink-webhook";
/// On the parts of a journal: their run.
pub const RUN: &str = "kubectl-flink.dev/run";
/// On a job that we stopped: what is needed to prove the stop and to undo it.
pub const STOPPED: &str = "kubectl-flink.dev/stopped";
/// On the colour that a rollout retired: the live one.
pub const RETIRED: &str = "kubectl-flink.dev/retired-for";
/// On both colours: the name of the job that they stand for.
pub const JOB: &str = "kubectl-flink.dev/job";
/// On an object that a run has created anew: that run's try.
pub const CREATED_BY: &str = "kubectl-flink.dev/created-by";
/// Where client-side apply records the last manifest.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The key of the rules file in its ConfigMap.
pub const RULES_KEY: &str = "rules.yaml";

/// The ConfigMap that holds the webhook's rules file.
pub fn rules_file() -> Address {
    Address::core("configmaps")
        .within(NAMESPACE)
        .named("flink-webhook-rules")
}

/// The MutatingWebhookConfiguration.
pub fn mutating_configuration() -> Address {
    Address {
        plural: "mutatingwebhookconfigurations".to_owned(),
        ..guard_configuration()
    }
}

/// The Lease that a run holds which changes an installation.
pub fn lock() -> Address {
    Address::new("coordination.k8s.io/v1", "leases")
        .within(NAMESPACE)
        .named("run")
}

/// The Lease that a run holds which changes only the job with this `namespace/name`.
pub fn job_lock(job: &str) -> Address {
    lock().named(&format!("job-{}", crate::object::digest(&job.into())))
}

/// The webhook's Service.
pub fn webhook_service() -> Address {
    Address::core("services").within(NAMESPACE).named(WEBHOOK)
}

/// The path below which the API server passes requests on to the webhook's Service.
pub fn webhook_proxy() -> String {
    format!(
        "{}/proxy",
        webhook_service()
            .named(&format!("https:{WEBHOOK}:443"))
            .url()
    )
}

/// The ValidatingWebhookConfiguration.
pub fn guard_configuration() -> Address {
    Address::new(
        "admissionregistration.k8s.io/v1",
        "validatingwebhookconfigurations",
    )
    .named(NAMESPACE)
}

/// `false` on a job whose changes are not to be rehearsed.
pub const REHEARSE: &str = "kubectl-flink.dev/rehearse";

/// On a job: the digest of the move to Flink 2 that a rehearsal has cleared.
pub const CLEARED: &str = "kubectl-flink.dev/cleared";
