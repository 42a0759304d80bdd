//! Where a fleet keeps its state.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use fleet_config::check_version;
use fleet_os::sys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::running::Address;

pub const VARIABLE: &str = "FLEET_STATE_DIR";
pub const CONTROL: &str = "control.sock";
pub const LIFELINE: &str = "lifeline.sock";
pub const LOCK: &str = "lock";
/// `fleet register` writes this file whenever it changes the chain.
pub const IDENTITIES_FILE: &str = "identities.json";

#[derive(Debug, Clone, PartialEq)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self(std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().to_owned()))
    }

    /// The folder that `FLEET_STATE_DIR` names, if it is set.
    pub fn moved() -> Option<Self> {
        std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(Self::at)
    }

    pub fn of(file: &Path) -> Self {
        Self::moved().unwrap_or_else(|| Self::at(file.with_file_name(".fleet")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn audit(&self) -> PathBuf {
        self.0.join("audit")
    }

    pub fn missions(&self) -> PathBuf {
        self.0.join("missions")
    }

    /// Creates the folder. It holds keys, so it is closed to other users and hidden from git.
    pub fn create(&self) -> io::Result<()> {
        private_folder(&self.0)?;
        let is_ours_alone = self.0.ends_with(".fleet");
        if let Some(Ok(mut ignore)) = is_ours_alone.then(|| File::create_new(self.0.join(".gitignore"))) {
            let _ = ignore.write_all(b"*\n");
        }
        Ok(())
    }

    /// Creates the folder and takes it for this process. `None` if another process has it.
    pub fn lock(&self) -> io::Result<Option<File>> {
        self.lock_for(LOCK)
    }

    /// Takes the named lock, for work that may go on beside a running fleet. `None` if
    /// another process has it.
    pub fn lock_for(&self, name: &str) -> io::Result<Option<File>> {
        let lock = self.lock_file(name)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn wait_for_lock(&self, name: &str) -> io::Result<File> {
        let lock = self.lock_file(name)?;
        lock.lock().map(|()| lock)
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        self.create()?;
        File::options().create(true).append(true).open(self.0.join(name))
    }

    /// Binds a socket in the folder, in place of any old one. The caller must hold the lock.
    pub fn listen(&self, socket: &str) -> io::Result<UnixListener> {
        self.remove(socket);
        self.with_socket_path(socket, |path| UnixListener::bind(path))
    }

    pub fn stop_listening(&self) {
        self.remove(CONTROL);
        self.remove(LIFELINE);
    }

    /// Reaches the supervisor even if its socket, or the whole folder, has been removed.
    pub fn connect(&self) -> io::Result<UnixStream> {
        self.with_socket_path(CONTROL, |path| UnixStream::connect(path))
            .or_else(|error| Address::of_state(self).first().map_or(Err(error), Address::connect))
    }

    /// Runs `act` with a short path through the open folder, since a socket's path may have about 100 bytes.
    fn with_socket_path<T>(&self, socket: &str, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = File::open(&self.0)?;
        act(&sys::path_of(&folder).unwrap_or_else(|| self.0.clone()).join(socket))
    }

    /// Reads a JSON file; `None` if it is absent. One that is damaged, or of a later version, is an error.
    pub fn load<T: DeserializeOwned>(&self, name: &str, version: i64) -> Result<Option<T>, String> {
        let path = self.0.join(name);
        let cannot = |why: &dyn Display| format!("cannot read {}: {why}", path.display());
        let damaged = |error| cannot(&format_args!("it is damaged ({error}); restore it from a backup"));
        let tree: serde_json::Value = match fs::read(&path) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(damaged)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(cannot(&error)),
        };
        check_version(&path, tree["version"].as_i64(), version)?;
        serde_json::from_value(tree).map(Some).map_err(damaged)
    }

    /// Replaces a file in one step, so that a reader never finds half of it.
    pub fn store(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.replace(name, value, false)
    }

    /// Like [`StateDir::store`], but waits for the disk, so that the file outlives a power cut.
    pub fn store_durably(&self, name: &str, value: &impl Serialize) -> Result<(), String> {
        let stored = self.replace(name, value, true);
        stored.map_err(|error| format!("cannot write {}: {error}", self.0.join(name).display()))
    }

    fn replace(&self, name: &str, value: &impl Serialize, is_durable: bool) -> io::Result<()> {
        fleet_os::file::replace(&self.0.join(name), &serde_json::to_vec(value)?, 0o600, is_durable)
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.0.join(name));
    }
}

pub(crate) fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn one_holder_listens_however_long_the_path() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::at(folder.path().join("deep/".repeat(60)));
        let _lock = state.lock().unwrap().unwrap();
        assert!(state.lock().unwrap().is_none());
        assert_eq!(state.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);

        let listener = state.listen(CONTROL).unwrap();
        state.connect().unwrap().write_all(b"hello").unwrap();
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "hello");
    }
}
