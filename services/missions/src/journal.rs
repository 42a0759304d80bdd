//! A mission's journal: one JSON value a line. An action is on the disk before it is sent, so the journal is true
//! after any crash. Its runner holds a lock on it, which shows readers whether the mission still runs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fleet_ipc::mission::Outcome;
use fleet_state::StateDir;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const VERSION: i64 = 1;
const MAX_ID: usize = 64;
const MAX_JOURNALS: usize = 1000;
pub const EXTENSION: &str = ".jsonl";

/// The first line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    pub version: i64,
    pub id: String,
    pub name: String,
    pub caller: String,
    /// The hash of the caller's key.
    pub key: Option<String>,
    pub started_ms: u64,
    /// Tells this mission from another that is given the same id.
    pub digest: String,
    pub robots: Vec<String>,
    pub step_count: usize,
}

/// The second line: the steps as they are written, without their secrets, and for each step which of those it is.
#[derive(Default, Serialize, Deserialize)]
pub struct Steps {
    pub written: Vec<Value>,
    pub order: Vec<usize>,
}

/// Each later line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Waiting {
        approval: String,
    },
    Approved {
        by: String,
    },
    Step {
        step: usize,
        at_ms: u64,
        #[serde(flatten)]
        progress: Progress,
    },
    End(End),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub outcome: StepOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The start of what the robot answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub photos: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    #[default]
    NotRun,
    Running,
    Ok,
    Failed,
    NotSent,
    Unknown,
    /// A wait that was cut short.
    Cancelled,
    Skipped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct End {
    pub outcome: Outcome,
    pub detail: String,
    pub at_ms: u64,
    pub warnings: Vec<String>,
    /// How many events its recording lacks.
    pub dropped: u64,
}

pub fn check_id(id: &str) -> Result<(), String> {
    let is_valid = (1..=MAX_ID).contains(&id.len())
        && !id.starts_with(['.', '-'])
        && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    is_valid.then_some(()).ok_or_else(|| {
        format!("an id has 1 to {MAX_ID} letters, digits, -, _ and dots, and starts with no dot or dash")
    })
}

pub fn path(state: &StateDir, id: &str) -> PathBuf {
    state.missions().join(format!("{id}{EXTENSION}"))
}

pub fn recording_path(state: &StateDir, id: &str) -> PathBuf {
    state.missions().join(format!("{id}.mcap"))
}

pub fn now_ms() -> u64 {
    fleet_os::time::unix_millis(SystemTime::now())
}

pub struct Journal(File);

impl Journal {
    /// Fails with `AlreadyExists` if the id is taken. A reader never finds the file unlocked or without its start.
    pub fn create(state: &StateDir, header: &Header, steps: &Steps) -> io::Result<Self> {
        state.create()?;
        std::fs::create_dir_all(state.missions())?;
        let mut file = tempfile::NamedTempFile::new_in(state.missions())?;
        file.as_file().lock()?;
        file.write_all(format!("{}\n{}\n", serde_json::json!(header), serde_json::json!(steps)).as_bytes())?;
        file.as_file().sync_all()?;
        let file = file.persist_noclobber(path(state, &header.id))?;
        File::open(state.missions())?.sync_all().map(|()| Self(file))
    }

    /// A line that a full disk has torn is ended, and readers skip it.
    pub fn add(&self, entry: &Entry) -> io::Result<()> {
        let written = (&self.0).write_all(format!("{}\n", serde_json::json!(entry)).as_bytes());
        written.inspect_err(|_| drop((&self.0).write_all(b"\n")))
    }

    /// Returns once the entry would outlive a power cut.
    pub fn add_durably(&self, entry: &Entry) -> io::Result<()> {
        self.add(entry).and_then(|()| self.0.sync_data())
    }
}

pub fn delete_oldest(folder: &Path, max_bytes: u64) {
    let _ = fleet_recorder::delete_oldest(folder, |name| name.ends_with(EXTENSION), max_bytes, MAX_JOURNALS);
}
