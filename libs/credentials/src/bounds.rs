//! The ways to narrow a key that came after the first release.

use std::collections::BTreeMap;
use std::time::SystemTime;

use fleet_config::{Conditions, Name};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::hours::Hours;
use crate::keys::Role;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    pub expires: Option<Timestamp>,
    pub hours: Option<Hours>,
    pub max_claim_seconds: Option<u64>,
    /// The robots on which the key has less than its own role.
    pub roles: BTreeMap<Name, Role>,
    /// Patterns for the URIs of the resources that it may read.
    pub resources: Option<Vec<String>>,
    pub limits: Vec<ArgumentLimit>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ArgumentLimit {
    /// `None` for every robot that has the tool.
    pub robot: Option<String>,
    pub tool: String,
    pub arguments: Conditions,
}

impl Bounds {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_timed(&self) -> bool {
        self.expires.is_some() || self.hours.is_some()
    }

    pub fn has_expired(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|end| SystemTime::from(end) <= now)
    }

    /// Why the key does not work at this time.
    pub fn why_not_now(&self, now: SystemTime) -> Option<String> {
        match (self.expires, &self.hours) {
            (Some(end), _) if self.has_expired(now) => Some(format!("expired at {end}")),
            (_, Some(hours)) if !hours.contain(now) => Some(format!("works only at {hours}")),
            _ => None,
        }
    }
}
