//! Plans the change of one job: a rollout, its undo, or a restore.

mod guarding;

use serde_json::{Value, json};

use super::change::other_colour;
use super::{Change, Earlier, Mode, Plan, Rewind, Step, Strategy};
use crate::address::Address;
use crate::family::look::{Look, Memory, Phase};
use crate::family::settings::{BACKEND, CLAIM_MODE, Settings};
use crate::family::{Family, Job, Role, SavepointFormat, State, Terms, View, move_to_flink_2};
use crate::gitops::Owner;
use crate::notes::Origin;
use crate::object::{Object, set};
use crate::observe::{Fault, Observation, Until};
use crate::ownership::{Installers, as_manifest};
use crate::report::rules::{error, warning};
use crate::report::{Finding, Rule};
use crate::state::flink2;
use crate::state::rules::NOT_REHEARSED;
use crate::{catalogue, names};

const CANNOT: Rule = error("cannot-roll-out", "Remove the cause, then plan again.");
const NOT_BLUE_GREEN: Rule = error(
    "not-for-blue-green",
    "Use --strategy savepoint, or the operator's own blue/green.",
);
const BOTH_RUN: Rule = warning(
    "both-colours-run",
    "Make sure that what reads the job's output can take duplicates.",
);
const SAVEPOINT_CLAIMED: Rule = warning(
    "savepoint-claimed",
    "For an exact way back, leave the claim mode at NO_CLAIM.",
);
const GOES_BACK_IN_TIME: Rule = error(
    "goes-back-in-time",
    "Name a savepoint with --from-savepoint.",
);
const NO_WAY_BACK: Rule = warning(
    "no-way-back",
    "To keep it, first run: kubectl flink savepoint JOB --directory DIR",
);

const INPUT_REPEATED: Rule = warning(
    "input-repeated",
    "Make sure that what reads the job's output can take duplicates.",
);

/// What a user asks for.
#[derive(Clone, Debug)]
pub struct Wish {
    /// The job's manifest, under the name that users know it by.
    pub manifest: Value,
    /// How to get there.
    pub strategy: Strategy,
    /// Whether to hold before the old colour is retired.
    pub pauses: bool,
    /// Which state the job is to have.
    pub state: WishedState,
}

/// Which state a changed job is to have.
#[derive(Clone, Debug)]
pub enum WishedState {
    /// Its own, for which it must run.
    Running,
    /// Its newest. For a job that has none, this savepoint is offered.
    Newest(Option<Earlier>),
    /// That of the savepoint which the user has named.
    Named(String),
}

/// The finding for a job that is down, and can only go back in time.
pub(crate) fn goes_back_in_time(
    seen: &Observation,
    earlier: Option<&Earlier>,
    job: &Job,
) -> Finding {
    let mut finding = Finding::new(
        &GOES_BACK_IN_TIME,
        "the job is down, and can take no savepoint",
    );
    match earlier {
        Some(earlier) => finding.fix = earlier.advice(seen.now),
        None => finding.message += "; that rollout took no savepoint either",
    }
    let is_another = |path: &&String| earlier.is_none_or(|earlier| earlier.path != **path);
    if let Some(path) = job.last_savepoint.as_ref().filter(is_another) {
        finding.message += &format!("; its status names {path}");
    }
    finding
}

/// The manifest that has `job` run with the spec that it has in `live`.
pub fn own_manifest(job: &Job, live: &Value) -> Value {
    let change = Change::new(
        job.kind.family(),
        job.address.clone(),
        live.clone(),
        Value::Null,
    );
    let mut manifest = change.earlier(&Installers::with_owner_of(live, "spec"));
    change.family.behaviour().set_running(&mut manifest);
    manifest
}

/// Whether a job's new object asks not to be rehearsed.
pub fn is_opted_out(new: &Value) -> bool {
    new.annotation(names::REHEARSE) == "false"
}

/// Whether `object` is of a kind that a rollout changes.
pub fn can_change(object: &Value) -> bool {
    let is_parent = |family: Family| {
        family
            .table()
            .parent_kind
            .as_ref()
            .is_some_and(|parent| parent.name == object.kind())
    };
    crate::family::Kind::of(object.group(), object.kind()).is_some()
        || Family::of_group(object.group()).is_some_and(is_parent)
}

/// The object that stands for the job which users know by the name in `address`.
pub fn live_colour<'a>(seen: &'a Observation, address: &Address) -> Until<Option<&'a Value>> {
    // A colour's own name means its job too.
    let of_job = seen
        .object(address)?
        .map(|named| named.annotation(names::JOB));
    let name = of_job
        .filter(|name| !name.is_empty())
        .unwrap_or(&address.name);
    let own = seen.object(&address.clone().named(name))?;
    let other = seen.object(&address.clone().named(&other_colour(name, name)))?;
    let other = other.filter(|other| other.annotation(names::JOB) == name);
    let is_live = |colour: &&Value| colour.annotation(names::RETIRED).is_empty();
    // A retired colour whose successor is gone is all that there is.
    Ok(own
        .filter(is_live)
        .or(other.filter(is_live))
        .or(own)
        .or(other))
}

/// The children of the parent at `address`.
pub(crate) fn children(seen: &Observation, family: Family, address: &Address) -> Until<Vec<Job>> {
    let table = family.table();
    let Some(parent) = &table.parent_kind else {
        return Ok(Vec::new());
    };
    let listed = seen.list(
        &address.sibling(table.job_kinds[0].plural, ""),
        parent.child_label,
    )?;
    let jobs = listed.iter().filter_map(Job::of);
    Ok(jobs
        .filter(|job| job.parent.as_ref() == Some(&address.name))
        .collect())
}

/// Plans `wish` for `live`, which is at `address`. `job` is its job with its effective settings, or
/// `None` for a parent.
pub fn plan(
    seen: &Observation,
    terms: &Terms,
    address: &Address,
    live: &Value,
    job: Option<&Job>,
    wish: &Wish,
) -> Until<Plan> {
    let family = Family::of_group(live.group())
        .ok_or_else(|| Fault::input(format!("{} is not a Flink job", live.title())))?;
    let mut target = wish.manifest.clone();
    set(&mut target, &["metadata", "name"], live.name());
    let installers = Installers::with_owner_of(live, "spec");
    let mut change = Change::new(
        family,
        address.clone().named(live.name()),
        live.clone(),
        target,
    );
    let new = change.admitted_over(seen, &installers, live)?;
    change.admitted = new["spec"].clone();
    let mut draft = Draft {
        seen,
        change,
        new,
        findings: Vec::new(),
    };
    let (jobs, steps) = match job {
        Some(job) => {
            let mut job = job.clone();
            let mut steps = draft.of_job(terms, &mut job, wish)?;
            // The rehearsal of a job that opts out starts no pod, but holds back a move to Flink 2.
            let is_one_way = job.stateful && move_to_flink_2(live, &draft.new).is_some();
            if steps.contains(&Step::Prove) && (is_one_way || !is_opted_out(&draft.new)) {
                steps.insert(0, Step::Rehearse);
            }
            (vec![job], steps)
        }
        None => (children(seen, family, address)?, draft.of_parent(wish)),
    };
    Ok(Plan::of_change(
        Mode::Job,
        draft.change,
        installers,
        jobs,
        draft.findings,
        steps,
    ))
}

/// Plans to create the job of `manifest`, whose object is gone, from `savepoint`.
pub fn plan_creation(
    seen: &Observation,
    job: Job,
    manifest: &Value,
    savepoint: &str,
) -> Until<Plan> {
    let mut change = Change::new(
        job.kind.family(),
        job.address.clone(),
        manifest.clone(),
        manifest.clone(),
    );
    change.admitted = change.admitted(seen, None, manifest.clone())??["spec"].take();
    change.is_gone = true;
    let mut draft = Draft {
        seen,
        change,
        new: manifest.clone(),
        findings: Vec::new(),
    };
    let cause =
        "not checked: the job has no object, so nothing shows that this state fits it or its Flink";
    draft.findings.push(Finding {
        fix: "Look at the state with kubectl flink inspect.".to_owned(),
        ..Finding::new(&NOT_REHEARSED, cause)
    });
    let steps = draft.rewind(savepoint, false);
    Ok(Plan::of_change(
        Mode::Job,
        draft.change,
        Installers::usual(),
        vec![job],
        draft.findings,
        steps,
    ))
}

struct Draft<'a> {
    seen: &'a Observation,
    change: Change,
    /// The object as the API server would store it.
    new: Value,
    findings: Vec<Finding>,
}

impl Draft<'_> {
    fn refuse(&mut self, cause: impl Into<String>) {
        self.findings.push(Finding::new(&CANNOT, cause));
    }

    fn changes_nothing(&self) -> bool {
        as_manifest(self.new.clone()) == as_manifest(self.change.live.clone())
    }

    fn of_parent(&mut self, wish: &Wish) -> Vec<Step> {
        let (family, live) = (self.change.family.behaviour(), &self.change.live);
        let spec = self.change.parent_spec().unwrap_or_default();
        let child = json!({"spec": live.at(spec)});
        self.change.edit = family.classify(&View::new(&child), self.new.at(spec));
        self.change.strategy = Strategy::BlueGreen;
        let keeps_spec = self.new["spec"] == live["spec"];
        let has_given_up = keeps_spec && family.has_given_up(live);
        self.guard(&Settings::NONE);
        if has_given_up {
            self.refuse(
                "the operator has tried this spec and given up; change it, or its restartNonce",
            );
        }
        if wish.pauses || matches!(wish.state, WishedState::Named(_)) {
            self.refuse(
                "its operator makes the transition, and neither holds nor takes another savepoint",
            );
        }
        match (self.changes_nothing(), keeps_spec) {
            (true, _) => Vec::new(),
            (false, true) => vec![Step::Patch],
            (false, false) => vec![Step::Patch, Step::Follow],
        }
    }

    fn of_job(&mut self, terms: &Terms, job: &mut Job, wish: &Wish) -> Until<Vec<Step>> {
        let live = self.change.live.clone();
        let family = self.change.family.behaviour();
        self.change.edit = family.classify(&View::over(&live, &job.settings), &self.new["spec"]);
        if View::over(&self.new, &job.settings).config(&BACKEND) != job.settings.get(&BACKEND) {
            job.savepoint_format
                .get_or_insert(SavepointFormat::Canonical);
        }
        let is_named = matches!(wish.state, WishedState::Named(_));
        if !self.change.edit.restarts() && !is_named {
            self.guard(&job.settings);
            return Ok(Vec::from_iter(
                (!self.changes_nothing()).then_some(Step::Patch),
            ));
        }
        if job.role == Role::SessionCluster {
            self.refuse("it is a session cluster, not a job");
        }
        if job.parent.is_some() {
            self.refuse("another object owns it; roll that out");
        }
        for obstacle in family.obstacles(&live, &self.new, &self.change.edit) {
            self.refuse(obstacle);
        }
        let mut memory = Memory::default();
        let look = Look::new(self.seen, terms, &mut memory, job, &live)?;
        // An operator may call a job running that Flink keeps restarting.
        let runs = job.state == State::Running && look.runs()?;
        let must_run = matches!(wish.state, WishedState::Running);
        let earlier = match &wish.state {
            WishedState::Named(path) => {
                let has_state = runs && job.stateful;
                if has_state && !job.can_savepoint {
                    let cause =
                        "the job has no savepoint directory, so its present state is not kept";
                    self.findings.push(Finding::new(&NO_WAY_BACK, cause));
                }
                return Ok(self.rewind(path, has_state && job.can_savepoint));
            }
            WishedState::Newest(earlier) => earlier.as_ref(),
            WishedState::Running => None,
        };
        let is_stopped =
            !must_run && job.state == State::Stopped && matches!(look.phase()?, Phase::Stopped(_));
        if !runs && !is_stopped && !must_run {
            return Ok(self.down(job, earlier));
        }
        self.check_restart(job, is_stopped);
        // No savepoint of the job as it is now would do, but that from before the rollout may.
        let is_one_way = self
            .findings
            .iter()
            .any(|finding| finding.is(&catalogue::FLINK_VERSION_LOWERED));
        if let Some(earlier) = earlier.filter(|_| is_one_way) {
            let finding = Finding::new(
                &GOES_BACK_IN_TIME,
                "only state from before that rollout fits the earlier Flink",
            );
            self.findings.push(Finding {
                fix: earlier.advice(self.seen.now),
                ..finding
            });
        }
        match wish.strategy {
            Strategy::BlueGreen if !is_stopped => self.blue_green(job, wish.pauses),
            _ => Ok(self.by_savepoint(job, is_stopped)),
        }
    }

    fn check_restart(&mut self, job: &Job, may_be_stopped: bool) {
        self.guard(&job.settings);
        if job.stateful && move_to_flink_2(&self.change.live, &self.new).is_some() {
            self.findings.push(flink2::one_way(None));
        }
        match &job.state {
            State::Running if job.stateful && !job.can_savepoint => {
                self.refuse("it has state and no savepoint directory")
            }
            State::Running => {}
            State::Stopped if may_be_stopped => {}
            State::Stopped | State::New => self.refuse(
                "a rollout is from one running spec to another; use resume or kubectl apply",
            ),
            State::Unhealthy(how) => self.refuse(format!("it is not healthy: {how}")),
        }
        if let Some(obstacle) = &job.no_restart {
            self.refuse(obstacle);
        }
    }

    fn down(&mut self, job: &Job, earlier: Option<&Earlier>) -> Vec<Step> {
        // A colour that was retired while it was down has been made stateless for that.
        if job.stateful || job.reread(&self.new).is_some_and(|new| new.stateful) {
            self.findings
                .push(goes_back_in_time(self.seen, earlier, job));
            return Vec::new();
        }
        self.change.rewind = Some(Rewind {
            origin: Origin::Stateless,
            is_named: true,
        });
        vec![Step::Rewind, Step::Prove]
    }

    /// The guard's findings are about carrying the present state over, which this does not do.
    fn rewind(&mut self, savepoint: &str, stops_first: bool) -> Vec<Step> {
        let loss = "all state since that savepoint is dropped, and sinks will see records again";
        self.findings.push(Finding::new(&INPUT_REPEATED, loss));
        self.change.rewind = Some(Rewind {
            origin: Origin::Savepoint(savepoint.to_owned()),
            is_named: true,
        });
        let stop = stops_first.then(|| Step::Stop { jobs: vec![0] });
        stop.into_iter()
            .chain([Step::Rewind, Step::Prove])
            .collect()
    }

    fn by_savepoint(&mut self, job: &Job, is_stopped: bool) -> Vec<Step> {
        let mut steps = Vec::new();
        let claims =
            job.stateful && View::over(&self.new, &job.settings).config_is(&CLAIM_MODE, "claim");
        if claims && !is_stopped {
            let risk = "the new job deletes the savepoint that it starts from";
            let message =
                format!("{risk}, so the way back is from a spare one, taken just before the stop");
            self.findings
                .push(Finding::new(&SAVEPOINT_CLAIMED, message));
            steps.push(Step::Savepoint { jobs: vec![0] });
        }
        steps.extend([Step::Stop { jobs: vec![0] }, Step::Swap, Step::Prove]);
        steps
    }

    fn blue_green(&mut self, job: &Job, pauses: bool) -> Until<Vec<Step>> {
        let (live, address) = (&self.change.live, self.change.other());
        let mut obstacles = self.change.family.behaviour().against_colours(
            self.seen,
            job,
            [live, &self.new],
            &address.name,
        )?;
        if is_applied_by_a_tool(live) {
            obstacles.push(
                "Helm, Argo CD or Flux applies this job, and would start the retired colour again"
                    .to_owned(),
            );
        }
        let other = self.seen.object(&address)?;
        if other.is_some_and(|other| other.annotation(names::RETIRED) != live.name()) {
            obstacles.push(format!(
                "another job has the other colour's name, {}",
                address.name
            ));
        }
        self.findings.extend(
            obstacles
                .into_iter()
                .map(|cause| Finding::new(&NOT_BLUE_GREEN, cause)),
        );
        self.findings.push(Finding::new(
            &BOTH_RUN,
            "both colours process the same input until the old one is retired",
        ));
        self.change.strategy = Strategy::BlueGreen;
        self.change.other_uid = other.map(|other| other.uid().to_owned());
        let steps = [
            other.map(|_| Step::Clear),
            job.stateful.then(|| Step::Savepoint { jobs: vec![0] }),
            Some(Step::Start),
            Some(Step::Prove),
            pauses.then_some(Step::Hold),
            Some(Step::Retire),
        ];
        Ok(steps.into_iter().flatten().collect())
    }
}

fn is_applied_by_a_tool(live: &Value) -> bool {
    !live.annotation("meta.helm.sh/release-name").is_empty()
        || !live.annotation("argocd.argoproj.io/tracking-id").is_empty()
        || !live.label("argocd.argoproj.io/instance").is_empty()
        || Owner::of(live).is_some_and(|owner| owner.kind != "Application")
}
