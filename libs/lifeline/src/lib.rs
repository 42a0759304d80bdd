//! The lifeline: a Unix socket from a robot back to its supervisor, with one JSON value a line.
//!
//! An e-stop travels here, past the proxy and past whatever waits in the robot's stdin. The robot comes
//! to rest when the socket closes. It is found by path because wrappers such as `npx` drop descriptors.
//!
//! A robot is built apart from its supervisor, so these messages never change; each side skips those
//! that it does not know.

#[doc(hidden)]
pub mod json;

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The variables in a robot's environment that hold the socket's path, and the token of this one spawn.
pub const PATH_VARIABLE: &str = "FLEET_LIFELINE";
pub const TOKEN_VARIABLE: &str = "FLEET_LIFELINE_TOKEN";

/// Set for a robot whose last process did not confirm that the device is at rest.
pub const UNCLEAN_VARIABLE: &str = "FLEET_UNCLEAN";

/// The robot's `stop_timeout`, in milliseconds.
pub const STOP_TIMEOUT_VARIABLE: &str = "FLEET_STOP_TIMEOUT_MS";

/// Names a device lock for a simulated robot, which otherwise takes none. `fleet verify` sets it.
pub const SIMULATED_DEVICE_VARIABLE: &str = "FLEET_SIMULATED_DEVICE";

/// Set for a twin: a JSON object with the robot's live `state`, and whether that robot is itself `simulated`.
pub const TWIN_VARIABLE: &str = "FLEET_TWIN";

/// Lets a twin's time pass until `to_ms` after its start, and is answered with `now_ms`.
pub const ADVANCE_METHOD: &str = "fleet/advance";

/// Starts the line on stderr that gives a robot's state as it exits.
pub const LAST_STATE_PREFIX: &str = "last state: ";

/// On an action's `_meta`: how many e-stops there had been when the proxy let it pass.
pub const ESTOPS_KEY: &str = "fleet/estops";

/// How long `Halted` may take, for a robot that declares no time of its own.
pub const DEFAULT_REST_TIMEOUT: Duration = Duration::from_secs(25);

/// From the supervisor. It answers `Hello` with `Estop` or `Resume`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Stop now, and refuse actions until `Resume`. `count` is how many e-stops there have been.
    Estop {
        count: u64,
    },
    Resume {
        count: u64,
    },
    /// `Rested` has been heard, and the robot may exit.
    Bye,
}

/// From the robot. A `failure` says why its rest is not confirmed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Hello {
        token: String,
    },
    /// At once, for each `Estop`.
    Heard,
    Halted {
        count: u64,
        failure: Option<String>,
    },
    /// Repeated while it comes to rest on its way out, to be given more time.
    Resting,
    Rested {
        failure: Option<String>,
    },
}

/// From the robot, as the only message of a connection of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Offer {
    /// The command that starts its simulated twin, for the rehearsal of a mission.
    Twin { token: String, command: Vec<String> },
}

/// This crate's manifest and sources, for `fleet new-robot` to copy.
#[cfg(feature = "sources")]
pub static SOURCES: (&str, include_dir::Dir) =
    (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));
