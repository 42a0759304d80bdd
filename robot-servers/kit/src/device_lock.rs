//! One device, one driver: a lock that all of a user's robot processes share, however they were started.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use crate::{Failure, log};

pub(crate) struct DeviceLock {
    device: String,
    /// `None` for a simulator, or if the lock file could not be opened.
    file: Option<File>,
}

impl DeviceLock {
    pub fn none() -> Self {
        Self { device: String::new(), file: None }
    }

    /// Opens the lock file. A failure is only logged, since an undrivable robot is worse than an unguarded
    /// one.
    pub fn on(device: String) -> Self {
        let file = open(&device)
            .inspect_err(|error| log(format_args!("cannot guard {device} against a second driver: {error}")));
        Self { device, file: file.ok() }
    }

    /// Takes the lock unless another process holds it. The lock is released when the process exits.
    pub fn take(&self, robot: &str) -> Result<(), Failure> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let holder = path(&self.device).and_then(std::fs::read_to_string).unwrap_or_default();
            return Err(Failure::not_sent(format!(
                "another process (pid {:.10}) already drives {}; end it, or if it belongs to a fleet, share it \
                 through `fleet connect {robot}`",
                holder.trim(),
                self.device
            )));
        }
        _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
        Ok(())
    }
}

fn open(device: &str) -> io::Result<File> {
    File::options().create(true).append(true).open(path(device)?)
}

fn path(device: &str) -> io::Result<PathBuf> {
    device_file(device, "lock")
}

/// The path of a file beside the lock of a device, in which a driver can leave a note for the next one.
///
/// It is always under `/tmp`, since a desktop client starts its servers with almost no variables.
pub fn device_file(device: &str, extension: &str) -> io::Result<PathBuf> {
    let user = nix::unistd::geteuid().as_raw();
    let folder = PathBuf::from(format!("/tmp/fleet-devices-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    if folder.symlink_metadata()?.uid() != user {
        return Err(io::Error::other(format!("{} is another user's", folder.display())));
    }
    let name: String = device
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' })
        .take(200)
        .collect();
    Ok(folder.join(format!("{name}.{extension}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_driver_is_refused_until_the_first_has_gone() {
        let device = format!("test://{}", std::process::id());
        let [first, second] = [(); 2].map(|()| DeviceLock::on(device.clone()));
        assert_eq!((first.take("arm"), first.take("arm")), (Ok(()), Ok(())));
        let refusal = second.take("arm").unwrap_err().message;
        assert!(
            refusal.contains(&format!("(pid {})", std::process::id()))
                && refusal.contains("fleet connect arm")
        );
        drop(first);
        assert_eq!(second.take("arm"), Ok(()));
        std::fs::remove_file(path(&device).unwrap()).unwrap();
    }
}
