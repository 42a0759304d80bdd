//! One member's life as a state machine: events and the time go in, actions come out.
//!
//! It promises that a process is spawned only when the group before it is empty, and that every stop
//! reaches SIGKILL within `stop_timeout` for each process, or [`Policy::landing_allowance`] later for a
//! robot that is landing.

pub mod backoff;
mod stopping;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::{Duration, Instant};

use fleet_config::Restart;
use fleet_ipc::command::State;
use fleet_ipc::link::{Detachment, Fault, Opening};
use nix::sys::signal::Signal;

use backoff::Backoff;
use stopping::{Cause, ReadyRun, Stopping, Then};

/// What a landing robot is allowed beyond the time that it has declared.
const LANDING_MARGIN: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub restart: Restart,
    /// The longest delay before a restart.
    pub max_delay: Duration,
    /// `None` for a service, which is ready as soon as it runs.
    pub start_timeout: Option<Duration>,
    pub stop_timeout: Duration,
    pub has_stop_tool: bool,
    /// How long the robot says that it may take to come to rest.
    pub rest_timeout: Duration,
    /// The time that a robot with no lifeline has declared. It cannot ask for time, so it gets this unasked.
    pub unannounced_rest: Duration,
}

impl Policy {
    /// How far past `stop_timeout` a robot may go on landing, if it keeps asking for time.
    pub fn landing_allowance(&self) -> Duration {
        self.rest_timeout + LANDING_MARGIN
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Code(i32),
    /// By number, since a real-time signal has no name.
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Start,
    Stop,
    Restart,
    /// A second Ctrl-C.
    Hurry,
    /// `is_missing`: the command or its folder does not exist, which only a person can fix.
    SpawnFailed {
        reason: String,
        is_missing: bool,
    },
    Ready {
        rests_itself: bool,
    },
    Unusable(Fault),
    /// The group's leader has ended.
    Exited(Exit),
    /// No process of the group is left.
    Emptied,
    Detached(Detachment),
    /// A kit robot is coming to rest, and asks for time.
    Resting,
    /// A kit robot has finished coming to rest. Holds the reason if its rest is not confirmed.
    Rested(Option<String>),
    ProxyLost,
    /// [`Lifecycle::deadline`] has come.
    Timeout,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Spawn(Opening),
    Detach {
        rest: bool,
    },
    EndInput,
    Signal(Signal),
    /// The processes are gone, and their pipes can be closed.
    Ended {
        how: String,
    },
    /// A stop is over, and nothing has confirmed that the device is at rest.
    Unconfirmed(String),
    /// The process ended unasked, or never became ready. `retry` is the delay before the next start.
    Down {
        reason: String,
        retry: Option<Duration>,
    },
    Up,
}

#[derive(Debug)]
enum Phase {
    Stopped,
    Failed,
    Backoff { until: Instant },
    Starting { deadline: Instant },
    Ready { since: Instant, rests_itself: bool },
    Stopping(Box<Stopping>),
}

#[derive(Debug)]
pub struct Lifecycle {
    pub policy: Policy,
    pub restarts: u64,
    phase: Phase,
    backoff: Backoff,
    /// Whether to probe the protocol at the next start. A server that dies of the probe gets one
    /// more start without it.
    probe: bool,
    /// The device may still be doing what the last process told it.
    unclean: bool,
    /// Why the device's rest is unconfirmed. Cleared when a stop has reported it or a new process is ready.
    unconfirmed: Option<String>,
    has_been_ready: bool,
    had_stop: Option<bool>,
    may_be_moving: bool,
    is_started_to_stop: bool,
}

impl Lifecycle {
    pub fn new(policy: Policy, unclean: bool, seed: u64) -> Self {
        let backoff = Backoff::new(seed);
        Self {
            policy,
            restarts: 0,
            phase: Phase::Stopped,
            backoff,
            probe: true,
            unclean,
            unconfirmed: None,
            has_been_ready: false,
            had_stop: None,
            may_be_moving: false,
            is_started_to_stop: false,
        }
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Stopped => State::Stopped,
            Phase::Failed => State::Failed,
            Phase::Backoff { .. } => State::Backoff,
            Phase::Starting { .. } => State::Starting,
            Phase::Ready { .. } => State::Ready,
            Phase::Stopping(_) => State::Stopping,
        }
    }

    /// Whether the member is ready or will become so without being asked, so that a call should wait for it.
    pub fn is_returning(&self) -> bool {
        match &self.phase {
            _ if self.is_started_to_stop => false,
            Phase::Stopped | Phase::Failed => false,
            Phase::Backoff { .. } | Phase::Starting { .. } | Phase::Ready { .. } => true,
            Phase::Stopping(stopping) => match stopping.then {
                Then::StayStopped => false,
                Then::Start => true,
                Then::FollowPolicy => self.policy.restart != Restart::Never,
            },
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Stopped | Phase::Failed | Phase::Ready { .. } => None,
            Phase::Backoff { until } => Some(*until),
            Phase::Starting { deadline } => Some(*deadline),
            Phase::Stopping(stopping) => Some(stopping.deadline),
        }
    }

    /// Whether the last process that was ready had a way to stop its device. `None` if none has been.
    pub fn had_stop(&self) -> Option<bool> {
        self.had_stop
    }

    /// Whether a process ended before it could try to bring its device to rest, and no other has since.
    pub fn may_be_moving(&self) -> bool {
        self.may_be_moving
    }

    /// Whether the process is being started only to bring its device to rest.
    pub fn is_started_to_stop(&self) -> bool {
        self.is_started_to_stop
    }

    /// Whether the next start, even of another run, must be told that the device may be moving.
    pub fn owes_stop_call(&self) -> bool {
        self.unclean && (self.policy.has_stop_tool || self.had_stop == Some(true))
    }

    /// Whether a proxy still owes this member its `stop_tool` call.
    pub fn awaits_stop_call(&self) -> bool {
        matches!(&self.phase, Phase::Stopping(stopping) if stopping.awaits_stop_call())
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Action> {
        if matches!(event, Event::Start | Event::Restart)
            && !matches!((&self.phase, &event), (Phase::Ready { .. }, Event::Start))
        {
            self.backoff.reset();
            self.is_started_to_stop = false;
        }
        match (&mut self.phase, event) {
            (Phase::Stopped | Phase::Failed | Phase::Backoff { .. }, Event::Start | Event::Restart) => {
                self.spawn(now)
            }
            (Phase::Stopped | Phase::Failed | Phase::Backoff { .. }, Event::Stop) if self.may_be_moving => {
                self.start_to_stop(now)
            }
            (Phase::Stopped | Phase::Failed | Phase::Backoff { .. }, Event::Stop) => {
                self.phase = Phase::Stopped;
                Vec::from_iter(self.unconfirmed.take().map(Action::Unconfirmed))
            }
            (Phase::Backoff { .. }, Event::Timeout) => {
                self.restarts += 1;
                self.spawn(now)
            }
            (Phase::Stopped | Phase::Failed | Phase::Backoff { .. }, _) => vec![],

            (Phase::Starting { .. }, Event::Ready { rests_itself }) => {
                self.phase = Phase::Ready { since: now, rests_itself };
                (self.unclean, self.unconfirmed, self.has_been_ready) = (false, None, true);
                self.may_be_moving = false;
                if self.is_started_to_stop {
                    self.stop(Cause::Asked, Then::StayStopped, now)
                } else {
                    vec![Action::Up]
                }
            }
            // The process that is starting can bring the device to rest, once it is ready.
            (Phase::Starting { .. }, Event::Stop) if self.may_be_moving || self.is_started_to_stop => {
                (self.may_be_moving, self.is_started_to_stop) = (false, true);
                vec![]
            }
            (Phase::Starting { .. }, Event::SpawnFailed { .. }) if self.is_started_to_stop => {
                (self.phase, self.is_started_to_stop) = (Phase::Stopped, false);
                Vec::from_iter(self.unconfirmed.take().map(Action::Unconfirmed))
            }
            // An executable that has worked may be missing only while it is replaced.
            (Phase::Starting { .. }, Event::SpawnFailed { reason, is_missing: true })
                if !self.has_been_ready =>
            {
                self.phase = Phase::Failed;
                vec![Action::Down { reason, retry: None }]
            }
            (Phase::Starting { .. }, Event::SpawnFailed { reason, .. }) => {
                vec![self.follow_policy(reason, true, Duration::ZERO, now)]
            }
            (Phase::Starting { .. }, Event::Timeout) => {
                let limit = humantime::format_duration(self.policy.start_timeout.unwrap_or_default());
                let reason = format!(
                    "did not answer over MCP within {limit}; check that it is a stdio MCP server, or raise start_timeout"
                );
                self.stop(Cause::Fault(Fault::Broken(reason)), Then::FollowPolicy, now)
            }
            // Half a handshake cannot be handed to the next proxy.
            (Phase::Starting { .. }, Event::ProxyLost) => self.stop(Cause::Asked, Then::Start, now),

            (Phase::Starting { .. } | Phase::Ready { .. }, event) => match event {
                Event::Stop => self.stop(Cause::Asked, Then::StayStopped, now),
                Event::Restart => self.stop(Cause::Asked, Then::Start, now),
                Event::Exited(exit) => self.stop(Cause::Exited(exit), Then::FollowPolicy, now),
                Event::Unusable(fault) => self.stop(Cause::Fault(fault), Then::FollowPolicy, now),
                Event::Start | Event::Hurry | Event::Ready { .. } | Event::ProxyLost => vec![],
                // A kit robot is exiting unasked, as after a signal from outside; `Exited` will follow.
                Event::Resting | Event::Rested(_) => vec![],
                Event::SpawnFailed { .. } | Event::Emptied | Event::Detached(_) | Event::Timeout => vec![],
            },

            (Phase::Stopping(stopping), event) => {
                let mut actions = stopping.handle(event, now);
                if stopping.is_over()
                    && let Phase::Stopping(over) = std::mem::replace(&mut self.phase, Phase::Stopped)
                {
                    actions.extend(self.after(&over, now));
                }
                actions
            }
        }
    }

    fn spawn(&mut self, now: Instant) -> Vec<Action> {
        self.phase = Phase::Starting { deadline: now + self.policy.start_timeout.unwrap_or_default() };
        vec![Action::Spawn(Opening::Handshake { probe: self.probe, stop_first: self.unclean })]
    }

    /// Starts one more process to bring the device to rest, whatever the restart policy: a stop must
    /// leave nothing moving.
    fn start_to_stop(&mut self, now: Instant) -> Vec<Action> {
        (self.may_be_moving, self.is_started_to_stop) = (false, true);
        self.spawn(now)
    }

    fn stop(&mut self, cause: Cause, then: Then, now: Instant) -> Vec<Action> {
        let past = match self.phase {
            Phase::Ready { since, rests_itself } => Some(ReadyRun { ready_for: now - since, rests_itself }),
            _ => None,
        };
        let (stopping, actions) = Stopping::begin(cause, then, past, self.policy, now);
        self.phase = Phase::Stopping(Box::new(stopping));
        actions
    }

    fn after(&mut self, over: &Stopping, now: Instant) -> Vec<Action> {
        let not_at_rest = over.not_at_rest();
        if let Some(past) = over.past {
            self.had_stop = Some(past.rests_itself || self.policy.has_stop_tool);
            self.unclean = not_at_rest.is_some();
            self.may_be_moving = self.unclean && over.was_cut_short() && !self.is_started_to_stop;
        }
        self.unconfirmed = not_at_rest.or(self.unconfirmed.take());
        let ended = Action::Ended { how: over.how() };
        let then = if std::mem::take(&mut self.is_started_to_stop) { Then::StayStopped } else { over.then };
        if then == Then::StayStopped && self.may_be_moving {
            return [ended].into_iter().chain(self.start_to_stop(now)).collect();
        }
        let is_awaited = then == Then::StayStopped || (over.cause == Cause::Asked && over.past.is_some());
        let mut actions = Vec::from_iter(self.unconfirmed.take_if(|_| is_awaited).map(Action::Unconfirmed));
        actions.push(ended);
        match then {
            Then::StayStopped => {}
            Then::Start => actions.extend(self.spawn(now)),
            Then::FollowPolicy if self.probe && over.died_on_probe() => {
                self.probe = false;
                actions.extend(self.spawn(now));
            }
            Then::FollowPolicy => {
                self.probe |= over.past.is_none();
                let ran = over.past.map_or(Duration::ZERO, |past| past.ready_for);
                actions.push(self.follow_policy(over.how(), over.is_failure(), ran, now));
            }
        }
        actions
    }

    fn follow_policy(&mut self, reason: String, is_failure: bool, ran: Duration, now: Instant) -> Action {
        let retry = match (self.policy.restart, is_failure) {
            (Restart::Always, _) | (Restart::OnFailure, true) => {
                Some(self.backoff.after(ran).min(self.policy.max_delay))
            }
            (Restart::OnFailure, false) | (Restart::Never, _) => None,
        };
        self.phase = match retry {
            Some(delay) => Phase::Backoff { until: now + delay },
            None if is_failure => Phase::Failed,
            None => Phase::Stopped,
        };
        Action::Down { reason, retry }
    }
}
