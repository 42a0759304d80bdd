//! `/fleet/watch`: a WebSocket that pushes what changes in the fleet, as far as its caller may see it.
//! The one call that it takes is `fleet_estop`, since a browser's tabs may have used up its few connections.

mod view;

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{SinkExt, StreamExt};
use hyper::http::request::Parts as Head;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;
use tokio_tungstenite::tungstenite::Message;

use super::connection::Connection;
use super::rejection::Rejection;
use super::reply::HttpResponse;
use super::socket::{self, Socket};
use super::{doorstep, exchange};
use crate::bridge::Ask;
use crate::gate::{Caller, Turned};
use crate::names::FLEET;
use crate::proxy::Proxy;
use crate::wire::Json;
use view::View;

pub const ROUTE: &str = "fleet/watch";
/// Changes are gathered for this long, so a watcher costs the same under any load.
const TICK: Duration = Duration::from_millis(200);
/// A message comes at least this often, so that silence means a lost connection.
const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_WISH: usize = 16 << 10;

/// Any message of the client's.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wish {
    /// Read from the first message only.
    token: Option<String>,
    /// Whose log to follow.
    log: Option<String>,
    /// The arguments of `fleet_estop`.
    estop: Option<Json>,
}

pub fn accept(head: &Head, connection: &Connection) -> Result<HttpResponse, Rejection> {
    let request = head.clone();
    socket::accept(head, connection, MAX_WISH, async move |proxy: Rc<Proxy>, mut socket| {
        if let Some(turned) = serve(&proxy, &mut socket).await {
            doorstep::turn_away(&proxy, &request, turned).await;
            let _ = socket.send(r#"{"error":"unauthorized"}"#.into()).await;
        }
        socket.close(None).await
    })
}

/// Returns why the client is turned away, or `None` if it has left.
async fn serve(proxy: &Proxy, socket: &mut Socket) -> Option<Turned> {
    let first = tokio::time::timeout(proxy.limits.get().header_timeout, next_wish(socket)).await.ok()??;
    let identify = || proxy.door.borrow().admit(first.token.as_deref(), ROUTE, SystemTime::now());
    let mut view = match identify() {
        Ok(caller) => View::new(caller, first.log.clone()),
        Err(turned) => return Some(turned),
    };
    let (mut ticks, mut last_sent) = (tokio::time::interval(TICK), Instant::now());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            wish = next_wish(socket) => match wish? {
                Wish { estop: Some(arguments), .. } => estop(proxy, &view.caller, arguments),
                Wish { log, .. } => view.follow_log(log),
            },
            _ = ticks.tick() => {
                // A page whose pass has run out must not look as if its stop button worked.
                if identify().is_err() || view.caller.is_revoked() {
                    return Some(Turned::StaleToken);
                }
                let news = view.news(proxy).await;
                if !news.is_empty() || last_sent.elapsed() >= HEARTBEAT {
                    socket.send(view::message(news).into()).await.ok()?;
                    last_sent = Instant::now();
                }
            }
        }
    }
}

/// Through the gate, like any call. What comes of it shows in the robots' entries.
fn estop(proxy: &Proxy, caller: &Rc<Caller>, arguments: Json) {
    let Some(fleet) = proxy.bridge(FLEET) else { return };
    let ask = Ask::of_tool(Rc::clone(caller), "fleet_estop", arguments);
    tokio::task::spawn_local(async move {
        let profile = fleet.profile_soon().await.ok()?;
        Some(exchange::forward(fleet, ask, &profile).count().await)
    });
}

async fn next_wish(socket: &mut Socket) -> Option<Wish> {
    loop {
        if let Message::Text(text) = socket.next().await?.ok()? {
            return serde_json::from_str(&text).ok();
        }
    }
}
