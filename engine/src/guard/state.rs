//! Edits that put a job's state out of reach in either family.

use serde_json::{Value, json};

use super::at;
use super::catalogue::*;
use crate::family::apache::View;
use crate::family::edit::flink_version;
use crate::family::settings::{CHECKPOINT_DIR, HA_DIR, HA_TYPE, SAVEPOINT_DIR};
use crate::object::Object;
use crate::report::Finding;

/// What no savepoint survives, and what makes Flink drop parts of one.
pub(super) fn unrestorable(old: &View<'_>, new: &View<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    // Left unset, it is taken from the state, where it was derived from the first parallelism.
    let parallelism = old.job()["parallelism"].as_u64().unwrap_or(1).min(1 << 15);
    let derived = (parallelism + parallelism / 2)
        .next_power_of_two()
        .clamp(128, 1 << 15)
        .to_string();
    let key = ["pipeline.max-parallelism"];
    if new
        .config(&key)
        .is_some_and(|is| is != old.config(&key).unwrap_or(&derived))
    {
        findings.push(at(
            &MAX_PARALLELISM_CHANGED,
            key[0],
            "changes, and Flink can't restore keyed state under another value",
        ));
    }
    let version = |view: &View<'_>| flink_version(view.object.text(&["spec", "flinkVersion"]));
    if version(new).is_some() && version(new) < version(old) {
        findings.push(at(
            &FLINK_VERSION_LOWERED,
            ".spec.flinkVersion",
            "is lowered, and an older Flink can't be relied on to read the job's state",
        ));
    }
    if new.job()["allowNonRestoredState"] == true && old.job()["allowNonRestoredState"] != true {
        findings.push(at(
            &STATE_MAY_BE_SKIPPED,
            ".spec.job.allowNonRestoredState",
            "lets Flink drop, unnoticed, any state that it can't place",
        ));
    }
    findings
}

/// The settings by which a job finds its last checkpoint, where they change.
pub(super) fn moved_directories(old: &View<'_>, new: &View<'_>) -> Vec<Finding> {
    let value = |view: &View<'_>, keys: &[&str]| {
        view.config(keys)
            .map(|it| it.trim_end_matches('/').to_owned())
    };
    let is_moved = |keys: &&[&str; 2]| match **keys {
        HA_TYPE => old.has_ha() && !new.has_ha(),
        _ => value(old, &keys[..]).is_some() && value(old, &keys[..]) != value(new, &keys[..]),
    };
    let moved = [&HA_TYPE, &HA_DIR, &CHECKPOINT_DIR]
        .into_iter()
        .filter(is_moved);
    let name = |keys: &[&'static str; 2]| {
        keys.iter()
            .copied()
            .find(|key| old.config(&[key]).is_some())
            .unwrap_or(keys[0])
    };
    moved
        .map(|keys| {
            at(
                &STATE_DIR_MOVED,
                name(keys),
                "changes, so the job may not find its last checkpoint",
            )
        })
        .collect()
}

/// The local directories that hold state.
pub(super) fn local_directories<'a>(view: &'a View<'_>) -> Vec<(&'static str, &'a str)> {
    let savepoints = view.job()["savepointsDir"]
        .as_str()
        .or(view.config(&SAVEPOINT_DIR));
    let all = [
        ("savepoints", savepoints),
        ("checkpoints", view.config(&CHECKPOINT_DIR)),
        ("HA data", view.config(&HA_DIR)),
    ];
    let local = |uri: &'a str| {
        Some(uri.trim_start_matches("file:"))
            .filter(|it| it.starts_with('/'))
            .map(|it| it.trim_matches('/'))
    };
    all.into_iter()
        .filter_map(|(what, uri)| Some((what, local(uri?)?)))
        .collect()
}

/// The volumes of a pod and the mounts of its Flink container.
pub(super) struct Storage<'a> {
    pub volumes: Vec<&'a Value>,
    pub mounts: Vec<&'a Value>,
}

impl Storage<'_> {
    /// The mount that holds `directory`, and the rest of the path inside it.
    pub fn mount_of<'d>(&self, directory: &'d str) -> Option<(&Value, &'d str)> {
        let inside = |mount: &Value| {
            let rest = directory.strip_prefix(mount.text(&["mountPath"]).trim_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then_some(rest)
        };
        self.mounts
            .iter()
            .rev()
            .filter_map(|mount| Some((*mount, inside(mount)?)))
            .min_by_key(|(_, rest)| rest.len())
    }

    /// Where the files of `directory` really are, if that outlasts the pod.
    fn backing(&self, directory: &str) -> Option<Value> {
        let (mount, rest) = self.mount_of(directory)?;
        let volume = self
            .volumes
            .iter()
            .rfind(|volume| volume["name"] == mount["name"])?;
        let (kind, source) = volume
            .as_object()?
            .iter()
            .find(|(key, _)| *key != "name")
            .filter(|(kind, _)| *kind != "emptyDir")?;
        let identity = source
            .get("claimName")
            .or(source.get("path").filter(|_| kind == "hostPath"))
            .unwrap_or(source);
        Some(json!([
            kind,
            identity,
            mount.text(&["subPath"]),
            mount.text(&["subPathExpr"]),
            rest
        ]))
    }
}

/// The state directories whose volume is removed or points elsewhere. `storage` reads one kind of pod from a spec.
pub(super) fn changed_volumes<'a>(
    old: &View<'a>,
    new: &View<'a>,
    storage: fn(&'a Value, &str) -> Storage<'a>,
) -> Vec<Finding> {
    let pods = ["jobManager", "taskManager"]
        .map(|part| [old, new].map(|view| storage(&view.object["spec"], part)));
    let is_changed = |directory| {
        pods.iter().any(|[was, is]| {
            was.backing(directory)
                .is_some_and(|was| Some(was) != is.backing(directory))
        })
    };
    let lost: Vec<_> = local_directories(old)
        .into_iter()
        .filter(|(_, it)| is_changed(it))
        .map(|(what, _)| what)
        .collect();
    let consequence = format!(
        "remove or repoint the one that holds the job's {}",
        lost.join(" and ")
    );
    Vec::from_iter((!lost.is_empty()).then(|| at(&STATE_VOLUME_CHANGED, "volumes", consequence)))
}
