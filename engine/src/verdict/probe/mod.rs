//! Finds a finite set of values that stands for everything the old schema accepts.
//!
//! The keywords of both schemas cut the values of a node into a few classes whose members both treat alike.
//! One member of each class is tried under both. Objects and arrays are built from the members that their
//! children return, so what reaches the root is a whole object: a witness if it is harmed. If none is, and no
//! search was cut short, the change is proved compatible.

mod arrays;
mod interest;
mod language;
mod numbers;
mod objects;
mod sieve;
mod strings;

use std::fmt::Write;

use serde_json::{Value, json};

pub(super) use self::interest::Interest;
use self::sieve::{Probe, Sieve};
use crate::schema::{Child, Schema, Type};

/// A place where the probes may not stand for every value.
#[derive(Debug)]
pub(super) struct Gap {
    pub path: String,
    pub reason: &'static str,
}

/// The probes for a change from `old` to `new`, the least harmed first, and the gaps in them.
pub(super) fn explore(old: &Schema, new: &Schema, interest: &Interest) -> (Vec<Value>, Vec<Gap>) {
    let mut explorer = Explorer {
        path: String::new(),
        gaps: Vec::new(),
        work_left: WORK,
    };
    let probes = explorer.probes(old, new, interest);
    (
        probes.into_iter().map(|probe| probe.value).collect(),
        explorer.gaps,
    )
}

/// How many combinations of fields and items one comparison may try.
const WORK: usize = 300_000;

struct Explorer {
    path: String,
    gaps: Vec<Gap>,
    work_left: usize,
}

/// One node of both schemas, with all that anyone asks about its value.
struct Node<'a> {
    old: &'a Schema,
    new: &'a Schema,
    /// What the nodes above ask.
    outer: &'a Interest,
    /// That, and what this node's own branches and rules ask.
    interest: &'a Interest,
}

impl Node<'_> {
    /// Every schema that looks at this very value.
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        [self.old, self.new].into_iter().chain(&self.interest.tests)
    }

    /// Whether any one valid value will do.
    fn needs_only_a_sample(&self) -> bool {
        self.outer.is_empty() && self.old == self.new
    }

    /// Whether the node's own branches and rules are unchanged, and nobody above asks about it.
    fn keeps_its_conditions(&self) -> bool {
        let (old, new) = (self.old, self.new);
        self.outer.is_empty()
            && (&old.all_of, &old.any_of, &old.one_of, &old.not)
                == (&new.all_of, &new.any_of, &new.one_of, &new.not)
            && new
                .rules
                .iter()
                .all(|rule| old.rules.contains(rule) || !rule.runs_on_create())
    }
}

impl Explorer {
    fn gap(&mut self, reason: &'static str) {
        self.gaps.push(Gap {
            path: self.path.clone(),
            reason,
        });
    }

    /// Takes one unit of work, if any is left.
    fn spend(&mut self) -> bool {
        self.work_left = self.work_left.saturating_sub(1);
        self.work_left > 0
    }

    fn below(
        &mut self,
        child: Child<'_>,
        old: &Schema,
        new: &Schema,
        interest: &Interest,
    ) -> Vec<Probe> {
        let parent = self.path.len();
        let _ = write!(self.path, "{child}");
        let probes = self.probes(old, new, interest);
        self.path.truncate(parent);
        probes
    }

    /// Null is left to the parent, where it is pruned or defaulted.
    fn probes(&mut self, old: &Schema, new: &Schema, outer: &Interest) -> Vec<Probe> {
        let interest = outer.with_conditions_of(old, new);
        let mut sieve = Sieve::new(old, new, outer);
        let node = Node {
            old,
            new,
            outer,
            interest: &interest,
        };
        if old.is_implied()
            && (new.is_implied() || new.kind.is_some())
            && !interest.reaches_inside()
        {
            // Anything can stand here, so a value of each type settles it.
            sieve.offer_all([
                json!("example"),
                json!(true),
                json!({"key": "value"}),
                json!([{"key": "value"}]),
            ]);
            if interest.is_empty() {
                return sieve.finish();
            }
        }
        sieve.offer_all(
            node.schemas()
                .flat_map(|schema| schema.allowed.iter().filter(|it| !it.is_null()).cloned()),
        );
        let is_listed = !old.allowed.is_empty() && !matches!(old.kind, Some(Type::Number) | None);
        for example in [json!(""), json!(0), json!(true), json!({}), json!([])] {
            let admits = |schema: &Schema| schema.kind.is_none_or(|kind| kind.admits(&example));
            if is_listed || !admits(old) || (sieve.has_valid() && node.needs_only_a_sample()) {
                continue;
            }
            // If the new schema refuses the type, no detail of the value matters to it.
            let node = Node {
                new: if admits(new) { new } else { old },
                ..node
            };
            match example {
                Value::String(_) => self.strings(&node, &mut sieve),
                Value::Number(_) => self.numbers(&node, &mut sieve),
                Value::Bool(_) => sieve.offer_all([json!(true), json!(false)]),
                _ if old.is_implied() && node.new.is_implied() && !interest.reaches_inside() => {}
                Value::Object(_) => self.objects(&node, &mut sieve),
                _ => self.arrays(&node, &mut sieve),
            }
            let lists_wholes = |schema: &Schema| {
                schema
                    .allowed
                    .iter()
                    .any(|it| it.is_object() || it.is_array())
            };
            if (example.is_object() || example.is_array())
                && old != new
                && node.schemas().any(lists_wholes)
            {
                self.gap("an enum lists whole objects or arrays");
            }
        }
        sieve.finish()
    }
}
