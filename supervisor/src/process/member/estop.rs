//! Delivers an e-stop to one robot, and reports its result truthfully.
//!
//! A kit robot gets it on its lifeline, and any other through the proxy. A process that does not take it is
//! killed, and its successor gets it. The proxy's gate is closed to actions in every case. A stop that has
//! not reached the device is retried for as long as the e-stop holds.

use std::time::{Duration, Instant};

use fleet_config::OnLinkLoss;
use fleet_ipc::channel::Sender;
use fleet_ipc::command::{HaltResult, State};
use fleet_ipc::link::{AllowedAction, Fault, ToProxy};
use fleet_lifeline::{Order, Report};
use fleet_os::processes::Group;
use tokio::sync::oneshot;

use super::Member;
use crate::estop::{Latch, Pending};
use crate::lifecycle::Event;
use crate::process::Context;

/// How long a kit robot has to acknowledge an e-stop. It does so at once, even in the middle of a move.
const ACK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long past the proxy's timeout the supervisor waits, since the proxy's report has more detail.
const REPORT_MARGIN: Duration = Duration::from_millis(250);
/// How long a repeated stop waits for its answer.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
const START_CHECK_INTERVAL: Duration = Duration::from_millis(500);

impl Member {
    /// Brings the robot to rest. Unless it is latched, actions are refused only until the result is known.
    pub fn halt(&mut self, news: &str, context: &mut Context) -> oneshot::Receiver<Option<HaltResult>> {
        let (waiter, halt) = oneshot::channel();
        let mut waiters = self.estop.pending.take().map(|pending| pending.waiters).unwrap_or_default();
        waiters.push(waiter);
        let (deadline, may_start) = (
            Instant::now()
                + self.config.launch.stop_timeout.max(self.life.policy.unannounced_rest)
                + REPORT_MARGIN,
            self.life.is_returning() || self.life.may_be_moving(),
        );
        self.estop.pending = Some(Pending { waiters, deadline, may_start });
        (self.estop.count, self.estop.rest_again_at) = (self.estop.count + 1, None);
        (self.estop.is_undelivered, self.estop.allowed_action) = (true, None);
        self.estop.note_stop();
        self.tell_lifeline();
        self.tell_latch(context);
        self.ask_proxy_to_halt(context);
        context.warn(self.name().as_str(), news);
        self.follow_up_estop(context);
        halt
    }

    /// Whether the hub has set the robot moving in a session other than `session`, and it is time to stop it.
    pub fn is_due_to_rest(&mut self, session: Option<u64>, context: &Context) -> bool {
        if self.child.is_none() && !self.life.may_be_moving() {
            self.note_rest(context);
        }
        let is_abandoned = self.unfinished.moved_by_hub.is_some_and(|moved_in| Some(moved_in) != session)
            && self.moves()
            && self.on_link_loss() == OnLinkLoss::Stop;
        self.estop.is_abandoned = is_abandoned;
        self.estop.rest_again_at.take_if(|time| !is_abandoned || *time <= Instant::now());
        is_abandoned && self.estop.pending.is_none() && self.estop.rest_again_at.is_none()
    }

    fn note_rest(&mut self, context: &Context) {
        if self.unfinished.moved_by_hub.take().is_some() {
            context.proxy.send(&ToProxy::AtRest(self.name().clone()));
        }
    }

    pub fn on_link_loss(&self) -> OnLinkLoss {
        self.config.robot.as_ref().map(|robot| robot.on_link_loss).unwrap_or_default()
    }

    /// The longest that the result of an e-stop takes, if the robot's process is ready.
    pub fn halt_timeout(&self) -> Duration {
        self.life.policy.rest_timeout + 2 * (self.config.launch.stop_timeout + REPORT_MARGIN)
    }

    /// Whether the member is a robot that can move, so that e-stops apply to it.
    pub fn moves(&self) -> bool {
        self.config.robot.as_ref().is_some_and(|robot| robot.moves.unwrap_or(!self.estop.is_passive))
    }

    /// Brings the member in line with the fleet's latch, after `Member::moves` may have changed.
    pub fn follow_latch(&mut self, latch: &Latch, context: &Context) {
        let moves = self.moves();
        let is_latched = moves && latch.holds(self.name());
        if std::mem::replace(&mut self.estop.is_latched, is_latched) != is_latched {
            self.tell_lifeline();
            self.tell_latch(context);
        }
        if let Some(pending) = self.estop.pending.take_if(|_| !moves) {
            pending.waiters.into_iter().for_each(|waiter| drop(waiter.send(None)));
            self.tell_lifeline();
            self.tell_latch(context);
        }
        self.estop.is_undelivered |=
            self.estop.halt == Some(HaltResult::NoStopTool) && self.life.policy.has_stop_tool;
    }

    pub fn on_allowed_action(&mut self, count: u64, action: AllowedAction, context: &Context) {
        if count == self.estop.count && self.estop.is_latched {
            let why = "an action of allowed_in_estop came after the stop, and nothing has shown rest since";
            (self.estop.allowed_action, self.estop.halt) =
                (Some(action), Some(HaltResult::Unconfirmed(why.to_owned())));
            self.estop.is_undelivered = action != AllowedAction::Succeeded;
            self.tell_latch(context);
        }
    }

    /// Forgets a running `allowed_in_estop` action whose proxy has died.
    pub(super) fn lose_allowed_action(&mut self) {
        self.estop.allowed_action.take_if(|action| *action == AllowedAction::Running);
    }

    /// Whether the stop, or else only the `rest_check`, is to be tried again.
    fn needs_follow_up(&self) -> bool {
        self.estop.needs_repeating()
            || (self.has_rest_check() && self.estop.is_idle() && self.estop.unconfirmed().is_some())
    }

    pub fn resume(&mut self, context: &Context) {
        if std::mem::take(&mut self.estop.is_latched) {
            self.estop.note_stop();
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
        self.record_landing_allowance(context);
        self.tell_lifeline();
    }

    /// Applies the robot's `rest_timeout`, also to an e-stop that its lifeline took before it had declared one.
    pub(super) fn follow_rest_timeout(&mut self, context: &mut Context) {
        if self.lifeline().is_some() {
            self.record_landing_allowance(context);
            if let Some(pending) = &mut self.estop.pending {
                pending.deadline = pending.deadline.max(Instant::now() + self.life.policy.rest_timeout);
            }
        }
    }

    /// If the supervisor is killed, whoever ends this group cannot hear that it is landing, so the recorded
    /// timeout allows for that.
    fn record_landing_allowance(&mut self, context: &mut Context) {
        let Some(child) = &mut self.child else { return };
        context.forget(child.group);
        child.group.stop_timeout = self.config.launch.stop_timeout + self.life.policy.landing_allowance();
        context.record(child.group);
        self.have_watched(context);
    }

    pub fn on_report(&mut self, report: Report, context: &mut Context) {
        match report {
            Report::Hello { .. } => {}
            Report::Heard => self.estop.ack_deadline = None,
            Report::Halted { count, failure: None } if self.has_rest_check() => {
                self.check_rest(count, context)
            }
            Report::Halted { count, failure } => {
                self.on_halted(count, failure.map_or(HaltResult::Stopped, HaltResult::Unconfirmed), context)
            }
            Report::Resting => self.handle(Event::Resting, context),
            Report::Rested { failure } => {
                self.handle(Event::Rested(failure), context);
                self.lifeline().inspect(|lifeline| lifeline.send(&Order::Bye));
            }
        }
    }

    pub fn on_halted(&mut self, count: u64, halt: HaltResult, context: &Context) {
        if count != self.estop.count || !self.holds() {
            return;
        }
        self.estop.is_undelivered = matches!(halt, HaltResult::Unconfirmed(_))
            && self.estop.allowed_action != Some(AllowedAction::Succeeded);
        self.estop.retry_at = None;
        let pending = self.estop.pending.take();
        if pending.is_some() || self.estop.halt.as_ref().map(HaltResult::word) != Some(halt.word()) {
            let what = if self.estop.is_latched { "e-stop" } else { "stop" };
            context.warn(self.config.name.as_str(), format_args!("{what}: {halt}"));
        }
        if matches!(halt, HaltResult::Unconfirmed(_)) {
            self.estop.rest_again_at = Some(Instant::now() + RETRY_TIMEOUT);
        } else {
            self.note_rest(context);
        }
        pending
            .into_iter()
            .flat_map(|pending| pending.waiters)
            .for_each(|waiter| drop(waiter.send(Some(halt.clone()))));
        self.estop.halt = Some(halt);
        if !self.estop.is_latched {
            self.tell_lifeline();
        }
        self.tell_latch(context);
    }

    pub fn check_estop(&mut self, now: Instant, is_frozen: impl Fn(Group) -> bool, context: &mut Context) {
        if self.estop.ack_deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.handle(
                Event::Unusable(Fault::Wedged("did not acknowledge an e-stop, and was killed".to_owned())),
                context,
            );
        }
        if self.estop.pending.as_ref().is_some_and(|pending| pending.deadline <= now) {
            let why = format!("no confirmation came in time; it is {}", self.life.state());
            self.on_halted(self.estop.count, HaltResult::Unconfirmed(why), context);
        }
        self.replace_if_frozen_at_start(now, is_frozen, context);
        self.estop.retry_at = match self.estop.retry_at {
            _ if !self.needs_follow_up() && self.unfinished.stops.is_empty() => None,
            Some(time) if time <= now => Some(now + self.retry_stop(context) + self.estop.retry_pause()),
            time => time.or(Some(now + self.estop.retry_pause())),
        };
    }

    /// Without this, a stop would wait for the whole `start_timeout` of a process that cannot become ready.
    fn replace_if_frozen_at_start(
        &mut self,
        now: Instant,
        is_frozen: impl Fn(Group) -> bool,
        context: &mut Context,
    ) {
        let has_stop_waiting = self.estop.pending.is_some()
            || self.estop.needs_repeating()
            || !self.unfinished.stops.is_empty()
            || self.life.is_started_to_stop();
        let Some(group) = self.group().filter(|_| has_stop_waiting && self.life.state() == State::Starting)
        else {
            return self.estop.check_start_at = None;
        };
        let is_due = self.estop.check_start_at.take_if(|time| *time <= now).is_some();
        self.estop.check_start_at.get_or_insert(now + START_CHECK_INTERVAL);
        if is_due && is_frozen(group) {
            let fault = Fault::Wedged("was frozen while a stop waited, and was killed".to_owned());
            self.handle(Event::Unusable(fault), context);
        }
    }

    /// Retries an undelivered e-stop, or a stop that the proxy keeps for the next process. Returns how long
    /// the attempt may take.
    fn retry_stop(&mut self, context: &mut Context) -> Duration {
        let is_estop = self.estop.needs_repeating();
        match self.life.state() {
            State::Ready if is_estop && self.lifeline().is_some() => {
                self.tell_lifeline();
                return self.life.policy.rest_timeout;
            }
            State::Ready if self.needs_follow_up() => {
                self.ask_proxy_to_halt(context);
                return RETRY_TIMEOUT;
            }
            _ if !is_estop && self.unfinished.stops.is_empty() => {}
            State::Backoff => self.handle(Event::Timeout, context),
            State::Failed | State::Stopped if self.life.may_be_moving() => {
                self.handle(if is_estop { Event::Start } else { Event::Stop }, context)
            }
            _ => {}
        }
        Duration::ZERO
    }

    /// Runs after every change of state. A pending e-stop that has no process to reach starts one, or else
    /// gets its final result.
    pub(super) fn follow_up_estop(&mut self, context: &mut Context) {
        if self.child.is_some() {
            return;
        }
        self.estop.ack_deadline = None;
        self.estop.retry_at =
            self.estop.retry_at.map(|time| time.min(Instant::now() + self.estop.retry_pause()));
        let Some(pending) = &mut self.estop.pending else { return };
        let halt = if self.life.had_stop() == Some(false) {
            HaltResult::NoStopTool
        } else if std::mem::take(&mut pending.may_start)
            && (self.life.may_be_moving() || self.life.state() != State::Stopped)
        {
            return self.handle(Event::Start, context);
        } else {
            let last = self.last_exit.as_deref().unwrap_or("never started");
            HaltResult::Unconfirmed(format!("it has no process to ask the device (last: {last})"))
        };
        self.on_halted(self.estop.count, halt, context);
    }

    /// Asks the proxy for the stop or the `rest_check`: at the e-stop, and again for each
    /// new process or proxy.
    pub(super) fn ask_proxy_to_halt(&mut self, context: &Context) {
        let is_stopped = !self.estop.is_undelivered;
        let is_wanted = self.estop.pending.is_some() || self.needs_follow_up();
        if !is_wanted || self.life.state() != State::Ready || (self.lifeline().is_some() && !is_stopped) {
            return;
        }
        let now = Instant::now();
        let timeout = match &self.estop.pending {
            Some(pending) => (pending.deadline - now).saturating_sub(REPORT_MARGIN),
            None => RETRY_TIMEOUT,
        };
        self.estop.retry_at = Some(now + timeout + self.estop.retry_pause());
        context.proxy.send(&ToProxy::Halt {
            name: self.name().clone(),
            count: self.estop.count,
            is_stopped,
            timeout,
        });
    }

    fn has_rest_check(&self) -> bool {
        self.config.robot.as_ref().is_some_and(|robot| robot.rest_check.is_some())
    }

    /// Has the `rest_check` confirm a kit robot's report that it is at rest.
    fn check_rest(&mut self, count: u64, context: &Context) {
        if count == self.estop.count && self.holds() {
            self.estop.is_undelivered = false;
            let deadline = Instant::now() + self.config.launch.stop_timeout + REPORT_MARGIN;
            self.estop
                .pending
                .get_or_insert(Pending { waiters: Vec::new(), deadline, may_start: false })
                .deadline = deadline;
            self.ask_proxy_to_halt(context);
        }
    }

    pub(super) fn tell_latch(&self, context: &Context) {
        context.proxy.send(&ToProxy::Latch {
            name: self.name().clone(),
            count: self.estop.count,
            holds: self.holds(),
            is_passing: !self.estop.is_latched,
            halt: self.estop.result().filter(|_| self.holds()),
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
            pending.deadline = pending.deadline.max(now + self.life.policy.rest_timeout);
            self.estop.ack_deadline.get_or_insert(now + ACK_TIMEOUT);
        }
    }

    fn holds(&self) -> bool {
        self.estop.is_latched || self.estop.pending.is_some()
    }

    fn lifeline(&self) -> Option<&Sender> {
        self.child.as_ref()?.lifeline.as_ref()
    }
}
