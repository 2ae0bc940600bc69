//! All that differs between operator families and is not data.

use serde_json::Value;

use super::edit::Edit;
use super::launch::{self, Launch};
use super::look::{Look, Phase};
use super::operator::Installation;
use super::settings::{Flat, Settings};
use super::state_loss::Storage;
use super::{Job, Table, Ticket, View, Watch};
use crate::address::Address;
use crate::notes::Origin;
use crate::observe::{Fault, Next, Observation, Progress, Until};
use crate::report::Finding;

/// Objects that a review needs to see.
#[derive(Debug)]
pub struct Lookup {
    /// One object or a collection.
    pub address: Address,
    /// A label selector for a collection.
    pub labels: &'static str,
}

impl From<Address> for Lookup {
    fn from(address: Address) -> Self {
        Self {
            address,
            labels: "",
        }
    }
}

/// A start that is to be asked for.
pub(crate) struct Start {
    /// What holds the job's spec, as it is to be. It has no ticket yet.
    pub holder: Value,
    /// The ticket to put on it, which says what the job starts from.
    pub ticket: Ticket,
    /// Whether that is not the job's own last stop, so that whatever runs is to be dropped.
    pub is_rewind: bool,
}

/// One family. A method has a default only where that is the safe answer for any family.
pub(crate) trait Behaviour: Sync {
    fn table(&self) -> &'static Table;

    // Its operators.

    /// Recognises the operator in a container of a Deployment.
    fn recognise(&self, deployment: &Value, container: &Value) -> Option<Installation>;

    /// Reads the operator's configuration from its `volumes`, and narrows `watch` by it.
    fn read_configuration(
        &self,
        _volumes: &[Value],
        _config_maps: &[Value],
        _watch: &mut Watch,
    ) -> Option<Flat> {
        None
    }

    /// What a job has from that configuration.
    fn defaults(&self, _config: &Flat, _namespace: &str, _flink: Option<(u32, u32)>) -> Flat {
        Flat::new()
    }

    // Its jobs.

    /// Fills in what the object says of its job.
    fn describe(&self, view: &View<'_>, job: &mut Job);

    /// Fills in what follows from the job's effective settings.
    fn follow_settings(&self, _job: &mut Job) {}

    /// The selector of the pods that run `job`.
    fn pod_labels(&self, job: &Job) -> String;

    /// The name of the cluster that `pod` is part of, if it is one of this family's.
    fn cluster_of<'a>(&self, pod: &'a Value) -> Option<&'a str>;

    /// The names that the JobManager's container may have.
    fn manager_containers(&self) -> &'static [&'static str];

    /// The volumes and mounts that `spec` gives its `jobManager` or `taskManager`.
    fn storage<'a>(&self, spec: &'a Value, part: &str) -> Storage<'a>;

    /// What the operator does if the spec of `live` becomes `new`.
    fn classify(&self, live: &View<'_>, new: &Value) -> Edit;

    /// How the operator starts `job` in the pods of `cluster`, given its own `defaults`.
    fn launch(
        &self,
        job: &Value,
        cluster: &Value,
        defaults: &Flat,
    ) -> Result<Launch, launch::Error>;

    // The guard. `new` is null for a deletion.

    /// What the review of a write needs to see.
    fn lookups(&self, _old: &Value, _new: &Value) -> Vec<Lookup> {
        Vec::new()
    }

    /// What is wrong with a write of one of its objects, given what was looked up.
    fn review(
        &self,
        old: &Value,
        new: &Value,
        facts: &[Value],
        inherited: &Settings,
    ) -> Vec<Finding>;

    // Planning a rollout.

    /// What keeps a rollout from taking `live` to `new` by a restart.
    fn obstacles(&self, live: &Value, new: &Value, edit: &Edit) -> Vec<String>;

    /// What keeps `new` from running beside `job`, under the name `other`.
    fn against_colours(
        &self,
        _seen: &Observation,
        job: &Job,
        _specs: [&Value; 2],
        _other: &str,
    ) -> Until<Vec<String>> {
        Ok(vec![format!("a {} can't run in two colours", job.kind)])
    }

    /// The spec that really runs, where that is not the object's.
    fn running_spec(&self, _object: &Value) -> Option<Value> {
        None
    }

    /// Copies into `manifest` what our own starts have left in the spec of `live`.
    fn keep_marks(&self, manifest: &mut Value, live: &Value);

    /// Makes a manifest that asks for a stopped job ask for a running one.
    fn set_running(&self, _manifest: &mut Value) {}

    /// Whether the operator refuses to turn one spec into the other.
    fn needs_new_object(&self, _old: &Value, _new: &Value) -> bool {
        false
    }

    /// A field without which the operator's webhook refuses a trial of `new`, though not the start.
    fn stand_in(&self, _new: &Value) -> Option<(&'static [&'static str], &'static str)> {
        None
    }

    // Saving, stopping and starting. Each returns what comes next, and is asked again after that.

    /// Where the job stands.
    fn phase(&self, look: &Look<'_>) -> Until<Phase>;

    /// Has the operator take a savepoint, since Flink is out of reach. Returns its path.
    fn save_by_operator(&self, look: &mut Look<'_>, may_edit: bool) -> Until<String>;

    /// Puts a ticket on a running job, with whatever begins its stop.
    fn ask_to_stop(&self, look: &mut Look<'_>) -> Until<Next>;

    /// Brings a job from [`Phase::Stopping`] to [`Phase::Stopped`], or withdraws the ticket.
    fn see_stop_through(&self, look: &mut Look<'_>, ticket: Ticket) -> Until<Next>;

    /// Whether the job can start from any savepoint without a new object.
    fn rewinds_in_place(&self, look: &Look<'_>) -> Until<bool>;

    /// Asks for a start, in one write with the ticket.
    fn ask_to_start(&self, look: &mut Look<'_>, start: Start) -> Until<Next>;

    /// What the operator says of the start of `ticket`. It may need a hand on the way.
    fn started(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Progress<()>>;

    /// Whether the status, with no word from Flink, shows a start from `savepoint`.
    fn shows_start_from(&self, object: &Value, savepoint: &str) -> bool;

    /// Asks again for a start that has failed in another run, unless that would lose state.
    fn ask_again(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Option<Next>>;

    /// Takes the ticket off a job that runs, with all else that its stop and start have left.
    fn tidy(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<Next>;

    /// The fields of a spec that a stop borrows, as an object that has them.
    fn borrowed_fields(&self) -> Value;

    // New objects.

    /// Makes an object that is yet to be created start from `origin`.
    fn set_origin(&self, object: &mut Value, origin: &Origin);

    /// Whether an object that was created so must start once more, to be rid of its origin.
    fn needs_second_start(&self, _object: &Value) -> bool {
        false
    }

    /// Whether its objects are deleted without their children, which are then ours to clear.
    fn leaves_children(&self) -> bool {
        false
    }

    /// Passes once nothing is left of the deleted `object` that is in the way of a new one.
    fn clear_remains(&self, _seen: &Observation, _object: &Value) -> Until<()> {
        Ok(())
    }
    // What not every family has.

    /// Passes once a colour that is being retired neither runs nor holds pods. It is stopped
    /// already if it could be.
    fn shut_down(&self, look: &mut Look<'_>) -> Until<()> {
        Err(Fault::failed(format!("a {} has no colours", look.job.kind)).into())
    }

    /// Passes once a session cluster has been restarted.
    fn restart_session_cluster(&self, _look: &mut Look<'_>) -> Until<()> {
        Err(Fault::failed("its operator knows nothing of its jobs").into())
    }

    /// Which of its `children` has the spec of `parent`, once the operator is through with `edit`.
    /// They were `before` when the edit was planned.
    fn follow_parent(
        &self,
        _parent: &Value,
        _edit: &Edit,
        _before: &[Job],
        _children: &[Job],
    ) -> Progress<Job> {
        Progress::Failed("it owns no jobs".to_owned())
    }

    /// Whether the operator has tried the spec of `parent` and given up.
    fn has_given_up(&self, _parent: &Value) -> bool {
        false
    }
}
