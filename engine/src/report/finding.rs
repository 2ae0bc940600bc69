//! One thing that a check found.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How a breaking change harms an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// The API server refuses the new CRD.
    RefusedCrd,
    /// The object is refused on create.
    Rejected,
    /// The object loses a field that it had set.
    Pruned,
    /// The object's version is no longer served.
    Unserved,
    /// The object reads back with another value.
    Changed,
}

/// Whether a finding stops an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It does.
    Error,
    /// It doesn't.
    Warning,
}

/// A kind of finding.
#[derive(Debug)]
pub struct Rule {
    /// Its stable name, by which waivers select it.
    pub name: &'static str,
    /// Set if it makes a CRD change breaking.
    pub effect: Option<Effect>,
    /// Its usual severity.
    pub severity: Severity,
    /// What to do about it.
    pub fix: &'static str,
}

/// One thing that a check found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The name of its [`Rule`].
    pub rule: String,
    /// The CRD that it is about.
    pub crd: Option<String>,
    /// The version of that CRD.
    pub version: Option<String>,
    /// The field, with `[*]` for any item and `.*` for any value of a map.
    pub path: Option<String>,
    /// Set if it makes a CRD change breaking.
    pub effect: Option<Effect>,
    /// Whether it stops an upgrade.
    pub severity: Severity,
    /// What happens. It never quotes a stored value that may be a credential.
    pub message: String,
    /// What to do about it.
    pub fix: String,
    /// A made-up object that the old CRD accepts and the new one harms.
    pub witness: Option<Value>,
    /// The objects that it hits, as `namespace/name`.
    pub objects: BTreeSet<String>,
    /// The exact fields in each of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, BTreeSet<String>>,
    /// The reason given by the waiver that accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
    /// The other places where the same change shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Place>,
}

/// A version of a CRD, and a field in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// As in [`Finding::version`].
    pub version: Option<String>,
    /// As in [`Finding::path`].
    pub path: Option<String>,
}

impl Finding {
    /// A finding that is about nothing in particular yet.
    pub fn new(rule: &Rule, message: impl Into<String>) -> Self {
        Self {
            rule: rule.name.to_owned(),
            crd: None,
            version: None,
            path: None,
            effect: rule.effect,
            severity: rule.severity,
            message: message.into(),
            fix: rule.fix.to_owned(),
            witness: None,
            objects: BTreeSet::new(),
            fields: BTreeMap::new(),
            waived: None,
            also: Vec::new(),
        }
    }

    /// Names the CRD.
    pub fn about(mut self, crd: &str) -> Self {
        self.crd = Some(crd.to_owned());
        self
    }

    /// Names the version and the field. An empty path is the whole object.
    pub fn at(mut self, version: Option<&str>, path: &str) -> Self {
        self.version = version.map(str::to_owned);
        self.path = Some(path.to_owned()).filter(|path| !path.is_empty());
        self
    }

    /// Names an object that is hit, and the field in it.
    pub fn hitting(mut self, object: &str, field: Option<String>) -> Self {
        self.objects.insert(object.to_owned());
        if let Some(field) = field.filter(|field| !field.is_empty()) {
            self.fields
                .entry(object.to_owned())
                .or_default()
                .insert(field);
        }
        self
    }

    pub(crate) fn shown_by(mut self, witness: Option<Value>) -> Self {
        self.witness = witness;
        self
    }

    /// Whether it is of this kind.
    pub fn is(&self, rule: &Rule) -> bool {
        self.rule == rule.name
    }

    /// Whether it says that the work of a conversion webhook, which may hit any object, is not known.
    pub fn is_about_conversion(&self) -> bool {
        self.is(&super::rules::UNKNOWN_CONVERSION) || self.is(&super::rules::CONVERSION_DROPPED)
    }

    /// The path, or nothing for the whole object.
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or_default()
    }
}

/// Findings in which each rule stands once for each place.
#[derive(Debug, Default)]
pub struct Findings {
    list: Vec<Finding>,
    positions: HashMap<[Option<String>; 4], usize>,
}

impl Findings {
    /// Adds `finding`, or merges it into the one of the same rule and place.
    pub fn add(&mut self, finding: Finding) {
        /// Beyond this many bytes, a message takes no further part.
        const MAX_MESSAGE: usize = 4096;
        let place = [
            Some(finding.rule.clone()),
            finding.crd.clone(),
            finding.version.clone(),
            finding.path.clone(),
        ];
        let position = *self.positions.entry(place).or_insert(self.list.len());
        let Some(known) = self.list.get_mut(position) else {
            return self.list.push(finding);
        };
        for part in finding.message.split("; ") {
            if known.message.len() < MAX_MESSAGE && !known.message.contains(part) {
                known.message += &format!("; {part}");
            }
        }
        known.severity = known.severity.min(finding.severity);
        known.witness = known.witness.take().or(finding.witness);
        known.objects.extend(finding.objects);
        for (object, fields) in finding.fields {
            known.fields.entry(object).or_default().extend(fields);
        }
    }

    /// The findings so far.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.list.iter()
    }
}

impl Extend<Finding> for Findings {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.add(finding));
    }
}

impl FromIterator<Finding> for Findings {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        let mut all = Self::default();
        all.extend(findings);
        all
    }
}

impl From<Findings> for Vec<Finding> {
    fn from(findings: Findings) -> Self {
        let mut list = findings.list;
        list.sort_by(|left, right| {
            (&left.crd, &left.version, &left.path).cmp(&(&right.crd, &right.version, &right.path))
        });
        list
    }
}
