//! Who applies an object from git, and whether they would undo our writes.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::object::Object;

/// The object of Argo CD or Flux that applies another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// Its API group.
    pub group: String,
    /// Its kind.
    pub kind: String,
    /// Empty where the mark doesn't say.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Owner {
    /// The owner that `object`'s marks name. Helm sets Argo CD's default label too, so the owner may not exist.
    pub fn of(object: &Value) -> Option<Self> {
        let owner = |group: &str, kind: &str, namespace: &str, name: &str| {
            let [group, kind, namespace, name] = [group, kind, namespace, name].map(str::to_owned);
            (!name.is_empty()).then_some(Self {
                group,
                kind,
                namespace,
                name,
            })
        };
        let flux = |group: &str, kind| {
            owner(
                group,
                kind,
                object.label(&format!("{group}/namespace")),
                object.label(&format!("{group}/name")),
            )
        };
        let argo = |mark: &str| {
            let application = mark.split(':').next().unwrap_or_default();
            let (namespace, name) = application.split_once('_').unwrap_or(("", application));
            owner("argoproj.io", "Application", namespace, name)
        };
        flux("kustomize.toolkit.fluxcd.io", "Kustomization")
            .or_else(|| flux("helm.toolkit.fluxcd.io", "HelmRelease"))
            .or_else(|| argo(object.annotation("argocd.argoproj.io/tracking-id")))
            .or_else(|| argo(object.label("argocd.argoproj.io/instance")))
            .or_else(|| argo(object.label("app.kubernetes.io/instance")))
    }

    /// Whether `object` is this owner, and puts back what others change.
    pub fn heals(&self, object: &Value) -> bool {
        let spec = &object["spec"];
        let automated = spec.at(&["syncPolicy", "automated"]);
        object.name() == self.name
            && (self.namespace.is_empty() || object.namespace() == self.namespace)
            && match self.kind.as_str() {
                "Application" => automated["selfHeal"] == true && automated["enabled"] != false,
                "HelmRelease" => {
                    spec["suspend"] != true && spec["driftDetection"]["mode"] == "enabled"
                }
                _ => spec["suspend"] != true,
            }
    }
}
