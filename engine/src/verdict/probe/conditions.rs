//! The rules and branches of one node that a search heeds.
//!
//! Each new rule that is not proved has a search of its own. The conditions of the old schema only make fewer values
//! valid, so one counts only after it has refused a value that would have shown something.

use super::Interest;
use crate::schema::{Check, Issue, Outcome, Rule, Schema};
use crate::verdict::proofs::{Proofs, branch_sees_the_same, keeps_branches};

/// What a search of one node is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal<'s> {
    /// Every harm but the breaches of the node's own rules.
    Harms,
    Breach(&'s Rule),
    /// A valid value of each class that the nodes above tell apart.
    Classes,
}

impl Goal<'_> {
    /// Whether no number of values settles it.
    pub fn is_open_ended(self) -> bool {
        matches!(self, Self::Breach(rule) if !rule.is_decidable())
    }
}

#[derive(Clone)]
pub(super) struct Conditions<'s> {
    pub goal: Goal<'s>,
    has_open_branches: bool,
    old_rules: Vec<&'s Rule>,
    heeds_branches: bool,
}

impl<'s> Conditions<'s> {
    pub fn new(old: &Schema, new: &Schema, goal: Goal<'s>, proofs: &Proofs<'_>) -> Self {
        let sees_the_same = |branch| branch_sees_the_same(branch, old, new);
        let are_settled = goal != Goal::Harms
            || proofs.is_harmless(old, new)
            || (keeps_branches(old, new) && new.branches().all(sees_the_same));
        Self {
            goal,
            has_open_branches: !are_settled,
            old_rules: Vec::new(),
            // The failures of `allOf` can't be told from those of the node's own keywords.
            heeds_branches: !are_settled || !old.all_of.is_empty(),
        }
    }

    /// Whether no condition of the new node is in question.
    pub fn are_settled(&self) -> bool {
        !matches!(self.goal, Goal::Breach(_)) && !self.has_open_branches
    }

    /// `outer`, and what the heeded conditions ask.
    pub fn interest(&self, outer: &Interest, old: &Schema, new: &Schema) -> Interest {
        let mut interest = outer.clone();
        if self.heeds_branches {
            old.branches()
                .chain(new.branches())
                .for_each(|branch| interest.add_branch(branch));
        }
        let mut rules = self.old_rules.clone();
        if let Goal::Breach(rule) = self.goal {
            rules.push(rule);
        }
        for reads in rules.into_iter().filter_map(Rule::reads) {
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
