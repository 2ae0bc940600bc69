//! The plan for changing one running job.

mod rewind;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::rewind::Earlier;
use crate::address::Address;
use crate::convert::stash::STATUS_STASH;
use crate::family::apache::{View, keys};
use crate::family::edit::Edit;
use crate::family::flinkcluster::control::CONTROL;
use crate::family::settings::{BACKEND, CLAIM_MODE, flatten};
use crate::family::{Job, Kind, Role, SavepointFormat, State, Ticket};
use crate::gitops::Owner;
use crate::guard::{self, Request, catalogue};
use crate::names;
use crate::object::{Object, remove, set};
use crate::plan::{Installers, as_manifest};
use crate::report::rules::{error, warning};
use crate::report::{Finding, Rule, Severity};
use crate::rules::Rules;

const CANNOT: Rule = error("cannot-roll-out", "Remove the cause, then plan again.");
const NOT_BLUE_GREEN: Rule = error(
    "not-for-blue-green",
    "Use --strategy savepoint, or a FlinkBlueGreenDeployment.",
);
const BOTH_RUN: Rule = warning(
    "both-colours-run",
    "Make sure that what reads the job's output can take duplicates.",
);
const SAVEPOINT_CLAIMED: Rule = warning(
    "savepoint-claimed",
    "For an exact way back, leave the claim mode at NO_CLAIM.",
);
/// The suffix of the colour that doesn't have the job's own name.
const OTHER_COLOUR: &str = "-green";
const MAX_NAME: usize = 45;

/// How a job gets from one spec to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Stop with a savepoint, and start the new spec from it.
    Savepoint,
    /// Start the new spec beside the old one, and retire that once the new one is well.
    BlueGreen,
}

/// One step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Write the new spec over the running job.
    Patch,
    /// Stop the job with a savepoint.
    Stop,
    /// Write the new spec and start it from that savepoint.
    Swap,
    /// Delete the colour that an earlier rollout retired.
    Clear,
    /// Take a savepoint of the running job.
    Save,
    /// Create the other colour from it.
    Start,
    /// Start the retired colour again, from where it was stopped.
    Revive,
    /// Start the earlier spec again, from the savepoint that the user has named.
    Rewind,
    /// Wait until the new job has restored, checkpointed and stayed up.
    Prove,
    /// Wait for `promote` or `abort`.
    Hold,
    /// Stop the old colour. From here there is no way back but `undo`.
    Retire,
}

impl std::fmt::Display for Step {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Patch => "write the new spec; the job keeps running",
            Self::Stop => "stop the job with a savepoint",
            Self::Swap => "start the new spec from that savepoint",
            Self::Clear => "delete the colour that an earlier rollout retired",
            Self::Save => "take a savepoint; the job keeps running",
            Self::Start => "start the other colour from that savepoint",
            Self::Revive => "start the retired colour again, from where it was stopped",
            Self::Rewind => "start the earlier spec from the savepoint that you named",
            Self::Prove => "wait until it has restored, checkpointed and stayed up",
            Self::Hold => "hold, for kubectl flink rollout promote or abort",
            Self::Retire => "suspend the old colour (the point of no return)",
        })
    }
}

/// A change of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// The name that users know the job by.
    pub name: String,
    /// The job as it was surveyed.
    pub job: Job,
    /// Its object then.
    pub live: Value,
    /// The new manifest, under the name of `live`.
    pub target: Value,
    /// Whose fields it replaces.
    pub installers: Installers,
    /// What differs.
    pub edit: Edit,
    /// The same with values, as a diff in which credentials are masked.
    #[serde(skip)]
    pub diff: String,
    /// How.
    pub strategy: Strategy,
    /// For [`Step::Rewind`].
    pub rewind_to: Option<String>,
    /// What stands against it.
    pub findings: Vec<Finding>,
    /// In order. Each can run twice.
    pub steps: Vec<Step>,
}

/// The name of the colour that `current` is not.
pub fn other_colour(name: &str, current: &str) -> String {
    if current == name {
        format!("{name}{OTHER_COLOUR}")
    } else {
        name.to_owned()
    }
}

/// `manifest` made to replace `live`: under its name, and with what our own steps left in it.
pub fn fitted(mut manifest: Value, live: &Value) -> Value {
    set(&mut manifest, &["metadata", "name"], live.name());
    if !live.annotation(names::JOB).is_empty() {
        set(
            &mut manifest,
            &["metadata", "annotations", names::JOB],
            live.annotation(names::JOB),
        );
    }
    // A job that has not checkpointed yet would otherwise lose the savepoint that it starts from.
    let carried: [&[&str]; 2] = [
        &["spec", "job", "initialSavepointPath"],
        &["spec", "job", "podAnnotations", names::RESTORED],
    ];
    for keys in carried.into_iter().filter(|keys| !live.at(keys).is_null()) {
        if manifest.at(keys).is_null() || !live.annotation(names::JOB).is_empty() {
            set(&mut manifest, keys, live.at(keys).clone());
        }
    }
    manifest
}

impl Rollout {
    /// Where the other colour goes.
    pub fn other(&self) -> Address {
        self.job
            .address
            .clone()
            .named(&other_colour(&self.name, &self.job.address.name))
    }

    fn view<'a>(&'a self, object: &'a Value) -> View<'a> {
        View::over(object, &self.job.settings)
    }

    /// The manifest of what ran before. After a rollback by the operator, that is not the object's spec.
    pub fn earlier(&self) -> Value {
        let mut manifest = self.installers.manifest_of(&self.live);
        if let Some(stable) = View::new(&self.live).stable_spec() {
            manifest["spec"] = stable;
        }
        manifest
    }

    /// `manifest` over the job's object as it is now, with nothing left of what its stop overwrote.
    pub fn replacing(&self, manifest: &Value, now: &Value) -> Value {
        let mut object = self.installers.merge(manifest, now);
        // The stop has made us the owner of its fields, so the merge no longer keeps another's value of them.
        let planned = self.installers.merge(manifest, &self.live);
        let overwritten = Ticket::on(now).unwrap_or_default().undo();
        for (part, fields) in overwritten.as_object().into_iter().flatten() {
            for name in fields
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys())
            {
                let keys = ["spec", part.as_str(), name.as_str()];
                match planned.at(&keys) {
                    Value::Null => drop(remove(&mut object, &keys)),
                    value => set(&mut object, &keys, value.clone()),
                }
            }
        }
        object
    }

    /// A new object for `manifest`, with what others than its installers have put on the job's object, `old`.
    pub fn successor(&self, manifest: &Value, old: &Value) -> Value {
        let mut object = as_manifest(self.replacing(manifest, old));
        remove(&mut object, &["metadata", "finalizers"]);
        for key in [
            names::STOPPED,
            names::RETIRED,
            STATUS_STASH,
            CONTROL,
            guard::OVERRIDE,
        ] {
            remove(&mut object, &["metadata", "annotations", key]);
        }
        object
    }

    /// Whether an autoscaler may restart the new job.
    pub fn is_autoscaled(&self) -> bool {
        self.view(&self.target).config_is(&keys::AUTOSCALER, "true")
    }

    /// Whether a spare savepoint stands in for the stop's, once the new job has run.
    pub fn has_spare(&self) -> bool {
        self.strategy == Strategy::Savepoint && self.steps.contains(&Step::Save)
    }

    /// The other colour's object. Its own name gives it its own HA identity.
    pub fn colour(&self, savepoint: Option<&str>) -> Value {
        let mut colour = self.successor(&self.target, &self.live);
        set(&mut colour, &["metadata", "name"], self.other().name);
        set(
            &mut colour,
            &["metadata", "annotations", names::JOB],
            self.name.as_str(),
        );
        set(&mut colour, &["spec", "job", "state"], "running");
        remove(&mut colour, &["spec", "job", "initialSavepointPath"]);
        savepoint
            .into_iter()
            .for_each(|path| set(&mut colour, &["spec", "job", "initialSavepointPath"], path));
        colour
    }

    /// Chooses the steps, and says what stands against them. `claims` are the job's PersistentVolumeClaims,
    /// and `other` is the object that has the other colour's name.
    pub fn lay_out(&mut self, new: &Value, claims: &[Value], other: Option<&Value>, pauses: bool) {
        let is_stopped = matches!(self.job.state, State::Stopped | State::New);
        let stops = new["spec"]["job"]["state"] == "suspended";
        self.findings = self.guarded(new);
        if self.view(new).config(&BACKEND) != self.job.settings.get(&BACKEND) {
            self.job
                .savepoint_format
                .get_or_insert(SavepointFormat::Canonical);
        }
        self.steps = match self.strategy {
            _ if self.edit.class().is_none()
                && crate::plan::as_manifest(new.clone())
                    == crate::plan::as_manifest(self.live.clone()) =>
            {
                Vec::new()
            }
            _ if !self.edit.restarts() => vec![Step::Patch],
            Strategy::Savepoint
                if self.job.stateful && self.view(new).config_is(&CLAIM_MODE, "claim") =>
            {
                self.findings.push(Finding::new(
                    &SAVEPOINT_CLAIMED,
                    "the new job deletes the savepoint that it starts from, so the way back is from a spare one, taken just before the stop",
                ));
                vec![Step::Save, Step::Stop, Step::Swap, Step::Prove]
            }
            Strategy::Savepoint => vec![Step::Stop, Step::Swap, Step::Prove],
            Strategy::BlueGreen => {
                self.findings
                    .extend(self.against_blue_green(new, claims, other));
                let steps = [
                    (other.is_some(), Step::Clear),
                    (self.job.stateful, Step::Save),
                    (true, Step::Start),
                    (true, Step::Prove),
                    (pauses, Step::Hold),
                    (true, Step::Retire),
                ];
                steps
                    .into_iter()
                    .filter(|(is_needed, _)| *is_needed)
                    .map(|(_, step)| step)
                    .collect()
            }
        };
        let is_old_cluster = self.job.kind == Kind::FlinkCluster
            && self.live["spec"]["taskManager"]["deploymentType"].is_null();
        let obstacles = [
            (self.job.role == Role::SessionCluster, "it is a session cluster, not a job".to_owned()),
            (self.job.parent.is_some(), "a FlinkBlueGreenDeployment owns it; roll that out".to_owned()),
            (
                is_stopped || stops,
                "a rollout is from one running spec to another; use suspend, resume or kubectl apply"
                    .to_owned(),
            ),
            (matches!(self.job.state, State::Unhealthy(_)), format!("it is not healthy: {}", self.job.state)),
            (
                self.job.stateful && !self.job.can_savepoint,
                "it has state and no savepoint directory".to_owned(),
            ),
            (
                self.edit.touches(".spec.job.savepointRedeployNonce")
                    && !new["spec"]["job"]["savepointRedeployNonce"].is_null(),
                "a new savepointRedeployNonce asks for other state than the job's own".to_owned(),
            ),
            (
                is_old_cluster,
                "before 0.4.2 the operator may not bring the old spec back with its state".to_owned(),
            ),
            (self.job.no_restart.is_some(), self.job.no_restart.clone().unwrap_or_default()),
        ];
        let found = obstacles
            .into_iter()
            .filter(|(applies, _)| *applies && self.edit.restarts());
        self.findings
            .extend(found.map(|(_, cause)| Finding::new(&CANNOT, cause)));
    }

    /// Whether nothing stands against it.
    pub fn is_safe(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.severity == Severity::Warning)
    }

    /// The guard lets a run's writes pass, so what a rollout can't carry either is refused here.
    fn guarded(&self, new: &Value) -> Vec<Finding> {
        use catalogue::{
            CLAIMS_DELETED, EDIT_REWINDS, SCALE_WITH_CHANGES, STATE_DIR_MOVED,
            STATE_VOLUME_CHANGED, TEMPLATE_FIXED,
        };
        let request = Request {
            operation: "UPDATE".to_owned(),
            old_object: self.live.clone(),
            object: new.clone(),
            ..Request::default()
        };
        let is_carried = |finding: &Finding| {
            [
                &STATE_DIR_MOVED,
                &TEMPLATE_FIXED,
                &CLAIMS_DELETED,
                &EDIT_REWINDS,
                &SCALE_WITH_CHANGES,
            ]
            .iter()
            .any(|rule| finding.is(rule))
                || (finding.is(&STATE_VOLUME_CHANGED) && !finding.message.contains("savepoints"))
        };
        let mut findings = guard::review(&request, &Rules::default(), &[], &self.job.settings);
        findings.retain(|finding| {
            !is_carried(finding) && !request.overrides().contains(&finding.rule.as_str())
        });
        findings
    }

    fn against_blue_green(
        &self,
        new: &Value,
        claims: &[Value],
        other: Option<&Value>,
    ) -> Vec<Finding> {
        let live = &self.live;
        let is_applied = !live.annotation("meta.helm.sh/release-name").is_empty()
            || !live.annotation("argocd.argoproj.io/tracking-id").is_empty()
            || !live.label("argocd.argoproj.io/instance").is_empty()
            || Owner::of(live).is_some_and(|owner| owner.kind != "Application");
        let transaction = transactional_ids(live)
            .into_iter()
            .find(|id| transactional_ids(new).contains(id));
        let is_single_writer = |claim: &&Value| {
            claim
                .texts(&["spec", "accessModes"])
                .iter()
                .all(|mode| mode.starts_with("ReadWriteOnce"))
        };
        let shared = claims
            .iter()
            .filter(is_single_writer)
            .find(|claim| claim_names(new).contains(&claim.name()));
        let is_taken = other.is_some_and(|it| it.annotation(names::RETIRED) != live.name());
        let obstacles = [
            (self.job.kind != Kind::FlinkDeployment)
                .then(|| "only a FlinkDeployment can run in two colours".to_owned()),
            is_applied.then(|| {
                "Helm, Argo CD or Flux applies this job, and would start the retired colour again".to_owned()
            }),
            transaction.map(|(key, _)| {
                format!("both colours would use the same {key}, and abort each other's transactions")
            }),
            shared.map(|claim| {
                format!("both colours would need the claim {}, which only one node can write", claim.name())
            }),
            View::new(new)
                .config(&["$internal.pipeline.job-id"])
                .map(|_| "both colours would have the same job ID and checkpoint directory".to_owned()),
            (self.job.rescaled_to.is_some() && !self.edit.touches(".spec.flinkConfiguration.pipeline.jobvertex-parallelism-overrides")).then(|| {
                "the autoscaler has rescaled this job, and the other colour would start at the parallelism of its spec".to_owned()
            }),
(self.other().name.len() > MAX_NAME)
                .then(|| format!("the other colour's name would be over {MAX_NAME} characters")),
            is_taken.then(|| format!("another job has the other colour's name, {}", self.other().name)),
        ];
        let refusals = obstacles
            .into_iter()
            .flatten()
            .map(|cause| Finding::new(&NOT_BLUE_GREEN, cause));
        refusals
            .chain([Finding::new(
                &BOTH_RUN,
                "both colours process the same input until the old one is retired",
            )])
            .collect()
    }
}

fn pods(job: &Value) -> impl Iterator<Item = &Value> {
    [
        &job["spec"],
        &job["spec"]["jobManager"],
        &job["spec"]["taskManager"],
    ]
    .into_iter()
    .map(|part| &part["podTemplate"]["spec"])
}

/// The PersistentVolumeClaims that a FlinkDeployment writes.
pub fn claim_names(job: &Value) -> Vec<&str> {
    let claims = pods(job)
        .flat_map(|pod| pod.list(&["volumes"]))
        .map(|volume| &volume["persistentVolumeClaim"]);
    claims
        .filter(|claim| claim["readOnly"] != true)
        .filter_map(|claim| claim["claimName"].as_str())
        .collect()
}

/// Settings, arguments and variables that look like a sink's transactional ID, with their values.
fn transactional_ids(job: &Value) -> Vec<(String, String)> {
    let arguments = job.texts(&["spec", "job", "args"]);
    let arguments = arguments.iter().enumerate().map(|(index, word)| {
        word.split_once('=')
            .unwrap_or((word, arguments.get(index + 1).unwrap_or(&"")))
    });
    let variables = pods(job)
        .flat_map(|pod| pod.list(&["containers"]))
        .flat_map(|container| container.list(&["env"]));
    let variables = variables.map(|it| {
        (
            it.text(&["name"]).to_owned(),
            it.get("valueFrom").unwrap_or(&it["value"]).to_string(),
        )
    });
    let all = flatten(&job["spec"]["flinkConfiguration"])
        .into_iter()
        .chain(arguments.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .chain(variables);
    all.filter(|(key, _)| {
        key.len() < 100
            && key
                .to_lowercase()
                .replace(['-', '_', '.'], "")
                .contains("transactionalid")
    })
    .collect()
}
