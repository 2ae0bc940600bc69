//! An AdmissionReview's request, of which no more is parsed than its review can depend on.

use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::{OVERRIDE, catalogue};
use crate::family::Kind;
use crate::names;
use crate::names::LAST_APPLIED;
use crate::object::{Object, remove};
use crate::partial::{Partial, Reach};
use crate::rules::Rules;

const OBJECTS: [&str; 2] = ["object", "oldObject"];

/// Leaves as text what no built-in rule reads, and the pod templates, which matter only when they change.
static REACH: LazyLock<Reach> = LazyLock::new(|| {
    let object = Reach::WHOLE
        .without(&["metadata", "managedFields"])
        .without(&["metadata", "annotations", LAST_APPLIED])
        .without(&["status", "reconciliationStatus", "lastStableSpec"])
        .without(&["spec", "podTemplate"])
        .without(&["spec", "jobManager", "podTemplate"])
        .without(&["spec", "taskManager", "podTemplate"]);
    let others = [
        "uid",
        "operation",
        "resource",
        "subResource",
        "userInfo",
        "dryRun",
        "options",
    ];
    // A write of the main resource keeps the old status.
    let new = object.clone().without(&["status"]);
    let objects = new.below(&[OBJECTS[0]]).or(&object.below(&[OBJECTS[1]]));
    others
        .iter()
        .fold(objects, |reach, key| reach.or(&Reach::only(&[&[key]])))
        .below(&["request"])
});

/// The parts of an AdmissionReview's request that matter.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Request {
    /// Names the review.
    pub uid: String,
    /// `CREATE`, `UPDATE` or `DELETE`.
    pub operation: String,
    /// The resource's group, version and plural.
    pub resource: Value,
    /// Such as `status`.
    pub sub_resource: Option<String>,
    /// Null for a delete.
    pub object: Value,
    /// Null for a create.
    pub old_object: Value,
    /// Who asks.
    pub user_info: Value,
    /// Whether nothing will be stored.
    pub dry_run: Option<bool>,
    /// Holds the field manager.
    pub options: Value,
}

impl Request {
    /// Reads a review, to change its object.
    pub fn to_mutate(review: &[u8]) -> serde_json::Result<Self> {
        Self::parse(review, |_| true)
    }

    /// Reads a review, to judge it by `rules`.
    pub fn to_validate(review: &[u8], rules: &Rules) -> serde_json::Result<Self> {
        Self::parse(review, |object| {
            Kind::of(object.group(), object.kind()) != Some(Kind::FlinkDeployment)
                || rules.name_kind_of(object)
        })
    }

    fn parse(review: &[u8], needs_all: impl Fn(&Value) -> bool) -> serde_json::Result<Self> {
        let text = str::from_utf8(review).map_err(serde_json::Error::custom)?;
        let Partial { mut value, rest } = Partial::parse(text, &REACH)?;
        let [object, old_object] =
            OBJECTS.map(|key| remove(&mut value, &["request", key]).unwrap_or_default());
        let others = serde_json::from_value(remove(&mut value, &["request"]).unwrap_or_default())?;
        let mut request = Self {
            object,
            old_object,
            ..others
        };
        if request.uid.is_empty() || request.subject().kind().is_empty() {
            return Err(serde_json::Error::custom(
                "the request lacks its uid or its object",
            ));
        }
        let needs_all = needs_all(request.subject());
        let rests = OBJECTS.map(|key| rest.of("request")?.of(key));
        let specs = rests.map(|rest| rest?.of("spec"));
        for (index, object) in [&mut request.object, &mut request.old_object]
            .into_iter()
            .enumerate()
        {
            match (rests[index], specs[index]) {
                (Some(rest), _) if needs_all => rest.fill(object)?,
                (_, Some(spec)) if specs[0] != specs[1] => {
                    object.get_mut("spec").map_or(Ok(()), |it| spec.fill(it))?
                }
                _ => {}
            }
        }
        Ok(request)
    }

    /// The object that it is about. A collection delete names it nowhere else.
    pub fn subject(&self) -> &Value {
        if self.object.is_null() {
            &self.old_object
        } else {
            &self.object
        }
    }

    /// Whether it deletes.
    pub fn is_delete(&self) -> bool {
        self.operation == "DELETE"
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        self.user_info.text(&["username"])
    }

    /// Whether it says that it comes from the plugin. Only a live Lease makes that count.
    pub fn claims_run(&self) -> bool {
        self.options["fieldManager"] == names::NAMESPACE
    }

    /// The rules that it overrides. An annotation that an earlier edit brought overrides nothing in an update.
    pub fn overrides(&self) -> Vec<&str> {
        let text = self.subject().annotation(OVERRIDE);
        let is_fresh = self.is_delete() || text != self.old_object.annotation(OVERRIDE);
        let names = text
            .split(':')
            .next()
            .filter(|_| is_fresh)
            .unwrap_or_default();
        names
            .split([',', ' '])
            .filter(|name| !name.is_empty() && !catalogue::FIRM.contains(name))
            .collect()
    }
}
