//! Which jobs a command line means.

use std::collections::BTreeSet;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::{Job, Kind, Operator, Role, link_session_jobs};
use serde_json::Value;

use super::discovery::Discovery;
use super::observe;
use crate::failure::{Failure, Result};

const LIST_THEM: &str = "List the jobs with: kubectl flink status -A";

#[derive(Clone, Default, clap::Args)]
pub struct Scope {
    /// Look in all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only jobs with these labels, such as team=ads
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

/// Whoever may only see a namespace of jobs gets on without the operators' defaults.
async fn readable_operators(api: &Api) -> Result<Vec<Operator>> {
    match api.operators().await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        operators => Ok(operators?),
    }
}

/// The collections of all kinds of job that the cluster has.
pub async fn collections(api: &Api) -> Result<Vec<Address>> {
    let (mut discovery, mut collections) = (Discovery::new(api), Vec::new());
    for kind in Kind::all() {
        collections.extend(
            discovery
                .collection(kind.family().group(), &kind.to_string())
                .await?,
        );
    }
    Ok(collections)
}

/// The job of `object`, with its effective settings. `None` if it stands for none.
pub async fn job_of(api: &Api, object: &Value) -> Result<Option<Job>> {
    let operators = readable_operators(api).await?;
    let jobs = Vec::from_iter(Job::under(object, &operators));
    let Some(mut job) = with_clusters(api, jobs, &operators).await?.pop() else {
        return Ok(None);
    };
    confirm(api, &mut job).await?;
    Ok(Some(job))
}

/// Adds to the job's settings what its Flink says, if that answers.
pub async fn confirm(api: &Api, job: &mut Job) -> Result<()> {
    if let Some(running) = observe::decide(api, |seen| job.flink(seen).configuration()).await? {
        job.confirm(&running);
    }
    Ok(())
}

impl Scope {
    /// Empty for all.
    pub fn namespace<'a>(&self, api: &'a Api) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            api.default_namespace()
        }
    }

    /// Every job in scope, with no more settings than its spec has.
    pub async fn all(&self, api: &Api) -> Result<Vec<Job>> {
        self.within(api, self.namespace(api), &[]).await
    }

    async fn within(&self, api: &Api, namespace: &str, operators: &[Operator]) -> Result<Vec<Job>> {
        let query = Query::labelled(self.selector.as_deref().unwrap_or_default());
        let bad_selector = |error| Failure::of_input(error, "Give -l a selector like team=ads");
        let mut jobs = Vec::new();
        for collection in collections(api).await? {
            let mut listing = api.pages(&collection.within(namespace), query);
            while let Some(page) = listing.next().await.map_err(bad_selector)? {
                jobs.extend(
                    page.iter()
                        .filter_map(|object| Job::under(object, operators)),
                );
            }
        }
        Ok(jobs)
    }

    /// The jobs that `names` mean, each a [`JobName`]; without any, all that the selector finds.
    pub async fn named(&self, api: &Api, names: &[String]) -> Result<Vec<Job>> {
        let own = self.namespace(api);
        let operators = readable_operators(api).await?;
        let asked: Vec<_> = names
            .iter()
            .map(|name| JobName::from(name.as_str()))
            .collect();
        let namespaces = asked
            .iter()
            .map(|name| name.namespace.filter(|_| !own.is_empty()).unwrap_or(own));
        let mut all = Vec::new();
        for namespace in namespaces
            .chain(names.is_empty().then_some(own))
            .collect::<BTreeSet<_>>()
        {
            all.extend(self.within(api, namespace, &operators).await?);
        }
        let mut jobs = asked
            .iter()
            .map(|name| name.among(&all, own).cloned())
            .collect::<Result<Vec<_>>>()?;
        if names.is_empty() {
            let is_meant =
                |job: &&Job| job.role != Role::SessionCluster && !job.is_retired(all.iter());
            jobs.extend(all.iter().filter(is_meant).cloned());
        }
        if jobs.is_empty() {
            return Err(Failure::cannot("no job has these labels", LIST_THEM));
        }
        jobs.sort_by(|left, right| left.address.cmp(&right.address));
        jobs.dedup_by(|left, right| left.uid == right.uid);
        with_clusters(api, jobs, &operators).await
    }
}

/// A job as people type it: `name`, `kind/name`, or `namespace/name` as we print it.
pub struct JobName<'a> {
    pub namespace: Option<&'a str>,
    kind: Option<Kind>,
    pub name: &'a str,
}

impl<'a> From<&'a str> for JobName<'a> {
    fn from(word: &'a str) -> Self {
        let Some((first, name)) = word.split_once('/') else {
            return Self {
                namespace: None,
                kind: None,
                name: word,
            };
        };
        let kind = first.split('.').next().and_then(Kind::spelled);
        Self {
            namespace: kind.is_none().then_some(first),
            kind,
            name,
        }
    }
}

impl JobName<'_> {
    /// `namespace/name`, by which runs know the job.
    pub fn subject(&self, api: &Api) -> String {
        format!(
            "{}/{}",
            self.namespace.unwrap_or(api.default_namespace()),
            self.name
        )
    }

    /// The live colour that it means. An empty `own` namespace stands for all.
    pub fn among<'j>(&self, jobs: &'j [Job], own: &str) -> Result<&'j Job> {
        let namespace = self.namespace.unwrap_or(own);
        let is_meant = |job: &&Job| {
            [job.name(), &job.address.name].contains(&self.name)
                && self.kind.is_none_or(|kind| kind == job.kind)
                && ["", &job.address.namespace].contains(&namespace)
                && !job.is_retired(jobs.iter())
        };
        match jobs.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] if namespace.is_empty() => Err(Failure::cannot(
                format!("there is no job {} in any namespace", self.name),
                LIST_THEM,
            )),
            [] => Err(Failure::cannot(
                format!("there is no job {} in the namespace {namespace}", self.name),
                LIST_THEM,
            )),
            ref several => {
                let names: Vec<_> = several
                    .iter()
                    .map(|job| format!("{} {}", job.kind, job.id()))
                    .collect();
                Err(Failure::cannot(
                    format!("{} could be {}", self.name, names.join(" or ")),
                    "Write KIND/NAME, and pass -n.",
                ))
            }
        }
    }
}

/// A selector may have left out the clusters, from which session jobs have their address and settings.
async fn with_clusters(api: &Api, mut jobs: Vec<Job>, operators: &[Operator]) -> Result<Vec<Job>> {
    let count = jobs.len();
    for cluster in jobs.iter().filter_map(Job::host).collect::<BTreeSet<_>>() {
        jobs.extend(
            api.get(&cluster)
                .await?
                .and_then(|cluster| Job::under(&cluster, operators)),
        );
    }
    link_session_jobs(&mut jobs);
    jobs.truncate(count);
    Ok(jobs)
}
