//! The names of the bridges that are not a robot's.

/// The name of the bridge behind `/fleet/mcp`.
pub const FLEET: &str = "fleet";
/// The name of the bridge behind `/mcp`. It has sessions and listeners, and no process.
pub const HUB: &str = "mcp";

pub fn is_own(bridge: &str) -> bool {
    [FLEET, HUB].contains(&bridge)
}
