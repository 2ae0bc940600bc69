//! Deletions of FlinkStateSnapshots.

use serde_json::Value;

use crate::catalogue::{SNAPSHOT_NEEDED, naming};
use crate::family::{Family, Job, Lookup, State, View, same_savepoint};
use crate::object::Object;
use crate::report::Finding;

pub(super) fn lookups(old: &Value) -> Vec<Lookup> {
    let family = Family(&super::Apache);
    let kinds = family.kinds().filter(|_| disposed_savepoint(old).is_some());
    kinds
        .map(|kind| {
            family
                .collection(kind.plural())
                .within(old.namespace())
                .into()
        })
        .collect()
}

pub(super) fn review(old: &Value, jobs: &[Value]) -> Option<Finding> {
    let path = disposed_savepoint(old)?;
    let needs_it =
        |job: &&Value| starts_from(job).is_some_and(|needed| same_savepoint(needed, path));
    let message = "deleting this snapshot deletes the savepoint that a job will start from";
    naming(
        Finding::new(&SNAPSHOT_NEEDED, message),
        jobs.iter().filter(needs_it),
    )
}

/// The savepoint that goes with this FlinkStateSnapshot. Unless told otherwise, the operator disposes of it.
fn disposed_savepoint(snapshot: &Value) -> Option<&str> {
    let settings = &snapshot["spec"]["savepoint"];
    let disposes = snapshot.kind() == "FlinkStateSnapshot"
        && settings.is_object()
        && settings["disposeOnDelete"] != false;
    snapshot["status"]["path"]
        .as_str()
        .filter(|path| disposes && !path.is_empty())
}

/// The savepoint that a job which isn't running yet, or any more, will be started from.
fn starts_from(object: &Value) -> Option<&str> {
    let view = View::new(object);
    match Job::of(object)?.state {
        State::Running => None,
        _ => view
            .savepoint()
            .filter(|_| view.is_stateful())
            .or(view.job()["initialSavepointPath"].as_str()),
    }
}
