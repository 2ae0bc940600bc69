//! What the counter job prints, and what that shows of its state.

use flink_engine::address::Address;
use flink_engine::family::{Job, State};
use flink_engine::object::Object;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Node;
use crate::fixtures::address;
use crate::{Outcome, within};

/// A line that the counter job has printed.
#[derive(Clone, Copy)]
pub struct Count {
    /// The count.
    pub number: u64,
    /// When the container runtime got it.
    pub at: Timestamp,
}

fn counts_in(log: &str) -> Vec<Count> {
    let count = |line: &str| {
        let (before, number) = line.split_once(" count=")?;
        Some(Count {
            number: number.parse().ok()?,
            at: before.split(' ').next()?.parse().ok()?,
        })
    };
    log.lines().filter_map(count).collect()
}

/// Asserts that `counts` go up by one, with no gap and no repeat.
#[track_caller]
pub fn assert_unbroken(counts: &[u64]) {
    assert!(counts.len() > 1, "nothing was counted");
    assert_eq!(
        counts.windows(2).find(|pair| pair[1] != pair[0] + 1),
        None,
        "the count is broken"
    );
}

/// The name of the cluster whose pods run `job`.
fn cluster_of(job: &Value) -> &str {
    job["spec"]["deploymentName"].as_str().unwrap_or(job.name())
}

impl Node {
    /// Waits until the job runs and counts.
    #[track_caller]
    pub fn await_counting(&self, job: &Value) -> Job {
        let running = || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            Job::of(&self.get(&address(job)))
                .filter(|job| job.state == State::Running && !self.counts(job.cluster()).is_empty())
        };
        within(400, &format!("{} counts", job.name()), running)
    }

    /// The JobManager's and TaskManagers' pods.
    pub fn pods(&self, cluster: &str) -> Vec<Value> {
        let mut pods = self.list(
            &Address::core("pods").within("default"),
            "component in (jobmanager,taskmanager)",
        );
        pods.retain(|pod| {
            [pod.label("app"), pod.label("cluster")].contains(&cluster)
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        pods
    }

    fn workers(&self, cluster: &str) -> impl Iterator<Item = Value> + use<> {
        self.pods(cluster)
            .into_iter()
            .filter(|pod| pod.label("component") == "taskmanager")
    }

    /// What the cluster's present TaskManagers have printed.
    pub fn counts(&self, cluster: &str) -> Vec<u64> {
        self.timed_counts(cluster)
            .into_iter()
            .map(|it| it.number)
            .collect()
    }

    /// The same, with their times.
    pub fn timed_counts(&self, cluster: &str) -> Vec<Count> {
        let log_of =
            |pod: Value| counts_in(&self.kubectl(&["logs", "--timestamps", pod.name()]).stdout);
        self.workers(cluster).flat_map(log_of).collect()
    }

    /// Follows the cluster's present TaskManager, and returns what gives all that it printed, once it is gone.
    pub fn follow(&self, cluster: &str) -> impl FnOnce() -> Vec<Count> + use<> {
        let pod = self.workers(cluster).next().expect("it has a TaskManager");
        let mut command = self.command("kubectl");
        command.args(["logs", "-f", "--timestamps", pod.name()]);
        let reader = std::thread::spawn(move || counts_in(&Outcome::of(&mut command).stdout));
        move || {
            within(120, "the old TaskManager is gone", || {
                reader.is_finished().then_some(())
            });
            reader.join().expect("the reader has not panicked")
        }
    }

    /// Asserts that each job has the same ID and pods after `change`, and has counted through it without a gap.
    #[track_caller]
    pub fn untouched_by(&self, jobs: &[&Value], change: impl FnOnce()) {
        let identity = |job: &&Value| {
            let running = self.await_counting(job);
            let pods: Vec<_> = self
                .pods(cluster_of(job))
                .iter()
                .map(|pod| pod.uid().to_owned())
                .collect();
            (running.flink_id.expect("it runs"), pods, running.uid)
        };
        let before: Vec<_> = jobs.iter().map(identity).collect();
        change();
        for cluster in jobs.iter().map(|job| cluster_of(job)) {
            let counted = self.counts(cluster).len();
            within(30, "it counts on", || {
                (self.counts(cluster).len() > counted).then_some(())
            });
            assert_unbroken(&self.counts(cluster));
        }
        assert_eq!(jobs.iter().map(identity).collect::<Vec<_>>(), before);
    }

    /// The last count of the job's TaskManager before `restart`, and the first of the one after it.
    pub fn counts_around(&self, job: &Value, restart: impl FnOnce()) -> (u64, u64) {
        let old = self.follow(cluster_of(job));
        restart();
        let last = old().last().expect("it has counted").number;
        self.await_counting(job);
        (last, self.counts(cluster_of(job))[0])
    }

    /// Asserts that `restart`, which replaces the job's TaskManager, neither repeats nor skips a number.
    #[track_caller]
    pub fn continued_by(&self, job: &Value, restart: impl FnOnce()) {
        let (last, first) = self.counts_around(job, restart);
        assert_eq!(first, last + 1);
    }
}
