//! Timeouts of calls, and health probes of a silent robot.

use std::time::{Duration, Instant};

use fleet_mcp::Failure;
use fleet_mcp::wire::Object;

use super::{Call, Dispatcher, Stage};
use crate::bridge::health::Step;

/// While calls are open, their deadlines are checked this often; no call has a timer of its own.
const TICK: Duration = Duration::from_millis(50);
/// How long an action waits for a stalled audit.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(3);

/// What to make of a robot that answers no probe.
#[derive(Debug, PartialEq)]
pub enum Silence {
    /// It may be at work on a call.
    Explained,
    Unexplained,
}

impl Dispatcher {
    /// Opens a robot that an earlier proxy served. It may be busy with one of that proxy's calls, so its
    /// silence is excused until it answers or `call_timeout` passes.
    pub fn adopt(&mut self, now: Instant) {
        self.open(now);
        self.link.iter_mut().for_each(|link| link.inherited = Some(now));
        self.probe(&Step::ListTools);
    }

    pub fn next_tick(&self, now: Instant) -> Option<Instant> {
        let link = self.link.as_ref().filter(|link| link.open.is_some());
        if self.is_ticking {
            Some(now + TICK)
        } else {
            link.map(|link| link.health.due(self.robot.health_timeout))
        }
    }

    pub fn tick(&mut self, now: Instant) -> Option<Silence> {
        self.is_ticking = !self.calls.is_empty() || self.is_turn_abandoned();
        self.expire(now);
        self.remind(now);
        if self.link.as_mut()?.abandoned.take_if(|(_, until)| *until <= now).is_some() || self.is_latched() {
            self.dispatch_waiting(now);
        }
        let link = self.link.as_mut().filter(|link| link.open.is_some())?;
        link.outbox.forget_read();
        let step = link.health.step(now, self.robot.health_timeout)?;
        let Step::Judge(listed) = step else {
            self.probe(&step);
            return None;
        };
        let is_at_work = |call: &Call| {
            matches!(call.stage, Stage::Sent(at) if at <= listed) && !link.outbox.is_unread(call.id)
        };
        let may_be_at_work = link.inherited.is_some_and(|since| now - since < self.robot.call_timeout);
        let is_explained = !link.is_responsive && (may_be_at_work || self.calls.values().any(is_at_work));
        Some(if is_explained { Silence::Explained } else { Silence::Unexplained })
    }

    fn probe(&mut self, step: &Step) {
        let Some(profile) = &self.profile else { return };
        let method = match step {
            Step::Ping if profile.is_fragile => return,
            Step::Ping if profile.revision.has_sessions() => "ping",
            Step::Ping => "server/discover",
            Step::ListTools | Step::Judge(_) => "tools/list",
        };
        self.request(method, Object::default(), profile.revision);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if !self.is_open() {
            let timeout = self.limits.restart_wait;
            for ticket in self.tickets(|call| call.stage == Stage::Waiting && now - call.queued >= timeout) {
                self.turn_away(ticket, now);
            }
        }
        if let Some(link) = self.link.as_ref().filter(|_| self.awaited_line().is_some()) {
            let held: Vec<_> = link.outbox.held().map(|(id, _)| id).collect();
            let is_overdue = |call: &Call| matches!(call.stage, Stage::Sent(at) if now - at >= AUDIT_TIMEOUT && held.contains(&call.id));
            let why =
                "the audit's disk has stalled, and no action runs unrecorded; a person must check the disk";
            self.give_up_all(is_overdue, &Failure::not_sent(why), now);
        }
        // Newest first, so that ending an older call does not send a newer one.
        for ticket in self.tickets(|call| call.deadline <= now).into_iter().rev() {
            let limit = humantime::format_duration(self.robot.call_timeout);
            let what = match self.calls.get(&ticket).map(|call| call.stage) {
                Some(Stage::Unapproved { .. }) => "nobody approved it".to_owned(),
                _ => format!("{} gave no answer", self.name),
            };
            let why = format!("{what} within {limit} (call_timeout)");
            match self.calls.get(&ticket).is_some_and(Call::is_stop) {
                true => self.time_out_stop(ticket, &why, now),
                false => self.give_up(ticket, Failure::not_sent(why), now),
            }
        }
    }
}
