//! Claims, as the supervisor and the proxy both keep them.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// One caller's sole right to a robot's actions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: String,
    /// A duration and not a time of day, since the clock of a small computer jumps.
    pub remaining: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClaimStatus {
    pub holder: String,
    pub until: String,
}

impl Claim {
    pub const LONGEST: Duration = Duration::from_secs(86_400);

    pub fn is_missions(&self) -> bool {
        self.holder.starts_with(fleet_credentials::MISSION)
    }

    pub fn status(&self) -> ClaimStatus {
        let until = humantime::format_rfc3339_seconds(SystemTime::now() + self.remaining).to_string();
        ClaimStatus { holder: self.holder.clone(), until }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_missions() {
            return write!(f, "claimed by {} until that ends", self.holder);
        }
        let seconds = self.remaining.as_secs_f64().ceil();
        write!(f, "claimed by {} until {} ({seconds} s from now)", self.holder, self.status().until)
    }
}

/// A [`Claim`] with its end on this process's monotonic clock.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lease(Option<(String, Instant)>);

impl Lease {
    pub fn new(claim: Option<Claim>, now: Instant) -> Self {
        Self(claim.map(|claim| (claim.holder, now + claim.remaining)))
    }

    pub fn at(&self, now: Instant) -> Option<Claim> {
        let (holder, end) = self.0.as_ref().filter(|(_, end)| now < *end)?;
        Some(Claim { holder: holder.clone(), remaining: *end - now })
    }

    /// The holder and the end of the last claim, which may have passed.
    pub fn last(&self) -> Option<&(String, Instant)> {
        self.0.as_ref()
    }

    /// The current claim, if someone other than `caller` holds it.
    pub fn against(&self, caller: &str, now: Instant) -> Option<Claim> {
        self.0.as_ref().filter(|(holder, _)| holder != caller).and_then(|_| self.at(now))
    }
}
