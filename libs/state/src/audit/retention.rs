//! Saves the actions in the oldest file of calls before that is deleted, so that no flood of reads or refusals can
//! push them out of the audit.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::{Trail, Writer, timestamp};

/// A file that waits to be sifted is named `expired.TIME.SPACE`, where `SPACE` is the limit of the actions' trail.
const PREFIX: &str = "expired.";
/// Lines are written in batches of about this size.
const BATCH: usize = 16 << 10;
/// How much of the actions' trail is searched for calls whose endings are still to come.
const LOOK_BACK: usize = 256 << 10;
const NEVER_RAN: [&str; 2] = ["refused", "not_sent"];

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    role: Option<&'a str>,
    #[serde(borrow)]
    robot: Cow<'a, str>,
    #[serde(borrow)]
    tool: Cow<'a, str>,
    class: &'a str,
    outcome: &'a str,
}

impl Line<'_> {
    fn parse(text: &[u8]) -> Option<Line<'_>> {
        serde_json::from_str(str::from_utf8(text).ok()?).ok()
    }

    fn never_ran(&self) -> bool {
        NEVER_RAN.contains(&self.outcome)
    }
}

/// Sets the file aside. It is sifted on another thread, since that takes too long for a call to wait.
pub fn expire(oldest: &Path, space: usize) -> io::Result<()> {
    let folder = oldest.with_file_name("");
    match fs::rename(oldest, folder.join(format!("{PREFIX}{}.{space}", timestamp(SystemTime::now())))) {
        Ok(()) => std::thread::Builder::new().spawn(move || keep_actions(&folder)).map(drop),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Sifts the files that were set aside, oldest first. A reader does this too, in case the writer was killed.
pub fn keep_actions(folder: &Path) -> io::Result<()> {
    if expired(folder)?.is_empty() {
        return Ok(());
    }
    let lock = File::options().create(true).append(true).open(folder.join("actions.lock"))?;
    lock.lock()?;
    for (path, space) in expired(folder)? {
        // On a full disk the file goes all the same, or the audit would outgrow its limit.
        let sifted =
            sift(&path, Writer { trail: Trail::Actions, folder: folder.to_owned(), open: None }, space);
        fs::remove_file(path).and(sifted)?;
    }
    Ok(())
}

fn expired(folder: &Path) -> io::Result<Vec<(PathBuf, usize)>> {
    let of_entry = |entry: fs::DirEntry| {
        let space = entry.file_name().to_str()?.strip_prefix(PREFIX)?.rsplit_once('.')?.1.parse().ok()?;
        Some((entry.path(), space))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(of_entry).collect();
    files.sort();
    Ok(files)
}

fn sift(path: &Path, mut actions: Writer, space: usize) -> io::Result<()> {
    let (mut filter, mut batch) = (Filter::default(), Vec::new());
    // A call may have begun in the file before this one.
    let earlier = Trail::Actions.tail_in(&actions.folder, LOOK_BACK);
    earlier.split(|byte| *byte == b'\n').filter_map(Line::parse).for_each(|line| filter.follow(&line));
    // Searching spares parsing every line twice.
    let words = NEVER_RAN.map(memchr::memmem::Finder::new);
    for_each_line(path, |text| {
        let line = words.iter().any(|word| word.find(text).is_some()).then(|| Line::parse(text)).flatten();
        filter.never_ran.extend(line.filter(Line::never_ran).map(|line| line.id.into_owned()));
        Ok(())
    })?;
    for_each_line(path, |text| {
        if Line::parse(text).is_some_and(|line| filter.keeps(&line)) {
            batch.extend_from_slice(text);
        }
        if batch.len() >= BATCH {
            actions.append(&batch, space)?;
            batch.clear();
        }
        Ok(())
    })?;
    if batch.is_empty() { Ok(()) } else { actions.append(&batch, space) }
}

/// Visits each complete line, with its newline.
fn for_each_line(path: &Path, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut file, mut line) = (BufReader::with_capacity(64 << 10, File::open(path)?), Vec::new());
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        visit(&line)?;
        line.clear();
    }
    Ok(())
}

#[derive(Default)]
struct Filter {
    /// The ids of the calls that were kept as begun, and have not ended.
    open: HashSet<String>,
    /// The ids of the calls that turn out never to have run, as when the robot itself refuses one.
    never_ran: HashSet<String>,
    /// The robots that have been stopped since their last action.
    stopped: HashSet<String>,
}

impl Filter {
    /// Keeps what may have moved a robot, and the first stop after it, since no rate bounds the others.
    fn keeps(&mut self, line: &Line<'_>) -> bool {
        let is_wrapper = ["fleet_call", "fleet_run_mission"].contains(&&*line.tool);
        let is_kept = match line.class {
            _ if self.open.contains(&*line.id) => true,
            _ if is_wrapper || self.never_ran.contains(&*line.id) => false,
            "read" => false,
            "stop" => self.stopped.insert(line.robot.to_string()),
            _ if line.role.is_none_or(|role| role == "viewer") => false,
            _ => {
                self.stopped.retain(|stopped| *stopped != line.robot && stopped != "fleet");
                true
            }
        };
        if is_kept {
            self.follow(line);
        }
        is_kept
    }

    /// Notes a line that is kept.
    fn follow(&mut self, line: &Line<'_>) {
        if ["waiting", "begun"].contains(&line.outcome) {
            self.open.insert(line.id.to_string());
        } else {
            self.open.remove(&*line.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::StateDir;

    #[test]
    fn a_call_is_kept_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        fs::create_dir_all(state.audit()).unwrap();
        let line = |(id, outcome): &(&str, &str)| {
            let line = json!({"id": id, "role": "operator", "robot": "arm", "tool": "\"go\"", "class": "action", "outcome": outcome});
            format!("{line}\n")
        };
        let files = [
            [("a", "begun"), ("b", "begun"), ("a", "not_sent"), ("c", "begun"), ("d", "waiting")],
            [("b", "ok"), ("c", "not_sent"), ("e", "refused"), ("d", "begun"), ("d", "unknown")],
        ];
        for (number, lines) in files.iter().enumerate() {
            let path = state.audit().join(format!("{PREFIX}{number}.1000000"));
            fs::write(path, lines.iter().map(line).collect::<String>()).unwrap();
        }
        let kept = Trail::Actions.lines(&state).unwrap().map(|line| line.unwrap().parse::<Value>().unwrap());
        let kept: Vec<_> =
            kept.map(|it| format!("{} {}", it["id"], it["outcome"]).replace('"', "")).collect();
        assert_eq!(kept, ["b begun", "c begun", "d waiting", "b ok", "c not_sent", "d begun", "d unknown"]);
    }
}
