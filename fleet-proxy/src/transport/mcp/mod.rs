//! `/NAME/mcp`: from an HTTP request to messages and the client who sent them.

mod stateless;

use std::rc::Rc;

use bytes::Bytes;
use fleet_credentials::Caller;
use fleet_mcp::wire::{Invalid, Json, Message, Outcome, Response, is_deeper_than};
use fleet_mcp::{Asked, Revision, code};
use futures_util::stream::{self, StreamExt};
use hyper::http::request::Parts as Head;
use hyper::{HeaderMap, Method, StatusCode};
use tokio::sync::Semaphore;

use super::http::body::{SMALL, Unread};
use super::http::header;
use super::http::rejection::Rejection;
use super::http::reply::{self, Accepts, HttpResponse, Part, Parts};
use crate::bridge::{Bridge, Client, Session};
use crate::call::{self, CallPath, Event, Events, Incoming, NeedsId, Restriction};

const MAX_BATCH: usize = 256;
/// A larger body is parsed on another thread, so that it holds up no stop.
pub(super) const MAX_INLINE: usize = 256 << 10;

/// One POST to one endpoint.
struct Post<'a> {
    path: &'a Rc<CallPath>,
    bridge: Rc<Bridge>,
    client: Client,
    headers: &'a HeaderMap,
    accepts: Accepts,
    asked: Asked,
    /// The connection limit, if this request's connection is over it.
    over_limit: Option<usize>,
    /// Whether a browser may have sent it a second time.
    is_repeat: bool,
}

enum Parsed {
    One(Message),
    Batch(Vec<Result<Message, Invalid>>),
}

pub async fn handle(
    path: &Rc<CallPath>,
    bridge: Rc<Bridge>,
    caller: Rc<Caller>,
    head: &Head,
    body: &mut Unread,
    is_repeat: bool,
) -> Result<HttpResponse, Rejection> {
    let headers = &head.headers;
    let is_in_session =
        || headers.contains_key(header::SESSION_ID) && !stateless::is_named_by_header(headers);
    match head.method {
        Method::POST => {
            let (limits, over_limit) = (path.robots.limits(), body.connection.over_limit);
            let bytes = match over_limit {
                Some(limit) => {
                    body.gather(SMALL).await.map_err(|_| Rejection::too_many_connections(limit))?
                }
                None => body.gather(limits.max_request).await?,
            };
            let told = headers.get(header::ASKED_AT).and_then(|value| value.to_str().ok());
            let asked = body.connection.asked().or_as_told(told);
            let parsed = match bytes.len() > MAX_INLINE {
                true => Box::pin(parse_elsewhere(bytes, limits.max_depth)).await?,
                false => parse(&bytes, limits.max_depth)?,
            };
            // From here on a hang-up drops this future, so there is no wait before the request is submitted.
            body.connection.note_body_read();
            let accepts = Accepts::of(headers);
            let client = Client { caller, session: None, streams: accepts != Accepts::Json };
            let post = Post { path, bridge, client, headers, accepts, asked, over_limit, is_repeat };
            match parsed {
                Parsed::One(message) => post.one(message).await,
                Parsed::Batch(messages) => post.batch(messages).await,
            }
        }
        Method::GET if is_in_session() => {
            let events = call::session_events(&bridge, session_of(&bridge, &caller, headers)?, &caller);
            Ok(reply::streaming(encode(events, Json::NULL, false, None), Accepts::Events, true))
        }
        Method::DELETE if is_in_session() => {
            call::end_session(path, &bridge, &session_of(&bridge, &caller, headers)?);
            Ok(reply::empty(StatusCode::OK))
        }
        _ => Err(Rejection::wrong_method(
            "POST",
            "this is an MCP endpoint (Streamable HTTP); POST a JSON-RPC message to it",
        )),
    }
}

fn parse(body: &Bytes, max_depth: usize) -> Result<Parsed, Rejection> {
    let refusal = |why| Err(Rejection::bad_request(code::INVALID_REQUEST, why));
    if is_deeper_than(body, max_depth) {
        return refusal(format!(
            "the JSON nests over {max_depth} levels and was not sent; flatten it, or raise limits.max_depth"
        ));
    }
    let body = body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start());
    if !body.starts_with(b"[") {
        return Ok(Parsed::One(Message::parse(&body)?));
    }
    match Json::parse_items(&body).map_err(Invalid::from)? {
        items if (1..=MAX_BATCH).contains(&items.len()) => {
            Ok(Parsed::Batch(items.into_iter().map(|item| Message::parse(&item.into_bytes())).collect()))
        }
        _ => refusal(format!("a batch holds 1 to {MAX_BATCH} messages; send fewer at a time")),
    }
}

/// Parses on another thread, one body at a time, so that a flood takes one core and comes back spread out.
async fn parse_elsewhere(body: Bytes, max_depth: usize) -> Result<Parsed, Rejection> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let _turn = TURN.acquire().await;
    let parsed = tokio::task::spawn_blocking(move || {
        fleet_os::sys::yield_to_other_threads();
        parse(&body, max_depth)
    });
    parsed.await.map_err(|error| Rejection::overloaded(format!("the request was not sent: {error}")))?
}

/// Encodes events as parts of an HTTP response. `id` is the request's, for refusals.
fn encode(events: Events, id: Json, is_stateless: bool, over_limit: Option<usize>) -> Parts {
    let encode = move |event| match (event, over_limit) {
        (Event::Interim(message), _) => Part::Interim(message),
        (Event::Response(response), _) => {
            let status = match response.outcome.error_code().filter(|_| is_stateless) {
                Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
                Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
                    StatusCode::BAD_REQUEST
                }
                _ => StatusCode::OK,
            };
            Part::Last(status, response.encode().into())
        }
        (Event::NotAStop, Some(limit)) => {
            let rejection = Rejection::too_many_connections(limit).of(Some(&id));
            Part::Last(rejection.status(), rejection.into_message().encode().into())
        }
        (Event::NotAStop, None) => {
            let refusal = Outcome::error(code::NOT_A_STOP, "this call is not a stop; send it as tools/call");
            Part::Last(StatusCode::OK, Response::new(id.clone(), refusal).encode().into())
        }
    };
    events.map(encode).boxed_local()
}

fn only(response: &Response) -> Parts {
    stream::iter([Part::Last(StatusCode::OK, response.encode().into())]).boxed_local()
}

impl Post<'_> {
    async fn one(mut self, message: Message) -> Result<HttpResponse, Rejection> {
        match &message {
            Message::Request(request) if stateless::is_used_by(request, self.headers) => {
                if request.id.is_some() {
                    stateless::check(request, self.headers)
                        .map_err(|rejection| rejection.of(request.id.as_ref()))?;
                }
            }
            Message::Request(request) if request.method == "initialize" && request.id.is_some() => {
                let (answer, session_id) = call::initialize(&self.bridge, &self.client, request).await;
                let mut response = reply::with_parts(only(&answer), self.accepts).await;
                if let Some(id) = session_id.and_then(|id| id.try_into().ok()) {
                    response.headers_mut().insert(header::SESSION_ID, id);
                }
                return Ok(response);
            }
            Message::Request(request) => self.join_session().map_err(|it| it.of(request.id.as_ref()))?,
            Message::Response(_) => self.join_session()?,
        }
        Ok(match self.deliver(message)? {
            Some(parts) => reply::with_parts(parts, self.accepts).await,
            None => reply::empty(StatusCode::ACCEPTED),
        })
    }

    fn join_session(&mut self) -> Result<(), Rejection> {
        self.client.session = Some(session_of(&self.bridge, &self.client.caller, self.headers)?);
        Ok(())
    }

    /// Batches are split here, since no current server takes one.
    async fn batch(mut self, messages: Vec<Result<Message, Invalid>>) -> Result<HttpResponse, Rejection> {
        if self.headers.contains_key(header::SESSION_ID) && !stateless::is_named_by_header(self.headers) {
            self.join_session()?;
        }
        if self.client.revision() > Revision::Mar2025 {
            let why = "batches exist only in a session of revision 2025-03-26; send one message in each POST";
            return Err(Rejection::bad_request(code::INVALID_REQUEST, why));
        }
        let mut replies = Vec::new();
        for message in messages {
            // Each is asked after the one before it, so that a stop overtakes just the
            // actions that precede it.
            self.asked = Asked::at(self.asked.earliest + std::time::Duration::from_nanos(1));
            let delivered = message.map_err(Rejection::from).and_then(|message| self.deliver(message));
            replies.extend(delivered.unwrap_or_else(|rejection| Some(only(&rejection.into_message()))));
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
        Ok(reply::with_parts(joined.boxed_local(), self.accepts).await)
    }

    /// Passes one message to the call path. Gives `None` for a message that has no reply.
    fn deliver(&self, message: Message) -> Result<Option<Parts>, Rejection> {
        let request = match (message, &self.client.session) {
            (Message::Request(request), _) => request,
            (Message::Response(response), session) => {
                session
                    .iter()
                    .for_each(|session| call::answer_robot(self.path, &self.bridge, session, &response));
                return Ok(None);
            }
        };
        let (id, is_stateless) = (request.id.clone(), self.client.session.is_none());
        let incoming = Incoming {
            restriction: (self.over_limit.is_some() || self.is_repeat)
                .then_some(Restriction::StopsOnly(None)),
            param_headers: is_stateless.then(|| stateless::param_headers(self.headers)),
            ..Incoming::new(request, self.client.clone(), self.asked)
        };
        let invalid = |why| Rejection::bad_request(code::INVALID_REQUEST, why);
        match id {
            Some(id) if id.is_string_or_number() => Ok(Some(encode(
                call::submit(self.path, &self.bridge, incoming),
                id,
                is_stateless,
                self.over_limit,
            ))),
            Some(id) if !id.is_null() || !incoming.request.method.starts_with("notifications/") => {
                Err(invalid("\"id\" must be a string or a number"))
            }
            _ => match call::notify(self.path, &self.bridge, incoming) {
                Ok(()) => Ok(None),
                Err(NeedsId) => Err(invalid("this method needs an \"id\", and was not sent; add one")),
            },
        }
    }
}

fn session_of(bridge: &Bridge, caller: &Caller, headers: &HeaderMap) -> Result<Rc<Session>, Rejection> {
    let id = headers.get(header::SESSION_ID).ok_or_else(|| {
        let why = "the header Mcp-Session-Id is missing; send initialize first and repeat the id that it returns, or speak MCP 2026-07-28";
        Rejection::bad_request(code::INVALID_REQUEST, why)
    })?;
    let session = bridge.sessions.borrow_mut().find(id.as_bytes());
    // A session of the first release knows its key only by name.
    session.filter(|session| session.owner == *caller.id || session.owner == *caller.name).ok_or_else(|| {
        Rejection::not_found(
            "this session has ended, or is not of this endpoint and caller; send initialize again".to_owned(),
        )
    })
}
