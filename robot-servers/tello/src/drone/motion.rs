//! Takeoffs, moves, turns and flips: checked against the limits, sent once, and followed to their end.

use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use fleet_kit::{Delivery, Failure, progress};
use tokio::time::Instant;

use super::Drone;
use crate::flight::Flight;
use crate::limits::{Position, displacement};
use crate::link::Exchange;
use crate::motion_check::{MotionCheck, Verdict};
use crate::protocol::{Command, Reply};
use crate::reckoning::Reckoning;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

impl Drone {
    pub(crate) async fn take_off(&self) -> Result<(), Failure> {
        if self.is_flying() {
            return Err(Failure::not_sent("the drone is already flying; move it, or call tello_land"));
        }
        self.perform(Command::Takeoff, Position::default()).await
    }

    pub(crate) async fn fly(&self, motion: Command) -> Result<(), Failure> {
        if !self.is_flying() {
            return Err(Failure::not_sent(format!("{}; call tello_takeoff first", self.state_summary())));
        }
        self.perform(motion, self.position()).await
    }

    /// Refuses a move that the limits allow from nowhere. In flight, it says how far the drone may go.
    pub(crate) fn check_length(&self, motion: Command) -> Result<(), String> {
        self.limits.check_length(motion).map_err(|too_long| {
            let state = self.telemetry.state().filter(|_| self.is_flying());
            state
                .and_then(|state| self.limits.check(motion, &state, self.position()).err())
                .unwrap_or(too_long)
        })
    }

    async fn perform(&self, motion: Command, from: Position) -> Result<(), Failure> {
        let state = self.telemetry.state().ok_or_else(|| Failure::not_sent(self.state_summary()))?;
        self.limits.check(motion, &state, from).map_err(Failure::not_sent)?;
        let begun = self.link.begin(motion, motion.reply_timeout(self.speed())).await;
        let exchange = begun.map_err(|error| self.link_failure(motion, error))?;
        // Recorded before waiting, since this future may be dropped during the wait.
        self.telemetry.note(Flight::note_action);
        self.set_position(from.during(motion, state.yaw));
        if motion == Command::Takeoff {
            *self.reckoning() = Reckoning::default();
        }
        self.reckoning().begin(
            displacement(motion, state.yaw),
            motion.duration(self.speed()),
            Instant::now(),
        );
        let _cut_short = EndOfMove(self);

        let mut check = MotionCheck::new(motion, self.speed(), Instant::now());
        let outcome = self.follow(motion, exchange, &mut check).await;
        if self.is_flying() {
            self.telemetry.note(Flight::note_action);
        }
        match &outcome {
            Ok(()) => {
                self.set_position(from.after(motion, state.yaw));
                self.reckoning().end(1.0);
            }
            Err(failure) if failure.delivery == Delivery::Refused => {
                self.set_position(from);
                self.reckoning().end(0.0);
            }
            Err(_) => {}
        }
        outcome
    }

    async fn follow(
        &self,
        motion: Command,
        mut exchange: Exchange<'_>,
        check: &mut MotionCheck,
    ) -> Result<(), Failure> {
        let mut report = ProgressReporter::new(motion.duration(self.speed()));
        // An error reply may belong to an earlier command, so it counts as a refusal only if the drone does
        // not move.
        let mut refusal = None;
        let verdict = loop {
            tokio::select! {
                biased;
                reply = exchange.reply() => match reply.map_err(|error| self.link_failure(motion, error))? {
                    Reply::Done => check.acknowledged = true,
                    reply => {
                        check.note_error_reply(Instant::now());
                        refusal = Some(reply);
                    }
                },
                () = self.telemetry.next() => report.tick(motion),
            }
            if let Some(verdict) = check.verdict(&self.flight(), Instant::now()) {
                break verdict;
            }
        };
        if verdict != Verdict::Lost || self.telemetry.is_grounded() {
            exchange.settle();
        }
        match (verdict, refusal) {
            (Verdict::Done, _) => Ok(()),
            (Verdict::Unmoved, Some(reply)) if reply != Reply::ForcedStop => {
                Err(self.refusal(motion, &reply))
            }
            (_, Some(reply)) => Err(self.cut_short(motion, &reply)),
            (_, None) => Err(self.unconfirmed_motion(motion, verdict, check.acknowledged)),
        }
    }

    pub(super) fn position(&self) -> Position {
        *self.position.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn reckoning(&self) -> MutexGuard<'_, Reckoning> {
        self.reckoning.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_position(&self, position: Position) {
        *self.position.lock().unwrap_or_else(PoisonError::into_inner) = position;
    }
}

/// Leaves the reckoning where it has got to, if a move fails or is abandoned.
struct EndOfMove<'a>(&'a Drone);

impl Drop for EndOfMove<'_> {
    fn drop(&mut self) {
        let mut reckoning = self.0.reckoning();
        let share = reckoning.share(Instant::now());
        reckoning.end(share);
    }
}

/// Reports progress once a second, as seconds passed out of those expected.
pub(super) struct ProgressReporter {
    began: Instant,
    reported_at: Instant,
    expected: Duration,
}

impl ProgressReporter {
    pub fn new(expected: Duration) -> Self {
        Self { began: Instant::now(), reported_at: Instant::now(), expected }
    }

    pub fn tick(&mut self, command: Command) {
        if self.reported_at.elapsed() >= PROGRESS_INTERVAL {
            self.reported_at = Instant::now();
            let done = self.began.elapsed();
            let total = self.expected.max(done + PROGRESS_INTERVAL);
            progress(done.as_secs_f64(), total.as_secs_f64(), format_args!("flying '{command}'"));
        }
    }
}
