//! What the passing of time does: deadlines of calls, and probes of a silent robot.

use std::time::{Duration, Instant};

use super::{Call, Stage, Switchboard};
use crate::bridge::health::Step;
use crate::wire::Object;

/// While calls are open, their deadlines are checked this often; no call has a timer of its own.
const TICK: Duration = Duration::from_millis(50);

/// What to make of a robot that answers no probe.
#[derive(Debug, PartialEq)]
pub enum Silence {
    /// It may be at work on a call.
    Explained,
    Unexplained,
}

impl Switchboard {
    /// Opens a robot that an earlier proxy served. It may be at work on one of that proxy's calls, and is
    /// given the benefit of the doubt until it answers.
    pub fn resume(&mut self, now: Instant) {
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
        self.is_ticking = !self.calls.is_empty();
        self.expire(now);
        self.remind(now);
        if self.link.as_mut()?.abandoned.take_if(|(_, until)| *until <= now).is_some() {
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
            matches!(call.stage, Stage::Sent(at) if at <= listed) && !link.outbox.holds(call.id)
        };
        let may_be_at_work = link.inherited.is_some_and(|since| now - since < self.robot.call_timeout);
        let is_explained = !link.is_kit && (may_be_at_work || self.calls.values().any(is_at_work));
        Some(if is_explained { Silence::Explained } else { Silence::Unexplained })
    }

    fn probe(&mut self, step: &Step) {
        let Some(profile) = &self.profile else { return };
        let method = match step {
            Step::Ping if profile.is_fragile => return,
            Step::Ping if profile.revision.is_old() => "ping",
            Step::Ping => "server/discover",
            Step::ListTools | Step::Judge(_) => "tools/list",
        };
        self.request(method, Object::default(), profile.revision);
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if !self.is_open() {
            let patience = self.limits.restart_wait;
            for ticket in self.tickets(|call| call.stage == Stage::Waiting && now - call.queued >= patience) {
                self.fail(ticket, self.absence(), now);
            }
        }
        // Newest first, so that none is sent in the turn that an older one leaves.
        for ticket in self.tickets(|call| call.deadline <= now).into_iter().rev() {
            let limit = humantime::format_duration(self.robot.call_timeout);
            let what = match self.calls.get(&ticket).map(|call| call.stage) {
                Some(Stage::Unapproved { .. }) => "nobody approved it".to_owned(),
                _ => format!("{} gave no answer", self.name),
            };
            self.give_up(ticket, &format!("{what} within {limit} (call_timeout)"), now);
        }
    }
}
