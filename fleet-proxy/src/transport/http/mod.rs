//! What every route needs of HTTP: connections, bodies, responses and refusals.

pub mod arrivals;
pub mod body;
pub mod connection;
pub mod cors;
pub mod header;
pub mod rejection;
pub mod reply;
pub mod socket;
pub mod unauthorized;

use hyper::http::request::Parts as Head;
use hyper::{Method, StatusCode};
use serde_json::Value;

use rejection::Rejection;
use reply::HttpResponse;

pub fn page(head: &Head, content: &Value) -> Result<HttpResponse, Rejection> {
    only_get(head).map(|()| reply::json(StatusCode::OK, content.to_string().into()))
}

pub fn only_get(head: &Head) -> Result<(), Rejection> {
    match head.method {
        Method::GET | Method::HEAD => Ok(()),
        _ => Err(Rejection::wrong_method(
            "GET",
            "this page is read with GET; MCP is served at /NAME/mcp, /fleet/mcp and /mcp",
        )),
    }
}
