//! The operator's own settings that a job can have. Flink never sees them.

pub(super) const SAVEPOINT_FORMAT: [&str; 1] = ["kubernetes.operator.savepoint.format.type"];
/// Despite its name, it holds for every stop with a savepoint.
pub(super) const DRAIN: [&str; 1] = ["kubernetes.operator.job.drain-on-savepoint-deletion"];
pub(super) const SNAPSHOTS: [&str; 1] = ["kubernetes.operator.snapshot.resource.enabled"];
pub(super) const AUTOSCALER: [&str; 2] = [
    "job.autoscaler.enabled",
    "kubernetes.operator.job.autoscaler.enabled",
];

pub(super) const ALL: [&[&str]; 4] = [&SAVEPOINT_FORMAT, &DRAIN, &SNAPSHOTS, &AUTOSCALER];

/// Flink's key under which the autoscaler puts its choice into the record of the spec.
pub(super) const PARALLELISM_OVERRIDES: &str = "pipeline.jobvertex-parallelism-overrides";

/// How long the JobManager of a job that has ended stays.
pub(super) const MANAGER_TTL: &str = "kubernetes.operator.jm-deployment.shutdown-ttl";
