//! A client that outlasts its certificate. Some exec plugins hand out one that is good for minutes.

use std::sync::{Mutex, PoisonError};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// So that no request is on its way when the certificate ends.
const MARGIN: SignedDuration = SignedDuration::from_secs(2);

pub(crate) struct Renewing {
    pub config: kube::Config,
    client: Mutex<kube::Client>,
}

impl Renewing {
    pub fn new(config: kube::Config) -> kube::Result<Self> {
        Ok(Self {
            client: Mutex::new(config.clone().try_into()?),
            config,
        })
    }

    /// Making a client asks the exec plugin again.
    pub fn current(&self) -> kube::Result<kube::Client> {
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if client
            .valid_until()
            .is_some_and(|end| end.duration_since(Timestamp::now()) < MARGIN)
        {
            *client = self.config.clone().try_into()?;
        }
        Ok(client.clone())
    }
}
