//! The node tier: a real kubelet with real Flink, from `cluster/`. It needs root.

mod counting;
mod operators;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use self::counting::{Count, assert_unbroken};
use crate::cluster::connect;
use crate::{Cluster, Outcome, repository};
/// The name of the image that `make image` packs.
pub const IMAGE: &str = concat!("kubectl-flink:", env!("CARGO_PKG_VERSION"));

fn script(name: &str) -> Command {
    Command::new(repository().join("tests/cluster").join(name))
}

struct Down(PathBuf);

impl Drop for Down {
    fn drop(&mut self) {
        let _ = script("cluster").arg("down").arg(&self.0).status();
    }
}

/// A cluster with a node.
pub struct Node(pub Cluster);

/// A failed test shows what its cluster knew.
impl Drop for Node {
    fn drop(&mut self) {
        let jobs = "jsonpath={.items[*].status['error','jobStatus','jobManagerDeploymentStatus','components']}";
        let commands = [
            &["get", "pods", "-A"][..],
            &["get", "events", "--sort-by=.lastTimestamp"],
            &["get", "flinkdeployments", "-o", jobs],
            &["get", "flinkclusters", "-o", jobs],
        ];
        if !std::thread::panicking() {
            return;
        }
        commands
            .iter()
            .for_each(|command| println!("{}", self.kubectl(command).stdout));
        for pod in self
            .kubectl(&["get", "pods", "-A", "--no-headers"])
            .stdout
            .lines()
        {
            if let [namespace, name, ..] = pod.split_whitespace().collect::<Vec<_>>()[..]
                && namespace != "cert-manager"
            {
                let log = self.kubectl(&[
                    "logs",
                    "-n",
                    namespace,
                    name,
                    "--all-containers",
                    "--tail=40",
                ]);
                println!("--- {namespace}/{name}\n{}", log.stdout);
            }
        }
    }
}

impl std::ops::Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Node {
    /// Starts a node that has a volume for Flink's state, and our webhook running as pods.
    pub fn start() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("kubectl-flink-")
            .tempdir()
            .expect("a folder can be made");
        let root = folder.path().join("node");
        let down = Down(root.clone());
        Outcome::of(script("cluster").arg("up").arg(&root)).exits(0);

        Outcome::of(
            Command::new("install")
                .args(["-d", "-o", "9999"])
                .arg(root.join("lib/volumes/flink")),
        )
        .exits(0);
        let kubeconfig = root.join("kubeconfig");
        let node = Self(Cluster {
            api: connect(&kubeconfig),
            kubeconfig,
            _parts: Box::new(down),
            folder,
        });
        let image = node.path("image.tar");
        Outcome::of(
            Command::new(repository().join("manifests/image"))
                .arg(IMAGE)
                .arg(&*crate::tools::PROGRAMS)
                .arg(&image),
        )
        .exits(0);
        node.load(&image);
        node.flink(&["install", "--image", IMAGE]).exits(0);
        node.kubectl(&["create", "serviceaccount", "flink"])
            .exits(0);
        node.kubectl(&[
            "create",
            "rolebinding",
            "flink",
            "--clusterrole=edit",
            "--serviceaccount=default:flink",
        ])
        .exits(0);
        node
    }

    /// A program on the node.
    fn on_node(&self) -> Command {
        let mut command = script("cluster");
        command.arg("exec").arg(self.path("node"));
        command
    }

    /// Loads Flink's image with the counter job. `arguments` are those of `cluster/flink-image`.
    pub fn with_flink(self, arguments: &[&str]) -> Self {
        Outcome::of(script("flink-image").arg(self.path("node")).args(arguments)).exits(0);
        self
    }

    /// Loads an image archive.
    pub fn load(&self, archive: &Path) {
        let file = std::fs::File::open(archive)
            .unwrap_or_else(|error| panic!("{}: {error}", archive.display()));
        Outcome::of(
            self.on_node()
                .args(["ctr", "-n", "k8s.io", "images", "import", "-"])
                .stdin(file),
        )
        .exits(0);
    }

    /// Gives a loaded image a second name.
    pub fn tag(&self, image: &str, name: &str) {
        let names = [image, name].map(|name| {
            if name.contains('/') {
                format!("docker.io/{name}")
            } else {
                format!("docker.io/library/{name}")
            }
        });
        Outcome::of(
            self.on_node()
                .args(["ctr", "-n", "k8s.io", "images", "tag"])
                .args(names),
        )
        .exits(0);
    }

    /// Starts an S3 server on the node, at its address `10.244.0.1:8333` and with the bucket `state`. It ends with the node.
    pub fn start_s3(&self) {
        Outcome::of(script("s3").arg(self.path("node"))).exits(0);
    }

    /// Runs a command of the plugin that takes `--yes`, and shows what it printed.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        let started = std::time::Instant::now();
        let (own, helms) = arguments.split_at(
            arguments
                .iter()
                .position(|it| *it == "--")
                .unwrap_or(arguments.len()),
        );
        let has = |flag| own.iter().any(|argument| argument.starts_with(flag));
        let mut flags = vec!["--yes"];
        flags.extend((!has("--timeout")).then_some("--timeout=240s"));
        flags.extend(
            (!has("--settle") && !["savepoint", "suspend", "resume"].contains(&own[0]))
                .then_some("--settle=8s"),
        );
        let outcome = self.flink(&[own, &flags, helms].concat());
        println!(
            "$ kubectl flink {} ({:.0?})\n{outcome}",
            arguments.join(" "),
            started.elapsed()
        );
        outcome
    }

    /// Upgrades to these manifests.
    pub fn upgrade(&self, release: &[serde_json::Value], flags: &[&str]) -> Outcome {
        self.run(
            &[
                &["upgrade", "-f", &self.manifests("release.yaml", release)],
                flags,
            ]
            .concat(),
        )
    }
}
