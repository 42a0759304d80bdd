//! The names of the two endpoints that are the fleet's own and not a robot's.

/// `/fleet/mcp`, which has the fleet's own tools.
pub const FLEET: &str = "fleet";
/// `/mcp`, which has every tool.
pub const COMBINED: &str = "mcp";

pub fn is_own(endpoint: &str) -> bool {
    [FLEET, COMBINED].contains(&endpoint)
}
