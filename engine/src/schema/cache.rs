//! Shares what is costly to compile. Schemas repeat a few patterns and rules hundreds of times.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Forgets everything when it is full.
pub(super) struct Cache<T> {
    most_bytes: usize,
    content: Mutex<Content<T>>,
}

struct Content<T> {
    entries: BTreeMap<String, T>,
    bytes: usize,
}

impl<T: Clone> Cache<T> {
    pub const fn new(most_bytes: usize) -> Self {
        let entries = BTreeMap::new();
        Self {
            most_bytes,
            content: Mutex::new(Content { entries, bytes: 0 }),
        }
    }

    /// `compile` returns the entry and its size. It runs outside the lock, so it delays nobody else.
    pub fn get(&self, source: &str, compile: impl FnOnce() -> (T, usize)) -> T {
        if let Some(known) = self.lock().entries.get(source) {
            return known.clone();
        }
        let (entry, bytes) = compile();
        let mut content = self.lock();
        if content.bytes + bytes > self.most_bytes {
            content.entries.clear();
            content.bytes = 0;
        }
        content.bytes += bytes + source.len();
        content.entries.insert(source.to_owned(), entry.clone());
        entry
    }

    fn lock(&self) -> MutexGuard<'_, Content<T>> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
