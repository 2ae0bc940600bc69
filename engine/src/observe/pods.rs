//! What pods tell of a start that goes wrong.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use serde::Deserialize;
use serde_json::Value;

use super::{Next, Observation, Question, Until, flink};
use crate::address::Address;

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten()
}

/// Why waiting won't help `pod`, if so: it keeps crashing, or can't pull.
pub fn stuck(pod: &Pod) -> Option<String> {
    containers(pod).find_map(|container| {
        let state = container.state.as_ref()?;
        let name = &container.name;
        if container.restart_count >= 2 && !container.ready && state.running.is_none() {
            return Some(format!("its container {name}: keeps crashing"));
        }
        let reason = state.waiting.as_ref()?.reason.as_deref()?;
        let cannot_pull =
            ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"].contains(&reason);
        cannot_pull.then(|| format!("its container {name}: {reason} for {}", container.image))
    })
}

/// How often the containers of `pod` have been restarted.
pub fn restarts(pod: &Pod) -> i32 {
    containers(pod)
        .map(|container| container.restart_count)
        .sum()
}

/// A container that has ended with an error.
pub struct Crash {
    log: Question,
    exit: String,
}

/// The crash of the container of `pod` that has one of these names, if it has had any.
pub fn crash(pod: &Pod, names: &[&str]) -> Option<Crash> {
    let container = containers(pod).find(|container| names.contains(&container.name.as_str()))?;
    let states = [(&container.state, false), (&container.last_state, true)];
    let (end, is_previous) = states.into_iter().find_map(|(state, is_previous)| {
        let end = state.as_ref()?.terminated.as_ref()?;
        (end.exit_code != 0).then_some((end, is_previous))
    })?;
    let address = Address::core("pods")
        .within(pod.metadata.namespace.as_deref()?)
        .named(pod.metadata.name.as_deref()?);
    let reason = end.reason.as_deref().unwrap_or("Error");
    Some(Crash {
        log: Question::Log {
            pod: address,
            container: container.name.clone(),
            is_previous,
        },
        exit: format!("{reason}, exit status {}", end.exit_code),
    })
}

impl Observation {
    /// The pods in `namespace` that have these labels; none if the user may not see them.
    pub fn pods(&self, namespace: &str, labels: &str) -> Until<Vec<Pod>> {
        match self.list(&Address::core("pods").within(namespace), labels) {
            Err(Next::Fail(_)) => Ok(Vec::new()),
            listed => Ok(listed?
                .iter()
                .filter_map(|pod| Pod::deserialize(pod).ok())
                .collect()),
        }
    }

    /// Why a container has crashed, by its log or else by its exit.
    pub fn cause_of(&self, crash: Crash) -> Until<String> {
        let log = self.found(crash.log)?.and_then(Value::as_str);
        Ok(log.and_then(flink::root_cause).unwrap_or(crash.exit))
    }
}
