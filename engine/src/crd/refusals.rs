//! What makes the API server refuse a CRD, outside its schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::lift;
use crate::object::Object;
use crate::schema::{Refusal, Schema, Type};

const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 9] = [
    "",
    "byte",
    "date",
    "date-time",
    "double",
    "float",
    "int32",
    "int64",
    "password",
];
const NOT_AT_ROOT_WITH_STATUS: [&str; 9] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "default",
    "enum",
    "minProperties",
    "maxProperties",
    "x-kubernetes-map-type",
];
const MAX_SELECTABLE: usize = 8;

#[derive(Default)]
struct Refusals(Vec<Refusal>);

impl Refusals {
    fn unless(&mut self, holds: bool, reason: &str) {
        if !holds {
            self.0.push(Refusal::certain("", reason));
        }
    }
}

pub(super) fn of_crd(crd: &Value) -> Vec<Refusal> {
    let mut refuse = Refusals::default();
    let spec = &crd["spec"];
    let group = spec.text(&["group"]);
    refuse.unless(
        crd.name() == format!("{}.{group}", spec.text(&["names", "plural"])),
        "its name must be `plural.group`",
    );
    refuse.unless(
        group.contains('.') && group.split('.').all(is_word) && crd.name().len() <= 253,
        "its group must be a domain name with a dot",
    );
    let approval = crd.annotation(lift::APPROVAL);
    refuse.unless(
        !lift::needs_approval(group)
            || approval.starts_with("unapproved")
            || approval.contains("://"),
        "its group needs the annotation api-approved.kubernetes.io, with a URL or `unapproved`",
    );
    refuse.unless(
        ["Namespaced", "Cluster"].contains(&spec.text(&["scope"])),
        "its scope must be Namespaced or Cluster",
    );
    let versions = spec.list(&["versions"]);
    refuse.unless(
        versions.iter().filter(|it| it["storage"] == true).count() <= 1,
        "only one version can be the storage version",
    );
    refuse.unless(
        are_distinct(versions.iter().map(|it| it.text(&["name"]))),
        "two versions have the same name",
    );
    check_names(&spec["names"], &mut refuse);
    check_conversion(&spec["conversion"], &mut refuse);
    refuse.0
}

fn check_names(names: &Value, refuse: &mut Refusals) {
    let given = |key| Some(names.text(&[key])).filter(|name| !name.is_empty());
    let lower = ["plural", "singular"].into_iter().filter_map(given);
    let mut lower = lower
        .chain(names.texts(&["shortNames"]))
        .chain(names.texts(&["categories"]));
    refuse.unless(
        lower.all(is_label),
        "its plural, singular, short names and categories must be lower-case DNS labels",
    );
    let mut kinds = ["kind", "listKind"].into_iter().filter_map(given);
    refuse.unless(
        kinds.all(|kind| is_label(&kind.to_lowercase())) && given("kind") != given("listKind"),
        "its kind and listKind must be two different DNS labels",
    );
}

fn check_conversion(conversion: &Value, refuse: &mut Refusals) {
    let strategy = conversion.text(&["strategy"]);
    let address = conversion.at(&["webhook", "clientConfig"]);
    let reviews = conversion.texts(&["webhook", "conversionReviewVersions"]);
    refuse.unless(
        conversion.is_null() || ["None", "Webhook"].contains(&strategy),
        "the conversion strategy must be None or Webhook",
    );
    if strategy != "Webhook" || address.is_null() {
        return refuse.unless(
            strategy != "Webhook" && address.is_null() && reviews.is_empty(),
            "conversion strategy Webhook and a webhook address need each other",
        );
    }
    refuse.unless(
        reviews.iter().any(|it| ["v1", "v1beta1"].contains(it))
            && reviews.iter().all(|it| is_label(it))
            && are_distinct(reviews.iter().copied()),
        "conversionReviewVersions must name v1 or v1beta1, and none twice",
    );
    let service = &address["service"];
    let is_valid = match address["url"].as_str() {
        Some(url) => service.is_null() && is_webhook_url(url),
        None => is_webhook_service(service),
    };
    refuse.unless(
        is_valid,
        "the conversion webhook needs either a plain https URL or a service with a name and a namespace",
    );
}

fn is_webhook_url(url: &str) -> bool {
    let host = url
        .strip_prefix("https://")
        .and_then(|it| it.split('/').next());
    host.is_some_and(|host| !host.is_empty() && !host.contains('@')) && !url.contains(['?', '#'])
}

fn is_webhook_service(service: &Value) -> bool {
    let path = service.text(&["path"]);
    let is_port = |port| (1..=65535).contains(&port);
    ["name", "namespace"]
        .iter()
        .all(|key| !service.text(&[key]).is_empty())
        && service["port"].as_i64().is_none_or(is_port)
        && (path.is_empty() || (path.starts_with('/') && !path.contains("//")))
}

pub(super) fn of_version(version: &Value, schema: &Schema) -> Vec<Refusal> {
    let mut refuse = Refusals::default();
    refuse.unless(
        is_label(version.text(&["name"])),
        "the name of a version must be a lower-case DNS label",
    );
    let is_warning =
        |text: &str| (1..=256).contains(&text.len()) && !text.contains(char::is_control);
    let warning = version["deprecationWarning"].as_str();
    refuse.unless(
        warning.is_none_or(|text| version["deprecated"] == true && is_warning(text)),
        "deprecationWarning needs `deprecated: true`, and one line of at most 256 bytes",
    );
    for column in version.list(&["additionalPrinterColumns"]) {
        check_column(column, &mut refuse);
    }
    check_subresources(version, &mut refuse);
    check_selectable(version.list(&["selectableFields"]), schema, &mut refuse);
    refuse.0
}

fn check_column(column: &Value, refuse: &mut Refusals) {
    let name = column.text(&["name"]);
    refuse.unless(!name.is_empty(), "a printer column needs a name");
    refuse.unless(
        COLUMN_TYPES.contains(&column.text(&["type"])),
        &format!(
            "the type of the column {name} must be one of {}",
            COLUMN_TYPES.join(", ")
        ),
    );
    refuse.unless(
        COLUMN_FORMATS.contains(&column.text(&["format"])),
        &format!("the format of the column {name} is unknown"),
    );
    refuse.unless(
        column.text(&["jsonPath"]).starts_with('.'),
        &format!("the jsonPath of the column {name} must start with a dot"),
    );
}

fn check_subresources(version: &Value, refuse: &mut Refusals) {
    let root = version.at(&["schema", "openAPIV3Schema"]);
    if version.at(&["subresources", "status"]).is_object() {
        for keyword in NOT_AT_ROOT_WITH_STATUS {
            refuse.unless(
                root[keyword].is_null(),
                &format!("with a status subresource, the root can't have `{keyword}`"),
            );
        }
    }
    let scale = version.at(&["subresources", "scale"]);
    if scale.is_null() {
        return;
    }
    let is_under = |key, parent| scale.text(&[key]).starts_with(parent);
    refuse.unless(
        is_under("specReplicasPath", ".spec.") && is_under("statusReplicasPath", ".status."),
        "scale needs a specReplicasPath under .spec and a statusReplicasPath under .status",
    );
    let selector = "labelSelectorPath";
    refuse.unless(
        scale.text(&[selector]).is_empty()
            || is_under(selector, ".spec.")
            || is_under(selector, ".status."),
        "the labelSelectorPath of scale must be under .spec or .status",
    );
}

fn check_selectable(fields: &[Value], schema: &Schema, refuse: &mut Refusals) {
    let paths = || fields.iter().map(|field| field.text(&["jsonPath"]));
    refuse.unless(
        fields.len() <= MAX_SELECTABLE && are_distinct(paths()),
        "there can be at most eight selectable fields, and none twice",
    );
    for path in paths() {
        let kind = schema.at_field_path(path).and_then(|field| field.kind);
        let is_scalar = matches!(kind, Some(Type::String | Type::Integer | Type::Boolean));
        if !is_scalar || path.contains('[') || path.starts_with(".metadata.") {
            let reason =
                "a selectable field must be a declared string, integer or boolean outside metadata";
            refuse.0.push(Refusal::certain(path, reason));
        }
    }
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> bool {
    let mut seen = HashSet::new();
    names.all(|name| seen.insert(name))
}

/// A part of a domain name.
fn is_word(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

/// A label of RFC 1035.
fn is_label(text: &str) -> bool {
    is_word(text) && text.len() <= 63 && text.starts_with(|it: char| it.is_ascii_lowercase())
}
