//! The findings of a CRD change for given objects.

use std::collections::BTreeSet;

use serde_json::Value;

use super::change::Change;
use super::harm::Damage;
use super::loss;
use super::whole::unserved;
use crate::crd::Crd;
use crate::object::{Object, remove, set};
use crate::report::{Finding, Findings, rules};
use crate::schema::{Budget, Exhausted};

/// Prunes, defaults and validates each object as on create, and names every one that fares worse under `new`.
/// Objects that were `converted` count as they are: `old` only approximates what a conversion makes.
pub(super) fn examine(
    old: &Crd,
    new: &Crd,
    objects: Vec<Value>,
    converted: bool,
    budget: &Budget,
) -> Vec<Finding> {
    let mut findings = Findings::default();
    for mut object in objects {
        if budget.is_cancelled() {
            let finding = Finding::new(
                &rules::NOT_CHECKED,
                format!("was not checked: {}", Exhausted::Time),
            );
            findings.add(finding.about(&old.name).hitting(&object.id(), None));
            continue;
        }
        let managers = remove(&mut object, &["metadata", "managedFields"]).unwrap_or_default();
        // A manifest may leave the name to the API server.
        if object.name().is_empty() {
            let generated = format!("{}generated", object.text(&["metadata", "generateName"]));
            set(&mut object, &["metadata", "name"], generated);
        }
        let (id, own_version) = (object.id(), object.version().to_owned());
        // That its version goes may be waived, and says nothing of its fields.
        if !converted && new.served(&own_version).is_none() {
            findings.extend(loss::in_place(old, new, &object));
        }
        // Whoever wrote the object at another version will do so again.
        let written_at = managers
            .list(&[])
            .iter()
            .map(Object::version)
            .filter(|version| old.served(version).is_some());
        for version in written_at
            .chain([own_version.as_str()])
            .collect::<BTreeSet<_>>()
        {
            let mut add = |mut finding: Finding, field: Option<String>| {
                finding.version = Some(version.to_owned());
                findings.add(finding.about(&old.name).hitting(&id, field));
            };
            let change = match (old.served(version), new.served(version)) {
                (Some(_), None) => Err(unserved(version)),
                (None, None) => Err(Finding::new(
                    &rules::NOT_CHECKED,
                    format!("was not checked: neither CRD serves {version}"),
                )),
                // In this shape, only the conversion webhook has seen the object.
                _ if version != own_version && old.converts_by_webhook => continue,
                (Some(was), Some(is)) => Ok(Change {
                    old,
                    new,
                    was,
                    is,
                    stored: &old.stored_versions,
                    converted,
                }),
                (None, Some(is)) => Ok(Change {
                    old: new,
                    new,
                    was: is,
                    is,
                    stored: &[],
                    converted: true,
                }),
            };
            let change = match change {
                Ok(change) => change,
                Err(finding) => {
                    add(finding, None);
                    continue;
                }
            };
            set(&mut object, &["apiVersion"], old.api_version(version));
            for effect in change.try_object(&object, None).effects {
                if !matches!(effect.damage, Damage::Unproved(_)) {
                    add(change.finding(&effect), Some(effect.path.to_string()));
                }
            }
        }
    }
    findings.into()
}
