//! One MCP server at a URL.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use fleet_mcp::mirror::{self, Parameter};
use fleet_mcp::wire::parse_lossy;
use fleet_mcp::{Asked, Failure, header, key};
use futures_util::stream::{self, LocalBoxStream, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::{Value, json};

use crate::clock::RemoteClock;
use crate::web::{builder_for, innermost};

/// As large as `limits.max_reply` can be.
const MAX_MESSAGE: usize = 1 << 30;
/// How long an idle connection is reused. Common servers close one after 5 s, and a call that races with that
/// has an unknown outcome.
const REUSE_CONNECTION: Duration = Duration::from_secs(2);
/// MCP says 404 for a session that the server has forgotten, but many servers answer with one of these.
const MAY_MEAN_NO_SESSION: [StatusCode; 5] = [
    StatusCode::BAD_REQUEST,
    StatusCode::CONFLICT,
    StatusCode::GONE,
    StatusCode::PRECONDITION_FAILED,
    StatusCode::UNPROCESSABLE_ENTITY,
];
/// The statuses that refuse a request for its address, its headers or its size. After any other, such as 400 or 422,
/// a server may have acted.
const REFUSED_UNREAD: [u16; 15] = [301, 302, 307, 308, 404, 405, 406, 407, 411, 413, 414, 415, 421, 429, 431];
const HARMLESS_METHODS: [&str; 4] = ["ping", "tools/list", "resources/list", "prompts/list"];
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct SendError {
    pub failure: Failure,
    pub(crate) kind: Kind,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    /// Nothing will work until the handshake is repeated.
    SessionEnded,
    Unreachable,
    /// What answered is not the server, or will not let this request in.
    Barred,
    /// The server does not take this request.
    Rejected,
}

impl SendError {
    pub(crate) fn not_sent(kind: Kind, why: String) -> Self {
        Self { failure: Failure::not_sent(why), kind }
    }

    fn cut(why: impl fmt::Display) -> Self {
        Self {
            failure: Failure::unknown(format!("the connection was cut before the reply: {why}")),
            kind: Kind::Barred,
        }
    }
}

/// The text of each JSON-RPC message in a response.
pub type Messages = LocalBoxStream<'static, Result<String, SendError>>;

pub struct Endpoint {
    http: reqwest::Client,
    url: RefCell<Url>,
    /// The headers of every request: the caller's own, and those of the session.
    headers: RefCell<HeaderMap>,
    mirrored: RefCell<HashMap<String, Vec<Parameter>>>,
    /// A harmless method that the server has answered, so that its refusal shows that the session is gone.
    known_method: Cell<Option<&'static str>>,
    /// `None` for a fleet on this machine, which shares our clock.
    clock: Option<RefCell<RemoteClock>>,
}

impl Endpoint {
    pub fn new(url: &str, headers: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("this is not a web address; write it like https://lab.example/arm/mcp")?;
        let headers = headers.into_iter().map(to_header).collect::<Result<_, _>>()?;

        let origin = url.origin();
        // The headers are for this server alone, and other redirects would turn a POST into a GET.
        let redirects = redirect::Policy::custom(move |hop| {
            let keeps_post =
                matches!(hop.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if keeps_post && hop.url().origin() == origin && hop.previous().len() < 4 {
                hop.follow()
            } else {
                hop.stop()
            }
        });
        let http = builder_for(&url)
            .redirect(redirects)
            .pool_idle_timeout(REUSE_CONNECTION)
            .build()
            .map_err(|error| cause(&error))?;
        Ok(Self {
            http,
            url: url.into(),
            headers: RefCell::new(headers),
            mirrored: RefCell::default(),
            known_method: Cell::default(),
            clock: Some(RefCell::default()),
        })
    }

    /// Takes over another's URL and headers, and keeps its own session.
    pub(crate) fn move_to(&self, other: Self) {
        self.url.replace(other.url.into_inner());
        self.headers.borrow_mut().extend(other.headers.into_inner());
    }

    /// Sends `text`, the encoding of `message`, and hands the server's requests and notifications to `on_message`.
    /// Returns the reply, parsed and as text; `None` if `message` is not a request.
    pub async fn send(
        &self,
        message: &Value,
        text: String,
        asked: Option<Asked>,
        mut on_message: impl FnMut(&Value, &str),
    ) -> Result<Option<(Value, String)>, SendError> {
        let is_opening = message["method"] == "initialize";
        let request = self
            .request(Method::POST, !is_opening)
            .header(CONTENT_TYPE, "application/json")
            .headers(self.mirror(message));
        let request = match asked.zip(self.clock_ahead()) {
            Some((asked, ahead)) => request.header(header::ASKED_AT, asked.to_header(ahead)),
            None => request,
        };
        let request = if self.clock.is_some() { request.header(header::TIME, "?") } else { request };
        let sent_in = self.headers.borrow().get(header::SESSION_ID).filter(|_| !is_opening).cloned();
        let response = self.dispatch(request.body(text)).await?;
        let time = response.headers().get(header::TIME).and_then(|time| time.to_str().ok()?.parse().ok());
        self.clock.iter().zip(time).for_each(|(clock, time)| clock.borrow_mut().note(time));
        let (status, session) = (response.status(), response.headers().get(header::SESSION_ID).cloned());
        let mut messages = messages(response);
        if let Some(sent_in) = sent_in.filter(|_| MAY_MEAN_NO_SESSION.contains(&status)) {
            let refusal = messages.next().await.transpose()?.unwrap_or_default();
            self.check_session(sent_in, message, status, &refusal).await?;
            messages = stream::iter([Ok(refusal)]).chain(messages).boxed_local();
        }
        if message["id"].is_null() || message["method"].is_null() {
            return Ok(None);
        }
        while let Some(text) = messages.next().await.transpose()? {
            let Ok(mut incoming) = parse_lossy::<Value>(&text) else { continue };
            if incoming["method"].is_string() {
                on_message(&incoming, &text);
            } else if incoming["id"] == message["id"] {
                self.learn(message, &incoming["result"], session);
                return Ok(Some((incoming, text)));
            } else if status.is_client_error() && incoming["error"]["code"].is_i64() {
                // A server that refuses before it reads the body cannot know the id.
                incoming["id"] = message["id"].clone();
                let text = incoming.to_string();
                return Ok(Some((incoming, text)));
            }
        }
        let why = format!("{} answered HTTP {status} with no MCP reply", self.host());
        if status.is_client_error() || status.is_redirection() {
            let may_have_run =
                message["method"] == "tools/call" && !REFUSED_UNREAD.contains(&status.as_u16());
            let failure = if may_have_run { Failure::unknown(why) } else { Failure::not_sent(why) };
            return Err(SendError { failure, kind: Kind::Rejected });
        }
        Err(SendError { failure: Failure::unknown(why), kind: Kind::Barred })
    }

    /// Reads the URL as a page of JSON.
    pub async fn get(&self) -> Result<Value, SendError> {
        let response = self.dispatch(self.request(Method::GET, false)).await?;
        let is_success = response.status().is_success();
        let text = messages(response).next().await.transpose()?.unwrap_or_default();
        let page: Value = serde_json::from_str(&text).map_err(SendError::cut)?;
        match page["error"]["message"].as_str() {
            _ if is_success => Ok(page),
            why => Err(SendError::not_sent(Kind::Rejected, why.unwrap_or("the page was refused").to_owned())),
        }
    }

    /// Reads the URL as a stream of events.
    pub async fn follow(&self) -> Result<Messages, SendError> {
        let response = self.dispatch(self.request(Method::GET, false)).await?;
        if is_event_stream(&response) {
            return Ok(messages(response));
        }
        self.get().await.and(Err(SendError::cut("it is no stream")))
    }

    /// The session protocol's standing stream; `None` if the server has none.
    pub(crate) async fn events(&self) -> Result<Option<Messages>, SendError> {
        let response = self.dispatch(self.request(Method::GET, true)).await?;
        if response.status().is_server_error() {
            return Err(SendError::cut(response.status()));
        }
        Ok(is_event_stream(&response).then(|| messages(response)))
    }

    pub(crate) async fn end_session(&self) -> Option<Response> {
        self.has_session().then(|| self.request(Method::DELETE, true))?.send().await.ok()
    }

    pub(crate) fn has_shaken_hands(&self) -> bool {
        self.headers.borrow().contains_key(header::PROTOCOL_VERSION)
    }

    pub fn on_this_machine(self) -> Self {
        Self { clock: None, ..self }
    }

    /// Whether the server is known to be a fleet: it is local, or has told its time.
    pub(crate) fn is_a_fleet(&self) -> bool {
        self.clock_ahead().is_some()
    }

    fn clock_ahead(&self) -> Option<i128> {
        self.clock.as_ref().map_or(Some(0), |clock| clock.borrow().ahead())
    }

    fn has_session(&self) -> bool {
        self.headers.borrow().contains_key(header::SESSION_ID)
    }

    fn request(&self, method: Method, is_in_session: bool) -> RequestBuilder {
        let mut headers = self.headers.borrow().clone();
        if !is_in_session {
            headers.remove(header::SESSION_ID);
        }
        let request = self
            .http
            .request(method, self.url.borrow().clone())
            .header(ACCEPT, "application/json, text/event-stream");
        request.headers(headers)
    }

    async fn dispatch(&self, request: RequestBuilder) -> Result<Response, SendError> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        match response.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(SendError::not_sent(
                Kind::Barred,
                format!("{} answered HTTP {status}; check the credential in its headers", self.host()),
            )),
            StatusCode::NOT_FOUND if self.has_session() => Err(self.session_ended()),
            _ => Ok(response),
        }
    }

    /// Fails if a request that the server is known to take is now refused too, so that the session is gone.
    async fn check_session(
        &self,
        session: HeaderValue,
        message: &Value,
        status: StatusCode,
        refusal: &str,
    ) -> Result<(), SendError> {
        let has_tools = message["method"] == "tools/call";
        let Some(method) = self.known_method.get().or(has_tools.then_some("tools/list")) else {
            return Ok(());
        };
        let check = self
            .request(Method::POST, false)
            .header(header::SESSION_ID, session)
            .header(CONTENT_TYPE, "application/json")
            .timeout(CHECK_TIMEOUT)
            .body(json!({"jsonrpc": "2.0", "id": "fleet-session-check", "method": method}).to_string());
        let Some(response) = check.send().await.ok().filter(|it| it.status() == status) else {
            return Ok(());
        };
        let of_check = messages(response).next().await.and_then(Result::ok).unwrap_or_default();
        let [of_request, of_check] = [refusal, &of_check].map(|text| {
            let body: Value = serde_json::from_str(text).unwrap_or_default();
            let words = [&body["error"]["message"], &body["error"], &body["message"]]
                .into_iter()
                .find_map(Value::as_str);
            words.unwrap_or(text).to_owned()
        });
        // A refusal in other words may come of the request itself, which the server may then have begun.
        Err(match of_request == of_check {
            true => self.session_ended(),
            false => SendError {
                failure: Failure::unknown(format!(
                    "{} ended the session, and said {of_request:.200}",
                    self.host()
                )),
                kind: Kind::SessionEnded,
            },
        })
    }

    fn session_ended(&self) -> SendError {
        SendError::not_sent(Kind::SessionEnded, format!("{} has ended the session", self.host()))
    }

    fn unreachable(&self, error: &reqwest::Error) -> SendError {
        let cause = cause(error);
        if !error.is_connect() {
            return SendError::cut(cause);
        }
        let fix = if cause.contains("certificate") {
            "to trust its issuer, set SSL_CERT_FILE"
        } else {
            "check that it runs"
        };
        SendError::not_sent(Kind::Unreachable, format!("cannot reach {}: {cause}; {fix}", self.host()))
    }

    /// The URL's origin, for messages. The rest of the URL may hold a secret.
    fn host(&self) -> String {
        self.url.borrow().origin().ascii_serialization()
    }

    fn mirror(&self, message: &Value) -> HeaderMap {
        let params = &message["params"];
        let (Some(version), Some(method)) =
            (params["_meta"][key::PROTOCOL_VERSION].as_str(), message["method"].as_str())
        else {
            return HeaderMap::new();
        };
        let mut headers = vec![
            (header::PROTOCOL_VERSION.to_owned(), version.to_owned()),
            (header::METHOD.to_owned(), method.to_owned()),
        ];
        if let Some(name) = mirror::name_key(method).and_then(|key| params[key].as_str()) {
            headers.push((header::NAME.to_owned(), mirror::encode(name).into_owned()));
            let known = self.mirrored.borrow();
            for parameter in known.get(name).filter(|_| method == "tools/call").into_iter().flatten() {
                headers.extend(
                    parameter
                        .text(&params["arguments"])
                        .map(|text| (parameter.header.clone(), mirror::encode(&text).into_owned())),
                );
            }
        }
        headers.into_iter().filter_map(|pair| to_header(pair).ok()).collect()
    }

    fn learn(&self, request: &Value, result: &Value, session: Option<HeaderValue>) {
        if request["method"] == "initialize" && result.is_object() {
            let version = result["protocolVersion"].as_str().and_then(|version| version.try_into().ok());
            for (name, value) in [(header::SESSION_ID, session), (header::PROTOCOL_VERSION, version)] {
                let mut headers = self.headers.borrow_mut();
                headers.remove(name);
                headers.extend(value.map(|value| (HeaderName::from_static(name), value)));
            }
        } else if let Some(method) =
            HARMLESS_METHODS.into_iter().find(|it| request["method"] == *it && result.is_object())
        {
            self.known_method.set(Some(method));
        }
        for tool in
            result["tools"].as_array().filter(|_| request["method"] == "tools/list").into_iter().flatten()
        {
            let name = tool["name"].as_str().unwrap_or_default().to_owned();

            self.mirrored.borrow_mut().insert(name, Parameter::all_in(&tool["inputSchema"]));
        }
    }
}

fn to_header((name, value): (String, String)) -> Result<(HeaderName, HeaderValue), String> {
    let header = HeaderName::try_from(&name).ok().zip(value.try_into().ok());
    header.ok_or_else(|| format!("the header {name:?} cannot be sent; check it for spaces and line breaks"))
}

fn is_event_stream(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

fn messages(response: Response) -> Messages {
    let is_stream = is_event_stream(&response);
    let message_size = Rc::new(Cell::new(0));
    let chunks =
        stream::try_unfold((response, Rc::clone(&message_size)), |(mut response, size)| async move {
            let Some(chunk) = response.chunk().await.map_err(|error| io::Error::other(cause(&error)))? else {
                return Ok(None);
            };
            size.set(size.get() + chunk.len());
            if size.get() > MAX_MESSAGE {
                Err(io::Error::other("a message is over 1 GiB"))
            } else {
                Ok(Some((chunk, (response, size))))
            }
        });
    if is_stream {
        let events = sse_stream::SseStream::from_bytes_stream(chunks).inspect(move |_| message_size.set(0));
        return events.map(|event| Ok(event.map_err(SendError::cut)?.data.unwrap_or_default())).boxed_local();
    }
    let whole = async {
        let chunks: Vec<_> = chunks.try_collect().await.map_err(SendError::cut)?;
        Ok(String::from_utf8_lossy(&chunks.concat()).into_owned())
    };
    stream::once(whole).boxed_local()
}

fn cause(error: &(dyn Error + 'static)) -> String {
    innermost(error).to_string()
}
