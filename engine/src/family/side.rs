//! What is installed, or will be.

use serde_json::Value;

use super::{Operator, Release};
use crate::crd::Crd;
use crate::object::Object;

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
