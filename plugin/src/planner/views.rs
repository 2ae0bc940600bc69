//! Reads objects at each version that a CRD serves, since one version may hide what another shows.

use std::collections::HashMap;

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::crd::Crd;
use flink_engine::object::Object;
use flink_engine::report::{Finding, rules};
use flink_engine::verdict::{Judge, unconverted, without_conversion};
use serde_json::Value;

use crate::failure::Result;

/// How often an object is read again that changes between its two reads.
const TRIES: usize = 10;

/// What objects lose of the fields that `old`'s other versions show.
pub async fn losses(
    api: &Api,
    live: &Crd,
    [old, new]: [&Crd; 2],
    judge: &Judge<'_>,
) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    // Where objects are rewritten, what a webhook shows at another version is not what is stored.
    let is_as_stored = judge.route().is_none() || !live.has_conversion_webhook();
    for view in old
        .other_views(new)
        .iter()
        .filter(|view| is_as_stored && live.serves(&view.api_version))
    {
        let mut listing = api.pages(view, Query::ALL).served();
        while let Some(page) = listing.next().await.transpose() {
            match page {
                // As a finding, it can be waived, and a rollback can keep the CRD.
                Err(error) if error.code() == Some(500) && live.has_conversion_webhook() => {
                    let message = format!(
                        "objects were not checked, since they can't be read: {:.200}",
                        error.cause.to_string()
                    );
                    found.push(
                        Finding::new(&rules::NOT_CHECKED, message)
                            .about(&old.name)
                            .at(view.api_version.rsplit('/').next(), ""),
                    );
                }
                page => found.extend(judge.losses(page?)),
            }
        }
    }
    Ok(found)
}

/// What the conversion webhook of `old` does to each object, where `new` has none to do it.
pub async fn lost_conversion(api: &Api, old: &Crd, new: &Crd) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for (stored, shown) in unconverted(old, new) {
        let unknown = |object: &Value| {
            let message = format!(
                "what its conversion does can't be seen, since objects can't be read at {stored} too"
            );
            Finding::new(&rules::CONVERSION_DROPPED, message)
                .about(&old.name)
                .at(Some(shown), "")
                .hitting(&object.id(), None)
        };
        let (source, Some(view)) = (old.objects_at(stored), old.objects_at(shown)) else {
            continue;
        };
        let mut as_stored = HashMap::new();
        if let Some(source) = &source {
            as_stored.extend(
                api.list(source, Query::ALL)
                    .await?
                    .into_iter()
                    .map(|it| (it.id(), it)),
            );
        }
        let mut listing = api.pages(&view, Query::ALL).served();
        while let Some(page) = listing.next().await? {
            for object in page {
                let Some(source) = &source else {
                    found.push(unknown(&object));
                    continue;
                };
                let listed = [
                    as_stored.remove(&object.id()).unwrap_or_default(),
                    object.clone(),
                ];
                match at_one_time(api, [source, &view], listed).await? {
                    Some([stored, shown]) => {
                        found.extend(without_conversion(old, new, &stored, &shown))
                    }
                    None => found.push(unknown(&object)),
                }
            }
        }
    }
    Ok(found)
}

/// Two views of the same state of one object. Both are null if it is gone.
async fn at_one_time(
    api: &Api,
    views: [&Address; 2],
    mut read: [Value; 2],
) -> Result<Option<[Value; 2]>> {
    let addresses = views.map(|view| {
        view.clone()
            .within(read[1].namespace())
            .named(read[1].name())
    });
    for _ in 0..TRIES {
        if read[0]["metadata"]["resourceVersion"] == read[1]["metadata"]["resourceVersion"] {
            return Ok(Some(read));
        }
        let (stored, shown) = futures::try_join!(api.get(&addresses[0]), api.get(&addresses[1]))?;
        read = [stored, shown].map(Option::unwrap_or_default);
    }
    Ok(None)
}
