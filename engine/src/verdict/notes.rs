//! Changes that harm no object but are worth knowing.

use crate::crd::{Crd, Version};
use crate::report::{Finding, rules};
use crate::schema::{ListType, Schema, shortened};

pub(super) fn about_crd(old: &Crd, new: &Crd) -> Vec<Finding> {
    let mut notes = Vec::new();
    for alias in old
        .aliases
        .iter()
        .filter(|alias| !new.aliases.contains(alias))
    {
        notes.push(Finding::new(
            &rules::NAME_REMOVED,
            format!("`kubectl get {alias}` no longer finds these objects"),
        ));
    }
    if let (Some(was), Some(is)) = (old.storage(), new.storage())
        && was.name != is.name
    {
        let message = format!(
            "objects are stored as {} from their next write, no longer as {}",
            is.name, was.name
        );
        notes.push(Finding::new(&rules::STORAGE_MOVED, message));
    }
    if old.converts_by_webhook != new.converts_by_webhook {
        let strategy = if new.converts_by_webhook {
            "Webhook"
        } else {
            "None"
        };
        notes.push(Finding::new(
            &rules::CONVERSION_CHANGED,
            format!("the conversion strategy becomes {strategy}"),
        ));
    }
    notes
}

pub(super) fn about_version(was: &Version, is: &Version) -> Vec<Finding> {
    let endpoints = [
        (
            !was.scale.is_null() && is.scale.is_null(),
            "the scale subresource is removed",
        ),
        (
            !was.scale.is_null() && !is.scale.is_null() && was.scale != is.scale,
            "the scale subresource moves to other fields",
        ),
        (
            was.selectable
                .iter()
                .any(|path| !is.selectable.contains(path)),
            "a field selector is removed",
        ),
    ];
    let changed = endpoints.into_iter().filter(|(changed, _)| *changed);
    let mut notes: Vec<_> = changed
        .map(|(_, message)| Finding::new(&rules::ENDPOINT_CHANGED, message))
        .collect();
    about_schema(Some(&was.schema), &is.schema, "", &mut notes);
    notes
}

/// `was` is `None` for a new field, of which only a default touches existing objects.
fn about_schema(was: Option<&Schema>, is: &Schema, path: &str, notes: &mut Vec<Finding>) {
    let mut note = |rule, message: String| notes.push(Finding::new(rule, message).at(None, path));
    if let (None, Some(default)) = (was.and_then(|was| was.default.as_ref()), &is.default) {
        note(
            &rules::FIRST_DEFAULT,
            format!("gets a default: {}", shortened(&default.to_string(), 200)),
        );
    }
    let Some(was) = was.filter(|was| *was != is) else {
        return;
    };
    for rule in is
        .rules
        .iter()
        .filter(|rule| rule.is_transition() && !was.rules.contains(rule))
    {
        note(
            &rules::TRANSITION_RULE,
            format!("updates must now satisfy {rule}"),
        );
    }
    if was.kind == is.kind && (was.list_type != is.list_type || was.atomic_map != is.atomic_map) {
        let merging = match &is.list_type {
            ListType::Set => "merges it as a set".to_owned(),
            ListType::Map(keys) => format!("merges it by {}", keys.join(", ")),
            ListType::Atomic if is.atomic_map || is.items.is_some() => {
                "replaces it whole".to_owned()
            }
            ListType::Atomic => "merges it field by field".to_owned(),
        };
        note(
            &rules::APPLY_SEMANTICS,
            format!("server-side apply now {merging}"),
        );
    }
    if is.format.as_deref() == Some("int32") && was.format != is.format && was.kind == is.kind {
        note(
            &rules::NARROWER_FORMAT,
            "is now an int32, which only some Kubernetes releases enforce".to_owned(),
        );
    }
    for (child, below) in is.children() {
        about_schema(
            was.child(child).filter(|it| !it.is_implied()),
            below,
            &format!("{path}{child}"),
            notes,
        );
    }
}
