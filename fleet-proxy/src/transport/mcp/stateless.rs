//! Tells the two protocols apart, and makes the checks that the stateless one requires, in the
//! order it requires them.

use fleet_mcp::wire::Request;
use fleet_mcp::{Revision, code, key, mirror};
use hyper::header::{HeaderMap, HeaderName};

use crate::transport::http::header;
use crate::transport::http::rejection::Rejection;

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn is_named_by_header(headers: &HeaderMap) -> bool {
    text(headers, header::PROTOCOL_VERSION)
        .is_some_and(|name| !Revision::named(name).is_some_and(Revision::has_sessions))
}

pub fn is_used_by(request: &Request, headers: &HeaderMap) -> bool {
    // On `initialize` the header is only a proposal; the handshake settles the version.
    request.meta.get(key::PROTOCOL_VERSION).is_some()
        || (request.method != "initialize" && is_named_by_header(headers))
}

pub fn check(request: &Request, headers: &HeaderMap) -> Result<(), Rejection> {
    let lacks = |key| {
        Rejection::bad_request(
            code::INVALID_PARAMS,
            format!("params._meta needs {key:?} in this revision; add it"),
        )
    };
    let in_header = text(headers, header::PROTOCOL_VERSION);
    let version = request.meta.text(key::PROTOCOL_VERSION).ok_or_else(|| lacks(key::PROTOCOL_VERSION))?;
    if !request
        .meta
        .get(key::CLIENT_CAPABILITIES)
        .is_some_and(|capabilities| capabilities.as_bytes().starts_with(b"{"))
    {
        return Err(lacks(key::CLIENT_CAPABILITIES));
    }
    let mismatch = |why| Rejection::bad_request(code::HEADER_MISMATCH, why);
    mirror::check("MCP-Protocol-Version", in_header, Some(&version)).map_err(mismatch)?;
    if version != Revision::NEWEST.as_str() {
        return Err(Rejection::unsupported_version(&version));
    }
    mirror::check("Mcp-Method", text(headers, header::METHOD), Some(&request.method)).map_err(mismatch)?;
    match mirror::name_key(&request.method).and_then(|key| request.params.text(key)) {
        Some(name) => {
            mirror::check_encoded("Mcp-Name", text(headers, header::NAME), Some(&name)).map_err(mismatch)
        }
        None => Ok(()),
    }
}

pub fn param_headers(headers: &HeaderMap) -> Vec<(String, String)> {
    let mirrored = headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp-param-"));
    mirrored.map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().to_owned())).collect()
}
