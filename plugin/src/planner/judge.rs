//! Gets the verdict on one CRD and its stored objects: from the webhook if one is installed, else in this process.

use std::collections::{BTreeMap, BTreeSet};

use flink_api::{Api, Query};
use flink_engine::convert::Route;
use flink_engine::crd::Crd;
use flink_engine::family;
use flink_engine::family::{Job, Operator};
use flink_engine::object::{Object, set};
use flink_engine::report::{Finding, Findings, Severity, Verdict, WayBack, rules, with_objects};
use flink_engine::rules::Rules;
use flink_engine::verdict::wire::{Answer, Question};
use flink_engine::verdict::{self, Means};
use serde_json::{Value, json};

use super::views;
use crate::cluster::observe;
use crate::cluster::survey::compile;
use crate::failure::Result;
use crate::ui;
use crate::webhook::Webhook;

/// Keeps a question well below the webhook's limit on memory.
const BATCH_BYTES: usize = 2 << 20;

pub struct Judge<'a> {
    pub api: &'a Api,
    pub webhook: Option<&'a Webhook>,
    pub rules: &'a Rules,
    pub means: Means,
    pub operators: &'a [Operator],
    /// For jobs whose spec must get one, and whose Flink can't be asked.
    pub flink_version: Option<&'a str>,
    /// By UID, those that a plan has found already.
    pub flink_versions: &'a BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub way_back: WayBack,
    pub route: Option<Route>,
    /// Whether the webhook's own rules have the route.
    pub is_served: bool,
    pub objects: usize,
    /// As `namespace/name`.
    pub converted: BTreeSet<String>,
    pub flink_versions: BTreeMap<String, String>,
    pub jobs: Vec<Job>,
}

struct Pair<'a> {
    sources: [&'a Value; 2],
    old: Crd,
    new: Crd,
}

impl<'a> Pair<'a> {
    fn new(old: &'a Value, new: &'a Value) -> Result<Self> {
        Ok(Self {
            sources: [old, new],
            old: compile(old)?,
            new: compile(new)?,
        })
    }
}

impl Judge<'_> {
    async fn ask(&self, pair: &Pair<'_>, objects: Option<Vec<Value>>) -> Result<Answer> {
        let objects_only = objects.is_some();
        let judge_here = |objects| {
            let judge = verdict::Judge::new(&pair.old, &pair.new, self.rules, self.means);
            Answer::of(&judge, objects, objects_only)
        };
        let Some(webhook) = self.webhook else {
            return Ok(judge_here(objects));
        };
        let [old, new] = pair.sources.map(|crd| json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": trimmed(crd), "spec": crd["spec"], "status": crd["status"]}));
        let rules = Some(self.rules.source.clone()).filter(|source| !source.is_empty());
        let question = Question {
            old,
            new,
            objects,
            objects_only,
            rules,
            means: self.means,
        };
        let answer = webhook.ask(&question).await?;
        let Some(cause) = answer.cut_short else {
            return Ok(answer);
        };
        if !objects_only {
            ui::note(&format!(
                "{} is judged in this process: in the webhook, {cause}.",
                pair.new.name
            ));
        }
        Ok(Answer {
            serves_route: answer.serves_route,
            ..judge_here(question.objects)
        })
    }

    /// Judges the change from `old` to `new`. Objects are read through `live`, which differs from `old` mid-conversion.
    pub async fn judge(&self, live: &Crd, old: &Value, new: &Value) -> Result<Judgement> {
        let pair = Pair::new(old, new)?;
        let Answer {
            mut report,
            route,
            serves_route,
            ..
        } = self.ask(&pair, None).await?;
        let mut judgement = Judgement {
            way_back: report.rollback,
            route,
            is_served: serves_route,
            ..Judgement::default()
        };
        let mut actual = self.examine(live, &pair, &mut judgement).await?;
        if judgement.objects > 0
            && (report.verdict != Verdict::Compatible || judgement.route.is_some())
        {
            actual.extend(self.other_views(live, &pair).await?);
        }
        // What the webhook does to the objects has just been looked at.
        for finding in report
            .findings
            .iter_mut()
            .filter(|it| it.is(&rules::CONVERSION_DROPPED))
        {
            finding.severity = Severity::Warning;
        }
        judgement.findings = with_objects(report.findings, actual.into(), judgement.objects);
        for finding in judgement
            .findings
            .iter_mut()
            .filter(|it| family::is_about_flink_version(it))
        {
            "Its Flink can't be asked, so pass --flink-version.".clone_into(&mut finding.fix);
        }
        Ok(judgement)
    }

    /// Only what that change does to the objects as they are now.
    pub async fn harms(&self, live: &Crd, old: &Value, new: &Value) -> Result<Vec<Finding>> {
        let pair = Pair::new(old, new)?;
        let route = self.rules.route(
            &pair.old,
            &pair.new,
            self.means.with_operator,
            self.means.relabels,
        );
        let mut found = self
            .examine(
                live,
                &pair,
                &mut Judgement {
                    route,
                    ..Judgement::default()
                },
            )
            .await?;
        found.extend(self.other_views(live, &pair).await?);
        Ok(found.into())
    }

    async fn other_views(&self, live: &Crd, pair: &Pair<'_>) -> Result<Vec<Finding>> {
        let judge = verdict::Judge::new(&pair.old, &pair.new, self.rules, self.means);
        let mut found = views::losses(self.api, live, [&pair.old, &pair.new], &judge).await?;
        if judge.route().is_none() {
            found.extend(views::lost_conversion(self.api, &pair.old, &pair.new).await?);
        }
        Ok(found)
    }

    async fn examine(
        &self,
        live: &Crd,
        pair: &Pair<'_>,
        judgement: &mut Judgement,
    ) -> Result<Findings> {
        let mut actual = Findings::default();
        let version = judgement
            .route
            .as_ref()
            .map(|route| route.from_version.as_str());
        let Some(version) = version.or(pair.old.version_to_read()) else {
            return Ok(actual);
        };
        let Some(address) = live.objects_at(version).or_else(|| live.objects()) else {
            return Ok(actual);
        };
        let read_as = live.api_version(version);
        let mut listing = self.api.pages(&address, Query::ALL).served();
        while let Some(mut page) = listing.next().await? {
            judgement.objects += page.len();
            for object in &mut page {
                let job = Job::under(object, self.operators);
                if let Some(job) = job
                    .as_ref()
                    .filter(|_| family::lacks_flink_version(object, &pair.new))
                    && let Some(version) = self.flink_version(job).await?
                {
                    set(object, &["spec", "flinkVersion"], version.as_str());
                    judgement.flink_versions.insert(job.uid.clone(), version);
                    judgement.converted.insert(job.id());
                }
                judgement.jobs.extend(job);
                object["apiVersion"] = read_as.as_str().into();
                object["metadata"] = trimmed(object);
            }
            for batch in self.batches(page) {
                let answer = self.ask(pair, Some(batch)).await?;
                // The defaults of the CRD that it was widened for have never been in force.
                let is_real = |finding: &Finding| !(live.is_wide && finding.is(&rules::CHANGED));
                actual.extend(answer.report.findings.into_iter().filter(is_real));
                judgement.converted.extend(answer.converted);
            }
        }
        Ok(actual)
    }

    fn batches(&self, page: Vec<Value>) -> Vec<Vec<Value>> {
        let (mut batches, mut bytes) = (Vec::new(), BATCH_BYTES);
        for object in page {
            bytes += self.webhook.map_or(0, |_| object.to_string().len());
            if bytes >= BATCH_BYTES {
                batches.push(Vec::new());
                bytes = 0;
            }
            batches
                .last_mut()
                .into_iter()
                .zip([object])
                .for_each(|(batch, object)| batch.push(object));
        }
        batches
    }

    /// From the running Flink, else from the user; never a guess.
    async fn flink_version(&self, job: &Job) -> Result<Option<String>> {
        if let Some(known) = self.flink_versions.get(&job.uid) {
            return Ok(Some(known.clone()));
        }
        let told = observe::decide(self.api, |seen| job.flink(seen).version()).await?;
        Ok(told.or(self.flink_version.map(str::to_owned)))
    }
}

/// Metadata without the two bulky parts, of which a verdict needs only the managers' versions.
fn trimmed(object: &Value) -> Value {
    let fields = object["metadata"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "managedFields");
    let mut metadata: Value = fields
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let managers = object
        .list(&["metadata", "managedFields"])
        .iter()
        .map(|entry| json!({"apiVersion": entry["apiVersion"], "fieldsV1": {".": {}}}));
    metadata["managedFields"] = managers.collect();
    if flink_engine::crd::is_crd(object) {
        flink_engine::object::remove(
            &mut metadata,
            &["annotations", flink_engine::names::LAST_APPLIED],
        );
    }
    metadata
}
