//! The last net: compares objects with a run's backup, and puts back what the run lost.

use std::collections::HashMap;
use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::object::{Object, remove};
use flink_engine::observe::Progress;
use flink_engine::ownership::as_manifest;
use flink_engine::plan::backup::{Comparison, Lost};
use flink_engine::plan::{Plan, Step};
use flink_engine::report::Findings;
use flink_engine::run::Head;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::AT_ONCE;
use crate::cluster::survey::compile;
use crate::failure::{Failure, Result};
use crate::journal::{Backup, Journal};
use crate::{render, ui, wait};

/// Short, since jobs may be down meanwhile. The end of the run tries again.
const CRD_TAKES_EFFECT: Duration = Duration::from_secs(10);

/// Calls `look` with the backup and the present state of each object whose CRD the run has replaced.
async fn each_object(
    api: &Api,
    head: &Head,
    plan: &Plan,
    mut look: impl FnMut(&Comparison<'_>, &Value, &Value),
) -> Result<()> {
    for index in plan.replaced_crds() {
        let write = &plan.writes[index];
        let (Some(old), Some(new)) = (&write.live, api.get(&write.address).await?) else {
            continue;
        };
        let has_reached = |migration| {
            let rewrite = Step::Widen { migration };
            plan.steps
                .iter()
                .take(head.step)
                .any(|step| *step == rewrite)
        };
        let migration = plan
            .migrations
            .iter()
            .position(|it| it.write == index)
            .filter(|it| has_reached(*it));
        let migration = migration.map(|position| &plan.migrations[position]);
        let rules = migration.map(|migration| migration.rules()).transpose()?;
        let (old, new) = (compile(old)?, compile(&new)?);
        let Some(comparison) = Comparison::new(
            plan,
            [&old, &new],
            migration.map(|it| &it.route).zip(rules.as_ref()),
        ) else {
            continue;
        };
        // A rollback that was given up may have taken the version away again.
        if !new.serves(&comparison.collection().api_version) {
            continue;
        }
        // As text, many objects take a fraction of the memory.
        let (mut listing, mut now) = (
            api.pages(&comparison.collection(), Query::ALL).served(),
            HashMap::new(),
        );
        while let Some(page) = listing.next().await? {
            for mut object in page {
                remove(&mut object, &["metadata", "managedFields"]);
                now.insert(object.uid().to_owned(), object.to_string());
            }
        }
        let mut backup = Backup::of(api, head);
        while !now.is_empty()
            && let Some(page) = backup.next().await?
        {
            for saved in &page {
                if let Some(object) = now
                    .remove(saved.uid())
                    .and_then(|text| serde_json::from_str(&text).ok())
                {
                    look(&comparison, saved, &object);
                }
            }
        }
    }
    Ok(())
}

/// Fails if an object that nobody edited differs from its backup in a way that the plan did not announce.
pub async fn compare(journal: &Journal, plan: &Plan) -> Result<()> {
    let (mut lost, mut edited) = (Findings::default(), Findings::default());
    let is_restarted = |uid: &str| {
        plan.jobs
            .iter()
            .any(|it| it.restart.is_some() && it.job.uid == uid)
    };
    let look = |comparison: &Comparison<'_>, saved: &Value, now: &Value| {
        let difference = comparison.of(saved, now);
        lost.extend(difference.lost);
        // A stop and a restore are edits that the plan announced.
        edited.extend(
            difference
                .edited
                .into_iter()
                .filter(|_| !is_restarted(saved.uid())),
        );
    };
    each_object(&journal.api, &journal.head(), plan, look).await?;
    for finding in edited.iter() {
        let objects = render::some(finding.objects.iter(), 5);
        ui::note(&format!(
            "  {} differs from the backup in {objects}, which others have written since",
            finding.path()
        ));
    }
    let lost = Vec::from(lost);
    if lost.is_empty() {
        return Ok(());
    }
    let fields = lost.iter().map(|it| {
        format!(
            "{} {} in {}",
            it.path(),
            it.message,
            render::some(it.objects.iter(), 10)
        )
    });
    let message = format!(
        "objects differ from their backup in a way that the plan did not announce\n{}",
        fields.collect::<Vec<_>>().join("\n")
    );
    Err(Failure::failed(message).next(
        "A rollback puts back what was dropped, and history --backup has all earlier values.",
    ))
}

/// What the run `head` has lost, waived or not.
pub async fn lost_by(api: &Api, head: &Head, plan: &Plan) -> Result<Vec<Lost>> {
    let mut lost = Vec::new();
    // That is no reason to stay on a release that does not work.
    if let Some(failure) = Backup::of(api, head).gap().await? {
        ui::note(&format!(
            "Nothing can be put back, since {}.",
            failure.message
        ));
        return Ok(lost);
    }
    each_object(api, head, plan, |comparison, saved, now| {
        lost.extend(comparison.lost(saved, now))
    })
    .await?;
    Ok(lost)
}

pub async fn put_back(api: &Api, all: &[Lost]) -> Result<()> {
    stream::iter(all)
        .map(Ok)
        .try_for_each_concurrent(AT_ONCE, |lost| put_back_one(api, lost))
        .await
}

async fn put_back_one(api: &Api, lost: &Lost) -> Result<()> {
    let whole = |live: &Value| {
        let mut object = live.clone();
        lost.put_into(&mut object);
        Some(object).filter(|object| object != live)
    };
    // Until the earlier CRD is in force, the API server prunes the fields again.
    let written = wait::until(CRD_TAKES_EFFECT, async || {
        let written = api.update(&lost.address, |live| whole(live?)).await?;
        let lacks_fields = |written: &Value| {
            whole(written).is_some_and(|it| as_manifest(it) != as_manifest(written.clone()))
        };
        Ok(match written.as_ref().is_some_and(lacks_fields) {
            true => Progress::Waiting(format!(
                "{} does not keep the fields that are put back",
                lost.address
            )),
            false => Progress::Done(written),
        })
    });
    let written = written.await?;
    // With a status subresource, that write has left the status alone.
    if let Some((object, written)) = written.as_ref().and_then(whole).zip(written.as_ref())
        && object["status"] != written["status"]
    {
        match api.replace_status(&lost.address, &object).await {
            // Its controller has written a newer one, or the CRD still can't hold it.
            Err(error) if error.is_conflict() || error.code() == Some(404) => {}
            answer => drop(answer?),
        }
    }
    Ok(())
}
