//! The parts of ROS's messages that the driver and the simulator share, as rosbridge spells them in JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::geometry::Pose;

pub const NAVIGATE_TYPE: &str = "nav2_msgs/action/NavigateToPose";
/// The `status` of a goal.
pub const EXECUTING: u64 = 2;
pub const CANCELLING: u64 = 3;
pub const SUCCEEDED: u64 = 4;
pub const CANCELLED: u64 = 5;
pub const ABORTED: u64 = 6;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum TwistType {
    /// geometry_msgs/Twist
    Plain,
    /// geometry_msgs/TwistStamped
    Stamped,
}

impl TwistType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "geometry_msgs/msg/Twist",
            Self::Stamped => "geometry_msgs/msg/TwistStamped",
        }
    }
}

/// In m/s forward, and rad/s to the left.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Velocity {
    pub linear: f64,
    pub angular: f64,
}

impl Velocity {
    pub fn read(twist: &Value) -> Self {
        let [linear, angular] =
            [&twist["linear"]["x"], &twist["angular"]["z"]].map(|it| it.as_f64().unwrap_or(0.0));
        Self { linear, angular }
    }

    pub fn to_json(self) -> Value {
        json!({"linear": {"x": self.linear, "y": 0.0, "z": 0.0}, "angular": {"x": 0.0, "y": 0.0, "z": self.angular}})
    }
}

/// `None` if a number is missing, or is NaN, which arrives as `null`.
pub fn read_pose(pose: &Value) -> Option<Pose> {
    let (position, orientation) = (&pose["position"], &pose["orientation"]);
    let part = |name| orientation.get(name).map_or(Some(0.0), Value::as_f64);
    let (x, y, z, w) = (part("x")?, part("y")?, part("z")?, part("w")?);
    let yaw = (2.0 * (w * z + x * y)).atan2(w * w + x * x - y * y - z * z);
    let pose = Pose { x: position["x"].as_f64()?, y: position["y"].as_f64()?, yaw };
    (pose.x.hypot(pose.y) < 1e9 && yaw.is_finite()).then_some(pose)
}

pub fn pose_json(Pose { x, y, yaw }: Pose) -> Value {
    let (z, w) = (yaw / 2.0).sin_cos();
    json!({"position": {"x": x, "y": y, "z": 0.0}, "orientation": {"x": 0.0, "y": 0.0, "z": z, "w": w}})
}

/// A message's time by the robot's clock. It is zero if there is none.
pub fn read_stamp(message: &Value) -> Duration {
    let part = |name: &str| message["header"]["stamp"][name].as_u64().unwrap_or(0);
    Duration::from_secs(part("sec")).saturating_add(Duration::from_nanos(part("nanosec")))
}

pub fn header(stamp: Duration, frame: &str) -> Value {
    json!({"stamp": {"sec": stamp.as_secs(), "nanosec": stamp.subsec_nanos()}, "frame_id": frame})
}
