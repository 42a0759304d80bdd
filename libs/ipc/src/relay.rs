//! The conversation between a supervisor and its relay, which opens with a
//! [`Greeting`](crate::command::Greeting) and a [`Setup`]. A new relay is told everything; it assumes nothing.

use std::ffi::OsString;
use std::time::SystemTime;

use fleet_config::Name;
use fleet_credentials::hosts::{Membership, Roster};
use fleet_os::time::Uptime;
use serde::{Deserialize, Serialize};

use crate::command::Answer;
use crate::hosts::{Order, Report, Stops};

#[derive(Serialize, Deserialize)]
pub enum Setup {
    Hub(HubSetup),
    Host(HostSetup),
}

#[derive(Serialize, Deserialize)]
pub struct HubSetup {
    pub roster: Roster,
    /// The stops of each host. A host that has none here gets no heartbeat.
    pub stops: Vec<(Name, Stops)>,
    pub max_reply: usize,
}

#[derive(Serialize, Deserialize)]
pub struct HostSetup {
    pub membership: Membership,
    /// Identifies this `fleet up`.
    pub run: u64,
    pub logs: OsString,
    /// The hub is sent the log lines from this time on.
    pub logs_since: SystemTime,
}

/// A host's right to take the hub's actions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    /// A lease is renewed only within its session. What was set moving in an earlier one has no commander.
    pub session: u64,
    pub until: Uptime,
}

#[derive(Serialize, Deserialize)]
pub enum ToRelay {
    /// Answers [`FromRelay::Alive`].
    Alive,

    // On a hub.
    /// Sent when a host has been added or revoked, or the limits have changed.
    Configure(HubSetup),
    Stops(Name, Stops),
    /// Has a host send its report again.
    Refresh(Name),
    /// Why some of a host's robots are not taken, to be shown there too.
    Refusals(Name, Vec<String>),
    /// Comes with the far ends of the pipes that the proxy takes for a robot's stdin and stdout.
    Open {
        host: Name,
        robot: Name,
        stream: u64,
    },
    Ask {
        host: Name,
        id: u64,
        order: Order,
        asked: Uptime,
    },
    /// Has a host send its latest log lines.
    FlushLogs {
        host: Name,
        id: u64,
    },

    // On a host.
    Report(Report),
    Answer(u64, Answer),
}

#[derive(Serialize, Deserialize)]
pub enum FromRelay {
    Alive,
    /// Why the NATS server cannot be used, or `None` now that it can.
    Trouble(Option<String>),

    // On a hub.
    /// The relay goes by the last [`ToRelay::Configure`].
    Configured,
    Report {
        host: Name,
        report: Report,
        contact: Contact,
    },
    /// The host is out of reach. Its lease ends by this time.
    Lost {
        host: Name,
        lease_end: Uptime,
    },
    /// Whether a second computer is using the host's token.
    Twin {
        host: Name,
        is_heard: bool,
    },
    Closed {
        robot: Name,
        stream: u64,
    },
    Answer(u64, Answer),
    Log {
        host: Name,
        robot: Name,
        lines: String,
    },

    // On a host.
    Stops {
        stops: Stops,
        may_lift: bool,
    },
    Lease(Option<Lease>),
    /// Why the hub gives no lease, if it has said.
    Denied(Option<Denial>),
    /// The hub has said that it is going down.
    HubLeft,
    Refusals(Vec<String>),
    /// Comes with a socket, on which the proxy is to take the hub's calls to this robot.
    Open {
        robot: Name,
        session: u64,
    },
    /// The order must not begin after `expires`.
    Ask {
        id: u64,
        order: Order,
        expires: Uptime,
    },
    FlushLogs(u64),
}

/// How a host's report has come.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Contact {
    /// False if the host speaks another version of the protocol, so that only e-stops pass.
    pub takes_calls: bool,
    /// The host's clock when it sent the report.
    pub sent: Uptime,
    pub clock_ahead_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Denial {
    Revoked,
    /// Another computer has joined with the same token.
    Twin,
    /// The hub speaks another version of the protocol.
    Protocol,
}
