//! A CRD that goes on taking the manifests of earlier releases.

use serde_json::{Value, json};

use crate::convert::Route;
use crate::crd::{CONVERTING, Crd};
use crate::guard::hooks::Endpoint;
use crate::object::{remove, set};
use crate::rules::Rules;

const INJECT_CA: &str = "cert-manager.io/inject-ca-from";

/// A CRD that goes on taking the manifests of earlier ones.
pub struct Lenient<'a> {
    crd: Value,
    /// Those earlier CRDs, newest first, each with its way to this one.
    pub accepted: Vec<(&'a Value, Route)>,
}

impl<'a> Lenient<'a> {
    /// `target`, changed for those of the `earlier` CRDs, newest first, whose manifests need it and can be converted.
    pub fn new(rules: &Rules, earlier: &[&'a Value], target: &Value, with_operator: bool) -> Self {
        let mut lenient = Self {
            crd: target.clone(),
            accepted: Vec::new(),
        };
        let compiled = Crd::new(target).ok();
        for old in earlier {
            let widened = || {
                let route = rules.route(
                    &Crd::new(old).ok()?,
                    compiled.as_ref()?,
                    with_operator,
                    true,
                )?;
                // Conversion knows an object by its version, so each other version has one shape.
                let is_taken = lenient
                    .between_versions()
                    .any(|it| it.from_version == route.from_version);
                let crd = rules.chain(&route.crd).along(&route)?.lenient_crd(
                    &route,
                    old,
                    &lenient.crd,
                )?;
                (!is_taken).then_some((crd, route))
            };
            if let Some((crd, route)) = widened() {
                lenient.crd = crd;
                lenient.accepted.push((old, route));
            }
        }
        lenient
    }

    /// The ways from other versions, which the conversion webhook goes.
    pub fn between_versions(&self) -> impl Iterator<Item = &Route> {
        self.accepted
            .iter()
            .map(|(_, route)| route)
            .filter(|route| route.from_version != route.to_version)
    }

    /// The way on which writes are converted on admission: the longest within the version, if there is one.
    pub fn on_apply(&self) -> Option<&Route> {
        let routes = || self.accepted.iter().map(|(_, route)| route);
        routes()
            .rfind(|route| route.from_version == route.to_version)
            .or_else(|| routes().next())
    }

    /// The CRD, which has `endpoint` convert between its versions.
    pub fn served_by(&self, endpoint: &Endpoint) -> Value {
        let mut crd = self.crd.clone();
        let Some(first) = self.between_versions().next() else {
            set(
                &mut crd,
                &["metadata", "labels", CONVERTING],
                "within-version",
            );
            return crd;
        };
        let shapes: Vec<_> = self
            .between_versions()
            .map(|route| route.from_shape.as_str())
            .collect();
        let address =
            endpoint.address(&format!("/convert/{}/{}", shapes.join("/"), first.to_shape));
        let webhook = json!({"clientConfig": address, "conversionReviewVersions": ["v1"]});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        // cert-manager would put the operator's CA in place of ours.
        remove(&mut crd, &["metadata", "annotations", INJECT_CA]);
        set(
            &mut crd,
            &["metadata", "labels", CONVERTING],
            "between-versions",
        );
        crd
    }
}
