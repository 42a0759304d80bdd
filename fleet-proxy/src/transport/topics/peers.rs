//! The peers that the proxy hosts: the robots, and the gateway's own participant. To a robot, a participant
//! is a session like that of any HTTP client, so its calls pass the same gate and leave the same record.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_mcp::endpoint::FLEET;
use fleet_mcp::topic::{Envelope, GATEWAY};
use fleet_mcp::wire::{Json, Message, Object, Outcome, Request, Response};
use fleet_mcp::{Asked, Revision, code, key};
use fleet_topics::{Cause, Frame, Handover, Participant, Refusal, tools};
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};

use super::Gateway;
use crate::bridge::{Bridge, Client, Session};
use crate::call::{self, Event, Events, Incoming, Restriction, estop};
use crate::policy::Class;
use crate::record::{Entry, Recorder, Verdict};

/// One participant's sessions with the peers that the proxy hosts.
pub struct Peers {
    gateway: Rc<Gateway>,
    participant: Rc<Participant>,
    sessions: HashMap<String, RobotSession>,
}

/// Dropping this cancels the session's calls, except for stops.
struct RobotSession {
    bridge: Rc<Bridge>,
    session: Rc<Session>,
    notifications: JoinHandle<()>,
}

impl Drop for RobotSession {
    fn drop(&mut self) {
        self.notifications.abort();
        self.bridge.abandon(&self.session);
        self.session.choices.borrow_mut().has_ended = true;
        if !self.session.choices.borrow().subscriptions.is_empty() {
            self.bridge.end_session(&self.session);
        }
    }
}

/// Where the answer to a request goes.
#[derive(Clone)]
struct Requester {
    gateway: Rc<Gateway>,
    participant: Rc<Participant>,
    topic: String,
    host: String,
    envelope: String,
    is_kept: bool,
}

impl Requester {
    fn send(&self, answers: Option<String>, payload: Json) {
        let is_kept = self.is_kept && answers.is_some();
        let envelope = Envelope {
            correlation_id: answers,
            ..Envelope::new(&self.host, &[self.participant.id()], payload)
        };
        self.gateway.topics.with(|router| router.reply(&self.participant, &self.topic, envelope, is_kept));
    }

    fn answer(&self, request: &Request, outcome: Outcome) {
        let response = Response::new(request.id.clone().unwrap_or(Json::NULL), outcome);
        self.send(Some(self.envelope.clone()), response.to_json());
    }

    fn refuse(&self, request: &Request, refusal: &Refusal) {
        let ids = (Some(self.envelope.clone()), request.id.clone());
        self.gateway.topics.with(|router| router.refuse(&self.participant, ids, refusal));
    }

    /// Sends a request's events to the participant. Calls `on_not_a_stop` for [`Event::NotAStop`].
    async fn relay(&self, mut events: Events, on_not_a_stop: impl Fn()) {
        while let Some(event) = events.next().await {
            match event {
                Event::Interim(message) if self.participant.topic() == self.topic => {
                    self.send(None, Json::encoded(message))
                }
                Event::Interim(_) => {}
                Event::Response(response) => self.send(Some(self.envelope.clone()), response.to_json()),
                Event::NotAStop => on_not_a_stop(),
            }
        }
    }
}

/// Polls `work` once before spawning it, so that a call is with its robot before the next
/// frame can cancel it.
fn begin(work: impl Future<Output = ()> + 'static) {
    let mut work = work.boxed_local();
    if (&mut work).now_or_never().is_none() {
        spawn_local(work);
    }
}

impl Peers {
    pub fn new(gateway: &Rc<Gateway>, participant: &Rc<Participant>) -> Self {
        Self { gateway: Rc::clone(gateway), participant: Rc::clone(participant), sessions: HashMap::new() }
    }

    pub fn take(&mut self, Handover { frame, addressee, refusal, is_kept }: Handover, asked: Asked) {
        let Frame { envelope, message } = frame;
        let (gateway, participant) = (Rc::clone(&self.gateway), Rc::clone(&self.participant));
        let requester = Requester {
            gateway,
            topic: participant.topic(),
            participant,
            host: addressee,
            envelope: envelope.id,
            is_kept,
        };
        let topic = requester.topic.clone();
        match message {
            Message::Request(request @ Request { id: Some(_), .. }) if requester.host != GATEWAY => {
                self.ask_robot(&requester.host.clone(), requester, request, refusal, asked);
            }
            Message::Request(request @ Request { id: Some(_), .. })
                if request.tool().as_deref() == Some(estop::NAME) =>
            {
                self.ask_robot(FLEET, requester, request, refusal, asked);
            }
            Message::Request(request @ Request { id: Some(_), .. }) => {
                begin(ask_gateway(requester, request, refusal))
            }
            other => self.tell_robot(&requester.host, other),
        }
        if self.participant.topic() != topic {
            self.sessions.clear();
        }
    }

    fn ask_robot(
        &mut self,
        robot: &str,
        requester: Requester,
        request: Request,
        refusal: Option<Refusal>,
        asked: Asked,
    ) {
        let absent = || Refusal::new(Cause::Absent, format!("{robot} has left the fleet"));
        let Some((bridge, client)) = self.client_for(robot, &requester, &request) else {
            return requester.refuse(&request, &absent());
        };
        if request.method == "initialize" && refusal.is_none() {
            return begin(async move {
                let params = request.params.with("protocolVersion", Json::of(Revision::Jun2025.as_str()));
                let (response, _) = call::initialize(&bridge, &client, &Request { params, ..request }).await;
                requester.send(Some(requester.envelope.clone()), response.to_json());
            });
        }
        let restriction = refusal.as_ref().map(|refusal| Restriction::StopsOnly(Some(refusal.as_failure())));
        let id = Request { id: request.id.clone(), ..Request::default() };
        let asked = asked.or_as_told(request.meta.text(key::ASKED_AT).as_deref());
        let events = call::submit(
            &self.gateway.path,
            &bridge,
            Incoming { restriction, ..Incoming::new(request, client, asked) },
        );
        let refusal =
            refusal.unwrap_or_else(|| Refusal::invalid("this call is not a stop; send it as tools/call"));
        begin(async move { requester.relay(events, || requester.refuse(&id, &refusal)).await });
    }

    /// Passes on a cancellation, or the answer to a robot's question. Other messages without a
    /// reply are dropped.
    fn tell_robot(&self, robot: &str, message: Message) {
        let Some(RobotSession { bridge, session, .. }) = self.sessions.get(robot) else { return };
        match message {
            Message::Response(response) => bridge.answer(session, response),
            Message::Request(request) if request.method == fleet_mcp::topic::method::CANCELLED => {
                if let Some(id) = request.params.get("requestId") {
                    session.note_cancelled(id);
                    bridge.cancel(session, Some(id));
                }
            }
            Message::Request(_) => {}
        }
    }

    /// Finds or opens the session with a robot. The first request opens it, and need not be a handshake.
    fn client_for(
        &mut self,
        robot: &str,
        requester: &Requester,
        request: &Request,
    ) -> Option<(Rc<Bridge>, Client)> {
        let (bridge, caller) = (self.gateway.path.robots.get(robot)?, Rc::clone(&self.participant.caller));
        let known = self.sessions.get(robot).filter(|known| Rc::ptr_eq(&known.bridge, &bridge));
        let session = match known {
            Some(known) => Rc::clone(&known.session),
            None => {
                let introduction =
                    if request.method == "initialize" { &request.params } else { &Object::default() };
                let id = bridge.sessions.borrow().issue(&caller.id, Revision::Jun2025, introduction).ok()?;
                let session = bridge.sessions.borrow_mut().find(id.as_bytes())?;
                let (events, requester) =
                    (call::session_events(&bridge, Rc::clone(&session), &caller), requester.clone());
                let notifications = spawn_local(async move { requester.relay(events, || {}).await });
                let known =
                    RobotSession { bridge: Rc::clone(&bridge), session: Rc::clone(&session), notifications };
                self.sessions.insert(robot.to_owned(), known);
                session
            }
        };
        Some((bridge, Client { caller, session: Some(session), streams: true }))
    }
}

async fn ask_gateway(requester: Requester, request: Request, refusal: Option<Refusal>) {
    let (gateway, participant, tool, began) =
        (&*requester.gateway, &requester.participant, request.tool(), Instant::now());
    let arguments = request.params.get("arguments").cloned().map_or(Json::NULL, Json::decoded);
    let record = |tool: &str, refusal| {
        record(&gateway.path.robots.recorder, participant, tool, &arguments, refusal, began.elapsed())
    };
    if let Some(refusal) = refusal {
        tool.iter().for_each(|tool| record(tool, Some(refusal.clone())));
        return requester.refuse(&request, &refusal);
    }
    let outcome = match (request.method.as_str(), tool) {
        (_, Some(tool)) => {
            let result = tools::call(&gateway.topics, gateway, participant, &tool, &arguments).await;
            record(&tool, result.as_ref().err().cloned());
            result.map_or_else(
                |refusal| Outcome::failed(&refusal.as_failure(), "tools/call"),
                |it| Outcome::structured(&it, false),
            )
        }
        ("ping", _) => Outcome::empty(),
        ("initialize", _) => Outcome::Result(Object::of(&json!({
            "protocolVersion": Revision::Jun2025.as_str(),
            "capabilities": {"tools": {}},
            "serverInfo": fleet_mcp::identity(),
        }))),
        ("tools/list", _) => {
            let mut listed = tools::listed_for(&participant.caller);
            listed.extend(estop_definition(gateway).await);
            Outcome::Result(Object::of(&json!({"tools": listed})))
        }
        _ => Outcome::error(
            code::METHOD_NOT_FOUND,
            "the gateway has tools/list and tools/call, which needs a name",
        ),
    };
    requester.answer(&request, outcome);
}

async fn estop_definition(gateway: &Gateway) -> Option<serde_json::Value> {
    Some(gateway.path.robots.get(FLEET)?.profile_soon().await.ok()?.tool(estop::NAME)?.definition.tree())
}

fn record(
    recorder: &Recorder,
    participant: &Participant,
    tool: &str,
    arguments: &Json,
    refusal: Option<Refusal>,
    took: Duration,
) {
    let (redactor, mut arguments) = (recorder.redactor.borrow(), arguments.object().unwrap_or_default());
    if arguments.get("space").is_none() {
        arguments.set("space", Json::of(&participant.topic()));
    }
    recorder.add(&Entry {
        caller: Some(&participant.caller),
        tool: &redactor.text(tool),
        class: if tools::is_read(tool) { Class::ReadOnly } else { Class::Action }.as_str(),
        arguments: &redactor.arguments(&arguments.to_json()).0,
        verdict: if refusal.is_some() { Verdict::Refused } else { Verdict::Ok },
        detail: &redactor.text(refusal.as_ref().map_or("", |refusal| &refusal.why)),
        took,
        ..Entry::of_fleet(recorder.ids.next())
    });
    recorder.calls.flush();
}
