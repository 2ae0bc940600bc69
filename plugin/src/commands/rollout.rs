//! `kubectl flink rollout`, with `promote`, `abort` and `undo`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flink_api::Api;
use flink_engine::address::Address;
use flink_engine::family::Kind as JobKind;
use flink_engine::family::apache::View;
use flink_engine::family::edit::{Class, Edit};
use flink_engine::family::flinkcluster::control as cluster;
use flink_engine::names;
use flink_engine::object::{Object, digest, remove, set};
use flink_engine::plan::{Installers, as_manifest, diff};
use flink_engine::rollout::{Rollout, Strategy, claim_names, fitted, other_colour};
use serde_json::{Value, json};

use super::execute::{check_unmoved, unfinished};
use super::native;
use crate::args::{Format, Pace, Running};
use crate::cluster::discovery::Discovery;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::jobs::find::{JobName, Scope};
use crate::journal::{self, Head, Journal, Kind, State};
use crate::render::report::line;
use crate::run::rollout::{Cause, Roller};
use crate::ui::output;
use crate::{input, render, run, ui};

pub const CORRECT_IT: &str = "Correct the manifest; nothing was written.";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The job's new manifest
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Option<PathBuf>,
    /// How to get there
    #[arg(long, default_value = "savepoint", value_parser = PossibleValuesParser::new(["savepoint", "blue-green"]).map(|it| if it == "savepoint" { Strategy::Savepoint } else { Strategy::BlueGreen }))]
    strategy: Strategy,
    /// Hold before the old colour is retired
    #[arg(long)]
    pause: bool,
    #[command(flatten)]
    running: Running,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Finish a rollout that is held or was interrupted
    #[command(after_help = "Example:\n  kubectl flink rollout promote orders")]
    Promote(OfJob),
    /// End such a rollout with the old spec running
    #[command(after_help = "Example:\n  kubectl flink rollout abort orders")]
    Abort(Back),
    /// Go back to the spec before the last rollout
    #[command(after_help = "Example:\n  kubectl flink rollout undo orders")]
    Undo(Back),
}

#[derive(clap::Args)]
struct OfJob {
    /// The job's name
    job: String,
    #[command(flatten)]
    running: Running,
}

#[derive(clap::Args)]
struct Back {
    #[command(flatten)]
    of: OfJob,
    /// For a job that is down: the savepoint to start from, giving up all later state
    #[arg(long, value_name = "URI")]
    from_savepoint: Option<String>,
}

impl Action {
    fn of(&self) -> &OfJob {
        match self {
            Self::Promote(of) | Self::Abort(Back { of, .. }) | Self::Undo(Back { of, .. }) => of,
        }
    }
}

/// Which way an open rollout is to go.
#[derive(Clone, Copy, PartialEq)]
enum Way<'a> {
    /// On, up to a hold.
    Resume,
    /// On, past a hold.
    Promote,
    /// Back, from this savepoint if the job can't take one.
    Abort(Option<&'a str>),
}

impl Args {
    pub fn running(&self) -> &Running {
        self.action
            .as_ref()
            .map_or(&self.running, |action| &action.of().running)
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    if args.pause && args.strategy != Strategy::BlueGreen {
        return Err(Failure::cannot(
            "only a blue/green rollout has a moment at which both jobs run",
            "Pass --strategy blue-green, or leave --pause out.",
        ));
    }
    let manifests = args
        .filename
        .as_ref()
        .map(|file| input::release(std::slice::from_ref(file), false))
        .transpose()?;
    let api = connection.connect().await?;
    let heads = journal::heads(&api).await?;
    let Some(action) = &args.action else {
        let Ok([manifest]) = <[_; 1]>::try_from(manifests.unwrap_or_default()) else {
            return Err(Failure::cannot(
                "a rollout changes one job, but the file holds several objects",
                "Apply the others with kubectl.",
            ));
        };
        let own = manifest.object.namespace();
        if let Some(asked) = connection
            .namespace()
            .filter(|it| !own.is_empty() && *it != own)
        {
            let message = format!("{} is in the namespace {own}, not {asked}", manifest.origin);
            return Err(Failure::cannot(
                message,
                "Leave -n out, or change the manifest.",
            ));
        }
        return start(&api, as_manifest(manifest.object), &args, &heads).await;
    };
    let of = action.of();
    let asked = JobName::from(of.job.as_str());
    let subject = format!(
        "{}/{}",
        asked.namespace.unwrap_or(api.default_namespace()),
        asked.name
    );
    let last = |wanted: fn(&Head) -> bool| {
        heads
            .iter()
            .rfind(|head| head.subject == subject && wanted(head))
    };
    match (action, last(|head| head.state.is_open())) {
        (Action::Undo(_), Some(open)) => Err(unfinished(open)),
        (Action::Undo(back), None) => {
            let nothing = || {
                Failure::cannot(
                    format!("no finished rollout of {subject} is recorded"),
                    "See kubectl flink history.",
                )
            };
            undo(
                &api,
                last(|head| head.state == State::Done).ok_or_else(nothing)?,
                back,
                &heads,
            )
            .await
        }
        (Action::Abort(back), Some(open)) => {
            go_on(
                &api,
                open,
                &of.running,
                Way::Abort(back.from_savepoint.as_deref()),
            )
            .await
        }
        (Action::Promote(_), Some(open)) => go_on(&api, open, &of.running, Way::Promote).await,
        (_, None) => Err(
            Failure::failed(format!("no rollout of {subject} is under way"))
                .next("See kubectl flink history."),
        ),
    }
}

/// How the spec of `job` changes.
pub fn spec_diff(job: &Value, specs: [&Value; 2]) -> String {
    let [before, after] = specs
        .map(|spec| json!({"apiVersion": job["apiVersion"], "kind": job["kind"], "spec": spec}));
    diff(&before, &after, ui::secrets())
}

/// Says what kind of change `edit` is, and which fields make it so.
pub fn describe(title: &str, (edit, diff): (&Edit, &str), format: Format) -> String {
    let class = match edit.class() {
        None => "nothing to do for the operator",
        Some(Class::Patch) => "patch in place; no restart, no savepoint",
        Some(Class::Scale) => "scale in place",
        Some(Class::Transition | Class::Redeploy) => "a transition",
    };
    let fields = edit
        .0
        .iter()
        .map(|(path, class)| line(format, &format!("  {path} ({})", journal::word(class))));
    line(format, &format!("{title}: {class}"))
        + &fields.collect::<String>()
        + &render::diff::render(format, diff)
        + "\n"
}

async fn start(api: &Api, mut manifest: Value, args: &Args, heads: &[Head]) -> Result<Exit> {
    let is_native = manifest.kind() == "FlinkBlueGreenDeployment";
    if !is_native && JobKind::of(manifest.group(), manifest.kind()).is_none() {
        return Err(Failure::cannot(
            format!("{} is not a Flink job", manifest.title()),
            "Give a FlinkDeployment, FlinkSessionJob, FlinkBlueGreenDeployment or FlinkCluster.",
        ));
    }
    let address = Discovery::new(api)
        .place(&mut manifest, &[])
        .await?
        .ok_or_else(|| {
            Failure::cannot(
                format!(
                    "this cluster serves no {} at {}",
                    manifest.kind(),
                    manifest.text(&["apiVersion"])
                ),
                "If the manifest is for another release, update it with kubectl flink convert.",
            )
        })?;
    let asked = digest(&json!([manifest, args.strategy]));
    match heads.iter().rfind(|head| {
        head.state.is_open() && (head.kind != Kind::Rollout || head.subject == manifest.id())
    }) {
        Some(open) if open.request == asked => {
            return go_on(api, open, &args.running, Way::Resume).await;
        }
        Some(open) => return Err(unfinished(open)),
        None => {}
    }
    if let Some(live) = api.get(&address).await?.filter(|_| is_native) {
        return native::follow(api, &address, &manifest, &live, &args.running).await;
    }
    let plan = plan(api, &address, manifest, args.strategy, args.pause).await?;
    launch(api, plan, asked, &args.running, heads).await
}

async fn plan(
    api: &Api,
    address: &Address,
    manifest: Value,
    strategy: Strategy,
    pauses: bool,
) -> Result<Rollout> {
    let name = manifest.name().to_owned();
    let absent = || {
        Failure::cannot(
            format!("there is no {} to change", manifest.title()),
            "Create it with kubectl apply.",
        )
    };
    let colours = [
        api.get(address).await?,
        api.get(&address.clone().named(&other_colour(&name, &name)))
            .await?,
    ];
    let is_live = |it: &&Value| {
        (it.name() == name || it.annotation(names::JOB) == name)
            && it.annotation(names::RETIRED).is_empty()
    };
    let live = colours
        .iter()
        .flatten()
        .find(is_live)
        .ok_or_else(absent)?
        .clone();
    let other = colours.iter().flatten().find(|it| it.name() != live.name());
    let job = Scope::default().one(api, &live).await?;
    let (installers, target) = (
        Installers::with_owner_of(&live, "spec"),
        fitted(manifest, &live),
    );

    // The server's answer has the defaults that the live object got. A change that it refuses in place is tried as a create.
    let (mut new, trying) = (installers.merge(&target, &live), api.dry().strict());
    let invalid = |error| Failure::of_input(error, CORRECT_IT);
    if job.kind == JobKind::FlinkCluster && cluster::needs_new_object(&live, &new) {
        let mut trial = target.clone();
        set(
            &mut trial,
            &["metadata", "name"],
            format!("{name:.20}-trial"),
        );
        new["spec"] = trying.create(&job.address, &trial).await.map_err(invalid)?["spec"].take();
    } else {
        // The start will have the savepoint that the validator wants. For the trial, any path stands in.
        let lacks_savepoint =
            cluster::skips_savepoints(&new) && new["spec"]["job"]["fromSavepoint"].is_null();
        let trial = |live: Option<&Value>| {
            let mut trial = installers.merge(&target, live?);
            if lacks_savepoint {
                set(&mut trial, &["spec", "job", "fromSavepoint"], "file:/trial");
            }
            Some(trial)
        };
        new = trying
            .update(&job.address, trial)
            .await
            .map_err(invalid)?
            .ok_or_else(|| Failure::failed("the job was deleted meanwhile"))?;
        if lacks_savepoint {
            remove(&mut new, &["spec", "job", "fromSavepoint"]);
        }
    }
    let edit = match job.kind {
        JobKind::FlinkCluster => Edit::of_cluster(&live["spec"], &new["spec"]),
        _ => Edit::of_apache(
            &View::over(&live, &job.settings),
            &live["spec"],
            &new["spec"],
        ),
    };
    let mut claims = Vec::new();
    for claim in claim_names(&live) {
        claims.extend(
            api.get(
                &Address::core("persistentvolumeclaims")
                    .within(live.namespace())
                    .named(claim),
            )
            .await?,
        );
    }
    let mut plan = Rollout {
        diff: spec_diff(&live, [&live["spec"], &new["spec"]]),
        name,
        job,
        live,
        target,
        installers,
        edit,
        strategy,
        rewind_to: None,
        findings: Vec::new(),
        steps: Vec::new(),
    };
    plan.lay_out(&new, &claims, other, pauses);
    Ok(plan)
}

/// A healthy job goes back as it came, with its state. One that is down goes back to the state that the user names.
async fn undo(api: &Api, undone: &Head, back: &Back, heads: &[Head]) -> Result<Exit> {
    let earlier: Rollout = journal::plan(api, undone.id).await?;
    let mut manifest = earlier.earlier();
    set(&mut manifest, &["metadata", "name"], earlier.name.as_str());
    let mut plan = plan(
        api,
        &earlier.job.address.clone().named(&earlier.name),
        manifest,
        earlier.strategy,
        false,
    )
    .await?;
    let notes = journal::notes(api, undone.id)
        .await?
        .remove(&0)
        .unwrap_or_default();
    let stop = if earlier.has_spare() {
        notes.saved
    } else {
        notes.stopped
    };
    plan.lay_out_undo(
        stop.and_then(|event| event.as_earlier()).as_ref(),
        back.from_savepoint.as_deref(),
    );
    launch(
        api,
        plan,
        format!("undo-{}", undone.id),
        &back.of.running,
        heads,
    )
    .await
}

async fn launch(
    api: &Api,
    plan: Rollout,
    asked: String,
    args: &Running,
    heads: &[Head],
) -> Result<Exit> {
    let (format, subject) = (
        args.output.format,
        format!("{}/{}", plan.job.address.namespace, plan.name),
    );
    let plan_digest = digest(&json!([
        plan.target,
        plan.job.uid,
        plan.job.generation,
        plan.steps,
        plan.rewind_to
    ]));
    let data = json!({"digest": plan_digest, "safe": plan.is_safe(), "class": plan.edit.class(), "fields": plan.edit, "diff": plan.diff, "findings": plan.findings, "steps": plan.steps});
    let steps = plan.steps.iter().enumerate().filter(|_| plan.is_safe());
    let steps = steps.map(|(index, step)| line(format, &format!("{}. {step}", index + 1)));
    let head = describe(
        &format!("{} {subject}", plan.job.kind),
        (&plan.edit, &plan.diff),
        format,
    ) + &render::findings::render(&plan.findings, format);
    args.show(
        data,
        &(head + &steps.collect::<String>() + &line(format, &format!("Digest: {plan_digest}"))),
    );
    if !plan.is_safe() || plan.steps.is_empty() || args.approval.dry_run.is_some() {
        ui::note("Nothing was written.");
        return Ok(Exit::done_if(plan.is_safe()));
    }
    args.approval.grant(&plan_digest, "Roll it out?")?;
    let title = format!("{} rollout of {subject}", journal::word(plan.strategy));
    let head = Head {
        subject,
        digest: plan_digest,
        steps: plan.steps.len(),
        ..Head::new(Kind::Rollout, title, asked)
    };
    run::locked(api, &args.pace, async |lease| {
        check_unmoved(api, heads).await?;
        carry_out(
            &Journal::begin(lease, head, &plan, &[]).await?,
            &plan,
            &args.pace,
            Cause::Failed,
        )
        .await
    })
    .await
}

async fn go_on(api: &Api, head: &Head, args: &Running, way: Way<'_>) -> Result<Exit> {
    let aborts = matches!(way, Way::Abort(_));
    let plan: Rollout = journal::plan(api, head.id).await?;
    ui::note(&head.standing());
    output::set_result(json!({"run": head.id, "digest": head.digest, "steps": plan.steps}));
    if args.approval.dry_run.is_some() {
        return Ok(Exit::Done);
    }
    args.approval.grant(
        &head.digest,
        if aborts {
            "Abort it?"
        } else {
            "Go on with it?"
        },
    )?;
    run::locked(api, &args.pace, async |lease| {
        let journal = Journal::open(lease, head.id).await?;
        let (roller, head) = (Roller::new(&plan, &journal, &args.pace), journal.head());
        if !head.state.is_open() {
            return Err(Failure::cannot(
                format!("run {} has ended meanwhile", head.id),
                "See how: kubectl flink history",
            ));
        }
        if (aborts || head.state == State::Aborting) && !roller.is_past_return() {
            roller.abort(Cause::Late(if let Way::Abort(named) = way { named } else { None })).await?;
            ui::print(&format!("Run {} is aborted. The old spec runs.\n", head.id));
            return Ok(Exit::done_if(aborts));
        }
        if way != Way::Resume && head.state == State::Waiting {
            // Much may have happened during the hold, so the new colour is proved again.
            run::Steps::perform(&roller, head.step - 1).await.map_err(|it| {
                it.next("Both colours are left as they are. End it with kubectl flink rollout abort.")
            })?;
            journal.update(|head| (head.step, head.state) = (head.step + 1, State::Unfinished)).await?;
        }
        let cause = if roller.has_started_new_spec().await? { Cause::Late(None) } else { Cause::Failed };
        let exit = carry_out(&journal, &plan, &args.pace, cause).await?;
        if aborts {
            return Err(Failure::failed(
                "the rollout was past its point of no return, so it was finished instead",
            )
            .next("To go back: kubectl flink rollout undo"));
        }
        Ok(exit)
    })
    .await
}

/// If a step fails, it goes back for this `cause`.
async fn carry_out(
    journal: &Journal,
    plan: &Rollout,
    pace: &Pace,
    cause: Cause<'_>,
) -> Result<Exit> {
    let (roller, id) = (Roller::new(plan, journal, pace), journal.head().id);
    match run::drive(journal, &roller).await {
        Ok(()) if journal.head().state == State::Waiting => ui::note(&format!(
            "Both colours run. Next: kubectl flink rollout promote {0}, or abort {0}",
            plan.name
        )),
        Ok(()) => {
            let downtime = journal
                .notes(0)
                .downtime()
                .map(|seconds| format!(" The job was down for {seconds:.1} s."))
                .unwrap_or_default();
            ui::note(&format!("Run {id} is done.{downtime}"));
        }
        Err(failure) if failure.is_resumable() || roller.is_past_return() => return Err(failure),
        Err(failure) => {
            journal
                .update(|head| head.error.clone_from(&failure.message))
                .await?;
            ui::report(failure);
            roller.abort(cause).await.map_err(|failure| match journal.head().state.is_open() {
                true => {
                    failure.then("The way back is unfinished. Try it again with kubectl flink rollout abort.")
                }
                false => failure,
            })?;
            return Err(Failure::failed(format!(
                "run {id} failed, and the old spec runs on its state"
            ))
            .next("Remove the cause above, then roll it out again."));
        }
    }
    Ok(Exit::Done)
}
