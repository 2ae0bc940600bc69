//! Drives the user's `helm`, so that the release's record stays true.

use std::path::Path;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::manifest::{self, Manifest, Object};
use flink_engine::operators::Operator;
use flink_engine::plan::HelmRun;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::input;

const POLICY: &str = "helm.sh/resource-policy";

/// One revision of a release, as its Secret's labels tell it.
pub struct Revision {
    pub number: u64,
    pub status: String,
    secret: Address,
}

impl Revision {
    pub fn is_pending(&self) -> bool {
        self.status.starts_with("pending")
    }
}

/// A release's revisions, oldest first. Labels on its objects prove nothing, since Argo CD renders those too.
pub async fn revisions(api: &Api, namespace: &str, release: &str) -> Result<Vec<Revision>> {
    let secrets = Address::core("secrets").within(namespace);
    let records = api.list(&secrets, Query::labelled("owner=helm").metadata()).await?;
    let revision = |record: &Value| Revision {
        number: record.label("version").parse().unwrap_or_default(),
        status: record.label("status").to_owned(),
        secret: secrets.clone().named(record.name()),
    };
    let mut revisions: Vec<_> =
        records.iter().filter(|record| record.label("name") == release).map(revision).collect();
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

/// What `helm upgrade` would install.
pub struct Render {
    pub run: HelmRun,
    /// The chart's `crds/`, which Helm installs once and never updates.
    pub crds: Vec<Manifest>,
    pub templated: Vec<Manifest>,
}

pub struct Helm(Vec<(&'static str, String)>);

impl Helm {
    pub fn new(connection: &Connection) -> Result<Self> {
        connection.for_helm().map(Self)
    }

    async fn call(&self, arguments: &[impl AsRef<std::ffi::OsStr>]) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::new("helm");
        let output = command
            .args(arguments)
            .envs(self.0.clone())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let output = output.map_err(|error| {
            Failure::cannot(format!("could not run helm: {error}"), "Install Helm 3.14 or later on PATH.")
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(Failure::failed(format!("helm failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
    }

    /// Helm 4 applies server-side, which fails on what an old release left and on our own writes.
    pub async fn apply_flags(&self) -> Result<Vec<String>> {
        let is_client_side = self.call(&["version", "--short"]).await?.starts_with(b"v3");
        Ok(Vec::from_iter((!is_client_side).then(|| "--server-side=false".to_owned())))
    }

    /// Renders `chart` over the release of an operator, with the user's values and the chart's new defaults.
    pub async fn render(
        &self,
        api: &Api,
        chart: &str,
        flags: &[String],
        release: (&str, &str),
    ) -> Result<Render> {
        let (namespace, name) = release;
        let latest = revisions(api, namespace, name).await?.pop();
        let latest = latest.ok_or_else(|| {
            Failure::cannot(
                format!("there is no Helm release {namespace}/{name}"),
                "Name it with --release and -n, or render the chart and pass -f.",
            )
        })?;
        if latest.is_pending() {
            let next = format!("If no Helm is running, end it with: helm rollback {name} -n {namespace}");
            return Err(Failure::cannot(
                format!("the Helm release {namespace}/{name} is {}", latest.status),
                next,
            ));
        }
        let decides_values = flags.iter().any(|flag| flag.starts_with("--re") && flag.contains("-values"));
        let mut arguments = vec!["upgrade".to_owned(), format!("--namespace={namespace}")];
        arguments.extend((!decides_values).then(|| "--reset-then-reuse-values".to_owned()));
        arguments.extend(
            self.apply_flags()
                .await?
                .into_iter()
                .chain(flags.iter().cloned())
                .chain(["--", name, chart].map(str::to_owned)),
        );

        let mut trial = arguments.clone();
        trial.splice(
            trial.len() - 3..trial.len() - 3,
            ["--dry-run=server", "--output=json"].map(str::to_owned),
        );
        let output = self
            .call(&trial)
            .await
            .map_err(|failure| Failure::cannot(failure.message, "Check the chart and Helm's flags."))?;
        // A chart from a registry is announced on the same stream.
        let start = output.iter().position(|byte| *byte == b'{').unwrap_or_default();
        let rendered: Value = serde_json::from_slice(&output[start..])
            .map_err(|error| manifest::Error::new("helm's output", error))?;
        let mut templated =
            input::checked(manifest::parse(chart, rendered.text(&["manifest"]).as_bytes())?, chart)?;
        // Helm adds these as it applies, not as it renders.
        let ownership = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
        }});
        templated.iter_mut().for_each(|it| json_patch::merge(&mut it.object, &ownership));
        let mut crds = Vec::new();
        let is_manifest = |name: &str| {
            Path::new(name).extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
        };
        for file in rendered
            .list(&["chart", "files"])
            .iter()
            .filter(|it| it.text(&["name"]).starts_with("crds/") && is_manifest(it.text(&["name"])))
        {
            crds.extend(manifest::parse(
                file.text(&["name"]),
                &BASE64_STANDARD.decode(file.text(&["data"])).unwrap_or_default(),
            )?);
        }

        let installed = manifest::parse(
            name,
            &self.call(&["get", "manifest", "--namespace", namespace, "--", name]).await?,
        )?;
        let is_dropped = |old: &&Value| {
            is_precious(old)
                && old.annotation(POLICY) != "keep"
                && templated.iter().all(|new| new.object.title() != old.title())
        };
        if let Some(dropped) = installed.iter().map(|it| &it.object).find(is_dropped) {
            let failure = Failure::failed(format!(
                "this chart no longer has {}, so Helm would delete it with all that it holds",
                dropped.title()
            ));
            return Err(failure.next("Keep it in the chart's values, or have the installed release mark it helm.sh/resource-policy: keep."));
        }
        let run = HelmRun {
            release: name.to_owned(),
            namespace: namespace.to_owned(),
            revision: latest.number,
            arguments,
            kept: Vec::new(),
        };
        Ok(Render { run, crds, templated })
    }

    /// Runs Helm, unless an earlier try got through.
    pub async fn run(&self, api: &Api, run: &HelmRun) -> Result<()> {
        let latest =
            revisions(api, &run.namespace, &run.release).await?.pop().filter(|it| it.number > run.revision);
        match latest {
            Some(revision) if revision.status == "deployed" => return Ok(()),
            // A Helm that we started was killed, and no other runs until its record is gone.
            Some(revision) if revision.is_pending() => drop(api.delete(&revision.secret).await?),
            _ => {}
        }
        for address in &run.kept {
            if api.get(address).await?.is_some() {
                api.patch(address, &json!({"metadata": {"annotations": {POLICY: "keep"}}})).await?;
            }
        }
        self.call(&run.arguments).await.map(drop)
    }
}

/// Whether deleting `object` takes jobs with it.
pub fn is_precious(object: &Value) -> bool {
    is_crd(object) || object.kind() == "Namespace"
}

/// The namespace and name of the one Helm release that holds an operator, in `namespace` if that is given.
pub fn release_of(operators: &[Operator], namespace: Option<&str>) -> Result<(String, String)> {
    let inside =
        operators.iter().filter(|it| namespace.is_none_or(|namespace| it.address.namespace == namespace));
    let releases: Vec<_> =
        inside.filter_map(|it| Some((it.address.namespace.clone(), it.helm_release.clone()?))).collect();
    match <[_; 1]>::try_from(releases) {
        Ok([only]) => Ok(only),
        Err(releases) => Err(Failure::cannot(
            format!("{} Flink operators were installed by Helm", releases.len()),
            "Name the release with --release and -n.",
        )),
    }
}
