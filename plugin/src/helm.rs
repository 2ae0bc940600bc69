//! Drives the user's `helm`, so that the release's record stays true.

use std::path::Path;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::family::Operator;
use flink_engine::manifest::{self, Manifest};
use flink_engine::object::{Object, digest};
use flink_engine::plan::{HelmRun, Rendered, probe};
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
    let records = api
        .list(&secrets, Query::labelled("owner=helm").metadata())
        .await?;
    let revision = |record: &Value| Revision {
        number: record.label("version").parse().unwrap_or_default(),
        status: record.label("status").to_owned(),
        secret: secrets.clone().named(record.name()),
    };
    let mut revisions: Vec<_> = records
        .iter()
        .filter(|record| record.label("name") == release)
        .map(revision)
        .collect();
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

/// The revision from which Helm works out what an upgrade changes. Later ones have failed.
pub fn last_deployed(revisions: &[Revision]) -> Option<u64> {
    revisions
        .iter()
        .rfind(|it| it.status == "deployed")
        .map(|it| it.number)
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
        // These would lead Helm to another cluster, or as another user, than the one that was judged.
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HELM_KUBE"))
        {
            command.env_remove(name);
        }
        let output = command
            .args(arguments)
            .envs(self.0.clone())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let output = output.map_err(|error| {
            Failure::cannot(
                format!("could not run helm: {error}"),
                "Install Helm 3.14 or later on PATH.",
            )
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(Failure::failed(format!(
            "helm failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )))
    }

    /// Helm 4 applies server-side, which fails on what an old release left and on our own writes.
    pub async fn apply_flags(&self) -> Result<Vec<String>> {
        let is_client_side = self.call(&["version", "--short"]).await?.starts_with(b"v3");
        Ok(Vec::from_iter(
            (!is_client_side).then(|| "--server-side=false".to_owned()),
        ))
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
        let revisions = revisions(api, namespace, name).await?;
        let latest = revisions.last().ok_or_else(|| {
            Failure::cannot(
                format!("there is no Helm release {namespace}/{name}"),
                "Name it with --release and -n, or render the chart and pass -f.",
            )
        })?;
        if latest.is_pending() {
            let next =
                format!("If no Helm is running, end it with: helm rollback {name} -n {namespace}");
            return Err(Failure::cannot(
                format!("the Helm release {namespace}/{name} is {}", latest.status),
                next,
            ));
        }
        let deployed = last_deployed(&revisions).unwrap_or(latest.number);
        let has_flag = |name: &str| {
            flags
                .iter()
                .any(|flag| flag.split('=').next() == Some(name))
        };
        let decides_values = [
            "--reset-values",
            "--reuse-values",
            "--reset-then-reuse-values",
        ]
        .into_iter()
        .any(has_flag);
        let mut arguments = vec!["upgrade".to_owned(), format!("--namespace={namespace}")];
        arguments.extend((!decides_values).then(|| "--reset-then-reuse-values".to_owned()));
        arguments.extend(
            self.apply_flags()
                .await?
                .into_iter()
                .chain(flags.iter().cloned())
                .chain(["--", name, chart].map(str::to_owned)),
        );

        let rendered = self.try_out(&arguments).await?;
        let mut templated = templated(chart, &rendered)?;
        let digests = digests(chart, &rendered, &templated);
        // Helm adds these as it applies, not as it renders.
        let ownership = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
        }});
        templated
            .iter_mut()
            .for_each(|it| json_patch::merge(&mut it.object, &ownership));
        let mut crds = Vec::new();
        let is_manifest = |name: &str| {
            Path::new(name)
                .extension()
                .is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
        };
        for file in rendered
            .list(&["chart", "files"])
            .iter()
            .filter(|it| it.text(&["name"]).starts_with("crds/") && is_manifest(it.text(&["name"])))
            .filter(|_| !has_flag("--skip-crds"))
        {
            crds.extend(manifest::parse(
                file.text(&["name"]),
                &BASE64_STANDARD
                    .decode(file.text(&["data"]))
                    .unwrap_or_default(),
            )?);
        }

        self.refuse_drops(api, (namespace, name), deployed, &templated)
            .await?;
        // A repository may get a newer chart before Helm runs.
        if !(Path::new(chart).exists() || has_flag("--version")) {
            let version = rendered.text(&["chart", "metadata", "version"]);
            arguments.insert(arguments.len() - 3, format!("--version={version}"));
        }
        let run = HelmRun {
            release: name.to_owned(),
            namespace: namespace.to_owned(),
            revision: latest.number,
            deployed,
            arguments,
            kept: Vec::new(),
            rendered: Some(digests),
        };
        Ok(Render {
            run,
            crds,
            templated,
        })
    }

    /// The release that `helm upgrade` with these arguments would make.
    async fn try_out(&self, arguments: &[String]) -> Result<Value> {
        let (flags, operands) = arguments.split_at(arguments.len().saturating_sub(3));
        let trial = [
            flags,
            &["--dry-run=server", "--output=json"].map(str::to_owned),
            operands,
        ]
        .concat();
        let output = self.call(&trial).await.map_err(|failure| {
            Failure::cannot(failure.message, "Check the chart and Helm's flags.")
        })?;
        // A chart from a registry is announced on the same stream.
        let start = output
            .iter()
            .position(|byte| *byte == b'{')
            .unwrap_or_default();
        Ok(serde_json::from_slice(&output[start..])
            .map_err(|error| manifest::Error::new("helm's output", error))?)
    }

    /// Fails unless an upgrade would still write what was judged. Helm reads the chart and the values anew each time.
    pub async fn check_render(&self, api: &Api, run: &HelmRun) -> Result<()> {
        let Some(chart) = run
            .arguments
            .last()
            .filter(|_| run.arguments[0] == "upgrade")
        else {
            return Ok(());
        };
        forget_killed(api, run).await?;
        let rendered = self.try_out(&run.arguments).await?;
        let templated = templated(chart, &rendered)?;
        if run
            .rendered
            .as_ref()
            .is_some_and(|judged| *judged != digests(chart, &rendered, &templated))
        {
            let failure = Failure::failed(
                "the chart or its values have changed since the plan was made, so Helm was not run",
            );
            return Err(failure.next("Put them back, or plan anew with --replace-unfinished."));
        }
        self.refuse_drops(
            api,
            (&run.namespace, &run.release),
            run.deployed,
            &templated,
        )
        .await
    }

    /// Helm deletes what the last deployed revision has and the new one lacks, unless the live object says to keep it.
    async fn refuse_drops(
        &self,
        api: &Api,
        (namespace, name): (&str, &str),
        deployed: u64,
        new: &[Manifest],
    ) -> Result<()> {
        let revision = format!("--revision={deployed}");
        let installed = self
            .call(&[
                "get",
                "manifest",
                &revision,
                "--namespace",
                namespace,
                "--",
                name,
            ])
            .await?;
        for old in manifest::parse(name, &installed)?
            .iter()
            .map(|it| &it.object)
        {
            if !is_precious(old)
                || new
                    .iter()
                    .any(|it| (it.object.kind(), it.object.name()) == (old.kind(), old.name()))
            {
                continue;
            }
            let collection = if is_crd(old) {
                Address::crds()
            } else {
                Address::core("namespaces")
            };
            if api
                .get(&collection.named(old.name()))
                .await?
                .is_some_and(|live| live.annotation(POLICY) != "keep")
            {
                let message = format!(
                    "this chart no longer has {}, so Helm would delete it with all that it holds",
                    old.title()
                );
                return Err(Failure::failed(message).next(format!(
                    "Keep it in the chart's values, or annotate it with {POLICY}=keep"
                )));
            }
        }
        Ok(())
    }

    /// Does what must come before [`Self::run`].
    pub async fn prepare(&self, api: &Api, run: &HelmRun) -> Result<()> {
        forget_killed(api, run).await?;
        self.check_render(api, run).await?;
        for address in &run.kept {
            if api.get(address).await?.is_some() {
                api.patch(
                    address,
                    &json!({"metadata": {"annotations": {POLICY: "keep"}}}),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Runs Helm, also if an earlier try seems to have got through: Helm may have rolled that one back by itself.
    pub async fn run(&self, run: &HelmRun) -> Result<()> {
        self.call(&run.arguments).await.map(drop)
    }
}

/// If a Helm that we started was killed, no other runs until its record is gone.
async fn forget_killed(api: &Api, run: &HelmRun) -> Result<()> {
    let latest = revisions(api, &run.namespace, &run.release).await?.pop();
    if let Some(killed) = latest.filter(|it| it.number > run.revision && it.is_pending()) {
        api.delete(&killed.secret).await?;
    }
    Ok(())
}

fn templated(chart: &str, rendered: &Value) -> Result<Vec<Manifest>> {
    input::checked(
        manifest::parse(chart, rendered.text(&["manifest"]).as_bytes())?,
        chart,
    )
}

fn digests(chart: &str, rendered: &Value, templated: &[Manifest]) -> Rendered {
    let files = |kind| {
        rendered
            .list(&["chart", kind])
            .iter()
            .map(|it| [&it["name"], &it["data"]])
            .collect::<Vec<_>>()
    };
    let own = json!([
        rendered["chart"]["metadata"],
        rendered["chart"]["values"],
        files("templates"),
        files("files")
    ]);
    // Helm's output leaves out the charts that this one depends on.
    let dependencies = walkdir::WalkDir::new(Path::new(chart).join("charts"))
        .follow_links(true)
        .sort_by_file_name();
    let dependencies: Vec<_> = dependencies
        .into_iter()
        .flatten()
        .filter_map(|file| std::fs::read(file.path()).ok())
        .map(|bytes| digest(&BASE64_STANDARD.encode(bytes).into()))
        .collect();
    let outline = templated.iter().map(|it| &it.object).map(|object| {
        let schemas = is_crd(object).then(|| &object["spec"]["versions"]);
        json!([object.title(), schemas, probe::images(object)])
    });
    Rendered {
        inputs: digest(&json!([own, dependencies, rendered["config"]])),
        outline: digest(&outline.collect()),
    }
}

/// Whether deleting `object` takes jobs with it.
pub fn is_precious(object: &Value) -> bool {
    is_crd(object) || object.kind() == "Namespace"
}

/// The namespace and name of the one Helm release that holds an operator, in `namespace` if that is given.
pub fn release_of(operators: &[Operator], namespace: Option<&str>) -> Result<(String, String)> {
    let inside = operators
        .iter()
        .filter(|it| namespace.is_none_or(|namespace| it.address.namespace == namespace));
    let releases: Vec<_> = inside
        .filter_map(|it| Some((it.address.namespace.clone(), it.helm_release.clone()?)))
        .collect();
    match <[_; 1]>::try_from(releases) {
        Ok([only]) => Ok(only),
        Err(releases) if releases.is_empty() => Err(Failure::cannot(
            "no Flink operator here was installed by Helm",
            "Render the chart and pass -f, or name a release with --release and -n.",
        )),
        Err(releases) => Err(Failure::cannot(
            format!("{} Flink operators were installed by Helm", releases.len()),
            "Name the release with --release and -n.",
        )),
    }
}
