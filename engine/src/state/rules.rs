//! The kinds of finding of a rehearsal. One about an operator has its ID as its path.

use crate::report::Rule;
use crate::report::rules::{error, warning};

/// The API server or a webhook refuses the new spec.
pub const SPEC_REFUSED: Rule = error("spec-refused", "Correct the manifest.");
/// The new spec is taken for a new object, but not as an edit of the live one.
pub const EDIT_REFUSED: Rule = warning(
    "edit-refused",
    "kubectl apply won't carry this change. Try kubectl flink rollout.",
);
/// An image of the new job can't be pulled.
pub const IMAGE_NOT_PULLED: Rule = error(
    "image-not-pulled",
    "Correct the image's name or the pull secrets.",
);
/// The new job fails before it has a graph.
pub const JOB_NOT_BUILT: Rule = error(
    "job-not-built",
    "Correct the jar, class or arguments. If main() needs a sidecar or the job's labels, waive this finding.",
);
/// The new job's pod does not find the savepoint.
pub const SAVEPOINT_OUT_OF_REACH: Rule = error(
    "savepoint-out-of-reach",
    "Give the new job the volume or the file system plugin that the old one has.",
);
/// The new job's Flink is older than the savepoint's format.
pub const SAVEPOINT_TOO_NEW: Rule = error(
    "savepoint-too-new",
    "Stay on the newer Flink, or start from a savepoint that the older one wrote.",
);
/// State has no operator in the new job.
pub const STATE_UNMAPPED: Rule = error(
    "state-unmapped",
    "Give the operator its earlier uid and place. To give its state up, set allowNonRestoredState. If setUidHash maps it, waive this finding.",
);
/// State has no operator in the new job, which may skip it.
pub const STATE_SKIPPED: Rule = warning(
    "state-skipped",
    "If this state is to be kept, give the operator its earlier uid and unset allowNonRestoredState.",
);
/// An operator is given another maximum parallelism than its state has.
pub const MAX_PARALLELISM_CHANGED: Rule = error(
    "max-parallelism-changed",
    "Set the stored maximum, or none.",
);
/// An operator's parallelism is above the maximum of its state.
pub const PARALLELISM_TOO_HIGH: Rule = error(
    "parallelism-too-high",
    "Keep the parallelism within the maximum.",
);
/// Flink 2 misreads what Flink 1's Kryo wrote.
pub const KRYO_STATE: Rule = error(
    "kryo-state",
    "On Flink 1, first move this state to a POJO, Avro or another type that needs no Kryo.",
);
/// Flink 2 has no serializers for Scala's types.
pub const SCALA_STATE: Rule = error(
    "scala-state",
    "On Flink 1, first move this state to Java types.",
);
/// State goes to Flink 2, and its serializers are unknown.
pub const STATE_UNREAD: Rule = error(
    "state-unread",
    "Remove the cause, or make sure that the state needs neither Kryo nor Scala and waive this finding.",
);
/// Flink 2 ignores a setting.
pub const SETTING_IGNORED: Rule = error(
    "setting-ignored",
    "Remove the setting, and use what replaces it.",
);
/// A job with this setting does not start on Flink 2.
pub const SETTING_REFUSED: Rule = error("setting-refused", "Change the setting.");
/// Flink 1 can't read what Flink 2 writes.
pub const ONE_WAY: Rule = warning(
    "one-way",
    "Keep the last savepoint of Flink 1: it is the only way back.",
);
/// A check could not be made.
pub const NOT_REHEARSED: Rule = warning(
    "not-rehearsed",
    "Remove the cause, or a job that can't restore shows that only after the stop.",
);
