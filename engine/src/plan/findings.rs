//! What can be wrong with a plan, beyond CRDs and releases.

use super::Migration;
use crate::family::{Move, Operator, Side, Span};
use crate::report::rules::{error, warning};
use crate::report::{Finding, Rule};

/// The target holds an object of a kind that the cluster doesn't have.
pub const KIND_UNKNOWN: Rule = error(
    "kind-unknown",
    "Install what provides the kind, or take the object out of the target.",
);
/// The API server refuses a write.
pub const WRITE_REFUSED: Rule = error("write-refused", "Correct the manifest.");
/// Something refuses any write of an object that must be rewritten.
pub const REWRITE_REFUSED: Rule = error(
    "rewrite-refused",
    "Mend that webhook or policy, or have it let these objects pass.",
);
/// A quota would run out while something is down.
pub const JOURNAL_QUOTA: Rule = error(
    "journal-quota",
    "Raise the quota, or delete the Secrets of old runs.",
);
/// The target puts objects into a namespace that neither it nor the cluster has.
pub const NAMESPACE_MISSING: Rule = error(
    "namespace-missing",
    "Create it, or render the target for the operator's namespace.",
);
/// The user may not do something that the plan needs.
pub const RIGHT_LACKING: Rule = warning(
    "right-lacking",
    "Have someone with this right run the plan. manifests/roles has a role for it.",
);
/// No probe pod can run.
pub const IMAGE_UNPROVED: Rule = warning(
    "image-unproved",
    "Check the image yourself. If it can't be pulled, the upgrade is rolled back.",
);
/// A GitOps tool would undo the plan's writes.
pub const SELF_HEAL: Rule = error(
    "self-heal",
    "Turn its self-heal off or suspend it for the upgrade; or, if no job restarts or is converted, use --prepare and --verify.",
);
/// A rollback leaves a newer CRD in place.
pub const CRD_KEPT: Rule = warning(
    "crd-kept",
    "Nothing: the earlier operator runs under the newer CRD.",
);
/// The webhook knows a conversion that the plugin doesn't.
pub const RULES_MISSING: Rule = error(
    "rules-missing",
    "Pass the webhook's rules file with --rules.",
);
/// Objects would be rewritten while someone else converts them.
pub const FOREIGN_CONVERSION: Rule = error(
    "foreign-conversion",
    "Migrate the objects with that webhook's own procedure.",
);
/// Old manifests go on applying.
pub const OLD_MANIFESTS_CONVERTED: Rule = warning(
    "old-manifests",
    "GitOps tools will show them as out of sync. Update them with kubectl flink convert, then run kubectl flink retire.",
);
/// Old manifests stop applying.
pub const OLD_MANIFESTS_END: Rule = warning(
    "old-manifests",
    "Update them with kubectl flink convert. With the webhook installed, they would go on applying.",
);
const OPERATOR_DOWN: Rule = warning(
    "operator-down",
    "Look at its pods. A run fails unless it is ready afterwards.",
);
const SECOND_OPERATOR: Rule = error(
    "second-operator",
    "Render the target with the installed operator's name and namespace.",
);
const OPERATOR_LEFT_BEHIND: Rule = error(
    "operator-left-behind",
    "Upgrade every operator that shares these CRDs in one run. With Helm, move all but the last with -- --skip-crds.",
);

/// What is wrong with the operators that will share the CRDs afterwards.
pub fn about_operators(
    moves: &[Move],
    before: &Side<'_>,
    target: &Side<'_>,
    migrations: &[Migration],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let is_in = |side: &Side<'_>, operator: &Operator| {
        side.operators
            .iter()
            .any(|it| it.address == operator.address)
    };
    for change in moves {
        let staying: Vec<_> = before
            .operators
            .iter()
            .filter(|it| it.family == change.family && !is_in(target, it))
            .collect();
        let added = target
            .operators
            .iter()
            .find(|it| it.family == change.family && !is_in(before, it));
        if let Some((added, staying)) = added.zip(staying.first()) {
            let message = format!(
                "would be created beside {}, and both would act on the same jobs",
                staying.address
            );
            findings
                .push(Finding::new(&SECOND_OPERATOR, message).at(None, &added.address.to_string()));
        }
        let down = before
            .operators
            .iter()
            .filter(|it| it.family == change.family && it.ready == 0 && it.replicas > 0);
        findings.extend(down.map(|it| {
            Finding::new(&OPERATOR_DOWN, "has no ready pod now").at(None, &it.address.to_string())
        }));
        let rewrites = migrations
            .iter()
            .any(|it| it.needs_operator_down && it.route.crd.ends_with(change.family.group()));
        let new_shape = change
            .family
            .fingerprint(target.crds.iter().copied())
            .unwrap_or(change.to);
        for operator in staying.iter().filter(|it| {
            rewrites && it.release.and_then(|it| Span::only(it).lies_in(new_shape)) != Some(true)
        }) {
            let finding = Finding::new(
                &OPERATOR_LEFT_BEHIND,
                "stays as it is, and would misread the converted objects",
            );
            findings.push(finding.at(None, &operator.address.to_string()));
        }
    }
    findings
}
