//! The relay on a hub: one [`Link`] for each host of the roster.

mod link;
mod requests;

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fleet_config::{Hosts, Name};
use fleet_ipc::relay::{Denial, FromRelay, HubSetup, ToRelay};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::nats::{self, Connection, Endpoint};
use crate::supervisor::Supervisor;
use link::Link;

pub use requests::MAX_REQUEST;

const TICK: Duration = Duration::from_millis(250);

enum Event {
    Frame(Rc<Name>, Bytes),
    Line { host: Rc<Name>, stream: u64, line: Option<Bytes> },
}

/// What all links use.
struct Context {
    supervisor: Supervisor,
    nats: Connection,
    events: mpsc::Sender<Event>,
    lease: Duration,
    max_reply: usize,
}

struct Relay {
    context: Context,
    links: HashMap<Name, Link>,
}

pub async fn run(supervisor: Supervisor, settings: Hosts, setup: HubSetup) -> io::Result<()> {
    let (nats, mut changes) = Connection::open(&Endpoint::of_hub(&setup.roster, settings.server)?).await?;
    let (events, mut inbox) = mpsc::channel(64);
    let context = Context { supervisor, nats, events, lease: settings.lease, max_reply: setup.max_reply };
    let mut relay = Relay { context, links: HashMap::new() };
    relay.configure(setup);
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            message = relay.context.supervisor.receive() => match message {
                Some(message) => relay.on_supervisor(message)?,
                None => break,
            },
            _ = ticks.tick() => {
                relay.context.supervisor.ping();
                relay.links.values_mut().for_each(|link| link.tick(&relay.context));
            }
            Some(change) = changes.recv() => relay.on_connection(change),
            Some(event) = inbox.recv() => match event {
                Event::Frame(host, sealed) => relay.with_link(&host, |link, context| link.on_frame(&sealed, context)),
                Event::Line { host, stream, line } => {
                    relay.with_link(&host, |link, context| link.on_line(stream, line, context))
                }
            },
        }
    }
    relay.links.values_mut().for_each(|link| link.end(None, &relay.context));
    relay.context.nats.close().await;
    Ok(())
}

impl Relay {
    fn configure(&mut self, HubSetup { roster, stops, max_reply }: HubSetup) {
        self.context.max_reply = max_reply;
        let hosts: HashMap<_, _> = roster.hosts.iter().map(|host| (&host.name, host)).collect();
        let is_revoked = |name: &Name, link: &mut Link| hosts.get(name).is_none_or(|host| !link.is_of(host));
        self.links
            .extract_if(is_revoked)
            .for_each(|(_, mut link)| link.end(Some(Denial::Revoked), &self.context));
        for (name, stops) in stops {
            if let Some(host) = hosts.get(&name).filter(|_| !self.links.contains_key(&name)) {
                self.links.insert(name, Link::new(&roster.hub, host, stops, &self.context));
            }
        }
    }

    fn with_link(&mut self, host: &Name, act: impl FnOnce(&mut Link, &Context)) {
        if let Some(link) = self.links.get_mut(host) {
            act(link, &self.context);
            link.transmit(&self.context);
        }
    }

    fn on_supervisor(&mut self, message: ToRelay) -> io::Result<()> {
        match message {
            ToRelay::Configure(setup) => {
                self.configure(setup);
                self.context.supervisor.tell(&FromRelay::Configured);
            }
            ToRelay::Stops(host, stops) => {
                self.with_link(&host, |link, context| link.set_stops(stops, context))
            }
            ToRelay::Refresh(host) => self.with_link(&host, |link, _| link.forget_report()),
            ToRelay::Refusals(host, refusals) => {
                self.with_link(&host, |link, _| link.tell_refusals(refusals))
            }
            ToRelay::Open { host, robot, stream } => {
                let requests = pipe::Receiver::from_owned_fd(self.context.supervisor.descriptor()?)?;
                let replies = pipe::Sender::from_owned_fd(self.context.supervisor.descriptor()?)?;
                self.with_link(&host, |link, context| link.open(robot, stream, (requests, replies), context));
            }
            ToRelay::Ask { host, id, order, asked } => {
                self.with_link(&host, |link, context| link.ask(id, Some((order, asked)), context))
            }
            ToRelay::FlushLogs { host, id } => {
                self.with_link(&host, |link, context| link.ask(id, None, context))
            }
            ToRelay::Alive | ToRelay::Report(_) | ToRelay::Answer(..) => {}
        }
        Ok(())
    }

    fn on_connection(&mut self, change: nats::Event) {
        let trouble = match change {
            nats::Event::Connected => {
                self.links.values_mut().for_each(|link| link.push(&self.context));
                self.context.nats.check_max_payload().err()
            }
            nats::Event::Unauthorized => Some("it does not take the hub's credential".to_owned()),
            nats::Event::Trouble(why) => Some(why),
        };
        self.context.supervisor.tell(&FromRelay::Trouble(trouble));
    }
}
