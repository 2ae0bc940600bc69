//! What a savepoint holds, and whether a new job can take it.
//!
//! ```text
//! pod        a pod that is the job's in all but what it runs
//! program    what we run in that pod: Flink's own scripts
//! savepoint  `_metadata` and the serializer headers -> operators and their state
//! graph      two starts of the new job that get no slot -> its operators
//! fit        savepoint + graph -> findings
//! flink2     savepoint + settings -> what a move to Flink 2 would harm
//! ```

pub mod fit;
pub mod flink2;
pub mod graph;
pub mod pod;
pub mod program;
pub mod rules;
pub mod savepoint;

/// Major and minor of a Flink release.
pub type FlinkVersion = (u32, u32);

/// A size as people read it.
pub fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.iter().find(|(_, bits)| bytes >> bits > 0) {
        Some((unit, bits)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}
