//! Missions: a runner, which the proxy starts for each call of a mission's tool, and the records that it leaves.
//!
//! - `plan` reads a mission's text, without I/O.
//! - `check` has the proxy judge each step, and `rehearsal` runs the steps on simulated twins.
//! - `run` runs them on the robots, and writes each into the `journal` before it is sent.
//! - `report` reads a journal back.
//!
//! A runner has no credential and touches no robot. If it dies, the proxy brings the mission's robots to rest, and
//! nothing ever takes a mission up again.

mod check;
mod journal;
pub mod plan;
mod proxy;
mod rehearsal;
pub mod report;
mod run;
mod schema;
mod tools;

use std::io;

use fleet_ipc::channel;
use fleet_ipc::mission::{Job, Verb};

pub use journal::check_id;
use proxy::Proxy;

/// Runs the runner, whose stdin is its link to the proxy.
pub async fn serve() -> io::Result<()> {
    let (sender, mut receiver) = channel::of_stdin("run `fleet mission run` instead").await?;
    let (job, proxy): (Job, _) = (receiver.receive().await?, Proxy::new(sender));
    let (mut work, listen) = (std::pin::pin!(tools::serve(&proxy, &job)), proxy.listen(receiver));
    tokio::select! {
        () = &mut work => {}
        // A mission that has begun still closes its journal.
        () = listen => if job.verb == Verb::Run { work.await },
    }
    proxy.finish().await;
    Ok(())
}
