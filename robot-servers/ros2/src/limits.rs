//! What the operator allows. No I/O.

use std::ops::RangeInclusive;

use crate::geometry::{Area, Pose, rounded};
use crate::scan::Scan;

/// How finely a straight drive is checked against the areas, in metres.
const PATH_STEP: f64 = 0.02;
/// How long the base may go on at its speed after it was told to stop, in seconds.
const REACTION_TIME: f64 = 0.5;

#[derive(Debug, Clone, clap::Args)]
#[command(about = None, next_help_heading = "Limits")]
pub struct Limits {
    /// The fastest drive
    #[arg(long, value_name = "M/S", default_value_t = 0.3, value_parser = within(0.05..=3.0))]
    pub max_speed: f64,
    /// The fastest turn
    #[arg(long, value_name = "DEGREES/S", default_value_t = 60.0, value_parser = within(5.0..=360.0))]
    pub max_turn_rate: f64,
    /// The longest drive
    #[arg(long, value_name = "M", default_value_t = 5.0, value_parser = within(0.05..=100.0))]
    pub max_distance: f64,
    /// The longest drive in a direction that the scan does not cover
    #[arg(long, value_name = "M", default_value_t = 0.5, value_parser = within(0.0..=100.0))]
    pub max_blind_distance: f64,
    /// How near to the scanner an obstacle in the way may come
    #[arg(long, value_name = "M", default_value_t = 0.3, value_parser = within(0.0..=5.0))]
    pub clearance: f64,
    /// The width of the lane that must be clear
    #[arg(long, value_name = "M", default_value_t = 0.4, value_parser = within(0.05..=5.0))]
    pub width: f64,
    /// Keep the robot's centre in this rectangle
    #[arg(long, value_name = "X1,Y1,X2,Y2", allow_hyphen_values = true)]
    pub area: Option<Area>,
    /// Keep the robot's centre out of this rectangle; may be repeated
    #[arg(long, value_name = "X1,Y1,X2,Y2", allow_hyphen_values = true)]
    pub keep_out: Vec<Area>,
    /// Refuse and end motion with less battery than this
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(..=100))]
    pub min_battery: u8,
    /// Cancel a goal that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub navigate_timeout: u64,
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!("expected a number from {} to {}, with a point for decimals", range.start(), range.end())
        })
    }
}

impl Limits {
    pub fn has_areas(&self) -> bool {
        self.area.is_some() || !self.keep_out.is_empty()
    }

    /// How far the pose is on the wrong side of each area's edge, with words for that.
    fn breaches(&self, pose: Pose) -> impl Iterator<Item = (f64, &'static str, Area)> {
        let outside = self.area.map(|area| (-area.depth(pose), "outside the allowed area", area));
        let inside = self.keep_out.iter().map(move |area| (area.depth(pose), "in a keep-out area", *area));
        outside.into_iter().chain(inside).map(|(depth, words, area)| (depth.max(0.0), words, area))
    }

    pub fn check_goal(&self, goal: Pose) -> Result<(), String> {
        match self.breaches(goal).find(|(depth, ..)| *depth > 0.0) {
            Some((_, words, area)) => Err(format!("that goal is {words} ({area}); choose another")),
            None => Ok(()),
        }
    }

    /// A base that is already on the wrong side of an edge may only drive back toward it.
    pub fn check_path(&self, from: Pose, distance: f64) -> Result<(), String> {
        let (mut fence, steps) = (Fence::new(self, from, 1e-6), (distance.abs() / PATH_STEP).ceil().max(1.0));
        (1..=steps as u32).map(f64::from).try_for_each(|step| {
            fence.check(from.ahead(distance * step / steps)).map_err(|breach| {
                let allowed = distance.abs() * (step - 1.0) / steps;
                format!("that drive would take the base {breach}; it may go {allowed:.2} m that way at most")
            })
        })
    }

    /// Judges a whole drive before it begins.
    pub fn check_way(&self, scan: &Scan, distance: f64) -> Result<(), String> {
        match self.room(scan, distance) {
            None if distance.abs() > self.max_blind_distance => Err(format!(
                "the scan does not look that way, so the base may go {} m at most; turn, and drive forward",
                self.max_blind_distance
            )),
            Some((free, room)) if distance.abs() > room => Err(format!(
                "the scan shows an obstacle {free:.2} m that way, so the base may go {:.2} m at most",
                (room.max(0.0) * 100.0).floor() / 100.0
            )),
            _ => Ok(()),
        }
    }

    /// Judges the next moment of a drive, with `left` still to go at this speed.
    pub fn check_obstacle(&self, scan: &Scan, left: f64, speed: f64) -> Result<(), String> {
        match self.room(scan, left) {
            Some((free, room)) if room < (speed.abs() * REACTION_TIME).min(left.abs()) - PATH_STEP => {
                Err(format!("the scan shows an obstacle {free:.2} m away"))
            }
            _ => Ok(()),
        }
    }

    /// The distance to the nearest obstacle in the direction of `distance`, and how much of it may be driven.
    fn room(&self, scan: &Scan, distance: f64) -> Option<(f64, f64)> {
        let free = rounded(scan.free_distance(distance < 0.0, self.width / 2.0)?, 2);
        Some((free, free - self.clearance + 1e-6))
    }
}

/// Follows a moving base, which may never be further on the wrong side of an edge than it has been.
pub struct Fence<'a> {
    limits: &'a Limits,
    /// For each area, the least breach so far.
    least: Vec<f64>,
    /// How much deeper it may get while it is on its way back.
    slack: f64,
}

impl<'a> Fence<'a> {
    pub fn new(limits: &'a Limits, start: Pose, slack: f64) -> Self {
        Self { limits, least: limits.breaches(start).map(|(depth, ..)| depth).collect(), slack }
    }

    /// The error completes "the base is …".
    pub fn check(&mut self, pose: Pose) -> Result<(), String> {
        for ((depth, words, area), least) in self.limits.breaches(pose).zip(&mut self.least) {
            if depth > if *least > 0.0 { *least + self.slack } else { 0.0 } {
                return Err(format!("{words} ({area})"));
            }
            *least = least.min(depth);
        }
        Ok(())
    }
}
