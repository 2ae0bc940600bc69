//! Judges a CRD's objects again just before the write that could harm them. People and controllers go on writing
//! after a plan is made, so a fence refuses the doomed fields from that look until the write.

use std::collections::BTreeMap;

use flink_api::{Api, Query};
use flink_engine::crd::fence;
use flink_engine::object::Object;
use flink_engine::plan::{Plan, Write};
use flink_engine::report::{Finding, Findings};
use flink_engine::rules::Rules;
use flink_engine::verdict::{Means, unheld};
use serde_json::Value;

use crate::cluster::apply;
use crate::cluster::survey::compile;
use crate::failure::{Failure, Result};
use crate::planner::judge::Judge;
use crate::{render, ui};

/// How often the look is repeated because something else wrote the CRD meanwhile.
const TRIES: usize = 3;

/// The write of one CRD that is installed.
pub struct LastLook<'a> {
    api: &'a Api,
    plan: &'a Plan,
    index: usize,
    write: &'a Write,
}

/// Fails if one of these writes would harm an object in a way that the plan did not show.
pub async fn at_all(api: &Api, plan: &Plan, writes: &[usize]) -> Result<()> {
    for look in LastLook::of(api, plan, writes) {
        let Some(live) = look.live_if_at_risk().await? else {
            continue;
        };
        look.refuse(look.harms(&live).await?)?;
    }
    Ok(())
}

/// Runs `put`, which makes these writes, once no object stands to lose anything.
pub async fn before(
    api: &Api,
    plan: &Plan,
    writes: &[usize],
    put: impl Future<Output = Result<()>>,
) -> Result<()> {
    let looks = LastLook::of(api, plan, writes);
    let attempt = async {
        for look in &looks {
            let Some(live) = look.live_if_at_risk().await? else {
                continue;
            };
            let next = plan.installers.merge(&look.write.target, &live);
            look.refuse(
                look.fenced(&next, async |live| look.harms(live).await)
                    .await?,
            )?;
        }
        put.await
    };
    let result = attempt.await;
    for look in &looks {
        look.lift().await?;
    }
    result
}

impl<'a> LastLook<'a> {
    pub fn new(api: &'a Api, plan: &'a Plan, index: usize) -> Self {
        Self {
            api,
            plan,
            index,
            write: &plan.writes[index],
        }
    }

    fn of(api: &'a Api, plan: &'a Plan, writes: &[usize]) -> Vec<Self> {
        let crds = writes
            .iter()
            .filter(|index| flink_engine::crd::is_crd(&plan.writes[**index].target));
        crds.map(|index| Self::new(api, plan, *index)).collect()
    }

    /// The installed CRD without any fence, unless the plan has proved that replacing it harms nothing.
    async fn live_if_at_risk(&self) -> Result<Option<Value>> {
        let live = self
            .api
            .get(&self.write.address)
            .await?
            .as_ref()
            .map(fence::lifted);
        let planned = self
            .write
            .live
            .as_ref()
            .map(fence::lifted)
            .unwrap_or_default();
        let is_as_judged = |live: &Value| live["spec"]["versions"] == planned["spec"]["versions"];
        Ok(live.filter(|live| self.plan.could_harm(self.write) || !is_as_judged(live)))
    }

    async fn harms(&self, live: &Value) -> Result<Vec<Finding>> {
        let migration = self.plan.migration_of(self.index);
        let rules = migration.map_or(Ok(Rules::default()), |migration| migration.rules())?;
        let judge = Judge {
            api: self.api,
            webhook: None,
            rules: &rules,
            means: migration.map_or_else(Means::default, |it| Means {
                with_operator: it.route.with_operator,
                relabels: true,
            }),
            operators: &[],
            flink_version: None,
            flink_versions: migration.map_or(const { &BTreeMap::new() }, |it| &it.flink_versions),
        };
        // A migration may have widened the CRD already.
        let planned = migration.and(self.write.shipped.as_ref().or(self.write.live.as_ref()));
        let old = planned.map_or_else(|| live.clone(), fence::lifted);
        let new = self.plan.installers.merge(
            &self.write.target,
            self.write
                .live
                .as_ref()
                .filter(|_| planned.is_some())
                .unwrap_or(live),
        );
        judge.harms(&compile(live)?, &old, &new).await
    }

    /// What `next` would drop from objects that a migration has rewritten.
    pub async fn unheld(&self, next: &Value) -> Result<Vec<Finding>> {
        let look = async |live: &Value| {
            let (wide, next, mut found) = (compile(live)?, compile(next)?, Findings::default());
            let Some(objects) = wide.objects() else {
                return Ok(Vec::new());
            };
            let mut listing = self.api.pages(&objects, Query::ALL).served();
            while let Some(page) = listing.next().await? {
                found.extend(page.iter().flat_map(|object| unheld(&wide, &next, object)));
            }
            Ok(found.into())
        };
        let mut found = self.fenced(next, look).await?;
        found.retain(|finding| !self.plan.accepts(finding));
        Ok(found)
    }

    /// Fails, unless the plan accepts all of `found`.
    pub fn refuse(&self, mut found: Vec<Finding>) -> Result<()> {
        found.retain(|finding| !self.plan.accepts(finding));
        if found.is_empty() {
            return Ok(());
        }
        Err(Failure::failed(format!(
            "{} was not replaced, since that would now harm objects in a way that the plan did not show\n{}",
            self.write.target.name(),
            render::findings::plain(&found)
        )))
    }

    /// Takes the `look` behind a fence, which stays up.
    async fn fenced(
        &self,
        next: &Value,
        look: impl AsyncFn(&Value) -> Result<Vec<Finding>>,
    ) -> Result<Vec<Finding>> {
        for _ in 0..TRIES {
            let fenced = self.raise(next).await?;
            let found = look(&fence::lifted(&fenced)).await?;
            let now = self.api.get(&self.write.address).await?.unwrap_or_default();
            if now["spec"]["versions"] == fenced["spec"]["versions"] {
                return Ok(found);
            }
        }
        Err(Failure::failed(format!(
            "something else keeps writing {}",
            self.write.address
        ))
        .next("Stop it, then run the same command again.")
        .holding())
    }

    /// Returns the CRD as it is afterwards.
    async fn raise(&self, next: &Value) -> Result<Value> {
        let (address, waived) = (
            &self.write.address,
            self.plan.waived_paths(self.write.target.name()),
        );
        let (is_rewritten, mut is_fenced) = (self.plan.migration_of(self.index).is_some(), false);
        let raise = |live: Option<&Value>| {
            let fenced = fence::raised(live?, next, is_rewritten, &waived);
            is_fenced = fenced.is_some();
            fenced
        };
        let crd = match self.api.update(address, raise).await {
            // A default that holds a doomed field, for one. The look still comes just before the write.
            Err(error) if error.code() == Some(422) || error.is_denied() => {
                ui::note(&format!(
                    "  {address} can't refuse the fields that it loses meanwhile: {:.200}",
                    error.cause.to_string()
                ));
                return Ok(self.api.get(address).await?.unwrap_or_default());
            }
            written => written?.ok_or_else(|| Failure::failed(format!("{address} is gone")))?,
        };
        if is_fenced {
            apply::await_field(self.api, &compile(&crd)?, fence::PROBE, true).await?;
        }
        Ok(crd)
    }

    /// Takes the fence down, if it still stands.
    pub async fn lift(&self) -> Result<()> {
        let mut opened = None;
        let lift = |live: Option<&Value>| {
            opened = live.map(fence::lifted).filter(|open| Some(open) != live);
            opened.clone()
        };
        self.api.update(&self.write.address, lift).await?;
        let Some(open) = opened else { return Ok(()) };
        apply::hand_over(
            self.api,
            &self.write.address,
            &self.plan.installers.manifest_of(&open),
            self.plan.applier_of(self.write),
        )
        .await?;
        apply::await_field(self.api, &compile(&open)?, fence::PROBE, false).await
    }
}
