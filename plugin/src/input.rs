//! Files, folders, standard input and kustomizations.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::path::{Path, PathBuf};

use flink_engine::crd::{Crd, is_crd};
use flink_engine::manifest::{self, MAX_BYTES, Manifest};
use flink_engine::object::Object;
use flink_engine::report::Waivers;
use flink_engine::rules::Rules;

use crate::failure::{Failure, Result};
use crate::ui;

fn unreadable(path: &Path, error: std::io::Error) -> Failure {
    let is_url = path.to_str().is_some_and(|it| it.contains("://"));
    let next = if is_url {
        "Download it first: a plan is made from files that you have seen."
    } else {
        "Check the path."
    };
    Failure::cannot(format!("could not read {}: {error}", path.display()), next)
}

/// Reads one byte past the limit, so that the parser can refuse a larger file without all of it in memory.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(std::io::stdin())
        } else {
            Box::new(std::fs::File::open(path)?)
        };
        let mut bytes = Vec::new();
        source
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    read().map_err(|error| unreadable(path, error))
}

fn files(path: &Path, recursive: bool, into: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        into.push(path.to_owned());
        return Ok(());
    }
    let walk = walkdir::WalkDir::new(path)
        .follow_links(true)
        .min_depth(1)
        .max_depth(if recursive { usize::MAX } else { 1 });

    for entry in walk
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry.path()))
    {
        match entry {
            Ok(entry) if entry.file_type().is_dir() || !is_manifest(entry.path()) => {}
            Ok(entry) => into.push(entry.into_path()),
            // What a link back to a folder above leads to is read anyway, and an editor's lock file leads nowhere.
            Err(error)
                if error.loop_ancestor().is_some() || error.path().is_some_and(is_hidden) => {}
            Err(error)
                if !recursive && error.depth() > 0 && !error.path().is_some_and(is_manifest) => {}
            Err(error) => {
                let path = error.path().unwrap_or(path).to_owned();
                return Err(unreadable(
                    &path,
                    error
                        .into_io_error()
                        .unwrap_or_else(|| std::io::ErrorKind::Other.into()),
                ));
            }
        }
    }
    Ok(())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let is_known = |extension: &std::ffi::OsStr| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|it| extension.eq_ignore_ascii_case(it))
    };
    path.extension().is_some_and(is_known)
        && path.file_stem().is_some_and(|it| it != "kustomization")
}

/// The objects in each of `paths`. An empty list is an answer, but an empty file is what a failed dump leaves.
pub fn dumps(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut all = Vec::new();
    for path in paths {
        let (objects, has_document) = read(std::slice::from_ref(path), true, &|it| it)?;
        if !has_document {
            return Err(Failure::cannot(
                format!("{} is empty, so no object was judged", name_of(path)),
                "Check the command that wrote it. For no objects, give an empty List.",
            ));
        }
        all.extend(objects);
    }
    Ok(all)
}

fn name_of(file: &Path) -> String {
    if file == Path::new("-") {
        "standard input".to_owned()
    } else {
        file.display().to_string()
    }
}

/// The objects in `paths`, of which there may be none.
pub fn objects(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>> {
    Ok(read(paths, recursive, &|it| it)?.0)
}

/// Those, and whether there is any document, be it an empty list.
fn read<T: Send>(
    paths: &[PathBuf],
    recursive: bool,
    keep: &(impl Fn(Manifest) -> T + Sync),
) -> Result<(Vec<T>, bool)> {
    let mut all = Vec::new();
    for path in paths {
        let before = all.len();
        files(path, recursive, &mut all)?;
        if all.len() == before {
            return Err(Failure::cannot(
                format!("{} holds no .yaml, .yml or .json file", path.display()),
                "Pass -R to read its subfolders.",
            ));
        }
    }
    let (mut manifests, mut has_document) = (Vec::new(), false);
    for file in all {
        let name = name_of(&file);
        let content = bytes(&file)?;
        manifests.extend(
            manifest::parse_into(&name, &content, keep).map_err(|error| {
                match Failure::from(error) {
                    failure if content.windows(3).any(|it| it == b"{{-" || it == b"{{ ") => {
                        failure.next("If it is a template, render it first.")
                    }
                    failure if !paths.contains(&file) => failure
                        .next("Correct the file, or name the manifests instead of their folder."),
                    failure => failure,
                }
            })?,
        );
        has_document =
            has_document || !manifests.is_empty() || !manifest::values(&name, &content)?.is_empty();
    }
    Ok((manifests, has_document))
}

/// The manifests of a release: at least one, each with a name, and no object in two versions.
pub fn release(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>> {
    let names: Vec<_> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    checked(objects(paths, recursive)?, &names.join(", "))
}

/// A release whose CRDs are kept as text until they are needed, which takes a fiftieth of the memory.
pub struct PackedRelease {
    pub crds: Vec<PackedCrd>,
    pub others: Vec<Manifest>,
}

pub struct PackedCrd {
    pub name: String,
    pub group: String,
    kind: String,
    origin: String,
    json: String,
}

impl PackedRelease {
    /// Reads as [`release`] does.
    pub fn read(path: &Path, recursive: bool) -> Result<Self> {
        let (read, _) = read(&[path.to_owned()], recursive, &pack)?;
        let (manifests, crds): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let mut others = checked(manifests, &path.display().to_string())?;
        others.retain(|it| !is_crd(&it.object));
        let mut names = HashSet::new();
        let crds = crds.into_iter().flatten();
        let crds = crds.filter(|crd| names.insert(crd.name.clone())).collect();
        Ok(Self { crds, others })
    }
}

/// Leaves of a CRD what tells it from another.
fn pack(mut manifest: Manifest) -> (Manifest, Option<PackedCrd>) {
    if !is_crd(&manifest.object) {
        return (manifest, None);
    }
    let crd = &mut manifest.object;
    let mut json = serde_json::to_string(crd).unwrap_or_default();
    json.shrink_to_fit();
    let packed = PackedCrd {
        name: crd.name().to_owned(),
        group: crd.text(&["spec", "group"]).to_owned(),
        kind: crd.text(&["spec", "names", "kind"]).to_owned(),
        origin: manifest.origin.clone(),
        json,
    };
    crd["spec"] = BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(&packed.json)
        .into();
    (manifest, Some(packed))
}

impl PackedCrd {
    pub fn describes(&self, object: &serde_json::Value) -> bool {
        object.group() == self.group && object.kind() == self.kind
    }

    pub fn compile(&self) -> Result<Crd> {
        let object = serde_json::from_str(&self.json)
            .map_err(|error| manifest::Error::new(&self.origin, error))?;
        crd(&Manifest {
            object,
            origin: self.origin.clone(),
        })
    }
}

pub fn checked(manifests: Vec<Manifest>, source: &str) -> Result<Vec<Manifest>> {
    let mut distinct: Vec<Manifest> = Vec::new();
    for manifest in manifests {
        let object = &manifest.object;
        if object.name().is_empty() {
            return Err(manifest::Error::new(
                manifest.origin,
                "this manifest has no `metadata.name`",
            )
            .into());
        }
        let identity = |it: &Manifest| {
            [Object::name, Object::kind, Object::group, Object::namespace]
                .iter()
                .all(|part| part(&it.object) == part(object))
        };
        match distinct.iter().find(|known| identity(known)) {
            Some(known) if known.object != *object => {
                return Err(manifest::Error::new(
                    manifest.origin,
                    format!(
                        "{} is also at {}, with other content",
                        object.title(),
                        known.origin
                    ),
                )
                .into());
            }
            Some(_) => {}
            None => distinct.push(manifest),
        }
    }
    if distinct.is_empty() {
        Err(manifest::Error::new(source, "there is no manifest in it").into())
    } else {
        Ok(distinct)
    }
}

pub fn kustomization(directory: &Path) -> Result<Vec<Manifest>> {
    let failed = |cause: String| {
        Failure::cannot(
            format!("kubectl kustomize failed: {}", cause.trim()),
            "Correct the kustomization, or render it yourself and pass -f.",
        )
    };
    let output = std::process::Command::new("kubectl")
        .args(["kustomize", "--"])
        .arg(directory)
        .output()
        .map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    let name = format!("kustomize {}", directory.display());
    checked(manifest::parse(&name, &output.stdout)?, &name)
}

pub fn crd(manifest: &Manifest) -> Result<Crd> {
    Ok(
        Crd::new(&manifest.object)
            .map_err(|error| manifest::Error::new(&manifest.origin, error))?,
    )
}

pub fn crds(manifests: &[Manifest]) -> Result<Vec<Crd>> {
    manifests
        .iter()
        .filter(|manifest| is_crd(&manifest.object))
        .map(crd)
        .collect()
}

pub fn rules(file: Option<&Path>) -> Result<Rules> {
    file.map_or(Ok(Rules::builtin()), |file| {
        Ok(Rules::parse(&file.display().to_string(), &bytes(file)?)?)
    })
}

pub fn rules_for(file: Option<&Path>, crds: &[Crd]) -> Result<Rules> {
    let names: Vec<_> = crds.iter().map(|crd| crd.name.as_str()).collect();
    rules_for_names(file, &names)
}

/// The same, with a word if the file's conversions are all for other CRDs, as after a slip in a name.
pub fn rules_for_names(file: Option<&Path>, crds: &[&str]) -> Result<Rules> {
    let rules = rules(file)?;
    let own = if file.is_some() {
        rules.own_crds()
    } else {
        Vec::new()
    };
    if !own.is_empty() && !crds.is_empty() && crds.iter().all(|crd| !own.contains(crd)) {
        ui::note(&format!(
            "The rules convert only {}, which this release doesn't have.",
            own.join(", ")
        ));
    }
    Ok(rules)
}

pub fn waivers(file: Option<&Path>) -> Result<Waivers> {
    file.map_or(Ok(Waivers::default()), |file| {
        Ok(Waivers::parse(&file.display().to_string(), &bytes(file)?)?)
    })
}
