//! Real operators as they ship, from `$OPERATOR_IMAGES`: their webhooks on and failing closed, with cert-manager.

use std::path::PathBuf;

use flink_engine::object::Object;
use serde_json::{Value, json};

use super::Node;
use crate::tools::required;
use crate::{Outcome, fixtures, within};

/// Where Apache's operator is installed.
const NAMESPACE: &str = "flink-operator";
const RELEASE: &str = "flink";
/// Makes Apache's operator look at its jobs more often, to keep tests short.
const EAGER: &str = "
kubernetes.operator.reconcile.interval: 3 s
kubernetes.operator.observer.progress-check.interval: 1 s
kubernetes.operator.observer.rest-ready.delay: 1 s
kubernetes.operator.rate-limiter.limit: 1000
";

fn released(name: &str) -> PathBuf {
    required("OPERATOR_IMAGES").join(name)
}

impl Node {
    /// Starts a node with cert-manager.
    pub fn for_operators() -> Self {
        let manifests = fixtures::read(released("cert-manager.yaml"));
        let node = Self::start();
        node.load(&released("cert-manager.tar"));
        node.install(&manifests);
        let issuer = json!({
            "apiVersion": "cert-manager.io/v1", "kind": "Issuer",
            "metadata": {"name": "probe", "namespace": "default"}, "spec": {"selfSigned": {}},
        });
        node.await_admitted(&issuer);
        node
    }

    /// Waits until the webhooks that `object` must pass are up.
    pub fn await_admitted(&self, object: &Value) {
        within(300, &format!("a {} is admitted", object.kind()), || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            let answer = self.call(self.api.dry().create(&fixtures::address(object), object));
            answer
                .map_or_else(|error| !error.is_transient(), |_| true)
                .then_some(())
        });
    }

    /// Applies jobs once their operator's webhook is up, and waits until they count.
    pub fn start_jobs(&self, jobs: &[Value]) {
        for job in jobs {
            self.await_admitted(job);
            self.submit(&["apply"], std::slice::from_ref(job))
                .exits(0)
                .never_says("Warning");
        }
        jobs.iter().for_each(|job| drop(self.await_counting(job)));
    }

    /// Runs Helm in the namespace of Apache's operator.
    pub fn helm(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(
            self.command("helm")
                .args(arguments)
                .args(["--namespace", NAMESPACE]),
        )
    }

    /// Loads the image of an Apache release, and returns its chart with the flag that selects that image.
    pub fn chart(&self, release: &str) -> [String; 2] {
        self.load(&released(&format!("apache-{release}.tar")));
        let image =
            format!("--set=image.repository=apache/flink-kubernetes-operator,image.tag={release}");
        [
            released(&format!("chart-{release}")).display().to_string(),
            image,
        ]
    }

    /// Helm's flag that adds `settings` to the configuration that Apache's operator ships with.
    pub fn configured(&self, release: &str, settings: &str) -> String {
        let text = std::fs::read(released(&format!("chart-{release}/values.yaml")))
            .expect("the chart has values");
        let shipped = fixtures::value(&String::from_utf8_lossy(&text));
        let shipped = shipped.text(&["defaultConfiguration", "flink-conf.yaml"]);
        let values =
            json!({"defaultConfiguration": {"flink-conf.yaml": format!("{shipped}{settings}\n")}});
        format!(
            "--values={}",
            self.file(
                &format!("values-{}.yaml", fastrand::u32(..)),
                values.to_string()
            )
        )
    }

    /// Installs an Apache release with Helm.
    pub fn install_chart(&self, release: &str, settings: &str) {
        let [chart, image] = self.chart(release);
        self.helm(&[
            "install",
            RELEASE,
            &chart,
            &image,
            &self.configured(release, settings),
            "--create-namespace",
        ])
        .exits(0);
    }

    /// The manifests of an Apache release, rendered with `settings`.
    pub fn apache_with(&self, release: &str, settings: &str) -> Vec<Value> {
        let [chart, image] = self.chart(release);
        let rendered = self.helm(&[
            "template",
            RELEASE,
            &chart,
            &image,
            &self.configured(release, settings),
            "--include-crds",
        ]);
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        [vec![namespace], fixtures::parse(&rendered.exits(0).stdout)].concat()
    }

    /// The same with short intervals, and these further settings.
    pub fn apache(&self, release: &str, settings: &str) -> Vec<Value> {
        self.apache_with(release, &format!("{EAGER}{settings}"))
    }

    /// Loads the images of a Spotify release, and returns its manifests.
    pub fn spotify(&self, release: &str) -> Vec<Value> {
        self.load(&released(&format!("spotify-{release}.tar")));
        fixtures::read(released(&format!("spotify-{release}.yaml")))
    }
}
