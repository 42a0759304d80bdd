//! Makes a backup, also of a fleet that runs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use fleet_config::Config;
use fleet_state::StateDir;
use rusqlite::backup::Backup;
use rusqlite::{Connection, OpenFlags};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{FORMAT, MANIFEST, VERSION, files_in, is_database, maps};

/// Gives the names of what it has copied. `file` appears only once it is whole, and only its owner can read it.
pub fn write(config: &Config, state: &StateDir, file: &Path) -> io::Result<Vec<PathBuf>> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    let _ = fleet_state::audit::keep_actions(&state.audit());
    let stored = if state.path().exists() { files_in(state.path())? } else { Vec::new() };
    let stored = stored
        .iter()
        .filter(|it| is_lasting(it))
        .map(|it| (Path::new("state").join(it), state.path().join(it)));
    let mut sources: Vec<_> = stored.chain(maps(config)).map(|(name, path)| (name, path, None)).collect();
    // The audit's files change names as it grows, so they are all opened at once.
    for (_, path, opened) in sources.iter_mut().filter(|(name, ..)| name.starts_with("state/audit")) {
        *opened = File::open(path).ok();
    }

    let mut archive = tar::Builder::new(GzEncoder::new(NamedTempFile::new_in(folder)?, Compression::fast()));
    let (manifest, mut copied) = (json!({"format": FORMAT, "version": VERSION}).to_string(), Vec::new());
    append(&mut archive, Path::new(MANIFEST), manifest.len() as u64, manifest.as_bytes())?;
    for (name, path, opened) in sources {
        let content = match opened.map_or_else(|| File::open(&path), Ok) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Ok(_) if is_database(&name) => snapshot(&path, folder),
            // The end of a recording is rewritten for as long as its mission runs.
            Ok(file)
                if name.extension().is_some_and(|it| it == "mcap") && file.try_lock_shared().is_err() =>
            {
                continue;
            }
            opened => opened,
        };
        let added =
            content.and_then(|content| append(&mut archive, &name, content.metadata()?.len(), content));
        added.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        copied.push(name);
    }
    let draft = archive.into_inner()?.finish()?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&file)?;
    Ok(copied)
}

/// Leaves out the logs, and what belongs to one run or to a write under way.
fn is_lasting(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !path.starts_with("logs")
        && !name.starts_with('.')
        && !["run.json", "lock"].contains(&&*name)
        && ![".lock", "-wal", "-shm", "-journal"].iter().any(|ending| name.ends_with(ending))
}

/// A live database keeps its latest changes in a second file, so a plain copy would lack them.
fn snapshot(database: &Path, folder: &Path) -> io::Result<File> {
    let copy = NamedTempFile::new_in(folder)?;
    let back_up = || {
        let source = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        Backup::new(&source, &mut Connection::open(copy.path())?)?.run_to_completion(
            i32::MAX,
            Duration::from_millis(50),
            None,
        )
    };
    back_up().map_err(io::Error::other)?;
    copy.reopen()
}

/// A file that grows meanwhile is copied as far as `size`.
fn append(
    archive: &mut tar::Builder<impl io::Write>,
    name: &Path,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, content.chain(io::repeat(b'\n')).take(size))
}
