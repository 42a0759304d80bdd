//! Responses. A reply is plain JSON when it is the first thing to say, and otherwise an event stream,
//! so the status waits for the robot's first message.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, HeaderMap, HeaderValue};

use super::connection::Busy;

/// Tunnels and reverse proxies cut a response that is silent for 30 s or more.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";
const EVENT_STREAM: &str = "text/event-stream";

pub type HttpResponse = hyper::Response<Body>;
pub type Parts = LocalBoxStream<'static, Part>;

pub enum Part {
    Interim(Bytes),
    Last(StatusCode, Bytes),
}

/// What a client can read. One that names neither type, as curl, gets JSON.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Accepts {
    Json,
    Events,
    Both,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        // What the official SDKs send.
        if headers.get(ACCEPT).is_some_and(|value| value == "application/json, text/event-stream") {
            return Self::Both;
        }
        let names = |wanted: &str| {
            let types = headers
                .get_all(ACCEPT)
                .iter()
                .flat_map(|value| value.as_bytes().split(|byte| matches!(byte, b',' | b';')));
            types.map(<[u8]>::trim_ascii).any(|name| name.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        match names(EVENT_STREAM) {
            false => Self::Json,
            true if names(JSON) || names("*/*") => Self::Both,
            true => Self::Events,
        }
    }
}

pub fn empty(status: StatusCode) -> HttpResponse {
    let mut response = HttpResponse::new(Body { content: Content::Whole(None), busy: None });
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, body: Bytes) -> HttpResponse {
    whole(status, JSON, body)
}

pub fn whole(status: StatusCode, content_type: &'static str, body: Bytes) -> HttpResponse {
    let mut response = empty(status);
    response.body_mut().content = Content::Whole(Some(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub async fn with_parts(mut parts: Parts, accepts: Accepts) -> HttpResponse {
    match tokio::time::timeout(KEEP_ALIVE, parts.next()).await {
        Ok(Some(Part::Last(status, body))) if accepts != Accepts::Events || !status.is_success() => {
            json(status, body)
        }
        Ok(None) => empty(StatusCode::ACCEPTED),
        Ok(first) => streaming(stream::iter(first).chain(parts).boxed_local(), accepts, false),
        Err(_) => streaming(parts, accepts, true),
    }
}

/// Sends the head at once. A client that reads only JSON is kept alive with leading white space.
pub fn streaming(parts: Parts, accepts: Accepts, starts_idle: bool) -> HttpResponse {
    let (content_type, idle, before, after) = match accepts {
        Accepts::Json => (JSON, " ", "", ""),
        Accepts::Events | Accepts::Both => {
            (EVENT_STREAM, ": keep-alive\n\n", "event: message\ndata: ", "\n\n")
        }
    };
    let chunks = stream::unfold(Some(parts), move |parts| async move {
        let mut parts = parts?;
        let (message, is_last) = match tokio::time::timeout(KEEP_ALIVE, parts.next()).await {
            Err(_) => return Some((Bytes::from(idle), Some(parts))),
            Ok(part) => match part? {
                Part::Interim(message) => (message, false),
                Part::Last(_, message) => (message, true),
            },
        };
        Some(([before.as_bytes(), &message, after.as_bytes()].concat().into(), (!is_last).then_some(parts)))
    });
    let mut response = empty(StatusCode::OK);
    response.body_mut().content =
        Content::Stream(stream::iter(starts_idle.then(|| idle.into())).chain(chunks).boxed_local());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub struct Body {
    content: Content,
    pub busy: Option<Busy>,
}

enum Content {
    Whole(Option<Bytes>),
    Stream(LocalBoxStream<'static, Bytes>),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match &mut self.content {
            Content::Whole(bytes) => Poll::Ready(bytes.take()),
            Content::Stream(chunks) => chunks.poll_next_unpin(context),
        };
        chunk.map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.content, Content::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Content::Stream(_) => SizeHint::default(),
        }
    }
}
