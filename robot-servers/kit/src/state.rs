//! The standard keys of a robot's state. Axes are ROS's: x forward or east, y to the left of it, z up, and
//! yaw counter-clockwise.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is not known is `None`, and is left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub online: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving: Option<bool>,
    /// In percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub battery: Option<u8>,
    /// When the device gave these readings, as Unix time in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pose: Option<Pose>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    pub frame: String,
    pub x_m: f64,
    pub y_m: f64,
    pub z_m: f64,
    pub yaw_deg: f64,
    pub source: PoseSource,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PoseSource {
    /// Matched against a map.
    Localised,
    /// Summed from measured motion.
    Odometry,
    /// Summed from commanded motion.
    DeadReckoning,
}

impl State {
    /// Sets `at_ms`.
    pub fn read_at(self, time: SystemTime) -> Self {
        let at_ms = time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_millis() as u64);
        Self { at_ms, ..self }
    }

    /// The value for [`Driver::state`](crate::Driver::state): these keys, then the robot's own, given as an
    /// object.
    pub fn with(self, own: Value) -> Value {
        let mut state = Value::from(self);
        if let (Value::Object(state), Value::Object(own)) = (&mut state, own) {
            own.into_iter().for_each(|(key, value)| _ = state.entry(key).or_insert(value));
        }
        state
    }
}

impl From<State> for Value {
    fn from(state: State) -> Self {
        serde_json::json!(state)
    }
}

/// Leaves out the robot's own keys, which may be of any size.
pub(crate) fn standard_part(mut state: Value) -> Value {
    if let Value::Object(state) = &mut state {
        state.retain(|key, _| ["online", "moving", "battery", "at_ms", "pose"].contains(&key.as_str()));
    }
    state
}

/// A new reading of the same values is no change.
pub(crate) fn without_time(mut state: Value) -> Value {
    state.as_object_mut().map(|state| state.remove("at_ms"));
    state
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_unknown_is_left_out_and_a_robots_own_keys_replace_none() {
        let source = PoseSource::DeadReckoning;
        let pose = Pose { frame: "map".into(), x_m: 1.5, y_m: 0.5, z_m: 0.0, yaw_deg: 90.0, source };
        let state = State { moving: Some(false), pose: Some(pose), ..State::default() }
            .read_at(SystemTime::UNIX_EPOCH + Duration::from_secs(2))
            .with(json!({"moving": "no", "gripper": "open"}));
        let pose = json!({"frame": "map", "x_m": 1.5, "y_m": 0.5, "z_m": 0.0, "yaw_deg": 90.0, "source": "dead_reckoning"});
        assert_eq!(state, json!({"moving": false, "at_ms": 2000, "pose": pose, "gripper": "open"}));
        assert_eq!(without_time(standard_part(state)), json!({"moving": false, "pose": pose}));
    }
}
