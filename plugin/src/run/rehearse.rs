//! The rehearsal with which a change of a job begins.

use flink_engine::observe::Fault;
use flink_engine::report::{Finding, Report, Severity, WayBack};
use flink_engine::state::rules::STATE_SKIPPED;

use super::Driver;
use crate::args::Format;
use crate::cluster::observe;
use crate::failure::{Failure, Result};
use crate::{rehearsal, render, ui};

impl Driver<'_> {
    pub(super) async fn rehearse(&self) -> Result<()> {
        let Some(change) = &self.plan.change else {
            return Ok(());
        };
        let job = self.job(0);
        rehearsal::tidy(self.api, &job).await?;
        let (live, new) = observe::decide(self.api, |seen| {
            let gone = || Fault::failed(format!("{} is gone", change.address));
            let live = seen.object(&change.address)?.ok_or_else(gone)?;
            Ok((
                live.clone(),
                change.admitted_over(seen, &self.plan.installers, live)?,
            ))
        })
        .await?;
        let named = change
            .rewind
            .as_ref()
            .and_then(|rewind| rewind.origin.path());
        let rehearsed =
            rehearsal::run(self.api, &job, &live, &new, named, self.pace.timeout).await?;
        let findings = rehearsed.findings.into_iter().map(blocking_loss).collect();
        let report = Report::new(findings, WayBack::default(), &change.waivers);
        ui::eprint(&render::findings::render(&report.findings, Format::Wide));
        if report.safe {
            return Ok(());
        }
        let errors = report
            .findings
            .iter()
            .filter(|it| it.severity == Severity::Error);
        let causes: Vec<_> = errors.map(|it| it.message.as_str()).collect();
        Err(Failure::failed(format!(
            "the rehearsal failed: {}",
            causes.join("; ")
        )))
    }
}

/// The plan that was approved does not name the state that would be dropped, so a waiver must.
fn blocking_loss(mut finding: Finding) -> Finding {
    if finding.is(&STATE_SKIPPED) {
        finding.severity = Severity::Error;
        finding.fix += " To give it up, waive this finding with --waivers.";
    }
    finding
}
