//! Whether a job is as the plan said it would be. Ordinary life goes on during an upgrade, and is no failure.

use super::{Decision, Outcome};
use crate::family::{Job, Role, State, same_savepoint};
use crate::notes::Sighting;
use crate::observe::Progress;

/// How the job is, as `now` and `after` show it. `before` is from the start of the run.
pub fn judge(
    decision: &Decision,
    now: &Job,
    before: Option<&Sighting>,
    after: &Sighting,
) -> Progress<String> {
    let done = |how: &str| Progress::Done(how.to_owned());
    let not_running = || Progress::Waiting(format!("it is not running: {}", now.state));
    let known = &decision.job;
    if now.is_being_deleted {
        return done("deleted meanwhile");
    }
    if now.has_finished && known.state == State::Running {
        return done("ran to its end meanwhile");
    }
    if decision.outcome == Outcome::Restarted {
        return if now.state == State::Running {
            done("restarted")
        } else {
            not_running()
        };
    }
    let is_edited = decision.is_edited(now);
    match (&known.state, before) {
        (State::Stopped, _) if !is_edited => still_stopped(known, now),
        (State::Running, Some(before)) => {
            let is_redeployed = after.flink_id != before.flink_id
                || shares_none(&before.workloads, &after.workloads);
            let is_running = now.state == State::Running;
            if is_edited && (is_redeployed || !is_running) {
                done("someone edited it meanwhile")
            } else if !is_running {
                not_running()
            } else if now.rescaled_to != known.rescaled_to {
                done("its autoscaler rescaled it meanwhile")
            } else if is_redeployed {
                Progress::Failed(
                    "the operator has restarted it: its job ID or its JobManager changed"
                        .to_owned(),
                )
            } else {
                same_job(now, before, after)
            }
        }
        _ => Progress::Done(now.state.to_string()),
    }
}

fn shares_none(was: &[String], is: &[String]) -> bool {
    !was.is_empty() && !is.is_empty() && !was.iter().any(|uid| is.contains(uid))
}

fn still_stopped(known: &Job, now: &Job) -> Progress<String> {
    let has = |path: &str| {
        now.last_savepoint
            .as_ref()
            .is_some_and(|last| same_savepoint(path, last))
    };
    match &known.last_savepoint {
        _ if now.state == State::Running => {
            Progress::Failed("it was stopped, and now runs".to_owned())
        }
        Some(path) if !has(path) => {
            Progress::Failed(format!("its status has lost the savepoint {path}"))
        }
        _ => Progress::Done("still stopped".to_owned()),
    }
}

fn same_job(now: &Job, before: &Sighting, after: &Sighting) -> Progress<String> {
    if before.running_since.is_some() && after.running_since.is_none() {
        return Progress::Waiting("Flink no longer shows it running".to_owned());
    }
    let has_same_workers = before.workers.iter().all(|pod| after.workers.contains(pod));
    let how = match after.running_since {
        _ if shares_none(&before.managers, &after.managers) => {
            "same job, but it lost its JobManager meanwhile"
        }
        None if now.role == Role::SessionCluster => "same JobManager",
        None => "same job, by its status and pods; Flink can't be asked",
        since if since == before.running_since && has_same_workers => "same job, same pods",
        Some(_) => "same job, but it failed over or lost a TaskManager meanwhile",
    };
    Progress::Done(how.to_owned())
}

impl Decision {
    /// Whether someone else has changed the job's spec since the plan was made.
    pub fn is_edited(&self, now: &Job) -> bool {
        self.outcome == Outcome::Untouched && now.generation != self.job.generation
    }

    /// Whether the operator has come to find fault with a job that was well, and that nobody has changed.
    /// It goes on showing such a job as running.
    pub fn has_new_error(&self, now: &Job) -> bool {
        let was_well =
            matches!(self.job.state, State::Running | State::Stopped) && !self.job.has_error;
        was_well && now.has_error && !now.is_being_deleted && !self.is_edited(now)
    }
}
