//! Real clusters for the tests, the demo and the benchmarks.
//!
//! [`Cluster`] is a real API server. On the control-plane tier a [`Stage`] can play kubelet, operator and Flink,
//! to inject faults; on the node tier those are real too.

mod cluster;
mod control_plane;
pub mod fixtures;
pub mod node;
mod process;
pub mod random;
mod relay;
mod stage;
mod tools;
mod webhook;

pub use self::cluster::{Cluster, eventually, within};
pub use self::process::{Outcome, Process};
pub use self::relay::Relay;
pub use self::stage::Stage;
pub use self::tools::{corpus, plugin, program, repository, setting};
pub use self::webhook::Webhook;
