//! kubectl-flink: read -> judge -> plan -> (approve) -> run -> verify.
//!
//! `commands` has one file a command. `planner` turns a target and the cluster into a plan, `run`
//! carries plans out, `journal` records and locks them, `cluster` reads and writes, and `render`
//! shows results.
mod args;
mod cli;
mod cluster;
mod commands;
mod completion;
mod connection;
mod dispatch;
mod failure;
mod helm;
mod input;

mod journal;
mod planner;
mod rehearsal;
mod render;
mod run;
mod ui;
mod wait;
mod webhook;

use std::process::ExitCode;

use clap::Parser;

use crate::ui::output;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// The command runs on the main thread. The worker renews the lock, however long the command computes.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|word| word == completion::HOOK) {
        completion::answer(words.collect()).await;
        return ExitCode::SUCCESS;
    }
    let cli = cli::Cli::parse();
    output::begin(cli.command.format());
    if cli.reveal {
        ui::reveal_secrets();
    }
    let outcome = dispatch::run(cli.command, &cli.connection).await;
    output::end(outcome.and_then(|exit| cli.connection.check_warnings().map(|()| exit))).into()
}
