//! A stdio MCP server that forwards to a URL.
//!
//! Only the fleet at the other end can tell which call is a stop. So a call that is cancelled, cut off or
//! still open at exit is sent again as `fleet/stop`, which runs only stops.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use fleet_mcp::wire::parse_lossy;
use fleet_mcp::{Asked, Delivery, STOP_METHOD, code, key};
use futures_util::future::{AbortHandle, Abortable, FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use crate::endpoint::{Endpoint, Kind, SendError};
use crate::stdout::{self, emit};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const REOPEN_STREAM: Duration = Duration::from_secs(1);
/// The timeout of what must be sent before the next message, or before exiting.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(1);
/// One line of stdin.
pub struct Line {
    pub text: String,
    pub asked: Asked,
}

/// What to do when the server is unreachable or has ended the session.
pub enum Recovery<'a> {
    /// Exit, so that the supervisor shows the robot as down and the handshake is repeated.
    Supervised,
    /// Keep running, and open a new session when needed.
    Persist,
    /// Like `Persist`, and call this before each request. It gives the server's new
    /// endpoint, if it has moved.
    Follow(Box<dyn Fn() -> LocalBoxFuture<'a, Result<Option<Endpoint>, String>> + 'a>),
}

struct Forwarder<'a> {
    endpoint: &'a Endpoint,
    recovery: Recovery<'a>,
    /// The client's `initialize`, kept to open a new session. Locked during a renewal.
    handshake: Mutex<Option<Value>>,
    /// How many times the session has been renewed.
    renewals: Cell<u64>,
}

/// Runs until stdin ends, or returns why the server cannot be used.
pub async fn forward_stdio<'a>(
    endpoint: &'a Endpoint,
    recovery: Recovery<'a>,
    lines: mpsc::Receiver<Line>,
) -> Result<(), String> {
    let forwarder = Forwarder { endpoint, recovery, handshake: Mutex::default(), renewals: Cell::default() };
    let outcome = forward(&forwarder, lines).await;
    stdout::flush();
    outcome
}

async fn forward(forwarder: &Forwarder<'_>, mut lines: mpsc::Receiver<Line>) -> Result<(), String> {
    let endpoint = forwarder.endpoint;
    // The running exchanges. Each gives the id of its request when it ends.
    let mut work = FuturesUnordered::<LocalBoxFuture<'_, Result<Option<String>, String>>>::new();
    let mut open = HashMap::<String, (AbortHandle, Rc<Value>)>::new();
    let mut following = futures_util::future::pending().boxed_local().fuse();
    let see_stop_through = |message: Rc<Value>| async move {
        let _ = tokio::time::timeout(BRIEF_TIMEOUT, forwarder.repeat_if_stop(&message, None)).await;
        Ok(None)
    };
    loop {
        let line = tokio::select! {
            line = lines.recv() => line,
            () = &mut following => continue,
            Some(over) = work.next() => {
                over?.and_then(|id| open.remove(&id));
                continue;
            }
        };
        let Some(line) = line else { break };
        let Ok(message) = parse_lossy::<Value>(&line.text) else { continue };

        // Awaited here, since the messages that follow need the session.
        if message["method"] == "initialize" {
            let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, forwarder.exchange(&message, line));
            opened.await.map_err(|_| "the server did not answer initialize; check the URL")??;
            *forwarder.handshake.lock().await = Some(message);
            continue;
        }
        if message["method"] == "notifications/initialized" {
            let _ = tokio::time::timeout(BRIEF_TIMEOUT, forwarder.exchange(&message, line)).await;
            following = forwarder.follow_events().boxed_local().fuse();
            continue;
        }
        if message["method"] == "notifications/cancelled" {
            // In the stateless protocol, closing the request's connection is the cancellation.
            if let Some((exchange, request)) = open.remove(&message["params"]["requestId"].to_string()) {
                exchange.abort();
                work.push(see_stop_through(request).boxed_local());
            }
            if !endpoint.has_shaken_hands() {
                continue;
            }
        }
        let ((handle, registration), message) = (AbortHandle::new_pair(), Rc::new(message));
        let id = request_method(&message).map(|_| message["id"].to_string());
        open.extend(id.clone().map(|id| (id, (handle, Rc::clone(&message)))));
        let exchanged = Abortable::new(async move { forwarder.exchange(&message, line).await }, registration);
        work.push(exchanged.map(|outcome| outcome.unwrap_or(Ok(())).map(|()| id)).boxed_local());
    }
    drop(following);
    // Quick replies still arrive and the last cancellations still leave; the rest is cancelled by closing.
    let finish = async {
        while let Some(over) = work.next().await {
            over.ok().flatten().and_then(|id| open.remove(&id));
        }
    };
    let _ = tokio::time::timeout(BRIEF_TIMEOUT, finish).await;
    futures_util::future::join_all(open.into_values().map(|(_, request)| see_stop_through(request))).await;
    let end_session = async {
        forwarder.locate().await.ok()?;
        endpoint.end_session().await
    };
    let _ = tokio::time::timeout(BRIEF_TIMEOUT, end_session).await;
    Ok(())
}

impl Forwarder<'_> {
    async fn exchange(&self, message: &Value, Line { text, asked }: Line) -> Result<(), String> {
        let asked = Some(asked);
        let SendError { failure, kind } = match self.send(message, text, asked).await {
            Ok(reply) => {
                reply.iter().for_each(|(_, text)| emit(text));
                return Ok(());
            }
            Err(error) => error,
        };
        if failure.delivery == Delivery::Unknown
            && let Some(reply) = self.repeat_if_stop(message, asked).await
        {
            emit(&reply);
            return Ok(());
        }
        let is_supervised = matches!(self.recovery, Recovery::Supervised);
        // The bridge's health probes name no caller. It would take an error reply for a sign of life.
        let is_probe = is_supervised
            && request_method(message).is_some()
            && message["params"]["_meta"][key::CALLER].is_null();
        // Left unanswered, a stop is sent again to the next process, once the server can be reached.
        let is_lost =
            matches!(kind, Kind::SessionEnded | Kind::Unreachable) || failure.delivery == Delivery::Unknown;
        if is_supervised && is_lost && message["params"]["_meta"][key::STOP] == true {
            return Err(failure.why);
        }
        let is_fatal = match kind {
            Kind::SessionEnded | Kind::Unreachable => is_supervised,
            Kind::Barred => is_probe,
            Kind::Rejected => false,
        };
        if let Some(method) = request_method(message).filter(|_| !(is_fatal && is_probe)) {
            let (member, mut value) = failure.as_answer_to(method);
            if member == "result" && message["params"]["_meta"][key::PROTOCOL_VERSION].is_string() {
                value["resultType"] = json!("complete");
            }
            emit(&json!({"jsonrpc": "2.0", "id": message["id"], member: value}).to_string());
        }
        if is_fatal { Err(failure.why) } else { Ok(()) }
    }

    /// Sends the call again as `fleet/stop`. Gives the reply, if the call turns out to be a stop.
    async fn repeat_if_stop(&self, message: &Value, asked: Option<Asked>) -> Option<String> {
        // A supervised process repeats nothing, since its proxy keeps a stop until it is answered.
        let is_understood = self.endpoint.is_a_fleet() && !matches!(self.recovery, Recovery::Supervised);
        let mut repeat =
            (is_understood && request_method(message) == Some("tools/call")).then(|| message.clone())?;
        repeat["method"] = STOP_METHOD.into();
        let (reply, text) = self.send(&repeat, repeat.to_string(), asked).await.ok()??;
        // In a `fleet_call`, the repeat says nothing of what became of the calls that are no stops.
        let tells_all = reply["result"].is_object() && !text.contains(&code::NOT_A_STOP.to_string());
        tells_all.then_some(text)
    }

    /// Sends a message. It is repeated only if the server refused it because the session had ended.
    async fn send(
        &self,
        message: &Value,
        text: String,
        asked: Option<Asked>,
    ) -> Result<Option<(Value, String)>, SendError> {
        self.locate().await?;
        let (renewals, may_renew) = (self.renewals.get(), !matches!(self.recovery, Recovery::Supervised));
        let send = || self.endpoint.send(message, text.clone(), asked, |_, text| emit(text));
        match send().await {
            Err(SendError { kind: Kind::SessionEnded, ref failure })
                if may_renew
                    && self.renew_session(renewals).await
                    && failure.delivery == Delivery::NotSent =>
            {
                send().await
            }
            outcome => outcome,
        }
    }

    /// Checks where the fleet is before each request. Whoever has the port of a fleet that is down must get
    /// neither a command nor a token.
    async fn locate(&self) -> Result<(), SendError> {
        if let Recovery::Follow(locate) = &self.recovery
            && let Some(found) = locate().await.map_err(|why| SendError::not_sent(Kind::Unreachable, why))?
        {
            self.endpoint.move_to(found);
        }
        Ok(())
    }

    /// Opens a new session, unless another request has done so since the count was `renewals`.
    async fn renew_session(&self, renewals: u64) -> bool {
        let handshake = self.handshake.lock().await;
        let Some(initialize) = handshake.as_ref().filter(|_| self.renewals.get() == renewals) else {
            return handshake.is_some();
        };
        for message in [initialize, &json!({"jsonrpc": "2.0", "method": "notifications/initialized"})] {
            let sent = self.endpoint.send(message, message.to_string(), None, |_, _| {});
            if !matches!(tokio::time::timeout(HANDSHAKE_TIMEOUT, sent).await, Ok(Ok(_))) {
                return false;
            }
        }
        self.renewals.set(renewals + 1);
        true
    }

    async fn follow_events(&self) {
        let mut has_missed_some = false;
        loop {
            match async {
                self.locate().await?;
                self.endpoint.events().await
            }
            .await
            {
                Ok(None) => return,
                Ok(Some(mut events)) => {
                    if std::mem::take(&mut has_missed_some) {
                        emit(r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#);
                    }
                    while let Some(Ok(event)) = events.next().await {
                        emit(&event);
                    }
                }
                Err(_) => has_missed_some = true,
            }
            tokio::time::sleep(REOPEN_STREAM).await;
        }
    }
}

fn request_method(message: &Value) -> Option<&str> {
    message["method"].as_str().filter(|_| !message["id"].is_null())
}
