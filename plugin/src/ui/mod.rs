//! All output. Results go to stdout; progress, hints and errors to stderr.

pub mod output;

use std::io::{IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use flink_engine::disclosure::{self, Secrets};
use indicatif::{MultiProgress, ProgressBar};
use serde::Serialize;

use crate::failure::{Exit, Failure, Result};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Draws nothing without a terminal.
static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static SECRETS: OnceLock<Secrets> = OnceLock::new();

pub fn reveal_secrets() {
    let _ = SECRETS.set(Secrets::Revealed);
}

pub fn secrets() -> Secrets {
    SECRETS.get().copied().unwrap_or(Secrets::Hidden)
}

/// Every text passes through here on its way out, in every format.
pub fn redact(text: &str) -> String {
    if secrets() == Secrets::Revealed {
        text.to_owned()
    } else {
        disclosure::redact(text)
    }
}

/// Whether a terminal would act on the character instead of showing it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes text from files and clusters safe for one line of a terminal.
pub fn clean(text: &str) -> String {
    redact(text)
        .chars()
        .map(|it| {
            if is_unsafe(it) {
                it.escape_default().to_string()
            } else {
                it.to_string()
            }
        })
        .collect()
}

/// Wraps `text` at the terminal's width, but never inside a word: people copy paths.
pub fn wrap(text: &str, first: &str, rest: &str) -> String {
    fill(
        if std::io::stdout().is_terminal() {
            textwrap::termwidth().min(110)
        } else {
            100
        },
        text,
        first,
        rest,
    )
}

/// The same for stderr, where a log keeps each message on one line.
fn wrap_message(text: &str, first: &str, rest: &str) -> String {
    fill(
        if std::io::stderr().is_terminal() {
            textwrap::termwidth()
        } else {
            usize::from(u16::MAX)
        },
        text,
        first,
        rest,
    )
}

fn fill(width: usize, text: &str, first: &str, rest: &str) -> String {
    let options = textwrap::Options::new(width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(
        &clean(text),
        options.initial_indent(first).subsequent_indent(rest),
    ) + "\n"
}

/// Prints a result for people. Where standard output is for a program, it goes with the messages.
pub fn print(text: &str) -> bool {
    if output::is_data() {
        eprint(text);
        return true;
    }
    output::wrote(LIVE.suspend(|| anstream::stdout().write_all(text.as_bytes())))
}

/// Prints data as it is, past the filter that takes colours out.
pub fn print_data(text: &str) -> bool {
    let mut stdout = std::io::stdout();
    output::wrote(
        stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush()),
    )
}

pub fn json(value: &impl Serialize) -> String {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)
        .unwrap_or_default()
        .chars()
    {
        match character {
            it if it != '\n' && is_unsafe(it) => text += &format!("\\u{:04x}", u32::from(it)),
            it => text.push(it),
        }
    }
    text + "\n"
}

pub fn yaml(value: &impl Serialize) -> String {
    let text = serde_saphyr::to_string(value).unwrap_or_default();
    // The writer leaves marks of text direction as they are. JSON is YAML too.
    if text.contains(|it: char| is_unsafe(it) && !it.is_whitespace()) {
        json(value)
    } else {
        text
    }
}

pub fn manifests(objects: &[serde_json::Value]) -> String {
    objects.iter().map(yaml).collect::<Vec<_>>().join("---\n")
}

/// Prints text that is rendered already, beside the result.
pub fn eprint(text: &str) {
    let _ = LIVE.suspend(|| anstream::stderr().write_all(text.as_bytes()));
}

pub fn note(text: &str) {
    let line = text.trim_start();
    let indent = &text[..text.len() - line.len()];
    eprint(&wrap_message(line, &clean(indent), &clean(indent)));
}

pub fn error(message: &str, next: &str) {
    let starts =
        std::iter::once(format!("{RED}error:{RED:#} ")).chain(std::iter::repeat("  ".to_owned()));
    eprint(
        &message
            .lines()
            .zip(starts)
            .map(|(line, start)| wrap_message(line, &start, "  "))
            .collect::<String>(),
    );
    next.lines().for_each(note);
}

pub fn report(failure: Failure) -> Exit {
    error(&failure.message, &failure.next);
    failure.exit
}

/// A line that says what is going on, and on a terminal shows that it still is.
pub struct Activity(ProgressBar);

impl Activity {
    pub fn start(text: &str) -> Self {
        let spinner = LIVE.add(ProgressBar::new_spinner().with_message(clean(text)));
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self(spinner)
    }

    pub fn say(&self, text: &str) {
        self.0.set_message(clean(text));
    }
}

/// Says in a log what an [`Activity`] shows on a terminal.
pub fn log(text: &str) {
    if !std::io::stderr().is_terminal() {
        note(text);
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        LIVE.remove(&self.0);
    }
}

/// Asks whether to go on. Without a terminal there is nobody to ask.
pub fn confirm(question: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::cannot(
            "there is no terminal to ask on, so nothing was written",
            "Pass --yes to go ahead.",
        ));
    }
    if !std::io::stdout().is_terminal() && !output::is_data() {
        note("What is to be done went to standard output, which is not this terminal.");
    }
    eprint(&format!("{BOLD}{question}{BOLD:#} [y/N] "));
    let mut answer = String::new();
    let _ = std::io::stdin().read_line(&mut answer);
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::failed("cancelled; nothing was written")),
    }
}
