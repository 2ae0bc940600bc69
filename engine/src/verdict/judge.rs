//! The whole question about one CRD, as the plugin asks it and the webhook answers it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{change, loss, objects};
use crate::convert::{Converter, Route};
use crate::crd::{Crd, Version};
use crate::object::{Object, set};
use crate::report::{Finding, Findings, Severity, Verdict, WayBack, rules};
use crate::rules::Rules;
use crate::schema::Budget;

/// What an upgrade would do beyond replacing the CRD.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Means {
    /// It changes the operator too.
    pub with_operator: bool,
    /// It moves objects to another version, even where no rules describe the change.
    pub relabels: bool,
}

/// A change of one CRD, with the conversion that goes with it.
pub struct Judge<'a> {
    old: &'a Crd,
    new: &'a Crd,
    conversion: Option<Conversion<'a>>,
    rules: &'a Rules,
    means: Means,
    pub(super) budget: Budget,
}

struct Conversion<'a> {
    route: Route,
    converter: Converter<'a>,
    /// The old CRD as it would be if it held converted objects.
    converted: Crd,
}

/// What a batch of objects showed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Examined {
    /// Each names the objects that it hits.
    pub findings: Vec<Finding>,
    /// The objects that the conversion rewrites, as `namespace/name`.
    pub converted: Vec<String>,
}

impl<'a> Judge<'a> {
    /// Finds the conversion from `old` to `new`, if there is one.
    pub fn new(old: &'a Crd, new: &'a Crd, rules: &'a Rules, means: Means) -> Self {
        let conversion = rules
            .route(old, new, means.with_operator, means.relabels)
            .and_then(|route| {
                let converter = rules.chain(&route.crd).along(&route)?;
                let (from, to) = (
                    old.version(&route.from_version)?,
                    new.version(&route.to_version)?,
                );
                let mut schema = converter.reshape(&from.schema, &to.schema);
                schema.sort_entries();
                let version = Version {
                    name: to.name.clone(),
                    served: true,
                    storage: true,
                    schema,
                    ..from.without_schema()
                };
                let others = old.versions.iter().filter(|it| {
                    it.name != from.name && it.name != to.name && !converter.is_relabelling()
                });
                let versions = others
                    .map(|it| Version {
                        storage: false,
                        ..it.clone()
                    })
                    .chain([version])
                    .collect();
                Some(Conversion {
                    converted: old.with_versions(versions),
                    route,
                    converter,
                })
            });
        Self {
            old,
            new,
            conversion,
            rules,
            means,
            budget: Budget::default(),
        }
    }

    /// Draws on `budget`, in place of a full one of its own.
    pub fn within(self, budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            ..self
        }
    }

    /// How objects are converted, if they are.
    pub fn route(&self) -> Option<&Route> {
        self.conversion.as_ref().map(|conversion| &conversion.route)
    }

    /// What the change can do to any object, as errors, and what is merely worth knowing, as warnings.
    pub fn compare(&self) -> Vec<Finding> {
        let plain = change::findings(self.old, self.new, &self.old.stored_versions, &self.budget);
        let Some(Conversion {
            route,
            converter,
            converted,
        }) = &self.conversion
        else {
            return plain;
        };
        if Verdict::of(&plain) == Verdict::Compatible {
            return plain;
        }
        let mut findings = change::findings(
            converted,
            self.new,
            &converted.stored_versions,
            &self.budget,
        );
        for finding in findings
            .iter_mut()
            .filter(|finding| finding.version.as_ref() == Some(&route.to_version))
        {
            finding.version = Some(route.from_version.clone());
            if let Some(witness) = &mut finding.witness {
                converter.unconvert(witness);
                set(
                    witness,
                    &["apiVersion"],
                    self.old.api_version(&route.from_version),
                );
            }
        }
        let remains = |was: &Finding| {
            findings
                .iter()
                .any(|is| (&is.rule, &is.path) == (&was.rule, &was.path))
        };
        let covered: Vec<_> = plain
            .into_iter()
            .filter(|it| it.severity == Severity::Error && !remains(it))
            .collect();
        let mut findings: Findings = findings.into_iter().collect();
        for finding in covered {
            let message = match finding.path {
                Some(_) => "is carried over by conversion rules".to_owned(),
                None => format!(
                    "objects are converted from {} to {}",
                    route.from_version, route.to_version
                ),
            };
            findings.add(
                Finding::new(&rules::CONVERTED, message)
                    .about(&self.old.name)
                    .at(finding.version.as_deref(), finding.path()),
            );
        }
        findings.into()
    }

    /// What going back to the old CRD could do to objects written under the new one.
    pub fn way_back(&self) -> WayBack {
        let mut installed = self.new.with_versions(self.new.versions.clone());
        if self.conversion.is_none() {
            let kept = self.old.stored_versions.iter().filter(|it| {
                self.new.version(it).is_some() && !installed.stored_versions.contains(it)
            });
            installed
                .stored_versions
                .extend(kept.cloned().collect::<Vec<_>>());
        }
        let back = Judge::new(&installed, self.old, self.rules, self.means);
        WayBack::of(&back.within(&self.budget).compare())
    }

    /// What objects lose that were read at a served version other than the one that [`Self::examine`] is given.
    pub fn losses(&self, batch: Vec<Value>) -> Vec<Finding> {
        let lost_by = |mut object: Value| {
            let Some(Conversion { converter, .. }) = &self.conversion else {
                return loss::in_place(self.old, self.new, &object);
            };
            let seen = object["apiVersion"].clone();
            // What can't be converted is found at the version that is examined.
            let _ = converter.catch_up(&mut object, true);
            object["apiVersion"] = seen;
            loss::unheld(self.old, self.new, &object)
        };
        batch
            .into_iter()
            .flat_map(lost_by)
            .collect::<Findings>()
            .into()
    }

    /// Converts, prunes, defaults and validates each object as on create, and names every one that fares worse.
    /// No finding quotes a value of an object.
    pub fn examine(&self, batch: Vec<Value>) -> Examined {
        let Some(Conversion {
            route,
            converter,
            converted,
        }) = &self.conversion
        else {
            return Examined {
                findings: objects::examine(self.old, self.new, batch, false, &self.budget),
                converted: Vec::new(),
            };
        };
        let (mut findings, mut rewritten, mut untouched, mut names) =
            (Findings::default(), Vec::new(), Vec::new(), Vec::new());
        for stored in batch {
            let mut object = stored.clone();
            let hit = |rule, path: &str, message: String| {
                Finding::new(rule, message)
                    .about(&self.old.name)
                    .at(Some(&route.from_version), path)
                    .hitting(&stored.id(), None)
            };
            match converter.catch_up(&mut object, true) {
                Ok(lost) => findings.extend(lost.iter().map(|path| {
                    hit(
                        &rules::PRUNED,
                        path,
                        "has a value that can't be converted".to_owned(),
                    )
                })),
                Err(error) => findings.add(hit(&rules::STASH_TOO_LARGE, "", error.to_string())),
            }
            if object == stored {
                untouched.push(object);
            } else {
                names.push(stored.id());
                converter.convert_managers(&mut object);
                rewritten.push(object);
            }
        }
        let found = [
            objects::examine(converted, self.new, rewritten, true, &self.budget),
            objects::examine(converted, self.new, untouched, false, &self.budget),
        ];
        for mut finding in found.into_iter().flatten() {
            finding.version = finding.version.map(|it| {
                if it == route.to_version {
                    route.from_version.clone()
                } else {
                    it
                }
            });
            findings.add(finding);
        }
        Examined {
            findings: findings.into(),
            converted: names,
        }
    }
}
