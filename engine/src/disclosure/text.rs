//! The parts of a line of text that may be credentials, whatever the line is about.

use std::sync::LazyLock;

use regex::Regex;

use super::HIDDEN;

fn regex(source: &str) -> Regex {
    Regex::new(source).expect("the source is a constant")
}

/// Hides the user and the query of each URL, and each value that the API server quotes from an object.
pub fn redact(text: &str) -> String {
    // A password may hold `/` and `@`.
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| regex(r"([a-zA-Z][\w+.-]*://)([^/:@\s]*:\S*|[^/\s]*)@"));
    static QUERY: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"(\w:/[^\s?"]*\?)(?:\(hidden[^)]*\)|[^\s"]*[^\s":,.])"#));
    let mut text = without_quoted_values(text);
    if text.contains(":/") {
        let hide_login = |found: &regex::Captures<'_>| {
            // Azure writes a container's name there.
            let is_container = ["abfs", "wasb"].iter().any(|it| found[1].starts_with(it))
                && !found[2].contains(':');
            if is_container {
                found[0].to_owned()
            } else {
                format!("{}{HIDDEN}@", &found[1])
            }
        };
        let hide_query = |found: &regex::Captures<'_>| {
            if found[0].ends_with(')') && found[0].contains("?(hidden") {
                found[0].to_owned()
            } else {
                format!("{}{HIDDEN}", &found[1])
            }
        };
        text = QUERY
            .replace_all(&LOGIN.replace_all(&text, hide_login), hide_query)
            .into_owned();
    }
    text
}

fn without_quoted_values(text: &str) -> String {
    const MARKS: [&str; 2] = ["Invalid value: ", "Duplicate value: "];
    const TYPES: [&str; 7] = [
        "string", "integer", "number", "boolean", "object", "array", "null",
    ];
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(start) = MARKS
        .iter()
        .filter_map(|mark| Some(rest.find(mark)? + mark.len()))
        .min()
    {
        let (before, from_value) = rest.split_at(start);
        let (value, after) = from_value.split_at(value_length(from_value));
        shown.extend([
            before,
            if TYPES.contains(&value.trim_matches('"')) {
                value
            } else {
                HIDDEN
            },
        ]);
        rest = after;
    }
    shown + rest
}

/// A value ends at the first colon that is outside of its quotes and brackets.
fn value_length(text: &str) -> usize {
    let (mut depth, mut is_quoted, mut is_escaped) = (0_usize, false, false);
    let ends = |it: char| {
        match it {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth = depth.saturating_sub(1),
            _ => return it == ':' && depth == 0,
        }
        false
    };
    text.find(ends).unwrap_or(text.len())
}
