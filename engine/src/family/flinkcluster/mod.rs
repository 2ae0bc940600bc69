//! The FlinkCluster operators: GCP's, and Spotify's fork of it.
//!
//! The operator's own stop loses the savepoint's path in most releases. `spec.job.fromSavepoint`
//! is ignored by some, and rewinds every later edit in the others. So Flink is stopped through its
//! REST API, the path goes into the status, and an edit makes the operator restore from there, as
//! it does after a savepoint of its own.
//!
//! Its validator refuses every edit of a stopped job's spec unless the status calls the savepoint
//! final, and from then on nothing holds the operator back. So a start is one edit, with all that
//! the job is to have.

mod convert;
mod edit;
mod guard;
mod launch;
mod releases;
mod save;
mod start;
mod status;
mod stop;
mod workloads;

use serde_json::{Value, json};

use self::releases::TABLE;
use super::edit::Edit;
use super::job::filled;
use super::launch::{Error as LaunchError, Launch};
use super::look::{Look, Phase};
use super::operator::Installation;
use super::settings::{Flat, Settings};
use super::state_loss::Storage;
use super::{Behaviour, Job, Start, Table, Ticket, View, Watch, same_savepoint};
use crate::names;
use crate::notes::Origin;
use crate::object::{Object, remove, set};
use crate::observe::{Next, Observation, Progress, Until};
use crate::report::Finding;

/// The annotation that asks the operator for a savepoint or a stop.
const CONTROL: &str = "flinkclusters.flinkoperator.k8s.io/user-control";
/// Where a start leaves the mark that makes it an edit, after which the job is submitted again.
const MARK: [&str; 4] = [
    "spec",
    "job",
    "podAnnotations",
    "kubectl-flink.dev/restored",
];
const FROM_SAVEPOINT: [&str; 3] = ["spec", "job", "fromSavepoint"];

pub(super) struct FlinkCluster;

fn runs_in(deployment: &Value, container: &Value) -> bool {
    let image = container.text(&["image"]);
    let is_labelled = deployment.label("app") == "flink-operator"
        && deployment.label("control-plane") == "controller-manager";
    TABLE.repositories.iter().any(|path| image.contains(path))
        || (is_labelled && matches!(container.text(&["name"]), "manager" | "flink-operator"))
}

fn watch_of(container: &Value) -> Watch {
    let words = [container.texts(&["command"]), container.texts(&["args"])].concat();
    let mut words = words.into_iter().flat_map(|word| word.splitn(2, '='));
    let namespace = words
        .find(|word| word.trim_start_matches('-') == "watch-namespace")
        .and_then(|_| words.next());
    Watch {
        namespaces: Vec::from_iter(namespace.and_then(filled)),
        labels: String::new(),
    }
}

/// Whether the operator's validator wants a final savepoint before each edit, even of a running job.
fn skips_savepoints(cluster: &Value) -> bool {
    cluster["spec"]["job"]["takeSavepointOnUpdate"] == false
}

/// What kind of workload its TaskManagers are.
fn workers(cluster: &Value) -> &str {
    cluster["spec"]["taskManager"]["deploymentType"]
        .as_str()
        .unwrap_or("StatefulSet")
}

impl Behaviour for FlinkCluster {
    fn table(&self) -> &'static Table {
        &TABLE
    }

    fn recognise(&self, deployment: &Value, container: &Value) -> Option<Installation> {
        runs_in(deployment, container).then(|| Installation {
            // Its charts are numbered apart from it.
            labelled: None,
            watch: watch_of(container),
            volumes: Vec::new(),
        })
    }

    fn describe(&self, view: &View<'_>, job: &mut Job) {
        status::describe(view.object, job);
    }

    fn pod_labels(&self, job: &Job) -> String {
        format!(
            "{},component in (jobmanager,taskmanager)",
            workloads::labels(&job.address.name)
        )
    }

    fn cluster_of<'a>(&self, pod: &'a Value) -> Option<&'a str> {
        pod["metadata"]["labels"]["cluster"]
            .as_str()
            .filter(|_| pod.label("app") == "flink")
    }

    fn manager_containers(&self) -> &'static [&'static str] {
        &["jobmanager"]
    }

    fn storage<'a>(&self, spec: &'a Value, part: &str) -> Storage<'a> {
        guard::storage(spec, part)
    }

    fn launch(&self, job: &Value, cluster: &Value, defaults: &Flat) -> Result<Launch, LaunchError> {
        launch::of(job, cluster, defaults)
    }

    fn classify(&self, live: &View<'_>, new: &Value) -> Edit {
        edit::classify(&live.object["spec"], new)
    }

    fn review(
        &self,
        old: &Value,
        new: &Value,
        _facts: &[Value],
        _inherited: &Settings,
    ) -> Vec<Finding> {
        if new.is_null() {
            Vec::new()
        } else {
            guard::review(old, new)
        }
    }

    fn obstacles(&self, live: &Value, _new: &Value, _edit: &Edit) -> Vec<String> {
        let is_old = live["spec"]["taskManager"]["deploymentType"].is_null();
        let cause = "before 0.4.2 the operator may not bring the old spec back with its state";
        Vec::from_iter(is_old.then(|| cause.to_owned()))
    }

    fn keep_marks(&self, manifest: &mut Value, live: &Value) {
        if let Some(mark) = live.at(&MARK).as_str() {
            set(manifest, &MARK, mark);
        }
    }

    fn needs_new_object(&self, old: &Value, new: &Value) -> bool {
        workers(old) != workers(new)
    }

    /// The start will have the savepoint that the validator wants.
    fn stand_in(&self, new: &Value) -> Option<(&'static [&'static str], &'static str)> {
        let can_save = !skips_savepoints(new) && status::job_status(new)["state"] == "Running";
        let lacks_savepoint = !can_save && new.at(&FROM_SAVEPOINT).is_null();
        lacks_savepoint.then_some((&FROM_SAVEPOINT, "file:/trial"))
    }

    fn phase(&self, look: &Look<'_>) -> Until<Phase> {
        stop::phase(look)
    }

    fn save_by_operator(&self, look: &mut Look<'_>, _may_edit: bool) -> Until<String> {
        save::by_operator(look)
    }

    fn ask_to_stop(&self, look: &mut Look<'_>) -> Until<Next> {
        stop::ask(look)
    }

    fn see_stop_through(&self, look: &mut Look<'_>, ticket: Ticket) -> Until<Next> {
        stop::see_through(look, ticket)
    }

    fn rewinds_in_place(&self, look: &Look<'_>) -> Until<bool> {
        Ok(look.job.no_restart.is_none())
    }

    fn ask_to_start(&self, look: &mut Look<'_>, start: Start) -> Until<Next> {
        start::ask(look, start.holder, start.ticket)
    }

    fn started(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Progress<()>> {
        start::progress(look, ticket)
    }

    /// A busy operator goes on saying `Running` of a stopped job.
    fn shows_start_from(&self, cluster: &Value, savepoint: &str) -> bool {
        let started_from = status::job_status(cluster).text(&["fromSavepoint"]);
        same_savepoint(started_from, savepoint) && !status::is_updating(cluster)
    }

    fn ask_again(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Option<Next>> {
        start::ask_again(look, ticket)
    }

    fn tidy(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Next> {
        workloads::release_claims(look)?;
        stop::edit_running(look, ticket.undo(), None)
    }

    fn borrowed_fields(&self) -> Value {
        json!({"job": {"restartPolicy": "", "cleanupPolicy": ""}})
    }

    fn set_origin(&self, cluster: &mut Value, origin: &Origin) {
        match origin.path() {
            Some(path) => set(cluster, &FROM_SAVEPOINT, path),
            None => drop(remove(cluster, &FROM_SAVEPOINT)),
        }
    }

    /// A `fromSavepoint` that stays would rewind the next edit, and taking it out is an edit.
    fn needs_second_start(&self, cluster: &Value) -> bool {
        !cluster.annotation(names::CREATED_BY).is_empty() && cluster.at(&FROM_SAVEPOINT).is_string()
    }

    fn leaves_children(&self) -> bool {
        true
    }

    fn clear_remains(&self, seen: &Observation, cluster: &Value) -> Until<()> {
        workloads::clear_remains(seen, cluster)
    }
}
