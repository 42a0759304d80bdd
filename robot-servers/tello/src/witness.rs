//! Decides how a motion ended. No I/O and no clock.
//!
//! An `ok` may belong to an earlier command, so it is believed only once the state stream has shown the
//! drone move and then hold still.

use std::time::Duration;

use tokio::time::Instant;

use crate::flight::{Flight, Phase};
use crate::protocol::Command;

/// Stillness that ends a motion. Raising it delays every result by as much.
pub const SETTLED: Duration = Duration::from_millis(250);
/// Stillness after which no reply is expected, and by which stopped motors would have shown.
pub const LONG_SETTLED: Duration = Duration::from_secs(3);
/// How long after a refusal the drone is watched for moving all the same.
const OBJECTION_CHECK: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It moved and stopped, but never said `ok`.
    Unacknowledged,
    /// It was not seen to move, whatever it said.
    Unmoved,
    /// The state stream ended, or shows it on the ground.
    Lost,
}

pub struct Witness {
    motion: Command,
    sent: Instant,
    /// By then a motion that began at once should be over.
    due: Instant,
    deadline: Instant,
    pub acknowledged: bool,
    objected: bool,
}

impl Witness {
    /// `speed` is in cm/s.
    pub fn new(motion: Command, speed: f64, sent: Instant) -> Self {
        let due = sent + motion.duration(speed) + LONG_SETTLED;
        Self {
            motion,
            sent,
            due,
            deadline: sent + motion.patience(speed),
            acknowledged: false,
            objected: false,
        }
    }

    /// The drone has answered with something other than `ok`.
    pub fn note_objection(&mut self, now: Instant) {
        self.objected = true;
        self.due = self.due.min(now + OBJECTION_CHECK);
    }

    /// `None` while the motion may still be running.
    pub fn verdict(&self, flight: &Flight, now: Instant) -> Option<Verdict> {
        let Some(state) = flight.state(now) else { return Some(Verdict::Lost) };
        let (stillness, moved) = (flight.stillness(), flight.has_stirred_since(self.sent));
        let flying = flight.phase(now) == Phase::Flying;
        // A drone that has just sunk to the floor is still too, and its motor clock has yet to tell.
        let settled = stillness >= if state.is_aloft() { SETTLED } else { LONG_SETTLED };
        let at_rest = if self.objected { settled } else { stillness >= LONG_SETTLED };
        let over = now >= self.deadline || (now >= self.due && at_rest);
        let agreed = self.acknowledged && !self.objected;
        match self.motion {
            _ if agreed && moved && flying && (settled || over) => Some(Verdict::Done),
            Command::Takeoff if over && state.is_aloft() => Some(Verdict::Done),
            // The motors may spin for a while before it lifts.
            Command::Takeoff if flying && now < self.deadline => None,
            Command::Takeoff => over.then_some(Verdict::Unmoved),
            _ if !flying => Some(Verdict::Lost),
            _ => over.then_some(if moved { Verdict::Unacknowledged } else { Verdict::Unmoved }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Direction;
    use crate::state::State;

    /// The verdict on a move of 2 s, and the tenth of a second in which it falls.
    fn judge(ok_at: Option<u32>, moving: std::ops::Range<u32>, silent_from: u32) -> (Verdict, u32) {
        let (sent, mut flight) = (Instant::now(), Flight::new());
        let mut witness = Witness::new(Command::Move(Direction::Left, 200), 100.0, sent);
        let verdict = |tenth| {
            let now = sent + Duration::from_millis(100) * tenth;
            let velocity = [i32::from(moving.contains(&tenth)), 0, 0];
            if tenth < silent_from {
                flight.observe(State { velocity, height_cm: 70, tof_cm: 80, ..State::default() }, now);
            }
            witness.acknowledged |= ok_at == Some(tenth);
            Some((witness.verdict(&flight, now)?, tenth))
        };
        (0..200).find_map(verdict).unwrap()
    }

    #[test]
    fn an_early_ok_counts_only_when_the_drone_has_stopped() {
        for ok_at in 0..=20 {
            assert_eq!(judge(Some(ok_at), 2..20, 200), (Verdict::Done, 22));
        }
    }

    #[test]
    fn neither_an_ok_nor_motion_is_enough_alone() {
        assert_eq!(judge(Some(1), 0..0, 200), (Verdict::Unmoved, 50));
        assert_eq!(judge(None, 2..20, 200), (Verdict::Unacknowledged, 50));
    }

    #[test]
    fn silence_is_not_stillness() {
        assert_eq!(judge(Some(1), 2..20, 10).0, Verdict::Lost);
    }

    #[test]
    fn a_drone_that_never_holds_still_is_judged_at_the_deadline() {
        assert_eq!(judge(Some(20), 0..200, 200), (Verdict::Done, 110));
    }
}
