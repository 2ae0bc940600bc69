//! Decides whether a CRD's objects are rewritten, and which earlier manifests apply afterwards.

use flink_engine::crd::CONVERTING;
use flink_engine::object::Object;
use flink_engine::plan::{Lenient, Migration, Write, findings};
use flink_engine::report::{Finding, rules};
use flink_engine::rules::Rules;
use serde_json::Value;

use super::assess::Request;
use super::judge::{Judge, Judgement};
use crate::cluster::survey::compile;
use crate::failure::Result;
use crate::journal::converting::Record;

/// The write of one CRD.
pub struct Change<'a> {
    pub index: usize,
    pub write: &'a Write,
    /// The installed CRD, as its release ships it.
    pub old: Value,
    /// Set if we keep converting for it.
    pub record: Option<Record>,
}

impl Change<'_> {
    /// Adds what the user should know about it to the findings of `judgement`.
    pub async fn migration(
        &self,
        judge: &Judge<'_>,
        request: &Request,
        judgement: &mut Judgement,
    ) -> Result<Option<Migration>> {
        let write = self.write;
        let changes_schema = judgement.findings.iter().any(|it| it.is(&rules::CONVERTED));
        let own = judgement.route.take().filter(|it| {
            changes_schema || it.from_version != it.to_version || !judgement.converted.is_empty()
        });
        let (route, old, earlier) = match (own, &self.record) {
            (Some(route), _) => (route, &self.old, &write.accepted[..]),
            // Old manifests that still apply go on doing so, until `retire`.
            (None, Some(record)) if write.changes => {
                (record.route.clone(), &record.old, &record.earlier[..])
            }
            _ => return Ok(None),
        };
        let rules = judge
            .rules
            .joined_with(self.record.as_ref().map_or("", |record| &record.rules))?;
        let target = compile(&write.target)?;
        let route = rules
            .route(&compile(old)?, &target, route.with_operator, true)
            .unwrap_or_else(|| route.ending_at(&target));
        let about = |rule, message: &str| Finding::new(rule, message).about(&route.crd);
        let Some(converter) = rules.chain(&route.crd).along(&route) else {
            judgement.findings.push(about(
                &findings::RULES_MISSING,
                "is converted by rules that only the webhook has",
            ));
            return Ok(None);
        };
        if self.is_converted_by_another() {
            judgement.findings.push(about(
                &findings::FOREIGN_CONVERSION,
                "another webhook converts between its versions",
            ));
        }

        let wanted: Vec<_> = match request.retires {
            true => request
                .accepted
                .get(&route.crd)
                .into_iter()
                .flatten()
                .collect(),
            false => std::iter::once(old).chain(earlier).collect(),
        };
        let webhook = judge
            .webhook
            .filter(|it| it.is_managed() || judgement.is_served || write.shipped.is_some());
        let webhook = webhook.filter(|_| !write.by_helm);
        let (found, mut accepted) =
            self.old_manifests(&rules, &wanted, route.with_operator, webhook.is_some());
        judgement.findings.extend(found);
        if let Some(webhook) = webhook.filter(|_| !accepted.is_empty()) {
            // Rules that don't fit the webhook's are better found now than when they are handed over.
            webhook.with_own_rules(judge.api, &rules).await?;
        }
        let lenient = !request.retires && accepted.first() == Some(old);
        accepted.drain(..usize::from(lenient));
        Ok(Some(Migration {
            needs_operator_down: !converter.is_relabelling()
                && (write.shipped.is_none() || !judgement.converted.is_empty())
                && judgement.objects > 0,
            flink_versions: std::mem::take(&mut judgement.flink_versions),
            write: self.index,
            old: old.clone(),
            earlier: accepted,
            rules: rules.source.clone(),
            route,
            lenient,
        }))
    }

    fn is_converted_by_another(&self) -> bool {
        self.write.live.as_ref().is_some_and(|live| {
            live["spec"]["conversion"]["strategy"] == "Webhook"
                && live.list(&["spec", "versions"]).len() > 1
                && live.label(CONVERTING).is_empty()
        })
    }

    /// Says what becomes of the manifests for the `wanted` CRDs, and returns the CRDs whose manifests are converted.
    fn old_manifests(
        &self,
        rules: &Rules,
        wanted: &[&Value],
        with_operator: bool,
        is_served: bool,
    ) -> (Vec<Finding>, Vec<Value>) {
        let lenient =
            |earlier| Lenient::new(rules, earlier, &self.write.target, with_operator).accepted;
        let converted = if is_served {
            lenient(wanted)
        } else {
            Vec::new()
        };
        let converted: Vec<_> = converted.into_iter().map(|(old, _)| old.clone()).collect();
        let mut found = flink_engine::report::Findings::default();
        for (old, route) in wanted.chunks(1).flat_map(lenient) {
            let which = match route.from_version == route.to_version {
                true => "manifests in the old shape".to_owned(),
                false => format!("manifests at {}", route.from_version),
            };
            let finding = match converted.contains(old) {
                true => Finding::new(
                    &findings::OLD_MANIFESTS_CONVERTED,
                    format!("{which} are converted on apply"),
                ),
                false => Finding::new(
                    &findings::OLD_MANIFESTS_END,
                    format!("{which} no longer apply"),
                ),
            };
            found.add(finding.about(&route.crd));
        }
        (found.into(), converted)
    }
}
