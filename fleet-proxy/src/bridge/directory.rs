//! The fleet as a whole, as `GET /`, `GET /fleet` and `fleet_list_robots` show it to one caller.

use std::time::Instant;

use fleet_credentials::Caller;
use fleet_ipc::command::State;
use fleet_ipc::health::DeviceStatus;
use fleet_mcp::topic::{Peer, PeerKind};
use serde_json::{Map, Value, json};

use super::{Bridge, Robots};
use crate::policy::Gate;
use crate::wire;

const FLEET_ENDPOINT: &str = "/fleet/mcp";

/// A caller without a credential learns only where to bring one. Existing clients read `stripe_webhook`.
pub fn index(robots: &Robots, caller: Option<&Caller>) -> Value {
    let entry =
        |bridge: &Bridge, caller| json!({"mcp_endpoint": endpoint(bridge), "tools": tools(bridge, caller)});
    let named: Map<String, Value> = caller
        .into_iter()
        .flat_map(|caller| {
            robots.reached_by(caller).map(move |bridge| (bridge.name.clone(), entry(&bridge, caller)))
        })
        .collect();
    json!({"service": "Robot Fleet Gateway", "robots": named, "fleet_endpoint": FLEET_ENDPOINT, "stripe_webhook": null})
}

pub fn robots(robots: &Robots, caller: &Caller) -> Value {
    let named: Vec<Value> = robots.reached_by(caller).map(|bridge| robot(&bridge, caller)).collect();
    json!({"count": named.len(), "robots": named, "fleet_endpoint": FLEET_ENDPOINT})
}

pub fn robot(bridge: &Bridge, caller: &Caller) -> Value {
    let (profile, robot) = (bridge.profile(), bridge.robot());
    let is_latched = bridge.dispatcher().needs_resume();
    let estops = bridge.dispatcher().estops;
    let claim = bridge.dispatcher().claim.at(Instant::now()).map(|claim| claim.status());
    let is_down = matches!(bridge.state(), State::Stopped | State::Failed | State::Backoff);
    let DeviceStatus { device, device_age_seconds, battery } = bridge.device_status();
    json!({
        "name": bridge.name,
        "state": bridge.state(),
        "host": robot.far.as_ref().map(|far| &far.host),
        "uptime_seconds": if is_down { Some(0) } else { bridge.started.get().map(|started| started.elapsed().as_secs()) },
        "device": device,
        "device_age_seconds": device_age_seconds,
        "battery": battery,
        "restarts": bridge.restarts.get(),
        "estop": is_latched,
        "estop_count": estops,
        "moves": bridge.moves(),
        "estop_report": bridge.halted.borrow().as_ref().map(fleet_ipc::command::HaltResult::to_json),
        "claim": claim,
        "mcp_endpoint": endpoint(bridge),
        "simulated": profile.as_ref().is_some_and(|profile| profile.is_simulated()),
        "metadata": wire::metadata(profile.as_deref(), &robot.metadata),
        "tools": tools(bridge, caller),
    })
}

/// The robot as a peer in topics.
pub fn peer(bridge: &Bridge) -> Peer {
    let metadata = wire::metadata(bridge.profile().as_deref(), &bridge.robot().metadata);
    let name = metadata["name"].as_str().filter(|name| !name.is_empty()).unwrap_or(&bridge.name);
    Peer::new(&bridge.name, &format!("{name:.100}"), PeerKind::Robot)
}

fn endpoint(bridge: &Bridge) -> String {
    format!("/{}/mcp", bridge.name)
}

pub fn tools(bridge: &Bridge, caller: &Caller) -> Vec<String> {
    let Some(profile) = bridge.profile() else { return Vec::new() };
    let gate = Gate { name: &bridge.name, robot: &bridge.robot(), profile: &profile, caller };
    profile.tools().iter().map(|tool| tool.name.clone()).filter(|name| gate.shows(name)).collect()
}
