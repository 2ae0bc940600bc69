//! Finds a finite set of values that stands for everything the old schema accepts.
//!
//! The keywords of both schemas cut the values of a node into a few classes whose members both treat alike.
//! One member of each class is tried under both. Objects and arrays are built from the members that their
//! children return, so what reaches the root is a whole object: a witness if it is harmed. If none is, and no
//! search was cut short, the change is proved compatible.

mod arrays;
mod conditions;
mod interest;
mod language;
mod numbers;
mod objects;
mod sieve;
mod strings;

use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;

use serde_json::{Value, json};

use self::conditions::Goal;
pub(super) use self::interest::Interest;
pub(super) use self::sieve::Probe;
use self::sieve::Sieve;
use super::proofs::Proofs;
use crate::schema::budget::weight;
use crate::schema::{Child, Schema, Type};

/// How often the search of one node is repeated with more of the old conditions.
const MAX_ROUNDS: usize = 8;

/// A place where the probes may not stand for every value.
#[derive(Clone, Debug)]
pub(super) struct Gap {
    pub path: String,
    pub reason: &'static str,
}

/// What a search found.
#[derive(Clone, Default)]
pub(super) struct Found {
    /// The least harmed come first.
    pub probes: Vec<Probe>,
    pub gaps: Vec<Gap>,
}

/// Searches the change from `old` to `new`. If the budget of `proofs` runs out, anything may be missing.
pub(super) fn explore(
    old: &Schema,
    new: &Schema,
    interest: &Interest,
    proofs: &Proofs<'_>,
) -> Found {
    let mut explorer = Explorer {
        proofs,
        path: String::new(),
        gaps: Vec::new(),
        searched: HashMap::new(),
        held_bytes: 0,
        seeks_harms: true,
    };
    let probes = explorer.probes(old, new, interest);
    proofs.budget.release(explorer.held_bytes);
    Found {
        probes,
        gaps: explorer.gaps,
    }
}

struct Explorer<'a> {
    proofs: &'a Proofs<'a>,
    path: String,
    gaps: Vec<Gap>,
    /// Each round of a node asks for its children again. A path stands for both its schemas.
    searched: HashMap<String, Vec<Search>>,
    held_bytes: usize,
    /// Off below a node whose rule is searched, which needs only valid values.
    seeks_harms: bool,
}

struct Search {
    /// Two paths are spelled alike if a name has a dot.
    nodes: [*const Schema; 2],
    interest: Interest,
    seeks_harms: bool,
    found: Rc<Found>,
}

/// One node of both schemas, with all that anyone asks about its value.
struct Node<'a> {
    old: &'a Schema,
    new: &'a Schema,
    /// What the nodes above ask.
    outer: &'a Interest,
    /// That, and what this node's own branches and rules ask.
    interest: &'a Interest,
    /// Whether no harm is to be found here or below.
    is_harmless: bool,
}

impl Node<'_> {
    /// Every schema that looks at this very value.
    fn schemas(&self) -> impl Iterator<Item = &Schema> {
        [self.old, self.new].into_iter().chain(&self.interest.tests)
    }

    /// Whether any one valid value will do.
    fn needs_only_a_sample(&self) -> bool {
        self.outer.is_empty() && self.is_harmless
    }
}

impl Explorer<'_> {
    fn gap(&mut self, reason: &'static str) {
        self.gaps.push(Gap {
            path: self.path.clone(),
            reason,
        });
    }

    fn below(
        &mut self,
        child: Child<'_>,
        old: &Schema,
        new: &Schema,
        interest: &Interest,
    ) -> Rc<Found> {
        let parent = self.path.len();
        let _ = write!(self.path, "{child}");
        let found = self.remembered(old, new, interest);
        self.gaps.extend(found.gaps.iter().cloned());
        self.path.truncate(parent);
        found
    }

    fn remembered(&mut self, old: &Schema, new: &Schema, interest: &Interest) -> Rc<Found> {
        let nodes: [*const Schema; 2] = [old, new];
        let mut earlier = self.searched.get(&self.path).into_iter().flatten();
        let is_same = |it: &&Search| {
            it.nodes == nodes && it.seeks_harms == self.seeks_harms && it.interest == *interest
        };
        if let Some(search) = earlier.find(is_same) {
            return search.found.clone();
        }
        let known_gaps = self.gaps.len();
        let probes = self.probes(old, new, interest);
        let bytes = probes
            .iter()
            .map(|probe| weight(&probe.value))
            .sum::<usize>()
            + self.path.len();
        self.proofs.budget.hold(bytes);
        self.held_bytes += bytes;
        let found = Rc::new(Found {
            probes,
            gaps: self.gaps.split_off(known_gaps),
        });
        let search = Search {
            nodes,
            interest: interest.clone(),
            seeks_harms: self.seeks_harms,
            found: found.clone(),
        };
        self.searched
            .entry(self.path.clone())
            .or_default()
            .push(search);
        found
    }

    /// Null is left to the parent, where it is pruned or defaulted.
    fn probes(&mut self, old: &Schema, new: &Schema, outer: &Interest) -> Vec<Probe> {
        if !self.seeks_harms {
            return self.pursue(Goal::Classes, old, new, outer);
        }
        let mut probes = self.pursue(Goal::Harms, old, new, outer);
        self.seeks_harms = false;
        for rule in &new.rules {
            if !std::ptr::eq(old, new) && !self.proofs.implies(old, new, rule) {
                probes.extend(self.pursue(Goal::Breach(rule), old, new, outer));
            }
        }
        self.seeks_harms = true;
        probes
    }

    fn pursue(
        &mut self,
        goal: Goal<'_>,
        old: &Schema,
        new: &Schema,
        outer: &Interest,
    ) -> Vec<Probe> {
        let earlier_gaps = self.gaps.len();
        let mut complete = Sieve::new([old, new], outer, goal, self.proofs);
        self.round(old, new, outer, &mut complete);
        let mut next = complete.stricter(&complete);
        for _ in 0..MAX_ROUNDS {
            let Some(mut sieve) = next.take() else { break };
            let known_gaps = self.gaps.len();
            self.round(old, new, outer, &mut sieve);
            let is_exhaustive = self.gaps.len() == known_gaps && !sieve.is_done();
            self.gaps.truncate(known_gaps);
            complete.adopt(&sieve);
            next = sieve.stricter(&complete).filter(|_| !sieve.is_done());
            // Only a search of everything shows that a suspect has no valid likeness.
            if is_exhaustive {
                sieve.adopt(&complete);
                complete = sieve;
            }
        }
        let is_answered = complete.is_broken && outer.is_empty();
        let mut probes = complete.finish();
        // A probe of such a rule makes the finding, which says more than a gap.
        if is_answered || (goal.is_open_ended() && !probes.is_empty()) {
            self.gaps.truncate(earlier_gaps);
        }
        probes.sort_by_key(|probe| (!probe.valid, probe.harms));
        probes
    }

    fn round(&mut self, old: &Schema, new: &Schema, outer: &Interest, sieve: &mut Sieve<'_>) {
        let node = Node {
            old,
            new,
            outer,
            interest: &sieve.conditions.interest(outer, old, new),
            is_harmless: match sieve.conditions.goal {
                Goal::Harms => self.proofs.is_harmless(old, new),
                Goal::Breach(_) => false,
                Goal::Classes => true,
            },
        };
        self.values(&node, sieve);
        if let Some(reason) = sieve.cut {
            self.gap(reason);
        }
    }

    fn values(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        let Node {
            old, new, interest, ..
        } = *node;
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
                return;
            }
        }
        sieve.offer_all(
            node.schemas()
                .flat_map(|schema| schema.allowed.iter().filter(|it| !it.is_null()).cloned()),
        );
        let is_listed = !old.allowed.is_empty() && !matches!(old.kind, Some(Type::Number) | None);
        for example in [json!(""), json!(0), json!(true), json!({}), json!([])] {
            let admits = |schema: &Schema| schema.kind.is_none_or(|kind| kind.admits(&example));
            let has_sample = sieve.has_valid() && node.needs_only_a_sample();
            if is_listed || !admits(old) || has_sample || sieve.is_done() {
                continue;
            }
            // If the new schema refuses the type, no detail of the value matters to it.
            let node = Node {
                new: if admits(new) { new } else { old },
                ..*node
            };
            match example {
                Value::String(_) => self.strings(&node, sieve),
                Value::Number(_) => self.numbers(&node, sieve),
                Value::Bool(_) => sieve.offer_all([json!(true), json!(false)]),
                _ if old.is_implied() && node.new.is_implied() && !interest.reaches_inside() => {}
                Value::Object(_) => self.objects(&node, sieve),
                _ => self.arrays(&node, sieve),
            }
            let lists_wholes = |schema: &Schema| {
                schema
                    .allowed
                    .iter()
                    .any(|it| it.is_object() || it.is_array())
            };
            if (example.is_object() || example.is_array())
                && !self.proofs.is_harmless(old, node.new)
                && node.schemas().any(lists_wholes)
            {
                self.gap("an enum lists whole objects or arrays");
            }
        }
    }
}
