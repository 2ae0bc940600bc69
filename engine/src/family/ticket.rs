//! The annotation that is written in one edit with a request to stop or start a job. From it,
//! anyone can finish or undo that request, with no journal.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names;
use crate::notes::{Event, Origin};
use crate::object::{Object, set};
use crate::observe::{Fault, Millis};

/// The newest format that we can read. Tickets of the first have no number.
const FORMAT: u32 = 1;

/// What is needed to prove a stop and the start after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// Set by a release whose tickets this one would misread.
    #[serde(default, skip_serializing)]
    pub format: u32,
    /// Flink's ID of the job that is stopped.
    pub flink_id: String,
    /// When that was submitted, by Flink's clock, which tells it from a later job with its ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted: Option<Millis>,
    /// The object's generation before the request to stop.
    pub generation: i64,
    /// The savepoints that the status held before, none of which proves this stop.
    pub earlier: Vec<String>,
    /// A digest of the error that the status held before the last request.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub earlier_error: String,
    /// Whether the stop takes a savepoint.
    pub stateful: bool,
    /// Whether someone else has stopped the job at a checkpoint that only its operator knows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_checkpoint: bool,
    /// The fields of `spec.job` that we have overwritten, as a merge patch.
    pub settings: Value,
    /// The same for the keys of Flink's configuration.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub configuration: Value,
    /// The try that has taken the job down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
    /// The savepoint, once it is proved.
    pub savepoint: Option<String>,
    /// How the stop was proved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Event>,
    /// The try that has asked the operator to start the job again.
    pub resumed_by: Option<String>,
    /// When it asked. The job has no state that is newer than its savepoint and older than this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<Millis>,
    /// The generation that this request made. A later one is someone else's edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_generation: Option<i64>,
    /// The job's own state from before that request, to which it goes back if the start fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way_back: Option<Origin>,
    /// The operator's revision before that request. A status that still has it is stale.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The UIDs of the pods and other objects from before that request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<String>,
}

impl Ticket {
    /// The ticket on `object`. One that can't be read is a fault, since it may hold a stop.
    pub fn read(object: &Value) -> Result<Option<Self>, Fault> {
        let text = object.annotation(names::STOPPED);
        if text.is_empty() {
            return Ok(None);
        }
        match serde_json::from_str::<Self>(text) {
            Ok(ticket) if ticket.format <= FORMAT => Ok(Some(ticket)),
            _ => Err(Fault::held(format!(
                "its annotation {} is damaged, or from a later release",
                names::STOPPED
            ))
            .advising("Use the kubectl-flink that wrote it, or note its savepoint and remove it.")),
        }
    }

    /// The ticket on `object`, for a summary that decides no write.
    pub fn on(object: &Value) -> Option<Self> {
        Self::read(object).ok().flatten()
    }

    /// A ticket that takes nothing back, for a start from `origin`.
    pub(crate) fn of(origin: &Origin) -> Self {
        Self {
            stateful: origin.path().is_some(),
            savepoint: origin.path().map(str::to_owned),
            at_checkpoint: *origin == Origin::LastCheckpoint,
            settings: json!({}),
            ..Self::default()
        }
    }

    /// What the job is to start from; `None` while its stop has no proved savepoint.
    pub fn origin(&self) -> Option<Origin> {
        if self.stateful {
            self.savepoint.clone().map(Origin::Savepoint)
        } else if self.at_checkpoint {
            Some(Origin::LastCheckpoint)
        } else {
            Some(Origin::Stateless)
        }
    }

    /// The same ticket, with its stop proved.
    pub(crate) fn proved(self, stop: Event) -> Self {
        Self {
            savepoint: stop.savepoint.clone(),
            stop: Some(stop),
            ..self
        }
    }

    /// Whether the job that was submitted at this time is the one that has been stopped or dropped.
    pub(crate) fn has_ended(&self, submitted: Millis) -> bool {
        let is_past_stop = self.stop.is_some() || self.resumed_by.is_some();
        is_past_stop && self.submitted == Some(submitted)
    }

    /// Whether `attempt`, or a try that goes back from it, has asked for the start.
    pub(crate) fn is_resumed_by(&self, attempt: &str) -> bool {
        self.resumed_by
            .as_ref()
            .is_some_and(|by| by.starts_with(attempt))
    }

    /// Whether the spec of `holder` is still the one that the start was asked for with.
    pub(crate) fn has_its_spec(&self, holder: &Value) -> bool {
        self.resumed_generation
            .is_some_and(|generation| holder["metadata"]["generation"] == generation)
    }

    /// A merge patch of the spec that puts back what we have overwritten.
    pub fn undo(&self) -> Value {
        let parts = [
            ("job", &self.settings),
            ("flinkConfiguration", &self.configuration),
        ];
        let overwritten = parts
            .into_iter()
            .filter(|(_, fields)| fields.as_object().is_some_and(|fields| !fields.is_empty()));
        overwritten
            .map(|(part, fields)| (part, fields.clone()))
            .collect()
    }

    /// Puts the ticket on `object`.
    pub(crate) fn put_on(&self, object: &mut Value) {
        set(
            object,
            &["metadata", "annotations", names::STOPPED],
            json!(self).to_string(),
        );
    }
}
