//! A laser scan, as what is near in each direction.

use std::f64::consts::{FRAC_PI_4, PI};

use serde_json::Value;

use crate::geometry::wrap;

/// Counter-clockwise from straight ahead, 45 degrees each.
pub const SECTORS: [&str; 8] =
    ["front", "front_left", "left", "back_left", "back", "back_right", "right", "front_right"];

#[derive(Debug, Clone, PartialEq)]
pub struct Scan {
    /// Each ray's angle from the robot's forward axis, and the range if it has a valid one.
    rays: Vec<(f64, Option<f64>)>,
    /// The angles of the rays that hit something too near to measure.
    too_near: Vec<f64>,
}

impl Scan {
    /// `mount_yaw` is how far the scanner is turned to the left on the robot.
    pub fn read(message: &Value, mount_yaw: f64) -> Option<Self> {
        let (first, step) =
            (message["angle_min"].as_f64()? + mount_yaw, message["angle_increment"].as_f64()?);
        let [least, most] = [("range_min", 0.0), ("range_max", f64::INFINITY)]
            .map(|(name, default)| message[name].as_f64().unwrap_or(default));
        let ray = |(index, range): (usize, &Value)| {
            let range = range.as_f64().filter(|range| *range > 0.0 && (least..=most).contains(range));
            (wrap(first + step * index as f64), range)
        };
        let ranges = message["ranges"].as_array()?;
        let rays: Vec<_> = ranges.iter().enumerate().map(ray).collect();
        let is_too_near = |range: &Value| range.as_f64().is_some_and(|range| range > 0.0 && range < least);
        let too_near =
            rays.iter().zip(ranges).filter(|(_, range)| is_too_near(range)).map(|(ray, _)| ray.0).collect();
        (!rays.is_empty()).then_some(Self { rays, too_near })
    }

    /// Whether most of a sector is too near to measure. A few such rays are often the robot's own posts.
    fn is_covered(&self, direction: f64) -> bool {
        let too_near = self.too_near.iter().filter(|angle| wrap(*angle - direction).abs() < FRAC_PI_4 / 2.0);
        2 * too_near.count() > self.around(direction, FRAC_PI_4 / 2.0).count()
    }

    /// The nearest range in each of the [`SECTORS`] that the scan covers. It is `None` where nothing is in range.
    pub fn sectors(&self) -> impl Iterator<Item = (&'static str, Option<f64>)> {
        (0..).zip(SECTORS).filter_map(|(index, name)| {
            let direction = f64::from(index) * FRAC_PI_4;
            let mut rays = self.around(direction, FRAC_PI_4 / 2.0).peekable();
            rays.peek()?;
            let nearest = rays.filter_map(|(_, range)| range).reduce(f64::min);
            Some((name, self.is_covered(direction).then_some(0.0).or(nearest)))
        })
    }

    /// How far it is to the nearest thing in a lane of this half width, ahead or behind. It is infinite if the
    /// lane is clear, and `None` if the scanner does not look that way.
    pub fn free_distance(&self, is_backwards: bool, half_width: f64) -> Option<f64> {
        let direction = if is_backwards { PI } else { 0.0 };
        self.around(direction, FRAC_PI_4 / 2.0).next()?;
        if self.is_covered(direction) {
            return Some(0.0);
        }
        let points =
            self.around(direction, PI / 2.0).filter_map(|(angle, range)| Some((angle.sin_cos(), range?)));
        let in_lane = points.filter(|((sin, _), range)| (sin * range).abs() <= half_width);
        Some(in_lane.map(|((_, cos), range)| cos * range).fold(f64::INFINITY, f64::min))
    }

    /// The rays within `spread` of `direction`, with their angles from it.
    fn around(&self, direction: f64, spread: f64) -> impl Iterator<Item = (f64, Option<f64>)> {
        let rays = self.rays.iter().map(move |(angle, range)| (wrap(angle - direction), *range));
        rays.filter(move |(angle, _)| angle.abs() < spread)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Rays from the right to the left, 45 degrees apart.
    fn half_circle(ranges: Value, mount_yaw: f64) -> Scan {
        let message = json!({"angle_min": -PI / 2.0, "angle_increment": FRAC_PI_4, "range_min": 0.1, "range_max": 8, "ranges": ranges});
        Scan::read(&message, mount_yaw).unwrap()
    }

    #[test]
    fn invalid_ranges_are_dropped_and_unseen_sectors_left_out() {
        let sectors: Vec<_> = half_circle(json!([0.05, 9.0, 2.0, null, 1.0]), 0.0).sectors().collect();
        let expected = [
            ("front", Some(2.0)),
            ("front_left", None),
            ("left", Some(1.0)),
            ("right", Some(0.0)),
            ("front_right", None),
        ];
        assert_eq!(sectors, expected);
    }

    #[test]
    fn only_what_is_in_the_lane_limits_a_drive() {
        let scan = half_circle(json!([0.3, 0.5, 2.0, 0.5, 0.3]), 0.0);
        assert_eq!(scan.free_distance(false, 0.2), Some(2.0));
        assert!(scan.free_distance(false, 0.4).unwrap() < 0.36);
        assert_eq!(scan.free_distance(true, 0.2), None);
        assert_eq!(half_circle(json!([1, 1, 0.05, 1, 1]), 0.0).free_distance(false, 0.2), Some(0.0));
        assert_eq!(half_circle(json!([null, null, 2.0, null, null]), PI).free_distance(true, 0.2), Some(2.0));
    }
}
