//! Every rule of the guard, with an example. The documentation is generated from this list.

use serde_json::Value;

use crate::object::Object;
use crate::report::rules::{error, warning};
use crate::report::{Finding, Rule, Severity};

macro_rules! catalogue {
    ($($constant:ident = $severity:ident($name:literal, $fix:expr), $example:literal;)*) => {
        $(
            #[doc = $example]
            pub const $constant: Rule = $severity($name, $fix);
        )*
        /// Every rule, with an edit that it finds.
        pub const ALL: &[(&Rule, &str)] = &[$((&$constant, $example)),*];
    };
}

/// The rules that no annotation overrides.
pub const FIRM: [&str; 3] = [
    PROTECTED_JOB.name,
    PROTECTED_NAMESPACE.name,
    STASH_OVERFLOW.name,
];

const ROLL_OUT: &str = "Make the edit with: kubectl flink rollout -f FILE";

catalogue! {
    STATE_DROPPED = error("state-dropped", "Keep upgradeMode savepoint or last-state."),
        "Changing the image of a stateful job, or suspending or resuming it, with `upgradeMode` left out or `stateless`.";
    STATE_AT_RISK = warning("state-at-risk", "Set upgradeMode back before the next edit if that is not what you want."),
        "Changing only `upgradeMode` from `savepoint` to `stateless`.";
    RESUME_WITHOUT_STATE = error("resume-without-state",
        "Start it with kubectl flink restore JOB --from PATH, or set upgradeMode stateless to start empty."),
        "Resuming, in `savepoint` mode, a job that was suspended as `stateless`.";
    STATE_DIR_MOVED = error("state-dir-moved", ROLL_OUT),
        "Changing `high-availability.storageDir` or the checkpoint directory of a `last-state` job. A warning for a FlinkCluster.";
    MAX_PARALLELISM_CHANGED = error("max-parallelism-changed", "Keep it, or rewrite the savepoint with Flink's State Processor API."),
        "Changing `pipeline.max-parallelism` from 128 to 256 for a job with state.";
    FLINK_VERSION_LOWERED = error("flink-version-lowered", "Start a new job from a savepoint that the older Flink took."),
        "Changing `flinkVersion` from `v1_20` to `v1_19` for a job with state.";
    PARALLELISM_ABOVE_MAX = error("parallelism-above-max", "Keep it within the maximum. If the job sets a higher one itself, make the edit with: kubectl flink rollout -f FILE"),
        "Raising `parallelism` from 1 to 200 for a job with state, whose maximum is 128 unless it sets another.";
    FLINK_2_UNREHEARSED = error("flink-2-unrehearsed", "Pass kubectl flink rehearse -f FILE first, or make the edit with: kubectl flink rollout -f FILE"),
        "Changing `flinkVersion` from `v1_20` to `v2_0` for a job with state, to an image and settings that no rehearsal has cleared.";

    STALE_REDEPLOY = error("stale-redeploy", "Name the savepoint: kubectl flink restore JOB --from PATH"),
        "A new `savepointRedeployNonce` for a running job whose `initialSavepointPath` stays as it was.";
    INITIAL_SAVEPOINT_IGNORED = warning("initial-savepoint-ignored", "To start from it: kubectl flink restore JOB --from PATH"),
        "Changing only `initialSavepointPath` of a job that has been started.";
    STATE_MAY_BE_SKIPPED = warning("state-may-be-skipped", "Set it back to false once the job runs."),
        "Setting `allowNonRestoredState: true`.";
    SESSION_RESTARTED = error("session-restarted", "Stop them with kubectl flink suspend, edit, then kubectl flink resume."),
        "Changing the image of a session cluster that runs stateful FlinkSessionJobs. A warning with HA, and for a FlinkCluster.";
    STATE_VOLUME_CHANGED = error("state-volume-changed",
        "Put the savepoint directory where both specs reach it, then make the edit with: kubectl flink rollout -f FILE"),
        "Pointing the volume that holds `file://` checkpoints, savepoints or HA data at another claim, or removing it.";
    COLOUR_RETIRED = error("colour-retired", "Edit the job with kubectl flink rollout -f FILE, or go back with kubectl flink rollout undo."),
        "Editing the spec of the colour that a blue/green rollout has retired, as applying the job's manifest does.";
    SNAPSHOT_NEEDED = error("snapshot-needed", "Resume the job first, or set spec.savepoint.disposeOnDelete to false."),
        "Deleting a FlinkStateSnapshot that disposes of the savepoint from which a suspended job will resume.";
    TEMPLATE_FIXED = error("template-fixed", ROLL_OUT),
        "Changing `volumeClaimTemplates` or `deploymentType` of a running FlinkCluster, or `podLabels` where its StatefulSets can't be replaced freely.";
    CLAIMS_DELETED = error("claims-deleted", ROLL_OUT),
        "Changing the image of a FlinkCluster whose savepoints are on a volume from `volumeClaimTemplates`. A warning if no state is there.";
    EDIT_REWINDS = error("edit-rewinds", "Remove fromSavepoint in the same edit."),
        "Changing the image of a running FlinkCluster whose `fromSavepoint` is still set.";
    SCALE_WITH_CHANGES = error("scale-with-changes", "Change replicas in an edit of its own."),
        "Changing `taskManager.replicas` and `taskManager.resources` of a FlinkCluster in one edit.";
    CANCEL_WITHOUT_SAVEPOINT = error("cancel-without-savepoint", "Take one first: kubectl flink savepoint JOB --directory DIR"),
        "The annotation `user-control: job-cancel` on a running FlinkCluster without `savepointsDir`.";
    RUNNING_JOB_DELETED = warning("running-job-deleted", "To keep its state, stop a job with kubectl flink suspend first."),
        "Deleting a running job that has state.";
    PROTECTED_JOB = error("protected-job", "Remove the label kubectl-flink.dev/protected first."),
        "Deleting a job with the label `kubectl-flink.dev/protected: \"true\"`.";
    PROTECTED_NAMESPACE = error("protected-namespace", "Remove their label kubectl-flink.dev/protected first."),
        "Deleting a Namespace that holds such a job.";
    TEMPLATE_IMMUTABLE = error("template-immutable", "Create a template with another name."),
        "Changing the body of a combo Template that a rendered Combination names.";
    REFERRER_IMMUTABLE = error("referrer-immutable", "Create an object with another name."),
        "Changing the arguments or the template of a rendered Combination.";
    TEMPLATE_REFERENCED = error("template-referenced", "Delete those first."),
        "Deleting a Template that a Combination names.";
    TEMPLATE_REPLACED = error("template-replaced", "Create it with its earlier content, or under another name."),
        "Creating a Template with other content than a rendered Combination was pinned to.";
    IMMUTABLE_FIELD = error("immutable-field", "Create an object with another name."),
        "Changing a path that the rules file lists under `immutable`.";
    CRD_HARMS_OBJECTS = error("crd-harms-objects", "See kubectl flink check -f FILE, and upgrade with kubectl flink upgrade."),
        "Applying a CRD that would prune or refuse a stored object, or for which that can't be ruled out in time.";
    CRD_IN_USE = error("crd-in-use", "To change it, use kubectl flink upgrade. To remove it, delete its objects first."),
        "Deleting a CRD that has objects.";
    CONVERSION_STRIPPED = error("conversion-stripped", "End conversion with kubectl flink retire."),
        "Replacing a CRD, whose old version we convert, with one that has no conversion stanza.";
    STORED_VERSION_TRIMMED = error("stored-version-trimmed", "Let kubectl flink upgrade rewrite the objects and trim it."),
        "Taking a version out of a CRD's `status.storedVersions` while it has objects.";
    STASH_EDITED = error("stash-edited", "Leave the annotation as it is, or leave it out of the manifest."),
        "Editing the annotation `kubectl-flink.dev/stash` by hand.";
    STASH_OVERFLOW = error("stash-overflow", "Remove large annotations, or end conversion with kubectl flink retire."),
        "Storing an object whose fields, as another version stashes them, exceed the 256 KiB of annotations.";
    OLD_SHAPE = warning("old-shape", "Update the manifest with kubectl flink convert."),
        "Applying, after an upgrade, a manifest with a field name that the upgrade converted.";
    NOT_CONVERTIBLE = error("not-convertible", "Write the field as the new CRD has it."),
        "Applying an old manifest with `\"many\"` in a field that a rule retypes to an integer.";
    NOT_LOOKED_UP = warning("not-looked-up", "Give the webhook credentials for the cluster."),
        "Editing a session cluster while the webhook has no credentials to look for its jobs.";
}

pub(crate) fn at(rule: &Rule, path: &str, consequence: impl Into<String>) -> Finding {
    Finding::new(rule, consequence).at(None, path)
}

pub(crate) fn only_warning(finding: Finding) -> Finding {
    Finding {
        severity: Severity::Warning,
        ..finding
    }
}

/// `finding` about these objects, if there are any.
pub(crate) fn naming<'a>(
    finding: Finding,
    objects: impl Iterator<Item = &'a Value>,
) -> Option<Finding> {
    let finding = objects.fold(finding, |finding, object| {
        finding.hitting(&object.id(), None)
    });
    (!finding.objects.is_empty()).then_some(finding)
}
