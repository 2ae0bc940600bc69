//! Runs a command in a pod.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use flink_engine::address::Address;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};

use crate::{Api, Cause, Error, Result};

/// The standard output of a command in a pod. Dropping it closes the connection.
pub struct Printed {
    stdout: Pin<Box<dyn AsyncRead + Send>>,
    _process: AttachedProcess,
}

impl AsyncRead for Printed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stdout.as_mut().poll_read(context, buffer)
    }
}

impl Api {
    /// Starts `command` and gives it `input`, but no end of file, which older API servers can't pass on. Only the start
    /// has a deadline. A broken connection reads as the end of the output.
    pub async fn exec(
        &self,
        pod: &Address,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Printed> {
        let action = || format!("run a command in {pod}");
        let broken =
            |error: &dyn std::error::Error| Error::unreachable(&self.server, action(), error);
        let failed = |error| match error {
            kube::Error::Api(status) => Error {
                action: action(),
                cause: Cause::Refused(status.code, status.message),
            },
            other => Error::of_client(&self.client.config, action(), &other),
        };
        let options = AttachParams::default()
            .container(container)
            .stdin(true)
            .stderr(false)
            // All input fits, so that writing it never waits for the command.
            .max_stdin_buf_size(input.len() + 1)
            .max_stdout_buf_size(1 << 16);
        let client = self.client.current().map_err(failed)?;
        let pods = kube::Api::<Pod>::namespaced(client, &pod.namespace);
        let mut process =
            tokio::time::timeout(self.timeout, pods.exec(&pod.name, command, &options))
                .await
                .map_err(|elapsed| broken(&elapsed))?
                .map_err(failed)?;
        let (Some(mut stdin), Some(stdout)) = (process.stdin(), process.stdout()) else {
            return Err(broken(&io::Error::from(io::ErrorKind::BrokenPipe)));
        };
        stdin
            .write_all(input)
            .await
            .map_err(|error| broken(&error))?;
        Ok(Printed {
            stdout: Box::pin(stdout),
            _process: process,
        })
    }
}
