//! The command line.

use clap::{Parser, Subcommand};

use crate::commands::{
    abandon, check, convert, history, inspect, install, jobs, rehearse, restore, retire, rollback,
    rollout, status, uninstall, upgrade,
};
use crate::connection::Connection;

/// Upgrade Flink's Kubernetes operators without losing a job or its state
#[derive(Parser)]
#[command(
    name = "kubectl-flink",
    bin_name = "kubectl flink",
    version,
    max_term_width = 80
)]
#[command(
    after_help = "Example:\n  kubectl flink upgrade -f crds.yaml -f operator.yaml --dry-run\n\n\
    Exit status: 0 safe or done; 1 unsafe, blocked or failed; 2 could not run."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Show values that may be credentials
    #[arg(long, global = true)]
    pub reveal: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// Judge a change of CRDs, between two files or against the cluster
    #[command(
        after_help = "Examples:\n  kubectl flink check old/ new/ --objects jobs/\n  kubectl flink check -f new/"
    )]
    Check(check::Args),
    /// Move an operator and its CRDs to another release
    #[command(
        after_help = "Examples:\n  kubectl flink upgrade -f crds.yaml -f operator.yaml --dry-run\n  \
        kubectl flink upgrade --chart REPO/CHART -- --version 1.15.0"
    )]
    Upgrade(Box<upgrade::Args>),
    /// Go back to what the last upgrade found
    #[command(after_help = "Example:\n  kubectl flink rollback --dry-run")]
    Rollback(rollback::Args),
    /// Stop converting old manifests, and leave the CRDs as they ship
    #[command(after_help = "Example:\n  kubectl flink retire --yes")]
    Retire(retire::Args),
    /// Close a run that can be neither finished nor undone, and say what it leaves
    #[command(after_help = "Example:\n  kubectl flink abandon 7")]
    Abandon(abandon::Args),
    /// Show operators, CRDs, the webhook, any unfinished run, and jobs
    #[command(after_help = "Example:\n  kubectl flink status -A -w")]
    Status(status::Args),
    /// List runs with their savepoints
    #[command(
        after_help = "Examples:\n  kubectl flink history\n  kubectl flink history 3 --backup > objects.yaml"
    )]
    History(history::Args),
    /// Print manifests as another release's CRDs want them
    #[command(after_help = "Example:\n  kubectl flink convert -f job.yaml --to crds.yaml")]
    Convert(convert::Args),
    /// Take a proved savepoint that no operator disposes of
    #[command(
        after_help = "Examples:\n  kubectl flink savepoint orders\n  kubectl flink savepoint -A -l team=ads"
    )]
    Savepoint(jobs::SavepointArgs),
    /// Stop jobs with a proved savepoint
    #[command(after_help = "Example:\n  kubectl flink suspend orders")]
    Suspend(jobs::Args),
    /// Start stopped jobs from their savepoints, and prove it
    #[command(after_help = "Example:\n  kubectl flink resume orders")]
    Resume(jobs::Args),
    /// Start a job from a savepoint or checkpoint, whether it runs, is down or is deleted
    #[command(
        after_help = "Example:\n  kubectl flink restore orders --from s3://state/savepoint-1a2b"
    )]
    Restore(restore::Args),
    /// Change a running job, by savepoint or blue/green
    #[command(
        after_help = "Examples:\n  kubectl flink rollout -f orders.yaml --strategy blue-green --pause\n  kubectl flink rollout promote orders"
    )]
    Rollout(rollout::Args),
    /// Check that a job's new spec will start and restore, while the job runs on
    #[command(
        after_help = "Examples:\n  kubectl flink rehearse -f orders.yaml\n  kubectl flink rehearse -f orders.yaml --yes -o markdown"
    )]
    Rehearse(rehearse::Args),
    /// Show the operators, states and serializers in a savepoint or checkpoint
    #[command(
        after_help = "Examples:\n  kubectl flink inspect orders\n  kubectl flink inspect s3://state/savepoint-1a2b3c --job orders"
    )]
    Inspect(inspect::Args),
    /// Install the webhook, or register one that runs elsewhere
    #[command(
        after_help = "Examples:\n  kubectl flink install --image registry.example/kubectl-flink:0.1.0\n  \
        kubectl flink install --url https://hook.example:8443 --ca-file ca.crt"
    )]
    Install(install::Args),
    /// Remove the webhook; journals stay
    #[command(after_help = "Example:\n  kubectl flink uninstall --yes")]
    Uninstall(uninstall::Args),
    /// Print the script through which kubectl completes this plugin
    #[command(
        after_help = "Example:\n  kubectl flink completion > ~/bin/kubectl_complete-flink\n  chmod +x ~/bin/kubectl_complete-flink"
    )]
    Completion {
        /// Changes nothing: one script serves every shell
        #[arg(hide = true)]
        shell: Option<String>,
    },
    /// Print the version
    #[command(after_help = "Example:\n  kubectl flink version")]
    Version,
}
