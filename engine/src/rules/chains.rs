//! Finds the conversions that apply to a CRD or an object.

use serde_json::Value;

use super::Rules;
use crate::convert::{Chain, FIRST, Link, Route};
use crate::crd::Crd;
use crate::object::Object;

impl Rules {
    /// The conversions of the CRD with this name.
    pub fn chain(&self, crd: &str) -> Chain<'_> {
        Chain(
            self.conversions
                .iter()
                .filter(|link| link.crd == crd)
                .collect(),
        )
    }

    /// The conversions of `object`'s CRD. Reviews name only its kind, which plurals begin with but for a final `y`.
    pub fn chain_of(&self, object: &Value) -> Chain<'_> {
        let kind = object.kind().to_lowercase();
        let fits = |link: &&Link| match (&link.kind, link.crd.split_once('.')) {
            (_, Some((_, group))) if group != object.group() => false,
            (Some(stated), _) => stated == object.kind(),
            (None, name) => name
                .and_then(|(plural, _)| plural.strip_prefix(kind.trim_end_matches('y')))
                .is_some_and(|end| ["", "s", "es", "ys", "ies"].contains(&end)),
        };
        self.chain(
            self.conversions
                .iter()
                .find(fits)
                .map_or("", |link| &link.crd),
        )
    }

    /// The route from `old` to `new`, if rules know one. With `relabels`, a change of version that no rule
    /// covers is a route too, on which only `apiVersion` changes.
    pub fn route(
        &self,
        old: &Crd,
        new: &Crd,
        with_operator: bool,
        relabels: bool,
    ) -> Option<Route> {
        let (from, to) = (old.version(old.version_to_read()?)?, new.storage()?);
        let chain = self.chain(&old.name);
        let drops_stored = old
            .stored_versions
            .iter()
            .any(|name| new.version(name).is_none());
        let route = |from_version: &str, from_shape: &str, to_shape: &str| Route {
            crd: old.name.clone(),
            from_version: from_version.to_owned(),
            to_version: to.name.clone(),
            from_shape: from_shape.to_owned(),
            to_shape: to_shape.to_owned(),
            with_operator,
        };
        // A CRD that brings its own conversion webhook needs none of ours.
        let is_theirs =
            from.name != to.name && new.converts_by_webhook && new.version(&from.name).is_some();
        if let (Some(start), Some(end), false) =
            (chain.position(from), chain.position(to), is_theirs)
        {
            let route = route(&from.name, chain.shape(start), chain.shape(end));
            if chain
                .along(&route)
                .is_some_and(|converter| !converter.hops.is_empty())
            {
                return Some(route);
            }
        }
        // Only a conversion webhook can show objects at the new version without pruning them.
        let from = if old.converts_by_webhook && old.served(&to.name).is_some() {
            to
        } else {
            from
        };
        (relabels && drops_stored).then(|| route(&from.name, FIRST, FIRST))
    }
}
