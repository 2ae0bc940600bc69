//! Objects: every combination of the fields that conditions tie together, and each other field on its own.

use std::collections::{BTreeSet, VecDeque};

use serde_json::{Map, Value};

use super::sieve::{MAX_COMBINATIONS, MAX_WEIGHT};
use super::{Explorer, Interest, Node, Probe, Sieve};
use crate::schema::budget::weight;
use crate::schema::{Additional, Child, Outcome, Schema};

const MAX_FIELDS: usize = 5_000;

/// Keys that a rule about the keys of a map is likely to refuse.
const ODD_KEYS: [&str; 4] = ["a b", "*", "", "kubernetes.io/name"];

type Fields = Map<String, Value>;

/// A field and the values to try for it. `None` leaves it out.
struct Choice {
    name: String,
    values: Vec<Option<Value>>,
}

#[derive(Default)]
struct Parts {
    /// Required fields that no condition looks at, with harmless values.
    base: Fields,
    /// Fields that conditions look at.
    tied: Vec<Choice>,
    /// Whether the new schema treats some value of a tied field differently.
    tied_field_changed: bool,
    /// The other fields, with the values that may be harmed.
    loose: Vec<Choice>,
    /// The field counts worth reaching, and optional fields to reach them with.
    counts: BTreeSet<usize>,
    fillers: Vec<(String, Value)>,
}

impl Explorer<'_> {
    pub(super) fn objects(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        let parts = self.parts(node);
        let is_settled = node.outer.is_empty()
            && sieve.conditions.are_settled()
            && !parts.tied_field_changed
            && parts.counts.is_empty();
        let sizes = parts.tied.iter().map(|choice| choice.values.len());
        for deviations in Combinations::new(sizes.collect()) {
            if sieve.is_done() || (deviations.len() > 1 && !sieve.takes_combination()) {
                return;
            }
            let fields = parts.combine(&deviations);
            // A count depends on the loose fields too, so no base stands for another.
            if parts.offer(&fields, sieve) || !parts.counts.is_empty() {
                parts.offer_loose(&fields, sieve);
            }
            if sieve.has_valid() && (is_settled || node.needs_only_a_sample()) {
                return;
            }
        }
    }

    fn parts(&mut self, node: &Node<'_>) -> Parts {
        let Node {
            old, new, interest, ..
        } = *node;
        let mut parts = Parts {
            counts: self.field_counts(node),
            ..Parts::default()
        };
        let mut names: BTreeSet<_> = interest.fields.keys().collect();
        names.extend(
            [old, new]
                .into_iter()
                .flat_map(|schema| schema.properties.keys().chain(&schema.required)),
        );
        let mut unnamed = (1..)
            .map(|number| format!("key{number}"))
            .filter(|key| !names.contains(key));
        let unnamed_count = if old.additional == Additional::Forbidden {
            0
        } else {
            1 + usize::from(interest.variety > 0)
        };
        let mut others: Vec<_> = unnamed.by_ref().take(unnamed_count).collect();
        let is_map = matches!(old.additional, Additional::Schema(_));
        let asks_about_keys = is_map && interest.variety > node.outer.variety;
        let odd_keys = ODD_KEYS
            .map(str::to_owned)
            .into_iter()
            .chain(["k".repeat(400)]);
        others.extend(odd_keys.filter(|key| asks_about_keys && !names.contains(key)));

        let mut still_to_vary: usize = if node.outer.variety > 0 { 2 } else { 0 };
        for (name, is_named) in names
            .iter()
            .map(|name| (*name, true))
            .chain(others.iter().map(|name| (name, false)))
        {
            if !self.proofs.budget.spend(name.len() + old.required.len()) {
                break;
            }
            let Some(was) = old.field(name) else { continue };
            let is = new.field(name);
            let child = if is_named {
                Child::Field(name)
            } else {
                Child::Value
            };
            let is_required = old.required.contains(name)
                || new.required.contains(name)
                || (is_named && has_bad_default(was));
            let has_default = was.default.is_some() || is.is_some_and(|is| is.default.is_some());
            let asked = interest
                .fields
                .get(name)
                .or(interest.elements.as_deref().filter(|_| !is_named));
            let is_tied =
                asked.is_some() || (!parts.counts.is_empty() && (has_default || is_required));
            let varies = !is_tied && (still_to_vary > 0 || asks_about_keys);
            let is_changed = self.seeks_harms
                && (!is.is_some_and(|is| self.proofs.is_harmless(was, is))
                    || (new.additional == Additional::Forbidden && new != old));
            if !(is_tied || is_required || is_changed || varies || !parts.counts.is_empty()) {
                continue;
            }
            still_to_vary = still_to_vary.saturating_sub(usize::from(varies));
            let own = Interest::in_variety(if varies && !was.is_implied() {
                node.outer.variety
            } else {
                0
            });
            let found = self.below(child, was, is.unwrap_or(was), asked.unwrap_or(&own));
            let probes = &found.probes;
            let sample = probes.first().map(|probe| probe.value.clone());
            let null = null_matters(was, is, is_named).then_some(Some(Value::Null));
            let values = |keep: &dyn Fn(usize, &Probe) -> bool| -> Vec<_> {
                let kept = probes
                    .iter()
                    .enumerate()
                    .filter(|(index, probe)| keep(*index, probe));
                kept.map(|(_, probe)| Some(probe.value.clone()))
                    .chain(null.clone())
                    .collect()
            };
            if let Some(sample) = sample.as_ref().filter(|_| !is_named && name == &others[0]) {
                let count = parts.counts.last().copied().unwrap_or(0);
                if weight(sample) * count > MAX_WEIGHT {
                    self.gap("its bound on fields is too large to reach");
                } else {
                    let keys = unnamed.by_ref().take(count);
                    parts.fillers.extend(keys.map(|key| (key, sample.clone())));
                }
            }
            if is_tied {
                parts.tied_field_changed |= (is_changed && !is_harmless(was, is, probes))
                    || (is_required && !old.required.contains(name));
                let mut values = values(&|_, _| true);
                let is_wanted = is_required || asked.is_some_and(|asked| asked.variety > 0);
                values.insert(if is_wanted { values.len().min(1) } else { 0 }, None);
                parts.tied.push(Choice {
                    name: name.clone(),
                    values,
                });
                continue;
            }
            let mut values = values(&|index, probe| index == 0 || varies || probe.harms > 0);
            // A field that can only be null is there all the same.
            let sample = sample
                .or(null.flatten())
                .map(|sample| (name.clone(), sample));
            if is_required {
                parts.base.extend(sample);
                values.push(None);
            } else if is_named {
                parts.fillers.extend(sample);
            }
            if is_changed || varies || is_required != old.required.contains(name) {
                parts.loose.push(Choice {
                    name: name.clone(),
                    values,
                });
            }
        }
        parts
    }

    /// Defaults add to what is sent, so the counts just below each bound matter too.
    fn field_counts(&mut self, node: &Node<'_>) -> BTreeSet<usize> {
        let defaults = |schema: &Schema| {
            schema
                .properties
                .values()
                .filter(|field| field.default.is_some())
                .count()
        };
        let defaults = defaults(node.old).max(defaults(node.new));
        let mut edges: Vec<_> = node
            .schemas()
            .flat_map(|schema| schema.property_count.edges())
            .collect();
        if defaults == 0
            && node.old.property_count == node.new.property_count
            && node.old.required == node.new.required
            && node.interest.tests.is_empty()
        {
            edges.retain(|edge| *edge == node.old.property_count.min);
        }
        edges.retain(|edge| {
            node.old
                .property_count
                .max
                .is_none_or(|max| *edge <= max.saturating_add(defaults))
        });
        if edges.iter().any(|edge| *edge > MAX_FIELDS) && node.old.other_fields().is_some() {
            self.gap("its bound on fields is too large to reach");
        }
        let reachable = edges.into_iter().map(|edge| edge.min(MAX_FIELDS));
        reachable
            .flat_map(|edge| edge.saturating_sub(defaults)..=edge)
            .collect()
    }
}

/// The API server takes a default without those of its fields, so a CRD can have one that makes objects invalid.
fn has_bad_default(schema: &Schema) -> bool {
    schema.default.clone().is_some_and(|mut default| {
        schema.normalize(&mut default);
        schema.outcome(&default) == Outcome::Failed
    })
}

/// Null acts like an absent field, unless it is kept or is a map's value that gets a default.
fn null_matters(was: &Schema, is: Option<&Schema>, is_named: bool) -> bool {
    std::iter::once(was)
        .chain(is)
        .any(|schema| schema.nullable || (!is_named && schema.default.is_some()))
}

fn is_harmless(was: &Schema, is: Option<&Schema>, probes: &[Probe]) -> bool {
    is.is_some_and(|is| (&is.default, is.nullable) == (&was.default, was.nullable))
        && probes.iter().all(|probe| probe.harms == 0)
}

fn put(fields: &mut Fields, name: &str, value: &Option<Value>) {
    match value {
        Some(value) => fields.insert(name.to_owned(), value.clone()),
        None => fields.remove(name),
    };
}

impl Parts {
    fn combine(&self, deviations: &[Deviation]) -> Fields {
        let mut fields = self.base.clone();
        let firsts = self.tied.iter().map(|choice| (choice, 0));
        let others = deviations.iter().map(|(at, pick)| (&self.tied[*at], *pick));
        for (choice, pick) in firsts.chain(others) {
            put(&mut fields, &choice.name, &choice.values[pick]);
        }
        fields
    }

    /// Offers `base` with each value of each loose field.
    fn offer_loose(&self, base: &Fields, sieve: &mut Sieve<'_>) {
        for choice in &self.loose {
            for value in &choice.values {
                if sieve.is_done() {
                    return;
                }
                let mut fields = base.clone();
                put(&mut fields, &choice.name, value);
                self.offer(&fields, sieve);
            }
        }
    }

    /// Offers `fields` as they are and filled up to each count. Returns whether they lead a class.
    fn offer(&self, fields: &Fields, sieve: &mut Sieve<'_>) -> bool {
        let mut leads_class = sieve.offer(fields.clone().into()).leads_class;
        if self.counts.is_empty() {
            return leads_class;
        }
        let mut filled = fields.clone();
        let mut fillers = self
            .fillers
            .iter()
            .filter(|(name, _)| !fields.contains_key(name))
            .cloned();
        for count in self.counts.range(fields.len() + 1..) {
            if sieve.is_done() {
                break;
            }
            filled.extend(fillers.by_ref().take(count - filled.len()));
            leads_class |= sieve.offer(filled.clone().into()).leads_class;
        }
        leads_class
    }
}

/// A position, and which of its things is picked in place of the first.
type Deviation = (usize, usize);

/// Every way to pick one of `sizes[i]` things for each `i`, those with the fewest deviations coming first, so that
/// a search that is cut short has tried the simplest.
struct Combinations {
    sizes: Vec<usize>,
    queue: VecDeque<Vec<Deviation>>,
}

impl Combinations {
    fn new(sizes: Vec<usize>) -> Self {
        let queue = [Vec::new()].into();
        Self { sizes, queue }
    }
}

impl Iterator for Combinations {
    type Item = Vec<Deviation>;

    fn next(&mut self) -> Option<Self::Item> {
        let deviations = self.queue.pop_front()?;
        let from = deviations.last().map_or(0, |(at, _)| at + 1);
        let further =
            (from..self.sizes.len()).flat_map(|at| (1..self.sizes[at]).map(move |pick| (at, pick)));
        // The sieve gives up, and says so, before it comes to one that is left out here.
        let singles: usize = self.sizes.iter().sum();
        let room = (singles + MAX_COMBINATIONS + 1).saturating_sub(self.queue.len());
        let extended = further
            .take(room)
            .map(|next| [&deviations[..], &[next]].concat());
        self.queue.extend(extended);
        Some(deviations)
    }
}
