//! The promises, judged by what really happens to Flink's jobs and not by what anyone is told.

use std::collections::{BTreeMap, BTreeSet};

use flink_engine::address::Address;
use flink_engine::object::Object;
use flink_engine::observe::Millis;
use serde_json::Value;

use crate::flink::{Fate, Snapshot, Start};
use crate::process::TERMS;
use crate::world::{Actor, World, address_of};

/// How long a start may have run and still be dropped: its trial, and what the way back takes.
const TRIAL: Millis = TERMS.0 + TERMS.1 + 30_000;

#[derive(Default)]
pub struct Truth {
    /// By the UID of a colour, that of the one which it was made from.
    was_colour_of: BTreeMap<String, String>,
    pub broken: Option<String>,
    /// The savepoints that the user has named.
    pub named: BTreeSet<String>,
    /// The images that a person has asked for.
    pub by_hand: BTreeSet<String>,
    /// Whether a person has acted since our last look began, so that we could not know.
    pub is_racing: bool,
    /// Whether an operator has recorded a wrong savepoint, from which it may later start the job.
    pub has_lied: bool,
    /// By the position of a start that is on trial or has lost its state: the state before it.
    worth_only: BTreeMap<usize, Snapshot>,
    /// The starts that the operator has made empty, against its orders.
    lies: BTreeSet<usize>,
    /// The starts whose object a person has deleted, and with it their claim to be kept.
    forfeited: BTreeSet<usize>,
}

impl World {
    pub fn breaks(&mut self, promise: impl Into<String>) {
        let promise = promise.into();
        self.trace(|| format!("BROKEN: {promise}"));
        self.truth.broken.get_or_insert(promise);
    }

    pub fn last_at(&self, address: &Address) -> Option<(usize, &Start)> {
        self.flink
            .starts
            .iter()
            .enumerate()
            .rfind(|(_, start)| start.address == *address)
    }

    /// The least state that the next start at `address` must have.
    fn floor(&self, address: &Address) -> Option<Snapshot> {
        let (position, start) = self.last_at(address)?;
        if self.truth.forfeited.contains(&position) {
            return None;
        }
        let is_worthless = self.truth.lies.contains(&position) || start.run_time(self.now) <= TRIAL;
        let before = self
            .truth
            .worth_only
            .get(&position)
            .filter(|_| is_worthless);
        Some(before.cloned().unwrap_or_else(|| start.state(self.now)))
    }

    fn other_colour(&self, address: &Address) -> Option<(usize, &Start)> {
        let is_other = |start: &Start| {
            start.address != *address
                && self
                    .objects
                    .get(&start.address)
                    .is_some_and(|object| object.uid() == start.owner)
        };
        self.flink
            .starts
            .iter()
            .enumerate()
            .rfind(|(_, start)| is_other(start))
    }

    /// The operator is about to start `object` from `origin`, or if it `is_lie` from nothing.
    pub fn judge_start(&mut self, object: &Value, origin: Option<&Snapshot>, is_lie: bool) {
        let (address, position) = (address_of(object), self.flink.starts.len());
        // An edit of ours that restarts nothing may follow a person's before the operator sees either.
        let image = crate::operators::image_of(object);
        let is_new_by_hand = self.truth.by_hand.contains(image)
            && self.flink.starts.iter().all(|start| start.image != image);
        let is_by_own_savepoint = object["spec"]["job"]["fromSavepoint"].is_string()
            && self.flink.last_of(object.uid()).is_some();
        let is_ours =
            self.editors[object.uid()] == Actor::Us && !(is_new_by_hand && is_by_own_savepoint);
        let is_new_colour = self.flink.last_of(object.uid()).is_none()
            && self.other_colour(&address).is_some()
            && object.annotation("kubectl-flink.dev/created-by").is_empty();
        let floor = match self.other_colour(&address).filter(|_| is_new_colour) {
            // It repeats the input since a fresh savepoint of the other one, as the plan has said.
            Some((_, other)) => Some(Snapshot {
                count: other.state(self.now).count - TRIAL - self.waited(object),
                ..other.state(self.now)
            }),
            None => self.floor(&address),
        };
        if let Some((_, other)) = self.other_colour(&address).filter(|_| is_new_colour) {
            self.truth
                .was_colour_of
                .insert(object.uid().to_owned(), other.owner.clone());
        }
        let is_named = origin.is_some_and(|origin| self.truth.named.contains(&origin.path));
        let is_by_us = ["created-by", "job"].iter().any(|key| {
            !object
                .annotation(&format!("kubectl-flink.dev/{key}"))
                .is_empty()
        });
        let has_never_run = self.flink.last_of(object.uid()).is_none() && !is_by_us;
        if is_ours && !is_named && !has_never_run {
            match (origin, &floor) {
                (None, _) => self.breaks(format!("{} is started empty", address.name)),
                (Some(origin), Some(floor))
                    if origin.count < floor.count && origin.lineage == floor.lineage =>
                {
                    self.breaks(format!(
                        "{} is started from older state: {origin:?}, though it had {floor:?}",
                        address.name
                    ));
                }
                _ => {}
            }
        }
        // A person's edit of a FlinkCluster that we have stopped waits for our word in its status.
        let is_let_go = object.kind() == "FlinkCluster"
            && !object.annotation(flink_engine::names::STOPPED).is_empty();
        if let Some(origin) = origin.filter(|_| is_ours || is_lie || is_let_go) {
            // To go back to the state before a start is no loss either.
            let before = floor
                .filter(|floor| floor.count < origin.count)
                .unwrap_or(origin.clone());
            self.truth.worth_only.insert(position, before);
        }
        if is_lie {
            self.truth.lies.insert(position);
        }
    }

    /// How long ago we asked for the start of `object`. An operator that is slow is not our fault.
    fn waited(&self, object: &Value) -> Millis {
        let asked = flink_engine::family::Ticket::on(object).and_then(|ticket| ticket.resumed_at);
        asked.map_or(0, |asked| self.now - asked)
    }

    /// From here on, the start at `address` is no longer on trial.
    pub fn proved(&mut self, address: &Address) {
        if let Some((position, _)) = self
            .last_at(address)
            .filter(|(position, _)| !self.truth.lies.contains(position))
        {
            self.truth.worth_only.remove(&position);
        }
    }

    pub fn deleted(&mut self, address: &Address, object: &Value, actor: Actor) {
        let Some((position, start)) = self
            .last_at(address)
            .filter(|(_, start)| start.owner == object.uid())
        else {
            return;
        };
        if actor != Actor::Us {
            self.truth.forfeited.insert(position);
            return;
        }
        // A colour that runs may go only if the other one runs on the same state, or on the true one.
        let has_heir = self.other_colour(address).is_some_and(|(_, other)| {
            let is_kin = other.origin.lineage == start.origin.lineage
                || self.truth.was_colour_of.get(object.uid()) == Some(&other.owner);
            other.seems_to_run(self.now) && (is_kin || self.truth.lies.contains(&position))
        });
        let is_colour = !object.annotation("kubectl-flink.dev/job").is_empty();
        if is_colour && start.fate == Fate::Running && !has_heir && !self.truth.is_racing {
            self.breaks(format!(
                "the only colour with the job's state, {}, is deleted",
                address.name
            ));
        }
    }

    /// We say that the job at `address` runs on its state, and has this image.
    pub fn claim_running(&mut self, address: &Address, image: Option<&str>, what: &str) {
        // An edit that was pending when a rollout began is pending again after its abort.
        let has_started = |image: &str| self.flink.starts.iter().any(|start| start.image == image);
        let image =
            image.filter(|image| !self.truth.by_hand.contains(*image) || has_started(image));
        let fault = match self.last_at(address) {
            Some((position, _)) if self.truth.lies.contains(&position) => "it has lost its state",
            Some((_, start)) if image.is_some_and(|image| image != start.image) => {
                "it has another spec"
            }
            Some((_, start)) if start.seems_to_run(self.now) => return,
            _ => "it does not run",
        };
        self.breaks(format!("success is claimed for {what}, but {fault}"));
    }

    /// We say that the job at `address` is stopped at `savepoint`.
    pub fn claim_stopped(&mut self, address: &Address, savepoint: Option<&str>) {
        let Some((_, start)) = self.last_at(address) else {
            return;
        };
        let saved = self
            .flink
            .savepoints
            .iter()
            .find(|known| Some(known.path.as_str()) == savepoint);
        let is_newest = saved.is_some_and(|saved| saved.count == start.state(self.now).count);
        if (start.fate == Fate::Running || !is_newest) && !self.truth.has_lied {
            self.breaks(format!(
                "success is claimed for a stop at {savepoint:?}, but the job is {start:?}"
            ));
        }
    }
}
