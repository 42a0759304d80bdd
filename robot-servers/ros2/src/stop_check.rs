//! Decides when a stop is confirmed. No I/O and no clock.
//!
//! Stillness alone is not enough, since a goal may pause and drive on, or may still be on its way to Nav2.

use std::time::Duration;

use serde_json::Value;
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
    /// Since when requests have gone unanswered, or have failed.
    Unanswered(Instant),
    /// It found goals, which now wind down.
    Cancelling,
    /// It found a goal, and Nav2 would not cancel it.
    Refused,
    /// It found none.
    NothingCancelled,
}

impl Cancellation {
    /// `None` if the call failed, as it does where there is no Nav2.
    pub fn of_answer(answer: &Value) -> Option<Self> {
        const REJECTED: u64 = 1;
        let values = Some(&answer["values"]).filter(|_| answer["result"] != false)?;
        Some(match values["return_code"].as_u64()? {
            _ if values["goals_canceling"].get(0).is_some() => Self::Cancelling,
            REJECTED => Self::Refused,
            _ => Self::NothingCancelled,
        })
    }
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

/// `listed` is whether Nav2's list has a goal that runs, if there is a list.
pub fn are_goals_over(own: OwnGoal, cancellation: Cancellation, listed: Option<bool>, now: Instant) -> bool {
    let answer_timeout = if own == OwnGoal::None { ANSWER_TIMEOUT } else { ANSWER_TIMEOUT_WITH_GOAL };
    match (own, cancellation) {
        _ if listed == Some(true) => false,
        (OwnGoal::Sent(at), _) if now - at < GOAL_TRANSIT => false,
        (_, Cancellation::NotSent | Cancellation::Cancelling | Cancellation::Refused) => false,
        (OwnGoal::Accepted, Cancellation::Unanswered(_)) if listed.is_none() => false,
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
            (OwnGoal::None, NothingCancelled, None, 0, true),
            (OwnGoal::None, NothingCancelled, Some(true), 9000, false),
            (OwnGoal::None, NotSent, None, 9000, false),
            (OwnGoal::Accepted, Cancelling, Some(false), 9000, false),
            (OwnGoal::Accepted, Refused, None, 9000, false),
            (OwnGoal::Sent(start), NothingCancelled, None, 1900, false),
            (OwnGoal::Sent(start), NothingCancelled, None, 2000, true),
            (OwnGoal::None, Unanswered(start), None, 500, true),
            (OwnGoal::Accepted, Unanswered(start), Some(false), 500, false),
            (OwnGoal::Accepted, Unanswered(start), Some(false), 3000, true),
            (OwnGoal::Accepted, Unanswered(start), None, 9000, false),
        ];
        for (own, cancellation, listed, ms, expected) in cases {
            let now = start + Duration::from_millis(ms);
            assert_eq!(
                are_goals_over(own, cancellation, listed, now),
                expected,
                "{own:?} {cancellation:?} {ms}"
            );
        }
    }
}
