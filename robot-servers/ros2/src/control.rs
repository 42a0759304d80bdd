//! Steers a straight drive or a turn on the spot by odometry. No I/O and no clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::geometry::{Pose, wrap};
use crate::messages::Velocity;

/// The speed is at most this many times what is left to go each second, so that the base does not overshoot.
const APPROACH_GAIN: f64 = 1.5;
const HEADING_GAIN: f64 = 1.5;
/// The most that a drive steers to keep its heading, in rad/s.
const MAX_CORRECTION: f64 = 0.08;
/// A motion that has not advanced for this long has stalled.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Axis {
    /// In metres.
    Straight,
    /// In radians.
    Turn,
}

/// In an axis's unit.
struct Tuning {
    /// Slower than this each second, many bases do not move at all.
    slowest: f64,
    /// The motion ends this near to its target.
    near: f64,
    /// It has failed if it ends further from its target than this, or goes this far the wrong way.
    tolerance: f64,
}

impl Axis {
    fn tuning(self) -> Tuning {
        match self {
            Self::Straight => Tuning { slowest: 0.04, near: 0.008, tolerance: 0.1 },
            Self::Turn => Tuning { slowest: 0.12, near: 0.015, tolerance: 0.15 },
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Send(Velocity),
    Arrived,
    /// It has not moved at all.
    Unmoved,
    /// It has moved, but does not advance.
    Stalled,
}

pub struct Controller {
    axis: Axis,
    target: f64,
    speed: f64,
    start: Pose,
    last: Pose,
    /// How far it has come, with the sign of `target`.
    pub done: f64,
    /// The least that has been left to go, and since when.
    best: (f64, Instant),
}

impl Controller {
    pub fn new(axis: Axis, target: f64, speed: f64, start: Pose, now: Instant) -> Self {
        Self { axis, target, speed, start, last: start, done: 0.0, best: (target.abs(), now) }
    }

    pub fn observe(&mut self, pose: Pose) {
        self.done = match self.axis {
            Axis::Straight => self.start.inverse().compose(pose).x,
            Axis::Turn => self.done + wrap(pose.yaw - self.last.yaw),
        };
        self.last = pose;
    }

    /// What is left to go, with the sign of the target. It is 0 once the target is passed.
    pub fn left(&self) -> f64 {
        ((self.target - self.done) * self.target.signum()).max(0.0).copysign(self.target)
    }

    pub fn has_reached_the_target(&self) -> bool {
        (self.target - self.done).abs() <= self.axis.tuning().tolerance
    }

    pub fn step(&mut self, now: Instant) -> Step {
        let (Tuning { slowest, near, tolerance }, left) = (self.axis.tuning(), self.left().abs());
        if left < self.best.0 - near {
            self.best = (left, now);
        }
        if left <= near {
            return Step::Arrived;
        } else if now - self.best.1 > STALL_TIMEOUT || left > self.best.0 + tolerance {
            return if self.done.abs() <= near { Step::Unmoved } else { Step::Stalled };
        }
        let speed = (APPROACH_GAIN * left).max(slowest).min(self.speed).copysign(self.target);
        Step::Send(match self.axis {
            Axis::Turn => Velocity { linear: 0.0, angular: speed },
            Axis::Straight => {
                let correction = HEADING_GAIN * wrap(self.start.yaw - self.last.yaw);
                Velocity { linear: speed, angular: correction.clamp(-MAX_CORRECTION, MAX_CORRECTION) }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a base that does `gain` times what it is told, and gives the last step and how far it came.
    fn run(axis: Axis, target: f64, gain: f64) -> (Step, f64) {
        let (mut pose, mut now) = (Pose { x: 3.0, y: -2.0, yaw: 3.0 }, Instant::now());
        let mut controller = Controller::new(axis, target, 0.3, pose, now);
        loop {
            let velocity = match controller.step(now) {
                Step::Send(velocity) => velocity,
                end => return (end, (controller.done * 10.0).round() / 10.0),
            };
            assert!(velocity.linear.abs().max(velocity.angular.abs()) <= 0.3);
            pose = pose.compose(Pose {
                x: gain * velocity.linear / 20.0,
                y: 0.0,
                yaw: gain * velocity.angular / 20.0,
            });
            now += Duration::from_millis(50);
            controller.observe(pose);
        }
    }

    #[test]
    fn it_ends_at_the_target_in_either_direction_and_past_half_a_turn() {
        for (axis, target) in
            [(Axis::Straight, 1.0), (Axis::Straight, -0.5), (Axis::Turn, 6.2), (Axis::Turn, -4.0)]
        {
            assert_eq!(run(axis, target, 0.8), (Step::Arrived, target));
        }
    }

    #[test]
    fn a_base_that_stays_or_goes_the_wrong_way_is_given_up() {
        assert_eq!(run(Axis::Straight, 1.0, 0.0), (Step::Unmoved, 0.0));
        assert_eq!(run(Axis::Straight, 1.0, -1.0), (Step::Stalled, -0.1));
    }
}
