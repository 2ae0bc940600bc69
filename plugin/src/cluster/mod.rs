//! Reads and writes what is installed in the cluster.

pub mod apply;
pub mod deployment;
pub mod discovery;
pub mod find;
pub mod observe;
pub mod pursue;
mod reach;
pub mod survey;
