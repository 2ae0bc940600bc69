//! Plans the way back from any step of a change of one job. It goes by what the cluster shows,
//! since days may have passed, and people have acted.

use serde_json::Value;

use super::{AllNotes, NEW, OLD, Run, proof};
use crate::family::look::{Look, Memory, Phase};
use crate::family::{Job, Terms, Ticket, View};
use crate::names;
use crate::notes::{Notes, Origin};
use crate::object::Object;
use crate::observe::{Fault, Millis, Next, Observation, Progress, Until};
use crate::plan::rollout::{children, goes_back_in_time};
use crate::plan::{Change, Earlier, Mode, Plan, Rewind, Step};
use crate::report::Finding;

/// Why a change goes back.
#[derive(Clone, Debug)]
pub enum Reason {
    /// It has failed in a process that began at this time.
    Failed(Millis),
    /// The user says so, and may have named a savepoint.
    Asked(Option<String>),
}

/// The plan that ends `run` with its old spec running; `None` if it is past the point of no return.
/// `tries` are the notes of earlier tries at that, oldest first.
pub fn plan(
    seen: &Observation,
    terms: &Terms,
    run: Run<'_>,
    tries: &[AllNotes],
    reason: &Reason,
) -> Until<Option<Plan>> {
    let forward = run
        .plan
        .change
        .as_ref()
        .ok_or_else(|| Fault::input("it changes no single job"))?;
    let notes = merged(run.notes_on(OLD), tries);
    let old_spec = forward.earlier(&run.plan.installers);
    let mut change = Change::new(
        forward.family,
        forward.address.clone(),
        forward.live.clone(),
        old_spec,
    );
    change.name.clone_from(&forward.name);
    let jobs = run
        .plan
        .jobs
        .iter()
        .map(|decision| decision.job.clone())
        .collect();
    let was_deleted_running = tries
        .iter()
        .filter_map(|notes| notes.get(&OLD))
        .any(|notes| notes.replacing.is_some() && notes.stopped.is_none());
    let mut draft = Draft {
        was_deleted_running,
        seen,
        terms,
        run,
        notes,
        reason,
        change,
        jobs,
        findings: Vec::new(),
    };
    let Some(steps) = draft.steps()? else {
        return Ok(None);
    };
    let Draft {
        change,
        jobs,
        findings,
        ..
    } = draft;
    Ok(Some(Plan::of_change(
        Mode::Abort,
        change,
        run.plan.installers.clone(),
        jobs,
        findings,
        steps,
    )))
}

/// What the run and the tries to abort it have last seen of the job.
fn merged(mut notes: Notes, tries: &[AllNotes]) -> Notes {
    for later in tries.iter().filter_map(|notes| notes.get(&OLD)) {
        if later.uid.is_some() || later.stopped.is_some() || later.replacing.is_some() {
            notes.replacing.clone_from(&later.replacing);
        }
        if later.stopped.is_some() {
            // The spare savepoint is older than this one.
            notes.saved = None;
            notes.stopped.clone_from(&later.stopped);
        }
        notes.uid = later.uid.clone().or(notes.uid);
    }
    notes
}

struct Draft<'a> {
    seen: &'a Observation,
    terms: &'a Terms,
    run: Run<'a>,
    notes: Notes,
    reason: &'a Reason,
    change: Change,
    jobs: Vec<Job>,
    findings: Vec<Finding>,
    /// Whether an earlier try has deleted the object of a job that it had not stopped. Its pods may have run on.
    was_deleted_running: bool,
}

impl<'a> Draft<'a> {
    fn steps(&mut self) -> Until<Option<Vec<Step>>> {
        let run = self.run;
        let has_a_way =
            run.plan.has_way_back() || self.named().is_some() || self.notes.replacing.is_some();
        if !run.head.has_written || !has_a_way {
            return Ok(Some(Vec::new()));
        }
        let other = self.seen.object(&self.change.other())?;
        let new_colour =
            other.filter(|other| run.has_reached(&Step::Start) && self.is_new_colour(other));
        let object = self.seen.object(&self.change.address)?;
        let is_retired = object.is_some_and(|object| !object.annotation(names::RETIRED).is_empty());
        if run.has_reached(&Step::Retire) && is_retired && new_colour.is_some() {
            return Ok(None);
        }
        let Some(object) = self.own_object(object)? else {
            return Ok(Some(self.recreate()));
        };
        self.see(object);
        if self.change.parent_spec().is_some() {
            self.jobs = children(self.seen, self.change.family, &self.change.address)?;
        }
        Ok(Some(if run.plan.steps.contains(&Step::Patch) {
            // A parent's operator makes the transition back.
            run.plan.steps.clone()
        } else if run.plan.steps.contains(&Step::Start) && !is_retired {
            self.check_old_colour(object)?;
            self.change.other_uid = new_colour.map(|colour| colour.uid().to_owned());
            vec![Step::Clear]
        } else {
            self.bring_back(object)?
        }))
    }

    /// The new colour may be all that has the job's state.
    fn check_old_colour(&self, object: &Value) -> Until<()> {
        let mut memory = Memory::default();
        let look = Look::new(self.seen, self.terms, &mut memory, self.job()?, object)?;
        let cause = format!(
            "the old colour is {}, so the new one is not removed",
            look.job.state
        );
        if look.runs()? {
            Ok(())
        } else {
            Err(Fault::held(cause).advising("Get it running first.").into())
        }
    }

    fn job(&self) -> Until<&Job> {
        Ok(self
            .jobs
            .first()
            .ok_or_else(|| Fault::held("it has no job"))?)
    }

    fn is_new_colour(&self, other: &Value) -> bool {
        let is_a_colour = other.annotation(names::JOB) == self.change.name
            && other.annotation(names::RETIRED).is_empty();
        self.run
            .notes_on(NEW)
            .uid
            .map_or(is_a_colour, |uid| other.uid() == uid)
    }

    /// `None` if the run has deleted it, to create it anew.
    fn own_object(&self, object: Option<&'a Value>) -> Until<Option<&'a Value>> {
        let uid = self.notes.uid.as_deref().unwrap_or(self.change.live.uid());
        let is_ours = |object: &Value| {
            object
                .annotation(names::CREATED_BY)
                .starts_with(&self.run.head.attempt)
        };
        let fate = match object {
            Some(object) if object["metadata"]["deletionTimestamp"].is_string() => {
                return Err(Next::wait("its object is being deleted"));
            }
            Some(object)
                if object.uid() == uid || (self.notes.replacing.is_some() && is_ours(object)) =>
            {
                return Ok(Some(object));
            }
            None if self.notes.replacing.is_some() => return Ok(None),
            Some(_) => "has been deleted and created anew, without its state",
            None => "is gone",
        };
        let kept = if self.run.has_reached(&Step::Start) {
            ", so the new colour is not removed"
        } else {
            ""
        };
        Err(Fault::held(format!("{} {fate}{kept}", self.change.address)).into())
    }

    /// Takes the object as it is now for what the plan changes.
    fn see(&mut self, object: &Value) {
        let change = &mut self.change;
        change.live = object.clone();
        change.admitted = change.over(&self.run.plan.installers, object)["spec"].take();
        let spec = change.parent_spec().unwrap_or(&["spec"]);
        let [was, is] =
            [object, &change.target].map(|object| serde_json::json!({"spec": object.at(spec)}));
        let is = if change.parent_spec().is_some() {
            &is["spec"]
        } else {
            &change.admitted
        };
        change.edit = change.family.behaviour().classify(&View::new(&was), is);
        if let Some(job) = self.jobs.first().and_then(|job| job.reread(object)) {
            // By the ID that it had, a restart since then shows.
            let flink_id = self.jobs[0].flink_id.take();
            self.jobs = vec![Job { flink_id, ..job }];
        }
    }

    fn rewind(&mut self, origin: Origin, is_named: bool) -> Vec<Step> {
        self.change.rewind = Some(Rewind { origin, is_named });
        vec![Step::Rewind]
    }

    fn named(&self) -> Option<Origin> {
        match self.reason {
            Reason::Asked(named) => named.clone().map(Origin::Savepoint),
            Reason::Failed(_) => None,
        }
    }

    fn recreate(&mut self) -> Vec<Step> {
        self.change.is_gone = true;
        let earlier = Earlier::of(self.notes.stopped.as_ref());
        let is_old = earlier
            .as_ref()
            .is_some_and(|earlier| self.seen.now - earlier.at > self.terms.trial());
        if let Some(job) = self
            .jobs
            .first()
            .filter(|_| self.was_deleted_running && is_old && self.named().is_none())
        {
            self.findings
                .push(goes_back_in_time(self.seen, earlier.as_ref(), job));
        }
        // What a restore was to start from is not the job's own state.
        let stop =
            Earlier::of(self.notes.stopped.as_ref()).map(|stop| Origin::Savepoint(stop.path));
        let origin = self.named().or(stop).or(self.notes.replacing.clone());
        origin
            .map(|origin| self.rewind(origin, self.named().is_some()))
            .unwrap_or_default()
    }

    /// A job that claims its savepoint deletes it after its first checkpoint.
    fn spare(&self) -> Option<Earlier> {
        Earlier::of(self.notes.saved.as_ref()).filter(|_| self.run.plan.has_spare())
    }

    fn bring_back(&mut self, object: &Value) -> Until<Vec<Step>> {
        if let Some(named) = self.named() {
            return Ok(self.rewind(named, true));
        }
        let job = self.job()?.clone();
        let mut memory = Memory::default();
        let mut look = Look::new(self.seen, self.terms, &mut memory, &job, object)?;
        self.change.fallback = self.spare().or(Earlier::of(self.notes.stopped.as_ref()));
        let is_down = match look.phase()? {
            Phase::Running | Phase::Stopping(_) | Phase::Stopped(_) => false,
            Phase::Stranded(_) => true,
            Phase::Starting(ticket) if self.is_dropped(&mut look, &ticket)? => {
                let spare = self.spare().filter(|_| self.notes.restored.is_some());
                let origin = spare
                    .map(|spare| Origin::Savepoint(spare.path))
                    .or(ticket.way_back);
                return Ok(origin
                    .map(|origin| self.rewind(origin, false))
                    .unwrap_or_default());
            }
            Phase::Starting(ticket) | Phase::StartedByHand(ticket) => {
                has_failed(&mut look, &ticket)?
            }
            Phase::Down => {
                self.change.edit.restarts()
                    && has_failed(&mut look, &Ticket::of(&Origin::Stateless))?
            }
        };
        // A colour that was retired while it was down has been made stateless for that.
        let was_stateful = self
            .run
            .plan
            .jobs
            .iter()
            .any(|planned| planned.job.stateful);
        if is_down && !job.stateful && !was_stateful {
            return Ok(self.rewind(Origin::Stateless, true));
        }
        if is_down {
            self.findings.push(goes_back_in_time(
                self.seen,
                self.change.fallback.as_ref(),
                &job,
            ));
        }
        Ok(vec![Step::Swap])
    }

    /// Whether the start of `ticket` is given up, with what little it has computed. One that runs
    /// well is stopped for its state instead, unless this very process has seen it fail.
    fn is_dropped(&self, look: &mut Look<'_>, ticket: &Ticket) -> Until<bool> {
        let is_ours = ticket.is_resumed_by(&self.run.head.attempt) && ticket.way_back.is_some();
        if !is_ours || !look.is_on_trial(ticket) {
            return Ok(false);
        }
        if matches!(self.reason, Reason::Failed(since) if ticket.resumed_at >= Some(*since)) {
            return Ok(true);
        }
        let has_lost_state = matches!(proof::restored(look, ticket)?, Some(Progress::Failed(_)));
        Ok(has_lost_state || !look.runs()?)
    }
}

/// Whether the start of `ticket` has failed, so that waiting for it to run is of no use.
fn has_failed(look: &mut Look<'_>, ticket: &Ticket) -> Until<bool> {
    match proof::restored(look, ticket)? {
        Some(Progress::Done(_)) => return Ok(false),
        Some(Progress::Failed(_)) => return Ok(true),
        Some(Progress::Waiting(_)) | None => {}
    }
    match look.family().started(look, ticket) {
        Ok(said) => Ok(proof::failure(look, ticket, &said)?.is_some()),
        Err(Next::Do(_) | Next::Wait(_)) => Ok(false),
        Err(next) => Err(next),
    }
}
