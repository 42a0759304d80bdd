//! `/NAME/mcp`: from an HTTP request to messages and the client who sent them.

use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use fleet_mcp::{Revision, code, header};
use futures_util::stream::{self, StreamExt};
use hyper::http::request::Parts as Head;
use hyper::{HeaderMap, Method, StatusCode};

use super::body::Unread;
use super::methods::{Visit, behind};
use super::rejection::Rejection;
use super::reply::{self, Accepts, HttpResponse, Part, Parts};
use super::{era, exchange};
use crate::bridge::{Bridge, Client, Session};
use crate::gate::Caller;
use crate::proxy::Proxy;
use crate::wire::{Invalid, Json, Message, is_deeper_than};

const MAX_BATCH: usize = 256;

pub async fn handle(
    proxy: &Proxy,
    bridge: Rc<Bridge>,
    caller: Rc<Caller>,
    head: &Head,
    body: &mut Unread,
) -> Result<HttpResponse, Rejection> {
    let headers = &head.headers;
    let is_in_session = || headers.contains_key(header::SESSION_ID) && !era::header_is_new(headers);
    match head.method {
        Method::POST => {
            let limits = bridge.board().limits;
            let body = body.read(limits.max_request).await?;
            if is_deeper_than(&body, limits.max_depth) {
                let why = format!(
                    "the JSON nests over {} levels and was not sent; flatten it, or raise limits.max_depth",
                    limits.max_depth
                );
                return Err(Rejection::bad_request(code::INVALID_REQUEST, why));
            }
            let body =
                body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_start());
            let accepts = Accepts::of(headers);
            let client = Client { caller, session: None, streams: accepts != Accepts::Json };
            let visit = Visit { proxy, bridge, client, headers };
            if body.starts_with(b"[") {
                post_batch(visit, &body, accepts).await
            } else {
                post(visit, &body, accepts).await
            }
        }
        Method::GET if is_in_session() => {
            let events = exchange::session_events(&bridge, session_of(&bridge, &caller, headers)?, &caller);
            Ok(reply::streaming(events, Accepts::Events, true))
        }
        Method::DELETE if is_in_session() => {
            let session = session_of(&bridge, &caller, headers)?;
            behind(proxy, &bridge)
                .iter()
                .for_each(|bridge| bridge.board().cancel(&session, None, Instant::now()));
            bridge.end_session(&session);
            Ok(reply::empty(StatusCode::OK))
        }
        _ => Err(Rejection::wrong_method(
            "POST",
            "this is an MCP endpoint (Streamable HTTP); POST a JSON-RPC message to it",
        )),
    }
}

async fn post(mut visit: Visit<'_>, body: &Bytes, accepts: Accepts) -> Result<HttpResponse, Rejection> {
    let message = Message::parse(body)?;
    match &message {
        Message::Request(request) if era::is_new(request, visit.headers) => {
            if request.id.is_some() {
                era::check(request, visit.headers).map_err(|rejection| rejection.of(request.id.as_ref()))?;
            }
        }
        Message::Request(request) if request.method == "initialize" && request.id.is_some() => {
            let (parts, session_id) = visit.initialize(request).await;
            let mut response = reply::with_parts(parts, accepts).await;
            if let Some(id) = session_id.and_then(|id| id.try_into().ok()) {
                response.headers_mut().insert(header::SESSION_ID, id);
            }
            return Ok(response);
        }
        Message::Request(request) => {
            visit.client.session = Some(
                session_of(&visit.bridge, &visit.client.caller, visit.headers)
                    .map_err(|it| it.of(request.id.as_ref()))?,
            );
        }
        Message::Response(_) => {
            visit.client.session = Some(session_of(&visit.bridge, &visit.client.caller, visit.headers)?)
        }
    }
    Ok(match deliver(&visit, message).await? {
        Some(parts) => reply::with_parts(parts, accepts).await,
        None => reply::empty(StatusCode::ACCEPTED),
    })
}

/// Batches are split here, since no current server takes one.
async fn post_batch(mut visit: Visit<'_>, body: &Bytes, accepts: Accepts) -> Result<HttpResponse, Rejection> {
    let items = Json::parse_items(body).map_err(Invalid::from)?;
    let refusal = |why| Err(Rejection::bad_request(code::INVALID_REQUEST, why));
    let has_session = visit.headers.contains_key(header::SESSION_ID) && !era::header_is_new(visit.headers);
    visit.client.session =
        has_session.then(|| session_of(&visit.bridge, &visit.client.caller, visit.headers)).transpose()?;
    if visit.client.revision() > Revision::Mar2025 {
        return refusal(
            "batches exist only in a session of revision 2025-03-26; send one message in each POST"
                .to_owned(),
        );
    } else if !(1..=MAX_BATCH).contains(&items.len()) {
        return refusal(format!("a batch holds 1 to {MAX_BATCH} messages; send fewer at a time"));
    }

    let mut replies = Vec::new();
    for item in items {
        let delivered = async { deliver(&visit, Message::parse(&item.into_bytes())?).await }.await;
        replies.extend(delivered.unwrap_or_else(|rejection| Some(exchange::only(&rejection.into_message()))));
    }
    // Interim messages pass as they come; the replies go last, as one array.
    let joined =
        stream::unfold((stream::select_all(replies), Vec::new()), |(mut parts, mut array)| async move {
            loop {
                match parts.next().await {
                    Some(Part::Last(_, reply)) => array.extend_from_slice(&[b",", &reply[..]].concat()),
                    Some(interim) => return Some((interim, (parts, array))),
                    None => {
                        let whole = [b"[", array.get(1..)?, b"]"].concat();
                        return Some((Part::Last(StatusCode::OK, whole.into()), (parts, Vec::new())));
                    }
                }
            }
        });
    Ok(reply::with_parts(joined.boxed_local(), accepts).await)
}

/// `None` for a message that has no reply.
async fn deliver(visit: &Visit<'_>, message: Message) -> Result<Option<Parts>, Rejection> {
    match message {
        Message::Response(response) => {
            if let Some(session) = &visit.client.session {
                for bridge in behind(visit.proxy, &visit.bridge) {
                    bridge.board().answer(session, response.clone(), Instant::now());
                }
            }
            Ok(None)
        }
        Message::Request(request) => match request.id.clone() {
            Some(id) if id.is_string_or_number() => {
                visit.request(request).await.map(Some).map_err(|it| it.of(Some(&id)))
            }
            Some(id) if !id.is_null() || !request.method.starts_with("notifications/") => {
                Err(Rejection::bad_request(code::INVALID_REQUEST, "\"id\" must be a string or a number"))
            }
            _ => visit.notification(request).map(|()| None),
        },
    }
}

fn session_of(bridge: &Bridge, caller: &Caller, headers: &HeaderMap) -> Result<Rc<Session>, Rejection> {
    let id = headers.get(header::SESSION_ID).ok_or_else(|| {
        let why = "the header Mcp-Session-Id is missing; send initialize first and repeat the id that it returns, or speak MCP 2026-07-28";
        Rejection::bad_request(code::INVALID_REQUEST, why)
    })?;
    let session = bridge.sessions.borrow_mut().find(id.as_bytes());
    session.filter(|session| session.owner == caller.name).ok_or_else(|| {
        Rejection::not_found(
            "this session has ended, or is not of this endpoint and caller; send initialize again".to_owned(),
        )
    })
}
