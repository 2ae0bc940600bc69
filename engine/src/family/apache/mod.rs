//! The Apache Flink Kubernetes Operator.

mod colours;
mod convert;
mod defaults;
mod deletion;
mod edit;
mod guard;
mod keys;
mod launch;
mod releases;
mod save;
mod start;
mod status;
mod stop;

use serde_json::{Value, json};

use super::edit::Edit;
use super::launch::{Error as LaunchError, Launch};
use super::look::{Look, Phase};
use super::operator::Installation;
use super::settings::{Flat, Settings};
use super::state_loss::Storage;
use super::{Behaviour, Job, Lookup, Start, Table, Ticket, View, Watch};
use crate::notes::Origin;
use crate::object::{Object, remove, set};
use crate::observe::{Next, Observation, Progress, Until};
use crate::report::Finding;

const DEPLOYMENT: &str = "FlinkDeployment";
const SESSION_JOB: &str = "FlinkSessionJob";
const BLUE_GREEN: &str = "FlinkBlueGreenDeployment";
const SNAPSHOTS: &str = "flinkstatesnapshots";
const INITIAL_SAVEPOINT: [&str; 3] = ["spec", "job", "initialSavepointPath"];

pub(super) struct Apache;

fn runs_in(container: &Value) -> bool {
    let has_name = container
        .list(&["env"])
        .iter()
        .any(|variable| variable["name"] == "OPERATOR_NAME");
    let words = [container.texts(&["command"]), container.texts(&["args"])].concat();
    words.contains(&"operator")
        && (container
            .text(&["image"])
            .contains("flink-kubernetes-operator")
            || (has_name && words.contains(&"/docker-entrypoint.sh")))
}

impl Behaviour for Apache {
    fn table(&self) -> &'static Table {
        &releases::TABLE
    }

    fn recognise(&self, deployment: &Value, container: &Value) -> Option<Installation> {
        runs_in(container).then(|| Installation {
            labelled: deployment.label("app.kubernetes.io/version").parse().ok(),
            watch: defaults::watch_of(container),
            volumes: defaults::volumes(deployment.at(&["spec", "template", "spec"]), container),
        })
    }

    fn read_configuration(
        &self,
        volumes: &[Value],
        config_maps: &[Value],
        watch: &mut Watch,
    ) -> Option<Flat> {
        let config = defaults::read_all(volumes, config_maps)?;
        defaults::narrow(watch, &config);
        Some(config)
    }

    fn defaults(&self, config: &Flat, namespace: &str, flink: Option<(u32, u32)>) -> Flat {
        defaults::of_job(config, namespace, flink)
    }

    fn describe(&self, view: &View<'_>, job: &mut Job) {
        status::describe(view, job);
    }

    fn follow_settings(&self, job: &mut Job) {
        status::follow_settings(job);
    }

    fn pod_labels(&self, job: &Job) -> String {
        format!(
            "app={},component in (jobmanager,taskmanager)",
            job.cluster()
        )
    }

    fn cluster_of<'a>(&self, pod: &'a Value) -> Option<&'a str> {
        let is_anothers = pod.label("app") == "flink" && !pod.label("cluster").is_empty();
        (!is_anothers).then(|| pod.label("app"))
    }

    fn manager_containers(&self) -> &'static [&'static str] {
        &["flink-main-container"]
    }

    fn storage<'a>(&self, spec: &'a Value, part: &str) -> Storage<'a> {
        guard::storage(spec, part)
    }

    fn launch(&self, job: &Value, cluster: &Value, defaults: &Flat) -> Result<Launch, LaunchError> {
        launch::of(job, cluster, defaults)
    }

    fn classify(&self, live: &View<'_>, new: &Value) -> Edit {
        edit::classify(live, new)
    }

    fn lookups(&self, old: &Value, new: &Value) -> Vec<Lookup> {
        if new.is_null() {
            deletion::lookups(old)
        } else {
            guard::lookups(old, new)
        }
    }

    fn review(
        &self,
        old: &Value,
        new: &Value,
        facts: &[Value],
        inherited: &Settings,
    ) -> Vec<Finding> {
        match new.kind() {
            "" => Vec::from_iter(deletion::review(old, facts)),
            BLUE_GREEN => guard::review_blue_green(old, new),
            DEPLOYMENT | SESSION_JOB => guard::review(old, new, facts, inherited),
            _ => Vec::new(),
        }
    }

    fn obstacles(&self, _live: &Value, new: &Value, edit: &Edit) -> Vec<String> {
        let job = &new["spec"]["job"];
        let mut obstacles = Vec::new();
        if status::is_suspended(job) {
            obstacles.push("the new spec is suspended; use suspend or kubectl apply".to_owned());
        }
        if edit.touches(".spec.job.savepointRedeployNonce")
            && !job["savepointRedeployNonce"].is_null()
        {
            let cause = "a new savepointRedeployNonce asks for other state than the job's own";
            obstacles.push(format!("{cause}; use kubectl flink restore"));
        }
        obstacles
    }

    fn against_colours(
        &self,
        seen: &Observation,
        job: &Job,
        specs: [&Value; 2],
        other: &str,
    ) -> Until<Vec<String>> {
        colours::obstacles(seen, job, specs, other)
    }

    fn running_spec(&self, object: &Value) -> Option<Value> {
        View::new(object).stable_spec()
    }

    /// A job that has not checkpointed yet would otherwise lose the savepoint that it starts from.
    fn keep_marks(&self, manifest: &mut Value, live: &Value) {
        let started_from = live.at(&INITIAL_SAVEPOINT);
        let is_colour = !live.annotation(crate::names::JOB).is_empty();
        if !started_from.is_null() && (is_colour || manifest.at(&INITIAL_SAVEPOINT).is_null()) {
            set(manifest, &INITIAL_SAVEPOINT, started_from.clone());
        }
    }

    fn set_running(&self, manifest: &mut Value) {
        start::set_running(manifest, &["spec"]);
    }

    fn phase(&self, look: &Look<'_>) -> Until<Phase> {
        stop::phase(look)
    }

    fn save_by_operator(&self, look: &mut Look<'_>, may_edit: bool) -> Until<String> {
        save::by_operator(look, may_edit)
    }

    fn ask_to_stop(&self, look: &mut Look<'_>) -> Until<Next> {
        stop::ask(look)
    }

    fn see_stop_through(&self, look: &mut Look<'_>, ticket: Ticket) -> Until<Next> {
        stop::see_through(look, ticket)
    }

    fn rewinds_in_place(&self, look: &Look<'_>) -> Until<bool> {
        start::has_redeploy_nonce(look)
    }

    fn ask_to_start(&self, look: &mut Look<'_>, start: Start) -> Until<Next> {
        start::ask(look, start)
    }

    fn started(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Progress<()>> {
        start::progress(look, ticket)
    }

    /// Its status says that it runs only once the operator has acted on the last spec.
    fn shows_start_from(&self, _object: &Value, _savepoint: &str) -> bool {
        true
    }

    /// The operator restarts a job only from its own newest state.
    fn ask_again(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Option<Next>> {
        start::restart(look, ticket).map(Some)
    }

    fn tidy(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Next> {
        Ok(look.edit(ticket.undo(), None).into())
    }

    fn borrowed_fields(&self) -> Value {
        json!({"job": {"state": "", "upgradeMode": ""}})
    }

    fn set_origin(&self, object: &mut Value, origin: &Origin) {
        start::set_running(object, &["spec"]);
        match origin.path() {
            Some(path) => set(object, &INITIAL_SAVEPOINT, path),
            None => drop(remove(object, &INITIAL_SAVEPOINT)),
        }
    }

    fn shut_down(&self, look: &mut Look<'_>) -> Until<()> {
        colours::shut_down(look)
    }

    fn restart_session_cluster(&self, look: &mut Look<'_>) -> Until<()> {
        start::restart_session_cluster(look)
    }

    fn follow_parent(
        &self,
        parent: &Value,
        edit: &Edit,
        before: &[Job],
        children: &[Job],
    ) -> Progress<Job> {
        colours::follow(parent, edit, before, children)
    }

    fn has_given_up(&self, parent: &Value) -> bool {
        parent["status"]["jobStatus"]["state"] == "FAILING"
    }
}
