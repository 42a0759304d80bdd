//! The log files: their format, and how they are read. The supervisor is their only writer.
//!
//! A line is `TIME SOURCE: TEXT`. Times are UTC and of one width, so lines sort by time as text.

use std::fmt::{Display, Write};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The log of fleet's own two processes.
pub const PROXY: &str = "proxy";
/// How many rotated files stand beside the current one.
pub const OLDER_FILES: usize = 2;
const TIME_WIDTH: usize = "2026-01-01T00:00:00.000Z".len();

/// `text` must already be printable.
pub fn push_line(lines: &mut String, time: SystemTime, source: &str, text: impl Display) {
    let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH));
    let _ = writeln!(lines, "{time} {source}: {text}");
}

/// Splits a line into its time and the rest.
pub fn split_time(line: &str) -> (&str, &str) {
    line.split_at_checked(TIME_WIDTH).unwrap_or(("", line))
}

/// On a host, the source of the lines about the hub's calls. The hub has its own lines for those.
pub const HUBS_CALL: &str = "hub/call";

/// The current file has age 0.
pub fn path(folder: &Path, name: &str, age: usize) -> PathBuf {
    folder.join(if age == 0 { format!("{name}.log") } else { format!("{name}.log.{age}") })
}

/// The names that have a log.
pub fn names(folder: &Path) -> Vec<String> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".log")?.to_owned())).collect();
    names.sort();
    names
}

/// Reads one log, across rotation.
pub struct Reader {
    folder: PathBuf,
    name: String,
    file: Option<File>,
    unfinished: Vec<u8>,
    is_followed: bool,
}

impl Reader {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self {
            folder: folder.to_owned(),
            name: name.to_owned(),
            file: None,
            unfinished: Vec::new(),
            is_followed: false,
        }
    }

    /// The last `count` lines. [`Reader::more`] goes on from there.
    pub fn last(&mut self, count: usize) -> io::Result<Vec<String>> {
        let mut lines = Vec::new();
        for age in 0..=OLDER_FILES {
            let Some(mut file) = self.open(age)? else { continue };
            let end = file.seek(SeekFrom::End(0))?;
            lines.splice(..0, last_lines(&file, end, count - lines.len())?);
            if age == 0 {
                self.file = Some(file);
            }
        }
        Ok(lines)
    }

    /// Like [`Reader::more`], but the first read gives only the last `count` lines, and none from before `since`.
    pub fn follow(&mut self, since: SystemTime, count: usize) -> Vec<String> {
        if std::mem::replace(&mut self.is_followed, true) {
            return self.more().unwrap_or_default();
        }
        let since = humantime::format_rfc3339_millis(since.max(SystemTime::UNIX_EPOCH)).to_string();
        self.last(count).unwrap_or_default().into_iter().filter(|line| *line >= since).collect()
    }

    /// The lines that were written since the last read.
    pub fn more(&mut self) -> io::Result<Vec<String>> {
        // Opened first: once it exists, the file before it is complete.
        let newest = self.open(0)?;
        let inode = |file: &Option<File>| Some(file.as_ref()?.metadata().ok()?.ino());
        self.read_on()?;
        if newest.is_some() && inode(&newest) != inode(&self.file) {
            self.file = newest;
            self.read_on()?;
        }
        let finished = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        Ok(lines_of(self.unfinished.drain(..finished).as_slice()))
    }

    fn read_on(&mut self) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if file.metadata()?.len() < file.stream_position()? {
            file.rewind()?;
        }
        file.read_to_end(&mut self.unfinished).map(drop)
    }

    fn open(&self, age: usize) -> io::Result<Option<File>> {
        let path = path(&self.folder, &self.name, age);
        path.is_file().then(|| File::open(path)).transpose()
    }
}

fn last_lines(file: &File, end: u64, count: usize) -> io::Result<Vec<String>> {
    let mut window = 4096;
    loop {
        let start = end.saturating_sub(window);
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        let mut lines = lines_of(&bytes);
        // Needs one line more than is wanted, as the first may be cut.
        if start == 0 || lines.len() > count {
            return Ok(lines.split_off(lines.len().saturating_sub(count)));
        }
        window *= 8;
    }
}

fn lines_of(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).lines().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_carries_across_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let file = |age| path(folder.path(), "arm", age);
        std::fs::write(file(1), "old\n".repeat(5000) + "a\n").unwrap();
        std::fs::write(file(0), "b\n").unwrap();
        let mut reader = Reader::new(folder.path(), "arm");
        assert_eq!(reader.last(3).unwrap(), ["old", "a", "b"]);

        std::fs::write(file(0), "b\nc\n").unwrap();
        std::fs::rename(file(0), file(1)).unwrap();
        std::fs::write(file(0), "d\nunfinish").unwrap();
        assert_eq!(reader.more().unwrap(), ["c", "d"]);
        assert!(reader.more().unwrap().is_empty());
    }
}
