//! Moves a CRD's objects to another shape: widen, rewrite, narrow.

use flink_api::{Api, Query};
use flink_engine::address::Address;
use flink_engine::convert::{Converter, Latest, Route, managed};
use flink_engine::crd::is_wide;
use flink_engine::guard::hooks::converts_for;
use flink_engine::names;
use flink_engine::object::{Object, set};
use flink_engine::plan::{Lenient, Migration, Plan, Write};
use flink_engine::rules::Rules;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::children::Owners;
use super::last_look::{self, LastLook};
use super::{AT_ONCE, operator};
use crate::cluster::apply;
use crate::cluster::survey::compile;
use crate::failure::{Failure, Result};
use crate::journal::converting::Record;
use crate::webhook::Webhook;
use crate::{ui, wait};

const MOST_PASSES: usize = 20;
/// How often objects are rewritten again because one in the old shape came in before the last look.
const LAST_PASSES: usize = 3;

pub struct Migrator<'a> {
    api: &'a Api,
    plan: &'a Plan,
    migration: &'a Migration,
    write: &'a Write,
    rules: Rules,
}

impl<'a> Migrator<'a> {
    pub fn new(api: &'a Api, plan: &'a Plan, index: usize) -> Result<Self> {
        let migration = &plan.migrations[index];
        Ok(Self {
            api,
            plan,
            migration,
            write: &plan.writes[migration.write],
            rules: migration.rules()?,
        })
    }

    fn converter(&self) -> Result<Converter<'_>> {
        Ok(self.migration.converter(&self.rules)?.knowing(Latest::New))
    }

    fn objects(&self, version: &str) -> Address {
        let spec = &self.write.target["spec"];
        Address::new(
            &format!("{}/{version}", spec.text(&["group"])),
            spec.text(&["names", "plural"]),
        )
    }

    fn converted(&self) -> Address {
        self.objects(&self.migration.route.to_version)
    }

    async fn is_served(&self, version: &str) -> Result<bool> {
        apply::is_served(self.api, &self.objects(version)).await
    }

    async fn put_crd(&self, mut make: impl FnMut(&Value) -> Option<Value>) -> Result<Value> {
        let written = self
            .api
            .update(&self.write.address, |live| {
                Some(self.plan.installers.merge_crd(&make(live?)?, live?))
            })
            .await?;
        written.ok_or_else(|| Failure::failed(format!("{} is gone", self.write.address)))
    }

    async fn set_hook(&self, hook: Option<Value>) -> Result<()> {
        let change = |live: Option<&Value>| {
            let mut configuration = live?.clone();
            let others = configuration
                .list(&["webhooks"])
                .iter()
                .filter(|it| !converts_for(it, &self.migration.route.crd))
                .cloned();
            configuration["webhooks"] = hook.iter().cloned().chain(others).collect();
            Some(configuration).filter(|changed| {
                changed.list(&["webhooks"]) != live.map_or(&[][..], |it| it.list(&["webhooks"]))
            })
        };
        Ok(self
            .api
            .update(&names::mutating_configuration(), change)
            .await
            .map(drop)?)
    }

    fn record(&self, old: &Value, route: &Route, earlier: Vec<Value>) -> Record {
        Record {
            shipped: self.write.target.clone(),
            old: old.clone(),
            earlier,
            route: route.clone(),
            rules: self.migration.rules.clone(),
        }
    }

    pub async fn widen(&self) -> Result<()> {
        let Migration {
            route,
            old,
            earlier,
            write,
            ..
        } = self.migration;
        last_look::at_all(self.api, self.plan, &[*write]).await?;
        self.record(old, route, earlier.clone())
            .write(self.api)
            .await?;
        // An earlier conversion on apply would undo a way back.
        self.set_hook(None).await?;
        let converter = self.converter()?;
        let wide = self
            .put_crd(|live| Some(converter.wide_crd(route, live, &self.write.target)))
            .await?;
        apply::await_field(self.api, &compile(&wide)?, &route.probe_field(), true).await
    }

    pub async fn rewrite(&self) -> Result<()> {
        let crd = self.api.get(&self.write.address).await?.unwrap_or_default();
        let has_other_versions = crd.list(&["spec", "versions"]).len() > 1;
        // Only a write stores an object at the new version, even if nothing in it changes.
        let (mut count, mut is_forced) = (0, crd.list(&["status", "storedVersions"]).len() > 1);
        for _ in 0..MOST_PASSES {
            let changed = self.pass(is_forced).await?;
            (count, is_forced) = (count + changed, false);
            if changed == 0 {
                ui::note(&format!("  {count} converted"));
                let owners = Owners {
                    collection: self.converted(),
                    kind: self.write.target.text(&["spec", "names", "kind"]),
                };
                return if has_other_versions {
                    owners.repoint_children(self.api).await
                } else {
                    Ok(())
                };
            }
        }
        Err(
            Failure::failed("something keeps writing objects in the old shape")
                .next("Stop it, then run the same command again.")
                .holding(),
        )
    }

    /// Rewrites what needs it, and returns how many objects had content in the old shape.
    async fn pass(&self, is_forced: bool) -> Result<usize> {
        let (converter, mut listing, mut changed) = (
            self.converter()?,
            self.api.pages(&self.converted(), Query::ALL),
            0,
        );
        while let Some(page) = listing.next().await? {
            if self.migration.needs_operator_down && self.plan.stops_operator() {
                operator::check_stopped(self.api, &self.plan.pause).await?;
            }
            let rewrites =
                stream::iter(page).map(|object| self.rewrite_one(&converter, object, is_forced));
            changed += rewrites
                .buffer_unordered(AT_ONCE)
                .try_fold(0, async |sum, changed| Ok(sum + usize::from(changed)))
                .await?;
        }
        Ok(changed)
    }

    async fn rewrite_one(
        &self,
        converter: &Converter<'_>,
        mut object: Value,
        is_forced: bool,
    ) -> Result<bool> {
        let address = self
            .converted()
            .within(object.namespace())
            .named(object.name());
        let mut has_changed = false;
        for _ in 0..50 {
            let mut wanted = object.clone();
            if let Some(version) = self
                .migration
                .flink_versions
                .get(object.uid())
                .filter(|_| object["spec"]["flinkVersion"].is_null())
            {
                set(&mut wanted, &["spec", "flinkVersion"], version.as_str());
            }
            converter.catch_up(&mut wanted, true)?;
            // While old manifests apply, client-side apply must go on comparing them with one of their shape.
            if !self.migration.lenient {
                converter.convert_last_applied(&mut wanted);
            }
            has_changed |= wanted != object;
            match self
                .store(converter, &address, &object, wanted, is_forced)
                .await
            {
                Err(error) if error.is_conflict() => {}
                Err(error) if error.code() == Some(404) => return Ok(false),
                stored => return Ok(stored.map(|()| has_changed)?),
            }
            let Some(fresh) = self.api.get(&address).await? else {
                return Ok(false);
            };
            object = fresh;
        }
        Err(Failure {
            gravity: crate::failure::Gravity::Passing,
            ..Failure::failed(format!("{address} is written too often to be rewritten"))
        })
    }

    /// Each write is conditional on the one before. The stash goes first, then the status that it makes up for.
    async fn store(
        &self,
        converter: &Converter<'_>,
        address: &Address,
        read: &Value,
        mut wanted: Value,
        is_forced: bool,
    ) -> flink_api::Result<()> {
        let differs = |key: &String| key != "status" && read.get(key) != wanted.get(key);
        let main_differs = [read, &wanted]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys())
            .any(differs);
        let has_subresource = self.migration.has_status(&self.write.target);
        converter.convert_managers(&mut wanted);
        let managers = wanted["metadata"]["managedFields"].clone();
        let mut stored = read.clone();
        if main_differs {
            managed::note_owners(&mut wanted);
        }
        if main_differs || (!has_subresource && read["status"] != wanted["status"]) {
            stored = self.api.replace(address, &wanted).await?;
        }
        if has_subresource && read["status"] != wanted["status"] {
            stored["status"] = wanted["status"].take();
            stored = self.api.replace_status(address, &stored).await?;
        }
        // Our writes made us the owner of what they changed. This gives it back to those who had it.
        let needs_owners = (main_differs || managers != read["metadata"]["managedFields"])
            && managers != stored["metadata"]["managedFields"];
        if needs_owners || (is_forced && stored == *read) {
            stored["metadata"]["managedFields"] = managers;
            self.api.replace(address, &stored).await?;
        }
        Ok(())
    }

    pub async fn narrow(&self) -> Result<()> {
        let (route, target) = (&self.migration.route, &self.write.target);
        let live = self.api.get(&self.write.address).await?.unwrap_or_default();
        let lenient = Lenient::new(
            &self.rules,
            &self.migration.accepted(),
            target,
            route.with_operator,
        );
        let webhook = if lenient.accepted.is_empty() {
            None
        } else {
            Webhook::find(self.api).await?
        };
        let last = &webhook
            .as_ref()
            .map_or_else(|| target.clone(), |it| lenient.served_by(&it.endpoint));
        let names = |crd: &Value| {
            crd.list(&["spec", "versions"])
                .iter()
                .map(|it| it.text(&["name"]).to_owned())
                .collect::<Vec<_>>()
        };
        let leaving: Vec<_> = names(&live)
            .into_iter()
            .filter(|name| !names(last).contains(name))
            .collect();
        if !leaving.is_empty() {
            self.close_versions(&leaving).await?;
        }
        if live.texts(&["status", "storedVersions"]) != [&route.to_version] {
            self.api
                .patch_status(
                    &self.write.address,
                    &json!({"status": {"storedVersions": [route.to_version]}}),
                )
                .await?;
        }
        if let Some(webhook) = webhook
            .as_ref()
            .filter(|it| it.is_managed() && !self.rules.source.is_empty())
        {
            webhook
                .publish_rules(
                    self.api,
                    &webhook.with_own_rules(self.api, &self.rules).await?,
                )
                .await?;
        }
        if let Some((webhook, route)) = webhook.as_ref().zip(lenient.on_apply()) {
            self.set_hook(Some(webhook.endpoint.converting(route)))
                .await?;
        }
        // A run that was killed just after the write has nothing left to protect.
        if is_wide(&live) {
            self.last_look(last).await?;
        }
        let written = self.put_crd(|_| Some(last.clone())).await?;
        apply::await_field(self.api, &compile(&written)?, &route.probe_field(), false).await?;
        for route in lenient.between_versions().filter(|_| webhook.is_some()) {
            self.prove_conversion(route).await?;
        }
        // A value of the old type was not refused while the CRD was wide.
        self.pass(false).await?;
        if let Some(((old, route), earlier)) =
            lenient.accepted.split_first().filter(|_| webhook.is_some())
        {
            let earlier = earlier.iter().map(|(crd, _)| (*crd).clone()).collect();
            return self.record(old, route, earlier).write(self.api).await;
        }
        apply::hand_over(
            self.api,
            &self.write.address,
            target,
            self.plan.applier_of(self.write),
        )
        .await?;
        Record::forget(self.api, &route.crd).await
    }

    /// Succeeds, with a fence up, once `last` can hold all of every object.
    async fn last_look(&self, last: &Value) -> Result<()> {
        let (look, mut lost) = (
            LastLook::new(self.api, self.plan, self.migration.write),
            Vec::new(),
        );
        for _ in 0..LAST_PASSES {
            lost = look.unheld(last).await?;
            if lost.is_empty() {
                return Ok(());
            }
            look.lift().await?;
            if self.pass(false).await? == 0 {
                break;
            }
        }
        look.refuse(lost)
    }

    /// Stops serving versions, so that no writer can put one back into an object's managedFields.
    async fn close_versions(&self, leaving: &[String]) -> Result<()> {
        let unserve = |live: Option<&Value>| {
            let mut crd = live?.clone();
            let versions = crd["spec"]["versions"].as_array_mut()?.iter_mut();
            versions
                .filter(|version| leaving.iter().any(|name| version["name"] == *name))
                .for_each(|version| version["served"] = false.into());
            Some(crd)
        };
        self.api.update(&self.write.address, unserve).await?;
        for version in leaving {
            let is_closed = async || {
                wait::done_if(
                    !self.is_served(version).await?,
                    &format!("{version} is still served"),
                )
            };
            wait::steadily(apply::TAKING_EFFECT, is_closed).await?;
        }
        self.pass(false).await.map(drop)
    }

    /// A read at the stored version makes no call, so it proves nothing. One at the old version does.
    async fn prove_conversion(&self, route: &Route) -> Result<()> {
        let converts = async || {
            wait::done_if(
                self.is_served(&route.from_version).await?,
                "conversion does not work",
            )
        };
        wait::steadily(apply::TAKING_EFFECT, converts).await
    }
}
