//! Writes the proxy's events, and the robots' logs, into MCAP files.
//!
//! All work on the disk is done by a thread of its own. When that is behind, events are dropped and counted, so a
//! slow disk holds nothing else up.
//!
//! - `events` turns what the proxy tells into messages on topics.
//! - `file` is one MCAP file, which is whole at every moment.
//! - `space` keeps recordings within their limit on the disk.
//! - `photos` and `paths` read pictures and poses back.

mod events;
mod file;
pub mod paths;
pub mod photos;
mod read;
mod space;
mod thread;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, mpsc};

use fleet_credentials::Redactor;
use tokio::sync::watch;

pub use space::delete_oldest;

/// The bytes that may wait for the disk.
const MAX_BACKLOG: usize = 32 << 20;

pub enum Output {
    /// One new file, which ends at the limit.
    File(PathBuf),
    /// One new file, for which the oldest recordings beside it are deleted.
    FileAmongOthers(PathBuf),
    /// A series of files, of which the oldest are deleted.
    Folder(PathBuf),
}

pub struct Settings {
    pub output: Output,
    pub max_size: u64,
    /// The folder of the logs, if they are to be recorded.
    pub logs: Option<PathBuf>,
    pub redactor: Redactor,
    /// The mission whose photos are numbered by their steps.
    pub mission: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub messages: u64,
    pub dropped: u64,
    /// Why the recording ended early.
    pub error: Option<String>,
}

enum Input {
    /// A batch of the proxy's events.
    Events(Vec<u8>),
    Note(String),
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    dropped: AtomicU64,
}

pub struct Recorder {
    inputs: mpsc::Sender<Input>,
    backlog: Arc<Backlog>,
    summary: watch::Receiver<Summary>,
}

impl Recorder {
    pub fn start(settings: Settings) -> io::Result<Self> {
        let ((inputs, received), (summary_sender, summary)) =
            (mpsc::channel(), watch::channel(Summary::default()));
        let (writer, backlog) = (thread::Writer::open(settings)?, Arc::<Backlog>::default());
        let shared = Arc::clone(&backlog);
        std::thread::Builder::new()
            .name("recorder".to_owned())
            .spawn(move || writer.run(&received, &shared, &summary_sender))?;
        Ok(Self { inputs, backlog, summary })
    }

    /// Never waits.
    pub fn add(&self, batch: Vec<u8>) {
        if self.backlog.bytes.load(Relaxed) > MAX_BACKLOG {
            self.backlog.dropped.fetch_add(events::count(&batch), Relaxed);
        } else {
            self.backlog.bytes.fetch_add(batch.len(), Relaxed);
            let _ = self.inputs.send(Input::Events(batch));
        }
    }

    /// Adds a line to the fleet's own log in the recording.
    pub fn note(&self, text: impl Into<String>) {
        let _ = self.inputs.send(Input::Note(text.into()));
    }

    /// Returns once nothing more can be written.
    pub async fn failed(&self) {
        let _ = self.summary.clone().wait_for(|summary| summary.error.is_some()).await;
    }

    /// Returns when all is written, with the file's index.
    pub async fn finish(self) -> Summary {
        let Self { inputs, mut summary, .. } = self;
        drop(inputs);
        while summary.changed().await.is_ok() {}
        summary.borrow().clone()
    }
}
