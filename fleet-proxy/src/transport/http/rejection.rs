//! Requests that are refused at the level of HTTP, each built by its meaning. The body is a
//! JSON-RPC error that names the cause and the next step.

use fleet_mcp::wire::{Invalid, Json, Outcome, Response};
use fleet_mcp::{Revision, code};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONNECTION, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::json;

use super::reply::{self, HttpResponse};

#[derive(Debug)]
pub struct Rejection(Box<Details>);

#[derive(Debug)]
struct Details {
    status: StatusCode,
    headers: Vec<(HeaderName, HeaderValue)>,
    response: Response,
}

impl Rejection {
    fn new(status: StatusCode, outcome: Outcome) -> Self {
        Self(Box::new(Details { status, headers: Vec::new(), response: Response::new(Json::NULL, outcome) }))
    }

    fn plain(status: StatusCode, why: impl Into<String>) -> Self {
        Self::new(status, Outcome::error(code::INVALID_REQUEST, why))
    }

    fn with_header(mut self, name: HeaderName, value: &str) -> Self {
        self.0.headers.extend(value.parse().map(|value| (name, value)));
        self
    }

    pub fn of(mut self, id: Option<&Json>) -> Self {
        self.0.response.id = id.cloned().unwrap_or(Json::NULL);
        self
    }

    pub fn bad_request(code: i64, why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, Outcome::error(code, why))
    }

    pub fn unsupported_version(requested: &str) -> Self {
        let data = json!({"supported": Revision::NEWEST_FIRST.map(Revision::as_str), "requested": requested});
        let why = "unsupported protocol version; choose a supported one, and open with initialize if it is before 2026";
        Self::new(StatusCode::BAD_REQUEST, Outcome::error_with(code::UNSUPPORTED_VERSION, why, data))
    }

    /// A 401 that does not say what was wrong with the credential. It closes the connection.
    pub fn unauthorized(challenge: String) -> Self {
        let why = "this fleet needs a valid credential; send the header Authorization: Bearer TOKEN";
        Self::plain(StatusCode::UNAUTHORIZED, why)
            .with_header(WWW_AUTHENTICATE, &challenge)
            .with_header(CONNECTION, "close")
    }

    pub fn forbidden(why: String) -> Self {
        Self::plain(StatusCode::FORBIDDEN, why).with_header(CONNECTION, "close")
    }

    pub fn too_many(why: &str) -> Self {
        Self::plain(StatusCode::TOO_MANY_REQUESTS, why)
            .with_header(RETRY_AFTER, "1")
            .with_header(CONNECTION, "close")
    }

    pub fn not_found(why: String) -> Self {
        Self::plain(StatusCode::NOT_FOUND, why)
    }

    pub fn wrong_method(allowed: &'static str, why: &str) -> Self {
        Self::plain(StatusCode::METHOD_NOT_ALLOWED, why).with_header(ALLOW, allowed)
    }

    pub fn too_large(limit: usize) -> Self {
        let why = format!(
            "the request is over {limit} bytes and was not sent; send less, or raise limits.max_request"
        );
        Self::plain(StatusCode::PAYLOAD_TOO_LARGE, why)
    }

    pub fn too_slow() -> Self {
        Self::plain(
            StatusCode::REQUEST_TIMEOUT,
            "the request stalled and was not sent; send it faster, or raise limits.header_timeout",
        )
    }

    pub fn overloaded(why: String) -> Self {
        Self::plain(StatusCode::SERVICE_UNAVAILABLE, why).with_header(RETRY_AFTER, "1")
    }

    pub fn too_many_connections(limit: usize) -> Self {
        Self::overloaded(format!(
            "{limit} connections are open, and this request was not sent; close some, or raise limits.max_connections"
        ))
    }

    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    pub fn why(&self) -> String {
        self.0.response.outcome.complaint().unwrap_or_default()
    }

    pub fn into_message(self) -> Response {
        self.0.response
    }

    pub fn into_response(self) -> HttpResponse {
        let body = self.0.response.encode();
        self.with_body(body)
    }

    /// A response with a plain JSON error, for the routes of topics, which are not JSON-RPC.
    pub fn into_plain_response(self) -> HttpResponse {
        let body = json!({"error": self.why()}).to_string();
        self.with_body(body.into())
    }

    fn with_body(self, body: Vec<u8>) -> HttpResponse {
        let mut response = reply::json(self.0.status, body.into());
        response.headers_mut().extend(self.0.headers);
        response
    }

    /// The whole response, for a connection that hyper is not serving.
    pub fn into_wire(self) -> Vec<u8> {
        let (status, body) = (self.0.status, self.0.response.encode());
        let head = format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
            body.len()
        );
        [head.into_bytes(), body].concat()
    }
}

impl From<Invalid> for Rejection {
    fn from(invalid: Invalid) -> Self {
        Self::bad_request(invalid.code, invalid.why).of(Some(&invalid.id))
    }
}
