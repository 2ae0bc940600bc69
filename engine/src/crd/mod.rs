//! A CustomResourceDefinition, and what the API server does with an object under it.

pub mod fence;
mod lift;
mod refusals;

use serde_json::{Value, json};

pub use self::lift::lift;
pub(crate) use self::lift::{PRESERVE, preserving};
use crate::address::Address;
use crate::object::Object;
use crate::schema::{Budget, Issue, Refusal, Root, Schema};

/// Whether `object` is a CRD, of either API version.
pub fn is_crd(object: &Value) -> bool {
    object.kind() == "CustomResourceDefinition" && object.group() == "apiextensions.k8s.io"
}

/// The versions of a CRD, for changing.
pub(crate) fn versions_mut(crd: &mut Value) -> impl Iterator<Item = &mut Value> {
    crd.pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// Why an object can't be read as a CRD.
#[derive(Debug, thiserror::Error)]
#[error("not a complete CustomResourceDefinition: it has no `{0}`")]
pub struct Incomplete(&'static str);

/// A CRD with its schemas compiled.
#[derive(Clone, Debug)]
pub struct Crd {
    /// `plural.group`.
    pub name: String,
    /// The API group.
    pub group: String,
    /// The kind of its objects.
    pub kind: String,
    /// The resource's name in URLs.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The other names that kubectl takes for it.
    pub(crate) aliases: Vec<String>,
    pub(crate) versions: Vec<Version>,
    /// The versions that objects in etcd may have.
    pub(crate) stored_versions: Vec<String>,
    pub(crate) converts_by_webhook: bool,
    /// Whether it holds two shapes, while a run rewrites its objects.
    pub is_wide: bool,
    pub(crate) refusals: Vec<(Option<String>, Refusal)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Version {
    pub name: String,
    pub served: bool,
    pub storage: bool,
    pub schema: Schema,
    pub has_status: bool,
    pub scale: Value,
    pub selectable: Vec<String>,
}

/// An object as a client reads it back after a create, with the outcome of its validation.
pub(crate) struct Created<'c> {
    pub object: Value,
    pub issues: Vec<Issue<'c>>,
}

impl Crd {
    /// Compiles a CRD. What the API server would refuse in it is no error here, but a finding of the verdict.
    pub fn new(source: &Value) -> Result<Self, Incomplete> {
        Self::within(source, &Budget::default())
    }

    /// The same within `budget`. Past it, no further rule is read.
    pub fn within(source: &Value, budget: &Budget) -> Result<Self, Incomplete> {
        let source = lift(source);
        let spec = &source["spec"];
        let needed = |field: &'static str| {
            let text = source.text(&field.split('.').collect::<Vec<_>>());
            if text.is_empty() {
                Err(Incomplete(field))
            } else {
                Ok(text.to_owned())
            }
        };
        let names = |key| spec["names"].texts(&[key]).into_iter().map(str::to_owned);
        let mut crd = Self {
            name: needed("metadata.name")?,
            group: needed("spec.group")?,
            kind: needed("spec.names.kind")?,
            plural: needed("spec.names.plural")?,
            namespaced: needed("spec.scope")? == "Namespaced",
            aliases: names("shortNames").chain(names("categories")).collect(),
            versions: Vec::new(),
            stored_versions: source
                .texts(&["status", "storedVersions"])
                .into_iter()
                .map(str::to_owned)
                .collect(),
            converts_by_webhook: spec.text(&["conversion", "strategy"]) == "Webhook",
            is_wide: is_wide(&source),
            refusals: Vec::new(),
        };
        spec.list(&["versions"])
            .iter()
            .for_each(|version| crd.add_version(version, budget));
        let storage = crd
            .storage()
            .ok_or(Incomplete("spec.versions[].storage: true"))?
            .name
            .clone();
        if !crd.stored_versions.contains(&storage) {
            crd.stored_versions.push(storage);
        }
        let mut reasons = refusals::of_crd(&source);
        if let Some(cause) = budget.exhausted() {
            reasons.push(Refusal::doubtful(
                "",
                format!("not all of it was checked: {cause}"),
                f64::NAN,
            ));
        }
        crd.refusals
            .extend(reasons.into_iter().map(|it| (None, it)));
        Ok(crd)
    }

    /// Replaces what the CRD says of the versions that objects in etcd may have. The storage version stays one.
    pub fn assume_stored(&mut self, versions: &[&str]) {
        let is_stored =
            |version: &&Version| version.storage || versions.contains(&version.name.as_str());
        let stored = self.versions.iter().filter(is_stored);
        self.stored_versions = stored.map(|version| version.name.clone()).collect();
    }

    /// Whether it has a version of this name, served or not.
    pub fn has_version(&self, name: &str) -> bool {
        self.version(name).is_some()
    }

    fn add_version(&mut self, source: &Value, budget: &Budget) {
        let name = source.text(&["name"]).to_owned();
        let root = Root {
            api_version: &self.api_version(&name),
            kind: &self.kind,
        };
        let schema = source.at(&["schema", "openAPIV3Schema"]);
        let (mut schema, mut refusals) = Schema::compile(schema, &root, budget);
        refusals.extend(refusals::of_version(source, &schema));
        let scale = source.at(&["subresources", "scale"]);
        demand_of_scale(&mut schema, scale);
        self.refusals.extend(
            refusals
                .into_iter()
                .map(|refusal| (Some(name.clone()), refusal)),
        );
        self.versions.push(Version {
            name,
            served: source["served"] == true,
            storage: source["storage"] == true,
            schema,
            has_status: source.at(&["subresources", "status"]).is_object(),
            scale: scale.clone(),
            selectable: source
                .list(&["selectableFields"])
                .iter()
                .map(|it| it.text(&["jsonPath"]).to_owned())
                .collect(),
        });
    }

    /// The same CRD with other versions, whose objects are all stored at the storage version.
    pub(crate) fn with_versions(&self, versions: Vec<Version>) -> Self {
        Self {
            name: self.name.clone(),
            group: self.group.clone(),
            kind: self.kind.clone(),
            plural: self.plural.clone(),
            aliases: self.aliases.clone(),
            stored_versions: versions
                .iter()
                .filter(|it| it.storage)
                .map(|it| it.name.clone())
                .collect(),
            refusals: self.refusals.clone(),
            versions,
            ..*self
        }
    }

    /// Where its objects are listed, if it serves any version.
    pub fn objects(&self) -> Option<Address> {
        self.objects_at(self.version_to_read()?)
    }

    /// Where its objects are listed at `version`, if it serves that.
    pub fn objects_at(&self, version: &str) -> Option<Address> {
        self.served(version)
            .map(|_| Address::new(&self.api_version(version), &self.plural))
    }

    /// Where they are listed at its other served versions, which may show fields that [`Self::objects`] does not.
    /// What a webhook shows at a version that `next` drops is stored nowhere, and that webhook may well be down.
    pub fn other_views(&self, next: &Self) -> Vec<Address> {
        let is_other = |version: &&Version| Some(version.name.as_str()) != self.version_to_read();
        let matters =
            |version: &&Version| !self.converts_by_webhook || next.served(&version.name).is_some();
        self.versions
            .iter()
            .filter(is_other)
            .filter(matters)
            .filter_map(|version| self.objects_at(&version.name))
            .collect()
    }

    /// Whether the version at which objects are read keeps a top-level field that it does not declare.
    pub fn is_open(&self) -> bool {
        self.version_to_read()
            .and_then(|name| self.version(name))
            .is_some_and(|it| it.schema.preserves_unknown)
    }

    /// Whether a webhook converts between its versions.
    pub fn has_conversion_webhook(&self) -> bool {
        self.converts_by_webhook
    }

    /// `group/version`.
    pub fn api_version(&self, version: &str) -> String {
        format!("{}/{version}", self.group)
    }

    /// Whether `object` is one of this CRD's.
    pub fn describes(&self, object: &Value) -> bool {
        object.group() == self.group && object.kind() == self.kind
    }

    /// Whether it serves this `group/version`.
    pub fn serves(&self, api_version: &str) -> bool {
        self.versions
            .iter()
            .any(|version| version.served && self.api_version(&version.name) == api_version)
    }

    /// The version at which to list stored objects: the storage version if it is served.
    pub fn version_to_read(&self) -> Option<&str> {
        let served = self.versions.iter().filter(|version| version.served);
        served
            .min_by_key(|version| !version.storage)
            .map(|version| version.name.as_str())
    }

    pub(crate) fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    pub(crate) fn served(&self, name: &str) -> Option<&Version> {
        self.version(name).filter(|version| version.served)
    }

    pub(crate) fn storage(&self) -> Option<&Version> {
        self.versions.iter().find(|version| version.storage)
    }

    /// Creates `object` at `version` and reads it back. The status counts as written, by whatever way.
    pub(crate) fn create<'c>(&'c self, version: &'c Version, mut object: Value) -> Created<'c> {
        version.schema.normalize(&mut object);
        let issues = version.schema.validate(&object);
        if let Some(storage) = self.storage() {
            self.read(storage, version, &mut object);
        }
        Created { object, issues }
    }

    /// Turns an object that etcd holds at `stored` into what a client reads at `version`.
    /// What a conversion webhook does can't be known, so it is taken to lose nothing.
    pub(crate) fn read(&self, stored: &Version, version: &Version, object: &mut Value) {
        if stored.name != version.name && !self.converts_by_webhook {
            stored.schema.normalize(object);
            version.schema.prune(object);
        }
    }
}

/// The API server checks the fields of a scale subresource on every write.
fn demand_of_scale(schema: &mut Schema, scale: &Value) {
    let replicas = json!({"type": "integer", "minimum": 0, "maximum": i32::MAX});
    let demands = [
        ("specReplicasPath", &replicas),
        ("statusReplicasPath", &replicas),
        ("labelSelectorPath", &json!({"type": "string"})),
    ];
    for (key, demand) in demands {
        let names: Vec<_> = scale.text(&[key]).split('.').skip(1).collect();
        if (1..MAX_SCALE_DEPTH).contains(&names.len()) {
            schema.demand(&names, demand);
        }
    }
}

/// No object is this deep, and schemas are walked by recursion.
const MAX_SCALE_DEPTH: usize = 100;

impl Version {
    pub fn without_schema(&self) -> Self {
        Self {
            name: self.name.clone(),
            schema: Schema::default(),
            scale: self.scale.clone(),
            selectable: self.selectable.clone(),
            ..*self
        }
    }

    /// The schema of a field written as `.spec.job.state`, if it is declared.
    pub fn declared(&self, path: &str) -> Option<&Schema> {
        path.split('.')
            .skip(1)
            .try_fold(&self.schema, |schema, name| {
                schema.field(name).filter(|it| !it.is_implied())
            })
    }
}

/// On a CRD that is not as its release ships it, because objects are being rewritten or old
/// manifests are converted.
pub const CONVERTING: &str = "kubectl-flink.dev/converting";
pub(crate) const REWRITING: &str = "rewriting";

/// Whether `crd` holds two shapes, while a run rewrites its objects.
pub fn is_wide(crd: &Value) -> bool {
    crd.label(CONVERTING) == REWRITING
}
