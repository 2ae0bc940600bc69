//! From the command line to its command.

use crate::args::Format;
use crate::cli::Command;
use crate::commands::*;
use crate::connection::Connection;
use crate::failure::{Exit, Result};
use crate::{completion, ui};

impl Command {
    /// How its result is to be printed.
    pub fn format(&self) -> Format {
        match self {
            Self::Check(args) => args.output.format,
            Self::Upgrade(args) => args.running.output.format,
            Self::Rollback(args) => args.running.output.format,
            Self::Retire(args) => args.running.output.format,
            Self::Abandon(args) => args.running.output.format,
            Self::Status(args) => args.output.format,
            Self::History(args) => args.output.format,
            Self::Convert(args) if args.output.format == Format::Json => Format::Json,
            Self::Savepoint(args) => args.jobs.output.format,
            Self::Suspend(args) | Self::Resume(args) => args.output.format,
            Self::Rollout(args) => args.running().output.format,
            Self::Restore(args) => args.running.output.format,
            Self::Rehearse(args) => args.output.format,
            Self::Inspect(args) => args.output.format,
            Self::Install(args) if args.output.as_deref() == Some("json") => Format::Json,
            _ => Format::Text,
        }
    }
}

pub async fn run(command: Command, connection: &Connection) -> Result<Exit> {
    let print = |text: &str| {
        ui::print_data(text);
        Ok(Exit::Done)
    };
    match command {
        Command::Check(args) => check::run(args, connection).await,
        Command::Upgrade(args) => upgrade::run(*args, connection).await,
        Command::Rollback(args) => rollback::run(args, connection).await,
        Command::Retire(args) => retire::run(args, connection).await,
        Command::Abandon(args) => abandon::run(args, connection).await,
        Command::Status(args) => status::run(args, connection).await,
        Command::History(args) => history::run(args, connection).await,
        Command::Convert(args) => convert::run(&args),
        Command::Savepoint(args) => {
            jobs::run(args.jobs, jobs::Verb::Savepoint(args.directory), connection).await
        }
        Command::Suspend(args) => jobs::run(args, jobs::Verb::Suspend, connection).await,
        Command::Resume(args) => jobs::run(args, jobs::Verb::Resume, connection).await,
        Command::Rollout(args) => rollout::run(args, connection).await,
        Command::Restore(args) => restore::run(args, connection).await,
        Command::Rehearse(args) => rehearse::run(args, connection).await,
        Command::Inspect(args) => inspect::run(args, connection).await,
        Command::Install(args) => install::run(args, connection).await,
        Command::Uninstall(args) => uninstall::run(&args, connection).await,
        Command::Completion { .. } => print(completion::SHIM),
        Command::Version => print(concat!("kubectl-flink ", env!("CARGO_PKG_VERSION"), "\n")),
    }
}
