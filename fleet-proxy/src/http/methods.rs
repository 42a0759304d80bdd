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
use super::{era, exchange, fleet_call};
use crate::bridge::{Ask, Bridge, Client, Level, Session};
use crate::gate::{Class, is_known_to_read};
use crate::hub::{self, Offer, Offers};
use crate::names::{FLEET, HUB, is_own};
use crate::profile::{List, Profile};
use crate::proxy::Proxy;
use crate::wire::{Json, Object, Outcome, Request, Response};
use fleet_mcp::Failure;

/// For one session, or one listen.
const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_URI: usize = 2048;

/// One HTTP request to one robot.
pub struct Visit<'a> {
    pub proxy: &'a Proxy,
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
            let id = self.bridge.sessions.borrow().issue(&self.client.caller.name, revision, &request.params);
            let result = description(&profile, revision).with("protocolVersion", Json::of(revision.as_str()));
            let id = id.map_err(|error| Failure::not_sent(error.to_string()))?;
            Ok((Outcome::Result(result.with("serverInfo", profile.server_info.clone())), Some(id)))
        });
        let (outcome, id) =
            opened.unwrap_or_else(|failure| (Outcome::failed(&failure, &request.method), None));
        (exchange::only(&Response::new(request.id.clone().unwrap_or(Json::NULL), outcome)), id)
    }

    pub async fn request(&self, request: Request) -> Result<Parts, Rejection> {
        let tool = request.tool();
        let class = if is_known_to_read(&request.method) { Class::ReadOnly } else { Class::Action };
        let ask = Ask { request, client: self.client.clone(), tool, class };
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
                ("tools/call", ..) if ask.tool.is_none() => Outcome::error(
                    code::INVALID_PARAMS,
                    "params.name is missing; name a tool from tools/list",
                ),
                _ if self.bridge.name == HUB => return Box::pin(self.through_hub(ask)).await,
                ("resources/subscribe", Some(session), _) => self.subscribe(&ask.request, session).await,
                ("resources/unsubscribe", Some(session), _) => self.unsubscribe(&ask.request, session),
                (_, _, Ok(profile)) => match self.screen(&ask, &profile) {
                    Some(outcome) => outcome,
                    None => return self.forward(Rc::clone(&self.bridge), ask, &profile),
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
                    session.cancelled.replace(Some(id.clone()));
                    for bridge in behind(self.proxy, &self.bridge) {
                        bridge.board().cancel(session, Some(id), Instant::now());
                    }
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
                self.bridge.board().notify(&ask, Instant::now());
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
        match is_opening {
            true => self.bridge.first_profile(self.bridge.robot().start_timeout).await,
            false => self.bridge.profile_soon().await,
        }
    }

    /// Answers a request for the robot, if the robot need not or must not.
    fn screen(&self, Ask { request, client, tool, .. }: &Ask, profile: &Profile) -> Option<Outcome> {
        let method = request.method.as_str();
        if tool.is_none() && method.trim().eq_ignore_ascii_case("tools/call") {
            return Some(self.no_such_method(request));
        } else if method.starts_with("tasks/") {
            if client.session.is_some() || profile.revision.is_old() {
                return Some(self.no_such_method(request));
            } else if !self
                .bridge
                .board()
                .may_see_task(&request.params.text("taskId").unwrap_or_default(), &client.caller.name)
            {
                return Some(Outcome::error(code::INVALID_PARAMS, "there is no such task"));
            }
        } else if let Some(list) = List::asked_by(method)
            && let Some(items) = profile.list(list)
            && request.params.get("cursor").is_none_or(Json::is_null)
            && !self.bridge.board().is_open()
        {
            return Some(Outcome::Result(Object::default().with(list.key(), items.clone())));
        }
        None
    }

    fn forward(&self, bridge: Rc<Bridge>, ask: Ask, profile: &Profile) -> Result<Parts, Rejection> {
        let listed =
            ask.tool.as_ref().filter(|_| ask.client.session.is_none()).and_then(|tool| profile.tool(tool));
        listed.map(|tool| era::check_arguments(&ask.request, tool, self.headers)).transpose()?;
        Ok(match ask.tool.as_deref() {
            Some(fleet_call::NAME) if bridge.name == FLEET => fleet_call::run(self.proxy, bridge, ask),
            _ => exchange::forward(bridge, ask, profile),
        })
    }

    async fn through_hub(&self, mut ask: Ask) -> Result<Parts, Rejection> {
        let (hub, caller) = (&self.bridge, &self.client.caller);
        let outcome = match &ask.tool {
            Some(name) => match hub::resolve(self.proxy, caller, name).await {
                Ok(Ok(Offer { bridge, tool, .. })) => {
                    ask.request.params.set("name", Json::of(&tool.name));
                    ask.tool = Some(tool.name);
                    return match bridge.profile_soon().await {
                        Ok(profile) => self.forward(bridge, ask, &profile),
                        Err(failure) => Ok(exchange::refuse(&bridge, &ask, &failure)),
                    };
                }
                Ok(Err(unknown)) => {
                    hub.board().record_refusal(&ask, &Failure::refused(&unknown));
                    Outcome::error(code::INVALID_PARAMS, unknown)
                }
                Err(failure) => return Ok(exchange::refuse(hub, &ask, &failure)),
            },
            None if ask.request.method == "tools/list" => {
                Outcome::Result(Offers::all(self.proxy, caller).await.listed())
            }
            None => self.no_such_method(&ask.request),
        };
        Ok(exchange::answer(hub, &ask, outcome))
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

/// The bridges that may have calls of a session of this one.
pub fn behind(proxy: &Proxy, bridge: &Rc<Bridge>) -> Vec<Rc<Bridge>> {
    if is_own(&bridge.name) { proxy.bridges() } else { vec![Rc::clone(bridge)] }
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
