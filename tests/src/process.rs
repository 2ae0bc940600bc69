//! Programs that have run, and programs that run.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// How a program ended.
pub struct Outcome {
    /// Its exit status; `None` if a signal ended it.
    pub code: Option<i32>,
    /// What it printed.
    pub stdout: String,
    /// What else it printed.
    pub stderr: String,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "exit {:?}\n--- stdout\n{}--- stderr\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}

impl Outcome {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Whether `text` was printed, wherever lines were wrapped.
    pub fn has(&self, text: &str) -> bool {
        format!("{} {}", self.stdout, self.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(text)
    }

    /// Asserts that `text` was printed.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "no {text:?} in {self}");
        self
    }

    /// Asserts that `text` was not printed.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "{text:?} in {self}");
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

/// A program that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts `command` with its output in the file `log`.
    pub fn logged(command: &mut Command, log: &Path) -> Self {
        let log = std::fs::File::create(log).expect("the log can be made");
        let child = command
            .stdout(log.try_clone().expect("the log can be shared"))
            .stderr(log)
            .spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// Starts `command`, and returns once it has printed `text` on standard error. `None` if it ends first.
    pub fn until(command: &mut Command, text: &str) -> Option<Self> {
        Self::until_line(command, |line| line.contains(text))
    }

    /// The same for the first line that `is_awaited`.
    pub fn until_line(command: &mut Command, is_awaited: impl Fn(&str) -> bool) -> Option<Self> {
        let mut process = Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .expect("it starts"),
        );
        let mut lines = BufReader::new(process.0.stderr.take()?)
            .lines()
            .map_while(Result::ok);
        lines.find(|line| is_awaited(line))?;
        std::thread::spawn(move || lines.count());
        Some(process)
    }

    /// Sends a signal, such as `INT`.
    pub fn signal(&self, name: &str) {
        Outcome::of(
            Command::new("kill")
                .arg(format!("-{name}"))
                .arg(self.0.id().to_string()),
        )
        .exits(0);
    }

    /// Waits for its exit status.
    pub fn code(&mut self) -> Option<i32> {
        self.0.wait().expect("it was started").code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A loopback port that is free now, from below the range that the kernel hands to clients.
pub(crate) fn free_port() -> u16 {
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
        .find(is_free)
        .expect("the iterator is endless")
}
