//! Puts a backup back. It is unpacked and checked whole before anything is touched.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use flate2::read::GzDecoder;
use fleet_config::{Config, check_version};
use fleet_credentials::hosts::Roster;
use fleet_credentials::keys;
use fleet_state::StateDir;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{FORMAT, MANIFEST, VERSION, files_in, is_database, maps};

const MAX_BYTES: u64 = 64 << 30;
const MAX_FILES: usize = 100_000;
const ESTOP: &str = "estop.json";

/// What a restore would do.
pub struct Restoration {
    /// The keys and hosts that the backup has and the fleet no longer has, which would work again.
    pub revived: Vec<String>,
    /// What would become of the keys that were made or edited since, each as a sentence.
    pub changed_keys: Vec<String>,
    /// The files that exist with other content.
    pub overwritten: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// From where in `_unpacked`, and to where.
    copies: Vec<(PathBuf, PathBuf)>,
    _unpacked: TempDir,
    _lock: File,
}

impl Restoration {
    pub fn prepare(config: &Config, state: &StateDir, file: &Path) -> Result<Self, String> {
        let text = |error: io::Error| error.to_string();
        let archive = File::open(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
        let lock = state.lock().map_err(text)?.ok_or("the fleet is running; run `fleet down` first")?;
        let unpacked = tempfile::Builder::new().prefix(".restore").tempdir_in(state.path()).map_err(text)?;
        let damaged = |why: String| {
            format!("{} is damaged, or is no backup of a fleet ({why}); nothing was changed", file.display())
        };
        unpack(archive, unpacked.path()).map_err(|error| damaged(error.to_string()))?;
        let manifest = fs::read(unpacked.path().join(MANIFEST))
            .ok()
            .and_then(|it| serde_json::from_slice::<Value>(&it).ok());
        let manifest = manifest
            .filter(|it| it["format"] == FORMAT)
            .ok_or_else(|| damaged(format!("it has no {MANIFEST}")))?;
        check_version(file, manifest["version"].as_i64(), VERSION)?;

        let (maps, mut copies, mut notes) = (maps(config), Vec::new(), Vec::new());
        let has_audit = files_in(&state.audit()).is_ok_and(|files| !files.is_empty());
        for name in files_in(unpacked.path()).map_err(text)? {
            let source = unpacked.path().join(&name);
            let destination = match (name.strip_prefix("state/audit"), name.strip_prefix("state")) {
                (Ok(trail), _) if has_audit => state.path().join("audit-from-backup").join(trail),
                (_, Ok(stored)) => state.path().join(stored),
                _ if name == Path::new(MANIFEST) => continue,
                _ => maps
                    .iter()
                    .find(|(known, _)| *known == name)
                    .map(|(_, path)| path.clone())
                    .unwrap_or_else(|| {
                        let spare = state.path().join(&name);
                        notes.push(format!(
                            "no site-mcp in the fleet's file has this map's name, so it goes to {}",
                            spare.display()
                        ));
                        spare
                    }),
            };
            copies.push((source, destination));
        }
        notes.extend(has_audit.then(|| {
            "the audit is kept as it is, and the backup's goes to audit-from-backup beside it".to_owned()
        }));
        copies.retain(|(source, destination)| !is_same(source, destination));
        let (saved, latch) = (StateDir::at(unpacked.path().join("state")), state.path().join(ESTOP));
        if latch.exists() && copies.iter().any(|(_, destination)| *destination == latch) {
            saved.store(ESTOP, &json!({"version": 1, "all": true, "robots": []})).map_err(text)?;
            notes.push(
                "both the fleet and the backup hold e-stops, so every robot will be in e-stop".to_owned(),
            );
        }
        let overwritten =
            copies.iter().map(|(_, it)| it.clone()).filter(|it| it.exists() && *it != latch).collect();
        Ok(Self {
            revived: revived(state, &saved)?,
            changed_keys: changed_keys(state, &saved)?,
            overwritten,
            notes,
            copies,
            _unpacked: unpacked,
            _lock: lock,
        })
    }

    /// Gives the number of files that it has written.
    pub fn apply(self) -> Result<usize, String> {
        for (source, destination) in &self.copies {
            replace(source, destination).map_err(|error| {
                format!(
                    "cannot write {}: {error}; mend that, and restore again with --force",
                    destination.display()
                )
            })?;
        }
        Ok(self.copies.len())
    }
}

fn unpack(archive: File, folder: &Path) -> io::Result<()> {
    let (mut archive, mut bytes) = (tar::Archive::new(GzDecoder::new(archive)), 0);
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        bytes = entry.size().saturating_add(bytes);
        let is_plain = entry.header().entry_type().is_file()
            && name.components().all(|it| matches!(it, Component::Normal(_)));
        if !is_plain || !["state", "maps", MANIFEST].iter().any(|known| name.starts_with(known)) {
            return Err(io::Error::other(format!("it holds {name:?}")));
        } else if bytes > MAX_BYTES || count >= MAX_FILES {
            return Err(io::Error::other("it holds over 64 GiB, or over 100,000 files"));
        }
        fs::create_dir_all(folder.join(&name).with_file_name(""))?;
        io::copy(&mut entry, &mut File::create_new(folder.join(name))?)?;
    }
    // The checksum comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

fn is_same(a: &Path, b: &Path) -> bool {
    let size = |path: &Path| path.metadata().map(|file| file.len()).ok();
    // A database may have later changes in its second file.
    !is_database(a) && size(a) == size(b) && fs::read(a).ok() == fs::read(b).ok()
}

/// Nothing can be known to be revoked where no keys or hosts were ever made.
fn revived(state: &StateDir, saved: &StateDir) -> Result<Vec<String>, String> {
    let now = keys::load(state).ok().filter(|_| keys::were_ever_made(state));
    let is_revoked =
        |key: &keys::Key| now.as_ref().is_some_and(|now| now.iter().all(|it| it.sha256 != key.sha256));
    let keys = keys::load(saved)?.into_iter().filter(is_revoked).map(|key| format!("the key {}", key.name));
    let now = Roster::load(state).ok().flatten();
    let hosts = Roster::load(saved)?.into_iter().flat_map(|roster| roster.hosts);
    let hosts = hosts
        .filter(|host| now.as_ref().is_some_and(|now| now.hosts.iter().all(|it| json!(it) != json!(host))));
    Ok(keys.chain(hosts.map(|host| format!("the host {}", host.name))).collect())
}

fn changed_keys(state: &StateDir, saved: &StateDir) -> Result<Vec<String>, String> {
    let earlier = keys::load(saved)?;
    let describe = |key: keys::Key| match earlier.iter().find(|it| it.sha256 == key.sha256) {
        Some(before) if *before == key => None,
        Some(_) => Some(format!(
            "the key {} was edited after this backup, and a restore gives it its earlier rights",
            key.name
        )),
        None => keys::were_ever_made(saved)
            .then(|| format!("the key {} is newer than this backup, and a restore ends it", key.name)),
    };
    Ok(keys::load(state).unwrap_or_default().into_iter().filter_map(describe).collect())
}

fn replace(source: &Path, destination: &Path) -> io::Result<()> {
    let folder = destination.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    io::copy(&mut File::open(source)?, &mut draft)?;
    draft.as_file().sync_all()?;
    // SQLite would apply the old database's last changes to the new one.
    for ending in ["-wal", "-shm"].into_iter().filter(|_| is_database(source)) {
        let _ = fs::remove_file(format!("{}{ending}", destination.display()));
    }
    Ok(draft.persist(destination).map(drop)?)
}
