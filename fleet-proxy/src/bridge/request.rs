//! A client's request, with all that is known of who is asking.

use std::rc::Rc;
use std::time::Instant;

use fleet_config::StopTool;
use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_mcp::wire::{Json, Object, Request};
use fleet_mcp::{Asked, Revision, key};

use super::session::{Level, Session};
use crate::policy::Class;
use crate::wire::List;

#[derive(Debug, Clone)]
pub struct Client {
    pub caller: Rc<Caller>,
    /// `None` in the stateless protocol.
    pub session: Option<Rc<Session>>,
    /// Whether the client reads an event stream, and so can be sent messages before its reply.
    pub streams: bool,
}

impl Client {
    pub fn revision(&self) -> Revision {
        self.session.as_ref().map_or(Revision::NEWEST, |session| session.revision)
    }

    pub fn is_in(&self, session: &Rc<Session>) -> bool {
        self.session.as_ref().is_some_and(|own| Rc::ptr_eq(own, session))
    }
}

#[derive(Debug, Clone)]
pub struct ClientRequest {
    pub message: Request,
    pub client: Client,
    /// The tool that the gate judged, if this is a `tools/call`.
    pub tool: Option<String>,
    pub class: Class,
    pub asked: Asked,
    pub via: Via,
    /// The states of the caller's robots, for a tool that uses them.
    pub states: Option<Json>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Via {
    /// A client's own request.
    Direct,
    /// A call that `fleet_call`, `fleet_go_to`, a mission or the overview makes for its caller.
    Batch,
    /// A stop that fleet sends for an e-stop, for `stop_on_cancel`, or for a proxy that died. The audit has
    /// its cause, so it is only logged.
    Fleet,
    /// On a host: what the hub asks for its own use, such as the lists and the state. It is not recorded.
    Hub,
}

/// Builds a stateless `tools/call`, for a caller that does not speak MCP itself.
pub fn tool_call(tool: &str, arguments: Json) -> Request {
    let params = Object::default().with("name", Json::of(tool)).with("arguments", arguments);
    let mut request = Request::new(Some(Json::of(&1)), "tools/call", params);
    request.meta.set(key::PROTOCOL_VERSION, Json::of(Revision::NEWEST.as_str()));
    request.meta.set(key::CLIENT_CAPABILITIES, Json::literal("{}"));
    request.meta.set(key::CLIENT_INFO, Json::of(&fleet_mcp::identity()));
    request
}

impl ClientRequest {
    pub fn own_stop(stop: &StopTool, now: Instant) -> Self {
        Self {
            message: tool_call(&stop.name, Json::of(&stop.arguments)),
            client: Client {
                caller: Caller::builtin(fleet_mcp::endpoint::FLEET, Role::Admin),
                session: None,
                streams: false,
            },
            tool: Some(stop.name.clone()),
            class: Class::Stop,
            asked: Asked::at(now),
            via: Via::Fleet,
            states: None,
        }
    }

    pub fn arguments(&self) -> &Json {
        static NONE: Json = Json::literal("{}");
        self.message.params.get("arguments").unwrap_or(&NONE)
    }

    /// Whether this asks for a list. Clients do so at any time, and a list asks nothing back,
    /// so it takes no turn.
    pub fn is_list(&self) -> bool {
        List::asked_by(&self.message.method).is_some()
    }

    pub fn progress_token(&self) -> Option<&Json> {
        self.message.meta.get(key::PROGRESS_TOKEN).filter(|token| token.is_string_or_number())
    }

    /// The least level of the log messages that the client gets. A session starts at `info`.
    pub fn wanted_level(&self) -> Option<Level> {
        self.log_level().or(self.client.session.as_ref().map(|_| Level::Info))
    }

    /// The level that a stateless robot is given. A far one may be a session-protocol robot behind its host.
    pub fn level_for_robot(&self, is_far: bool) -> Option<Level> {
        if is_far { self.wanted_level() } else { self.log_level() }
    }

    /// Who has approved the mission that this is a step of.
    pub fn approver(&self) -> Option<&String> {
        self.client.caller.mission.as_ref()?.approver.as_ref()
    }

    /// On a host: the id that the hub gave this request.
    pub fn id_at_hub(&self) -> Option<u64> {
        self.client.caller.from_hub.as_ref().and_then(|_| self.message.id.as_ref()?.read())
    }

    /// The log level that the client has asked for.
    fn log_level(&self) -> Option<Level> {
        match &self.client.session {
            Some(session) => session.choices.borrow().level,
            None => self.message.meta.get(key::LOG_LEVEL)?.read(),
        }
    }
}
