//! What a run has seen happen to a job. Notes are for the history and for knowing what to expect.
//! None of them makes a step count as done while the cluster shows otherwise.

use serde::{Deserialize, Serialize};

/// Who vouches for a savepoint or a restore.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    /// Flink's REST API.
    Flink,
    /// Only the operator's status.
    Status,
    /// Flink, which shows that the job has since been restored from a later snapshot.
    Descent,
}

/// What a job starts from. There is no "unknown": such a job is not started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// This savepoint, which was proved or which the user has named.
    Savepoint(String),
    /// Its last checkpoint, which its operator finds.
    LastCheckpoint,
    /// Nothing, since it keeps no state.
    Stateless,
}

impl Origin {
    /// Its path, if it has one.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Savepoint(path) => Some(path),
            Self::LastCheckpoint | Self::Stateless => None,
        }
    }
}

/// Something that was seen to happen to a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// The savepoint that was taken or restored; none for a job without state.
    pub savepoint: Option<String>,
    /// Who says so.
    pub proof: Proof,
    /// Milliseconds since 1970.
    pub at: i64,
    /// Whether the operator removed Flink along with the job, as it does in standalone mode.
    #[serde(default)]
    pub removed_flink: bool,
    /// Flink's number of the savepoint, if it told it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<i64>,
}

impl Event {
    /// An event of which no more is known.
    pub fn new(savepoint: Option<&str>, proof: Proof, at: i64) -> Self {
        Self {
            savepoint: savepoint.map(str::to_owned),
            proof,
            at,
            removed_flink: false,
            number: None,
        }
    }

    fn caveat(&self) -> &'static str {
        match self.proof {
            Proof::Flink => "",
            Proof::Descent => " (it has since been restored from a later snapshot)",
            Proof::Status if self.savepoint.is_none() => "",
            Proof::Status if self.removed_flink => {
                " (by the operator's status: a standalone Flink ends with its job)"
            }
            Proof::Status => {
                " (weaker proof: Flink can't be reached, so this rests on the operator's status)"
            }
        }
    }

    fn describe(&self, verb: &str, link: &str) -> String {
        match &self.savepoint {
            Some(path) => format!("{verb} {link} {path}{}", self.caveat()),
            None => verb.to_owned(),
        }
    }
}

/// One addition to the notes on a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// It has a new savepoint, and runs on.
    Saved(Event),
    /// Its stop is about to be asked for.
    Stopping,
    /// It is stopped.
    Stopped(Event),
    /// Its object is about to be deleted, and created anew from this origin.
    Replacing(Origin),
    /// This is the object that the run has made.
    Made {
        /// `namespace/name`.
        id: String,
        /// Its UID.
        uid: String,
    },
    /// It runs on its state.
    Restored(Event),
    /// It runs on the state that the plan names.
    Rewound(Event),
}

impl Note {
    /// The line that tells the user of it, if it is news.
    pub fn line(&self) -> Option<String> {
        match self {
            Self::Saved(event) => Some(event.describe("saved", "to")),
            Self::Stopped(event) => Some(event.describe("stopped", "at")),
            Self::Restored(event) | Self::Rewound(event) => Some(event.describe("running", "from")),
            Self::Stopping | Self::Replacing(_) | Self::Made { .. } => None,
        }
    }
}

/// What can be seen of a job beyond its object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    /// Flink's ID of it.
    pub flink_id: Option<String>,
    /// When it last became RUNNING, if Flink says that it runs.
    pub running_since: Option<i64>,
    /// The UIDs of its JobManagers' pods.
    pub managers: Vec<String>,
    /// The UIDs of its TaskManagers' pods.
    pub workers: Vec<String>,
    /// The UIDs of what owns its JobManagers' pods. An eviction keeps them, and a new deployment doesn't.
    #[serde(default)]
    pub workloads: Vec<String>,
    /// Whether a webhook refuses every write of its object.
    #[serde(default)]
    pub is_refused: bool,
}

/// What happened to one job in one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notes {
    /// `namespace/name`.
    pub job: String,
    /// How it was before the run changed anything.
    pub baseline: Option<Sighting>,
    /// Its last savepoint that stopped nothing.
    pub saved: Option<Event>,
    /// Set before a stop is asked for.
    pub is_stopping: bool,
    /// Its last stop.
    pub stopped: Option<Event>,
    /// Its start after that.
    pub restored: Option<Event>,
    /// Set from just before the run deletes its object until it has seen the new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacing: Option<Origin>,
    /// The UID of the object that the run has made for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Whether it has been taken back to the plan's savepoint, which happens only once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rewound: bool,
}

impl Notes {
    /// Adds `note`.
    pub fn add(&mut self, note: Note) {
        match note {
            Note::Saved(event) => self.saved = Some(event),
            Note::Stopping => self.is_stopping = true,
            Note::Stopped(event) => {
                self.stopped = Some(event);
                self.restored = None;
                self.replacing = None;
            }
            Note::Replacing(origin) => self.replacing = Some(origin),
            Note::Made { id, uid } => {
                self.job = id;
                self.uid = Some(uid);
                self.replacing = None;
            }
            Note::Restored(event) => self.restored = Some(event),
            Note::Rewound(event) => {
                self.restored = Some(event);
                self.is_rewound = true;
            }
        }
    }

    /// How long it was down, in seconds.
    pub fn downtime(&self) -> Option<f64> {
        let millis = self.restored.as_ref()?.at - self.stopped.as_ref()?.at;
        Some(millis.max(0) as f64 / 1000.0)
    }
}
