//! A job's object together with its effective settings.

use std::cell::OnceCell;

use serde::Deserialize;
use serde_json::Value;

use super::Family;
use super::settings::{Flat, HA_TYPE, Settings, decisive, flatten};
use crate::object::Object;

static NO_SETTINGS: Settings = Settings::NONE;

/// What an operator's status says that it last acted on. A rule can read only these parts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Reconciled {
    pub job: Value,
    pub restart_nonce: Value,
    pub flink_configuration: Value,
    /// What the operator notes beside the spec.
    #[serde(rename = "resource_metadata")]
    pub metadata: Value,
    /// Whether there is such a record at all.
    #[serde(skip)]
    pub exists: bool,
    /// The same one level down, where later releases have it.
    pub spec: Option<Box<Reconciled>>,
}

/// A job's object, with what is costly to read from it read once.
pub(crate) struct View<'a> {
    pub object: &'a Value,
    pub(super) reconciled: OnceCell<Reconciled>,
    config: OnceCell<Flat>,
    inherited: &'a Settings,
}

impl<'a> View<'a> {
    /// A view of `object` alone.
    pub fn new(object: &'a Value) -> Self {
        Self::over(object, &NO_SETTINGS)
    }

    /// A view of `object` that has from `inherited` what its spec leaves open.
    pub fn over(object: &'a Value, inherited: &'a Settings) -> Self {
        Self {
            object,
            reconciled: OnceCell::new(),
            config: OnceCell::new(),
            inherited,
        }
    }

    /// A view of another object in the same surroundings.
    pub fn beside<'b>(&self, object: &'b Value) -> View<'b>
    where
        'a: 'b,
    {
        View::over(object, self.inherited)
    }

    /// `spec.job`.
    pub fn job(&self) -> &'a Value {
        &self.object["spec"]["job"]
    }

    pub(super) fn flat(&self) -> &Flat {
        self.config.get_or_init(|| {
            let spec = self.object.at(&["spec"]);
            let fields = Family::ALL.map(|family| family.table().configuration_field);
            fields
                .iter()
                .find_map(|field| spec.get(field))
                .map(flatten)
                .unwrap_or_default()
        })
    }

    pub(super) fn decisive_settings(&self) -> Flat {
        decisive(self.flat())
    }

    /// The effective value of the setting with these keys.
    pub fn config(&self, keys: &[&str]) -> Option<&str> {
        self.inherited.below(self.flat(), keys)
    }

    /// Whether the setting has this value, in any case of letters.
    pub fn config_is(&self, keys: &[&str], value: &str) -> bool {
        self.config(keys)
            .is_some_and(|found| found.eq_ignore_ascii_case(value))
    }

    /// The value that the spec itself gives the setting.
    pub fn stated(&self, keys: &[&str]) -> Option<&str> {
        NO_SETTINGS.below(self.flat(), keys)
    }

    pub fn has_ha(&self) -> bool {
        self.config(&HA_TYPE)
            .is_some_and(|kind| !kind.eq_ignore_ascii_case("none"))
    }
}
