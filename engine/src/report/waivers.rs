//! Findings that a user has looked at and accepts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Finding, Severity, rules};
use crate::manifest::{self, Error};

/// The content of a waivers file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waivers(Vec<Waiver>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    waivers: Option<Vec<Waiver>>,
}

/// Accepts the findings of one rule at one place, or at all that its wildcards match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Waiver {
    #[serde(alias = "effect")]
    rule: String,
    crd: Option<String>,
    version: Option<String>,
    path: Option<String>,
    /// If given, the waiver lapses as soon as another object is hit.
    objects: Option<BTreeSet<String>>,
    reason: Reason,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Reason(String);

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() {
            Err("a waiver needs a reason")
        } else {
            Ok(Self(text.trim().to_owned()))
        }
    }
}

impl Waiver {
    fn accepts(&self, finding: &Finding) -> bool {
        let is_in = |pattern: &Option<String>, wildcard, text: &Option<String>| {
            let [pattern, text] = [pattern, text].map(|it| it.as_deref().unwrap_or_default());
            matches(pattern, wildcard, text)
        };
        self.rule == finding.rule
            && is_in(&self.crd, "*", &finding.crd)
            // A single star is part of a path already.
            && is_in(&self.path, "**", &finding.path)
            && (self.version.is_none() || is_in(&self.version, "*", &finding.version))
            && self
                .objects
                .as_ref()
                .is_none_or(|objects| objects.is_superset(&finding.objects))
    }
}

/// Whether `text` is `pattern` with any text in place of each `wildcard`.
fn matches(pattern: &str, wildcard: &str, text: &str) -> bool {
    let Some((start, more)) = pattern.split_once(wildcard) else {
        return pattern == text;
    };
    let (middle, end) = more.rsplit_once(wildcard).unwrap_or(("", more));
    let between = text
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end));
    let find_all = |between| {
        let mut parts = middle.split(wildcard);
        parts.try_fold(between, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    between.and_then(find_all).is_some()
}

impl Waivers {
    /// Reads a waivers file.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Error> {
        let documents = manifest::documents::<File>(file, bytes)?;
        let waivers: Vec<_> = documents
            .into_iter()
            .flat_map(|(document, _)| document.waivers)
            .flatten()
            .collect();
        if waivers
            .iter()
            .any(|waiver| waiver.rule == rules::REFUSED_CRD.name)
        {
            return Err(Error::new(
                file,
                "refused-crd can't be waived: the API server would still refuse the CRD",
            ));
        }
        Ok(Self(waivers))
    }

    /// Whether one of them accepts `finding`.
    pub fn accept(&self, finding: &Finding) -> bool {
        self.0.iter().any(|waiver| waiver.accepts(finding))
    }

    /// Turns the accepted findings into warnings, and adds one for each waiver that accepts nothing.
    pub(super) fn apply(&self, findings: &mut Vec<Finding>) {
        for waiver in &self.0 {
            let mut is_used = false;
            for finding in findings
                .iter_mut()
                .filter(|finding| waiver.accepts(finding))
            {
                (finding.severity, finding.waived) =
                    (Severity::Warning, Some(waiver.reason.0.clone()));
                is_used = true;
            }
            if !is_used {
                let unused = Finding::new(
                    &rules::UNUSED_WAIVER,
                    format!("the waiver for `{}` matches no finding", waiver.rule),
                );
                findings.push(Finding {
                    crd: waiver.crd.clone(),
                    version: waiver.version.clone(),
                    path: waiver.path.clone(),
                    ..unused
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_stars_are_a_wildcard_in_a_path() {
        let cases = [
            (".spec.labels.*", ".spec.labels.*", true),
            (".spec.labels.*", ".spec.labels.team", false),
            (".spec.**", ".spec.a[*].b", true),
            (".spec.**", ".status.a", false),
            ("**.env[*]**.name", ".spec.env[*].from.name", true),
            ("**.env[*]**.name", ".spec.name", false),
            (".a**.a", ".a", false),
            ("**", "", true),
        ];
        for (pattern, path, accepts) in cases {
            let file =
                format!("waivers: [{{rule: pruned, crd: a.b, path: '{pattern}', reason: r}}]");
            let waivers = Waivers::parse("file", file.as_bytes()).unwrap();
            let finding = Finding::new(&rules::PRUNED, "").at(Some("v1"), path);
            assert_eq!(
                waivers.accept(&finding.clone().about("a.b")),
                accepts,
                "{pattern} {path}"
            );
            assert!(!waivers.accept(&finding.about("other.b")));
        }
    }
}
