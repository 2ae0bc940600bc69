//! What `-v` and `--warnings-as-errors` show of each request.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use flink_api::Exchange;

use crate::ui;

/// The level from which kubectl prints requests.
const PRINTS_REQUESTS: u8 = 6;

static WARNINGS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Neither headers nor bodies are ever printed: they hold credentials.
pub fn watch(level: u8, minds_warnings: bool) {
    flink_api::observe(move |exchange: &Exchange<'_>| {
        if level >= PRINTS_REQUESTS {
            let status = exchange
                .status
                .map_or("no answer".to_owned(), |status| status.to_string());
            ui::note(&format!(
                "{} {} on {}: {status} in {} ms",
                exchange.method,
                exchange.path,
                exchange.server,
                exchange.took.as_millis()
            ));
        }
        for warning in exchange.warnings.iter().filter(|_| minds_warnings) {
            if WARNINGS
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(warning.clone())
            {
                ui::note(&format!("Warning: {warning}"));
            }
        }
    });
}

/// How many different warnings have counted.
pub fn warnings() -> usize {
    WARNINGS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .len()
}
