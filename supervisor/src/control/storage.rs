//! The supervisor's files. They are read and written off the loop, so a stalled disk delays no stop,
//! and a state folder that is removed under a running fleet is made again.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fleet_config::{Config, Variables};
use fleet_credentials::hosts::{MEMBERSHIP_FILE, ROSTER_FILE};
use fleet_credentials::keys::{self, GRANTS_FILE};
use fleet_ipc::command::Refusal;
use fleet_os::worker::Worker;
use fleet_state::logs::PROXY;
use fleet_state::{CONTROL, LIFELINE, LOCK, StateDir};
use tokio::task::JoinHandle;

use super::fleet::{Fleet, Phase};
use super::hosts;
use crate::estop::latch;

/// Exists from `up` until a clean `down`, so finding it at startup means that the last run ended uncleanly.
pub const RUN_FILE: &str = "run.json";
pub const SIGNER_FILE: &str = "signer.json";
/// How long an answer waits for a write, before it says that the write has not happened.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Storage {
    pub state: StateDir,
    pub lock: Arc<File>,
    /// The folder of `fleet.yaml`, held open so that it can be followed if it is moved.
    home: Option<Arc<(File, PathBuf)>>,
    pub writer: Worker,
    /// Separate workers, so that no other file can stall the latch or the revocation of a key.
    latch_writer: Worker,
    keys_reader: Worker,
    config_reader: Worker,
    /// The inodes of the lock and the sockets as this process made them, to notice their removal.
    inodes: Inodes,
    /// The tasks that serve the sockets of a rebuilt state folder.
    listeners: Vec<JoinHandle<()>>,
    /// Why the grants could not be stored.
    pub trouble: Option<String>,
}

type Inodes = [Option<u64>; 3];

fn inodes(state: &StateDir) -> Inodes {
    [LOCK, CONTROL, LIFELINE].map(|name| state.path().join(name).metadata().ok().map(|file| file.ino()))
}

/// The state folder's new place, if it has moved with the folder of `fleet.yaml`. Fails if that
/// folder was removed.
fn moved_state(state: &StateDir, home: &File, home_path: &Path) -> io::Result<Option<StateDir>> {
    let Ok(inside) = state.path().strip_prefix(home_path) else { return Ok(None) };
    let identity = |folder: std::fs::Metadata| (folder.dev(), folder.ino());
    if home_path.metadata().map(identity).ok() == Some(identity(home.metadata()?)) {
        return Ok(None);
    }
    let now_at = fleet_os::sys::path_of(home).ok_or(io::ErrorKind::NotFound)?.canonicalize()?;
    Ok(Some(StateDir::at(now_at.join(inside))))
}

impl Storage {
    /// The sockets in `state` must already be bound, since their inodes are recorded here.
    pub fn new(state: StateDir, lock: File, file: &Path) -> Self {
        let home = file.parent().and_then(|path| Some(Arc::new((File::open(path).ok()?, path.to_owned()))));
        let [writer, latch_writer, keys_reader, config_reader] = Default::default();
        let (inodes, lock, listeners) = (inodes(&state), Arc::new(lock), Vec::new());
        Self {
            state,
            lock,
            home,
            writer,
            latch_writer,
            keys_reader,
            config_reader,
            inodes,
            listeners,
            trouble: None,
        }
    }

    pub fn store(&self, name: &'static str, value: impl serde::Serialize + Send + 'static) {
        let state = self.state.clone();
        self.writer.queue(move || drop(state.store(name, &value)));
    }
}

impl Fleet {
    pub fn read_config(&self) -> impl Future<Output = Result<Config, Refusal>> + use<> {
        let (file, overrides) = (self.config.file.clone(), self.overrides.clone());
        let stalled = format!("cannot read {} in time; check its disk", file.display());
        let load = move || Config::load(&file, Variables::of_this_process(), &overrides);
        let is_joined = self.joined.is_some();
        let loaded = self.storage.config_reader.run(READ_TIMEOUT, load);
        async move {
            let config =
                loaded.await.ok_or_else(|| Refusal::Failed(format!("{stalled}\nnothing was changed")))?;
            let invalid = |error: String| Refusal::Invalid(format!("{error}\nnothing was changed"));
            let mut config = config.map_err(|error| invalid(error.to_string()))?;
            config.set_joined(is_joined).map(|()| config).map_err(invalid)
        }
    }

    pub fn read_hosts(&self, is_hub: bool) -> impl Future<Output = Result<hosts::Stored, Refusal>> + use<> {
        let state = self.storage.state.clone();
        let loaded = self.storage.keys_reader.run(READ_TIMEOUT, move || hosts::Stored::load(&state, is_hub));
        let stalled =
            || Err("the fleet cannot read the files of its hosts in time; check the disk".to_owned());
        async move { loaded.await.unwrap_or_else(stalled).map_err(Refusal::Failed) }
    }

    /// Gives `None` if no key was ever made.
    pub fn read_keys(&self) -> impl Future<Output = Result<Option<keys::Loaded>, Refusal>> + use<> {
        let state = self.storage.state.clone();
        let load = move || keys::were_ever_made(&state).then(|| keys::load(&state).into());
        let loaded = self.storage.keys_reader.run(READ_TIMEOUT, load);
        let stalled = "the fleet cannot read its keys in time, and goes by those that it had; check the disk";
        async move { loaded.await.ok_or_else(|| Refusal::Failed(stalled.to_owned())) }
    }

    /// Stores the e-stop latch. Gives a warning if it may not be there for the next `fleet up`.
    pub fn store_latch(&self) -> impl Future<Output = Option<String>> + use<> {
        let (latch, state, home) =
            (self.latch.clone(), self.storage.state.clone(), self.storage.home.clone());
        let stored = self.storage.latch_writer.run(WRITE_TIMEOUT, move || {
            let moved = home.as_deref().map_or(Ok(None), |(home, path)| moved_state(&state, home, path));
            let stored = latch.store(moved.as_ref().ok().and_then(Option::as_ref).unwrap_or(&state));
            match (stored, moved) {
                (Err(error), _) => Some(format!("could not be written to disk ({error})")),
                (Ok(()), Err(_)) => {
                    Some("has no folder any more, since the fleet's own was removed".to_owned())
                }
                (Ok(()), Ok(_)) => None,
            }
        });
        async move {
            let trouble =
                stored.await.unwrap_or_else(|| Some("could not be written to disk in time".to_owned()))?;
            Some(format!("the e-stop {trouble}, so it will not hold past `fleet down`"))
        }
    }

    pub fn store_grants(&mut self, grants: serde_json::Value) {
        let (state, grants) = (self.storage.state.clone(), self.grants.insert(grants).clone());
        let stored = self.storage.writer.run(READ_TIMEOUT, move || state.store(GRANTS_FILE, &grants));
        tokio::task::spawn_local(self.after(stored, |fleet, stored| {
            let error = stored.unwrap_or(Err(io::ErrorKind::TimedOut.into())).err();
            fleet.storage.trouble = error.map(|error| {
                format!("OAuth sign-ins will not outlive `fleet down`: {error}; check the disk")
            });
        }));
    }

    /// Checks the state folder periodically, and recreates what has been removed from it.
    pub fn watch_folder(&mut self) {
        let (state, worker) = (self.storage.state.clone(), self.storage.writer.clone());
        let home = self.storage.home.clone();
        let look = move || {
            let moved = home.as_deref().and_then(|(home, path)| moved_state(&state, home, path).ok()?);
            (
                inodes(&state),
                moved.as_ref().unwrap_or(&state).path().join(latch::FILE).exists(),
                state.register(),
            )
        };
        let seen = async move {
            tokio::time::sleep(CHECK_INTERVAL).await;
            worker.run(Duration::MAX, look).await
        };
        tokio::task::spawn_local(self.after(seen, |fleet, seen| {
            let Some((inodes, has_latch, _)) = seen.filter(|_| fleet.phase == Phase::Running) else { return };
            if !has_latch && fleet.latch.holds_any() && !fleet.storage.latch_writer.is_busy() {
                drop(fleet.store_latch());
            }
            if inodes == fleet.storage.inodes { fleet.watch_folder() } else { fleet.rebuild_folder() }
        }));
    }

    fn rebuild_folder(&mut self) {
        let (state, lock) = (self.storage.state.clone(), Arc::clone(&self.storage.lock));
        let (run, signer, grants) = (self.context.run.clone(), self.signer.clone(), self.grants.clone());
        let keys =
            Some(self.keys.clone()).filter(|keys| self.config.gateway.has_keys && keys.error.is_none());
        let roster = self.hub.as_ref().map(|hub| hub.roster.clone());
        let membership = self.joined.as_ref().map(|joined| joined.membership.clone());
        let rebuild = move || -> io::Result<(Arc<File>, [UnixListener; 2], Inodes)> {
            state.path().parent().map(std::fs::metadata).transpose()?;
            let has_lock = inodes(&state)[0] == Some(lock.metadata()?.ino());
            let lock = if has_lock { lock } else { state.lock()?.ok_or(io::ErrorKind::ResourceBusy)?.into() };
            state.store(RUN_FILE, &run)?;
            state.store(SIGNER_FILE, &signer)?;
            grants.map(|grants| state.store(GRANTS_FILE, &grants)).transpose()?;
            if let Some(loaded) = keys.filter(|_| !keys::were_ever_made(&state)) {
                keys::store(&state, loaded.keys).map_err(io::Error::other)?;
            }
            let is_missing = |file| !state.path().join(file).exists();
            roster.filter(|_| is_missing(ROSTER_FILE)).map(|it| state.store(ROSTER_FILE, &it)).transpose()?;
            membership
                .filter(|_| is_missing(MEMBERSHIP_FILE))
                .map(|it| state.store(MEMBERSHIP_FILE, &it))
                .transpose()?;
            Ok((lock, [state.listen(CONTROL)?, state.listen(LIFELINE)?], inodes(&state)))
        };
        let rebuilt = self.storage.writer.run(Duration::MAX, rebuild);
        tokio::task::spawn_local(self.after(rebuilt, |fleet, rebuilt| {
            if let Some(Ok((lock, sockets, inodes))) = rebuilt {
                fleet.context.warn(PROXY, "the state folder was removed or replaced, and is made again");
                (fleet.storage.lock, fleet.storage.inodes) = (lock, inodes);
                fleet.store_hub();
                fleet.storage.listeners.iter().for_each(JoinHandle::abort);
                fleet.storage.listeners = fleet.sockets.serve(sockets).map(Vec::from).unwrap_or_default();
            }
            fleet.watch_folder();
        }));
    }
}
