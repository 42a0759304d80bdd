//! The last step of every call: the audit and the metrics.
//!
//! Lines gather in memory, and [`Recorder::flush`] comes before each write to a robot and each reply, so
//! whatever a robot or a client has seen is on record even if the proxy is killed next. A disk that
//! fails costs lines, and stops no call.

mod feed;
mod metrics;
mod redact;

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use fleet_control::audit::{self, SMALL_TRAIL, Trail};
use fleet_control::keys::builtin::STRANGER;
use fleet_control::state_dir::StateDir;
use fleet_mcp::{Delivery, Failure};

pub use feed::Feed;
pub use metrics::Metrics;
pub use redact::Redactor;

use crate::gate::Caller;
use crate::wire::{Json, Outcome, Writer};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    /// For approval.
    Waiting,
    Begun,
    Ok,
    /// The robot answered with one.
    Error,
    Refused,
    NotSent,
    Unknown,
}

impl Verdict {
    pub fn of_failure(failure: &Failure) -> Self {
        match failure.delivery {
            _ if failure.is_refusal => Self::Refused,
            Delivery::NotSent => Self::NotSent,
            Delivery::Unknown => Self::Unknown,
        }
    }

    /// With the robot's complaint, if it has one.
    pub fn of_answer(outcome: &Outcome) -> (Self, String) {
        outcome.complaint().map_or((Self::Ok, String::new()), |complaint| (Self::Error, complaint))
    }

    pub fn as_str(self) -> &'static str {
        ["waiting", "begun", "ok", "error", "refused", "not_sent", "unknown"][self as usize]
    }
}

/// One line. Its texts have been through the [`Redactor`].
pub struct Entry<'a> {
    /// The same for all lines of a call.
    pub id: u64,
    pub caller: Option<&'a Caller>,
    pub robot: &'a str,
    pub tool: &'a str,
    pub class: &'static str,
    pub arguments: &'a Json,
    pub verdict: Verdict,
    pub detail: &'a str,
    pub took: Duration,
}

#[derive(Default)]
pub struct Recorder {
    pub metrics: Metrics,
    pub feed: RefCell<Feed>,
    pub redactor: RefCell<Redactor>,
    /// `limits.max_audit`.
    pub space: Cell<usize>,
    /// Why the last lines were lost.
    pub trouble: RefCell<Option<String>>,
    /// Tells this proxy's ids from those of any other.
    run: String,
    unwritten: RefCell<Vec<u8>>,
    /// For calls, and for the door.
    writers: Option<[RefCell<audit::Writer>; 2]>,
}

impl Recorder {
    pub fn new(state: &StateDir) -> Self {
        let writers = [Trail::Calls, Trail::Door].map(|trail| audit::Writer::new(trail, state).into());
        Self { run: fleet_control::random::new_id(), writers: Some(writers), ..Self::default() }
    }

    pub fn add(&self, entry: &Entry<'_>) {
        let line = self.line(entry);
        self.unwritten.borrow_mut().extend_from_slice(&line);
        self.feed.borrow_mut().push(line);
    }

    pub fn add_at_door(&self, entry: &Entry<'_>) {
        if let Some([_, door]) = &self.writers {
            self.note(door.borrow_mut().append(&self.line(entry), SMALL_TRAIL));
            door.borrow_mut().close();
        }
    }

    pub fn flush(&self) {
        let mut lines = self.unwritten.borrow_mut();
        if let Some([calls, _]) = self.writers.as_ref().filter(|_| !lines.is_empty()) {
            self.note(calls.borrow_mut().append(&lines, self.space.get()));
        }
        lines.clear();
    }

    /// Lets go of the file, so that one that is deleted or moved away comes back.
    pub fn rest(&self) {
        self.flush();
        self.unwritten.take();
        self.writers.iter().flatten().for_each(|writer| writer.borrow_mut().close());
    }

    fn note(&self, written: std::io::Result<()>) {
        let describe =
            |error| format!("the audit is losing lines ({error}); check the disk's space and permissions");
        self.trouble.replace(written.err().map(describe));
    }

    fn line(&self, entry: &Entry<'_>) -> Vec<u8> {
        let mut scratch = String::with_capacity(64);
        let _ = write!(scratch, "{}", audit::timestamp(SystemTime::now()));
        let time_width = scratch.len();
        let _ = write!(scratch, "{}-{}", self.run, entry.id);
        let (time, id) = scratch.split_at(time_width);

        let mut line = Writer::new(320 + entry.arguments.as_bytes().len());
        line.number("v", audit::VERSION).text("time", time).text("id", id);
        match entry.caller {
            Some(caller) => line.text("caller", &caller.name).text("role", caller.role.as_str()),
            None => line.text("caller", STRANGER).member("role", &Json::NULL),
        };
        line.text("robot", entry.robot).text("tool", entry.tool).text("class", entry.class);
        line.member("arguments", entry.arguments).text("outcome", entry.verdict.as_str());
        if !entry.detail.is_empty() {
            line.text("detail", entry.detail);
        }
        if !matches!(entry.verdict, Verdict::Waiting | Verdict::Begun) {
            line.number("duration_ms", entry.took.as_micros() as f64 / 1e3);
        }
        let mut line = line.finish();
        line.push(b'\n');
        line
    }
}
