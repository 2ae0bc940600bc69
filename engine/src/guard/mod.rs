//! Judges one write: old object + new object (+ facts looked up) -> findings. An error denies it.
//!
//! What will lose state or leave a job stuck is an error, what only might is a warning, and ordinary work is silent.

pub mod crds;
mod deletion;
pub mod hooks;
mod request;
pub mod templates;

use serde_json::Value;

pub use self::request::Request;
use crate::catalogue::{self, at};
use crate::convert::stash::{self, STASH, STATUS_STASH};
use crate::family::settings::Settings;
use crate::family::{Family, Lookup};
use crate::object::Object;
use crate::report::Finding;
use crate::rules::Rules;
use crate::{convert, names};
/// Names the rules that one edit may break: `rule, rule: why`.
pub const OVERRIDE: &str = "kubectl-flink.dev/override";
/// `true` on a job that may not be deleted.
pub const PROTECTED: &str = "kubectl-flink.dev/protected";
/// `audit` on a Namespace in which denials are only warnings.
pub const MODE: &str = "kubectl-flink.dev/guard";

/// Whether it edits or deletes a stored object that is not going already.
fn changes_live_object(request: &Request) -> bool {
    !request.old_object.is_null() && request.subject()["metadata"]["deletionTimestamp"].is_null()
}

/// What the review of `request` needs to see. Most need nothing.
pub fn lookups(request: &Request, rules: &Rules) -> Vec<Lookup> {
    let (old, new) = (&request.old_object, &request.object);
    let mut lookups = Vec::new();
    if changes_live_object(request) {
        if request.is_delete() {
            lookups.extend(deletion::lookups(old));
        }
        if let Some(family) = Family::of_group(old.group()) {
            lookups.extend(family.behaviour().lookups(old, new));
        }
    }
    lookups.extend(templates::lookups(request, rules));
    lookups
}

/// Everything that is wrong with `request`, given what its [`lookups`] found and the settings that
/// a job has from elsewhere.
pub fn review(
    request: &Request,
    rules: &Rules,
    facts: &[Value],
    inherited: &Settings,
) -> Vec<Finding> {
    let (old, new) = (&request.old_object, &request.object);
    let mut findings = templates::review(request, rules, facts);
    if !changes_live_object(request) {
        return findings;
    }
    if let Some(family) = Family::of_group(old.group()) {
        findings.extend(family.behaviour().review(old, new, facts, inherited));
    }
    if request.is_delete() {
        findings.extend(deletion::review(old, facts));
    } else {
        findings.extend(retired_colour(old, new));
        findings.extend(edited_stashes(old, new));
    }
    findings
}

fn retired_colour(old: &Value, new: &Value) -> Option<Finding> {
    let successor = old.annotation(names::RETIRED);
    let consequence = format!("is that of a retired colour; the job runs as {successor}");
    (!successor.is_empty() && old["spec"] != new["spec"])
        .then(|| at(&catalogue::COLOUR_RETIRED, ".spec", consequence))
}

fn edited_stashes(old: &Value, new: &Value) -> Vec<Finding> {
    let is_edited = |key: &&str| {
        let text = new.annotation(key);
        text != old.annotation(key) && !text.is_empty() && !stash::is_intact(text)
    };
    let finding = |key| {
        let path = format!(".metadata.annotations[{key:?}]");
        at(
            &catalogue::STASH_EDITED,
            &path,
            "holds fields of another API version, which an edit loses",
        )
    };
    [STASH, STATUS_STASH]
        .into_iter()
        .filter(is_edited)
        .map(finding)
        .collect()
}

/// Converts the old field names in `object`, on the way between two shapes. Findings are a warning that it did,
/// or an error for an object that would lose a value, or fail every list at another version.
pub fn convert_on_apply(object: &mut Value, rules: &Rules, shapes: [&str; 2]) -> Vec<Finding> {
    let chain = rules.chain_of(object);
    let overflow = |error: convert::Error| {
        vec![at(
            &catalogue::STASH_OVERFLOW,
            ".metadata.annotations",
            format!("are full: {error}"),
        )]
    };
    if let Some(converter) = chain.within(object.version(), shapes[0], shapes[1]) {
        let before = object.clone();
        return match converter
            .knowing(convert::Latest::Old)
            .catch_up(object, false)
        {
            Ok(lost) if !lost.is_empty() => lost
                .iter()
                .map(|path| {
                    at(
                        &catalogue::NOT_CONVERTIBLE,
                        path,
                        "has a value that can't be converted",
                    )
                })
                .collect(),
            Ok(_) => {
                Vec::from_iter((*object != before).then(|| {
                    Finding::new(&catalogue::OLD_SHAPE, "deprecated fields were converted")
                }))
            }
            Err(error) => overflow(error),
        };
    }
    // A list at another version would fail for everyone, so an object that can't be converted is not stored.
    let convert = |version| {
        chain
            .between(object.version(), version, &shapes)
            .ok()?
            .convert(&mut object.clone())
            .err()
    };
    let mut others = chain
        .versions()
        .into_iter()
        .filter(|version| *version != object.version());
    others.find_map(convert).map(overflow).unwrap_or_default()
}

/// Keeps the stash on an object whose update leaves it out, and the status stash as it was: status is not the
/// business of those who write the main resource.
pub fn keep_stash(request: &Request, object: &mut Value) {
    for key in [STASH, STATUS_STASH]
        .into_iter()
        .filter(|_| request.operation == "UPDATE" && !request.claims_run())
    {
        let (was, is) = (request.old_object.annotation(key), object.annotation(key));
        if was != is && (is.is_empty() || (key == STATUS_STASH && stash::is_intact(is))) {
            match was {
                "" => drop(crate::object::remove(
                    object,
                    &["metadata", "annotations", key],
                )),
                _ if stash::is_intact(was) => {
                    crate::object::set(object, &["metadata", "annotations", key], was)
                }
                _ => {}
            }
        }
    }
}

/// A finding as one line of a denial or a warning.
pub fn line(finding: &Finding) -> String {
    let objects: Vec<_> = finding.objects.iter().take(5).map(String::as_str).collect();
    let more = finding.objects.len() - objects.len();
    let objects = match (objects.join(", "), more) {
        (none, _) if none.is_empty() => none,
        (names, 0) => format!(" ({names})"),
        (names, _) => format!(" ({names} and {more} more)"),
    };
    let subject = finding
        .path
        .as_ref()
        .map(|path| format!("{path} "))
        .unwrap_or_default();
    format!(
        "[{}] {subject}{}{objects}. {}",
        finding.rule, finding.message, finding.fix
    )
    .replace(char::is_control, " ")
}
