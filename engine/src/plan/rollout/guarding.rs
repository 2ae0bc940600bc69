//! What the guard would say of a rollout's change.

use super::{Draft, is_opted_out};
use crate::catalogue::*;
use crate::family::keeps_savepoints;
use crate::family::settings::Settings;
use crate::guard::{self, Request};
use crate::report::Finding;
use crate::rules::Rules;

impl Draft<'_> {
    /// The guard lets a run's writes pass, so what a rollout can't carry either is refused here.
    pub(super) fn guard(&mut self, settings: &Settings) {
        let request = Request {
            operation: "UPDATE".to_owned(),
            old_object: self.change.live.clone(),
            object: self.new.clone(),
            ..Request::default()
        };
        let is_ours_to_restart = self.change.parent_spec().is_none();
        let carried = [
            &STATE_DIR_MOVED,
            &TEMPLATE_FIXED,
            &CLAIMS_DELETED,
            &EDIT_REWINDS,
            &SCALE_WITH_CHANGES,
            &COLOUR_RETIRED,
        ];
        let keeps_savepoints =
            keeps_savepoints(self.change.family, &self.change.live, &self.new, settings);
        // The rehearsal sees the state itself. A move that it can't check stops there.
        let is_rehearsed = !is_opted_out(&self.new);
        let guessed = [&FLINK_2_UNREHEARSED, &PARALLELISM_ABOVE_MAX];
        let is_carried = |finding: &Finding| {
            carried.iter().any(|rule| finding.is(rule))
                || (is_rehearsed && guessed.iter().any(|rule| finding.is(rule)))
                || (keeps_savepoints && finding.is(&STATE_VOLUME_CHANGED))
        };
        let mut findings = guard::review(&request, &Rules::default(), &[], settings);
        findings.retain(|finding| !(is_ours_to_restart && is_carried(finding)));
        findings.retain(|finding| !request.overrides().contains(&finding.rule.as_str()));
        self.findings.extend(findings);
    }
}
