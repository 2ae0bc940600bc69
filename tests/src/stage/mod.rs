//! Plays kubelet, operator and Flink on the control-plane tier, so that faults can be injected.
//!
//! An image's name scripts its fate: `missing` can't be pulled, `crashing` keeps crashing, `flaky` starts and then
//! fails over, and an operator with `clumsy` starts no job. One with `needy` crashes if it starts without the
//! blue/green CRD, one with `hookless` has no webhook, and that of one with `late` takes 25 s to listen. A job's annotation `test/fault` scripts the rest.

mod apache;
mod flink;
mod flinkcluster;
mod kubelet;
mod network;
mod validator;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use flink_api::{Api, Query};
use flink_certs::Identity;
use flink_engine::address::Address;
use flink_engine::family::Release;
use flink_engine::object::Object;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use self::apache::Config;
use self::flink::Flink;
use self::network::locked;
use self::validator::Validator;
use crate::cluster::RUNTIME;
use crate::{Cluster, eventually, fixtures};

/// The scripted parts of a cluster. They end when this is dropped.
pub struct Stage {
    world: Arc<World>,
    tasks: [JoinHandle<()>; 2],
}

struct World {
    flink: Mutex<Flink>,
    /// `None` while no operator is up.
    validator: Mutex<Option<Validator>>,
    /// The validator's.
    identity: Identity,
}

/// What a scripted operator has at hand.
struct Operator<'a> {
    api: &'a Api,
    flink: &'a Mutex<Flink>,
    release: Release,
    is_clumsy: bool,
    defaults: Config,
}

impl Stage {
    /// Starts playing in `cluster`, which must have controllers.
    pub fn on(cluster: &Cluster) -> Self {
        cluster.store(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stage"}}));
        let identity = Identity::issue(&[validator::HOST.to_owned()], flink::now() as i64 / 1000);
        let identity = identity.expect("a certificate can be made");
        let world = Arc::new(World {
            flink: Mutex::default(),
            validator: Mutex::default(),
            identity,
        });
        let (api, played) = (cluster.api.as_manager("operator"), world.clone());
        let play = async move {
            let mut started = HashMap::new();
            loop {
                // A conflict, or a CRD in flux: the next round sees what is there then.
                let _ = round(&api, &played, &mut started).await;
                tokio::time::sleep(Duration::from_millis(40)).await;
            }
        };
        let network = network::serve(cluster.path("pods.sock"), world.clone());
        Self {
            tasks: [RUNTIME.spawn(play), RUNTIME.spawn(network)],
            world,
        }
    }

    /// Starts a cluster in which `release` is installed and runs `jobs`.
    pub fn running(release: &[Value], jobs: &[Value]) -> (Cluster, Self) {
        let cluster = Cluster::bare();
        cluster.install(release);
        let cluster = cluster.and_controllers();
        let stage = Self::on(&cluster);
        stage.run(&cluster, jobs);
        (cluster, stage)
    }

    /// Applies `jobs`, and waits until they run and their Flink can be reached.
    pub fn run(&self, cluster: &Cluster, jobs: &[Value]) {
        for job in jobs {
            cluster
                .submit(&["apply"], std::slice::from_ref(job))
                .exits(0);
        }
        for job in jobs {
            eventually("the job runs", || {
                flink_engine::family::Job::of(&cluster.get(&fixtures::address(job))).is_some_and(
                    |job| {
                        let service = Address::core("services")
                            .within(&job.address.namespace)
                            .named(&format!("{}:8081", job.rest.service));
                        job.state == flink_engine::family::State::Running
                            && cluster
                                .call(
                                    cluster.api.get_path(
                                        &format!("{}/proxy/config", service.url()),
                                        "look",
                                    ),
                                )
                                .is_ok()
                    },
                )
            });
        }
    }

    fn flink(&self) -> MutexGuard<'_, Flink> {
        locked(&self.world.flink)
    }

    /// The names of the objects whose job runs in Flink.
    pub fn running_jobs(&self) -> Vec<String> {
        self.flink()
            .jobs
            .iter()
            .filter(|job| job.runs())
            .map(|job| job.name.clone())
            .collect()
    }

    /// Forgets every start so far.
    pub fn forget(&self) {
        self.flink().jobs.iter_mut().for_each(|job| {
            (job.name, job.state, job.stopped_at) = (String::new(), "CANCELED", None)
        });
    }

    /// How often the job of this object has been started.
    pub fn starts(&self, name: &str) -> usize {
        self.flink()
            .jobs
            .iter()
            .filter(|job| job.name == name)
            .count()
    }

    /// The configuration of each start of this object's job.
    pub fn configurations(&self, name: &str) -> Vec<Config> {
        self.flink()
            .jobs
            .iter()
            .filter(|job| job.name == name)
            .map(|job| job.config.clone())
            .collect()
    }

    /// Whether any job was drained by its stop, or failed by a savepoint.
    pub fn has_harmed_a_job(&self) -> bool {
        self.flink()
            .jobs
            .iter()
            .any(|job| job.was_drained || job.has_failed_over)
    }

    /// Every savepoint at which a job was stopped.
    pub fn stops(&self) -> Vec<String> {
        self.flink()
            .jobs
            .iter()
            .filter_map(|job| job.stopped_at.clone())
            .collect()
    }

    /// Asserts that every start of this job but the first was from where an earlier one was stopped, never twice
    /// in a row from older state than it had, and that the last one runs.
    #[track_caller]
    pub fn assert_state_kept(&self, name: &str) {
        let flink = self.flink();
        let starts: Vec<_> = flink.jobs.iter().filter(|job| job.name == name).collect();
        let mut latest = None;
        for (index, start) in starts.iter().enumerate() {
            assert!(
                index == 0 || (start.restored.is_some() && start.restored == latest),
                "{name} lost state: {starts:#?}"
            );
            latest = start.stopped_at.clone().or(latest);
        }
        assert!(
            starts.last().is_some_and(|last| last.runs()),
            "{name} does not run: {starts:#?}"
        );
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

/// `started` has, for each operator's pod, when it was first seen ready and the defaults that it read then.
async fn round(
    api: &Api,
    world: &World,
    started: &mut HashMap<String, (Instant, Config)>,
) -> flink_api::Result<()> {
    let pods = api.list(&Address::core("pods"), Query::ALL).await?;
    let is_ready = |pod: &&Value| {
        pod.label("name") == "flink-operator"
            && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    let running: Vec<_> = pods.iter().filter(is_ready).collect();
    if running.is_empty() {
        locked(&world.validator).take();
    }
    kubelet::run(api, &pods).await?;
    for pod in running {
        let (name, tag) = pod["spec"]["containers"][0]
            .text(&["image"])
            .split_once(':')
            .unwrap_or_default();
        let Ok(release) = tag.parse() else { continue };
        let is_new = !started.contains_key(pod.uid());
        if is_new {
            started.insert(
                pod.uid().to_owned(),
                (Instant::now(), defaults(api, pod).await?),
            );
        }
        let (since, defaults) = started[pod.uid()].clone();
        if pod.namespace() == "flink-operator" {
            let answers_from =
                since + Duration::from_secs(if tag.contains("late") { 25 } else { 0 });
            let admits_all = tag.contains("hookless");
            locked(&world.validator).replace(Validator {
                release,
                defaults: defaults.clone(),
                answers_from,
                admits_all,
            });
            if is_new {
                validator::register(api, &world.identity.ca).await?;
            }
        }
        let operator = Operator {
            api,
            flink: &world.flink,
            release,
            is_clumsy: tag.contains("clumsy"),
            defaults,
        };
        if name.starts_with("spotify") {
            operator.flink_clusters().await?
        } else {
            operator.apache_jobs().await?
        }
    }
    Ok(())
}

async fn defaults(api: &Api, pod: &Value) -> flink_api::Result<Config> {
    let address = Address::core("configmaps")
        .within(pod.namespace())
        .named("flink-operator-config");
    let config_map = api.get(&address).await?.unwrap_or_default();
    let lines = config_map
        .text(&["data", "flink-conf.yaml"])
        .lines()
        .filter_map(|line| line.split_once(": "));
    Ok(lines
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect())
}

impl Operator<'_> {
    fn flink(&self) -> MutexGuard<'_, Flink> {
        locked(self.flink)
    }

    /// Replaces the JobManager's pod, and makes sure of its Service.
    async fn new_manager(
        &self,
        owner: &Value,
        service: &str,
        mut labels: Value,
    ) -> flink_api::Result<()> {
        let (pods, name) = (
            Address::core("pods").within(owner.namespace()),
            format!("{}-jobmanager", owner.name()),
        );
        let reference = fixtures::owner_reference(owner);
        labels["component"] = "jobmanager".into();
        let metadata =
            |name: &str| json!({"name": name, "labels": labels, "ownerReferences": [reference]});
        self.api.delete(&pods.clone().named(&name)).await?;
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(&name), "spec": {"nodeName": "stage", "terminationGracePeriodSeconds": 0, "containers": [{"name": "flink", "image": "flink"}]}});
        self.api.create(&pods, &pod).await?;
        let object = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(service), "spec": {"selector": labels, "ports": [{"port": 8081}]}});
        let address = Address::core("services")
            .within(owner.namespace())
            .named(service);
        self.api
            .update(&address, |live| live.is_none().then(|| object.clone()))
            .await
            .map(drop)
    }

    async fn write_status(&self, object: &Value, status: Value) -> flink_api::Result<()> {
        let changed = fixtures::patched(object, json!({"status": status}));
        if changed != *object {
            self.api
                .patch_status(&fixtures::address(object), &json!({"status": status}))
                .await?;
        }
        Ok(())
    }
}
