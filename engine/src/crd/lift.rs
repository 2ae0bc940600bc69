//! Rewrites a CRD of `apiextensions.k8s.io/v1beta1`, which no API server takes any more, as v1.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::object::{Object, remove, set};

pub(super) const APPROVAL: &str = "api-approved.kubernetes.io";
pub(crate) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const COLUMNS: &str = "additionalPrinterColumns";

pub(super) fn needs_approval(group: &str) -> bool {
    ["k8s.io", "kubernetes.io"]
        .iter()
        .any(|domain| group == *domain || group.ends_with(&format!(".{domain}")))
}

/// The v1 CRD that treats objects as `source` does. A CRD that prunes nothing, as v1beta1 CRDs by default
/// and those that outlived a cluster upgrade, gets schemas that preserve unknown fields everywhere.
pub fn lift(source: &Value) -> Cow<'_, Value> {
    let is_beta = source.version() == "v1beta1";
    let preserves = source
        .at(&["spec", "preserveUnknownFields"])
        .as_bool()
        .unwrap_or(is_beta);
    if !(is_beta || preserves) || !source["spec"].is_object() {
        return Cow::Borrowed(source);
    }
    let mut crd = source.clone();
    remove(&mut crd, &["spec", "preserveUnknownFields"]);
    if is_beta {
        move_into_versions(&mut crd);
    }
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        let mut schema = remove(version, &["schema", "openAPIV3Schema"])
            .filter(Value::is_object)
            .unwrap_or(json!({}));
        schema["type"] = "object".into();
        remove(&mut schema, &["properties", "metadata"]);
        make_structural(&mut schema, preserves);
        set(version, &["schema", "openAPIV3Schema"], schema);
    }
    Cow::Owned(crd)
}

fn move_into_versions(crd: &mut Value) {
    crd["apiVersion"] = "apiextensions.k8s.io/v1".into();
    if needs_approval(crd.text(&["spec", "group"])) && crd.annotation(APPROVAL).is_empty() {
        set(
            crd,
            &["metadata", "annotations", APPROVAL],
            "unapproved, lifted from apiextensions.k8s.io/v1beta1",
        );
    }
    let spec = &mut crd["spec"];
    if spec.text(&["scope"]).is_empty() {
        spec["scope"] = "Namespaced".into();
    }
    let only = remove(spec, &["version"]);
    if spec.list(&["versions"]).is_empty() {
        spec["versions"] = only
            .into_iter()
            .map(|name| json!({"name": name, "served": true, "storage": true}))
            .collect();
    }
    let shared = [
        ("validation", "schema"),
        ("subresources", "subresources"),
        (COLUMNS, COLUMNS),
    ]
    .map(|(old, new)| (new, remove(spec, &[old])));
    for version in spec["versions"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|it| it.is_object())
    {
        for (key, value) in &shared {
            if let (None, Some(value)) = (version.get(key), value) {
                version[key] = value.clone();
            }
        }
        for column in version
            .get_mut(COLUMNS)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if let Some(path) = remove(column, &["JSONPath"]) {
                column["jsonPath"] = path;
            }
        }
    }
    if let Some(address) = remove(spec, &["conversion", "webhookClientConfig"]) {
        let reviews =
            remove(spec, &["conversion", "conversionReviewVersions"]).unwrap_or(json!(["v1beta1"]));
        spec["conversion"]["webhook"] =
            json!({"clientConfig": address, "conversionReviewVersions": reviews});
    }
}

/// Makes a schema keep unknown fields at every level.
pub(crate) fn preserving(schema: &mut Value) {
    let metadata = remove(schema, &["properties", "metadata"]);
    make_structural(schema, true);
    metadata
        .into_iter()
        .for_each(|metadata| set(schema, &["properties", "metadata"], metadata));
}

fn make_structural(schema: &mut Value, preserves: bool) {
    if !schema.is_object() {
        return;
    }
    let mut branch_types: Vec<_> = schema
        .list(&["anyOf"])
        .iter()
        .map(|branch| branch.text(&["type"]))
        .collect();
    branch_types.sort_unstable();
    if branch_types == ["integer", "string"] {
        schema["anyOf"] = json!([{"type": "integer"}, {"type": "string"}]);
        schema["x-kubernetes-int-or-string"] = true.into();
    } else if schema["x-kubernetes-int-or-string"] != true {
        let is_open_object = schema["type"] == "object" && schema["additionalProperties"].is_null();
        if schema.text(&["type"]).is_empty() || (preserves && is_open_object) {
            schema[PRESERVE] = true.into();
        }
    }
    if schema["type"] == "array" && schema["items"].is_null() {
        schema["items"] = json!({});
    }
    give_list_keys_values(schema);
    for (keyword, below) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), below) {
            ("properties", Value::Object(fields)) => fields
                .values_mut()
                .for_each(|it| make_structural(it, preserves)),
            ("items" | "additionalProperties", below) => make_structural(below, preserves),
            _ => {}
        }
    }
}

/// A key of a map list must be required or have a default. Kubernetes' own ports leave out `protocol`.
fn give_list_keys_values(schema: &mut Value) {
    let items = &schema["items"];
    let is_unset = |key: &&str| {
        !items.texts(&["required"]).contains(key)
            && items.at(&["properties", key, "default"]).is_null()
    };
    let unset: Vec<_> = schema
        .texts(&["x-kubernetes-list-map-keys"])
        .into_iter()
        .filter(is_unset)
        .collect();
    if unset == ["protocol"] {
        set(
            schema,
            &["items", "properties", "protocol", "default"],
            "TCP",
        );
    } else if !unset.is_empty() {
        remove(schema, &["x-kubernetes-list-map-keys"]);
        remove(schema, &["x-kubernetes-list-type"]);
    }
}
