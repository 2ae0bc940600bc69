//! Findings, and the decision that follows from them.

mod finding;
mod fold;
pub mod rules;
mod verdict;
mod waivers;

use serde::{Deserialize, Serialize};

pub use self::finding::{Effect, Finding, Findings, Place, Rule, Severity};
pub use self::verdict::Verdict;
pub use self::waivers::Waivers;

/// The answer to "may I make this change?".
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// What the change can do to any object.
    pub verdict: Verdict,
    /// Whether no finding is an error.
    pub safe: bool,
    /// Errors first.
    pub findings: Vec<Finding>,
    /// What going back would do.
    pub rollback: WayBack,
    /// How many objects were judged, if any were asked for.
    #[serde(default, rename = "judgedObjects")]
    pub judged_objects: Option<usize>,
}

/// What the old CRDs would do to objects written under the new ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WayBack {
    /// The verdict on the opposite change.
    pub verdict: Verdict,
    /// Whether that verdict is `compatible` or `convertible`.
    pub lossless: bool,
    /// Each field or version at risk, after its CRD's plural.
    pub losses: Vec<String>,
}

impl WayBack {
    /// Sums up the findings of the opposite change.
    pub fn of(findings: &[Finding]) -> Self {
        let describe = |finding: &Finding| {
            let plural = finding
                .crd
                .as_deref()
                .and_then(|name| name.split('.').next())
                .unwrap_or_default();
            format!(
                "{plural} {}",
                finding
                    .path
                    .as_ref()
                    .or(finding.version.as_ref())
                    .unwrap_or(&finding.message)
            )
        };
        let mut losses: Vec<_> = findings
            .iter()
            .filter(|it| it.severity == Severity::Error)
            .map(describe)
            .collect();
        losses.dedup();
        let verdict = Verdict::of(findings);
        Self {
            verdict,
            lossless: verdict <= Verdict::Convertible,
            losses,
        }
    }

    /// Adds the way back of another CRD.
    pub fn join(&mut self, other: Self) {
        self.verdict = self.verdict.max(other.verdict);
        self.lossless = self.verdict <= Verdict::Convertible;
        self.losses.extend(other.losses);
    }
}

impl Report {
    /// Decides on `findings`, less what `waivers` accept.
    pub fn new(mut findings: Vec<Finding>, rollback: WayBack, waivers: &Waivers) -> Self {
        let verdict = Verdict::of(&findings);
        waivers.apply(&mut findings);
        findings.sort_by_key(|finding| finding.severity);
        Self {
            verdict,
            safe: findings
                .iter()
                .all(|finding| finding.severity == Severity::Warning),
            findings,
            rollback,
            judged_objects: None,
        }
    }
}

/// Joins what a CRD change can do to any object with what it does to the `count` objects that exist.
/// What hits none of them is only a warning.
pub fn with_objects(possible: Vec<Finding>, actual: Vec<Finding>, count: usize) -> Vec<Finding> {
    let pruned = possible.iter().filter(|it| it.is(&rules::PRUNED));
    let pruned: Vec<_> = pruned
        .map(|it| (it.version.clone(), it.path.clone()))
        .collect();
    let mut findings = Findings::default();
    for mut finding in possible {
        let hits_any = finding.is_about_conversion()
            || finding.is(&rules::STATUS_REMOVED)
            || finding.is(&rules::CRD_DROPPED);
        let stands = finding.is(&rules::REFUSED_CRD)
            || finding.is(&rules::MAY_BE_REFUSED)
            || (hits_any && count > 0);
        if !stands {
            finding.severity = Severity::Warning;
        }
        findings.add(finding);
    }
    for mut finding in actual {
        // An object that had a dropped field only by its default is hit by the same change.
        if finding.is(&rules::CHANGED)
            && pruned.contains(&(finding.version.clone(), finding.path.clone()))
        {
            rules::PRUNED.name.clone_into(&mut finding.rule);
            finding.message.clear();
        }
        findings.add(finding);
    }
    findings.into()
}
