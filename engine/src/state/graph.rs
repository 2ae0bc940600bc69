//! The operators of a job, from what Flink tells of a job that never gets a slot.
//!
//! Flink lists only the chains of a job, each under the ID of its first operator. So the job is built twice. Without
//! chaining every operator is a chain, which gives all edges and the IDs that come from a `uid`. As it is, Flink logs
//! the IDs of the other operators, which depend on chaining. The numbers of the stream graph's nodes join the two.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::savepoint::Savepoint;

/// The maximum parallelism that we give a job whose settings have none, to see which operators have none.
pub const UNSET_MAX_PARALLELISM: u32 = 32_749;

/// The number of a node of the stream graph.
type Node = u32;

/// The operators of a job.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Its vertices.
    pub chains: Vec<Chain>,
}

/// Operators that run in one task.
#[derive(Clone, Debug)]
pub struct Chain {
    /// The parallelism of all of them.
    pub parallelism: u32,
    /// Their maximum, if the job sets one.
    pub max_parallelism: Option<u32>,
    /// Their names, by ID.
    pub operators: BTreeMap<String, String>,
}

/// A vertex as Flink's REST API has it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vertex {
    /// The ID of its first operator.
    pub id: String,
    /// The names of its operators, with arrows between them.
    pub name: String,
    parallelism: u32,
    max_parallelism: u32,
}

/// A job as Flink's REST API has it.
#[derive(Debug, Default, Deserialize)]
pub struct Details {
    /// Its vertices.
    pub vertices: Vec<Vertex>,
}

impl Details {
    /// Names those operators of a savepoint that have no name, and head a chain of this job.
    pub fn add_names(&self, savepoint: &mut Savepoint) {
        for operator in savepoint
            .operators
            .iter_mut()
            .filter(|it| it.name.is_none())
        {
            let vertex = self.vertices.iter().find(|it| it.id == operator.id);
            let head = vertex.and_then(|vertex| vertex.name.split(" -> ").next());
            operator.name = head.map(str::to_owned);
        }
    }
}

/// What one start of a job has told.
#[derive(Debug, Default)]
pub struct Build {
    nodes: BTreeSet<Node>,
    heads: BTreeMap<Node, Vertex>,
    /// The IDs of the nodes without a `uid`.
    generated_ids: BTreeMap<Node, String>,
    /// From the head of a chain to the head of the next.
    edges: Vec<(Node, Node)>,
}

/// The lines of `StreamGraph`, `StreamGraphHasherV2` and `StreamingJobGraphGenerator` that we read.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"Vertex: (?<node>\d+)",
        r"Generated hash '(?<id>\w{32})' for node '.*' \{id: (?<hashed>\d+), .*",
        r"Parallelism set: -?\d+ for (?<head>\d+)",
        r"CONNECTED: .* - (?<from>\d+) -> (?<to>\d+)",
    ];
    Regex::new(&format!("(?m)^(?:{})$", forms.join("|"))).expect("the source is a constant")
});

impl Build {
    /// Joins the log of a job's translation with its vertices, which are in the order in which they were made.
    pub(super) fn new(log: &str, vertices: Vec<Vertex>) -> Self {
        let mut build = Self::default();
        let mut heads = Vec::new();
        for line in LINE.captures_iter(log) {
            let node = |name| line.name(name)?.as_str().parse::<Node>().ok();
            build.nodes.extend(node("node"));
            build.edges.extend(node("from").zip(node("to")));
            let id = line.name("id").map(|id| id.as_str().to_owned());
            build.generated_ids.extend(node("hashed").zip(id));
            heads.extend(node("head"));
        }
        // From the end, since main() may have translated the job once for itself.
        let heads = heads.into_iter().rev();
        build.heads = heads.zip(vertices.into_iter().rev()).collect();
        build
    }
}

impl Graph {
    /// Joins the job as it is with the job without chaining. `None` if the two don't tell of the same graph.
    pub fn of(chained: &Build, unchained: &Build) -> Option<Self> {
        let is_whole = !chained.nodes.is_empty()
            && chained.nodes.iter().eq(unchained.heads.keys())
            && chained
                .generated_ids
                .keys()
                .eq(unchained.generated_ids.keys());
        if !is_whole {
            return None;
        }
        let mut chains = BTreeMap::new();
        for (node, alone) in &unchained.heads {
            let id = chained.generated_ids.get(node).unwrap_or(&alone.id);
            let (head, vertex) = head_of(*node, chained, &unchained.edges)?;
            if head == *node && vertex.id != *id {
                return None;
            }
            let chain = chains.entry(head).or_insert_with(|| Chain {
                parallelism: vertex.parallelism,
                max_parallelism: Some(vertex.max_parallelism)
                    .filter(|max| *max != UNSET_MAX_PARALLELISM),
                operators: BTreeMap::new(),
            });
            chain.operators.insert(id.clone(), alone.name.clone());
        }
        Some(Self {
            chains: chains.into_values().collect(),
        })
    }
}

/// A chained operator has one input. Only a source is chained to what follows it.
fn head_of<'a>(
    mut node: Node,
    chained: &'a Build,
    edges: &[(Node, Node)],
) -> Option<(Node, &'a Vertex)> {
    for _ in 0..=edges.len() {
        if let Some(vertex) = chained.heads.get(&node) {
            return Some((node, vertex));
        }
        let input = edges.iter().find(|(_, to)| *to == node);
        let output = || edges.iter().find(|(from, _)| *from == node);
        node = input
            .map(|(from, _)| *from)
            .or_else(|| output().map(|(_, to)| *to))?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vertex(id: char, name: &str, max_parallelism: u32) -> Vertex {
        Vertex {
            id: id.to_string().repeat(32),
            name: name.to_owned(),
            parallelism: 2,
            max_parallelism,
        }
    }

    /// A source without a uid, which hashes to `source_id`, and two operators with one.
    fn log(source_id: char, heads: &[Node]) -> String {
        let id = source_id.to_string().repeat(32);
        let mut log = format!(
            "Vertex: 1\nVertex: 2\nVertex: 4\nGenerated hash '{id}' for node 'it's-1' {{id: 1, parallelism: 2, user function: }}\n"
        );
        log.extend(
            heads
                .iter()
                .map(|head| format!("Parallelism set: 2 for {head}\n")),
        );
        log + "CONNECTED: ForwardPartitioner - 1 -> 2\nCONNECTED: KeyGroupStreamPartitioner - 2 -> 4\n"
    }

    fn chained(count_id: char) -> Build {
        let source = vertex('a', "source -> map", UNSET_MAX_PARALLELISM);
        Build::new(
            &log('a', &[4, 1]),
            vec![vertex(count_id, "count", 64), source],
        )
    }

    fn unchained() -> Build {
        let vertices = [('c', "count"), ('b', "map"), ('f', "source")];
        let vertices = vertices.map(|(id, name)| vertex(id, name, 7));
        Build::new(&log('f', &[4, 2, 1]), vertices.into())
    }

    #[test]
    fn a_chained_operator_has_its_own_id_and_the_maximum_of_its_head() {
        let graph = Graph::of(&chained('c'), &unchained()).unwrap();
        let summary = |chain: &Chain| {
            let operators = chain.operators.iter();
            let operators = operators.map(|(id, name)| format!("{id:.1} {name}"));
            (Vec::from_iter(operators).join(", "), chain.max_parallelism)
        };
        assert_eq!(
            Vec::from_iter(graph.chains.iter().map(summary)),
            [
                ("a source, b map".into(), None),
                ("c count".into(), Some(64))
            ]
        );
    }

    #[test]
    fn builds_that_disagree_give_no_graph() {
        let random_uid = Graph::of(&chained('d'), &unchained());
        let chaining_forced = Graph::of(&chained('c'), &chained('c'));
        let no_log = Graph::of(&Build::default(), &Build::default());
        assert!(random_uid.or(chaining_forced).or(no_log).is_none());
    }
}
