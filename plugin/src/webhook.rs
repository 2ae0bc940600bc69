//! The installed webhook, as the plugin reaches it.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::guard::hooks::Endpoint;
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::rules::Rules;
use flink_engine::verdict::wire::{Answer, Question};
use serde_json::{Value, json};

use crate::cluster::apply;
use crate::connection::certificates;
use crate::failure::{Failure, Result};
use crate::wait;

pub struct Webhook {
    pub endpoint: Endpoint,
    api: Api,
    base: String,
}

fn silent(cause: impl std::fmt::Display) -> Failure {
    let next = "Look at it with: kubectl -n kubectl-flink get pods (or where you run it). To go without it: kubectl flink uninstall\nIf a CRD still depends on it, instead: kubectl delete validatingwebhookconfiguration,mutatingwebhookconfiguration kubectl-flink";
    Failure {
        gravity: crate::failure::Gravity::Passing,
        ..Failure::cannot(format!("the webhook does not answer: {cause}"), next)
    }
}

fn explain(error: flink_api::Error) -> Failure {
    if error.is_forbidden() {
        error.into()
    } else {
        silent(error.cause)
    }
}

impl Webhook {
    /// The webhook, if one is installed. One that isn't armed is an error.
    pub async fn find(api: &Api) -> Result<Option<Self>> {
        let Some(configuration) = api.get(&names::guard_configuration()).await? else {
            return Ok(None);
        };
        let endpoint = Endpoint::of(&configuration)
            .ok_or_else(|| silent("it has never armed its configuration"))?;
        Self::at(api, endpoint).map(Some)
    }

    /// Our Service is reached through the API server. A URL is called directly, with none of the user's credentials.
    pub fn at(api: &Api, endpoint: Endpoint) -> Result<Self> {
        let Some(url) = &endpoint.url else {
            return Ok(Self {
                endpoint,
                api: api.clone(),
                base: names::webhook_proxy(),
            });
        };
        let url: http::Uri = url.parse().map_err(|error| {
            Failure::cannot(
                format!("{url} is not a URL: {error}"),
                "Give one like https://host:8443",
            )
        })?;
        let mut config = kube::Config::new(url);
        config.root_cert = Some(certificates(
            "the webhook's CA bundle",
            &BASE64_STANDARD
                .decode(&endpoint.ca_bundle)
                .unwrap_or_default(),
        )?);
        Ok(Self {
            endpoint,
            api: Api::new(config, names::NAMESPACE)?,
            base: String::new(),
        })
    }

    /// Whether it runs in the cluster and looks after its own installation.
    pub fn is_managed(&self) -> bool {
        self.endpoint.url.is_none()
    }

    /// What it says about itself.
    pub async fn ready(&self) -> Result<Value> {
        let api = self.api.with_timeout(Duration::from_secs(10));
        let about = api
            .get_path(&format!("{}/readyz", self.base), "reach the webhook")
            .await
            .map_err(explain)?;
        if about["ready"] == true {
            Ok(about)
        } else {
            Err(silent("another server is at its address"))
        }
    }

    pub async fn ask(&self, question: &Question) -> Result<Answer> {
        let answer = self
            .api
            .post_path(
                &format!("{}/compatibility", self.base),
                &json!(question),
                "ask the webhook",
            )
            .await;
        serde_json::from_value(answer.map_err(explain)?)
            .map_err(|error| silent(format!("its answer is not a verdict: {error}")))
    }

    /// `rules`, and whatever else a managed webhook has been given.
    pub async fn with_own_rules(&self, api: &Api, rules: &Rules) -> Result<Rules> {
        if !self.is_managed() || rules.source.is_empty() {
            return Ok(rules.clone());
        }
        let holder = api.get(&names::rules_file()).await?.unwrap_or_default();
        rules
            .joined_with(holder.text(&["data", names::RULES_KEY]))
            .map_err(|error| {
                Failure::cannot(
                    format!("the rules don't fit those that the webhook has: {error}"),
                    "Put both in one file, and give it to kubectl flink install --rules first.",
                )
            })
    }

    /// Gives a managed webhook the user's rules, with the rights that they need, and waits until it has them.
    pub async fn publish_rules(&self, api: &Api, rules: &Rules) -> Result<()> {
        for (address, object) in rules_objects(rules) {
            apply::own(api, &address, &object).await?;
        }
        // Each call reaches one replica, so several must agree in a row.
        let mut agreeing = 0;
        wait::until(Duration::from_secs(60), async || {
            agreeing = if self.ready().await?.text(&["rules"]) == rules.source_digest() {
                agreeing + 1
            } else {
                0
            };
            wait::done_if(agreeing >= 12, "the webhook has not loaded the rules")
        })
        .await
    }
}

/// The ConfigMap that holds a user's rules, and the role that lets the webhook follow them.
pub fn rules_objects(rules: &Rules) -> [(Address, Value); 3] {
    const NAME: &str = "kubectl-flink-webhook-rules";
    const RBAC: &str = "rbac.authorization.k8s.io";
    let rbac = |plural| Address::new(&format!("{RBAC}/v1"), plural).named(NAME);
    let object = |address: Address, kind: &str, mut fields: Value| {
        let namespace = Some(&address.namespace).filter(|it| !it.is_empty());
        json_patch::merge(
            &mut fields,
            &json!({"apiVersion": address.api_version, "kind": kind, "metadata": {"name": address.name, "namespace": namespace}}),
        );
        (address, fields)
    };
    let subject =
        json!({"kind": "ServiceAccount", "name": names::WEBHOOK, "namespace": names::NAMESPACE});
    [
        object(
            rbac("clusterroles"),
            "ClusterRole",
            json!({"rules": rules.rights()}),
        ),
        object(
            rbac("clusterrolebindings"),
            "ClusterRoleBinding",
            json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME}, "subjects": [subject]}),
        ),
        object(
            names::rules_file(),
            "ConfigMap",
            json!({"data": {names::RULES_KEY: rules.source}}),
        ),
    ]
}
