//! Findings, grouped so that they fit a screen.

use flink_engine::report::{Finding, Severity};

use super::{markdown, some};
use crate::args::Format;
use crate::ui::{
    DIM, RED, YELLOW, wrap, {self},
};

const ERRORS_A_GROUP: usize = 8;
const WARNINGS_A_GROUP: usize = 4;

pub fn render(findings: &[Finding], format: Format) -> String {
    if format == Format::Markdown {
        return as_table(findings);
    }
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let key = |it: &Finding| {
            (
                it.severity,
                it.rule.clone(),
                it.crd.clone(),
                it.version.clone(),
                it.fix.clone(),
            )
        };
        match groups
            .iter_mut()
            .find(|group| key(group[0]) == key(finding))
        {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
        .iter()
        .map(|group| as_group(group, format == Format::Wide))
        .collect()
}

/// In full and without colours, for the message of a failure.
pub fn plain(findings: &[Finding]) -> String {
    anstream::adapter::strip_str(render(findings, Format::Wide).trim_end()).to_string()
}

fn as_group(group: &[&Finding], is_wide: bool) -> String {
    let first = group[0];
    let (style, word, most) = if first.severity == Severity::Error {
        (RED, "error", ERRORS_A_GROUP)
    } else {
        (YELLOW, "warning", WARNINGS_A_GROUP)
    };
    let (most, most_objects) = if is_wide {
        (usize::MAX, usize::MAX)
    } else {
        (most, 4)
    };
    let place = first
        .crd
        .iter()
        .chain(&first.version)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(" ");
    let mut text = format!(
        "{style}{word}: {}{style:#}  {DIM}{}{DIM:#}",
        ui::clean(&first.rule),
        ui::clean(&place)
    )
    .replace(&format!("  {DIM}{DIM:#}"), "")
        + "\n";
    for finding in group.iter().take(most) {
        text += &wrap(
            format!("{} {}", finding.path(), finding.message).trim_start(),
            "  ",
            "      ",
        );
        if is_wide && !finding.fields.is_empty() {
            text.extend(finding.fields.iter().map(|(object, fields)| {
                wrap(
                    &format!("{object}: {}", some(fields.iter(), usize::MAX)),
                    "    hits ",
                    "      ",
                )
            }));
        } else if !finding.objects.is_empty() {
            text += &wrap(
                &some(finding.objects.iter(), most_objects),
                "    hits ",
                "      ",
            );
        }
        text.extend(
            finding
                .waived
                .iter()
                .map(|reason| wrap(reason, "    waived: ", "      ")),
        );
        text.extend(
            finding
                .witness
                .iter()
                .filter(|_| is_wide)
                .map(|witness| format!("    witness: {}\n", ui::clean(&witness.to_string()))),
        );
    }
    if group.len() > most {
        text += &format!("  and {} more; -o wide lists all\n", group.len() - most);
    }
    let hits_nothing = first.effect.is_some()
        && first.severity == Severity::Warning
        && group
            .iter()
            .all(|it| it.objects.is_empty() && it.waived.is_none());
    text + &wrap(
        if hits_nothing {
            "No stored object is hit. Keep it out of your manifests too."
        } else {
            &first.fix
        },
        "  -> ",
        "     ",
    ) + "\n"
}

fn as_table(findings: &[Finding]) -> String {
    let row = |it: &Finding| {
        let severity = if it.waived.is_some() {
            "waived".to_owned()
        } else {
            format!("{:?}", it.severity).to_lowercase()
        };
        let place = [&it.crd, &it.version, &it.path]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" ");
        [
            severity,
            it.rule.clone(),
            place,
            it.message.clone(),
            some(it.objects.iter(), 10),
            it.waived.clone().unwrap_or(it.fix.clone()),
        ]
    };
    let header = [
        "Severity",
        "Rule",
        "Where",
        "What happens",
        "Objects",
        "Fix",
    ];
    if findings.is_empty() {
        String::new()
    } else {
        markdown::table(header, findings.iter().map(row)) + "\n"
    }
}
