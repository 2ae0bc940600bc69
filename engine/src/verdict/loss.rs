//! What stored objects lose, as each served version shows them. One version shows only what its schema declares.

use serde_json::Value;

use super::harm::{Damage, Trial};
use crate::crd::{Crd, Created, Version};
use crate::object::{Object, remove};
use crate::path::Path;
use crate::report::{Finding, rules};
use crate::schema::Schema;

/// A value that an object had, and no longer has.
pub(crate) struct Loss {
    /// As findings spell it.
    pub spelled: String,
    pub path: Path,
    /// Whether another value stands in its place.
    pub is_changed: bool,
}

impl Loss {
    pub fn finding(&self, crd: &str, version: &str, object: &str) -> Finding {
        let finding = match self.is_changed {
            true => Finding::new(&rules::CHANGED, "reads back with another value"),
            false => Finding::new(&rules::PRUNED, "is dropped"),
        };
        finding
            .about(crd)
            .at(Some(version), &self.spelled)
            .hitting(object, Some(self.path.to_string()))
    }
}

/// `object` without what every version has.
pub(crate) fn content(mut object: Value) -> Value {
    for key in ["apiVersion", "kind", "metadata"] {
        remove(&mut object, &[key]);
    }
    object
}

/// What `before` has under the schema `old`, and `after` lacks under `new`.
pub(crate) fn between(old: &Schema, before: &Value, new: &Schema, after: &Value) -> Vec<Loss> {
    if before == after {
        return Vec::new();
    }
    let [was, is] = [before, after].map(|it| Created {
        object: it.clone(),
        issues: Vec::new(),
    });
    let trial = Trial {
        old,
        new,
        sent: before,
        before: &was,
        after: &is,
        proofs: None,
    };
    let lost = trial
        .harms()
        .into_iter()
        .filter(|harm| harm.damage != Damage::Defaulted);
    lost.map(|harm| Loss {
        spelled: trial.spell(&harm.path),
        is_changed: harm.damage == Damage::Changed,
        path: harm.path,
    })
    .collect()
}

/// What `into` takes out of `object`, which was read at `seen`.
fn pruned(crd: &str, seen: &Version, into: &Version, object: &Value, id: &str) -> Vec<Finding> {
    let mut kept = object.clone();
    into.schema.prune(&mut kept);
    let losses = between(&seen.schema, object, &into.schema, &kept);
    losses
        .iter()
        .map(|loss| loss.finding(crd, &seen.name, id))
        .collect()
}

/// What `object` loses if it stays in etcd as it is: on its way out, or with its next write.
pub(super) fn in_place(old: &Crd, new: &Crd, object: &Value) -> Vec<Finding> {
    let Some(seen) = old.served(object.version()) else {
        return Vec::new();
    };
    let mut passes = vec![(Some(seen), new.served(&seen.name))];
    if !old.converts_by_webhook && !new.converts_by_webhook {
        passes.push((old.storage(), new.storage()));
        passes.extend(
            old.stored_versions
                .iter()
                .map(|name| (old.version(name), new.version(name))),
        );
    }
    let lost_in = |(was, is): (&Version, &Version)| {
        // What the old CRD would have taken out in the same place is no harm of the change.
        let mut held = content(object.clone());
        seen.schema.prune(&mut held);
        was.schema.prune(&mut held);
        pruned(&old.name, seen, is, &held, &object.id())
    };
    passes
        .into_iter()
        .filter_map(|(was, is)| was.zip(is))
        .flat_map(lost_in)
        .collect()
}

/// What the storage version of `new` would drop from `object`, as `old` holds it.
pub fn unheld(old: &Crd, new: &Crd, object: &Value) -> Vec<Finding> {
    let Some((seen, storage)) = old.served(object.version()).zip(new.storage()) else {
        return Vec::new();
    };
    pruned(
        &old.name,
        seen,
        storage,
        &content(object.clone()),
        &object.id(),
    )
}

/// The pairs of a stored and a shown version between which a webhook converts under `old`, and none under `new`.
pub fn unconverted<'a>(old: &'a Crd, new: &Crd) -> Vec<(&'a str, &'a str)> {
    if !old.converts_by_webhook || new.converts_by_webhook {
        return Vec::new();
    }
    let is_kept = |version: &&Version| version.served && new.served(&version.name).is_some();
    let shown = || {
        old.versions
            .iter()
            .filter(is_kept)
            .map(|version| version.name.as_str())
    };
    let pairs = old
        .stored_versions
        .iter()
        .flat_map(|stored| shown().map(move |shown| (stored.as_str(), shown)));
    pairs.filter(|(stored, shown)| stored != shown).collect()
}

/// What the webhook made of the object `stored`, as `shown` has it, and `new` will not make without it.
pub fn without_conversion(old: &Crd, new: &Crd, stored: &Value, shown: &Value) -> Vec<Finding> {
    let versions = (
        old.version(shown.version()),
        new.version(stored.version()),
        new.version(shown.version()),
    );
    let (Some(was), Some(source), Some(is)) = versions else {
        return Vec::new();
    };
    let mut after = content(stored.clone());
    new.read(source, is, &mut after);
    let losses = between(&was.schema, &content(shown.clone()), &is.schema, &after);
    losses
        .iter()
        .map(|loss| loss.finding(&old.name, &was.name, &shown.id()))
        .collect()
}
