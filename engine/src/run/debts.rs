//! What runs have taken down. A debt is recorded before the write that incurs it, outlasts its run,
//! and is cleared only by an observation that shows the thing up again.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Head, Run};
use crate::address::Address;
use crate::crd::{fence, is_wide};
use crate::family::{Job, Role, State, Ticket};
use crate::names;
use crate::object::Object;
use crate::observe::{Observation, Until};
use crate::plan::{Pause, Step};

/// One thing that a run has taken down, or is about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Debt {
    /// The run.
    pub run: u64,
    /// Its try, which the ticket of a job names too.
    attempt: String,
    /// The one job that it changes, or nothing if it changes an installation.
    pub subject: String,
    what: Down,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Down {
    Job {
        address: Address,
        uid: String,
    },
    Operator {
        address: Address,
        replicas: u64,
    },
    Hook {
        configuration: Address,
        name: String,
    },
    Crd(Address),
    /// Two colours of one job, of which neither is retired.
    Colours([Address; 2]),
}

/// How a debt stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// The thing is down, as this sentence says.
    Down(String),
    /// It is a job whose object is gone, as this sentence says. No run can start it again.
    Lost(String),
    /// It is a job that runs, but still has its ticket.
    Untidy,
    /// It is up, or someone else has taken it over.
    Paid,
}

impl Standing {
    /// What to tell the user, if anything.
    pub fn sentence(&self) -> Option<&str> {
        match self {
            Self::Down(sentence) | Self::Lost(sentence) => Some(sentence),
            Self::Untidy | Self::Paid => None,
        }
    }
}

impl Run<'_> {
    /// The debts that the step at this position incurs.
    pub fn debts_of(&self, step: usize) -> Vec<Debt> {
        let plan = self.plan;
        let job = |index: &usize| {
            let job = &plan.jobs[*index].job;
            (job.role != Role::SessionCluster).then(|| Down::Job {
                address: job.address.clone(),
                uid: job.uid.clone(),
            })
        };
        let mut down: Vec<_> = match &plan.steps[step] {
            Step::Stop { jobs } | Step::Restart { jobs, .. } | Step::Restore { jobs, .. }
                if !self.is_owed(step) =>
            {
                jobs.iter().filter_map(job).collect()
            }
            Step::Swap | Step::Rewind => Vec::from_iter(job(&0)),
            Step::Start => Vec::from_iter(
                plan.change
                    .as_ref()
                    .map(|change| Down::Colours([change.address.clone(), change.other()])),
            ),
            Step::StopOperator => {
                let operators = plan
                    .pause
                    .operators
                    .iter()
                    .cloned()
                    .map(|(address, replicas)| Down::Operator { address, replicas });
                let hooks = plan
                    .pause
                    .hooks
                    .iter()
                    .cloned()
                    .map(|(configuration, name)| Down::Hook {
                        configuration,
                        name,
                    });
                operators.chain(hooks).collect()
            }
            _ => Vec::new(),
        };
        let crds = plan.crds_written_by(&plan.steps[step]).into_iter();
        down.extend(crds.map(|write| Down::Crd(plan.writes[write].address.clone())));
        down.into_iter()
            .map(|what| Debt::of(self.head, what))
            .collect()
    }

    /// A restore takes nothing down. Only in format 1 is it all that tells of what an earlier run did.
    fn is_owed(&self, step: usize) -> bool {
        self.head.records_debts && matches!(self.plan.steps[step], Step::Restore { .. })
    }

    /// The debts of a run of format 1, which has recorded none. Its rollback may have taken over
    /// what an earlier run stopped, so all its steps count.
    pub fn unrecorded_debts(&self) -> Vec<Debt> {
        let steps = 0..self.plan.steps.len();
        let may_be_incurred =
            |step: &usize| *step <= self.head.step || self.plan.steps[*step].traits().brings_up;
        steps
            .filter(may_be_incurred)
            .flat_map(|step| self.debts_of(step))
            .collect()
    }
}

impl Debt {
    fn of(head: &Head, what: Down) -> Self {
        Self {
            run: head.id,
            attempt: head.attempt.clone(),
            subject: head.subject.clone(),
            what,
        }
    }

    /// How it stands.
    pub fn standing(&self, seen: &Observation) -> Until<Standing> {
        let down_if = |is_down: bool, sentence| {
            if is_down {
                Standing::Down(sentence)
            } else {
                Standing::Paid
            }
        };
        Ok(match &self.what {
            Down::Job { address, uid } => self.standing_of_job(seen, address, uid)?,
            Down::Operator { address, replicas } => {
                let is_at_zero = seen
                    .object(address)?
                    .is_some_and(|live| live["spec"]["replicas"] == 0);
                down_if(
                    is_at_zero && *replicas > 0,
                    format!("The operator, {address}, is at 0 of {replicas} replicas."),
                )
            }
            Down::Hook {
                configuration,
                name,
            } => {
                let hooks = seen
                    .object(configuration)?
                    .map_or(&[][..], |live| live.list(&["webhooks"]));
                let is_open = hooks
                    .iter()
                    .any(|hook| hook["name"] == *name && hook["failurePolicy"] == "Ignore");
                down_if(
                    is_open,
                    format!("The webhook {name} lets writes pass unchecked."),
                )
            }
            Down::Crd(address) => {
                let is_between = seen
                    .object(address)?
                    .is_some_and(|crd| is_wide(crd) || fence::lifted(crd) != *crd);
                down_if(
                    is_between,
                    format!("The CRD {} stands between two releases.", address.name),
                )
            }
            Down::Colours([old, new]) => {
                let is_live = |colour: Option<&Value>| {
                    colour.is_some_and(|colour| colour.annotation(names::RETIRED).is_empty())
                };
                let are_both_live = is_live(seen.object(old)?) && is_live(seen.object(new)?);
                down_if(
                    are_both_live,
                    format!("The other colour, {new}, is there too."),
                )
            }
        })
    }

    fn standing_of_job(&self, seen: &Observation, address: &Address, uid: &str) -> Until<Standing> {
        let id = format!("{}/{}", address.namespace, address.name);
        let Some((object, job)) =
            served(seen, address)?.and_then(|object| Some((object, Job::of(object)?)))
        else {
            let hint = format!("kubectl flink history {} has its savepoints", self.run);
            return Ok(Standing::Lost(format!("The job {id} is gone; {hint}.")));
        };
        let holder = seen.object(&job.holder().0)?.unwrap_or(object);
        let is_ours = |ticket: &Ticket| match &ticket.stopped_by {
            Some(attempt) => attempt.starts_with(&self.attempt),
            None => job.uid == uid,
        };
        let Some(ticket) = Ticket::on(holder).filter(is_ours) else {
            return Ok(Standing::Paid);
        };
        let is_stopping =
            ticket.resumed_by.is_none() && ticket.savepoint.is_none() && ticket.stop.is_none();
        let state = match job.state {
            State::Running if is_stopping => "being stopped".to_owned(),
            State::Running => return Ok(Standing::Untidy),
            state => state.to_string(),
        };
        let savepoint = ticket
            .savepoint
            .map(|path| format!("; it was stopped at {path}"));
        Ok(Standing::Down(format!(
            "The job {id} is {state}{}",
            savepoint.unwrap_or_default()
        )))
    }
}

/// The object at `address`, which a run may have moved to another version.
fn served<'a>(seen: &'a Observation, address: &Address) -> Until<Option<&'a Value>> {
    if let Some(object) = seen.object(address)? {
        return Ok(Some(object));
    }
    let crd =
        seen.object(&Address::crds().named(&format!("{}.{}", address.plural, address.group())))?;
    let versions = crd.map_or(&[][..], |crd| crd.list(&["spec", "versions"]));
    let Some(stored) = versions.iter().find(|version| version["storage"] == true) else {
        return Ok(None);
    };
    let api_version = format!("{}/{}", address.group(), stored.text(&["name"]));
    seen.object(&Address {
        api_version,
        ..address.clone()
    })
}

/// What an upgrade or a rollback takes over from earlier ones.
#[derive(Debug, Default)]
pub struct Owed {
    /// The UIDs of the jobs to start.
    pub jobs: std::collections::BTreeSet<String>,
    /// The operators to start and the webhooks to close.
    pub pause: Pause,
}

impl Owed {
    /// That part of these debts. What the change of one job has left is its owner's to finish.
    pub fn among<'a>(debts: impl IntoIterator<Item = &'a (Debt, Standing)>) -> Self {
        let mut owed = Self::default();
        let is_owed = |(debt, standing): &&(Debt, Standing)| {
            debt.subject.is_empty() && matches!(standing, Standing::Down(_) | Standing::Untidy)
        };
        for (debt, _) in debts.into_iter().filter(is_owed) {
            match debt.what.clone() {
                Down::Job { uid, .. } => drop(owed.jobs.insert(uid)),
                Down::Operator { address, replicas } => {
                    owed.pause.operators.push((address, replicas))
                }
                Down::Hook {
                    configuration,
                    name,
                } => owed.pause.hooks.push((configuration, name)),
                Down::Crd(_) | Down::Colours(_) => {}
            }
        }
        owed
    }
}
