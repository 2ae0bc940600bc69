//! The steps of built-in conversions that take more than a path to describe.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Family;

/// One of them, as its family writes it.
#[derive(Debug)]
pub(crate) struct BuiltinStep {
    /// What a rule calls it.
    pub name: &'static str,
    /// `spec` or `status`.
    pub section: &'static str,
    /// The record that gets the target's fields, if any. It keeps its `error`.
    pub reshapes: &'static [&'static str],
    pub forward: fn(&mut Value),
    pub backward: fn(&mut Value),
}

/// The step that a rule names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Builtin(pub &'static BuiltinStep);

impl Builtin {
    pub fn apply(self, object: &mut Value, is_forward: bool) {
        if is_forward {
            (self.0.forward)(object)
        } else {
            (self.0.backward)(object)
        }
    }
}

impl<'de> Deserialize<'de> for Builtin {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = Family::ALL
            .into_iter()
            .flat_map(|family| family.table().builtins);
        super::named(deserializer, all, |step| step.name).map(Self)
    }
}
