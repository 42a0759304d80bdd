//! The robots, each shared by all clients. A bridge lives as long as its robot is in the fleet, across any
//! number of its processes.
//!
//! `dispatcher` makes every routing decision; `attachment` moves the bytes of one process, to which
//! `handshake`, `resync` and `halt` speak on the bridge's own behalf. `robots` is the table of all bridges.

mod attachment;
mod call_log;
pub mod combined;
mod device;
pub mod dialect;
pub mod directory;
mod dispatcher;
mod far;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod halt;
mod handle;
mod handshake;
mod health;
pub mod mailbox;
pub mod offer;
mod outbox;
mod photo;
mod recording;
mod request;
mod resync;
mod robots;
mod session;
mod subscribers;
mod telemetry;

pub use handle::Status;
pub use robots::Robots;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use fleet_config::{Name, Robot};
use fleet_credentials::signer::Signer;
use fleet_ipc::command::{HaltResult, State};
use fleet_ipc::link::{Fault, FromProxy, Unfinished};
use fleet_mcp::Failure;
use fleet_mcp::wire::Json;
use fleet_os::processes::Group;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinHandle};

use crate::process::Supervisor;
use crate::record::Recorder;
use crate::wire::{List, Profile};
use attachment::Attachment;
use dispatcher::{Dispatcher, Outlook, Silence};
use session::Sessions;

pub use dispatcher::Ticket;
pub use photo::Photo;
pub use recording::Recording;
pub use request::{Client, ClientRequest, Via, tool_call};
pub use session::{Choices, Level, Session};
pub use subscribers::Interest;
pub use telemetry::{RECORDING_INTERVAL, Sample, Telemetry};

/// How long a stop may lie unread before its robot is checked for having been frozen.
const FROZEN_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Bridge {
    pub name: String,
    pub sessions: RefCell<Sessions>,
    pub recorder: Rc<Recorder>,
    pub restarts: Cell<u64>,
    /// When the robot's current process started.
    pub started: Cell<Option<Instant>>,
    /// Why its last process failed, or why its host cannot be reached.
    pub last_exit: RefCell<Option<String>>,
    /// What came of the e-stop that holds, once that is known.
    pub halted: RefCell<Option<HaltResult>>,
    telemetry: RefCell<Weak<Telemetry>>,
    sample: RefCell<Option<Rc<Sample>>>,
    device: RefCell<fleet_ipc::health::Device>,
    dispatcher: RefCell<Dispatcher>,
    state: Cell<State>,
    attachment: RefCell<Option<Rc<Attachment>>>,
    /// Notified when the profile arrives or the state changes.
    news: Notify,
    /// Tells `/mcp` that its list is out of date.
    tools_changed: Rc<Notify>,
    supervisor: Rc<Supervisor>,
    /// The task that carries out the supervisor's last order to halt.
    halting: Cell<Option<AbortHandle>>,
    /// What the supervisor was last told to keep for the next proxy.
    reported: RefCell<Unfinished>,
    tasks: RefCell<Vec<JoinHandle<()>>>,
}

impl Bridge {
    fn start(
        name: &str,
        robot: Robot,
        supervisor: Rc<Supervisor>,
        recorder: Rc<Recorder>,
        signer: Signer,
        tools_changed: Rc<Notify>,
    ) -> Rc<Self> {
        let bridge = Rc::new(Self {
            name: name.to_owned(),
            sessions: RefCell::new(Sessions::new(signer, name)),
            dispatcher: RefCell::new(Dispatcher::new(name, robot, Rc::clone(&recorder), Instant::now())),
            state: Cell::new(State::Starting),
            attachment: RefCell::default(),
            news: Notify::new(),
            recorder,
            restarts: Cell::default(),
            started: Cell::default(),
            last_exit: RefCell::default(),
            halted: RefCell::default(),
            telemetry: RefCell::default(),
            sample: RefCell::default(),
            device: RefCell::default(),
            tools_changed,
            supervisor,
            halting: Cell::default(),
            reported: RefCell::default(),
            tasks: RefCell::default(),
        });
        bridge.tasks.replace(vec![
            tokio::task::spawn_local(Rc::clone(&bridge).keep_time()),
            tokio::task::spawn_local(Rc::clone(&bridge).keep_reporting()),
            tokio::task::spawn_local(Rc::clone(&bridge).follow_device()),
        ]);
        bridge
    }

    /// Restores the profile and the sessions' choices that an earlier proxy left with the supervisor.
    pub fn restore(&self, profile: Option<&str>, kept: &[(String, String)]) {
        self.dispatcher().profile = profile.and_then(Profile::restore).map(Rc::new);
        for (key, choices) in kept {
            let id = key.split_once(' ').filter(|(robot, _)| *robot == self.name).map(|(_, id)| id);
            if let Some(session) = id.and_then(|id| self.sessions.borrow_mut().find(id.as_bytes())) {
                session.choices.replace(serde_json::from_str(choices).unwrap_or_default());
            }
        }
        self.update_warnings();
    }

    pub fn configure(&self, robot: Robot) {
        self.dispatcher().configure(robot, Instant::now());
        self.update_warnings();
        self.tools_changed.notify_one();
    }

    fn update_warnings(&self) {
        if let Some(profile) = self.profile().filter(|_| !fleet_mcp::endpoint::is_own(&self.name)) {
            self.supervisor
                .warn(&self.name, crate::policy::warnings::about(&self.name, &self.robot(), &profile));
        }
    }

    /// Whether the robot can move, so that e-stops apply to it.
    pub fn moves(&self) -> bool {
        self.robot().moves.unwrap_or_else(|| self.profile().is_none_or(|profile| profile.moves()))
    }

    /// The borrow must not be held across an `await`, or across a call of another method of the bridge.
    fn dispatcher(&self) -> RefMut<'_, Dispatcher> {
        self.dispatcher.borrow_mut()
    }

    pub fn robot(&self) -> Rc<Robot> {
        Rc::clone(&self.dispatcher().robot)
    }

    pub fn profile(&self) -> Option<Rc<Profile>> {
        self.dispatcher().profile.clone()
    }

    pub fn state(&self) -> State {
        // The supervisor reports `Ready` a moment after the first calls can pass.
        if self.dispatcher().is_open() && !self.is_far() { State::Ready } else { self.state.get() }
    }

    /// Waits, up to `timeout`, for a robot that has never yet been ready.
    pub async fn first_profile(&self, timeout: Duration) -> Result<Rc<Profile>, Failure> {
        if let Some(profile) = self.profile() {
            return Ok(profile);
        }
        let arrival = async {
            while self.profile().is_none() && self.dispatcher().is_returning() {
                self.news.notified().await;
            }
        };
        let _ = tokio::time::timeout(timeout, arrival).await;
        self.profile().ok_or_else(|| self.dispatcher().absence())
    }

    /// Waits for the first profile as long as a call would: `limits.restart_wait`.
    pub async fn profile_soon(&self) -> Result<Rc<Profile>, Failure> {
        let timeout = self.dispatcher().limits.restart_wait;
        self.first_profile(timeout).await
    }

    pub fn set_state(
        &self,
        state: State,
        is_returning: bool,
        may_be_moving: bool,
        last_exit: Option<String>,
    ) {
        self.last_exit.replace(last_exit.clone());
        let name = &self.name;
        let last = last_exit.as_ref().map(|exit| format!(" (last: {exit})")).unwrap_or_default();
        let absence = match state {
            State::Unreachable => format!("{name} cannot be called: {}", last_exit.unwrap_or_default()),
            State::Starting if self.profile().is_none() => format!("{name} is still starting{last}"),
            _ if is_returning => format!("{name} is restarting{last}"),
            State::Failed => format!("{name} has failed{last}; a person can run `fleet start {name}`"),
            _ => format!("{name} is {state}; a person can run `fleet start {name}`"),
        };
        self.state.set(state);
        let outlook = match state {
            _ if is_returning => Outlook::Returning,
            State::Stopped if !may_be_moving => Outlook::Stopped,
            _ => Outlook::Down,
        };
        self.dispatcher().set_absence(absence, outlook, Instant::now());
        self.news.notify_waiters();
    }

    /// Changes what a session has chosen, in a way that outlives this proxy.
    pub fn choose<T>(&self, session: &Session, change: impl FnOnce(&mut Choices) -> T) {
        change(&mut session.choices.borrow_mut());
        let (key, value) = (format!("{} {}", self.name, session.id), Json::of(&session.choices).to_string());
        self.supervisor.tell(&FromProxy::Keep { key, value });
    }

    pub fn end_session(&self, session: &Rc<Session>) {
        self.choose(session, |choices| *choices = Choices { has_ended: true, ..Choices::default() });
        let mut dispatcher = self.dispatcher();
        dispatcher.subscribers.end_stream_of(session);
        dispatcher.wakers.resync.notify_one();
    }

    /// Ends every call and stream, for good.
    pub fn retire(&self, why: &str) {
        self.detach();
        self.dispatcher().set_absence(format!("{} {why}", self.name), Outlook::Stopped, Instant::now());
        self.dispatcher().announce_change(List::Tools);
        self.dispatcher().subscribers.dismiss();
        self.dispatcher().wakers.approvals.send_replace(());
        self.supervisor.warn(&self.name, None);
        self.tools_changed.notify_one();
        self.news.notify_waiters();
        self.tasks.take().iter().for_each(JoinHandle::abort);
        self.halting.take().iter().for_each(AbortHandle::abort);
        self.supervisor.flush_log();
    }

    /// Tells the supervisor something of a robot, after the log lines that came before it.
    pub fn tell(&self, message: impl FnOnce(Name) -> FromProxy) {
        self.supervisor.flush_log();
        // The fleet's own endpoints have no valid robot name, and no process to report on.
        if let Ok(name) = Name::try_from(self.name.clone()) {
            self.supervisor.tell(&message(name));
        }
    }

    fn set_profile(&self, profile: Profile) {
        let stored = Json::of(&profile).to_string();
        if self.profile().is_none_or(|old| old.list(List::Tools) != profile.list(List::Tools)) {
            self.tools_changed.notify_one();
        }
        self.dispatcher().profile = Some(Rc::new(profile));
        self.update_warnings();
        self.tell(|name| FromProxy::Profile { name, profile: stored });
        self.news.notify_waiters();
    }

    async fn keep_time(self: Rc<Self>) {
        let (wakers, mut stop_unread_since) = (Rc::clone(&self.dispatcher().wakers), None);
        loop {
            let next = self.dispatcher().next_tick(Instant::now());
            let Some(next) = next else {
                wakers.tick.notified().await;
                continue;
            };
            if tokio::time::timeout_at(next.into(), wakers.tick.notified()).await.is_err() {
                let silence = self.dispatcher().tick(Instant::now());
                silence.into_iter().for_each(|silence| self.on_silence(&silence));
                // Resumes a suspended supervisor: the stop may wait for a restart, or for room in
                // the robot's stderr.
                if self.dispatcher().awaits_stop() {
                    self.supervisor.wake();
                }
                if !self.dispatcher().has_unread_stop() {
                    stop_unread_since = None;
                } else if stop_unread_since.get_or_insert_with(Instant::now).elapsed() >= FROZEN_TIMEOUT {
                    stop_unread_since = None;
                    self.replace_if_frozen();
                }
            }
        }
    }

    /// A process that a signal has stopped would hold a stop up until `health_timeout`.
    fn replace_if_frozen(&self) {
        let group = self.attachment.borrow().as_ref().and_then(|attachment| attachment.group);
        if let Some(group) = group.filter(Group::is_frozen) {
            self.replace(group, "was frozen while a stop waited, and was killed".to_owned());
        }
    }

    fn replace(&self, group: Group, why: String) {
        self.dispatcher().close("stopped answering", Instant::now());
        self.tell(|name| FromProxy::Unusable { name, group, fault: Fault::Wedged(why) });
    }

    async fn keep_reporting(self: Rc<Self>) {
        let wakers = Rc::clone(&self.dispatcher().wakers);
        loop {
            wakers.unfinished.notified().await;
            self.report_unfinished();
        }
    }

    fn report_unfinished(&self) {
        let (news, count) = {
            let mut dispatcher = self.dispatcher();
            (dispatcher.take_stop_news(), dispatcher.estops)
        };
        if let Some(action) = news.allowed_action {
            self.tell(|name| FromProxy::ActedInEstop { name, count, action });
        }
        if self.reported.replace(news.unfinished.clone()) != news.unfinished || news.stop_requested {
            let (unfinished, stop_requested) = (news.unfinished, news.stop_requested);
            self.tell(|name| FromProxy::Unfinished { name, unfinished, stop_requested });
        }
    }

    fn on_silence(&self, silence: &Silence) {
        let Some(group) = self.attachment.borrow().as_ref().and_then(|attachment| attachment.group) else {
            return;
        };
        if *silence == Silence::Unexplained || group.is_frozen() {
            let limit = humantime::format_duration(self.robot().health_timeout);
            self.replace(
                group,
                format!("answered no health probe for {limit} (health_timeout), and was killed"),
            );
        }
    }
}
