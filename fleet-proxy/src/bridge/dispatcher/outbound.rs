//! When a call goes to the robot, and how it is taken back.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use fleet_ipc::link::AllowedAction;
use fleet_mcp::{Delivery, Failure, Revision};

use super::{Call, Dispatcher, Outlook, Stage, Ticket, cancellation};
use crate::bridge::dialect::{self, Envelope, Stamp};
use crate::record::Verdict;

/// A robot need not answer a cancelled call. Where calls take turns, the next one waits this long for it.
pub(super) const ABANDONED_TURN: Duration = Duration::from_secs(5);
/// The longest that an `allowed_in_estop` action waits for the answer to a stop.
const STOP_TURN: Duration = Duration::from_secs(2);

impl Dispatcher {
    /// Whether calls go to the robot one at a time. A session-protocol robot's requests name no call, so they
    /// can be relayed only while there is just one.
    pub(super) fn takes_turns(&self) -> bool {
        self.robot.relay_requests
            && self.link.as_ref().and_then(|link| link.open).is_some_and(Revision::has_sessions)
    }

    pub(super) fn is_turn_abandoned(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.abandoned.is_some())
    }

    /// Whether the robot's settings require tracking which action is running.
    pub(super) fn watches_actions(&self) -> bool {
        self.robot.one_action_at_a_time || self.robot.stop_on_cancel
    }

    fn must_wait(&self, call: &Call, now: Instant) -> bool {
        // An `allowed_in_estop` action, such as a landing, waits neither for a cancelled action nor for
        // a stop that hangs.
        let is_urgent = call.is_action() && self.is_latched();
        let is_abandoned = self.is_turn_abandoned() && !is_urgent;
        let hangs =
            |other: &Call| other.is_stop() && matches!(other.stage, Stage::Sent(at) if now - at >= STOP_TURN);
        let is_running = |holds_turn: fn(&Call) -> bool| {
            self.calls
                .values()
                .any(|other| other.stage.is_under_way() && holds_turn(other) && !(is_urgent && hangs(other)))
        };
        if call.is_stop() || call.request.is_list() {
            false
        } else if self.takes_turns() {
            is_abandoned || is_running(|other| !other.request.is_list())
        } else {
            self.robot.one_action_at_a_time
                && call.is_action()
                && (is_abandoned || is_running(|other| other.is_action() || other.is_stop()))
        }
    }

    /// Sends the waiting calls that may go: stops first, then the others in order of arrival.
    pub(super) fn dispatch_waiting(&mut self, now: Instant) {
        let mut waiting = self.tickets(|call| call.stage == Stage::Waiting);
        waiting.sort_by_key(|ticket| !self.calls.get(ticket).is_some_and(Call::is_stop));
        for ticket in waiting {
            match self.calls.get(&ticket).filter(|call| call.stage == Stage::Waiting) {
                Some(call) if self.is_open() && !self.must_wait(call, now) => self.dispatch(ticket, now),
                Some(_) if !self.is_open() && self.outlook != Outlook::Returning => {
                    self.turn_away(ticket, now)
                }
                _ => {}
            }
        }
    }

    /// Fails a call whose robot is unavailable. A stop is kept, unless the robot is stopped.
    pub(super) fn turn_away(&mut self, ticket: Ticket, now: Instant) {
        match self.calls.get(&ticket) {
            Some(call) if call.is_stop() && self.outlook != Outlook::Stopped => {
                self.keep_stop(ticket, &self.absence.clone(), now)
            }
            Some(call) if call.losses > 0 => self.fail(ticket, Failure::unknown(&self.absence), now),
            _ => self.fail(ticket, self.absence(), now),
        }
    }

    pub(super) fn dispatch(&mut self, ticket: Ticket, now: Instant) {
        let (Some(robot), Some(call)) =
            (self.link.as_ref().and_then(|link| link.open), self.calls.get(&ticket))
        else {
            return;
        };
        let takes_stamps = self.link.as_ref().is_some_and(|link| link.takes_stamps);
        let stamp = (takes_stamps && call.is_action()).then(|| Stamp {
            asked: fleet_os::time::unix_millis(SystemTime::now() - (now - call.request.asked.earliest)),
            deadline: fleet_os::time::unix_millis(SystemTime::now() + (call.deadline - now)),
            estops: self.estops,
            is_allowed_in_estop: self.is_named_in(&self.robot.allowed_in_estop, &call.request),
        });
        let sent = self.sent(Some(&call.request));
        let envelope = Envelope { id: Some(call.id), robot, stamp, sent, continuation: &call.continuation };
        self.must_report |= self.concerns_hub(call);
        let (id, line, is_action) = (call.id, dialect::for_robot(&call.request, &envelope), call.is_action());
        self.wakers.write.notify_one();
        if call.is_stop() {
            return self.dispatch_stop(ticket, line, now);
        }
        let (mut recorded, request) = (0, Rc::clone(&call.request));
        if call.rounds == 0 && (is_action || call.approver.is_some()) {
            let approval =
                call.approver.as_ref().map(|admin| format!("approved by {admin}")).unwrap_or_default();
            recorded = self.record(ticket, &request, Verdict::Begun, &approval, Duration::ZERO);
        }
        if let (Some(link), Some(call)) = (&mut self.link, self.calls.get_mut(&ticket)) {
            link.outbox.push_after(recorded, Some(id), line);
            call.stage = Stage::Sent(now);
        }
        self.action_events += u64::from(is_action);
        if is_action {
            self.note_mover(ticket, &request.client.caller);
            self.note_allowed_action(AllowedAction::Running);
        }
        if is_action && self.watches_actions() {
            self.wakers.unfinished.notify_one();
        }
    }

    /// Gives up every read and action that matches. Newest first, so that ending an older call does
    /// not send a newer one.
    pub(super) fn give_up_all(&mut self, matches: impl Fn(&Call) -> bool, failure: &Failure, now: Instant) {
        for ticket in self.tickets(|call| !call.is_stop() && matches(call)).into_iter().rev() {
            self.give_up(ticket, failure.clone(), now);
        }
    }

    /// Cancels a call. `failure` says *not sent*, and becomes *unknown* if the robot has seen the call.
    pub(super) fn give_up(&mut self, ticket: Ticket, mut failure: Failure, now: Instant) {
        let is_action = self.calls.get(&ticket).is_some_and(Call::is_action);
        if !self.recall(ticket, now) {
            failure.delivery = Delivery::Unknown;
            if is_action && self.robot.stop_on_cancel {
                self.send_own_stop(now);
            }
        }
        self.fail(ticket, failure, now);
    }

    /// Takes a call back, or else tells the robot to drop it. Returns whether the robot never saw it.
    pub(super) fn recall(&mut self, ticket: Ticket, now: Instant) -> bool {
        let Some(call) = self.calls.get(&ticket) else { return false };
        let has_turn = (self.takes_turns() && !call.request.is_list())
            || (self.robot.one_action_at_a_time && call.is_action());
        if let (Stage::Sent(_), Some(link)) = (call.stage, &mut self.link) {
            self.wakers.write.notify_one();
            if !link.outbox.withdraw(call.id) {
                link.outbox.push(None, cancellation(call.id));
                self.action_events += u64::from(call.is_action());
                if has_turn {
                    link.abandoned = Some((call.id, now + ABANDONED_TURN));
                }
                return false;
            }
        }
        call.rounds == 0
    }
}
