//! The record of a run, from which any machine can finish or undo it.
//!
//! A run has a small head that says where it stands, a plan and backups that never change, and notes on its jobs.

pub mod converting;
pub mod debts;
pub mod lease;
pub mod store;

use std::cell::RefCell;
use std::collections::BTreeMap;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::names;
use flink_engine::notes::Notes;
use flink_engine::object::Object;
use flink_engine::plan::{Plan, Stored};
use flink_engine::run::{AllNotes, Head, Run, RunKind, RunState};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::lease::Lock;
use self::store::secrets;
use crate::failure::{Failure, Result};
use crate::wait;
const PART: &str = "kubectl-flink.dev/part";
const JOBS_PER_SHARD: usize = 200;
const RUNS_KEPT: usize = 20;

/// How long a run may take to write its head, after its first part.
const BEGINNING: SignedDuration = SignedDuration::from_hours(1);

/// The head of a run that begins now.
pub fn new_head(kind: RunKind, title: String, request: String) -> Head {
    Head {
        kind,
        title,
        request,
        started: wait::now(),
        attempt: wait::random_name(),
        records_debts: true,
        ..Head::default()
    }
}

/// All that is recorded of a run but its backup.
pub struct Recorded {
    pub head: Head,
    pub plan: Plan,
    pub notes: AllNotes,
}

impl Recorded {
    pub async fn of(api: &Api, head: &Head) -> Result<Self> {
        Ok(Self {
            head: head.clone(),
            plan: plan(api, head.id).await?,
            notes: notes(api, head.id).await?,
        })
    }

    pub fn run(&self) -> Run<'_> {
        Run {
            plan: &self.plan,
            head: &self.head,
            notes: &self.notes,
        }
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

pub async fn plan(api: &Api, id: u64) -> Result<Plan> {
    let stored = store::get(api, &format!("run-{id}-plan")).await?;
    let gone = || {
        Failure::cannot(
            format!("the plan of run {id} is gone"),
            format!("Close it with: kubectl flink abandon {id}"),
        )
    };
    stored.map(|Stored(plan)| plan).ok_or_else(gone)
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
        lease: &Lock,
        mut head: Head,
        plan: &Plan,
        collections: &[Address],
    ) -> Result<Self> {
        let api = &lease.api;
        let earlier = heads(api).await?;
        prune(api, &earlier, head.is_of_installation()).await?;
        head.id = claim_number(api, earlier.last().map_or(1, |last| last.id + 1)).await?;
        head.owner.clone_from(&lease.holder);
        head.digest = plan.digest();
        head.steps = plan.steps.len();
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
    pub async fn open(lease: &Lock, id: u64) -> Result<Self> {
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

    /// Closes the runs whose work this one has taken over.
    pub async fn supersede(&self, own: &Head) -> Result<()> {
        let earlier = if own.replaces.is_some() {
            heads(&self.api).await?
        } else {
            Vec::new()
        };
        for earlier in earlier {
            let Some(state) = own.supersedes(&earlier) else {
                continue;
            };
            let head = Head {
                state,
                owner: own.owner.clone(),
                ..earlier
            };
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

    /// Records that all steps are done.
    pub async fn finish(&self) -> Result<()> {
        self.supersede(&Head {
            state: RunState::Done,
            ..self.head()
        })
        .await?;
        self.update(|head| (head.step, head.state) = (head.steps, RunState::Done))
            .await
    }

    /// Shows the run, as it is recorded now, to a decision.
    pub fn view<T>(&self, plan: &Plan, decide: impl FnOnce(Run<'_>) -> T) -> T {
        decide(Run {
            plan,
            head: &self.head.borrow(),
            notes: &self.notes.borrow(),
        })
    }

    pub fn notes(&self, job: usize) -> Notes {
        self.notes.borrow().get(&job).cloned().unwrap_or_default()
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

/// The first number from `first` on that no other run has taken. Runs of other jobs begin meanwhile.
async fn claim_number(api: &Api, first: u64) -> Result<u64> {
    let mut id = first;
    loop {
        let claim = store::small(&format!("run-{id}-plan"), &labels(id, "plan"), &(), None);
        match api.create(&secrets(), &claim).await {
            Err(error) if error.is_conflict() => id += 1,
            claimed => return Ok(claimed.map(|_| id)?),
        }
    }
}

/// Deletes old runs, and the parts of a run that was killed before it had a head. Unless we are
/// `alone`, such a run may be beginning.
async fn prune(api: &Api, heads: &[Head], alone: bool) -> Result<()> {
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
    let may_be_beginning = |part: &Value| {
        let created = part
            .text(&["metadata", "creationTimestamp"])
            .parse::<Timestamp>();
        let is_recent =
            created.is_ok_and(|created| Timestamp::now().duration_since(created) < BEGINNING);
        is_recent
            && heads
                .iter()
                .all(|head| head.id.to_string() != part.label(names::RUN))
    };
    parts.retain(|part| alone || !may_be_beginning(part));
    parts.sort_by_key(|part| part.label(PART) != "head");
    for part in parts
        .iter()
        .filter(|part| !kept.iter().any(|id| id == part.label(names::RUN)))
    {
        api.delete(&secrets().named(part.name())).await?;
    }
    Ok(())
}
