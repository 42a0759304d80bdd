//! The lease and the latch, while messages are lost, late, repeated or out of order, and either side restarts.

use std::collections::BTreeMap;

use fleet_ipc::hosts::{Estop, Handled, Selection, Stops};
use stateright::{Checker, Model, Property};

use super::{LEASE, check, connected, exchange, host_clock, hub_clock, send};
use crate::protocol::{Beat, Grant, Host, Hub, Sender};

const MAX_TIME: u64 = 3;
const MAX_RESTARTS: u64 = 2;
const MAX_COMMANDS: u64 = 3;

#[derive(Debug, Clone, PartialEq, Hash)]
struct World {
    now: u64,
    restarts: u64,
    host: Host,
    latched: Selection,
    handled: Handled,
    hub: Hub,
    stops: Stops,
    beats: Vec<(Beat, Handled)>,
    /// Each with the number of the hub's last command.
    grants: Vec<(Grant, u64)>,
    truth: Truth,
}

/// What neither side knows. The hub's e-stops and resumes are numbered together.
#[derive(Debug, Clone, Default, PartialEq, Hash)]
struct Truth {
    commands: u64,
    last_resume: u64,
    /// The hub's last e-stop, and when it has been latched since.
    last_estop: u64,
    latched_since: Option<u64>,
    /// The last command whose latch the host has taken, and the last e-stop that it has carried out.
    learnt: u64,
    carried_out: u64,
    /// The sessions that have had each channel.
    channels: BTreeMap<u64, (u64, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Tick,
    Beat,
    DeliverBeat(usize),
    DeliverGrant(usize),
    Estop,
    Resume,
    RestartHostRelay,
    RestartHost,
    RestartHubRelay,
    RestartHub,
}

/// A flaw shows that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    LiftsOnAnyGrant,
    TrustsAnyEcho,
}

struct Leases(Flaw);

impl World {
    fn new((host, hub): (Host, Hub), stops: Stops) -> Self {
        let (latched, handled, beats, grants, truth) = Default::default();
        Self { now: 0, restarts: 0, host, latched, handled, hub, stops, beats, grants, truth }
    }

    fn push(&mut self) {
        let grant = self.hub.grant(None, &self.stops, hub_clock(self.now));
        send(&mut self.grants, (grant, self.truth.commands));
    }

    fn deliver_grant(&mut self, index: usize, flaw: Flaw) {
        let (mut grant, command) = self.grants[index].clone();
        if flaw == Flaw::TrustsAnyEcho {
            grant.echo.iter_mut().for_each(|echo| echo.at = host_clock(self.now));
        }
        let heard = self.host.on_grant(&grant, host_clock(self.now));
        let may_lift = heard.may_lift || flaw == Flaw::LiftsOnAnyGrant;
        for estop in heard.stops.apply(may_lift, &mut self.latched, &mut self.handled) {
            self.truth.carried_out = self.truth.carried_out.max(estop.number);
        }
        if heard.stops.latched.all {
            self.truth.learnt = self.truth.learnt.max(command);
        }
        if let Some((channel, lease)) = self.host.channel().zip(self.host.lease()) {
            self.truth.channels.entry(channel).or_insert((lease.session, lease.session)).1 = lease.session;
        }
    }

    fn is_leased(&self) -> bool {
        self.host.lease().is_some_and(|lease| host_clock(self.now) < lease.until)
    }

    fn apply(&mut self, event: Event, flaw: Flaw) {
        let is_restart = !matches!(event, Event::Tick | Event::Beat | Event::Estop | Event::Resume)
            && !matches!(event, Event::DeliverBeat(_) | Event::DeliverGrant(_));
        self.restarts += u64::from(is_restart);
        let (now, unique) = (self.now, 1000 * self.restarts);
        match event {
            Event::Tick => self.now += 1,
            Event::Beat => {
                self.host.expire(host_clock(now));
                send(&mut self.beats, (self.host.beat(host_clock(now)), self.handled));
            }
            Event::DeliverBeat(index) => {
                let (beat, handled) = &self.beats[index];
                let sender = self.hub.on_beat(beat, hub_clock(now));
                if sender == Sender::Peer {
                    self.stops.acknowledge(*handled);
                }
                let grant = self.hub.grant(Some((beat.mark, sender)), &self.stops, hub_clock(now));
                send(&mut self.grants, (grant, self.truth.commands));
            }
            Event::DeliverGrant(index) => self.deliver_grant(index, flaw),
            Event::Estop => {
                self.truth.commands += 1;
                self.truth.last_estop = self.truth.commands;
                self.truth.latched_since.get_or_insert(now);
                self.stops.latched.set(None, true);
                self.stops.add(Estop { number: self.truth.commands, robot: None, caller: String::new() });
                self.push();
            }
            Event::Resume => {
                self.truth.commands += 1;
                (self.truth.last_resume, self.truth.latched_since) = (self.truth.commands, None);
                self.stops.latched.set(None, false);
                self.push();
            }
            Event::RestartHostRelay => self.host = Host::new(self.host.beat(host_clock(now)).run, unique),
            // The latches of both sides are on disk, and so are the e-stops that the hub is owed.
            Event::RestartHost => (self.host, self.handled) = (Host::new(unique, unique), Handled::default()),
            Event::RestartHubRelay => self.hub = Hub::new(unique, LEASE, hub_clock(now)),
            Event::RestartHub => {
                self.hub = Hub::new(unique, LEASE, hub_clock(now));
                self.stops.run = unique;
            }
        }
    }
}

impl Model for Leases {
    type State = World;
    type Action = Event;

    /// A first meeting; a lease; and a lease with an e-stop that the host has learnt.
    fn init_states(&self) -> Vec<World> {
        let stops = Stops { run: 1, ..Stops::default() };
        let cold = World::new((Host::new(1, 100), Hub::new(200, LEASE, hub_clock(0))), stops.clone());
        let leased = World::new(connected(&stops), stops);
        let mut stopped = leased.clone();
        [Event::Estop, Event::DeliverGrant(0)].into_iter().for_each(|event| stopped.apply(event, self.0));
        vec![cold, leased, stopped]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        events.push(Event::Beat);
        events.extend((0..world.beats.len()).map(Event::DeliverBeat));
        events.extend((0..world.grants.len()).map(Event::DeliverGrant));
        events.extend((world.now < MAX_TIME).then_some(Event::Tick));
        if world.truth.commands < MAX_COMMANDS {
            events.push(Event::Estop);
            events.extend(world.stops.latched.all.then_some(Event::Resume));
        }
        if world.restarts < MAX_RESTARTS {
            events.extend([
                Event::RestartHostRelay,
                Event::RestartHost,
                Event::RestartHubRelay,
                Event::RestartHub,
            ]);
        }
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        let mut next = world.clone();
        next.apply(event, self.0);
        (next != *world).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("no lease outlasts the end that the hub reports", |_, world: &World| {
                !world.is_leased() || hub_clock(world.now) < world.hub.lease_end()
            }),
            Property::always("only a later resume lifts an e-stop", |_, world: &World| {
                world.latched.all || world.truth.learnt <= world.truth.last_resume
            }),
            Property::always(
                "a lease that was asked after an e-stop comes with its latch",
                |_, world: &World| {
                    let asked = world.host.lease().map(|lease| lease.until - LEASE);
                    let since = world.truth.latched_since.map(host_clock);
                    world.latched.all || since.is_none() || asked <= since
                },
            ),
            Property::always("the hub repeats an e-stop until it is carried out", |_, world: &World| {
                !world.stops.estops.is_empty() || world.truth.carried_out >= world.truth.last_estop
            }),
            Property::always("no channel is used by two sessions", |_, world: &World| {
                world.truth.channels.values().all(|(first, last)| first == last)
            }),
            Property::always("once the network is well, both sides agree again", |_, world: &World| {
                let World { mut host, mut hub, mut latched, mut handled, stops, now, .. } = world.clone();
                for later in [now, now + 2, now + 2, now + 2, now + 2] {
                    host.expire(host_clock(later));
                    let may_lift = {
                        let before = &mut host.clone();
                        before
                            .on_grant(&exchange(&mut host, &mut hub, &stops, later), host_clock(later))
                            .may_lift
                    };
                    stops.apply(may_lift, &mut latched, &mut handled);
                }
                latched == stops.latched && host.channel().is_some() && host.channel() == hub.channel()
            }),
            Property::sometimes("an e-stop is lifted", |_, world: &World| {
                world.truth.learnt > 0 && !world.latched.all
            }),
            Property::sometimes("a host has a lease after a restart", |_, world: &World| {
                world.is_leased() && world.host.lease().is_some_and(|lease| lease.session >= 1000)
            }),
        ]
    }
}

#[test]
fn the_promises_hold_in_every_order_of_events() {
    check(Leases(Flaw::None), 6).assert_properties();
}

#[test]
fn the_checker_finds_a_stale_resume_and_a_held_up_heartbeat() {
    let finds = |flaw, property| {
        let wanted = stateright::HasDiscoveries::AnyOf([property].into());
        Leases(flaw)
            .checker()
            .finish_when(wanted)
            .target_max_depth(9)
            .spawn_bfs()
            .join()
            .assert_any_discovery(property);
    };
    finds(Flaw::LiftsOnAnyGrant, "only a later resume lifts an e-stop");
    finds(Flaw::TrustsAnyEcho, "no lease outlasts the end that the hub reports");
}
