//! Tells the eras apart, and makes the checks that the new one requires, in the order it requires them.

use fleet_mcp::{Revision, code, header, key, mirror};
use hyper::HeaderMap;

use super::rejection::Rejection;
use crate::profile::Tool;
use crate::wire::{Json, Request};

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn header_is_new(headers: &HeaderMap) -> bool {
    text(headers, header::PROTOCOL_VERSION)
        .is_some_and(|name| !Revision::named(name).is_some_and(Revision::is_old))
}

pub fn is_new(request: &Request, headers: &HeaderMap) -> bool {
    // On `initialize` the header is only a wish; the handshake settles the version.
    request.meta.get(key::PROTOCOL_VERSION).is_some()
        || (request.method != "initialize" && header_is_new(headers))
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
    expect("MCP-Protocol-Version", in_header, Some(&version))?;
    if version != Revision::NEWEST.as_str() {
        return Err(Rejection::unsupported_version(&version));
    }
    expect("Mcp-Method", text(headers, header::METHOD), Some(&request.method))?;
    match mirror::name_key(&request.method).and_then(|key| request.params.text(key)) {
        Some(name) => expect_encoded("Mcp-Name", text(headers, header::NAME), Some(&name)),
        None => Ok(()),
    }
}

/// A stdio robot never sees headers, so comparing them with the arguments falls to the bridge.
pub fn check_arguments(request: &Request, tool: &Tool, headers: &HeaderMap) -> Result<(), Rejection> {
    if tool.mirrored.is_empty() {
        return Ok(());
    }
    let arguments = request.params.get("arguments").map(Json::tree).unwrap_or_default();
    tool.mirrored.iter().try_for_each(|parameter| {
        expect_encoded(
            &parameter.header,
            text(headers, &parameter.header),
            parameter.text(&arguments).as_deref(),
        )
    })
}

fn expect_encoded(name: &str, given: Option<&str>, body: Option<&str>) -> Result<(), Rejection> {
    let malformed = || {
        Rejection::bad_request(
            code::HEADER_MISMATCH,
            format!("the header {name} is not valid base64; encode it again"),
        )
    };
    expect(name, given.map(|value| mirror::decode(value).ok_or_else(malformed)).transpose()?.as_deref(), body)
}

fn expect(name: &str, given: Option<&str>, body: Option<&str>) -> Result<(), Rejection> {
    let why = match body {
        _ if given == body => return Ok(()),
        Some(body) => format!("the header {name} must match the body; send {name}: {body:.200}"),
        None => format!("the header {name} has no argument to match; leave it out"),
    };
    Err(Rejection::bad_request(code::HEADER_MISMATCH, why))
}
