//! One process of the plugin: the loop that observes, asks, records and acts, until it is killed.

use flink_engine::family::{Job, State, Terms};
use flink_engine::observe::{
    Action, Fault, FaultKind, Millis, Next, Observation, Question, Reply, Until,
};
use flink_engine::plan::{Plan, Step};
use flink_engine::run::debts::Debt;
use flink_engine::run::{AllNotes, Goal, Head, Pursuit, Run, RunState, STEPS_BACK, Task, Work};
use serde_json::json;

use crate::operators::image_of;
use crate::world::{Actor, World, operator};

/// The patience and the time to settle.
pub const TERMS: (Millis, Millis) = (40_000, 5000);

pub fn terms(attempt: &str) -> Terms {
    Terms {
        attempt: attempt.to_owned(),
        patience: TERMS.0,
        settle: TERMS.1,
    }
}

/// A fault of an earlier design, put back around the engine to see that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The undo of a job that is down drops its findings, and goes on with no savepoint.
    UndoWithoutSavepoint,
    /// An undo takes any job that does not run back to the rollout's savepoint.
    UndoRewindsStopped,
    /// A step that the journal calls done is done, and a job with no ticket needs no start.
    BelievesNotes,
    /// An abort takes whatever has the job's name for the old colour.
    AbortsByName,
}

#[derive(Clone)]
pub struct Journal {
    pub head: Head,
    pub plan: Plan,
    pub notes: AllNotes,
}

impl Journal {
    pub fn run(&self) -> Run<'_> {
        Run {
            plan: &self.plan,
            head: &self.head,
            notes: &self.notes,
        }
    }
}

/// Why a command has not succeeded.
#[derive(Debug)]
pub enum Ended {
    Killed,
    Fault(Fault),
}

impl From<Fault> for Ended {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The cluster, what the plugin has stored in it, and how the present process fares.
pub struct Scene {
    pub world: World,
    pub journals: Vec<Journal>,
    pub debts: Vec<Debt>,
    pub sabotage: Option<Sabotage>,
    /// The manifest that the job was created from.
    pub manifest: serde_json::Value,
    /// After so many more actions, the process is killed.
    pub life: usize,
    /// In percent, how often a person acts between two of its actions.
    pub meddling: u32,
    /// Whether one has, since the process began.
    pub is_disturbed: bool,
    /// The kinds of plan that have succeeded, as bits.
    pub done: u32,
}

impl Scene {
    fn look<T>(
        &mut self,
        asked: &mut Vec<Question>,
        mut decide: impl FnMut(&Observation) -> Until<T>,
    ) -> Until<T> {
        let mut seen = Observation::at(self.world.now);
        // To answer the last look's questions at once only saves time.
        for question in asked.iter() {
            seen.learn(question.clone(), self.world.answer(question));
        }
        loop {
            match decide(&seen) {
                Err(Next::Ask(question)) => {
                    seen.learn((*question).clone(), self.world.answer(&question));
                    asked.push(*question);
                }
                decided => return decided,
            }
        }
    }

    /// The result of a decision that only reads.
    pub fn decide<T>(
        &mut self,
        mut decide: impl FnMut(&Observation) -> Until<T>,
    ) -> Result<T, Fault> {
        for _ in 0..20 {
            match self.look(&mut Vec::new(), &mut decide) {
                Ok(result) => return Ok(result),
                Err(Next::Fail(fault)) => return Err(fault),
                Err(_) => self.world.pass(2000),
            }
        }
        Err(Fault::held("the operator does not catch up"))
    }

    /// The moment between two actions.
    fn between(&mut self, actor: Actor) -> Result<(), Ended> {
        if actor != Actor::Us {
            return Ok(());
        }
        self.life = self.life.checked_sub(1).ok_or(Ended::Killed)?;
        if self.world.chance(self.meddling) {
            self.meddle();
            self.is_disturbed = true;
            self.world.truth.is_racing = true;
        }
        if self.world.chance(30) {
            self.world.pass(100);
        }
        Ok(())
    }

    /// Sees a pursuit through. Its notes go to `slot` of the journal at this position.
    pub fn pursue(
        &mut self,
        pursuit: &mut Pursuit<'_>,
        actor: Actor,
        journal: Option<(usize, usize)>,
    ) -> Result<(), Ended> {
        let mut asked = Vec::new();
        for _ in 0..400 {
            if actor == Actor::Us {
                self.world.truth.is_racing = false;
            }
            let actions = match self.look(&mut asked, |seen| pursuit.next(seen)) {
                Ok(()) => return Ok(()),
                Err(Next::Fail(fault)) => return Err(fault.into()),
                Err(Next::Do(actions)) => actions,
                Err(waiting) => {
                    self.world.trace(|| format!("    {waiting:?}"));
                    self.between(actor)?;
                    self.world.pass(2000);
                    continue;
                }
            };
            for action in &actions {
                self.between(actor)?;
                let reply = self.world.perform(action, actor);
                self.world
                    .trace(|| format!("  {actor:?}: {} -> {reply:?}", outline(action)));
                if let (Action::Record(note), Some((run, slot))) = (action, journal) {
                    let mut notes = pursuit.notes().clone();
                    notes.add(note.clone());
                    self.journals[run].notes.insert(slot, notes);
                }
                let is_lost = actor == Actor::Us && self.world.chance(3);
                let is_done = matches!(reply, Reply::Done(_)) && !is_lost;
                if !is_lost {
                    pursuit.learn(action, reply);
                }
                if !is_done {
                    self.world.pass(200);
                    break;
                }
            }
        }
        self.world.breaks("a pursuit never ends");
        Err(Ended::Killed)
    }

    /// Takes the run at this position through its steps, as the plugin's driver does.
    pub fn drive(&mut self, index: usize, passes_hold: bool) -> Result<(), Ended> {
        let plan = self.journals[index].plan.clone();
        let terms = terms(&self.journals[index].head.attempt);
        let mut step = self.journals[index].run().first_step(passes_hold);
        let (mut takes_up, mut steps_back) = (true, 0);
        while let Some(current) = plan.steps.get(step) {
            self.between(Actor::Us)?;
            let holds = current.traits().holds && !passes_hold;
            self.enter(index, step, holds);
            if let Some(undone) = self.undone_step(index, &terms, std::mem::take(&mut takes_up))? {
                steps_back += 1;
                if steps_back > STEPS_BACK {
                    return Err(Fault::held("something keeps undoing its steps").into());
                }
                step = undone;
                continue;
            }
            self.world
                .trace(|| format!(" step {}", plan.describe(current)));
            if holds {
                return Ok(());
            }
            match self.journals[index].run().work(step) {
                Work::Installation => self.change_installation(&plan, current)?,
                Work::Jobs { tasks, .. } => tasks
                    .into_iter()
                    .try_for_each(|task| self.task(index, &plan, &terms, task))?,
            }
            step += 1;
        }
        self.journals[index].head.state = RunState::Done;
        self.supersede(index);
        Ok(())
    }

    fn enter(&mut self, index: usize, step: usize, holds: bool) {
        let journal = &mut self.journals[index];
        self.debts.extend(journal.run().debts_of(step));
        journal.head.step = step;
        journal.head.state = if holds {
            RunState::Waiting
        } else {
            RunState::Unfinished
        };
        journal.head.has_written |= journal.plan.writes_at(step);
        if journal.head.has_written {
            self.supersede(index);
        }
    }

    fn supersede(&mut self, index: usize) {
        let own = self.journals[index].head.clone();
        for earlier in &mut self.journals[..index] {
            earlier.head.state = own.supersedes(&earlier.head).unwrap_or(earlier.head.state);
        }
    }

    fn undone_step(
        &mut self,
        index: usize,
        terms: &Terms,
        takes_up: bool,
    ) -> Result<Option<usize>, Fault> {
        if self.sabotage == Some(Sabotage::BelievesNotes) {
            return Ok(None);
        }
        let journals = std::mem::take(&mut self.journals);
        let run = journals[index].run();
        let mut find = || {
            for premise in self.decide(|seen| run.premises(seen, takes_up))? {
                let mut pursuit = Pursuit::in_run(run, run.plan, premise.task, terms);
                if !self.decide(|seen| pursuit.still_holds(seen))? {
                    if run.needs_operator_for(premise.step) {
                        self.scale_operator(1);
                    }
                    return Ok(Some(premise.step));
                }
            }
            Ok(None)
        };
        let undone = find();
        self.journals = journals;
        undone
    }

    fn task(&mut self, index: usize, plan: &Plan, terms: &Terms, task: Task) -> Result<(), Ended> {
        let Task { slot, goal, job } = task.clone();
        let object = job
            .as_ref()
            .and_then(|job| self.world.objects.get(&job.address));
        let has_ticket =
            object.is_some_and(|object| flink_engine::family::Ticket::on(object).is_some());
        if self.sabotage == Some(Sabotage::BelievesNotes)
            && matches!(goal, Goal::Swapped | Goal::Proved)
            && !has_ticket
        {
            return Ok(());
        }
        let mut pursuit = Pursuit::in_run(self.journals[index].run(), plan, task, terms);
        let was_restored = pursuit.notes().restored.is_some();
        self.pursue(&mut pursuit, Actor::Us, Some((index, slot)))?;
        let Some(job) = job.filter(|job| {
            self.world.objects.get(&job.address).is_some_and(|object| {
                plan.change.is_some() || job.uid == flink_engine::object::Object::uid(object)
            })
        }) else {
            return Ok(());
        };
        let image = plan.change.as_ref().map(|change| image_of(&change.target));
        match goal {
            Goal::Stopped => {
                let stop = pursuit.notes().stopped.as_ref();
                self.world.claim_stopped(
                    &job.address,
                    stop.and_then(|stop| stop.savepoint.as_deref()),
                );
            }
            Goal::Running | Goal::Restarted if was_restored => {}
            Goal::Running
            | Goal::Restarted
            | Goal::Swapped
            | Goal::Rewound
            | Goal::Beside
            | Goal::Proved
                if !self.is_disturbed =>
            {
                self.world
                    .claim_running(&job.address, image, &format!("{goal:?}"));
            }
            _ => {}
        }
        if goal == Goal::Proved {
            self.world.proved(&job.address);
        }
        Ok(())
    }

    fn scale_operator(&mut self, replicas: u8) {
        self.world.patch(
            &operator(),
            &json!({"spec": {"replicas": replicas}}),
            Actor::Us,
        );
    }

    /// These steps are the plugin's own. Only what they mean for jobs is played here.
    fn change_installation(&mut self, plan: &Plan, step: &Step) -> Result<(), Ended> {
        match step {
            Step::StopOperator => self.scale_operator(0),
            Step::StartOperator => self.scale_operator(1),
            Step::Apply { .. } => {
                let must_be_stopped = plan.jobs.iter().filter(|decision| {
                    decision.restart == Some(flink_engine::plan::Restart::Across)
                });
                let runs = |job: &Job| {
                    self.world.last_at(&job.address).is_some_and(|(_, start)| {
                        start.owner == job.uid && start.fate == crate::flink::Fate::Running
                    })
                };
                let is_written = plan.writes[0].has_images(&self.world.objects[&operator()]);
                if !is_written
                    && !self.is_disturbed
                    && must_be_stopped
                        .into_iter()
                        .any(|decision| runs(&decision.job))
                {
                    self.world.breaks("success is claimed for a restart, but the operator is replaced under a running job");
                }
                let template = &plan.writes[0].target["spec"]["template"];
                self.world.patch(
                    &operator(),
                    &json!({"spec": {"template": template}}),
                    Actor::Us,
                );
            }
            Step::Verify => {
                for known in plan
                    .jobs
                    .iter()
                    .filter(|decision| decision.restart.is_some())
                    .map(|decision| &decision.job)
                {
                    self.decide(|seen| {
                        let now = seen
                            .object(&known.address)?
                            .and_then(|object| known.reread(object));
                        flink_engine::observe::wait_for(
                            now.is_none_or(|now| now.state == State::Running),
                            "it does not run",
                        )
                    })
                    .map_err(|fault| Fault {
                        kind: FaultKind::Failed,
                        ..fault
                    })?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn outline(action: &Action) -> String {
    match action {
        Action::Edit(edit) => format!("edit {}", edit.address),
        Action::Create(address, _) => format!("create {address}"),
        Action::PatchStatus(_, patch) => format!("status {}", patch["status"]),
        Action::Savepoint(request) => format!("post {}", request.path),
        other => format!("{other:?}"),
    }
}
