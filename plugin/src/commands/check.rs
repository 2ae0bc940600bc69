//! `kubectl flink check`.

use std::path::{Path, PathBuf};

use flink_engine::address::Address;
use flink_engine::crd::{Crd, is_crd};
use flink_engine::family;
use flink_engine::family::{Job, Move, Operator, Release, Side, link_session_jobs};
use flink_engine::manifest::Manifest;
use flink_engine::object::set;
use flink_engine::report::{Finding, Report, WayBack, rules};
use flink_engine::verdict::{Means, wire};

use crate::args::{Judging, Output};
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::planner::assess::{Request, assess};
use crate::{input, planner, render};

#[derive(clap::Args)]
pub struct Args {
    /// The release as it is: a file, a folder or -
    #[arg(requires = "new", required_unless_present = "filename")]
    old: Option<PathBuf>,
    /// The release as it will be
    new: Option<PathBuf>,
    /// The release as it will be, to judge against the cluster
    #[arg(short, long, value_name = "PATH", conflicts_with_all = ["old", "objects"])]
    filename: Vec<PathBuf>,
    /// Objects to judge too; a folder is read with its subfolders
    #[arg(long, value_name = "PATH")]
    objects: Vec<PathBuf>,
    /// Changes nothing: a CRD holds for all namespaces
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    pub output: Output,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit> {
    let waivers = input::waivers(args.judging.waivers.as_deref())?;
    let Checked {
        findings,
        way_back,
        moves,
        judged,
    } = match args.old.as_deref().zip(args.new.as_deref()) {
        Some((old, new)) => between_files(old, new, &args)?,
        None => {
            let request = Request::new(
                input::release(&args.filename, args.judging.recursive)?,
                &args.judging,
            )?;
            let api = connection.connect().await?;
            let mut assessment = assess(&api, &request).await?;
            let verb = |live: &Option<_>| if live.is_some() { "update" } else { "create" };
            let rights: Vec<(_, Address)> = assessment
                .writes
                .iter()
                .map(|write| (verb(&write.live), write.address.clone()))
                .collect();
            assessment
                .findings
                .extend(planner::lacking_rights(&api, &rights).await?);
            planner::settle_refusals(&api, &mut assessment).await?;
            Checked {
                findings: assessment.findings,
                way_back: assessment.way_back,
                moves: assessment.moves,
                judged: Some(assessment.judged),
            }
        }
    };
    let report = Report {
        judged_objects: judged,
        ..Report::new(findings, way_back, &waivers)
    };
    render::report::print(args.output.format, &report, &moves);
    Ok(Exit::done_if(report.safe))
}

struct Checked {
    findings: Vec<Finding>,
    way_back: WayBack,
    moves: Vec<Move>,
    /// How many objects.
    judged: Option<usize>,
}

struct Loaded {
    manifests: Vec<Manifest>,
    crds: Vec<Crd>,
}

impl Loaded {
    fn from(path: &Path, recursive: bool) -> Result<Self> {
        let manifests = input::release(&[path.to_owned()], recursive)?;
        Ok(Self {
            crds: input::crds(&manifests)?,
            manifests,
        })
    }

    fn side(&self, stated: Option<Release>) -> Side<'_> {
        let objects: Vec<_> = self
            .manifests
            .iter()
            .map(|it| &it.object)
            .filter(|it| !is_crd(it))
            .collect();
        Side {
            crds: self.crds.iter().collect(),
            operators: objects.iter().copied().filter_map(Operator::of).collect(),
            objects,
            stated,
        }
    }
}

fn between_files(old_path: &Path, new_path: &Path, args: &Args) -> Result<Checked> {
    let judging = &args.judging;
    if [old_path, new_path]
        .into_iter()
        .chain(args.objects.iter().map(PathBuf::as_path))
        .filter(|it| *it == Path::new("-"))
        .count()
        > 1
    {
        return Err(Failure::cannot(
            "standard input can be read only once",
            "Put the others in files.",
        ));
    }
    let (old, new) = std::thread::scope(|scope| {
        let old = scope.spawn(|| Loaded::from(old_path, judging.recursive));
        let new = Loaded::from(new_path, judging.recursive);
        (
            old.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            new,
        )
    });
    let (old, new) = (old?, new?);
    let conversions = input::rules_for(judging.rules.as_deref(), &new.crds)?;
    if !old
        .crds
        .iter()
        .any(|old| new.crds.iter().any(|new| new.name == old.name))
    {
        let message = format!(
            "{} and {} have no CRD in common",
            old_path.display(),
            new_path.display()
        );
        return Err(Failure::cannot(
            message,
            "Give the CRDs of both releases. Pass -R to read subfolders, such as a chart's crds/.",
        ));
    }
    let mut objects = (!args.objects.is_empty())
        .then(|| input::dumps(&args.objects))
        .transpose()?;
    if objects.as_ref().is_some_and(|all| {
        !all.is_empty()
            && !all
                .iter()
                .any(|it| old.crds.iter().any(|crd| crd.describes(&it.object)))
    }) {
        return Err(Failure::cannot(
            "none of the objects belongs to these CRDs",
            "Check the path of --objects.",
        ));
    }
    let mut jobs: Option<Vec<_>> = objects
        .as_ref()
        .map(|all| all.iter().filter_map(|it| Job::of(&it.object)).collect());
    jobs.iter_mut().for_each(|jobs| link_session_jobs(jobs));

    let (mut findings, mut way_back, mut judged) = (Vec::new(), WayBack::of(&[]), None);
    for was in &old.crds {
        let Some(is) = new.crds.iter().find(|crd| crd.name == was.name) else {
            findings.push(
                Finding::new(&rules::CRD_DROPPED, "is not in the new release").about(&was.name),
            );
            continue;
        };
        let own = objects.as_mut().map(|all| {
            let own = all.extract_if(.., |it| was.describes(&it.object)).map(
                |Manifest { mut object, .. }| {
                    if let Some(version) = judging
                        .flink_version
                        .as_deref()
                        .filter(|_| family::lacks_flink_version(&object, is))
                    {
                        set(&mut object, &["spec", "flinkVersion"], version);
                    }
                    object
                },
            );
            own.collect()
        });
        let answer = wire::answer(
            was,
            is,
            &conversions,
            Means {
                with_operator: true,
                relabels: false,
            },
            own,
            false,
        );
        findings.extend(answer.report.findings);
        way_back.join(answer.report.rollback);
        judged = answer
            .report
            .judged_objects
            .map(|count| count + judged.unwrap_or(0));
    }
    let (before, target) = (old.side(judging.from_release), new.side(judging.to_release));
    let moves: Vec<_> = Move::all(&before, &target);
    let after = Side {
        operators: target.operators.clone(),
        ..before.overlaid(&target)
    };
    findings.extend(
        moves
            .iter()
            .flat_map(|change| change.findings(&before, &after, jobs.as_deref())),
    );
    Ok(Checked {
        findings,
        way_back,
        moves,
        judged,
    })
}
