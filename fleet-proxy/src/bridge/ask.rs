//! A client's request, with all that is known of who is asking.

use std::rc::Rc;

use fleet_mcp::{Revision, key};

use super::session::{Level, Session};
use crate::gate::{Caller, Class};
use crate::profile::List;
use crate::wire::{Json, Object, Request};

#[derive(Debug, Clone)]
pub struct Client {
    pub caller: Rc<Caller>,
    /// `None` in the new era.
    pub session: Option<Rc<Session>>,
    /// Whether it reads an event stream, and so can be sent anything before its reply.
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
pub struct Ask {
    pub request: Request,
    pub client: Client,
    /// The tool that the gate judged, if this is a `tools/call`.
    pub tool: Option<String>,
    pub class: Class,
}

impl Ask {
    /// For a caller who speaks some other protocol than MCP over HTTP. The gate will set its class.
    pub fn of_tool(caller: Rc<Caller>, tool: &str, arguments: Json) -> Self {
        let params = Object::default().with("name", Json::of(tool)).with("arguments", arguments);
        let mut request = Request::new(Some(Json::of(&1)), "tools/call", params);
        request.meta.set(key::PROTOCOL_VERSION, Json::of(Revision::NEWEST.as_str()));
        request.meta.set(key::CLIENT_CAPABILITIES, Json::literal("{}"));
        let client = Client { caller, session: None, streams: false };
        Self { request, client, tool: Some(tool.to_owned()), class: Class::Action }
    }

    /// Clients ask for lists on their own, at any time. A list asks nothing back, so it takes no turn.
    pub fn is_list(&self) -> bool {
        List::asked_by(&self.request.method).is_some()
    }

    pub fn progress_token(&self) -> Option<&Json> {
        self.request.meta.get(key::PROGRESS_TOKEN).filter(|token| token.is_string_or_number())
    }

    /// The level that the client has asked for.
    pub fn log_level(&self) -> Option<Level> {
        match &self.client.session {
            Some(session) => session.choices.borrow().level,
            None => self.request.meta.get(key::LOG_LEVEL)?.read(),
        }
    }
}
