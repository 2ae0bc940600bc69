//! What the API server itself does with an object under two CRDs.

use std::collections::BTreeSet;

use flink_engine::address::Address;
use flink_engine::crd::lift;
use flink_engine::object::{Object, remove};
use flink_tests::Cluster;
use serde_json::{Value, json};

/// A CRD that is installed in a group of its own.
pub struct Installed<'a> {
    cluster: &'a Cluster,
    crd: Value,
}

fn regrouped(crd: &Value, group: &str) -> Value {
    let mut crd = lift(crd).into_owned();
    crd["metadata"] =
        json!({"name": format!("{}.{group}", crd.text(&["spec", "names", "plural"]))});
    crd["spec"]["group"] = group.into();
    remove(&mut crd, &["spec", "conversion"]);
    crd
}

impl<'a> Installed<'a> {
    /// The server's reason if it refuses the CRD.
    pub fn new(cluster: &'a Cluster, source: &Value) -> Result<Self, String> {
        let crd = regrouped(source, &format!("g{}.example.com", fastrand::u64(..)));
        let address = Address::crds().named(crd.name());
        cluster
            .call(cluster.api.create(&address, &crd))
            .map_err(|error| error.to_string())?;
        cluster.await_established(crd.name());
        if let Some(stored) = source["status"]
            .get("storedVersions")
            .filter(|it| !it.list(&[]).is_empty())
        {
            cluster
                .call(
                    cluster
                        .api
                        .patch_status(&address, &json!({"status": {"storedVersions": stored}})),
                )
                .unwrap();
        }
        Ok(Self { cluster, crd })
    }

    /// The server's reason if it refuses to replace this CRD with `new`.
    pub fn refuses(&self, new: &Value) -> Option<String> {
        let mut new = regrouped(new, self.crd.text(&["spec", "group"]));
        let address = Address::crds().named(self.crd.name());
        let replace = |live: Option<&Value>| {
            new["metadata"]["resourceVersion"] = live?["metadata"]["resourceVersion"].clone();
            Some(new.clone())
        };
        self.cluster
            .call(self.cluster.api.dry().update(&address, replace))
            .err()
            .map(|error| error.to_string())
    }

    /// The object as a create returns it, or the status of the refusal and its reason.
    pub fn create(&self, object: &Value, validation: &str) -> Result<Value, (u16, String)> {
        let mut object = object.clone();
        object["apiVersion"] =
            format!("{}/{}", self.crd.text(&["spec", "group"]), object.version()).into();
        let namespace = if self.crd["spec"]["scope"] == "Namespaced" {
            "default"
        } else {
            ""
        };
        let collection = Address::new(
            object.text(&["apiVersion"]),
            self.crd.text(&["spec", "names", "plural"]),
        )
        .within(namespace);
        let url = format!(
            "{}?dryRun=All&fieldValidation={validation}",
            collection.url()
        );
        let mut created = self
            .cluster
            .call(self.cluster.api.post_path(&url, &object, "create"))
            .map_err(|error| (error.code().unwrap(), error.to_string()))?;
        for key in ["apiVersion", "metadata"] {
            remove(&mut created, &[key]);
        }
        Ok(created)
    }

    /// What becomes of `sent`, which reads as `before` under another CRD, here.
    pub fn effects(&self, sent: &Value, before: &Value) -> BTreeSet<&'static str> {
        let mut effects = BTreeSet::new();
        match self.create(sent, "Ignore") {
            Ok(after) => losses(Some(sent), before, Some(&after), &mut effects),
            Err((404, _)) => drop(effects.insert("unserved")),
            Err(_) => drop(effects.insert("rejected")),
        }
        effects
    }
}

impl Drop for Installed<'_> {
    fn drop(&mut self) {
        let _ = self.cluster.call(
            self.cluster
                .api
                .delete(&Address::crds().named(self.crd.name())),
        );
    }
}

fn losses(
    sent: Option<&Value>,
    before: &Value,
    after: Option<&Value>,
    into: &mut BTreeSet<&'static str>,
) {
    match (before, after) {
        (_, None) => drop(into.insert(if sent.is_some() { "pruned" } else { "changed" })),
        (Value::Object(fields), Some(after @ Value::Object(_))) => {
            fields.iter().for_each(|(key, was)| {
                losses(sent.and_then(|it| it.get(key)), was, after.get(key), into)
            });
        }
        (Value::Array(items), Some(Value::Array(after))) if items.len() == after.len() => {
            items.iter().enumerate().for_each(|(index, was)| {
                losses(
                    sent.and_then(|it| it.get(index)),
                    was,
                    after.get(index),
                    into,
                )
            });
        }
        _ => into.extend((Some(before) != after).then_some("changed")),
    }
}

/// Confirms each breaking finding on the server, and returns what it can't confirm.
pub fn unconfirmed(
    cluster: &Cluster,
    old: &Installed<'_>,
    new: &Value,
    findings: &[Value],
) -> Vec<String> {
    let is_refusal =
        |finding: &Value| finding["rule"] == "refused-crd" || finding["rule"] == "may-be-refused";
    let mut installed = None;
    let mut doubt = |finding: &Value| {
        let (effect, witness) = (finding["effect"].as_str()?, &finding["witness"]);
        if effect == "refused-crd" {
            return old
                .refuses(new)
                .is_none()
                .then(|| format!("the server takes the CRD: {finding}"));
        }
        let before = match old.create(witness, "Strict") {
            Ok(before) => before,
            Err((_, reason)) => {
                return Some(format!(
                    "the old CRD refuses the witness: {reason}: {finding}"
                ));
            }
        };
        let effects = match installed.get_or_insert_with(|| Installed::new(cluster, new)) {
            Ok(new) => new.effects(witness, &before),
            Err(_) if findings.iter().any(is_refusal) => return None,
            Err(reason) => return Some(format!("the server refuses the new CRD: {reason}")),
        };
        // An object that is refused shows nothing else.
        (!effects.contains(effect) && !effects.contains("rejected"))
            .then(|| format!("the server shows {effects:?}: {finding}"))
    };
    findings.iter().filter_map(&mut doubt).collect()
}
