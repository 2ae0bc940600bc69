//! `kubectl flink completion`, and the answers to kubectl's completion protocol.

use std::ffi::OsString;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches};

use crate::cli::Cli;
use crate::cluster::find::Scope;
use crate::connection::Connection;
use crate::ui;

/// The first argument with which the shim calls us.
pub const HOOK: &str = "__complete";
/// kubectl runs `kubectl_complete-flink` from PATH.
pub const SHIM: &str = include_str!("../kubectl_complete-flink");

/// Prints a candidate on each line for the last of `words`, then whether the shell should offer files.
pub async fn answer(mut words: Vec<OsString>) {
    if words.is_empty() {
        words.push(OsString::new());
    }
    let line: Vec<_> = std::iter::once("kubectl-flink".into())
        .chain(words.iter().cloned())
        .collect();
    let found =
        clap_complete::engine::complete(&mut Cli::command(), line.clone(), words.len(), None)
            .unwrap_or_default();
    let typed = words
        .last()
        .map(|word| word.to_string_lossy().into_owned())
        .unwrap_or_default();
    let visible = found
        .iter()
        .filter(|it| !it.is_hide_set())
        .map(|it| it.get_value().to_string_lossy().into_owned());
    let mut candidates: Vec<_> = visible
        .filter(|it| typed.starts_with('-') || !it.starts_with('-'))
        .collect();
    let follows_flag = line[line.len() - 2].to_string_lossy().starts_with('-');
    let names_job = [
        "savepoint",
        "suspend",
        "resume",
        "promote",
        "abort",
        "undo",
        "inspect",
    ]
    .iter()
    .any(|verb| line[..words.len()].iter().any(|it| it == verb));
    if names_job && !follows_flag && !typed.starts_with('-') {
        let names =
            tokio::time::timeout(Duration::from_secs(3), job_names(&line[..words.len()])).await;
        candidates.extend(
            names
                .ok()
                .flatten()
                .into_iter()
                .flatten()
                .filter(|name| name.starts_with(&typed)),
        );
    }
    let directive = if candidates.is_empty() && (follows_flag || !names_job) {
        ":0"
    } else {
        ":4"
    };
    ui::print_data(
        &candidates
            .iter()
            .map(|it| ui::clean(it) + "\n")
            .chain([format!("{directive}\n")])
            .collect::<String>(),
    );
}

async fn job_names(line: &[OsString]) -> Option<Vec<String>> {
    let connection = Connection::from_arg_matches(
        &Cli::command()
            .ignore_errors(true)
            .try_get_matches_from(line)
            .ok()?,
    )
    .ok()?;
    let found = Scope::default()
        .all(&connection.connect().await.ok()?)
        .await
        .ok()?;
    let live = found.iter().filter(|job| !job.is_retired(found.iter()));
    Some(live.map(|job| job.name().to_owned()).collect())
}
