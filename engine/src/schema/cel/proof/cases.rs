//! Splits on what terms ask about, until every case is settled.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;

use super::evaluate::Evaluation;
use super::term::Term;

/// How many terms one proof may evaluate.
const MAX_STEPS: usize = 200_000;
/// Each assumption is a frame on the stack.
const MAX_ASSUMPTIONS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    Fails(String),
    Equals(String, Value),
    AtMost(String, i128),
    Same(String, String),
}

#[derive(Debug)]
pub(super) enum Assumption {
    Answer(Question, bool),
    /// The element of a range for which the condition of one loop fares worst.
    Element {
        range: String,
        name: String,
    },
}

/// The values for which some assumptions hold.
#[derive(Clone, Default)]
pub(super) struct Case(Vec<Rc<Assumption>>);

impl Case {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn with(&self, assumption: Assumption) -> Self {
        let mut refined = self.clone();
        refined.0.push(Rc::new(assumption));
        refined
    }

    pub fn answer(&self, question: Question) -> Result<bool, Open> {
        use Question::{AtMost, Equals, Same};
        let follows = |assumption: &Rc<Assumption>| match (&**assumption, &question) {
            (Assumption::Answer(known, answer), _) if *known == question => Some(*answer),
            (Assumption::Answer(Equals(known, _), true), Equals(name, _)) if known == name => {
                Some(false)
            }
            (Assumption::Answer(AtMost(known, bound), answer), AtMost(name, asked)) => {
                (known == name && (bound < asked) == *answer).then_some(*answer)
            }
            _ => None,
        };
        let by_chain = || match &question {
            Same(one, other) if one != other => self.equal_to(one).contains(&other).then_some(true),
            _ => None,
        };
        self.0
            .iter()
            .find_map(follows)
            .or_else(by_chain)
            .ok_or_else(|| {
                let assume = |answer| Assumption::Answer(question.clone(), answer);
                Open::Split(vec![assume(true), assume(false)])
            })
    }

    /// `name`, and all that a chain of equalities leads to.
    fn equal_to<'a>(&'a self, name: &'a String) -> Vec<&'a String> {
        let mut found = vec![name];
        let mut next = 0;
        while let Some(&known) = found.get(next) {
            for assumption in &self.0 {
                if let Assumption::Answer(Question::Same(one, other), true) = &**assumption
                    && (one == known || other == known)
                {
                    let new = [one, other].into_iter().find(|it| !found.contains(it));
                    found.extend(new);
                }
            }
            next += 1;
        }
        found
    }

    /// What to assume for `name` to be an element of `range`.
    pub fn naming(range: String, name: String) -> Open {
        Open::Split(vec![Assumption::Element { range, name }])
    }

    pub fn elements(&self, of: &str) -> Vec<String> {
        let elements = self.0.iter().filter_map(|assumption| match &**assumption {
            Assumption::Element { range, name } if range == of => Some(name.clone()),
            _ => None,
        });
        elements.collect()
    }
}

/// Why a term has no result yet.
pub(super) enum Open {
    /// One of these holds.
    Split(Vec<Assumption>),
    TooLarge,
}

/// Whether `goal` is true wherever all `premises` are.
pub(super) fn follows(goal: &Term, premises: &[Term]) -> bool {
    let steps = Cell::new(MAX_STEPS);
    let fails = |case: &Case, term: &Term| {
        Ok(!Evaluation::new(case, &steps)
            .comparing_elements()
            .holds(term)?)
    };
    let is_impossible = |case: &Case, premises: &[Term]| {
        let settles = |case: &Case| {
            for premise in premises {
                if fails(case, premise)? {
                    return Ok(true);
                }
            }
            // A premise may have brought the element that the goal was missing.
            Ok(!fails(case, goal)?)
        };
        in_every(case, &mut |case| settles(case))
    };
    let mut order: Vec<_> = premises.chunks(1).collect();
    in_every(&Case::default(), &mut |case| {
        if Evaluation::new(case, &steps).holds(goal)? {
            return Ok(true);
        }
        // One premise is usually enough, and the others would multiply the cases.
        let Some(enough) = order.iter().position(|alone| is_impossible(case, alone)) else {
            return Ok(is_impossible(case, premises));
        };
        order.swap(0, enough);
        Ok(true)
    })
}

/// Whether `holds` is true in every refinement of `case`.
pub(super) fn in_every(case: &Case, holds: &mut dyn FnMut(&Case) -> Result<bool, Open>) -> bool {
    match holds(case) {
        Ok(held) => held,
        Err(Open::Split(assumptions)) if case.len() < MAX_ASSUMPTIONS => assumptions
            .into_iter()
            .all(|assumption| in_every(&case.with(assumption), holds)),
        Err(_) => false,
    }
}
