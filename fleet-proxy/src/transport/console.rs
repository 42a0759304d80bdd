//! The console's files, and its one-time link. The page holds nothing of the fleet, so anyone may load
//! it; all that it shows and does goes through the public routes, with its user's credential.

use std::time::SystemTime;

use fleet_credentials::signer::{Holder, Pass};
use fleet_ipc::command::{Command, Reply};
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts as Head;
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::http::body::Unread;
use super::http::rejection::Rejection;
use super::http::reply::{self, HttpResponse};
use super::http::{only_get, unauthorized};
use crate::auth::{Auth, AuthError};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn file(head: &Head) -> Result<HttpResponse, Rejection> {
    only_get(head)?;
    let Some(name) = head.uri.path().strip_prefix("/console/") else {
        let mut response = reply::empty(StatusCode::PERMANENT_REDIRECT);
        response.headers_mut().insert(header::LOCATION, HeaderValue::from_static("console/"));
        return Ok(response);
    };
    let name = if name.is_empty() { "index.html" } else { name };
    let content_type = match name.rsplit('.').next() {
        Some("html") => Some("text/html; charset=utf-8"),
        Some("css") => Some("text/css; charset=utf-8"),
        Some("js") => Some("text/javascript; charset=utf-8"),
        Some("svg") => Some("image/svg+xml"),
        _ => None,
    };
    let (content_type, file) = content_type
        .zip(FILES.get_file(name))
        .ok_or_else(|| Rejection::not_found("the console is at /console/".to_owned()))?;
    let mut response = reply::whole(StatusCode::OK, content_type, file.contents().into());
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}

/// Trades the code of a link, which is the whole body, for a pass.
pub async fn use_link(auth: &Auth, head: &Head, body: &mut Unread) -> Result<HttpResponse, Rejection> {
    let code = body.read(1024).await?;
    let error = match auth.signer.read_pass(String::from_utf8_lossy(&code).trim(), SystemTime::now()) {
        Some(Pass::Good(Holder::Link { nonce })) => {
            match auth
                .robots
                .supervisor
                .ask(fleet_credentials::keys::builtin::CONSOLE, Command::UseLink(nonce))
                .await
            {
                Ok(Reply::Done(token)) => {
                    return Ok(reply::json(StatusCode::OK, json!({"token": token}).to_string().into()));
                }
                _ => AuthError::StaleToken,
            }
        }
        Some(_) => AuthError::StaleToken,
        None => AuthError::WrongToken,
    };
    Err(unauthorized::refuse(auth, head, error).await)
}
