//! Bytes to JSON-RPC messages and back. What fleet does not need to read stays exactly as it came.

mod json;
mod message;
mod writer;

pub use fleet_lifeline::json::{readable, without_lone_surrogates};
pub use json::{Json, MAX_DEPTH, MAX_VALUES, Object, has_too_many_values, is_deeper_than, parse_lossy};
pub use message::{Invalid, Message, Outcome, Request, Response};
pub use writer::Writer;
