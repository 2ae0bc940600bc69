//! Splits on what terms ask about, until every case is settled.

use std::cell::Cell;

use super::evaluate::{Case, Evaluation, Open};
use super::term::Term;

/// How many terms one proof may evaluate.
const MAX_STEPS: usize = 200_000;
/// Each assumption is a frame on the stack.
const MAX_ASSUMPTIONS: usize = 200;

/// Whether `goal` is true wherever all `premises` are.
pub(super) fn follows(goal: &Term, premises: &[Term]) -> bool {
    let steps = Cell::new(MAX_STEPS);
    let fails = |case: &Case, term: &Term| {
        let result = Evaluation::new(case, &steps)
            .comparing_elements()
            .truth(term)?;
        Ok(result != Some(true))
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
    in_every(&Case::default(), &mut |case| {
        if Evaluation::new(case, &steps).truth(goal)? == Some(true) {
            return Ok(true);
        }
        // One premise is usually enough, and the others would multiply the cases.
        let mut alone = premises.chunks(1);
        Ok(alone.any(|premise| is_impossible(case, premise)) || is_impossible(case, premises))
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
