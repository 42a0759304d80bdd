//! What becomes of each MCP method. The bridge answers those that are about the connection, which
//! clients do not share with the robot; all others pass the gate and go to the robot.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use fleet_control::command::State;
use fleet_mcp::{Revision, code, key};
use hyper::HeaderMap;
use serde_json::json;

use super::rejection::Rejection;
use super::reply::Parts;
use super::{era, exchange};
use crate::bridge::{Ask, Bridge, Client, Level, Session};
use crate::gate::{Class, Gate};
use crate::profile::{List, Profile};
use crate::wire::{Json, Object, Outcome, Request, Response};
use fleet_mcp::Failure;

/// For one session, or one listen.
const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_URI: usize = 2048;

/// One HTTP request to one robot.
pub struct Visit<'a> {
    pub bridge: Rc<Bridge>,
    pub client: Client,
    pub headers: &'a HeaderMap,
}

impl Visit<'_> {
    /// The reply, and the id of the new session.
    pub async fn initialize(&self, request: &Request) -> (Parts, Option<String>) {
        let asked = request.params.text("protocolVersion").and_then(|name| Revision::named(&name));
        let revision = asked.filter(|asked| asked.is_old()).unwrap_or(Revision::NEWEST_WITH_HANDSHAKE);
        let opened = self.profile_for(request).await.and_then(|profile| {
            let id = self.bridge.sessions.borrow().issue(revision, &request.params);
            let result = description(&profile, revision).with("protocolVersion", Json::of(revision.as_str()));
            let id = id.map_err(|error| Failure::not_sent(error.to_string()))?;
            Ok((Outcome::Result(result.with("serverInfo", profile.server_info.clone())), Some(id)))
        });
        let (outcome, id) =
            opened.unwrap_or_else(|failure| (Outcome::failed(&failure, &request.method), None));
        (exchange::only(&Response::new(request.id.clone().unwrap_or(Json::NULL), outcome)), id)
    }

    pub async fn request(&self, request: Request) -> Result<Parts, Rejection> {
        let mut ask = Ask { request, client: self.client.clone(), tool: None, class: Class::ReadOnly };
        let session = self.client.session.as_ref();
        let outcome = match (ask.request.method.as_str(), session) {
            ("ping", Some(_)) => Outcome::empty(),
            ("initialize", Some(_)) => {
                Outcome::error(code::INVALID_REQUEST, "initialize cannot be in a batch; send it alone")
            }
            ("logging/setLevel", Some(session)) => self.set_level(&ask.request, session),
            (
                "initialize" | "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                None,
            )
            | ("server/discover" | "subscriptions/listen", Some(_)) => self.no_such_method(&ask.request),
            (method, _) => match (method, session, self.profile_for(&ask.request).await) {
                (_, _, Err(failure)) => return Ok(exchange::refuse(&self.bridge, &ask, &failure)),
                ("server/discover", _, Ok(profile)) => {
                    let versions = Json::of(&Revision::NEWEST_FIRST.map(Revision::as_str));
                    Outcome::Result(
                        description(&profile, Revision::NEWEST).with("supportedVersions", versions),
                    )
                }
                ("subscriptions/listen", _, Ok(profile)) => match self.listen(&ask, &profile).await {
                    Ok(events) => return Ok(events),
                    Err(refusal) => refusal,
                },
                ("resources/subscribe", Some(session), _) => self.subscribe(&ask.request, session).await,
                ("resources/unsubscribe", Some(session), _) => self.unsubscribe(&ask.request, session),
                (_, _, Ok(profile)) => match self.screen(&mut ask, &profile)? {
                    Some(outcome) => outcome,
                    None => return Ok(self.pass_gate(ask, &profile)),
                },
            },
        };
        Ok(exchange::answer(&self.bridge, &ask, outcome))
    }

    pub fn notification(&self, request: Request) -> Result<(), Rejection> {
        let method = request.method.to_ascii_lowercase();
        match (method.as_str(), &self.client.session) {
            ("notifications/cancelled", Some(session)) => {
                if let Some(id) = request.params.get("requestId") {
                    self.bridge.board().cancel(session, Some(id), Instant::now());
                }
            }
            // These are about a connection that the client does not have to the robot.
            ("notifications/cancelled" | "notifications/initialized" | "initialized", _) => {}
            ("notifications/progress" | "notifications/roots/list_changed", _) => {}
            // A robot written by hand might run it, unjudged and unanswered.
            ("initialize", _) => return Err(needs_an_id()),
            _ if ["tools/", "resources/", "prompts/", "logging/", "tasks/"]
                .iter()
                .any(|area| method.starts_with(area)) =>
            {
                return Err(needs_an_id());
            }
            _ => {
                let ask = Ask {
                    request: Request { id: None, ..request },
                    client: self.client.clone(),
                    tool: None,
                    class: Class::Action,
                };
                self.bridge.board().notify(&ask);
            }
        }
        Ok(())
    }

    async fn profile_for(&self, request: &Request) -> Result<Rc<Profile>, Failure> {
        if let Some(profile) = self.bridge.profile() {
            return Ok(profile);
        }
        // A handshake moves nothing, and few clients try it twice, so it waits out a first start.
        let is_opening = matches!(request.method.as_str(), "initialize" | "server/discover")
            && self.bridge.state() == State::Starting;
        let patience = if is_opening {
            self.bridge.robot().start_timeout
        } else {
            self.bridge.board().limits.restart_wait
        };
        self.bridge.first_profile(patience).await
    }

    /// Finds out what a request for the robot is, and answers it if the robot need not or must not.
    fn screen(&self, ask: &mut Ask, profile: &Profile) -> Result<Option<Outcome>, Rejection> {
        let Ask { request, client, .. } = &*ask;
        let method = request.method.as_str();
        if method == "tools/call" {
            let Some(name) = request.params.text("name") else {
                return Ok(Some(Outcome::error(
                    code::INVALID_PARAMS,
                    "params.name is missing; name a tool from tools/list",
                )));
            };
            if let Some(tool) = profile.tool(&name).filter(|_| client.session.is_none()) {
                era::check_arguments(request, tool, self.headers)?;
            }
            ask.tool = Some(name.into_owned());
        } else if method.trim().eq_ignore_ascii_case("tools/call") {
            return Ok(Some(self.no_such_method(request)));
        } else if method.starts_with("tasks/") {
            if client.session.is_some() || profile.revision.is_old() {
                return Ok(Some(self.no_such_method(request)));
            } else if !self
                .bridge
                .board()
                .may_see_task(&request.params.text("taskId").unwrap_or_default(), client.caller.name)
            {
                return Ok(Some(Outcome::error(code::INVALID_PARAMS, "there is no such task")));
            }
        } else if let Some(list) = List::asked_by(method)
            && let Some(items) = profile.list(list)
            && request.params.get("cursor").is_none_or(Json::is_null)
            && !self.bridge.board().is_open()
        {
            return Ok(Some(Outcome::Result(Object::default().with(list.key(), items.clone()))));
        }
        Ok(None)
    }

    fn pass_gate(&self, mut ask: Ask, profile: &Profile) -> Parts {
        let gate = Gate { robot: &self.bridge.robot(), profile, caller: self.client.caller };
        let judged = match &ask.tool {
            Some(tool) => gate.judge(tool, ask.request.params.get("arguments")),
            None if is_known_to_read(&ask.request.method) => Ok(Class::ReadOnly),
            None => Ok(Class::Action),
        };
        match judged {
            Ok(class) => {
                ask.class = class;
                exchange::forward(Rc::clone(&self.bridge), ask)
            }
            Err(failure) => exchange::refuse(&self.bridge, &ask, &failure),
        }
    }

    fn no_such_method(&self, request: &Request) -> Outcome {
        let why = format!(
            "there is no method {:.100} here in MCP {}",
            request.method,
            self.client.revision().as_str()
        );
        Outcome::error(code::METHOD_NOT_FOUND, why)
    }

    fn set_level(&self, request: &Request, session: &Session) -> Outcome {
        let Some(level) = request.params.get("level").and_then(Json::read::<Level>) else {
            return Outcome::error(
                code::INVALID_PARAMS,
                "params.level must be a log level, from debug to emergency",
            );
        };
        self.bridge.choose(session, |choices| choices.level = Some(level));
        Outcome::empty()
    }

    async fn subscribe(&self, request: &Request, session: &Session) -> Outcome {
        let Some(uri) = request.params.text("uri") else {
            return Outcome::error(code::INVALID_PARAMS, "params.uri is missing; name a resource");
        };
        if uri.len() > MAX_URI || session.choices.borrow().subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return too_many_subscriptions();
        }
        self.bridge.choose(session, |choices| choices.subscriptions.insert(uri.to_string()));
        match self.bridge.update_subscriptions().await.remove(&*uri) {
            Some(refusal) => {
                self.unsubscribe(request, session);
                refusal
            }
            None => Outcome::empty(),
        }
    }

    fn unsubscribe(&self, request: &Request, session: &Session) -> Outcome {
        let uri = request.params.text("uri").unwrap_or_default();
        self.bridge.choose(session, |choices| choices.subscriptions.remove(&*uri));
        self.bridge.board().bells.upkeep.notify_one();
        Outcome::empty()
    }

    async fn listen(&self, ask: &Ask, profile: &Profile) -> Result<Parts, Outcome> {
        if !self.client.streams {
            return Err(Outcome::error(
                code::INVALID_REQUEST,
                "a listen is a stream; send Accept: text/event-stream",
            ));
        }
        let filter = ask.request.params.get("notifications").map(Json::tree).unwrap_or_default();
        let lists: Vec<_> = List::ANNOUNCED
            .into_iter()
            .filter(|list| filter[list.filter_key()] == true && profile.offers(*list))
            .collect();
        let mut uris: BTreeSet<String> =
            serde_json::from_value(filter["resourceSubscriptions"].clone()).unwrap_or_default();
        if uris.len() > MAX_SUBSCRIPTIONS || uris.iter().any(|uri| uri.len() > MAX_URI) {
            return Err(too_many_subscriptions());
        }
        uris.retain(|_| profile.offers(List::Resources));

        let mut granted: serde_json::Map<_, _> =
            lists.iter().map(|list| (list.filter_key(), true.into())).collect();
        let events = exchange::listen(Rc::clone(&self.bridge), ask, lists, uris.clone());
        if !uris.is_empty() {
            let refused = self.bridge.update_subscriptions().await;
            uris.retain(|uri| !refused.contains_key(uri));
            granted.extend((!uris.is_empty()).then(|| ("resourceSubscriptions".to_owned(), json!(uris))));
        }
        let params = Object::of(&json!({"notifications": granted}));
        let mut acknowledgement = Request::new(None, "notifications/subscriptions/acknowledged", params);
        acknowledgement.meta.set(key::SUBSCRIPTION_ID, ask.request.id.clone().unwrap_or(Json::NULL));
        Ok(exchange::after(&acknowledgement, events))
    }
}

/// What `initialize` and `server/discover` both say.
fn description(profile: &Profile, client: Revision) -> Object {
    let mut result = Object::default().with("capabilities", Json::of(&profile.capabilities_for(client)));
    if let Some(instructions) = &profile.instructions {
        result.set("instructions", Json::of(instructions));
    }
    result
}

fn is_known_to_read(method: &str) -> bool {
    List::asked_by(method).is_some()
        || matches!(method, "resources/read" | "prompts/get" | "completion/complete" | "tasks/get")
}

fn needs_an_id() -> Rejection {
    Rejection::bad_request(code::INVALID_REQUEST, "this method needs an \"id\", and was not sent; add one")
}

fn too_many_subscriptions() -> Outcome {
    let why = format!(
        "a client may subscribe to {MAX_SUBSCRIPTIONS} resources, with URIs of up to {MAX_URI} bytes"
    );
    Outcome::error(code::INVALID_PARAMS, why)
}
