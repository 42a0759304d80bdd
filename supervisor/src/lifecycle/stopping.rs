//! The steps from a running process to an empty group: close the gate and bring the robot to rest, end
//! its input, SIGTERM, SIGKILL. A crash takes the same steps, for whatever is left of the group.

use std::time::{Duration, Instant};

use fleet_ipc::link::{Detachment, Fault};
use nix::sys::signal::Signal;

use super::{Action, Event, Exit, Policy};

/// How long a server may take to exit once its stdin is closed, before it gets SIGTERM.
const LEAVE_AFTER_INPUT: Duration = Duration::from_secs(2);
const EXTENSION: Duration = Duration::from_secs(2);
const KILL_AGAIN: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Cause {
    Asked,
    Exited(Exit),
    Fault(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Then {
    StayStopped,
    Start,
    FollowPolicy,
}

/// What is known of a process that had been ready.
#[derive(Debug, Clone, Copy)]
pub struct ReadyRun {
    pub ready_for: Duration,
    pub rests_itself: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Releasing,
    InputEnded,
    Terminated,
    Killed,
}

#[derive(Debug)]
pub struct Stopping {
    pub cause: Cause,
    pub then: Then,
    pub past: Option<ReadyRun>,
    pub deadline: Instant,
    step: Step,
    began: Instant,
    policy: Policy,
    exit: Option<Exit>,
    is_empty: bool,
    release: Detachment,
    /// No signal is sent before this time, since a kit robot has asked for time to land.
    spared_until: Instant,
    /// The kit robot's own report of its rest, which counts for more than a wrapper's exit status.
    rested: Option<Result<(), String>>,
}

impl Stopping {
    pub fn begin(
        cause: Cause,
        then: Then,
        past: Option<ReadyRun>,
        policy: Policy,
        now: Instant,
    ) -> (Self, Vec<Action>) {
        let is_wedged = matches!(cause, Cause::Fault(Fault::Wedged(_)));
        let stopping = Self {
            exit: if let Cause::Exited(exit) = cause { Some(exit) } else { None },
            cause,
            then,
            past,
            deadline: now + policy.stop_timeout / 2,
            step: Step::Releasing,
            began: now,
            policy,
            is_empty: false,
            release: Detachment::default(),
            spared_until: now,
            rested: None,
        };
        let kill = is_wedged.then_some(Action::Signal(Signal::SIGKILL));
        let actions =
            kill.into_iter().chain([Action::Detach { rest: stopping.awaits_stop_call() }]).collect();
        (stopping, actions)
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Action> {
        match (self.step, event) {
            (_, Event::Start | Event::Restart) => self.then = Then::Start,
            (_, Event::Stop) => self.then = Then::StayStopped,
            (_, Event::Emptied) => self.is_empty = true,
            (_, Event::Exited(exit)) => self.exit = Some(exit),
            (_, Event::Rested(failure)) => self.rested = Some(failure.map_or(Ok(()), Err)),
            (_, Event::Resting) => {
                self.spared_until = (now + EXTENSION)
                    .min(self.began + self.policy.stop_timeout + self.policy.landing_allowance());
            }

            (Step::Releasing, Event::Detached(release)) => return self.end_input(release, now),
            // The next proxy calls the `stop_tool`.
            (Step::Releasing, Event::ProxyLost) if self.awaits_stop_call() => {}
            (Step::Releasing, Event::ProxyLost | Event::Timeout) => {
                let stop_failure =
                    self.awaits_stop_call().then(|| "its stop_tool was not answered in time".to_owned());
                return self.end_input(Detachment { stop_failure, died_on_probe: false }, now);
            }
            (Step::InputEnded | Step::Terminated, Event::Timeout) if now < self.spared_until => {
                self.deadline = self.spared_until
            }
            (Step::InputEnded, Event::Timeout) => return self.signal(Step::Terminated, now),
            (Step::Terminated | Step::Killed, Event::Timeout) => return self.signal(Step::Killed, now),
            // A robot that is landing is never hurried.
            (Step::InputEnded | Step::Terminated, Event::Hurry) if !self.rests_itself() => {
                return self.signal(Step::Killed, now);
            }
            (_, Event::Hurry | Event::Detached(_) | Event::ProxyLost) => {}
            (_, Event::SpawnFailed { .. } | Event::Ready { .. } | Event::Unusable(_)) => {}
        }
        vec![]
    }

    fn end_input(&mut self, release: Detachment, now: Instant) -> Vec<Action> {
        self.release = release;
        self.step = Step::InputEnded;
        if self.rests_itself() && self.exit.is_none() {
            self.spared_until = self.spared_until.max(now + self.policy.unannounced_rest);
        }
        let has_no_input = self.policy.start_timeout.is_none();
        self.deadline = if self.exit.is_some() || has_no_input {
            now
        } else if self.rests_itself() {
            // A kit robot comes to rest without a signal, so it gets most of `stop_timeout` first.
            self.began + self.policy.stop_timeout * 9 / 10
        } else {
            now + LEAVE_AFTER_INPUT.min(self.policy.stop_timeout / 4)
        };
        vec![Action::EndInput]
    }

    fn signal(&mut self, step: Step, now: Instant) -> Vec<Action> {
        self.step = step;
        let (signal, deadline) = match step {
            Step::Killed => (Signal::SIGKILL, now + KILL_AGAIN),
            _ => (Signal::SIGTERM, self.began + self.policy.stop_timeout),
        };
        self.deadline = deadline;
        vec![Action::Signal(signal)]
    }

    fn rests_itself(&self) -> bool {
        self.past.is_some_and(|past| past.rests_itself)
    }

    pub fn awaits_stop_call(&self) -> bool {
        self.step == Step::Releasing
            && self.cause == Cause::Asked
            && self.past.is_some()
            && self.policy.has_stop_tool
    }

    pub fn is_over(&self) -> bool {
        self.is_empty && self.step != Step::Releasing
    }

    pub fn died_on_probe(&self) -> bool {
        self.past.is_none() && self.release.died_on_probe && matches!(self.cause, Cause::Exited(_))
    }

    /// Whether the process never got to try to bring its device to rest.
    pub fn was_cut_short(&self) -> bool {
        self.rested.is_none() && (self.cause != Cause::Asked || matches!(self.exit, Some(Exit::Signal(_))))
    }

    pub fn is_failure(&self) -> bool {
        self.past.is_none() || self.cause != Cause::Exited(Exit::Code(0))
    }

    pub fn not_at_rest(&self) -> Option<String> {
        if let Some(rested) = &self.rested {
            return rested.clone().err();
        }
        match (&self.release.stop_failure, self.exit) {
            (Some(failure), _) => Some(failure.clone()),
            (None, Some(exit)) if self.rests_itself() && exit != Exit::Code(0) => Some(format!("it {exit}")),
            (None, _) if self.past.is_some() && self.policy.has_stop_tool && self.cause != Cause::Asked => {
                Some(format!("it {}", self.how()))
            }
            (None, _) => None,
        }
    }

    /// How the process ended, as words that complete "the robot …".
    pub fn how(&self) -> String {
        match (&self.cause, self.exit) {
            (Cause::Fault(Fault::Wedged(reason) | Fault::Broken(reason)), _) => reason.clone(),
            (Cause::Exited(exit), _) if self.past.is_none() => format!("{exit} before it answered over MCP"),
            (Cause::Exited(exit), _) => exit.to_string(),
            (Cause::Asked, _) if self.step == Step::Killed => {
                "was told to stop, did not, and was killed".to_owned()
            }
            (Cause::Asked, _) => "was told to stop".to_owned(),
        }
    }
}
