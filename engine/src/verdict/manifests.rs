//! Converts a manifest for which only the CRD that it is to fit is known.

use serde_json::Value;

use crate::convert::step::Action;
use crate::convert::{Converter, Error, stash};
use crate::crd::Crd;
use crate::family::settings::flatten;
use crate::object::Object;
use crate::report::{Finding, rules};
use crate::rules::Rules;
use crate::schema::Schema;
use crate::verdict::{self, loss};

/// Brings `object` to the shape of `crd`, from an earlier one or a later one. Returns what still doesn't fit.
pub fn convert(object: &mut Value, crd: &Crd, rules: &Rules) -> Result<Vec<Finding>, Error> {
    let (chain, from) = (rules.chain(&crd.name), object.version().to_owned());
    let target = crd.storage().filter(|it| it.served).or(crd.served(&from));
    let (mut lost, mut dropped) = (Vec::new(), Vec::new());
    match (
        target.and_then(|it| Some((it, chain.position(it)?))),
        chain
            .positions(&from)
            .next()
            .zip(chain.positions(&from).next_back()),
    ) {
        (Some((target, end)), Some((oldest, newest))) => {
            // Each step leaves alone what is already converted, so both ways can be gone as far as they might apply.
            for start in [oldest.min(end), newest.max(end)] {
                let converter = chain.converter(start, end, &target.name);
                dropped.extend(converter.dropped(object));
                lost.extend(converter.catch_up(object, true)?);
            }
        }
        _ if crd.served(&from).is_some() => {}
        _ => {
            return Err(Error::NoRoute(
                from.clone(),
                target.map(|it| it.name.clone()).unwrap_or_default(),
            ));
        }
    }
    // A stash belongs to a stored object. In git it would only go stale.
    if object.uid().is_empty() {
        stash::remove_from(object, &[stash::STASH, stash::STATUS_STASH]);
    }
    dropped.retain(|path| !lost.contains(path));
    let drop = |path: &String| {
        let finding = Finding::new(&rules::PRUNED, "has no place in the new CRD")
            .about(&crd.name)
            .at(None, path);
        Finding {
            fix: "Take it out of the manifest, or waive this finding.".to_owned(),
            ..finding.hitting(&object.id(), None)
        }
    };
    let unconvertible = |path: &String| {
        Finding::new(&rules::PRUNED, "has a value that can't be converted")
            .about(&crd.name)
            .at(None, path)
            .hitting(&object.id(), None)
    };
    Ok(lost
        .iter()
        .map(unconvertible)
        .chain(dropped.iter().map(drop))
        .chain(verdict::misfits(crd, object.clone()))
        .collect())
}

impl Converter<'_> {
    /// The paths of what a conversion of `object` would only stash. The status is no part of a manifest.
    fn dropped(&self, object: &Value) -> Vec<String> {
        let (mut object, mut dropped) = (object.clone(), Vec::new());
        crate::object::remove(&mut object, &["status"]);
        for action in self.actions() {
            let before = object.clone();
            action.apply(&mut object);
            let gone = || loss::between(&Schema::default(), &before, &Schema::default(), &object);
            match action {
                Action::Remove(_) | Action::KeepOnly(..) | Action::Builtin(..) => {
                    dropped.extend(gone().iter().map(|loss| loss.path.to_string()));
                }
                Action::Unwrap(path, _) | Action::Move(_, path)
                    if leaves(&object) < leaves(&before) =>
                {
                    dropped.push(path.to_string())
                }
                Action::Flatten(path) if path.find(&before).iter().any(|map| has_clash(map)) => {
                    dropped.push(path.to_string())
                }
                _ => {}
            }
        }
        dropped
    }
}

fn leaves(value: &Value) -> usize {
    match value {
        Value::Object(fields) => fields.values().map(leaves).sum(),
        Value::Array(items) => items.iter().map(leaves).sum(),
        _ => 1,
    }
}

/// Whether a nested configuration has a key twice, once flat and once nested.
fn has_clash(configuration: &Value) -> bool {
    fn settings(value: &Value) -> usize {
        value
            .as_object()
            .map_or(usize::from(!value.is_null()), |fields| {
                fields.values().map(settings).sum()
            })
    }
    configuration.is_object() && flatten(configuration).len() < settings(configuration)
}
