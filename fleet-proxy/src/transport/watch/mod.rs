//! `/fleet/watch`: a WebSocket that pushes what changes in the fleet, as far as its caller may see it.
//! The one call that it takes is `fleet_estop`, since a browser's tabs may have used up its few connections.

mod view;

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_credentials::Caller;
use fleet_mcp::Asked;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::wire::Json;
use futures_util::{SinkExt, Stream, StreamExt};
use hyper::http::request::Parts as Head;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::http::connection::Connection;
use super::http::rejection::Rejection;
use super::http::reply::HttpResponse;
use super::http::socket::{self, Socket};
use super::http::unauthorized;
use crate::auth::{Auth, AuthError};
use crate::bridge::{Client, tool_call};
use crate::call::{self, CallPath, Incoming};
use view::View;

pub const ROUTE: &str = "fleet/watch";
/// Changes are gathered for this long, so a watcher costs the same under any load.
const TICK: Duration = Duration::from_millis(200);
/// A message comes at least this often, so that silence means a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 16 << 10;

/// A message from the console.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ClientMessage {
    /// Read from the first message only.
    token: Option<String>,
    /// Whose log to follow.
    log: Option<String>,
    /// The arguments of `fleet_estop`.
    estop: Option<Json>,
}

pub fn accept(
    auth: Rc<Auth>,
    path: Rc<CallPath>,
    logs: PathBuf,
    head: &Head,
    connection: &Connection,
) -> Result<HttpResponse, Rejection> {
    let request = head.clone();
    socket::accept(head, connection, MAX_MESSAGE, async move |mut socket| {
        if let Some(error) = serve(&auth, &path, logs, &mut socket).await {
            unauthorized::refuse(&auth, &request, error).await;
            let _ = socket.send(r#"{"error":"unauthorized"}"#.into()).await;
        }
        socket.close(None).await
    })
}

/// Serves the socket. Returns why the client is refused, or `None` if it has left.
async fn serve(auth: &Auth, path: &Rc<CallPath>, logs: PathBuf, socket: &mut Socket) -> Option<AuthError> {
    let first =
        tokio::time::timeout(path.robots.limits().header_timeout, next_message(socket)).await.ok()??;
    let identify = || auth.authenticator().identify_token(first.token.as_deref(), ROUTE, SystemTime::now());
    let mut view = match identify() {
        Ok(caller) => View::new(caller, logs, first.log.clone()),
        Err(error) => return Some(error),
    };
    first.estop.iter().for_each(|arguments| estop(path, Rc::clone(&view.caller), arguments.clone()));

    // Reading goes on by itself, since writing can wait for a log file or for a slow client.
    let ((mut sink, mut stream), wanted_log) = (socket.split(), Cell::new(None));
    let read = async {
        loop {
            match (next_message(&mut stream).await?, identify()) {
                (_, Err(_)) => return Some(AuthError::StaleToken),
                (ClientMessage { estop: Some(arguments), .. }, Ok(caller)) => estop(path, caller, arguments),
                (ClientMessage { log, .. }, Ok(_)) => wanted_log.set(Some(log)),
            }
        }
    };
    let write = async {
        let (mut ticks, mut last_sent) = (tokio::time::interval(TICK), Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            // A page whose pass has run out must not look as if its stop button worked.
            if identify().is_err() || view.caller.is_revoked() {
                return Some(AuthError::StaleToken);
            }
            wanted_log.take().into_iter().for_each(|log| view.follow_log(log));
            let news = view.news(path).await;
            if !news.is_empty() || last_sent.elapsed() >= HEARTBEAT {
                if sink.send(view::message(news).into()).await.is_err() {
                    // The client has left, and the reader ends once it has read all that came before.
                    std::future::pending::<()>().await;
                }
                last_sent = Instant::now();
            }
        }
    };
    tokio::select! {
        biased;
        error = read => error,
        error = write => error,
    }
}

/// Submits `fleet_estop` without awaiting it; the result shows in the robots' entries.
fn estop(path: &Rc<CallPath>, caller: Rc<Caller>, arguments: Json) {
    let client = Client { caller, session: None, streams: false };
    let incoming = Incoming::new(tool_call(call::estop::NAME, arguments), client, Asked::at(Instant::now()));
    drop(path.robots.get(FLEET).map(|fleet| call::submit(path, &fleet, incoming)));
}

async fn next_message(
    messages: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Option<ClientMessage> {
    loop {
        if let Message::Text(text) = messages.next().await?.ok()? {
            return serde_json::from_str(&text).ok();
        }
    }
}
