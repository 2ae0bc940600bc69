//! The findings of a CRD change, for every possible object.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::harm::{Damage, Trial, acceptance};
use super::probe::{Gap, Interest, explore};
use super::{loss, notes};
use crate::crd::{Crd, Created, Version};
use crate::object::{remove, set};
use crate::path::Path;
use crate::report::{Finding, Findings, rules};
use crate::schema::{Outcome, Refusal, Schema};

/// `stored` names the versions that objects in etcd may have.
pub(super) fn findings(old: &Crd, new: &Crd, stored: &[String]) -> Vec<Finding> {
    let mut findings = Findings::default();
    for (version, refusal) in refusals(old, new, stored) {
        let finding = if refusal.certain {
            let witness = old
                .version_to_read()
                .and_then(|name| old.version(name))
                .and_then(sample);
            Finding::new(
                &rules::REFUSED_CRD,
                format!("the API server refuses this CRD: {}", refusal.reason),
            )
            .shown_by(witness)
        } else {
            Finding::new(
                &rules::MAY_BE_REFUSED,
                format!("the API server may refuse this CRD: {}", refusal.reason),
            )
        };
        findings.add(
            finding
                .about(&old.name)
                .at(version.as_deref(), &refusal.path),
        );
    }
    // Under a CRD that can't be installed, nothing else happens to any object.
    if findings.iter().any(|finding| finding.effect.is_some()) {
        return findings.into();
    }
    for was in old.versions.iter().filter(|version| version.served) {
        let found = match new.served(&was.name) {
            Some(is) => Change {
                old,
                new,
                was,
                is,
                stored,
                converted: false,
            }
            .findings(),
            None => vec![unserved(&was.name).shown_by(sample(was))],
        };
        let found = found.into_iter().chain(left_behind(old, new, was));
        for mut finding in found {
            finding.version = Some(was.name.clone());
            findings.add(finding.about(&old.name));
        }
    }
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
fn left_behind(old: &Crd, new: &Crd, was: &Version) -> Vec<Finding> {
    let earlier = old
        .stored_versions
        .iter()
        .filter_map(|name| old.version(name))
        .filter(|it| !it.storage);
    let mut found = Vec::new();
    for stored in earlier.filter(|_| !old.converts_by_webhook) {
        let passed = [new.version(&stored.name), new.served(&was.name)];
        for mut probe in passed
            .into_iter()
            .flatten()
            .flat_map(|it| explore(&stored.schema, &it.schema.shape(), &Interest::default()).0)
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

pub(super) fn unserved(version: &str) -> Finding {
    Finding::new(
        &rules::UNSERVED,
        format!("version {version} is no longer served"),
    )
}

/// The API server tolerates on update what the CRD had before.
fn refusals(old: &Crd, new: &Crd, stored: &[String]) -> Vec<(Option<String>, Refusal)> {
    let mut refusals: Vec<_> = new
        .refusals
        .iter()
        .filter(|refusal| !old.refusals.contains(refusal))
        .cloned()
        .collect();
    for (changed, what) in [
        (old.namespaced != new.namespaced, "scope"),
        (old.kind != new.kind, "kind"),
        (old.name != new.name, "name"),
    ] {
        refusals.extend(changed.then(|| {
            (
                None,
                Refusal::certain("", format!("its {what} can't change")),
            )
        }));
    }
    for version in stored
        .iter()
        .filter(|version| new.version(version).is_none())
    {
        let reason = format!("it drops version {version}, at which objects may be stored");
        refusals.push((Some(version.clone()), Refusal::certain("", reason)));
    }
    refusals
}

/// A small object that `version` accepts.
fn sample(version: &Version) -> Option<Value> {
    explore(&version.schema, &version.schema, &Interest::default())
        .0
        .into_iter()
        .next()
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
}

impl Change<'_> {
    /// Whether the old CRD takes `sent`, and what the new one does to it, stored or created again.
    pub fn try_object(&self, sent: &Value, drops_status: bool) -> (Outcome, Vec<Effect>) {
        let mut before = self.old.create(self.was, sent.clone());
        if self.converted {
            before.object = sent.clone();
            before
                .issues
                .retain(|issue| issue.outcome != Outcome::Failed);
        }
        let mut created = sent.clone();
        if drops_status {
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
            };
            effects.extend(trial.harms().into_iter().map(|harm| Effect {
                spelled: trial.spell(&harm.path),
                path: harm.path,
                damage: harm.damage,
                inherited: harm.inherited,
            }));
        }
        (acceptance(&before.issues), effects)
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

    fn probes(&self) -> (Vec<Value>, Vec<Gap>) {
        let mut searches = Vec::new();
        if self.was.schema != self.is.schema || self.drops_status() {
            let interest = if self.drops_status() {
                Interest::in_field("status")
            } else {
                Interest::default()
            };
            searches.push(explore(&self.was.schema, &self.is.schema, &interest));
        }
        if !self.new.converts_by_webhook {
            // Without conversion, storage prunes and defaults each object by its own schema.
            let old_storage = self.old.storage().filter(|it| it.name != self.was.name);
            for passed in self.stored_versions().chain(old_storage.map(|_| self.is)) {
                let shape = passed.schema.shape();
                for source in std::iter::once(self.was).chain(old_storage) {
                    searches.push((
                        explore(&source.schema, &shape, &Interest::default()).0,
                        Vec::new(),
                    ));
                }
            }
        }
        let (probes, gaps): (Vec<_>, Vec<_>) = searches.into_iter().unzip();
        (
            probes.into_iter().flatten().collect(),
            gaps.into_iter().flatten().collect(),
        )
    }

    fn findings(&self) -> Vec<Finding> {
        let (probes, gaps) = self.probes();
        let mut proved = Findings::default();
        let mut suspected = BTreeMap::new();
        for mut probe in probes {
            set(
                &mut probe,
                &["apiVersion"],
                json!(self.old.api_version(&self.was.name)),
            );
            let (accepted, effects) = self.try_object(&probe, self.drops_status());
            for effect in effects
                .into_iter()
                .filter(|effect| accepted != Outcome::Failed && !effect.inherited)
            {
                match (self.finding(&effect), &effect.damage) {
                    (_, Damage::Defaulted) => {}
                    (finding, _) if accepted == Outcome::Held && finding.effect.is_some() => {
                        proved.add(finding.shown_by(Some(probe.clone())));
                    }
                    (finding, _) => {
                        suspected
                            .entry((effect.spelled, self.demand(&effect.damage)))
                            .or_insert(finding.message);
                    }
                }
            }
        }
        let is_proved = |path: &str, demand: &str| {
            proved
                .iter()
                .any(|it| it.path() == path && it.message.contains(demand))
        };
        let is_proved_below = |path: &str| proved.iter().any(|it| it.path().starts_with(path));
        let suspected = suspected
            .into_iter()
            .filter(|((path, demand), _)| !is_proved(path, demand));
        let mut unknown: Vec<_> = suspected
            .map(|((path, _), message)| {
                (
                    path,
                    format!("neither a proof nor a witness was found: {message}"),
                )
            })
            .collect();
        let gaps = gaps.into_iter().filter(|gap| !is_proved_below(&gap.path));
        unknown.extend(gaps.map(|gap| {
            (
                gap.path,
                format!("not every value could be tried: {}", gap.reason),
            )
        }));

        proved.extend(
            unknown
                .into_iter()
                .map(|(path, message)| Finding::new(&rules::UNKNOWN, message).at(None, &path)),
        );
        proved.extend(self.unknown_conversion());
        proved.extend(notes::about_version(self.was, self.is));
        proved.into()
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
            Damage::Changed => "reads back with another value, or loses its default".to_owned(),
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
            (Damage::Changed, _) => (&rules::CHANGED, demand),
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
        let dropped = was
            .allowed
            .iter()
            .filter(|entry| !is.allowed.is_empty() && !is.allowed.contains(entry));
        let dropped: Vec<_> = dropped.map(Value::to_string).collect();
        if dropped.is_empty() {
            String::new()
        } else {
            format!(" (no longer {})", dropped.join(", "))
        }
    }
}
