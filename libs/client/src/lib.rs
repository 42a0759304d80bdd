//! The client side of MCP's Streamable HTTP: for the command line, and for `url:` robots.
//! Nothing here repeats a request.

mod endpoint;
mod forward;

pub use endpoint::{Endpoint, Trouble};
pub use forward::forward_stdio;
