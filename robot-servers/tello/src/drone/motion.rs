//! Takeoffs, moves, turns and flips: checked against the limits, sent once, and followed to their end.

use std::sync::PoisonError;
use std::time::Duration;

use fleet_kit::{Delivery, Failure, progress};
use tokio::time::Instant;

use super::Drone;
use crate::flight::Flight;
use crate::limits::Position;
use crate::link::Exchange;
use crate::protocol::{Command, Reply};
use crate::witness::{Verdict, Witness};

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
            return Err(Failure::not_sent(format!("{}; call tello_takeoff first", self.situation())));
        }
        let position = *self.position.lock().unwrap_or_else(PoisonError::into_inner);
        self.perform(motion, position).await
    }

    async fn perform(&self, motion: Command, from: Position) -> Result<(), Failure> {
        let state = self.telemetry.state().ok_or_else(|| Failure::not_sent(self.situation()))?;
        self.limits.check(motion, &state, from).map_err(Failure::not_sent)?;
        let begun = self.link.begin(motion, motion.patience(self.speed())).await;
        let exchange = begun.map_err(|error| self.explain(motion, error))?;
        // Recorded before the wait, in which this future may be dropped.
        self.telemetry.note(Flight::note_action);
        self.reckon(from.during(motion, state.yaw));

        let mut witness = Witness::new(motion, self.speed(), Instant::now());
        let outcome = self.follow(motion, exchange, &mut witness).await;
        if self.is_flying() {
            self.telemetry.note(Flight::note_action);
        }
        match &outcome {
            Ok(()) => self.reckon(from.after(motion, state.yaw)),
            Err(failure) if failure.delivery == Delivery::Refused => self.reckon(from),
            Err(_) => {}
        }
        outcome
    }

    async fn follow(
        &self,
        motion: Command,
        mut exchange: Exchange<'_>,
        witness: &mut Witness,
    ) -> Result<(), Failure> {
        let mut report = Report::new(motion.duration(self.speed()));
        // An error may belong to an earlier command too, so it stands only if the drone then keeps still.
        let mut refusal = None;
        let verdict = loop {
            tokio::select! {
                biased;
                reply = exchange.reply() => match reply.map_err(|error| self.explain(motion, error))? {
                    Reply::Done => witness.acknowledged = true,
                    words => {
                        witness.note_objection(Instant::now());
                        refusal = Some(words);
                    }
                },
                () = self.telemetry.next() => report.tell(motion),
            }
            if let Some(verdict) = witness.verdict(&self.flight(), Instant::now()) {
                break verdict;
            }
        };
        if verdict != Verdict::Lost || self.telemetry.is_grounded() {
            exchange.settle();
        }
        match (verdict, refusal) {
            (Verdict::Done, _) => Ok(()),
            (Verdict::Unmoved, Some(words)) if words != Reply::ForcedStop => {
                Err(self.refusal(motion, &words))
            }
            (_, Some(words)) => Err(self.cut_short(motion, &words)),
            (_, None) => Err(self.doubt(motion, verdict, witness.acknowledged)),
        }
    }

    fn reckon(&self, position: Position) {
        *self.position.lock().unwrap_or_else(PoisonError::into_inner) = position;
    }
}

/// Tells the caller, once a second, how many seconds have passed of those expected.
pub(super) struct Report {
    began: Instant,
    told: Instant,
    expected: Duration,
}

impl Report {
    pub fn new(expected: Duration) -> Self {
        Self { began: Instant::now(), told: Instant::now(), expected }
    }

    pub fn tell(&mut self, command: Command) {
        if self.told.elapsed() >= PROGRESS_INTERVAL {
            self.told = Instant::now();
            let done = self.began.elapsed();
            let total = self.expected.max(done + PROGRESS_INTERVAL);
            progress(done.as_secs_f64(), total.as_secs_f64(), format_args!("flying '{command}'"));
        }
    }
}
