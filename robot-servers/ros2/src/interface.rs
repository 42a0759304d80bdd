//! What the robot's topics, services and frame are called.

use std::str::FromStr;

use crate::messages::TwistType;

#[derive(Debug, Clone, clap::Args)]
#[command(about = None, next_help_heading = "The robot's names (an empty one turns that topic off)")]
pub struct Interface {
    /// The type of the velocity topic
    #[arg(long, value_enum, default_value = "stamped")]
    pub twist: TwistType,
    /// Put before each name that does not start with /
    #[arg(long, value_name = "NAME", default_value = "", value_parser = optional_name)]
    pub namespace: String,
    /// Where velocities go
    #[arg(long, value_name = "TOPIC", default_value = "cmd_vel", value_parser = name)]
    cmd_vel_topic: String,
    /// A nav_msgs/Odometry
    #[arg(long, value_name = "TOPIC", default_value = "odom", value_parser = name)]
    odom_topic: String,
    /// A geometry_msgs/PoseWithCovarianceStamped, from localisation
    #[arg(long, value_name = "TOPIC", default_value = "amcl_pose", value_parser = optional_name)]
    pose_topic: String,
    /// A sensor_msgs/LaserScan. Without it, nothing keeps a drive from an obstacle
    #[arg(long, value_name = "TOPIC", default_value = "scan", value_parser = optional_name)]
    scan_topic: String,
    /// How far to the left of forward the scanner's own x axis points
    #[arg(long, value_name = "DEGREES", default_value_t = 0, allow_negative_numbers = true)]
    pub scan_yaw: i16,
    /// A sensor_msgs/BatteryState
    #[arg(long, value_name = "TOPIC", default_value = "battery_state", value_parser = optional_name)]
    battery_topic: String,
    /// A sensor_msgs/CompressedImage
    #[arg(long, value_name = "TOPIC", default_value = "camera/image_raw/compressed", value_parser = optional_name)]
    camera_topic: String,
    /// Nav2's NavigateToPose action
    #[arg(long, value_name = "ACTION", default_value = "navigate_to_pose", value_parser = name)]
    navigate_action: String,
    /// The frame of goals and areas [default: map, or odom with no --pose-topic]
    #[arg(long, value_name = "FRAME", value_parser = name)]
    frame: Option<String>,
    /// Let ros2_read_topic read this topic; may be repeated
    #[arg(long, value_name = "TOPIC[:TYPE]")]
    read_topic: Vec<Named>,
    /// Let ros2_call_service call this service, as an action; may be repeated
    #[arg(long, value_name = "SERVICE[:TYPE]")]
    service: Vec<Named>,
}

/// A topic or a service. A bridge can look up the type of one that exists.
#[derive(Debug, Clone)]
pub struct Named {
    pub name: String,
    pub kind: Option<String>,
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (own, kind) = text.split_once(':').map_or((text, None), |(own, kind)| (own, Some(kind)));
        Ok(Self { name: name(own)?, kind: kind.map(name).transpose()? })
    }
}

/// The topics that the driver follows at all times.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Feed {
    Odometry,
    Localisation,
    Scan,
    Battery,
    Goals,
}

impl Feed {
    pub const ALL: [Self; 5] = [Self::Odometry, Self::Localisation, Self::Scan, Self::Battery, Self::Goals];

    pub fn kind(self) -> &'static str {
        match self {
            Self::Odometry => "nav_msgs/msg/Odometry",
            Self::Localisation => "geometry_msgs/msg/PoseWithCovarianceStamped",
            Self::Scan => "sensor_msgs/msg/LaserScan",
            Self::Battery => "sensor_msgs/msg/BatteryState",
            Self::Goals => "action_msgs/msg/GoalStatusArray",
        }
    }
}

impl Interface {
    /// Names each topic that is on as the simulator does.
    pub fn use_simulators_names(&mut self) {
        let names = [
            (&mut self.cmd_vel_topic, "cmd_vel"),
            (&mut self.odom_topic, "odom"),
            (&mut self.pose_topic, "amcl_pose"),
            (&mut self.scan_topic, "scan"),
            (&mut self.battery_topic, "battery_state"),
            (&mut self.camera_topic, "camera/image_raw/compressed"),
            (&mut self.navigate_action, "navigate_to_pose"),
        ];
        names.into_iter().filter(|(own, _)| !own.is_empty()).for_each(|(own, usual)| *own = usual.to_owned());
        (self.scan_yaw, self.frame) = (0, None);
    }

    pub fn topic(&self, feed: Feed) -> Option<String> {
        let name = match feed {
            Feed::Odometry => &self.odom_topic,
            Feed::Localisation => &self.pose_topic,
            Feed::Scan => &self.scan_topic,
            Feed::Battery => &self.battery_topic,
            Feed::Goals => &format!("{}/_action/status", self.navigate_action),
        };
        (!name.is_empty()).then(|| self.resolve(name))
    }

    pub fn velocity_topic(&self) -> String {
        self.resolve(&self.cmd_vel_topic)
    }

    pub fn camera_topic(&self) -> Option<String> {
        (!self.camera_topic.is_empty()).then(|| self.resolve(&self.camera_topic))
    }

    pub fn navigate_action(&self) -> String {
        self.resolve(&self.navigate_action)
    }

    pub fn frame(&self) -> &str {
        self.frame.as_deref().unwrap_or(if self.pose_topic.is_empty() { "odom" } else { "map" })
    }

    pub fn readable_topics(&self) -> Vec<Named> {
        self.resolve_all(&self.read_topic)
    }

    pub fn services(&self) -> Vec<Named> {
        self.resolve_all(&self.service)
    }

    pub fn resolve(&self, name: &str) -> String {
        resolve(&self.namespace, name)
    }

    fn resolve_all(&self, all: &[Named]) -> Vec<Named> {
        all.iter().map(|named| Named { name: self.resolve(&named.name), kind: named.kind.clone() }).collect()
    }
}

/// As in ROS, a name that starts with `/` is outside the namespace.
pub fn resolve(namespace: &str, name: &str) -> String {
    match namespace.trim_matches('/') {
        _ if name.starts_with('/') => name.to_owned(),
        "" => format!("/{name}"),
        namespace => format!("/{namespace}/{name}"),
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    optional_name(text).and_then(|name| if name.is_empty() { Err("it cannot be empty") } else { Ok(name) })
}

fn optional_name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.len() <= 255 && text.chars().all(|c| c.is_ascii_alphanumeric() || "_/".contains(c)) {
        true => Ok(text.trim_end_matches('/').to_owned()),
        false => Err("a ROS name has up to 255 letters, digits, _ and /"),
    }
}
