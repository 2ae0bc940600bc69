//! Deletions of jobs and Namespaces.

use serde_json::Value;

use super::PROTECTED;
use crate::catalogue::*;
use crate::disclosure::redact;
use crate::family::{Family, Job, Lookup, State};
use crate::object::Object;
use crate::report::Finding;

pub(super) fn lookups(old: &Value) -> Vec<Lookup> {
    if old.kind() != "Namespace" {
        return Vec::new();
    }
    let protected = |family: Family| {
        family.plurals().map(move |plural| Lookup {
            address: family.collection(plural).within(old.name()),
            labels: "kubectl-flink.dev/protected=true",
        })
    };
    Family::ALL.into_iter().flat_map(protected).collect()
}

pub(super) fn review(old: &Value, facts: &[Value]) -> Option<Finding> {
    if old.kind() == "Namespace" {
        let finding = Finding::new(&PROTECTED_NAMESPACE, "the Namespace holds protected jobs");
        return naming(
            finding,
            facts.iter().filter(|job| job.label(PROTECTED) == "true"),
        );
    }
    let job = Job::of(old);
    let savepoint = match job.as_ref().and_then(|job| job.last_savepoint.as_ref()) {
        Some(path) => format!("its last savepoint is {}", redact(path)),
        None => "its status records no savepoint".to_owned(),
    };
    if old.label(PROTECTED) == "true" && Family::of_group(old.group()).is_some() {
        return Some(Finding::new(
            &PROTECTED_JOB,
            format!("the job is protected; {savepoint}"),
        ));
    }
    let is_hit =
        job.is_some_and(|job| job.stateful && !matches!(job.state, State::Stopped | State::New));
    is_hit.then(|| {
        Finding::new(
            &RUNNING_JOB_DELETED,
            format!("the job is cancelled with no savepoint; {savepoint}"),
        )
    })
}
