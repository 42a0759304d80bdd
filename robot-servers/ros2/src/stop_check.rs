//! Decides when a stop is confirmed. No I/O and no clock.
//!
//! Stillness alone is not enough, since a goal may pause and drive on, or may still be on its way to Nav2.

use std::time::Duration;

use tokio::time::Instant;

use crate::readings::Readings;

/// How long the base must be seen still, by odometry from after the stop began.
const SETTLE: Duration = Duration::from_millis(200);
/// A goal that Nav2 has not taken this long after it was sent is unlikely to come.
const GOAL_TRANSIT: Duration = Duration::from_secs(2);
/// How long a cancellation's answer is awaited. A bridge need not answer for a service that does not exist.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT_WITH_GOAL: Duration = Duration::from_secs(3);

/// What this driver knows of a goal of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum OwnGoal {
    #[default]
    None,
    /// Nothing shows that Nav2 has it, so a cancellation may have come too early.
    Sent(Instant),
    Accepted,
}

/// What came of the latest request to cancel all goals.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cancellation {
    NotSent,
    /// Since when requests have gone unanswered.
    Unanswered(Instant),
    /// It found goals, which now wind down.
    Cancelling,
    /// It found none that it could cancel, or there is no such service.
    NothingCancelled,
}

pub struct StopCheck {
    began: Instant,
    still_since: Option<Instant>,
}

impl StopCheck {
    pub fn new(began: Instant) -> Self {
        Self { began, still_since: None }
    }

    pub fn is_still(&mut self, readings: &Readings, now: Instant) -> bool {
        let still = readings.fresh_odometry(now).filter(|it| it.at >= self.began && !readings.is_moving());
        self.still_since = still.map(|odometry| self.still_since.unwrap_or(odometry.at));
        still.zip(self.still_since).is_some_and(|(odometry, since)| odometry.at - since >= SETTLE)
    }
}

pub fn are_goals_over(own: OwnGoal, cancellation: Cancellation, is_one_active: bool, now: Instant) -> bool {
    let answer_timeout = if own == OwnGoal::None { ANSWER_TIMEOUT } else { ANSWER_TIMEOUT_WITH_GOAL };
    match (own, cancellation) {
        _ if is_one_active => false,
        (OwnGoal::Sent(at), _) if now - at < GOAL_TRANSIT => false,
        (_, Cancellation::NotSent | Cancellation::Cancelling) => false,
        (_, Cancellation::Unanswered(since)) => now - since >= answer_timeout,
        (_, Cancellation::NothingCancelled) => true,
    }
}

#[cfg(test)]
mod tests {
    use Cancellation::*;

    use super::*;

    #[test]
    fn goals_are_over_only_when_none_can_still_begin_or_go_on() {
        let start = Instant::now();
        let cases = [
            (OwnGoal::None, NothingCancelled, false, 0, true),
            (OwnGoal::None, NothingCancelled, true, 9000, false),
            (OwnGoal::None, NotSent, false, 9000, false),
            (OwnGoal::Accepted, Cancelling, false, 9000, false),
            (OwnGoal::Sent(start), NothingCancelled, false, 1900, false),
            (OwnGoal::Sent(start), NothingCancelled, false, 2000, true),
            (OwnGoal::None, Unanswered(start), false, 500, true),
            (OwnGoal::Accepted, Unanswered(start), false, 500, false),
        ];
        for (own, cancellation, is_active, ms, expected) in cases {
            let now = start + Duration::from_millis(ms);
            assert_eq!(
                are_goals_over(own, cancellation, is_active, now),
                expected,
                "{own:?} {cancellation:?} {ms}"
            );
        }
    }
}
