//! What a change of release does that no schema shows.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::operator::parts_of;
use super::{Family, Job, Operator, Release, Side, Span, View, rbac};
use crate::object::Object;
use crate::report::rules::{error, warning};
use crate::report::{Finding, Rule, Severity};

/// One row of a family's table.
pub(crate) struct Hazard {
    pub rule: Rule,
    pub when: When,
    pub message: &'static str,
    /// Which jobs it hits; `None` if it is about the installation.
    pub hits: Option<fn(&View<'_>) -> bool>,
    /// The jobs that it hits must be stopped before the new operator sees them.
    pub restarts: bool,
    /// The keys by which the operator's configuration may already deal with it.
    pub settings: &'static [&'static str],
}

impl Hazard {
    pub const fn new(
        rule: Rule,
        when: When,
        message: &'static str,
        hits: fn(&View<'_>) -> bool,
    ) -> Self {
        Self {
            rule,
            when,
            message,
            hits: Some(hits),
            restarts: false,
            settings: &[],
        }
    }

    pub const fn general(rule: Rule, when: When, message: &'static str) -> Self {
        Self {
            rule,
            when,
            message,
            hits: None,
            restarts: false,
            settings: &[],
        }
    }

    pub const fn restarting(mut self) -> Self {
        self.restarts = true;
        self
    }

    pub const fn unless_set(mut self, keys: &'static [&'static str]) -> Self {
        self.settings = keys;
        self
    }
}

/// The changes of release to which a hazard applies.
#[derive(Clone, Copy)]
pub(crate) enum When {
    /// From outside these releases to one of them.
    Entering(Span),
    /// From this release or a later one to an earlier one.
    Leaving(Release),
}

impl When {
    pub const fn reaching(first: Release) -> Self {
        Self::Entering(Span::since(first))
    }

    pub const fn between(first: Release, below: Release) -> Self {
        Self::Entering(Span { first, below })
    }
}

/// A kind whose CRD must exist when the operator starts.
pub(crate) struct NeededKind {
    pub since: Release,
    pub kind: &'static str,
    pub rule: Rule,
    pub otherwise: &'static str,
}

const NEWER_THAN_KNOWN: Rule = warning(
    "release-newer",
    "Read its release notes. Every check that needs no table was done.",
);
const UNIDENTIFIED: Rule = warning(
    "release-unknown",
    "Name the releases with --from-release and --to-release.",
);
const DOUBTFUL: Rule = warning(
    "release-doubtful",
    "If that is wrong, name the releases with --from-release and --to-release.",
);
const IMAGE_UNCHANGED: Rule = error(
    "image-unchanged",
    "Give the new release's image: a tag or digest in your values is kept. If this image is right, name its release with --to-release.",
);
const CRDS_LAG: Rule = warning(
    "crds-lag",
    "Install the CRDs of the operator's release: kubectl flink upgrade -f CRDS. Helm never updates them.",
);
const CRDS_WOULD_LAG: Rule = error(
    "crds-would-lag",
    "Add the CRDs of the operator's release to the target.",
);

/// One family's change of release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// The family.
    pub family: Family,
    /// The release that is installed.
    pub from: Span,
    /// The release that will be.
    pub to: Span,
    /// Whether the target holds an operator. If not, it only shows which release is meant.
    pub moves_operator: bool,
}

impl Move {
    /// The changes from `before` to `target`, for each family that the target holds anything of.
    /// Operators that are at different releases each have their own.
    pub fn all(before: &Side<'_>, target: &Side<'_>) -> Vec<Self> {
        let mut moves = Vec::new();
        for family in Family::ALL {
            let coming = target
                .operators
                .iter()
                .filter(|operator| operator.family == family);
            let mut coming: Vec<_> = coming.map(Some).collect();
            if coming.is_empty() && target.crds.iter().any(|crd| crd.group == family.group()) {
                coming.push(None);
            }
            for new in coming {
                let change = Self::of(family, before, target, new);
                if !moves.contains(&change) {
                    moves.push(change);
                }
            }
        }
        moves
    }

    fn of(family: Family, before: &Side<'_>, target: &Side<'_>, new: Option<&Operator>) -> Self {
        let installed = || before.operators.iter().filter(|old| old.family == family);
        let replaced = installed().find(|old| new.is_some_and(|new| new.address == old.address));
        let span = |side: &Side<'_>, operator: Option<&Operator>| {
            let named = side
                .stated
                .or(operator.and_then(|operator| operator.release));
            let span = named
                .map(Span::only)
                .or_else(|| family.fingerprint(side.crds.iter().copied()));
            span.unwrap_or(Span::ANY)
        };
        Self {
            family,
            from: span(before, replaced.or(installed().next())),
            to: span(target, new),
            moves_operator: new.is_some(),
        }
    }

    /// Whether the change meets `when`; `None` if that depends on a release that isn't known exactly.
    fn meets(&self, when: When) -> Option<bool> {
        let (inside, outside, span) = match when {
            When::Entering(span) => (self.to, self.from, span),
            When::Leaving(first) => (self.from, self.to, Span::since(first)),
        };
        match (inside.lies_in(span), outside.lies_in(span)) {
            (Some(false), _) | (_, Some(true)) => Some(false),
            (Some(true), Some(false)) => Some(true),
            _ => None,
        }
    }

    /// The hazards of the change. Without `jobs`, every one that applies is a warning.
    /// `after` is the installation as it will be.
    pub fn findings(
        &self,
        before: &Side<'_>,
        after: &Side<'_>,
        jobs: Option<&[Job]>,
    ) -> Vec<Finding> {
        let table = self.family.table();
        let mut findings: Vec<_> = table
            .hazards
            .iter()
            .flat_map(|hazard| self.hazard(hazard, after, jobs))
            .collect();
        if self.to.first > table.newest {
            let message = format!(
                "{} is newer than {}, the last release whose hazards are known",
                self.to, table.newest
            );
            findings.push(Finding::new(&NEWER_THAN_KNOWN, message));
        }
        if self.moves_operator && !(self.from.is_exact() && self.to.is_exact()) {
            findings.push(Finding::new(
                &UNIDENTIFIED,
                format!(
                    "no label or image tag names both releases: from {} to {}",
                    self.from, self.to
                ),
            ));
        }
        findings.extend(self.doubts(before, after));
        let lagging = self.family.lagging(before);
        let will_lag = self
            .family
            .lagging(after)
            .into_iter()
            .filter(|message| !lagging.contains(message));
        findings.extend(
            will_lag.map(|message| Finding::new(&CRDS_WOULD_LAG, format!("afterwards, {message}"))),
        );
        findings.extend(
            lagging
                .iter()
                .map(|message| Finding::new(&CRDS_LAG, message)),
        );
        if self.moves_operator && !after.crds.is_empty() {
            for needed in table.kinds.iter().filter(|it| it.since <= self.to.first) {
                if !after
                    .crds
                    .iter()
                    .any(|crd| crd.group == table.group && crd.kind == needed.kind)
                {
                    let message = format!(
                        "{} has no CRD, so {} {}",
                        needed.kind, self.to, needed.otherwise
                    );
                    findings.push(Finding::new(&needed.rule, message));
                }
            }
        }
        findings.extend(rbac::missing(self, after));
        findings
    }

    /// Where an image's tag, a chart's label and the CRDs don't tell the same story.
    fn doubts(&self, before: &Side<'_>, after: &Side<'_>) -> Vec<Finding> {
        let mut findings = Vec::new();
        if !self.moves_operator || after.stated.is_some() {
            return findings;
        }
        for new in after
            .operators
            .iter()
            .filter(|operator| operator.family == self.family)
        {
            let about =
                |rule, message| Finding::new(rule, message).at(None, &new.address.to_string());
            let old = before
                .operators
                .iter()
                .find(|old| old.address == new.address);
            let keeps_image =
                old.is_some_and(|old| old.image == new.image && old.labelled != new.labelled);
            // A tag that moves may well bring the new release.
            let is_pinned =
                new.image.contains('@') || !matches!(parts_of(&new.image).1, "" | "latest");
            match (new.labelled, new.tagged, new.release) {
                (Some(chart), tagged, _) if keeps_image && is_pinned && tagged != Some(chart) => {
                    findings.push(about(
                        &IMAGE_UNCHANGED,
                        format!(
                            "gets the chart of {chart}, but keeps the image {}",
                            new.image
                        ),
                    ));
                }
                (Some(chart), Some(tagged), Some(release)) if chart != tagged => {
                    findings.push(about(
                        &DOUBTFUL,
                        format!(
                            "is taken for {release}: its chart says {chart}, and its image's tag {tagged}"
                        ),
                    ));
                }
                _ => {}
            }
        }
        findings
    }

    fn hazard(&self, hazard: &Hazard, after: &Side<'_>, jobs: Option<&[Job]>) -> Vec<Finding> {
        let applies = self.meets(hazard.when);
        // Without an operator in the target, "it might apply" would only be noise.
        if applies == Some(false) || (applies.is_none() && !self.moves_operator) {
            return Vec::new();
        }
        let mut finding = Finding::new(&hazard.rule, hazard.message);
        if applies.is_none() {
            finding.message += " (this may not apply: the releases are not known exactly)";
        }
        if let Some(key) = hazard
            .settings
            .iter()
            .find(|key| after.objects.iter().any(|object| sets(object, key)))
        {
            finding.severity = Severity::Warning;
            finding.message +=
                &format!(" (the operator's configuration sets {key}: check that it covers these)");
        }
        let Some(jobs) = jobs.filter(|_| hazard.hits.is_some()) else {
            return vec![Finding {
                severity: Severity::Warning,
                ..finding
            }];
        };
        let mut by_crd = crate::report::Findings::default();
        let hit = jobs.iter().filter(|job| {
            job.kind.family() == self.family
                && job.exposed_to.iter().any(|it| it == hazard.rule.name)
        });
        by_crd.extend(hit.map(|job| finding.clone().about(&job.crd()).hitting(&job.id(), None)));
        by_crd.into()
    }
}

impl Family {
    /// Says of each operator that is newer than the CRDs that it is.
    pub fn lagging(self, side: &Side<'_>) -> Vec<String> {
        let Some(crds) = self.fingerprint(side.crds.iter().copied()) else {
            return Vec::new();
        };
        let ahead = |operator: &Operator| {
            let release = operator
                .release
                .filter(|release| operator.family == self && *release >= crds.below)?;
            let name = &operator.address;
            Some(format!(
                "the operator {}/{} is {release}, but the CRDs are those of {crds}: fields that it writes are dropped",
                name.namespace, name.name
            ))
        };
        side.operators.iter().filter_map(ahead).collect()
    }
}

/// Whether a file in this ConfigMap sets `key`.
fn sets(object: &Value, key: &str) -> bool {
    let files = object["data"]
        .as_object()
        .filter(|_| object.kind() == "ConfigMap")
        .into_iter()
        .flat_map(|data| data.values());
    files
        .filter_map(Value::as_str)
        .flat_map(str::lines)
        .any(|line| line.trim_start().starts_with(key))
}

/// Whether the jobs that `finding` hits must be stopped before the new operator sees them.
pub fn forces_restart(finding: &Finding) -> bool {
    Family::ALL
        .iter()
        .flat_map(|family| family.table().hazards)
        .any(|hazard| hazard.restarts && finding.is(&hazard.rule))
}

/// Each hazard's family, rule, the releases to which it applies, and what it is.
pub fn all_hazards() -> impl Iterator<Item = (Family, &'static Rule, String, &'static str)> {
    Family::ALL.into_iter().flat_map(|family| {
        family.table().hazards.iter().map(move |hazard| {
            let when = match hazard.when {
                When::Entering(span) => format!("to {span}"),
                When::Leaving(first) => format!("back below {first}"),
            };
            (family, &hazard.rule, when, hazard.message)
        })
    })
}
