//! All the judgement of kubectl-flink, with no I/O, shared by the plugin and the webhook.
//!
//! ```text
//! manifest -> crd -> schema      what the API server would do with an object
//!                 -> verdict     old CRD + new CRD (+ objects) -> findings with witnesses
//! rules    -> convert            one shape of an object to another, without loss
//! operators                      what no schema shows: releases and their hazards
//! guard                          old object + new object -> allow, warn or deny
//! state                          savepoint + new job -> whether it restores
//! report                         findings + waivers -> safe or not
//! plan, rollout                  all of that + the cluster -> ordered steps
//! ```

pub mod address;
pub mod convert;
pub mod crd;
pub mod disclosure;
pub mod family;
pub mod gitops;
pub mod guard;
pub mod manifest;
pub mod names;
pub mod object;
mod partial;
pub mod path;
pub mod plan;
pub mod report;
pub mod rollout;
pub mod rules;
pub mod schema;
pub mod selector;
pub mod state;
pub mod verdict;
