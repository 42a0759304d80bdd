//! The audit's files: JSON lines, in trails that rotate apart, so that a flood of one kind of line
//! cannot push out another. `docs/audit.md` describes a line.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use fleet_config::Name;
use fleet_os::random::new_id;

use crate::StateDir;

mod retention;

pub use retention::keep_actions;

pub const VERSION: u64 = 1;
/// The caller that the audit names when a signal or a failure caused the act.
pub const FLEET: &str = "fleet";
/// The disk space of each trail other than that of calls.
pub const SMALL_TRAIL: usize = 16 << 20;
/// How many files a trail has, the current one included.
const FILES: usize = 8;
/// No line is longer, so a torn one begins within this much of the end.
const MAX_LINE: u64 = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub enum Trail {
    /// Calls, written by the proxy.
    Calls,
    /// The actions and stops among the calls that have left that trail.
    Actions,
    /// Requests that the proxy turned away before they became calls.
    Refusals,
    /// Admin acts, written by the supervisor and the command line.
    Admin,
}

impl Trail {
    pub const ALL: [Self; 4] = [Self::Actions, Self::Calls, Self::Refusals, Self::Admin];

    /// The current file has age 0.
    fn path(self, folder: &Path, age: usize) -> PathBuf {
        let name = ["calls", "actions", "door", "admin"][self as usize];
        folder.join(if age == 0 { format!("{name}.jsonl") } else { format!("{name}.{age}.jsonl") })
    }

    /// The last `most` bytes of the trail. The first line and the last may be incomplete.
    pub fn tail(self, state: &StateDir, most: usize) -> Vec<u8> {
        self.tail_in(&state.audit(), most)
    }

    fn tail_in(self, folder: &Path, most: usize) -> Vec<u8> {
        let mut tail = Vec::new();
        for file in (0..FILES).filter_map(|age| File::open(self.path(folder, age)).ok()) {
            let size = file.metadata().map_or(0, |file| file.len());
            let mut part = vec![0; size.min((most - tail.len()) as u64) as usize];
            let start = size - part.len() as u64;
            if tail.len() == most || file.read_exact_at(&mut part, start).is_err() {
                break;
            }
            part.append(&mut tail);
            tail = part;
        }
        tail
    }

    /// Changes whenever the trail does.
    pub fn version(self, state: &StateDir) -> Option<(u64, u64)> {
        self.path(&state.audit(), 0).metadata().ok().map(|file| (file.ino(), file.len()))
    }

    /// The trail's complete lines, oldest first.
    pub fn lines(self, state: &StateDir) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        if matches!(self, Self::Actions) {
            let _ = keep_actions(&state.audit());
        }
        // Opened newest first: a rotation meanwhile shows one file twice, and hides none.
        let (mut files, mut seen) = (Vec::new(), Vec::new());
        for age in 0..FILES {
            match File::open(self.path(&state.audit(), age)) {
                Ok(file) if seen.contains(&file.metadata()?.ino()) => {}
                Ok(file) => {
                    seen.push(file.metadata()?.ino());
                    files.push(BufReader::new(file));
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        let next_line = |file: &mut BufReader<File>| {
            let mut line = Vec::new();
            let read = file.read_until(b'\n', &mut line);
            read.map(|_| {
                line.pop_if(|last| *last == b'\n').map(|_| String::from_utf8_lossy(&line).into_owned())
            })
            .transpose()
        };
        Ok(files.into_iter().rev().flat_map(move |mut file| std::iter::from_fn(move || next_line(&mut file))))
    }
}

/// Appends to a trail that nobody else writes meanwhile. What it has written outlives `kill -9`.
pub struct Writer {
    trail: Trail,
    folder: PathBuf,
    /// The current file and its size, while it is open.
    open: Option<(File, u64)>,
}

impl Writer {
    pub fn new(trail: Trail, state: &StateDir) -> Self {
        Self { trail, folder: state.audit(), open: None }
    }

    /// Appends, and rotates so that the trail's files together take at most about `space` bytes.
    pub fn append(&mut self, lines: &[u8], space: usize) -> io::Result<()> {
        let (mut file, mut size) = self.open.take().map_or_else(|| self.open(), Ok)?;
        // The calls share their space with the actions that outlast them.
        let space = if matches!(self.trail, Trail::Calls) { space / 2 } else { space };
        if size > 0 && size + lines.len() as u64 > (space / FILES) as u64 {
            if matches!(self.trail, Trail::Calls) {
                retention::expire(&self.trail.path(&self.folder, FILES - 1), space - space / FILES)?;
            }
            self.rotate()?;
            (file, size) = self.open()?;
        }
        file.write_all(lines).inspect_err(|_| drop(file.set_len(size)))?;
        self.open = Some((file, size + lines.len() as u64));
        Ok(())
    }

    /// Closes the file. The next line opens it anew, so one that was deleted or moved away is made again.
    pub fn close(&mut self) {
        self.open = None;
    }

    /// Opens the current file, and cuts off a last line that a kill left incomplete.
    fn open(&self) -> io::Result<(File, u64)> {
        fs::create_dir_all(&self.folder)?;
        let file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .mode(0o600)
            .open(self.trail.path(&self.folder, 0))?;
        let (size, mut last) = (file.metadata()?.len(), [b'\n']);
        file.read_at(&mut last, size.saturating_sub(1))?;
        if last == [b'\n'] {
            return Ok((file, size));
        }
        let mut tail = vec![0; size.min(MAX_LINE) as usize];
        let start = size - tail.len() as u64;
        file.read_exact_at(&mut tail, start)?;
        let whole = start + tail.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at as u64 + 1);
        file.set_len(whole).map(|()| (file, whole))
    }

    fn rotate(&self) -> io::Result<()> {
        let path = |age| self.trail.path(&self.folder, age);
        // Held open and closed on another thread, since freeing a large file takes milliseconds.
        let oldest = File::open(path(FILES - 1));
        for age in (1..FILES).rev() {
            match fs::rename(path(age - 1), path(age)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        std::thread::Builder::new().spawn(move || drop(oldest)).map(drop)
    }
}

/// An admin act: something that was done to the fleet on its own machine.
pub struct Act {
    id: String,
    caller: String,
    robot: String,
    host: Option<String>,
    verb: &'static str,
    arguments: Value,
    began: Instant,
}

impl Act {
    /// With no robot, the act is on the whole fleet.
    pub fn new(caller: &str, verb: &'static str, robot: Option<&str>, arguments: Value) -> Self {
        let (id, robot) = (new_id(), format!("{:.64}", robot.unwrap_or("fleet")));
        Self { id, caller: caller.to_owned(), robot, host: None, verb, arguments, began: Instant::now() }
    }

    /// Names the host, for an act that passes between it and its hub.
    pub fn on_host(self, host: Option<&Name>) -> Self {
        Self { host: host.map(Name::to_string), ..self }
    }

    pub fn begun(&self) -> String {
        format!("{}\n", self.line("begun"))
    }

    pub fn ended(&self, ending: Result<&str, &str>) -> String {
        let (Ok(detail) | Err(detail)) = ending;
        self.ended_as(if ending.is_ok() { "ok" } else { "error" }, detail)
    }

    pub fn ended_as(&self, outcome: &str, detail: &str) -> String {
        let mut line = self.line(outcome);
        line["detail"] = json!(format!("{detail:.2000}"));
        line["duration_ms"] = json!(self.began.elapsed().as_micros() as f64 / 1e3);
        format!("{line}\n")
    }

    fn line(&self, outcome: &str) -> Value {
        let mut line = json!({
            "v": VERSION, "time": timestamp(SystemTime::now()).to_string(), "id": self.id, "caller": self.caller,
            "role": "admin", "robot": self.robot, "tool": self.verb, "class": "admin",
            "arguments": self.arguments, "outcome": outcome,
        });
        self.host.iter().for_each(|host| line["host"] = json!(host));
        line
    }
}

/// Appends to the admin trail under a file lock, since several processes write it.
pub fn append_act(state: &StateDir, line: &str) -> io::Result<()> {
    fs::create_dir_all(state.audit())?;
    let folder = File::open(state.audit())?;
    folder.lock()?;
    Writer::new(Trail::Admin, state).append(line.as_bytes(), SMALL_TRAIL)
}

/// Arguments are recorded as they came, and may hold what `Value` cannot, such as 1e999. They are then given as text.
pub fn parse(line: &[u8]) -> Option<Value> {
    serde_json::from_slice(line).ok().or_else(|| {
        let members: BTreeMap<String, &RawValue> = serde_json::from_slice(line).ok()?;
        let read = |(key, raw): (String, &RawValue)| {
            (key, serde_json::from_str(raw.get()).unwrap_or(Value::from(raw.get())))
        };
        Some(members.into_iter().map(read).collect())
    })
}

/// Formats a time in UTC at a fixed width, so that times sort as text.
pub fn timestamp(time: SystemTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(state: &StateDir) -> Vec<String> {
        Trail::Calls.lines(state).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn rotation_bounds_the_disk_and_keeps_the_newest_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        let mut writer = Writer::new(Trail::Calls, &state);
        (0..1000).for_each(|number| writer.append(format!("{number:09}\n").as_bytes(), 1600).unwrap());
        assert_eq!(all(&state), (920..1000).map(|number| format!("{number:09}")).collect::<Vec<_>>());
    }

    #[test]
    fn the_tail_reaches_into_older_files() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        let mut writer = Writer::new(Trail::Admin, &state);
        (0..9).for_each(|number| writer.append(format!("{number}\n").as_bytes(), 32).unwrap());
        assert_eq!(Trail::Admin.tail(&state, 8), b"5\n6\n7\n8\n");
        assert_eq!(Trail::Admin.tail(&state, 99).len(), 18);
    }

    #[test]
    fn a_torn_line_is_not_read_and_does_not_spoil_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path());
        Writer::new(Trail::Calls, &state).append(b"whole\ntor", 800).unwrap();
        assert_eq!(all(&state), ["whole"]);
        Writer::new(Trail::Calls, &state).append(b"next\n", 800).unwrap();
        assert_eq!(all(&state), ["whole", "next"]);
    }
}
