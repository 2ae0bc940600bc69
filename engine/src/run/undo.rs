//! What it takes to undo a finished rollout.

use serde_json::Value;

use super::{NEW, OLD, Run};
use crate::names;
use crate::object::{Object, set};
use crate::observe::Fault;
use crate::plan::rollout::{Wish, WishedState};
use crate::plan::{Earlier, Step};

/// The wish that undoes `run` for the job's `live` object. `named` is the user's savepoint.
pub fn wish(run: Run<'_>, live: &Value, named: Option<String>) -> Result<Wish, Fault> {
    let change = run
        .plan
        .change
        .as_ref()
        .ok_or_else(|| Fault::input("it changed no single job"))?;
    let has_colours = run.plan.steps.contains(&Step::Start);
    let made = run.notes_on(if has_colours { NEW } else { OLD }).uid;
    // Format 1 does not note the UID of what a run has made.
    let bears_our_mark = made.is_none()
        && (live
            .annotation(names::CREATED_BY)
            .starts_with(&run.head.attempt)
            || (has_colours && live.annotation(names::JOB) == change.name));
    let is_that_job = [made.as_deref(), Some(change.live.uid())].contains(&Some(live.uid()));
    if !is_that_job && !bears_our_mark {
        let cause = format!(
            "run {} changed another job of this name, which has been deleted since",
            run.head.id
        );
        return Err(Fault::failed(cause).advising("Roll the spec that you want out with -f."));
    }
    let mut manifest = change.earlier(&run.plan.installers);
    set(&mut manifest, &["metadata", "name"], change.name.as_str());
    let notes = run.notes_on(OLD);
    let before = if run.plan.has_spare() {
        notes.saved
    } else {
        notes.stopped.or(notes.saved)
    };
    let state = named.map_or(
        WishedState::Newest(Earlier::of(before.as_ref())),
        WishedState::Named,
    );
    Ok(Wish {
        manifest,
        strategy: change.strategy,
        pauses: false,
        state,
    })
}
