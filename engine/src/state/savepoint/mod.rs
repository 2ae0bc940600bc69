//! What a savepoint or a retained checkpoint holds. No stored value is kept.

mod headers;
mod input;
mod metadata;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde::Serialize;

pub use self::input::Error;
use super::{FlinkVersion, size};

/// The name of the file that describes a savepoint.
pub const METADATA: &str = "_metadata";
/// What we count for the bookkeeping of one name.
const OVERHEAD: usize = 192;

/// A savepoint or a retained checkpoint.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Savepoint {
    /// The version of its format.
    pub version: u32,
    /// Its number among the job's checkpoints.
    pub checkpoint_id: u64,
    /// Every operator of the job, with or without state.
    pub operators: Vec<Operator>,
}

/// What is stored for one operator.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operator {
    /// Flink's ID of it, in hexadecimal.
    pub id: String,
    /// Its `uid`, which only Flink 2 stores.
    pub uid: Option<String>,
    /// Its name, which only Flink 2 stores.
    pub name: Option<String>,
    /// Its parallelism.
    pub parallelism: u32,
    /// The parallelism up to which its state can be split.
    pub max_parallelism: u32,
    /// Whether Flink refuses to start without it.
    pub has_state: bool,
    /// The size of its state.
    pub bytes: u64,
    /// The classes of the serializer snapshots of its keys.
    pub key_serializers: BTreeSet<String>,
    /// The same for each of its states, by name.
    pub states: BTreeMap<String, BTreeSet<String>>,
    /// Why some of its serializers are unknown.
    pub not_checked: Option<String>,
    /// Whether any subtask has reported, if only that it has no state.
    #[serde(skip)]
    pub has_subtasks: bool,
    /// The serializer headers that are in other files, and still to be read.
    #[serde(skip)]
    pub headers: Vec<Header>,
}

/// Where the names and serializers of a subtask's states are.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The file.
    pub file: File,
    /// Where in it they begin.
    pub start: u64,
    /// How many bytes they take. Stored values follow.
    pub length: u64,
}

/// A file of a savepoint.
#[derive(Clone, Debug, PartialEq)]
pub enum File {
    /// By its name, beside `_metadata`.
    Beside(String),
    /// By its URI.
    At(String),
}

impl File {
    /// Its URI, if the savepoint is at `path`.
    pub fn uri(&self, path: &str) -> String {
        match self {
            Self::Beside(name) => format!("{}/{name}", folder(path)),
            Self::At(uri) => uri.clone(),
        }
    }
}

/// Flink takes a savepoint's folder or its `_metadata`.
fn folder(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    match path.rsplit_once('/') {
        Some((folder, METADATA)) => folder,
        None if path == METADATA => ".",
        _ => path,
    }
}

impl Savepoint {
    /// Reads `_metadata` as a stream, and stops after the last operator.
    pub fn read(metadata: impl Read) -> Result<Self, Error> {
        metadata::read(metadata)
    }

    /// The first Flink release that reads its format.
    pub fn readable_from(&self) -> FlinkVersion {
        match self.version {
            ..=3 => (1, 11),
            4 => (1, 16),
            5 => (2, 0),
            _ => (2, 1),
        }
    }

    /// Whether Flink 1 wrote it.
    pub fn is_of_flink_1(&self) -> bool {
        self.readable_from() < (2, 0)
    }
}

impl Operator {
    /// Takes in the bytes of one of its [`Header`]s. Returns about how much more memory it now takes.
    pub fn add_header(&mut self, bytes: &[u8]) -> usize {
        let header = headers::scan(bytes);
        if !header.is_understood {
            self.not_checked = Some("a serializer header has an unknown form".to_owned());
        }
        let mut growth = join(&mut self.key_serializers, header.key_serializers);
        for (name, serializers) in header.states {
            if !self.states.contains_key(&name) {
                growth += name.len() + OVERHEAD;
            }
            growth += join(self.states.entry(name).or_default(), serializers);
        }
        growth
    }

    /// All that is known of who it is.
    pub fn title(&self) -> String {
        match (&self.name, &self.uid) {
            (Some(name), Some(uid)) => format!("\"{name}\" (uid {uid})"),
            (Some(name), None) => format!("\"{name}\""),
            (None, Some(uid)) => format!("the operator with the uid {uid}"),
            (None, None) => "an operator".to_owned(),
        }
    }

    /// The size and names of its state.
    pub fn holdings(&self) -> String {
        let names: Vec<_> = self.states.keys().map(String::as_str).collect();
        if names.is_empty() {
            format!("{} of state", size(self.bytes))
        } else {
            format!("{} of state ({})", size(self.bytes), names.join(", "))
        }
    }
}

/// Adds names, and returns about how much memory the new ones take.
fn join(known: &mut BTreeSet<String>, names: BTreeSet<String>) -> usize {
    let growth = names.difference(known).map(|it| it.len() + OVERHEAD).sum();
    known.extend(names);
    growth
}
