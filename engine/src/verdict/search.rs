//! Spares the searches that a proof or an earlier search has settled.

use std::sync::Arc;

use super::probe::{Found, Interest, explore};
use super::proofs::Proofs;
use crate::crd::{Crd, Version};
use crate::schema::cel::{Reach, Read};
use crate::schema::{Budget, Rule, Schema};

/// The last search of one CRD. Its versions often differ in nothing but their names.
pub(super) struct Searched {
    is_worth_keeping: bool,
    last: Option<([Schema; 2], Interest, Found)>,
}

impl Searched {
    pub fn new(crd: &Crd) -> Self {
        let served = crd.versions.iter().filter(|version| version.served);
        Self {
            is_worth_keeping: served.count() > 1,
            last: None,
        }
    }

    pub fn search(
        &mut self,
        versions: [&Version; 2],
        interest: Interest,
        proofs: &Proofs<'_>,
    ) -> Found {
        let [old, new] = versions.map(|version| &version.schema);
        if interest.is_empty() && proofs.is_harmless(old, new) {
            return Found::default();
        }
        if !self.is_worth_keeping {
            return explore(old, new, &interest, proofs);
        }
        let nameless = [old, new].map(without_version);
        match &self.last {
            Some((schemas, asked, found)) if *schemas == nameless && *asked == interest => {
                found.clone()
            }
            _ => {
                let found = explore(old, new, &interest, proofs);
                self.last = Some((nameless, interest, found.clone()));
                found
            }
        }
    }
}

/// Leaves the version's name in where the CRD's author has a demand of it.
fn without_version(schema: &Schema) -> Schema {
    let may_read_it = |rule: &Arc<Rule>| {
        let is_version = |read: &Read| {
            read.path
                .first()
                .is_none_or(|it| *it == Reach::Field("apiVersion".to_owned()))
        };
        rule.reads()
            .is_none_or(|reads| reads.all.iter().any(is_version))
    };
    let is_free = schema.branches().next().is_none() && !schema.rules.iter().any(may_read_it);
    let mut schema = schema.clone();
    if let Some(field) = schema
        .properties
        .get_mut("apiVersion")
        .filter(|it| is_free && it.all_of.is_empty())
    {
        field.allowed.clear();
    }
    schema
}

/// Searches what `source` holds and storage at `passed` prunes or defaults.
pub(super) fn passing(source: &Schema, passed: &Version, budget: &Budget) -> Found {
    if budget.exhausted().is_some() {
        return Found::default();
    }
    let shape = passed.schema.shape();
    let proofs = Proofs::new(budget);
    if proofs.is_harmless(source, &shape) {
        return Found::default();
    }
    explore(source, &shape, &Interest::default(), &proofs)
}
