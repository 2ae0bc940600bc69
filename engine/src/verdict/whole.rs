//! What a change does to the CRD as a whole: whether the API server takes it, and which endpoints stay.

use serde_json::Value;

use super::probe::{Interest, explore};
use super::proofs::Proofs;
use crate::crd::{Crd, Version};
use crate::object::set;
use crate::report::{Finding, rules};
use crate::schema::{Budget, Refusal, Type};

/// `stored` names the versions that objects in etcd may have.
pub(super) fn refusals(old: &Crd, new: &Crd, stored: &[String], budget: &Budget) -> Vec<Finding> {
    /// Each is compared with all that the old CRD had.
    const MAX_REFUSALS: usize = 2_000;
    // The API server has taken the old CRD, so what that had is no reason.
    let is_known = |refusal: &Refusal| {
        old.refusals
            .iter()
            .take(MAX_REFUSALS)
            .any(|(_, had)| refusal.is_no_worse_than(had))
    };
    let unknown = new
        .refusals
        .iter()
        .filter(|(_, refusal)| !is_known(refusal));
    let mut refusals: Vec<_> = unknown.take(MAX_REFUSALS).cloned().collect();
    let fixed = [
        (old.namespaced != new.namespaced, "scope"),
        (old.kind != new.kind, "kind"),
        (old.name != new.name, "name"),
    ];
    for (_, what) in fixed.into_iter().filter(|(changed, _)| *changed) {
        refusals.push((
            None,
            Refusal::certain("", format!("its {what} can't change")),
        ));
    }
    for version in stored.iter().filter(|name| !new.has_version(name)) {
        let reason = format!("it drops version {version}, at which objects may be stored");
        refusals.push((Some(version.clone()), Refusal::certain("", reason)));
    }
    let is_refused = refusals.iter().any(|(_, refusal)| refusal.certain);
    let witness = is_refused.then(|| any_object(old, budget)).flatten();
    let describe = |(version, refusal): (Option<String>, Refusal)| {
        let finding = if refusal.certain {
            let message = format!("the API server refuses this CRD: {}", refusal.reason);
            Finding::new(&rules::REFUSED_CRD, message).shown_by(kept(witness.as_ref(), budget))
        } else {
            let message = format!("the API server may refuse this CRD: {}", refusal.reason);
            Finding::new(&rules::MAY_BE_REFUSED, message)
        };
        finding.at(version.as_deref(), &refusal.path)
    };
    refusals.into_iter().map(describe).collect()
}

/// A copy of `witness` for a finding, if there is room for it.
pub(super) fn kept(witness: Option<&Value>, budget: &Budget) -> Option<Value> {
    witness
        .filter(|it| budget.hold(crate::schema::budget::weight(it)))
        .cloned()
}

/// The finding for a CRD that the new release lacks.
pub fn dropped(old: &Crd) -> Finding {
    let finding = Finding::new(&rules::CRD_DROPPED, "is not in the new release");
    finding
        .about(&old.name)
        .shown_by(any_object(old, &Budget::default()))
}

pub(super) fn unserved(version: &str) -> Finding {
    Finding::new(
        &rules::UNSERVED,
        format!("version {version} is no longer served"),
    )
}

/// Without the subresource, the operator has nowhere to write, and a create no longer ignores the status.
pub(super) fn status_removed(was: &Version, is: &Version, budget: &Budget) -> Option<Finding> {
    if !was.has_status || is.has_status {
        return None;
    }
    let kind = is
        .schema
        .properties
        .get("status")
        .and_then(|status| status.kind);
    let mut witness = sample(was, budget);
    let message = "its endpoint is no longer served";
    let finding = match (
        kind.filter(|_| was.schema.field("status").is_some()),
        &mut witness,
    ) {
        (Some(kind), Some(witness)) => {
            let misfit = if kind == Type::Boolean {
                Value::from(0)
            } else {
                true.into()
            };
            set(witness, &["status"], misfit);
            let message = format!("{message}, and a create now validates it");
            Finding::new(&rules::STATUS_REMOVED, message)
        }
        _ => Finding {
            effect: rules::UNSERVED.effect,
            ..Finding::new(&rules::STATUS_REMOVED, message)
        },
    };
    Some(finding.at(None, ".status").shown_by(witness))
}

fn any_object(crd: &Crd, budget: &Budget) -> Option<Value> {
    sample(crd.version(crd.version_to_read()?)?, budget)
}

/// A small object that `version` accepts.
pub(super) fn sample(version: &Version, budget: &Budget) -> Option<Value> {
    let schema = &version.schema;
    let found = explore(schema, schema, &Interest::default(), &Proofs::new(budget));
    found.probes.into_iter().next().map(|probe| probe.value)
}
