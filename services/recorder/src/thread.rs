//! The thread that writes: it takes events as they come, and twice a second puts them on the disk.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use fleet_state::logs::{self, Reader};
use tokio::sync::watch;

use crate::events::{self, Topics};
use crate::file::McapFile;
use crate::space::Space;
use crate::{Backlog, Input, Output, Settings, Summary};

const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// A folder's limit is shared by about this many files.
const FILES_IN_A_FOLDER: u64 = 8;
const FOLDER_PREFIX: &str = "fleet-";
/// How far back a log is read at first.
const FIRST_LINES: usize = 200;

pub struct Writer {
    settings: Settings,
    file: McapFile,
    space: Space,
    topics: Topics,
    started: SystemTime,
    logs: BTreeMap<String, Reader>,
    /// Log lines wait for one flush, by when the calls that they are about have been heard of.
    lines: Vec<(String, String)>,
    summary: Summary,
    /// The count of dropped events that the file has.
    dropped_on_record: u64,
}

impl Writer {
    pub fn open(settings: Settings) -> io::Result<Self> {
        let space = match &settings.output {
            Output::File(_) => Space::of_one_file(settings.max_size),
            Output::FileAmongOthers(file) => {
                Space::of_folder(file.parent().unwrap_or(file), "", settings.max_size)
            }
            Output::Folder(folder) => Space::of_folder(folder, FOLDER_PREFIX, settings.max_size),
        };
        let (file, topics) =
            (McapFile::create(&next_path(&settings.output)?)?, Topics::new(settings.mission.clone()));
        let logs = settings
            .logs
            .iter()
            .map(|folder| (logs::PROXY.to_owned(), Reader::new(folder, logs::PROXY)))
            .collect();
        Ok(Self {
            settings,
            file,
            space,
            topics,
            started: SystemTime::now(),
            logs,
            lines: Vec::new(),
            summary: Summary::default(),
            dropped_on_record: 0,
        })
    }

    pub fn run(mut self, inputs: &Receiver<Input>, backlog: &Backlog, summary: &watch::Sender<Summary>) {
        let mut flush_at = Instant::now() + FLUSH_INTERVAL;
        loop {
            let input = inputs.recv_timeout(flush_at.saturating_duration_since(Instant::now()));
            let is_last = matches!(input, Err(RecvTimeoutError::Disconnected));
            if let Ok(Input::Events(batch)) = &input {
                backlog.bytes.fetch_sub(batch.len(), Relaxed);
            }
            input.into_iter().for_each(|input| self.take(input));
            if is_last || Instant::now() >= flush_at || self.file.has_much_unwritten() {
                self.summary.dropped += backlog.dropped.swap(0, Relaxed);
                if self.summary.error.is_none() {
                    self.summary.error = self.flush(is_last).err().map(|error| error.to_string());
                    self.summary.dropped += self.file.take_unwritten_count();
                }
                summary.send_replace(self.summary.clone());
                flush_at = Instant::now() + FLUSH_INTERVAL;
            }
            if is_last {
                return;
            }
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Events(batch) if self.summary.error.is_some() => {
                self.summary.dropped += events::count(&batch)
            }
            Input::Events(batch) => self.summary.dropped += self.topics.add_events(&mut self.file, &batch),
            Input::Note(_) if self.summary.error.is_some() => {}
            Input::Note(text) => events::add_note(&mut self.file, &text),
        }
    }

    fn flush(&mut self, is_last: bool) -> io::Result<()> {
        self.add_logs();
        if is_last {
            self.add_logs();
        }
        let next_file = matches!(self.settings.output, Output::Folder(_))
            && self.file.size() >= self.settings.max_size / FILES_IN_A_FOLDER;
        self.topics.add_paths(&mut self.file, is_last || next_file);
        if std::mem::replace(&mut self.dropped_on_record, self.summary.dropped) != self.summary.dropped
            || is_last
        {
            events::add_dropped(&mut self.file, self.summary.dropped);
        }
        self.summary.messages += self.file.flush(&mut self.space)?;
        if is_last || next_file {
            self.file.finish(&mut self.space)?;
        }
        if next_file && !is_last {
            self.file = McapFile::create(&next_path(&self.settings.output)?)?;
            self.topics.add_last_known(&mut self.file);
        }
        Ok(())
    }

    fn add_logs(&mut self) {
        let Some(folder) = &self.settings.logs else { return };
        for robot in self.topics.robots() {
            self.logs.entry(robot.clone()).or_insert_with(|| Reader::new(folder, robot));
        }
        for (name, line) in self.lines.drain(..) {
            self.topics.add_log_line(&mut self.file, &name, &self.settings.redactor.line(&line));
        }
        for (name, log) in &mut self.logs {
            self.lines
                .extend(log.follow(self.started, FIRST_LINES).into_iter().map(|line| (name.clone(), line)));
        }
    }
}

fn next_path(output: &Output) -> io::Result<PathBuf> {
    match output {
        Output::File(path) | Output::FileAmongOthers(path) => Ok(path.clone()),
        Output::Folder(folder) => {
            let time =
                humantime::format_rfc3339_micros(SystemTime::now()).to_string().replace([':', '-'], "");
            std::fs::create_dir_all(folder).map(|()| folder.join(format!("{FOLDER_PREFIX}{time}.mcap")))
        }
    }
}
