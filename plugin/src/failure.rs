//! How a command ends.

use std::process::ExitCode;

use flink_api::Cause;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Safe, or done.
    Done = 0,
    /// Unsafe, blocked, or failed.
    Refused = 1,
    /// Could not run: usage, input or connection.
    CouldNotRun = 2,
}

impl Exit {
    pub fn done_if(is_fine: bool) -> Self {
        if is_fine { Self::Done } else { Self::Refused }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// What went wrong, and what to do next.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub next: String,
    /// Trying again soon may well work.
    pub is_transient: bool,
    /// A run that meets it stays as it is, to be resumed.
    pub holds_run: bool,
    /// What was awaited may yet happen.
    pub timed_out: bool,
    /// A webhook or a policy has refused a write.
    pub is_denial: bool,
}

impl Failure {
    /// The command could not run.
    pub fn cannot(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self {
            exit: Exit::CouldNotRun,
            message: message.into(),
            next: next.into(),
            is_transient: false,
            holds_run: false,
            timed_out: false,
            is_denial: false,
        }
    }

    /// The command ran, and what it tried or checked failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self {
            exit: Exit::Refused,
            ..Self::cannot(message, "")
        }
    }

    /// For the trial of what the user wrote: a refusal as invalid is a fault of the input.
    pub fn of_input(error: flink_api::Error, next: &str) -> Self {
        if matches!(error.code(), Some(400 | 422)) {
            Self::cannot(error.to_string(), next)
        } else {
            error.into()
        }
    }

    pub fn next(self, next: impl Into<String>) -> Self {
        Self {
            next: next.into(),
            ..self
        }
    }

    /// Adds to what is to be done next.
    pub fn then(self, more: &str) -> Self {
        Self {
            next: format!("{} {more}", self.next).trim().to_owned(),
            ..self
        }
    }

    pub fn about(self, subject: &str) -> Self {
        Self {
            message: format!("{subject}: {}", self.message),
            ..self
        }
    }

    pub fn resumable(self) -> Self {
        Self {
            holds_run: true,
            ..self
        }
    }

    /// Whether it says nothing against the plan, only that the run can't go on right now.
    pub fn is_resumable(&self) -> bool {
        self.holds_run || self.is_transient || self.exit == Exit::CouldNotRun
    }

    /// One failure that tells of all, if there are any. It is final if any of them is.
    pub fn of_all(mut failures: Vec<Self>) -> Result<()> {
        failures.sort_by_key(Self::is_resumable);
        let mut messages: Vec<_> = failures
            .iter()
            .take(10)
            .map(|failure| failure.message.clone())
            .collect();
        messages.extend((failures.len() > 10).then(|| format!("and {} more", failures.len() - 10)));
        failures.into_iter().next().map_or(Ok(()), |first| {
            Err(Self {
                message: messages.join("\n"),
                ..first
            })
        })
    }
}

impl From<flink_api::Error> for Failure {
    fn from(error: flink_api::Error) -> Self {
        let (exit, next) = match &error.cause {
            Cause::Unreachable(_) => (
                Exit::CouldNotRun,
                "Check that the cluster is up, and that this is the right --context.",
            ),
            Cause::Fenced => (
                Exit::CouldNotRun,
                "See whether another run took over: kubectl flink status",
            ),
            Cause::Login(_) | Cause::Refused(401, _) => {
                (Exit::CouldNotRun, "Log in to the cluster again.")
            }
            _ if error.is_forbidden() => (
                Exit::CouldNotRun,
                "Ask for this right. manifests/roles has the roles that this plugin needs.",
            ),
            _ if error.is_transient() => (
                Exit::CouldNotRun,
                "Try again; if it stays, look at the API server and its webhooks.",
            ),
            Cause::Denied(..) => (
                Exit::Refused,
                "Your rights are not the cause: meet the rule of that webhook or policy, or ask its owner.",
            ),
            Cause::Refused(..) | Cause::Expired(_) => (Exit::Refused, ""),
        };
        Self {
            exit,
            is_transient: error.is_transient(),
            is_denial: error.is_denied(),
            ..Self::cannot(error.to_string(), next)
        }
    }
}

impl From<flink_engine::convert::Error> for Failure {
    fn from(error: flink_engine::convert::Error) -> Self {
        Self::failed(error.to_string())
    }
}

impl From<flink_engine::manifest::Error> for Failure {
    fn from(error: flink_engine::manifest::Error) -> Self {
        Self::cannot(error.to_string(), "Correct the file, or name another.")
    }
}
