//! Saves the actions in the oldest file of calls before that is deleted, so that no flood of reads or refusals can
//! push them out of the audit.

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
const BATCH: usize = 4096;

#[derive(Deserialize)]
struct Line {
    id: String,
    role: Option<String>,
    robot: String,
    tool: String,
    class: String,
    outcome: String,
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
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        let line = line?;
        if serde_json::from_slice(&line).is_ok_and(|line| filter.keeps(line)) {
            batch.extend(line.into_iter().chain([b'\n']));
        }
        if batch.len() >= BATCH {
            actions.append(&std::mem::take(&mut batch), space)?;
        }
    }
    if batch.is_empty() { Ok(()) } else { actions.append(&batch, space) }
}

#[derive(Default)]
struct Filter {
    /// The ids of the calls that have begun and not ended.
    open: HashSet<String>,
    /// The robots that have been stopped since their last action.
    stopped: HashSet<String>,
}

impl Filter {
    /// Keeps what may have moved a robot, and the first stop after it, since no rate bounds the others.
    fn keeps(&mut self, Line { id, role, robot, tool, class, outcome }: Line) -> bool {
        let has_begun = self.open.remove(&id);
        let is_wrapper = ["fleet_call", "fleet_run_mission"].contains(&tool.as_str());
        let is_kept = match class.as_str() {
            _ if has_begun => true,
            _ if is_wrapper || ["refused", "not_sent"].contains(&outcome.as_str()) => false,
            "read" => false,
            "stop" => self.stopped.insert(robot),
            _ if role.is_none_or(|role| role == "viewer") => false,
            _ => {
                self.stopped.retain(|stopped| *stopped != robot && stopped != "fleet");
                true
            }
        };
        if is_kept && ["waiting", "begun"].contains(&outcome.as_str()) {
            self.open.insert(id);
        }
        is_kept
    }
}
