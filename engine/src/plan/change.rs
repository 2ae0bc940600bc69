//! The part of a plan that changes one job, and the objects that it writes.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Decision, Mode, Outcome, Plan, Restart, Step};
use crate::address::Address;
use crate::convert::stash::STATUS_STASH;
use crate::family::edit::Edit;
use crate::family::{Family, Job, Ticket, View};
use crate::notes::{Event, Origin};
use crate::object::{Object, remove, set};
use crate::observe::{Fault, Millis, Observation, Question, Until, spoken};
use crate::ownership::{Installers, as_manifest};
use crate::report::{Finding, Waivers};
use crate::{guard, names};

/// The suffix of the colour that doesn't have the job's own name.
const OTHER_COLOUR: &str = "-green";

/// How a job gets from one spec to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Stop with a savepoint, and start the new spec from it.
    Savepoint,
    /// Start the new spec beside the old one, and retire that once the new one is well.
    BlueGreen,
}

/// A start from other state than the job's newest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rewind {
    /// That state.
    pub origin: Origin,
    /// Whether the user has named it. If not, only a start that is on trial may be dropped for it.
    pub is_named: bool,
}

/// A savepoint that a job which is down could go back to, if the user names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    /// Where it is.
    pub path: String,
    /// When it was taken.
    pub at: Millis,
}

impl Earlier {
    /// The savepoint of `event`, if it has one.
    pub fn of(event: Option<&Event>) -> Option<Self> {
        Some(Self {
            path: event?.savepoint.clone()?,
            at: event?.at,
        })
    }

    /// What going back to it costs, and how the user agrees to that.
    pub fn advice(&self, now: Millis) -> String {
        let age = spoken(now - self.at);
        format!(
            "To go back to a savepoint that is {age} old, and lose all state since then, pass --from-savepoint {}",
            self.path
        )
    }
}

/// A change of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The name that users know the job by.
    pub name: String,
    /// The object that is changed: the job's live colour, or its parent.
    pub address: Address,
    /// Its family.
    pub family: Family,
    /// That object when the plan was made, or when it was last seen.
    pub live: Value,
    /// Whether it was gone by then, and is to be created.
    pub is_gone: bool,
    /// The new manifest, under the name of `live`.
    pub target: Value,
    /// What differs.
    pub edit: Edit,
    /// The spec that the API server makes of `target`. It is for showing, and not stored.
    #[serde(skip)]
    pub admitted: Value,
    /// How.
    pub strategy: Strategy,
    /// For [`Step::Rewind`].
    pub rewind: Option<Rewind>,
    /// The UID of the other colour, for [`Step::Clear`].
    pub other_uid: Option<String>,
    /// What to offer if an abort can't get at the job's newest state.
    pub fallback: Option<Earlier>,
    /// The findings of [`Step::Rehearse`] that the user accepts.
    pub waivers: Waivers,
}

/// The name of the colour that `current` is not.
pub(super) fn other_colour(name: &str, current: &str) -> String {
    if current == name {
        format!("{name}{OTHER_COLOUR}")
    } else {
        name.to_owned()
    }
}

impl Change {
    /// A change of `live`, at `address`, to `target`, of which nothing is worked out yet.
    pub(crate) fn new(family: Family, address: Address, live: Value, target: Value) -> Self {
        let name = Some(live.annotation(names::JOB)).filter(|name| !name.is_empty());
        Self {
            name: name.unwrap_or(live.name()).to_owned(),
            address,
            family,
            live,
            is_gone: false,
            target,
            edit: Edit::default(),
            admitted: Value::Null,
            strategy: Strategy::Savepoint,
            rewind: None,
            other_uid: None,
            fallback: None,
            waivers: Waivers::default(),
        }
    }

    /// `namespace/name`, by which runs and locks know the job.
    pub fn subject(&self) -> String {
        format!("{}/{}", self.address.namespace, self.name)
    }

    /// Where the other colour goes.
    pub fn other(&self) -> Address {
        self.address
            .clone()
            .named(&other_colour(&self.name, &self.address.name))
    }

    /// The manifest of what ran before. After a rollback by the operator, that is not the object's spec.
    pub fn earlier(&self, installers: &Installers) -> Value {
        let mut manifest = installers.manifest_of(&self.live);
        if let Some(spec) = self.family.behaviour().running_spec(&self.live) {
            manifest["spec"] = spec;
        }
        // A job that was stopped then has our settings in place of its own.
        if let Some(ticket) = Ticket::on(&self.live).filter(|_| self.parent_spec().is_none()) {
            json_patch::merge(&mut manifest["spec"], &ticket.undo());
        }
        manifest
    }

    /// Where it has its jobs' spec, if it is a parent.
    pub(crate) fn parent_spec(&self) -> Option<&'static [&'static str]> {
        let parent = self.family.table().parent_kind.as_ref()?;
        (self.live.kind() == parent.name).then_some(parent.spec)
    }

    /// The target over one of the job's objects as it is `now`, with nothing left of what a stop
    /// has overwritten.
    pub(crate) fn over(&self, installers: &Installers, now: &Value) -> Value {
        let mut manifest = self.target.clone();
        set(&mut manifest, &["metadata", "name"], now.name());
        self.family.behaviour().keep_marks(&mut manifest, now);
        let mut object = installers.merge(&manifest, now);
        // The stop has made us the owner of its fields, so the merge no longer keeps another's value.
        let planned = installers.merge(&manifest, &self.live);
        let overwritten = Ticket::on(now).unwrap_or_default().undo();
        for (part, fields) in overwritten.as_object().into_iter().flatten() {
            for name in fields
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys())
            {
                let keys = [self.parent_spec().unwrap_or(&["spec"]), &[part, name]].concat();
                copy(&mut object, &planned, &keys);
            }
        }
        for key in [names::STOPPED, names::CREATED_BY, names::JOB] {
            copy(&mut object, now, &["metadata", "annotations", key]);
        }
        remove(&mut object, &["metadata", "annotations", names::RETIRED]);
        object
    }

    /// A new object for the target, with what others than its installers have put on `old`.
    pub(crate) fn successor(&self, installers: &Installers, old: &Value) -> Value {
        let mut object = as_manifest(self.over(installers, old));
        remove(&mut object, &["metadata", "finalizers"]);
        let of_the_old = [
            names::STOPPED,
            names::CREATED_BY,
            STATUS_STASH,
            guard::OVERRIDE,
        ];
        for key in of_the_old
            .into_iter()
            .chain(self.family.table().control_annotation)
        {
            remove(&mut object, &["metadata", "annotations", key]);
        }
        object
    }

    /// What the API server would store for `new`, in place of `live` or else as a new object.
    pub(crate) fn admitted(
        &self,
        seen: &Observation,
        live: Option<&Value>,
        mut new: Value,
    ) -> Until<Result<Value, Fault>> {
        let family = self.family.behaviour();
        let address = self.address.clone().named(new.name());
        if live.is_none_or(|live| family.needs_new_object(live, &new)) {
            let mut trial = as_manifest(new.clone());
            set(
                &mut trial,
                &["metadata", "name"],
                format!("{:.20}-trial", self.name),
            );
            let stored = seen.trial(Question::TrialCreate(address, trial))?;
            return Ok(stored.map(|stored| {
                new["spec"] = stored["spec"].clone();
                new
            }));
        }
        let stand_in = family.stand_in(&new);
        if let Some((keys, value)) = stand_in {
            set(&mut new, keys, value);
        }
        let mut stored = seen.trial(Question::TrialReplace(address, new))?.cloned();
        if let (Ok(stored), Some((keys, _))) = (&mut stored, stand_in) {
            remove(stored, keys);
        }
        Ok(stored)
    }

    /// What the API server would store for the target, over the job's object as it is `now`.
    pub fn admitted_over(
        &self,
        seen: &Observation,
        installers: &Installers,
        now: &Value,
    ) -> Until<Value> {
        Ok(self.admitted(seen, Some(now), self.over(installers, now))??)
    }

    /// Whether `object` has the target's spec, but for what restarts nothing.
    pub(crate) fn is_in_force(
        &self,
        seen: &Observation,
        installers: &Installers,
        job: &Job,
        object: &Value,
    ) -> Until<bool> {
        let view = View::over(object, &job.settings);
        let restarts = |new: &Value| {
            self.family
                .behaviour()
                .classify(&view, &new["spec"])
                .restarts()
        };
        let wanted = self.over(installers, object);
        if !restarts(&wanted) {
            return Ok(true);
        }
        // The difference may be one of defaults, which only the API server and its webhooks know.
        Ok(self
            .admitted(seen, Some(object), wanted)?
            .is_ok_and(|stored| !restarts(&stored)))
    }
}

fn copy(to: &mut Value, from: &Value, keys: &[&str]) {
    match from.at(keys) {
        Value::Null => drop(remove(to, keys)),
        value => set(to, keys, value.clone()),
    }
}

impl Plan {
    /// The plan that makes `change` by these steps. `jobs` are the job, or a parent's children.
    pub(crate) fn of_change(
        mode: Mode,
        change: Change,
        installers: Installers,
        jobs: Vec<Job>,
        findings: Vec<Finding>,
        steps: Vec<Step>,
    ) -> Self {
        let restarts = steps
            .iter()
            .any(|step| step.traits().takes_down || *step == Step::Start);
        let decision = |job| Decision {
            job,
            outcome: if restarts {
                Outcome::Restarted
            } else {
                Outcome::Untouched
            },
            reason: String::new(),
            restart: restarts.then_some(Restart::After),
            is_bystander: false,
        };
        Self {
            jobs: jobs.into_iter().map(decision).collect(),
            change: Some(change),
            steps,
            ..Self::new(mode, installers, findings)
        }
    }

    /// Whether a spare savepoint stands in for the stop's, once the new job has run.
    pub fn has_spare(&self) -> bool {
        let saves = self
            .steps
            .iter()
            .any(|step| matches!(step, Step::Savepoint { .. }));
        saves && self.steps.contains(&Step::Swap)
    }

    /// Whether the change of one job leaves anything to go back to. One that was down has nothing.
    pub fn has_way_back(&self) -> bool {
        let stops = self
            .steps
            .iter()
            .any(|step| matches!(step, Step::Stop { .. }));
        let rewinds = self
            .change
            .as_ref()
            .is_some_and(|change| change.rewind.is_some());
        stops || !rewinds
    }
}
