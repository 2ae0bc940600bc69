//! Findings that a user has looked at and accepts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Finding, Severity, rules};
use crate::manifest::{
    Error, {self},
};

/// The content of a waivers file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waivers(Vec<Waiver>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    waivers: Option<Vec<Waiver>>,
}

/// Accepts the finding of one rule at one place.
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
        (&self.rule, &self.crd, &self.path) == (&finding.rule, &finding.crd, &finding.path)
            && (self.version.is_none() || self.version == finding.version)
            && self
                .objects
                .as_ref()
                .is_none_or(|objects| objects.is_superset(&finding.objects))
    }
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
