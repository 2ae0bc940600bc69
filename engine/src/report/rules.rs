//! The kinds of finding that need no knowledge of an operator.

use super::{Effect, Rule, Severity};

const fn breaking(name: &'static str, effect: Effect, fix: &'static str) -> Rule {
    Rule {
        name,
        effect: Some(effect),
        severity: Severity::Error,
        fix,
    }
}

pub(crate) const fn error(name: &'static str, fix: &'static str) -> Rule {
    Rule {
        name,
        effect: None,
        severity: Severity::Error,
        fix,
    }
}

pub(crate) const fn warning(name: &'static str, fix: &'static str) -> Rule {
    Rule {
        name,
        effect: None,
        severity: Severity::Warning,
        fix,
    }
}

/// The API server won't take the new CRD.
pub const REFUSED_CRD: Rule = breaking(
    "refused-crd",
    Effect::RefusedCrd,
    "Correct the new CRD, or keep in it what can't be changed or removed.",
);
/// An object is refused on create.
pub const REJECTED: Rule = breaking(
    "rejected",
    Effect::Rejected,
    "Give the field a value that both CRDs accept before you upgrade.",
);
/// An object loses a field.
pub const PRUNED: Rule = breaking(
    "pruned",
    Effect::Pruned,
    "Move or remove the field before you upgrade; the next write erases it for good.",
);
/// An object reads back differently.
pub const CHANGED: Rule = breaking(
    "changed",
    Effect::Changed,
    "Set the field explicitly in your manifests.",
);
/// An object's version goes away.
pub const UNSERVED: Rule = breaking(
    "unserved",
    Effect::Unserved,
    "Move manifests and clients to a version that stays, or keep this one served.",
);

/// The status subresource goes away.
pub const STATUS_REMOVED: Rule = breaking(
    "status-removed",
    Effect::Rejected,
    "Keep the subresource, or make sure that nothing writes to it and waive this finding.",
);
/// The new release has no such CRD.
pub const CRD_DROPPED: Rule = breaking(
    "crd-dropped",
    Effect::Unserved,
    "An upgrade leaves it in place. Make sure that no other tool prunes it, then waive this finding.",
);

/// Neither a proof nor a witness was found.
pub const UNKNOWN: Rule = error(
    "unknown",
    "Check your own objects with --objects or -f, or waive this finding.",
);
/// A demand of the new CRD can't be evaluated on an object.
pub const NOT_CHECKED: Rule = error(
    "not-checked",
    "Try the object on a test cluster that has the new CRD, then waive this finding.",
);
/// Only the API server can tell whether it takes the new CRD.
pub const MAY_BE_REFUSED: Rule = error(
    "may-be-refused",
    "Ask the API server: kubectl flink check -f NEW.",
);
/// Somebody else's conversion webhook decides what becomes of objects.
pub const UNKNOWN_CONVERSION: Rule = error(
    "unknown-conversion",
    "Make sure that the webhook converts without loss, then waive this finding.",
);
/// Somebody else's conversion webhook goes, and only the cluster can show what it did.
pub const CONVERSION_DROPPED: Rule = error(
    "conversion-dropped",
    "Keep the conversion stanza, or have kubectl flink check -f NEW compare what the webhook does.",
);
/// The rules that make a verdict `unknown`.
pub const UNDECIDED: [&Rule; 5] = [
    &UNKNOWN,
    &NOT_CHECKED,
    &MAY_BE_REFUSED,
    &UNKNOWN_CONVERSION,
    &CONVERSION_DROPPED,
];

/// What a conversion must put aside is too large for annotations.
pub const STASH_TOO_LARGE: Rule = error(
    "stash-too-large",
    "Remove large annotations, or fields that the new CRD doesn't have.",
);
/// Conversion rules cover a breaking change.
pub const CONVERTED: Rule = warning(
    "converted",
    "The upgrade converts stored objects. Update your manifests with kubectl flink convert.",
);
/// An object is invalid under both CRDs.
pub const ALREADY_INVALID: Rule = warning(
    "already-invalid",
    "Correct the object: as it is, it could not be restored from a backup.",
);
/// A demand that both CRDs make can't be evaluated on an object.
pub const STILL_NOT_CHECKED: Rule = warning("still-not-checked", "Nothing: the demand is not new.");
/// A field gets a default where it had none.
pub const FIRST_DEFAULT: Rule = warning(
    "first-default",
    "Set the field explicitly if the default is not what you want.",
);
/// A new rule restricts updates.
pub const TRANSITION_RULE: Rule = warning(
    "transition-rule",
    "Check that the edits you make still pass this rule.",
);
/// Server-side apply merges a field differently.
pub const APPLY_SEMANTICS: Rule = warning(
    "apply-semantics",
    "Look for conflicts if several tools write this field.",
);
/// An integer becomes an int32.
pub const NARROWER_FORMAT: Rule = warning("narrower-format", "Keep the value below 2^31.");
/// A subresource or field selector goes away or moves.
pub const ENDPOINT_CHANGED: Rule = warning(
    "endpoint-changed",
    "Check the operator, autoscalers and scripts that use it.",
);
/// A short name or category goes away.
pub const NAME_REMOVED: Rule = warning("name-removed", "Use the full resource name in scripts.");
/// Another version becomes the storage version.
pub const STORAGE_MOVED: Rule = warning(
    "storage-moved",
    "Keep both versions in any CRD that you install later.",
);
/// The conversion strategy changes.
pub const CONVERSION_CHANGED: Rule = warning(
    "conversion-changed",
    "With several versions, make sure that the webhook runs.",
);
/// A waiver matches no finding.
pub const UNUSED_WAIVER: Rule = warning("unused-waiver", "Remove the waiver, or correct it.");
