//! `fleet_get_overview`: each robot in a few words.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_config::Name;
use fleet_ipc::command::State;
use fleet_ipc::health::DeviceState;
use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio::time::timeout_at;

use crate::bridge::{Bridge, ClientRequest};
use crate::call::{CallPath, Incoming, places};

/// A state that could not be read for this long no longer says whether the device moves.
const MOTION_LIFETIME: Duration = Duration::from_secs(5);
/// The overview goes without places if the map takes longer.
const MAP_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn overview(path: &Rc<CallPath>, request: &ClientRequest) -> Value {
    let robots: Vec<_> =
        path.robots.reached_by(&request.client.caller).filter(|robot| robot.moves()).collect();
    let incoming = Incoming::new(request.message.clone(), request.client.clone(), request.asked);
    let deadline = tokio::time::Instant::now() + MAP_TIMEOUT;
    let maps = timeout_at(deadline, places::maps(path, &request.client.caller)).await.unwrap_or_default();
    let hosts: BTreeSet<_> = maps.iter().map(|map| map.server.host()).collect();
    let ask = async |host: Option<Name>| {
        let answer =
            places::ask(path, maps.iter().filter(|map| map.server.host() == host), &incoming, json!({}));
        let answer = timeout_at(deadline, answer).await.ok()?.ok()?;
        Some((host, answer))
    };
    let answers: BTreeMap<_, _> = join_all(hosts.into_iter().map(ask)).await.into_iter().flatten().collect();
    // A call of this computer's map has had the states read.
    if !answers.contains_key(&None) {
        join_all(robots.iter().map(|robot| robot.fresh_sample())).await;
    }
    // A host's map places only that host's robots.
    let place_of = |robot: &Bridge| {
        [None, robot.host()].iter().find_map(|host| place_in(&answers.get(host)?["robots"][&robot.name]))
    };
    json!({"robots": Value::from_iter(robots.iter().map(|robot| row(robot, place_of(robot))))})
}

fn place_in(located: &Value) -> Option<(String, Value)> {
    let keys = ["place", "estimated_place", "last_place", "recorded_place"];
    keys.into_iter().find(|key| located[key].is_string()).map(|key| (key.to_owned(), located[key].clone()))
}

/// What is not known is left out.
fn row(robot: &Bridge, place: Option<(String, Value)>) -> Map<String, Value> {
    let (status, sample) = (robot.status(), robot.sample());
    let state = sample.as_ref().map(|sample| sample.state.tree()).unwrap_or_default();
    let age = |time: SystemTime| time.elapsed().unwrap_or_default();
    let device = robot.latest_device_state();
    let is_current = status.state == State::Ready
        && device != DeviceState::Offline
        && sample.as_ref().is_some_and(|it| age(it.time) < MOTION_LIFETIME);
    let age = sample.map(|sample| age(sample.stamp().unwrap_or(sample.time)));
    let mut row = rmcp::model::object(json!({
        "name": robot.name,
        "state": (status.state != State::Ready).then_some(status.state),
        "device": device,
        "battery": state["battery"].as_f64().map(|percent| percent.round() as i64),
        "moving": state["moving"].as_bool().filter(|_| is_current),
        "age_seconds": age.map(|age| (age.as_secs_f64() * 10.0).round() / 10.0),
        "estop": status.is_latched,
    }));
    row.extend(place);
    row.retain(|_, value| !value.is_null());
    row.insert(
        "claimed_by".to_owned(),
        json!(status.claim.and_then(|lease| lease.at(Instant::now())).map(|claim| claim.holder)),
    );
    row
}
