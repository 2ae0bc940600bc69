//! The findings of a CRD change, for every possible object.

use std::collections::btree_map::Entry;

use serde_json::Value;

use super::evidence::Evidence;
use super::harm::{Damage, Trial};
use super::probe::{Found, Interest};
use super::proofs::Proofs;
use super::search::{Searched, passing};
use super::{loss, notes, whole};
use crate::crd::{Crd, Created, Version};
use crate::object::{remove, set};
use crate::path::Path;
use crate::report::{Finding, Findings, rules};
use crate::schema::{Budget, Check, Issue, Outcome, Schema, listed};

/// `stored` names the versions that objects in etcd may have.
pub(super) fn findings(old: &Crd, new: &Crd, stored: &[String], budget: &Budget) -> Vec<Finding> {
    let mut found = whole::refusals(old, new, stored, budget);
    let is_refused = found.iter().any(|finding| finding.effect.is_some());
    let is_same =
        old.converts_by_webhook == new.converts_by_webhook && old.versions == new.versions;
    let served = old
        .versions
        .iter()
        .filter(|version| version.served && !is_same);
    let mut searched = Searched::new(old);
    for was in served.take_while(|_| budget.spend(old.versions.len())) {
        let mut of_version = match new.served(&was.name) {
            Some(is) => Change {
                old,
                new,
                was,
                is,
                stored,
                converted: false,
            }
            .findings(budget, &mut searched),
            None => vec![whole::unserved(&was.name).shown_by(whole::sample(was, budget))],
        };
        of_version.extend(left_behind(old, new, was, budget));
        for finding in &mut of_version {
            finding.version = Some(was.name.clone());
        }
        found.append(&mut of_version);
    }
    if let Some(cause) = budget.exhausted().filter(|_| !is_same) {
        found.push(Finding::new(
            &rules::UNKNOWN,
            format!("not all of it was compared: {cause}"),
        ));
    }
    // What is refused in a CRD can't be evaluated either.
    found.retain(|finding| !(is_refused && finding.is(&rules::UNKNOWN)));
    let mut findings: Findings = found.into_iter().map(|it| it.about(&old.name)).collect();
    for (stored, shown) in loss::unconverted(old, new) {
        let message = format!("objects stored at {stored} are no longer converted for it");
        findings.add(
            Finding::new(&rules::CONVERSION_DROPPED, message)
                .about(&old.name)
                .at(Some(shown), ""),
        );
    }
    findings.extend(
        notes::about_crd(old, new)
            .into_iter()
            .map(|note| note.about(&old.name)),
    );
    findings.into()
}

/// What objects lose that are still stored at an earlier storage version. No create makes one, so there is no witness.
fn left_behind(old: &Crd, new: &Crd, was: &Version, budget: &Budget) -> Vec<Finding> {
    let earlier = old
        .stored_versions
        .iter()
        .filter_map(|name| old.version(name))
        .filter(|it| !it.storage);
    let mut found = Vec::new();
    for stored in earlier.filter(|_| !old.converts_by_webhook) {
        let passed = [new.version(&stored.name), new.served(&was.name)];
        let searches = passed
            .into_iter()
            .flatten()
            .map(|it| passing(&stored.schema, it, budget));
        for mut probe in searches
            .flat_map(|found| found.probes)
            .map(|probe| probe.value)
        {
            set(&mut probe, &["apiVersion"], old.api_version(&was.name));
            found.extend(
                loss::in_place(old, new, &probe)
                    .into_iter()
                    .map(|it| Finding {
                        objects: Default::default(),
                        fields: Default::default(),
                        ..it
                    }),
            );
        }
    }
    found
}

/// The change as a client of one version meets it.
pub(super) struct Change<'a> {
    pub old: &'a Crd,
    pub new: &'a Crd,
    pub was: &'a Version,
    pub is: &'a Version,
    pub stored: &'a [String],
    /// Objects don't come from the old CRD, which therefore takes nothing out of them.
    pub converted: bool,
}

/// One thing that happens to one object.
pub(super) struct Effect {
    pub spelled: String,
    pub path: Path,
    pub damage: Damage,
    pub inherited: bool,
    /// For a made-up object that reads back differently: the value before, and the one after.
    pub values: Option<[Option<Value>; 2]>,
}

/// What came of one object.
pub(super) struct Tried<'c> {
    /// Those under the old CRD.
    pub issues: Vec<Issue<'c>>,
    pub effects: Vec<Effect>,
}

impl Change<'_> {
    /// Whether the old CRD takes `sent`, and what the new one does to it, stored or created again.
    /// With `proofs`, it is a made-up object that stands for others.
    pub fn try_object(&self, sent: &Value, proofs: Option<&Proofs<'_>>) -> Tried<'_> {
        let mut before = self.old.create(self.was, sent.clone());
        if self.converted {
            before.object = sent.clone();
            before
                .issues
                .retain(|issue| issue.outcome != Outcome::Failed);
        }
        let mut created = sent.clone();
        if proofs.is_some() && self.drops_status() {
            remove(&mut created, &["status"]);
        }
        let mut afters = vec![self.new.create(self.is, created)];
        for stored in self.stored_versions().filter(|stored| !stored.storage) {
            let mut object = before.object.clone();
            self.new.read(stored, self.is, &mut object);
            afters.push(Created {
                object,
                issues: Vec::new(),
            });
        }
        let mut effects = Vec::new();
        for after in &afters {
            let trial = Trial {
                old: &self.was.schema,
                new: &self.is.schema,
                sent,
                before: &before,
                after,
                proofs,
            };
            effects.extend(trial.harms().into_iter().map(|harm| {
                Effect {
                    spelled: trial.spell(&harm.path),
                    values: (proofs.is_some() && harm.damage == Damage::Changed)
                        .then(|| [&before, after].map(|it| harm.path.find(&it.object).cloned())),
                    path: harm.path,
                    damage: harm.damage,
                    inherited: harm.inherited,
                }
            }));
        }
        Tried {
            issues: before.issues,
            effects,
        }
    }

    /// The new CRD's other versions, through which an object passes on its way from etcd.
    fn stored_versions(&self) -> impl Iterator<Item = &Version> {
        let is_stored = |version: &&Version| version.storage || self.stored.contains(&version.name);
        self.new
            .versions
            .iter()
            .filter(is_stored)
            .filter(|version| version.name != self.is.name)
    }

    /// A status subresource makes a create ignore the status.
    fn drops_status(&self) -> bool {
        self.is.has_status && !self.was.has_status
    }

    fn searches(&self, proofs: &Proofs<'_>, searched: &mut Searched) -> Vec<Found> {
        let interest = if self.drops_status() {
            Interest::in_field("status")
        } else {
            Interest::default()
        };
        let mut searches = vec![searched.search([self.was, self.is], interest, proofs)];
        if !self.new.converts_by_webhook {
            // Without conversion, storage prunes and defaults each object by its own schema.
            let old_storage = self.old.storage().filter(|it| it.name != self.was.name);
            let is_same_way = |passed: &&Version| {
                let is_unchanged = |is: &Version| self.old.version(&is.name) == Some(is);
                !self.old.converts_by_webhook
                    && passed.storage
                    && is_unchanged(passed)
                    && is_unchanged(self.is)
            };
            let passed = self.stored_versions().chain(old_storage.map(|_| self.is));
            for passed in passed.filter(|it| !is_same_way(it)) {
                for source in std::iter::once(self.was).chain(old_storage) {
                    searches.push(passing(&source.schema, passed, proofs.budget));
                }
            }
        }
        searches
    }

    fn findings(&self, budget: &Budget, searched: &mut Searched) -> Vec<Finding> {
        let proofs = Proofs::new(budget);
        let mut evidence = Evidence::default();
        for Found { probes, gaps } in self.searches(&proofs, searched) {
            for probe in probes.into_iter().take_while(|_| budget.spend(0)) {
                self.weigh(probe.value, probe.valid, &proofs, &mut evidence);
            }
            evidence
                .gaps
                .extend(gaps.into_iter().map(|gap| (gap.path, gap.reason)));
        }
        let mut findings = evidence.into_findings();
        findings.extend(whole::status_removed(self.was, self.is, budget));
        findings.extend(self.unknown_conversion());
        findings.extend(notes::about_version(self.was, self.is));
        findings
    }

    /// A probe that is not `exact` stands for values that a condition may take although it refuses the probe.
    fn weigh(&self, mut probe: Value, exact: bool, proofs: &Proofs<'_>, evidence: &mut Evidence) {
        set(
            &mut probe,
            &["apiVersion"],
            self.old.api_version(&self.was.name),
        );
        let Tried { issues, effects } = self.try_object(&probe, Some(proofs));
        let is_final = |issue: &Issue<'_>| match issue.check {
            Check::Rule(rule) => exact && rule.is_decidable(),
            Check::Branches(_) => exact,
            _ => true,
        };
        if issues
            .iter()
            .any(|it| it.outcome == Outcome::Failed && is_final(it))
        {
            return;
        }
        let is_valid = issues.iter().all(|it| it.outcome == Outcome::Held);
        for effect in effects
            .into_iter()
            .filter(|it| !it.inherited && it.damage != Damage::Defaulted)
        {
            let finding = self.finding(&effect);
            let harm = (effect.spelled, self.demand(&effect.damage));
            if !is_valid || finding.effect.is_none() {
                evidence.suspected.insert(harm);
            } else if let Entry::Vacant(entry) = evidence.proved.entry(harm) {
                entry.insert(finding.shown_by(whole::kept(Some(&probe), proofs.budget)));
            }
        }
    }

    fn unknown_conversion(&self) -> Option<Finding> {
        let storage = |crd: &Crd| crd.storage().map(|version| version.name.clone());
        let is_new = !self.old.converts_by_webhook || storage(self.old) != storage(self.new);
        let through = self
            .stored_versions()
            .next()
            .filter(|_| self.new.converts_by_webhook && is_new)?;
        let message = format!(
            "objects now pass through a conversion webhook, to and from {}",
            through.name
        );
        Some(Finding::new(&rules::UNKNOWN_CONVERSION, message))
    }

    fn demand(&self, damage: &Damage) -> String {
        match damage {
            Damage::Rejected(demand) | Damage::Unchecked(demand) | Damage::Unproved(demand) => {
                demand.clone()
            }
            Damage::Pruned => "is dropped".to_owned(),
            Damage::Changed => "reads back with another value".to_owned(),
            Damage::Defaulted => "gets a default".to_owned(),
        }
    }

    pub fn finding(&self, effect: &Effect) -> Finding {
        let demand = self.demand(&effect.damage);
        let (rule, message) = match (&effect.damage, effect.inherited) {
            (Damage::Rejected(_), true) => (
                &rules::ALREADY_INVALID,
                format!("is invalid under both CRDs: it {demand}"),
            ),
            (Damage::Unchecked(_), true) => (
                &rules::STILL_NOT_CHECKED,
                format!("was not checked: as before, it {demand}"),
            ),
            (Damage::Unchecked(_), false) => (
                &rules::NOT_CHECKED,
                format!("was not checked: it now {demand}"),
            ),
            (Damage::Unproved(_), _) => (&rules::UNKNOWN, format!("now {demand}")),
            (Damage::Rejected(_), false) => (
                &rules::REJECTED,
                format!("now {demand}{}", self.dropped_entries(effect)),
            ),
            (Damage::Pruned, _) => (&rules::PRUNED, self.pruned(effect)),
            (Damage::Changed, _) => (&rules::CHANGED, demand + &values(effect)),
            (Damage::Defaulted, _) => (&rules::FIRST_DEFAULT, demand),
        };
        Finding::new(rule, message).at(None, &effect.spelled)
    }

    fn pruned(&self, effect: &Effect) -> String {
        let is_undeclared = [self.was, self.is]
            .iter()
            .all(|it| it.schema.at(&effect.path).is_none_or(Schema::is_implied));
        if is_undeclared {
            "no longer keeps undeclared fields"
        } else {
            "is dropped"
        }
        .to_owned()
    }

    fn dropped_entries(&self, effect: &Effect) -> String {
        let (Some(was), Some(is)) = (
            self.was.schema.at(&effect.path),
            self.is.schema.at(&effect.path),
        ) else {
            return String::new();
        };
        let is_dropped = |entry: &&Value| !is.allowed.is_empty() && !is.lists(entry);
        let dropped = listed(was.allowed.iter().filter(is_dropped));
        if dropped.is_empty() {
            String::new()
        } else {
            format!(" (no longer {dropped})")
        }
    }
}

fn values(effect: &Effect) -> String {
    match &effect.values {
        Some([before, None]) => format!(": it loses its default {}", listed(before.iter())),
        Some([before, after]) => format!(
            ": {} becomes {}",
            listed(before.iter()),
            listed(after.iter())
        ),
        None => String::new(),
    }
}
