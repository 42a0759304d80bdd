//! The relay: the service on a hub, and on each of its hosts, that carries what they say to each other over NATS.
//!
//! - `protocol` decides, without I/O, who has a lease and what is sent when.
//! - `wire` turns that into sealed bytes, and `nats` moves them.
//! - `hub` and `host` drive those for the supervisor that started the relay.
//! - `server` configures the `nats-server` that a hub runs.
//!
//! A relay holds nothing that safety depends on. If it dies, the lease runs out, and the host's supervisor stops
//! what the hub set moving.

#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod hub;
mod logs;
pub mod nats;
mod protocol;
pub mod server;
mod stream;
mod supervisor;
mod wire;

use std::io;
use std::os::fd::AsFd;

use fleet_config::HOSTS_VARIABLE;
use fleet_ipc::relay::Setup;
use tokio::net::UnixStream;

use supervisor::Supervisor;

/// Runs the relay, whose stdin is its link to the supervisor.
pub async fn run() -> io::Result<()> {
    let link = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    link.local_addr().map_err(|_| io::Error::other("this is started by fleet; run `fleet up` instead"))?;
    link.set_nonblocking(true)?;
    fleet_os::sys::raise_file_limit();
    tokio::task::LocalSet::new().run_until(serve(UnixStream::from_std(link)?)).await
}

/// Serves one supervisor until it closes `link`. It must run in a `LocalSet`.
pub async fn serve(link: UnixStream) -> io::Result<()> {
    match Supervisor::greet(link).await? {
        (supervisor, Setup::Hub(setup)) => {
            let settings = serde_json::from_str(&std::env::var(HOSTS_VARIABLE).unwrap_or_default())?;
            hub::run(supervisor, settings, setup).await
        }
        (supervisor, Setup::Host(setup)) => host::run(supervisor, setup).await,
    }
}
