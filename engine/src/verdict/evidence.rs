//! What the probes of one version showed, and the findings that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::{Finding, rules};

/// A path as findings spell it, and what befalls the value there.
type Harm = (String, String);

#[derive(Default)]
pub(super) struct Evidence {
    pub proved: BTreeMap<Harm, Finding>,
    /// Shown only by objects that the old CRD may refuse, or not settled by any number of objects.
    pub suspected: BTreeSet<Harm>,
    /// Where and why not every value was tried.
    pub gaps: BTreeSet<(String, &'static str)>,
}

impl Evidence {
    pub fn into_findings(self) -> Vec<Finding> {
        let unknown = |path: &str, message| Finding::new(&rules::UNKNOWN, message).at(None, path);
        let mut findings = Vec::new();
        let pruned = self.proved.values().filter(|it| it.is(&rules::PRUNED));
        let pruned: BTreeSet<_> = pruned.map(|it| it.path().to_owned()).collect();
        for (path, demand) in self
            .suspected
            .iter()
            .filter(|harm| !self.proved.contains_key(harm))
        {
            let message = format!("neither a proof nor a witness was found: it {demand}");
            findings.push(unknown(path, message));
        }
        for (path, reason) in self
            .gaps
            .iter()
            .filter(|(path, _)| !self.is_proved_below(path))
        {
            findings.push(unknown(
                path,
                format!("not every value could be tried: {reason}"),
            ));
        }
        // A field that is dropped takes its default along.
        let is_repeated = |it: &Finding| it.is(&rules::CHANGED) && pruned.contains(it.path());
        findings.extend(self.proved.into_values().filter(|it| !is_repeated(it)));
        findings
    }

    fn is_proved_below(&self, path: &str) -> bool {
        let mut from_there = self.proved.range((path.to_owned(), String::new())..);
        from_there
            .next()
            .is_some_and(|((proved, _), _)| proved.starts_with(path))
    }
}
