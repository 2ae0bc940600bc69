//! Reads and writes what is installed in the cluster.

pub mod apply;
pub mod deployment;
pub mod discovery;
pub mod find;
pub mod observe;
mod reach;
pub mod survey;
