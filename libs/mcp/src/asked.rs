//! When a caller asked. A request that has waited on its way must not look fresh.

use std::time::{Duration, Instant, SystemTime};

/// When a request was made, as a range: a relay that was suspended knows only the bounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Asked {
    /// An action is judged by this time, so that it never runs after a stop that came later.
    pub earliest: Instant,
    /// A stop is judged by this time, so that it overtakes every action that came before it.
    pub latest: Instant,
}

impl Asked {
    pub fn at(time: Instant) -> Self {
        Self { earliest: time, latest: time }
    }

    /// The value of [`header::ASKED_AT`](crate::header::ASKED_AT), for a fleet whose clock is `ahead` of ours
    /// by this many microseconds.
    pub fn to_header(self, ahead: i128) -> String {
        let (now, unix_now) = (Instant::now(), unix_now());
        let [earliest, latest] = [self.earliest, self.latest]
            .map(|time| unix_now.saturating_sub(now - time).as_micros().saturating_add_signed(ahead));
        format!("{earliest}-{latest}")
    }

    /// For a request that arrived at this time: when it was asked, which is earlier if its sender says so.
    pub fn or_as_told(self, told: Option<&str>) -> Self {
        let told = told.and_then(Self::from_header);
        told.map_or(self, |told| Self { earliest: told.earliest.min(self.earliest), ..told })
    }

    /// Parses the header that [`Asked::to_header`] writes. A time in the future counts as now.
    pub fn from_header(text: &str) -> Option<Self> {
        const LONG_AGO: Duration = Duration::from_secs(60);
        let (now, unix_now) = (Instant::now(), unix_now());
        let time = |micros: &str| {
            let age = unix_now.saturating_sub(Duration::from_micros(micros.parse().ok()?));
            now.checked_sub(age.min(LONG_AGO))
        };
        let (earliest, latest) = text.split_once('-')?;
        Some(Self { earliest: time(earliest)?, latest: time(latest)? })
    }
}

pub fn unix_now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_keeps_the_age_and_cannot_name_the_future() {
        let now = Instant::now();
        let header = Asked { earliest: now - Duration::from_secs(20), latest: now }.to_header(0);
        let read = Asked::from_header(&header).unwrap();
        assert_eq!((read.latest - read.earliest).as_secs_f64().round(), 20.0);
        assert!(Asked::from_header(&format!("0-{}", u64::MAX)).unwrap().latest <= Instant::now());
        assert_eq!(Asked::from_header("soon"), None);
    }
}
