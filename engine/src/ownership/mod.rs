//! What an object becomes when one release replaces another.
//!
//! Client-side apply needs an annotation that large CRDs overflow, and server-side apply keeps whatever an earlier
//! manager wrote. So the result is worked out here: the target, plus what `managedFields` gives to anyone who isn't
//! an installer of releases.

mod hand_over;

use std::collections::BTreeSet;

use serde_json::{Map, Value};

pub use self::hand_over::{handed_over, inherited};
use crate::names;
use crate::names::LAST_APPLIED;
use crate::object::{Object, remove, set};

/// The API server's limit on all annotations, less room for others.
const LAST_APPLIED_BYTES: usize = 240 << 10;
/// What the API server keeps about an object, which a dump has and a manifest must not.
const SERVER_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// The field managers that install releases.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Installers(BTreeSet<String>);

impl Installers {
    /// The usual tools.
    pub fn usual() -> Self {
        let usual = [
            names::NAMESPACE,
            "kubectl",
            "kubectl-client-side-apply",
            "kubectl-create",
            "kubectl-replace",
            "kubectl-last-applied",
            "before-first-apply",
            "helm",
            "argocd-controller",
            "kustomize-controller",
            "helm-controller",
        ];
        Self(usual.map(str::to_owned).into())
    }

    /// Those, our webhook, and whoever created one of these Deployments or CRDs.
    pub fn of<'a>(live: impl IntoIterator<Item = &'a Value>) -> Self {
        let owns_identity = |entry: &&Value| {
            ["f:selector", "f:group"]
                .iter()
                .any(|it| entry["fieldsV1"]["f:spec"].get(it).is_some())
        };
        let workloads = live
            .into_iter()
            .filter(|it| matches!(it.kind(), "Deployment" | "CustomResourceDefinition"));
        let creators = workloads
            .flat_map(|it| it.list(&["metadata", "managedFields"]))
            .filter(owns_identity);
        Self(
            creators
                .map(|entry| entry.text(&["manager"]))
                .chain([names::WEBHOOK])
                .map(str::to_owned)
                .chain(Self::usual().0)
                .collect(),
        )
    }

    /// The usual tools, and whoever owns most of one top-level field of `live`.
    pub fn with_owner_of(live: &Value, section: &str) -> Self {
        let share = |entry: &&Value| entry["fieldsV1"][format!("f:{section}")].to_string().len();
        let owner = live
            .list(&["metadata", "managedFields"])
            .iter()
            .max_by_key(share)
            .map(|entry| entry.text(&["manager"]).to_owned());
        Self(Self::usual().0.into_iter().chain(owner).collect())
    }

    fn includes(&self, manager: &str) -> bool {
        self.0.contains(manager)
    }

    /// The fields of `object`'s main resource that installers own, or that others do.
    fn fields(&self, object: &Value, of_installers: bool) -> Value {
        let mut fields = Value::Object(Map::new());
        for entry in object
            .list(&["metadata", "managedFields"])
            .iter()
            .filter(|entry| entry["subresource"] != "status")
        {
            if self.0.contains(entry.text(&["manager"])) == of_installers
                && entry["fieldsV1"].is_object()
            {
                json_patch::merge(&mut fields, &entry["fieldsV1"]);
            }
        }
        fields
    }

    /// `live` without what others than installers put there: the manifest that it stands for.
    pub fn manifest_of(&self, live: &Value) -> Value {
        let mut manifest = as_manifest(live.clone());
        for key in [names::STOPPED, names::RETIRED] {
            remove(&mut manifest, &["metadata", "annotations", key]);
        }
        remove(&mut manifest, &["metadata", "finalizers"]);
        let (ours, theirs) = (self.fields(live, true), self.fields(live, false));
        for section in ["labels", "annotations"] {
            let owns = |fields: &Value, key: &str| {
                fields["f:metadata"][format!("f:{section}")]
                    .get(format!("f:{key}"))
                    .is_some()
            };
            if let Some(Value::Object(entries)) = manifest["metadata"].get_mut(section) {
                entries.retain(|key, _| owns(&ours, key) || !owns(&theirs, key));
            }
        }
        as_manifest(manifest)
    }

    /// The same for a CRD in a migration, whose conversion stanza is exactly the target's.
    pub fn merge_crd(&self, target: &Value, live: &Value) -> Value {
        let mut merged = self.merge(target, live);
        merged["spec"]["conversion"] = target["spec"]["conversion"].clone();
        merged
    }

    /// What to write over `live` so that it becomes `target`.
    pub fn merge(&self, target: &Value, live: &Value) -> Value {
        let (ours, theirs) = (self.fields(live, true), self.fields(live, false));
        let mut merged = target.clone();
        graft(&mut merged, live, &theirs);
        keep_unowned_metadata(&mut merged, live, &ours);
        // Another's conversion stanza stays whole, even if the target spells out its own.
        let is_recorded = !live.list(&["metadata", "managedFields"]).is_empty();
        let conversion = live.at(&["spec", "conversion"]);
        let set_by_another = theirs
            .at(&["f:spec", "f:conversion"])
            .get("f:strategy")
            .is_some();
        if conversion["strategy"] == "Webhook"
            && (set_by_another || (!is_recorded && target["spec"]["conversion"].is_null()))
        {
            set(&mut merged, &["spec", "conversion"], conversion.clone());
        } else if conversion.is_object()
            && target.at(&["spec", "conversion", "strategy"]) != "Webhook"
        {
            remove(&mut merged, &["spec", "conversion"]);
        }
        // A stale record would make a later `kubectl apply` put the old release's fields back or leave ours.
        if remove(&mut merged, &["metadata", "annotations", LAST_APPLIED]).is_some()
            || !live.annotation(LAST_APPLIED).is_empty()
        {
            let recorded =
                serde_json::from_str::<Value>(live.annotation(LAST_APPLIED)).map(as_manifest);
            let record = if recorded.is_ok_and(|it| it == *target) {
                live.annotation(LAST_APPLIED).to_owned()
            } else {
                format!("{target}\n")
            };
            if record.len() < LAST_APPLIED_BYTES {
                set(
                    &mut merged,
                    &["metadata", "annotations", LAST_APPLIED],
                    record,
                );
            }
        }
        for key in ["uid", "resourceVersion"] {
            set(
                &mut merged,
                &["metadata", key],
                live["metadata"][key].clone(),
            );
        }
        if let Some(status) = live.get("status") {
            merged["status"] = status.clone();
        }
        merged
    }
}

/// `object` without what only the API server and kubectl write.
pub fn as_manifest(mut object: Value) -> Value {
    remove(&mut object, &["status"]);
    for key in SERVER_METADATA {
        remove(&mut object, &["metadata", key]);
    }
    remove(&mut object, &["metadata", "annotations", LAST_APPLIED]);
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|_, value| !is_blank(value));
    }
    object
}

fn is_blank(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

/// Copies the `owned` parts of `live` into `into`, except where that has values of its own.
fn graft(into: &mut Value, live: &Value, owned: &Value) {
    for (step, below) in owned.as_object().into_iter().flatten() {
        match (step.split_once(':'), &mut *into) {
            (Some(("f", name)), Value::Object(fields)) => {
                graft_field(fields, name, &live[name], below)
            }
            (Some((kind @ ("k" | "v"), key)), Value::Array(items)) => {
                let Ok(key) = serde_json::from_str::<Value>(key) else {
                    continue;
                };
                // The target may leave a key, such as a port's protocol, to its default.
                let has_key = |item: &Value| match key.as_object().filter(|_| kind == "k") {
                    Some(key) => key
                        .iter()
                        .all(|(name, value)| item.get(name).is_none_or(|it| it == value)),
                    None => *item == key,
                };
                let Some(theirs) = live.list(&[]).iter().find(|item| has_key(item)) else {
                    continue;
                };
                match items.iter_mut().find(|item| has_key(item)) {
                    Some(ours) => graft(ours, theirs, below),
                    // An item that another only edited goes with the release that brought it.
                    None if is_blank(below) || below.get(".").is_some() => {
                        items.push(theirs.clone())
                    }
                    None => {}
                }
            }
            _ => {}
        }
    }
}

fn graft_field(fields: &mut Map<String, Value>, name: &str, live: &Value, owned: &Value) {
    // Manifests ship a placeholder where a CA is injected.
    let is_unset = name == "caBundle" || fields.get(name).is_none_or(is_blank);
    match fields.get_mut(name) {
        _ if live.is_null() => {}
        Some(ours) if !is_unset => graft(ours, live, owned),
        _ if is_blank(owned) => {
            fields.insert(name.to_owned(), live.clone());
        }
        _ => {
            let mut part = if live.is_array() {
                Value::Array(Vec::new())
            } else {
                Value::Object(Map::new())
            };
            graft(&mut part, live, owned);
            if !is_blank(&part) {
                fields.insert(name.to_owned(), part);
            }
        }
    }
}

/// Admission controllers add metadata without owning it, and old objects have no record of owners.
fn keep_unowned_metadata(merged: &mut Value, live: &Value, ours: &Value) {
    let owned = |section: &str| &ours["f:metadata"][format!("f:{section}")];
    for section in ["labels", "annotations"] {
        for (key, value) in live["metadata"][section].as_object().into_iter().flatten() {
            if owned(section).get(format!("f:{key}")).is_none()
                && merged["metadata"][section].get(key).is_none()
            {
                set(merged, &["metadata", section, key], value.clone());
            }
        }
    }
    for section in ["finalizers", "ownerReferences"] {
        // Whoever added a finalizer still has work to do, and an owner still has its claim.
        if let (Some(value), None) = (
            live["metadata"].get(section),
            merged["metadata"].get(section),
        ) {
            set(merged, &["metadata", section], value.clone());
        }
    }
}
