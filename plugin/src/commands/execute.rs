//! What every command that runs a plan shares: approval, the lock, the run, and the way back.

use std::collections::BTreeSet;
use std::time::Duration;

use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::crd::is_crd;
use flink_engine::family::{Job, Ticket};
use flink_engine::plan::{Mode, Plan, Step, findings};
use flink_engine::run::abort::Reason;
use flink_engine::run::{Aftermath, Head, RunKind, RunState};

use crate::args::{Format, Running};
use crate::cluster::survey::compile;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Gravity, Result};
use crate::helm::Helm;
use crate::journal::lease::{self, Lock};
use crate::journal::{self, Journal, debts};
use crate::planner::rollback::Choices;
use crate::render::summary;
use crate::run::{Driver, backup, last_look};
use crate::ui::output;
use crate::{planner, render, ui, wait};

pub struct Executor<'a> {
    pub api: Api,
    pub connection: &'a Connection,
    pub args: &'a Running,
    /// The runs as they stood when the command began.
    pub heads: Vec<Head>,
    began: i64,
}

/// Runs `command`. If it fails, its error also says what runs have left down.
pub async fn execute(
    connection: &Connection,
    args: &Running,
    command: impl AsyncFnOnce(&Executor<'_>) -> Result<Exit>,
) -> Result<Exit> {
    let api = connection.connect().await?;
    let heads = journal::heads(&api).await?;
    let executor = Executor {
        api,
        connection,
        args,
        heads,
        began: wait::now(),
    };
    match command(&executor).await {
        Err(failure) => Err(with_debts(&executor.api, failure).await),
        done => done,
    }
}

/// `failure` with what is down. Without a connection, `status` tells that later.
pub async fn with_debts(api: &Api, mut failure: Failure) -> Failure {
    let api = api.with_timeout(Duration::from_secs(5));
    let read = async { debts::standings(&api, &journal::heads(&api).await?, |_| true).await };
    for sentence in debts::sentences(&read.await.unwrap_or_default()) {
        failure.message += &format!("\n{sentence}");
    }
    failure
}

impl Executor<'_> {
    /// The first open run that a run with this subject may not overlap. An abort stands for its rollout.
    pub fn open_run(&self, subject: &str) -> Option<&Head> {
        let is_in_the_way = |head: &&Head| head.state.is_open() && head.conflicts_with(subject);
        self.heads
            .iter()
            .filter(is_in_the_way)
            .rfind(|head| head.kind != RunKind::Abort)
    }

    /// The failure of a command that the open run `head` is in the way of.
    pub async fn blocked_by(&self, head: &Head) -> Failure {
        let run = format!("run {} ({})", head.id, head.title);
        if lease::is_live(&self.api, head).await.unwrap_or(false) {
            return Failure::cannot(
                format!("another run holds the lock: {run} is at work now, so nothing was written"),
                "Watch it with: kubectl flink status -w",
            );
        }
        Failure::failed(format!("{run} is unfinished, so nothing was written")).next(ways_out(head))
    }

    fn show(&self, plan: &Plan) {
        let text = render::plan::as_text(self.args.output.format, plan);
        self.args.show(render::plan::as_data(plan), &text);
    }

    /// Does `work` under the lock of `subject`, if no run in its way has moved since the command began.
    pub async fn locked<T>(
        &self,
        subject: &str,
        work: impl AsyncFnOnce(&Lock) -> Result<T>,
    ) -> Result<T> {
        let positions = |heads: &[Head]| {
            let relevant = heads
                .iter()
                .filter(|head| head.conflicts_with(subject) && head.state.is_open());
            let last = heads.iter().rfind(|head| head.conflicts_with(subject));
            relevant
                .chain(last)
                .map(|head| (head.id, head.step, head.state))
                .collect::<Vec<_>>()
        };
        lease::locked(
            &self.api,
            subject,
            self.args.pace.lock_seconds,
            async |lock| {
                if positions(&journal::heads(&self.api).await?) != positions(&self.heads) {
                    return Err(Failure::cannot(
                        "another run has written since this plan was made; nothing was written",
                        "Run this command again.",
                    ));
                }
                let result = work(lock).await;
                // What is not cleared now is cleared by the next run, and is not shown meanwhile.
                if result
                    .as_ref()
                    .err()
                    .is_none_or(|failure| failure.exit == Exit::Refused)
                {
                    let _ = debts::settle(&lock.api).await;
                }
                result
            },
        )
        .await
    }

    /// Shows a new plan and, once it is approved, runs it.
    pub async fn start(&self, plan: Plan, head: Head) -> Result<Exit> {
        let is_dry = self.args.approval.dry_run.is_some();
        let lacking = plan
            .report
            .findings
            .iter()
            .find(|finding| finding.is(&findings::RIGHT_LACKING));
        if let Some(finding) = lacking.filter(|_| !is_dry) {
            return Err(Failure::cannot(
                format!("{}; nothing was written", finding.message),
                &finding.fix,
            ));
        }
        self.show(&plan);
        let has_work = !plan.steps.is_empty() || head.replaces.is_some();
        if is_dry || !plan.report.safe || !has_work {
            ui::note(match (plan.report.safe, has_work) {
                (false, _) => "The plan is blocked. Nothing was written.",
                (true, false) => "Nothing to do.",
                (true, true) => "Dry run. Nothing was written.",
            });
            return Ok(Exit::done_if(plan.report.safe));
        }
        self.args.approval.grant(&plan.digest(), "Run this plan?")?;
        self.locked(&head.subject.clone(), async |lock| {
            check_jobs_unedited(&self.api, &plan).await?;
            // Nothing is stopped for a plan that has gone stale at the prompt.
            if self.args.approval.asks() {
                check_pending(&self.api, self.connection, &plan, 0).await?;
            }
            let journal = self.begin(lock, head, &plan).await?;
            self.carry_out(lock, &journal, &plan, false).await
        })
        .await
    }

    /// Goes on with the run of `head`, and with `passes_hold` past a wait for a sync or a promotion.
    pub async fn resume(&self, head: &Head, passes_hold: bool) -> Result<Exit> {
        let plan = journal::plan(&self.api, head.id).await?;
        ui::note(&head.standing());
        if self.args.approval.dry_run.is_some() {
            self.show(&plan);
            return Ok(Exit::Done);
        }
        output::set_result(render::plan::as_data(&plan));
        // What `--prepare` had approved needs no second approval, but nothing else passes as a verification.
        let verifies = passes_hold && head.is_of_installation();
        let is_prepared = plan
            .steps
            .iter()
            .take(head.step + 1)
            .any(|step| *step == Step::AwaitSync);
        if verifies && !is_prepared && plan.steps.get(head.step) != Some(&Step::Verify) {
            return Err(self.blocked_by(head).await);
        }
        if !verifies || self.args.approval.approve.is_some() {
            self.args.approval.grant(&head.digest, "Go on with it?")?;
        }
        self.locked(&head.subject, async |lock| {
            let journal = Journal::open(lock, head.id).await?;
            // With something down, the step itself fails, and the run goes back.
            if !plan.is_critical(head.step) {
                let advice =
                    "Remove the cause and run this again, or go back with kubectl flink rollback.";
                let checked = check_pending(&journal.api, self.connection, &plan, head.step).await;
                checked.map_err(|failure| {
                    if failure.next.is_empty() {
                        failure.next(advice)
                    } else {
                        failure
                    }
                })?;
            }
            self.carry_out(lock, &journal, &plan, passes_hold).await
        })
        .await
    }

    /// Starts the journal, with a backup of every object under a CRD that changes.
    async fn begin(&self, lock: &Lock, head: Head, plan: &Plan) -> Result<Journal> {
        let _activity = ui::Activity::start("backing up");
        let replaced = plan
            .writes
            .iter()
            .filter(|write| write.changes)
            .filter_map(|write| write.live.as_ref());
        let mut collections: BTreeSet<Address> = replaced
            .filter(|live| is_crd(live))
            .filter_map(|crd| compile(crd).ok()?.objects())
            .collect();
        let restarted = plan
            .jobs
            .iter()
            .filter(|decision| decision.restart.is_some() && plan.change.is_none());
        collections
            .extend(restarted.map(|decision| decision.job.address.clone().within("").named("")));
        debts::take_over(&lock.api, &self.heads).await?;
        Journal::begin(lock, head, plan, &Vec::from_iter(collections)).await
    }

    async fn carry_out(
        &self,
        lock: &Lock,
        journal: &Journal,
        plan: &Plan,
        passes_hold: bool,
    ) -> Result<Exit> {
        let driver = Driver::new(plan, journal, &self.args.pace, self.connection);
        let ended = driver.drive(passes_hold).await;
        let summarise =
            || journal.view(plan, |run| summary::as_data(run, &driver.verified.borrow()));
        let failure = match ended {
            Ok(()) if output::set_result(summarise()) => return Ok(Exit::Done),
            Ok(()) => {
                let verified = driver.verified.borrow();
                ui::print(&journal.view(plan, |run| {
                    summary::as_text(self.args.output.format, run, &verified)
                }));
                return Ok(Exit::Done);
            }
            Err(failure) if !failure.is_final() => {
                // The journal may be what is out of reach.
                let quick = journal.update(|head| head.error.clone_from(&failure.message));
                let _ = tokio::time::timeout(Duration::from_secs(2), quick).await;
                return Err(failure.then(&ways_out(&journal.head())));
            }
            Err(failure) => failure,
        };
        let blames_release = failure.gravity == Gravity::OfRelease;
        let aftermath = journal.view(plan, |run| run.aftermath(blames_release, passes_hold));
        journal
            .update(|head| {
                head.error.clone_from(&failure.message);
                head.state = if aftermath == Aftermath::Closes {
                    RunState::Failed
                } else {
                    RunState::Unfinished
                };
            })
            .await?;
        let mut result = summarise();
        output::set_result(&result);
        if aftermath != Aftermath::GoesBack {
            return Err(failure.then(&after_failure(plan, &journal.head())));
        }
        // What it advises is for a job that stays down.
        ui::report(if plan.change.is_some() {
            failure.next("")
        } else {
            failure
        });
        let failure = self.go_back(lock, &journal.head(), plan).await?;
        result["state"] = serde_json::json!(RunState::RolledBack);
        output::set_result(result);
        Err(failure)
    }

    /// Undoes a run that has just failed. Returns what to tell the user if that works.
    async fn go_back(&self, lock: &Lock, failed: &Head, plan: &Plan) -> Result<Failure> {
        ui::note("Rolling back.");
        let (back, head) = self
            .way_back(failed, plan)
            .await
            .map_err(|failure| failure.then(&ways_out(failed)))?;
        if !back.report.safe {
            ui::print(&render::findings::render(
                &back.report.findings,
                Format::Text,
            ));
            return Err(Failure::failed("the way back is blocked too").next(ways_out(failed)));
        }
        let journal = self.begin(lock, head, &back).await?;
        Box::pin(self.carry_out(lock, &journal, &back, false)).await?;
        let runs_again =
            back.steps.iter().any(|step| *step != Step::Patch) && back.change.is_some();
        let outcome = if runs_again {
            "the old spec runs on its state"
        } else {
            "was rolled back"
        };
        Ok(
            Failure::failed(format!("run {} failed, and {outcome}", failed.id))
                .next("Remove the cause above, then try again."),
        )
    }

    async fn way_back(&self, failed: &Head, plan: &Plan) -> Result<(Plan, Head)> {
        if plan.change.is_some() {
            let planned = planner::change::abort(
                &self.api,
                &self.args.pace,
                failed,
                &Reason::Failed(self.began),
            )
            .await?;
            return planned.ok_or_else(|| Failure::failed("it is past its point of no return"));
        }
        let put_back = backup::lost_by(&self.api, failed, plan).await?;
        let choices = Choices {
            keeps_harmful_crds: true,
            put_back,
            ..Choices::default()
        };
        planner::rollback::plan(&self.api, self.connection, failed, plan, choices).await
    }
}

/// The commands that lead out of an open run.
pub fn ways_out(head: &Head) -> String {
    let job = &head.subject;
    let ways = match head.kind {
        RunKind::Rollout | RunKind::Restore => format!("Go on with kubectl flink rollout promote {job}, or go back with kubectl flink rollout abort {job}"),
        RunKind::Abort => format!("Try again with kubectl flink rollout abort {job}"),
        RunKind::Rollback => "Finish going back with: kubectl flink rollback".to_owned(),
        RunKind::Retire => "Finish it with: kubectl flink retire".to_owned(),
        RunKind::Upgrade if head.state == RunState::Waiting => "Finish it with kubectl flink upgrade --verify, or undo it with kubectl flink rollback.".to_owned(),
        RunKind::Upgrade => "Run the same command again, go back with kubectl flink rollback, or pass --replace-unfinished to upgrade.".to_owned(),
    };
    let run = head
        .replaces
        .filter(|_| head.kind == RunKind::Abort)
        .unwrap_or(head.id);
    format!("{ways}\nIf none of that can work: kubectl flink abandon {run}")
}

/// What a failed run that does not go back by itself leaves.
fn after_failure(plan: &Plan, head: &Head) -> String {
    let left = match plan.mode {
        Mode::Abort => return ways_out(head),
        _ if head.state.is_open() => return format!("Remove the cause. {}", ways_out(head)),
        Mode::Job if !head.has_written => "Nothing was changed: the job runs on as it did.",
        Mode::Job => "See how the job stands: kubectl flink status",
        _ if !head.has_written && plan.has_something_down(0) => {
            "This run changed nothing, and what was down before it still is."
        }
        _ if !head.has_written => {
            "Nothing was changed: the operator and its jobs are as they were."
        }
        Mode::Rollback => "The earlier release is in place.",
        Mode::Whole | Mode::AroundSync | Mode::Retire => {
            "The new release is in place. To go back: kubectl flink rollback"
        }
    };
    left.to_owned()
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
    let is_to_be_created = plan.change.as_ref().is_some_and(|change| change.is_gone);
    let restarted = plan
        .jobs
        .iter()
        .filter(|decision| decision.restart.is_some() && !is_to_be_created);
    for known in restarted.map(|decision| &decision.job) {
        let is_as_planned = |object: &serde_json::Value| {
            let is_unedited = |job: Job| job.uid == known.uid && job.generation == known.generation;
            Ticket::on(object).is_some() || Job::of(object).is_some_and(is_unedited)
        };
        if !api
            .get(&known.address)
            .await?
            .as_ref()
            .is_some_and(is_as_planned)
        {
            let message = format!(
                "{} was edited after the plan was made; nothing was written",
                known.id()
            );
            return Err(Failure::failed(message).next("Run this command again."));
        }
    }
    Ok(())
}
