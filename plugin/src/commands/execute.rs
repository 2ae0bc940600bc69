//! What `upgrade`, `rollback` and `retire` share: approval, the lock, the run, and the way back if it fails.

use flink_api::Api;
use flink_engine::crd::is_crd;
use flink_engine::family::{Job, State as JobState, Ticket};
use flink_engine::plan::{Mode, Outcome, Plan, Step, findings};
use serde_json::{Value, json};

use super::rollback;
use crate::args::{Approval, Format, Running};
use crate::cluster::survey::compile;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::helm::Helm;
use crate::journal::lease::Lease;
use crate::journal::{self, Head, Journal, Kind, State};
use crate::run::upgrade::Upgrade;
use crate::run::{self, last_look, left_down};
use crate::ui::output;
use crate::{render, ui};

pub struct Executor<'a> {
    pub api: Api,
    pub connection: &'a Connection,
    pub args: &'a Running,
}

impl Running {
    /// Shows a plan. As data it is printed at the end, with what came of it; whoever is asked first still sees it.
    pub fn show(&self, data: Value, text: &str) {
        let is_asked = self.approval.asks() && self.approval.dry_run.is_none();
        if !output::set_result(data) || is_asked {
            ui::print(text);
        }
    }
}

impl Approval {
    fn asks(&self) -> bool {
        !self.yes && self.approve.is_none()
    }

    /// Succeeds if the plan with this digest may run.
    pub fn grant(&self, digest: &str, question: &str) -> Result<()> {
        match &self.approve {
            Some(approved) if approved != digest => {
                let failure = Failure::failed(format!(
                    "the plan is no longer the one approved: its digest is {digest}; nothing was written"
                ));
                Err(failure.next("Look at the plan above, and approve that."))
            }
            None if !self.yes => ui::confirm(question),
            _ => Ok(()),
        }
    }
}

/// The runs as they stood when a plan was made. If they have moved since, the plan is stale.
pub async fn check_unmoved(api: &Api, seen: &[Head]) -> Result<()> {
    let position = |heads: &[Head]| {
        heads
            .iter()
            .map(|head| (head.id, head.step, head.state))
            .collect::<Vec<_>>()
    };
    if position(&journal::heads(api).await?) == position(seen) {
        return Ok(());
    }
    Err(Failure::cannot(
        "another run has written since this plan was made; nothing was written",
        "Run this command again.",
    ))
}

pub fn unfinished(head: &Head) -> Failure {
    let next = match head.kind {
        Kind::Rollout => format!("Finish it with kubectl flink rollout promote, or end it with abort, for {}.", head.subject),
        Kind::Rollback => "Finish it with: kubectl flink rollback".to_owned(),
        _ if head.state == State::Waiting => "Finish it with kubectl flink upgrade --verify, or undo it with kubectl flink rollback.".to_owned(),
        _ => "Run its command again, undo it with kubectl flink rollback, or pass --replace-unfinished to upgrade.".to_owned(),
    };
    Failure::failed(format!(
        "run {} ({}) is unfinished, so nothing was written",
        head.id, head.title
    ))
    .next(format!(
        "{next}\nIf none of that can work: kubectl flink abandon {}",
        head.id
    ))
}

impl Executor<'_> {
    fn format(&self) -> Format {
        self.args.output.format
    }

    fn show(&self, plan: &Plan) {
        self.args.show(
            render::plan::as_data(plan),
            &render::plan::as_text(self.format(), plan),
        );
    }

    /// Shows a new plan and, once it is approved, runs it. `seen` are the runs as they stood; `replaces` is an open one.
    pub async fn start(
        &self,
        plan: Plan,
        mut head: Head,
        seen: &[Head],
        replaces: Option<u64>,
    ) -> Result<Exit> {
        let (is_dry, lacking) = (
            self.args.approval.dry_run.is_some(),
            plan.report
                .findings
                .iter()
                .find(|it| it.is(&findings::RIGHT_LACKING)),
        );
        if let Some(finding) = lacking.filter(|_| !is_dry) {
            return Err(Failure::cannot(
                format!("{}; nothing was written", finding.message),
                &finding.fix,
            ));
        }
        let ends_here =
            is_dry || !plan.report.safe || (plan.steps.is_empty() && replaces.is_none());
        self.show(&plan);
        if ends_here {
            ui::note(match plan.report.safe {
                false => "The plan is blocked. Nothing was written.",
                true if plan.steps.is_empty() => "Nothing to do.",
                true => "Dry run. Nothing was written.",
            });
            return Ok(Exit::done_if(plan.report.safe));
        }
        self.args.approval.grant(&plan.digest(), "Run this plan?")?;
        (head.digest, head.steps) = (plan.digest(), plan.steps.len());
        run::locked(&self.api, &self.args.pace, async |lease| {
            check_unmoved(&self.api, seen).await?;
            check_jobs_unedited(&self.api, &plan).await?;
            // Nothing is stopped for a plan that has gone stale at the prompt.
            if self.args.approval.asks() {
                check_pending(&self.api, self.connection, &plan, 0).await?;
            }
            let journal = begin(lease, head, &plan, replaces).await?;
            self.carry_out(lease, &journal, &plan).await
        })
        .await
    }

    /// Goes on with an open run. If it `verifies`, it goes past a wait for a sync, or repeats a failed verification.
    pub async fn resume(&self, head: &Head, verifies: bool) -> Result<Exit> {
        let plan: Plan = journal::plan(&self.api, head.id).await?;
        ui::note(&head.standing());
        output::set_result(render::plan::as_data(&plan));
        if self.args.approval.dry_run.is_some() {
            self.show(&plan);
            return Ok(Exit::Done);
        }
        // What `--prepare` had approved needs no second approval, but nothing else passes as a verification.
        let is_prepared = plan.mode == Mode::AroundSync
            && plan
                .steps
                .iter()
                .take(head.step + 1)
                .any(|step| *step == Step::AwaitSync);
        let only_verifies = plan.steps.get(head.step) == Some(&Step::Verify);
        if verifies && !is_prepared && !only_verifies {
            return Err(unfinished(head));
        }
        if !verifies || self.args.approval.approve.is_some() {
            self.args.approval.grant(&head.digest, "Go on with it?")?;
        }
        run::locked(&self.api, &self.args.pace, async |lease| {
            let journal = Journal::open(lease, head.id).await?;
            if !journal.head().state.is_open() && journal.head().state != head.state {
                return Err(Failure::cannot(
                    format!("run {} has ended meanwhile", head.id),
                    "See how: kubectl flink history",
                ));
            }
            if verifies && journal.head().state == State::Waiting {
                Upgrade::new(&plan, &journal, &self.args.pace, self.connection)
                    .await_sync()
                    .await?;
                journal
                    .update(|head| (head.step, head.state) = (head.step + 1, State::Unfinished))
                    .await?;
            }
            let step = Upgrade::new(&plan, &journal, &self.args.pace, self.connection)
                .first_open_step()
                .await?;
            journal.update(|head| head.step = step).await?;
            // With something down, the step itself fails, and the run goes back.
            if !plan.has_something_down(journal.head().step + 1) {
                let next =
                    "Remove the cause and run this again, or go back with kubectl flink rollback.";
                check_pending(&journal.api, self.connection, &plan, journal.head().step)
                    .await
                    .map_err(|failure| {
                        if failure.next.is_empty() {
                            failure.next(next)
                        } else {
                            failure
                        }
                    })?;
            }
            self.carry_out(lease, &journal, &plan).await
        })
        .await
    }

    async fn carry_out(&self, lease: &Lease, journal: &Journal, plan: &Plan) -> Result<Exit> {
        let Err(failure) = self.run_or_go_back(lease, journal, plan).await else {
            return Ok(Exit::Done);
        };
        // Without a connection, `status` tells it later.
        let down = left_down::by_open_runs(&self.api).await.unwrap_or_default();
        Err(Failure {
            message: [vec![failure.message.clone()], down].concat().join("\n"),
            ..failure
        })
    }

    async fn run_or_go_back(&self, lease: &Lease, journal: &Journal, plan: &Plan) -> Result<Exit> {
        let upgrade = Upgrade::new(plan, journal, &self.args.pace, self.connection);
        let failure = match run::drive(journal, &upgrade).await {
            Ok(()) => return Ok(self.summarise(journal, plan, &upgrade)),
            Err(failure) if failure.is_resumable() => return Err(failure),
            Err(failure) => failure,
        };
        let head = journal.head();
        let is_last_step = head.step + 1 >= head.steps;
        let rolls_back =
            head.has_written && upgrade.calls_for_rollback.get() && plan.mode == Mode::Whole;
        let state = if !head.has_written || (is_last_step && !rolls_back) {
            State::Failed
        } else {
            State::Unfinished
        };
        journal
            .update(|head| (head.state, head.error) = (state, failure.message.clone()))
            .await?;
        output::set_result(run_as_data(plan, head.id, state));
        if !rolls_back {
            let next = match state {
                _ if !head.has_written && plan.has_something_down(0) => {
                    "This run changed nothing, and the one before it is still unfinished."
                }
                _ if !head.has_written => {
                    "Nothing was changed: the operator and its jobs are as they were."
                }
                State::Unfinished if plan.mode == Mode::Rollback => {
                    "Remove the cause, then finish going back with: kubectl flink rollback"
                }
                _ if plan.mode == Mode::Rollback => "The earlier release is in place.",
                State::Failed => "The new release is in place. To go back: kubectl flink rollback",
                _ => {
                    "Remove the cause and run the same command again, or go back with kubectl flink rollback."
                }
            };
            return Err(failure.then(next));
        }
        ui::report(failure);
        ui::note("Rolling back.");
        let (back, back_head) =
            rollback::plan(self, &journal.head(), &Default::default(), true).await?;
        if !back.report.safe {
            ui::print(&render::findings::render(
                &back.report.findings,
                Format::Text,
            ));
            return Err(Failure::failed("the way back is blocked too")
                .next("Remove the cause, then run the upgrade again or kubectl flink rollback."));
        }
        let back_journal = begin(
            lease,
            Head {
                digest: back.digest(),
                steps: back.steps.len(),
                ..back_head
            },
            &back,
            Some(head.id),
        )
        .await?;
        Box::pin(self.run_or_go_back(lease, &back_journal, &back)).await?;
        output::set_result(run_as_data(plan, head.id, State::RolledBack));
        Err(
            Failure::failed(format!("run {} failed, and was rolled back", head.id))
                .next("Remove the cause above, then upgrade again."),
        )
    }

    fn summarise(&self, journal: &Journal, plan: &Plan, upgrade: &Upgrade<'_>) -> Exit {
        let (head, verified) = (journal.head(), upgrade.verified.borrow());
        let savepoint = |notes: &journal::Notes| {
            notes
                .stopped
                .iter()
                .chain(&notes.saved)
                .find_map(|event| event.savepoint.clone())
        };
        let jobs = plan
            .jobs
            .iter()
            .enumerate()
            .map(|(index, decision)| (decision, journal.notes(index), verified.get(&index)));
        let mut data = run_as_data(plan, head.id, head.state);
        for ((_, notes, found), job) in jobs
            .clone()
            .zip(data["jobs"].as_array_mut().into_iter().flatten())
        {
            (job["verified"], job["savepoint"], job["downtimeSeconds"]) = (
                json!(found),
                json!(savepoint(&notes)),
                json!(notes.downtime()),
            );
        }
        if output::set_result(data) {
            return Exit::Done;
        }
        let is_shown = |outcome| {
            plan.jobs.len() <= 20 || outcome == Outcome::Restarted || self.format() == Format::Wide
        };
        let rows: Vec<_> = jobs
            .filter(|(it, ..)| is_shown(it.outcome))
            .filter_map(|(it, notes, found)| {
                let none = if it.job.state == JobState::Running && it.outcome != Outcome::Restarted
                {
                    "none"
                } else {
                    "-"
                };
                Some([
                    it.job.id(),
                    notes
                        .downtime()
                        .map_or(none.to_owned(), |seconds| format!("{seconds:.1} s")),
                    found?.clone(),
                ])
            })
            .collect();
        if !rows.is_empty() {
            ui::print(&format!(
                "\n{}",
                render::table(self.format(), ["JOB", "DOWNTIME", "VERIFIED"], rows)
            ));
        }
        let tally = Some(render::plan::tally(plan))
            .filter(|it| !it.is_empty())
            .map(|it| format!(" Jobs: {it}."))
            .unwrap_or_default();
        ui::print(&match head.state {
            State::Waiting => {
                format!(
                    "Run {} is prepared. After the sync: kubectl flink upgrade --verify\n",
                    head.id
                )
            }
            _ => format!(
                "Run {} ({}) is done.{tally}\n",
                head.id,
                ui::clean(&head.title)
            ),
        });
        Exit::Done
    }
}

fn run_as_data(plan: &Plan, id: u64, state: State) -> Value {
    let mut data = render::plan::as_data(plan);
    (data["run"], data["state"]) = (id.into(), json!(state));
    data
}

/// Starts the journal, with a backup of every object under a CRD that changes.
async fn begin(lease: &Lease, head: Head, plan: &Plan, replaces: Option<u64>) -> Result<Journal> {
    let _activity = ui::Activity::start("backing up");
    let crds = plan
        .writes
        .iter()
        .filter(|write| write.changes)
        .filter_map(|write| write.live.as_ref())
        .filter(|live| is_crd(live));
    let mut collections: std::collections::BTreeSet<_> = crds
        .filter_map(|crd| compile(crd).ok()?.objects())
        .collect();
    let restarted = plan.jobs.iter().filter(|it| it.restart.is_some());
    collections.extend(restarted.map(|it| it.job.address.clone().within("").named("")));
    Journal::begin(
        lease,
        Head { replaces, ..head },
        plan,
        &Vec::from_iter(collections),
    )
    .await
}

/// Fails if the steps from `first` on would no longer do what was judged.
async fn check_pending(
    api: &Api,
    connection: &Connection,
    plan: &Plan,
    first: usize,
) -> Result<()> {
    for step in plan.steps.iter().skip(first) {
        if let (Step::Helm, Some(run)) = (step, &plan.helm) {
            Helm::new(connection)?.check_render(api, run).await?;
        }
        last_look::at_all(api, plan, &plan.crds_written_by(step)).await?;
    }
    Ok(())
}

/// A person may have taken minutes to approve.
async fn check_jobs_unedited(api: &Api, plan: &Plan) -> Result<()> {
    for known in plan
        .jobs
        .iter()
        .filter(|it| it.restart.is_some())
        .map(|it| &it.job)
    {
        let object = api.get(&known.address).await?.unwrap_or_default();
        if Ticket::on(&object).is_none()
            && Job::of(&object).is_none_or(|job| {
                (job.uid, job.generation) != (known.uid.clone(), known.generation)
            })
        {
            return Err(Failure::failed(format!(
                "{} was edited after the plan was made; nothing was written",
                known.id()
            ))
            .next("Run this command again."));
        }
    }
    Ok(())
}
