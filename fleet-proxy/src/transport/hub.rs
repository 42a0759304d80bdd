//! On a host: the hub's calls. The relay brings one stream for each robot, which speaks stateless MCP. Each of its
//! lines is `ASKED EXPIRES MESSAGE`, with both times on this computer's clock. Each line back begins with its
//! [`far::kind`].
//!
//! The lease and the expiry are judged here and not in the relay, which may be held up like any process.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fleet_config::Name;
use fleet_credentials::keys::Role;
use fleet_credentials::{Caller, FromHub, InMission};
use fleet_ipc::relay::Lease;
use fleet_mcp::endpoint::FLEET;
use fleet_mcp::far::kind::{NORMAL, SPARE, URGENT};
use fleet_mcp::wire::{Json, Message, Object, Outcome, Request, Response, is_deeper_than};
use fleet_mcp::{Asked, Failure, far, key};
use fleet_os::time::Uptime;
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio_util::sync::CancellationToken;

use super::mcp::MAX_INLINE;
use crate::bridge::{Bridge, Client, Via};
use crate::call::{self, CallPath, Event, Events, Incoming, Restriction};

/// How long after the end of a lease the supervisor has to stop a robot, before the proxy does.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct HubLink {
    path: Rc<CallPath>,
    session: Option<Rc<HubSession>>,
}

struct HubSession {
    lease: Cell<Lease>,
    ended: CancellationToken,
}

impl HubLink {
    pub fn new(path: Rc<CallPath>) -> Self {
        Self { path, session: None }
    }

    pub fn set_lease(&mut self, lease: Option<Lease>) {
        let is_over = |known: &mut Rc<HubSession>| {
            known.ended.is_cancelled() || lease.is_none_or(|lease| lease.session != known.lease.get().session)
        };
        self.session.take_if(is_over).inspect(|over| over.ended.cancel());
        let Some(lease) = lease else { return };
        let session = self.session.get_or_insert_with(|| {
            let session = Rc::new(HubSession { lease: Cell::new(lease), ended: CancellationToken::new() });
            spawn_local(watch_lease(Rc::clone(&session), Rc::clone(&self.path)));
            session
        });
        session.lease.set(lease);
    }

    /// Dropping the socket of a stream that cannot be served has the hub open another.
    pub fn serve(&self, robot: &Name, host: &Name, session: u64, socket: UnixStream) {
        let session = self.session.clone().filter(|current| current.lease.get().session == session);
        if let Some((bridge, session)) = self.path.robots.get(robot.as_str()).zip(session) {
            let (out, lines) = mpsc::unbounded_channel();
            let (ended, calls, host) = (session.ended.child_token(), Rc::default(), host.as_str().into());
            let stream = Stream { path: Rc::clone(&self.path), bridge, session, host, ended, calls, out };
            spawn_local(stream.run(socket, lines));
        }
    }
}

/// Ends the session when its lease runs out. The supervisor does the same, unless it is held up.
async fn watch_lease(session: Rc<HubSession>, path: Rc<CallPath>) {
    while Uptime::now() < session.lease.get().until {
        let lapse = tokio::time::sleep_until(session.lease.get().until.to_instant().into());
        if session.ended.run_until_cancelled(lapse).await.is_none() {
            return;
        }
    }
    session.ended.cancel();
    path.robots.supervisor.wake();
    tokio::time::sleep(HEAD_START).await;
    path.robots.all().for_each(|bridge| bridge.stop_if_moved_by_hub(session.lease.get().session));
}

/// The open calls of a stream, by their ids. Removing one tells its robot at once that the caller has left.
type Calls = Rc<RefCell<HashMap<Bytes, (Events, JoinHandle<()>)>>>;

struct Stream {
    path: Rc<CallPath>,
    bridge: Rc<Bridge>,
    session: Rc<HubSession>,
    host: Rc<str>,
    /// Revokes the stream's callers.
    ended: CancellationToken,
    calls: Calls,
    out: Out,
}

/// The lines for the relay, each with its kind.
type Out = mpsc::UnboundedSender<(u8, Bytes)>;

#[derive(Deserialize)]
struct Named {
    name: String,
    role: Role,
    mission: Option<InMission>,
}

impl Stream {
    async fn run(self, socket: UnixStream, mut lines: mpsc::UnboundedReceiver<(u8, Bytes)>) {
        let (reader, mut writer) = socket.into_split();
        let read = async {
            let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
            while reader.read_until(b'\n', &mut line).await.is_ok() && line.pop() == Some(b'\n') {
                self.on_line(std::mem::take(&mut line).into()).await;
            }
        };
        let write = async {
            while let Some((kind, line)) = lines.recv().await {
                writer.write_all_buf(&mut [kind].as_slice().chain(line).chain(&b"\n"[..])).await?;
            }
            std::io::Result::Ok(())
        };
        tokio::select! {
            biased;
            () = self.ended.cancelled() => {}
            () = read => {}
            _ = write => {}
            () = self.tell_approvals() => {}
            () = self.tell_interruptions() => {}
        }
        self.ended.cancel();
        self.calls.take().into_values().for_each(|(_, forwarder)| forwarder.abort());
    }

    /// Also returns if the robot leaves the fleet.
    async fn tell_approvals(&self) {
        for number in 1.. {
            let changed = self.bridge.approvals_changed();
            if self.path.robots.get(&self.bridge.name).is_none_or(|bridge| !Rc::ptr_eq(&bridge, &self.bridge))
            {
                return;
            }
            let approvals = far::Approvals { number, calls: self.bridge.hubs_waiting_calls() };
            let _ = self
                .out
                .send((NORMAL, Request::new(None, far::APPROVALS, Object::of(&approvals)).encode().into()));
            changed.await;
        }
    }

    async fn tell_interruptions(&self) {
        let mut interruptions = self.bridge.interruptions();
        while interruptions.changed().await.is_ok() {
            if let Some(news) = &*interruptions.borrow_and_update() {
                let _ = self
                    .out
                    .send((URGENT, Request::new(None, far::INTERRUPTED, Object::of(news)).encode().into()));
            }
        }
    }

    async fn on_line(&self, line: Bytes) -> Option<()> {
        let mut parts = line.splitn(3, |byte| *byte == b' ');
        let mut time = || Some(Uptime(std::str::from_utf8(parts.next()?).ok()?.parse().ok()?));
        let (asked, expires, json) = (time()?, time()?, line.slice_ref(parts.next()?));
        let (limits, is_long) = (self.path.robots.limits(), json.len() > MAX_INLINE);
        let parse = move || {
            let is_too_large = json.len() > limits.max_request || is_deeper_than(&json, limits.max_depth);
            Message::parse(&json).ok().map(|message| (message, is_too_large))
        };
        let parsed = if is_long { tokio::task::spawn_blocking(parse).await.ok()? } else { parse() };
        let (request, is_too_large) = match parsed? {
            (Message::Request(request), is_too_large) => (request, is_too_large),
            (Message::Response(answer), is_too_large) => {
                return (!is_too_large).then(|| self.bridge.answer_for_hub(answer));
            }
        };

        let now = Uptime::now();
        let restriction = if is_too_large {
            let why = "it is over limits.max_request or limits.max_depth of its host; send less";
            Some(Restriction::StopsOnly(Some(Failure::denied(why))))
        } else {
            let late =
                || Restriction::NoActions(Failure::not_sent("it was held up on its way to the robot's host"));
            (now >= expires.min(self.session.lease.get().until)).then(late)
        };
        let named: Option<Named> = request.meta.get(key::CALLER).and_then(Json::read);
        let via = if named.is_some() { Via::Direct } else { Via::Hub };
        let Named { name, role, mission } =
            named.unwrap_or(Named { name: FLEET.to_owned(), role: Role::Viewer, mission: None });
        let from_hub = FromHub { host: Rc::clone(&self.host), session: self.session.lease.get().session };
        let client = Client {
            caller: Caller::of_hub(&name, role, mission, from_hub, self.ended.clone()),
            session: None,
            streams: true,
        };
        let asked = Asked::at(asked.min(now).to_instant());
        self.deliver(Incoming { restriction, via, ..Incoming::new(request, client, asked) });
        Some(())
    }

    fn deliver(&self, incoming: Incoming) {
        let Incoming { request, client, restriction, .. } = &incoming;
        match (request.id.clone(), request.method.as_str()) {
            (None, "notifications/cancelled") => {
                let call = request
                    .params
                    .get("requestId")
                    .and_then(|id| self.calls.borrow_mut().remove(id.as_bytes()));
                call.inspect(|(_, forwarder)| forwarder.abort());
            }
            (None, _) => drop(call::notify(&self.path, &self.bridge, incoming)),
            (Some(id), far::DECIDE) => {
                let is_approved = request.params.get("is_approved").is_some_and(Json::is_true);
                let waiting = request.params.text("id").unwrap_or_default();
                let is_hubs = self.bridge.hubs_waiting_calls().iter().any(|call| call.id == waiting);
                let outcome = match restriction {
                    Some(Restriction::NoActions(late)) if is_approved => Outcome::failed(late, far::DECIDE),
                    _ if is_hubs
                        && self.bridge.decide(&waiting, is_approved, &client.caller.name).is_some() =>
                    {
                        Outcome::empty()
                    }
                    _ => Outcome::failed(&Failure::denied("the call has ended already"), far::DECIDE),
                };
                let _ = self.out.send((NORMAL, Response::new(id, outcome).encode().into()));
            }
            (Some(id), method) => {
                let refusal = match restriction {
                    Some(Restriction::StopsOnly(Some(failure))) => Outcome::failed(failure, method),
                    _ => Outcome::empty(),
                };
                let kind =
                    if request.meta.get(key::STOP).is_some_and(Json::is_true) { URGENT } else { NORMAL };
                let events = call::submit(&self.path, &self.bridge, incoming);
                let forwarder = spawn_local(forward(
                    Rc::clone(&self.calls),
                    Response::new(id.clone(), refusal),
                    kind,
                    self.out.clone(),
                ));
                self.calls.borrow_mut().insert(id.into_bytes(), (events, forwarder));
            }
        }
    }
}

/// Sends a call's events to the hub. `refusal` has the call's id, and stands for [`Event::NotAStop`].
async fn forward(calls: Calls, refusal: Response, kind: u8, out: Out) {
    let id = refusal.id.as_bytes();
    let mut events = futures_util::stream::poll_fn(|context| {
        calls
            .borrow_mut()
            .get_mut(id)
            .map_or(Poll::Ready(None), |(events, _)| events.poll_next_unpin(context))
    });
    while let Some(event) = events.next().await {
        let _ = out.send(match event {
            Event::Interim(message) => (if is_spare(&message) { SPARE } else { NORMAL }, message),
            Event::Response(response) => (kind, response.encode().into()),
            Event::NotAStop => (kind, refusal.encode().into()),
        });
    }
    calls.borrow_mut().remove(id);
}

fn is_spare(message: &Bytes) -> bool {
    let is_spare = |method: &str| matches!(method, "notifications/progress" | "notifications/message");
    matches!(Message::parse(message), Ok(Message::Request(notification)) if is_spare(&notification.method))
}
