//! `leases` and `calls` are models for the checker `stateright`, which tries every order of events up to a depth.
//! `FLEET_MODEL_DEPTH` adds to that depth; use it with `--release`.

mod calls;
mod channel;
mod leases;
mod releases;
mod twins;

use std::fmt::Debug;
use std::hash::Hash;
use std::time::Duration;

use fleet_ipc::hosts::Stops;
use fleet_os::time::Uptime;
use stateright::{Checker, Model};

use super::{Host, Hub};

const LEASE: Duration = Duration::from_secs(2);

/// The two clocks at one true time, which is counted in seconds. They are a day apart.
fn host_clock(now: u64) -> Uptime {
    Uptime(0) + Duration::from_secs(10 + now)
}

fn hub_clock(now: u64) -> Uptime {
    host_clock(now + 86_400)
}

/// One beat and its answer, with no delay.
fn exchange(host: &mut Host, hub: &mut Hub, stops: &Stops, now: u64) -> super::Grant {
    let beat = host.beat(host_clock(now));
    let sender = hub.on_beat(&beat, hub_clock(now));
    let grant = hub.grant(Some((beat.mark, sender)), stops, hub_clock(now));
    host.on_grant(&grant, host_clock(now));
    grant
}

fn connected(stops: &Stops) -> (Host, Hub) {
    let (mut host, mut hub) = (Host::new(1, 100), Hub::new(200, LEASE, hub_clock(0)));
    (0..2).for_each(|_| drop(exchange(&mut host, &mut hub, stops, 0)));
    assert!(host.lease().is_some());
    (host, hub)
}

fn check<M>(model: M, depth: usize) -> impl Checker<M>
where
    M: Model<State: Hash + Debug + Clone + PartialEq + Send + Sync, Action: Debug + Clone + PartialEq>
        + Send
        + Sync
        + 'static,
{
    let depth = depth + std::env::var("FLEET_MODEL_DEPTH").map_or(0, |more| more.parse().unwrap());
    // The checker counts the first state, and does not judge those of the last level.
    let checker = model.checker().target_max_depth(depth + 2).spawn_bfs().join();
    println!("{} states, in all orders of up to {depth} events", checker.unique_state_count());
    checker
}

/// The network: whatever was once sent may arrive at any time, any number of times, or never.
fn send<T: PartialEq>(network: &mut Vec<T>, message: T) {
    if !network.contains(&message) {
        network.push(message);
    }
}
