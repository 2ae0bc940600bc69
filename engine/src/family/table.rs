//! The facts about a family that are data.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::builtin::BuiltinStep;
use super::{Family, Release, Span, hazard, rbac};
use crate::address::Address;
use crate::crd::Crd;
use crate::schema::Schema;

/// What we know of a family. A new release is a row in one of these.
pub(crate) struct Table {
    /// What journals call it.
    pub name: &'static str,
    pub title: &'static str,
    pub group: &'static str,
    /// The version at which the guard looks its objects up.
    pub version: &'static str,
    /// The kinds that stand for a job or a cluster. The first is the main one.
    pub job_kinds: &'static [KindRow],
    pub parent_kind: Option<ParentKind>,
    /// The plurals of the kinds whose deletion may take a savepoint with it.
    pub snapshot_plurals: &'static [&'static str],
    /// The field of a spec that holds Flink's configuration.
    pub configuration_field: &'static str,
    /// The operator's own settings that some decision reads.
    pub settings: &'static [&'static [&'static str]],
    /// Of those, the one that chooses the format of savepoints.
    pub format_keys: &'static [&'static str],
    /// Whether jobs have settings from their operator's configuration.
    pub has_defaults: bool,
    /// The label that is `true` on an object which stands for no job.
    pub canary_label: Option<&'static str>,
    /// The annotation by which people give the operator orders.
    pub control_annotation: Option<&'static str>,
    /// Whether we stop its jobs through Flink, and not through the operator.
    pub stops_through_flink: bool,
    /// Whether a job may lack the `flinkVersion` that a later CRD demands.
    pub may_lack_flink_version: bool,
    /// The releases that can be trusted to start a stopped job on its state.
    pub restores: Span,
    /// The built-in conversions, as a rules file.
    pub conversions: &'static str,
    pub builtins: &'static [BuiltinStep],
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

/// A kind that stands for a job or a cluster.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindRow {
    pub name: &'static str,
    pub plural: &'static str,
    /// What kubectl also calls it.
    pub short: &'static str,
    /// The kind of the session clusters that its jobs run in, if they do.
    pub runs_in: Option<&'static str>,
}

/// A kind whose objects own jobs, which are edited through them.
pub(crate) struct ParentKind {
    pub name: &'static str,
    pub plural: &'static str,
    /// Where it has its jobs' spec.
    pub spec: &'static [&'static str],
    /// A label that its jobs have.
    pub child_label: &'static str,
}

/// A kind that stands for a job or a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    row: &'static KindRow,
    family: Family,
}

impl Family {
    /// Its kinds that stand for a job or a cluster.
    pub fn kinds(self) -> impl Iterator<Item = Kind> {
        self.table()
            .job_kinds
            .iter()
            .map(move |row| Kind { row, family: self })
    }

    /// The plurals of those, and of the kind that owns such objects.
    pub fn plurals(self) -> impl Iterator<Item = &'static str> {
        let parent = self
            .table()
            .parent_kind
            .as_ref()
            .map(|parent| parent.plural);
        self.kinds().map(Kind::plural).chain(parent)
    }

    /// One of its collections.
    pub fn collection(self, plural: &str) -> Address {
        Address::new(
            &format!("{}/{}", self.group(), self.table().version),
            plural,
        )
    }
}

impl Kind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        Family::ALL.into_iter().flat_map(Family::kinds)
    }

    /// Recognises a kind.
    pub fn of(group: &str, kind: &str) -> Option<Self> {
        Family::of_group(group)?
            .kinds()
            .find(|known| known.row.name == kind)
    }

    /// The kind that kubectl would take `word` for.
    pub fn spelled(word: &str) -> Option<Self> {
        let is_meant = |row: &KindRow| {
            [row.name, row.plural, row.short]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(word))
        };
        Self::all().find(|kind| is_meant(kind.row))
    }

    /// The family that it belongs to.
    pub fn family(self) -> Family {
        self.family
    }

    /// The name of its CRD.
    pub fn crd(self) -> String {
        format!("{}.{}", self.plural(), self.family.group())
    }

    /// Its name in URLs.
    pub fn plural(self) -> &'static str {
        self.row.plural
    }

    /// The kind of the session clusters that its jobs run in, if they do.
    pub fn host(self) -> Option<Self> {
        Self::of(self.family.group(), self.row.runs_in?)
    }

    /// Whether the jobs in its session clusters have objects, by which they can be stopped.
    pub fn is_host(self) -> bool {
        self.family.kinds().any(|kind| kind.host() == Some(self))
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.row.name)
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.row.name)
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::named(deserializer, Self::all(), |kind| kind.row.name)
    }
}

/// A trait by which a release's CRDs are recognised.
pub(crate) enum Mark {
    Version(&'static str),
    Kind(&'static str),
    Field(&'static str),
    Entry(&'static str, &'static str),
}

impl Mark {
    pub(super) fn is_on(&self, crd: &Crd) -> bool {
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
