//! Fleet as an HTTP client: of MCP's Streamable HTTP, for the command line and for `url:` robots, and of
//! strangers' servers (`web`). It also asks short-lived servers on `stdio`. Nothing here repeats a request that a server may have taken, unless
//! the server will run it only as a stop.

mod clock;
mod endpoint;
mod forward;
#[cfg(feature = "local")]
pub mod local;
pub mod stdio;
mod stdout;
pub mod web;

pub use endpoint::{Endpoint, Messages, SendError};
pub use forward::{Line, Recovery, forward_stdio};
