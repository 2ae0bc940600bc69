//! An AdmissionReview's request. Its objects are parsed whole, so that no rule can take a field
//! that was left out for one that is not set.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::OVERRIDE;
use crate::address::Address;
use crate::family::Family;
use crate::object::{Object, set};
use crate::{catalogue, names};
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
    /// Reads an AdmissionReview.
    pub fn parse(review: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Review {
            request: Request,
        }
        let text = str::from_utf8(review).map_err(serde_json::Error::custom)?;
        let Review { request } = serde_json::from_str(text)?;
        if request.uid.is_empty() || request.subject().kind().is_empty() {
            return Err(serde_json::Error::custom(
                "the request lacks its uid or its object",
            ));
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

    /// The job whose `/scale` it writes, if it does.
    pub fn scaled(&self) -> Option<Address> {
        let [group, version, plural] =
            ["group", "version", "resource"].map(|key| self.resource.text(&[key]));
        let jobs = Address::new(&format!("{group}/{version}"), plural);
        let is_of_job =
            self.sub_resource.as_deref() == Some("scale") && Family::of_group(group).is_some();
        is_of_job.then(|| {
            jobs.within(self.object.namespace())
                .named(self.object.name())
        })
    }

    /// A write of `/scale` as the edit of `job` that it is. Both families scale the TaskManagers.
    pub fn as_edit_of(self, job: Value) -> Self {
        let replicas = self.object["spec"]["replicas"].as_u64().unwrap_or(0);
        let mut scaled = job.clone();
        set(&mut scaled, &["spec", "taskManager", "replicas"], replicas);
        Self {
            old_object: job,
            object: scaled,
            sub_resource: None,
            ..self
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
