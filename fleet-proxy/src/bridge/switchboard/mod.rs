//! Shares one robot among all of its clients. It reaches the robot only through a `Pipe`, and deadlines go by
//! the time that it is given.
//!
//! It promises that a client gets only its own replies and progress, whatever ids it chooses; that a
//! call reaches the robot at most once, and not after its caller has given up; and that every call
//! ends, with a reply or with a failure that says which of *not sent* and *unknown* is true.

mod admission;
mod approval;
mod asking;
mod clock;
mod hearing;
mod own;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_config::{Limits, Robot};
use fleet_control::claim::Tenure;
use fleet_mcp::Revision;
use serde_json::json;
use tokio::sync::Notify;

use super::ask::Ask;
use super::audience::Audience;
use super::dialect::{self, Envelope, Stamp};
use super::health::Health;
use super::journal::{Journal, News};
use super::mailbox::{Mail, Sender};
use super::outbox::{Outbox, Pipe};
use super::photo::Photo;
use super::session::Session;
use crate::gate::{Caller, Class, is_known_to_read};
use crate::profile::{List, Profile};
use crate::record::Verdict;
use crate::wire::{Json, Object, Request};
use asking::Question;
pub use clock::Silence;
use fleet_mcp::Failure;

/// A robot need not answer a cancelled call. With `relay_requests`, the next one waits this long for it.
const ABANDONED_TURN: Duration = Duration::from_secs(5);
/// Each proxy has this many ids to itself, and all stay exact in a JavaScript number.
const IDS_PER_PROXY: u64 = 1 << 36;
const PROXIES_BEFORE_IDS_REPEAT: u64 = 1 << 17;

/// Names a call to the client side. It is also the id of the call's first trip to the robot.
pub type Ticket = u64;

/// Shared by all robots, since a session of `/mcp` is asked questions by many.
#[derive(Clone)]
pub struct Ids(Rc<Cell<u64>>);

impl Ids {
    pub fn of_generation(generation: u64) -> Self {
        Self(Rc::new(Cell::new(generation % PROXIES_BEFORE_IDS_REPEAT * IDS_PER_PROXY)))
    }

    pub fn next(&self) -> u64 {
        self.0.update(|last| last + 1);
        self.0.get()
    }
}

/// Rung when the tasks around the switchboard have work.
#[derive(Default)]
pub struct Bells {
    pub write: Notify,
    pub tick: Notify,
    /// Lists or subscriptions need attention.
    pub upkeep: Notify,
}

pub struct Switchboard {
    pub name: String,
    pub robot: Rc<Robot>,
    pub limits: Limits,
    pub profile: Option<Rc<Profile>>,
    pub audience: Audience,
    pub journal: Journal,
    pub bells: Rc<Bells>,
    /// Lists that the robot has said are changed.
    pub stale: Vec<List>,
    /// Whether an e-stop holds, and how many there have been.
    pub is_latched: bool,
    pub estops: u64,
    /// Rises with every stop and e-stop.
    pub stops: u64,
    pub claim: Tenure,
    pub photo: Option<Rc<Photo>>,
    /// Why the robot cannot take a call, for when it cannot.
    absence: String,
    is_returning: bool,
    link: Option<Link>,
    calls: BTreeMap<Ticket, Call>,
    /// Who started each new-era task, newest last.
    tasks: VecDeque<(String, String)>,
    ids: Ids,
    is_ticking: bool,
}

/// All that ends with the robot's process.
struct Link {
    outbox: Outbox,
    /// Set while clients' calls may pass.
    open: Option<Revision>,
    is_kit: bool,
    health: Health,
    /// The bridge's own requests.
    own: HashMap<u64, Sender>,
    /// The bridge's own `subscriptions/listen`, once it is acknowledged.
    listening: Option<u64>,
    /// With `relay_requests`: a call that was given up on and may still ask something, and until when.
    abandoned: Option<(u64, Instant)>,
    /// When it was taken over from an earlier proxy, if it has answered nothing since.
    inherited: Option<Instant>,
}

struct Call {
    ask: Rc<Ask>,
    mailbox: Sender,
    stage: Stage,
    arrived: Instant,
    /// When it arrived, or was approved.
    queued: Instant,
    approval_id: String,
    approver: Option<String>,
    /// Its id on its current trip to the robot.
    id: u64,
    deadline: Instant,
    /// What the robot has asked of the client, and the client has yet to answer.
    questions: Vec<Question>,
    continuation: Object,
    rounds: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Unapproved {
        remind_at: Instant,
    },
    /// For the robot to be ready, or for its turn.
    Waiting,
    Sent(Instant),
    /// Between two trips, while the client answers.
    Asking,
}

impl Stage {
    fn is_under_way(self) -> bool {
        matches!(self, Self::Sent(_) | Self::Asking)
    }
}

impl Call {
    fn new(id: Ticket, ask: Rc<Ask>, mailbox: Sender, now: Instant, timeout: Duration) -> Self {
        Self {
            ask,
            mailbox,
            stage: Stage::Waiting,
            arrived: now,
            queued: now,
            approval_id: String::new(),
            approver: None,
            id,
            deadline: now + timeout,
            questions: Vec::new(),
            continuation: Object::default(),
            rounds: 0,
        }
    }
}

impl Switchboard {
    pub fn new(name: &str, robot: Robot, limits: Limits, ids: Ids, journal: Journal) -> Self {
        Self {
            name: name.to_owned(),
            robot: Rc::new(robot),
            limits,
            profile: None,
            audience: Audience::default(),
            journal,
            bells: Rc::default(),
            stale: Vec::new(),
            is_latched: false,
            estops: 0,
            absence: format!("{name} is starting"),
            is_returning: true,
            link: None,
            calls: BTreeMap::new(),
            tasks: VecDeque::new(),
            ids,
            stops: 0,
            claim: Tenure::default(),
            photo: None,
            is_ticking: false,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    pub fn is_open(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.open.is_some())
    }

    pub fn is_returning(&self) -> bool {
        self.is_returning
    }

    pub fn absence(&self) -> Failure {
        Failure::not_sent(&self.absence)
    }

    pub fn set_absence(&mut self, absence: String, is_returning: bool, now: Instant) {
        (self.absence, self.is_returning) = (absence, is_returning);
        if !is_returning && !self.is_open() {
            self.drop_unapproved(&self.absence(), now);
        }
        self.dispatch_waiting(now);
    }

    pub fn connect(&mut self, pipe: Rc<dyn Pipe>, now: Instant) {
        self.link = Some(Link {
            outbox: Outbox::new(pipe),
            open: None,
            is_kit: false,
            health: Health::heard_at(now),
            own: HashMap::new(),
            listening: None,
            abandoned: None,
            inherited: None,
        });
    }

    /// Lets calls through, now that the robot's profile is known.
    pub fn open(&mut self, now: Instant) {
        let (Some(link), Some(profile)) = (&mut self.link, &self.profile) else { return };
        (link.open, link.is_kit, link.health) =
            (Some(profile.revision), profile.is_kit(), Health::heard_at(now));
        self.bells.tick.notify_one();
        self.dispatch_waiting(now);
    }

    /// Lets no more calls through. Those that the robot has not read wait for its next process.
    pub fn close(&mut self, what_happened: &str, now: Instant) {
        let Some(link) = self.link.as_mut().filter(|link| link.open.is_some()) else { return };
        link.open = None;
        self.drop_unapproved(
            &Failure::not_sent(format!("{} {what_happened} while it waited for approval", self.name)),
            now,
        );
        // Newest first, so that the robot cannot read past a call that is withdrawn.
        for ticket in self.tickets(|call| call.stage.is_under_way()).into_iter().rev() {
            match (self.recall(ticket, now), self.calls.get_mut(&ticket)) {
                (true, Some(call)) => call.stage = Stage::Waiting,
                _ => self.fail(
                    ticket,
                    Failure::unknown(format!("{} {what_happened} during the call", self.name)),
                    now,
                ),
            }
        }
        self.expire(now);
        self.dispatch_waiting(now);
    }

    /// Returns whether the robot ever read from its input.
    pub fn disconnect(&mut self, now: Instant) -> bool {
        self.close("ended", now);
        // Finishes a line that had to be spoiled.
        let _ = self.flush();
        self.link.take().is_some_and(|link| link.outbox.has_been_read_from())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.link.as_mut().map_or(Ok(()), |link| link.outbox.flush())
    }

    /// The client's connection has closed. In the new era that cancels the call; in the old, a call that
    /// the robot has read runs on.
    pub fn hang_up(&mut self, ticket: Ticket, now: Instant) {
        let Some(call) = self.calls.get(&ticket) else { return };
        let runs_on = call.ask.client.session.is_some() && call.questions.is_empty();
        match &mut self.link {
            Some(link) if runs_on && matches!(call.stage, Stage::Sent(_)) => {
                if link.outbox.withdraw(call.id) {
                    self.fail(ticket, Failure::not_sent("its caller left"), now);
                }
                self.bells.write.notify_one();
            }
            _ => self.give_up(ticket, "its caller left", now),
        }
    }

    /// Cancels the session's calls that have this id, or with `None` all of them.
    pub fn cancel(&mut self, session: &Rc<Session>, id: Option<&Json>, now: Instant) {
        let has_id = |call: &Call| {
            id.is_none_or(|id| call.ask.request.id.as_ref().is_some_and(|own| own.tree() == id.tree()))
        };
        for ticket in self.tickets(|call| call.ask.client.is_in(session) && has_id(call)).into_iter().rev() {
            self.give_up(ticket, "its caller cancelled it", now);
        }
    }

    pub fn caller_of(&self, ticket: Ticket) -> Option<Rc<Caller>> {
        self.calls.get(&ticket).map(|call| Rc::clone(&call.ask.client.caller))
    }

    /// Whether this caller may ask about a task. One that is no longer remembered is the robot's to judge.
    pub fn may_see_task(&self, task: &str, caller: &str) -> bool {
        self.tasks.iter().find(|(id, _)| id == task).is_none_or(|(_, creator)| *creator == caller)
    }

    /// An old robot's requests name no call, so they can be relayed only while there is just one.
    fn takes_turns(&self) -> bool {
        self.robot.relay_requests
            && self.link.as_ref().and_then(|link| link.open).is_some_and(Revision::is_old)
    }

    fn is_turn_abandoned(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.abandoned.is_some())
    }

    fn dispatch_waiting(&mut self, now: Instant) {
        for ticket in self.tickets(|call| call.stage == Stage::Waiting) {
            let has_turn = |call: &Call| call.stage.is_under_way() && !call.ask.is_list();
            let must_wait = |call: &Call| {
                call.ask.class != Class::Stop
                    && !call.ask.is_list()
                    && (self.is_turn_abandoned() || self.calls.values().any(has_turn))
            };
            if self.is_open() && !(self.takes_turns() && self.calls.get(&ticket).is_some_and(must_wait)) {
                self.dispatch(ticket, now);
            } else if !self.is_open() && !self.is_returning {
                self.fail(ticket, self.absence(), now);
            }
        }
    }

    fn dispatch(&mut self, ticket: Ticket, now: Instant) {
        let (Some(link), Some(call)) = (&mut self.link, self.calls.get_mut(&ticket)) else { return };
        let Some(robot) = link.open else { return };
        let stamp = (link.is_kit && call.ask.class == Class::Action).then(|| Stamp {
            deadline: fleet_control::signer::unix_millis(SystemTime::now() + (call.deadline - now)),
            estops: self.estops,
        });
        let envelope = Envelope { id: Some(call.id), robot, stamp, continuation: &call.continuation };
        link.outbox.push(Some(call.id), dialect::for_robot(&call.ask, &envelope));
        call.stage = Stage::Sent(now);
        self.bells.write.notify_one();
        if call.rounds == 0 && (call.ask.class == Class::Action || call.approver.is_some()) {
            let (ask, approval) =
                (Rc::clone(&call.ask), call.approver.as_ref().map(|admin| format!("approved by {admin}")));
            self.record(ticket, &ask, Verdict::Begun, &approval.unwrap_or_default(), Duration::ZERO);
        }
    }

    fn give_up(&mut self, ticket: Ticket, why: &str, now: Instant) {
        let failure = if self.recall(ticket, now) { Failure::not_sent(why) } else { Failure::unknown(why) };
        self.fail(ticket, failure, now);
    }

    /// Takes a call back, or else tells the robot to drop it. Returns whether the robot never saw it.
    fn recall(&mut self, ticket: Ticket, now: Instant) -> bool {
        let Some(call) = self.calls.get(&ticket) else { return false };
        let takes_turns = self.takes_turns();
        if let (Stage::Sent(_), Some(link)) = (call.stage, &mut self.link) {
            self.bells.write.notify_one();
            if !link.outbox.withdraw(call.id) {
                link.outbox.push(None, cancellation(call.id));
                if takes_turns && !call.ask.is_list() {
                    link.abandoned = Some((call.id, now + ABANDONED_TURN));
                }
                return false;
            }
        }
        call.rounds == 0
    }

    fn fail(&mut self, ticket: Ticket, failure: Failure, now: Instant) {
        let Some(call) = self.calls.remove(&ticket) else { return };
        self.record(ticket, &call.ask, Verdict::of_failure(&failure), &failure.why, now - call.arrived);
        self.finish(call, Mail::Failed(failure), now);
    }

    /// For a call that ends before it is submitted.
    pub fn record_refusal(&mut self, ask: &Ask, failure: &Failure) {
        self.record(self.ids.next(), ask, Verdict::of_failure(failure), &failure.why, Duration::ZERO);
    }

    fn record(&mut self, id: Ticket, ask: &Ask, verdict: Verdict, detail: &str, took: Duration) {
        let is_known = match &ask.tool {
            Some(tool) => self.profile.as_ref().is_some_and(|profile| profile.tool(tool).is_some()),
            None => is_known_to_read(&ask.request.method),
        };
        self.journal.call(&self.name, ask, News { id, verdict, detail, took, is_known });
    }

    fn finish(&mut self, call: Call, mail: Mail, now: Instant) {
        self.drop_questions(&call);
        call.mailbox.post(mail);
        if self.takes_turns() && call.stage.is_under_way() {
            self.dispatch_waiting(now);
        }
    }

    /// For messages that have no reply. They are dropped for a robot that is not reading.
    fn tell_robot(&mut self, message: Vec<u8>) {
        if let Some(link) = self.link.as_mut().filter(|link| link.outbox.backlog() < self.limits.max_queue) {
            link.outbox.push(None, message);
            self.bells.write.notify_one();
        }
    }

    fn tickets(&self, matches: impl Fn(&Call) -> bool) -> Vec<Ticket> {
        self.calls.iter().filter(|(_, call)| matches(call)).map(|(ticket, _)| *ticket).collect()
    }
}

fn cancellation(id: u64) -> Vec<u8> {
    Request::new(None, "notifications/cancelled", Object::of(&json!({"requestId": id}))).encode()
}
