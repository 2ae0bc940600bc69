//! What an operator does about an edit of a job's spec.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
/// What a changed field costs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Class {
    /// The job goes on as it is.
    Patch,
    /// The job is rescaled in place.
    Scale,
    /// The job is stopped and started again.
    Transition,
    /// The job is cancelled and started from the savepoint that its spec names.
    Redeploy,
}

/// The fields that differ between two specs, each with its class.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Edit(pub Vec<(String, Class)>);

impl Edit {
    /// The strongest class; `None` if nothing differs.
    pub fn class(&self) -> Option<Class> {
        self.0.iter().map(|(_, class)| *class).max()
    }

    /// Whether the job is stopped for it.
    pub fn restarts(&self) -> bool {
        self.class() >= Some(Class::Transition)
    }

    /// Whether the field at `path`, or any below it, differs.
    pub fn touches(&self, path: &str) -> bool {
        self.0.iter().any(|(changed, _)| {
            changed
                .strip_prefix(path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// Adds the fields below `path` that differ and that `class` counts, given their two values.
    pub(super) fn compare(
        &mut self,
        path: &str,
        old: &Value,
        new: &Value,
        class: &dyn Fn(&str, [&Value; 2]) -> Option<Class>,
    ) {
        let is_record = |value: &Value| value.is_object() || value.is_null();
        if !(is_record(old) && is_record(new)) {
            if !(old.is_number() && old.as_f64() == new.as_f64()) {
                self.0
                    .extend(class(path, [old, new]).map(|class| (format!(".spec{path}"), class)));
            }
            return;
        }
        let names = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys());
        for name in names
            .filter(|name| old[name] != new[name])
            .collect::<BTreeSet<_>>()
        {
            self.compare(&format!("{path}.{name}"), &old[name], &new[name], class);
        }
    }
}

/// Major and minor of `v1_20` or `1.20.3`.
pub fn flink_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text
        .trim_start_matches('v')
        .split(['_', '.'])
        .map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
