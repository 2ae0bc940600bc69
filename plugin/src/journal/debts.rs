//! The record of what runs have taken down. It is one Secret, apart from the runs.

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::run::debts::{Debt, Standing};
use flink_engine::run::{Head, RunState};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Recorded, store};
use crate::cluster::observe;
use crate::failure::{Failure, Result};

const NAME: &str = "debts";

fn address() -> Address {
    store::secrets().named(NAME)
}

/// Changes the record by compare-and-swap, since runs of different jobs share it.
async fn change(api: &Api, change: impl Fn(&mut Vec<Debt>)) -> Result<()> {
    let mut damage = None;
    let write = |live: Option<&Value>| {
        let stored = live.map_or(Ok(Vec::new()), store::value_of::<Vec<Debt>>);
        let before = stored.map_err(|failure| damage = Some(failure)).ok()?;
        let mut debts = before.clone();
        change(&mut debts);
        (debts != before).then(|| store::small(NAME, &json!({}), &debts, live))
    };
    api.update(&address(), write).await?;
    damage.map_or(Ok(()), Err)
}

fn add(debts: &mut Vec<Debt>, more: &[Debt]) {
    for debt in more {
        if !debts.contains(debt) {
            debts.push(debt.clone());
        }
    }
}

pub async fn incur(api: &Api, incurred: Vec<Debt>) -> Result<()> {
    if incurred.is_empty() {
        return Ok(());
    }
    change(api, |debts| add(debts, &incurred)).await
}

/// The debts of the open runs among `heads` that have recorded none.
async fn unrecorded(api: &Api, heads: &[Head]) -> Result<Vec<Debt>> {
    let mut debts = Vec::new();
    for head in heads
        .iter()
        .filter(|head| !head.records_debts && head.state.is_open() && head.has_written)
    {
        add(
            &mut debts,
            &Recorded::of(api, head).await?.run().unrecorded_debts(),
        );
    }
    Ok(debts)
}

/// Records those, so that they outlast their runs.
pub async fn take_over(api: &Api, heads: &[Head]) -> Result<()> {
    incur(api, unrecorded(api, heads).await?).await
}

/// Each debt that is `wanted`, as the cluster shows it now.
pub async fn standings(
    api: &Api,
    heads: &[Head],
    wanted: impl Fn(&Debt) -> bool,
) -> Result<Vec<(Debt, Standing)>> {
    let stored = api.get(&address()).await?;
    let mut debts = stored.as_ref().map_or(Ok(Vec::new()), store::value_of)?;
    add(&mut debts, &unrecorded(api, heads).await?);
    debts.retain(wanted);
    let look = async |debt: Debt| {
        let standing = observe::decide(api, |seen| debt.standing(seen)).await?;
        Ok::<_, Failure>((debt, standing))
    };
    stream::iter(debts)
        .map(look)
        .buffered(16)
        .try_collect()
        .await
}

/// One sentence for each thing that is down.
pub fn sentences(standings: &[(Debt, Standing)]) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let all = standings
        .iter()
        .filter_map(|(_, standing)| standing.sentence());
    all.filter(|sentence| seen.insert(*sentence))
        .map(str::to_owned)
        .collect()
}

/// Clears the debts that are seen to be paid. An open run may be about to incur its own.
/// A job that is gone stays on record until the user has abandoned its run.
pub async fn settle(api: &Api) -> Result<()> {
    let heads = super::heads(api).await?;
    let state_of = |debt: &Debt| {
        heads
            .iter()
            .find(|head| head.id == debt.run)
            .map(|head| head.state)
    };
    let last = heads.last().map_or(0, |head| head.id);
    let is_closed =
        |debt: &Debt| debt.run <= last && state_of(debt).is_none_or(|state| !state.is_open());
    let is_cleared = |(debt, standing): &(Debt, Standing)| match standing {
        Standing::Paid => true,
        Standing::Lost(_) => state_of(debt) != Some(RunState::Failed),
        Standing::Down(_) | Standing::Untidy => false,
    };
    let standings = standings(api, &[], is_closed).await?;
    let cleared: Vec<_> = standings
        .into_iter()
        .filter(is_cleared)
        .map(|(debt, _)| debt)
        .collect();
    change(api, |debts| debts.retain(|debt| !cleared.contains(debt))).await
}
