//! What no schema shows: the operator families, their releases, their jobs and their hazards.

pub mod apache;
pub mod edit;
pub mod flinkcluster;
mod hazard;
mod job;
pub mod launch;
mod operator;
mod rbac;
mod release;
pub mod settings;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::hazard::{Move, all_hazards, forces_restart};
pub use self::job::{
    Job, Kind, Progress, Rest, Role, SavepointFormat, State, Ticket, link_session_jobs,
    same_savepoint,
};
pub use self::operator::{Operator, Watch};
pub use self::release::{Release, Span};
use crate::crd::Crd;
use crate::object::Object;
use crate::schema::Schema;

/// Operators that share their CRDs' history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// The Apache Flink Kubernetes Operator.
    Apache,
    /// GCP's operator and Spotify's fork of it.
    FlinkCluster,
}

/// What we know of a family. A new release is a row in one of these.
pub(crate) struct Table {
    pub title: &'static str,
    pub group: &'static str,
    pub newest: Release,
    /// The repositories of its makers' images, whose tags are releases.
    pub repositories: &'static [&'static str],
    /// Whether there is a release with this number, up to the newest.
    pub has_number: fn(Release) -> bool,
    /// The first release with each trait, oldest first.
    pub marks: &'static [(Release, Mark)],
    pub hazards: &'static [hazard::Hazard],
    pub rights: &'static [rbac::Right],
    /// The kinds that the operator looks for when it starts.
    pub kinds: &'static [hazard::NeededKind],
}

/// A trait by which a release's CRDs are recognised.
pub(crate) enum Mark {
    Version(&'static str),
    Kind(&'static str),
    Field(&'static str),
    Entry(&'static str, &'static str),
}

impl Mark {
    fn is_on(&self, crd: &Crd) -> bool {
        let declared = |path| crd.storage().and_then(|version| version.declared(path));
        match *self {
            Self::Version(name) => crd.storage().is_some_and(|version| version.name == name),
            Self::Kind(kind) => crd.kind == kind,
            Self::Field(path) => declared(path).is_some(),
            Self::Entry(path, entry) => {
                declared(path).is_some_and(|it: &Schema| it.allowed.iter().any(|it| it == entry))
            }
        }
    }
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 2] = [Self::Apache, Self::FlinkCluster];

    pub(crate) fn table(self) -> &'static Table {
        match self {
            Self::Apache => &apache::TABLE,
            Self::FlinkCluster => &flinkcluster::TABLE,
        }
    }

    fn has_released(self, release: Release) -> bool {
        release <= self.table().newest && (self.table().has_number)(release)
    }

    /// The API group of its CRDs.
    pub fn group(self) -> &'static str {
        self.table().group
    }

    /// The family whose CRDs are in `group`.
    pub fn of_group(group: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.group() == group)
    }

    /// The releases that ship CRDs like these, if the family's main CRD is among them.
    pub fn fingerprint<'a>(self, crds: impl IntoIterator<Item = &'a Crd>) -> Option<Span> {
        let crds: Vec<_> = crds
            .into_iter()
            .filter(|crd| crd.group == self.group())
            .collect();
        crds.iter().find(|crd| {
            matches!(
                Kind::of(&crd.group, &crd.kind),
                Some(Kind::FlinkDeployment | Kind::FlinkCluster)
            )
        })?;
        let marks = self.table().marks;
        let newest = marks
            .iter()
            .rposition(|(_, mark)| crds.iter().any(|crd| mark.is_on(crd)))?;
        Some(Span {
            first: marks[newest].0,
            below: marks
                .get(newest + 1)
                .map_or(Release::Future, |(next, _)| *next),
        })
    }
}

impl std::fmt::Display for Family {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.table().title)
    }
}

/// One side of a change of release: what is installed, or what will be.
#[derive(Default)]
pub struct Side<'a> {
    /// The CRDs.
    pub crds: Vec<&'a Crd>,
    /// The operators.
    pub operators: Vec<Operator>,
    /// Roles, bindings and ConfigMaps.
    pub objects: Vec<&'a Value>,
    /// The release that the user says it is.
    pub stated: Option<Release>,
}

impl<'a> Side<'a> {
    /// This side with `target` written over it. An upgrade deletes nothing.
    pub fn overlaid(&self, target: &Side<'a>) -> Side<'a> {
        let crds = self
            .crds
            .iter()
            .filter(|old| target.crds.iter().all(|new| new.name != old.name));
        let operators = self.operators.iter().filter(|old| {
            target
                .operators
                .iter()
                .all(|new| new.address != old.address)
        });
        let is_same = |old: &Value, new: &Value| {
            (old.name(), old.kind()) == (new.name(), new.kind())
                && (old.kind().starts_with("Cluster") || old.namespace() == new.namespace())
        };
        let objects = self
            .objects
            .iter()
            .filter(|old| !target.objects.iter().any(|new| is_same(old, new)));
        Side {
            crds: crds.chain(&target.crds).copied().collect(),
            operators: operators.chain(&target.operators).cloned().collect(),
            objects: objects.chain(&target.objects).copied().collect(),
            stated: target.stated,
        }
    }
}
