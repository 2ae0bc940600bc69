//! The record of a run, from which any machine can finish or undo it.
//!
//! A run has a small head that says where it stands, a plan and backups that never change, and notes on its jobs.

pub mod converting;
pub mod lease;
pub mod store;

use std::cell::RefCell;
use std::collections::BTreeMap;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::plan::aftermath::Sighting;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::lease::Lease;
use self::store::secrets;
use crate::failure::{Failure, Result};
use crate::jobs::Event;
use crate::wait;

const PART: &str = "kubectl-flink.dev/part";
const JOBS_PER_SHARD: usize = 200;
const RUNS_KEPT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Upgrade,
    Rollback,
    Retire,
    Rollout,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Running, or interrupted.
    Unfinished,
    /// Held, for a GitOps sync or a promotion.
    Waiting,
    /// A rollout on its way back.
    Aborting,
    Done,
    Failed,
    RolledBack,
    /// A later run took over what it had left.
    Replaced,
    /// The user has closed it as it stood.
    Abandoned,
}

impl State {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unfinished | Self::Waiting | Self::Aborting)
    }
}

/// The name that JSON gives a kind or a state.
pub fn word(value: impl Serialize) -> String {
    json!(value).text(&[]).to_owned()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    pub id: u64,
    pub kind: Kind,
    /// The job of a rollout, as `namespace/name`.
    pub subject: String,
    pub title: String,
    /// Tells whether a command line asks for the same thing.
    pub request: String,
    /// The digest of the plan.
    pub digest: String,
    /// Milliseconds since 1970.
    pub started: i64,
    pub state: State,
    /// The step that runs, or runs next.
    pub step: usize,
    pub steps: usize,
    /// Whether it has got past the steps that change nothing.
    pub has_written: bool,
    /// Why it failed.
    pub error: String,
    /// Makes its requests to Flink its own.
    pub attempt: String,
    /// The only holder of the Lease who may write this head.
    pub owner: String,
    /// How many parts its backup has. The first release did not count them.
    #[serde(default)]
    pub backup_pages: Option<usize>,
    /// The run that it undoes or takes over, which stays as it is until this one writes.
    #[serde(default)]
    pub replaces: Option<u64>,
}

impl Head {
    pub fn standing(&self) -> String {
        format!(
            "Run {} ({}) stands at step {} of {}.",
            self.id,
            self.title,
            self.step + 1,
            self.steps
        )
    }

    pub fn new(kind: Kind, title: String, request: String) -> Self {
        let [subject, digest, error, owner] = Default::default();
        let (started, attempt) = (wait::now(), wait::random_name());
        Self {
            id: 0,
            kind,
            subject,
            title,
            request,
            digest,
            started,
            state: State::Unfinished,
            step: 0,
            steps: 0,
            has_written: false,
            error,
            attempt,
            owner,
            backup_pages: None,
            replaces: None,
        }
    }
}

/// What happened to one job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notes {
    /// `namespace/name`.
    pub job: String,
    /// How it was before the run changed anything.
    pub baseline: Option<Sighting>,
    pub saved: Option<Event>,
    /// Set before the stop is asked for.
    pub is_stopping: bool,
    pub stopped: Option<Event>,
    pub restored: Option<Event>,
}

impl Notes {
    /// In seconds.
    pub fn downtime(&self) -> Option<f64> {
        Some((self.restored.as_ref()?.at - self.stopped.as_ref()?.at).max(0) as f64 / 1000.0)
    }
}

fn labels(id: u64, part: &str) -> Value {
    json!({names::RUN: id.to_string(), PART: part})
}

async fn parts(api: &Api, id: u64, part: &str) -> Result<Vec<Value>> {
    Ok(api
        .list(
            &secrets(),
            Query::labelled(&format!("{}={id},{PART}={part}", names::RUN)),
        )
        .await?)
}

/// All runs, oldest first.
pub async fn heads(api: &Api) -> Result<Vec<Head>> {
    let secrets = api
        .list(&secrets(), Query::labelled(&format!("{PART}=head")))
        .await?;
    let mut heads = secrets
        .iter()
        .map(store::value_of)
        .collect::<Result<Vec<Head>>>()?;
    heads.sort_by_key(|head| head.id);
    Ok(heads)
}

pub async fn plan<T: DeserializeOwned>(api: &Api, id: u64) -> Result<T> {
    let plan = store::get(api, &format!("run-{id}-plan")).await?;
    plan.ok_or_else(|| {
        Failure::cannot(
            format!("the plan of run {id} is gone"),
            format!("Delete the Secrets with the label {}={id}.", names::RUN),
        )
    })
}

pub async fn notes(api: &Api, id: u64) -> Result<BTreeMap<usize, Notes>> {
    let shards = parts(api, id, "notes").await?;
    Ok(shards
        .iter()
        .map(store::value_of::<BTreeMap<_, _>>)
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// The objects that were backed up before a run wrote anything, page by page.
pub struct Backup<'a> {
    api: &'a Api,
    head: &'a Head,
    page: usize,
}

impl<'a> Backup<'a> {
    pub fn of(api: &'a Api, head: &'a Head) -> Self {
        Self { api, head, page: 0 }
    }

    fn name(&self, page: usize) -> String {
        format!("run-{}-backup-{page}", self.head.id)
    }

    fn lacks(&self, page: usize) -> Failure {
        let message = format!(
            "the backup of run {} is not whole: the Secret {}/{} is gone",
            self.head.id,
            names::NAMESPACE,
            self.name(page)
        );
        Failure::cannot(message, "Restore it from a backup of the cluster.")
    }

    /// What is missing of it, if anything.
    pub async fn gap(&self) -> Result<Option<Failure>> {
        let selector = format!("{}={},{PART}=backup", names::RUN, self.head.id);
        let parts = self
            .api
            .list(&secrets(), Query::labelled(&selector).metadata())
            .await?;
        let is_missing = |page: &usize| parts.iter().all(|part| part.name() != self.name(*page));
        Ok((0..self.head.backup_pages.unwrap_or(0))
            .find(is_missing)
            .map(|page| self.lacks(page)))
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        let page = store::get(self.api, &self.name(self.page)).await?;
        if page.is_none()
            && self
                .head
                .backup_pages
                .is_some_and(|pages| self.page < pages)
        {
            return Err(self.lacks(self.page));
        }
        self.page += 1;
        Ok(page)
    }
}

/// A journal that we may write, since we hold the lock.
pub struct Journal {
    pub api: Api,
    head: RefCell<Head>,
    notes: RefCell<BTreeMap<usize, Notes>>,
    writing: tokio::sync::Mutex<()>,
}

impl Journal {
    /// Records a new run with a backup of `collections`. Its head comes last, so a run that has one is whole.
    pub async fn begin(
        lease: &Lease,
        mut head: Head,
        plan: &impl Serialize,
        collections: &[Address],
    ) -> Result<Self> {
        let api = &lease.api;
        let earlier = heads(api).await?;
        prune(api, &earlier).await?;
        (head.id, head.owner) = (
            earlier.last().map_or(1, |last| last.id + 1),
            lease.holder.clone(),
        );
        store::put(
            api,
            &format!("run-{}-plan", head.id),
            &labels(head.id, "plan"),
            plan,
        )
        .await?;
        let mut pages = 0;
        for collection in collections {
            let mut listing = api.pages(collection, Query::ALL).served();
            while let Some(page) = listing.next().await? {
                if page.is_empty() {
                    continue;
                }
                store::put(
                    api,
                    &format!("run-{}-backup-{pages}", head.id),
                    &labels(head.id, "backup"),
                    &page,
                )
                .await?;
                pages += 1;
            }
        }
        head.backup_pages = Some(pages);
        api.create(
            &secrets(),
            &store::small(
                &format!("run-{}", head.id),
                &labels(head.id, "head"),
                &head,
                None,
            ),
        )
        .await?;
        Ok(Self {
            api: api.clone(),
            head: head.into(),
            notes: RefCell::default(),
            writing: Default::default(),
        })
    }

    /// Takes a run over from whoever wrote it last.
    pub async fn open(lease: &Lease, id: u64) -> Result<Self> {
        let api = &lease.api;
        let head = heads(api)
            .await?
            .into_iter()
            .find(|head| head.id == id)
            .ok_or_else(|| Failure::failed(format!("run {id} is gone")))?;
        let journal = Self {
            api: api.clone(),
            head: head.into(),
            notes: notes(api, id).await?.into(),
            writing: Default::default(),
        };
        journal
            .update(|head| head.owner.clone_from(&lease.holder))
            .await?;
        Ok(journal)
    }

    pub fn head(&self) -> Head {
        self.head.borrow().clone()
    }

    /// Changes the head by compare-and-swap, unless another run has taken it over.
    pub async fn update(&self, change: impl FnOnce(&mut Head)) -> Result<()> {
        let (was, mut head) = (self.head(), self.head());
        change(&mut head);
        let (name, mut is_ours) = (format!("run-{}", head.id), false);
        let write = |live: Option<&Value>| {
            is_ours = store::value_of::<Head>(live?)
                .is_ok_and(|live| live.owner == was.owner || live.owner == head.owner);
            is_ours.then(|| store::small(&name, &labels(head.id, "head"), &head, live))
        };
        self.api.update(&secrets().named(&name), write).await?;
        if !is_ours {
            return Err(Failure::cannot(
                format!("another process has taken over run {}", head.id),
                "Watch it with: kubectl flink status -w",
            ));
        }
        self.head.replace(head);
        Ok(())
    }

    /// Closes the runs whose work this one has taken over. Until now, they were all that knew what is down.
    pub async fn close_earlier(&self) -> Result<()> {
        let own = self.head();
        let Some(replaced) = own.replaces else {
            return Ok(());
        };
        let is_taken_over = |head: &Head| {
            head.id == replaced
                || (head.id < own.id && head.kind != Kind::Rollout && head.state.is_open())
        };
        for mut head in heads(&self.api).await?.into_iter().filter(is_taken_over) {
            head.state = if own.kind == Kind::Rollback {
                State::RolledBack
            } else {
                State::Replaced
            };
            head.owner.clone_from(&own.owner);
            let name = format!("run-{}", head.id);
            let write = |live: Option<&Value>| {
                Some(store::small(
                    &name,
                    &labels(head.id, "head"),
                    &head,
                    Some(live?),
                ))
            };
            self.api.update(&secrets().named(&name), write).await?;
        }
        Ok(())
    }

    pub fn notes(&self, job: usize) -> Notes {
        self.notes.borrow().get(&job).cloned().unwrap_or_default()
    }

    pub async fn note(
        &self,
        job: usize,
        name: String,
        change: impl FnOnce(&mut Notes),
    ) -> Result<()> {
        let mut notes = Notes {
            job: name,
            ..self.notes(job)
        };
        change(&mut notes);
        self.note_all(vec![(job, notes)]).await
    }

    /// Notes count as taken only once they are stored.
    pub async fn note_all(&self, changed: Vec<(usize, Notes)>) -> Result<()> {
        let (_writing, id) = (self.writing.lock().await, self.head.borrow().id);
        for changed in
            changed.chunk_by(|left, right| left.0 / JOBS_PER_SHARD == right.0 / JOBS_PER_SHARD)
        {
            let shard = changed[0].0 / JOBS_PER_SHARD;
            let known = self
                .notes
                .borrow()
                .range(shard * JOBS_PER_SHARD..(shard + 1) * JOBS_PER_SHARD)
                .map(|(job, it)| (*job, it.clone()))
                .collect::<Vec<_>>();
            let whole: BTreeMap<_, _> = known.into_iter().chain(changed.iter().cloned()).collect();
            store::put(
                &self.api,
                &format!("run-{id}-notes-{shard}"),
                &labels(id, "notes"),
                &whole,
            )
            .await?;
            self.notes.borrow_mut().extend(whole);
        }
        Ok(())
    }
}

/// Deletes old runs, and the parts of a run that was killed before it had a head.
async fn prune(api: &Api, heads: &[Head]) -> Result<()> {
    let is_latest = |head: &Head| {
        head.has_written
            && !heads.iter().any(|later| {
                later.id > head.id && later.has_written && later.subject == head.subject
            })
    };
    let is_kept = |(age, head): &(usize, &Head)| {
        *age + 1 < RUNS_KEPT || head.state.is_open() || is_latest(head)
    };
    let kept: Vec<_> = heads
        .iter()
        .rev()
        .enumerate()
        .filter(is_kept)
        .map(|(_, head)| head.id.to_string())
        .collect();
    let mut parts = api
        .list(&secrets(), Query::labelled(names::RUN).metadata())
        .await?;
    parts.sort_by_key(|part| part.label(PART) != "head");
    for part in parts
        .iter()
        .filter(|part| !kept.iter().any(|id| id == part.label(names::RUN)))
    {
        api.delete(&secrets().named(part.name())).await?;
    }
    Ok(())
}
