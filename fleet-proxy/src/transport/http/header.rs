//! The names of MCP's and fleet's headers. A lookup by a string would check and copy the name for each request.

use fleet_mcp::header;
use hyper::header::HeaderName;

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static(header::PROTOCOL_VERSION);
pub const SESSION_ID: HeaderName = HeaderName::from_static(header::SESSION_ID);
pub const METHOD: HeaderName = HeaderName::from_static(header::METHOD);
pub const NAME: HeaderName = HeaderName::from_static(header::NAME);
pub const ASKED_AT: HeaderName = HeaderName::from_static(header::ASKED_AT);
pub const TIME: HeaderName = HeaderName::from_static(header::TIME);
/// Holds `RUN/ID`: the `run` that `/fleet/watch` has told, and an id that the client makes up.
pub const ONCE: HeaderName = HeaderName::from_static("fleet-once");
