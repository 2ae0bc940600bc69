//! One conversion between two neighbouring shapes of a CRD's objects.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Latest;
use super::stash::{self, Stash};
use super::step::{Action, Step, fork, take};
use crate::partial::Reach;
use crate::selector::{Selector, visit};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Link {
    pub crd: String,
    /// Needed only if the plural is irregular, since conversion reviews name nothing but the kind.
    pub kind: Option<String>,
    /// Also the name of the shape that it leads to.
    #[serde(default)]
    pub name: String,
    pub from: String,
    pub to: String,
    /// A field that CRDs declare from the new shape on, where the steps don't show which shape a CRD has.
    pub marker: Option<Selector>,
    /// No schema needs it, only the operator; and an object may lack it under any later CRD.
    #[serde(default)]
    pub for_operator: bool,
    pub steps: Vec<Step>,
    /// What it and the links before it read or change.
    #[serde(skip)]
    pub reach: Reach,
}

/// A link in one direction.
#[derive(Clone, Copy)]
pub(crate) struct Hop<'a> {
    pub link: &'a Link,
    pub forward: bool,
}

impl<'a> Hop<'a> {
    pub fn steps(self) -> Vec<&'a Step> {
        let steps = self.link.steps.iter();
        if self.forward {
            steps.collect()
        } else {
            steps.rev().collect()
        }
    }

    /// The stash's names for the shapes on either side.
    fn shapes(self) -> (String, String) {
        let (old, new) = (format!("before-{}", self.link.name), self.link.name.clone());
        if self.forward { (old, new) } else { (new, old) }
    }

    /// The parts of `object` that `steps` change.
    fn touched(steps: &[&Step], object: &Value) -> Value {
        let mut parts = Map::new();
        for section in steps.iter().flat_map(|step| step.sections()) {
            if let (false, Some(value)) = (parts.contains_key(section), object.get(section)) {
                parts.insert(section.to_owned(), value.clone());
            }
        }
        parts.into()
    }

    fn run(self, steps: &[&Step], object: &mut Value, stash: &mut Stash, lost: &mut Vec<String>) {
        let (source, target) = self.shapes();
        let whole = Self::touched(steps, object);
        for step in steps {
            if !step.action(self.forward).apply(object) {
                lost.extend(step.path().map(Selector::to_string));
            }
        }
        let is_touched = |is_status| {
            steps
                .iter()
                .any(|step| (step.section() == "status") == is_status)
        };
        stash::restore(object, &stash.take(&target, is_touched));
        let mut plain = Self::touched(steps, object);
        for step in steps.iter().rev() {
            step.action(!self.forward).apply(&mut plain);
        }
        stash.add(&source, stash::complement(&plain, &whole));
    }

    /// Converts an object that is known to have the source shape.
    pub fn convert(self, object: &mut Value, stash: &mut Stash, lost: &mut Vec<String>) {
        stash.take(&self.shapes().0, |_| true);
        self.run(&self.steps(), object, stash, lost);
    }

    /// Converts whatever of an object still has the source shape.
    pub fn catch_up(
        self,
        object: &mut Value,
        stash: &mut Stash,
        with_status: bool,
        latest: Latest,
        lost: &mut Vec<String>,
    ) {
        let steps: Vec<_> = self
            .steps()
            .into_iter()
            .filter(|step| with_status || step.section() != "status")
            .collect();
        let mut trial = Self::touched(&steps, object);
        let mut needed = Vec::new();
        for step in &steps {
            let (action, before) = (step.action(self.forward), trial.clone());
            action.apply(&mut trial);
            // A step that only acts on the way back belongs to whatever else is converted now.
            if trial != before || matches!(action, Action::Nothing) {
                needed.push((*step, trial != before));
            }
            if let (Action::Move(from, to), true) = (&action, trial != before)
                && !settle_clashes(object, [from, to], latest)
            {
                lost.push(to.to_string());
            }
        }
        let is_changed = |section: &str| {
            needed
                .iter()
                .any(|(step, changes)| *changes && step.section() == section)
        };
        let steps: Vec<_> = needed
            .iter()
            .map(|(step, _)| *step)
            .filter(|step| is_changed(step.section()))
            .collect();
        self.run(&steps, object, stash, lost);
        // What an earlier way back put aside returns, even if no step has anything to do.
        stash::restore(
            object,
            &stash.take(&self.shapes().1, |is_status| with_status || !is_status),
        );
    }
}

/// Where a moved field is set under both names, leaves the latest. Returns false if that was a guess.
fn settle_clashes(object: &mut Value, [from, to]: [&Selector; 2], latest: Latest) -> bool {
    let Some((shared, from, to)) = fork(from, to) else {
        return true;
    };
    let mut is_certain = true;
    visit(shared, object, &mut |parent| {
        let [old, new] =
            [&from, &to].map(|names| names.iter().try_fold(&*parent, |it, name| it.get(name)));
        if let Some((old, new)) = old.zip(new) {
            is_certain &= old == new || latest != Latest::Unknown;
            take(parent, if latest == Latest::New { &from } else { &to });
        }
    });
    is_certain
}
