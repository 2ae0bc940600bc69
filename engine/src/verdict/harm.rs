//! What a new schema does to one value that the old one didn't.

use serde_json::Value;

use super::proofs::Proofs;
use crate::crd::Created;
use crate::path::{Path, Step, Trail};
use crate::schema::cel::{Reach, Use};
use crate::schema::{Additional, Check, Issue, Outcome, Rule, Schema};

/// A difference between how the two schemas treat a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Damage {
    /// With the demand that it fails.
    Rejected(String),
    Pruned,
    Changed,
    /// No harm itself: an absent field gets a default.
    Defaulted,
    /// A demand can't be evaluated here.
    Unchecked(String),
    /// This value passes a rule, which shows nothing about other values.
    Unproved(String),
}

#[derive(Debug)]
pub(super) struct Harm {
    pub path: Path,
    pub damage: Damage,
    /// The old schema had the same objection.
    pub inherited: bool,
}

/// One value under both schemas.
pub(super) struct Trial<'a> {
    pub old: &'a Schema,
    pub new: &'a Schema,
    pub sent: &'a Value,
    pub before: &'a Created<'a>,
    pub after: &'a Created<'a>,
    /// Set if the value stands for others, so that only a proof settles a rule.
    pub proofs: Option<&'a Proofs<'a>>,
}

impl Trial<'_> {
    pub fn harms(&self) -> Vec<Harm> {
        let mut harms: Vec<_> = self
            .after
            .issues
            .iter()
            .filter_map(|issue| self.objection(issue))
            .collect();
        let mut losses = Vec::new();
        differences(
            Some(self.sent),
            &self.before.object,
            &self.after.object,
            &Trail::Root,
            &mut losses,
        );
        // A value of the wrong type also loses its fields, which says nothing more.
        let mistyped = || {
            self.after
                .issues
                .iter()
                .filter(|issue| matches!(issue.check, Check::Type(_)))
        };
        losses.retain(|loss| !mistyped().any(|issue| loss.path.0.starts_with(&issue.path.0)));
        harms.append(&mut losses);
        harms
    }

    fn objection(&self, issue: &Issue<'_>) -> Option<Harm> {
        let (before, after) = (
            issue.path.find(&self.before.object),
            issue.path.find(&self.after.object),
        );
        let inherited = match issue.check {
            Check::Rule(rule) if let Some(proofs) = self.proofs => {
                let nodes = self.old.at(&issue.path).zip(self.new.at(&issue.path));
                let was_valid = self
                    .before
                    .issues
                    .iter()
                    .all(|it| it.outcome == Outcome::Held);
                before.is_some_and(|it| !it.is_null())
                    && !(was_valid && issue.outcome == Outcome::Failed)
                    && nodes.is_some_and(|(old, new)| proofs.implies(old, new, rule))
            }
            Check::Rule(rule) => {
                let old_rules = self
                    .old
                    .at(&issue.path)
                    .map_or(&[][..], |schema| &schema.rules);
                rule.follows_from(
                    old_rules
                        .iter()
                        .map(|it| &**it)
                        .filter(|it| it.runs_on_create()),
                ) && reads_the_same(rule, before, after)
            }
            _ => before == after && self.before.issues.contains(issue),
        };
        let damage = match (issue.outcome, issue.check) {
            (Outcome::Failed, check) => Damage::Rejected(check.to_string()),
            (Outcome::Unchecked, check) => Damage::Unchecked(check.to_string()),
            // A value that only a default put there is the same in every object.
            (Outcome::Held, Check::Rule(rule))
                if !inherited && !rule.is_decidable() && before.is_some() =>
            {
                Damage::Unproved(issue.check.to_string())
            }
            (Outcome::Held, _) => return None,
        };
        Some(Harm {
            path: issue.path.clone(),
            damage,
            inherited,
        })
    }

    /// The path as findings spell it: `[*]` for any item, `.*` for any key of a map.
    pub fn spell(&self, path: &Path) -> String {
        let (mut old, mut new, mut spelled) = (Some(self.old), Some(self.new), String::new());
        for step in &path.0 {
            let either = |test: &dyn Fn(&Schema) -> bool| old.into_iter().chain(new).any(test);
            match step {
                Step::Key(key)
                    if either(&|it| {
                        it.properties.contains_key(key) || it.required.contains(key)
                    }) =>
                {
                    spelled.extend([".", key]);
                }
                Step::Key(_) if either(&|it| matches!(it.additional, Additional::Schema(_))) => {
                    spelled += ".*"
                }
                Step::Index(_) if either(&|it| it.items.is_some()) => spelled += "[*]",
                // Neither schema describes what lies here, so the last described place stands for it.
                _ => break,
            }
            (old, new) = (
                old.and_then(|it| it.below(step)),
                new.and_then(|it| it.below(step)),
            );
        }
        spelled
    }
}

fn differences(
    sent: Option<&Value>,
    before: &Value,
    after: &Value,
    at: &Trail<'_>,
    into: &mut Vec<Harm>,
) {
    let harm = |at: &Trail<'_>, damage| Harm {
        path: at.path(),
        damage,
        inherited: false,
    };
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            for (key, was) in before {
                let (at, sent) = (Trail::Key(at, key), sent.and_then(|sent| sent.get(key)));
                match after.get(key) {
                    Some(is) => differences(sent, was, is, &at, into),
                    // What the client never sent was a default.
                    None => into.push(harm(
                        &at,
                        if sent.is_some() {
                            Damage::Pruned
                        } else {
                            Damage::Changed
                        },
                    )),
                }
            }
            let added = after.keys().filter(|key| !before.contains_key(*key));
            into.extend(added.map(|key| harm(&Trail::Key(at, key), Damage::Defaulted)));
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (index, (was, is)) in before.iter().zip(after).enumerate() {
                differences(
                    sent.and_then(|sent| sent.get(index)),
                    was,
                    is,
                    &Trail::Index(at, index),
                    into,
                );
            }
        }
        _ if before != after => {
            // A list that came from a default changes as a whole.
            let at = match at {
                Trail::Index(list, _) if sent.is_none() => list,
                _ => at,
            };
            into.push(harm(at, Damage::Changed));
        }
        _ => {}
    }
}

fn reads_the_same(rule: &Rule, before: Option<&Value>, after: Option<&Value>) -> bool {
    let Some(reads) = rule.reads() else {
        return before == after;
    };
    before == after
        || reads
            .all
            .iter()
            .all(|read| same_at(&read.path, &read.usage, before, after))
}

fn same_at(path: &[Reach], usage: &Use, before: Option<&Value>, after: Option<&Value>) -> bool {
    let (Some(before), Some(after)) = (before, after) else {
        return before.is_none() == after.is_none();
    };
    match (path.split_first(), before, after) {
        (None, ..) => match usage {
            Use::Presence => before.is_null() == after.is_null(),
            Use::Test(test) => test.outcome(before) == test.outcome(after),
            Use::Free => before == after,
        },
        (Some((Reach::Field(name), rest)), ..) => {
            same_at(rest, usage, before.get(name), after.get(name))
        }
        (Some((Reach::Element, rest)), Value::Array(before), Value::Array(after)) => {
            before.len() == after.len()
                && before
                    .iter()
                    .zip(after)
                    .all(|(was, is)| same_at(rest, usage, Some(was), Some(is)))
        }
        _ => before == after,
    }
}
