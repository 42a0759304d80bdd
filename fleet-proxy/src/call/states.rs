//! Gives a call the states of its caller's robots, for a server such as the map that asks for them.

use std::rc::Rc;
use std::time::Duration;

use fleet_mcp::key;
use fleet_mcp::wire::{Json, Object};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};

use super::{CallPath, Events, reply};
use crate::bridge::{Bridge, ClientRequest};

/// How often newer states are sent on while the call is open.
const PUSH_INTERVAL: Duration = Duration::from_millis(500);

pub fn send(path: &CallPath, server: &Rc<Bridge>, mut request: ClientRequest) -> Events {
    let robots = robots_for(path, server, &mut request);
    // A far server gets its states on its host, so that no other computer's robots are shown to that.
    if server.is_far() {
        request.states = Some(Json::of(&Vec::from_iter(robots.iter().map(|robot| &robot.name))));
        let request = Rc::new(request);
        let (ticket, mailbox) = server.submit(Rc::clone(&request));
        return reply::of_call(server, request, ticket, mailbox);
    }
    let (server, waiting) = (Rc::clone(server), reply::Waiting::new(server, Rc::new(request.clone())));
    let events = async move {
        join_all(robots.iter().map(|robot| robot.fresh_sample())).await;
        waiting.end();
        request.states = Some(states_of(&robots));
        let request = Rc::new(request);
        let (ticket, mailbox) = server.submit(Rc::clone(&request));
        reply::of_call(&server, request, ticket, mailbox).take_until(keep_pushing(server, robots))
    };
    events.flatten_stream().boxed_local()
}

/// A hub names the robots that its caller reaches.
fn robots_for(path: &CallPath, server: &Bridge, request: &mut ClientRequest) -> Vec<Rc<Bridge>> {
    let (caller, host) = (&request.client.caller, server.host());
    let named: Option<Vec<String>> = caller
        .from_hub
        .as_ref()
        .map(|_| request.message.meta.take(key::STATES).and_then(|it| it.read()).unwrap_or_default());
    let is_shown = |robot: &Rc<Bridge>| {
        robot.moves()
            && (host.is_none() || robot.host() == host)
            && named.as_ref().is_none_or(|it| it.contains(&robot.name))
    };
    path.robots.reached_by(caller).filter(is_shown).collect()
}

async fn keep_pushing(server: Rc<Bridge>, robots: Vec<Rc<Bridge>>) {
    tokio::time::sleep(PUSH_INTERVAL).await;
    let _watched: Vec<_> = robots.iter().map(Bridge::watch).collect();
    loop {
        server.push_states(states_of(&robots)).await;
        tokio::time::sleep(PUSH_INTERVAL).await;
    }
}

fn states_of(robots: &[Rc<Bridge>]) -> Json {
    let mut states = Object::default();
    for (robot, sample) in robots.iter().filter_map(|robot| Some((robot, robot.sample()?))) {
        let read_ms = Json::of(&fleet_os::time::unix_millis(sample.time));
        states.set(
            robot.name.clone(),
            Object::default().with("state", sample.state.clone()).with("read_ms", read_ms).to_json(),
        );
    }
    states.to_json()
}
