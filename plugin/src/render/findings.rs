//! Findings, grouped so that they fit a screen.

use std::collections::BTreeSet;

use flink_engine::report::{Finding, Severity, rules};
use serde_json::Value;

use super::{count, markdown, some};
use crate::args::Format;
use crate::ui::{self, DIM, RED, YELLOW, wrap};

const ERRORS_A_GROUP: usize = 8;
const WARNINGS_A_GROUP: usize = 4;
const ROWS_A_TABLE: usize = 20;
/// A longer witness is left to `-o wide`.
const WITNESS_BYTES: usize = 240;

pub fn render(findings: &[Finding], format: Format) -> String {
    if format == Format::Markdown {
        return as_markdown(findings);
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
        if !finding.also.is_empty() {
            text += &wrap(&other_places(finding, is_wide), "    also in ", "      ");
        }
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
        let witness = match &finding.witness {
            Some(witness) if is_wide => Some(witness.to_string()),
            _ => short_witness(finding),
        };
        text.extend(witness.map(|it| format!("    witness: {}\n", ui::clean(&it))));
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
        if hits_nothing && first.is(&rules::CHANGED) {
            "It hits the objects that were stored without this field, which no read shows. Set the field to be sure."
        } else if hits_nothing {
            "No stored object is hit. Keep it out of your manifests too."
        } else {
            &first.fix
        },
        "  -> ",
        "     ",
    ) + "\n"
}

/// The other versions, and the other paths or their number.
fn other_places(finding: &Finding, is_wide: bool) -> String {
    let places = || finding.also.iter();
    let versions = places()
        .filter(|it| it.version != finding.version)
        .filter_map(|it| it.version.clone());
    let paths = places()
        .filter(|it| it.path != finding.path)
        .filter_map(|it| it.path.clone());
    let mut names = Vec::from_iter(versions.collect::<BTreeSet<_>>());
    let paths: BTreeSet<_> = paths.collect();
    if is_wide || paths.len() <= 1 {
        names.extend(paths);
    } else {
        names.push(count(paths.len(), "other path"));
    }
    names.join(", ")
}

/// The part of an error's witness that matters, where no real object shows the harm.
fn short_witness(finding: &Finding) -> Option<String> {
    let is_telling = finding.severity == Severity::Error
        && finding.objects.is_empty()
        && !finding.is(&rules::REFUSED_CRD);
    let top = finding
        .path()
        .split(['.', '['])
        .nth(1)
        .filter(|_| is_telling)?;
    let mut fields = finding.witness.as_ref()?.as_object()?.clone();
    fields.retain(|key, _| key == top);
    let text = Value::from(fields).to_string();
    Some(if text.len() > WITNESS_BYTES {
        "see -o wide".to_owned()
    } else {
        text
    })
}

/// A section for each CRD, with its warnings folded away.
fn as_markdown(findings: &[Finding]) -> String {
    let crds: BTreeSet<_> = findings.iter().map(|it| &it.crd).collect();
    let mut text = String::new();
    for crd in crds {
        let own = findings.iter().filter(|it| it.crd == *crd);
        let (errors, warnings): (Vec<_>, Vec<_>) =
            own.partition(|it| it.severity == Severity::Error);
        text.extend(
            crd.iter()
                .map(|name| format!("### {}\n\n", markdown::escape(name))),
        );
        text += &as_table(&errors);
        if !warnings.is_empty() {
            let summary = count(warnings.len(), "warning");
            text += &format!(
                "<details><summary>{summary}</summary>\n\n{}</details>\n\n",
                as_table(&warnings)
            );
        }
    }
    text
}

fn as_table(findings: &[&Finding]) -> String {
    let row = |it: &&Finding| {
        let severity = if it.waived.is_some() {
            "waived".to_owned()
        } else {
            format!("{:?}", it.severity).to_lowercase()
        };
        let mut place = [&it.version, &it.path]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(" ");
        if !it.also.is_empty() {
            place += &format!("; also {}", other_places(it, false));
        }
        let witness = short_witness(it).map(|witness| format!("; witness: {witness}"));
        [
            severity,
            it.rule.clone(),
            place,
            it.message.clone() + &witness.unwrap_or_default(),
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
        return String::new();
    }
    let table = markdown::table(header, findings.iter().take(ROWS_A_TABLE).map(row));
    match findings.len().saturating_sub(ROWS_A_TABLE) {
        0 => table + "\n",
        more => format!("{table}\nAnd {more} more; `-o wide` lists all.\n\n"),
    }
}
