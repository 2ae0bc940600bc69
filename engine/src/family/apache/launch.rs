//! How the operator starts a job, after its `FlinkConfigBuilder` and the decorators of Flink's Kubernetes module.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Container, EnvVar, EnvVarSource, LocalObjectReference, PodTemplateSpec, ResourceRequirements,
    SecretKeySelector,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::address::Address;
use crate::family::edit::flink_version;
use crate::family::launch::{Error, Launch, Main};
use crate::family::settings::{Flat, flatten};
use crate::object::{Object, remove_nulls};

const MAIN_CONTAINER: &str = "flink-main-container";
const IMAGE: [&str; 2] = [
    "kubernetes.container.image.ref",
    "kubernetes.container.image",
];
const PULL_POLICY: &str = "kubernetes.container.image.pull-policy";
const ACCOUNT: [&str; 2] = [
    "kubernetes.jobmanager.service-account",
    "kubernetes.service-account",
];
const MEMORY: &str = "jobmanager.memory.process.size";
const CPU: &str = "kubernetes.jobmanager.cpu.amount";
const MAY_SKIP: [&str; 2] = [
    "execution.state-recovery.ignore-unclaimed-state",
    "execution.savepoint.ignore-unclaimed-state",
];
/// Flink needs these on Java 17. The operator's defaults have them, but show only while a job runs.
const JAVA_OPTIONS: &str = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.util=ALL-UNNAMED --add-opens=java.base/java.lang=ALL-UNNAMED";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    image: Option<String>,
    image_pull_policy: Option<String>,
    service_account: Option<String>,
    flink_version: String,
    flink_configuration: Value,
    pod_template: Value,
    job_manager: Manager,
    task_manager: Manager,
    job: JobSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    replicas: Option<u32>,
    resource: Resource,
    pod_template: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    cpu: Option<f64>,
    memory: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobSpec {
    #[serde(rename = "jarURI")]
    jar_uri: Option<String>,
    entry_class: Option<String>,
    args: Vec<String>,
    parallelism: u32,
    allow_non_restored_state: Option<bool>,
}

impl Spec {
    fn of(object: &Value) -> Result<Self, Error> {
        let mut spec = object["spec"].clone();
        remove_nulls(&mut spec);
        Ok(serde_json::from_value(spec)?)
    }
}

pub(super) fn of(job: &Value, cluster: &Value, defaults: &Flat) -> Result<Launch, Error> {
    let is_in_session = job.kind() != cluster.kind();
    let job_spec = Spec::of(job)?;
    let spec = Spec::of(cluster)?;
    let settings = settings(&job_spec, &spec, is_in_session, defaults);
    let setting = |keys: &[&str]| keys.iter().find_map(|key| settings.get(*key)).cloned();

    let mut template = json!({"spec": {"containers": []}});
    let by_name = is_true(setting(&[
        "kubernetes.operator.pod-template.merge-arrays-by-name",
    ]));
    merge(&mut template, &spec.pod_template, by_name);
    merge(&mut template, &spec.job_manager.pod_template, by_name);
    let template: PodTemplateSpec = serde_json::from_value(template)?;
    let mut pod = template.spec.unwrap_or_default();
    let mut containers = std::mem::take(&mut pod.containers).into_iter();
    let own = containers
        .find(|it| it.name == MAIN_CONTAINER)
        .unwrap_or_default();
    pod.service_account_name = setting(&ACCOUNT).or(pod.service_account_name);

    let version = flink_version(&spec.flink_version);
    let official = version.map(|(major, minor)| format!("flink:{major}.{minor}"));
    let entry_point = setting(&["kubernetes.entry.path"]);
    let container = Container {
        image: setting(&IMAGE).or(own.image).or(official),
        image_pull_policy: setting(&[PULL_POLICY])
            .or(own.image_pull_policy)
            .or(Some("IfNotPresent".to_owned())),
        command: Some(vec![
            entry_point.unwrap_or("/docker-entrypoint.sh".to_owned()),
        ]),
        resources: Some(resources(&settings)),
        ..own
    };
    let mut launch = Launch {
        metadata: template.metadata.unwrap_or_default(),
        pod,
        container,
        main: main(job_spec.job, is_in_session),
        nested_keys: flatten(&spec.flink_configuration).into_keys().collect(),
        may_skip_state: is_true(setting(&MAY_SKIP)),
        flink_version: version,
        config_map: Address::core("configmaps")
            .within(cluster.namespace())
            .named(&format!("flink-config-{}", cluster.name())),
        settings: Flat::new(),
    };
    decorate(&mut launch, &settings);
    Ok(Launch { settings, ..launch })
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn main(job: JobSpec, is_in_session: bool) -> Result<Main, String> {
    let jar = job.jar_uri.filter(|uri| !uri.is_empty());
    if is_in_session && jar.as_ref().is_some_and(|uri| uri.starts_with("file:")) {
        return Err("its jar is a file in the operator's pod".to_owned());
    }
    Ok(Main {
        jar,
        class: job.entry_class,
        arguments: job.args,
    })
}

fn settings(job: &Spec, cluster: &Spec, is_in_session: bool, defaults: &Flat) -> Flat {
    let mut settings = defaults.clone();
    if defaults.is_empty() {
        settings.insert(
            "env.java.default-opts.jobmanager".to_owned(),
            JAVA_OPTIONS.to_owned(),
        );
    }
    settings.extend(flatten(&cluster.flink_configuration));
    settings.extend(flatten(&job.flink_configuration));
    let slots = settings.get("taskmanager.numberOfTaskSlots");
    let slots: u32 = slots.and_then(|slots| slots.parse().ok()).unwrap_or(1);
    let parallelism = match cluster.task_manager.replicas {
        Some(replicas) if !is_in_session => replicas.saturating_mul(slots),
        _ => job.job.parallelism,
    };
    let resource = &cluster.job_manager.resource;
    let memory = resource.memory.as_deref().and_then(mebibytes);
    let of_fields = [
        (IMAGE[0], cluster.image.clone()),
        (PULL_POLICY, cluster.image_pull_policy.clone()),
        (ACCOUNT[1], cluster.service_account.clone()),
        (MEMORY, memory.map(|size| format!("{size}m"))),
        (CPU, resource.cpu.map(|cpu| cpu.to_string())),
        (
            MAY_SKIP[0],
            job.job.allow_non_restored_state.map(|it| it.to_string()),
        ),
        (
            "parallelism.default",
            (parallelism > 0).then(|| parallelism.to_string()),
        ),
    ];
    for (key, value) in of_fields {
        settings.extend(value.map(|value| (key.to_owned(), value)));
    }
    settings
}

/// Reads a size of Flink's or of Kubernetes', such as `2048m`, `2 gb` or `1.5Gi`.
fn mebibytes(size: &str) -> Option<u64> {
    let digits = size.trim_end_matches(char::is_alphabetic);
    let exponent = match size[digits.len()..].to_lowercase().chars().next() {
        None | Some('b') => -2,
        Some('k') => -1,
        Some('m') => 0,
        Some('g') => 1,
        _ => return None,
    };
    let number: f64 = digits.trim().parse().ok()?;
    Some((number * 1024_f64.powi(exponent)) as u64)
}

fn resources(settings: &Flat) -> ResourceRequirements {
    let number = |key| settings.get(key).and_then(|it| it.parse::<f64>().ok());
    let cpu = number(CPU).unwrap_or(1.0);
    let cpu_limit = cpu * number("kubernetes.jobmanager.cpu.limit-factor").unwrap_or(1.0);
    let memory = settings.get(MEMORY).and_then(|size| mebibytes(size));
    let amounts = |cpu: f64| {
        Some(BTreeMap::from([
            ("cpu".to_owned(), Quantity(format!("{:.0}m", cpu * 1000.0))),
            (
                "memory".to_owned(),
                Quantity(format!("{}Mi", memory.unwrap_or(1600))),
            ),
        ]))
    };
    ResourceRequirements {
        requests: amounts(cpu),
        limits: amounts(cpu_limit),
        claims: None,
    }
}

/// Lays one pod template over another: lists item by item, by position or by name.
fn merge(base: &mut Value, over: &Value, by_name: bool) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value, by_name);
            }
        }
        (Value::Array(base), Value::Array(over)) => {
            let are_named = by_name && base.iter().chain(over).all(|it| it["name"].is_string());
            for (index, item) in over.iter().enumerate() {
                let known = if are_named {
                    base.iter_mut().find(|it| it["name"] == item["name"])
                } else {
                    base.get_mut(index)
                };
                match known {
                    Some(known) => merge(known, item, by_name),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, over) => *base = over.clone(),
    }
}

/// Reads a map of Flink's: `a:1,b:2`.
fn pairs(map: &str) -> impl Iterator<Item = (&str, &str)> {
    fn bare(text: &str) -> &str {
        text.trim_matches([' ', '\'', '"', '{', '}'])
    }
    let pairs = map.split(',').filter_map(|pair| pair.split_once(':'));
    pairs.map(|(key, value)| (bare(key), bare(value)))
}

/// Adds what Flink's settings add to a JobManager's pod.
fn decorate(launch: &mut Launch, settings: &Flat) {
    let setting = |key: &str| settings.get(key).map_or("", String::as_str);
    let list = |key: &str| setting(key).split(';').filter(|item| !item.is_empty());
    let map =
        |key: &str| pairs(setting(key)).map(|(key, value)| (key.to_owned(), value.to_owned()));
    for (key, value) in settings {
        if let Some(name) = key.strip_prefix("containerized.master.env.") {
            launch.export(name, value);
        }
    }
    for (secret, path) in pairs(setting("kubernetes.secrets")) {
        launch.mount_secret(secret, path);
    }
    if let Some(config_map) = settings.get("kubernetes.hadoop.conf.config-map.name") {
        launch.mount_hadoop_configuration(config_map, "/opt/hadoop/conf");
    }
    let variables = list("kubernetes.env.secretKeyRef").filter_map(secret_variable);
    launch
        .container
        .env
        .get_or_insert_default()
        .extend(variables);
    let pull_secrets = list("kubernetes.container.image.pull-secrets");
    let pull_secrets = pull_secrets.map(|name| LocalObjectReference { name: name.into() });
    let Launch { pod, metadata, .. } = launch;
    pod.image_pull_secrets
        .get_or_insert_default()
        .extend(pull_secrets);
    pod.node_selector
        .get_or_insert_default()
        .extend(map("kubernetes.jobmanager.node-selector"));
    metadata
        .labels
        .get_or_insert_default()
        .extend(map("kubernetes.jobmanager.labels"));
    metadata
        .annotations
        .get_or_insert_default()
        .extend(map("kubernetes.jobmanager.annotations"));
}

/// Reads `env:NAME,secret:SECRET,key:KEY`.
fn secret_variable(reference: &str) -> Option<EnvVar> {
    let part = |wanted| {
        pairs(reference)
            .find(|(key, _)| *key == wanted)
            .map(|(_, value)| value.to_owned())
    };
    let selector = SecretKeySelector {
        name: part("secret")?,
        key: part("key")?,
        optional: None,
    };
    Some(EnvVar {
        name: part("env")?,
        value: None,
        value_from: Some(EnvVarSource {
            secret_key_ref: Some(selector),
            ..EnvVarSource::default()
        }),
    })
}
