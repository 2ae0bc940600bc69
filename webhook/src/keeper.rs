//! Keeps an installation whole: certificates, rules, and the configurations that point at us.
//! Every replica does all of it, by compare-and-swap, so none needs to lead.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::{Api, Query};
use flink_certs::Keyring;
use flink_engine::address::Address;
use flink_engine::crd::CONVERTING;
use flink_engine::guard::hooks::{Endpoint, exposes_prefix};
use flink_engine::names;
use flink_engine::object::{Object, remove, set};
use serde_json::{Value, json};

use crate::files;
use crate::state::State;

const ROUND: Duration = Duration::from_secs(2);
const KEYRING: &str = "keyring.json";
/// On the Secret: starts a rotation now.
const ROTATE: &str = "kubectl-flink.dev/rotate";
/// On a CRD whose conversion stanza has a bundle: its hash, so that rounds need not read whole CRDs.
const BUNDLE_HASH: &str = "kubectl-flink.dev/ca";

pub struct Keeper {
    state: Arc<State>,
    api: Api,
    /// The CA of a mounted certificate. Without one, we issue our own.
    ca_file: Option<PathBuf>,
    reads_rules: bool,
    rules_text: String,
    served: String,
    /// The CAs that everyone who calls us is known to have.
    trusted: String,
}

impl Keeper {
    pub fn new(
        state: &Arc<State>,
        ca_file: Option<PathBuf>,
        reads_rules: bool,
    ) -> anyhow::Result<Self> {
        let api = state
            .api
            .as_ref()
            .context("--manage needs credentials for a cluster")?
            .with_timeout(Duration::from_secs(10));
        let [rules_text, served, trusted] = Default::default();
        Ok(Self {
            state: state.clone(),
            api,
            ca_file,
            reads_rules,
            rules_text,
            served,
            trusted,
        })
    }

    /// The certificate that the replicas share, once there is one.
    pub async fn first_certificate(&mut self) -> anyhow::Result<RustlsConfig> {
        let identity = self.keyring().await?.current;
        Ok(RustlsConfig::from_pem(identity.certificate.into(), identity.key.into()).await?)
    }

    pub async fn run(mut self, tls: RustlsConfig) {
        let mut last_error = String::new();
        loop {
            let error = self
                .round(&tls)
                .await
                .err()
                .map(|error| format!("{error:#}"))
                .unwrap_or_default();
            if !error.is_empty() && error != last_error {
                tracing::warn!(
                    error,
                    "could not bring the installation up to date; trying again"
                );
            }
            tokio::time::sleep(if self.trusted.is_empty() {
                ROUND / 4
            } else {
                ROUND
            })
            .await;
            last_error = error;
        }
    }

    async fn round(&mut self, tls: &RustlsConfig) -> anyhow::Result<()> {
        self.read_rules().await?;
        let bundle = match &self.ca_file {
            Some(file) => {
                flink_certs::bundle(&self.trusted, &String::from_utf8(files::read(file)?)?)
            }
            None => {
                let keyring = self.keyring().await?;
                if self.served != keyring.current.certificate {
                    self.served = keyring.current.certificate.clone();
                    files::serve(
                        &self.state,
                        tls,
                        self.served.clone().into(),
                        keyring.current.key.clone().into(),
                    )
                    .await;
                }
                keyring.bundle()
            }
        };
        self.publish(&BASE64_STANDARD.encode(&bundle)).await?;
        self.trusted = bundle;
        Ok(())
    }

    pub async fn read_rules(&mut self) -> anyhow::Result<()> {
        if self.reads_rules {
            let holder = self
                .api
                .get(&names::rules_file())
                .await?
                .unwrap_or_default();
            let text = holder.text(&["data", names::RULES_KEY]);
            if text != self.rules_text {
                self.state.load_rules(names::RULES_KEY, text.as_bytes());
                text.clone_into(&mut self.rules_text);
            }
        }
        Ok(())
    }

    async fn keyring(&self) -> anyhow::Result<Keyring> {
        let hosts = [format!("{}.{}.svc", names::WEBHOOK, names::NAMESPACE)];
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs().try_into()?;
        let read = |secret: &Value| {
            serde_json::from_slice::<Keyring>(
                &BASE64_STANDARD
                    .decode(secret.text(&["data", KEYRING]))
                    .ok()?,
            )
            .ok()
        };
        let address = Address::core("secrets")
            .within(names::NAMESPACE)
            .named(names::WEBHOOK);
        let secret = self.api.update(&address, |secret| {
            let (mut secret, stored) = secret.map(|it| (it.clone(), read(it)))?;
            let is_asked = remove(&mut secret, &["metadata", "annotations", ROTATE]).is_some();
            let mut keyring = stored.clone().or_else(|| Keyring::new(&hosts, now).ok())?;
            keyring.advance(&hosts, now, is_asked, &self.trusted).ok()?;
            set(
                &mut secret,
                &["data", KEYRING],
                BASE64_STANDARD.encode(json!(keyring).to_string()),
            );
            (is_asked || stored != Some(keyring)).then_some(secret)
        });
        secret
            .await?
            .as_ref()
            .and_then(read)
            .with_context(|| format!("{address} is missing; run kubectl flink install"))
    }

    async fn publish(&self, ca_bundle: &str) -> anyhow::Result<()> {
        let configuration = self.api.get(&names::guard_configuration()).await?;
        let configuration =
            configuration.context("the ValidatingWebhookConfiguration is missing")?;
        let prefix = match Endpoint::of(&configuration) {
            // A server outside the cluster has been installed in our place.
            Some(Endpoint { url: Some(_), .. }) => return Ok(()),
            Some(endpoint) if !exposes_prefix(&configuration) => endpoint.prefix,
            _ => {
                self.api
                    .get_path(
                        &format!("{}/readyz", names::webhook_proxy()),
                        "reach ourselves through the API server",
                    )
                    .await?;
                let mut random = [0; 16];
                getrandom::fill(&mut random)
                    .map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
                format!("/{:032x}", u128::from_ne_bytes(random))
            }
        };
        let (endpoint, rules) = (
            Endpoint {
                url: None,
                prefix,
                ca_bundle: ca_bundle.to_owned(),
            },
            self.state.rules.get(),
        );
        let with_hooks = |configuration: &Value, hooks: Vec<Value>| {
            (configuration.list(&["webhooks"]) != hooks).then(|| {
                let mut changed = configuration.clone();
                changed["webhooks"] = hooks.into();
                changed
            })
        };
        // If another replica armed it meanwhile, this fails and the next round takes its prefix.
        if let Some(armed) = with_hooks(&configuration, endpoint.validating(&rules)) {
            self.api
                .replace(&names::guard_configuration(), &armed)
                .await?;
            tracing::info!("configuration written");
        }
        self.state.trusted_prefix.set(Some(endpoint.prefix.clone()));
        self.api
            .update(&names::mutating_configuration(), |live| {
                with_hooks(live?, endpoint.mutating(&rules, live?.list(&["webhooks"])))
            })
            .await?;

        let hash = flink_engine::object::digest(&ca_bundle.into());
        let converted = self
            .api
            .list(
                &Address::crds(),
                Query::labelled(&format!("{CONVERTING}=between-versions")).metadata(),
            )
            .await?;
        for crd in converted
            .iter()
            .filter(|crd| crd.annotation(BUNDLE_HASH) != hash)
        {
            let patch = json!({
                "metadata": {"resourceVersion": crd["metadata"]["resourceVersion"], "annotations": {BUNDLE_HASH: hash}},
                "spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": ca_bundle}}}},
            });
            self.api
                .patch(&Address::crds().named(crd.name()), &patch)
                .await?;
        }
        Ok(())
    }
}
