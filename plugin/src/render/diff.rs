//! A diff, below the line that names its object.

use super::count;
use crate::args::Format;
use crate::ui::{self, DIM, GREEN, RED};

const MOST_DIFF_LINES: usize = 16;
const WIDTH: usize = 70;

pub fn render(format: Format, diff: &str) -> String {
    if format == Format::Markdown {
        return diff
            .lines()
            .map(|line| format!("       {}\n", ui::clean(line)))
            .collect();
    }
    let most = if format == Format::Wide {
        usize::MAX
    } else {
        MOST_DIFF_LINES
    };
    let changed: Vec<_> = diff
        .lines()
        .filter(|line| format == Format::Wide || !(line.starts_with(' ') || line.trim().len() <= 1))
        .collect();
    let paint = |line: &&str| {
        let style = if line.starts_with('+') {
            GREEN
        } else if line.starts_with('-') {
            RED
        } else {
            DIM
        };
        let line = ui::clean(line);
        let shown = if format == Format::Wide {
            line
        } else {
            shortened(&line)
        };
        format!("       {style}{shown}{style:#}\n")
    };
    let more = (changed.len() > most).then(|| {
        format!(
            "       and {} more; -o wide shows all\n",
            count(changed.len() - most, "line")
        )
    });
    changed.iter().take(most).map(paint).chain(more).collect()
}

/// A path keeps its end, and any other line its start.
fn shortened(line: &str) -> String {
    let text = line.get(1..).unwrap_or_default().trim_start();
    match text.char_indices().nth_back(WIDTH - "...".len()) {
        Some((cut, _)) if line.starts_with('@') => {
            format!("@ ...{}", text[cut..].chars().skip(1).collect::<String>())
        }
        _ => format!("{line:.1} {text:.WIDTH$}"),
    }
}
