//! The executables and the scratch folder of a run. However the run ends, nothing of it stays.

use std::path::{Path, PathBuf};
use std::{env, fs, process, thread};

use nix::sys::prctl::set_child_subreaper;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use crate::processes::descendants;
use crate::{Result, block_on};

const INTERRUPTED: i32 = 130;

pub struct Workbench {
    pub(crate) fleet: PathBuf,
    this_program: PathBuf,
    scratch: TempDir,
}

impl Workbench {
    pub fn new(fleet_bin: &Path) -> Result<Self> {
        let fleet = fleet_bin.join("fleet");
        let fleet = fleet.canonicalize().map_err(|error| format!("{}: {error}", fleet.display()))?;
        // Orphans become children of this process, so none can escape being counted and ended.
        set_child_subreaper(true)?;
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let scratch = TempDir::with_prefix("fleet-bench-")?;
        let folder = scratch.path().to_owned();
        thread::spawn(move || block_on(clean_up_on_signal(&folder)));
        Ok(Self { fleet, this_program: env::current_exe()?, scratch })
    }

    /// One of this package's other examples.
    pub(crate) fn child(&self, name: &str) -> String {
        self.this_program.with_file_name(name).display().to_string()
    }

    /// A robot's settings for a script of this package on the Python kit. `scripts/bench` installs its Python.
    pub(crate) fn python_robot(&self, script: &str, arguments: &[&str]) -> Value {
        let (here, root) = (env!("CARGO_MANIFEST_DIR"), concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        json!({
            "command": [format!("{root}/.cache/peers/mcp1/bin/python"), format!("{here}/{script}")],
            "args": arguments,
            "env": {"PYTHONPATH": format!("{root}/robot-servers/kit-python")},
        })
    }

    pub(crate) fn new_folder(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(&self.scratch)?)
    }
}

impl Drop for Workbench {
    fn drop(&mut self) {
        kill_descendants();
    }
}

async fn clean_up_on_signal(scratch: &Path) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    kill_descendants();
    let _ = fs::remove_dir_all(scratch);
    process::exit(INTERRUPTED)
}

/// Goes on until none is left, since one may start another before it dies.
pub fn kill_descendants() {
    while descendants(Pid::this()).iter().filter(|process| process.signal(Signal::SIGKILL)).count() > 0 {}
}
