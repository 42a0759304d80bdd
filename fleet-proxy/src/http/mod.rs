//! The HTTP side: connections, routes, and MCP's Streamable HTTP transport in both eras.

mod body;
mod connection;
mod endpoint;
mod era;
mod exchange;
mod methods;
mod rejection;
mod reply;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use serde_json::json;

pub use connection::serve;

use crate::directory;
use crate::gate::Caller;
use crate::proxy::Proxy;
use connection::Connection;
use rejection::Rejection;
use reply::HttpResponse;

async fn handle(proxy: &Proxy, connection: &Connection, request: Request<Incoming>) -> HttpResponse {
    let (head, body) = request.into_parts();
    let mut body = body::Unread::new(body, &head.headers);
    let response = route(proxy, connection, &head, &mut body).await.unwrap_or_else(Rejection::into_response);
    body.discard(response)
}

async fn route(
    proxy: &Proxy,
    connection: &Connection,
    head: &hyper::http::request::Parts,
    body: &mut body::Unread,
) -> Result<HttpResponse, Rejection> {
    let caller = proxy.door.borrow().identify(&head.headers);
    let path = head.uri.path().trim_matches('/');
    let page = |content: &dyn Fn() -> serde_json::Value| match head.method {
        Method::GET | Method::HEAD => Ok(reply::json(StatusCode::OK, content().to_string().into())),
        _ => Err(Rejection::wrong_method(
            "GET",
            "this page is read with GET; MCP is served at /NAME/mcp and /fleet/mcp",
        )),
    };
    let known = |caller: Option<Caller>| caller.ok_or_else(Rejection::no_token);
    match (path, caller?) {
        ("", caller) => page(&|| directory::index(proxy, caller)),
        ("health", _) => page(&|| json!({"status": "ok"})),
        ("fleet", caller) => known(caller).and_then(|caller| page(&|| directory::robots(proxy, caller))),
        // Clients that find OAuth metadata ignore their configured token, so this must be a plain 404.
        (path, _) if path.starts_with(".well-known/") => {
            Err(Rejection::not_found("there is nothing here".to_owned()))
        }
        (path, caller) => {
            let caller = known(caller)?;
            match path.strip_suffix("/mcp").and_then(|name| proxy.bridge(name)) {
                Some(bridge) => endpoint::handle(bridge, caller, connection, head, body).await,
                None => Err(Rejection::not_found(no_such_route(proxy, path))),
            }
        }
    }
}

fn no_such_route(proxy: &Proxy, path: &str) -> String {
    let endpoints: Vec<String> =
        proxy.bridges().iter().map(|bridge| format!("/{}/mcp", bridge.name)).collect();
    let path = format!("/{path:.100}");
    format!("no robot is served at {path:?}; {}", fleet_config::did_you_mean(&path, &endpoints))
}
