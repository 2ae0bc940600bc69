//! Results as people and programs read them.

mod change;
pub mod diff;
pub mod findings;
mod markdown;
pub mod plan;
pub mod report;
pub mod summary;

use crate::args::Format;
use crate::ui::{self, BOLD};

/// Columns as kubectl prints them.
pub fn table<const N: usize>(
    format: Format,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    if format == Format::Markdown {
        return markdown::table(header, rows);
    }
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(|cell| ui::clean(&cell))))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| textwrap::core::display_width(&row[column]))
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            format!(
                "{cell}{:1$}",
                "",
                width - textwrap::core::display_width(cell) + 2
            )
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter()
        .enumerate()
        .map(|(index, row)| {
            if index == 0 {
                format!("{BOLD}{}{BOLD:#}\n", line(row))
            } else {
                line(row) + "\n"
            }
        })
        .collect()
}

/// `1 job`, `2 jobs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `names`, and how many more there are.
pub fn some<'a>(names: impl ExactSizeIterator<Item = &'a String>, most: usize) -> String {
    let more = names.len().saturating_sub(most);
    let shown = names
        .take(most)
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ");
    if more == 0 {
        shown
    } else {
        format!("{shown} and {more} more")
    }
}

/// The name that JSON gives a kind or a state.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}
