//! Watches a new job. One that crashes on its first records or checkpoint has looked well till then.

use super::stop;
use crate::family::State;
use crate::family::look::{Look, Timer};
use crate::observe::flink::{self, Details, Failures};
use crate::observe::{Fault, Millis, Next, Progress, Until, wait_for};

/// A rescale shows in Flink before it does in the status.
const RESCALE_SHOWS: Millis = 20_000;

/// Passes once the job has checkpointed and stayed up.
pub(super) fn stays_well(look: &mut Look<'_>) -> Until<()> {
    let has_settled = look.elapsed(Timer::Settling) >= look.terms.settle;
    let details = look.flink().details()?;
    match health(look, details.as_ref())? {
        Progress::Done(()) => {}
        Progress::Waiting(reason) => return Err(Next::Wait(reason)),
        Progress::Failed(cause)
            if look.job.is_autoscaled && look.elapsed(Timer::Failing) < RESCALE_SHOWS =>
        {
            return Err(Next::Wait(cause));
        }
        Progress::Failed(cause) => {
            return Err(Fault::failed(format!("the new job did not stay up: {cause}")).into());
        }
    }
    wait_for(has_settled, "it has not been up for long")?;
    let flink = look.flink();
    if details.is_some() && flink.checkpoints_regularly()? {
        let has_one = flink
            .checkpoints()?
            .is_some_and(|checkpoints| checkpoints.has_completed_one());
        wait_for(has_one, "the new job has not completed a checkpoint")?;
    } else if details.is_some() && look.job.stateful {
        // A savepoint shows as much, and gives the job newer state to fail over to.
        stop::savepoint(look, "proof", None, false)?;
    }
    wait_for(
        look.job.state == State::Running,
        "the operator does not show it running",
    )
}

fn health(look: &mut Look<'_>, details: Option<&Details>) -> Until<Progress<()>> {
    let job = &look.job;
    let running_since = details.and_then(|details| details.entered(flink::State::Running));
    let (since, scale) = look
        .memory
        .on_trial
        .get_or_insert((running_since, job.rescaled_to.clone()));
    // The operator rescales by a restart, after which the job is as new.
    if *scale != job.rescaled_to {
        if job.state == State::Running {
            look.memory.on_trial = Some((None, job.rescaled_to.clone()));
        }
        return Ok(Progress::waiting("its autoscaler is rescaling it"));
    }
    let Some(details) = details else {
        return Ok(match (&job.state, since) {
            (State::Running, None) => Progress::Done(()),
            (State::Running, Some(_)) => Progress::waiting("Flink no longer answers"),
            (state, _) => Progress::Failed(state.to_string()),
        });
    };
    *since = since.or(running_since);
    let has_restarted =
        *since != running_since || details.entered(flink::State::Restarting).is_some();
    if !has_restarted && details.runs() {
        return Ok(Progress::Done(()));
    }
    let how = match details.state {
        flink::State::Running => "Flink says that it has failed over".to_owned(),
        state => format!("Flink says that it is {state}"),
    };
    Ok(match look.flink().failures()? {
        Failures::Last(cause) => Progress::Failed(format!("{how}: {cause}")),
        Failures::Unknown => Progress::Failed(how),
        Failures::None if details.state.is_final() => Progress::Failed(how),
        Failures::None if details.runs() => Progress::Done(()),
        Failures::None => Progress::waiting("not all its tasks run"),
    })
}
