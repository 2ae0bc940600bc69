//! All the judgement of kubectl-flink, with no I/O, shared by the plugin and the webhook.
//!
//! ```text
//! manifest -> crd -> schema      what the API server would do with an object
//!                 -> verdict     old CRD + new CRD (+ objects) -> findings with witnesses
//! operators                      what no schema shows: releases and their hazards
//! report                         findings + waivers -> safe or not
//! plan                           all of that + the cluster -> ordered steps
//! ```

pub mod address;
pub mod crd;
pub mod gitops;
pub mod manifest;
pub mod names;
pub mod operators;
pub mod path;
pub mod plan;
pub mod report;
pub mod schema;
pub mod verdict;
