//! Checks a write of a CRD against its stored objects, within the API server's deadline.

use std::sync::Arc;
use std::time::Duration;

use flink_api::{Api, Query};
use flink_engine::crd::Crd;
use flink_engine::guard::crds::{self, Concern};
use flink_engine::guard::{Request, hooks};
use flink_engine::object::Object;
use flink_engine::report::{Finding, Findings};
use flink_engine::schema::Limits;

use crate::server::Refusal;
use crate::state::{Attended, State};

const DEADLINE: Duration = Duration::from_secs(hooks::TIMEOUT - 2);
/// Small enough to keep memory flat whatever the number of objects.
const PAGE: usize = 100;
/// For comparing the two CRDs, which only spares the look at the objects.
const LIMITS: Limits = Limits {
    work: Limits::FULL.work / 4,
    memory: 16 << 20,
    time: Duration::from_secs(3),
};

pub async fn review(
    state: &Arc<State>,
    request: &Arc<Request>,
    api: Option<&Api>,
) -> Result<Vec<Finding>, Refusal> {
    let mut found = Findings::default();
    let cause = match tokio::time::timeout(DEADLINE, examine(state, request, api, &mut found)).await
    {
        Ok(result) => result?,
        Err(_) => Some(format!(
            "they could not all be checked within {} seconds",
            DEADLINE.as_secs()
        )),
    };
    found.extend(cause.map(|cause| crds::unseen(request, &cause)));
    Ok(found.into())
}

/// Returns why the objects could not be examined, if so.
async fn examine(
    state: &Arc<State>,
    request: &Arc<Request>,
    api: Option<&Api>,
    found: &mut Findings,
) -> Result<Option<String>, Refusal> {
    let shared = request.clone();
    let attended = Attended::new(LIMITS);
    let budget = attended.budget();
    let read = state.compute(move || {
        let old = Crd::within(&shared.old_object, &budget);
        old.map(|old| (crds::concern(&shared, &old, &budget), Arc::new(old)))
    });
    let (concern, old) = read
        .await
        .ok_or_else(Refusal::crashed)?
        .map_err(Refusal::malformed)?;
    let (if_any, new) = match concern {
        Concern::None => return Ok(None),
        Concern::IfAnyObject(finding) => (Some(*finding), None),
        Concern::EachObject(new) => (None, Some(Arc::<Crd>::from(new))),
    };
    let (Some(api), Some(address)) = (api, old.objects()) else {
        return Ok(Some("the webhook can't look them up".to_owned()));
    };
    let query = Query {
        page_size: if new.is_some() { PAGE } else { 5 },
        ..Query::ALL
    };
    let other_views = new
        .as_ref()
        .map(|new| old.other_views(new))
        .unwrap_or_default();
    for view in std::iter::once(address).chain(other_views) {
        let mut listing = api.pages(&view, query);
        while let Some(page) = listing.next().await.transpose() {
            let page = match page {
                Ok(page) => page,
                Err(error) => return Ok(Some(error.to_string())),
            };
            if let Some(new) = new.clone() {
                let old = old.clone();
                let budget = attended.budget();
                found.extend(
                    state
                        .compute(move || crds::harms(&old, &new, page, &budget))
                        .await
                        .ok_or_else(Refusal::crashed)?,
                );
            } else if let Some(finding) = if_any.as_ref().filter(|_| !page.is_empty()) {
                found.extend(
                    page.iter()
                        .map(|object| finding.clone().hitting(&object.id(), None)),
                );
                return Ok(None);
            }
        }
    }
    Ok(None)
}
