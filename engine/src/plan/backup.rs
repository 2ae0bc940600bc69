//! Compares objects with the backup that a run took of them: to report what it lost, and to put that back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Plan;
use crate::address::Address;
use crate::convert::stash::{self, Entry};
use crate::convert::{Converter, Route};
use crate::crd::Crd;
use crate::object::Object;
use crate::report::Finding;
use crate::rules::Rules;
use crate::verdict::loss::{self, content};

/// What one object has lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lost {
    /// The object, at the version of its backup.
    pub address: Address,
    /// One that was created again under its name gets nothing.
    pub uid: String,
    /// For showing.
    pub fields: BTreeSet<String>,
    entries: Vec<Entry>,
}

impl Lost {
    /// Puts the values back into `object`, except where it has been edited since.
    pub fn put_into(&self, object: &mut Value) {
        if object.uid() == self.uid {
            stash::restore(object, &self.entries);
        }
    }
}

/// How one object differs from its backup in ways that the plan did not announce.
#[derive(Default)]
pub struct Difference {
    /// What nobody but the run can have done.
    pub lost: Vec<Finding>,
    /// What may be somebody's edit.
    pub edited: Vec<Finding>,
}

/// The objects of one CRD, before a run and after it.
pub struct Comparison<'a> {
    plan: &'a Plan,
    old: &'a Crd,
    new: &'a Crd,
    /// There and back.
    converters: Option<[Converter<'a>; 2]>,
    /// The version at which objects are read afterwards.
    version: &'a str,
}

impl<'a> Comparison<'a> {
    /// `None` if somebody else's webhook gives the objects another shape.
    pub fn new(
        plan: &'a Plan,
        [old, new]: [&'a Crd; 2],
        conversion: Option<(&'a Route, &'a Rules)>,
    ) -> Option<Self> {
        let both_ways = |(route, rules): (&Route, &'a Rules)| {
            let chain = rules.chain(&route.crd);
            Some([chain.along(route)?, chain.along(&route.reversed())?])
        };
        let version = match (conversion, old.version_to_read()?) {
            (Some((route, _)), _) => &route.to_version,
            (None, version) if new.served(version).is_some() => version,
            _ if old.converts_by_webhook || new.converts_by_webhook => return None,
            _ => new.version_to_read()?,
        };
        Some(Self {
            plan,
            old,
            new,
            converters: conversion.and_then(both_ways),
            version,
        })
    }

    /// Where the objects are listed afterwards.
    pub fn collection(&self) -> Address {
        Address::new(&self.new.api_version(self.version), &self.new.plural)
    }

    fn converted(&self, object: &Value) -> Value {
        let mut converted = object.clone();
        if let Some([forward, _]) = &self.converters {
            // The plan was blocked if an object could not be converted.
            let _ = forward.catch_up(&mut converted, true);
        }
        converted
    }

    /// `saved` as the plan has it afterwards, and whether anyone but the run's conversion has edited it.
    fn expected(&self, saved: &Value, now: &Value) -> (Value, bool) {
        let expected = self.converted(saved);
        let counted = |object: &Value| {
            let mut counted = content(object.clone());
            crate::object::remove(&mut counted, &["status"]);
            counted
        };
        // A run that was interrupted has not come to every object.
        let own_edits = i64::from(
            counted(&expected) != counted(saved) && counted(&self.converted(now)) == counted(now),
        );
        let generation = |object: &Value| {
            object["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default()
        };
        (
            expected,
            generation(now) > generation(saved).saturating_add(own_edits),
        )
    }

    /// `object` without what the new CRD can't hold.
    fn held(&self, mut object: Value) -> Value {
        let storage = self
            .new
            .storage()
            .filter(|_| !self.new.converts_by_webhook || self.converters.is_some());
        for version in storage.into_iter().chain(self.new.version(self.version)) {
            version.schema.prune(&mut object);
        }
        object
    }

    /// Controllers write the status all the time, so there only what the new CRD can't hold is a difference.
    fn with_status_of(&self, expected: &Value, now: &Value) -> Value {
        let mut object = now.clone();
        crate::object::remove(&mut object, &["status"]);
        if let Some(status) = self.held(expected.clone()).get("status") {
            object["status"] = status.clone();
        }
        object
    }

    /// Compares one object.
    pub fn of(&self, saved: &Value, now: &Value) -> Difference {
        let mut difference = Difference::default();
        let Some((was, is)) = self
            .old
            .version(saved.version())
            .zip(self.new.version(self.version))
        else {
            return difference;
        };
        let (expected, is_edited) = self.expected(saved, now);
        let now = content(self.with_status_of(&expected, now));
        for loss in loss::between(&was.schema, &content(expected), &is.schema, &now) {
            let finding = loss.finding(&self.old.name, &was.name, &saved.id());
            if self.plan.accepts(&finding)
                || self.plan.changes_default(&self.old.name, &loss.spelled)
            {
                continue;
            }
            let is_doubtful = is_edited || loss.spelled.starts_with(".status");
            if is_doubtful {
                &mut difference.edited
            } else {
                &mut difference.lost
            }
            .push(finding);
        }
        difference
    }

    /// What a rollback owes one object, whether or not its loss was waived.
    pub fn lost(&self, saved: &Value, now: &Value) -> Option<Lost> {
        let (expected, is_edited) = self.expected(saved, now);
        let kept = if is_edited {
            expected.clone()
        } else {
            self.with_status_of(&expected, now)
        };
        let (mut whole, mut kept) = (expected, self.held(kept));
        if let Some([_, back]) = &self.converters {
            kept["metadata"] = whole["metadata"].clone();
            back.catch_up(&mut whole, true)
                .and(back.catch_up(&mut kept, true))
                .ok()?;
        }
        let schema = &self.old.version(saved.version())?.schema;
        let [whole, mut kept] = [whole, kept].map(content);
        schema.prune(&mut kept);
        // A value that stands in a lost one's place may be somebody's edit, so only what is absent is put back.
        let absent = loss::between(schema, &whole, schema, &kept)
            .into_iter()
            .filter(|loss| !loss.is_changed);
        let fields: BTreeSet<_> = absent.map(|loss| loss.path.to_string()).collect();
        let mut entries = stash::complement(&kept, &whole);
        entries.retain(Entry::only_adds);
        let address = self
            .old
            .objects()?
            .within(saved.namespace())
            .named(saved.name());
        (!fields.is_empty()).then(|| Lost {
            address,
            uid: saved.uid().to_owned(),
            fields,
            entries,
        })
    }
}
