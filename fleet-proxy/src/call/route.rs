//! Finds the robot of a tool call, and waits for one that has yet to say what its tools are.

use std::rc::Rc;

use fleet_mcp::endpoint::{COMBINED, FLEET, is_own};
use fleet_mcp::wire::{Json, Outcome, Response};
use fleet_mcp::{Failure, code};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;

use super::{CallPath, Event, Events, Incoming, batch, caller_left, estop, refuse, reply, send};
use crate::bridge::Bridge;
use crate::bridge::combined::{self, Resolved};
use crate::wire::{Profile, combined_name};

pub fn tool_call(path: &Rc<CallPath>, endpoint: &Rc<Bridge>, tool: String, incoming: Incoming) -> Events {
    let may_wait = Rc::strong_count(&path.waiting_calls) <= path.robots.limits().max_open_calls;
    route(path, endpoint, tool, incoming, may_wait)
}

/// Whether the tool is `fleet_estop`, `fleet_call` or `fleet_cancel_mission`, which the call path serves without
/// waiting for a profile.
pub fn is_built_in(endpoint: &Bridge, tool: &str) -> bool {
    is_own(&endpoint.name) && [estop::NAME, batch::NAME, super::mission::CANCEL].contains(&tool)
}

fn route(
    path: &Rc<CallPath>,
    endpoint: &Rc<Bridge>,
    tool: String,
    mut incoming: Incoming,
    may_wait: bool,
) -> Events {
    if is_built_in(endpoint, &tool) {
        return send(
            path,
            &path.robots.get(FLEET).unwrap_or_else(|| Rc::clone(endpoint)),
            Some(tool),
            incoming,
        );
    } else if endpoint.name != COMBINED {
        return match may_wait && endpoint.profile().is_none() {
            true => after_start(path, endpoint, vec![Rc::clone(endpoint)], tool, incoming),
            false => send(path, endpoint, Some(tool), incoming),
        };
    }
    let (bridge, own_name) = match combined::resolve(&path.robots, &incoming.client.caller, &tool) {
        Resolved::Tool(bridge, own_name) => (bridge, own_name),
        Resolved::Starting(first, others) if may_wait => {
            return after_start(path, endpoint, [first].into_iter().chain(others).collect(), tool, incoming);
        }
        Resolved::Starting(first, _) => {
            let stop = first.robot().stop_tool.as_ref().map(|stop| stop.name.clone());
            let rest = tool.strip_prefix(&format!("{}_", first.name)).unwrap_or(&tool).to_owned();
            let own_name = stop.filter(|stop| combined_name(&first.name, stop) == tool).unwrap_or(rest);
            (first, own_name)
        }
        Resolved::Unknown(why) if !incoming.is_stops_only() => {
            let request = incoming.into_unclassified();
            endpoint.record_refusal(&request, &Failure::denied(&why));
            return reply::own(endpoint, &request, Outcome::error(code::INVALID_PARAMS, why));
        }
        Resolved::Unknown(why) | Resolved::Ambiguous(why) => {
            return refuse(endpoint, incoming, &Failure::denied(why));
        }
    };
    incoming.request.params.set("name", Json::of(&own_name));
    let is_renamed = own_name != tool;
    let events = send(path, &bridge, Some(own_name), incoming);
    match bridge.profile().filter(|profile| is_renamed && profile.has_declaration()) {
        Some(profile) => {
            events.map(move |event| with_combined_names(event, &bridge.name, &profile)).boxed_local()
        }
        None => events,
    }
}

/// A kit robot's refusal may advise another of its tools, which the caller knows only by its name at `/mcp`.
fn with_combined_names(mut event: Event, robot: &str, profile: &Profile) -> Event {
    if let Event::Response(Response { outcome: Outcome::Result(result), .. }) = &mut event
        && result.get("isError").is_some_and(Json::is_true)
    {
        for key in ["content", "structuredContent"] {
            let Some(json) = result.get(key).map(Json::to_string) else { continue };
            // A name at `/mcp` needs no escape, so the JSON stays valid.
            let renamed = profile.rename_tools_in(&json, |tool| Some(profile.combined_name(robot, tool)));
            result.set(key, Json::encoded(renamed.into_owned().into()));
        }
    }
    event
}

/// Routes a call once `starting` have their profiles. Until then nobody can tell whether it is a stop, so the
/// wait is a task that goes on if the caller leaves.
fn after_start(
    path: &Rc<CallPath>,
    endpoint: &Rc<Bridge>,
    starting: Vec<Rc<Bridge>>,
    tool: String,
    mut incoming: Incoming,
) -> Events {
    let (path, endpoint, (sender, events)) = (Rc::clone(path), Rc::clone(endpoint), oneshot::channel());
    let counted = Rc::clone(&path.waiting_calls);
    tokio::task::spawn_local(async move {
        join_all(starting.iter().map(|bridge| bridge.profile_soon())).await;
        drop(counted);
        incoming.restrict_if_cancelled();
        if sender.is_closed() {
            incoming.restrict(caller_left());
        }
        let _ = sender.send(route(&path, &endpoint, tool, incoming, false));
    });
    events.map(|events| stream::iter(events).flatten()).flatten_stream().boxed_local()
}
