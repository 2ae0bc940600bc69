//! `kubectl flink install`.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::guard::hooks::Endpoint;
use flink_engine::object::{Object, set};
use flink_engine::rules::Rules;
use flink_engine::{manifest, names};
use serde_json::{Value, json};

use super::retire::converted_crds;
use crate::args::duration;
use crate::cluster::deployment::await_rollout;
use crate::cluster::discovery::Discovery;
use crate::cluster::{apply, survey};
use crate::connection::{Connection, certificates};
use crate::failure::{Exit, Failure, Result};
use crate::webhook::{Webhook, rules_objects};
use crate::{input, ui, wait};

pub const SHARED: &str = include_str!("../../../manifests/base/shared.yaml");
pub const SERVER: &str = include_str!("../../../manifests/base/server.yaml");

#[derive(clap::Args)]
pub struct Args {
    /// The image to run, which `make image` builds
    #[arg(long, required_unless_present = "url", conflicts_with = "url")]
    image: Option<String>,
    /// Where a server outside the cluster listens
    #[arg(long, requires = "ca_file")]
    url: Option<String>,
    /// The CA of that server's certificate
    #[arg(long, value_name = "FILE", requires = "url")]
    ca_file: Option<PathBuf>,
    /// Rules beyond the built-in ones; with --url, the file that the server has
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Warn instead of denying; with --url, give this flag to the server instead
    #[arg(long, conflicts_with = "url")]
    audit: bool,
    /// How long to wait for the server
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// Print the manifests, and write nothing
    #[arg(short, long, value_name = "FORMAT", value_parser = ["yaml", "json"])]
    pub output: Option<String>,
    /// Changes nothing: installing asks no question
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub fn embedded(text: &str) -> Result<Vec<Value>> {
    Ok(manifest::parse("embedded manifests", text.as_bytes())?
        .into_iter()
        .map(|manifest| manifest.object)
        .collect())
}

fn endpoint(args: &Args) -> Result<Option<Endpoint>> {
    let Some((url, file)) = args.url.as_ref().zip(args.ca_file.as_ref()) else {
        return Ok(None);
    };
    if !url.starts_with("https://") || url.contains(['?', '#', '@']) {
        return Err(Failure::cannot(
            format!("{url} is not a plain https URL"),
            "Give one like https://host:8443",
        ));
    }
    // Only certificates are published, whatever else the file holds.
    let pem = |der: &Vec<u8>| {
        format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            textwrap::fill(&BASE64_STANDARD.encode(der), 64)
        )
    };
    let bundle: String = certificates(&file.display().to_string(), &input::bytes(file)?)?
        .iter()
        .map(pem)
        .collect();
    Ok(Some(Endpoint {
        url: Some(url.trim_end_matches('/').to_owned()),
        prefix: String::new(),
        ca_bundle: BASE64_STANDARD.encode(bundle),
    }))
}

fn manifests(args: &Args, endpoint: Option<&Endpoint>, rules: &Rules) -> Result<Vec<Value>> {
    let mut objects = embedded(SHARED)?;
    if let Some(endpoint) = endpoint {
        for object in &mut objects {
            match object.kind() {
                "ValidatingWebhookConfiguration" => {
                    set(object, &["webhooks"], endpoint.validating(rules))
                }
                "MutatingWebhookConfiguration" => {
                    set(object, &["webhooks"], endpoint.mutating(rules, &[]))
                }
                _ => {}
            }
        }
        return Ok(objects);
    }
    objects.extend(
        args.rules
            .iter()
            .flat_map(|_| rules_objects(rules))
            .map(|(_, object)| object),
    );
    objects.extend(embedded(SERVER)?);
    for container in objects
        .iter_mut()
        .filter_map(|object| object.pointer_mut("/spec/template/spec/containers/0"))
    {
        container["image"] = json!(args.image);
        container["args"] = container
            .texts(&["args"])
            .into_iter()
            .chain(args.audit.then_some("--audit"))
            .collect();
    }
    Ok(objects)
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let (rules, endpoint) = (input::rules(args.rules.as_deref())?, endpoint(&args)?);
    let objects = manifests(&args, endpoint.as_ref(), &rules)?;
    if let Some(format) = &args.output {
        let list = || ui::json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}));
        ui::print_data(&if format == "json" {
            list()
        } else {
            ui::manifests(&objects)
        });
        return Ok(Exit::Done);
    }
    let api = connection.connect().await?;
    let installed = api
        .get(&names::guard_configuration())
        .await?
        .and_then(|it| Endpoint::of(&it));
    let moves = installed
        .as_ref()
        .is_some_and(|installed| installed.url != endpoint.as_ref().and_then(|it| it.url.clone()));
    if moves
        && (endpoint.is_none()
            || installed.as_ref().is_some_and(|it| it.url.is_none())
            || !converted_crds(&api).await?.is_empty())
    {
        return Err(
            Failure::failed("the webhook is installed at another address")
                .next("Remove that one first: kubectl flink uninstall"),
        );
    }
    if let Some(endpoint) = &endpoint {
        let unreached = |failure: Failure| {
            Failure::cannot(
                format!("{}; nothing was written", failure.message),
                "Start it, and check --url and --ca-file.",
            )
        };
        let about = Webhook::at(&api, endpoint.clone())?
            .ready()
            .await
            .map_err(unreached)?;
        if about["looksUp"] != true {
            ui::note(
                "The server has no credentials for a cluster, so it denies every CRD change that it can't prove compatible.",
            );
        }
    }
    write(&api, objects, endpoint.as_ref(), &rules).await?;
    if endpoint.is_none() {
        let _activity = ui::Activity::start("waiting for the server");
        let unarmed = "Nothing is blocked until it answers. Look at it with: kubectl -n kubectl-flink get pods";
        await_rollout(
            &api,
            &Address::deployments()
                .within(names::NAMESPACE)
                .named(names::WEBHOOK),
            args.timeout,
        )
        .await
        .map_err(|it| it.next(unarmed))?;
        let is_armed = async || {
            let armed = [
                api.get(&names::guard_configuration()).await?,
                api.get(&names::mutating_configuration()).await?,
            ];
            wait::done_if(
                armed
                    .iter()
                    .flatten()
                    .all(|it| !it.list(&["webhooks"]).is_empty()),
                "the server has not armed its configurations",
            )
        };
        wait::until(args.timeout, is_armed)
            .await
            .map_err(|it| it.next(unarmed))?;
        if let Some(webhook) = Webhook::find(&api).await?.filter(|_| args.rules.is_some()) {
            webhook.publish_rules(&api, &rules).await?;
        }
    }
    ui::print("The webhook is installed and answers.\n");
    Ok(Exit::Done)
}

async fn write(
    api: &Api,
    objects: Vec<Value>,
    endpoint: Option<&Endpoint>,
    rules: &Rules,
) -> Result<()> {
    let (mut discovery, mut placed) = (Discovery::new(api), Vec::new());
    for mut object in objects {
        let unknown = || {
            Failure::cannot(
                "this cluster lacks a kind that the webhook needs",
                "It takes Kubernetes 1.30 or later.",
            )
        };
        let address = discovery
            .place(&mut object, &[])
            .await?
            .ok_or_else(unknown)?;
        if !survey::may(api, "create", &address.clone().named("")).await? {
            return Err(Failure::cannot(
                format!("you may not create {address}; nothing was written"),
                "Installing takes a cluster administrator.",
            ));
        }
        placed.push((address, object));
    }
    for (address, mut object) in placed {
        if let Some(endpoint) = endpoint.filter(|_| address == names::mutating_configuration()) {
            object["webhooks"] = endpoint
                .mutating(
                    rules,
                    api.get(&address)
                        .await?
                        .unwrap_or_default()
                        .list(&["webhooks"]),
                )
                .into();
        } else if address.plural.ends_with("webhookconfigurations")
            && endpoint.is_none()
            && api.get(&address).await?.is_some()
        {
            continue;
        }
        apply::own(api, &address, &object).await?;
    }
    Ok(())
}
