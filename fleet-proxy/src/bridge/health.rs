//! When to probe a silent robot, and when its silence has lasted too long.

use std::time::{Duration, Instant};

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Ask the cheapest question that the protocol has.
    Ping,
    /// Ask what it is known to answer: servers written by hand may ignore a ping.
    ListTools,
    /// Neither was answered. Holds the time of the first, after which no call explains the silence.
    Judge(Instant),
}

pub struct Health {
    quiet_since: Instant,
    pinged: Option<Instant>,
    has_listed: bool,
}

impl Health {
    pub fn heard_at(now: Instant) -> Self {
        Self { quiet_since: now, pinged: None, has_listed: false }
    }

    pub fn next(&self, timeout: Duration) -> Instant {
        self.quiet_since
            + match (self.pinged, self.has_listed) {
                (None, _) => timeout / 2,
                (Some(_), false) => timeout * 3 / 4,
                (Some(_), true) => timeout,
            }
    }

    pub fn step(&mut self, now: Instant, timeout: Duration) -> Option<Step> {
        if now < self.next(timeout) {
            return None;
        }
        // Each step is timed from when it was really taken, in case the proxy itself was held up.
        let (step, silence) = match (self.pinged, self.has_listed) {
            (None, _) => (Step::Ping, timeout / 2),
            (Some(_), false) => (Step::ListTools, timeout * 3 / 4),
            (Some(pinged), true) => (Step::Judge(pinged), timeout * 3 / 4),
        };
        self.has_listed = self.pinged.is_some();
        self.pinged.get_or_insert(now);
        self.quiet_since = now - silence;
        Some(step)
    }
}
