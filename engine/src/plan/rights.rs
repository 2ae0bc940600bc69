//! What a user must be allowed, for a plan to run to its end.

use std::collections::BTreeSet;

use super::{Plan, Step};
use crate::address::Address;
use crate::crd::Crd;
use crate::names;

/// A verb, and what it is done to. A subresource follows the plural, after a slash.
type Right = (&'static str, Address);

fn status_of(address: &Address) -> Address {
    address.sibling(&format!("{}/status", address.plural), &address.name)
}

impl Plan {
    /// What a run needs, beyond the target's own writes.
    pub fn rights(&self) -> Vec<Right> {
        let secrets = Address::core("secrets").within(names::NAMESPACE);
        let mut rights = BTreeSet::new();
        for step in &self.steps {
            rights.extend([
                ("update", names::lock()),
                ("list", names::lock().named("")),
                ("create", secrets.clone()),
                ("update", secrets.clone()),
            ]);
            rights.extend(self.rights_to_fence(step));
            rights.extend(self.rights_of(step));
        }
        rights.into_iter().collect()
    }

    /// A trial write shows that a fence is in force.
    fn rights_to_fence(&self, step: &Step) -> Vec<Right> {
        let written = self
            .crds_written_by(step)
            .into_iter()
            .map(|index| &self.writes[index]);
        let at_risk = written.filter(|write| self.could_harm(write));
        let collections =
            at_risk.filter_map(|write| Crd::new(write.live.as_ref()?).ok()?.objects());
        collections
            .map(|collection| ("update", collection))
            .collect()
    }

    fn rights_of(&self, step: &Step) -> Vec<Right> {
        let collection = |index: &usize| self.jobs[*index].job.address.clone().named("");
        let ask_flink = |index| {
            (
                "create",
                Address::core("services/proxy").within(&collection(index).namespace),
            )
        };
        let edit = |index| ("update", collection(index));
        match step {
            Step::Observe => vec![("list", Address::core("pods"))],
            Step::Savepoint { jobs } => jobs.iter().map(ask_flink).collect(),
            Step::Stop { jobs } | Step::Restart { jobs, .. } => jobs
                .iter()
                .flat_map(|job| [ask_flink(job), edit(job)])
                .collect(),
            Step::Restore { jobs, .. } => jobs.iter().map(edit).collect(),
            Step::Verify => (0..self.jobs.len())
                .map(|job| ("patch", collection(&job).within("")))
                .collect(),
            Step::RemoveHooks => self
                .removals
                .iter()
                .map(|hooks| ("delete", hooks.clone()))
                .collect(),
            Step::RestartOperator => {
                let pods = |(operator, _): &(Address, _)| {
                    Address::core("pods").within(&operator.namespace)
                };
                self.stale_operators
                    .iter()
                    .map(|stale| ("delete", pods(stale)))
                    .collect()
            }
            Step::PutBack => self
                .put_back
                .iter()
                .map(|lost| ("update", lost.address.clone().named("")))
                .collect(),
            Step::StopOperator | Step::StartOperator | Step::CloseHooks => {
                let operators = self
                    .pause
                    .operators
                    .iter()
                    .map(|(operator, _)| ("patch", operator.clone()));
                let hooks = self
                    .pause
                    .hooks
                    .iter()
                    .map(|(hooks, _)| ("update", hooks.clone()));
                operators.chain(hooks).collect()
            }
            Step::Rewrite { migration } => {
                let route = &self.migrations[*migration].route;
                let (plural, group) = route.crd.split_once('.').unwrap_or_default();
                let objects = Address::new(&format!("{group}/{}", route.to_version), plural);
                vec![
                    ("update", status_of(&objects)),
                    ("patch", status_of(&objects)),
                    ("update", objects),
                    ("patch", status_of(&Address::crds().named(&route.crd))),
                ]
            }
            Step::Start => vec![("create", collection(&0))],
            Step::Clear => vec![("delete", collection(&0))],
            // These were tried as dry runs, or only read.
            Step::ProveImages
            | Step::Apply { .. }
            | Step::AimHooks
            | Step::Widen { .. }
            | Step::Narrow { .. }
            | Step::Helm
            | Step::AwaitSync
            | Step::AwaitOperator
            | Step::Patch
            | Step::Swap
            | Step::Rewind
            | Step::Prove
            | Step::Hold
            | Step::Retire
            | Step::Rehearse
            | Step::Follow => Vec::new(),
        }
    }
}
