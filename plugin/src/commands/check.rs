//! `kubectl flink check`.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use flink_engine::address::Address;
use flink_engine::crd::Crd;
use flink_engine::family::{self, Family, Job, Move, Operator, Release, Side, link_session_jobs};
use flink_engine::object::set;
use flink_engine::report::{Finding, Report, Waivers, WayBack, with_objects};
use flink_engine::rules::Rules;
use flink_engine::verdict::wire::Answer;
use flink_engine::verdict::{self, Judge, Means};
use rayon::prelude::*;
use serde_json::Value;

use crate::args::{Judging, Output};
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::input::{PackedCrd, PackedRelease};
use crate::planner::assess::{Request, assess};
use crate::ui::Activity;
use crate::{input, planner, render};

#[derive(clap::Args)]
pub struct Args {
    /// The release as it is: a file, a folder or -
    #[arg(requires = "new", required_unless_present = "filename")]
    old: Option<PathBuf>,
    /// The release as it will be
    new: Option<PathBuf>,
    /// The release as it will be, to judge against the cluster
    #[arg(short, long, value_name = "PATH", conflicts_with_all = ["old", "objects", "stored_versions"])]
    filename: Vec<PathBuf>,
    /// Objects to judge too; a folder is read with its subfolders
    #[arg(long, value_name = "PATH")]
    objects: Vec<PathBuf>,
    /// The versions that objects in etcd may have, besides OLD's storage version
    #[arg(long, value_name = "[CRD=]VERSION", value_delimiter = ',')]
    stored_versions: Vec<String>,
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
    let mut report = Report {
        judged_objects: judged,
        ..Report::new(findings, way_back, &waivers)
    };
    report.fold();
    if judged.is_none() {
        report.address_author();
    }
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
    release: PackedRelease,
    /// Those of the operators that we know.
    known_crds: Vec<Crd>,
}

impl Loaded {
    fn from(path: &Path, recursive: bool) -> Result<Self> {
        let release = PackedRelease::read(path, recursive)?;
        let known = release
            .crds
            .iter()
            .filter(|crd| Family::of_group(&crd.group).is_some());
        let known_crds = known.map(PackedCrd::compile).collect::<Result<_>>()?;
        Ok(Self {
            release,
            known_crds,
        })
    }

    fn crd(&self, name: &str) -> Option<&PackedCrd> {
        self.release.crds.iter().find(|crd| crd.name == name)
    }

    fn compiled(&self, crd: &PackedCrd) -> Result<Cow<'_, Crd>> {
        match self.known_crds.iter().find(|known| known.name == crd.name) {
            Some(known) => Ok(Cow::Borrowed(known)),
            None => crd.compile().map(Cow::Owned),
        }
    }

    fn side(&self, stated: Option<Release>) -> Side<'_> {
        let objects: Vec<_> = self.release.others.iter().map(|it| &it.object).collect();
        Side {
            crds: self.known_crds.iter().collect(),
            operators: objects.iter().copied().filter_map(Operator::of).collect(),
            objects,
            stated,
        }
    }
}

/// What came of one CRD of the old release.
struct Judged {
    report: Report,
    /// The entries of `--stored-versions` that name one of its versions.
    stored_versions: Vec<String>,
}

fn judge(
    crd: &PackedCrd,
    [before, after]: [&Loaded; 2],
    mut objects: Option<Vec<Value>>,
    conversions: &Rules,
    args: &Args,
) -> Result<Judged> {
    let mut old = before.compiled(crd)?;
    let is_own = |entry: &&String| {
        let (crd, version) = entry.split_once('=').unwrap_or((&old.name, entry));
        crd == old.name && old.has_version(version)
    };
    let stored_versions: Vec<_> = args
        .stored_versions
        .iter()
        .filter(is_own)
        .cloned()
        .collect();
    if !stored_versions.is_empty() {
        let versions = stored_versions
            .iter()
            .filter_map(|entry| entry.rsplit('=').next());
        old.to_mut().assume_stored(&versions.collect::<Vec<_>>());
    }
    let new = after.crd(&crd.name).map(|new| after.compiled(new));
    let Some(new) = new.transpose()? else {
        let mut findings = vec![verdict::dropped(&old)];
        if let Some(objects) = objects {
            findings = with_objects(findings, Vec::new(), objects.len());
        }
        let report = Report::new(findings, WayBack::of(&[]), &Waivers::default());
        return Ok(Judged {
            report,
            stored_versions,
        });
    };
    if let Some(version) = args.judging.flink_version.as_deref() {
        let lacking = objects
            .iter_mut()
            .flatten()
            .filter(|it| family::lacks_flink_version(it, &new));
        lacking.for_each(|object| set(object, &["spec", "flinkVersion"], version));
    }
    let means = Means {
        with_operator: true,
        relabels: false,
    };
    let report = Answer::of(&Judge::new(&old, &new, conversions, means), objects, false).report;
    Ok(Judged {
        report,
        stored_versions,
    })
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
    let _progress = Activity::start("Comparing the releases");
    let (old, new) = rayon::join(
        || Loaded::from(old_path, judging.recursive),
        || Loaded::from(new_path, judging.recursive),
    );
    let (old, new) = (old?, new?);
    let names: Vec<_> = new
        .release
        .crds
        .iter()
        .map(|crd| crd.name.as_str())
        .collect();
    let conversions = input::rules_for_names(judging.rules.as_deref(), &names)?;
    // A CRD that is only added is not judged, but must be one.
    let mut added = new
        .release
        .crds
        .iter()
        .filter(|crd| old.crd(&crd.name).is_none());
    added.try_for_each(|crd| new.compiled(crd).map(drop))?;
    if old
        .release
        .crds
        .iter()
        .all(|crd| new.crd(&crd.name).is_none())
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
                .any(|it| old.release.crds.iter().any(|crd| crd.describes(&it.object)))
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

    let with_own_objects = |crd| {
        let own = objects.as_mut().map(|all| {
            let own = all.extract_if(.., |it| PackedCrd::describes(crd, &it.object));
            own.map(|it| it.object).collect()
        });
        (crd, own)
    };
    let work: Vec<_> = old.release.crds.iter().map(with_own_objects).collect();
    let answers: Vec<_> = work
        .into_par_iter()
        .with_max_len(1)
        .map(|(crd, own)| judge(crd, [&old, &new], own, &conversions, args))
        .collect();
    let (mut findings, mut way_back, mut judged) = (Vec::new(), WayBack::of(&[]), None);
    let mut unmatched = args.stored_versions.clone();
    for answer in answers {
        let Judged {
            report,
            stored_versions,
        } = answer?;
        unmatched.retain(|entry| !stored_versions.contains(entry));
        findings.extend(report.findings);
        way_back.join(report.rollback);
        if let Some(count) = report.judged_objects {
            *judged.get_or_insert(0) += count;
        }
    }
    if let Some(entry) = unmatched.first() {
        return Err(Failure::cannot(
            format!("no CRD in {} has the version {entry}", old_path.display()),
            "Give --stored-versions as v1beta1, or as widgets.example.com=v1beta1 for one CRD.",
        ));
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
