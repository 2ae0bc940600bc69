//! The plugin's commands, around the engine's plans.

use flink_engine::address::Address;
use flink_engine::family::{Job, Move, Release, Span, State};
use flink_engine::notes::Origin;
use flink_engine::object::Object;
use flink_engine::observe::{Fault, FaultKind};
use flink_engine::ownership::Installers;
use flink_engine::plan::outcome::{self, Wishes};
use flink_engine::plan::rollout::{self, Wish, WishedState};
use flink_engine::plan::{Mode, Plan, Rewind, Step, Write};
use flink_engine::report::{Finding, Rule, Severity};
use flink_engine::run::abort::{self, Reason};
use flink_engine::run::debts::{Debt, Owed, Standing};
use flink_engine::run::{Aftermath, Goal, Head, Pursuit, RunKind, RunState, undo};
use serde_json::{Value, json};

use crate::operators::image_of;
use crate::process::{Ended, Journal, Sabotage, Scene, terms};
use crate::world::{Actor, address_of, operator};

pub type Outcome = Result<(), Ended>;

/// A hazard of the Apache operator by which a job must be stopped before the operator changes.
const NOT_ADOPTED: Rule = Rule {
    name: "not-adopted",
    effect: None,
    severity: Severity::Warning,
    fix: "",
};

pub fn operator_at(image: &str) -> Value {
    let template = json!({"spec": {"containers": [{"name": "operator", "image": image}]}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator", "namespace": "operator"},
        "spec": {"replicas": 1, "selector": {}, "template": template},
    })
}

fn refused(cause: &str) -> Ended {
    Fault::held(cause).into()
}

impl Scene {
    pub fn address(&self) -> Address {
        address_of(&self.manifest)
    }

    pub fn live(&mut self) -> Option<Value> {
        let address = self.address();
        self.decide(|seen| Ok(rollout::live_colour(seen, &address)?.cloned()))
            .ok()?
    }

    pub fn open_run(&self) -> Option<usize> {
        self.journals.iter().rposition(|journal| {
            journal.head.state.is_open() && journal.head.kind != RunKind::Abort
        })
    }

    pub fn standings(&mut self) -> Vec<(Debt, Standing)> {
        let debts = self.debts.clone().into_iter();
        debts
            .filter_map(|debt| Some((debt.clone(), self.decide(|seen| debt.standing(seen)).ok()?)))
            .collect()
    }

    fn begin(&mut self, kind: RunKind, plan: Plan, replaces: Option<usize>, began: i64) -> Outcome {
        if !plan.report.safe {
            return Err(refused(&format!("blocked: {:?}", plan.report.findings)));
        }
        if plan.steps.is_empty() && replaces.is_none() {
            return Ok(());
        }
        let own = format!("{:06}", self.world.number());
        let replaced = replaces.map(|index| &self.journals[index].head);
        let head = Head {
            id: self.journals.len() as u64,
            kind,
            subject: plan
                .change
                .as_ref()
                .map(|change| change.subject())
                .unwrap_or_default(),
            attempt: replaced
                .filter(|_| kind == RunKind::Abort)
                .map_or(own.clone(), |run| format!("{}-back-{own}", run.attempt)),
            steps: plan.steps.len(),
            replaces: replaced.map(|run| run.id),
            records_debts: true,
            ..Head::default()
        };
        self.journals.push(Journal {
            head,
            plan,
            notes: Default::default(),
        });
        self.carry_out(self.journals.len() - 1, false, began)
    }

    pub fn carry_out(&mut self, index: usize, passes_hold: bool, began: i64) -> Outcome {
        let fault = match self.drive(index, passes_hold) {
            Ok(()) => {
                self.claim_done(index);
                return Ok(());
            }
            Err(Ended::Fault(fault)) if fault.kind == FaultKind::Failed => fault,
            Err(ended) => return Err(ended),
        };
        let aftermath = self.journals[index].run().aftermath(false, passes_hold);
        self.world
            .trace(|| format!(" failed: {}; {aftermath:?}", fault.message));
        match aftermath {
            Aftermath::StaysOpen => {}
            Aftermath::Closes => self.journals[index].head.state = RunState::Failed,
            Aftermath::GoesBack if self.journals[index].plan.change.is_some() => {
                self.abort(index, &Reason::Failed(began))?
            }
            Aftermath::GoesBack => self.roll_back(index)?,
        }
        Err(fault.into())
    }

    fn claim_done(&mut self, index: usize) {
        let Journal { head, plan, notes } = &self.journals[index];
        if head.state != RunState::Done {
            return;
        }
        self.done |= crate::schedule::kind_of(head, plan);
        let Some(change) = plan.change.as_ref().filter(|_| !self.is_disturbed) else {
            return;
        };
        let (image, what) = (
            image_of(&change.target).to_owned(),
            format!("{:?}", head.kind),
        );
        let address = match plan.steps.last() {
            // Each of these has seen the job run a moment ago, though it may have been proved earlier.
            Some(Step::Retire) => return self.world.claim_running(&change.other(), None, &what),
            Some(Step::Clear) => {
                return self
                    .world
                    .claim_running(&change.address.clone(), None, &what);
            }
            Some(Step::Follow) => change
                .address
                .sibling("flinkdeployments", &notes[&1].job["default/".len()..]),
            Some(Step::Patch) | None => return,
            Some(_) => change.address.clone(),
        };
        self.world.claim_running(&address, Some(&image), &what);
    }

    pub fn plan(&mut self, live: &Value, wish: &Wish) -> Result<Plan, Fault> {
        let job = Job::of(live);
        self.decide(|seen| {
            rollout::plan(
                seen,
                &terms(""),
                &address_of(live),
                live,
                job.as_ref(),
                wish,
            )
        })
    }

    pub fn roll_out(&mut self, kind: RunKind, wish: &Wish) -> Outcome {
        if let WishedState::Named(path) = &wish.state {
            self.world.truth.named.insert(path.clone());
        }
        let plan = match (self.live(), &wish.state, Job::of(&wish.manifest)) {
            (Some(live), ..) => self.plan(&live, wish)?,
            (None, WishedState::Named(path), Some(job)) => {
                self.decide(|seen| rollout::plan_creation(seen, job.clone(), &wish.manifest, path))?
            }
            (None, ..) => return Err(refused("there is no job")),
        };
        self.begin(kind, plan, None, self.world.now)
    }

    pub fn undo(&mut self, named: Option<String>) -> Outcome {
        let is_finished = |journal: &&Journal| {
            journal.head.kind == RunKind::Rollout && journal.head.state == RunState::Done
        };
        let undone = self
            .journals
            .iter()
            .rfind(is_finished)
            .cloned()
            .ok_or_else(|| refused("nothing to undo"))?;
        let live = self.live().ok_or_else(|| refused("there is no job"))?;
        self.world.truth.named.extend(named.clone());
        let wish = undo::wish(undone.run(), &live, named)?;
        let mut plan = self.plan(&live, &wish)?;
        let state = plan.jobs.first().map(|decision| &decision.job.state);
        let origin = match (self.sabotage, &wish.state, state) {
            (Some(Sabotage::UndoWithoutSavepoint), _, Some(State::Unhealthy(_))) => {
                Some(Origin::Stateless)
            }
            (
                Some(Sabotage::UndoRewindsStopped),
                WishedState::Newest(Some(earlier)),
                Some(State::Stopped),
            ) => Some(Origin::Savepoint(earlier.path.clone())),
            _ => None,
        };
        if let (Some(origin), Some(change)) = (origin, &mut plan.change) {
            change.rewind = Some(Rewind {
                origin,
                is_named: true,
            });
            // As for a FlinkCluster whose workers change: its object is made anew.
            change.target["spec"]["taskManager"]["deploymentType"] = "Other".into();
            plan.report.safe = true;
            plan.steps = vec![Step::Rewind, Step::Prove];
        }
        self.begin(RunKind::Rollout, plan, None, self.world.now)
    }

    pub fn abort(&mut self, index: usize, reason: &Reason) -> Outcome {
        if let Reason::Asked(named) = reason {
            self.world.truth.named.extend(named.clone());
        }
        let mut aborted = self.journals[index].clone();
        if let (Some(Sabotage::AbortsByName), Some(change)) =
            (self.sabotage, &mut aborted.plan.change)
        {
            change.live = self
                .world
                .objects
                .get(&change.address)
                .unwrap_or(&change.live)
                .clone();
        }
        let tries = self
            .journals
            .iter()
            .filter(|later| later.head.is_abort_of(&aborted.head));
        let tries: Vec<_> = tries.map(|later| later.notes.clone()).collect();
        let terms = terms(&aborted.head.attempt);
        match self.decide(|seen| abort::plan(seen, &terms, aborted.run(), &tries, reason))? {
            Some(plan) => self.begin(RunKind::Abort, plan, Some(index), self.world.now),
            None => self.carry_out(index, true, self.world.now),
        }
    }

    pub fn abandon(&mut self) {
        let open = self
            .journals
            .iter_mut()
            .filter(|journal| journal.head.state.is_open());
        open.for_each(|journal| journal.head.state = RunState::Abandoned);
    }

    /// `suspend` or `resume`, which need no run.
    pub fn alone(&mut self, goal: Goal, actor: Actor) -> Outcome {
        let job = self
            .live()
            .as_ref()
            .and_then(Job::of)
            .ok_or_else(|| refused("there is no job"))?;
        let terms = terms(&format!("{:06}", self.world.number()));
        self.pursue(&mut Pursuit::alone(goal, job, &terms), actor, None)
    }

    /// A plan that puts the operator at `image`. With `restarts`, the new one can't adopt the job.
    fn change_operator(&mut self, mode: Mode, image: &str, restarts: bool) -> Plan {
        let Owed {
            jobs: owed,
            mut pause,
        } = Owed::among(&self.standings());
        let jobs: Vec<_> = self.world.objects.values().filter_map(Job::of).collect();
        let mut write = Write::new(
            operator(),
            operator_at(image),
            self.world.objects.get(&operator()).cloned(),
        );
        write.changes = !write.has_images(&self.world.objects[&operator()]);
        let hazard = |job: &Job| {
            Finding::new(&NOT_ADOPTED, "")
                .about(&job.crd())
                .hitting(&job.id(), None)
        };
        let mut findings: Vec<_> = jobs
            .iter()
            .filter(|_| restarts && write.changes)
            .map(hazard)
            .collect();
        let span = Span::only(Release::Numbered(9, 0, 0));
        let change = |job: &Job| Move {
            family: job.kind.family(),
            from: span,
            to: span,
            moves_operator: true,
        };
        let moves: Vec<_> = jobs.iter().map(change).collect();
        let restart = jobs
            .iter()
            .filter(|job| mode == Mode::Whole && job.state == flink_engine::family::State::Running)
            .map(|job| job.uid.clone())
            .collect();
        let jobs = outcome::restarts(
            jobs,
            &moves,
            &Wishes {
                owed,
                restart,
                ..Wishes::default()
            },
            &mut findings,
        );
        if restarts && pause.operators.is_empty() {
            pause.operators.push((operator(), 1));
        }
        let mut plan = Plan {
            jobs,
            pause,
            writes: vec![write],
            savepoints: mode == Mode::Whole,
            ..Plan::new(mode, Installers::usual(), findings)
        };
        plan.lay_out();
        // As for a migration, whose other steps concern no job.
        if let Some(written) = plan
            .steps
            .iter()
            .position(|step| restarts && matches!(step, Step::Apply { .. }))
        {
            plan.steps.insert(written, Step::StopOperator);
        }
        plan
    }

    pub fn upgrade(&mut self, restarts: bool) -> Outcome {
        let image = format!("operator-{}", self.world.number());
        let plan = self.change_operator(Mode::Whole, &image, restarts);
        self.begin(RunKind::Upgrade, plan, self.open_run(), self.world.now)
    }

    pub fn roll_back(&mut self, index: usize) -> Outcome {
        let undone = &self.journals[index].plan;
        let found = undone.writes[0].live.as_ref().unwrap();
        let image = found.list(&["spec", "template", "spec", "containers"])[0]
            .text(&["image"])
            .to_owned();
        let plan = self.change_operator(
            Mode::Rollback,
            &image,
            undone.steps.contains(&Step::StopOperator),
        );
        self.begin(RunKind::Rollback, plan, Some(index), self.world.now)
    }
}
