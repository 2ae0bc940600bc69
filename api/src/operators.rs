//! Finds the installed operators, for the plugin and the webhook alike.

use flink_engine::address::Address;
use flink_engine::family::Operator;

use crate::{Api, Query, Result};

/// Leaves out the Deployments that run jobs, of which there may be thousands.
const NOT_FLINK_ITSELF: &str = "component notin (jobmanager,taskmanager)";

impl Api {
    /// The operators that we know, in every namespace, each with its configuration if that may be read.
    pub async fn operators(&self) -> Result<Vec<Operator>> {
        let mut listing = self.pages(&Address::deployments(), Query::labelled(NOT_FLINK_ITSELF));
        let mut operators = Vec::new();
        while let Some(page) = listing.next().await? {
            operators.extend(page.iter().filter_map(Operator::of));
        }
        for operator in &mut operators {
            let mut found = Vec::new();
            for address in operator.config_maps() {
                match self.get(&address).await {
                    Err(error) if error.is_forbidden() => {}
                    config_map => found.extend(config_map?),
                }
            }
            operator.configure(&found);
        }
        Ok(operators)
    }
}
