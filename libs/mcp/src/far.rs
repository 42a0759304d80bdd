//! What a hub's proxy and a host's proxy add to MCP, for a far robot.

use serde::{Deserialize, Serialize};

/// A key of `_meta` on each of the hub's requests: its [`Sent`].
pub const SENT: &str = "fleet/sent";
/// The hub's request to approve or deny a waiting call: `{id, is_approved}`.
pub const DECIDE: &str = "fleet/decide";
/// The host's notification of its [`Approvals`].
pub const APPROVALS: &str = "fleet/approvals";
/// The host's notification that a call of the hub is [`Approved`].
pub const APPROVED: &str = "fleet/approved";
/// The host's notification that a mission's robot is [`Interrupted`].
pub const INTERRUPTED: &str = "fleet/interrupted";
/// A key of `_meta` on a robot's question: the id of the hub's request that it is asked in.
pub const ASKED_IN: &str = "fleet/askedIn";

/// The first byte of each line from a host's proxy to its relay. It says how the rest may be treated.
pub mod kind {
    /// The reply to a stop.
    pub const URGENT: u8 = b'!';
    pub const NORMAL: u8 = b' ';
    /// Progress or a log message, which is dropped when the link is behind.
    pub const SPARE: u8 = b'?';
}

/// Times are microseconds since the hub's computer started.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Sent {
    /// When the caller asked.
    pub asked: u64,
    /// When the proxy last knew that the caller still wanted it.
    pub at: u64,
    pub is_action: bool,
}

/// All the hub's calls that wait for approval at one robot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Approvals {
    /// Rises with each list, since a short one can overtake a long one.
    pub number: u64,
    pub calls: Vec<Approval>,
}

/// Why a robot takes no more actions from the mission that had claimed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interrupted {
    /// The holder of that claim.
    pub mission: String,
    pub why: String,
    pub cause: Interrupter,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Interrupter {
    /// Someone else's stop, or an e-stop.
    Stop,
    /// The robot's process has ended, or its link.
    Fault,
    LostClaim,
    /// The mission itself, which is ending.
    Mission,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Approved {
    pub request: u64,
    pub approver: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub tool: Option<String>,
    pub caller: String,
    /// The exact text, since parsing loses repeated keys and long numbers.
    pub arguments: String,
    pub seconds_left: u64,
    /// The id of the request, if it is the hub's.
    pub request: Option<u64>,
}
