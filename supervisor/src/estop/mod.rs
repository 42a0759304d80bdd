//! The state of e-stops: the fleet's latch, and how far each robot's stop has got.

pub mod latch;

use std::time::{Duration, Instant};

use fleet_ipc::command::HaltResult;
use fleet_ipc::link::AllowedAction;
use tokio::sync::oneshot;

pub use latch::Latch;

/// The least and the greatest pause before a stop is retried. The pause grows between them over 100 s.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

#[derive(Default)]
pub struct Estop {
    pub is_latched: bool,
    /// The robot's last ready process declared that it moves nothing.
    pub is_passive: bool,
    /// How many e-stops the robot has had. A report carries the count of the one that it answers.
    pub count: u64,
    /// When a kit robot must have acknowledged the e-stop.
    pub ack_deadline: Option<Instant>,
    pub pending: Option<Pending>,
    pub halt: Option<HaltResult>,
    /// Nothing shows that the last e-stop reached the device.
    pub is_undelivered: bool,
    /// The state of the last `allowed_in_estop` action in this e-stop. Repeating the stop would undo one that
    /// is running or has succeeded.
    pub allowed_action: Option<AllowedAction>,
    pub retry_at: Option<Instant>,
    /// When to look whether a process that is starting, and that a stop waits for, has been frozen.
    pub check_start_at: Option<Instant>,
    /// When to try again to bring the robot to rest, after its commander is gone and a stop was not confirmed.
    pub rest_again_at: Option<Instant>,
    /// Its commander is gone, and it has not been at rest since.
    pub is_abandoned: bool,
    /// When the robot was last stopped, or last in e-stop.
    pub stopped_at: Option<Instant>,
}

/// An e-stop whose result is not yet known.
pub struct Pending {
    /// The callers of `estop`. They get `None` if the robot turns out to move nothing.
    pub waiters: Vec<oneshot::Sender<Option<HaltResult>>>,
    pub deadline: Instant,
    /// Whether one process may still be started to deliver the stop, despite backoff or the restart policy.
    pub may_start: bool,
}

impl Estop {
    /// `unclean`: the last run ended without bringing every robot to rest.
    pub fn latched(is_latched: bool, unclean: bool) -> Self {
        Self { is_latched, is_undelivered: is_latched && unclean, ..Self::default() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        [
            self.ack_deadline,
            self.retry_at,
            self.check_start_at,
            self.rest_again_at,
            self.pending.as_ref().map(|pending| pending.deadline),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn note_stop(&mut self) {
        self.stopped_at = Some(Instant::now());
    }

    pub fn since_stop(&self) -> Option<Duration> {
        self.stopped_at.map(|time| time.elapsed())
    }

    /// Why the robot is not confirmed at rest, while an e-stop holds.
    pub fn unconfirmed(&self) -> Option<&str> {
        match &self.halt {
            Some(HaltResult::Unconfirmed(why)) if self.is_latched && self.pending.is_none() => Some(why),
            _ => None,
        }
    }

    /// Why the robot may be moving after its last stop. One that latched nothing counts for a minute.
    pub fn doubt(&self) -> Option<String> {
        let is_recent = self.is_latched || self.since_stop().is_some_and(|since| since.as_secs() < 60);
        let halt =
            self.halt.as_ref().filter(|halt| is_recent && self.pending.is_none() && !halt.is_stopped());
        halt.map(HaltResult::detail)
    }

    /// The result of the last e-stop, once it is known.
    pub fn result(&self) -> Option<HaltResult> {
        let before_this_run = || {
            HaltResult::Unconfirmed(
                "it was started under an earlier e-stop, and has not been asked since".to_owned(),
            )
        };
        self.pending.is_none().then(|| self.halt.clone().unwrap_or_else(before_this_run))
    }

    pub fn is_left_moving(&self) -> bool {
        self.is_abandoned && self.is_undelivered && matches!(self.halt, Some(HaltResult::Unconfirmed(_)))
    }

    pub fn retry_pause(&self) -> Duration {
        (self.since_stop().unwrap_or_default() / 20).clamp(RETRY_PAUSES[0], RETRY_PAUSES[1])
    }

    pub fn needs_repeating(&self) -> bool {
        self.is_undelivered && self.is_idle()
    }

    pub fn is_idle(&self) -> bool {
        self.is_latched && self.pending.is_none() && self.allowed_action != Some(AllowedAction::Running)
    }
}
