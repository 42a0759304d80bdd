//! What is known of the devices, and of all else that may need a person.

use std::fmt;
use std::time::SystemTime;

use fleet_config::AlertKind;
use serde::{Deserialize, Serialize};

/// A battery at or below this is low, in percent.
pub const LOW_BATTERY: u8 = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceState {
    Online,
    Offline,
    #[default]
    Unknown,
}

impl fmt::Display for DeviceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["online", "offline", "unknown"][*self as usize])
    }
}

/// What a robot's state says of its device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub state: DeviceState,
    /// When it was last heard, and its battery then.
    pub heard: Option<SystemTime>,
    pub battery: Option<u8>,
    /// Why it has landed although nobody asked.
    pub landed_because: Option<String>,
}

/// The keys that a robot has in `fleet status --json` and in `GET /fleet`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceStatus {
    pub device: DeviceState,
    pub device_age_seconds: Option<u64>,
    pub battery: Option<u8>,
}

impl Device {
    /// Only a process that is ready can vouch for its device.
    pub fn status(&self, is_ready: bool) -> DeviceStatus {
        DeviceStatus {
            device: if is_ready { self.state } else { DeviceState::Unknown },
            device_age_seconds: self.heard.map(|heard| heard.elapsed().unwrap_or_default().as_secs()),
            battery: self.battery,
        }
    }
}

/// A call or a mission that waits for approval.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub id: String,
    pub robot: String,
    pub tool: String,
    pub caller: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: AlertKind,
    /// The robot, host, approval or mission that it is about.
    pub subject: String,
    pub text: String,
}
