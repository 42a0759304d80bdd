//! The hub's link to one host. All that the host sends is outside input, and is bounded here.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use async_nats::Subject;
use bytes::Bytes;
use fleet_config::Name;
use fleet_credentials::hosts::Host;
use fleet_ipc::command::{Refusal, Reply};
use fleet_ipc::hosts::{Order, Stops};
use fleet_ipc::relay::{Contact, Denial, FromRelay};
use fleet_os::time::{Uptime, unix_millis};
use tokio::net::unix::pipe;

use super::requests::{self, Tag};
use super::{Context, Event};
use crate::logs;
use crate::nats::{self, Task};
use crate::protocol::{self, Channel, Grant, Priority, Sender};
use crate::stream::{Backlog, Stream};
use crate::wire::{Direction, Frame, HostHeartbeat, HubHeartbeat, Message, Seal};

/// What a host may send between two ticks, apart from replies: the bytes of its heartbeats and logs, each of which
/// counts [`LEAST_COST`] or more. Heartbeats are state, so one that is dropped is made up for by the next.
const BUDGET: usize = 1 << 20;
const LEAST_COST: usize = 8 << 10;
/// A change of a host's time of day that is smaller than this may be a delay in the network.
const CLOCK_TOLERANCE_MS: u64 = 250;
/// A hub whose supervisor is silent could not e-stop a robot, so it renews no lease.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Link {
    name: Rc<Name>,
    host: Host,
    subject: Subject,
    seals: (Seal, Seal),
    _subscription: Task,
    state: protocol::Hub,
    stops: Stops,
    session: Option<Session>,
    budget: usize,
    has_twin: bool,
}

struct Session {
    id: u64,
    channel: Channel<Tag>,
    streams: HashMap<u64, (Name, Stream)>,
    backlog: Backlog,
    /// The supervisor's questions that the host has yet to answer.
    asked: HashSet<u64>,
    /// The number of the last report.
    report: u64,
    clock_ahead_ms: i64,
}

impl Link {
    pub fn new(hub: &str, host: &Host, stops: Stops, context: &Context) -> Self {
        let (name, subject) =
            (Rc::new(host.name.clone()), |direction| nats::subject(hub, &host.name, direction));
        let sender = Rc::clone(&name);
        let event = move |sealed| Event::Frame(Rc::clone(&sender), sealed);
        Self {
            name,
            host: host.clone(),
            subject: subject(Direction::ToHost),
            seals: (Seal::new(&host.secret, Direction::ToHost), Seal::new(&host.secret, Direction::ToHub)),
            _subscription: context.nats.subscribe(subject(Direction::ToHub), &context.events, event),
            state: protocol::Hub::new(fastrand::u64(..), context.lease, Uptime::now()),
            stops,
            session: None,
            budget: BUDGET,
            has_twin: false,
        }
    }

    /// False once the host has been revoked and added again.
    pub fn is_of(&self, host: &Host) -> bool {
        self.host.secret == host.secret
    }

    pub fn tick(&mut self, context: &Context) {
        let now = Uptime::now();
        self.budget = BUDGET;
        self.state.expire(now);
        self.follow_session(self.state.lease_end(), context);
        if std::mem::replace(&mut self.has_twin, self.state.has_twin(now)) != self.has_twin {
            context
                .supervisor
                .tell(&FromRelay::Twin { host: self.host.name.clone(), is_heard: self.has_twin });
        }
        // The host may hear the hub even though the hub does not hear it.
        if !self.stops.estops.is_empty() || (self.session.is_none() && !self.stops.latched.is_empty()) {
            self.push(context);
        }
    }

    pub fn set_stops(&mut self, stops: Stops, context: &Context) {
        self.stops = stops;
        self.push(context);
    }

    /// The host then sends its report again.
    pub fn forget_report(&mut self) {
        self.session.iter_mut().for_each(|session| session.report = 0);
    }

    /// Tells the host which of its robots are refused, since the mend is made there.
    pub fn tell_refusals(&mut self, refusals: Vec<String>) {
        if let Some(session) = self.session.as_mut().filter(|_| self.state.takes_calls()) {
            session.channel.send(Message::Refusals(refusals).encode(&[]), Priority::Normal, None);
        }
    }

    /// Sends the stops without waiting for a beat.
    pub fn push(&mut self, context: &Context) {
        let grant = self.state.grant(None, &self.stops, Uptime::now());
        self.publish(grant, context);
    }

    /// Ends the host's lease at once.
    pub fn end(&mut self, denial: Option<Denial>, context: &Context) {
        self.transmit(context);
        let grant = Grant { denial, is_last: true, ..self.state.grant(None, &self.stops, Uptime::now()) };
        self.publish(grant, context);
        self.state.end_session();
        self.follow_session(self.state.lease_end(), context);
    }

    fn publish(&mut self, grant: Grant, context: &Context) {
        let is_for_session = grant.channel.is_some() || grant.denial == Some(Denial::Protocol);
        let report = self.session.as_ref().filter(|_| is_for_session).map_or(0, |session| session.report);
        context
            .nats
            .publish(&self.subject, self.seals.0.close(&Frame::Heartbeat(HubHeartbeat { grant, report })));
        self.session.iter_mut().for_each(|session| session.channel.probe());
    }

    pub fn transmit(&mut self, context: &Context) {
        let Some(Session { id, channel, .. }) = &mut self.session else { return };
        while let Some(packet) = channel.poll_transmit() {
            let frame = Frame::<HubHeartbeat>::Data { channel: *id, sent: Uptime::now(), packet };
            context.nats.publish(&self.subject, self.seals.0.close(&frame));
        }
    }

    /// Ends a session that the protocol has ended, and begins the next.
    fn follow_session(&mut self, lease_end: Uptime, context: &Context) {
        let channel = self.state.channel();
        if let Some(ended) = self.session.take_if(|session| Some(session.id) != channel) {
            context.supervisor.tell(&FromRelay::Lost { host: self.host.name.clone(), lease_end });
            let why = format!("outcome unknown: the link to {} was lost; see `fleet status`", self.name);
            for id in ended.asked {
                context.supervisor.tell(&FromRelay::Answer(id, Err(Refusal::Unknown(why.clone()))));
            }
        }
        if let (None, Some(id)) = (&self.session, channel) {
            let (streams, backlog, asked) = Default::default();
            // A reply that is cut off here is still too long for the proxy, which says so to its caller.
            let channel = Channel::new(context.max_reply + 1024);
            self.session =
                Some(Session { id, channel, streams, backlog, asked, report: 0, clock_ahead_ms: 0 });
        }
    }

    fn spend(&mut self, bytes: usize) -> bool {
        let has_budget = self.budget > 0;
        self.budget = self.budget.saturating_sub(bytes.max(LEAST_COST));
        has_budget
    }

    pub fn on_frame(&mut self, sealed: &[u8], context: &Context) {
        // Only a heartbeat is this long, and it is dropped before the work of opening it.
        if self.budget == 0 && sealed.len() > 2 * LEAST_COST {
            return;
        }
        match self.seals.1.open(sealed) {
            Some(Frame::Heartbeat(_)) if context.supervisor.silence() > SUPERVISOR_TIMEOUT => {}
            Some(Frame::Heartbeat(heartbeat)) if self.spend(sealed.len()) => {
                self.on_heartbeat(heartbeat, context)
            }
            Some(Frame::Data { channel, sent, packet }) => {
                let Some(session) = self.session.as_mut().filter(|session| session.id == channel) else {
                    return;
                };
                self.state.note_clock(sent, Uptime::now());
                if let Some(message) = session.channel.handle(packet).as_ref().and_then(Message::decode) {
                    self.on_message(message, context);
                }
            }
            Some(Frame::Heartbeat(_)) => {}
            None => drop(self.spend(sealed.len())),
        }
    }

    fn on_heartbeat(&mut self, HostHeartbeat { beat, unix_ms, report }: HostHeartbeat, context: &Context) {
        let now = Uptime::now();
        let sender = self.state.on_beat(&beat, now);
        let has_left = sender == Sender::Peer && beat.is_last;
        if !has_left {
            self.follow_session(self.state.lease_end(), context);
        }
        if let Some(session) = self.session.as_mut().filter(|_| sender == Sender::Peer) {
            let delay = self.state.time_there(now).unwrap_or_default() - beat.mark.at;
            let ahead =
                unix_ms.wrapping_sub(unix_millis(SystemTime::now() - delay.min(context.lease))).cast_signed();
            let has_jumped = ahead.abs_diff(session.clock_ahead_ms) > CLOCK_TOLERANCE_MS;
            let is_new = |(number, _): &(u64, _)| *number > session.report && !context.supervisor.is_behind();
            if let Some((number, report)) = report.filter(is_new) {
                session.report = number;
                session.clock_ahead_ms = if has_jumped { ahead } else { session.clock_ahead_ms };
                let (takes_calls, clock_ahead_ms) = (self.state.takes_calls(), session.clock_ahead_ms);
                let contact = Contact { takes_calls, sent: beat.mark.at, clock_ahead_ms };
                context.supervisor.tell(&FromRelay::Report { host: self.host.name.clone(), report, contact });
            } else if has_jumped {
                // Has the host report again, since the supervisor learns its time of day from that.
                session.report = 0;
            }
        }
        if has_left {
            return self.follow_session(now, context);
        }
        let grant = self.state.grant(Some((beat.mark, sender)), &self.stops, now);
        self.publish(grant, context);
    }

    fn on_message(&mut self, (message, body): (Message, Bytes), context: &Context) {
        let has_budget = !matches!(message, Message::Logs) || self.spend(body.len());
        let Some(session) = &mut self.session else { return };
        match message {
            Message::Reply { stream } if session.backlog.get() <= 2 * context.max_reply => {
                session.streams.get(&stream).inspect(|(_, stream)| stream.write("", &body));
            }
            Message::Reply { stream } | Message::Close { stream } => session.close(stream, context),
            Message::Answer { id, answer } if session.asked.remove(&id) => {
                context.supervisor.tell(&FromRelay::Answer(id, answer.map(Reply::Done)));
            }
            Message::Logs => {
                let is_taken = has_budget && body.len() <= 16 * logs::MAX_BATCH;
                let batch: logs::Batch =
                    is_taken.then(|| serde_json::from_slice(&body).ok()).flatten().unwrap_or_default();
                for (robot, lines) in batch {
                    let lines = logs::for_hub(&lines, &self.name, session.clock_ahead_ms);
                    context.supervisor.tell(&FromRelay::Log { host: self.host.name.clone(), robot, lines });
                }
                session.channel.send(Message::LogsTaken.encode(&[]), Priority::Normal, None);
            }
            _ => {}
        }
    }

    pub fn open(
        &mut self,
        robot: Name,
        stream: u64,
        pipes: (pipe::Receiver, pipe::Sender),
        context: &Context,
    ) {
        let Some(session) = self.session.as_mut().filter(|_| self.state.takes_calls()) else {
            return context.supervisor.tell(&FromRelay::Closed { robot, stream });
        };
        let host = Rc::clone(&self.name);
        let event = move |line| Event::Line { host: Rc::clone(&host), stream, line };
        session
            .streams
            .insert(stream, (robot.clone(), Stream::new(pipes, &session.backlog, &context.events, event)));
        session.channel.send(Message::Open { stream, robot }.encode(&[]), Priority::Urgent, None);
    }

    pub fn on_line(&mut self, stream: u64, line: Option<Bytes>, context: &Context) {
        let Some(session) = &mut self.session else { return };
        match (line, session.streams.get(&stream)) {
            (Some(line), Some((_, proxy))) => {
                let deadlines =
                    requests::Deadlines { state: &self.state, transit: protocol::interval(context.lease) };
                for refusal in requests::send(&mut session.channel, stream, &line, &deadlines) {
                    proxy.write("", &refusal);
                }
            }
            _ => session.close(stream, context),
        }
    }

    /// Sends an order with the time at which it was given, or with `None` asks for the latest log lines.
    pub fn ask(&mut self, id: u64, order: Option<(Order, Uptime)>, context: &Context) {
        let transit: Duration = protocol::interval(context.lease);
        let message = order.map_or(Message::FlushLogs { id }, |(order, asked)| Message::Ask {
            id,
            order,
            expires: self.state.time_there(asked + transit).unwrap_or_default(),
        });
        let session = self.session.as_mut().filter(|_| self.state.takes_calls());
        if !session.is_some_and(|it| {
            it.channel.send(message.encode(&[]), Priority::Urgent, None) && it.asked.insert(id)
        }) {
            let why = format!("not sent: {} is out of reach", self.name);
            context.supervisor.tell(&FromRelay::Answer(id, Err(Refusal::Failed(why))));
        }
    }
}

impl Session {
    fn close(&mut self, stream: u64, context: &Context) {
        if let Some((robot, _)) = self.streams.remove(&stream) {
            self.channel.withdraw(|tag| tag.stream == stream);
            self.channel.send(Message::Close { stream }.encode(&[]), Priority::Urgent, None);
            context.supervisor.tell(&FromRelay::Closed { robot, stream });
        }
    }
}
