//! Which jobs a command line means.

use std::collections::BTreeSet;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::family::{Job, Kind, Operator, Role, link_session_jobs};
use flink_engine::names;
use flink_engine::object::Object;
use serde_json::Value;

use crate::cluster::discovery;
use crate::failure::{Failure, Result};

#[derive(Clone, Default, clap::Args)]
pub struct Scope {
    /// Look in all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only jobs with these labels, such as team=ads
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

/// A job with the name that users know it by, which a rollout or a blue/green parent keeps across objects.
pub struct Found {
    pub job: Job,
    pub name: String,
    pub is_retired: bool,
}

/// Whoever may only see a namespace of jobs gets on without the operators' defaults.
async fn readable_operators(api: &Api) -> Result<Vec<Operator>> {
    match api.operators().await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        operators => Ok(operators?),
    }
}

fn found(object: &Value, operators: &[Operator]) -> Option<Found> {
    let job = Job::under(object, operators)?;
    let name = [
        object.annotation(names::JOB),
        job.parent.as_deref().unwrap_or_default(),
        object.name(),
    ]
    .into_iter()
    .find(|it| !it.is_empty())?;
    Some(Found {
        name: name.to_owned(),
        is_retired: !object.annotation(names::RETIRED).is_empty(),
        job,
    })
}

impl Scope {
    fn namespace<'a>(&self, api: &'a Api) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            api.default_namespace()
        }
    }

    /// Every job in scope, with no more settings than its spec has.
    pub async fn all(&self, api: &Api) -> Result<Vec<Found>> {
        self.within(api, self.namespace(api), &[]).await
    }

    async fn within(
        &self,
        api: &Api,
        namespace: &str,
        operators: &[Operator],
    ) -> Result<Vec<Found>> {
        let mut all = Vec::new();
        for kind in Kind::ALL {
            let Some(version) = discovery::preferred(api, kind.family().group()).await? else {
                continue;
            };
            let mut listing = api.pages(
                &Address::new(&version, &kind.plural()).within(namespace),
                Query::labelled(self.selector.as_deref().unwrap_or_default()),
            );
            while let Some(page) = listing
                .next()
                .await
                .map_err(|it| Failure::of_input(it, "Give -l a selector like team=ads"))?
            {
                all.extend(page.iter().filter_map(|object| found(object, operators)));
            }
        }
        Ok(all)
    }

    /// The job of `object`, with its effective settings.
    pub async fn one(&self, api: &Api, object: &Value) -> Result<Job> {
        let operators = readable_operators(api).await?;
        let mut jobs = with_clusters(
            api,
            Vec::from_iter(Job::under(object, &operators)),
            &operators,
        )
        .await?;
        let mut job = jobs
            .pop()
            .ok_or_else(|| Failure::failed(format!("{} is not a job", object.title())))?;
        super::confirm(api, &mut job).await?;
        Ok(job)
    }

    /// The jobs that `names` mean, each a [`JobName`]; without any, all that the selector finds.
    pub async fn named(&self, api: &Api, names: &[String]) -> Result<Vec<Job>> {
        let own = self.namespace(api);
        let operators = readable_operators(api).await?;
        let asked = names.iter().map(|it| {
            JobName::from(it.as_str())
                .namespace
                .filter(|_| !own.is_empty())
                .unwrap_or(own)
        });
        let mut all = Vec::new();
        for namespace in asked
            .chain(names.is_empty().then_some(own))
            .collect::<BTreeSet<_>>()
        {
            all.extend(self.within(api, namespace, &operators).await?);
        }
        all.retain(|it| !it.is_retired);
        let mut jobs = Vec::new();
        for name in names {
            let asked = JobName::from(name.as_str());
            let matching: Vec<_> = all
                .iter()
                .filter(|it| asked.means(&it.job, &it.name, own))
                .map(|it| &it.job)
                .collect();
            let place = match asked.namespace.unwrap_or(own) {
                "" => "any namespace".to_owned(),
                namespace => format!("the namespace {namespace}"),
            };
            match matching[..] {
                [only] => jobs.push(only.clone()),
                [] => {
                    return Err(Failure::cannot(
                        format!("there is no job {} in {place}", asked.name),
                        "List the jobs with: kubectl flink status -A",
                    ));
                }
                _ => {
                    let names: Vec<_> = matching
                        .iter()
                        .map(|job| format!("{} {}", job.kind, job.id()))
                        .collect();
                    return Err(Failure::cannot(
                        format!("{name} could be {}", names.join(" or ")),
                        "Write KIND/NAME, and pass -n.",
                    ));
                }
            }
        }
        if names.is_empty() {
            jobs = all
                .into_iter()
                .map(|it| it.job)
                .filter(|job| job.role != Role::SessionCluster)
                .collect();
        }
        if jobs.is_empty() {
            return Err(Failure::cannot(
                "no job has these labels",
                "List the jobs with: kubectl flink status -A",
            ));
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
        let resource = first.split('.').next().unwrap_or_default().to_lowercase();
        let kind = Kind::ALL.into_iter().find(|kind| {
            let short = match kind {
                Kind::FlinkDeployment => "flinkdep",
                Kind::FlinkSessionJob => "sessionjob",
                Kind::FlinkCluster => "fc",
            };
            [short, &kind.plural(), kind.plural().trim_end_matches('s')]
                .contains(&resource.as_str())
        });
        Self {
            namespace: kind.is_none().then_some(first),
            kind,
            name,
        }
    }
}

impl JobName<'_> {
    /// Whether it means `job`, which users may know by another name. An empty `namespace` stands for all.
    pub fn means(&self, job: &Job, known_as: &str, namespace: &str) -> bool {
        [known_as, &job.address.name].contains(&self.name)
            && self.kind.is_none_or(|kind| kind == job.kind)
            && ["", &job.address.namespace].contains(&self.namespace.unwrap_or(namespace))
    }
}

/// A selector may have left out the clusters, from which session jobs have their address and settings.
async fn with_clusters(api: &Api, mut jobs: Vec<Job>, operators: &[Operator]) -> Result<Vec<Job>> {
    let count = jobs.len();
    let of_session_job = |job: &Job| Address {
        plural: Kind::FlinkDeployment.plural(),
        ..job.address.clone().named(job.cluster())
    };
    let clusters: BTreeSet<_> = jobs
        .iter()
        .filter(|job| job.kind == Kind::FlinkSessionJob)
        .map(of_session_job)
        .collect();
    for cluster in clusters {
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
