//! What branches and rules ask about a value and its parts.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::schema::Schema;
use crate::schema::cel::{Reach, Read, Use};

/// How many values are tried for a part that a rule uses freely, and for the objects on the way to it.
const FREE_VARIETY: usize = 8;
const PATH_VARIETY: usize = 64;

/// The distinctions that someone makes between values, beyond those of the value's own two schemas.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::verdict) struct Interest {
    /// Schemas without children or branches, whose outcome matters.
    pub(super) tests: Vec<Schema>,
    /// How many different values of each class are wanted, beyond one.
    pub(super) variety: usize,
    /// Fields whose presence matters, and what else about them.
    pub(super) fields: BTreeMap<String, Interest>,
    /// What matters about each item of a list or value of a map.
    pub(super) elements: Option<Box<Interest>>,
}

impl Interest {
    /// An interest in whether the field `name` is there.
    pub fn in_field(name: &str) -> Self {
        Self {
            fields: BTreeMap::from([(name.to_owned(), Self::default())]),
            ..Self::default()
        }
    }

    pub(super) fn in_variety(variety: usize) -> Self {
        Self {
            variety,
            ..Self::default()
        }
    }

    pub(super) fn reaches_inside(&self) -> bool {
        !self.fields.is_empty() || self.elements.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.variety == 0 && !self.reaches_inside()
    }

    pub(super) fn add_branch(&mut self, branch: &Schema) {
        self.add_test(Schema {
            kind: branch.kind,
            allowed: branch.allowed.clone(),
            format: branch.format.clone(),
            pattern: branch.pattern.clone(),
            length: branch.length,
            minimum: branch.minimum,
            maximum: branch.maximum,
            multiple_of: branch.multiple_of,
            item_count: branch.item_count,
            property_count: branch.property_count,
            ..Schema::default()
        });
        for name in &branch.required {
            self.fields.entry(name.clone()).or_default();
        }
        for (name, field) in &branch.properties {
            self.fields
                .entry(name.clone())
                .or_default()
                .add_branch(field);
        }
        if let Some(items) = &branch.items {
            self.elements.get_or_insert_default().add_branch(items);
        }
        branch.branches().for_each(|inner| self.add_branch(inner));
    }

    fn add_test(&mut self, test: Schema) {
        if test != Schema::default() && !self.tests.contains(&test) {
            self.tests.push(test);
        }
    }

    pub(super) fn add_read(&mut self, read: &Read) {
        let is_free = matches!(read.usage, Use::Free);
        let part = read.path.iter().fold(self, |parent, reach| {
            if is_free {
                parent.variety = parent.variety.max(PATH_VARIETY);
            }
            match reach {
                Reach::Field(name) => parent.fields.entry(name.clone()).or_default(),
                Reach::Element => parent.elements.get_or_insert_default(),
            }
        });
        match &read.usage {
            Use::Presence => {}
            Use::Test(test) => part.add_test((**test).clone()),
            Use::Free => part.variety = part.variety.max(FREE_VARIETY),
        }
    }

    /// Equal for two values if nobody who has this interest can tell them apart.
    pub(super) fn signature(&self, value: &Value) -> Vec<u8> {
        const ABSENT: u8 = b'-';
        const END: u8 = b';';
        let mut signature = vec![u8::from(value.is_null())];
        signature.extend(self.tests.iter().map(|test| test.outcome(value) as u8));
        for (name, field) in &self.fields {
            signature.extend(
                value
                    .get(name)
                    .map_or(vec![ABSENT], |value| field.signature(value)),
            );
        }
        if let Some(elements) = &self.elements {
            let values = value
                .as_array()
                .into_iter()
                .flatten()
                .chain(value.as_object().into_iter().flat_map(|it| it.values()));
            signature.extend(
                values
                    .map(|it| elements.signature(it))
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .flatten(),
            );
            signature.push(END);
        }
        signature
    }
}
