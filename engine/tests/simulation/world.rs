//! An API server in memory, with a clock.

use std::collections::BTreeMap;

use flink_engine::address::Address;
use flink_engine::object::{Object, is_owned_by};
use flink_engine::observe::{Action, Answer, Fault, Millis, Question, Removal, Reply};
use serde_json::{Value, json};

use crate::flink::Flink;
use crate::truth::Truth;

pub const NAME: &str = "counter";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Us,
    Person,
    Operator,
}

pub struct World {
    pub random: fastrand::Rng,
    pub now: Millis,
    pub objects: BTreeMap<Address, Value>,
    /// By UID, who has last changed the spec.
    pub editors: BTreeMap<String, Actor>,
    pub flink: Flink,
    pub truth: Truth,
    /// Whether statuses lie, savepoints fail and Flink keeps silent now and then.
    pub is_faulty: bool,
    pub traces: bool,
    counter: u64,
}

pub fn operator() -> Address {
    Address::deployments().within("operator").named("operator")
}

pub fn pods() -> Address {
    Address::core("pods").within("default")
}

pub fn address_of(object: &Value) -> Address {
    let plural = format!("{}s", object.kind().to_lowercase());
    Address::new(object.text(&["apiVersion"]), &plural)
        .within(object.namespace())
        .named(object.name())
}

/// Only what our selectors use: `key=value`, `key`, and sets, which are taken to match.
fn has_labels(object: &Value, selector: &str) -> bool {
    let plain = selector.split(" in ").next().unwrap_or_default();
    plain.split(',').all(|term| match term.split_once('=') {
        Some((key, value)) => object.label(key) == value,
        None => !object.label(term).is_empty(),
    })
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: 1_000_000_000,
            objects: BTreeMap::new(),
            editors: BTreeMap::new(),
            flink: Flink::default(),
            truth: Truth::default(),
            is_faulty: false,
            traces: std::env::var_os("TRACE").is_some(),
            counter: 0,
        }
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.traces {
            println!(
                "{:>9.1} {}",
                (self.now - 1_000_000_000) as f64 / 1000.0,
                line()
            );
        }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    pub fn fault(&mut self, percent: u32) -> bool {
        self.is_faulty && self.chance(percent)
    }

    pub fn number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Lets time pass. The operator does not always get to look, so its statuses lag.
    pub fn pass(&mut self, time: Millis) {
        self.now += time;
        self.run_flink();
        if self.chance(70) {
            self.reconcile();
        }
    }

    pub fn create(&mut self, mut object: Value, actor: Actor) -> Reply {
        let address = address_of(&object);
        if self.objects.contains_key(&address) {
            return Reply::Stale;
        }
        let uid = format!("uid-{}", self.number());
        object["metadata"]["uid"] = uid.as_str().into();
        object["metadata"]["generation"] = 1.into();
        self.editors.insert(uid, actor);
        self.store(address, object)
    }

    pub fn store(&mut self, address: Address, mut object: Value) -> Reply {
        object["metadata"]["resourceVersion"] = self.number().into();
        self.objects.insert(address, object);
        Reply::Done(Value::Null)
    }

    pub fn replace(&mut self, address: &Address, mut object: Value, actor: Actor) -> Reply {
        let live = &self.objects[address];
        if let Some(cause) = crate::operators::refusal(live, &object) {
            return Reply::Denied(cause.to_owned());
        }
        if object["spec"] != live["spec"] {
            object["metadata"]["generation"] =
                (live["metadata"]["generation"].as_i64().unwrap() + 1).into();
            self.editors.insert(live.uid().to_owned(), actor);
        }
        self.store(address.clone(), object)
    }

    pub fn patch(&mut self, address: &Address, patch: &Value, actor: Actor) -> Reply {
        let Some(mut object) = self.objects.get(address).cloned() else {
            return Reply::Absent("it is gone".to_owned());
        };
        json_patch::merge(&mut object, patch);
        if object == self.objects[address] {
            Reply::Done(Value::Null)
        } else {
            self.replace(address, object, actor)
        }
    }

    pub fn delete(&mut self, address: &Address, removal: Removal, actor: Actor) {
        let Some(object) = self.objects.remove(address) else {
            return;
        };
        self.deleted(address, &object, actor);
        if removal != Removal::Orphaning {
            let children = self
                .objects
                .iter()
                .filter(|(_, child)| is_owned_by(child, object.uid()));
            for child in children.map(|(child, _)| child.clone()).collect::<Vec<_>>() {
                self.delete(&child, removal, actor);
            }
        }
        self.flink.lose_pod(object.uid(), self.now);
    }

    pub fn answer(&mut self, question: &Question) -> Answer {
        let found = match question {
            Question::Object(address) => self.objects.get(address).cloned(),
            Question::List { collection, labels } => {
                let within = self
                    .objects
                    .iter()
                    .filter(|(address, _)| address.plural == collection.plural);
                Some(
                    within
                        .map(|(_, object)| object)
                        .filter(|object| has_labels(object, labels))
                        .cloned()
                        .collect(),
                )
            }
            Question::Flink(..) if self.fault(1) => None,
            Question::Flink(endpoint, path) => {
                self.flink.answer(&endpoint.service.name, path, self.now)
            }
            Question::Log { .. } => Some("Caused by: Cannot map checkpoint/savepoint state".into()),
            Question::TrialCreate(_, object) => Some(object.clone()),
            Question::TrialReplace(address, object) => match self.objects.get(address) {
                None => None,
                Some(live) => match crate::operators::refusal(live, object) {
                    Some(cause) => return Answer::Refused(Fault::failed(cause)),
                    None => Some(object.clone()),
                },
            },
        };
        found.map_or(Answer::Absent, Answer::Found)
    }

    pub fn perform(&mut self, action: &Action, actor: Actor) -> Reply {
        let meets = |world: &Self, address, preconditions: &Value| {
            let holds = |live: &Value, key| {
                preconditions[key].is_null() || preconditions[key] == live["metadata"][key]
            };
            world
                .objects
                .get(address)
                .is_some_and(|live| holds(live, "uid") && holds(live, "resourceVersion"))
        };
        match action {
            Action::Record(_) => Reply::Done(Value::Null),
            Action::Create(_, object) => self.create(object.clone(), actor),
            Action::Edit(edit) => match self
                .objects
                .get(&edit.address)
                .and_then(|live| edit.over(live))
            {
                Some(edited) => self.replace(&edit.address, edited, actor),
                None => Reply::Stale,
            },
            Action::Replace(address, object) if meets(self, address, &object["metadata"]) => {
                self.replace(address, object.clone(), actor)
            }
            Action::PatchStatus(address, patch) if meets(self, address, &patch["metadata"]) => {
                self.patch(address, &json!({"status": patch["status"]}), actor)
            }
            Action::Delete {
                address,
                preconditions,
                removal,
            } if meets(self, address, preconditions) => {
                self.delete(address, *removal, actor);
                Reply::Done(Value::Null)
            }
            Action::Replace(..) | Action::PatchStatus(..) | Action::Delete { .. } => Reply::Stale,
            Action::Savepoint(request) => {
                let fails = self.fault(5);
                self.flink.request(request, fails, self.now)
            }
        }
    }
}
