//! Tries candidate values under both schemas and keeps those that show something new.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::Interest;
use super::conditions::Conditions;
use crate::crd::Created;
use crate::schema::budget::weight;
use crate::schema::{Check, Outcome, Schema};
use crate::verdict::harm::{Damage, Trial};
use crate::verdict::proofs::Proofs;

/// The weight of the largest value that is tried.
pub(super) const MAX_WEIGHT: usize = 4 << 20;
/// How many combinations may be tried for one node: to settle it, and to find a valid value with a known effect.
pub(super) const MAX_COMBINATIONS: usize = 20_000;
const MAX_REPAIRS: usize = 2_000;
/// What trying a value counts as beyond its weight, and how much more each rule that runs on it does.
const TRIAL_WORK: usize = 500;
const RULE_WORK: usize = 2_000;

/// A value that stands for some that the old schema may take.
#[derive(Clone, Debug)]
pub(in crate::verdict) struct Probe {
    pub value: Value,
    /// The old schema surely takes it.
    pub valid: bool,
    /// In how many ways the new schema treats it differently.
    pub harms: usize,
}

/// A harm, or `None` for a value without any.
type Sight = Option<(String, Damage)>;
/// Equal for the values that the nodes above can't tell apart.
type Signature = Vec<u8>;

#[derive(Default)]
struct Class {
    /// What has been seen, and whether a valid value showed it.
    shown: HashMap<Sight, bool>,
    kept: HashSet<String>,
}

struct Kept<'a> {
    probe: Probe,
    signature: Signature,
    sights: BTreeSet<Sight>,
    /// The conditions of the old node that refuse it.
    failed: Vec<Check<'a>>,
}

pub(super) struct Sieve<'a> {
    old: &'a Schema,
    new: &'a Schema,
    outer: &'a Interest,
    proofs: &'a Proofs<'a>,
    pub conditions: Conditions<'a>,
    classes: HashMap<Signature, Class>,
    kept: Vec<Kept<'a>>,
    held_bytes: usize,
    /// If set, the search ends when valid values have shown all of this.
    wanted: Option<HashSet<(Signature, Sight)>>,
    /// How findings spell a breach of each open rule that no valid value has broken yet.
    unbroken: Vec<Sight>,
    combinations_left: usize,
    /// Why a candidate was left out, if one was.
    pub cut: Option<&'static str>,
}

/// What came of one candidate.
#[derive(Clone, Copy, Default)]
pub(super) struct Offered {
    pub valid: bool,
    /// It is the first of its class, or the first valid or harmless one.
    pub leads_class: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(
        old: &'a Schema,
        new: &'a Schema,
        outer: &'a Interest,
        proofs: &'a Proofs<'a>,
    ) -> Self {
        let conditions = Conditions::new(old, new, proofs);
        let breach = |rule| {
            Some((
                String::new(),
                Damage::Rejected(Check::Rule(rule).to_string()),
            ))
        };
        Self {
            old,
            new,
            outer,
            proofs,
            unbroken: conditions.open_rules.iter().copied().map(breach).collect(),
            conditions,
            classes: HashMap::new(),
            kept: Vec::new(),
            held_bytes: 0,
            wanted: None,
            combinations_left: MAX_COMBINATIONS,
            cut: None,
        }
    }

    /// A sieve that also heeds the old conditions that refused this one's suspects, if any is not heeded yet.
    /// It looks for what no valid value of `known` shows.
    pub fn stricter(&self, known: &Self) -> Option<Self> {
        let mut conditions = self.conditions.clone();
        let mut is_stricter = false;
        let mut wanted = HashSet::new();
        for suspect in self.kept.iter().filter(|it| !it.failed.is_empty()) {
            for sight in known.unconfirmed(suspect) {
                wanted.insert((suspect.signature.clone(), sight.clone()));
                suspect
                    .failed
                    .iter()
                    .for_each(|check| is_stricter |= conditions.heed(*check));
            }
        }
        is_stricter.then(|| {
            let mut stricter = Self::new(self.old, self.new, self.outer, self.proofs);
            stricter.conditions = conditions;
            stricter.combinations_left = MAX_REPAIRS;

            stricter.wanted = Some(wanted);
            stricter
        })
    }

    /// Takes over the valid values of `other`.
    pub fn adopt(&mut self, other: &Self) {
        self.wanted = None;
        let valid = other.kept.iter().filter(|it| it.probe.valid);
        self.offer_all(valid.map(|it| it.probe.value.clone()));
    }

    /// What `kept` shows, and no valid value does.
    fn unconfirmed<'k>(&'k self, kept: &'k Kept<'_>) -> impl Iterator<Item = &'k Sight> {
        let class = self.classes.get(&kept.signature);
        let is_confirmed = move |sight| class.is_some_and(|it| it.shown.get(sight) == Some(&true));
        kept.sights.iter().filter(move |sight| !is_confirmed(sight))
    }

    /// Whether more candidates are of no use.
    pub fn is_done(&self) -> bool {
        self.wanted.as_ref().is_some_and(HashSet::is_empty)
            || self.proofs.budget.exhausted().is_some()
    }

    /// Whether a further combination of fields or items is to be tried. `is_needed` if more than the
    /// conditions depends on it.
    pub fn takes_combination(&mut self, is_needed: bool) -> bool {
        // Combinations can only break the conditions, so once all are broken they show nothing new.
        let is_answered = self.wanted.is_none()
            && self.outer.is_empty()
            && !self.conditions.has_open_branches
            && !self.conditions.open_rules.is_empty()
            && self.unbroken.is_empty()
            && !is_needed;
        if is_answered || self.is_done() {
            return false;
        }
        // The rest of the budget is for carrying what was found up to the root.
        if self.combinations_left == 0 || self.proofs.budget.is_half_spent() {
            self.cut = Some("too many fields or items depend on each other");
            return false;
        }
        self.combinations_left -= 1;
        true
    }

    pub fn offer_all(&mut self, candidates: impl IntoIterator<Item = Value>) {
        for candidate in candidates {
            if self.is_done() {
                return;
            }
            self.offer(candidate);
        }
    }

    pub fn offer(&mut self, sent: Value) -> Offered {
        let (budget, bytes) = (self.proofs.budget, weight(&sent));
        if bytes > MAX_WEIGHT {
            self.cut = Some("its values are too large to try");
            return Offered::default();
        }
        if !budget.spend(TRIAL_WORK + bytes + self.old.properties.len()) {
            return Offered::default();
        }
        let (before, had_undeclared_field) = create(self.old, &sent);
        budget.spend(before.issues.len() * RULE_WORK);
        if had_undeclared_field || before.issues.iter().any(|it| self.conditions.is_final(it)) {
            return Offered::default();
        }
        let valid = before.issues.iter().all(|it| it.outcome == Outcome::Held);
        let (mut sights, after) = self.harms(&sent, &before);
        let harms = sights.len();
        sights.extend((harms == 0).then_some(None));
        let signature = [&before.object, after.as_ref().unwrap_or(&before.object)]
            .map(|it| self.outer.signature(it))
            .concat();

        let class = self.classes.entry(signature.clone()).or_default();
        let mut leads_class =
            class.shown.is_empty() || (valid && !class.shown.values().any(|valid| *valid));
        let mut is_new = false;
        for sight in &sights {
            if class
                .shown
                .get(sight)
                .is_none_or(|by_valid| valid && !by_valid)
            {
                is_new = true;
                leads_class |= sight.is_none();
                class.shown.insert(sight.clone(), valid);
            }
            if let (true, Some(wanted)) = (valid, &mut self.wanted) {
                wanted.remove(&(signature.clone(), sight.clone()));
            }
        }
        self.unbroken
            .retain(|breach| !(valid && sights.contains(breach)));
        is_new |= valid
            && class.kept.len() < self.outer.variety
            && class.kept.insert(before.object.to_string());
        if is_new {
            let held = bytes + signature.len() + sights.len() * size_of::<Kept<'_>>();
            budget.hold(held);
            self.held_bytes += held;
            let failed = before
                .issues
                .iter()
                .filter(|it| it.outcome == Outcome::Failed && it.path.0.is_empty());
            self.kept.push(Kept {
                failed: failed.map(|issue| issue.check).collect(),
                probe: Probe {
                    value: sent,
                    valid,
                    harms,
                },
                signature,
                sights,
            });
        }
        Offered { valid, leads_class }
    }

    /// What the new schema does to `sent`, and what it makes of it, unless that is proved to be nothing new.
    fn harms(&self, sent: &Value, before: &Created<'_>) -> (BTreeSet<Sight>, Option<Value>) {
        if self.proofs.is_harmless(self.old, self.new) {
            return (BTreeSet::new(), None);
        }
        let (after, _) = create(self.new, sent);
        let trial = Trial {
            old: self.old,
            new: self.new,
            sent,
            before,
            after: &after,
            proofs: Some(self.proofs),
        };
        let harms = trial.harms().into_iter().filter(|harm| !harm.inherited);
        let sights = harms.map(|harm| Some((trial.spell(&harm.path), harm.damage)));
        (sights.collect(), Some(after.object))
    }

    /// Whether there are as many different values as the nodes above want, and no rule here asks for more.
    pub fn has_variety(&self) -> bool {
        let mut classes = self
            .classes
            .values()
            .filter(|class| !class.kept.is_empty())
            .peekable();
        self.wanted.is_none()
            && self.conditions.are_settled()
            && classes.peek().is_some()
            && classes.all(|class| class.kept.len() >= self.outer.variety)
    }

    pub fn has_valid(&self) -> bool {
        self.kept.iter().any(|it| it.probe.valid)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.kept.iter().map(|it| &it.probe.value)
    }

    /// The valid and least harmed come first.
    pub fn finish(self) -> Vec<Probe> {
        let tells = |kept: &&Kept<'_>| kept.probe.valid || self.unconfirmed(kept).next().is_some();
        let mut probes: Vec<_> = self
            .kept
            .iter()
            .filter(tells)
            .map(|it| it.probe.clone())
            .collect();
        probes.sort_by_key(|probe| (!probe.valid, probe.harms));
        probes
    }
}

impl Drop for Sieve<'_> {
    fn drop(&mut self) {
        self.proofs.budget.release(self.held_bytes);
    }
}

fn create<'s>(schema: &'s Schema, sent: &Value) -> (Created<'s>, bool) {
    let mut object = sent.clone();
    let had_undeclared_field = schema.normalize(&mut object);
    let issues = schema.validate(&object);
    (Created { object, issues }, had_undeclared_field)
}
