//! One seeded story: commands, kills and people, and at its end the way out.

use flink_engine::family::{Job, State};
use flink_engine::object::{Object, set};
use flink_engine::observe::Removal;
use flink_engine::plan::rollout::{Wish, WishedState};
use flink_engine::plan::{Plan, Step, Strategy};
use flink_engine::run::abort::Reason;
use flink_engine::run::debts::Standing;
use flink_engine::run::{Goal, Head, RunKind, RunState};
use serde_json::{Value, json};

use crate::commands::{Outcome, operator_at};
use crate::flink::{CRASHING, Fate, UNSTARTABLE};
use crate::operators::image_of;
use crate::process::{Sabotage, Scene};
use crate::world::{Actor, NAME, World, address_of};

const DAY: i64 = 86_400_000;
/// Upgrades, rollbacks, rollouts, aborts and restores of both families, and both kinds of blue/green.
pub const ALL_KINDS: u32 = (1 << 12) - 1;

pub fn kind_of(head: &Head, plan: &Plan) -> u32 {
    let is_cluster = plan
        .jobs
        .iter()
        .any(|decision| decision.job.kind.family().stops_through_flink());
    let kind = match head.kind {
        RunKind::Rollout if plan.steps.contains(&Step::Follow) => return 1 << 10,
        RunKind::Rollout if plan.steps.contains(&Step::Start) => return 1 << 11,
        RunKind::Upgrade | RunKind::Retire => 0,
        RunKind::Rollback => 1,
        RunKind::Rollout => 2,
        RunKind::Abort => 3,
        RunKind::Restore => 4,
    };
    1 << (2 * kind + u32::from(is_cluster))
}

fn manifest(seed: u64) -> Value {
    let metadata = json!({"name": NAME, "namespace": "default"});
    let spec = json!({
        "image": "first", "flinkConfiguration": {"state.savepoints.dir": "file:/"},
        "job": {"upgradeMode": "savepoint"},
    });
    let apache = |kind, spec| json!({"apiVersion": "flink.apache.org/v1beta1", "kind": kind, "metadata": metadata, "spec": spec});
    match seed % 10 {
        0 => apache(
            "FlinkBlueGreenDeployment",
            json!({"template": {"spec": spec}}),
        ),
        1..=5 => apache("FlinkDeployment", spec),
        _ => json!({
            "apiVersion": "flinkoperator.k8s.io/v1beta1", "kind": "FlinkCluster", "metadata": metadata,
            "spec": {"image": {"name": "first"}, "job": {"savepointsDir": "file:/"}, "taskManager": {"deploymentType": "StatefulSet"}},
        }),
    }
}

pub fn with_image(mut object: Value, image: &str) -> Value {
    let keys: &[&str] = match object.kind() {
        "FlinkCluster" => &["spec", "image", "name"],
        "FlinkDeployment" => &["spec", "image"],
        _ => &["spec", "template", "spec", "image"],
    };
    set(&mut object, keys, image);
    object
}

/// A job that has run for a day. The last digit of `seed` tells its kind.
pub fn running_job(seed: u64, sabotage: Option<Sabotage>) -> Scene {
    let mut scene = Scene {
        world: World::new(seed),
        journals: Vec::new(),
        debts: Vec::new(),
        sabotage,
        manifest: manifest(seed),
        life: usize::MAX,
        meddling: 0,
        is_disturbed: false,
        done: 0,
    };
    scene.world.create(operator_at("operator-0"), Actor::Person);
    scene.world.create(scene.manifest.clone(), Actor::Person);
    scene.wait(DAY);
    scene
}

/// Plays the story of `seed`. Returns the kinds of plan that succeeded, or the promise that was broken.
pub fn play(seed: u64, sabotage: Option<Sabotage>) -> Result<u32, String> {
    let mut scene = running_job(seed, sabotage);
    // Where only kills and lost replies happen, a good change must get through by repeating it.
    let is_calm = scene.world.chance(15);
    scene.world.is_faulty = !is_calm && scene.world.chance(50);
    for _ in 0..scene.world.random.usize(1..=5) {
        scene.life = if scene.world.chance(65) {
            scene.world.random.usize(..25)
        } else {
            usize::MAX
        };
        scene.meddling = if !is_calm && scene.world.chance(40) {
            6
        } else {
            0
        };
        scene.is_disturbed = false;
        let outcome = scene.command(is_calm);
        scene.world.trace(|| format!("=> {outcome:?}"));
        scene.interval(is_calm);
    }
    scene.find_the_way_out(is_calm);
    scene.world.truth.broken.map_or(Ok(scene.done), Err)
}

impl Scene {
    /// Lets the operators come to rest, and then much time pass.
    pub fn wait(&mut self, time: i64) {
        for _ in 0..5 {
            self.world.now += 1500;
            self.world.run_flink();
            self.world.reconcile();
        }
        self.world.pass(time);
    }

    fn interval(&mut self, is_calm: bool) {
        for _ in 0..self.world.random.usize(..=2) {
            match self.world.random.u8(..4) {
                0 => self.wait(DAY),
                1 => self.wait(0),
                _ if is_calm => {}
                _ => self.meddle(),
            }
        }
    }

    fn any_image(&mut self, may_be_bad: bool) -> String {
        let fate = match self.world.random.u8(..10) {
            0..=1 if may_be_bad => UNSTARTABLE,
            2 if may_be_bad => CRASHING,
            _ => "good",
        };
        format!("{fate}-{}", self.world.number())
    }

    /// What a person does, or what happens to the job by itself.
    pub fn meddle(&mut self) {
        let jobs = self
            .world
            .objects
            .values()
            .filter(|object| object.kind() == self.manifest.kind());
        let jobs: Vec<_> = jobs.cloned().collect();
        let Some(object) = self.world.random.choice(jobs) else {
            self.world.trace(|| "PERSON creates the job".to_owned());
            self.world.create(self.manifest.clone(), Actor::Person);
            return;
        };
        let (address, deed) = (address_of(&object), self.world.random.u8(..12));
        self.world
            .trace(|| format!("PERSON does {deed} to {}", address.name));
        let state = |state| json!({"spec": {"job": {"state": state}}});
        let now = self.world.now;
        match deed {
            0..=2 => drop(self.alone(Goal::Running, Actor::Person)),
            3..=4 => drop(self.alone(Goal::Suspended, Actor::Person)),
            5 if object.kind() == "FlinkDeployment" => {
                drop(self.world.patch(&address, &state("running"), Actor::Person))
            }
            6 if object.kind() == "FlinkDeployment" => drop(self.world.patch(
                &address,
                &state("suspended"),
                Actor::Person,
            )),
            5..=7 => {
                let image = self.any_image(true);
                let edited = with_image(object, &image);
                self.world.truth.by_hand.insert(image);
                self.world.replace(&address, edited, Actor::Person);
            }
            8..=9 => {
                self.world
                    .delete(&address, Removal::Cascading, Actor::Person);
                if deed == 9 {
                    self.world.create(self.manifest.clone(), Actor::Person);
                }
            }
            _ => match self
                .world
                .flink
                .last_of(object.uid())
                .filter(|start| start.fate == Fate::Running)
            {
                Some(start) if deed == 10 => start.restored = Some(start.state(now)),
                Some(start) => start.end(Fate::Failing, now),
                None => {}
            },
        }
    }

    fn wish(&mut self, may_be_bad: bool, state: WishedState) -> Wish {
        let mut manifest = with_image(self.manifest.clone(), &self.any_image(may_be_bad));
        if manifest.kind() == "FlinkCluster" && self.world.chance(25) {
            manifest["spec"]["taskManager"]["deploymentType"] = "Deployment".into();
        }
        let is_blue_green = manifest.kind() == "FlinkDeployment" && self.world.chance(45);
        let strategy = if is_blue_green {
            Strategy::BlueGreen
        } else {
            Strategy::Savepoint
        };
        Wish {
            manifest,
            strategy,
            pauses: is_blue_green && self.world.chance(50),
            state,
        }
    }

    fn any_savepoint(&mut self) -> Option<String> {
        self.world
            .random
            .choice(&self.world.flink.savepoints)
            .map(|savepoint| savepoint.path.clone())
    }

    fn command(&mut self, is_calm: bool) -> Outcome {
        let (choice, now) = (self.world.random.u8(..10), self.world.now);
        let open = self.open_run();
        self.world
            .trace(|| format!("COMMAND {choice}, with the open run {open:?}"));
        let Some(open) = open else {
            return self.new_command(choice, is_calm);
        };
        let Head { kind, state, .. } = self.journals[open].head;
        match (choice, kind) {
            (0..=4, _) if state != RunState::Aborting => self.carry_out(open, choice < 3, now),
            (9, _) if !is_calm => {
                self.abandon();
                Ok(())
            }
            (8, RunKind::Upgrade) if !is_calm => self.upgrade(true),
            (_, RunKind::Upgrade) => self.roll_back(open),
            (_, RunKind::Rollback) => self.carry_out(open, false, now),
            (8, _) if !is_calm => {
                let named = self.any_savepoint();
                self.abort(open, &Reason::Asked(named))
            }
            _ => self.abort(open, &Reason::Asked(None)),
        }
    }

    fn new_command(&mut self, choice: u8, is_calm: bool) -> Outcome {
        let has_parent = self.manifest.kind() == "FlinkBlueGreenDeployment";
        let has_rolled_out = self.journals.iter().any(|journal| {
            journal.head.kind == RunKind::Rollout && journal.head.state == RunState::Done
        });
        match (choice, self.any_savepoint()) {
            (0..=1, _) if !has_parent => self.upgrade(choice == 0),
            (2..=5, _) if has_rolled_out => self.undo(None),
            (6, named @ Some(_)) if has_rolled_out => self.undo(named),
            (7, Some(named)) if !has_parent => {
                let wish = self.wish(!is_calm, WishedState::Named(named));
                self.roll_out(RunKind::Restore, &wish)
            }
            _ => {
                let wish = self.wish(!is_calm, WishedState::Running);
                self.roll_out(RunKind::Rollout, &wish)
            }
        }
    }

    fn runs(&mut self) -> bool {
        let job = self.live().as_ref().and_then(Job::of);
        job.is_some_and(|job| {
            job.state == State::Running
                && self
                    .world
                    .flink
                    .last_of(&job.uid)
                    .is_some_and(|start| start.fate == Fate::Running && image_is_good(&start.image))
        })
    }

    /// With nothing in the way any more, the commands that errors name must get the job back.
    fn find_the_way_out(&mut self, is_calm: bool) {
        self.world.trace(|| "THE WAY OUT".to_owned());
        (
            self.life,
            self.meddling,
            self.is_disturbed,
            self.world.is_faulty,
        ) = (usize::MAX, 0, false, false);
        self.wait(0);
        if let Some(open) = self
            .open_run()
            .filter(|open| self.journals[*open].head.state != RunState::Aborting)
        {
            let outcome = self.carry_out(open, true, self.world.now);
            self.world.trace(|| format!("=> {outcome:?}"));
        }
        if let Some(open) = self
            .open_run()
            .filter(|open| self.journals[*open].plan.change.is_some())
        {
            let mut outcome = self.abort(open, &Reason::Asked(None));
            // With its object gone, a job may have only the savepoint that the error offers.
            if outcome.is_err() && self.live().is_none() {
                let stop = self.journals[open].run().notes_on(0).stopped;
                let offered = stop.and_then(|stop| stop.savepoint);
                outcome = self.abort(open, &Reason::Asked(offered));
            }
            self.world.trace(|| format!("=> {outcome:?}"));
        }
        self.wait(0);
        if self.manifest.kind() == "FlinkBlueGreenDeployment" {
            return;
        }
        if is_calm && (self.open_run().is_some() || !self.runs()) {
            return self
                .world
                .breaks("a dead end: after mere kills, a run can be neither finished nor aborted");
        }
        self.abandon();
        if self.standings().iter().any(|(debt, standing)| {
            debt.subject.is_empty() && matches!(standing, Standing::Down(_))
        }) {
            let outcome = self.upgrade(false);
            self.world.trace(|| format!("=> {outcome:?}"));
            self.abandon();
        }
        if self.world.objects[&crate::world::operator()]["spec"]["replicas"] == 0 {
            return self.world.breaks("a dead end: the operator stays down");
        }
        self.wait(0);
        if !self.runs() {
            self.get_the_job_back();
        }
    }

    fn get_the_job_back(&mut self) {
        let outcome = self.alone(Goal::Running, Actor::Us);
        self.world.trace(|| format!("resume => {outcome:?}"));
        self.wait(0);
        let Some(newest) = self
            .world
            .flink
            .savepoints
            .last()
            .map(|savepoint| savepoint.path.clone())
        else {
            return;
        };
        if self.runs() {
            return;
        }
        let wish = self.wish(false, WishedState::Named(newest));
        let outcome = self.roll_out(RunKind::Restore, &wish);
        let image = self.live().map(|live| image_of(&live).to_owned());
        if outcome.is_err() || !self.runs() {
            self.world.breaks(format!(
                "a dead end: not even restore gets {image:?} back: {outcome:?}"
            ));
        }
    }
}

fn image_is_good(image: &str) -> bool {
    !image.starts_with(CRASHING)
}
