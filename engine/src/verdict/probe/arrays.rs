//! Arrays: each kind of item, the mixes that conditions or keys tell apart, at each length that matters.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::sieve::MAX_WEIGHT;
use super::{Explorer, Interest, Node, Sieve};
use crate::schema::budget::weight;
use crate::schema::{Child, ListType, Schema, Type};

const MAX_ITEMS: usize = 20_000;
/// Up to this many kinds of item, every mix of them is tried; of more, pairs.
const MAX_MIXED: usize = 10;
const MAX_PAIRED: usize = 48;

impl Explorer<'_> {
    pub(super) fn arrays(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        let Node {
            old, new, interest, ..
        } = *node;
        if node.needs_only_a_sample() && sieve.offer(Value::Array(Vec::new())).valid {
            return;
        }
        let lengths = self.lengths(node);
        let keys_matter = self.seeks_harms
            && new.list_type != ListType::Atomic
            && (old.list_type != new.list_type || may_make_items_equal(old, new));
        let distinct_needed = if old.list_type == ListType::Atomic {
            0
        } else {
            lengths.last().copied().unwrap_or(0)
        };
        let asked = item_interest(node, distinct_needed, keys_matter);
        let found = self.below(Child::Item, old.item(), new.item(), &asked);
        let null =
            (old.item().kind.is_none() || old.item().nullable || old.item().default.is_some())
                .then_some(Value::Null);
        let items: Vec<_> = found
            .probes
            .iter()
            .map(|probe| probe.value.clone())
            .chain(null)
            .collect();

        let mut seeds: Vec<Vec<&Value>> = std::iter::once(Vec::new())
            .chain(items.iter().map(|item| vec![item]))
            .collect();
        let mut kinds = HashSet::new();
        let renormalized: Vec<_> = items
            .iter()
            .take(MAX_PAIRED)
            .map(|item| normalized(new.item(), item))
            .collect();
        if keys_matter || interest.variety > 0 {
            // A new default can make two items equal.
            let twins = items.iter().zip(&renormalized);
            seeds.extend(twins.flat_map(|(item, twin)| [vec![item, item], vec![item, twin]]));
        }
        if let Some(elements) = &interest.elements {
            let signature = |item: &Value| {
                [old, new].map(|it| elements.signature(&normalized(it.item(), item)))
            };
            let mixed: Vec<_> = items
                .iter()
                .filter(|item| kinds.insert(signature(item)))
                .collect();
            if mixed.len() <= MAX_MIXED {
                let mix = |bits: u32| {
                    (0..mixed.len())
                        .filter(|at| bits >> at & 1 == 1)
                        .map(|at| mixed[at])
                        .collect()
                };
                seeds.extend(
                    (1..1 << mixed.len())
                        .filter(|bits: &u32| bits.count_ones() > 1)
                        .map(mix),
                );
            } else if !node.needs_only_a_sample() {
                self.gap("its conditions tell too many kinds of item apart");
            }
        }
        if keys_matter || interest.variety > 0 || kinds.len() > MAX_MIXED {
            // The simplest items come first, and so do their pairs.
            let paired = &items[..items.len().min(MAX_PAIRED)];
            for (index, second) in paired.iter().enumerate() {
                let firsts = paired[..index].iter();
                seeds.extend(firsts.flat_map(|first| [vec![first, second], vec![second, first]]));
            }
        }
        seeds.sort_by_key(Vec::len);

        let mut fell_short = false;
        for (index, seed) in seeds.iter().enumerate() {
            let has_sample = node.needs_only_a_sample() && sieve.has_valid();
            let is_tried = index <= items.len() || sieve.takes_combination();
            if has_sample || sieve.is_done() || !is_tried {
                return;
            }
            sieve.offer(seed.iter().copied().cloned().collect());
            // Length and content are independent unless a condition looks at both.
            let is_stretched = index == 0 || !interest.tests.is_empty();
            let wanted = |length: &&usize| {
                **length > seed.len() && (is_stretched || **length == old.item_count.min)
            };
            for length in lengths.iter().filter(wanted) {
                let heaviest = seed.iter().copied().chain(items.first()).map(weight).max();
                if heaviest.is_some_and(|bytes| bytes * length > MAX_WEIGHT) {
                    return self.gap("its bound on items is too large to reach");
                }
                match pad(node, seed, &items, *length) {
                    Some(padded) => sieve.offer_all([padded]),
                    None => fell_short |= index == 0,
                }
            }
        }
        // Scalars that can be counted were all there, so a longer list does not exist.
        let item = old.item();
        let is_countable =
            !item.allowed.is_empty() || matches!(item.kind, Some(Type::Boolean | Type::Integer));
        if fell_short && !is_countable && !items.is_empty() {
            self.gap("not enough different items were found to reach its bounds");
        }
    }

    fn lengths(&mut self, node: &Node<'_>) -> BTreeSet<usize> {
        let old = node.old.item_count;
        let changed = Some(node.new).filter(|new| new.item_count != old);
        let edges = changed
            .into_iter()
            .chain(&node.interest.tests)
            .flat_map(|schema| schema.item_count.edges());
        let mut lengths: BTreeSet<_> = edges.chain([old.min]).collect();
        lengths.retain(|length| *length >= old.min && old.max.is_none_or(|max| *length <= max));
        // The new schema's own maximum needs testing from above only.
        lengths.retain(|length| {
            Some(*length) != node.new.item_count.max
                || *length == old.min
                || !node.interest.tests.is_empty()
        });
        if !lengths.split_off(&MAX_ITEMS).is_empty() {
            self.gap("its bound on items is too large to reach");
        }
        lengths
    }
}

/// `long_list` is how many items with different keys are needed.
fn item_interest(node: &Node<'_>, long_list: usize, keys_matter: bool) -> Interest {
    let distinct = long_list.max(if keys_matter { MAX_PAIRED / 2 } else { 0 });
    let mut asked = node
        .interest
        .elements
        .as_deref()
        .cloned()
        .unwrap_or_default();
    if node.old.item().is_implied() && node.new.item().is_implied() {
        return asked;
    }
    asked.variety = asked
        .variety
        .max(distinct.saturating_mul(2))
        .max(node.interest.variety.min(4));
    for list_type in [&node.old.list_type, &node.new.list_type] {
        if let (ListType::Map(keys), 1..) = (list_type, distinct) {
            for key in keys {
                // A few values of each key make every clash; the first key makes the list long.
                let field = asked.fields.entry(key.clone()).or_default();
                field.variety =
                    field
                        .variety
                        .max(if key == &keys[0] { long_list.max(2) } else { 2 });
            }
        }
    }
    asked
}

/// Whether the new schema may prune or default what tells the items of a keyed list or a set apart.
fn may_make_items_equal(old: &Schema, new: &Schema) -> bool {
    let (was, is) = (old.item(), new.item());
    let shape_of = |item: &Schema, key| item.field(key).map(Schema::shape);
    match &new.list_type {
        ListType::Map(keys) => {
            was.default != is.default
                || keys
                    .iter()
                    .any(|key| shape_of(was, key) != shape_of(is, key))
        }
        _ => was.shape() != is.shape(),
    }
}

fn normalized(schema: &Schema, item: &Value) -> Value {
    let mut item = item.clone();
    schema.normalize(&mut item);
    item
}

/// Fills `seed` up to `length` with items that the old list takes beside it.
fn pad(node: &Node<'_>, seed: &[&Value], items: &[Value], length: usize) -> Option<Value> {
    let mut padded: Vec<_> = seed.iter().copied().cloned().collect();
    if node.old.list_type == ListType::Atomic {
        padded.resize(length, seed.first().copied().or(items.first())?.clone());
    } else {
        let identity = |item: &Value| {
            node.old
                .list_type
                .identity(&normalized(node.old.item(), item))
        };
        let mut used: HashSet<_> = padded.iter().map(identity).collect();
        padded.extend(
            items
                .iter()
                .filter(|item| used.insert(identity(item)))
                .take(length - seed.len())
                .cloned(),
        );
    }
    (padded.len() == length).then_some(padded.into())
}
