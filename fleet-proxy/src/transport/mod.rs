//! Bytes in, bytes out: every route of the HTTP port, the socket of `fleet estop`, and a host's streams from its hub.
//! A route identifies its caller and translates. What becomes of a request is decided in `call`.

pub mod command_line;
mod console;
mod events;
mod http;
mod hub;
mod mcp;
mod oauth;
mod once;
mod tools;
mod topics;
mod watch;

use std::rc::Rc;
use std::time::SystemTime;

use fleet_config::Limits;
use fleet_credentials::Caller;
use fleet_mcp::endpoint::COMBINED;
use hyper::body::Incoming;
use hyper::http::request::Parts as Head;
use hyper::{Method, Request, StatusCode};
use serde_json::json;

use crate::auth::{Auth, AuthError};
use crate::bridge::{Bridge, Status, directory};
use crate::call::CallPath;
use crate::record::RobotGauges;
use http::body::Unread;
use http::connection::{Connection, Service};
use http::rejection::Rejection;
use http::reply::{self, HttpResponse};
use http::{cors, header, only_get, page, unauthorized};

pub use http::connection::serve;
pub use hub::HubLink;
pub use topics::Gateway as TopicsGateway;

/// Hands each route the parts of the proxy that it needs.
pub struct Routes {
    pub auth: Rc<Auth>,
    pub path: Rc<CallPath>,
    pub topics: Rc<TopicsGateway>,
    pub state: fleet_state::StateDir,
    pub proxy_restarts: u64,
    pub tickets: once::Tickets,
}

impl Service for Routes {
    fn limits(&self) -> Limits {
        self.path.robots.limits()
    }

    async fn handle(&self, connection: &Connection, request: Request<Incoming>) -> HttpResponse {
        let (head, body) = request.into_parts();
        let mut body = Unread::new(body, &head.headers, connection);
        let is_of_topics = || head.uri.path().split('/').nth(1) == Some(topics::ROOT);
        let refuse = |rejection: Rejection| {
            if is_of_topics() { rejection.into_plain_response() } else { rejection.into_response() }
        };
        let mut response = self.authenticate(&head, &mut body).await.unwrap_or_else(refuse);
        if head.headers.contains_key(header::TIME) {
            response.headers_mut().insert(header::TIME, (fleet_mcp::unix_now().as_micros() as u64).into());
        }
        cors::add_headers(&self.auth, &head, response.headers_mut());
        body.discard(response)
    }
}

impl Routes {
    /// Serves what needs no credential, and finds out who is asking for the rest.
    async fn authenticate(&self, head: &Head, body: &mut Unread) -> Result<HttpResponse, Rejection> {
        let path = head.uri.path().trim_matches('/');
        // A browser's stop cannot be sent before its preflight is answered, so that has no connection limit.
        if cors::is_preflight(head) {
            return Box::pin(cors::preflight(&self.auth, head)).await;
        } else if let Some(limit) = body.connection.over_limit
            && (head.method != Method::POST || path.rsplit('/').next() != Some("mcp"))
        {
            return Err(Rejection::too_many_connections(limit));
        }
        let caller = {
            let authenticator = self.auth.authenticator();
            let offered = (path == topics::SOCKET).then(|| topics::offered_token(&head.headers)).flatten();
            authenticator.hosts.check(&head.headers).and_then(|()| match offered {
                Some(token) => authenticator.identify_token(Some(token), path, SystemTime::now()),
                None => authenticator.identify(&head.headers, path, SystemTime::now()),
            })
        };
        match caller {
            Err(error @ (AuthError::ForeignHost | AuthError::ForeignOrigin | AuthError::Forwarded)) => {
                Err(unauthorized::refuse(&self.auth, head, error).await)
            }
            _ if path == "health" => page(head, &json!({"status": "ok"})),
            _ if path.starts_with(".well-known/") || path.starts_with(oauth::ROUTES) => {
                Box::pin(oauth::handle(&self.auth, path, head, body)).await
            }
            _ if path.split('/').next() == Some("console") => console::file(head),
            _ if path == "fleet/console" => Box::pin(console::use_link(&self.auth, head, body)).await,
            // A browser cannot set a WebSocket's headers, so the credential comes in the first message.
            _ if path == watch::ROUTE => watch::accept(
                Rc::clone(&self.auth),
                Rc::clone(&self.path),
                self.state.clone(),
                head,
                &body.connection,
            ),
            Err(AuthError::NoToken) if path.is_empty() => {
                page(head, &directory::index(&self.path.robots, None))
            }
            Err(error) => Err(unauthorized::refuse(&self.auth, head, error).await),
            Ok(caller) => self.route(Rc::clone(&caller), path, head, body).await.inspect_err(|rejection| {
                // Clients try GET on their own, to see whether there is a stream.
                if rejection.status() != StatusCode::METHOD_NOT_ALLOWED
                    && body.connection.over_limit.is_none()
                {
                    self.auth.throttle.record(head, Some(&caller), &rejection.why());
                }
            }),
        }
    }

    async fn route(
        &self,
        caller: Rc<Caller>,
        path: &str,
        head: &Head,
        body: &mut Unread,
    ) -> Result<HttpResponse, Rejection> {
        let is_repeat = self.tickets.is_repeat(head, &self.path.robots.recorder.run);
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        match (first, rest, self.path.robots.get(first).filter(|_| caller.reaches(first))) {
            (COMBINED, "", Some(bridge)) => {
                mcp::handle(&self.path, bridge, caller, head, body, is_repeat).await
            }
            (COMBINED, ..) => Err(self.no_such_route(&caller, path)),
            (_, "mcp", Some(bridge)) => mcp::handle(&self.path, bridge, caller, head, body, is_repeat).await,
            (topics::ROOT, ..) => {
                Box::pin(topics::handle(&self.topics, caller, rest, head, &body.connection)).await
            }
            ("", ..) => page(head, &directory::index(&self.path.robots, Some(&caller))),
            ("fleet", "", _) => page(head, &directory::robots(&self.path.robots, &caller)),
            ("fleet", "events", _) => events::serve(&self.path.robots, caller, head),
            ("metrics", "", _) => {
                only_get(head)?;
                let text = self.metrics(&caller).map_err(|error| Rejection::overloaded(error.to_string()))?;
                Ok(reply::whole(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text.into()))
            }
            ("tools", "", _) => Box::pin(tools::of_all(&self.path.robots, &caller, head)).await,
            (_, _, Some(bridge)) if rest.split('/').next() == Some("tools") => {
                Box::pin(tools::of_one(&bridge, &caller, rest.strip_prefix("tools/"), head)).await
            }
            _ => Err(self.no_such_route(&caller, path)),
        }
    }

    fn no_such_route(&self, caller: &Caller, path: &str) -> Rejection {
        let robots = self.path.robots.reached_by(caller).map(|bridge| format!("/{}/mcp", bridge.name));
        let endpoints: Vec<_> = robots.chain(["/fleet/mcp", "/mcp"].map(String::from)).collect();
        let path = format!("/{path:.100}");
        let whose = if caller.reaches_all() { "" } else { " for your key" };
        Rejection::not_found(format!(
            "no robot is served at {path:?}{whose}; {}",
            fleet_config::did_you_mean(&path, &endpoints)
        ))
    }

    fn metrics(&self, caller: &Caller) -> prometheus::Result<String> {
        let gauges = |bridge: Rc<Bridge>| {
            let Status { state, restarts, is_latched, .. } = bridge.status();
            RobotGauges {
                name: bridge.name.clone(),
                state,
                restarts,
                is_latched,
                device: bridge.device_status(),
            }
        };
        let robots: Vec<_> = self.path.robots.reached_by(caller).map(gauges).collect();
        self.path.robots.recorder.metrics.page(self.proxy_restarts, &robots, caller)
    }
}
