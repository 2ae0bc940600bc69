//! The CRDs that stand between two releases: one that holds both shapes while objects are rewritten, and one that
//! goes on taking old manifests afterwards.

use serde_json::{Map, Value, json};

use super::step::Action;
use super::{Converter, Route};
use crate::crd::{CONVERTING, PRESERVE, REWRITING, fence, lift, preserving, versions_mut};
use crate::object::{Object, remove, set};
use crate::selector::{Segment, Selector};

const INJECT_CA: &str = "cert-manager.io/inject-ca-from";
const UPDATE_IT: &str = "update this manifest with kubectl flink convert";
const SCHEMA: [&str; 2] = ["schema", "openAPIV3Schema"];

fn version<'a>(crd: &'a Value, name: &str) -> &'a Value {
    crd.list(&["spec", "versions"])
        .iter()
        .find(|version| version["name"] == name)
        .unwrap_or(&Value::Null)
}

fn node_mut<'a>(schema: &'a mut Value, segments: &[Segment]) -> Option<&'a mut Value> {
    segments
        .iter()
        .try_fold(schema, |schema, segment| match segment {
            Segment::Field(name) => schema.get_mut("properties")?.get_mut(name),
            Segment::Items => schema.get_mut("items"),
            Segment::Values => schema
                .get_mut("additionalProperties")
                .filter(|it| it.is_object()),
        })
}

/// A schema that keeps and takes whatever either does.
fn union(old: &Value, new: &Value) -> Value {
    let is_map = |schema: &Value| schema["additionalProperties"].is_object();
    match (old, new) {
        _ if old == new => return new.clone(),
        (Value::Null, only) | (only, Value::Null) => {
            let mut only = only.clone();
            remove(&mut only, &["default"]);
            return only;
        }
        _ if old["type"] != new["type"] || new["type"].is_null() || is_map(old) != is_map(new) => {
            return json!({PRESERVE: true, "nullable": true});
        }
        _ => {}
    }
    let shared = [
        "type",
        "default",
        "x-kubernetes-embedded-resource",
        "x-kubernetes-list-type",
        "x-kubernetes-list-map-keys",
        "x-kubernetes-map-type",
    ];
    let mut both: Map<_, _> = shared
        .into_iter()
        .filter(|key| old[key] == new[key] && !new[key].is_null())
        .map(|key| (key.to_owned(), new[key].clone()))
        .collect();
    if old["x-kubernetes-list-map-keys"] != new["x-kubernetes-list-map-keys"] {
        both.remove("x-kubernetes-list-type");
    }
    both.extend(
        ["nullable", PRESERVE]
            .into_iter()
            .filter(|key| old[key] == true || new[key] == true)
            .map(|key| (key.to_owned(), true.into())),
    );
    for key in ["items", "additionalProperties"]
        .into_iter()
        .filter(|key| new[key].is_object())
    {
        both.insert(key.to_owned(), union(&old[key], &new[key]));
    }
    let names = [old, new]
        .into_iter()
        .filter_map(|schema| schema["properties"].as_object())
        .flat_map(Map::keys);
    let fields: Map<_, _> = names
        .map(|name| {
            (
                name.clone(),
                union(&old["properties"][name], &new["properties"][name]),
            )
        })
        .collect();
    let required: Vec<_> = new
        .texts(&["required"])
        .into_iter()
        .filter(|name| old.texts(&["required"]).contains(name))
        .collect();
    both.extend((!fields.is_empty()).then(|| ("properties".to_owned(), fields.into())));
    both.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    both.into()
}

impl Route {
    /// Only this route's wide CRD declares the field, so a write that keeps it shows that that CRD is in force.
    pub fn probe_field(&self) -> String {
        format!(
            "kubectlFlinkProbe{:.8}",
            crate::object::digest(&json!([self.to_version, self.to_shape]))
        )
    }
}

impl Converter<'_> {
    /// The paths that objects no longer have after the conversion, or have with another type.
    fn vacated(&self) -> Vec<(&Selector, bool)> {
        let path = |action| match action {
            Action::Move(path, _) | Action::Remove(path) => Some((path, true)),
            Action::Stringify(path)
            | Action::Parse(path)
            | Action::Retype(path, ..)
            | Action::Flatten(path) => Some((path, false)),
            Action::Wrap(path, _) | Action::Unwrap(path, _) => Some((path, false)),
            _ => None,
        };
        self.actions().filter_map(path).collect()
    }

    /// The CRD under which objects are rewritten: every version of `live` and `target` is served with a schema that
    /// holds both shapes. It refuses new writes of a vacated field, which the next CRD would drop unseen.
    pub fn wide_crd(&self, route: &Route, live: &Value, target: &Value) -> Value {
        let live = fence::lifted(&lift(live));
        let mut new_schema = version(target, &route.to_version).at(&SCHEMA).clone();
        // What is written at a version that we kept for an earlier conversion would not be converted by this one.
        let is_kept = |it: &Value| {
            it["name"] != route.from_version
                && version(target, it.text(&["name"])).is_null()
                && it.text(&["deprecationWarning"]).ends_with(UPDATE_IT)
        };
        let mut schema = live
            .list(&["spec", "versions"])
            .iter()
            .filter(|it| !is_kept(it))
            .fold(new_schema.clone(), |schema, it| {
                union(it.at(&SCHEMA), &schema)
            });
        for (path, _) in self.vacated().into_iter().filter(|(_, is_gone)| *is_gone) {
            if let (None, Some(vacated)) = (
                node_mut(&mut new_schema, &path.0),
                node_mut(&mut schema, &path.0),
            ) {
                vacated["not"] = json!({});
                remove(vacated, &["default"]);
            }
        }
        set(
            &mut schema,
            &["properties", &route.probe_field()],
            json!({"type": "boolean"}),
        );

        let mut wide = target.clone();
        let others = live
            .list(&["spec", "versions"])
            .iter()
            .filter(|it| version(target, it.text(&["name"])).is_null());
        wide["spec"]["versions"] = target
            .list(&["spec", "versions"])
            .iter()
            .chain(others)
            .cloned()
            .collect();
        for version in versions_mut(&mut wide) {
            (version["served"], version["storage"]) = (
                (!is_kept(version)).into(),
                (version["name"] == route.to_version).into(),
            );
            set(version, &SCHEMA, schema.clone());
            remove(version, &["selectableFields"]);
        }
        wide["spec"]["conversion"] = json!({"strategy": "None"});
        remove(&mut wide, &["metadata", "annotations", INJECT_CA]);
        set(&mut wide, &["metadata", "labels", CONVERTING], REWRITING);
        wide
    }

    /// `target`, changed so that manifests for `old` still apply, or `None` if they do anyway.
    pub(crate) fn lenient_crd(&self, route: &Route, old: &Value, target: &Value) -> Option<Value> {
        let old = lift(old);
        let mut lenient = target.clone();
        if route.from_version == route.to_version {
            let mut old_schema = version(&old, &route.from_version).at(&SCHEMA).clone();
            let version = versions_mut(&mut lenient).find(|it| it["name"] == route.to_version)?;
            let schema = version.pointer_mut("/schema/openAPIV3Schema")?;
            for (path, _) in self
                .vacated()
                .into_iter()
                .filter(|(path, _)| path.section() != "status")
            {
                admit(schema, &mut old_schema, &path.0);
            }
            let maps_spec_values = self
                .actions()
                .any(|it| matches!(it, Action::Map(path, _) if path.section() != "status"));
            if lenient == *target && !maps_spec_values {
                return None;
            }
        } else if self.is_relabelling() {
            return None;
        } else {
            if version(target, &route.from_version).is_null() {
                let mut kept = version(&old, &route.from_version).clone();
                let warning = format!(
                    "{} is deprecated, and converted to {} on apply; {UPDATE_IT}",
                    route.from_version, route.to_version
                );
                (
                    kept["storage"],
                    kept["deprecated"],
                    kept["deprecationWarning"],
                ) = (false.into(), true.into(), warning.into());
                // An edit through this version passes every field of the object through its schema.
                kept.pointer_mut("/schema/openAPIV3Schema")
                    .into_iter()
                    .for_each(preserving);
                lenient["spec"]["versions"].as_array_mut()?.push(kept);
            }
        }
        Some(lenient)
    }
}

/// Declares in `schema` the first part of `path` that only `old` has, or that has another type there.
fn admit(schema: &mut Value, old: &mut Value, path: &[Segment]) {
    let depth = (1..=path.len())
        .find(|depth| node_mut(schema, &path[..*depth]).is_none())
        .unwrap_or(path.len());
    let Some(was) = node_mut(old, &path[..depth]).map(|was| was.clone()) else {
        return;
    };
    match (node_mut(schema, &path[..depth]), &path[depth - 1]) {
        (Some(is), _)
            if is["type"] != was["type"]
                || is["additionalProperties"] != was["additionalProperties"] =>
        {
            *is = union(&was, is)
        }
        (None, Segment::Field(name)) => {
            if let Some(parent) = node_mut(schema, &path[..depth - 1])
                .filter(|parent| !parent["additionalProperties"].is_object())
            {
                set(parent, &["properties", name], union(&was, &Value::Null));
            }
        }
        _ => {}
    }
}
