//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use flink_engine::family::{Release, Terms};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
    Markdown,
}

#[derive(Clone, Default, clap::Args)]
pub struct Output {
    /// How to print the result; wide leaves nothing out
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub format: Format,
}

/// What it takes to judge a change.
#[derive(Clone, Default, clap::Args)]
pub struct Judging {
    /// Conversion rules beyond the built-in ones
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Findings to accept, each with a reason
    #[arg(long, value_name = "FILE")]
    pub waivers: Option<PathBuf>,
    /// The installed release, where no label or tag says it
    #[arg(long, value_name = "RELEASE")]
    pub from_release: Option<Release>,
    /// The target's release, where no label or tag says it
    #[arg(long, value_name = "RELEASE")]
    pub to_release: Option<Release>,
    /// The Flink version of jobs that lack one and can't be asked
    #[arg(long, value_name = "VERSION")]
    pub flink_version: Option<String>,
    /// Read folders with their subfolders
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

/// Whether a plan may run.
#[derive(Clone, Default, clap::Args)]
pub struct Approval {
    /// Print the plan, and write nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "server", value_parser = ["server", "client"], value_name = "server", hide_possible_values = true)]
    pub dry_run: Option<String>,
    /// Don't ask
    #[arg(short, long, conflicts_with = "approve")]
    pub yes: bool,
    /// Run the plan only if it still has this digest
    #[arg(long, value_name = "DIGEST")]
    pub approve: Option<String>,
}

/// Reads `90`, `90s`, `10m` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = if text.bytes().all(|it| it.is_ascii_digit()) {
        format!("{text}s")
    } else {
        text.to_owned()
    };
    let parsed = text
        .parse::<k8s_openapi::jiff::SignedDuration>()
        .ok()
        .and_then(|it| Duration::try_from(it).ok());
    parsed
        .filter(|it| it.as_secs() < 1 << 24)
        .ok_or_else(|| "a duration reads like 90s, 10m or 1h30m".to_owned())
}

#[derive(Clone, clap::Args)]
pub struct Pace {
    /// How many jobs to stop or restore at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub parallel: u16,
    /// How long to wait for each savepoint, job or operator
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub timeout: Duration,
    /// How long a new operator or job must stay well
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = duration)]
    pub settle: Duration,
    /// How long the lock outlasts a killed run
    #[arg(long, value_name = "SECONDS", default_value_t = 15, hide_short_help = true, value_parser = clap::value_parser!(u64).range(1..=600))]
    pub lock_seconds: u64,
}

#[derive(Clone, clap::Args)]
pub struct Running {
    #[command(flatten)]
    pub approval: Approval,
    #[command(flatten)]
    pub pace: Pace,
    #[command(flatten)]
    pub output: Output,
}

impl Pace {
    /// The terms under which the try `attempt` works.
    pub fn terms(&self, attempt: String) -> Terms {
        Terms {
            attempt,
            patience: millis(self.timeout),
            settle: millis(self.settle),
        }
    }
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
