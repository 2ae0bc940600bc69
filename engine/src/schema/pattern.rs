//! Regular expressions in Go's dialect, translated to the `regex` crate's.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use regex::Regex;

const REMEMBERED: usize = 128;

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
    regex: OnceLock<Option<Regex>>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Pattern {
    /// Schemas repeat a few patterns hundreds of times, so recent ones are shared.
    pub fn new(source: &str) -> Self {
        static RECENT: Mutex<BTreeMap<String, Pattern>> = Mutex::new(BTreeMap::new());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pattern) = recent.get(source) {
            return pattern.clone();
        }
        if recent.len() >= REMEMBERED {
            recent.clear();
        }
        let translated = Translator {
            rest: source,
            out: String::new(),
        }
        .run();
        let pattern = Self(Arc::new(Compiled {
            source: source.to_owned(),
            translated,
            regex: OnceLock::new(),
        }));
        recent.insert(source.to_owned(), pattern.clone());
        pattern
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

    pub fn regex(&self) -> Option<&Regex> {
        self.0
            .regex
            .get_or_init(|| Regex::new(self.translated().ok()?).ok())
            .as_ref()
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
        let (mut operand, mut depth) = (Operand::Missing, 0_usize);
        while let Some(letter) = self.next() {
            if let Some(repetition) = self.repetition(letter)? {
                match operand {
                    Operand::Missing => return Err(Invalid("a repetition has nothing to repeat")),
                    Operand::Repeated => return Err(Invalid("a repetition is repeated")),
                    Operand::Present => operand = Operand::Repeated,
                }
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
            match letter {
                '(' => depth += usize::from(self.group()?),
                ')' => {
                    depth = depth
                        .checked_sub(1)
                        .ok_or(Invalid("a `)` closes nothing"))?;
                    self.out.push(')');
                }
                '[' => self.class()?,
                '\\' => self.escape_outside_class()?,
                '|' | '^' | '$' | '.' => self.out.push(letter),
                _ => push_literal(&mut self.out, letter),
            }
        }
        if depth == 0 {
            Ok(self.out)
        } else {
            Err(Invalid("a `(` is not closed"))
        }
    }

    /// In Go, a `{` that starts no well-formed count is a plain character.
    fn repetition(&mut self, letter: char) -> Result<Option<String>, PatternError> {
        if matches!(letter, '*' | '+' | '?') {
            return Ok(Some(letter.to_string()));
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
        if min > max || max > 1000 {
            return Err(Invalid("a count is reversed or above 1000"));
        }
        self.rest = after;
        Ok(Some(format!("{{{body}}}")))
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
