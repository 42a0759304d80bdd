//! What the robot has reported, and how fresh that is. No I/O and no clock.

use std::collections::VecDeque;
use std::time::Duration;

use fleet_kit::PoseSource;
use serde_json::Value;
use tokio::time::Instant;

use crate::geometry::{Pose, wrap};
use crate::interface::Feed;
use crate::messages::{CANCELLING, Velocity, read_pose, read_stamp};
use crate::scan::Scan;

/// No motion rests on odometry or a scan that is older than these.
pub const ODOMETRY_LIFETIME: Duration = Duration::from_millis(500);
pub const SCAN_LIFETIME: Duration = Duration::from_secs(1);
/// Some bases report no velocity, so motion is also read from the pose over this time.
const MOTION_WINDOW: Duration = Duration::from_millis(200);
/// A base that is slower than this in both senses is still.
const STILL: Velocity = Velocity { linear: 0.01, angular: 0.02 };
/// How much odometry is kept, to pair a localisation with that of its own moment.
const HISTORY: usize = 200;
/// A step between two readings that is longer than this, in metres, is a reset of the odometry.
const JUMP: f64 = 1.0;
/// Localisation reports every few decimetres. After this many metres without it, the pose is only odometry.
const MAX_UNCORRECTED: f64 = 2.0;
/// How long after the first odometry the first localisation may come.
const LOCALISATION_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Odometry {
    pub pose: Pose,
    pub velocity: Velocity,
    /// By the robot's clock.
    pub stamp: Duration,
    /// By this computer's clock: the latest time that it is known to be no older than.
    pub at: Instant,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Location {
    pub frame: String,
    pub pose: Pose,
    pub source: PoseSource,
}

#[derive(Debug)]
struct Localisation {
    frame: String,
    /// Where the odometry's origin is in `frame`.
    origin: Pose,
    travelled_since: f64,
}

#[derive(Debug, Default)]
pub struct Readings {
    /// Why there is no connection to the bridge. `None` while there is one, and before the first try.
    pub link_error: Option<String>,
    pub is_connected: bool,
    /// The last error that the bridge has reported on this connection.
    pub bridge_error: Option<String>,
    /// When the newest ping that the bridge has answered was sent. What came after that answer is newer.
    pub round_trip: Option<Instant>,
    pub scan: Option<(Scan, Instant)>,
    pub battery: Option<u8>,
    /// Whether Nav2's list has a goal that runs. `None` while there is no list to go by.
    pub lists_active_goal: Option<bool>,
    pub odometry_resets: u32,
    odometry: VecDeque<Odometry>,
    scan_stamp: Duration,
    /// The battery's message has a fraction, but some bases put a percentage there.
    is_battery_in_percent: bool,
    is_moving: bool,
    /// A localisation that waits for the next odometry: its frame, pose and stamp.
    fix: Option<(String, Pose, Duration)>,
    localisation: Option<Localisation>,
}

impl Readings {
    pub fn connect(&mut self) {
        (self.is_connected, self.link_error, self.bridge_error, self.round_trip) = (true, None, None, None);
        self.lists_active_goal = None;
    }

    pub fn has_active_goal(&self) -> bool {
        self.lists_active_goal == Some(true)
    }

    /// A message that cannot be read is ignored, so its reading goes stale.
    pub fn observe(&mut self, feed: Feed, message: &Value, scan_yaw: f64, now: Instant) {
        // A message that was held up on the way is as old as the round trip shows.
        let (at, stamp) = (self.round_trip.unwrap_or(now), read_stamp(message));
        let is_repeat = |last: Duration| stamp == last && !stamp.is_zero();
        match feed {
            Feed::Odometry if self.odometry().is_some_and(|last| is_repeat(last.stamp)) => {}
            Feed::Odometry => {
                if let Some(pose) = read_pose(&message["pose"]["pose"]) {
                    self.add_odometry(Odometry {
                        pose,
                        velocity: Velocity::read(&message["twist"]["twist"]),
                        stamp,
                        at,
                    });
                }
            }
            Feed::Localisation => {
                let frame = message["header"]["frame_id"].as_str().filter(|it| (1..=255).contains(&it.len()));
                let frame = frame.unwrap_or("map").trim_start_matches('/').to_owned();
                self.fix = read_pose(&message["pose"]["pose"]).map(|pose| (frame, pose, stamp));
            }
            Feed::Scan if is_repeat(self.scan_stamp) => {}
            Feed::Scan => {
                self.scan_stamp = stamp;
                // Both stamps are the robot's, so they show a scan that was held up before the bridge.
                let odometry = self.odometry().filter(|_| !stamp.is_zero());
                let lag = odometry.map_or(Duration::ZERO, |odometry| odometry.stamp.saturating_sub(stamp));
                self.scan = Scan::read(message, scan_yaw).zip(at.checked_sub(lag)).or(self.scan.take());
            }
            Feed::Battery => {
                if let Some(charge) = message["percentage"].as_f64().filter(|charge| *charge >= 0.0) {
                    self.is_battery_in_percent |= charge > 1.5;
                    let percent = if self.is_battery_in_percent { charge } else { 100.0 * charge };
                    self.battery = Some(percent.round().min(100.0) as u8);
                }
            }
            Feed::Goals => {
                let is_active =
                    |goal: &Value| goal["status"].as_u64().is_some_and(|it| (1..=CANCELLING).contains(&it));
                let listed = message["status_list"].as_array().map(|goals| goals.iter().any(is_active));
                self.lists_active_goal = listed.or(self.lists_active_goal);
            }
        }
    }

    fn add_odometry(&mut self, new: Odometry) {
        let step = self.odometry().map_or(0.0, |last| last.pose.distance_to(new.pose));
        if step > JUMP {
            (self.localisation, self.odometry_resets) = (None, self.odometry_resets.wrapping_add(1));
            self.odometry.clear();
        }
        let earlier = self.odometry.iter().rev().find(|old| new.at - old.at >= MOTION_WINDOW);
        let measured = earlier.map_or(Velocity::default(), |old| {
            let seconds = (new.at - old.at).as_secs_f64();
            let angular = wrap(new.pose.yaw - old.pose.yaw) / seconds;
            Velocity { linear: old.pose.distance_to(new.pose) / seconds, angular }
        });
        let is_motion = |it: Velocity| it.linear.abs() > STILL.linear || it.angular.abs() > STILL.angular;
        self.is_moving = is_motion(new.velocity) || is_motion(measured);
        if self.odometry.len() == HISTORY {
            self.odometry.pop_front();
        }
        self.odometry.push_back(new);
        if let Some(localisation) = &mut self.localisation {
            localisation.travelled_since += step;
        }
        if let Some((frame, pose, stamp)) = self.fix.take() {
            let closest = self.odometry.iter().rev().min_by_key(|old| old.stamp.abs_diff(stamp));
            let then = closest.filter(|_| !stamp.is_zero()).unwrap_or(&new);
            let origin = pose.compose(then.pose.inverse());
            self.localisation = Some(Localisation { frame, origin, travelled_since: 0.0 });
        }
    }

    pub fn odometry(&self) -> Option<Odometry> {
        self.odometry.back().copied()
    }

    pub fn fresh_odometry(&self, now: Instant) -> Option<Odometry> {
        self.odometry().filter(|odometry| self.is_connected && now - odometry.at <= ODOMETRY_LIFETIME)
    }

    pub fn fresh_scan(&self, now: Instant) -> Option<&Scan> {
        self.scan.as_ref().filter(|(_, at)| now - *at <= SCAN_LIFETIME).map(|(scan, _)| scan)
    }

    /// As of the last odometry.
    pub fn is_moving(&self) -> bool {
        self.is_moving
    }

    /// Whether it is too early to say that the robot is not localised.
    pub fn may_yet_localise(&self) -> bool {
        let span = self.odometry.front().zip(self.odometry.back()).map(|(first, last)| last.at - first.at);
        self.localisation.is_none()
            && self.odometry.len() < HISTORY
            && span.is_none_or(|it| it < LOCALISATION_DELAY)
    }

    /// Where the robot is as of the last odometry: in the map if it is localised, and else in `odom`.
    pub fn location(&self) -> Option<Location> {
        let Some(Localisation { frame, origin, travelled_since }) = &self.localisation else {
            return self.location_in("odom");
        };
        let source =
            if *travelled_since > MAX_UNCORRECTED { PoseSource::Odometry } else { PoseSource::Localised };
        Some(Location { frame: frame.clone(), pose: origin.compose(self.odometry()?.pose), source })
    }

    pub fn location_in(&self, frame: &str) -> Option<Location> {
        match is_odometry_frame(frame) {
            true => Some(Location {
                frame: frame.into(),
                pose: self.odometry()?.pose,
                source: PoseSource::Odometry,
            }),
            false => self.location().filter(|location| location.frame == frame),
        }
    }
}

pub fn is_odometry_frame(frame: &str) -> bool {
    frame.rsplit('/').next() == Some("odom")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::messages::{header, pose_json};

    struct Robot(Readings, Instant);

    impl Robot {
        fn new() -> Self {
            Self(Readings { is_connected: true, ..Readings::default() }, Instant::now())
        }

        fn at(&self, ms: u64) -> Instant {
            self.1 + Duration::from_millis(ms)
        }

        fn reports(&mut self, feed: Feed, x: f64, stamp_ms: u64, now_ms: u64) {
            let pose = pose_json(Pose { x, ..Pose::default() });
            let message =
                json!({"header": header(Duration::from_millis(stamp_ms), "map"), "pose": {"pose": pose}});
            self.0.observe(feed, &message, 0.0, self.at(now_ms));
        }

        fn location(&self) -> (String, f64, PoseSource) {
            let Location { frame, pose, source } = self.0.location().unwrap();
            (frame, pose.x, source)
        }
    }

    #[test]
    fn odometry_that_is_repeated_or_was_held_up_is_not_fresh() {
        let mut robot = Robot::new();
        robot.reports(Feed::Odometry, 0.0, 1, 0);
        robot.reports(Feed::Odometry, 0.0, 1, 600);
        assert!(
            robot.0.fresh_odometry(robot.at(400)).is_some()
                && robot.0.fresh_odometry(robot.at(600)).is_none()
        );
        robot.0.round_trip = Some(robot.at(100));
        robot.reports(Feed::Odometry, 0.0, 2, 900);
        assert!(robot.0.fresh_odometry(robot.at(900)).is_none());
    }

    #[test]
    fn a_scan_that_trails_the_odometry_is_not_fresh() {
        let fresh = [9000, 7000].map(|stamp_ms| {
            let mut robot = Robot::new();
            robot.reports(Feed::Odometry, 0.0, 9100, 0);
            let header = header(Duration::from_millis(stamp_ms), "laser");
            let scan = json!({"header": header, "angle_min": 0, "angle_increment": 1, "ranges": [1]});
            robot.0.observe(Feed::Scan, &scan, 0.0, robot.at(0));
            robot.0.fresh_scan(robot.at(0)).is_some()
        });
        assert_eq!(fresh, [true, false]);
    }

    #[test]
    fn a_battery_keeps_its_scale_and_its_last_reading() {
        let mut robot = Robot::new();
        let read = [json!(5.0), json!(1.4), json!(null)].map(|charge| {
            robot.0.observe(Feed::Battery, &json!({"percentage": charge}), 0.0, robot.1);
            robot.0.battery
        });
        assert_eq!(read, [5, 1, 1].map(Some));
    }

    #[test]
    fn a_base_that_reports_no_velocity_is_seen_to_move() {
        let mut robot = Robot::new();
        let moving = [(0.0, 100), (0.05, 300), (0.05, 500)].map(|(x, ms)| {
            robot.reports(Feed::Odometry, x, ms, ms);
            robot.0.is_moving()
        });
        assert_eq!(moving, [false, true, false]);
    }

    #[test]
    fn a_localisation_holds_until_it_is_old_or_the_odometry_is_reset() {
        let mut robot = Robot::new();
        robot.reports(Feed::Odometry, 1.0, 100, 100);
        assert_eq!(robot.location(), ("odom".into(), 1.0, PoseSource::Odometry));
        robot.reports(Feed::Odometry, 1.5, 200, 200);
        robot.reports(Feed::Localisation, 11.0, 100, 250);
        robot.reports(Feed::Odometry, 2.0, 300, 300);
        assert_eq!(robot.location(), ("map".into(), 12.0, PoseSource::Localised));
        (3..=5).for_each(|x| robot.reports(Feed::Odometry, x as f64, 1000 * x, 1000 * x));
        assert_eq!(robot.location(), ("map".into(), 15.0, PoseSource::Odometry));
        robot.reports(Feed::Odometry, 0.0, 9000, 9000);
        assert_eq!(robot.location(), ("odom".into(), 0.0, PoseSource::Odometry));
    }
}
