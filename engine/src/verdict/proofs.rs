//! What the two schemas show to be harmless, with no search.

use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;

use crate::schema::{Additional, Budget, ListType, Rule, Schema, Size};

/// What a proof of one rule counts as.
const PROOF_WORK: usize = 10_000;

type Pair = [*const Schema; 2];

/// Remembers its answers by the addresses of nodes, which must therefore outlive it.
pub(super) struct Proofs<'s> {
    pub budget: &'s Budget,
    nodes: RefCell<HashMap<Pair, bool>>,
    rules: RefCell<HashMap<(Pair, *const Rule), bool>>,
    schemas: PhantomData<&'s Schema>,
}

impl<'s> Proofs<'s> {
    pub fn new(budget: &'s Budget) -> Self {
        Self {
            budget,
            nodes: RefCell::default(),
            rules: RefCell::default(),
            schemas: PhantomData,
        }
    }

    /// Whether `rule`, of the node `new`, holds for every value that `old` accepts.
    pub fn implies(&self, old: &Schema, new: &Schema, rule: &Rule) -> bool {
        let prove = || self.budget.spend(PROOF_WORK) && rule.is_implied(old, new);
        let mut rules = self.rules.borrow_mut();
        *rules.entry(([old, new], rule)).or_insert_with(prove)
    }

    /// Whether `new` takes and keeps every value that `old` accepts, and adds nothing to it.
    pub fn is_harmless(&self, old: &Schema, new: &Schema) -> bool {
        if old.is_implied() || new.is_implied() || std::ptr::eq(old, new) {
            return std::ptr::eq(old, new);
        }
        let pair: Pair = [old, new];
        if let Some(known) = self.nodes.borrow().get(&pair) {
            return *known;
        }
        let is_harmless = normalizes_alike(old, new)
            && demands_no_more(old, new)
            && keeps_branches(old, new)
            && self.keeps_children(old, new)
            && new.rules.iter().all(|rule| self.implies(old, new, rule));
        self.nodes.borrow_mut().insert(pair, is_harmless);
        is_harmless
    }

    fn keeps_children(&self, old: &Schema, new: &Schema) -> bool {
        let keeps = |was, is: Option<&Schema>| is.is_some_and(|is| self.is_harmless(was, is));
        let is_known_or_unreachable = |(name, is): (&String, &Schema)| {
            old.properties.contains_key(name) || (is.default.is_none() && old.field(name).is_none())
        };
        new.properties.iter().all(is_known_or_unreachable)
            && old
                .properties
                .iter()
                .all(|(name, was)| keeps(was, new.field(name)))
            && old
                .other_fields()
                .is_none_or(|was| keeps(was, new.other_fields()))
            && self.is_harmless(old.item(), new.item())
    }
}

fn normalizes_alike(old: &Schema, new: &Schema) -> bool {
    old.nullable == new.nullable && old.default == new.default && old.omits_empty == new.omits_empty
}

/// Only by comparing each keyword with itself. The search finds what follows from several.
fn demands_no_more(old: &Schema, new: &Schema) -> bool {
    fn kept<T: PartialEq>(was: &Option<T>, is: &Option<T>) -> bool {
        is.is_none() || was == is
    }
    let within = |was: Size, is: Size| {
        was.min >= is.min
            && is
                .max
                .is_none_or(|most| was.max.is_some_and(|max| max <= most))
    };
    let lists_all = !old.allowed.is_empty() && old.allowed.iter().all(|entry| new.lists(entry));
    kept(&old.kind, &new.kind)
        && (new.allowed.is_empty() || lists_all)
        && kept(&old.format, &new.format)
        && kept(&old.pattern, &new.pattern)
        && kept(&old.minimum, &new.minimum)
        && kept(&old.maximum, &new.maximum)
        && kept(&old.multiple_of, &new.multiple_of)
        && within(old.length, new.length)
        && within(old.item_count, new.item_count)
        && within(old.property_count, new.property_count)
        && (new.list_type == ListType::Atomic || old.list_type == new.list_type)
        && (new.additional != Additional::Forbidden || old.additional == Additional::Forbidden)
        && new.required.iter().all(|name| old.required.contains(name))
}

/// Whether `new` has no branch that `old` lacks.
pub(super) fn keeps_branches(old: &Schema, new: &Schema) -> bool {
    new.all_of.iter().all(|branch| old.all_of.contains(branch))
        && (new.any_of.is_empty() || old.any_of == new.any_of)
        && (new.one_of.is_empty() || old.one_of == new.one_of)
        && (new.not.is_none() || old.not == new.not)
}

/// Whether all that `branch` looks at is the same under both schemas.
pub(super) fn branch_sees_the_same(branch: &Schema, old: &Schema, new: &Schema) -> bool {
    let is_kept = |name: &String| match (old.field(name), new.field(name)) {
        (Some(was), Some(is)) => normalizes_alike(was, is),
        (None, is) => is.is_none_or(|is| is.default.is_none()),
        (Some(_), None) => false,
    };
    let sees_the_same_below = |(child, inner)| match (old.child(child), new.child(child)) {
        (Some(was), Some(is)) => normalizes_alike(was, is) && branch_sees_the_same(inner, was, is),
        (was, _) => was.is_none(),
    };
    let sees_whole = branch.property_count != Size::default()
        || branch
            .allowed
            .iter()
            .any(|it| it.is_object() || it.is_array());
    !sees_whole
        && old.omits_empty == new.omits_empty
        && branch
            .required
            .iter()
            .chain(branch.properties.keys())
            .all(is_kept)
        && branch.children().all(sees_the_same_below)
        && branch
            .branches()
            .all(|inner| branch_sees_the_same(inner, old, new))
}
