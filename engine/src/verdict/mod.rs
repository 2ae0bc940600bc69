//! Judges a change from one CRD to another: for every possible object, and for the objects at hand.

mod change;
mod evidence;
mod harm;
mod judge;
pub(crate) mod loss;
pub mod manifests;
mod notes;
mod objects;
mod probe;
mod proofs;
mod search;
#[cfg(test)]
mod tests;
mod whole;
pub mod wire;

pub use self::judge::{Examined, Judge, Means};
pub use self::loss::{unconverted, unheld, without_conversion};
pub use self::whole::dropped;
use crate::report::Finding;

/// What `crd` would refuse in `object` or take out of it.
pub(crate) fn misfits(crd: &crate::crd::Crd, object: serde_json::Value) -> Vec<Finding> {
    objects::examine(crd, crd, vec![object], true, &Default::default())
}
