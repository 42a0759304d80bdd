//! A host's log lines on their way into the hub's logs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fleet_config::Name;
use fleet_state::logs::{self, Reader};
use fleet_text::excerpt;

/// The most of one robot's lines in a batch, and the most bytes of all. Older lines stay on the host alone.
const MAX_LINES: usize = 200;
pub const MAX_BATCH: usize = 128 << 10;
const LINE_WIDTH: usize = 4096;

/// New lines, by robot.
pub type Batch = BTreeMap<Name, Vec<String>>;

/// Follows the logs of a host's robots. It reads files, so it is used on a thread of its own.
pub struct Tail {
    folder: PathBuf,
    since: SystemTime,
    readers: BTreeMap<Name, Reader>,
}

impl Tail {
    pub fn new(folder: PathBuf, since: SystemTime) -> Self {
        Self { folder, since, readers: BTreeMap::new() }
    }

    pub fn read(&mut self, robots: &[Name]) -> Batch {
        let (mut batch, share) = (Batch::new(), MAX_BATCH / robots.len().max(1));
        for robot in robots {
            let reader = self
                .readers
                .entry(robot.clone())
                .or_insert_with(|| Reader::new(&self.folder, robot.as_str()));
            let mut lines = reader.follow(self.since, MAX_LINES);
            lines.retain(|line| !is_of_hubs_call(line));
            let mut size = 0;
            let fits = |line: &&String| {
                size += line.len();
                size <= share.max(LINE_WIDTH)
            };
            let skipped = lines.len() - lines.iter().rev().take(MAX_LINES).take_while(fits).count();
            if let Some(last) = lines[..skipped].last() {
                let time = logs::split_time(last).0;
                let note = format!("{time} fleet: {skipped} lines are left out; the host's own log has them");
                lines.splice(..skipped, [note]);
            }
            batch.extend((!lines.is_empty()).then(|| (robot.clone(), lines)));
        }
        batch
    }
}

fn is_of_hubs_call(line: &str) -> bool {
    logs::split_time(line).1.trim_start().starts_with(logs::HUBS_CALL)
}

/// Makes a host's lines safe for the hub's log, and puts their times on the hub's clock. A call of the host's own
/// callers is marked with its name.
pub fn for_hub(lines: &[String], host: &Name, clock_ahead_ms: i64) -> String {
    let (mut text, now, ahead) =
        (String::new(), SystemTime::now(), Duration::from_millis(clock_ahead_ms.unsigned_abs()));
    let hosts_call = format!("{host}/call");
    for line in lines {
        let (time, rest) = logs::split_time(line);
        let time = humantime::parse_rfc3339(time).ok();
        let time = time
            .and_then(|it| if clock_ahead_ms > 0 { it.checked_sub(ahead) } else { it.checked_add(ahead) });
        let is_word =
            |source: &str| source.len() <= 16 && source.bytes().all(|byte| byte.is_ascii_lowercase());
        let (source, said) =
            rest.trim_start().split_once(": ").filter(|(it, _)| is_word(it)).unwrap_or(("host", rest));
        logs::push_line(
            &mut text,
            time.unwrap_or(now).min(now),
            if source == "call" { &hosts_call } else { source },
            excerpt(said.as_bytes(), LINE_WIDTH),
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_line_gets_the_hubs_time_and_stays_one_line_of_text() {
        let line = "2020-01-02T00:00:00.000Z stderr: a\n2020-01-01T00:00:00.000Z fleet: \u{1b}[2J".to_owned();
        let text = for_hub(&[line], &Name::relay(), 86_400_000);
        assert!(text.starts_with("2020-01-01T00:00:00.000Z stderr: a"), "{text}");
        assert_eq!((text.lines().count(), text.contains('\u{1b}')), (1, false));
    }
}
