//! Regular expressions in Go's dialect, translated to the `regex` crate's.

use std::fmt::Write;
use std::sync::Arc;

use regex_automata::meta::Regex;

use super::cache::Cache;

/// The most that the automaton of one pattern may take.
pub(crate) const MAX_AUTOMATON_BYTES: usize = 1 << 20;
/// Go's limit on a count, and on the product of nested counts.
const MAX_COUNT: u64 = 1000;

/// Why a pattern can't be used.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PatternError {
    /// Go refuses it too.
    Invalid(&'static str),
    /// Go may take it.
    Unsupported,
}
use PatternError::{Invalid, Unsupported};

/// A pattern, compiled when first used.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    source: String,
    translated: Result<String, PatternError>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Pattern {
    pub fn new(source: &str) -> Self {
        static RECENT: Cache<Pattern> = Cache::new(1 << 20);
        RECENT.get(source, || {
            let translator = Translator {
                rest: source,
                out: String::new(),
            };
            let compiled = Compiled {
                source: source.to_owned(),
                translated: translator.run(),
            };
            (Self(Arc::new(compiled)), 256 + 8 * source.len())
        })
    }

    /// A pattern for `text` itself, between `before` and `after`, which are anchors or empty.
    pub fn literal(before: &str, text: &str, after: &str) -> Self {
        let mut source = before.to_owned();
        text.chars()
            .for_each(|letter| push_literal(&mut source, letter));
        Self::new(&(source + after))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn translated(&self) -> Result<&str, PatternError> {
        self.0.translated.as_deref().map_err(Clone::clone)
    }

    /// Only the cache holds automata, so that no number of patterns can fill the memory.
    fn regex(&self) -> Option<Arc<Regex>> {
        /// What a regex may gather while it runs.
        const SCRATCH_BYTES: usize = 32 << 10;
        static RECENT: Cache<Option<Arc<Regex>>> = Cache::new(8 << 20);
        let translated = self.translated().ok()?;
        RECENT.get(self.source(), || {
            let config = Regex::config()
                .nfa_size_limit(Some(MAX_AUTOMATON_BYTES))
                .hybrid_cache_capacity(SCRATCH_BYTES)
                .onepass(false)
                .backtrack(false)
                .dfa(false);
            let is_short = translated.len() < MAX_AUTOMATON_BYTES >> 4;
            let regex = is_short
                .then(|| Regex::builder().configure(config).build(translated).ok())
                .flatten();
            let bytes = regex.as_ref().map_or(0, Regex::memory_usage);
            (regex.map(Arc::new), bytes + SCRATCH_BYTES)
        })
    }

    /// The first match in `text`, which is empty if there is none, or `None` if the pattern can't be run.
    pub fn find<'t>(&self, text: &'t str) -> Option<&'t str> {
        let found = self.regex()?.find(text);
        text.get(found.map_or(0..0, |found| found.range()))
    }

    /// Whether the pattern occurs in `text`, or `None` if it can't be run.
    pub fn matches(&self, text: &str) -> Option<bool> {
        self.regex().map(|regex| regex.is_match(text))
    }
}

fn push_literal(out: &mut String, letter: char) {
    if letter.is_ascii_alphanumeric() {
        out.push(letter);
    } else {
        let _ = write!(out, "\\x{{{:x}}}", u32::from(letter));
    }
}

enum Escape {
    Letter(char),
    Class(String),
}

/// What precedes a repetition operator.
#[derive(Clone, Copy, PartialEq)]
enum Operand {
    Missing,
    Present,
    Repeated,
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let mut letters = self.rest.chars();
        let letter = letters.next()?;
        self.rest = letters.as_str();
        Some(letter)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    fn run(mut self) -> Result<String, PatternError> {
        let mut operand = Operand::Missing;
        // How often the last operand repeats its innermost part, and the most that any does in each open group.
        let mut copies = 1;
        let mut groups = vec![1];
        while let Some(letter) = self.next() {
            if let Some((repetition, count)) = self.repetition(letter)? {
                match operand {
                    Operand::Missing => return Err(Invalid("a repetition has nothing to repeat")),
                    Operand::Repeated => return Err(Invalid("a repetition is repeated")),
                    Operand::Present => operand = Operand::Repeated,
                }
                copies *= count.max(1);
                if copies > MAX_COUNT {
                    return Err(Invalid("nested counts multiply to more than 1000"));
                }
                groups.iter_mut().for_each(|most| *most = copies.max(*most));
                self.out += &repetition;
                if self.eat("?") {
                    self.out.push('?');
                }
                continue;
            }
            operand = if matches!(letter, '(' | '|') {
                Operand::Missing
            } else {
                Operand::Present
            };
            copies = 1;
            match letter {
                '(' if groups.len() > MAX_COUNT as usize => return Err(Unsupported),
                '(' => groups.extend(self.group()?.then_some(1)),
                ')' if groups.len() == 1 => return Err(Invalid("a `)` closes nothing")),
                ')' => {
                    copies = groups.pop().unwrap_or(1);
                    self.out.push(')');
                }
                '[' => self.class()?,
                '\\' => self.escape_outside_class()?,
                '|' | '^' | '$' | '.' => self.out.push(letter),
                _ => push_literal(&mut self.out, letter),
            }
        }
        if groups.len() == 1 {
            Ok(self.out)
        } else {
            Err(Invalid("a `(` is not closed"))
        }
    }

    /// The operator and its largest count. In Go, a `{` that starts no well-formed count is a plain character.
    fn repetition(&mut self, letter: char) -> Result<Option<(String, u64)>, PatternError> {
        if matches!(letter, '*' | '+' | '?') {
            return Ok(Some((letter.to_string(), 1)));
        }
        let length = self
            .rest
            .bytes()
            .take_while(|byte| byte.is_ascii_digit() || *byte == b',')
            .count();
        let (body, after) = self.rest.split_at(if letter == '{' {
            length
        } else {
            return Ok(None);
        });
        let count = |digits: &str| {
            digits
                .parse::<u64>()
                .ok()
                .filter(|_| digits == "0" || !digits.starts_with('0'))
        };
        let (min, max) = match body.split_once(',') {
            Some((min, max)) if !max.is_empty() => (count(min), count(max)),
            Some((min, _)) => (count(min), count(min)),
            None => (count(body), count(body)),
        };
        let (Some(min), Some(max), Some(after)) = (min, max, after.strip_prefix('}')) else {
            return Ok(None);
        };
        if min > max || max > MAX_COUNT {
            return Err(Invalid("a count is reversed or above 1000"));
        }
        self.rest = after;
        Ok(Some((format!("{{{body}}}"), max)))
    }

    /// Returns whether a group was opened: `(?i)` only sets flags.
    fn group(&mut self) -> Result<bool, PatternError> {
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &&str| {
                !name.is_empty()
                    && name
                        .chars()
                        .all(|it| it.is_ascii_alphanumeric() || it == '_')
            };
            self.until(">").filter(is_word).ok_or(Invalid(
                "look-around and such group names are not supported",
            ))?;
        } else if self.eat("?") {
            let length = self
                .rest
                .bytes()
                .take_while(|byte| b"imsU-".contains(byte))
                .count();
            let (flags, after) = self.rest.split_at(length);
            self.rest = after;
            let Some(end @ (':' | ')')) = self.next() else {
                return Err(Invalid("look-around and such flags are not supported"));
            };
            let _ = write!(self.out, "(?{flags}{end}");
            return Ok(end == ':');
        }
        self.out += "(?:";
        Ok(true)
    }

    fn escape_outside_class(&mut self) -> Result<(), PatternError> {
        let anchors = [
            ("A", r"\A"),
            ("z", r"\z"),
            ("b", r"(?-u:\b)"),
            ("B", r"(?-u:\B)"),
        ];
        if let Some((_, anchor)) = anchors.into_iter().find(|(name, _)| self.eat(name)) {
            self.out += anchor;
        } else if self.eat("Q") {
            let quoted = self
                .until(r"\E")
                .unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted
                .chars()
                .for_each(|letter| push_literal(&mut self.out, letter));
        } else {
            match self.escape()? {
                Escape::Letter(letter) => push_literal(&mut self.out, letter),
                Escape::Class(class) => self.out += &class,
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<Escape, PatternError> {
        const UNKNOWN: PatternError = Invalid("an escape is unknown");
        let letter = self.next().ok_or(Invalid("it ends in a backslash"))?;
        let negated = letter.is_ascii_uppercase();
        let class = |set: &str, negated: bool| {
            Ok(Escape::Class(format!(
                "[{}{set}]",
                if negated { "^" } else { "" }
            )))
        };
        let code = |digits: &str, radix| {
            let code = u32::from_str_radix(digits, radix).map_err(|_| UNKNOWN)?;
            char::from_u32(code).map(Escape::Letter).ok_or(Unsupported)
        };
        match letter {
            'd' | 'D' => class("0-9", negated),
            'w' | 'W' => class("0-9A-Za-z_", negated),
            's' | 'S' => class(r"\t\n\f\r\x20", negated),
            'p' | 'P' => {
                let name = if self.eat("{") {
                    self.until("}").map(str::to_owned)
                } else {
                    self.next().map(String::from)
                };
                let name = name.ok_or(UNKNOWN)?;
                class(
                    &format!(r"\p{{{}}}", name.trim_start_matches('^')),
                    negated != name.starts_with('^'),
                )
            }
            'x' if self.eat("{") => code(self.until("}").ok_or(UNKNOWN)?, 16),
            'x' => code(
                &[self.next(), self.next()]
                    .into_iter()
                    .collect::<Option<String>>()
                    .ok_or(UNKNOWN)?,
                16,
            ),
            '0'..='7' => {
                let length = self
                    .rest
                    .bytes()
                    .take(2)
                    .take_while(|byte| (b'0'..=b'7').contains(byte))
                    .count();
                if letter != '0' && length == 0 {
                    return Err(Invalid("backreferences are not supported"));
                }
                let (digits, after) = self.rest.split_at(length);
                self.rest = after;
                code(&format!("{letter}{digits}"), 8)
            }
            'a' => Ok(Escape::Letter('\x07')),
            'f' => Ok(Escape::Letter('\x0c')),
            'n' => Ok(Escape::Letter('\n')),
            'r' => Ok(Escape::Letter('\r')),
            't' => Ok(Escape::Letter('\t')),
            'v' => Ok(Escape::Letter('\x0b')),
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Ok(Escape::Letter(letter)),
            _ => Err(UNKNOWN),
        }
    }

    fn class(&mut self) -> Result<(), PatternError> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        loop {
            if self.rest.starts_with("[:") && self.rest[2..].contains(":]") {
                self.eat("[:");
                let name = self.until(":]").unwrap_or_default();
                regex_syntax::ast::ClassAsciiKind::from_name(
                    name.strip_prefix('^').unwrap_or(name),
                )
                .ok_or(Invalid("a named class is unknown"))?;
                let _ = write!(self.out, "[:{name}:]");
            } else {
                match self.class_member()? {
                    Escape::Class(class) => self.out += &class,
                    Escape::Letter(low) => self.range(low)?,
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn class_member(&mut self) -> Result<Escape, PatternError> {
        match self.next().ok_or(Invalid("a `[` is not closed"))? {
            '\\' => self.escape(),
            letter => Ok(Escape::Letter(letter)),
        }
    }

    fn range(&mut self, low: char) -> Result<(), PatternError> {
        push_literal(&mut self.out, low);
        if self.rest.starts_with("-]") || !self.eat("-") {
            return Ok(());
        }
        match self.class_member()? {
            Escape::Letter(high) if low <= high => {
                self.out.push('-');
                push_literal(&mut self.out, high);
                Ok(())
            }
            _ => Err(Invalid("a range is reversed or ends in a class")),
        }
    }
}
