//! What both sides of MCP must agree on: messages, revisions, reserved keys, error codes, failures
//! and mirrored headers.

mod asked;
pub mod declaration;
pub mod endpoint;
mod failure;
pub mod far;
pub mod mirror;
pub mod openai;
mod revision;
pub mod tool;
pub mod topic;
pub mod wire;

pub use asked::{Asked, unix_now};
pub use failure::{Cause, Delivery, Failure};
pub use revision::Revision;

/// Asks a robot to judge the params of a `tools/call`, and to run nothing.
pub const CHECK_METHOD: &str = "fleet/check";

/// Whether a method other than `tools/call` is one of MCP's that change nothing.
pub fn is_known_to_read(method: &str) -> bool {
    let lists = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"];
    lists.contains(&method)
        || matches!(method, "resources/read" | "prompts/get" | "completion/complete" | "tasks/get")
}

/// How fleet introduces itself.
pub fn identity() -> serde_json::Value {
    serde_json::json!({"name": "fleet", "version": env!("CARGO_PKG_VERSION")})
}

/// The parameters of `initialize`, for a client that offers nothing.
pub fn initialize_params() -> serde_json::Value {
    serde_json::json!({"protocolVersion": Revision::Jun2025.as_str(), "capabilities": {}, "clientInfo": identity()})
}

/// A method of fleet's own. It is `tools/call` if the call is a stop, and else fails with
/// [`code::NOT_A_STOP`] and leaves no record. So a relay may send any call this way, any number of times.
pub const STOP_METHOD: &str = "fleet/stop";

/// Keys of `_meta`, and of capabilities.
pub mod key {
    pub const MCP_PREFIX: &str = "io.modelcontextprotocol/";
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    pub const TASKS: &str = "io.modelcontextprotocol/tasks";
    pub const PROGRESS_TOKEN: &str = "progressToken";

    /// Keys with this prefix on a request are the proxy's; it strips any that a client sends.
    pub const FLEET_PREFIX: &str = "fleet/";
    /// On a request: `{name, role}`.
    pub const CALLER: &str = "fleet/caller";
    /// On an action for a robot with [`ROBOT`]: the Unix time in milliseconds after which it must not begin.
    pub const DEADLINE: &str = "fleet/deadline";
    /// On such an action: the Unix time in milliseconds at which its caller asked.
    pub const ASKED: &str = "fleet/asked";
    /// On such an action: `true`, if `allowed_in_estop` lets it run during an e-stop.
    pub const ALLOWED_IN_ESTOP: &str = "fleet/allowed_in_estop";
    /// On a failure: `not_sent` or `unknown`.
    pub const DELIVERY: &str = "fleet/delivery";
    /// In a robot's experimental capabilities: its [declaration](crate::declaration).
    pub const ROBOT: &str = "fleet/robot";
    /// On a tool: the arguments that make a call of it a stop. On a request: `true`, if it is one.
    pub const STOP: &str = "fleet/stop";
    /// On a tool: `{frame}`, if it takes `x_m`, `y_m` and `yaw_deg` and goes there.
    pub const NAVIGATE: &str = "fleet/navigate";
    /// On a call of a tool that its server lists in `state_tools`: the states of the caller's robots. It is also
    /// the method of the request that brings newer ones while such a call is open.
    pub const STATES: &str = "fleet/states";
    /// On a tool: `admin`, if only an admin may see and call it. `viewer` opens one of fleet's own to all.
    pub const ROLE: &str = "fleet/role";
    /// From a client in a topic, which has no headers: the same as [`ASKED_AT`](crate::header::ASKED_AT).
    pub const ASKED_AT: &str = "fleet/askedAt";
}

pub mod header {
    pub const PROTOCOL_VERSION: &str = "mcp-protocol-version";
    pub const SESSION_ID: &str = "mcp-session-id";
    pub const METHOD: &str = "mcp-method";
    pub const NAME: &str = "mcp-name";
    /// From a relay: the earliest and the latest time at which its own caller may have asked, as
    /// `MICROSECONDS-MICROSECONDS` of Unix time by the fleet's clock.
    pub const ASKED_AT: &str = "fleet-asked-at";
    /// On a request, asks for the fleet's clock. On the response, gives it in microseconds of Unix time.
    pub const TIME: &str = "fleet-time";
}

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Session protocol only.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Session protocol only.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// See [`STOP_METHOD`](crate::STOP_METHOD). It is outside the range that JSON-RPC reserves.
    pub const NOT_A_STOP: i64 = -31001;
}
