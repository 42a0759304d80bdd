//! Every method other than a tool call. Fleet answers those that are about the connection, which clients
//! do not share with the robot; the others take the path of a call.

use std::collections::BTreeSet;
use std::rc::Rc;

use fleet_credentials::Caller;
use fleet_ipc::command::State;
use fleet_mcp::endpoint::{COMBINED, is_own};
use fleet_mcp::wire::{Json, Object, Outcome, Request, Response};
use fleet_mcp::{Failure, Revision, code, key};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::json;

use super::{CallPath, Event, Events, Incoming, Restriction, refuse, reply, send};
use crate::bridge::combined::Offers;
use crate::bridge::{Bridge, Client, Level, Session};
use crate::wire::{List, Profile};

/// The most resources that one session, or one listen, may subscribe to.
const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_URI: usize = 2048;

/// Refuses a notification whose method needs an id. A robot written by hand might run it as a request,
/// bypassing the gate.
pub struct NeedsId;

/// Gives the response, and the id of the new session.
pub async fn initialize(endpoint: &Bridge, client: &Client, request: &Request) -> (Response, Option<String>) {
    let asked = request.params.text("protocolVersion").and_then(|name| Revision::named(&name));
    let revision = asked.filter(|asked| asked.has_sessions()).unwrap_or(Revision::NEWEST_WITH_HANDSHAKE);
    let opened = profile_for(endpoint, request).await.and_then(|profile| {
        let id = endpoint.sessions.borrow().issue(&client.caller.id, revision, &request.params);
        let result = description(&profile, revision).with("protocolVersion", Json::of(revision.as_str()));
        let id = id.map_err(|error| Failure::not_sent(error.to_string()))?;
        Ok((Outcome::Result(result.with("serverInfo", profile.server_info.clone())), Some(id)))
    });
    let (outcome, id) = opened.unwrap_or_else(|failure| (Outcome::failed(&failure, &request.method), None));
    (Response::new(request.id.clone().unwrap_or(Json::NULL), outcome), id)
}

pub fn end_session(path: &CallPath, endpoint: &Rc<Bridge>, session: &Rc<Session>) {
    behind(path, endpoint).iter().for_each(|bridge| bridge.cancel(session, None));
    endpoint.end_session(session);
}

/// Takes a client's answer to a robot's question.
pub fn answer_robot(path: &CallPath, endpoint: &Rc<Bridge>, session: &Rc<Session>, response: &Response) {
    for bridge in behind(path, endpoint) {
        bridge.answer(session, response.clone());
    }
}

pub fn notify(path: &CallPath, endpoint: &Rc<Bridge>, mut incoming: Incoming) -> Result<(), NeedsId> {
    let method = incoming.request.method.to_ascii_lowercase();
    let areas = ["tools/", "resources/", "prompts/", "logging/", "tasks/", fleet_mcp::STOP_METHOD];
    match (method.as_str(), &incoming.client.session) {
        ("notifications/cancelled", Some(session)) => {
            if let Some(id) = incoming.request.params.get("requestId") {
                session.note_cancelled(id);
                behind(path, endpoint).iter().for_each(|it| it.cancel(session, Some(id)));
            }
        }
        // These are about a connection that the client does not have to the robot.
        ("notifications/cancelled" | "notifications/initialized" | "initialized", _) => {}
        ("notifications/progress" | "notifications/roots/list_changed", _) => {}
        _ if method == "initialize" || areas.iter().any(|area| method.starts_with(area)) => {
            return Err(NeedsId);
        }
        _ => {
            incoming.request.id = None;
            incoming.restrict_if_stale();
            let admitted = match incoming.restriction.clone() {
                Some(Restriction::StopsOnly(failure)) => {
                    Err(failure.unwrap_or(Failure::not_sent("only stops may pass now")))
                }
                _ => super::admit(
                    endpoint,
                    endpoint.profile().as_deref(),
                    crate::policy::Class::Action,
                    &incoming,
                ),
            };
            let request = incoming.classified_as(None, crate::policy::Class::Action);
            match admitted {
                Ok(()) => endpoint.notify(&request),
                Err(failure) => endpoint.record_refusal(&request, &failure),
            }
        }
    }
    Ok(())
}

pub(super) fn request(path: &Rc<CallPath>, endpoint: &Rc<Bridge>, incoming: Incoming) -> Events {
    let (path, endpoint) = (Rc::clone(path), Rc::clone(endpoint));
    let mut answered = async move { answer(&path, &endpoint, incoming).await }.boxed_local();
    // Begun at once, so that the request is with its robot before the next message can cancel it.
    (&mut answered).now_or_never().unwrap_or_else(|| answered.flatten_stream().boxed_local())
}

async fn answer(path: &Rc<CallPath>, endpoint: &Rc<Bridge>, incoming: Incoming) -> Events {
    let Incoming { request, client, .. } = &incoming;
    if let Err(failure) = judge_resources(request, &client.caller) {
        return refuse(endpoint, incoming, &failure);
    }
    let outcome = match (request.method.as_str(), &client.session) {
        ("ping", Some(_)) => Outcome::empty(),
        ("initialize", Some(_)) => {
            Outcome::error(code::INVALID_REQUEST, "initialize cannot be in a batch; send it alone")
        }
        ("logging/setLevel", Some(session)) => set_level(endpoint, request, session),
        (
            "initialize" | "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
            None,
        )
        | ("server/discover" | "subscriptions/listen", Some(_)) => no_such_method(&incoming),
        (method, session) => match (method, session, profile_for(endpoint, request).await) {
            (_, _, Err(failure)) => return refuse(endpoint, incoming, &failure),
            ("server/discover", _, Ok(profile)) => {
                let versions = Json::of(&Revision::NEWEST_FIRST.map(Revision::as_str));
                Outcome::Result(description(&profile, Revision::NEWEST).with("supportedVersions", versions))
            }
            ("subscriptions/listen", _, Ok(profile)) => match listen(endpoint, &incoming, &profile).await {
                Ok(events) => return events,
                Err(refusal) => refusal,
            },
            ("tools/call", ..) => {
                Outcome::error(code::INVALID_PARAMS, "params.name is missing; name a tool from tools/list")
            }
            ("tools/list", ..) if endpoint.name == COMBINED => {
                Outcome::Result(Offers::all(&path.robots, &client.caller).await.listed().await)
            }
            _ if endpoint.name == COMBINED => no_such_method(&incoming),
            ("resources/subscribe", Some(session), _) => subscribe(endpoint, request, session).await,
            ("resources/unsubscribe", Some(session), _) => unsubscribe(endpoint, request, session),
            (_, _, Ok(profile)) => match answer_for_robot(endpoint, &incoming, &profile) {
                Some(outcome) => outcome,
                None => return send(path, endpoint, None, incoming),
            },
        },
    };
    reply::own(endpoint, &incoming.into_unclassified(), outcome)
}

/// Applies the key's `--resources` and its hours to a request that reads or follows a resource.
fn judge_resources(request: &Request, caller: &Caller) -> Result<(), Failure> {
    if !["resources/read", "resources/subscribe"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(request.method.trim()))
    {
        return Ok(());
    }
    caller.check_time()?;
    let refusal =
        || Failure::denied("this resource is not among those of your key; resources/list shows which are");
    caller.has_resource(&request.params.text("uri").unwrap_or_default()).then_some(()).ok_or_else(refusal)
}

async fn profile_for(endpoint: &Bridge, request: &Request) -> Result<Rc<Profile>, Failure> {
    // A handshake moves nothing, and few clients try it twice, so it waits out a first start.
    match matches!(request.method.as_str(), "initialize" | "server/discover")
        && endpoint.state() == State::Starting
    {
        true => endpoint.first_profile(endpoint.robot().start_timeout).await,
        false => endpoint.profile_soon().await,
    }
}

/// Answers in the robot's place, if the request need not or must not reach it.
fn answer_for_robot(bridge: &Bridge, incoming: &Incoming, profile: &Profile) -> Option<Outcome> {
    let Incoming { request, client, .. } = incoming;
    let method = request.method.as_str();
    if method.trim().eq_ignore_ascii_case("tools/call") {
        return Some(no_such_method(incoming));
    } else if method.starts_with("tasks/") {
        let task = request.params.text("taskId").unwrap_or_default();
        if client.session.is_some() || profile.revision.has_sessions() {
            return Some(no_such_method(incoming));
        } else if !bridge.may_see_task(&task, &client.caller.id) {
            return Some(Outcome::error(code::INVALID_PARAMS, "there is no such task"));
        }
    } else if method == List::Tools.method() && !profile.faults.is_empty() {
        let mended: Vec<_> = profile.tools().iter().map(|tool| &tool.definition).collect();
        return Some(Outcome::Result(Object::default().with("tools", Json::of(&mended))));
    } else if let Some(list) = List::asked_by(method)
        && let Some(items) = profile.list(list)
        && request.params.get("cursor").is_none_or(Json::is_null)
        // `fleet call` lists the tools first, and its stop must not wait for a slow link.
        && (!bridge.is_open() || (bridge.is_far() && list == List::Tools))
    {
        return Some(Outcome::Result(Object::default().with(list.key(), items.clone())));
    }
    None
}

fn no_such_method(Incoming { request, client, .. }: &Incoming) -> Outcome {
    let why =
        format!("there is no method {:.100} here in MCP {}", request.method, client.revision().as_str());
    Outcome::error(code::METHOD_NOT_FOUND, why)
}

fn set_level(bridge: &Bridge, request: &Request, session: &Session) -> Outcome {
    let Some(level) = request.params.get("level").and_then(Json::read::<Level>) else {
        return Outcome::error(
            code::INVALID_PARAMS,
            "params.level must be a log level, from debug to emergency",
        );
    };
    bridge.choose(session, |choices| choices.level = Some(level));
    Outcome::empty()
}

async fn subscribe(bridge: &Bridge, request: &Request, session: &Session) -> Outcome {
    let Some(uri) = request.params.text("uri") else {
        return Outcome::error(code::INVALID_PARAMS, "params.uri is missing; name a resource");
    };
    if uri.len() > MAX_URI || session.choices.borrow().subscriptions.len() >= MAX_SUBSCRIPTIONS {
        return too_many_subscriptions();
    }
    bridge.choose(session, |choices| choices.subscriptions.insert(uri.to_string()));
    match bridge.update_subscriptions().await.remove(&*uri) {
        Some(refusal) => {
            unsubscribe(bridge, request, session);
            refusal
        }
        None => Outcome::empty(),
    }
}

fn unsubscribe(bridge: &Bridge, request: &Request, session: &Session) -> Outcome {
    let uri = request.params.text("uri").unwrap_or_default();
    bridge.choose(session, |choices| choices.subscriptions.remove(&*uri));
    bridge.resync();
    Outcome::empty()
}

async fn listen(bridge: &Rc<Bridge>, incoming: &Incoming, profile: &Profile) -> Result<Events, Outcome> {
    let Incoming { request, client, .. } = incoming;
    if !client.streams {
        return Err(Outcome::error(
            code::INVALID_REQUEST,
            "a listen is a stream; send Accept: text/event-stream",
        ));
    }
    let filter = request.params.get("notifications").map(Json::tree).unwrap_or_default();
    let lists: Vec<_> = List::ANNOUNCED
        .into_iter()
        .filter(|list| filter[list.filter_key()] == true && profile.offers(*list))
        .collect();
    let mut uris: BTreeSet<String> =
        serde_json::from_value(filter["resourceSubscriptions"].clone()).unwrap_or_default();
    if request.has_many_values || uris.len() > MAX_SUBSCRIPTIONS || uris.iter().any(|uri| uri.len() > MAX_URI)
    {
        return Err(too_many_subscriptions());
    }
    uris.retain(|uri| {
        profile.offers(List::Resources)
            && client.caller.has_resource(uri)
            && client.caller.check_time().is_ok()
    });

    let mut granted: serde_json::Map<_, _> =
        lists.iter().map(|list| (list.filter_key(), true.into())).collect();
    let events = reply::of_listen(bridge, incoming.clone().into_unclassified(), lists, uris.clone());
    if !uris.is_empty() {
        let refused = bridge.update_subscriptions().await;
        uris.retain(|uri| !refused.contains_key(uri));
        granted.extend((!uris.is_empty()).then(|| ("resourceSubscriptions".to_owned(), json!(uris))));
    }
    let params = Object::of(&json!({"notifications": granted}));
    let mut acknowledgement = Request::new(None, "notifications/subscriptions/acknowledged", params);
    acknowledgement.meta.set(key::SUBSCRIPTION_ID, request.id.clone().unwrap_or(Json::NULL));
    Ok(stream::iter([Event::Interim(acknowledgement.encode().into())]).chain(events).boxed_local())
}

/// What `initialize` and `server/discover` both say.
fn description(profile: &Profile, client: Revision) -> Object {
    let mut result = Object::default().with("capabilities", Json::of(&profile.capabilities_for(client)));
    if let Some(instructions) = &profile.instructions {
        result.set("instructions", Json::of(instructions));
    }
    result
}

/// The bridges that may have calls of a session of this endpoint.
fn behind(path: &CallPath, endpoint: &Rc<Bridge>) -> Vec<Rc<Bridge>> {
    if is_own(&endpoint.name) { path.robots.endpoints() } else { vec![Rc::clone(endpoint)] }
}

fn too_many_subscriptions() -> Outcome {
    let why = format!(
        "a client may subscribe to {MAX_SUBSCRIPTIONS} resources, with URIs of up to {MAX_URI} bytes"
    );
    Outcome::error(code::INVALID_PARAMS, why)
}
