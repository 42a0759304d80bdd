//! `fleet_go_to`, and questions to the map. Each step is a call of the caller's own, and passes the gate as one.

use std::rc::Rc;
use std::time::Instant;

use fleet_credentials::Caller;
use fleet_mcp::Failure;
use fleet_mcp::wire::{Json, Object, Outcome};
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{CallPath, Event, Events, Incoming, not_a_stop, reply, send};
use crate::bridge::mailbox::Mail;
use crate::bridge::{Bridge, Via};
use crate::policy::{Class, Gate};
use crate::wire::{Profile, Tool};

pub const GO_TO: &str = "fleet_go_to";

pub fn definition() -> rmcp::model::Tool {
    let (description, text) =
        ("Sends a robot to a place of the site map; returns on arrival.", json!({"type": "string"}));
    let schema = json!({"type": "object", "properties": {"robot": text, "place": text}, "required": ["robot", "place"]});
    rmcp::model::Tool::new(GO_TO, description, rmcp::model::object(schema))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Destination {
    pub robot: String,
    place: String,
}

impl Destination {
    pub fn read(arguments: Option<&Json>) -> Result<Self, Failure> {
        let read = arguments.filter(|it| it.as_bytes().len() <= super::MAX_TOOL_NAME).and_then(Json::read);
        read.ok_or_else(|| Failure::denied(r#"write {"robot": "NAME", "place": "NAME"}, with nothing else"#))
    }
}

pub fn go_to(path: &Rc<CallPath>, fleet: &Rc<Bridge>, incoming: Incoming) -> Events {
    if incoming.is_stops_only() {
        return not_a_stop(fleet, incoming);
    }
    let (path, own, request) =
        (Rc::clone(path), Rc::clone(fleet), Rc::new(incoming.clone().into_unclassified()));
    let waiting = reply::Waiting::new(fleet, Rc::clone(&request));
    reply::of_task(fleet, Rc::clone(&request), true, async move |mailbox| {
        let sent = navigate(&path, &own, incoming).await;
        waiting.end();
        match sent {
            Ok(mut events) => {
                while let Some(event) = events.next().await {
                    match event {
                        Event::Interim(message) => {
                            _ = mailbox.offer(message.into(), path.robots.limits().max_queue)
                        }
                        Event::Response(response) => mailbox.post(Mail::Reply(response)),
                        Event::NotAStop => {}
                    }
                }
            }
            Err(failure) => {
                own.record_refusal(&request, &failure);
                mailbox.post(Mail::Failed(failure));
            }
        }
    })
}

async fn navigate(path: &Rc<CallPath>, fleet: &Bridge, incoming: Incoming) -> Result<Events, Failure> {
    // In a `fleet_call`, its turn may come long after it was asked for.
    let began = Instant::now();
    let Destination { robot, place } = Destination::read(incoming.request.params.get("arguments"))?;
    let (robot, profile, tool) = navigator(path, fleet, &incoming.client.caller, &robot).await?;
    let goal = goal(path, &robot, &profile.tools()[tool], &place, &incoming).await?;
    let tool = profile.tools()[tool].name.clone();
    let mut step = as_call_of(&tool, &goal, incoming);
    step.restrict_if_long_since(began);
    step.restrict_if_cancelled();
    Ok(send(path, &robot, Some(tool), step))
}

/// The robot that the caller wants to send somewhere, its profile, and the index of its tool for that.
pub(super) async fn navigator(
    path: &CallPath,
    fleet: &Bridge,
    caller: &Caller,
    name: &str,
) -> Result<(Rc<Bridge>, Rc<Profile>, usize), Failure> {
    let own = fleet.profile_soon().await?;
    Gate { name: &fleet.name, robot: &fleet.robot(), profile: &own, caller }
        .judge(Class::Action, Some(GO_TO))?;
    let robot = path.robots.find_for(caller, name.trim()).map_err(Failure::denied)?;
    let profile = robot.profile_soon().await?;
    let tool = profile.tools().iter().position(|tool| tool.navigates_in.is_some()).ok_or_else(|| {
        Failure::denied(format!(
            "{name} cannot go to a place, as it declares no way to navigate; move it with its own tools"
        ))
    })?;
    Ok((robot, profile, tool))
}

/// The arguments with which `tool` takes the robot to the place.
pub(super) async fn goal(
    path: &Rc<CallPath>,
    robot: &Bridge,
    tool: &Tool,
    place: &str,
    incoming: &Incoming,
) -> Result<Value, Failure> {
    let (name, frame) = (&robot.name, tool.navigates_in.as_deref().unwrap_or_default());
    let maps = maps(path, &incoming.client.caller).await;
    // A host's map steers only that host's robots.
    let maps = maps.iter().filter(|map| !map.server.is_far() || map.server.host() == robot.host());
    let found = ask(path, maps, incoming, json!({"place": place, "robot": robot.name})).await?;
    let (pose, state) =
        (&found["pose"], robot.fresh_sample().await.map(|sample| sample.state.tree()).unwrap_or_default());
    if pose["frame"] != frame {
        return Err(Failure::denied(format!(
            "{place:?} is in the frame {}, and {name} navigates in {frame:?}",
            pose["frame"]
        )));
    } else if let Some(own) = state["pose"]["frame"].as_str().filter(|own| *own != frame) {
        let why = format!(
            "{place:?} is in the frame {frame:?}, and {name} knows its pose only in {own:?}; localise it"
        );
        return Err(Failure::denied(why));
    }
    // Where the place has no heading and the tool needs one, the robot keeps its own.
    let needs_yaw = tool.definition.tree()["inputSchema"]["required"]
        .as_array()
        .is_some_and(|it| it.contains(&json!("yaw_deg")));
    let yaw =
        pose["yaw_deg"].as_f64().or(needs_yaw.then(|| state["pose"]["yaw_deg"].as_f64().unwrap_or(0.0)));
    let mut goal = json!({"x_m": pose["x_m"], "y_m": pose["y_m"]});
    yaw.into_iter().for_each(|yaw| goal["yaw_deg"] = json!(yaw));
    Ok(goal)
}

/// A server that declares a `places_tool`.
pub struct Map {
    pub server: Rc<Bridge>,
    tool: String,
}

/// The maps that the caller reaches, with this computer's first.
pub async fn maps(path: &CallPath, caller: &Caller) -> Vec<Map> {
    let as_map = |server: &Rc<Bridge>| {
        let tool = server.profile()?.declaration().0["places_tool"].as_str()?.to_owned();
        Some(Map { server: Rc::clone(server), tool })
    };
    let mut servers: Vec<_> = path.robots.reached_by(caller).collect();
    servers.sort_by_key(|server| server.is_far());
    if servers.iter().all(|server| server.is_far() || as_map(server).is_none()) {
        join_all(servers.iter().map(|server| server.profile_soon())).await;
    }
    servers.iter().filter_map(as_map).collect()
}

/// Calls the `places_tool` of each map, until one answers.
pub async fn ask(
    path: &Rc<CallPath>,
    maps: impl IntoIterator<Item = &Map>,
    incoming: &Incoming,
    arguments: Value,
) -> Result<Value, Failure> {
    let mut refusals = Vec::new();
    for Map { server, tool } in maps {
        let mut events =
            send(path, server, Some(tool.clone()), as_call_of(tool, &arguments, incoming.clone()));
        while let Some(event) = events.next().await {
            let Event::Response(response) = event else { continue };
            let result = response.outcome.to_json().tree();
            match &response.outcome {
                outcome @ Outcome::Result(_) if !outcome.is_error() => {
                    return Ok(result["structuredContent"].clone());
                }
                outcome => {
                    let own_words = result["structuredContent"]["message"].as_str().map(String::from);
                    let text = own_words.or(outcome.complaint()).unwrap_or_default();
                    refusals.push(match Failure::of_text(&text) {
                        // Whatever became of the question, no robot has been sent.
                        Some(Failure { why, cause, .. }) => {
                            Failure::not_sent(format!("the map could not be asked: {why}")).caused_by(cause)
                        }
                        None => Failure::denied(text.trim_end_matches('.')),
                    });
                }
            }
        }
    }
    let no_map = "you reach no site map; a person can add site-mcp to fleet.yaml, or to your key's robots";
    Err(refusals.into_iter().next().unwrap_or_else(|| Failure::denied(no_map)))
}

fn as_call_of(tool: &str, arguments: &Value, incoming: Incoming) -> Incoming {
    let mut step = Incoming { via: Via::Batch, param_headers: None, ..incoming };
    step.request.params =
        Object::default().with("name", Json::of(tool)).with("arguments", Json::of(arguments));
    step
}
