//! Templates that other objects are rendered from, and fields that users declare immutable.

use serde_json::Value;

use super::Request;
use crate::address::Address;
use crate::catalogue::*;
use crate::family::Lookup;
use crate::object::{Object, digest, remove, set};
use crate::report::Finding;
use crate::rules::{KindName, Reference, Rules};

/// On a referrer: the hash of the content that its template had when it was rendered.
pub const PIN: &str = "kubectl-flink.dev/template-hash";

impl KindName {
    /// Whether `object` is of this kind, at any version.
    pub fn describes(&self, object: &Value) -> bool {
        object.kind() == self.kind && object.group() == self.collection("").group()
    }

    /// Its objects in `namespace`, or in all if that is empty.
    pub fn collection(&self, namespace: &str) -> Address {
        Address::new(&self.api_version, &self.plural).within(if self.cluster_scoped {
            ""
        } else {
            namespace
        })
    }
}

/// Everything but metadata and status.
fn content(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(key, _)| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()))
        .map(|(key, it)| (key.clone(), it.clone()))
        .collect()
}

fn pin_of(template: &Value) -> String {
    format!("1.{}", digest(&content(template)))
}

impl Reference {
    fn template_of(&self, referrer: &Value) -> Option<Address> {
        let name = self
            .name
            .find(referrer)
            .first()?
            .as_str()
            .filter(|name| !name.is_empty())?;
        Some(self.template.collection(referrer.namespace()).named(name))
    }

    fn is_rendered(&self, referrer: &Value) -> bool {
        let is_set = |value: &&Value| {
            !(value.is_null() || value.as_array().is_some_and(Vec::is_empty) || *value == "")
        };
        self.rendered
            .as_ref()
            .map_or(!referrer.annotation(PIN).is_empty(), |path| {
                path.find(referrer).iter().any(is_set)
            })
    }

    fn referrers<'a>(&self, template: &Value, facts: &'a [Value]) -> Vec<&'a Value> {
        let names_it = |it: &&Value| {
            self.template_of(it)
                .is_some_and(|it| it.name == template.name())
        };
        facts
            .iter()
            .filter(|it| {
                self.referrer.describes(it) && it["metadata"]["deletionTimestamp"].is_null()
            })
            .filter(names_it)
            .collect()
    }
}

fn changes_content(request: &Request) -> bool {
    request.operation != "UPDATE" || content(&request.old_object) != content(&request.object)
}

pub(super) fn lookups(request: &Request, rules: &Rules) -> Vec<Lookup> {
    let template = request.subject();
    let references = rules
        .templates
        .iter()
        .filter(|it| it.template.describes(template) && changes_content(request));
    references
        .map(|it| it.referrer.collection(template.namespace()).into())
        .collect()
}

pub(super) fn review(request: &Request, rules: &Rules, facts: &[Value]) -> Vec<Finding> {
    let (subject, old) = (request.subject(), &request.old_object);
    let mut findings = Vec::new();
    for reference in rules
        .templates
        .iter()
        .filter(|it| it.template.describes(subject) && changes_content(request))
    {
        let (finding, is_hit): (_, &dyn Fn(&Value) -> bool) = match request.operation.as_str() {
            "DELETE" => (
                Finding::new(&TEMPLATE_REFERENCED, "other objects name this template"),
                &|_| true,
            ),
            "UPDATE" => (
                at(
                    &TEMPLATE_IMMUTABLE,
                    ".spec",
                    "changes, and with it what was rendered from it",
                ),
                &|it| reference.is_rendered(it),
            ),
            _ => (
                at(
                    &TEMPLATE_REPLACED,
                    ".spec",
                    "is not known to be what other objects were rendered from",
                ),
                &|it| reference.is_rendered(it) && it.annotation(PIN) != pin_of(subject),
            ),
        };
        let hit = reference
            .referrers(subject, facts)
            .into_iter()
            .filter(|it| is_hit(it));
        findings.extend(
            Some(hit.fold(finding, |finding, it| finding.hitting(&it.id(), None)))
                .filter(|it| !it.objects.is_empty()),
        );
    }
    if request.operation == "UPDATE" {
        if rules
            .templates
            .iter()
            .any(|it| it.referrer.describes(subject) && it.is_rendered(old))
            && changes_content(request)
        {
            findings.push(at(
                &REFERRER_IMMUTABLE,
                ".spec",
                "changes after it was rendered",
            ));
        }
        let paths = rules
            .immutable
            .iter()
            .filter(|it| it.of.describes(subject))
            .flat_map(|it| &it.paths);
        let changed = paths.filter(|path| path.find(old) != path.find(subject));
        findings.extend(
            changed.map(|path| at(&IMMUTABLE_FIELD, &path.to_string(), "is declared immutable")),
        );
    }
    findings
}

/// The template whose hash is to be pinned on the object of `request`.
pub fn template_to_pin(request: &Request, rules: &Rules) -> Option<Address> {
    rules
        .templates
        .iter()
        .find(|it| it.referrer.describes(&request.object))?
        .template_of(&request.object)
}

/// Pins the hash of `template` on `referrer`. A client can neither change nor remove a pin.
pub fn pin(request: &Request, rules: &Rules, template: Option<&Value>, referrer: &mut Value) {
    let earlier = Some(request.old_object.annotation(PIN))
        .filter(|pin| !pin.is_empty() && !changes_content(request));
    // A restored backup brings the pin of a template that may be restored after it.
    let restored = Some(request.object.annotation(PIN))
        .filter(|pin| !pin.is_empty() && request.operation == "CREATE");
    let is_rendered = rules
        .templates
        .iter()
        .any(|it| it.referrer.describes(referrer) && it.is_rendered(&request.old_object));
    let template = template.filter(|_| !(is_rendered && earlier.is_some()));
    match template
        .map(pin_of)
        .or(earlier.or(restored).map(str::to_owned))
    {
        Some(pin) => set(referrer, &["metadata", "annotations", PIN], pin),
        None => drop(remove(referrer, &["metadata", "annotations", PIN])),
    }
}

/// The referrers among `facts` that need a write, to get the pin of the template that `request` stores.
pub fn waiting_for_pin(request: &Request, rules: &Rules, facts: &[Value]) -> Vec<Address> {
    let template = &request.object;
    let mut waiting = Vec::new();
    for reference in rules
        .templates
        .iter()
        .filter(|it| it.template.describes(template))
    {
        let unpinned = reference
            .referrers(template, facts)
            .into_iter()
            .filter(|it| it.annotation(PIN) != pin_of(template));
        waiting.extend(unpinned.map(|it| {
            reference
                .referrer
                .collection(it.namespace())
                .named(it.name())
        }));
    }
    waiting
}
