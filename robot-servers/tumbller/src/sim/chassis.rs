//! Two wheels, their timer, and where they have taken the rover. The speeds are assumed, not measured.

use fleet_kit::Word;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Direction;

const CM_PER_SECOND: f64 = 15.0;
const DEGREES_PER_SECOND: f64 = 90.0;

#[derive(Clone, Copy)]
pub struct Chassis {
    x: f64,
    y: f64,
    /// Degrees to the left of the x axis.
    heading: f64,
    direction: Direction,
    as_of: Instant,
    stops_at: Instant,
    timer_is_checked: bool,
}

impl Chassis {
    pub fn new(now: Instant) -> Self {
        Self {
            x: 0.0,
            y: 0.0,
            heading: 0.0,
            direction: Direction::Stop,
            as_of: now,
            stops_at: now,
            timer_is_checked: true,
        }
    }

    /// Replaces the running move, and restarts the timer.
    pub fn drive(&mut self, direction: Direction, now: Instant) {
        *self = Self { direction, stops_at: now + direction.duration(), ..self.at(now) };
    }

    pub fn check_timer(&mut self, timer_is_checked: bool, now: Instant) {
        *self = Self { timer_is_checked, ..self.at(now) };
    }

    pub fn direction(&self, now: Instant) -> Direction {
        self.at(now).direction
    }

    pub fn pose(&self, now: Instant) -> Value {
        let Self { x, y, heading, direction, .. } = self.at(now);
        let [x, y, heading] = [x, y, heading].map(|number| number.round() as i64);
        json!({"x_cm": x, "y_cm": y, "heading_deg": heading.rem_euclid(360), "direction": direction.word()})
    }

    fn at(self, now: Instant) -> Self {
        let has_ended = self.timer_is_checked && now >= self.stops_at;
        let seconds =
            if has_ended { self.stops_at } else { now }.saturating_duration_since(self.as_of).as_secs_f64();
        let (ahead, leftwards) = match self.direction {
            Direction::Forward => (seconds, 0.0),
            Direction::Back => (-seconds, 0.0),
            Direction::Left => (0.0, seconds),
            Direction::Right => (0.0, -seconds),
            Direction::Stop => (0.0, 0.0),
        };
        let (sin, cos) = self.heading.to_radians().sin_cos();
        Self {
            x: self.x + ahead * CM_PER_SECOND * cos,
            y: self.y + ahead * CM_PER_SECOND * sin,
            heading: self.heading + leftwards * DEGREES_PER_SECOND,
            direction: if has_ended { Direction::Stop } else { self.direction },
            as_of: now,
            ..self
        }
    }
}
