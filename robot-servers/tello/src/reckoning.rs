//! The best guess of where the drone is, from the moves that it was told. No I/O and no clock.

use std::time::Duration;

use fleet_kit::{Pose, PoseSource};
use tokio::time::Instant;

use crate::state::State;

/// In cm ahead and to the right of the takeoff point, as the drone faced when it was switched on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reckoning {
    at: [f64; 2],
    /// The move that is being flown: its displacement, its start and how long it should take.
    leg: Option<([f64; 2], Instant, Duration)>,
}

impl Reckoning {
    pub fn at(at: [f64; 2]) -> Self {
        Self { at, leg: None }
    }

    pub fn begin(&mut self, displacement: [f64; 2], duration: Duration, now: Instant) {
        self.leg = Some((displacement, now, duration));
    }

    /// Ends the move, of which this share was flown.
    pub fn end(&mut self, share: f64) {
        (self.at, self.leg) = (self.after(share), None);
    }

    /// How much of the move has been flown, going by its speed.
    pub fn share(&self, now: Instant) -> f64 {
        self.leg.map_or(0.0, |(_, began, duration)| (now - began).div_duration_f64(duration).min(1.0))
    }

    fn after(&self, share: f64) -> [f64; 2] {
        [0, 1].map(|axis| self.at[axis] + self.leg.map_or(0.0, |leg| share * leg.0[axis]))
    }

    pub fn pose(&self, state: &State, is_flying: bool, now: Instant) -> Pose {
        let [ahead, right] = self.after(self.share(now));
        Pose {
            frame: "takeoff".to_owned(),
            x_m: metres(ahead),
            y_m: metres(-right),
            z_m: if is_flying { metres(state.altitude().into()) } else { 0.0 },
            yaw_deg: state.yaw.saturating_neg().into(),
            source: PoseSource::DeadReckoning,
        }
    }
}

/// Adding 0 turns -0 into 0.
pub fn metres(cm: f64) -> f64 {
    cm.round() / 100.0 + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pose_follows_a_move_with_y_to_the_left_and_yaw_counter_clockwise() {
        let (mut reckoning, start) = (Reckoning::default(), Instant::now());
        let turned_right = State { yaw: 90, tof_cm: 80, height_cm: 60, ..State::default() };
        let at = |reckoning: &Reckoning, seconds| {
            let pose = reckoning.pose(&turned_right, true, start + Duration::from_secs(seconds));
            [pose.x_m, pose.y_m, pose.z_m, pose.yaw_deg]
        };
        reckoning.begin([0.0, 200.0], Duration::from_secs(4), start);
        assert_eq!(
            [1, 9].map(|seconds| at(&reckoning, seconds)),
            [[0.0, -0.5, 0.8, -90.0], [0.0, -2.0, 0.8, -90.0]]
        );
        reckoning.end(0.5);
        assert_eq!(at(&reckoning, 9)[1], -1.0);
    }
}
