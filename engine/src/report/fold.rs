//! One change is one finding, however many paths and versions repeat it.

use std::collections::HashMap;

use super::{Finding, Place, Report, rules};

/// What the author of a CRD can do, where the usual fix speaks to those who own its objects.
const FOR_AUTHORS: [(&super::Rule, &str); 4] = [
    (
        &rules::REJECTED,
        "Keep accepting what the old CRD accepts, or make the demand in a new version.",
    ),
    (
        &rules::PRUNED,
        "Keep the field and mark it as deprecated, or carry it over with a conversion rule.",
    ),
    (
        &rules::CHANGED,
        "Keep the old default, or change it in a new version.",
    ),
    (
        &rules::UNSERVED,
        "Keep the version served, and mark it as deprecated.",
    ),
];

impl Report {
    /// Joins the findings that say the same of a field of one name in one CRD. Those that hit objects stay apart.
    /// Waivers name single places, so this comes after them.
    pub fn fold(&mut self) {
        let mut folded: Vec<Finding> = Vec::new();
        let mut positions = HashMap::new();
        for finding in std::mem::take(&mut self.findings) {
            if finding.crd.is_none()
                || !finding.objects.is_empty()
                || finding.is(&rules::UNUSED_WAIVER)
            {
                folded.push(finding);
                continue;
            }
            let Finding {
                rule,
                crd,
                severity,
                message,
                waived,
                ..
            } = &finding;
            let field = field_name(finding.path()).to_owned();
            let change = (
                rule.clone(),
                crd.clone(),
                *severity,
                message.clone(),
                waived.clone(),
                field,
            );
            let position = *positions.entry(change).or_insert(folded.len());
            match folded.get_mut(position) {
                Some(first) => first.absorb(finding),
                None => folded.push(finding),
            }
        }
        self.findings = folded;
    }

    /// Words the fixes for whoever wrote the new CRD.
    pub fn address_author(&mut self) {
        for finding in &mut self.findings {
            if let Some((_, fix)) = FOR_AUTHORS.iter().find(|(rule, _)| finding.is(rule)) {
                finding.fix = format!(
                    "{fix} If it is not your CRD, judge your objects with --objects or -f."
                );
            }
        }
    }
}

impl Finding {
    /// The shortest path stands for all, with its witness.
    fn absorb(&mut self, mut other: Self) {
        if other.path().len() < self.path().len() {
            other.also = std::mem::take(&mut self.also);
            std::mem::swap(self, &mut other);
        }
        let Self { version, path, .. } = other;
        self.also.push(Place { version, path });
    }
}

/// The last field that `path` names, with the items and values below it.
fn field_name(path: &str) -> &str {
    let mut starts = path.rmatch_indices('.').map(|(start, _)| &path[start..]);
    starts.find(|rest| !rest.starts_with(".*")).unwrap_or(path)
}
