//! What the simulated robot publishes.

use std::f64::consts::{PI, TAU};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::options::Fault;
use super::robot::Robot;
use super::{camera, site};
use crate::geometry::{Pose, rounded};
use crate::interface::resolve;
use crate::messages::{header, pose_json};

const RAYS: u32 = 180;
const MAX_RANGE: f64 = 8.0;
const LATE_SENSORS: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Topic {
    Odometry,
    Localisation,
    Scan,
    Battery,
    Camera,
    Goals,
}

const NAMES: [(Topic, &str); 6] = [
    (Topic::Odometry, "odom"),
    (Topic::Localisation, "amcl_pose"),
    (Topic::Scan, "scan"),
    (Topic::Battery, "battery_state"),
    (Topic::Camera, "camera/image_raw/compressed"),
    (Topic::Goals, "navigate_to_pose/_action/status"),
];

impl Topic {
    pub fn named(name: &str, robot: &Robot) -> Option<Self> {
        NAMES.into_iter().find(|(_, own)| resolve(&robot.namespace, own) == name).map(|(topic, _)| topic)
    }

    /// Whether a new subscriber gets the last message at once. The others are best effort.
    pub fn is_latched(self) -> bool {
        matches!(self, Self::Localisation | Self::Goals | Self::Battery)
    }

    /// Changes with each new message. `None` while the topic has no publisher, or has had no message.
    pub fn version(self, robot: &Robot) -> Option<u64> {
        let options = &robot.options;
        match self {
            _ if !self.is_latched() && options.has(Fault::LateSensors) && robot.uptime() < LATE_SENSORS => {
                None
            }
            Self::Odometry => Some(robot.ticks),
            Self::Scan => (!options.has(Fault::NoScan)).then_some(robot.ticks / 5),
            Self::Camera => Some(robot.ticks / 5),
            Self::Battery => Some(robot.ticks / 25),
            Self::Localisation => {
                (!options.has(Fault::NoAmcl)).then_some(robot.localised.1.as_millis() as u64)
            }
            Self::Goals => Some(robot.nav2.revision).filter(|revision| *revision > 0),
        }
    }

    pub fn message(self, robot: &Robot) -> Value {
        let now = |frame| header(robot.clock(), frame);
        match self {
            Self::Odometry => json!({
                "header": now("odom"), "child_frame_id": "base_link",
                "pose": {"pose": pose_json(robot.odometry())}, "twist": {"twist": robot.velocity.to_json()},
            }),
            Self::Localisation => {
                json!({"header": header(robot.localised.1, "map"), "pose": {"pose": pose_json(robot.localised.0)}})
            }
            Self::Scan => {
                let step = TAU / f64::from(RAYS);
                let range = |ray| match robot.options.has_no_walls {
                    true => MAX_RANGE,
                    false => {
                        site::range(Pose { yaw: robot.pose.yaw - PI + step * f64::from(ray), ..robot.pose })
                    }
                };
                let ranges: Vec<_> =
                    (0..RAYS).map(range).map(|it| (it <= MAX_RANGE).then(|| rounded(it, 3))).collect();
                json!({
                    "header": now("base_link"), "angle_min": -PI, "angle_max": PI - step, "angle_increment": step,
                    "range_min": 0.1, "range_max": MAX_RANGE, "ranges": ranges,
                })
            }
            Self::Battery => {
                json!({"header": now(""), "percentage": robot.battery / 100.0, "power_supply_status": 2})
            }
            Self::Camera => {
                json!({"header": now("camera"), "format": "jpeg", "data": BASE64_STANDARD.encode(camera::picture(robot.pose))})
            }
            Self::Goals => {
                let goals = robot.nav2.goals.iter().filter(|goal| !goal.is_pending());
                json!({"status_list": Value::from_iter(goals.map(|it| json!({"goal_info": goal_info(it.number), "status": it.status})))})
            }
        }
    }
}

pub fn goal_info(number: u64) -> Value {
    json!({"goal_id": {"uuid": BASE64_STANDARD.encode(u128::from(number).to_be_bytes())}})
}
