//! How this user's running fleets are found: by a list in the home folder, and by sockets that have no file.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::folder::{StateDir, private_folder};

/// A socket in Linux's abstract namespace, which no change to a folder can take away. It has no file mode,
/// so each end checks that the other is the same user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Address(String);

impl Address {
    /// A supervisor's address. `unique` must be unpredictable, or another user could take the name first.
    pub fn new(file: &Path, state: &StateDir, unique: &str) -> Self {
        Self(format!("{}{}/{}/{unique}", prefix(), file_digest(file), digest(state.path())))
    }

    /// Where the proxy of this supervisor takes an e-stop.
    pub fn of_proxy(&self) -> Self {
        Self(format!("{}/proxy", self.0))
    }

    /// The addresses of the supervisors that run from this file, wherever they keep their state.
    pub fn of_file(file: &Path) -> Vec<Self> {
        let wanted = file_digest(file);
        Self::listening(|file, _| file == wanted)
    }

    pub fn of_state(state: &StateDir) -> Vec<Self> {
        let wanted = digest(state.path());
        Self::listening(|_, state| state == wanted)
    }

    pub fn is_of(&self, state: &StateDir) -> bool {
        self.0.rsplit('/').nth(1) == Some(&digest(state.path()))
    }

    fn listening(matches: impl Fn(&str, &str) -> bool) -> Vec<Self> {
        let (table, prefix) = (fs::read("/proc/net/unix").unwrap_or_default(), prefix());
        let is_wanted = |name: &&str| {
            let parts: Vec<_> = name.strip_prefix(&prefix).unwrap_or_default().split('/').collect();
            matches!(parts[..], [file, state, _] if matches(file, state))
        };
        let table = String::from_utf8_lossy(&table);
        let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1)).filter(is_wanted);
        // Deduplicated, since each connection is listed under its listener's name too.
        let names: std::collections::BTreeSet<_> = names.collect();
        names.into_iter().map(|name| Self(name.to_owned())).filter(|it| it.connect().is_ok()).collect()
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.0)?)
    }

    /// Never waits, even for a listener that has stopped accepting.
    pub fn connect(&self) -> io::Result<UnixStream> {
        use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
        connect(std::os::fd::AsRawFd::as_raw_fd(&stream), &UnixAddr::new_abstract(self.0.as_bytes())?)?;
        if is_own_user(&stream) { Ok(stream) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

/// Whether the other end of a socket belongs to this process's user.
pub fn is_own_user(socket: &impl std::os::fd::AsFd) -> bool {
    getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn prefix() -> String {
    format!("fleet/{}/", geteuid())
}

fn digest(path: &Path) -> String {
    format!("{:.16x}", sha2::Sha256::digest(resolved(path).as_os_str().as_bytes()))
}

/// Identifies a file by its name and its folder's inode, which stays the same when the folder is moved.
fn file_digest(file: &Path) -> String {
    let file = resolved(file);
    let folder =
        file.parent().and_then(|folder| folder.metadata().ok()).map(|folder| (folder.dev(), folder.ino()));
    format!("{:.16x}", sha2::Sha256::digest(format!("{folder:?} {:?}", file.file_name())))
}

/// The path without symbolic links, even if its last parts no longer exist.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.clone(),
    })
}

impl StateDir {
    /// Lists this fleet among the user's, for commands that are run from another folder.
    pub fn register(&self) -> io::Result<()> {
        let link = self.registration().ok_or_else(|| io::Error::other("there is no home folder"))?;
        if fs::read_link(&link).is_ok() {
            return Ok(());
        }
        private_folder(link.parent().unwrap_or(&link))?;
        self.unregister();
        std::os::unix::fs::symlink(resolved(self.path()), link)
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
        Some(registry()?.join(digest(self.path())))
    }
}

/// The folder that lists running fleets. It is under the home folder, which a login shell, cron and systemd
/// agree on, and no cleaner empties.
fn registry() -> Option<PathBuf> {
    Some(fleet_config::user_folder("XDG_STATE_HOME", ".local/state")?.join("running"))
}
