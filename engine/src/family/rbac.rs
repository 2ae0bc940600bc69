//! Rights that an operator needs and won't have.

use serde_json::Value;

use super::{Move, Operator, Release, Side};
use crate::object::Object;
use crate::report::rules::error;
use crate::report::{Finding, Rule, Severity};

const RIGHT_MISSING: Rule = error(
    "operator-right-missing",
    "Add the new release's roles and bindings to the target.",
);

/// Something that an operator must be allowed from some release on.
pub(crate) struct Right {
    pub since: Release,
    pub group: &'static str,
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
    /// Set if only one feature needs it.
    pub only_for: Option<&'static str>,
}

impl Right {
    /// The right to keep a cache of a resource and to write it.
    pub const fn manage(since: Release, group: &'static str, resource: &'static str) -> Self {
        Self {
            since,
            group,
            resource,
            verbs: &["list", "watch", "update"],
            only_for: None,
        }
    }

    pub const fn verbs(self, verbs: &'static [&'static str]) -> Self {
        Self { verbs, ..self }
    }

    pub const fn only_for(self, feature: &'static str) -> Self {
        Self {
            only_for: Some(feature),
            ..self
        }
    }

    fn is_granted_by(&self, rule: &Value, verb: &str) -> bool {
        let lists = |key, wanted: &str| {
            rule.texts(&[key])
                .iter()
                .any(|it| *it == "*" || *it == wanted)
        };
        lists("apiGroups", self.group) && lists("resources", self.resource) && lists("verbs", verb)
    }
}

pub(super) fn missing(change: &Move, after: &Side<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let is_moved = |operator: &&Operator| {
        change.moves_operator
            && operator.family == change.family
            && operator.release.is_none_or(|it| it >= change.to.first)
    };
    // With no binding in sight, rights are granted in a way that we can't see.
    if !after
        .objects
        .iter()
        .any(|object| object.kind().ends_with("RoleBinding"))
    {
        return findings;
    }
    for operator in after.operators.iter().filter(is_moved) {
        let rules = rules_of(operator, &after.objects);
        for right in change
            .family
            .table()
            .rights
            .iter()
            .filter(|right| right.since <= change.to.first)
        {
            let lacking = right
                .verbs
                .iter()
                .filter(|verb| !rules.iter().any(|rule| right.is_granted_by(rule, verb)));
            let lacking = lacking.copied().collect::<Vec<_>>().join(", ");
            if lacking.is_empty() {
                continue;
            }
            let purpose = right
                .only_for
                .map(|feature| format!(", which {feature} needs"))
                .unwrap_or_default();
            let account = format!(
                "{}/{}",
                operator.address.namespace, operator.service_account
            );
            let mut finding = Finding::new(
                &RIGHT_MISSING,
                format!(
                    "the service account {account} may not {lacking} {}{purpose}",
                    right.resource
                ),
            );
            finding.path = Some(right.resource.to_owned());
            if right.only_for.is_some() {
                finding.severity = Severity::Warning;
            }
            findings.push(finding);
        }
    }
    findings
}

/// The rules of every role that is bound to the operator, in any namespace.
fn rules_of<'a>(operator: &Operator, objects: &[&'a Value]) -> Vec<&'a Value> {
    let (namespace, account) = (
        operator.address.namespace.as_str(),
        operator.service_account.as_str(),
    );
    let is_operator =
        |binding: &Value, subject: &Value| match (subject.kind(), subject.text(&["name"])) {
            ("ServiceAccount", name) => {
                name == account
                    && subject["namespace"].as_str().unwrap_or(binding.namespace()) == namespace
            }
            ("User", name) => name == format!("system:serviceaccount:{namespace}:{account}"),
            (_, "system:authenticated" | "system:serviceaccounts") => true,
            (_, name) => name.strip_prefix("system:serviceaccounts:") == Some(namespace),
        };
    let bindings = objects.iter().filter(|binding| {
        binding
            .list(&["subjects"])
            .iter()
            .any(|it| is_operator(binding, it))
    });
    let roles = bindings.flat_map(|binding| {
        objects.iter().filter(|role| {
            (role.kind(), role.name())
                == (
                    binding["roleRef"].kind(),
                    binding.text(&["roleRef", "name"]),
                )
                && (role.kind() == "ClusterRole" || role.namespace() == binding.namespace())
        })
    });
    roles.flat_map(|role| role.list(&["rules"])).collect()
}
