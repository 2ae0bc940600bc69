//! Markdown, for a pull request.

use crate::ui;

/// Makes `text` plain text in a table's cell: no markup, link, mention or HTML.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in ui::clean(text).chars() {
        match letter {
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '!' | '$' => {
                escaped.extend(['\\', letter])
            }
            '<' | '>' | '&' => escaped += &format!("&#{};", u32::from(letter)),
            '@' => escaped += "@&#8203;",
            _ => escaped.push(letter),
        }
    }
    escaped
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.join(" | "));
    let rows = rows
        .into_iter()
        .map(|row| line(row.map(|cell| escape(&cell))));
    [
        line(header.map(str::to_owned)),
        line(header.map(|_| "---".to_owned())),
    ]
    .into_iter()
    .chain(rows)
    .collect()
}
