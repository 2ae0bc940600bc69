//! Strings for every combination of patterns, formats, enums and lengths.

use serde_json::Value;

use super::{Explorer, Node, Sieve, language};
use crate::schema::Pattern;
use crate::schema::format::Format;

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";

impl Explorer<'_> {
    pub(super) fn strings(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        if sieve.offer("example".into()).valid && node.needs_only_a_sample() {
            return;
        }
        let mut patterns = Vec::new();
        let mut lengths = Vec::new();
        for schema in node.schemas() {
            let format = schema.format.as_deref().and_then(Format::named);
            let entries: Vec<_> = schema
                .allowed
                .iter()
                .filter_map(Value::as_str)
                .map(|it| Pattern::literal("", it, ""))
                .collect();
            let entries: Vec<_> = entries.iter().map(Pattern::source).collect();
            let listed = (!entries.is_empty())
                .then(|| Pattern::new(&format!("^(?:{})$", entries.join("|"))));
            for pattern in schema
                .pattern
                .iter()
                .chain(format.into_iter().flat_map(Format::patterns))
                .chain(&listed)
            {
                if !patterns.contains(pattern) {
                    patterns.push(pattern.clone());
                }
            }
            lengths.extend(schema.length.edges());
        }
        lengths.retain(|length| node.old.length.max.is_none_or(|max| *length <= max));
        let found = language::representatives(&patterns, &lengths, self.proofs.budget);
        if !found.is_complete && !node.needs_only_a_sample() {
            self.gap("its patterns and lengths are too large to compare");
        }
        sieve.offer_all(found.strings.into_iter().map(Value::from));

        let variety = node.interest.variety;
        let seeds: Vec<_> = sieve
            .values()
            .filter_map(Value::as_str)
            .take(variety.min(8))
            .map(str::to_owned)
            .collect();
        for seed in seeds {
            for neighbour in neighbours(&seed, variety) {
                if sieve.is_done() || sieve.has_variety() {
                    return;
                }
                sieve.offer(neighbour.into());
            }
        }
    }
}

/// Strings that differ a little from `seed`, and so are likely to be valid too.
fn neighbours(seed: &str, wanted: usize) -> impl Iterator<Item = String> {
    let replaced = seed.char_indices().take(8).flat_map(move |(index, old)| {
        LETTERS
            .chars()
            .map(move |new| format!("{}{new}{}", &seed[..index], &seed[index + old.len_utf8()..]))
    });
    let extended = (0..wanted).flat_map(move |number| {
        let lettered: String = number
            .to_string()
            .bytes()
            .map(|digit| char::from(digit - b'0' + b'a'))
            .collect();
        [format!("{seed}{number}"), format!("{seed}{lettered}")]
    });
    ["a", "", "Z", "a b"]
        .map(str::to_owned)
        .into_iter()
        .chain(extended)
        .chain(replaced)
}
