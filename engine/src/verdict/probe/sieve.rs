//! Tries candidate values under both schemas and keeps those that show something new.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Interest;
use crate::crd::Created;
use crate::schema::{Outcome, Schema};
use crate::verdict::harm::{Damage, Trial, acceptance};

/// A value that the old schema doesn't surely refuse.
#[derive(Clone, Debug)]
pub(super) struct Probe {
    pub value: Value,
    /// The old schema surely takes it.
    pub valid: bool,
    /// In how many ways the new schema treats it differently.
    pub harms: usize,
}

/// What has been seen among the values that the nodes above can't tell apart.
#[derive(Default)]
struct Class {
    /// Each harm, or `None` for a value without any, and whether a valid value showed it.
    shown: HashMap<Option<(String, Damage)>, bool>,
    kept: HashSet<String>,
}

pub(super) struct Sieve<'a> {
    old: &'a Schema,
    new: &'a Schema,
    outer: &'a Interest,
    classes: HashMap<Vec<u8>, Class>,
    probes: Vec<Probe>,
}

/// What came of one candidate.
#[derive(Clone, Copy, Default)]
pub(super) struct Offered {
    pub valid: bool,
    /// It is the first of its class, or the first valid or harmless one.
    pub leads_class: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(old: &'a Schema, new: &'a Schema, outer: &'a Interest) -> Self {
        Self {
            old,
            new,
            outer,
            classes: HashMap::new(),
            probes: Vec::new(),
        }
    }

    pub fn offer_all(&mut self, candidates: impl IntoIterator<Item = Value>) {
        for candidate in candidates {
            self.offer(candidate);
        }
    }

    pub fn offer(&mut self, sent: Value) -> Offered {
        let (before, had_undeclared_field) = create(self.old, &sent);
        let accepted = acceptance(&before.issues);
        if had_undeclared_field || accepted == Outcome::Failed {
            return Offered::default();
        }
        let (after, _) = create(self.new, &sent);
        let trial = Trial {
            old: self.old,
            new: self.new,
            sent: &sent,
            before: &before,
            after: &after,
        };
        let harms = trial.harms().into_iter().filter(|harm| !harm.inherited);
        let harms: HashSet<_> = harms
            .map(|harm| Some((trial.spell(&harm.path), harm.damage)))
            .collect();
        let (valid, harm_count) = (accepted == Outcome::Held, harms.len());

        let signature = [
            self.outer.signature(&before.object),
            self.outer.signature(&after.object),
        ]
        .concat();
        let class = self.classes.entry(signature).or_default();
        let mut leads_class =
            class.shown.is_empty() || (valid && !class.shown.values().any(|valid| *valid));
        let mut is_new = false;
        for harm in harms.into_iter().chain((harm_count == 0).then_some(None)) {
            if class
                .shown
                .get(&harm)
                .is_none_or(|by_valid| valid && !by_valid)
            {
                is_new = true;
                leads_class |= harm.is_none();
                class.shown.insert(harm, valid);
            }
        }
        is_new |= valid
            && class.kept.len() < self.outer.variety
            && class.kept.insert(before.object.to_string());
        if is_new {
            self.probes.push(Probe {
                value: sent,
                valid,
                harms: harm_count,
            });
        }
        Offered { valid, leads_class }
    }

    pub fn has_valid(&self) -> bool {
        self.probes.iter().any(|probe| probe.valid)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.probes.iter().map(|probe| &probe.value)
    }

    /// The valid and least harmed come first.
    pub fn finish(mut self) -> Vec<Probe> {
        self.probes.sort_by_key(|probe| (!probe.valid, probe.harms));
        self.probes
    }
}

fn create<'s>(schema: &'s Schema, sent: &Value) -> (Created<'s>, bool) {
    let mut object = sent.clone();
    let had_undeclared_field = schema.normalize(&mut object);
    let issues = schema.validate(&object);
    (Created { object, issues }, had_undeclared_field)
}
