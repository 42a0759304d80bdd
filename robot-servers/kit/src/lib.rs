//! What every fleet robot shares.
//!
//! A robot implements [`Robot`] (who it is, its flags, its simulator) and [`Driver`] (its tools, and how
//! it comes to rest), and hands itself to [`main`]. The kit then promises:
//!
//! - Arguments are checked before the driver sees them.
//! - One action runs at a time, never after its deadline, and a stop overtakes it.
//! - A cancelled action is followed by [`Driver::halt`].
//! - End of input, SIGTERM, SIGINT and SIGHUP are followed by [`Driver::rest`], and the exit status says
//!   whether that worked.
//! - A panic ends the process, so that no call is left waiting.

mod cli;
mod failure;
mod helm;
mod lifecycle;
mod log;
mod parameters;
mod robot;
mod server;
mod tool;

pub use cli::{Listen, main};
pub use failure::{Delivery, Failure, Outcome};
pub use helm::Helm;
pub use log::log;
pub use parameters::{Choice, Integer, Parameters, Word};
pub use robot::{Driver, Profile, Robot};
pub use tool::Tool;
