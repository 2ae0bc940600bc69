//! An AdmissionReview's request. Its objects are parsed whole, so that no rule can take a field
//! that was left out for one that is not set.

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::OVERRIDE;
use crate::object::Object;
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
