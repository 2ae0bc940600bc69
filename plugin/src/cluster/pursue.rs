//! The one loop by which anything is done to a job: observe, ask the engine, record, act.

use std::cell::Cell;
use std::time::{Duration, Instant};

use flink_api::Api;
use flink_engine::notes::{Note, Notes};
use flink_engine::observe::flink::SavepointRequest;
use flink_engine::observe::{Action, Next, Removal, Reply};
use flink_engine::run::Pursuit;
use serde_json::{Value, json};

use crate::cluster::observe;
use crate::failure::Result;
use crate::{ui, wait};

/// How often a log is told what is being waited for.
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// Sees pursuits through.
pub struct Pursuer {
    api: Api,
    patience: Duration,
    /// What one pursuit has learnt for the next.
    lacks_snapshots: Cell<bool>,
}

impl Pursuer {
    pub fn new(api: Api, patience: Duration) -> Self {
        Self {
            api,
            patience,
            lacks_snapshots: Cell::new(false),
        }
    }

    /// Goes on until the goal is reached or given up. `keep` stores the notes with each new one.
    pub async fn pursue(
        &self,
        name: &str,
        pursuit: &mut Pursuit<'_>,
        keep: impl AsyncFn(Notes, &Note) -> Result<()>,
    ) -> Result<()> {
        let mut pace = Waiting::new(name);
        loop {
            *pursuit.lacks_snapshots() |= self.lacks_snapshots.get();
            let reason = match self.turn(pursuit, &keep).await {
                Ok(Turn::Reached) => return Ok(()),
                Ok(Turn::Acted) => {
                    pace.begin_anew();
                    continue;
                }
                Ok(Turn::Waits(reason)) => {
                    pace.outage = None;
                    reason
                }
                Err(failure) if failure.is_passing() => {
                    if pace.outage.get_or_insert_with(Instant::now).elapsed()
                        > self.patience.max(wait::OUTAGE)
                    {
                        return Err(failure.holding());
                    }
                    failure.message
                }
                Err(failure) => return Err(failure),
            };
            self.lacks_snapshots
                .set(self.lacks_snapshots.get() || *pursuit.lacks_snapshots());
            pace.pause(pursuit.notes(), &reason).await;
        }
    }

    async fn turn(
        &self,
        pursuit: &mut Pursuit<'_>,
        keep: &impl AsyncFn(Notes, &Note) -> Result<()>,
    ) -> Result<Turn> {
        let actions = match observe::look(&self.api, |seen| pursuit.next(seen)).await? {
            Ok(()) => return Ok(Turn::Reached),
            Err(Next::Fail(fault)) => return Err(fault.into()),
            Err(Next::Wait(reason)) => return Ok(Turn::Waits(reason)),
            Err(Next::Ask(_)) => Vec::new(),
            Err(Next::Do(actions)) => actions,
        };
        for action in &actions {
            if let Action::Record(note) = action {
                let mut notes = pursuit.notes().clone();
                notes.add(note.clone());
                keep(notes, note).await?;
            }
            let reply = reply_to(perform(&self.api, action).await)?;
            let is_done = matches!(reply, Reply::Done(_));
            pursuit.learn(action, reply);
            if !is_done {
                return Ok(Turn::Waits("a write is to be tried again".to_owned()));
            }
        }
        Ok(Turn::Acted)
    }
}

enum Turn {
    Reached,
    Acted,
    Waits(String),
}

/// `None` if the object is no longer the one that was seen.
async fn perform(api: &Api, action: &Action) -> flink_api::Result<Option<Value>> {
    match action {
        Action::Record(_) => Ok(Some(Value::Null)),
        Action::Create(address, object) => api.create(address, object).await.map(Some),
        Action::Replace(address, object) => api.replace(address, object).await.map(Some),
        Action::PatchStatus(address, patch) => api.patch_status(address, patch).await.map(Some),
        Action::Edit(edit) => {
            let mut applies = false;
            let edited = |live: Option<&Value>| {
                let edited = live.and_then(|live| edit.over(live));
                applies = edited.is_some();
                edited
            };
            let stored = api.update(&edit.address, edited).await?;
            Ok(stored.filter(|_| applies))
        }
        Action::Delete {
            address,
            preconditions,
            removal,
        } => {
            let options = json!({
                "preconditions": preconditions,
                "propagationPolicy": if *removal == Removal::Orphaning { "Orphan" } else { "Background" },
                "gracePeriodSeconds": (*removal == Removal::AtOnce).then_some(1),
            });
            api.delete_with(address, options)
                .await
                .map(|_| Some(Value::Null))
        }
        Action::Savepoint(request) => ask_for_savepoint(api, request).await.map(Some),
    }
}

async fn ask_for_savepoint(api: &Api, request: &SavepointRequest) -> flink_api::Result<Value> {
    let (url, action) = (
        request.endpoint.url(&request.path),
        "have Flink take a savepoint",
    );
    let mut named = request.body.clone();
    named["triggerId"] = request.id.as_str().into();
    match api.post_path(&url, &named, action).await {
        // Before 1.15, Flink names requests itself.
        Err(error) if error.code() == Some(400) => api.post_path(&url, &request.body, action).await,
        answer => answer,
    }
}

fn reply_to(performed: flink_api::Result<Option<Value>>) -> Result<Reply> {
    Ok(match performed {
        Ok(answer) => answer.map_or(Reply::Stale, Reply::Done),
        Err(error) if error.is_denied() => Reply::Denied(error.to_string()),
        Err(error) if error.is_conflict() => Reply::Stale,
        Err(error) if error.code() == Some(404) => Reply::Absent(error.to_string()),
        Err(error) => return Err(error.into()),
    })
}

/// Paces the looks at one job, and tells the user what they wait for.
struct Waiting<'a> {
    name: &'a str,
    activity: ui::Activity,
    since: Instant,
    reported: Instant,
    /// Since when the API server or a webhook has been away.
    outage: Option<Instant>,
}

impl<'a> Waiting<'a> {
    fn new(name: &'a str) -> Self {
        let now = Instant::now();
        Self {
            name,
            activity: ui::Activity::start(&format!("  {name}")),
            since: now,
            reported: now,
            outage: None,
        }
    }

    fn begin_anew(&mut self) {
        self.since = Instant::now();
        self.outage = None;
    }

    async fn pause(&mut self, notes: &Notes, reason: &str) {
        let stop = notes.stopped.as_ref().filter(|_| notes.restored.is_none());
        let state = stop.map_or("waiting".to_owned(), |stop| {
            format!("down for {} s", (wait::now() - stop.at) / 1000)
        });
        let line = format!("  {}: {state}: {reason}", self.name);
        self.activity.say(&line);
        if self.reported.elapsed() >= REPORT_EVERY {
            self.reported = Instant::now();
            ui::log(&line);
        }
        // Each question about a job that Flink does not know is an error in its log.
        let pause = self.since.elapsed() / 10;
        tokio::time::sleep(pause.clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
    }
}
