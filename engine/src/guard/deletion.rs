//! Deletions of jobs, snapshots and Namespaces.

use serde_json::Value;

use super::catalogue::*;
use super::{Lookup, PROTECTED, Request};
use crate::address::Address;
use crate::disclosure::redact;
use crate::family::apache::View;
use crate::family::{Family, Job, Kind, State, same_savepoint};
use crate::object::Object;
use crate::report::Finding;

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

pub(super) fn lookups(request: &Request) -> Vec<Lookup> {
    let old = &request.old_object;
    let collection = |family: Family, plural: &str, namespace| {
        Address::new(&format!("{}/v1beta1", family.group()), plural).within(namespace)
    };
    if old.kind() == "Namespace" && old["metadata"]["deletionTimestamp"].is_null() {
        let kinds = Kind::ALL
            .map(|kind| (kind.family(), kind.plural()))
            .into_iter()
            .chain([(Family::Apache, "flinkbluegreendeployments".to_owned())]);
        kinds
            .map(|(family, plural)| Lookup {
                address: collection(family, &plural, old.name()),
                labels: "kubectl-flink.dev/protected=true",
            })
            .collect()
    } else if disposed_savepoint(old).is_some() {
        [Kind::FlinkDeployment, Kind::FlinkSessionJob]
            .map(|kind| collection(Family::Apache, &kind.plural(), old.namespace()).into())
            .into()
    } else {
        Vec::new()
    }
}

pub(super) fn review(old: &Value, facts: &[Value]) -> Option<Finding> {
    let naming = |finding: Finding, hit: &dyn Fn(&Value) -> bool| {
        let finding = facts
            .iter()
            .filter(|it| hit(it))
            .fold(finding, |finding, it| finding.hitting(&it.id(), None));
        (!finding.objects.is_empty()).then_some(finding)
    };
    if old["metadata"]["deletionTimestamp"].is_string() {
        return None;
    }
    if old.kind() == "Namespace" {
        return naming(
            Finding::new(&PROTECTED_NAMESPACE, "the Namespace holds protected jobs"),
            &|job| job.label(PROTECTED) == "true",
        );
    }
    if let Some(path) = disposed_savepoint(old) {
        let finding = Finding::new(
            &SNAPSHOT_NEEDED,
            "deleting this snapshot deletes the savepoint that a job will start from",
        );
        return naming(finding, &|job| {
            starts_from(job).is_some_and(|needed| same_savepoint(needed, path))
        });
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
