//! Runs several patterns' automata side by side, to find a string for each way in which they can disagree.

use std::collections::{HashMap, HashSet};

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::start;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::schema::pattern::MAX_AUTOMATON_BYTES;
use crate::schema::{Budget, Pattern};

const MAX_STATES: usize = 20_000;
const MAX_STEPS: usize = 400_000;
/// For all automata together, and again for the strings that are found.
const MAX_BYTES: usize = 6 << 20;
/// What building an automaton and following a step count as.
const AUTOMATON_WORK: usize = 20_000;
const STEP_WORK: usize = 20;

pub(super) struct Representatives {
    pub strings: Vec<String>,
    pub is_complete: bool,
}

/// A shortest string for each combination of matching patterns and position among `lengths`.
pub(super) fn representatives(
    patterns: &[Pattern],
    lengths: &[usize],
    budget: &Budget,
) -> Representatives {
    let may_start = budget.spend(patterns.len() * AUTOMATON_WORK);
    let Some(mut product) = may_start.then(|| Product::new(patterns)).flatten() else {
        return Representatives {
            strings: Vec::new(),
            is_complete: false,
        };
    };
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let mut strings: Vec<String> = Vec::new();
    let mut seen_classes = HashSet::new();
    // Each step is a state, the step before it and the letter between them.
    let mut steps = vec![(0, 0, '\0')];
    let mut visited = HashSet::new();
    let (mut layer, mut length) = (0..1, 0);
    while !layer.is_empty() {
        // Up to the last bound, the length is part of the state.
        if length <= longest {
            visited.clear();
        }
        let position = lengths.iter().filter(|bound| **bound < length).count();
        for index in layer.clone() {
            let state = steps[index].0;
            let is_small = steps.len() < MAX_STEPS && strings.len() * length < MAX_BYTES;
            let may_go_on = is_small && budget.spend(product.work_at(state));
            let Some(explored) = product.explore(state).filter(|_| may_go_on) else {
                return Representatives {
                    strings,
                    is_complete: false,
                };
            };
            if seen_classes.insert((explored.matches, position)) {
                let back = std::iter::successors(Some(index), |at| Some(steps[*at].1)).take(length);
                strings.push(
                    back.map(|at| steps[at].2)
                        .collect::<Vec<_>>()
                        .into_iter()
                        .rev()
                        .collect(),
                );
            }
            let onward = explored
                .next
                .iter()
                .filter(|(next, _)| visited.insert(*next));
            steps.extend(onward.map(|(next, letter)| (*next, index, *letter)));
        }
        (layer, length) = (layer.end..steps.len(), length + 1);
    }
    Representatives {
        strings,
        is_complete: true,
    }
}

/// Where each automaton stands; `None` once it has matched, since patterns match anywhere.
type State = Vec<Option<LazyStateID>>;

struct Explored {
    /// One bit for each pattern that matches if the string ends here.
    matches: u128,
    next: Vec<(usize, char)>,
}

struct Product {
    automata: Vec<(DFA, Cache)>,
    alphabet: Vec<char>,
    numbers: HashMap<State, usize>,
    states: Vec<(State, Option<Explored>)>,
}

impl Product {
    fn new(patterns: &[Pattern]) -> Option<Self> {
        if patterns.len() > u128::BITS as usize {
            return None;
        }
        let (mut automata, mut start, mut classes) = (Vec::new(), Vec::new(), Vec::new());
        for pattern in patterns {
            let source = pattern
                .translated()
                .ok()
                .filter(|it| it.len() < MAX_AUTOMATON_BYTES >> 4)?;
            collect_classes(&regex_syntax::parse(source).ok()?, &mut classes);
            // Clearing the cache would renumber the states that we hold, so a full cache is an error.
            let config = DFA::config()
                .cache_capacity(MAX_BYTES / patterns.len())
                .minimum_cache_clear_count(Some(0));
            let most_bytes = MAX_AUTOMATON_BYTES.min(MAX_BYTES / patterns.len());
            let automaton = thompson::Config::new()
                .nfa_size_limit(Some(most_bytes))
                .which_captures(thompson::WhichCaptures::None);
            let dfa = DFA::builder()
                .configure(config)
                .thompson(automaton)
                .build(source)
                .ok()?;
            let mut cache = dfa.create_cache();
            start.push(Some(
                dfa.start_state(&mut cache, &start::Config::new()).ok()?,
            ));
            automata.push((dfa, cache));
        }
        let numbers = HashMap::from([(start.clone(), 0)]);
        Some(Self {
            automata,
            alphabet: alphabet(classes),
            numbers,
            states: vec![(start, None)],
        })
    }

    fn work_at(&self, number: usize) -> usize {
        match self.states[number].1 {
            Some(_) => STEP_WORK,
            None => STEP_WORK * self.alphabet.len() * self.automata.len(),
        }
    }

    fn explore(&mut self, number: usize) -> Option<&Explored> {
        if self.states[number].1.is_none() {
            let state = self.states[number].0.clone();
            let mut explored = Explored {
                matches: 0,
                next: Vec::new(),
            };
            for (at, (dfa, cache)) in state.iter().zip(&mut self.automata) {
                let matches = at.map_or(Some(true), |at| {
                    Some(dfa.next_eoi_state(cache, at).ok()?.is_match())
                })?;
                explored.matches = explored.matches << 1 | u128::from(matches);
            }
            for index in 0..self.alphabet.len() {
                let letter = self.alphabet[index];
                let next = self.after(&state, letter)?;
                if explored.next.iter().all(|(known, _)| *known != next) {
                    explored.next.push((next, letter));
                }
            }
            self.states[number].1 = Some(explored);
        }
        self.states[number].1.as_ref()
    }

    fn after(&mut self, state: &State, letter: char) -> Option<usize> {
        let mut next = state.clone();
        for (at, (dfa, cache)) in next.iter_mut().zip(&mut self.automata) {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                if let Some(from) = *at {
                    *at = Some(dfa.next_state(cache, from, byte).ok()?).filter(|to| !to.is_match());
                }
            }
        }
        let number = *self.numbers.entry(next).or_insert_with_key(|next| {
            self.states.push((next.clone(), None));
            self.states.len() - 1
        });
        (number < MAX_STATES).then_some(number)
    }
}

type Ranges = Vec<(char, char)>;

fn collect_classes(expression: &Hir, into: &mut Vec<Ranges>) {
    match expression.kind() {
        HirKind::Literal(text) => into.extend(
            String::from_utf8_lossy(&text.0)
                .chars()
                .map(|it| vec![(it, it)]),
        ),
        HirKind::Class(Class::Unicode(class)) => {
            into.push(class.iter().map(|it| (it.start(), it.end())).collect())
        }
        HirKind::Class(Class::Bytes(class)) => into.push(
            class
                .iter()
                .map(|it| (it.start().into(), it.end().into()))
                .collect(),
        ),
        HirKind::Look(_) => into.extend([
            vec![('\n', '\n')],
            vec![('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')],
        ]),
        other => other
            .subs()
            .iter()
            .for_each(|part| collect_classes(part, into)),
    }
}

/// One character, the most readable, from each set that no class tells apart.
fn alphabet(mut classes: Vec<Ranges>) -> Vec<char> {
    classes.sort_unstable();
    classes.dedup();
    let readable = ('a'..='z')
        .chain('0'..='9')
        .chain('A'..='Z')
        .chain('!'..='~')
        .chain([' ', 'é', '\n']);
    let edges = classes
        .iter()
        .flatten()
        .flat_map(|&(first, last)| std::iter::once(first).chain((last..=char::MAX).nth(1)));
    let contains = |class: &Ranges, letter: char| {
        class
            .get(class.partition_point(|(_, last)| *last < letter))
            .is_some_and(|(first, _)| *first <= letter)
    };
    let mut seen = HashSet::new();
    let is_first = |letter: &char| {
        seen.insert(
            classes
                .iter()
                .map(|class| contains(class, *letter))
                .collect::<Vec<_>>(),
        )
    };
    readable
        .chain(edges)
        .chain(['\0'])
        .filter(is_first)
        .collect()
}
