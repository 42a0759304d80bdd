//! Many hosts in one process. Each has a real relay; its supervisor, proxy and robots only answer.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fleet_credentials::hosts::Membership;
use fleet_ipc::command::{Greeting, HaltResult, State};
use fleet_ipc::hosts::{Details, Handled, Report, RobotReport, Rules, Selection};
use fleet_ipc::relay::{FromRelay, HostSetup, Setup, ToRelay};
use fleet_mcp::{Revision, far};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::{JoinSet, spawn_local};

use crate::Result;

/// Runs a host for each token on stdin, until one fails.
pub async fn run(robots: usize) -> Result<()> {
    fleet_os::sys::raise_file_limit();
    let mut hosts = JoinSet::new();
    for token in io::stdin().lines() {
        let (near, far) = UnixStream::pair()?;
        hosts.spawn_local(fleet_relay::serve(far));
        hosts.spawn_local(supervise(near, Membership::from_token(&token?)?, robots));
    }
    Ok(hosts.join_next().await.ok_or("there are no tokens")???)
}

async fn supervise(link: UnixStream, membership: Membership, robots: usize) -> io::Result<()> {
    let (sender, mut receiver) = fleet_ipc::channel::open(link);
    let names: Vec<_> = (0..robots).map(|number| format!("{}-{number}", membership.name)).collect();
    let (mut latched, mut handled) = (Selection::default(), Handled::default());
    sender.send(&Greeting::new(Path::new("")));
    let (run, logs, logs_since) = (fastrand::u64(..), "/dev/null".into(), SystemTime::now());
    sender.send(&Setup::Host(HostSetup { membership, run, logs, logs_since }));
    loop {
        match receiver.receive().await? {
            FromRelay::Alive => sender.send(&ToRelay::Alive),
            FromRelay::Stops { stops, may_lift } => {
                stops.apply(may_lift, &mut latched, &mut handled);
                let robots = names.iter().map(|name| report(name, latched.all)).collect();
                sender.send(&ToRelay::Report(Report { version: "simulated".to_owned(), handled, robots }));
            }
            FromRelay::Open { .. } => drop(spawn_local(answer(receiver.descriptor()?))),
            _ => {}
        }
    }
}

fn report(name: &str, has_hub_estop: bool) -> RobotReport {
    let (allowed_tools, denied_tools, read_only_tools, stop_tool, allowed_in_estop, on_link_loss, metadata) =
        Default::default();
    let call_timeout = Duration::from_secs(30);
    let details = Details {
        state: State::Ready,
        is_returning: true,
        may_be_moving: false,
        has_been_ready: true,
        has_stop: true,
        is_left_moving: false,
        restarts: 0,
        started: None,
        last_exit: None,
        last_stderr: Vec::new(),
        claim: None,
        twin: None,
        halt_timeout: call_timeout,
        rules: Rules {
            call_timeout,
            require_approval: Vec::new(),
            allowed_tools,
            denied_tools,
            read_only_tools,
            stop_tool,
            allowed_in_estop,
            on_link_loss,
            metadata,
        },
    };
    let (name, halt, details) = (name.to_owned(), Some(HaltResult::Stopped), Some(details));
    RobotReport { name, moves: true, has_own_estop: false, has_hub_estop, is_halting: false, halt, details }
}

/// One result serves for the handshake, the list of tools and a call.
async fn answer(socket: OwnedFd) -> io::Result<()> {
    let result = json!({
        "supportedVersions": [Revision::NEWEST.as_str()], "capabilities": {"tools": {}}, "content": [],
        "tools": [{"name": "halt", "inputSchema": {"type": "object"}, "_meta": {"fleet/stop": {}}}],
    });
    let (reader, mut writer) = UnixStream::from_std(socket.into())?.into_split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        let request: Value = serde_json::from_str(line.splitn(3, ' ').last().unwrap_or_default())?;
        let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        writer.write_all(format!("{}{reply}\n", char::from(far::kind::NORMAL)).as_bytes()).await?;
    }
    Ok(())
}
