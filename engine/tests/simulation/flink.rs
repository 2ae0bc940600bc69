//! Flink. A job's state is a count that grows while it runs, and its image scripts its fate.

use std::collections::BTreeMap;

use flink_engine::address::Address;
use flink_engine::object::{Object, owner_reference};
use flink_engine::observe::flink::SavepointRequest;
use flink_engine::observe::{Millis, Removal, Reply};
use serde_json::{Value, json};

use crate::world::{Actor, World, pods};

/// Its JobManager crashes, and comes back with no job.
pub const UNSTARTABLE: &str = "unstartable";
/// It runs for a moment, and then fails over for good.
pub const CRASHING: &str = "crashing";
const STARTS_IN: Millis = 3000;
const CRASHES_AFTER: Millis = 3000;
/// How long Flink goes on telling what it told.
pub const CACHE: Millis = 2000;

/// What a savepoint holds.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub path: String,
    /// Tells apart states that did not grow from each other. 0 is that of no state.
    pub lineage: u64,
    pub count: Millis,
    pub number: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Starting,
    Running,
    Failing,
    Finished,
    /// Its JobManager knows nothing of it, or is gone.
    Lost,
}

/// One start of a job.
#[derive(Debug)]
pub struct Start {
    pub id: String,
    pub address: Address,
    pub owner: String,
    pod: String,
    pub image: String,
    pub submitted: Millis,
    pub fate: Fate,
    /// When it began to run, and when it ceased to.
    pub ran: Option<(Millis, Option<Millis>)>,
    pub origin: Snapshot,
    /// What it last restored, which a failover changes.
    pub restored: Option<Snapshot>,
    pub savepoint: Option<Snapshot>,
}

impl Start {
    pub fn run_time(&self, now: Millis) -> Millis {
        self.ran
            .map_or(0, |(since, until)| until.unwrap_or(now) - since)
    }

    pub fn state(&self, now: Millis) -> Snapshot {
        let run_time = self.run_time(now);
        let number = self.origin.number + 1 + run_time / 1000;
        Snapshot {
            path: format!("chk-{number}"),
            count: self.origin.count + run_time,
            number,
            ..self.origin
        }
    }

    pub fn end(&mut self, fate: Fate, now: Millis) {
        self.fate = fate;
        if let Some((_, until)) = &mut self.ran {
            until.get_or_insert(now);
        }
    }

    /// Whether it runs, or did so recently that nobody can know better.
    pub fn seems_to_run(&self, now: Millis) -> bool {
        self.ran
            .is_some_and(|(_, until)| until.is_none_or(|until| now - until <= CACHE))
    }
}

#[derive(Default)]
pub struct Flink {
    pub starts: Vec<Start>,
    pub savepoints: Vec<Snapshot>,
    requests: BTreeMap<String, (Millis, Option<String>)>,
}

impl Flink {
    pub fn last_of(&mut self, owner: &str) -> Option<&mut Start> {
        self.starts.iter_mut().rfind(|start| start.owner == owner)
    }

    pub fn lose_pod(&mut self, uid: &str, now: Millis) {
        self.starts
            .iter_mut()
            .filter(|start| start.pod == uid)
            .for_each(|start| start.end(Fate::Lost, now));
    }

    /// `None` if the job does not run.
    pub fn save(&mut self, id: &str, stops: bool, now: Millis) -> Option<String> {
        let start = self
            .starts
            .iter_mut()
            .find(|start| start.id == id && start.fate == Fate::Running)?;
        let savepoint = Snapshot {
            path: format!("file:/savepoint-{}", self.savepoints.len()),
            ..start.state(now)
        };
        start.savepoint = Some(savepoint.clone());
        if stops {
            start.end(Fate::Finished, now);
        }
        self.savepoints.push(savepoint.clone());
        Some(savepoint.path)
    }

    pub fn request(&mut self, request: &SavepointRequest, fails: bool, now: Millis) -> Reply {
        let id = request.path.split('/').nth(2).unwrap();
        if !self
            .starts
            .iter()
            .any(|start| start.id == id && start.fate != Fate::Lost)
        {
            return Reply::Absent("Flink does not know the job".to_owned());
        }
        self.requests.retain(|_, (asked, _)| now - *asked < 300_000);
        if !self.requests.contains_key(&request.id) {
            let path = if fails {
                None
            } else {
                self.save(id, request.path.ends_with("/stop"), now)
            };
            self.requests.insert(request.id.clone(), (now, path));
        }
        Reply::Done(json!({"request-id": request.id}))
    }

    pub fn answer(&self, service: &str, path: &str, now: Millis) -> Option<Value> {
        let name = service.rsplit_once('-')?.0;
        let start = self
            .starts
            .iter()
            .rfind(|start| start.address.name == name)?;
        let parts: Vec<_> = path.split(['/', '?']).skip(1).collect();
        let below = match parts[..] {
            ["config"] => return Some(json!({"flink-version": "1.20.3"})),
            ["jobmanager", "config"] => return Some(json!([])),
            ["jobs", id, ref below @ ..] if id == start.id && start.fate != Fate::Lost => below,
            _ => return None,
        };
        let told = |snapshot: &Snapshot, kind| json!({"id": snapshot.number, "external_path": snapshot.path, "checkpoint_type": kind});
        Some(match below {
            [] => details(start, now),
            ["checkpoints"] => {
                let kind = if start.fate == Fate::Finished {
                    "SYNC_SAVEPOINT"
                } else {
                    "SAVEPOINT"
                };
                let latest = json!({
                    "savepoint": start.savepoint.as_ref().map(|savepoint| told(savepoint, kind)),
                    "restored": start.restored.as_ref().map(|restored| told(restored, "CHECKPOINT")),
                });
                json!({"counts": {"completed": start.run_time(now) / 1000}, "history": [], "latest": latest})
            }
            ["checkpoints", "config"] => json!({"interval": 1000}),
            ["exceptions", ..] => {
                let entries = Vec::from_iter(
                    (start.fate == Fate::Failing).then(|| json!({"stacktrace": "it crashes"})),
                );
                json!({"exceptionHistory": {"entries": entries}})
            }
            ["savepoints", request] => match &self.requests.get(*request)?.1 {
                Some(path) => {
                    json!({"status": {"id": "COMPLETED"}, "operation": {"location": path}})
                }
                None => {
                    json!({"status": {"id": "COMPLETED"}, "operation": {"failure-cause": {"stack-trace": "no space"}}})
                }
            },
            _ => return None,
        })
    }
}

fn details(start: &Start, now: Millis) -> Value {
    let state = match start.fate {
        _ if start.seems_to_run(now) => "RUNNING",
        Fate::Finished => "FINISHED",
        Fate::Failing => "RESTARTING",
        Fate::Starting | Fate::Running | Fate::Lost => "CREATED",
    };
    let (since, until) = start.ran.unwrap_or_default();
    json!({
        "state": state, "start-time": start.submitted, "end-time": until.unwrap_or(-1), "now": now,
        "timestamps": {"RUNNING": since},
        "vertices": [{"status": state, "start-time": since, "tasks": {}}],
    })
}

impl World {
    /// Starts the job of `object` in a new JobManager, and returns its ID.
    pub fn start(
        &mut self,
        object: &Value,
        image: &str,
        savepoint: Option<&str>,
        labels: Value,
    ) -> String {
        let address = crate::world::address_of(object);
        let pod = pods().named(&format!("{}-jobmanager", object.name()));
        self.delete(&pod, Removal::Cascading, Actor::Operator);
        let metadata = json!({"name": pod.name, "namespace": "default", "labels": labels, "ownerReferences": [owner_reference(object)]});
        self.create(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
            Actor::Operator,
        );

        let told = self
            .flink
            .savepoints
            .iter()
            .find(|known| Some(known.path.as_str()) == savepoint)
            .cloned();
        let is_lie = told.is_some() && self.fault(3);
        self.judge_start(object, told.as_ref(), is_lie);
        let restored = told.filter(|_| !is_lie);
        let fresh = Snapshot {
            lineage: self.number(),
            ..Snapshot::default()
        };
        let id = format!("job-{}", self.number());
        self.trace(|| {
            format!(
                "    {} starts {image} as {id} from {restored:?}",
                address.name
            )
        });
        self.flink.starts.push(Start {
            id: id.clone(),
            address,
            owner: object.uid().to_owned(),
            pod: self.objects[&pod].uid().to_owned(),
            image: image.to_owned(),
            submitted: self.now,
            fate: Fate::Starting,
            ran: None,
            origin: restored.clone().unwrap_or(fresh),
            restored,
            savepoint: None,
        });
        id
    }

    pub fn run_flink(&mut self) {
        let now = self.now;
        let mut crashed = Vec::new();
        for start in &mut self.flink.starts {
            let up_at = start.submitted + STARTS_IN;
            if start.fate == Fate::Starting && now >= up_at {
                if start.image.starts_with(UNSTARTABLE) {
                    start.fate = Fate::Lost;
                    crashed.push(pods().named(&format!("{}-jobmanager", start.address.name)));
                    continue;
                }
                start.fate = Fate::Running;
                start.ran = Some((up_at, None));
            }
            if start.fate == Fate::Running
                && start.image.starts_with(CRASHING)
                && now >= up_at + CRASHES_AFTER
            {
                start.end(Fate::Failing, up_at + CRASHES_AFTER);
            }
        }
        let container = |name| json!({"name": name, "image": "", "imageID": "", "ready": true, "restartCount": 1, "lastState": {"terminated": {"exitCode": 1}}});
        for pod in crashed {
            let status = json!({"containerStatuses": [container("flink-main-container"), container("jobmanager")]});
            self.patch(&pod, &json!({"status": status}), Actor::Operator);
        }
    }
}
