//! `/fleet/watch`: a WebSocket that pushes what changes in the fleet, as far as its caller may see it.
//! The only calls that it takes are stops.

mod history;
mod stops;
mod view;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_credentials::Caller;
use fleet_mcp::wire::Json;
use fleet_state::StateDir;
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
use crate::call::CallPath;
use stops::Stop;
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
    stop: Option<Stop>,
}

pub fn accept(
    auth: Rc<Auth>,
    path: Rc<CallPath>,
    state: StateDir,
    head: &Head,
    connection: &Connection,
) -> Result<HttpResponse, Rejection> {
    let request = head.clone();
    socket::accept(head, connection, MAX_MESSAGE, async move |mut socket| {
        if let Some(error) = serve(&auth, &path, state, &mut socket).await {
            unauthorized::refuse(&auth, &request, error).await;
            let _ = socket.send(r#"{"error":"unauthorized"}"#.into()).await;
        }
        socket.close(None).await
    })
}

/// Serves the socket. Returns why the client is refused, or `None` if it has left.
async fn serve(auth: &Auth, path: &Rc<CallPath>, state: StateDir, socket: &mut Socket) -> Option<AuthError> {
    let first =
        tokio::time::timeout(path.robots.limits().header_timeout, next_message(socket)).await.ok()??;
    let identify = || auth.authenticator().identify_token(first.token.as_deref(), ROUTE, SystemTime::now());
    let mut view = match identify() {
        Ok(caller) => View::new(path, caller, state, first.log.clone()),
        Err(error) => return Some(error),
    };

    // Reading goes on by itself, since writing can wait for a log file or for a slow client.
    let ((mut sink, mut stream), wanted_log) = (socket.split(), Cell::new(None));
    let (stops, mut answers) = stops::open();
    let carry_out = |estop: Option<Json>, stop: Option<Stop>, caller: &Rc<Caller>| {
        estop.into_iter().for_each(|arguments| stops::estop(path, Rc::clone(caller), arguments));
        stop.into_iter().for_each(|stop| stops.submit(path, Rc::clone(caller), stop));
    };
    carry_out(first.estop, first.stop, &view.caller);
    let read = async {
        loop {
            match (next_message(&mut stream).await?, identify()) {
                (_, Err(_)) => return Some(AuthError::StaleToken),
                (ClientMessage { estop: None, stop: None, log, .. }, Ok(_)) => wanted_log.set(Some(log)),
                (ClientMessage { estop, stop, .. }, Ok(caller)) => carry_out(estop, stop, &caller),
            }
        }
    };
    let write = async {
        let (mut ticks, mut last_sent) = (tokio::time::interval(TICK), Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            // A page whose pass has run out must not look as if its stop button worked.
            let Ok(caller) = identify() else { return Some(AuthError::StaleToken) };
            // The key has been edited, or its hours have ended, and it still gets in.
            if view.caller.is_revoked() {
                view = view.restart_as(path, caller);
            }
            wanted_log.take().into_iter().for_each(|log| view.follow_log(log));
            let (mut news, stops) = (view.news(path).await, answers.take());
            if !stops.is_empty() {
                news.set("stops", stops.to_json());
            }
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

async fn next_message(
    messages: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Option<ClientMessage> {
    loop {
        if let Message::Text(text) = messages.next().await?.ok()? {
            return serde_json::from_str(&text).ok();
        }
    }
}
