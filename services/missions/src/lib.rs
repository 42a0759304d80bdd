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
use std::os::fd::AsFd;

use fleet_ipc::channel;
use fleet_ipc::command::Greeting;
use fleet_ipc::mission::{Job, Verb};
use tokio::net::UnixStream;

use proxy::Proxy;

/// Runs the runner, whose stdin is its link to the proxy.
pub async fn serve() -> io::Result<()> {
    let link = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    link.local_addr()
        .map_err(|_| io::Error::other("this is started by fleet; run `fleet mission run` instead"))?;
    link.set_nonblocking(true)?;
    let (sender, mut receiver) = channel::open(UnixStream::from_std(link)?);
    receiver.receive::<Greeting>().await?.check().map_err(io::Error::other)?;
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
