//! `kubectl flink convert`.

use std::path::PathBuf;

use flink_engine::family;
use flink_engine::object::{Object, set};
use flink_engine::report::{Findings, Report, Severity, WayBack};
use flink_engine::verdict::manifests::convert;
use serde_json::json;

use crate::args::{Format, Output};
use crate::failure::{Exit, Failure, Result};
use crate::{input, render, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The manifests: a file, a folder or -
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,
    /// The CRDs that they are to fit
    #[arg(long, value_name = "CRDS")]
    to: PathBuf,
    /// Conversion rules beyond the built-in ones
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Fields that may be dropped, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// The Flink version of FlinkClusters that lack one
    #[arg(long, value_name = "VERSION")]
    flink_version: Option<String>,
    /// Read folders with their subfolders
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(args: &Args) -> Result<Exit> {
    let crds = input::crds(&input::release(
        std::slice::from_ref(&args.to),
        args.recursive,
    )?)?;
    if crds.is_empty() {
        return Err(Failure::cannot(
            format!("{} holds no CRD", args.to.display()),
            "Give the new release's CRDs to --to.",
        ));
    }
    let rules = input::rules_for(args.rules.as_deref(), &crds)?;
    let waivers = input::waivers(args.waivers.as_deref())?;
    let manifests = input::objects(&args.filename, args.recursive)?;
    if manifests.is_empty() {
        return Err(Failure::cannot(
            "there is no manifest to convert",
            "Check the files given to -f.",
        ));
    }
    if !manifests
        .iter()
        .any(|it| crds.iter().any(|crd| crd.describes(&it.object)))
    {
        ui::note(&format!(
            "No manifest is of a kind that {} defines, so none is converted.",
            args.to.display()
        ));
    }
    let (mut objects, mut findings) = (Vec::new(), Vec::new());
    for manifest in manifests {
        let mut object = manifest.object;
        if let Some(crd) = crds.iter().find(|crd| crd.describes(&object)) {
            if family::lacks_flink_version(&object, crd) {
                let lacking = || {
                    Failure::cannot(
                        format!(
                            "{}: {} has no flinkVersion, which the new CRD demands",
                            manifest.origin,
                            object.title()
                        ),
                        "Pass --flink-version.",
                    )
                };
                let version = args.flink_version.as_deref().ok_or_else(lacking)?;
                set(&mut object, &["spec", "flinkVersion"], version);
            }
            findings.extend(
                convert(&mut object, crd, &rules)
                    .map_err(|error| Failure::from(error).about(&manifest.origin))?,
            );
        }
        objects.push(object);
    }
    findings.retain(|finding| finding.severity == Severity::Error);
    let findings = Report::new(
        findings.into_iter().collect::<Findings>().into(),
        WayBack::default(),
        &waivers,
    )
    .findings;
    if findings
        .iter()
        .any(|finding| finding.severity == Severity::Error)
    {
        return Err(Failure::failed(format!(
            "the converted manifests don't fit the new CRDs\n{}",
            render::findings::plain(&findings)
        )));
    }
    render::findings::plain(&findings)
        .lines()
        .for_each(ui::note);
    match (args.output.format, &objects[..]) {
        (Format::Json, [only]) => ui::print_data(&ui::json(only)),
        (Format::Json, _) => ui::print_data(&ui::json(
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}),
        )),
        _ => ui::print_data(&ui::manifests(&objects)),
    };
    Ok(Exit::Done)
}
