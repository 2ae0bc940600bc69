//! Converts objects between the shapes that a CRD has had, without loss in either direction.
//!
//! A CRD's conversions form a chain, oldest shape first. A link may lead to another version or stay within one.

pub mod crds;
mod link;
pub mod managed;
mod shape;
pub mod stash;
pub(crate) mod step;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::link::Hop;
pub(crate) use self::link::Link;
use self::stash::{ANNOTATION_BYTES, Stash};
use self::step::Action;
use crate::crd::{Crd, Version};
use crate::object::{Object, set};
use crate::partial::{NOTHING, Reach};
use crate::schema::Schema;

/// The name of the shape before a chain's first link.
pub(crate) const FIRST: &str = "first";

/// Why an object can't be converted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No rules lead there.
    #[error("no conversion rules lead from {0} to {1}")]
    NoRoute(String, String),
    /// Converting would lose something.
    #[error(
        "what the other version can't hold does not fit into the 256 KiB of annotations; make {0} smaller"
    )]
    StashTooLarge(String),
}

/// Which conversion takes a CRD's objects to where another CRD wants them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// The CRD's name.
    pub crd: String,
    /// The version at which objects are read.
    pub from_version: String,
    /// The version at which they are stored afterwards.
    pub to_version: String,
    /// The shape that they have.
    pub from_shape: String,
    /// The shape that they get.
    pub to_shape: String,
    /// Whether the operator changes too, so that what only it reads is converted as well.
    pub with_operator: bool,
}

impl Route {
    /// This route if it ends at the storage version of `crd`, else the mere change of version from its end to there.
    /// Objects that were left at another version would lose what that one does not declare.
    pub fn ending_at(self, crd: &Crd) -> Self {
        match crd
            .storage()
            .filter(|storage| storage.name != self.to_version)
        {
            Some(storage) => Self {
                from_version: self.to_version,
                to_version: storage.name.clone(),
                from_shape: FIRST.to_owned(),
                to_shape: FIRST.to_owned(),
                ..self
            },
            None => self,
        }
    }

    /// The same way, back.
    pub fn reversed(&self) -> Self {
        Self {
            from_version: self.to_version.clone(),
            to_version: self.from_version.clone(),
            from_shape: self.to_shape.clone(),
            to_shape: self.from_shape.clone(),
            ..self.clone()
        }
    }
}

/// The links of one CRD.
pub struct Chain<'a>(pub(crate) Vec<&'a Link>);

/// Which name was written last, in an object that has a moved field under both.
#[derive(Clone, Copy, PartialEq)]
pub enum Latest {
    /// Nobody knows, so two different values can't be converted.
    Unknown,
    /// The old one: an old manifest is being applied over a converted object.
    Old,
    /// The new one: the CRD refuses writes of the old.
    New,
}

/// A way through a chain, ready to run.
pub struct Converter<'a> {
    pub(crate) hops: Vec<Hop<'a>>,
    to_version: String,
    latest: Latest,
}

impl<'a> Chain<'a> {
    pub(crate) fn version(&self, position: usize) -> Option<&str> {
        position
            .checked_sub(1)
            .map_or(self.0.first().map(|link| &*link.from), |link| {
                self.0.get(link).map(|link| &*link.to)
            })
    }

    pub(crate) fn shape(&self, position: usize) -> &str {
        position
            .checked_sub(1)
            .map_or(FIRST, |link| &self.0[link].name)
    }

    pub(crate) fn positions(&self, version: &str) -> impl DoubleEndedIterator<Item = usize> {
        (0..=self.0.len()).filter(move |position| self.version(*position) == Some(version))
    }

    pub(crate) fn named(&self, shape: &str) -> Option<usize> {
        (0..=self.0.len()).find(|position| self.shape(*position) == shape)
    }

    /// The newest shape of which the version's schema shows a trait.
    pub(crate) fn position(&self, version: &Version) -> Option<usize> {
        let mut positions = self.positions(&version.name);
        let first = positions.next()?;
        positions
            .rfind(|position| self.0[position - 1].shows_in(&version.schema))
            .or(Some(first))
    }

    pub(crate) fn converter(&self, start: usize, end: usize, to_version: &str) -> Converter<'a> {
        let forward = (start..end).map(|link| Hop {
            link: self.0[link],
            forward: true,
        });
        let backward = (end..start).rev().map(|link| Hop {
            link: self.0[link],
            forward: false,
        });
        Converter {
            hops: forward.chain(backward).collect(),
            to_version: to_version.to_owned(),
            latest: Latest::Unknown,
        }
    }

    /// The converter of `route`, if this chain has its shapes.
    pub fn along(&self, route: &Route) -> Option<Converter<'a>> {
        let (start, end) = (self.named(&route.from_shape)?, self.named(&route.to_shape)?);
        let mut converter = self.converter(start, end, &route.to_version);
        if !route.with_operator && route.from_version == route.to_version {
            converter.hops.retain(|hop| !hop.link.for_operator);
        } else if start <= end && route.from_shape != FIRST {
            let overdue = self.0[..start].iter().filter(|link| link.for_operator);
            converter.hops.splice(
                0..0,
                overdue.map(|link| Hop {
                    link,
                    forward: true,
                }),
            );
        }
        Some(converter)
    }

    /// The converter between two versions. A version has the shape among `shapes` that it can have, else its newest.
    pub fn between(&self, from: &str, to: &str, shapes: &[&str]) -> Result<Converter<'a>, Error> {
        let position = |version| {
            self.positions(version)
                .find(|it| shapes.contains(&self.shape(*it)))
                .or_else(|| self.positions(version).next_back())
        };
        match (position(from), position(to)) {
            _ if from == to => Ok(self.converter(0, 0, to)),
            (Some(start), Some(end)) => Ok(self.converter(start, end, to)),
            _ => Err(Error::NoRoute(from.to_owned(), to.to_owned())),
        }
    }

    /// The converter between two shapes, if both are of this version.
    pub fn within(&self, version: &str, from: &str, to: &str) -> Option<Converter<'a>> {
        let (start, end) = (self.named(from)?, self.named(to)?);
        (self.version(start) == Some(version) && self.version(end) == Some(version))
            .then(|| self.converter(start, end, version))
    }

    /// What any way through it reads or changes.
    pub(crate) fn reach(&self) -> &'a Reach {
        self.0.last().map_or(&NOTHING, |link| &link.reach)
    }

    /// The versions that it knows.
    pub fn versions(&self) -> Vec<&str> {
        let mut versions: Vec<_> = (0..=self.0.len())
            .filter_map(|position| self.version(position))
            .collect();
        versions.dedup();
        versions
    }
}

impl Converter<'_> {
    /// The same, where it is known which name is written last.
    pub fn knowing(self, latest: Latest) -> Self {
        Self { latest, ..self }
    }

    fn with_stash(
        &self,
        object: &mut Value,
        mut run: impl FnMut(Hop<'_>, &mut Value, &mut Stash),
    ) -> Result<(), Error> {
        let mut stash = Stash::take_from(object);
        self.hops
            .iter()
            .for_each(|hop| run(*hop, object, &mut stash));
        stash.put_on(object);
        set(
            object,
            &["apiVersion"],
            format!("{}/{}", object.group(), self.to_version),
        );
        let annotations = object["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        if annotations
            .map(|(key, value)| key.len() + value.text(&[]).len())
            .sum::<usize>()
            > ANNOTATION_BYTES
        {
            return Err(Error::StashTooLarge(object.title()));
        }
        Ok(())
    }

    /// Converts an object that has the source shape, as the API server asks.
    pub fn convert(&self, object: &mut Value) -> Result<(), Error> {
        self.with_stash(object, |hop, object, stash| {
            hop.convert(object, stash, &mut Vec::new())
        })
    }

    /// Converts whatever of an object still has an earlier shape, so a second time changes nothing.
    /// Returns the paths of values that have no counterpart, and are only stashed.
    pub fn catch_up(&self, object: &mut Value, with_status: bool) -> Result<Vec<String>, Error> {
        let mut lost = Vec::new();
        self.with_stash(object, |hop, object, stash| {
            hop.catch_up(object, stash, with_status, self.latest, &mut lost)
        })?;
        Ok(lost)
    }

    /// Whether only `apiVersion` changes, for want of any rules.
    pub fn is_relabelling(&self) -> bool {
        self.hops.is_empty()
    }

    pub(crate) fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        self.hops
            .iter()
            .flat_map(|hop| hop.steps().into_iter().map(|step| step.action(hop.forward)))
    }

    /// Undoes the steps, with no stash: how a made-up object would have looked before.
    pub(crate) fn unconvert(&self, object: &mut Value) {
        for (hop, step) in self
            .hops
            .iter()
            .rev()
            .flat_map(|hop| hop.steps().into_iter().rev().map(move |step| (hop, step)))
        {
            step.action(!hop.forward).apply(object);
        }
    }

    /// A schema that takes what any object of `schema` becomes.
    pub(crate) fn reshape(&self, schema: &Schema, target: &Schema) -> Schema {
        let mut reshaped = schema.clone();
        self.actions()
            .for_each(|action| action.reshape(&mut reshaped, target));
        reshaped.properties.extend(
            target
                .properties
                .get_key_value("apiVersion")
                .map(|(key, it)| (key.clone(), it.clone())),
        );
        reshaped
    }
}
