//! The hours of the week in which a key works, such as `Mon-Fri 09:00-17:00, Sat 10:00-12:00 Europe/Helsinki`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: usize = 24 * 60;
const MAX_TEXT: usize = 1000;
const HINT: &str =
    "write hours like 'Tue 14:00-16:00', or 'Mon-Fri 9:00-17:00, Sat 10:00-12:00 Europe/Helsinki'";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    /// As it was written, and always with the zone's name.
    text: String,
    zone: TimeZone,
    /// In minutes from the start of Monday. One that runs past midnight on Sunday ends after the week does.
    spans: Vec<Range<usize>>,
}

impl Hours {
    pub fn contain(&self, time: SystemTime) -> bool {
        let Ok(local) = Timestamp::try_from(time).map(|time| self.zone.to_datetime(time)) else {
            return false;
        };
        let [day, hour, minute] =
            [local.weekday().to_monday_zero_offset(), local.hour(), local.minute()].map(|it| it as usize);
        let now = day * DAY + hour * 60 + minute;
        self.spans.iter().any(|span| span.contains(&now) || span.contains(&(now + 7 * DAY)))
    }
}

impl FromStr for Hours {
    type Err = String;

    /// With no zone, it takes this computer's.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().replace(['\u{2013}', '\u{2014}'], "-");
        let last = text.rsplit(char::is_whitespace).next().unwrap_or_default();
        let (written, zone) = match last.starts_with(char::is_alphabetic) && last != text {
            true => {
                let unknown = |_| format!("{:?} is not a time zone; {HINT}", format!("{last:.64}"));
                (text[..text.len() - last.len()].trim_end(), TimeZone::get(last).map_err(unknown)?)
            }
            false => (text.as_str(), TimeZone::system()),
        };
        let name =
            zone.iana_name().ok_or("this computer's time zone has no name; add one, like Europe/Helsinki")?;
        let spans = Some(written).filter(|it| it.len() <= MAX_TEXT).and_then(spans).ok_or(HINT)?;
        Ok(Self { text: format!("{written} {name}"), spans, zone })
    }
}

fn spans(text: &str) -> Option<Vec<Range<usize>>> {
    let text = text.to_lowercase().split('-').map(str::trim).collect::<Vec<_>>().join("-");
    let (mut spans, mut days, mut has_times) = (Vec::new(), Vec::new(), false);
    for word in
        text.split(|c: char| c.is_whitespace() || c == ',' || c == ';').filter(|word| !word.is_empty())
    {
        let (from, to) = word.split_once('-').unwrap_or((word, word));
        if word.starts_with(char::is_alphabetic) {
            if std::mem::take(&mut has_times) {
                days.clear();
            }
            let (from, to) = (day(from)?, day(to)?);
            days.extend((0..=(to + 7 - from) % 7).map(|offset| (from + offset) % 7));
        } else {
            let (from, to) = minutes(from).zip(minutes(to)).filter(|(from, to)| from != to && *from < DAY)?;
            let to = if to < from { to + DAY } else { to };
            let meant = (0..7).filter(|day| days.is_empty() || days.contains(day));
            spans.extend(meant.map(|day| day * DAY + from..day * DAY + to));
            has_times = true;
        }
    }
    has_times.then_some(spans)
}

fn day(word: &str) -> Option<usize> {
    DAYS.iter().position(|day| word.len() >= 2 && day.starts_with(word))
}

fn minutes(time: &str) -> Option<usize> {
    let (hours, minutes) = time.split_once([':', '.']).unwrap_or((time, "00"));
    let minutes = minutes.parse::<u8>().ok().filter(|it| *it < 60 && minutes.len() == 2)?;
    Some(usize::from(hours.parse::<u8>().ok()?) * 60 + usize::from(minutes)).filter(|it| *it <= DAY)
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Hours {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Hours> for String {
    fn from(hours: Hours) -> Self {
        hours.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_follow_the_zones_own_clock() {
        for (hours, time, expected) in [
            ("Tue 14:00-16:00 Europe/Helsinki", "2026-12-29T12:00:00Z", true),
            ("Tue 14:00-16:00 Europe/Helsinki", "2026-12-29T14:00:00Z", false),
            ("Tue 14:00-16:00 Europe/Helsinki", "2026-06-30T11:00:00Z", true),
            ("tuesday 14 \u{2013} 16 UTC", "2026-12-30T15:00:00Z", false),
            ("Mon,Wed 9:00-10:00, Fri-Sun 22:00-2:00 UTC", "2026-12-30T09:30:00Z", true),
            ("Mon,Wed 9:00-10:00, Fri-Sun 22:00-2:00 UTC", "2026-12-30T23:00:00Z", false),
            ("Mon,Wed 9:00-10:00, Fri-Sun 22:00-2:00 UTC", "2026-12-28T01:00:00Z", true),
            ("0:00-24:00 UTC", "2026-12-27T23:59:59Z", true),
        ] {
            let (parsed, at): (Hours, Timestamp) = (hours.parse().unwrap(), time.parse().unwrap());
            assert_eq!(parsed.contain(at.into()), expected, "{hours} at {time}");
            assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
        for wrong in [
            "",
            "Tue",
            "Tue 14:00",
            "T 1-2",
            "Tue 25:00-26:00",
            "Tue 1:5-2",
            "Tue 1-2 Mars/Olympus",
            "1-2 Tue UTC",
        ] {
            assert!(wrong.parse::<Hours>().is_err(), "{wrong}");
        }
    }
}
