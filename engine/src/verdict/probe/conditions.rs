//! The rules and branches of one node that a search heeds.
//!
//! Those of the new schema count unless they are proved. Those of the old schema only make fewer values valid, so
//! one counts only after it has refused a value that would have shown something.

use super::Interest;
use crate::schema::{Check, Issue, Outcome, Rule, Schema};
use crate::verdict::proofs::{Proofs, branch_sees_the_same, keeps_branches};

#[derive(Clone)]
pub(super) struct Conditions<'s> {
    /// The new rules that are not proved.
    pub open_rules: Vec<&'s Rule>,
    pub has_open_branches: bool,
    old_rules: Vec<&'s Rule>,
    heeds_branches: bool,
}

impl<'s> Conditions<'s> {
    pub fn new(old: &'s Schema, new: &'s Schema, proofs: &Proofs<'_>) -> Self {
        let rules = new.rules.iter().map(|rule| &**rule);
        let are_settled = proofs.is_harmless(old, new)
            || (keeps_branches(old, new)
                && new.branches().all(|it| branch_sees_the_same(it, old, new)));
        Self {
            open_rules: rules
                .filter(|rule| !proofs.implies(old, new, rule))
                .collect(),
            has_open_branches: !are_settled,
            old_rules: Vec::new(),
            // The failures of `allOf` can't be told from those of the node's own keywords.
            heeds_branches: !are_settled || !old.all_of.is_empty(),
        }
    }

    pub fn are_settled(&self) -> bool {
        self.open_rules.is_empty() && !self.has_open_branches
    }

    /// `outer`, and what the heeded conditions ask.
    pub fn interest(&self, outer: &Interest, old: &Schema, new: &Schema) -> Interest {
        let mut interest = outer.clone();
        if self.heeds_branches {
            old.branches()
                .chain(new.branches())
                .for_each(|branch| interest.add_branch(branch));
        }
        let rules = self.open_rules.iter().chain(&self.old_rules);
        for reads in rules.filter_map(|rule| rule.reads()) {
            reads.all.iter().for_each(|read| interest.add_read(read));
        }
        interest
    }

    /// Whether the objection of the old schema holds for all the values that this one stands for.
    pub fn is_final(&self, issue: &Issue<'_>) -> bool {
        let is_own = issue.path.0.is_empty();
        issue.outcome == Outcome::Failed
            && match issue.check {
                Check::Rule(rule) => {
                    is_own && rule.is_decidable() && self.old_rules.contains(&rule)
                }
                Check::Branches(_) => is_own && self.heeds_branches,
                _ => true,
            }
    }

    /// Heeds a condition of the old node from now on. Returns whether that is news.
    pub fn heed(&mut self, check: Check<'s>) -> bool {
        match check {
            Check::Rule(rule) if !self.old_rules.contains(&rule) => {
                self.old_rules.push(rule);
                true
            }
            Check::Branches(_) => !std::mem::replace(&mut self.heeds_branches, true),
            _ => false,
        }
    }
}
