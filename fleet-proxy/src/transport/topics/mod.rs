//! `/v0/…`: the socket of a topic, and what can be read of topics without one.

mod connection;
mod peers;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use fleet_credentials::Caller;
use fleet_credentials::keys::builtin;
use fleet_mcp::code;
use fleet_mcp::topic::{MAX_FRAME, Peer, PeerKind};
use fleet_topics::{Cause, MAX_PAGE, Mark, Participant, Query, Refusal, Topics, check_name};
use hyper::header::{HeaderMap, HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use hyper::http::request::Parts as Head;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::http::connection::Connection;
use super::http::rejection::Rejection;
use super::http::reply::{self, HttpResponse};
use super::http::{only_get, page, socket};
use crate::auth::Auth;
use crate::call::CallPath;

/// What the routes of topics need of the rest of the proxy.
pub struct Gateway {
    pub topics: Topics,
    pub path: Rc<CallPath>,
    pub auth: Rc<Auth>,
}

impl fleet_topics::Fleet for Gateway {
    fn check_robot(&self, caller: &Caller, name: &str) -> Result<(), String> {
        self.path.robots.find_for(caller, name).map(drop)
    }

    fn holder_named(&self, name: &str) -> Option<Rc<Caller>> {
        self.auth.authenticator().holder_named(name).cloned()
    }
}

pub const ROOT: &str = "v0";
pub const SOCKET: &str = "v0/ws";
const SUBPROTOCOL: &str = "mcp-x.v0";
const MAX_NAME: usize = 100;

fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

/// The token in `Sec-WebSocket-Protocol`, the one WebSocket header that a browser can set. A token in the URL
/// would end up in logs.
pub fn offered_token(headers: &HeaderMap) -> Option<&str> {
    subprotocols(headers).find_map(|offer| offer.strip_prefix("bearer."))
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        match refusal.cause {
            Cause::Invalid => bad_request(refusal.why),
            Cause::Forbidden => Self::forbidden(refusal.why),
            Cause::Absent | Cause::NoSuchCall => Self::not_found(refusal.why),
            Cause::RateLimited | Cause::TooManyCalls => Self::too_many(&refusal.why),
            Cause::Full | Cause::Failed => Self::overloaded(refusal.why),
        }
    }
}

fn bad_request(why: String) -> Rejection {
    Rejection::bad_request(code::INVALID_REQUEST, why)
}

fn query<T: DeserializeOwned>(head: &Head, example: &str) -> Result<T, Rejection> {
    serde_urlencoded::from_str(head.uri.query().unwrap_or_default())
        .map_err(|error| bad_request(format!("{:.200}; write the query like ?{example}", error.to_string())))
}

pub async fn handle(
    gateway: &Rc<Gateway>,
    caller: Rc<Caller>,
    path: &str,
    head: &Head,
    connection: &Connection,
) -> Result<HttpResponse, Rejection> {
    let unknown = || {
        let routes = "/v0/ws, /v0/topics, and under /v0/topics/NAME participants, history and rate-limit";
        Rejection::not_found(format!("the routes are {routes}; a token comes from `fleet key add`"))
    };
    let parts: Vec<_> = path.split('/').collect();
    if !matches!(parts[..], ["ws" | "topics"] | ["topics", _, _]) {
        return Err(unknown());
    }
    only_get(head)?;
    connection.note_body_read();
    let (topics, store) = (&gateway.topics, gateway.topics.open().await.map_err(Rejection::overloaded)?);
    let (topic, what) = match parts[..] {
        ["topics", topic, what] => (percent_encoding::percent_decode_str(topic).decode_utf8_lossy(), what),
        ["topics"] => {
            topics.with(|router| router.spend(&caller, 0, Instant::now()))?;
            let mut known: BTreeSet<_> =
                store.topics().await.map_err(Rejection::overloaded)?.into_iter().collect();
            topics.with(|router| {
                known.extend(router.topics().map(str::to_owned));
                known.retain(|topic| router.may_read(&caller, topic).is_ok());
            });
            return page(head, &json!({"topics": known}));
        }
        _ => return join(gateway, caller, head, connection),
    };
    check_name(&topic)?;
    topics.with(|router| router.may_read(&caller, &topic))?;
    match what {
        "participants" => {
            page(head, &topics.with(|router| json!({"participants": router.peers(&topic, &caller)})))
        }
        "rate-limit" => {
            let usage = topics.with(|router| router.usage(&caller, &topic, Instant::now()));
            page(
                head,
                &usage
                    .ok_or_else(|| Rejection::not_found("you are not in this topic; join it".to_owned()))?,
            )
        }
        "history" => {
            let list = topics.page(&caller, history_query(&caller, &topic, head)?).await?.join(",");
            // Clients differ in which key they read.
            Ok(reply::json(
                hyper::StatusCode::OK,
                format!(r#"{{"history":[{list}],"messages":[{list}]}}"#).into(),
            ))
        }
        _ => Err(unknown()),
    }
}

fn history_query(caller: &Caller, topic: &str, head: &Head) -> Result<Query, Rejection> {
    #[derive(Deserialize)]
    struct Parameters {
        limit: Option<String>,
        before: Mark,
        after: Mark,
        #[serde(default)]
        talk: bool,
    }
    let Parameters { limit, before, after, talk } = query(head, "limit=100&before=ID")?;
    // An unescaped + of a time zone arrives as a space.
    let [limit, before, after] = [limit, before, after]
        .map(|text| text.filter(|text| !text.is_empty()).map(|text| text.replace(' ', "+")));
    let limit =
        limit.map_or(Some(100), |limit| limit.parse().ok()).filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit =
        limit.ok_or_else(|| bad_request(format!("limit must be from 1 to {MAX_PAGE}; page with before")))?;
    Ok(Query::history(caller, topic, before, after, limit).only_talk(talk))
}

fn join(
    gateway: &Rc<Gateway>,
    caller: Rc<Caller>,
    head: &Head,
    connection: &Connection,
) -> Result<HttpResponse, Rejection> {
    #[derive(Deserialize)]
    struct Parameters {
        topic: String,
        kind: Option<PeerKind>,
        name: Option<String>,
    }
    let Parameters { topic, kind, name } = query(head, "topic=fleet&kind=agent")?;
    check_name(&topic)?;
    let is_person = builtin::is_local_admin(&caller.name);
    let kind = kind.unwrap_or(if is_person { PeerKind::Human } else { PeerKind::Agent });
    let name = name.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| caller.name.clone());
    if !matches!(kind, PeerKind::Human | PeerKind::Agent)
        || name.len() > MAX_NAME
        || name.contains(fleet_text::is_control)
    {
        return Err(bad_request(format!(
            "kind is human or agent, and a name is one line of up to {MAX_NAME} bytes"
        )));
    }
    gateway.topics.with(|router| router.check_join(&caller, &topic, Instant::now()))?;
    let participant = Participant::new(Rc::clone(&caller), Peer::new(&caller.name, &name, kind));
    let (gateway, http) = (Rc::clone(gateway), connection.clone());
    let mut response = socket::accept(head, connection, MAX_FRAME, |socket| {
        connection::serve(gateway, http, socket, participant, topic)
    })?;
    if subprotocols(&head.headers).any(|offer| offer == SUBPROTOCOL) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
    }
    Ok(response)
}
