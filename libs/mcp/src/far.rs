//! What a hub's proxy and a host's proxy add to MCP, for a far robot.

use serde::{Deserialize, Serialize};

/// A key of `_meta` on each of the hub's requests: its [`Sent`].
pub const SENT: &str = "fleet/sent";
/// The hub's request to approve or deny a waiting call: `{id, is_approved}`.
pub const DECIDE: &str = "fleet/decide";
/// The host's notification of its [`Approvals`].
pub const APPROVALS: &str = "fleet/approvals";

/// Times are microseconds since the hub's computer started.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Sent {
    /// When the caller asked.
    pub asked: u64,
    /// When the proxy last knew that the caller still wanted it.
    pub at: u64,
    pub is_action: bool,
}

/// All the calls that wait for approval at one robot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Approvals {
    /// Rises with each list, since a short one can overtake a long one.
    pub number: u64,
    pub calls: Vec<Approval>,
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
