//! A robot's live state, as the proxy attaches it to a call. None of it is stored.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::Value;

use crate::places::Pose;

/// A pose that is older than this, in seconds, is only where the robot last was.
const CURRENT_FOR: f64 = 5.0;

/// By the robots' names in the fleet. It has only the robots that the caller's key reaches.
pub type Readings = BTreeMap<String, Reading>;

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Reading {
    pub state: Value,
    /// When the proxy read it, as Unix time in milliseconds.
    pub read_ms: f64,
}

impl Reading {
    pub fn age_seconds(&self) -> f64 {
        let taken = self.state["at_ms"].as_f64().map_or(self.read_ms, |at| at.min(self.read_ms));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        ((now - taken / 1000.0).max(0.0) * 10.0).round() / 10.0
    }

    pub fn pose(&self) -> Option<Pose> {
        Pose::deserialize(&self.state["pose"]).ok().filter(|_| self.state["pose"]["frame"].is_string())
    }

    /// Only a pose that is matched against a map is known. Any other drifts.
    pub fn is_localised(&self) -> bool {
        self.state["pose"]["source"] == "localised"
    }

    pub fn is_current(&self) -> bool {
        self.state["online"] != false && self.age_seconds() <= CURRENT_FOR
    }
}
