//! Gets an e-stop to one robot, by whichever way is open, and finds out truthfully what came of it.
//!
//! A kit robot hears it on its lifeline, and any other through the proxy. A process that does not take it
//! in is killed, and its successor is told. The proxy's gate is closed to actions in every case.

use std::time::{Duration, Instant};

use fleet_control::channel::Sender;
use fleet_control::command::{Halt, State};
use fleet_control::link::{Fault, ToProxy};
use fleet_lifeline::{Order, Report};
use tokio::sync::oneshot;

use super::Member;
use crate::fleet::Context;
use crate::latch::Latch;
use crate::lifecycle::{Event, LANDING_ALLOWANCE};

/// A kit robot acknowledges at once, even in the middle of a move.
const HEARING_TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for a landing, whatever `stop_timeout` says.
const KIT_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Estop {
    pub is_latched: bool,
    /// By its last process that was ready.
    pub is_said_to_be_still: bool,
    count: u64,
    hear_by: Option<Instant>,
    pending: Option<Pending>,
    halt: Option<Halt>,
}

struct Pending {
    waiters: Vec<oneshot::Sender<Halt>>,
    deadline: Instant,
    /// One start is made for the stop's sake, past any backoff or restart policy.
    may_start: bool,
}

impl Estop {
    pub fn latched(is_latched: bool) -> Self {
        Self { is_latched, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.hear_by.into_iter().chain(self.pending.as_ref().map(|pending| pending.deadline)).min()
    }
}

impl Member {
    pub fn estop(&mut self, context: &mut Context) -> oneshot::Receiver<Halt> {
        let (waiter, halt) = oneshot::channel();
        let mut waiters = self.estop.pending.take().map(|pending| pending.waiters).unwrap_or_default();
        waiters.push(waiter);
        let (deadline, may_start) = (
            Instant::now() + self.config.launch.stop_timeout,
            self.life.is_returning() || self.life.is_adrift(),
        );
        self.estop.pending = Some(Pending { waiters, deadline, may_start });
        (self.estop.is_latched, self.estop.count) = (true, self.estop.count + 1);
        self.tell_lifeline();
        self.tell_latch(context);
        self.ask_proxy_to_halt(context);
        context.announce(self.name().as_str(), "e-stop");
        self.follow_up_estop(context);
        halt
    }

    /// Whether an e-stop concerns it.
    pub fn moves(&self) -> bool {
        self.config.robot.as_ref().is_some_and(|robot| robot.moves.unwrap_or(!self.estop.is_said_to_be_still))
    }

    /// After it may have turned out to move, or not to.
    pub fn follow_latch(&mut self, latch: &Latch, context: &Context) {
        let is_latched = self.moves() && latch.holds(self.name());
        if std::mem::replace(&mut self.estop.is_latched, is_latched) != is_latched {
            self.tell_lifeline();
            self.tell_latch(context);
        }
        if !self.moves() {
            self.on_halted(self.estop.count, Halt::Stopped, context);
        }
    }

    pub fn resume(&mut self, context: &Context) {
        if std::mem::take(&mut self.estop.is_latched) {
            // An e-stop that is still on its way must arrive first.
            if self.estop.pending.is_none() {
                self.tell_lifeline();
                self.tell_latch(context);
            }
            context.announce(self.name().as_str(), "resumed");
        }
    }

    pub fn on_lifeline(&mut self, sender: Sender, context: &mut Context) {
        let Some(child) = self.child.as_mut().filter(|child| child.lifeline.is_none()) else { return };
        child.lifeline = Some(sender);
        // For whoever must end it if the supervisor is killed, and cannot hear that it is landing.
        context.forget(child.group);
        child.group.stop_timeout += LANDING_ALLOWANCE;
        context.record(child.group);
        self.have_watched(context);
        self.tell_lifeline();
    }

    pub fn on_report(&mut self, report: Report, context: &mut Context) {
        match report {
            Report::Hello { .. } => {}
            Report::Heard => self.estop.hear_by = None,
            Report::Halted { count, failure } => {
                self.on_halted(count, failure.map_or(Halt::Stopped, Halt::Unconfirmed), context)
            }
            Report::Resting => self.handle(Event::Resting, context),
            Report::Rested { failure } => {
                self.handle(Event::Rested(failure), context);
                self.lifeline().inspect(|lifeline| lifeline.send(&Order::Bye));
            }
        }
    }

    pub fn on_halted(&mut self, count: u64, halt: Halt, context: &Context) {
        let Some(pending) = self.estop.pending.take_if(|_| count == self.estop.count) else { return };
        context.announce(self.config.name.as_str(), format_args!("e-stop: {halt}"));
        pending.waiters.into_iter().for_each(|waiter| drop(waiter.send(halt.clone())));
        self.estop.halt = Some(halt);
        if !self.estop.is_latched {
            self.tell_lifeline();
        }
        self.tell_latch(context);
    }

    pub fn check_estop(&mut self, now: Instant, context: &mut Context) {
        if self.estop.hear_by.take_if(|deadline| *deadline <= now).is_some() {
            self.handle(
                Event::Unusable(Fault::Wedged("did not acknowledge an e-stop, and was killed".to_owned())),
                context,
            );
        }
        if self.estop.pending.as_ref().is_some_and(|pending| pending.deadline <= now) {
            let why = format!("no confirmation came in time; it is {}", self.life.state());
            self.on_halted(self.estop.count, Halt::Unconfirmed(why), context);
        }
    }

    /// After any change of state: an e-stop that has no process to reach gets one, or its verdict.
    pub(super) fn follow_up_estop(&mut self, context: &mut Context) {
        if self.child.is_some() {
            return;
        }
        self.estop.hear_by = None;
        let Some(pending) = &mut self.estop.pending else { return };
        let halt = if self.life.had_stop() == Some(false) {
            Halt::NoStopTool
        } else if std::mem::take(&mut pending.may_start)
            && (self.life.is_adrift() || self.life.state() != State::Stopped)
        {
            return self.handle(Event::Start, context);
        } else {
            let last = self.last_exit.as_deref().unwrap_or("never started");
            Halt::Unconfirmed(format!("it has no process to ask the device (last: {last})"))
        };
        self.on_halted(self.estop.count, halt, context);
    }

    /// When the e-stop comes, and again whenever there is a new process or a new proxy.
    pub(super) fn ask_proxy_to_halt(&self, context: &Context) {
        if self.estop.pending.is_some() && self.lifeline().is_none() && self.life.state() == State::Ready {
            context.proxy.send(&ToProxy::Halt { name: self.name().clone(), count: self.estop.count });
        }
    }

    pub(super) fn tell_latch(&self, context: &Context) {
        context.proxy.send(&ToProxy::Latch {
            name: self.name().clone(),
            count: self.estop.count,
            holds: self.holds(),
            halt: self
                .estop
                .pending
                .is_none()
                .then(|| self.estop.halt.clone().unwrap_or_else(before_this_run))
                .filter(|_| self.holds()),
        });
    }

    fn tell_lifeline(&mut self) {
        let (count, now) = (self.estop.count, Instant::now());
        let Some(lifeline) = self.lifeline() else { return };
        if !self.holds() {
            return lifeline.send(&Order::Resume { count });
        }
        lifeline.send(&Order::Estop { count });
        if let Some(pending) = &mut self.estop.pending {
            pending.deadline = pending.deadline.max(now + KIT_TIMEOUT);
            self.estop.hear_by.get_or_insert(now + HEARING_TIMEOUT);
        }
    }

    fn holds(&self) -> bool {
        self.estop.is_latched || self.estop.pending.is_some()
    }

    fn lifeline(&self) -> Option<&Sender> {
        self.child.as_ref()?.lifeline.as_ref()
    }
}

fn before_this_run() -> Halt {
    Halt::Unconfirmed("it was started under an earlier e-stop, and has not been asked since".to_owned())
}
