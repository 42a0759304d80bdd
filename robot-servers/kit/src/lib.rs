//! What every fleet robot shares.
//!
//! A robot implements [`Robot`] (who it is, its flags, its tools, its simulator) and [`Driver`] (how it
//! stops and comes to rest), and hands itself to [`main`]. The kit then promises:
//!
//! - Arguments are checked before the driver sees them.
//! - One action runs at a time, never after its deadline or an e-stop, and a stop overtakes it.
//! - Only one of a user's processes acts on a device.
//! - A cancelled action is followed by [`Driver::halt`].
//! - End of input, SIGTERM, SIGINT, SIGHUP and a lost lifeline are followed by [`Driver::rest`], and the
//!   exit status says whether that worked.
//! - A stop is heard, and is sent from another thread, even while the driver blocks its own.
//! - A panic ends the process, so that no call is left waiting.

mod cli;
mod device_lock;
mod failure;
mod guarded_driver;
mod helm;
mod inbox;
mod lifecycle;
mod lifeline;
mod log;
mod manifest;
mod parameters;
#[doc(hidden)]
pub mod passive;
mod progress;
mod robot;
mod schema;
mod server;
mod setpoints;
mod state;
mod streams;
mod threads;
mod tool;
mod toolbox;
mod twin;
mod watchdog;

#[doc(hidden)]
pub use cli::DESCRIBE_HELP;
pub use cli::{Listen, main};
pub use device_lock::device_file;
pub use failure::{Delivery, Failure, Outcome};
pub use helm::{Helm, is_cancelled};
pub use log::log;
pub use parameters::{Choice, Flag, Integer, Parameters, Word};
pub use progress::progress;
pub use robot::{Driver, Profile, Robot};
pub use schema::{Schema, Typed};
pub use setpoints::{Cadence, Setpoints, check_deadline, stream_setpoints};
pub use state::{Pose, PoseSource, State};
pub use tool::Tool;
pub use toolbox::Toolbox;
pub use twin::Original;

/// [`passive`] under its released names, for servers that were written against them.
#[doc(hidden)]
pub mod still {
    pub use crate::passive::{
        Shutdown as Ending, check_deadline, error_result as failed, metadata, run_to_exit, serve,
        server_config as introduce, with_progress as reported,
    };
}

/// This crate's manifest and sources, for `fleet new-robot` to copy.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub static SOURCES: (&str, include_dir::Dir) =
    (include_str!("../Cargo.toml"), include_dir::include_dir!("$CARGO_MANIFEST_DIR/src"));

/// The files of a new robot's crate, by their paths in it.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub const TEMPLATE: [(&str, &str); 5] = [
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    ("src/main.rs", include_str!("../template/src/main.rs")),
    ("src/device.rs", include_str!("../template/src/device.rs")),
    ("src/sim.rs", include_str!("../template/src/sim.rs")),
    (".gitignore", "/target\n"),
];
