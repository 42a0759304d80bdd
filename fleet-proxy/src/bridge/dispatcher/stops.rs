//! What makes a stop differ from any other call.
//!
//! It ends the actions that have not begun, and goes ahead of every request that the robot has not read.
//! Nothing takes it back: not its caller, a timeout, a limit or a restart. When it cannot be delivered in
//! time its caller is told that the outcome is unknown, and it is kept for the robot's next read or next
//! process. The supervisor holds a copy for the next proxy.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::StopTool;
use fleet_ipc::link::{AllowedAction, Unfinished};
use fleet_mcp::far::Interrupter;
use fleet_mcp::{Cause, Failure};

use super::outbound::ABANDONED_TURN;
use super::{Call, ClientRequest, Dispatcher, Stage, Ticket, cancellation};
use crate::bridge::Via;
use crate::bridge::mailbox::Mail;
use crate::bridge::outbox::Outbox;
use crate::record::Verdict;

/// A stop that the robot read longer ago than this may be stuck, so the next one does not join it.
const JOIN_WITHIN: Duration = Duration::from_secs(5);
/// A stop that this many processes have died on is taken for the cause, and is not sent again.
const MAX_LOSSES: u32 = 3;
/// How many different stops the supervisor is told of.
const MAX_UNFINISHED: usize = 16;

/// What the supervisor must be told about stops.
pub struct StopNews {
    pub unfinished: Unfinished,
    pub stop_requested: bool,
    pub allowed_action: Option<AllowedAction>,
}

impl Call {
    fn is_same_stop(&self, other: &Self) -> bool {
        other.is_stop()
            && self.request.tool == other.request.tool
            && self.request.arguments() == other.request.arguments()
    }
}

impl Dispatcher {
    pub fn is_latched(&self) -> bool {
        self.is_held || self.own_holds > 0
    }

    /// Whether an e-stop holds that only a person can end.
    pub fn needs_resume(&self) -> bool {
        (self.is_held && !self.is_passing) || self.own_holds > 0
    }

    /// Whether a stop or an e-stop has come since `asked`.
    pub fn is_overtaken(&self, asked: Instant) -> bool {
        self.stopped_at.is_some_and(|stopped| asked < stopped)
    }

    /// Bars every action that was asked before `time`.
    pub fn note_stop(&mut self, time: Instant) {
        self.stopped_at = self.stopped_at.max(Some(time));
    }

    /// Applies the e-stop state that the supervisor has sent.
    pub fn latch(&mut self, estops: u64, holds: bool, now: Instant) {
        let (is_new, has_ended) = (holds && (estops != self.estops || !self.is_held), self.is_held && !holds);
        (self.estops, self.is_held) = (estops, holds);
        if is_new {
            self.end_actions(now);
        } else if has_ended {
            self.note_stop(now);
        }
    }

    /// Latches at once, for an e-stop that the supervisor has yet to acknowledge.
    pub fn hold(&mut self, now: Instant) {
        self.own_holds += 1;
        self.end_actions(now);
    }

    pub fn release_hold(&mut self) {
        self.own_holds = self.own_holds.saturating_sub(1);
    }

    /// An e-stop ends every action that is waiting, unread or running.
    fn end_actions(&mut self, now: Instant) {
        self.note_stop(now);
        let what = if self.needs_resume() { "got an e-stop" } else { "was brought to rest" };
        self.interrupt_mission(Interrupter::Stop, |robot| format!("{robot} {what}"), now);
        let failure = Failure::not_sent(match self.needs_resume() {
            true => "an e-stop overtook it; a person must run `fleet resume`",
            false => "a stop overtook it",
        });
        self.give_up_all(Call::is_action, &failure.caused_by(Cause::Stop), now);
        self.allowed_action = None;
    }

    /// Tells the supervisor of an action during an e-stop, which a repeat of the stop would undo.
    pub(super) fn note_allowed_action(&mut self, news: AllowedAction) {
        if self.is_latched() {
            let is_another_running =
                self.calls.values().any(|call| call.is_action() && call.stage.is_under_way());
            self.allowed_action = Some(if is_another_running { AllowedAction::Running } else { news });
            self.wakers.unfinished.notify_one();
        }
    }

    /// The stop that `fleet.yaml` names, or else the one that the robot declares.
    pub fn stop_call(&self) -> Option<StopTool> {
        self.robot.stop_tool.clone().or_else(|| self.profile.as_ref()?.declared_stop())
    }

    /// The stop that does least, such as a drone's hover. A robot lists it last.
    pub fn gentlest_stop(&self) -> Option<StopTool> {
        self.robot.stop_tool.clone().or_else(|| self.profile.as_ref()?.declared_stops().next_back())
    }

    pub(super) fn send_own_stop(&mut self, now: Instant) {
        if let Some(stop) = self.stop_call() {
            self.submit(Rc::new(ClientRequest::own_stop(&stop, now)), now);
        }
    }

    pub(super) fn submit_stop(&mut self, request: &ClientRequest, now: Instant) {
        self.wakers.unfinished.notify_one();
        // Fleet's own stops end one action, or follow an e-stop that has ended them all.
        if request.via != Via::Fleet {
            self.note_stop(request.asked.latest);
            self.interrupt_mission_for(request, now);
            self.stop_requested = true;
            let unread = self.unread_actions();
            let has_not_begun = |call: &Call| {
                call.is_action() && (!matches!(call.stage, Stage::Sent(_)) || unread.contains(&call.id))
            };
            self.give_up_all(has_not_begun, &overtaken(), now);
        }
        self.dispatch_waiting(now);
        self.shed_stop(now);
    }

    fn unread_actions(&mut self) -> Vec<u64> {
        let Some(link) = &mut self.link else { return Vec::new() };
        link.outbox.forget_read();
        let actions = self.calls.values().filter(|call| call.is_action()).map(|call| call.id);
        actions.filter(|id| link.outbox.is_unread(*id)).collect()
    }

    pub(super) fn dispatch_stop(&mut self, ticket: Ticket, line: Vec<u8>, now: Instant) {
        let actions_before = self.unread_actions().is_empty().then_some(self.action_events);
        // A stop that the robot has read may be undone by an action that still runs, or by a caller on its host.
        let may_be_undone = self.robot.far.is_some()
            || self.calls.values().any(|call| call.is_action() && call.stage.is_under_way());
        let (Some(link), Some(stop)) = (&mut self.link, self.calls.get(&ticket)) else { return };
        let can_join = |(_, other): &(&Ticket, &Call)| {
            let is_recent =
                |at| (now - at < JOIN_WITHIN && !may_be_undone) || link.outbox.is_unread(other.id);
            matches!(other.stage, Stage::Sent(at) if stop.is_same_stop(other) && is_recent(at))
                && other.actions_before == Some(self.action_events)
        };
        let first = self.calls.iter().find(can_join).map(|(first, _)| *first).filter(|_| stop.rounds == 0);
        let Some(stop) = self.calls.get_mut(&ticket) else { return };
        (stop.stage, stop.actions_before) = (first.map_or(Stage::Sent(now), Stage::Joined), actions_before);
        if first.is_none() {
            // Many servers drop a line that they cannot parse, without an answer.
            link.outbox.push_stop(stop.id, fleet_mcp::wire::readable(&String::from_utf8_lossy(&line)).into());
        }
    }

    /// Answers the stops that joined `first`. If it got no complete reply, they are sent themselves.
    pub(super) fn finish_joined(&mut self, first: Ticket, mail: &Mail, now: Instant) {
        let joined = self.tickets(|call| call.stage == Stage::Joined(first));
        for ticket in &joined {
            match (mail, self.calls.get_mut(ticket)) {
                (Mail::Reply(response), _) if response.outcome.is_complete() => {
                    self.on_reply(*ticket, response.clone(), now)
                }
                (_, Some(call)) => call.stage = Stage::Waiting,
                (_, None) => {}
            }
        }
        if !joined.is_empty() {
            self.dispatch_waiting(now);
        }
    }

    /// Tells the caller that the outcome is unknown, and keeps the stop for later delivery.
    pub(super) fn keep_stop(&mut self, ticket: Ticket, why: &str, now: Instant) {
        let Some(stop) = self.calls.get(&ticket).filter(|stop| !stop.is_kept) else { return };
        let failure = Failure::unknown(format!("{why}; the stop is kept, and is sent as soon as it can be"));
        let has_twin =
            |other: &Call| other.is_kept && other.stage == Stage::Waiting && stop.is_same_stop(other);
        if self.calls.values().any(has_twin) {
            return self.fail(ticket, failure, now);
        }
        self.record(ticket, &Rc::clone(&stop.request), Verdict::Unknown, &failure.why, now - stop.arrived);
        if let Some(stop) = self.calls.get_mut(&ticket) {
            stop.is_kept = true;
            stop.mailbox.post(Mail::Failed(failure));
        }
    }

    /// Handles a stop's `call_timeout`. An unread stop is kept; one that was read fails,
    /// but is not cancelled. That a relay has read one does not show that its robot has.
    pub(super) fn time_out_stop(&mut self, ticket: Ticket, why: &str, now: Instant) {
        self.link.iter_mut().for_each(|link| link.outbox.forget_read());
        let Some(stop) = self.calls.get_mut(&ticket) else { return };
        if stop.stage == Stage::Waiting
            || self.robot.far.is_some()
            || self.link.as_ref().is_some_and(|link| link.outbox.is_unread(stop.id))
        {
            stop.deadline = now + self.robot.call_timeout;
            self.keep_stop(ticket, why, now);
        } else {
            self.fail(ticket, Failure::unknown(why), now);
        }
    }

    /// Requeues, for the next process, the stops that an ended process has not answered.
    pub(super) fn requeue_stops(&mut self, outbox: &Outbox, now: Instant) {
        for ticket in self.tickets(|call| call.is_stop() && call.stage != Stage::Waiting).into_iter().rev() {
            let Some(stop) = self.calls.get_mut(&ticket) else { continue };
            stop.losses += u32::from(!outbox.is_unread(stop.id));
            (stop.stage, stop.queued) = (Stage::Waiting, now);
            // A link that breaks is no fault of the stop's.
            if (stop.losses >= MAX_LOSSES && self.robot.far.is_none()) || stop.rounds > 0 {
                self.fail(ticket, Failure::unknown(format!("{} ended during the call", self.name)), now);
            }
        }
        self.dispatch_waiting(now);
    }

    /// Bounds the open stops without refusing a new one: past `max_open_calls`, an older
    /// duplicate is dropped.
    fn shed_stop(&mut self, now: Instant) {
        if self.calls.len() <= self.limits.max_open_calls {
            return;
        }
        let stops: Vec<_> = self.calls.iter().filter(|(_, call)| call.is_stop()).collect();
        let Some(((_, newest), older)) =
            stops.split_last().filter(|_| stops.len() > self.limits.max_open_calls)
        else {
            return;
        };
        let is_spare = |call: &Call| !call.stage.is_under_way() && call.is_same_stop(newest);
        let spare = older.iter().find(|(_, call)| is_spare(call));
        // Only a stop that a robot declares with free arguments can come in this many forms.
        let oldest = older.first().filter(|_| stops.len() > self.limits.max_open_calls + MAX_UNFINISHED);
        if let Some((&ticket, call)) = spare.or(oldest).map(|(ticket, call)| (*ticket, *call)) {
            if let (Stage::Sent(_), Some(link)) = (call.stage, &mut self.link) {
                link.outbox.withdraw(call.id);
            }
            self.fail(
                ticket,
                Failure::unknown("too many stops are open, and a later one stands for this one"),
                now,
            );
        }
    }

    /// For how long the oldest stop has been with the robot, and for how long the robot has left its stops
    /// unread without being at work on one.
    pub fn stop_waits(&mut self, now: Instant) -> (Duration, Duration) {
        let Some(link) = &mut self.link else { return Default::default() };
        link.outbox.forget_read();
        let sent = || {
            self.calls.values().filter(|call| call.is_stop()).filter_map(|call| match call.stage {
                Stage::Sent(at) => Some((call.id, at)),
                _ => None,
            })
        };
        let oldest = sent().map(|(_, at)| at).min().unwrap_or(now);
        let is_at_work = sent().any(|(id, _)| !link.outbox.is_unread(id));
        let free_since = if is_at_work { now } else { oldest.max(link.stop_answered.unwrap_or(oldest)) };
        (now - oldest, now - free_since)
    }

    /// Whether a caller is waiting for the answer to a stop.
    pub fn awaits_stop(&self) -> bool {
        self.calls.values().any(|call| call.is_stop() && !call.is_kept)
    }

    /// Whether a stop lay unread in the robot's input at the last tick.
    pub fn has_unread_stop(&self) -> bool {
        let Some(link) = &self.link else { return false };
        self.calls.values().any(|call| call.is_stop() && link.outbox.is_unread(call.id))
    }

    /// Has the next proxy send this stop, if this proxy dies before [`Dispatcher::forget_promise`].
    pub fn promise_stop(&mut self, stop: StopTool) -> Ticket {
        let ticket = self.ids.next();
        self.promised.insert(ticket, stop);
        self.wakers.unfinished.notify_one();
        ticket
    }

    pub fn forget_promise(&mut self, ticket: Ticket) {
        self.promised.remove(&ticket);
        self.wakers.unfinished.notify_one();
    }

    pub fn take_stop_news(&mut self) -> StopNews {
        let open =
            self.calls.values().filter(|call| call.is_stop() && !matches!(call.stage, Stage::Joined(_)));
        let as_stop = |call: &Call| {
            Some(StopTool { name: call.request.tool.clone()?, arguments: call.request.arguments().read()? })
        };
        let mut stops = Vec::new();
        for stop in open.rev().filter_map(as_stop).chain(self.promised.values().cloned()) {
            if stops.len() < MAX_UNFINISHED && !stops.contains(&stop) {
                stops.push(stop);
            }
        }
        let running = self.calls.values().rfind(|call| call.is_action() && call.stage.is_under_way());
        StopNews {
            unfinished: Unfinished {
                stops,
                action: running.map(|call| call.id).filter(|_| self.watches_actions()),
                moved_by_hub: self.moved_by_hub(),
                moved_by_key: self.moved_by_key.clone(),
            },
            stop_requested: std::mem::take(&mut self.stop_requested),
            allowed_action: self.allowed_action.take(),
        }
    }

    /// Finishes what a dead proxy had begun: cancels its action, whose caller is gone, and resends its stops.
    pub fn take_over(
        &mut self,
        Unfinished { stops, action, moved_by_hub, moved_by_key }: Unfinished,
        now: Instant,
    ) {
        self.moved_by_key = moved_by_key;
        moved_by_hub.into_iter().for_each(|session| self.note_hubs_action(session, None, now));
        if let (Some(id), Some(link)) = (action, self.link.as_mut().filter(|link| link.open.is_some())) {
            link.outbox.push(None, cancellation(id));
            link.abandoned = self.robot.one_action_at_a_time.then_some((id, now + ABANDONED_TURN));
            self.is_ticking = true;
            self.wakers.write.notify_one();
            if self.robot.stop_on_cancel {
                self.send_own_stop(now);
            }
        }
        for stop in stops {
            self.submit(Rc::new(ClientRequest::own_stop(&stop, now)), now);
        }
    }
}

pub(super) fn overtaken() -> Failure {
    Failure::not_sent("a stop overtook it while it waited").caused_by(Cause::Stop)
}
