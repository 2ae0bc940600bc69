//! kubectl's connection flags.

use std::path::PathBuf;
use std::time::Duration;

use flink_api::Api;
use flink_engine::names;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::cli::duration;
use crate::failure::{Failure, Result};
use crate::input;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection, as in kubectl")]
pub struct Connection {
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of jobs, and of manifests that name none
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL", hide_short_help = true)]
    server: Option<http::Uri>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER", hide_short_help = true)]
    as_user: Option<String>,
    /// A group to impersonate
    #[arg(long, global = true, value_name = "GROUP", hide_short_help = true)]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID", hide_short_help = true)]
    as_uid: Option<String>,
    /// The API server's CA
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// Don't check the API server's certificate
    #[arg(long, global = true, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    insecure_skip_tls_verify: Option<bool>,
    /// The name to expect in that certificate
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// How long to wait for one answer [default: 60s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration, hide_short_help = true)]
    request_timeout: Option<Duration>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Api> {
        let mut config = self.base().await?;
        let user = &mut config.auth_info;
        if let Some(token) = &self.token {
            (user.token, user.token_file, user.exec, user.auth_provider) =
                (Some(token.clone().into()), None, None, None);
        }
        if self.client_certificate.is_some() {
            (user.client_certificate, user.client_certificate_data) = (self.client_certificate.clone(), None);
        }
        if self.client_key.is_some() {
            (user.client_key, user.client_key_data) = (self.client_key.clone(), None);
        }
        if self.as_user.is_some() {
            (user.impersonate, user.impersonate_uid) = (self.as_user.clone(), self.as_uid.clone());
            user.impersonate_groups = Some(self.as_group.clone());
        }
        if let Some(file) = &self.certificate_authority {
            (config.root_cert, config.root_cert_file) =
                (Some(certificates(file, &input::bytes(file.as_ref())?)?), None);
        }
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.accept_invalid_certs = self.insecure_skip_tls_verify.unwrap_or(config.accept_invalid_certs);
        config.tls_server_name = self.tls_server_name.clone().or(config.tls_server_name);
        let api = Api::new(config, names::NAMESPACE)?;
        Ok(self
            .request_timeout
            .filter(|it| !it.is_zero())
            .map_or(api.clone(), |timeout| api.with_timeout(timeout)))
    }

    async fn base(&self) -> Result<kube::Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        let read = async {
            kube::Config::from_custom_kubeconfig(
                self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?,
                &options,
            )
            .await
        };
        read.await.or_else(|error| {
            let is_named = self.kubeconfig.is_some() || self.context.is_some();
            let other = self
                .server
                .clone()
                .map(kube::Config::new)
                .or_else(|| kube::Config::incluster().ok())
                .filter(|_| !is_named);
            other.ok_or_else(|| {
                Failure::cannot(
                    format!("there is no cluster to talk to: {error}"),
                    "Set KUBECONFIG, or pass --kubeconfig or --context.",
                )
            })
        })
    }

    /// The same connection as Helm's environment, which keeps a token off its command line.
    pub fn for_helm(&self) -> Result<Vec<(&'static str, String)>> {
        if self.cluster.is_some() || self.user.is_some() || self.client_certificate.is_some() {
            return Err(Failure::cannot(
                "Helm has no --cluster, --user or --client-certificate",
                "Put them in a context, and pass --context.",
            ));
        }
        let settings = [
            ("KUBECONFIG", self.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("HELM_KUBECONTEXT", self.context.clone()),
            ("HELM_KUBEAPISERVER", self.server.as_ref().map(ToString::to_string)),
            ("HELM_KUBETOKEN", self.token.clone()),
            ("HELM_KUBEASUSER", self.as_user.clone()),
            ("HELM_KUBEASGROUPS", Some(self.as_group.join(",")).filter(|it| !it.is_empty())),
            ("HELM_KUBECAFILE", self.certificate_authority.clone()),
            ("HELM_KUBEINSECURE_SKIP_TLS_VERIFY", self.insecure_skip_tls_verify.map(|it| it.to_string())),
            ("HELM_KUBETLS_SERVER_NAME", self.tls_server_name.clone()),
        ];
        Ok(settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

/// The certificates in a PEM file.
pub fn certificates(file: &str, pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem).filter_map(|it| Some(it.ok()?.to_vec())).collect();
    if found.is_empty() {
        Err(Failure::cannot(format!("{file} holds no certificate"), "Give a CA's certificate in PEM."))
    } else {
        Ok(found)
    }
}
