//! What no schema shows: the operator families, their releases, their jobs and their hazards.
//!
//! Each family is a folder that implements [`Behaviour`]. Only [`Family::ALL`] names them.

mod apache;
mod behaviour;
mod builtin;
pub mod edit;
mod flink_file;
mod flinkcluster;
mod hazard;
mod job;
pub mod launch;
pub(crate) mod look;
mod operator;
mod rbac;
mod release;
mod saving;
pub mod settings;
mod side;
mod state_loss;
mod table;
mod ticket;
mod view;

use std::cmp::Ordering;
use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub use self::behaviour::Lookup;
pub(crate) use self::behaviour::{Behaviour, Start};
pub(crate) use self::builtin::Builtin;
pub use self::hazard::{Move, all_hazards, forces_restart};
pub use self::job::{Job, Rest, Role, SavepointFormat, State, link_session_jobs, same_savepoint};
pub use self::look::Terms;
pub use self::operator::{Operator, Watch};
pub use self::release::{Release, Span};
pub use self::side::Side;
pub(crate) use self::state_loss::keeps_savepoints;
pub use self::state_loss::move_to_flink_2;
pub use self::table::Kind;
use self::table::Table;
pub use self::ticket::Ticket;
pub(crate) use self::view::View;
use crate::crd::Crd;
use crate::object::Object;
use crate::report::Finding;

/// Operators that share their CRDs' history.
#[derive(Clone, Copy)]
pub struct Family(&'static dyn Behaviour);

impl Family {
    /// Every family.
    pub const ALL: [Self; 2] = [Self(&apache::Apache), Self(&flinkcluster::FlinkCluster)];

    pub(crate) fn behaviour(self) -> &'static dyn Behaviour {
        self.0
    }

    pub(crate) fn table(self) -> &'static Table {
        self.0.table()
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

    /// The name of the Flink cluster that `pod` is part of.
    pub fn cluster_of(pod: &Value) -> Option<&str> {
        Self::ALL
            .into_iter()
            .find_map(|family| family.0.cluster_of(pod))
    }

    /// Whether its jobs have settings from their operator's configuration.
    pub fn has_defaults(self) -> bool {
        self.table().has_defaults
    }

    /// Whether we stop its jobs through Flink, and not through the operator.
    pub fn stops_through_flink(self) -> bool {
        self.table().stops_through_flink
    }

    /// The releases that ship CRDs like these, if the family's main CRD is among them.
    pub fn fingerprint<'a>(self, crds: impl IntoIterator<Item = &'a Crd>) -> Option<Span> {
        let Table {
            group,
            job_kinds,
            marks,
            ..
        } = self.table();
        let crds: Vec<_> = crds.into_iter().filter(|crd| crd.group == *group).collect();
        crds.iter().find(|crd| crd.kind == job_kinds[0].name)?;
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

/// Whether `object` lacks the `flinkVersion` that `crd` demands. No rule can derive it.
pub fn lacks_flink_version(object: &Value, crd: &Crd) -> bool {
    let may_lack = Family::of_group(object.group())
        .is_some_and(|family| family.table().may_lack_flink_version);
    let is_demanded = || {
        crd.storage()
            .is_some_and(|version| version.declared(".spec.flinkVersion").is_some())
    };
    may_lack && object.text(&["spec", "flinkVersion"]).is_empty() && is_demanded()
}

/// Whether `finding` is about such a missing `flinkVersion`.
pub fn is_about_flink_version(finding: &Finding) -> bool {
    let is_about = |kind: Kind| {
        kind.family().table().may_lack_flink_version && finding.crd == Some(kind.crd())
    };
    finding.path() == ".spec.flinkVersion" && Kind::all().any(is_about)
}

/// Reads a name, and returns the one of `all` that has it.
fn named<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    all: impl IntoIterator<Item = T>,
    name_of: impl Fn(&T) -> &'static str,
) -> Result<T, D::Error> {
    let name = String::deserialize(deserializer)?;
    let found = all.into_iter().find(|known| name_of(known) == name);
    found.ok_or_else(|| D::Error::custom(format!("unknown variant `{name}`")))
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.group() == other.group()
    }
}

impl Eq for Family {}

impl PartialOrd for Family {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Family {
    fn cmp(&self, other: &Self) -> Ordering {
        self.group().cmp(other.group())
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.table().title)
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.table().name)
    }
}

impl Serialize for Family {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.table().name)
    }
}

impl<'de> Deserialize<'de> for Family {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        named(deserializer, Self::ALL, |family| family.table().name)
    }
}
