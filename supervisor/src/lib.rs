//! Starts, watches, logs and stops a fleet's processes. It reads no network input.
//!
//! - `lifecycle` decides, without I/O, what to do about each event of a process.
//! - `estop` holds which robots are in e-stop, and how far each one's stop has got.
//! - `process` carries the decisions out, on robots, services and the proxy.
//! - `hub` holds what a hub knows of its hosts and their robots.
//! - `control` is the one loop that takes commands and events in turn, so that no two of them race.
//!
//! The loop never waits for a file. The supervisor holds all that must outlive a proxy: the listening
//! socket, and each robot's pipes and profile.

mod control;
mod estop;
mod hub;
mod lifecycle;
mod process;
use std::sync::mpsc::SyncSender;

use fleet_config::{Config, Overrides};
use fleet_ipc::command::Refusal;

pub use control::end_survivors;
pub use process::Notice;

/// Runs a fleet until `fleet down` or a signal. A notice that finds its queue full is dropped, so that
/// a blocked terminal stops nothing.
pub fn run(config: Config, overrides: Overrides, notices: SyncSender<Notice>) -> Result<(), Refusal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Refusal::Failed(format!("cannot start: {error}")))?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        control::prepare(config, overrides, notices).await.map_err(Refusal::Failed)?.run().await
    })
}
