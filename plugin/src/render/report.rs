//! A verdict with its findings.

use flink_engine::family::Move;
use flink_engine::report::{Report, Severity};

use super::{count, findings, markdown, some};
use crate::args::Format;
use crate::ui::{self, GREEN, RED};

/// One line or paragraph of prose.
pub fn line(format: Format, text: &str) -> String {
    if format == Format::Markdown {
        markdown::escape(text) + "\n\n"
    } else {
        ui::wrap(text, "", "  ")
    }
}

pub fn moves(format: Format, moves: &[Move]) -> String {
    let describe = |it: &Move| {
        format!(
            "{}{}: {} -> {}",
            it.family,
            if it.moves_operator { "" } else { "'s CRDs" },
            it.from,
            it.to
        )
    };
    moves
        .iter()
        .map(|it| line(format, &describe(it)))
        .collect::<String>()
        + if moves.is_empty() { "" } else { "\n" }
}

pub fn way_back(format: Format, report: &Report) -> String {
    let losses = &report.rollback.losses;
    let most = if format == Format::Wide {
        usize::MAX
    } else {
        2
    };
    match report.rollback.lossless {
        true => line(format, "Way back: lossless."),
        false => line(
            format,
            &format!(
                "Way back: lossless only while no object uses {}.",
                some(losses.iter(), most)
            ),
        ),
    }
}

pub fn verdict(format: Format, report: &Report) -> String {
    let errors = report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .count();
    let (style, decision) = if report.safe {
        (GREEN, "safe")
    } else {
        (RED, "not safe")
    };
    let judged = report
        .judged_objects
        .map(|judged| format!("; {} judged", count(judged, "object")))
        .unwrap_or_default();
    let tally = format!(
        "{}, {}{judged}",
        count(errors, "error"),
        count(report.findings.len() - errors, "warning")
    );
    match format {
        Format::Markdown => format!("**Verdict: {}; {decision}** ({tally})\n\n", report.verdict),
        _ => format!(
            "Verdict: {}; {style}{decision}{style:#} ({tally})\n",
            report.verdict
        ),
    }
}

pub fn print(format: Format, report: &Report, changes: &[Move]) {
    if !crate::ui::output::set_result(report) {
        ui::print(
            &[
                moves(format, changes),
                findings::render(&report.findings, format),
                way_back(format, report),
                verdict(format, report),
            ]
            .concat(),
        );
    }
}
