//! kubectl's connection flags.

mod kubeconfig;
mod requests;

use std::sync::OnceLock;
use std::time::Duration;

use flink_api::Api;
use flink_engine::names;
use kube::config::{AuthInfo, KubeConfigOptions};

use crate::args::duration;
use crate::failure::{Failure, Result};
use crate::{input, render, ui};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Connection, as in kubectl")]
pub struct Connection {
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of jobs, and of manifests that name none
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(
        long = "as",
        global = true,
        value_name = "USER",
        hide_short_help = true
    )]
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
    /// From 6 on, print each request
    #[arg(
        short,
        long,
        global = true,
        value_name = "LEVEL",
        default_value_t = 0,
        hide_short_help = true,
        hide_default_value = true
    )]
    v: u8,
    /// Fail if the API server warns of anything
    #[arg(long, global = true, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    warnings_as_errors: Option<bool>,
    /// Don't ask for compressed answers
    #[arg(long, global = true, hide_short_help = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    disable_compression: Option<bool>,
    /// Changes nothing: nothing is cached
    #[arg(long, global = true, value_name = "DIR", hide = true)]
    cache_dir: Option<String>,
    /// The kubeconfig's current context when we connected. Someone may switch it while we run.
    #[arg(skip)]
    current_context: OnceLock<String>,
}

/// A flag's value. As in kubectl, an empty one is none, so that a script can pass a variable that is not set.
fn given(flag: &Option<String>) -> Option<String> {
    flag.clone().filter(|value| !value.is_empty())
}

impl Connection {
    /// The namespace that the command line names.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !name.is_empty())
    }

    pub async fn connect(&self) -> Result<Api> {
        requests::watch(self.v, self.warnings_as_errors == Some(true));
        let mut config = self.base().await?;
        let user = &mut config.auth_info;
        if let Some(token) = given(&self.token) {
            (user.token, user.token_file, user.exec, user.auth_provider) =
                (Some(token.into()), None, None, None);
        }
        if let Some(file) = given(&self.client_certificate) {
            (user.client_certificate, user.client_certificate_data) = (Some(file), None);
        }
        if let Some(file) = given(&self.client_key) {
            (user.client_key, user.client_key_data) = (Some(file), None);
        }
        self.impersonate(user)?;
        if let Some(file) = given(&self.certificate_authority) {
            (config.root_cert, config.root_cert_file) = (
                Some(certificates(&file, &input::bytes(file.as_ref())?)?),
                None,
            );
        }
        config.cluster_url = self.server()?.unwrap_or(config.cluster_url);
        if config.cluster_url.scheme_str() == Some("http") {
            // Credentials are not sent in the clear.
            let AuthInfo {
                impersonate,
                impersonate_uid,
                impersonate_groups,
                ..
            } = config.auth_info;
            config.auth_info = AuthInfo {
                impersonate,
                impersonate_uid,
                impersonate_groups,
                ..AuthInfo::default()
            };
        }
        config.default_namespace = given(&self.namespace).unwrap_or(config.default_namespace);
        config.accept_invalid_certs = self
            .insecure_skip_tls_verify
            .unwrap_or(config.accept_invalid_certs);
        config.tls_server_name = given(&self.tls_server_name).or(config.tls_server_name);
        config.disable_compression = self
            .disable_compression
            .unwrap_or(config.disable_compression);
        let api = Api::new(config, names::NAMESPACE)?;
        Ok(self
            .request_timeout
            .filter(|it| !it.is_zero())
            .map_or(api.clone(), |timeout| api.with_timeout(timeout)))
    }

    /// With `--warnings-as-errors`, fails if the API server has warned of anything.
    pub fn check_warnings(&self) -> Result<()> {
        match requests::warnings() {
            0 => Ok(()),
            count => Err(Failure::failed(format!(
                "{} received",
                render::count(count, "warning")
            ))),
        }
    }

    fn impersonate(&self, user: &mut AuthInfo) -> Result<()> {
        user.impersonate = given(&self.as_user).or(user.impersonate.take());
        user.impersonate_uid = given(&self.as_uid).or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        let has_groups = user
            .impersonate_groups
            .as_ref()
            .is_some_and(|groups| !groups.is_empty());
        if given(&user.impersonate).is_none()
            && (has_groups || given(&user.impersonate_uid).is_some())
        {
            return Err(Failure::cannot(
                "a group or a UID can't be impersonated without a user",
                "Pass --as too.",
            ));
        }
        Ok(())
    }

    /// As in kubectl, an address without a scheme is plain HTTP, such as that of `kubectl proxy`.
    fn server(&self) -> Result<Option<http::Uri>> {
        let Some(server) = given(&self.server) else {
            return Ok(None);
        };
        let url = if server.contains("://") {
            server.clone()
        } else {
            format!("http://{server}")
        };
        let url = url
            .parse()
            .ok()
            .filter(|url: &http::Uri| matches!(url.scheme_str(), Some("http" | "https")));
        url.map(Some).ok_or_else(|| {
            Failure::cannot(
                format!("--server: {server} is not a server's address"),
                "Give one like https://host:6443",
            )
        })
    }

    async fn base(&self) -> Result<kube::Config> {
        let mut options = KubeConfigOptions {
            context: given(&self.context),
            cluster: given(&self.cluster),
            user: given(&self.user),
        };
        let source = kubeconfig::Source::of(given(&self.kubeconfig));
        let mut file = source.read()?;
        if let Some(name) = &file.current_context {
            self.current_context.get_or_init(|| name.clone());
        }
        if options.context.is_none() && given(&file.current_context).is_none() {
            let is_named = source.is_named() || options.cluster.is_some() || options.user.is_some();
            match self.server()? {
                None if !is_named
                    && file.clusters.is_empty()
                    && let Ok(config) = kube::Config::incluster() =>
                {
                    ui::note(&format!(
                        "There is no kubeconfig, so this is the pod's own cluster, {}.",
                        config.cluster_url
                    ));
                    return Ok(config);
                }
                None if options.cluster.is_none() => {
                    return Err(source.no_cluster("no context is selected"));
                }
                server => options.context = Some(kubeconfig::add_context(&mut file, server)),
            }
        }
        kube::Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| source.no_cluster(error))
    }

    /// The same connection as Helm's environment, which keeps a token off its command line.
    pub fn for_helm(&self) -> Result<Vec<(&'static str, String)>> {
        if [
            &self.cluster,
            &self.user,
            &self.client_certificate,
            &self.as_uid,
        ]
        .into_iter()
        .any(|it| given(it).is_some())
        {
            return Err(Failure::cannot(
                "Helm has no --cluster, --user, --client-certificate or --as-uid",
                "Put them in a context, and pass --context.",
            ));
        }
        let settings = [
            ("KUBECONFIG", self.kubeconfig.clone()),
            (
                "HELM_KUBECONTEXT",
                given(&self.context).or(self.current_context.get().cloned()),
            ),
            (
                "HELM_KUBEAPISERVER",
                self.server()?.map(|url| url.to_string()),
            ),
            ("HELM_KUBETOKEN", self.token.clone()),
            ("HELM_KUBEASUSER", self.as_user.clone()),
            ("HELM_KUBEASGROUPS", Some(self.as_group.join(","))),
            ("HELM_KUBECAFILE", self.certificate_authority.clone()),
            (
                "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
                self.insecure_skip_tls_verify.map(|it| it.to_string()),
            ),
            ("HELM_KUBETLS_SERVER_NAME", self.tls_server_name.clone()),
        ];
        Ok(settings
            .into_iter()
            .filter_map(|(name, value)| Some((name, given(&value)?)))
            .collect())
    }
}

/// The certificates in a PEM file.
pub fn certificates(file: &str, pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .filter_map(|it| Some(it.ok()?.to_vec()))
        .collect();
    if found.is_empty() {
        Err(Failure::cannot(
            format!("{file} holds no certificate"),
            "Give a CA's certificate in PEM.",
        ))
    } else {
        Ok(found)
    }
}
