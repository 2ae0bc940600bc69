//! The harm that the approver of a plan has accepted, for what is found while it runs.

use super::{Plan, Write};
use crate::object::Object;
use crate::report::{Finding, Severity, rules};

impl Plan {
    fn findings_about<'a>(&'a self, crd: &'a str) -> impl Iterator<Item = &'a Finding> {
        self.report
            .findings
            .iter()
            .filter(move |finding| finding.crd.as_deref() == Some(crd))
    }

    /// Whether the write of a CRD could harm some object, even if it harmed none when the plan was made.
    pub fn could_harm(&self, write: &Write) -> bool {
        let is_undecided = |finding: &Finding| rules::UNDECIDED.iter().any(|rule| finding.is(rule));
        self.findings_about(write.target.name())
            .any(|it| it.effect.is_some() || is_undecided(it) || it.is(&rules::CONVERTED))
    }

    /// The paths of this CRD that are waived to be dropped.
    pub fn waived_paths<'a>(&'a self, crd: &'a str) -> Vec<&'a str> {
        let waived = self
            .findings_about(crd)
            .filter(|it| it.is(&rules::PRUNED) && it.waived.is_some());
        waived.map(Finding::path).collect()
    }

    /// Whether `finding` is no news: a warning, or waived.
    pub fn accepts(&self, finding: &Finding) -> bool {
        let same_rule = || {
            self.findings_about(finding.crd.as_deref().unwrap_or_default())
                .filter(|known| known.rule == finding.rule)
        };
        // Between two CRDs other than the plan's, the same field may be spelled another way.
        let was_waived = |object: &String| {
            same_rule()
                .filter(|known| known.waived.is_some())
                .any(|known| {
                    let fields = finding.fields.get(object).zip(known.fields.get(object));
                    known.objects.contains(object)
                        && (known.path == finding.path
                            || fields.is_some_and(|(now, then)| now.is_subset(then)))
                })
        };
        let at_waived_version = |known: &Finding| {
            self.waivers.accept(&Finding {
                version: known.version.clone(),
                ..finding.clone()
            })
        };
        finding.severity == Severity::Warning
            || self.waivers.accept(finding)
            || same_rule().any(at_waived_version)
            || (!finding.objects.is_empty() && finding.objects.iter().all(was_waived))
    }

    /// Whether the plan says that an absent field reads differently afterwards, as it does when a default changes.
    pub(super) fn changes_default(&self, crd: &str, path: &str) -> bool {
        self.findings_about(crd)
            .any(|it| it.is(&rules::CHANGED) && path.starts_with(it.path()))
    }
}
