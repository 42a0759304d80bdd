//! Shares one robot among all of its clients. It reaches the robot only through a `Pipe`, and deadlines go by
//! the time that it is given.
//!
//! It promises that a client gets only its own replies and progress, whatever ids it chooses; that a
//! read or an action reaches the robot at most once, and not after its caller has given up; that a stop
//! reaches it whatever its caller does (`stops`); and that every call ends, with a reply or with a
//! failure that says which of *not sent* and *unknown* is true.

mod admission;
mod approval;
mod call;
mod ending;
mod far;
mod hub_motion;
mod inbound;
mod mission;
mod outbound;
mod own_requests;
mod questions;
mod stops;
#[cfg(test)]
mod tests;
mod timeouts;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use fleet_config::{Limits, Robot, StopTool};
use fleet_ipc::claim::Lease;
use fleet_ipc::link::AllowedAction;
use fleet_mcp::declaration::Capability;
use fleet_mcp::far::{Approvals, Interrupted, Interrupter};
use fleet_mcp::wire::{Json, Object, Request};
use fleet_mcp::{Failure, Revision};
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::call_log::CallLog;
use super::health::Health;
use super::mailbox::Sender;
use super::outbox::{Outbox, Pipe};
use super::photo::Photo;
use super::request::ClientRequest;
use super::session::Session;
use super::subscribers::Subscribers;
use crate::record::{Ids, LineNumber, Recorder};
use crate::wire::{List, Profile};
use call::{Call, Stage};
use hub_motion::HubMotion;

pub use timeouts::Silence;

/// Identifies a call. It is also the request id under which the call is first sent to the robot.
pub type Ticket = u64;

/// Wake the tasks around the dispatcher when they have work.
#[derive(Default)]
pub struct Wakers {
    pub write: Notify,
    pub tick: Notify,
    /// Lists or subscriptions need attention.
    pub resync: Notify,
    /// What the next proxy would have to finish has changed.
    pub unfinished: Notify,
    /// The calls that wait for approval have changed.
    pub approvals: watch::Sender<()>,
    /// What has interrupted the last mission that had the robot.
    pub interrupted: watch::Sender<Option<Interrupted>>,
}

/// What to expect of a robot that cannot take calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outlook {
    /// It will be ready without being asked, so calls wait a little.
    Returning,
    /// It has failed, or is on its way out. Its device may still need a stop.
    Down,
    /// It has been brought to rest, or has left the fleet.
    Stopped,
}

pub struct Dispatcher {
    pub name: String,
    pub robot: Rc<Robot>,
    pub limits: Limits,
    pub profile: Option<Rc<Profile>>,
    pub subscribers: Subscribers,
    pub call_log: CallLog,
    pub wakers: Rc<Wakers>,
    /// Lists that the robot has said are changed.
    pub stale: Vec<List>,
    /// How many e-stops there have been, as the supervisor counts them.
    pub estops: u64,
    pub claim: Lease,
    pub photo: Option<Rc<Photo>>,
    /// The reason that callers are given while the robot cannot take calls.
    absence: String,
    outlook: Outlook,
    /// Whether the supervisor says that an e-stop holds.
    is_held: bool,
    /// Whether that e-stop ends by itself, once the robot is at rest.
    pub is_passing: bool,
    /// On a host: what the hub has done that may have set the robot moving.
    hub_motion: Option<HubMotion>,
    /// The id of the key whose action was sent last.
    pub moved_by_key: Option<String>,
    /// What that was before the action with this ticket, which is still open.
    earlier_mover: Option<(Ticket, Option<String>)>,
    /// The supervisor must be told who moves the robot before the next write, in case this proxy dies after it.
    pub must_report: bool,
    /// At a hub: the calls that wait for approval on the robot's host, and when it told of them.
    far_approvals: Option<(Approvals, Instant)>,
    /// How many e-stops this proxy has received that the supervisor has yet to acknowledge.
    own_holds: usize,
    /// When the robot was last stopped, or last in e-stop. No action that was asked earlier may begin.
    stopped_at: Option<Instant>,
    /// Counts actions sent, answered and cancelled. A stop can be joined only while this is unchanged.
    action_events: u64,
    /// The stops that wait in a `fleet_call` for the calls before them.
    promised: BTreeMap<Ticket, StopTool>,
    /// Whether a caller has stopped the robot since the supervisor was last told.
    stop_requested: bool,
    allowed_action: Option<AllowedAction>,
    link: Option<Connection>,
    calls: BTreeMap<Ticket, Call>,
    /// Who started each stateless task, newest last.
    tasks: VecDeque<(String, String)>,
    ids: Ids,
    is_ticking: bool,
}

/// The state that lasts only as long as one process of the robot.
struct Connection {
    outbox: Outbox,
    /// The robot's revision, set while clients' calls may pass.
    open: Option<Revision>,
    /// Whether it has declared that it answers while it acts.
    is_responsive: bool,
    takes_stamps: bool,
    health: Health,
    /// Who waits for each of the bridge's own requests, by id.
    own: HashMap<u64, Sender>,
    /// The bridge's own `subscriptions/listen`, once it is acknowledged.
    listening: Option<u64>,
    /// A cancelled call that may still be running, and until when it holds up calls that take turns.
    abandoned: Option<(u64, Instant)>,
    /// When the process was taken over from an earlier proxy, if it has answered nothing since.
    inherited: Option<Instant>,
    /// When the robot last answered a stop.
    stop_answered: Option<Instant>,
}

impl Dispatcher {
    pub fn new(name: &str, robot: Robot, recorder: Rc<Recorder>, now: Instant) -> Self {
        let mut call_log = CallLog::new(name, Rc::clone(&recorder), now);
        call_log.host = robot.far.as_ref().map(|far| far.host.to_string());
        Self {
            name: name.to_owned(),
            robot: Rc::new(robot),
            limits: Limits::default(),
            profile: None,
            subscribers: Subscribers::default(),
            ids: recorder.ids.clone(),
            call_log,
            wakers: Rc::default(),
            stale: Vec::new(),
            estops: 0,
            absence: format!("{name} is starting"),
            outlook: Outlook::Returning,
            is_held: false,
            is_passing: false,
            hub_motion: None,
            moved_by_key: None,
            earlier_mover: None,
            must_report: false,
            far_approvals: None,
            own_holds: 0,
            stopped_at: None,
            action_events: 0,
            promised: BTreeMap::new(),
            stop_requested: false,
            allowed_action: None,
            link: None,
            calls: BTreeMap::new(),
            tasks: VecDeque::new(),
            claim: Lease::default(),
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
        self.outlook == Outlook::Returning
    }

    pub fn absence(&self) -> Failure {
        Failure::not_sent(&self.absence).caused_by(if self.is_returning() {
            fleet_mcp::Cause::Fault
        } else {
            fleet_mcp::Cause::Down
        })
    }

    pub fn set_absence(&mut self, absence: String, outlook: Outlook, now: Instant) {
        (self.absence, self.outlook) = (absence, outlook);
        if !self.is_returning() && !self.is_open() {
            self.drop_unapproved(&self.absence(), now);
        }
        self.dispatch_waiting(now);
    }

    pub fn connect(&mut self, pipe: Rc<dyn Pipe>, now: Instant) {
        self.link = Some(Connection {
            outbox: Outbox::new(pipe),
            open: None,
            is_responsive: false,
            takes_stamps: false,
            health: Health::heard_at(now),
            own: HashMap::new(),
            listening: None,
            abandoned: None,
            inherited: None,
            stop_answered: None,
        });
    }

    /// Lets calls through, now that the robot's profile is known.
    pub fn open(&mut self, now: Instant) {
        let (Some(link), Some(profile)) = (&mut self.link, &self.profile) else { return };
        (link.open, link.health) = (Some(profile.revision), Health::heard_at(now));
        (link.is_responsive, link.takes_stamps) =
            (profile.can(Capability::Responsive), profile.has_declaration());
        self.wakers.tick.notify_one();
        self.dispatch_waiting(now);
    }

    /// Lets no more calls through. Unread calls wait for the next process; stops stay in the pipe, since this
    /// process may still read them.
    pub fn close(&mut self, what_happened: &str, now: Instant) {
        let Some(link) = self.link.as_mut().filter(|link| link.open.is_some()) else { return };
        link.open = None;
        self.interrupt_mission(Interrupter::Fault, |robot| format!("{robot} {what_happened}"), now);
        self.drop_unapproved(
            &Failure::not_sent(format!("{} {what_happened} while it waited for approval", self.name)),
            now,
        );
        // Newest first, so that the robot cannot read past a call that is withdrawn.
        for ticket in self.tickets(|call| call.stage.is_under_way() && !call.is_stop()).into_iter().rev() {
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

    /// Lets go of the process. Returns whether it ever read from its stdin.
    pub fn disconnect(&mut self, now: Instant) -> bool {
        self.close(if self.robot.far.is_some() { "lost the link to its host" } else { "ended" }, now);
        self.far_approvals = None;
        // Writes the end of a half-written line that was withdrawn, so that it cannot parse.
        let _ = self.flush(0);
        let Some(mut link) = self.link.take() else { return false };
        link.outbox.forget_read();
        self.requeue_stops(&link.outbox, now);
        link.outbox.has_been_read_from()
    }

    /// Writes to the robot the lines that the audit no longer holds up; `written` is how far
    /// the audit has got.
    pub fn flush(&mut self, written: LineNumber) -> io::Result<()> {
        let Some(link) = &mut self.link else { return Ok(()) };
        link.outbox.release(written);
        link.outbox.flush()
    }

    /// The line of the audit that the next action waits for.
    pub fn awaited_line(&self) -> Option<LineNumber> {
        self.link.as_ref()?.outbox.held().next().map(|(_, line)| line)
    }

    /// The client's connection has closed. In the stateless protocol that cancels the call; in the session
    /// protocol, a call that the robot has read runs on. A stop always does.
    pub fn hang_up(&mut self, ticket: Ticket, now: Instant) {
        let Some(call) = self.calls.get(&ticket).filter(|call| !call.is_stop()) else { return };
        let runs_on =
            (call.request.client.session.is_some() || self.outlasts_link(call)) && call.questions.is_empty();
        match &mut self.link {
            Some(link) if runs_on && matches!(call.stage, Stage::Sent(_)) => {
                if link.outbox.withdraw(call.id) {
                    self.fail(ticket, Failure::not_sent("its caller left"), now);
                }
                self.wakers.write.notify_one();
            }
            _ => self.give_up(ticket, Failure::not_sent("its caller left"), now),
        }
    }

    /// Cancels the session's calls that have this id, or with `None` all of them. Its stops go on.
    pub fn cancel(&mut self, session: &Rc<Session>, id: Option<&Json>, now: Instant) {
        let has_id = |call: &Call| {
            id.is_none_or(|id| call.request.message.id.as_ref().is_some_and(|own| own.is_same_id(id)))
        };
        let is_meant = |call: &Call| call.request.client.is_in(session) && has_id(call);
        self.give_up_all(is_meant, &Failure::not_sent("its caller cancelled it"), now);
    }

    pub fn request_of(&self, ticket: Ticket) -> Option<Rc<ClientRequest>> {
        self.calls.get(&ticket).map(|call| Rc::clone(&call.request))
    }

    /// Whether this caller may ask about a task. The robot decides for one that is no longer remembered.
    pub fn may_see_task(&self, task: &str, caller: &str) -> bool {
        self.tasks.iter().find(|(id, _)| id == task).is_none_or(|(_, creator)| *creator == caller)
    }

    /// Sends a message that has no reply. It is dropped if the robot's backlog is over `max_queue`.
    fn tell_robot(&mut self, message: Vec<u8>) {
        if let Some(link) = self.link.as_mut().filter(|link| link.outbox.backlog() < self.limits.max_queue) {
            link.outbox.push(None, message);
            self.wakers.write.notify_one();
        }
    }

    fn tickets(&self, matches: impl Fn(&Call) -> bool) -> Vec<Ticket> {
        self.calls.iter().filter(|(_, call)| matches(call)).map(|(ticket, _)| *ticket).collect()
    }
}

fn cancellation(id: u64) -> Vec<u8> {
    Request::new(None, "notifications/cancelled", Object::of(&json!({"requestId": id}))).encode()
}
