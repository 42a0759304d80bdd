//! Two actions and a stop on their way to a host, while packets are lost, late, repeated or out of order.

use std::time::Duration;

use bytes::Bytes;
use fleet_ipc::hosts::Stops;
use fleet_os::time::Uptime;
use stateright::{Checker, Model, Property};

use super::{check, connected, host_clock, hub_clock, send};
use crate::protocol::{Channel, Hub, Packet, Priority};

const TRANSIT: u64 = 1;
const MAX_TIME: u64 = 2;
const STOP: u8 = 2;

#[derive(Debug, Clone, PartialEq, Hash)]
struct World {
    now: u64,
    hub: Hub,
    sender: Channel<u8>,
    receiver: Channel<u8>,
    down: Vec<Packet>,
    /// Each with the host's clock.
    up: Vec<(Packet, Uptime)>,
    /// When each of the three was asked, and the deadline that the hub gave it.
    asked: [Option<(u64, Uptime)>; 3],
    asked_before_stop: Vec<u8>,
    not_sent: Vec<u8>,
    ran: Vec<(u8, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Tick,
    Ask(u8),
    Transmit,
    Probe,
    DeliverDown(usize),
    DeliverUp(usize),
}

impl World {
    fn apply(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Tick => self.now += 1,
            Event::Ask(call) => {
                let expires = self.hub.time_there(hub_clock(now) + Duration::from_secs(TRANSIT)).unwrap();
                if call == STOP {
                    self.asked_before_stop =
                        (0..STOP).filter(|action| self.asked[*action as usize].is_some()).collect();
                    self.not_sent.extend(self.sender.withdraw(|_| true));
                }
                self.asked[call as usize] = Some((now, expires));
                let (priority, tag) =
                    if call == STOP { (Priority::Urgent, None) } else { (Priority::Normal, Some(call)) };
                self.sender.send(Bytes::copy_from_slice(&[call]), priority, tag);
            }
            Event::Transmit => {
                std::iter::from_fn(|| self.sender.poll_transmit()).for_each(|it| send(&mut self.down, it))
            }
            Event::Probe => {
                self.sender.probe();
                self.apply(Event::Transmit);
            }
            Event::DeliverDown(index) => self.receive(self.down[index].clone()),
            Event::DeliverUp(index) => {
                let (packet, sent) = self.up[index].clone();
                self.hub.note_clock(sent, hub_clock(now));
                self.sender.handle(packet);
            }
        }
    }

    /// The host's proxy refuses an action whose time is up, and says that it was not sent.
    fn receive(&mut self, packet: Packet) {
        if let Some(message) = self.receiver.handle(packet) {
            let (call, (_, expires)) = (message[0], self.asked[message[0] as usize].unwrap());
            match call == STOP || host_clock(self.now) < expires {
                true => self.ran.push((call, self.now)),
                false => self.not_sent.push(call),
            }
        }
        while let Some(packet) = self.receiver.poll_transmit() {
            send(&mut self.up, (packet, host_clock(self.now)));
        }
    }

    fn position(&self, call: u8) -> Option<usize> {
        self.ran.iter().position(|(ran, _)| *ran == call)
    }
}

struct Calls;

impl Model for Calls {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let (down, up, asked, asked_before_stop, not_sent, ran) = Default::default();
        let (hub, sender, receiver) = (connected(&Stops::default()).1, Channel::new(8), Channel::new(8));
        vec![World { now: 0, hub, sender, receiver, down, up, asked, asked_before_stop, not_sent, ran }]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        let may_ask =
            |call: &u8| world.asked[*call as usize].is_none() && (*call != 1 || world.asked[0].is_some());
        events.extend((0..=STOP).filter(may_ask).map(Event::Ask));
        events.extend([Event::Transmit, Event::Probe]);
        events.extend((world.now < MAX_TIME).then_some(Event::Tick));
        events.extend((0..world.down.len()).map(Event::DeliverDown));
        events.extend((0..world.up.len()).map(Event::DeliverUp));
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        let mut next = world.clone();
        next.apply(event);
        (next != *world).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("nothing runs twice", |_, world: &World| {
                world.ran.iter().enumerate().all(|(index, (call, _))| world.position(*call) == Some(index))
            }),
            Property::always("no action runs late", |_, world: &World| {
                let is_in_time =
                    |(call, at): &(u8, u64)| *at < world.asked[*call as usize].unwrap().0 + TRANSIT;
                world.ran.iter().filter(|(call, _)| *call != STOP).all(is_in_time)
            }),
            Property::always("what is not sent does not run", |_, world: &World| {
                world.not_sent.iter().all(|call| world.position(*call).is_none())
            }),
            Property::always("no action runs after a stop that was asked after it", |_, world: &World| {
                let stop = world.position(STOP).unwrap_or(usize::MAX);
                world
                    .asked_before_stop
                    .iter()
                    .filter_map(|action| world.position(*action))
                    .all(|action| action < stop)
            }),
            Property::always(
                "once the network is well, one heartbeat brings the stop",
                |_, world: &World| {
                    let mut well = World { down: Vec::new(), up: Vec::new(), ..world.clone() };
                    for event in [Event::Probe, Event::Transmit] {
                        well.apply(event);
                        std::mem::take(&mut well.down).into_iter().for_each(|packet| well.receive(packet));
                        std::mem::take(&mut well.up)
                            .into_iter()
                            .for_each(|(packet, _)| drop(well.sender.handle(packet)));
                    }
                    well.asked[STOP as usize].is_none() || well.position(STOP).is_some()
                },
            ),
            Property::sometimes("all three run", |_, world: &World| world.ran.len() == 3),
            Property::sometimes("an action is refused as late", |_, world: &World| {
                world.asked[STOP as usize].is_none() && !world.not_sent.is_empty()
            }),
        ]
    }
}

#[test]
fn the_promises_hold_in_every_order_of_events() {
    check(Calls, 11).assert_properties();
}
