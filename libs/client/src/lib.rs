//! Fleet as an HTTP client: of MCP's Streamable HTTP, for the command line and for `url:` robots, and of
//! strangers' servers (`web`). Nothing here repeats a request that a server may have taken.

mod endpoint;
mod forward;
pub mod web;

pub use endpoint::{Endpoint, Trouble};
pub use forward::{Recovery, forward_stdio};
