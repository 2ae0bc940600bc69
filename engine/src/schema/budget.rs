//! What one question may cost.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most that one question may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In bytes of values tried. It ends the same search at the same place on any machine.
    pub work: usize,
    /// In bytes of rules, candidates and witnesses kept.
    pub memory: usize,
    /// For whatever `work` undercounts.
    pub time: Duration,
}

impl Limits {
    /// Several times what the largest real CRDs need.
    pub const FULL: Self = Self {
        work: 3 << 30,
        memory: 40 << 20,
        time: Duration::from_secs(20),
    };
}

/// Why work ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "lowercase")]
pub enum Exhausted {
    /// See [`Limits::work`].
    #[error("the limit on work was reached")]
    Work,
    /// See [`Limits::memory`].
    #[error("the limit on memory was reached")]
    Memory,
    /// See [`Limits::time`].
    #[error("the limit on time was reached")]
    Time,
}

/// What is left for one question. Clones share it.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limits: Limits,
    started: Instant,
    work: AtomicUsize,
    memory: AtomicUsize,
    exhausted: OnceLock<Exhausted>,
    cancelled: OnceLock<()>,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(Limits::FULL)
    }
}

impl Budget {
    /// Its time runs from now.
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Account {
            limits,
            started: Instant::now(),
            work: AtomicUsize::new(0),
            memory: AtomicUsize::new(0),
            exhausted: OnceLock::new(),
            cancelled: OnceLock::new(),
        }))
    }

    /// Ends the work from another thread, the look at given objects included.
    pub fn cancel(&self) {
        self.0.cancelled.get_or_init(|| ());
        self.end(Exhausted::Time);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.cancelled.get().is_some()
    }

    /// Why work has ended, if it has.
    pub fn exhausted(&self) -> Option<Exhausted> {
        self.0.exhausted.get().copied()
    }

    pub(crate) fn is_half_spent(&self) -> bool {
        self.0.work.load(Relaxed) > self.0.limits.work / 2
    }

    /// Counts work, and returns whether it may be done.
    pub(crate) fn spend(&self, work: usize) -> bool {
        let Account { limits, .. } = &*self.0;
        if self.0.work.fetch_add(work, Relaxed) + work > limits.work {
            self.end(Exhausted::Work);
        } else if self.0.started.elapsed() > limits.time {
            self.end(Exhausted::Time);
        }
        self.exhausted().is_none()
    }

    /// Counts bytes that are kept, and returns whether they may be.
    pub(crate) fn hold(&self, bytes: usize) -> bool {
        if self.0.memory.fetch_add(bytes, Relaxed) + bytes > self.0.limits.memory {
            self.end(Exhausted::Memory);
        }
        self.spend(bytes)
    }

    /// Takes back bytes that were held.
    pub(crate) fn release(&self, bytes: usize) {
        self.0.memory.fetch_sub(bytes, Relaxed);
    }

    fn end(&self, cause: Exhausted) {
        self.0.exhausted.get_or_init(|| cause);
    }
}

/// About how many bytes `value` takes in memory.
pub(crate) fn weight(value: &Value) -> usize {
    /// A map allocates room for eleven entries at once.
    const MAP: usize = 640;
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => {
            let entries = fields.iter();
            let entries =
                entries.map(|(key, field)| size_of::<String>() + key.len() + weight(field));
            MAP + entries.sum::<usize>()
        }
        _ => 0,
    };
    size_of::<Value>() + inside
}
