//! The limit on the disk space of recordings.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Other recorders may share a folder, so it is measured again whenever this share of the limit has been written.
const STEPS: u64 = 32;

pub struct Space {
    /// The folder whose recordings share the limit, and what their names start with.
    folder: Option<(PathBuf, &'static str)>,
    limit: u64,
    /// What may be written before the next look.
    free: u64,
}

impl Space {
    pub fn of_one_file(limit: u64) -> Self {
        Self { folder: None, limit, free: limit }
    }

    pub fn of_folder(folder: &Path, prefix: &'static str, limit: u64) -> Self {
        Self { folder: Some((folder.to_owned(), prefix)), limit, free: 0 }
    }

    /// Counts these bytes as written, and deletes the oldest recordings if they need the room.
    pub fn take(&mut self, bytes: u64) -> io::Result<()> {
        if let Some((folder, prefix)) =
            self.folder.as_ref().filter(|_| bytes > self.free && bytes <= self.limit)
        {
            let wanted = bytes + self.limit / STEPS;
            let is_recording = |name: &str| name.starts_with(prefix) && name.ends_with(".mcap");
            let used = delete_oldest(folder, is_recording, self.limit.saturating_sub(wanted), usize::MAX)?;
            self.free = wanted.min(self.limit.saturating_sub(used));
        }
        let full = || io::Error::other(format!("it has reached its limit of {} bytes", self.limit));
        self.free = self.free.checked_sub(bytes).ok_or_else(full)?;
        Ok(())
    }
}

/// Deletes the oldest of the matching files until they are within both limits. It spares those that are locked, as
/// they are being written. Gives the bytes that are left.
pub fn delete_oldest(
    folder: &Path,
    matches: impl Fn(&str) -> bool,
    max_bytes: u64,
    max_files: usize,
) -> io::Result<u64> {
    let entries =
        std::fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(&matches));
    let described = |entry: std::fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((file.modified().ok()?, entry.path(), file.len()))
    };
    let mut files: Vec<_> = entries.filter_map(described).collect();
    files.sort();
    let (mut bytes, mut count) = (files.iter().map(|(.., size)| size).sum(), files.len());
    for (_, path, size) in files {
        let is_idle = || File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
        if (bytes > max_bytes || count > max_files) && is_idle() && std::fs::remove_file(&path).is_ok() {
            (bytes, count) = (bytes - size, count - 1);
        }
    }
    Ok(bytes)
}
