//! Savepoints and stops as Flink itself takes and proves them.

use serde_json::json;

use super::SavepointFormat;
use super::look::{Look, Timer};
use crate::notes::{Event, Proof};
use crate::observe::flink::{SavepointRequest, Saving, State};
use crate::observe::{Action, Fault, Millis, Next, Progress, Until};

/// How long Flink's cached statistics may lack the savepoint of a stop.
const STATISTICS_LAG: Millis = 15_000;

impl Look<'_> {
    /// Has Flink take a savepoint under the name `id`, and with `stops` end the job there.
    /// Returns its path, or why Flink could not take it.
    pub fn flink_savepoint(&mut self, id: &str, stops: bool) -> Until<Result<String, Fault>> {
        let flink = self.flink();
        let Some(request) = self.memory.requests.get(id) else {
            return Err(Action::Savepoint(self.savepoint_request(id, stops)).into());
        };
        match flink.saving(request)? {
            Some(Saving::Completed(path)) => Ok(Ok(path)),
            Some(Saving::Failed(cause)) => {
                Ok(Err(Fault::failed(format!("the savepoint failed: {cause}"))))
            }
            Some(Saving::InProgress) => Err(Next::wait("the savepoint is not complete")),
            // Flink keeps requests in memory only.
            None if flink.is_reachable()?
                && self.elapsed(Timer::Forgotten) > self.terms.grace() =>
            {
                Ok(Err(Fault::failed(
                    "Flink no longer knows the request for the savepoint",
                )))
            }
            None => Err(Next::wait("Flink does not answer")),
        }
    }

    fn savepoint_request(&self, id: &str, stops: bool) -> SavepointRequest {
        let directory = &self.job.savepoint_dir;
        let (path, mut body) = if stops {
            (
                "/stop",
                json!({"targetDirectory": directory, "drain": false}),
            )
        } else {
            (
                "/savepoints",
                json!({"target-directory": directory, "cancel-job": false}),
            )
        };
        // Flink before 1.15 has only the canonical format, and refuses the field.
        if self.job.format() == SavepointFormat::Native {
            body["formatType"] = json!(SavepointFormat::Native);
        }
        let flink = self.flink();
        SavepointRequest {
            path: flink.path(path),
            endpoint: flink.endpoint,
            body,
            id: id.to_owned(),
        }
    }

    /// The savepoint at which the job has ended. `None` if Flink can't be asked.
    pub fn flink_stop(&self) -> Until<Option<Progress<Event>>> {
        let flink = self.flink();
        let Some(details) = flink.details()? else {
            return Ok(None);
        };
        let state = details.state;
        if !state.is_final() {
            return Ok(Some(Progress::Waiting(format!(
                "Flink says that the job is {state}"
            ))));
        }
        let Some(checkpoints) = flink.checkpoints()? else {
            return Ok(None);
        };
        let age = details.age_of(details.end_time);
        let savepoint = checkpoints
            .final_savepoint()
            .filter(|savepoint| savepoint.external_path.is_some());
        Ok(Some(match (state, savepoint) {
            (State::Finished, Some(savepoint)) => Progress::Done(Event {
                number: Some(savepoint.id),
                ..Event::new(
                    savepoint.external_path.as_deref(),
                    Proof::Flink,
                    self.seen.now - age,
                )
            }),
            (State::Finished, None) if age < STATISTICS_LAG => {
                Progress::waiting("Flink does not show the job's last savepoint")
            }
            _ => Progress::Failed(format!(
                "Flink says that the job is {state}, but not at a savepoint"
            )),
        }))
    }
}
