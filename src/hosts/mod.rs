//! Many computers as one fleet: `host` on the hub, and `join` and `leave` on the others.

pub mod hub;
pub mod join;

use std::net::SocketAddr;

use clap::Args;
use fleet_client::local::Target;
use fleet_ipc::command::Command;

use crate::block_on;
use crate::error::Error;

#[derive(Args)]
pub struct RelayOptions {
    /// Become the nats-server that listens here
    #[arg(long)]
    nats: Option<SocketAddr>,
}

/// Runs one of the two services that the supervisor starts for hosts.
pub fn relay(target: &Target, RelayOptions { nats }: RelayOptions) -> Result<(), Error> {
    match nats {
        Some(listen) => match fleet_relay::server::exec(&target.state, listen)? {},
        None => block_on(async { Ok(fleet_relay::run().await?) }),
    }
}

/// Has the running fleet read its hosts, or its hub, again. Returns whether one runs.
async fn announce(target: &Target) -> Result<bool, Error> {
    let Some(supervisor) = target.greet_any().await? else { return Ok(false) };
    Ok(supervisor.ask(Command::ReadHosts).await.map(|_| true)?)
}

/// The fleet that a command is for, which need not be running.
async fn existing(target: Target) -> Result<Target, Error> {
    let target = target.find()?.waking();
    target.check_exists()?;
    target.check_state()?;
    target.check_release().await?;
    Ok(target)
}

/// Reads the fleet's file, which for a running fleet is the one that it runs from.
async fn config_of(target: &Target) -> Result<fleet_config::Config, Error> {
    let file = target.greet_any().await?.map_or(target.file().to_owned(), |it| it.greeting.file.into());
    Ok(fleet_config::Config::load_unserved(&file, fleet_config::Variables::of_this_process())?.0)
}
