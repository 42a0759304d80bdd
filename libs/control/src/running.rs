//! The list of this user's running fleets.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use sha2::Digest;

use crate::state_dir::{StateDir, private_folder};

impl StateDir {
    /// Lists this fleet among the user's, for commands that are run from another folder.
    pub fn register(&self) -> io::Result<()> {
        let link = self.registration().ok_or_else(|| io::Error::other("there is no home folder"))?;
        private_folder(link.parent().unwrap_or(&link))?;
        self.unregister();
        std::os::unix::fs::symlink(self.path(), link)
    }

    pub fn unregister(&self) {
        let _ = self.registration().map(fs::remove_file);
    }

    /// This user's running fleets. Those that were killed stay listed, but do not answer.
    pub fn running() -> Vec<Self> {
        let links = registry().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        let listed = links.filter_map(|link| fs::read_link(link.path()).ok()).map(Self::at);
        listed.filter(|state| state.connect().is_ok()).collect()
    }

    fn registration(&self) -> Option<PathBuf> {
        let path = self.path().canonicalize().unwrap_or_else(|_| self.path().to_owned());
        Some(registry()?.join(format!("{:.16x}", sha2::Sha256::digest(path.as_os_str().as_bytes()))))
    }
}

/// Under the home folder, which a login shell, cron and systemd agree on, and no cleaner empties.
fn registry() -> Option<PathBuf> {
    Some(fleet_config::user_folder("XDG_STATE_HOME", ".local/state")?.join("running"))
}
