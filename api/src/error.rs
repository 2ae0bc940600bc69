//! Why a request failed.

use flink_engine::object::Object;
use kube::client::AuthError;
use serde_json::Value;

/// A failed request.
#[derive(Debug, thiserror::Error)]
#[error("could not {action}: {cause}")]
pub struct Error {
    /// What was tried, such as `read secrets default/token`.
    pub action: String,
    /// Why it failed.
    pub cause: Cause,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The server answered with this status and message.
    #[error("{1}")]
    Refused(u16, String),
    /// An admission webhook or policy refused a write, with this status and message.
    #[error("{1}")]
    Denied(u16, String),
    /// A list took longer than the server keeps its snapshot. It can go on from this position, with newer objects.
    #[error("the list has expired")]
    Expired(String),
    /// There was no usable answer.
    #[error("{0}")]
    Unreachable(String),
    /// The kubeconfig's credential plugin gave no credentials.
    #[error("{0}")]
    Login(String),
    /// The write was not sent, since this process may have lost its lock.
    #[error("this run could not renew its lock in time")]
    Fenced,
}

impl Error {
    pub(crate) fn refused(action: String, code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        if let (410, Some(position)) = (code, status["metadata"]["continue"].as_str()) {
            return Self {
                action,
                cause: Cause::Expired(position.to_owned()),
            };
        }
        // Flink sends its stack trace as `errors`.
        let message = status["message"].as_str().or(status
            .texts(&["errors"])
            .first()
            .and_then(|it| it.lines().next()));
        let message = message.map_or_else(
            || format!("HTTP {code} {:.200}", String::from_utf8_lossy(body).trim()),
            str::to_owned,
        );
        // A webhook chooses its own status: operators' say 403, 410 or 500.
        let cause = if is_denial(&message) {
            Cause::Denied(code, message)
        } else {
            Cause::Refused(code, message)
        };
        Self { action, cause }
    }

    pub(crate) fn unreachable(server: &str, action: String, error: &dyn std::error::Error) -> Self {
        let root = std::iter::successors(error.source(), |error| error.source()).last();
        let root = root.map_or_else(|| error.to_string(), ToString::to_string);
        Self {
            action,
            cause: Cause::Unreachable(format!("{server}: {root}")),
        }
    }

    /// The client's own messages quote a credential plugin's output and environment.
    pub(crate) fn of_client(config: &kube::Config, action: String, error: &kube::Error) -> Self {
        let first: &(dyn std::error::Error + 'static) = error;
        let login = std::iter::successors(Some(first), |error| error.source())
            .find_map(|it| it.downcast_ref::<AuthError>());
        let Some((exec, error)) = config.auth_info.exec.as_ref().zip(login) else {
            return Self::unreachable(
                config.cluster_url.to_string().trim_end_matches('/'),
                action,
                error,
            );
        };
        let what = match error {
            AuthError::AuthExecStart(cause) => {
                format!(
                    "can't be run: {cause}\n{}",
                    exec.install_hint.as_deref().unwrap_or_default()
                )
            }
            AuthError::AuthExecRun { out, .. } => {
                format!(
                    "failed with {}\n{}",
                    out.status,
                    String::from_utf8_lossy(&out.stderr)
                )
            }
            AuthError::AuthExecParse(_) => "printed no ExecCredential".to_owned(),
            other => format!("failed: {other}"),
        };
        let command = exec.command.as_deref().unwrap_or_default();
        Self {
            action,
            cause: Cause::Login(format!(
                "the credential plugin {command} {}",
                what.trim_end()
            )),
        }
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        if let Cause::Refused(code, _) | Cause::Denied(code, _) = self.cause {
            Some(code)
        } else {
            None
        }
    }

    /// Whether someone else wrote first.
    pub fn is_conflict(&self) -> bool {
        matches!(self.cause, Cause::Refused(409, _))
    }

    /// Whether an admission webhook or policy refused it.
    pub fn is_denied(&self) -> bool {
        matches!(self.cause, Cause::Denied(..))
    }

    /// The webhook that has refused it or could not be called. The API server only quotes its name.
    pub fn webhook(&self) -> Option<&str> {
        let (Cause::Refused(_, message) | Cause::Denied(_, message)) = &self.cause else {
            return None;
        };
        Some(message.split_once("webhook \"")?.1.split_once('"')?.0)
    }

    /// Whether a strict write was refused for a field that the schema doesn't have.
    pub fn is_unknown_field(&self) -> bool {
        matches!(&self.cause, Cause::Refused(400 | 422, message) if message.contains("strict decoding error"))
    }

    /// Whether RBAC refused it. Quotas and admission use the same status.
    pub fn is_forbidden(&self) -> bool {
        let Cause::Refused(403, message) = &self.cause else {
            return false;
        };
        (message.contains(r#"User ""#) && message.contains(r#"" cannot "#))
            || message.contains("attempting to grant")
    }

    /// Whether the same request may well succeed soon.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.cause,
            Cause::Unreachable(_) | Cause::Refused(409 | 410 | 429 | 500.., _)
        )
    }
}

/// The API server marks a denial only by how it words it.
fn is_denial(message: &str) -> bool {
    let by_webhook =
        message.starts_with("admission webhook ") && message.contains(" denied the request");
    by_webhook
        || (message.contains("ValidatingAdmissionPolicy '") && message.contains(" denied request"))
}
