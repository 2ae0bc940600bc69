//! The rules file: conversions, and what the guard protects beyond the kinds that it knows.

mod chains;
mod merge;
pub mod review;

use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use crate::convert::Link;
use crate::family::Family;
use crate::manifest::{self, Error};
use crate::selector::Selector;

const BUILTIN_GUARDS: &str = "
templates:
  - referrer: {apiVersion: combo.io/v1alpha1, kind: Combination, plural: combinations}
    template: {apiVersion: combo.io/v1alpha1, kind: Template, plural: templates, clusterScoped: true}
    name: .spec.template
    rendered: .status.evaluations
";

/// The built-in rules and a user's.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub(crate) conversions: Vec<Link>,
    /// The API groups whose CRDs are guarded.
    pub guarded_groups: Vec<String>,
    /// Fields that may not change.
    pub immutable: Vec<Immutable>,
    /// Kinds that refer to templates.
    pub templates: Vec<Reference>,
    /// The user's file, for passing on to the webhook.
    pub source: String,
}

/// A kind, as a rules file names it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KindName {
    /// `group/version`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name in URLs.
    pub plural: String,
    /// Whether its objects live outside namespaces.
    #[serde(default)]
    pub cluster_scoped: bool,
}

/// Fields of a kind that may not change.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Immutable {
    /// The kind.
    pub of: KindName,
    /// The fields.
    pub paths: Vec<Selector>,
}

/// A kind whose objects are rendered from a template that they name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// The kind that refers.
    pub referrer: KindName,
    /// The kind that is referred to.
    pub template: KindName,
    /// Where the referrer names its template.
    pub name: Selector,
    /// What the referrer has once it is rendered. Without it, it counts as rendered as soon as its template exists.
    pub rendered: Option<Selector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    conversions: Option<Vec<Spanned<Link>>>,
    guarded_groups: Option<Vec<Spanned<String>>>,
    immutable: Option<Vec<Immutable>>,
    templates: Option<Vec<Reference>>,
}

fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| label.trim_matches('-') == label && !label.is_empty();
    text.bytes()
        .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b".-".contains(&it))
        && text.split('.').all(is_label)
}

impl Rules {
    /// The built-in rules.
    pub fn builtin() -> Self {
        let mut rules = Self {
            guarded_groups: Family::ALL.map(|family| family.group().to_owned()).into(),
            ..Self::default()
        };
        let conversions = Family::ALL.map(|family| family.table().conversions);
        for text in conversions.into_iter().chain([BUILTIN_GUARDS]) {
            rules
                .add("built-in rules", text.as_bytes())
                .expect("the built-in rules are valid, as every test shows");
        }
        rules
    }

    /// The built-in rules and those of a file.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Error> {
        let mut rules = Self::builtin();
        rules.add(file, bytes)?;
        rules.source = manifest::text(file, bytes)?.into_owned();
        Ok(rules)
    }

    fn add(&mut self, file: &str, bytes: &[u8]) -> Result<(), Error> {
        // Lines are known only to the YAML reader, which reads JSON too.
        for (document, _) in manifest::yaml_documents::<File>(file, &manifest::text(file, bytes)?)?
        {
            for link in document.conversions.into_iter().flatten() {
                self.add_link(link.value).map_err(|cause| {
                    Error::new(format!("{file}:{}", link.referenced.line()), cause)
                })?;
            }
            for group in document.guarded_groups.into_iter().flatten() {
                if !is_dns_name(&group.value) {
                    return Err(Error::new(
                        format!("{file}:{}", group.referenced.line()),
                        "this is not an API group",
                    ));
                }
                self.guarded_groups.push(group.value);
            }
            self.immutable
                .extend(document.immutable.into_iter().flatten());
            self.templates
                .extend(document.templates.into_iter().flatten());
        }
        Ok(())
    }

    fn add_link(&mut self, mut link: Link) -> Result<(), String> {
        let chain = || {
            self.conversions
                .iter()
                .filter(|known| known.crd == link.crd)
        };
        if link.name.is_empty() {
            link.name = format!("{}-{}", link.from, link.to);
        }
        if ![&link.crd, &link.name, &link.from, &link.to]
            .iter()
            .all(|it| is_dns_name(it))
            || !link.crd.contains('.')
        {
            return Err(
                "crd reads plural.group; it, name, from and to take lower-case letters, digits, - and ."
                    .to_owned(),
            );
        }
        if chain().any(|known| known.name == link.name) {
            return Err(format!(
                "another conversion of this CRD is named {}; give this one a `name`",
                link.name
            ));
        }
        if let Some(last) = chain().next_back().filter(|last| last.to != link.from) {
            return Err(format!(
                "list a CRD's conversions oldest first: the one before this ends at {}",
                last.to
            ));
        }
        if link.from != link.to && chain().any(|known| known.from == link.to) {
            return Err(
                "write each conversion once, from the older version; it runs both ways".to_owned(),
            );
        }
        if let Some((index, fault)) = link
            .steps
            .iter()
            .enumerate()
            .find_map(|(index, step)| Some((index, step.fault()?)))
        {
            return Err(format!("step {}: {fault}", index + 1));
        }
        let earlier = chain()
            .next_back()
            .map(|last| last.reach.clone())
            .unwrap_or_default();
        link.reach = link
            .steps
            .iter()
            .fold(earlier, |reach, step| reach.or(&step.reach()));
        self.conversions.push(link);
        Ok(())
    }

    /// What the webhook must be allowed, beyond its own role, to do what the user's file asks.
    pub fn rights(&self) -> Vec<Value> {
        let builtin = Self::builtin();
        let right = |group: &str, plural: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [plural], "verbs": verbs});
        let of_kind =
            |kind: &KindName, verbs| right(kind.collection("").group(), &kind.plural, verbs);
        let mut rights: Vec<_> = self.guarded_groups[builtin.guarded_groups.len()..]
            .iter()
            .map(|group| right(group, "*", &["list"]))
            .collect();
        for reference in &self.templates[builtin.templates.len()..] {
            rights.extend([
                of_kind(&reference.template, &["get"]),
                of_kind(&reference.referrer, &["list", "patch"]),
            ]);
        }
        for crd in self
            .converted_crds()
            .into_iter()
            .filter(|crd| !builtin.converted_crds().contains(crd))
        {
            let (plural, group) = crd.split_once('.').unwrap_or_default();
            let mut own_ca = right(
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                &["patch"],
            );
            own_ca["resourceNames"] = json!([crd]);
            rights.extend([right(group, plural, &["list"]), own_ca]);
        }
        rights
    }

    /// Tells one user's file from another, without showing it.
    pub fn source_digest(&self) -> String {
        crate::object::digest(&self.source.as_str().into())
    }

    /// Whether the CRD of this name is guarded: its group is, or we convert its objects.
    pub fn guards(&self, crd: &str) -> bool {
        crd.split_once('.')
            .is_some_and(|(_, group)| self.guarded_groups.iter().any(|it| it == group))
            || self.converted_crds().contains(&crd)
    }

    /// The CRDs that have conversions in the user's file.
    pub fn own_crds(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.conversions[Self::builtin().conversions.len()..]
            .iter()
            .map(|link| link.crd.as_str())
            .collect();
        names.dedup();
        names
    }

    /// The CRDs that have conversions.
    pub fn converted_crds(&self) -> Vec<&str> {
        let names: std::collections::BTreeSet<_> = self
            .conversions
            .iter()
            .map(|link| link.crd.as_str())
            .collect();
        names.into_iter().collect()
    }
}
