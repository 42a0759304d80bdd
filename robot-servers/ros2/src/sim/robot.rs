//! The simulated base: its wheels, its clock and its battery.

use std::time::{Duration, SystemTime};

use fleet_kit::log;
use tokio::time::Instant;

use super::nav2::Nav2;
use super::options::{Fault, Options};
use super::site;
use crate::geometry::{Pose, wrap};
use crate::messages::{TwistType, Velocity};

const RADIUS: f64 = 0.18;
/// As in `diff_drive_controller`: a velocity holds this long, and one with an older stamp is dropped.
const COMMAND_TIMEOUT: Duration = Duration::from_millis(500);
const ACCELERATION: Velocity = Velocity { linear: 3.0, angular: 12.0 };
/// Percent of the battery for each metre.
const CONSUMPTION: f64 = 0.05;
/// Localisation reports after this much motion, in metres or radians.
const LOCALISATION_STEP: f64 = 0.2;

#[derive(Debug)]
pub struct Robot {
    pub options: Options,
    pub namespace: String,
    pub twist: TwistType,
    /// In the frame `map`.
    pub pose: Pose,
    pub velocity: Velocity,
    pub battery: f64,
    pub nav2: Nav2,
    /// The last pose that localisation reported, and its stamp.
    pub localised: (Pose, Duration),
    pub ticks: u64,
    pub has_hit_a_wall: bool,
    /// The velocity that it was last told, and that command's time.
    command: (Velocity, Duration),
    started: Instant,
    clock_at_start: Duration,
}

impl Robot {
    pub fn new(namespace: &str, twist: TwistType, options: Options) -> Self {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let clock_at_start =
            Duration::from_secs(unix.saturating_add_signed(options.sim_clock_offset.into()).max(1));
        let pose = options.pose.unwrap_or(options.sim_start);
        Self {
            namespace: namespace.to_owned(),
            twist: options.sim_twist.unwrap_or(twist),
            pose,
            velocity: Velocity::default(),
            battery: options.sim_battery.into(),
            nav2: Nav2::default(),
            localised: (pose, clock_at_start),
            ticks: 0,
            has_hit_a_wall: false,
            command: Default::default(),
            started: Instant::now(),
            clock_at_start,
            options,
        }
    }

    pub fn clock(&self) -> Duration {
        self.clock_at_start + self.uptime()
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Odometry counts from where the base started.
    pub fn odometry(&self) -> Pose {
        self.options.sim_start.inverse().compose(self.pose)
    }

    /// A stamp of zero counts as now.
    pub fn command(&mut self, velocity: Velocity, stamp: Duration) {
        let stamp = if stamp.is_zero() { self.clock() } else { stamp };
        if self.clock().saturating_sub(stamp) > COMMAND_TIMEOUT {
            return;
        }
        let is_stop = velocity == Velocity::default();
        if is_stop != (self.command.0 == Velocity::default()) {
            log(if is_stop { "simulator: stop" } else { "simulator: drive" });
        }
        self.command = (velocity, stamp);
    }

    pub fn tick(&mut self, time: Duration) {
        let (now, seconds) = (self.clock(), time.as_secs_f64());
        let speed = f64::from(self.options.sim_nav_speed) / 100.0;
        let (from, has_walls) = (self.pose, !self.options.has_no_walls);
        let route = |to| if has_walls { site::route(from, to, RADIUS) } else { Some(vec![to]) };
        if let Some(velocity) = self.nav2.tick(from, speed, route, now) {
            self.command = (velocity, now);
        } else if now.saturating_sub(self.command.1) > COMMAND_TIMEOUT && !self.options.has(Fault::NoTimeout)
        {
            self.command.0 = Velocity::default();
        }
        let approach =
            |from: f64, to: f64, rate: f64| from + (to - from).clamp(-rate * seconds, rate * seconds);
        self.velocity = Velocity {
            linear: approach(
                self.velocity.linear,
                self.command.0.linear,
                ACCELERATION.linear.max(4.0 * speed),
            ),
            angular: approach(
                self.velocity.angular,
                self.command.0.angular,
                ACCELERATION.angular.max(16.0 * speed),
            ),
        };
        let ahead = self.pose.ahead(self.velocity.linear * seconds);
        if has_walls && site::distance_to_a_wall(ahead) < RADIUS.min(site::distance_to_a_wall(self.pose)) {
            (self.velocity.linear, self.has_hit_a_wall) = (0.0, true);
        }
        self.pose = self.pose.compose(Pose {
            x: self.velocity.linear * seconds,
            y: 0.0,
            yaw: self.velocity.angular * seconds,
        });
        self.battery = (self.battery - CONSUMPTION * self.velocity.linear.abs() * seconds).max(0.0);
        let last = self.localised.0;
        if last.distance_to(self.pose).max(wrap(self.pose.yaw - last.yaw).abs()) > LOCALISATION_STEP {
            self.localised = (self.pose, now);
        }
        self.ticks += 1;
    }
}
