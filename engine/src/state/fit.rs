//! Whether a savepoint fits a graph, as Flink's `Checkpoints` and `StateAssignmentOperation` decide it. Flink stops at
//! the first misfit; we list all.

use std::collections::HashMap;

use super::graph::{Chain, Graph};
use super::savepoint::{Operator, Savepoint};
use super::{FlinkVersion, rules};
use crate::report::Finding;

/// What keeps a job with `graph` from starting with `savepoint`, and with `may_skip` what it leaves behind.
pub fn findings(savepoint: &Savepoint, graph: &Graph, may_skip: bool) -> Vec<Finding> {
    let mut unclaimed: HashMap<_, _> = savepoint
        .operators
        .iter()
        .map(|operator| (&operator.id, operator))
        .collect();
    let mut findings = Vec::new();
    for chain in &graph.chains {
        let claim = |(id, name)| Some((unclaimed.remove(id)?, name));
        let claimed: Vec<_> = chain.operators.iter().filter_map(claim).collect();
        // Flink compares parallelisms only for a chain to which it assigns something.
        let is_assigned = claimed.iter().any(|(stored, _)| stored.has_subtasks);
        let misfit = |(stored, name): (_, &String)| misfit(stored, name, chain, is_assigned);
        let misfits: Vec<_> = claimed.into_iter().filter_map(misfit).collect();
        if !misfits.iter().any(|it| it.is(&rules::PARALLELISM_TOO_HIGH)) {
            findings.extend(above_own_maximum(chain));
        }
        findings.extend(misfits);
    }
    let lost = savepoint
        .operators
        .iter()
        .filter(|operator| operator.has_state && unclaimed.contains_key(&operator.id));
    findings.extend(lost.map(|operator| unmapped(operator, may_skip)));
    findings
}

/// Whether Flink of `version` is too old for the savepoint's format.
pub fn too_new(savepoint: &Savepoint, version: FlinkVersion) -> Option<Finding> {
    let (major, minor) = savepoint.readable_from();
    let message = format!(
        "Flink {}.{} can't read the savepoint, whose format needs {major}.{minor}",
        version.0, version.1
    );
    (version < (major, minor)).then(|| Finding::new(&rules::SAVEPOINT_TOO_NEW, message))
}

fn above_own_maximum(chain: &Chain) -> Option<Finding> {
    let parallelism = chain.parallelism;
    let max = chain.max_parallelism.filter(|max| parallelism > *max)?;
    let (id, name) = chain.operators.first_key_value()?;
    let message = format!("\"{name}\" gets the parallelism {parallelism}, but the maximum {max}");
    Some(Finding::new(&rules::PARALLELISM_TOO_HIGH, message).at(None, id))
}

fn misfit(stored: &Operator, name: &str, chain: &Chain, is_assigned: bool) -> Option<Finding> {
    let stored_max = stored.max_parallelism;
    let (rule, what) = match chain.max_parallelism {
        Some(max) if max != stored_max => (
            &rules::MAX_PARALLELISM_CHANGED,
            format!("the maximum parallelism {max}"),
        ),
        _ if is_assigned && chain.parallelism > stored_max => (
            &rules::PARALLELISM_TOO_HIGH,
            format!("the parallelism {}", chain.parallelism),
        ),
        _ => return None,
    };
    let message = format!(
        "\"{name}\" gets {what}, but is stored with the maximum {stored_max} and {}",
        stored.holdings()
    );
    Some(Finding::new(rule, message).at(None, &stored.id))
}

fn unmapped(stored: &Operator, may_skip: bool) -> Finding {
    let (rule, outcome) = if may_skip {
        (&rules::STATE_SKIPPED, "drops it")
    } else {
        (&rules::STATE_UNMAPPED, "can't start")
    };
    let message = format!(
        "{} has {}; the new job has no such operator, and {outcome}",
        stored.title(),
        stored.holdings()
    );
    Finding::new(rule, message).at(None, &stored.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stateless `map` and a stateful `count`, both with the maximum 128.
    fn savepoint() -> Savepoint {
        let operator = |id: &str, has_state| Operator {
            id: id.to_owned(),
            max_parallelism: 128,
            has_state,
            has_subtasks: has_state,
            ..Operator::default()
        };
        Savepoint {
            version: 6,
            checkpoint_id: 1,
            operators: vec![operator("map", false), operator("count", true)],
        }
    }

    fn judge(chains: &[(&str, u32, Option<u32>)], may_skip: bool) -> Vec<String> {
        let chain = |&(ids, parallelism, max_parallelism): &(&str, _, _)| Chain {
            parallelism,
            max_parallelism,
            operators: ids.split(' ').map(|id| (id.into(), id.into())).collect(),
        };
        let graph = Graph {
            chains: chains.iter().map(chain).collect(),
        };
        findings(&savepoint(), &graph, may_skip)
            .iter()
            .map(|finding| format!("{} {}", finding.rule, finding.path()))
            .collect()
    }

    #[test]
    fn stateless_operators_may_come_go_and_grow() {
        assert!(judge(&[("new count", 128, None)], false).is_empty());
        assert!(judge(&[("map", 200, None), ("count", 1, Some(128))], false).is_empty());
    }

    #[test]
    fn state_without_an_operator_is_an_error_unless_it_may_be_skipped() {
        assert_eq!(judge(&[("map", 1, None)], false), ["state-unmapped count"]);
        assert_eq!(judge(&[("map", 1, None)], true), ["state-skipped count"]);
    }

    #[test]
    fn the_stored_maximum_binds_the_whole_chain() {
        assert_eq!(
            judge(&[("count map", 129, None)], true),
            ["parallelism-too-high count", "parallelism-too-high map"]
        );
        assert_eq!(
            judge(&[("map", 1, Some(64)), ("count", 1, None)], true),
            ["max-parallelism-changed map"]
        );
    }

    #[test]
    fn a_new_operator_is_bound_by_its_own_maximum() {
        assert_eq!(
            judge(&[("new", 3, Some(2)), ("count", 1, None)], false),
            ["parallelism-too-high new"]
        );
    }

    #[test]
    fn an_older_flink_cannot_read_a_newer_format() {
        assert!(too_new(&savepoint(), (2, 0)).is_some());
        assert!(too_new(&savepoint(), (2, 1)).is_none());
    }
}
