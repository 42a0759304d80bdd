//! What may be wrong with this computer: permissions, the disk, and the executables.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fleet_client::local::Target;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

const LEAST_FREE_MIB: u64 = 200;
const SIBLINGS: [&str; 5] = ["tello-mcp", "tumbller-mcp", "fakerover-mcp", "ros2-mcp", "site-mcp"];

pub fn problems(target: &Target) -> Vec<String> {
    let (state, dotenv) = (target.state.path(), target.file().with_file_name(".env"));
    let nearest = state.ancestors().find(|folder| folder.exists()).unwrap_or(state);
    let unwritable = access(nearest, AccessFlags::W_OK).err().map(|error| {
        format!(
            "{} cannot be written ({error}); correct its owner, or set FLEET_STATE_DIR",
            nearest.display()
        )
    });
    let exposed =
        [exposed(state, "700"), Some(&dotenv).filter(|it| it.is_file()).and_then(|it| exposed(it, "600"))];
    exposed.into_iter().chain([unwritable, low_disk(nearest)]).flatten().chain(mixed_builds()).collect()
}

fn exposed(path: &Path, mode: &str) -> Option<String> {
    let is_open = path.metadata().ok()?.permissions().mode() & 0o077 != 0;
    is_open.then(|| {
        format!("other users can read {0}, which may hold secrets; run `chmod {mode} {0}`", path.display())
    })
}

fn low_disk(folder: &Path) -> Option<String> {
    let disk = statvfs(folder).ok()?;
    let free = (u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())) >> 20;
    (free < LEAST_FREE_MIB.into()).then(|| {
        format!("the disk of {} has only {free} MiB free; make room, or lower limits.max_audit and max_recordings", folder.display())
    })
}

fn mixed_builds() -> Vec<String> {
    let (folder, own) = (fleet_config::executables_folder().unwrap_or_default(), env!("CARGO_PKG_VERSION"));
    let other_version = |name: &str| {
        let output = Command::new(folder.join(name)).arg("--version").stdin(Stdio::null()).output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).split_whitespace().last()?.to_owned();
        (version != own).then(|| format!("{name} is version {version:.40}, and fleet is {own}"))
    };
    let lacks_proxy =
        (!folder.join("fleet-proxy").exists()).then(|| format!("fleet-proxy is not in {}", folder.display()));
    let faults = SIBLINGS.into_iter().filter_map(other_version).chain(lacks_proxy);
    faults.map(|fault| format!("{fault}; install all of fleet's executables together")).collect()
}
