//! All the judgement of kubectl-flink, with no I/O, shared by the plugin and the webhook.
//!
//! Each line uses only those above it.
//!
//! ```text
//! manifest, schema, crd    what the API server would do with an object
//! report                   findings + waivers -> safe or not
//! notes, observe           what a decision sees, and what it can ask for
//! family                   what no schema shows: releases, jobs, and how to stop and start them
//! convert, rules           one shape of an object to another, without loss
//! verdict                  old CRD + new CRD (+ objects) -> findings with witnesses
//! state                    savepoint + new job -> whether it restores
//! guard                    old object + new object -> allow, warn or deny
//! plan                     all of that + the cluster -> ordered steps
//! run                      a step's goal + an observation -> the next action
//! ```

pub mod address;
pub mod catalogue;
pub mod convert;
pub mod crd;
pub mod disclosure;
pub mod family;
pub mod gitops;
pub mod guard;
pub mod manifest;
pub mod names;
pub mod notes;
pub mod object;
pub mod observe;
pub mod ownership;
mod partial;
pub mod path;
pub mod plan;
pub mod report;
pub mod rules;
pub mod run;
pub mod schema;
pub mod selector;
pub mod state;
pub mod verdict;
