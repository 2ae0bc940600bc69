//! The verdict on a change of CRDs.

use serde::{Deserialize, Serialize};

use super::{Finding, rules};

/// What a change does to objects that were valid before, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// None can be refused, pruned, changed or unserved.
    #[default]
    Compatible,
    /// Some can, but conversion rules carry every such path over without loss.
    Convertible,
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
            None if finding.is(&rules::CONVERTED) => Self::Convertible,
            None => Self::Compatible,
        };
        findings.iter().map(of_one).max().unwrap_or_default()
    }
}
