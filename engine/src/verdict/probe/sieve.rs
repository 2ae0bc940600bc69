//! Tries candidate values under both schemas and keeps those that show something new.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::Interest;
use super::conditions::{Conditions, Goal};
use crate::crd::Created;
use crate::schema::budget::weight;
use crate::schema::{Check, Outcome, Schema};
use crate::verdict::harm::{Damage, Trial};
use crate::verdict::proofs::Proofs;

/// The weight of the largest value that is tried.
pub(super) const MAX_WEIGHT: usize = 4 << 20;
/// How many combinations may be tried for one node: to settle it, and where only a lucky find can help.
pub(super) const MAX_COMBINATIONS: usize = 20_000;
const MAX_GUESSES: usize = 600;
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
    /// Whether a valid value has broken the rule that is the goal.
    pub is_broken: bool,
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
        nodes: [&'a Schema; 2],
        outer: &'a Interest,
        goal: Goal<'a>,
        proofs: &'a Proofs<'a>,
    ) -> Self {
        let [old, new] = nodes;
        let is_guess = goal.is_open_ended() || (goal == Goal::Classes && outer.variety > 0);
        Self {
            old,
            new,
            outer,
            proofs,
            conditions: Conditions::new(old, new, goal, proofs),
            classes: HashMap::new(),
            kept: Vec::new(),
            held_bytes: 0,
            wanted: None,
            is_broken: false,
            combinations_left: if is_guess {
                MAX_GUESSES
            } else {
                MAX_COMBINATIONS
            },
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
        (is_stricter && !known.is_answered()).then(|| {
            let mut stricter = Self::new(
                [self.old, self.new],
                self.outer,
                conditions.goal,
                self.proofs,
            );
            stricter.conditions = conditions;
            stricter.combinations_left = stricter.combinations_left.min(4 * MAX_GUESSES);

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

    fn is_answered(&self) -> bool {
        self.is_broken && self.outer.is_empty()
    }

    /// Whether more candidates are of no use.
    pub fn is_done(&self) -> bool {
        self.is_answered()
            || self.wanted.as_ref().is_some_and(HashSet::is_empty)
            || self.proofs.budget.exhausted().is_some()
    }

    /// Whether a further combination of fields or items is to be tried.
    pub fn takes_combination(&mut self) -> bool {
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
        let mut stored = sent.clone();
        if self.old.normalize(&mut stored) {
            return Offered::default();
        }
        let renewed = (!self.proofs.is_harmless(self.old, self.new)).then(|| {
            let mut renewed = sent.clone();
            self.new.normalize(&mut renewed);
            renewed
        });
        let views = [&stored, renewed.as_ref().unwrap_or(&stored)];
        let signature = views.map(|it| self.outer.signature(it)).concat();
        let foreseen = self.foresee(renewed.as_ref());
        if foreseen
            .as_ref()
            .is_some_and(|sight| self.has_enough(&signature, sight))
        {
            return Offered::default();
        }
        let before = Created {
            issues: self.old.validate(&stored),
            object: stored,
        };
        budget.spend(before.issues.len() * RULE_WORK);
        if before.issues.iter().any(|it| self.conditions.is_final(it)) {
            return Offered::default();
        }
        let valid = before.issues.iter().all(|it| it.outcome == Outcome::Held);
        let mut sights = match (foreseen, renewed) {
            (None, Some(renewed)) => self.harms(&sent, &before, renewed),
            (sight, _) => sight.into_iter().filter(Option::is_some).collect(),
        };
        let harms = sights.len();
        sights.extend((harms == 0).then_some(None));
        let is_breach = |sight: &Sight| matches!(sight, Some((_, Damage::Rejected(_))));
        self.is_broken |=
            valid && self.conditions.goal != Goal::Harms && sights.iter().any(is_breach);

        let lacks_variety =
            self.lacks_variety(self.classes.get(&signature).unwrap_or(&Class::default()));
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
        is_new |= valid && lacks_variety && class.kept.insert(before.object.to_string());
        if is_new {
            let held = bytes + signature.len() + sights.len() * size_of::<Kept<'_>>();
            budget.hold(held);
            self.held_bytes += held;
            let failed = before
                .issues
                .iter()
                .filter(|it| it.outcome != Outcome::Held && it.path.0.is_empty());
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

    /// What a value shows, where that takes no validation. `renewed` is `None` if it is proved to be unharmed.
    fn foresee(&self, renewed: Option<&Value>) -> Option<Sight> {
        let admits = |value| self.new.kind.is_none_or(|kind| kind.admits(value));
        match (self.conditions.goal, renewed) {
            (Goal::Harms, Some(_)) => None,
            (Goal::Breach(rule), Some(value)) if admits(value) => {
                self.proofs.budget.spend(RULE_WORK);
                let damage = match self.new.outcome_of(rule, value) {
                    Outcome::Failed => Damage::Rejected,
                    Outcome::Unchecked => Damage::Unchecked,
                    Outcome::Held if rule.is_decidable() => return Some(None),
                    Outcome::Held => Damage::Unproved,
                };
                Some(Some((String::new(), damage(String::new()))))
            }
            _ => Some(None),
        }
    }

    /// Whether one more valid value that shows `sight` would add nothing to its class.
    fn has_enough(&self, signature: &Signature, sight: &Sight) -> bool {
        self.classes.get(signature).is_some_and(|class| {
            class.shown.get(sight) == Some(&true) && !self.lacks_variety(class)
        })
    }

    /// Where there are many classes, two of each are variety enough.
    fn lacks_variety(&self, class: &Class) -> bool {
        let wanted = self.outer.variety;
        let is_crowded = self.kept.len() >= 2 * wanted && class.kept.len() >= 2;
        class.kept.len() < wanted && !is_crowded
    }

    fn harms(&self, sent: &Value, before: &Created<'_>, renewed: Value) -> BTreeSet<Sight> {
        let mut issues = self.new.validate(&renewed);
        issues.retain(|it| !(it.path.0.is_empty() && matches!(it.check, Check::Rule(_))));
        let trial = Trial {
            old: self.old,
            new: self.new,
            sent,
            before,
            after: &Created {
                object: renewed,
                issues,
            },
            proofs: Some(self.proofs),
        };
        let harms = trial.harms().into_iter().filter(|harm| !harm.inherited);
        harms
            .map(|harm| Some((trial.spell(&harm.path), harm.damage)))
            .collect()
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
            && classes.all(|class| !self.lacks_variety(class))
    }

    pub fn has_valid(&self) -> bool {
        self.kept.iter().any(|it| it.probe.valid)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.kept.iter().map(|it| &it.probe.value)
    }

    pub fn finish(self) -> Vec<Probe> {
        let tells = |kept: &&Kept<'_>| kept.probe.valid || self.unconfirmed(kept).next().is_some();
        let mut probes: Vec<_> = self
            .kept
            .iter()
            .filter(tells)
            .map(|it| it.probe.clone())
            .collect();
        if matches!(self.conditions.goal, Goal::Breach(_)) {
            probes.retain(|probe| probe.harms > 0);
        }
        probes
    }
}

impl Drop for Sieve<'_> {
    fn drop(&mut self) {
        self.proofs.budget.release(self.held_bytes);
    }
}
