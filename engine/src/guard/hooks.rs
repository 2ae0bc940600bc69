//! The entries of our webhook configurations. Match conditions keep the server out of all that isn't its business,
//! so that an outage blocks nothing but the edits that it guards.

use serde_json::{Value, json};

use super::PROTECTED;
use crate::convert::Route;
use crate::convert::stash::{STASH, STATUS_STASH};
use crate::family::Family;
use crate::names;
use crate::object::{Object, digest};
use crate::rules::{KindName, Rules};

/// How long the API server waits for a review, in seconds.
pub const TIMEOUT: u64 = 10;
/// Those who delete only what is already meant to go.
pub const COLLECTORS: [&str; 3] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
];
/// Starts the names of the entries that convert old field names, which an upgrade adds.
const CONVERTS: &str = "convert.";
const SPEC_CHANGES: &str = "object.metadata.generation != oldObject.metadata.generation";

/// Who can learn an entry's secret path. The API server quotes it to a writer whose review fails, so each audience has
/// its own, which shows no more than that audience may see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// Those who may change CRDs. Entries that fail open belong here too, since nobody sees their errors.
    Administrators,
    /// Those who may write some job.
    JobWriters,
    /// Those who may write a kind that a rules file names.
    DeclaredWriters,
}

impl Audience {
    /// All of them.
    pub const ALL: [Self; 3] = [
        Self::Administrators,
        Self::JobWriters,
        Self::DeclaredWriters,
    ];

    /// Its path segment, from that of administrators.
    pub fn prefix(self, first: &str) -> String {
        match self {
            _ if first.is_empty() => String::new(),
            Self::Administrators => first.to_owned(),
            Self::JobWriters => format!("/{}", digest(&json!([first, "jobs"]))),
            Self::DeclaredWriters => format!("/{}", digest(&json!([first, "declared"]))),
        }
    }

    fn of_hook(name: &str) -> Self {
        match name {
            "crds" | "stored-versions" | "deletes" | "snapshots" | "namespaces" => {
                Self::Administrators
            }
            "declared" | "pins" => Self::DeclaredWriters,
            _ => Self::JobWriters,
        }
    }
}

/// Whether `configuration` has the administrators' path where others can learn it, as the first release had.
pub fn exposes_prefix(configuration: &Value) -> bool {
    let path = |hook: &Value| hook["clientConfig"]["service"]["path"].clone();
    let hooks = configuration.list(&["webhooks"]);
    let edits = hooks
        .iter()
        .find(|hook| hook["name"] == "edits.kubectl-flink.dev");
    edits.is_some_and(|edits| path(edits) == path(&hooks[0]))
}

/// How the API server reaches the webhook.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// Its URL, unless it is our Service.
    pub url: Option<String>,
    /// The path segment under which reviews may look up objects, with its slash, or nothing.
    pub prefix: String,
    /// The CAs to trust, in base64.
    pub ca_bundle: String,
}

impl Endpoint {
    /// The endpoint that an armed ValidatingWebhookConfiguration names.
    pub fn of(configuration: &Value) -> Option<Self> {
        let address = &configuration.list(&["webhooks"]).first()?["clientConfig"];
        let base = |path: &Value| {
            path.as_str()
                .and_then(|it| it.strip_suffix("/validate"))
                .map(str::to_owned)
        };
        let (url, prefix) = (base(&address["url"]), base(&address["service"]["path"]));
        (url.is_some() || prefix.is_some()).then(|| Self {
            url,
            prefix: prefix.unwrap_or_default(),
            ca_bundle: address.text(&["caBundle"]).to_owned(),
        })
    }

    /// The `clientConfig` for `path`.
    pub fn address(&self, path: &str) -> Value {
        match &self.url {
            Some(url) => json!({"url": format!("{url}{path}"), "caBundle": self.ca_bundle}),
            None => {
                let service = json!({"namespace": names::NAMESPACE, "name": names::WEBHOOK, "port": 443, "path": path});
                json!({"service": service, "caBundle": self.ca_bundle})
            }
        }
    }

    /// Every field is spelled out, so that an entry equals what the API server returns.
    fn hook(&self, name: &str, path: &str, rules: Vec<Value>, condition: &str) -> Value {
        let mut hook = json!({
            "name": format!("{name}.kubectl-flink.dev"),
            "clientConfig": self.address(&format!("{}{path}", Audience::of_hook(name).prefix(&self.prefix))),
            "rules": rules,
            "matchConditions": [{"name": "is-guarded", "expression": condition}],
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT,
            "admissionReviewVersions": ["v1"],
        });
        if path.starts_with("/mutate") {
            hook["reinvocationPolicy"] = "Never".into();
        }
        hook
    }

    /// The entries of the ValidatingWebhookConfiguration.
    pub fn validating(&self, rules: &Rules) -> Vec<Value> {
        let hook = |name, rules, condition: &str| self.hook(name, "/validate", rules, condition);
        let lenient = |mut hook: Value| {
            hook["failurePolicy"] = "Ignore".into();
            hook
        };
        let is_guarded = format!(
            "(oldObject.spec.group in {} || oldObject.metadata.name in {})",
            json!(rules.guarded_groups),
            json!(rules.converted_crds())
        );
        let crds =
            |plural, operations: &[&str]| vec![rule("apiextensions.k8s.io", &[plural], operations)];
        let jobs = |operation| {
            let of = |family: Family| {
                rule(
                    family.group(),
                    &Vec::from_iter(family.plurals()),
                    &[operation],
                )
            };
            Family::ALL.map(of).to_vec()
        };
        let scales = Family::ALL.map(|family| {
            let plurals: Vec<_> = family
                .plurals()
                .map(|plural| format!("{plural}/scale"))
                .collect();
            rule(
                family.group(),
                &Vec::from_iter(plurals.iter().map(String::as_str)),
                &["UPDATE"],
            )
        });

        let tables = Family::ALL.map(Family::table);
        let snapshots = tables
            .iter()
            .filter(|table| !table.snapshot_plurals.is_empty());
        let snapshots =
            snapshots.map(|table| rule(table.group, table.snapshot_plurals, &["DELETE"]));
        let controls = tables.iter().filter_map(|table| table.control_annotation);
        let controls: Vec<_> = controls.map(annotation_changes).collect();
        let is_person = format!("!(request.userInfo.username in {})", json!(COLLECTORS));
        let is_protected =
            format!("oldObject.metadata.?labels[?'{PROTECTED}'].orValue('') == 'true'");
        let mut declared: Vec<_> = rules
            .immutable
            .iter()
            .map(|it| kind_rule(&it.of, &["UPDATE"]))
            .collect();
        for reference in &rules.templates {
            declared.extend([
                kind_rule(&reference.template, &["CREATE", "UPDATE", "DELETE"]),
                kind_rule(&reference.referrer, &["UPDATE"]),
            ]);
        }
        vec![
            hook(
                "crds",
                crds("customresourcedefinitions", &["UPDATE", "DELETE"]),
                &format!("{is_guarded} && (object == null || {SPEC_CHANGES})"),
            ),
            hook(
                "stored-versions",
                crds("customresourcedefinitions/status", &["UPDATE"]),
                &format!(
                    "{is_guarded} && oldObject.status.storedVersions.exists(it, !(it in object.status.storedVersions))"
                ),
            ),
            hook(
                "edits",
                jobs("UPDATE"),
                &format!(
                    "!has(object.metadata.deletionTimestamp) && ({SPEC_CHANGES} || {}) && !{}",
                    controls.join(" || "),
                    stays_canary()
                ),
            ),
            hook("scales", scales.to_vec(), "object.spec != oldObject.spec"),
            hook(
                "protected",
                jobs("DELETE"),
                &format!("{is_person} && {is_protected}"),
            ),
            lenient(hook(
                "deletes",
                jobs("DELETE"),
                &format!("{is_person} && !({is_protected})"),
            )),
            lenient(hook("snapshots", snapshots.collect(), &is_person)),
            lenient(hook(
                "namespaces",
                vec![rule("", &["namespaces"], &["DELETE"])],
                "!has(oldObject.metadata.deletionTimestamp)",
            )),
            hook(
                "declared",
                declared,
                &format!(
                    "{is_person} && (object == null || oldObject == null || !has(object.metadata.generation) || {SPEC_CHANGES})"
                ),
            ),
            hook("stash", converted(rules, &["UPDATE"]), &stash_changes()),
        ]
    }

    /// The entries of the MutatingWebhookConfiguration. Those that upgrades added to `live` stay, with our CAs.
    pub fn mutating(&self, rules: &Rules, live: &[Value]) -> Vec<Value> {
        let referrers = rules
            .templates
            .iter()
            .map(|it| kind_rule(&it.referrer, &["CREATE", "UPDATE"]))
            .collect();
        let own = [
            self.hook(
                "pins",
                "/mutate",
                referrers,
                "!has(object.metadata.deletionTimestamp)",
            ),
            self.hook(
                "stash",
                "/mutate",
                converted(rules, &["UPDATE"]),
                &stash_changes(),
            ),
        ];
        let added = live
            .iter()
            .filter(|hook| hook.text(&["name"]).starts_with(CONVERTS))
            .cloned()
            .map(|mut hook| {
                hook["clientConfig"]["caBundle"] = self.ca_bundle.clone().into();
                if let Some((_, shapes)) = hook
                    .text(&["clientConfig", "service", "path"])
                    .split_once("/mutate/")
                {
                    hook["clientConfig"] = self.address(&format!(
                        "{}/mutate/{shapes}",
                        Audience::JobWriters.prefix(&self.prefix)
                    ));
                }
                hook
            });
        added.chain(own).collect()
    }

    /// The entry for a CRD whose old shape is still taken. Within one version, it converts old field names.
    /// Across two, it refuses an object that the other version could not show.
    pub fn converting(&self, route: &Route) -> Value {
        let (plural, group) = route.crd.split_once('.').unwrap_or_default();
        let path = format!("/mutate/{}/{}", route.from_shape, route.to_shape);
        let changes = "object.?spec != oldObject.?spec || object.metadata.?annotations != oldObject.metadata.?annotations";
        let condition = &format!(
            "!has(object.metadata.deletionTimestamp) && (oldObject == null || (({changes}) && !{}))",
            stays_canary()
        );
        self.hook(
            &format!("{CONVERTS}{}", route.crd),
            &path,
            vec![rule(group, &[plural], &["CREATE", "UPDATE"])],
            condition,
        )
    }
}

/// Whether `hook` converts old field names for this CRD.
pub fn converts_for(hook: &Value, crd: &str) -> bool {
    hook["name"] == format!("{CONVERTS}{crd}.kubectl-flink.dev")
}

fn rule(group: &str, plurals: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": plurals, "operations": operations, "scope": "*"})
}

fn kind_rule(kind: &KindName, operations: &[&str]) -> Value {
    rule(kind.collection("").group(), &[&kind.plural], operations)
}

fn converted(rules: &Rules, operations: &[&str]) -> Vec<Value> {
    rules
        .converted_crds()
        .into_iter()
        .filter_map(|name| name.split_once('.'))
        .map(|(plural, group)| rule(group, &[plural], operations))
        .collect()
}

/// An operator that can't edit its canary fails its liveness probe.
fn stays_canary() -> String {
    let labels = Family::ALL
        .into_iter()
        .filter_map(|family| family.table().canary_label);
    let tests: Vec<_> = labels
        .map(|label| format!("it.metadata.?labels[?'{label}'].orValue('') == 'true'"))
        .collect();
    format!("[object, oldObject].all(it, {})", tests.join(" || "))
}

fn stash_changes() -> String {
    format!(
        "{} || {}",
        annotation_changes(STASH),
        annotation_changes(STATUS_STASH)
    )
}

fn annotation_changes(key: &str) -> String {
    format!(
        "object.metadata.?annotations[?'{key}'].orValue('') != oldObject.metadata.?annotations[?'{key}'].orValue('')"
    )
}
