//! The time of day and the monotonic time, as messages and tokens carry them.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant, SystemTime};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

/// Microseconds since a computer started, which all of its processes agree on. The clock is never set, and
/// it runs on while the computer sleeps. Arithmetic saturates, since a value may come from another computer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uptime(pub u64);

impl Uptime {
    pub fn now() -> Self {
        Self::default() + ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
    }

    pub fn of(instant: Instant) -> Self {
        let (now, uptime) = (Instant::now(), Self::now());
        if instant > now { uptime + (instant - now) } else { uptime - (now - instant) }
    }

    /// A time that is over a day away counts as a day away.
    pub fn to_instant(self) -> Instant {
        const DAY: Duration = Duration::from_secs(86_400);
        let (uptime, now) = (Self::now(), Instant::now());
        (now + (self - uptime).min(DAY)).checked_sub((uptime - self).min(DAY)).unwrap_or(now)
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Uptime {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}
