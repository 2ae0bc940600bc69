//! How long to wait for Flink. A firewall between the API server and the pods drops packets, and then every question
//! about every job would cost its whole deadline.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub const PATIENT: Duration = Duration::from_secs(15);
const BRIEF: Duration = Duration::from_secs(1);
/// So many questions in a row without any answer speak for a firewall.
const SILENCES: usize = 2;

struct Experience {
    /// The Services that have ever answered.
    answering: BTreeSet<String>,
    silences: usize,
}

static EXPERIENCE: Mutex<Experience> = Mutex::new(Experience {
    answering: BTreeSet::new(),
    silences: 0,
});

fn experience() -> MutexGuard<'static, Experience> {
    EXPERIENCE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn deadline(service: &str) -> Duration {
    let experience = experience();
    if experience.silences >= SILENCES && !experience.answering.contains(service) {
        BRIEF
    } else {
        PATIENT
    }
}

pub fn answered(service: String) {
    let mut experience = experience();
    experience.answering.insert(service);
    experience.silences = 0;
}

pub fn stayed_silent() {
    experience().silences += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_shortens_the_wait_but_for_a_flink_that_has_answered() {
        answered("reached".to_owned());
        (0..SILENCES).for_each(|_| stayed_silent());
        assert_eq!(
            (deadline("firewalled"), deadline("reached")),
            (BRIEF, PATIENT)
        );
        answered("another".to_owned());
        assert_eq!(deadline("firewalled"), PATIENT);
    }
}
