//! Judges a change from one CRD to another: for every possible object, and for the objects at hand.

mod change;
mod harm;
mod notes;
mod objects;
mod probe;

use serde::{Deserialize, Serialize};

pub use self::objects::examine;
use crate::crd::Crd;
use crate::report::{Finding, Severity, rules};

/// What a change does to objects that were valid before, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// None can be refused, pruned, changed or unserved.
    #[default]
    Compatible,
    /// Neither could be proved.
    Unknown,
    /// Some can, as a witness shows.
    Breaking,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Verdict {
    /// The verdict that `findings` about a CRD change amount to, whatever their severity.
    pub fn of(findings: &[Finding]) -> Self {
        let of_one = |finding: &Finding| match finding.effect {
            Some(_) => Self::Breaking,
            None if rules::UNDECIDED.iter().any(|rule| finding.is(rule)) => Self::Unknown,
            None => Self::Compatible,
        };
        findings.iter().map(of_one).max().unwrap_or_default()
    }
}

/// Everything that the change can do to any object, as errors, and what is merely worth knowing, as warnings.
pub fn compare(old: &Crd, new: &Crd) -> Vec<Finding> {
    change::findings(old, new, &old.stored_versions)
}

/// What going back to `old` could do to objects written under `new`.
pub fn way_back(old: &Crd, new: &Crd) -> Vec<Finding> {
    let mut stored: Vec<_> = old.stored_versions.iter().filter(|name| new.version(name).is_some()).cloned().collect();
    stored.extend(new.storage().map(|version| version.name.clone()).filter(|name| !old.stored_versions.contains(name)));
    let mut findings = change::findings(new, old, &stored);
    findings.retain(|finding| finding.severity == Severity::Error);
    findings
}
