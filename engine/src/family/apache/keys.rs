//! The operator's own settings that a job can have. Flink never sees them.

pub(crate) const SAVEPOINT_FORMAT: [&str; 1] = ["kubernetes.operator.savepoint.format.type"];
/// Despite its name, it holds for every stop with a savepoint.
pub(crate) const DRAIN: [&str; 1] = ["kubernetes.operator.job.drain-on-savepoint-deletion"];
pub(crate) const SNAPSHOTS: [&str; 1] = ["kubernetes.operator.snapshot.resource.enabled"];
pub(crate) const AUTOSCALER: [&str; 2] = [
    "job.autoscaler.enabled",
    "kubernetes.operator.job.autoscaler.enabled",
];

pub(crate) const ALL: [&[&str]; 4] = [&SAVEPOINT_FORMAT, &DRAIN, &SNAPSHOTS, &AUTOSCALER];

/// Flink's key under which the autoscaler puts its choice into the record of the spec.
pub(crate) const PARALLELISM_OVERRIDES: &str = "pipeline.jobvertex-parallelism-overrides";
