//! Writes of CRDs. Whether they do harm depends on the stored objects, which the caller lists.

use super::Request;
use crate::catalogue::*;
use crate::crd::{CONVERTING, Crd};
use crate::object::Object;
use crate::report::{Finding, Severity, Verdict, rules};
use crate::rules::Rules;
use crate::schema::Budget;
use crate::verdict::{Judge, Means};

/// What it takes to decide on a write of a CRD.
pub enum Concern {
    /// Nothing: no object can be harmed.
    None,
    /// This finding holds if the CRD has any object.
    IfAnyObject(Box<Finding>),
    /// Each object must be examined under the new CRD.
    EachObject(Box<Crd>),
}

/// Looks at the two CRDs alone. Whoever applies a CRD directly converts nothing, so no rules count here.
/// Past `budget`, the objects decide.
pub fn concern(request: &Request, old: &Crd, budget: &Budget) -> Concern {
    let (was, is) = (&request.old_object, &request.object);
    let if_any = |finding| Concern::IfAnyObject(Box::new(finding));
    if request.is_delete() {
        return if_any(Finding::new(
            &CRD_IN_USE,
            "deleting the CRD deletes all its objects, and cancels their jobs",
        ));
    }
    if request.sub_resource.as_deref() == Some("status") {
        let kept = is.texts(&["status", "storedVersions"]);
        let trims = was
            .texts(&["status", "storedVersions"])
            .iter()
            .any(|version| !kept.contains(version));
        let finding = at(
            &STORED_VERSION_TRIMMED,
            ".status.storedVersions",
            "loses a version at which objects may still be stored",
        );
        return if trims {
            if_any(finding)
        } else {
            Concern::None
        };
    }
    let address = |crd: &serde_json::Value| {
        let address = crd.at(&["spec", "conversion", "webhook", "clientConfig"]);
        (address["url"].clone(), address["service"].clone())
    };
    if !was.label(CONVERTING).is_empty() && old.converts_by_webhook && address(was) != address(is) {
        return if_any(at(
            &CONVERSION_STRIPPED,
            ".spec.conversion",
            "is still needed: without it, an old manifest loses its renamed fields",
        ));
    }
    let Ok(new) = Crd::within(is, budget) else {
        return if_any(Finding::new(
            &CRD_HARMS_OBJECTS,
            "the new CRD can't be read, so harm to stored objects can't be ruled out",
        ));
    };
    let findings = Judge::new(old, &new, &Rules::default(), Means::default())
        .within(budget)
        .compare();
    match (
        Verdict::of(&findings),
        findings
            .iter()
            .find(|it| it.is_about_conversion() || it.is(&rules::STATUS_REMOVED)),
    ) {
        (Verdict::Compatible, _) => Concern::None,
        (_, Some(finding)) => if_any(harm(finding.clone())),
        _ => Concern::EachObject(Box::new(new)),
    }
}

/// The harm that replacing `old` with `new` does to these objects, which were all read at one version.
pub fn harms(
    old: &Crd,
    new: &Crd,
    objects: Vec<serde_json::Value>,
    budget: &Budget,
) -> Vec<Finding> {
    let no_rules = Rules::default();
    let judge = Judge::new(old, new, &no_rules, Means::default()).within(budget);
    let is_main_view = objects.first().map(Object::version) == old.version_to_read();
    let findings = if is_main_view {
        judge.examine(objects).findings
    } else {
        judge.losses(objects)
    };
    findings
        .into_iter()
        .filter(|finding| finding.severity == Severity::Error)
        .map(harm)
        .collect()
}

fn harm(finding: Finding) -> Finding {
    Finding {
        rule: CRD_HARMS_OBJECTS.name.to_owned(),
        fix: CRD_HARMS_OBJECTS.fix.to_owned(),
        ..finding
    }
}

/// The finding for a write whose objects could not be looked at, with the cause.
pub fn unseen(request: &Request, cause: &str) -> Finding {
    let rule = if request.is_delete() {
        &CRD_IN_USE
    } else {
        &CRD_HARMS_OBJECTS
    };
    Finding::new(
        rule,
        format!("this write may harm stored objects, and {cause}"),
    )
}
