//! The project's own manifests, and the releases that are derived from them.

use std::path::Path;

use flink_engine::address::Address;
use flink_engine::family::Release;
use flink_engine::manifest;
pub use flink_engine::object::owner_reference;
use flink_engine::object::{Object, remove, set};
use serde_json::{Value, json};

/// The objects in `text`.
pub fn parse(text: &str) -> Vec<Value> {
    manifest::parse("fixture", text.as_bytes())
        .expect("it holds manifests")
        .into_iter()
        .map(|it| it.object)
        .collect()
}

/// The objects in a file.
pub fn read(path: impl AsRef<Path>) -> Vec<Value> {
    parse(
        &std::fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display())),
    )
}

/// Any one value, written as YAML.
pub fn value(text: &str) -> Value {
    manifest::documents("fixture", text.as_bytes())
        .unwrap_or_else(|error| panic!("{error} in {text}"))
        .remove(0)
        .0
}

/// The entries of a folder, in order.
pub fn entries(folder: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.retain(|path| path.extension().is_none_or(|it| it != "md"));
    paths.sort();
    paths
}

/// Objects as one YAML file.
pub fn yaml(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| {
            format!(
                "---\n{}",
                serde_saphyr::to_string(object).expect("JSON is YAML")
            )
        })
        .collect()
}

/// `object` after a merge patch.
pub fn patched(object: &Value, patch: Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, &patch);
    object
}

/// Where an object of a regularly named kind is.
pub fn address(object: &Value) -> Address {
    Address::new(
        object.text(&["apiVersion"]),
        &format!("{}s", object.kind().to_lowercase()),
    )
    .within(object.namespace())
    .named(object.name())
}

/// A namespaced CRD with one version, whose `spec` has this schema.
pub fn crd(group: &str, kind: &str, version: &str, fields: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut metadata = json!({"name": format!("{plural}.{group}")});
    if group.ends_with(".k8s.io") {
        set(
            &mut metadata,
            &["annotations", "api-approved.kubernetes.io"],
            "unapproved",
        );
    }
    let subresources = fields.get("status").map(|_| json!({"status": {}}));
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    let version = patched(
        &json!({"name": version, "served": true, "storage": true, "schema": schema}),
        json!({"subresources": subresources}),
    );
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata,
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// The schema of the field at a path such as `spec.job`, in a CRD's first version.
pub fn schema<'a>(crd: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    let fields: String = path
        .split('.')
        .filter(|it| !it.is_empty())
        .map(|name| format!("/properties/{name}"))
        .collect();
    crd.pointer_mut(&format!("/spec/versions/0/schema/openAPIV3Schema{fields}"))
}

/// Takes a field out of a CRD's first version, and returns its schema.
pub fn undeclare(crd: &mut Value, path: &str) -> Option<Value> {
    let (parent, name) = path.rsplit_once('.')?;
    remove(schema(crd, parent)?, &["properties", name])
}

/// Puts a field into a CRD's first version, if its parent is there.
pub fn declare(crd: &mut Value, path: &str, field: Value) {
    let (parent, name) = path.rsplit_once('.').expect("the path has a parent");
    schema(crd, parent)
        .into_iter()
        .for_each(|parent| set(parent, &["properties", name], field.clone()));
}

/// Stand-ins for the CRDs of an Apache release: 0.1.0, or 1.8.0 and later.
pub fn apache_crds(release: &str) -> Vec<Value> {
    let before = |minor| {
        release.parse::<Release>().expect("it is a release") < Release::Numbered(1, minor, 0)
    };
    let mut main = parse(include_str!("../fixtures/apache-crds.yaml")).remove(0);
    let others = remove(&mut main, &["x-others"]).unwrap_or_default();
    let others = others.list(&[]).iter().map(|it| {
        crd(
            "flink.apache.org",
            it.kind(),
            "v1beta1",
            json!({"spec": it["spec"], "status": it["status"]}),
        )
    });
    let mut crds: Vec<_> = std::iter::once(main).chain(others).collect();
    crds.truncate(
        1 + [0, 10, 14]
            .into_iter()
            .filter(|minor| !before(*minor))
            .count(),
    );
    let fields = [
        (15, "status.conditions"),
        (10, "status.jobStatus.upgradeSavepointPath"),
        (8, "status.observedGeneration"),
        (8, "spec.job.savepointRedeployNonce"),
        (0, "spec.mode"),
        (0, "spec.taskManager.replicas"),
        (0, "spec.job.allowNonRestoredState"),
        (0, "status.error"),
        (
            0,
            "status.jobStatus.savepointInfo.lastPeriodicSavepointTimestamp",
        ),
        (
            0,
            "status.jobStatus.savepointInfo.lastSavepoint.triggerNonce",
        ),
    ];
    for crd in crds.iter_mut().take(2) {
        fields
            .iter()
            .filter(|(minor, _)| before(*minor))
            .for_each(|(_, path)| drop(undeclare(crd, path)));
        if before(13) {
            declare(
                crd,
                "spec.flinkConfiguration",
                json!({"type": "object", "additionalProperties": {"type": "string"}}),
            );
        }
        let unknown = [13, 11, 10, 7, 6, 4]
            .into_iter()
            .filter(|minor| before(*minor))
            .count();
        schema(crd, "spec.flinkVersion")
            .and_then(|it| it["enum"].as_array_mut())
            .into_iter()
            .for_each(|it| it.truncate(it.len() - unknown));
    }
    if before(0) {
        let spec = schema(&mut crds[0], "spec").cloned();
        let status = json!({"type": "object", "properties": {"success": {"type": "boolean"}, "error": {"type": "string"}, "lastReconciledSpec": spec}});
        declare(&mut crds[0], "status.reconciliationStatus", status);
        crds[0]["spec"]["versions"][0]["name"] = "v1alpha1".into();
    }
    crds
}

/// An operator's installation that runs `image`.
pub fn operator(image: &str) -> Vec<Value> {
    parse(&include_str!("../fixtures/operator.yaml").replace("IMAGE", image))
}

/// A stand-in for an Apache release. The tag may go on after the number, as in `1.15.0-crashing`.
pub fn apache(tag: &str) -> Vec<Value> {
    [
        apache_crds(tag),
        operator(&format!("flink-kubernetes-operator:{tag}")),
    ]
    .concat()
}

/// A stand-in for a release of Spotify's operator, from 0.2.0 on.
pub fn spotify(tag: &str) -> Vec<Value> {
    let mut crd = parse(include_str!("../fixtures/flinkcluster-crd.yaml")).remove(0);
    if tag.parse::<Release>().expect("it is a release") < Release::Numbered(0, 4, 2) {
        declare(
            &mut crd,
            "spec.taskManager",
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        undeclare(&mut crd, "status.components.jobManager");
        let old = json!({"type": "object", "required": ["name", "state"], "properties": {"name": {"type": "string"}, "state": {"type": "string"}}});
        declare(&mut crd, "status.components.jobManagerStatefulSet", old);
    }
    [
        vec![crd],
        operator(&format!("spotify/flink-operator:{tag}")),
    ]
    .concat()
}

/// The counter job as a FlinkDeployment.
pub fn job(name: &str) -> Value {
    patched(
        &parse(include_str!("../fixtures/job.yaml"))[0],
        json!({"metadata": {"name": name}}),
    )
}

/// The same for the Apache operator 0.1.0.
pub fn first_job(name: &str) -> Value {
    patched(
        &job(name),
        json!({"apiVersion": "flink.apache.org/v1alpha1", "spec": {"flinkVersion": "v1_15", "jobManager": {"replicas": 1}}}),
    )
}

/// A session cluster, and the counter job in it.
pub fn session(cluster: &str, name: &str) -> [Value; 2] {
    let spec = json!({"deploymentName": cluster, "job": {"jarURI": "https://jars.example/counter.jar", "parallelism": 1, "upgradeMode": "savepoint"}});
    let metadata = json!({"name": name, "namespace": "default"});
    [
        patched(&job(cluster), json!({"spec": {"job": null}})),
        json!({"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkSessionJob", "metadata": metadata, "spec": spec}),
    ]
}

/// The counter job as a FlinkCluster.
pub fn flink_cluster(name: &str) -> Value {
    patched(
        &parse(include_str!("../fixtures/flinkcluster.yaml"))[0],
        json!({"metadata": {"name": name}}),
    )
}

/// A patch that scripts a fault of a job on a `Stage`.
pub fn fault(name: &str) -> Value {
    json!({"metadata": {"annotations": {"test/fault": name}}})
}

/// An Apache job with the status that a recent operator gives it once it has acted on its spec.
pub fn reconciled(job: &Value, flink_state: &str, savepoint: Option<&str>) -> Value {
    let record = json!({"spec": job["spec"], "resource_metadata": {"apiVersion": job["apiVersion"], "firstDeployment": false}});
    patched(
        job,
        json!({"status": {
            "jobManagerDeploymentStatus": "READY",
            "jobStatus": {"jobId": "00000000000000000000000000000001", "state": flink_state, "upgradeSavepointPath": savepoint},
            "reconciliationStatus": {"state": "DEPLOYED", "lastReconciledSpec": record.to_string()},
        }}),
    )
}

/// `release` with these lines as its operator's configuration.
pub fn configured(mut release: Vec<Value>, settings: &str) -> Vec<Value> {
    for config_map in release
        .iter_mut()
        .filter(|object| object.kind() == "ConfigMap")
    {
        config_map["data"]["flink-conf.yaml"] = settings.into();
    }
    release
}

/// The job, with changes that are not rehearsed.
pub fn unrehearsed(job: &Value) -> Value {
    patched(
        job,
        json!({"metadata": {"annotations": {flink_engine::names::REHEARSE: "false"}}}),
    )
}
