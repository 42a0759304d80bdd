//! A stdio MCP server that forwards to a URL.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use fleet_mcp::key;
use futures_util::future::{AbortHandle, Abortable, FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::endpoint::{Endpoint, Kind, Trouble};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const REOPEN_STREAM: Duration = Duration::from_secs(1);
/// For what must be sent before the next message, or before leaving.
const COURTESY: Duration = Duration::from_secs(1);

/// Runs until stdin ends, or returns why the server cannot be used. Under a supervisor it ends
/// as soon as the server is gone, so that the robot shows as down and the handshake is repeated; on its
/// own it rides that out.
pub async fn forward_stdio(endpoint: &Endpoint, is_supervised: bool) -> Result<(), String> {
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    // Each gives the id of its request, once that is over.
    let mut work = FuturesUnordered::<LocalBoxFuture<'_, Result<Option<String>, String>>>::new();
    let mut open = HashMap::<String, AbortHandle>::new();
    let mut following = futures_util::future::pending().boxed_local().fuse();
    loop {
        let line = tokio::select! {
            line = lines.next_segment() => line,
            () = &mut following => continue,
            Some(over) = work.next() => {
                over?.and_then(|id| open.remove(&id));
                continue;
            }
        };
        let Ok(Some(line)) = line else { break };
        let text = String::from_utf8_lossy(&line).into_owned();
        let Ok(message) = serde_json::from_str::<Value>(&text) else { continue };

        // What follows needs the session.
        if message["method"] == "initialize" {
            let opened =
                tokio::time::timeout(HANDSHAKE_TIMEOUT, exchange(endpoint, &message, text, is_supervised));
            opened.await.map_err(|_| "the server did not answer initialize; check the URL")??;
            continue;
        }
        if message["method"] == "notifications/initialized" {
            let _ = tokio::time::timeout(COURTESY, exchange(endpoint, &message, text, is_supervised)).await;
            following = follow_events(endpoint).boxed_local().fuse();
            continue;
        }
        if message["method"] == "notifications/cancelled" {
            // In the new era, closing the request's connection is the cancellation.
            open.remove(&message["params"]["requestId"].to_string()).iter().for_each(AbortHandle::abort);
            if !endpoint.has_shaken_hands() {
                continue;
            }
        }
        let (handle, registration) = AbortHandle::new_pair();
        let id = request_method(&message).map(|_| message["id"].to_string());
        open.extend(id.clone().map(|id| (id, handle)));
        let exchanged = Abortable::new(
            async move { exchange(endpoint, &message, text, is_supervised).await },
            registration,
        );
        work.push(exchanged.map(|outcome| outcome.unwrap_or(Ok(())).map(|()| id)).boxed_local());
    }
    drop(following);
    // Quick replies still arrive and the last cancellations still leave; the rest is cancelled by closing.
    let _ = tokio::time::timeout(COURTESY, work.count()).await;
    let _ = tokio::time::timeout(COURTESY, endpoint.end_session()).await;
    Ok(())
}

async fn exchange(
    endpoint: &Endpoint,
    message: &Value,
    text: String,
    is_supervised: bool,
) -> Result<(), String> {
    let Trouble { failure, kind } = match endpoint.send(message, text, |_, text| emit(text)).await {
        Ok(reply) => {
            reply.iter().for_each(|(_, text)| emit(text));
            return Ok(());
        }
        Err(trouble) => trouble,
    };
    // The bridge's own requests name no caller. It would take an error for the server's sign of life.
    let is_probe = is_supervised
        && request_method(message).is_some()
        && message["params"]["_meta"][key::CALLER].is_null();
    let is_fatal = match kind {
        Kind::SessionEnded => true,
        Kind::Unreachable => is_supervised,
        Kind::Barred => is_probe,
        Kind::Refused => false,
    };
    if let Some(method) = request_method(message).filter(|_| !(is_fatal && is_probe)) {
        let (member, value) = failure.as_answer_to(method);
        emit(&json!({"jsonrpc": "2.0", "id": message["id"], member: value}).to_string());
    }
    if is_fatal { Err(failure.why) } else { Ok(()) }
}

fn request_method(message: &Value) -> Option<&str> {
    message["method"].as_str().filter(|_| !message["id"].is_null())
}

async fn follow_events(endpoint: &Endpoint) {
    while let Some(opened) = endpoint.events().await.transpose() {
        if let Ok(mut events) = opened {
            while let Some(Ok(event)) = events.next().await {
                emit(&event);
            }
        }
        tokio::time::sleep(REOPEN_STREAM).await;
    }
}

/// In JSON a line break is only ever white space.
fn emit(message: &str) {
    if !message.is_empty() {
        let _ = writeln!(std::io::stdout(), "{}", message.replace(['\r', '\n'], " "));
    }
}
