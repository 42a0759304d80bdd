//! The rules between a hub and one host. Messages and the time go in, and nothing here does I/O.
//!
//! The network may lose, delay, repeat and reorder messages, and the two clocks need not agree. So each side puts a
//! *mark* of its own clock into its heartbeats, and believes only a heartbeat that *echoes* a recent one.
//!
//! `tests` checks the promises of this module in every order of events, up to a bound.

mod channel;
mod host;
mod hub;
#[cfg(test)]
mod tests;

use std::time::Duration;

use fleet_ipc::hosts::{Stops, if_readable};
use fleet_ipc::relay::Denial;
use fleet_os::time::Uptime;
use serde::{Deserialize, Serialize};

pub use channel::{Channel, Packet, Piece, Priority};
pub use host::Host;
pub use hub::{Hub, Sender};

/// Rises when calls would no longer pass between two releases. [`Beat`] and [`Grant`] are the same in every
/// version, apart from new fields that may be missing, so that e-stops always pass.
pub const PROTOCOL: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostMark {
    /// A session lasts for as long as its lease is renewed without a gap.
    pub session: u64,
    pub at: Uptime,
    /// How often the hub's stops have changed, as the host saw them.
    pub changes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HubMark {
    /// Identifies the process of the hub's relay.
    pub relay: u64,
    pub at: Uptime,
}

/// A host's heartbeat.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Beat {
    pub protocol: u32,
    /// Identifies one `fleet up` of the host.
    pub run: u64,
    pub mark: HostMark,
    pub echo: Option<HubMark>,
    /// The host's relay is ending.
    pub is_last: bool,
}

/// The hub's heartbeat: its answer to a [`Beat`], or news of an e-stop.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub protocol: u32,
    pub mark: HubMark,
    pub echo: Option<HostMark>,
    pub stops: Stops,
    /// The channel for the calls of the session in `echo`. Without one, there is no lease.
    pub channel: Option<u64>,
    pub lease: Duration,
    #[serde(default, deserialize_with = "if_readable")]
    pub denial: Option<Denial>,
    /// The hub's relay is ending.
    pub is_last: bool,
}

/// How often a host sends a heartbeat, and also how long an action may be on its way.
pub fn interval(lease: Duration) -> Duration {
    lease / 6
}
