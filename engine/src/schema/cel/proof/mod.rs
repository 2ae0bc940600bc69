//! Shows that a rule of the new schema holds for every value that the old one accepts, without trying any.
//!
//! `translate` restates the rules of both schemas as terms about the value as the old schema stores it. Fields that
//! the old schema lacks or requires, and new defaults, are worked in. `cases` then splits on whatever the terms ask
//! about, until in each case the new rule holds or an old one fails. What `evaluate` doesn't understand may have any
//! result, so a proof can be missed, but not invented.

mod cases;
mod evaluate;
mod operand;
mod term;
mod translate;

use super::Rule;
use crate::schema::Schema;

impl Rule {
    /// Whether this rule of `new` surely holds for what `new` makes of any value that `old` accepts.
    pub fn is_implied(&self, old: &Schema, new: &Schema) -> bool {
        if !self.runs_on_create() {
            return true;
        }
        let old_rules = || old.rules.iter().filter(|rule| rule.runs_on_create());
        let is_unchanged = old_rules().any(|rule| **rule == *self);
        if is_unchanged && operand::looks_the_same(old, new) {
            return true;
        }
        let Some(goal) = translate::rule(self, old, new) else {
            return false;
        };
        let mut premises = Vec::new();
        let (same, others): (Vec<_>, Vec<_>) = old_rules().partition(|rule| ***rule == *self);
        for rule in same.into_iter().chain(others) {
            match translate::rule(rule, old, old) {
                Some(premise) if premise == goal => return true,
                premise => premises.extend(premise),
            }
        }
        cases::follows(&goal, &premises)
    }
}
