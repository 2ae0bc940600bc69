//! `kubectl flink uninstall`.

use std::io::IsTerminal;

use flink_engine::names;
use flink_engine::object::Object;
use flink_engine::rules::Rules;

use super::install::{SERVER, SHARED, embedded};
use super::retire::converted_crds;
use crate::cluster::discovery::Discovery;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::ui;
use crate::webhook::rules_objects;

#[derive(clap::Args)]
pub struct Args {
    /// Don't ask, as is the case without a terminal
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: &Args, connection: &Connection) -> Result<Exit> {
    let api = connection.connect().await?;
    let dependent = converted_crds(&api).await?;
    if !dependent.is_empty() {
        let failure = Failure::failed(format!(
            "{} still depends on the webhook; nothing was removed",
            dependent.join(", ")
        ));
        return Err(failure.next("End that first: kubectl flink retire"));
    }
    if !args.yes && std::io::stdin().is_terminal() {
        ui::confirm("Remove the webhook, and with it the guard?")?;
    }
    // The configurations go first, so that no write ever waits for a server that is gone.
    let own = rules_objects(&Rules::builtin()).map(|(_, object)| object);
    let objects = embedded(SHARED)?
        .into_iter()
        .chain(embedded(SERVER)?.into_iter().rev())
        .chain(own);
    let (mut discovery, mut removed) = (Discovery::new(&api), 0);
    for mut object in objects.filter(|object| object.kind() != "Namespace") {
        if let Some(address) = discovery.place(&mut object, &[]).await? {
            removed += usize::from(api.delete(&address).await?);
        }
    }
    ui::print(&match removed {
        0 => "The webhook is not installed.\n".to_owned(),
        _ => {
            format!(
                "The webhook is removed. The namespace {} stays, with any journals.\n",
                names::NAMESPACE
            )
        }
    });
    Ok(Exit::Done)
}
