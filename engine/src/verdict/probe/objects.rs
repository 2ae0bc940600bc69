//! Objects: every combination of the fields that conditions tie together, and each other field on its own.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Explorer, Interest, Node, Probe, Sieve};
use crate::schema::{Additional, Child, Schema};

const MAX_COMBINATIONS: usize = 20_000;
const MAX_FIELDS: usize = 5_000;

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

impl Explorer {
    pub(super) fn objects(&mut self, node: &Node<'_>, sieve: &mut Sieve<'_>) {
        let parts = self.parts(node);
        let is_settled =
            node.keeps_its_conditions() && !parts.tied_field_changed && parts.counts.is_empty();
        let mut bases = Vec::new();
        let mut combinations = Combinations::new(
            parts
                .tied
                .iter()
                .map(|choice| choice.values.len())
                .collect(),
        );
        for tried in 0.. {
            let Some(picks) = combinations.next() else {
                break;
            };
            if tried > 0 && (tried == MAX_COMBINATIONS || !self.spend()) {
                self.gap("too many fields depend on each other");
                break;
            }
            let mut fields = parts.base.clone();
            for (choice, pick) in parts.tied.iter().zip(picks) {
                put(&mut fields, &choice.name, &choice.values[pick]);
            }
            if parts.offer(&fields, sieve) || (tried == 0 && !parts.counts.is_empty()) {
                bases.push(fields);
            }
            if sieve.has_valid() && (is_settled || node.needs_only_a_sample()) {
                break;
            }
        }
        for (index, base) in bases.iter().enumerate() {
            for (choice, value) in parts
                .loose
                .iter()
                .flat_map(|it| it.values.iter().map(move |value| (it, value)))
            {
                if index > 0 && !self.spend() {
                    return self.gap("too many fields depend on each other");
                }
                let mut fields = base.clone();
                put(&mut fields, &choice.name, value);
                parts.offer(&fields, sieve);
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
        let others: Vec<_> = unnamed.by_ref().take(unnamed_count).collect();

        let mut still_to_vary = if node.outer.variety > 0 { 2 } else { 0 };
        for (name, is_named) in names
            .iter()
            .map(|name| (*name, true))
            .chain(others.iter().map(|name| (name, false)))
        {
            let Some(was) = old.field(name) else { continue };
            let is = new.field(name);
            let child = if is_named {
                Child::Field(name)
            } else {
                Child::Value
            };
            let is_required = old.required.contains(name) || new.required.contains(name);
            let has_default = was.default.is_some() || is.is_some_and(|is| is.default.is_some());
            let asked = interest
                .fields
                .get(name)
                .or(interest.elements.as_deref().filter(|_| !is_named));
            let is_tied =
                asked.is_some() || (!parts.counts.is_empty() && (has_default || is_required));
            let varies = !is_tied && still_to_vary > 0;
            let is_changed =
                is != Some(was) || (new.additional == Additional::Forbidden && new != old);
            if !(is_tied || is_required || is_changed || varies || !parts.counts.is_empty()) {
                continue;
            }
            still_to_vary -= usize::from(varies);
            let own = Interest::in_variety(if varies && !was.is_implied() {
                node.outer.variety
            } else {
                0
            });
            let probes = self.below(child, was, is.unwrap_or(was), asked.unwrap_or(&own));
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
            if is_tied {
                parts.tied_field_changed |= (is_changed && !is_harmless(was, is, &probes))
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
            match sample {
                Some(sample) if is_required => {
                    parts.base.insert(name.clone(), sample);
                    values.push(None);
                }
                None if is_required => parts
                    .base
                    .extend(null.flatten().map(|null| (name.clone(), null))),
                Some(sample) if !is_named => {
                    let keys = unnamed
                        .by_ref()
                        .take(parts.counts.last().copied().unwrap_or(0));
                    parts.fillers.extend(keys.map(|key| (key, sample.clone())));
                }
                sample => parts
                    .fillers
                    .extend(sample.map(|sample| (name.clone(), sample))),
            }
            if is_changed || varies || old.required != new.required {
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
    /// Offers `fields` as they are and filled up to each count. Returns whether they lead a class.
    fn offer(&self, fields: &Fields, sieve: &mut Sieve<'_>) -> bool {
        let mut leads_class = sieve.offer(fields.clone().into()).leads_class;
        let mut filled = fields.clone();
        let mut fillers = self
            .fillers
            .iter()
            .filter(|(name, _)| !fields.contains_key(name))
            .cloned();
        for count in self.counts.range(fields.len() + 1..) {
            filled.extend(fillers.by_ref().take(count - filled.len()));
            leads_class |= sieve.offer(filled.clone().into()).leads_class;
        }
        leads_class
    }
}

/// Every way to pick one of `sizes[i]` things for each `i`, those with the fewest picks other than the first
/// coming first, so that a search that is cut short has tried the simplest.
struct Combinations {
    sizes: Vec<usize>,
    /// Picks still to yield or to extend, each with the position from which it may deviate further.
    queue: std::collections::VecDeque<(Vec<usize>, usize)>,
}

impl Combinations {
    fn new(sizes: Vec<usize>) -> Self {
        Self {
            queue: [(vec![0; sizes.len()], 0)].into(),
            sizes,
        }
    }
}

impl Iterator for Combinations {
    type Item = Vec<usize>;

    fn next(&mut self) -> Option<Vec<usize>> {
        let (picks, from) = self.queue.pop_front()?;
        let deviations =
            (from..self.sizes.len()).flat_map(|at| (1..self.sizes[at]).map(move |pick| (at, pick)));
        for (at, pick) in deviations.take((MAX_COMBINATIONS + 1).saturating_sub(self.queue.len())) {
            let mut next = picks.clone();
            next[at] = pick;
            self.queue.push_back((next, at + 1));
        }
        Some(picks)
    }
}
