//! How a command ends.

use std::process::ExitCode;

use flink_api::Cause;
use flink_engine::observe::{Fault, FaultKind};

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
    pub gravity: Gravity,
}

/// What a failure says about the plan that met it, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gravity {
    /// The new release is at fault, whatever the step was about.
    OfRelease,
    /// The step can't be done.
    Final,
    /// Nothing: the run stays as it is, to be resumed.
    Holding,
    /// Nothing, and trying again soon may well work.
    Passing,
}

impl Failure {
    /// The command could not run.
    pub fn cannot(message: impl Into<String>, next: impl Into<String>) -> Self {
        Self {
            exit: Exit::CouldNotRun,
            message: message.into(),
            next: next.into(),
            gravity: Gravity::Holding,
        }
    }

    /// The command ran, and what it tried or checked failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self {
            exit: Exit::Refused,
            gravity: Gravity::Final,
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

    pub fn holding(self) -> Self {
        Self {
            gravity: Gravity::Holding,
            ..self
        }
    }

    /// The same, as the new release's fault if it is anyone's.
    pub fn blaming_release(self) -> Self {
        if self.is_final() {
            Self {
                gravity: Gravity::OfRelease,
                ..self
            }
        } else {
            self
        }
    }

    /// Whether it speaks against the plan, and not only against going on right now.
    pub fn is_final(&self) -> bool {
        self.gravity <= Gravity::Final
    }

    pub fn is_passing(&self) -> bool {
        self.gravity == Gravity::Passing
    }

    /// One failure that tells of all, if there are any. It is final if any of them is.
    pub fn of_all(mut failures: Vec<Self>) -> Result<()> {
        failures.sort_by_key(|failure| failure.gravity);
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
            Cause::Denied(..) => (Exit::Refused, flink_engine::observe::AFTER_DENIAL),
            Cause::Refused(..) | Cause::Expired(_) => (Exit::Refused, ""),
        };
        let gravity = match exit {
            _ if error.is_transient() => Gravity::Passing,
            Exit::CouldNotRun => Gravity::Holding,
            Exit::Done | Exit::Refused => Gravity::Final,
        };
        Self {
            exit,
            gravity,
            ..Self::cannot(error.to_string(), next)
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Failed => Self::failed(fault.message).next(fault.advice),
            FaultKind::Held => Self::failed(fault.message).next(fault.advice).holding(),
            FaultKind::Input => Self::cannot(fault.message, fault.advice),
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
