//! The job that is rehearsed or inspected, and all that is asked of it.

use std::time::Duration;

use flink_api::Api;
use flink_engine::family::launch::Launch;
use flink_engine::family::settings::Flat;
use flink_engine::family::{Job, State, Terms};
use flink_engine::run::{Goal, Pursuit};
use flink_engine::state::graph::Details;
use flink_engine::state::savepoint::Savepoint;
use serde_json::Value;

use crate::args::millis;
use crate::cluster::observe;
use crate::cluster::pursue::Pursuer;
use crate::failure::{Failure, Result};
use crate::{ui, wait};

pub struct Subject<'a> {
    pub api: &'a Api,
    pub job: &'a Job,
    /// Its live object.
    pub object: &'a Value,
    /// How that is started.
    pub live: Launch,
    /// The object of a session job's cluster.
    session: Option<Value>,
    /// What the operator adds to its settings.
    defaults: Flat,
}

fn launch(object: &Value, session: Option<&Value>, defaults: &Flat) -> Result<Launch> {
    Launch::of(object, session.unwrap_or(object), defaults)
        .map_err(|error| Failure::cannot(error.to_string(), "Correct the manifest."))
}

impl<'a> Subject<'a> {
    pub async fn of(api: &'a Api, job: &'a Job, object: &'a Value) -> Result<Self> {
        let session = match job.host() {
            Some(address) => {
                let absent = || Failure::failed(format!("there is no {address}"));
                Some(api.get(&address).await?.ok_or_else(absent)?)
            }
            None => None,
        };
        let own = launch(object, session.as_ref(), &Flat::new())?;
        let config_map = api.get(&own.config_map).await?.unwrap_or_default();
        let defaults = own.defaults_in(&config_map);
        Ok(Self {
            api,
            job,
            object,
            live: launch(object, session.as_ref(), &defaults)?,
            session,
            defaults,
        })
    }

    /// How the operator would start another object in its place.
    pub fn launch(&self, object: &Value) -> Result<Launch> {
        launch(object, self.session.as_ref(), &self.defaults)
    }

    /// Flink 1 stores no names. A running job knows those of its chains, each under the ID of its first operator.
    pub async fn add_names(&self, savepoint: &mut Savepoint) {
        let details = observe::decide(self.api, |seen| self.job.flink(seen).job::<Details>()).await;
        let details = details.ok().flatten().unwrap_or_default();
        details.add_names(savepoint);
    }
}

/// The path of a savepoint with the job's present state: a new one if it runs, else the one of its stop.
pub async fn current_savepoint(api: &Api, job: &Job, patience: Duration) -> Result<Option<String>> {
    if job.state != State::Running {
        return Ok(job.last_savepoint.clone());
    }
    let terms = Terms {
        attempt: wait::random_name(),
        patience: millis(patience),
        settle: 0,
    };
    let goal = Goal::Saved {
        directory: None,
        may_edit: false,
    };
    let mut pursuit = Pursuit::alone(goal, job.clone(), &terms);
    let pursuer = Pursuer::new(api.clone(), patience);
    pursuer
        .pursue(&job.id(), &mut pursuit, async |_, _| Ok(()))
        .await?;
    let path = pursuit
        .notes()
        .saved
        .clone()
        .and_then(|saved| saved.savepoint);
    if let Some(path) = &path {
        ui::note(&format!("  {}: saved to {path}", job.id()));
    }
    Ok(path)
}
