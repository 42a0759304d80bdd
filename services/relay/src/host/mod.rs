//! The relay on a host: heartbeats to the hub, its stops and leases to the supervisor, and its calls to the proxy.

mod replies;
mod report;

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use async_nats::Subject;
use bytes::Bytes;
use fleet_config::{LEASES, Name};
use fleet_ipc::command::{Answer, Refusal, Reply};
use fleet_ipc::hosts::{Report, Stops};
use fleet_ipc::relay::{Denial, FromRelay, HostSetup, Lease, ToRelay};
use fleet_mcp::wire::Json;
use fleet_os::time::{Uptime, unix_millis};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot, watch};

use crate::logs::Tail;
use crate::nats::{self, Connection, Endpoint, Task};
use crate::protocol::{self, Channel, Priority};
use crate::stream::{Backlog, Stream};
use crate::supervisor::Supervisor;
use crate::wire::{Direction, Frame, HostHeartbeat, HubHeartbeat, Message, Seal};

/// Heartbeats are at least this frequent, whatever the lease.
const MAX_INTERVAL: Duration = Duration::from_millis(500);
/// A supervisor that is silent for this long could not stop a robot, so the hub must not be told that all is well.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(1);
/// The most that the hub's relay sends as one request, and then some.
const MAX_MESSAGE: usize = crate::hub::MAX_REQUEST + 1024;

enum Event {
    Frame(Bytes),
    Line {
        session: u64,
        stream: u64,
        line: Option<Bytes>,
    },
    /// Log lines for the hub, and whom to tell when it has them.
    Logs(Bytes, oneshot::Sender<()>),
    LogsFlushed(u64),
}

struct Relay {
    supervisor: Supervisor,
    nats: Connection,
    subject: Subject,
    seals: (Seal, Seal),
    state: protocol::Host,
    session: Option<Session>,
    interval: Duration,
    report: (u64, Report),
    /// The number of the last report that the hub has.
    reported: u64,
    told: Told,
    /// The hub's requests to flush the logs, while the supervisor does its part.
    flushing: Vec<u64>,
    flushes: mpsc::UnboundedSender<u64>,
    robots: watch::Sender<Vec<Name>>,
    logs: Option<(Bytes, oneshot::Sender<()>)>,
    events: mpsc::Sender<Event>,
}

struct Session {
    id: u64,
    channel_id: u64,
    channel: Channel<replies::Spare>,
    streams: HashMap<u64, Stream>,
}

/// What the supervisor knows.
#[derive(Default)]
struct Told {
    stops: Option<(Stops, bool)>,
    lease: Option<Lease>,
    denial: Option<Denial>,
}

pub async fn run(supervisor: Supervisor, setup: HostSetup) -> io::Result<()> {
    let membership = &setup.membership;
    let (nats, mut changes) = Connection::open(&Endpoint::of_host(membership)).await?;
    let (events, mut inbox) = mpsc::channel(64);
    let subject = |direction| nats::subject(&membership.hub, &membership.name, direction);
    let _subscription = nats.subscribe(subject(Direction::ToHost), &events, Event::Frame);
    let ((flushes, to_flush), (robots, to_follow)) = (mpsc::unbounded_channel(), watch::channel(Vec::new()));
    let tail = Tail::new(setup.logs.into(), setup.logs_since);
    let _logs = Task::spawn(follow_logs(tail, to_follow, to_flush, events.clone()));
    let seal = |direction| Seal::new(&membership.secret, direction);
    let mut relay = Relay {
        supervisor,
        nats,
        subject: subject(Direction::ToHub),
        seals: (seal(Direction::ToHub), seal(Direction::ToHost)),
        state: protocol::Host::new(setup.run, fastrand::u64(..)),
        session: None,
        interval: MAX_INTERVAL,
        report: (0, Report::default()),
        reported: 0,
        told: Told::default(),
        flushing: Vec::new(),
        flushes,
        robots,
        logs: None,
        events,
    };
    let mut tick = std::pin::pin!(tokio::time::sleep(relay.interval));
    loop {
        tokio::select! {
            biased;
            message = relay.supervisor.receive() => match message {
                Some(message) => relay.on_supervisor(message),
                None => break,
            },
            () = &mut tick => {
                tick.as_mut().reset(tokio::time::Instant::now() + relay.interval);
                relay.tick();
            }
            Some(change) = changes.recv() => relay.on_connection(change),
            Some(event) = inbox.recv() => relay.on_event(event)?,
        }
        relay.transmit();
    }
    relay.beat(true);
    relay.nats.close().await;
    Ok(())
}

/// Reads the logs now and then, and for each flush. It reads on only when the hub has the lines before.
async fn follow_logs(
    mut tail: Tail,
    robots: watch::Receiver<Vec<Name>>,
    mut flushes: mpsc::UnboundedReceiver<u64>,
    events: mpsc::Sender<Event>,
) {
    loop {
        let mut ids = Vec::new();
        let _ = tokio::time::timeout(MAX_INTERVAL, flushes.recv_many(&mut ids, 1024)).await;
        let robots = robots.borrow().clone();
        let Ok((batch, back)) = tokio::task::spawn_blocking(move || (tail.read(&robots), tail)).await else {
            return;
        };
        tail = back;
        if !batch.is_empty() {
            let (message, (on_taken, taken)) =
                (Message::Logs.encode(Json::of(&batch).as_bytes()), oneshot::channel());
            let _ = events.send(Event::Logs(message, on_taken)).await;
            let _ = taken.await;
        }
        for id in ids {
            let _ = events.send(Event::LogsFlushed(id)).await;
        }
    }
}

impl Relay {
    fn on_supervisor(&mut self, message: ToRelay) {
        match message {
            ToRelay::Report(report) => {
                let robots = report.robots.iter().filter_map(|robot| Name::try_from(robot.name.clone()).ok());
                self.robots.send_replace(robots.collect());
                self.report = (self.report.0 + 1, report);
                self.beat(false);
            }
            ToRelay::Answer(id, _) if self.flushing.contains(&id) => {
                self.flushing.retain(|flush| *flush != id);
                let _ = self.flushes.send(id);
            }
            ToRelay::Answer(id, answer) => self.answer(id, answer),
            _ => {}
        }
    }

    fn answer(&mut self, id: u64, answer: Answer) {
        let text = |reply| if let Reply::Done(text) = reply { text } else { String::new() };
        let answer: Result<String, Refusal> = answer.map(text);
        self.send(Message::Answer { id, answer }.encode(&[]), Priority::Urgent);
    }

    fn tick(&mut self) {
        self.state.expire(Uptime::now());
        self.follow_lease();
        self.supervisor.ping();
        match self.supervisor.silence() < SUPERVISOR_TIMEOUT {
            true => self.beat(false),
            false => self.supervisor.wake(),
        }
    }

    fn on_connection(&mut self, change: nats::Event) {
        match change {
            nats::Event::Connected => {
                self.supervisor.tell(&FromRelay::Trouble(self.nats.check_max_payload().err()));
                self.tell_denial(None);
                self.beat(false);
            }
            nats::Event::Unauthorized => self.tell_denial(Some(Denial::Revoked)),
            nats::Event::Trouble(why) => self.supervisor.tell(&FromRelay::Trouble(Some(why))),
        }
    }

    fn beat(&mut self, is_last: bool) {
        let beat = protocol::Beat { is_last, ..self.state.beat(Uptime::now()) };
        let is_wanted = beat.echo.is_some() && self.report.0 != self.reported;
        let report = is_wanted
            .then(|| (self.report.0, report::fitted(self.report.1.clone(), self.nats.max_payload())));
        let heartbeat = HostHeartbeat { beat, unix_ms: unix_millis(SystemTime::now()), report };
        self.nats.publish(&self.subject, self.seals.0.close(&Frame::Heartbeat(heartbeat)));
        self.session.iter_mut().for_each(|session| session.channel.probe());
    }

    fn on_event(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Frame(sealed) => match self.seals.1.open(&sealed) {
                Some(Frame::Heartbeat(heartbeat)) => self.on_heartbeat(&heartbeat),
                Some(Frame::Data { channel, packet, .. }) => {
                    let session = self.session.as_mut().filter(|session| session.channel_id == channel);
                    if let Some(message) = session.and_then(|it| Message::decode(&it.channel.handle(packet)?))
                    {
                        self.on_message(message)?;
                    }
                }
                None => {}
            },
            Event::Line { session, stream, line }
                if self.session.as_ref().is_some_and(|it| it.id == session) =>
            {
                self.on_line(stream, line)
            }
            Event::Line { .. } => {}
            Event::Logs(message, on_taken) => {
                self.send(message.clone(), Priority::Normal);
                self.logs = Some((message, on_taken));
            }
            Event::LogsFlushed(id) => self.answer(id, Ok(Reply::Done(String::new()))),
        }
        Ok(())
    }

    /// The supervisor gets the stops before the lease, so that no action can pass an e-stop.
    fn on_heartbeat(&mut self, HubHeartbeat { grant, report }: &HubHeartbeat) {
        let heard = self.state.on_grant(grant, Uptime::now());
        let stops = Some((heard.stops.clone(), heard.may_lift));
        if std::mem::replace(&mut self.told.stops, stops) != self.told.stops {
            let has_estops = !heard.stops.estops.is_empty();
            self.supervisor.tell(&FromRelay::Stops { stops: heard.stops, may_lift: heard.may_lift });
            if has_estops {
                self.supervisor.wake();
            }
        }
        if heard.is_fresh {
            self.reported = *report;
            self.interval = protocol::interval(grant.lease.max(*LEASES.start())).min(MAX_INTERVAL);
        }
        if heard.is_fresh || grant.denial == Some(Denial::Revoked) {
            self.tell_denial(grant.denial);
        }
        if heard.has_left {
            self.supervisor.tell(&FromRelay::HubLeft);
        }
        self.follow_lease();
        if heard.wants_beat {
            self.beat(false);
        }
    }

    fn tell_denial(&mut self, denial: Option<Denial>) {
        if std::mem::replace(&mut self.told.denial, denial) != denial {
            // The host's admin may lift the hub's e-stop while revoked, so it must be told anew afterwards.
            self.told.stops = None;
            self.supervisor.tell(&FromRelay::Denied(denial));
        }
    }

    /// Brings the supervisor and the session in line with the lease.
    fn follow_lease(&mut self) {
        let lease = self.state.lease();
        if std::mem::replace(&mut self.told.lease, lease) != lease {
            self.supervisor.tell(&FromRelay::Lease(lease));
        }
        if self.session.take_if(|session| lease.is_none_or(|lease| lease.session != session.id)).is_some() {
            self.reported = 0;
        }
        if let (None, Some((lease, channel_id))) = (&self.session, lease.zip(self.state.channel())) {
            let (channel, streams) = (Channel::new(MAX_MESSAGE), HashMap::new());
            self.session = Some(Session { id: lease.session, channel_id, channel, streams });
            if let Some((message, _)) = &self.logs {
                self.send(message.clone(), Priority::Normal);
            }
        }
    }

    fn on_message(&mut self, (message, body): (Message, Bytes)) -> io::Result<()> {
        let Some(Session { id: session, streams, .. }) = &mut self.session else { return Ok(()) };
        match message {
            Message::Open { stream, robot } => {
                let ((near, far), session) = (UnixStream::pair()?, *session);
                let event = move |line| Event::Line { session, stream, line };
                streams
                    .insert(stream, Stream::new(near.into_split(), &Backlog::default(), &self.events, event));
                self.supervisor.tell_with(&FromRelay::Open { robot, session }, far.into_std()?.into());
            }
            Message::Close { stream } => drop(streams.remove(&stream)),
            Message::Request { stream, asked, expires } => {
                streams.get(&stream).inspect(|it| it.write(&format!("{} {} ", asked.0, expires.0), &body));
            }
            Message::Ask { id, order, expires } => {
                self.supervisor.tell(&FromRelay::Ask { id, order, expires })
            }
            Message::FlushLogs { id } => {
                self.flushing.push(id);
                self.supervisor.tell(&FromRelay::FlushLogs(id));
            }
            Message::LogsTaken => self.logs = None,
            Message::Refusals(refusals) => self.supervisor.tell(&FromRelay::Refusals(refusals)),
            Message::Reply { .. } | Message::Answer { .. } | Message::Logs => {}
        }
        Ok(())
    }

    fn on_line(&mut self, stream: u64, line: Option<Bytes>) {
        let Some(Session { channel, streams, .. }) = &mut self.session else { return };
        match line {
            Some(line) => replies::send(channel, stream, &line),
            None => {
                streams.remove(&stream);
                replies::close(channel, stream);
            }
        }
    }

    fn send(&mut self, message: Bytes, priority: Priority) {
        if let Some(session) = &mut self.session {
            session.channel.send(message, priority, None);
        }
    }

    fn transmit(&mut self) {
        let Some(Session { channel_id, channel, .. }) = &mut self.session else { return };
        while let Some(packet) = channel.poll_transmit() {
            let frame = Frame::<HostHeartbeat>::Data { channel: *channel_id, sent: Uptime::now(), packet };
            self.nats.publish(&self.subject, self.seals.0.close(&frame));
        }
    }
}
