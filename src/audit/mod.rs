//! `fleet audit`. It reads the files, so it also works after `fleet down`.

mod tables;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use clap::Args;
use fleet_client::local::Target;
use fleet_state::audit::{Act, Trail, VERSION, append_act, timestamp};
use fleet_text::printable;
use serde_json::Value;

use crate::error::Error;
use crate::output::{print, print_json, warn};

#[derive(Args)]
pub struct Options {
    /// Only this robot, with what was done to the whole fleet
    #[arg(long, value_name = "NAME")]
    robot: Option<String>,
    /// Only this key, or one of anonymous, bearer, cli, connect, console and stranger
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// From this long ago (90m, 2d) or this time (2026-12-24, 2026-12-24T18:30); UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<String>,
    /// Up to this time, written in the same ways
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<String>,
    /// Only the last N
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Count the calls by caller and robot
    #[arg(long)]
    summary: bool,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
}

/// Parses a time, and formats it as the audit does, so that times compare as text.
fn time(text: &str) -> Result<String, &'static str> {
    let ago = fleet_config::parse_duration(text.trim().trim_end_matches("ago"));
    let time = ago
        .map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH))
        .or_else(|| moment(text.trim()));
    time.map(|time| timestamp(time).to_string())
        .ok_or("write it like 90m, 2d, 2026-12-24 or 2026-12-24T18:30+01:00")
}

fn moment(text: &str) -> Option<SystemTime> {
    let exact = text.parse::<jiff::Timestamp>().ok();
    let in_utc = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned(jiff::tz::TimeZone::UTC)
            .ok()
            .map(|it| it.timestamp())
    };
    exact.or_else(in_utc).map(SystemTime::from)
}

impl Options {
    fn wants(&self, line: &Value) -> bool {
        let concerns = |robot: &String| {
            let named = line["arguments"]["robot"].as_str().filter(|name| !name.is_empty());
            let is_for_all = matches!(
                text(line, "tool"),
                "up" | "down" | "reload" | "estop" | "resume" | "fleet_estop" | "fleet_resume"
            );
            line["robot"] == **robot
                || (line["robot"] == "fleet" && named.map_or(is_for_all, |named| named == robot))
        };
        self.robot.as_ref().is_none_or(concerns)
            && self.caller.as_ref().is_none_or(|caller| text(line, "caller").eq_ignore_ascii_case(caller))
            && self.since.as_ref().is_none_or(|since| text(line, "time") >= since.as_str())
            && self.until.as_ref().is_none_or(|until| text(line, "time") <= until.as_str())
    }
}

pub async fn show(target: &Target, options: Options, json: bool) -> Result<(), Error> {
    if json && options.csv {
        return Err(Error::usage("give only one of --csv and --json"));
    }
    target.flush_logs().await;
    if !target.state.audit().exists() && !target.file().exists() {
        return Err(target.not_running().into());
    }
    let cannot = |error| Error::failed(format!("cannot read {}: {error}", target.state.audit().display()));
    let mut trails = Vec::new();
    for trail in Trail::ALL {
        let lines = trail.lines(&target.state).map_err(cannot)?;
        trails.push(lines.map(|line| line.map(|line| parse(&line))).filter_map(Result::transpose).peekable());
    }
    let oldest_first = std::iter::from_fn(|| {
        let time_of =
            |next: &std::io::Result<Value>| next.as_ref().map(|line| text(line, "time").to_owned()).ok();
        trails
            .iter_mut()
            .filter_map(|trail| Some((time_of(trail.peek()?), trail)))
            .min_by(|a, b| a.0.cmp(&b.0))?
            .1
            .next()
    });

    let (mut last, mut unended) = (VecDeque::new(), BTreeMap::new());
    let (mut has_shown, mut summary) = (false, tables::Summary::default());
    let is_readable = !json && !options.csv && !options.summary;
    if options.csv && !options.summary {
        tables::print_csv(tables::COLUMNS)?;
    }
    let mut show = |line: &Value| {
        has_shown = true;
        match () {
            () if options.summary => summary.add(line),
            () if options.csv => tables::print_line(line)?,
            () if json => print_json(line)?,
            () => print(readable(line))?,
        }
        Ok::<_, Error>(())
    };
    for line in oldest_first {
        let line = line.map_err(cannot)?;
        // Except in JSON, a call's last line stands for all of its lines.
        let has_begun_in_time = unended.remove(text(&line, "id")).is_some();
        match options.lines {
            _ if !options.wants(&line) && !has_begun_in_time => {}
            _ if (!json || options.csv || options.summary)
                && matches!(text(&line, "outcome"), "waiting" | "begun") =>
            {
                drop(unended.insert(text(&line, "id").to_owned(), line))
            }
            Some(most) => {
                last.push_back(line);
                last.drain(..last.len().saturating_sub(most));
            }
            None => show(&line)?,
        }
    }
    last.iter().try_for_each(&mut show)?;
    if !unended.is_empty() && is_readable {
        print("\nWith no ending on record; each is still open, or was cut off with the proxy:")?;
    }
    let mut unended: Vec<_> = unended.values().collect();
    unended.sort_by_key(|line| text(line, "time"));
    unended.into_iter().try_for_each(show)?;
    if options.summary {
        summary.print(options.csv, json)?;
    } else if !has_shown && is_readable {
        warn("nothing on record matches");
    }
    Ok(())
}

/// Records what a command has done to the state folder.
pub fn record(target: &Target, act: &Act, outcome: &Result<(), Error>) {
    let ending = outcome.as_ref().map(|()| "").map_err(|error| error.message.as_str());
    if let Err(error) = append_act(&target.state, &act.ended(ending)) {
        warn(&format!("this is not in the audit: {error}"));
    }
}

fn parse(text: &str) -> Option<Value> {
    let line = fleet_state::audit::parse(text.as_bytes()).filter(|line| line["v"] == VERSION);
    if line.is_none() {
        warn(&format!("skipped a line that is damaged, or of a later version of fleet: {text:.80}"));
    }
    line
}

fn text<'a>(line: &'a Value, key: &str) -> &'a str {
    line[key].as_str().unwrap_or_default()
}

fn readable(line: &Value) -> String {
    let [time, caller, robot, tool, outcome, detail] =
        ["time", "caller", "robot", "tool", "outcome", "detail"].map(|key| text(line, key));
    let took = line["duration_ms"].as_f64().and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
    let took = took.filter(|took| !took.is_zero()).map(|took| format!(" ({took:.1?})")).unwrap_or_default();
    let (arguments, colon) = (&line["arguments"], if detail.is_empty() { "" } else { ": " });
    let step = line["mission"].as_str().zip(line["step"].as_u64().filter(|step| *step > 0));
    let step = step.map(|(mission, step)| format!(" in step {step} of {mission}")).unwrap_or_default();
    let host = line["host"].as_str().map(|host| format!(" on {host}")).unwrap_or_default();
    printable(&format!(
        "{time:.23}Z {caller:9} {robot:9} {outcome:8} {tool} {arguments}{step}{host}{took}{colon}{detail}"
    ))
    .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for typed in
            ["2026-12-24T18:00", "2026-12-24 18:00:00", "2026-12-24T18:00:00Z", "2026-12-24T19:00+01:00"]
        {
            assert_eq!(time(typed).unwrap(), "2026-12-24T18:00:00.000000Z");
        }
        assert_eq!(time("2026-12-24").unwrap(), "2026-12-24T00:00:00.000000Z");
        assert!(time("2 hours ago").unwrap() < time("90m").unwrap());
        assert!(time("12/24").is_err() && time("99999999y").is_ok());
    }
}
