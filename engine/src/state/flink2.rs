//! What a move from Flink 1 to Flink 2 would harm.

use std::collections::BTreeSet;

use super::rules;
use super::savepoint::{Operator, Savepoint};
use crate::family::settings::{BACKEND, Flat};
use crate::report::Finding;

const SERIALIZATION: &str = "serializers change; use pipeline.serialization-config";

/// The keys that Flink 2 ignores, each with what follows from that. The value at which one does nothing comes second.
const IGNORED: [(&str, &str, &str); 11] = [
    ("pipeline.registered-kryo-types", "", SERIALIZATION),
    ("pipeline.registered-pojo-types", "", SERIALIZATION),
    ("pipeline.default-kryo-serializers", "", SERIALIZATION),
    ("pipeline.auto-type-registration", "false", SERIALIZATION),
    (
        "pipeline.time-characteristic",
        "EventTime",
        "the job runs on event time",
    ),
    (
        "execution.checkpointing.force",
        "false",
        "iterations are gone",
    ),
    (
        "state.backend.async",
        "true",
        "every snapshot is asynchronous",
    ),
    (
        "state.backend.rocksdb.checkpointdir",
        "",
        "RocksDB moves to the temporary folder; use state.backend.rocksdb.localdir",
    ),
    (
        "security.ssl.enabled",
        "false",
        "TLS is off; use security.ssl.internal.enabled and security.ssl.rest.enabled",
    ),
    (
        "jobmanager.heap.size",
        "",
        "use jobmanager.memory.heap.size",
    ),
    (
        "taskmanager.heap.size",
        "",
        "use taskmanager.memory.flink.size",
    ),
];

/// That there is no way back but `savepoint`, if one has been taken.
pub fn one_way(savepoint: Option<&str>) -> Finding {
    let latest = savepoint.map(|path| format!("; its latest so far is {path}"));
    let message = format!(
        "the move to Flink 2 is one-way, as Flink 1 reads only its own savepoints{}",
        latest.unwrap_or_default()
    );
    Finding::new(&rules::ONE_WAY, message)
}

/// The settings that Flink 2 would ignore or refuse. A finding's path is the key.
pub fn settings(settings: &Flat) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (key, harmless, outcome) in IGNORED {
        let value = settings.get(key);
        if value.is_some_and(|value| !value.eq_ignore_ascii_case(harmless)) {
            let message = format!("is ignored by Flink 2: {outcome}");
            findings.push(Finding::new(&rules::SETTING_IGNORED, message).at(None, key));
        }
    }
    if let Some((key, backend)) = BACKEND.iter().find_map(|key| settings.get_key_value(*key))
        && matches!(&*backend.to_lowercase(), "filesystem" | "jobmanager")
    {
        let message = format!("is {backend}, which Flink 2 does not have; use hashmap");
        findings.push(Finding::new(&rules::SETTING_REFUSED, message).at(None, key));
    }
    findings
}

/// The keys that can't be written as nested YAML, since each is both a value and the parent of another.
pub fn unnestable(keys: &BTreeSet<String>) -> Vec<Finding> {
    let clash = |key: &String| {
        let prefix = format!("{key}.");
        let child = keys.range(prefix.clone()..).next()?;
        let message = format!(
            "can't stand beside {child} in the nested configuration of Flink 2; use its newer name, such as {key}.type"
        );
        child
            .starts_with(&prefix)
            .then(|| Finding::new(&rules::SETTING_REFUSED, message).at(None, key))
    };
    keys.iter().filter_map(clash).collect()
}

/// That nothing is known of the job's state, for this reason.
pub fn unread(cause: &str) -> Finding {
    let message = format!("the state may need Kryo or Scala, and is not checked: {cause}");
    Finding::new(&rules::STATE_UNREAD, message)
}

/// The states that Flink 2 can't be trusted with. A finding's path is `OPERATOR/STATE`, or the operator for its keys.
pub fn state(savepoint: &Savepoint) -> Vec<Finding> {
    let mut findings = Vec::new();
    for operator in &savepoint.operators {
        findings.extend(harm(operator, None, &operator.key_serializers));
        for (name, serializers) in &operator.states {
            findings.extend(harm(operator, Some(name), serializers));
        }
        if let Some(cause) = &operator.not_checked {
            let cause = format!("{}: {cause}", operator.title());
            findings.push(unread(&cause).at(None, &operator.id));
        }
    }
    findings
}

fn harm(operator: &Operator, state: Option<&str>, classes: &BTreeSet<String>) -> Option<Finding> {
    let is_scala =
        |class: &String| class.starts_with("org.apache.flink.") && class.contains(".api.scala.");
    let (rule, how) = if classes
        .iter()
        .any(|it| it.ends_with(".KryoSerializerSnapshot"))
    {
        (
            &rules::KRYO_STATE,
            "with Kryo, which Flink 2 fails to read or silently misreads",
        )
    } else if classes.iter().any(is_scala) {
        (
            &rules::SCALA_STATE,
            "with a serializer for Scala, which Flink 2 does not have",
        )
    } else {
        return None;
    };
    let (what, path) = match state {
        Some(name) => (
            format!("the state {name}"),
            format!("{}/{name}", operator.id),
        ),
        None => ("its keys".to_owned(), operator.id.clone()),
    };
    let message = format!("{} stores {what} {how}", operator.title());
    Some(Finding::new(rule, message).at(None, &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(findings: Vec<Finding>) -> Vec<String> {
        let place = |finding: &Finding| format!("{} {}", finding.rule, finding.path());
        findings.iter().map(place).collect()
    }

    #[test]
    fn kryo_scala_and_unread_state_are_named() {
        let flink = |class: &str| BTreeSet::from([format!("org.apache.flink.api.{class}")]);
        let kryo = flink("java.typeutils.runtime.kryo.KryoSerializerSnapshot");
        let states = [
            ("account", kryo.clone()),
            (
                "case",
                flink("scala.typeutils.ScalaCaseClassSerializerSnapshot"),
            ),
            (
                "pojo",
                flink("java.typeutils.runtime.PojoSerializerSnapshot"),
            ),
        ];
        let operator = Operator {
            id: "a".to_owned(),
            key_serializers: kryo,
            states: states.map(|(name, classes)| (name.into(), classes)).into(),
            not_checked: Some("gone".to_owned()),
            ..Operator::default()
        };
        let savepoint = Savepoint {
            operators: vec![operator],
            ..Savepoint::default()
        };
        assert_eq!(
            places(state(&savepoint)),
            [
                "kryo-state a",
                "kryo-state a/account",
                "scala-state a/case",
                "state-unread a"
            ]
        );
    }

    #[test]
    fn a_setting_counts_only_where_it_does_something() {
        let judge = |pairs: &[(&str, &str)]| {
            let pairs = pairs.iter().map(|&(key, value)| (key.into(), value.into()));
            places(settings(&pairs.collect()))
        };
        assert_eq!(
            judge(&[
                ("security.ssl.enabled", "true"),
                ("state.backend", "FileSystem")
            ]),
            [
                "setting-ignored security.ssl.enabled",
                "setting-refused state.backend"
            ]
        );
        let harmless = [
            ("security.ssl.enabled", "false"),
            ("state.backend", "filesystem"),
            ("state.backend.type", "hashmap"),
        ];
        assert!(judge(&harmless).is_empty());
    }

    #[test]
    fn a_key_cannot_be_the_parent_of_another() {
        let keys = ["ha", "ha-mode", "ha.dir", "state.back", "state.backend"];
        let keys = keys.map(str::to_owned).into();
        assert_eq!(places(unnestable(&keys)), ["setting-refused ha"]);
    }
}
