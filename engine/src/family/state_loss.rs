//! Edits that put a job's state out of reach in either family.

use serde_json::{Value, json};

use super::edit::flink_version;
use super::settings::{CHECKPOINT_DIR, HA_DIR, HA_TYPE, SAVEPOINT_DIR, Settings};
use super::{Behaviour, Family, View};
use crate::catalogue::*;
use crate::names;
use crate::object::{Object, digest};
use crate::report::Finding;

const SAVEPOINTS: &str = "savepoints";
const IGNORE_UNCLAIMED: [&str; 2] = [
    "execution.state-recovery.ignore-unclaimed-state",
    "execution.savepoint.ignore-unclaimed-state",
];
const ZOOKEEPER_QUORUM: [&str; 2] = [
    "high-availability.zookeeper.quorum",
    "recovery.zookeeper.quorum",
];
const ZOOKEEPER_ROOT: [&str; 2] = [
    "high-availability.zookeeper.path.root",
    "recovery.zookeeper.path.root",
];

const MAX_PARALLELISM: &str = "pipeline.max-parallelism";

/// Flink's default, -1, sets none.
fn max_parallelism(view: &View<'_>) -> Option<u64> {
    view.config(&[MAX_PARALLELISM])?.trim().parse().ok()
}

fn version_of(object: &Value) -> Option<(u32, u32)> {
    flink_version(object.text(&["spec", "flinkVersion"]))
}

/// If an edit takes a job from Flink 1 to Flink 2: the digest by which a rehearsal clears that.
pub fn move_to_flink_2(old: &Value, new: &Value) -> Option<String> {
    let crosses = version_of(old)?.0 < 2 && version_of(new)?.0 >= 2;
    let images = [old, new].map(|object| &object["spec"]["image"]);
    crosses.then(|| digest(&json!([old.uid(), images, View::new(new).flat()])))
}

/// What no savepoint survives, and what makes Flink drop parts of one.
pub(super) fn unrestorable(old: &View<'_>, new: &View<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    // Left unset, it is taken from the state, where it was derived from the first parallelism.
    let parallelism = old.job()["parallelism"].as_u64().unwrap_or(1).min(1 << 15);
    let derived = (parallelism + parallelism / 2)
        .next_power_of_two()
        .clamp(128, 1 << 15);
    let maximum = max_parallelism(old).unwrap_or(derived);
    let raised = new.job()["parallelism"]
        .as_u64()
        .filter(|is| *is > parallelism);
    // The first parallelism may have been lower than today's.
    let least = max_parallelism(old).unwrap_or(if parallelism <= 128 { 128 } else { derived });
    if raised.is_some_and(|is| is > least) {
        let consequence =
            format!("is above {least}, the maximum under which Flink restores the job's state");
        findings.push(at(
            &PARALLELISM_ABOVE_MAX,
            ".spec.job.parallelism",
            consequence,
        ));
    }
    if max_parallelism(new).is_some_and(|is| is != maximum) {
        findings.push(at(
            &MAX_PARALLELISM_CHANGED,
            MAX_PARALLELISM,
            "changes, and Flink can't restore keyed state under another value",
        ));
    }
    let is_cleared = |digest: String| old.object.annotation(names::CLEARED) == digest;
    if move_to_flink_2(old.object, new.object).is_some_and(|digest| !is_cleared(digest)) {
        findings.push(at(
            &FLINK_2_UNREHEARSED,
            ".spec.flinkVersion",
            "goes to Flink 2, which misreads Kryo state with no error and has no way back",
        ));
    }
    let version = |view: &View<'_>| version_of(view.object);
    if version(new).is_some() && version(new) < version(old) {
        findings.push(at(
            &FLINK_VERSION_LOWERED,
            ".spec.flinkVersion",
            "is lowered, and an older Flink can't be relied on to read the job's state",
        ));
    }
    let may_skip = |view: &View<'_>| {
        view.job()["allowNonRestoredState"] == true || view.config_is(&IGNORE_UNCLAIMED, "true")
    };
    if may_skip(new) && !may_skip(old) {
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
            .map(|it| it.trim_end_matches('/').replacen("file:///", "file:/", 1))
    };
    let uses_zookeeper = |view: &View<'_>| {
        view.config(&HA_TYPE)
            .is_some_and(|kind| kind.to_lowercase().contains("zookeeper"))
    };
    let is_moved = |keys: &&[&str; 2]| match **keys {
        HA_TYPE => old.has_ha() && (!new.has_ha() || uses_zookeeper(old) != uses_zookeeper(new)),
        // An ensemble that keeps a member is the same one.
        ZOOKEEPER_QUORUM => {
            let members = |view| value(view, &keys[..]).unwrap_or_default();
            let (was, is) = (members(old), members(new));
            uses_zookeeper(old)
                && !was
                    .split(',')
                    .any(|member| is.split(',').any(|kept| kept.trim() == member.trim()))
        }
        ZOOKEEPER_ROOT => {
            let root = |view| value(view, &keys[..]).unwrap_or("/flink".to_owned());
            uses_zookeeper(old) && root(old) != root(new)
        }
        _ => value(old, &keys[..]).is_some() && value(old, &keys[..]) != value(new, &keys[..]),
    };
    let moved = [
        &HA_TYPE,
        &HA_DIR,
        &CHECKPOINT_DIR,
        &ZOOKEEPER_QUORUM,
        &ZOOKEEPER_ROOT,
    ]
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
        (SAVEPOINTS, savepoints),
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
pub(crate) struct Storage<'a> {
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

/// The state directories whose volume is removed or points elsewhere.
fn lost_directories(family: &dyn Behaviour, old: &View<'_>, new: &View<'_>) -> Vec<&'static str> {
    let is_lost_in = |part, directory| {
        let [was, is] = [old.object, new.object]
            .map(|object| family.storage(&object["spec"], part).backing(directory));
        was.is_some() && was != is
    };
    let is_lost = |directory| {
        ["jobManager", "taskManager"]
            .into_iter()
            .any(|part| is_lost_in(part, directory))
    };
    let directories = local_directories(old).into_iter();
    directories
        .filter(|(_, directory)| is_lost(directory))
        .map(|(what, _)| what)
        .collect()
}

pub(super) fn changed_volumes(
    family: &dyn Behaviour,
    old: &View<'_>,
    new: &View<'_>,
) -> Option<Finding> {
    let lost = lost_directories(family, old, new);
    let consequence = format!(
        "remove or repoint the one that holds the job's {}",
        lost.join(" and ")
    );
    (!lost.is_empty()).then(|| at(&STATE_VOLUME_CHANGED, "volumes", consequence))
}

/// Whether the pods of `new` reach the savepoints that those of `old` take.
pub(crate) fn keeps_savepoints(
    family: Family,
    old: &Value,
    new: &Value,
    inherited: &Settings,
) -> bool {
    let [old, new] = [old, new].map(|object| View::over(object, inherited));
    !lost_directories(family.behaviour(), &old, &new).contains(&SAVEPOINTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rehearsal_clears_only_the_move_that_it_has_seen() {
        let spec = |version, image| json!({"spec": {"flinkVersion": version, "image": image}});
        let (mut old, new) = (spec("v1_20", "a"), spec("v2_0", "b"));
        let is_denied =
            |old: &Value, new: &Value| !unrestorable(&View::new(old), &View::new(new)).is_empty();
        assert!(is_denied(&old, &new));
        old["metadata"] = json!({"annotations": {names::CLEARED: move_to_flink_2(&old, &new)}});
        assert!(!is_denied(&old, &new));
        assert!(is_denied(&old, &spec("v2_0", "c")));
        let mut configured = new.clone();
        configured["spec"]["flinkConfiguration"] = json!({"state.backend": "filesystem"});
        assert!(is_denied(&old, &configured));
    }
}
