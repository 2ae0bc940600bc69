//! One file a command, and `execute` for what those that run a plan share.

pub mod abandon;
mod approval;
pub mod check;
pub mod convert;
mod execute;
pub mod history;
pub mod inspect;
pub mod install;
pub mod jobs;
pub mod rehearse;
pub mod restore;
pub mod retire;
pub mod rollback;
pub mod rollout;
pub mod status;
pub mod uninstall;
pub mod upgrade;
